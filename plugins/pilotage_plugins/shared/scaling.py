"""kube-scheduler's ways of bringing whole-number scores into 0-100."""

import numpy as np

from pilotage.framework import Floats, Ints


def percent_of_highest(scores: Floats) -> Floats:
    highest = scores.item(scores.argmax())
    percent: Floats = np.floor(scores * 100 / highest) if highest else scores
    return percent


def whole_percent(part: Ints, whole: Ints) -> Floats:
    """`part * 100 // whole`, and 0 where `whole` is.

    Floats are several times faster here and cannot overflow. They are exact below 90 TB.
    """
    percent: Floats = np.floor(part * 100.0 / np.maximum(whole, 1))
    return percent
