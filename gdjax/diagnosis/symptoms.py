"""What can be read off a finished run, without running another."""

import math
from functools import cached_property

import numpy as np

from gdjax._types import Vector
from gdjax.lesson import length
from gdjax.run import Run


def heights(run: Run, validation: bool = False) -> Vector:
    """The run's values, turned over if it maximises, so that lower is always better."""
    values: Vector = np.asarray(
        getattr(run, "validation_values" if validation else "values"), np.float64
    )
    return -values if run.maximize else values


def level(run: Run, is_random: bool, steady: bool = False) -> float:
    """How low a run ended. For a random function, its whole last quarter counts.

    With `steady`, a run that hops between two points gets no credit for ending on the lower one.
    """
    if run.status == "diverged":
        return math.inf
    values = heights(run)
    if is_random:
        return float(values[-max(1, len(values) // 4) :].mean())
    hops = len(values) > 2 and abs(values[-1] - values[-3]) < (values[-2] - values[-1]) / 100
    return float(values[-2 if steady and hops else -1])


class Symptoms:
    def __init__(self, run: Run, eps: float) -> None:
        self.run, self._eps, self.path = run, eps, run.flat_path
        finite = len(run.values) - (run.not_finite_at is not None)
        self.values, self.norms = (
            heights(run)[:finite],
            np.asarray(run.gradient_norms, float)[:finite],
        )
        self.quarter = max(1, finite // 4)

    @cached_property
    def _rises(self) -> Vector:
        return np.diff(self.values) > 1000 * self._eps * abs(self.values[1:])

    @property
    def ends_higher(self) -> bool:
        return bool(self.values[-1] > self.values[0] + 1000 * self._eps * abs(self.values[0]))

    @property
    def ever_rose(self) -> bool:
        """Whether some step took it higher than its start."""
        return bool(self.values.max() > self.values[0] + 1000 * self._eps * abs(self.values[0]))

    @property
    def bounces(self) -> bool:
        """Whether the value keeps rising again, or each move undoes the one before."""
        if len(self.values) > 2 and self._rises[-max(2, self.quarter) :].mean() > 0.1:
            return True
        if len(self.path) < 3 or len(self.path) != len(self.values):
            return False
        before, last = np.diff(self.path[-3:], axis=0)
        return bool(length(before + last) < length(last) / 2)

    @property
    def ripples_down(self) -> bool:
        """Whether the value swings slowly, as with momentum, and its crests keep falling."""
        half = len(self.values) // 2
        turns = np.diff(self._rises[half:]).mean() if half > 4 else 1
        return bool(turns < 0.1 and self.values[-self.quarter :].max() < self.values[half:].max())

    @property
    def stands_still(self) -> bool:
        return bool(
            len(self.path) > 1 and (self.path[-1] == self.path[-max(2, len(self.path) // 4)]).all()
        )

    @property
    def gradient_is_shrinking(self) -> bool:
        tail = self.norms[-self.quarter - 1 :]
        return bool(
            tail[-1] < 0.9 * tail[0] and tail[-1] <= tail[: len(tail) // 2 + 1].min() / 1.05
        )

    @cached_property
    def noise(self) -> float:
        """How much the value jumps about from step to step in the run's second half."""
        tail = self.values[-max(3, 2 * self.quarter) :]
        return (
            float(np.sqrt(np.mean(np.diff(tail, 2) ** 2) / 6))
            if len(tail) > 2 and self._rises.any()
            else 0.0
        )

    def stretch(self, end: float) -> float:
        """The typical value over the stretch that ends at this share of the run."""
        last = max(1, round(end * len(self.values)))
        return float(
            np.median(self.values[max(0, last - max(1, self.quarter * bool(self.noise))) : last])
        )

    @property
    def is_falling(self) -> bool:
        """Whether the second half of the run brought more than its noise could."""
        return self.stretch(0.5) - self.stretch(1) > 3 * self.noise / math.sqrt(self.quarter)

    def steps_to_halve(self, lowest: float) -> float:
        """How many more steps would halve the gap to `lowest`, if it goes on as a power of time."""
        before, now = self.stretch(0.5) - lowest, self.stretch(1) - lowest
        if not before > now > 0:
            return math.inf
        return self.run.steps * (2 ** min(1 / math.log2(before / now), 60) - 1)

    def overfits_from(self) -> int | None:
        """The best epoch, if the validation loss has since risen as the training loss fell."""
        if getattr(self.run, "validation_values", None) is None or self.run.status == "diverged":
            return None
        held_out = heights(self.run, validation=True)
        best, late = int(np.nanargmin(held_out)), float(np.median(held_out[-self.quarter :]))
        around = float(np.median(held_out[max(0, best - 1) : best + 2])) if best else held_out[0]
        rise = min(late, held_out[-1]) - around
        clear = rise > max(0.05 * abs(around), 0.02 * (held_out[0] - held_out[best]))
        return best if clear and self.stretch(1) < self.values[best] else None
