"""The arrays that hold one value a node."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


def extremes(values: Floats) -> tuple[float, float]:
    """The lowest and highest, or NaN if there is one. `min` and `max` take longer to get going."""
    return values.item(values.argmin()), values.item(values.argmax())
