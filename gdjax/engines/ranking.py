"""Which of several descents did best."""

from typing import NamedTuple

import numpy as np

from gdjax.engines.status import DIVERGED, precision
from gdjax.inputs import Array, Point, flatten
from gdjax.lesson import length


class Cells(NamedTuple):
    """How some descents ended, with one row for each."""

    x: Point
    values: Array
    gradient_norms: Array
    status_codes: Array
    steps_to_converge: Array  # inf where it did not

    def arrivals(self) -> Array:
        """`steps_to_converge`, but inf for a descent that came to rest above the lowest one.

        A wild step can land on a plateau, where the gradient is 0, and so "converge" at once.
        """
        values = np.where(self.status_codes == DIVERGED, np.inf, self.values)
        points, lowest = flatten(self.x, 1), values.argmin()
        with np.errstate(all="ignore"):
            # In one valley, the height that is left is at most the slope times the distance.
            slack = 10 * self.gradient_norms * length(points - points[lowest])
            slack += 1000 * precision(self.x) * abs(values[lowest])
            return np.where(values - values[lowest] <= slack, self.steps_to_converge, np.inf)

    def ranking(self) -> Array:
        """Soonest first; then those that did not arrive, lowest first; then those that diverged."""
        values = np.nan_to_num(self.values, nan=np.inf)
        return np.lexsort((values, self.status_codes == DIVERGED, self.arrivals()))
