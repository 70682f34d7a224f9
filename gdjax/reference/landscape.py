"""Finds out what can be had: Newton's method from the run's end, its start, and nearby."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gdjax._types import Array, Vector
from gdjax.curvature import Curvature, from_hessian, in_scales, unit_scales
from gdjax.descent import run_method
from gdjax.methods.newton import Newton
from gdjax.objective import Objective
from gdjax.objective.hessian import Hessians
from gdjax.reference.budget import Budget
from gdjax.reference.layers import is_network, other_starts
from gdjax.run import Run
from gdjax.status import wanted_fall
from gdjax.task import Task

_MOST_NEWTON_STEPS = 3000
_DISTANCES = 10.0 ** np.arange(-7, 2.5, 0.5)  # as shares of the size of x


@dataclasses.dataclass(frozen=True)
class Bottom:
    """Where a search from `origin` ended."""

    origin: Vector
    x: Vector
    value: float
    steps: int
    settled: bool  # whether it ended because nothing lower was left, and not for lack of budget
    unbounded: bool
    kinked: bool  # whether the slope stays steep right down to it, as at the bottom of |x|
    passed_flat_point: (
        bool  # whether Newton's method came to rest on the way, and had to be moved on
    )
    hessian: Vector | None
    curvature: Curvature | None

    @property
    def is_strict_minimum(self) -> bool:
        return self.settled and self.curvature is not None and self.curvature.kind == "minimum"


class Landscape:
    """The lowest points that Newton's method can reach. Each search runs when first needed."""

    def __init__(self, objective: Objective, end: Vector | None, budget: Budget) -> None:
        self.objective, self.start, self._end = objective, objective.start, end
        self.is_network, self._hessians = is_network(objective.x), Hessians(objective)
        self.gradients_each = budget.gradients_for_search
        # The whole Hessian costs one gradient for each parameter, at each of some tens of steps.
        self.is_dense = objective.size <= 32 or (
            objective.size <= 200 and 20 * objective.size <= self.gradients_each
        )
        if objective.size <= 32 and not self.is_network:
            self.gradients_each = min(
                16 * self.gradients_each, max(self.gradients_each, 1000 * (objective.size + 2))
            )

    @cached_property
    def near(self) -> Bottom | None:
        """From the run's end, if that is finite."""
        return None if self._end is None else self._search(self._end)

    @cached_property
    def best(self) -> Bottom:
        """The lowest of all. A true minimum is preferred to a slope that never ends."""
        found = [self.near] if self.near else []
        others = other_starts(self.objective.x)
        if self.is_network:  # its own start may be the fault, so a fresh one is tried
            found.append(self._search(next(others)))
        elif self.is_dense or not (found and found[0].settled):
            found.append(self._search(self.start))
        if self.is_dense and all(bottom.unbounded for bottom in found):
            found += [self._search(start) for start in self._valley_before_zero()]
        for start in others if self.is_dense else ():
            lowest = self._lowest(found)
            if (
                lowest.is_strict_minimum
                or not lowest.settled
                or lowest.unbounded
                or lowest.kinked
                or self._is_confirmed(found)
            ):
                break
            found.append(self._search(start))
        return self._lowest(found)

    def _valley_before_zero(self) -> Iterator[Vector]:
        """A low point on the way down to 0. A search can leap such a valley, and its pole at 0."""
        shrinks = self.objective.gradient(self.start) * self.start > 0
        x, value = self.start, self.first_value
        for step in range(100 if shrinks.any() else 0):
            closer = np.where(shrinks, 0.75 * x, x).astype(x.dtype)
            if not (height := self.objective.value(closer)) <= value:
                if step > 0:
                    yield x
                return
            x, value = closer, height

    def _lowest(self, found: list[Bottom]) -> Bottom:
        bounded = [bottom for bottom in found if not bottom.unbounded]
        if len(bounded) < len(found) and not any(bottom.is_strict_minimum for bottom in bounded):
            return next(bottom for bottom in found if bottom.unbounded)
        if minimum := next((bottom for bottom in bounded if bottom.is_strict_minimum), None):
            bounded = [bottom for bottom in bounded if not self._is_lost(bottom, minimum)]
        lowest = min(bounded, key=lambda bottom: bottom.value)
        # Among equals, the one that is reached from the user's own start serves best as a remedy.
        equals = [b for b in bounded if self.is_as_low(b.value, lowest.value, 1e-3)]
        return min(
            equals or [lowest], key=lambda b: (not b.is_strict_minimum, b.origin is not self.start)
        )

    def _is_confirmed(self, found: list[Bottom]) -> bool:
        """Whether three searches agree on the lowest value."""
        lowest = self._lowest(found).value
        return sum(self.is_as_low(bottom.value, lowest) for bottom in found) >= 3

    @property
    def has_no_finite_minimum(self) -> bool:
        """Whether f only nears its best value as x grows, as with classes that can be separated."""
        best = self.best
        if (
            self.is_network
            or best.is_strict_minimum
            or abs(best.x).max() < 30 * max(abs(self.start).max(), 1)
        ):
            return False
        return self.objective.value(10 * best.x) <= best.value < self.objective.value(best.x / 100)

    def is_beyond_the_minimum(self, value: Array) -> Array:
        """Whether a value is clearly lower than a true minimum, as it can be across a pole."""
        best = self.best
        margin = max(1e-4 * abs(best.value), 1e-4 * abs(self.first_value - best.value))
        return best.is_strict_minimum & (value < best.value - margin)

    def has_run_off(self, value: float, x: Vector) -> bool:
        """Whether a point is lower than the minimum only because it has left f's proper ground."""
        return bool(self.is_beyond_the_minimum(value)) and self._is_lost(self._search(x), self.best)

    def _is_lost(self, bottom: Bottom, minimum: Bottom) -> bool:
        """Whether a search found no end to the slope, or still roams far from a true minimum."""
        home = max(abs(self.start).max(), abs(minimum.x).max())
        return bottom.unbounded or (
            not bottom.settled and bool(abs(bottom.x).max() > 100 * home > 0)
        )

    @cached_property
    def first_value(self) -> float:
        return self.objective.value(self.start)

    def is_as_low(self, value: float, lowest: float, strictness: float = 1) -> bool:
        """Whether a value matches the lowest to six digits, or is all but 0 where that one is 0."""
        eps, gap, drop = self.objective.eps, value - lowest, self.first_value - lowest
        if gap <= 64 * eps * abs(lowest):
            return True
        if abs(lowest) <= max(1e-3 * gap, eps**1.5 * drop):
            return bool(gap <= strictness * min(1000 * wanted_fall(eps) ** 2, 1e-3) * drop)
        return bool(gap <= strictness * max(5e-7, 1000 * eps) * min(abs(lowest), drop))

    def is_close(self, x: Vector, bottom: Bottom, share: float) -> bool:
        """Whether every component is within this share of its size, or of its journey."""
        size = abs(bottom.x) + abs(bottom.x - self.start)
        return bool((abs(x - bottom.x) <= share * np.maximum(size, 0.01 * size.max())).all())

    def _search(self, origin: Vector) -> Bottom:
        method = Newton(self.objective.size if self.is_dense else 0, self.gradients_each)
        x, steps = origin, 0
        for attempt in range(3):
            passed = attempt > 0
            run = run_method(
                Task(self.objective.started_at(x), _MOST_NEWTON_STEPS),
                method,
                every=_MOST_NEWTON_STEPS,
            )
            x, steps, settled = run.flat_path[-1], steps + run.steps, bool(run.note)
            value = float(
                np.nan_to_num(
                    -run.values[-1] if run.maximize else run.values[-1], nan=np.inf, neginf=-np.inf
                )
            )
            unbounded = self._never_levels_off(run)
            hessian = self._hessians.dense(x) if self.is_dense and not unbounded else None
            hessian = hessian if hessian is not None and np.isfinite(hessian).all() else None
            if unbounded or not settled or (lower := self._way_down(x, value, hessian)) is None:
                break
            x = lower
        shape = None if hessian is None else from_hessian(hessian, self._hessians.accuracy)
        kinked = (
            settled and run.gradient_norms[-1] > 1e-3 * run.gradient_norms.max() and run.steps > 3
        )
        kinked = kinked and run.values[0] != run.values[-1] and run.status != "converged"
        return Bottom(
            origin,
            run.flat_path[-1],
            value,
            steps,
            settled,
            unbounded,
            bool(kinked),
            passed,
            hessian,
            shape,
        )

    def _never_levels_off(self, run: Run) -> bool:
        """Whether f fell as fast as ever, while x or the slope grew beyond all measure."""
        values = -run.values if run.maximize else run.values
        if values[-1] == -np.inf:
            return True
        size = max(abs(run.flat_path[0]).max(), abs(self.start).max(), 1)
        extreme = abs(run.flat_path[-1]).max() > size / self.objective.eps**0.6
        extreme |= run.gradient_norms[-1] > run.gradient_norms[0] / self.objective.eps**0.6 > 0
        early, middle, late = values[[len(values) // 3, 2 * len(values) // 3, -1]]
        beyond = 2 * run.flat_path[-1] - run.flat_path[0]
        norms = run.gradient_norms  # from a plateau, the slope first grows and only then vanishes
        is_level = run.status == "converged" or norms[-1] < 1e-6 * norms.max()
        at_rest = run.note and is_level and not self.objective.value(beyond) < late
        return bool(extreme and middle - late > (early - middle) / 10 and not at_rest)

    def _way_down(self, x: Vector, value: float, hessian: Vector | None) -> Vector | None:
        """A lower point with no hill on the way to it, which a Hessian can miss, as on x³ at 0."""
        noise = 1000 * self.objective.eps * abs(value)
        size = np.maximum(abs(x), abs(self.start))
        size = np.where(size > 0, size, 1)
        for direction in self._directions(x, size, hessian):
            if not (longest := abs(direction / size).max()) > 0:
                continue
            for sign in (1, -1):
                lowest, there = value - noise, None
                for distance in _DISTANCES:
                    point: Vector = (x + sign * distance / longest * direction).astype(x.dtype)
                    if (height := self.objective.value(point)) < lowest:
                        lowest, there = height, point
                    elif there is not None or not height <= value + noise:
                        break
                if there is not None:
                    return there
        return None

    def _directions(self, x: Vector, size: Vector, hessian: Vector | None) -> Iterator[Vector]:
        if hessian is not None:
            scales = unit_scales(hessian, self._hessians.accuracy)
            scales = np.where(scales > 0, scales, size)
            for units in (scales, size):  # unit scales hide a variable whose curvature has vanished
                yield units * np.linalg.eigh(in_scales(hessian, units))[1][:, 0]
        yield x - self.start
        yield size * np.random.default_rng(0).normal(size=x.size)
