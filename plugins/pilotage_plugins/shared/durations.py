"""Durations as Go writes them, such as 1m30s."""

import re

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
DURATION_PART = r"([0-9]{1,12}(?:\.[0-9]{1,12})?)(ns|us|µs|ms|s|m|h)"


def seconds_in(text: str) -> float:
    """The sum of the parts that can be read, which is 0 if there are none."""
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(DURATION_PART, text))
