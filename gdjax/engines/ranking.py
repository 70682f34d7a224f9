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
        values = self._heights()
        points, lowest = flatten(self.x, 1), values.argmin()
        arrivals = np.array(self.steps_to_converge, float)
        with np.errstate(all="ignore"):
            height = values - values[lowest] - 1000 * precision(self.x) * abs(values[lowest])
            higher = np.flatnonzero((height > 0) & (arrivals < np.inf))
            # NumPy sums many short rows far sooner when they are stored by column.
            distances = length(np.asfortranarray(points[higher]) - points[lowest])
            # In one valley, the height that is left is at most the slope times the distance.
            arrivals[higher[height[higher] > 10 * self.gradient_norms[higher] * distances]] = np.inf
        return arrivals

    def best(self) -> int:
        """The soonest to arrive; or else the lowest. One that diverged comes last."""
        arrivals = self.arrivals()
        tied = np.flatnonzero(arrivals == arrivals.min())
        return int(tied[self._heights()[tied].argmin()])

    def ranking(self) -> Array:
        """All of them, from the `best` on."""
        return np.lexsort((self._heights(), self.arrivals()))

    def _heights(self) -> Array:
        return np.where(self.status_codes == DIVERGED, np.inf, self.values)
