"""Sort keys from plugins, in a form in which any two can be compared."""

import numbers
from datetime import date, timedelta
from typing import Any

import numpy as np

from pilotage.engine.runtime.hooks import NonsenseError
from pilotage.model.errors import quoted

SortKey = tuple[Any, ...]
LAST: SortKey = (3,)


def sortable(value: Any) -> SortKey:
    """Numbers go before text, text before tuples, and `None` last."""
    if isinstance(value, int | float):
        if value != value:
            raise NonsenseError("it returned a sort key that is NaN")
        return 0, value
    if isinstance(value, tuple | list):
        return 2, *map(sortable, value)
    if isinstance(value, str):
        return 1, value
    if value is None:
        return LAST
    if isinstance(value, timedelta):
        return 0, value.total_seconds()
    if isinstance(value, date):
        timestamp = getattr(value, "timestamp", None)
        return 0, timestamp() if timestamp else value.toordinal()
    if isinstance(value, numbers.Number | np.bool_):
        return sortable(float(value))  # type: ignore[arg-type]
    raise NonsenseError(f"it returned {quoted(value)}, where a number, text or tuple is expected")
