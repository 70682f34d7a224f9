"""Cuts one run into short compiled scans, and chooses how each of them is compiled."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import OLDER_GENERATOR, ONE_CORE, UNOPTIMISED, bind_compiled
from gdjax._runtime.powers import skipping_vanished_powers
from gdjax._runtime.tracing import CALLBACK_WORK
from gdjax._types import Array, Function, Point, Vector
from gdjax.methods import first_memory
from gdjax.plan import Plan, State
from gdjax.points import flatten, unflatten
from gdjax.status import goes_on
from gdjax.task import Task

_WORK_PER_CALL, _NUMBERS_PER_CALL = 2**22, 2**18
# A small function takes this many steps unoptimised, which is quick to compile. Every run changes
# over at the same step, so a long run begins with the very bits of a short one.
_SHORT_RUN = 10 * 1024


def epoch_orders(task: Task) -> Callable[[int, int], Vector | None]:
    """A function that gives the next `count` epochs' orders of rows, padded with -1 to `length`."""
    if not task.batches.are_partial:
        return lambda count, length: None
    orders = itertools.islice(task.batches.orders(), task.steps)

    def take(count: int, length: int) -> Vector:
        block = np.full((length, task.batches.rows), -1, np.int32)
        for row, order in zip(block[:count], orders, strict=False):
            row[:] = order
        return block

    return take


def _scan_length(task: Task, plan: Plan, long: bool) -> int:
    """Short, so that steps past the run's end cost little, and one of few, to rarely compile."""
    width = task.objective.size + task.batches.rows * task.batches.are_partial
    most = min(
        32_768 if long else 1024 if plan.stage.objective.is_trivial else 512,
        (8 if long else 1) * _WORK_PER_CALL / plan.work,
        _NUMBERS_PER_CALL / width,
    )
    return 1 << max(0, int(most).bit_length() - 1)


def _first_steps(
    plan: Plan, state: State, orders: Array, probing: Array, scan: Function, steps: int
) -> object:
    def kept(x: Point, gradient: Point) -> list[Array]:
        if steps == 1:  # its point is the call's own input
            return []
        return [jnp.where(probing, flatten(gradient, xp=jnp), flatten(x, xp=jnp))]

    return scan(plan, state, orders, steps, kept)


def _later_steps(plan: Plan, state: State, tol: Array, scan: Function, steps: int) -> object:
    plan = plan._replace(
        stage=plan.stage._replace(update=skipping_vanished_powers(plan.stage.update))
    )
    state, rows = scan(plan, state, None, steps, lambda x, _: [flatten(x, xp=jnp)])
    # Without this test JAX takes the call for a brief one, and makes the host wait for it.
    return state, rows, goes_on(rows[:, 0], rows[:, 1], tol).all()


class Scans:
    """Iterating gives, for each scan, its first point, its rows, and whether the run ends in it.

    The rows stop at the run's end. Unless a scan has just one step, each row ends with its point.
    """

    def __init__(self, scan: Function, task: Task, plan: Plan, tol: float) -> None:
        self._scan, self._task, self._plan, self._tol = scan, task, plan, tol
        # The method has no say in this, so that optax.sgd always runs just as step_size does.
        is_small = plan.stage.objective.is_small and not plan.batch_stages
        self._has_two_parts = is_small and _scan_length(task, plan, long=False) > 1
        self._is_long = task.steps >= _SHORT_RUN and not self._has_two_parts
        self.length = _scan_length(task, plan, self._is_long)
        options = UNOPTIMISED + OLDER_GENERATOR if self._has_two_parts else ()
        self._first = bind_compiled(_first_steps, plan, options, scan=scan, steps=self.length)
        self.compile_seconds = 0.0

    def _calls(self) -> Iterator[tuple[Point, Array, Array]]:
        """Starts one scan after another. With each comes whether the run surely goes on."""
        task, plan, done = self._task, self._plan, 0
        x, orders = task.objective.x, epoch_orders(task)
        state = State(x, self._compiling(first_memory, plan.stage.update, x))
        call: Function = functools.partial(self._compiling, self._first)
        while done <= task.steps and (done < _SHORT_RUN or not self._has_two_parts):
            first, order = state.x, orders(self.length, self.length)
            (state, rows), call = call(state, order, np.False_), self._first
            done += len(rows)
            yield first, rows, False
        length = _scan_length(task, plan, long=True)
        later = bind_compiled(_later_steps, plan, ONE_CORE, scan=self._scan, steps=length)
        call = functools.partial(self._compiling, later)
        while done <= task.steps:
            (state, rows, going), call = call(state, self._tol), later
            done += len(rows)
            yield None, rows, going

    def _compiling(self, call: Function, *inputs: object) -> Any:
        """Makes a program's first call, whose time is put down to compiling."""
        began = time.perf_counter()
        result = call(*inputs)
        self.compile_seconds += time.perf_counter() - began
        return result

    def __iter__(self) -> Iterator[tuple[Point, Vector, bool]]:
        calls, left = self._calls(), self._task.steps + 1
        pending: tuple[Point, Array, Array] | None = next(calls)
        while pending is not None:
            first, rows, surely_goes_on = pending
            pending = next(calls, None) if self._runs_ahead(self._task.steps + 1 - left) else None
            rows = np.asarray(rows)[:left]
            left -= len(rows)
            if (
                not surely_goes_on
                and not (going := goes_on(rows[:, 0], rows[:, 1], self._tol)).all()
            ):
                rows, left = rows[: going.argmin() + 1], 0
            yield first, rows, not left
            pending = (pending or next(calls)) if left else None

    def _runs_ahead(self, done: int) -> bool:
        """Whether to start the next scan before this one's rows are read."""
        if self._plan.work >= CALLBACK_WORK:  # a callback would show the extra calls
            return False
        if self._has_two_parts:
            return done >= _SHORT_RUN
        return done > 0 or bool(self._plan.batch_stages)

    @functools.cached_property
    def _memory(self) -> Any:
        return first_memory(self._plan.stage.update, self._task.objective.x)

    def gradients(self, points: Vector) -> Vector:
        """The gradient at each flat point. A short scan gives it with nothing more to compile."""
        objective, plan = self._task.objective, self._plan
        if (
            self.length == 1
            or self._is_long
            or plan.batch_stages
            or plan.stage.objective.is_trivial
        ):
            return objective.gradients(points)  # type: ignore[no-any-return]
        states = (State(unflatten(x, objective.x), self._memory) for x in points)
        rows = [np.asarray(self._first(state, None, np.True_)[1])[0] for state in states]
        return np.array(rows, points.dtype)[:, -objective.size :]
