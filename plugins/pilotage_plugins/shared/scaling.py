"""kube-scheduler's ways of bringing whole-number scores into 0-100."""

import numpy as np

from pilotage.framework import Floats, Ints


def percent_of_highest(scores: Ints) -> Ints:
    highest = int(scores.max(initial=0))
    return scores * 100 // highest if highest else np.zeros_like(scores)


def whole_percent(part: Ints, whole: Ints) -> Floats:
    """`part * 100 // whole`, and 0 where `whole` is.

    Floats are several times faster here and cannot overflow. They are exact below 90 TB.
    """
    percent: Floats = np.floor(part * 100.0 / np.maximum(whole, 1))
    return percent
