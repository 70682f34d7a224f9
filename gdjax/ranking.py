"""Which of several descents did best."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdjax._types import Vector
from gdjax.lesson import length
from gdjax.points import epsilon
from gdjax.run import Run
from gdjax.status import CONVERGED, DIVERGED


class Cells(NamedTuple):
    """How some descents ended, with one row for each. Lower values are better, even to maximise."""

    x: Vector  # flat points
    values: Vector
    gradient_norms: Vector
    status_codes: Vector
    steps_to_converge: Vector  # inf where it did not
    validation_values: Vector | None = None

    @classmethod
    def of_run(cls, run: Run) -> "Cells":
        sign, arrival = -1 if run.maximize else 1, run.steps_to_converge
        held_out = getattr(run, "validation_values", None)
        return cls(
            run.flat_path[-1:].copy(),
            sign * run.values[-1:],
            run.gradient_norms[-1:].copy(),
            np.array([run.status_code], np.int8),
            np.array([np.inf if arrival is None else arrival], float),
            None if held_out is None else sign * held_out[-1:],
        )

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        columns: Any = [
            None if c[0] is None else np.concatenate(c) for c in zip(*parts, strict=True)
        ]
        return cls(*columns)

    def taken(self, rows: Vector) -> "Cells":
        return Cells(*(None if column is None else column[rows] for column in self))  # type: ignore[arg-type]

    def arrivals(self) -> Vector:
        """`steps_to_converge`, but inf for a descent that came to rest above the lowest one.

        A wild step can land on a plateau, where the gradient is 0, and so "converge" at once.
        """
        values = np.where(self.status_codes == DIVERGED, np.inf, self.values)
        arrivals = np.array(self.steps_to_converge, float)
        with np.errstate(all="ignore"):
            lowest = np.where(self._have_run_off(values), np.inf, values).argmin()
            height = values - values[lowest] - 1000 * epsilon(self.x.dtype) * abs(values[lowest])
            higher = np.flatnonzero((height > 0) & (arrivals < np.inf))
            # NumPy sums many short rows far sooner when they are stored by column.
            distances = length(np.asfortranarray(self.x[higher]) - self.x[lowest])
            # In one valley, the height that is left is at most the slope times the distance.
            arrivals[higher[height[higher] > 10 * self.gradient_norms[higher] * distances]] = np.inf
        return arrivals

    def _have_run_off(self, values: Vector) -> Vector:
        """Which slide on steadily, far from the lowest that converged, as they do beyond a pole."""
        rested = np.where(self.status_codes == CONVERGED, values, np.inf)
        best, found = rested.argmin(), np.zeros(len(values), bool)
        if rested[best] < np.inf and (lower := np.flatnonzero(values < rested[best])).size:
            distances = length(self.x[lower] - self.x[best])
            is_far = distances > 20 * max(1, length(self.x[best]))
            fall = rested[best] - values[lower]
            found[lower] = is_far & (self.gradient_norms[lower] * distances > fall / 3)
        return found

    def slides_on(self, row: int) -> bool:
        """Whether a cell is steeper than another, and lower than one valley would allow."""
        norms, fall = self.gradient_norms, self.values - self.values[row]
        flatter = np.flatnonzero((norms < norms[row]) & (fall > 0))
        with np.errstate(all="ignore"):
            distances = length(self.x[flatter] - self.x[row])
            return bool((fall[flatter] > norms[flatter] * distances).any())

    def scores(self) -> Vector:
        """Two rows to sort by: arrival, then height. Any validation data decides alone."""
        held_out = self.validation_values
        heights = self.values if held_out is None else held_out
        heights = np.where((self.status_codes == DIVERGED) | np.isnan(heights), np.inf, heights)
        return np.stack(
            [self.arrivals() if held_out is None else np.full(len(heights), np.inf), heights]
        )


def best_of(scores: Vector) -> int:
    """The soonest to arrive; or else the lowest. One that diverged comes last."""
    tied = np.flatnonzero(scores[0] == scores[0].min())
    return int(tied[scores[1, tied].argmin()])


def median(values: Vector, axis: int) -> Vector:
    """The median, where a run that failed counts as infinite."""
    with np.errstate(invalid="ignore"):
        return np.median(np.where(np.isnan(values), np.inf, values), axis)
