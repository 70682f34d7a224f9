"""What can be read off a finished run, without running another."""

from functools import cached_property

import numpy as np

from gdjax.engines.compiling import call, run_compiled
from gdjax.engines.curvature import Curvature, curvature_at
from gdjax.engines.objective import Objective
from gdjax.engines.run import Run
from gdjax.engines.status import precision
from gdjax.engines.tracing import Snapshot
from gdjax.inputs import Array, Point, flatten, unflatten
from gdjax.lesson import length


class Symptoms:
    def __init__(self, run: Run, objective: Objective, hessian: Snapshot | None) -> None:
        self.run, self._objective, self._hessian = run, objective, hessian
        self.path, self.eps = flatten(run.path, 1), precision(run.x)
        self.start = unflatten(self.path[0], run.x)
        self.values, self.norms = (
            np.asarray(run.values, float),
            np.asarray(run.gradient_norms, float),
        )
        # The last quarter, less a final entry that is not finite.
        end = len(self.values) - (run.not_finite_at is not None)
        self._tail = slice(max(0, end - max(3, end // 4)), end)

    def evaluate(self, flat: Array) -> tuple[float, Array]:
        value, gradient = run_compiled(call, self._objective, unflatten(flat, self.start))
        return float(value), flatten(gradient)

    def _curvature(self, x: Point) -> Curvature | None:
        return None if self._hessian is None else curvature_at(self._hessian, x)

    @cached_property
    def start_curvature(self) -> Curvature | None:
        return self._curvature(self.start)

    @cached_property
    def end_curvature(self) -> Curvature | None:
        return self._curvature(self.run.x) if self.run.not_finite_at is None else None

    def _rises(self, values: Array) -> Array:
        return np.diff(values) > 100 * self.eps * abs(values[1:])

    @property
    def downward_curvature(self) -> float:
        curvature = self.end_curvature
        if curvature is None or curvature.eigenvalues[0] >= -curvature.resolution:
            return 0.0
        return float(-curvature.eigenvalues[0])

    @property
    def travelled(self) -> float:
        return float(length(self.path[-1] - self.path[0]))

    @property
    def rests_on_a_plateau(self) -> bool:
        """The end is far flatter than the fall in slope along the way would suggest."""
        curvature = self.end_curvature
        if curvature is None:
            return False
        return bool(curvature.eigenvalues[0] * self.travelled < 1e-3 * self.norms[0])

    @property
    def left_the_domain(self) -> bool:
        """It became NaN or infinite at a point of ordinary size, as log(x) does past 0."""
        if self.run.not_finite_at is None:
            return False
        size = abs(self.path[-1]).max() / max(abs(self.path[0]).max(), 1)
        overflowed = self.values[-1] == np.inf and np.isinf(self.norms[-1]) and size > 2
        return bool(size < 1e6 and not overflowed)

    @property
    def ends_higher(self) -> bool:
        return bool(self.values[-1] > self.values[0] + self.eps**0.5 * abs(self.values[0]))

    @property
    def falls(self) -> bool:
        tail = self.values[self._tail]
        return bool(
            tail[-1] < tail[0] and tail[-1] < self.values[0] and not self._rises(tail).any()
        )

    @property
    def bounces(self) -> bool:
        """The value keeps rising again, or each move undoes the one before."""
        if self._rises(self.values[self._tail]).mean() > 0.1:
            return True
        if len(self.path) < 3 or len(self.path) != len(self.values):
            return False
        before, last = np.diff(self.path[-3:], axis=0)
        return bool(length(before + last) < length(last))

    @property
    def at_precision_floor(self) -> bool:
        """It stopped improving where rounding alone accounts for the gradient."""
        tail, x = self.norms[self._tail], self.path[-1]
        if tail[-1] < 0.5 * tail[0] and tail[-1] <= tail.min():
            return False
        curvature = self.end_curvature
        steepest = 0 if curvature is None else abs(curvature.eigenvalues).max()
        stuck = (abs(x - self.path[-2]) <= 4 * self.eps * abs(x)).all()
        arrived = stuck and tail[-1] < min(
            0.01 * self.norms[0], 1e4 * self.eps * steepest * length(x)
        )
        noise = 30 * self.eps * steepest * length(x)
        jitters = tail[-1] < 30 * self.eps * self.norms[0] and not (np.diff(tail) < 0).all()
        return bool(arrived or jitters or np.median(tail) <= noise)

    @property
    def has_no_bottom(self) -> bool:
        """It keeps falling along its present heading, however far one looks."""
        if not self.falls:
            return False
        if self.values[-1] == -np.inf or self.values[self._tail][-1] < -1e30:
            return True
        heading = self.path[-1] - self.path[-2]
        heading = heading / abs(heading).max()
        # Small components are usually still settling into a valley that runs along the others.
        for direction in (heading, np.where(abs(heading) > 0.1, heading, 0)):
            reaches = max(abs(self.path[-1]).max(), 1) * 1000.0 ** np.arange(6)
            values = [self.evaluate(self.path[-1] + reach * direction)[0] for reach in reaches]
            drops = -np.diff(np.maximum([self.values[-1], *values], -np.finfo(float).max))
            if values[-1] == -np.inf or ((drops > 0).all() and drops[-1] > drops[1] / 2):
                return True
        # In a slanted valley the heading is not exact enough to look that far.
        curvature, tail = self.end_curvature, self.norms[self._tail]
        if curvature is None or curvature.kind != "flat" or np.ptp(tail) > 1e-9 * tail[-1]:
            return False
        far = self.evaluate(self.path[-1] + reaches[2] * heading)[0]
        return bool(curvature.eigenvalues[-1] > 0 and far < self.values[-1] - 1e5 * tail[-1])
