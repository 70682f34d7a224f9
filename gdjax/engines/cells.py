"""Runs many descents side by side, a few tiles at a time, and keeps only how each one ended."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import kernel, run_compiled
from gdjax.engines.devices import placing, usable_devices, with_this_threads_settings
from gdjax.engines.lockstep import Bar, Problem, Settings, advance_tiles, start_tiles
from gdjax.engines.objective import Objective
from gdjax.engines.pacing import Progress, note_pace, steps_per_call
from gdjax.engines.ranking import Cells
from gdjax.engines.rules import Rule
from gdjax.engines.status import (
    CONVERGED,
    default_tolerance,
    is_growing,
    judge,
    precision,
    trend_steps,
)
from gdjax.engines.tiling import Plan, plan_tiles
from gdjax.engines.unrolling import MINUS_ZERO
from gdjax.inputs import Array, Point, flatten, unflatten


class _Job(NamedTuple):
    """What all the groups of tiles share."""

    problem: Problem
    plan: Plan
    steps: int
    tol: float | None
    stops: bool  # whether a cell stays at its first point within `tol`


def run_cells(
    objective: Objective,
    rule: Rule,
    x: Point,
    count: int,
    settings_of: Callable[[Array], Settings],
    steps: int,
    tol: float | None,
    stop_at_tol: bool = True,
) -> Cells:
    """`settings_of(cell numbers)` gives the rule's settings, and flat starts under "x0"."""
    devices, start = usable_devices(), flatten(x)
    plan = plan_tiles(objective, rule, start.size, count, devices)
    place, problem = placing(devices, (objective, rule))
    job = _Job(problem, plan, steps, tol, stops=stop_at_tol and tol is not None)
    # The last tile is filled with copies of the last cell, to keep the compiled shape.
    numbers = np.minimum(np.arange(plan.tiles * plan.width), count - 1).reshape(plan.tiles, -1)
    points = np.empty((*numbers.shape, start.size), start.dtype)
    columns = [np.empty(numbers.shape, dtype) for dtype in (float, float, np.int8, float)]
    progress, cancelled = Progress(count * steps, "step"), threading.Event()

    def run_group(group: int) -> None:
        if cancelled.is_set():
            return
        # Neighbouring cells finish alike, so tiles are dealt out in turn to even the load.
        tiles = numbers[group :: plan.groups]
        settings = settings_of(np.resize(tiles, (plan.tiles_per_group, plan.width)))
        shape = (plan.tiles_per_group, plan.width, start.size)
        starts = unflatten(settings.pop("x0", np.broadcast_to(start, shape)), x)
        settings, starts = place((settings, starts))
        distinct = int((tiles[:, -1] - tiles[:, 0] + 1).sum())

        def go_on(more_steps: int) -> bool:
            progress.add(distinct * more_steps)
            return not cancelled.is_set()

        if results := _run_group(job, settings, starts, len(tiles), go_on):
            for whole, part in zip((points, *columns), results, strict=True):
                whole[group :: plan.groups] = part[: len(tiles)]

    with progress, ThreadPoolExecutor(plan.threads) as pool:
        try:
            run_each = pool.map if plan.threads > 1 else map
            list(run_each(with_this_threads_settings(run_group), range(plan.groups)))
        finally:
            cancelled.set()
    last_points = unflatten(points.reshape(-1, start.size)[:count], x)
    return Cells(last_points, *(column.ravel()[:count] for column in columns))


def _run_group(
    job: _Job, settings: Settings, x: Point, live: int, go_on: Callable[[int], bool]
) -> tuple[Array, ...] | None:
    """The columns of `Cells`, by tile and cell. Only the first `live` tiles take steps."""
    problem, plan, steps, tol, stops = job
    eps = precision(x)
    state, first = run_compiled(start_tiles, problem, settings, x)
    first_value, first_norm = np.asarray(first).swapaxes(0, 1)
    tolerance = default_tolerance(first_norm, eps) if tol is None else np.full_like(first_norm, tol)
    inputs = problem, MINUS_ZERO, settings, _as_bar(tolerance)
    marks, done, finished = trend_steps(steps), 0, False
    trend: Array = None
    stages = np.zeros((plan.tiles_per_group, 1 + len(marks)), np.int32)
    options = {"stops": stops, "unroll": plan.unroll, "skip_passes": plan.skip_passes}
    advance = kernel(advance_tiles, *inputs, state, stages, **options)
    while True:
        started = time.perf_counter()
        until = steps if finished else min(steps, done + steps_per_call(advance))
        stages[:live] = done, *np.clip(marks, done, until)
        state, values, last, tally = advance(*inputs, state, stages)
        values, (computed, repeats) = np.asarray(values).swapaxes(0, 1), np.asarray(tally).T
        # Marks that an earlier call passed keep that call's values.
        trend = np.where(marks[:, None, None] < done, trend, values) if done else values
        note_pace(advance, int(computed.mean()), started)
        if not go_on(until - done):
            return None
        done, finished = until, repeats[:live].all()
        if done == steps:
            break
    (value, norm), last_above = np.asarray(last).swapaxes(0, 1), np.asarray(state.notes)
    points = flatten(state.x, 2)
    # Most often every point is finite, and NumPy tells that far sooner than it checks row by row.
    finite = np.isfinite(points).all() or np.isfinite(points).all(axis=2)
    finite &= np.isfinite(value) & np.isfinite(norm)
    # A cell that was stopped has arrived, even if this norm rounds to just over the tolerance.
    reached = (norm <= tolerance) | (stops & (last_above < steps))
    with np.errstate(all="ignore"):
        growing = is_growing(first_value, trend, first_norm, norm, eps)
    codes = judge(finite, reached, growing)
    return points, value, norm, codes, np.where(codes == CONVERGED, last_above, np.inf)


def _as_bar(tolerance: Array) -> Bar:
    """Where its square would leave the float range, a power of two brings it near 1."""
    tiny = jnp.finfo(tolerance.dtype).tiny
    if not ((tolerance < tiny**0.25) | (tolerance > tiny**-0.25)).any():
        return Bar(tolerance**2, None)
    scale = np.ldexp(np.ones_like(tolerance), -np.frexp(np.clip(tolerance, tiny, 0.25 / tiny))[1])
    return Bar((scale * tolerance) ** 2, scale)
