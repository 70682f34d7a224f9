"""Runs many descents side by side, in tiles, and keeps only how each one ended."""

import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gdjax.engines.compiling import kernel
from gdjax.engines.descent import State, scan, step
from gdjax.engines.devices import on_device, usable_devices, with_this_threads_settings
from gdjax.engines.measures import measure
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
from gdjax.inputs import Array, Point, flatten, unflatten

Settings = dict[str, Array]
_BLOCK = 32  # steps between looks at whether a whole tile has finished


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
    devices = usable_devices()
    start = flatten(x)
    width = _tile_width(objective, start.size, count, devices)
    place, problem = _placing(devices, (objective, rule))
    points = np.empty((count, start.size), start.dtype)
    columns = [np.empty(count, dtype) for dtype in (float, float, np.int8, float)]
    progress, cancelled = Progress(count * (steps + 1), "step"), threading.Event()

    def run_tile(first: int) -> None:
        if cancelled.is_set():
            return
        # The last tile is padded with copies of the last cell, to keep the compiled shape.
        settings = settings_of(np.minimum(np.arange(first, first + width), count - 1))
        starts = settings.pop("x0") if "x0" in settings else np.tile(start, (width, 1))
        settings, starts = place((settings, jax.tree.map(_cells_last, unflatten(starts, x))))
        real = min(width, count - first)

        def go_on(more_steps: int) -> bool:
            progress.add(real * more_steps)
            return not cancelled.is_set()

        results = _run_tile(
            problem, settings, starts, steps, tol, stop_at_tol and tol is not None, go_on
        )
        for whole, part in zip((points, *columns), results, strict=False):
            whole[first : first + real] = part[:real]

    # One CPU device runs a small program on one core, so tiles are spread over threads.
    workers = os.cpu_count() if len(devices) == 1 and devices[0].platform == "cpu" else 1
    with progress, ThreadPoolExecutor(workers) as pool:
        try:
            list(
                (pool.map if count > width else map)(
                    with_this_threads_settings(run_tile), range(0, count, width)
                )
            )
        finally:
            cancelled.set()
    return Cells(unflatten(points, x), *columns)


def _tile_width(objective: Objective, size: int, count: int, devices: list[Any]) -> int:
    largest = max(size, objective.value.program.largest_array)
    if devices[0].platform != "cpu":
        width = max(1, 2**22 // largest)
    else:  # small enough for the first-level cache, or else for memory
        width = max(4000 // largest, min(64, max(1, 2**20 // largest)))
    needed = max(32, 2 ** (-(-count // len(devices)) - 1).bit_length())
    return len(devices) * min(width, needed)


def _placing(devices: list[Any], shared: Any) -> tuple[Callable[[Any], Any], Any]:
    """A function that splits a tile's last axis over the devices, and `shared` on each of them."""
    if len(devices) == 1:
        return lambda tile: tile, on_device(shared)
    mesh = Mesh(np.array(devices), ("cells",))

    def split(leaf: Array) -> Array:
        axes = PartitionSpec(*[None] * (leaf.ndim - 1), "cells")
        return jax.device_put(leaf, NamedSharding(mesh, axes))

    everywhere = NamedSharding(mesh, PartitionSpec())
    return functools.partial(jax.tree.map, split), jax.device_put(shared, everywhere)


def _cells_last(leaf: Array) -> Array:
    """With cells on the last axis, one vector instruction serves several of them."""
    return np.moveaxis(leaf, 0, -1)


def _run_tile(
    problem: tuple[Objective, Rule],
    settings: Settings,
    x: Point,
    steps: int,
    tol: float | None,
    stops: bool,
    go_on: Callable[[int], bool],
) -> tuple[Array, ...]:
    eps = precision(x)
    state, first = kernel(_start, problem, settings, x)(problem, settings, x)
    first_value, first_norm = np.asarray(first)
    bar = default_tolerance(first_norm, eps) if tol is None else np.full_like(first_norm, tol)
    marks, done = trend_steps(steps), 0
    trend = np.empty((len(marks), len(bar)))
    advance = kernel(_advance, problem, settings, state, bar, 0, 0, stops=stops)
    while True:
        started, until = time.perf_counter(), min(steps, done + steps_per_call(advance))
        ends = np.minimum(marks, until).astype(np.int32)
        state, (measures, finished) = advance(problem, settings, state, bar, np.int32(done), ends)
        values, norms = np.asarray(measures).swapaxes(0, 1)
        until = steps if finished else until
        reached = (marks >= done) & (marks <= until)
        trend[reached] = values[reached]
        if not finished:  # a tile that ends early says nothing about the pace of a step
            note_pace(advance, until - done, started)
        if not go_on(until - done + (until == steps)):
            return ()
        if (done := until) == steps:
            break
    points = flatten(jax.tree.map(lambda leaf: np.moveaxis(np.asarray(leaf), -1, 0), state.x), 1)
    finite = np.isfinite(values[-1]) & np.isfinite(norms[-1]) & np.isfinite(points).all(axis=1)
    with np.errstate(all="ignore"):
        growing = is_growing(first_value, trend, first_norm, norms[-1], eps)
    codes = judge(finite, norms[-1] <= bar, growing)
    arrival = np.where(codes == CONVERGED, np.asarray(state.notes), np.inf)
    return points, values[-1], norms[-1], codes, arrival


def _measure(objective: Objective, x: Point) -> Array:
    return jax.vmap(functools.partial(measure, objective), -1, -1)(x)


def _start(problem: tuple[Objective, Rule], settings: Settings, x: Point) -> tuple[State, Array]:
    objective, rule = problem
    first = _measure(objective, x)
    memory = jax.vmap(lambda cell, x: rule.varied(cell).start(x), -1, -1)(settings, x)
    return State(x, memory, jnp.zeros(first.shape[1], jnp.int32)), first


def _advance(
    problem: tuple[Objective, Rule],
    settings: Settings,
    state: State,
    bar: Array,
    done: Array,
    ends: Array,
    stops: bool,
) -> tuple[State, tuple[Array, Array]]:
    """Steps on to each of `ends`, and measures there. A cell notes its last step above the bar."""
    objective, rule = problem
    # A power of two brings the bar near 1, so that squares can be compared without underflow.
    height, exponent = jnp.frexp(jnp.maximum(bar, jnp.finfo(bar.dtype).tiny))
    scale = jnp.ldexp(jnp.ones_like(bar), -exponent)

    def cell_step(count: Array, cell: Settings, state: State, scale: Array, height: Array) -> State:
        def watcher(last: Array, x: Point, value: Array, gradient: Point) -> tuple[Any, Any, None]:
            # g − g is NaN unless g is finite, so one sum answers both questions.
            squares = sum(((scale * g) ** 2 + (g - g)).sum() for g in jax.tree.leaves(gradient))
            squares += value - value
            above = squares > height**2
            return jnp.where(above, count + 1, last), ~above if stops else jnp.isnan(squares), None

        return step(objective, rule.varied(cell), watcher, state)[0]

    def tile_step(carry: tuple[State, Array]) -> tuple[tuple[State, Array], None]:
        state, count = carry
        every_cell = jax.vmap(functools.partial(cell_step, count), -1, -1)
        return (every_cell(settings, state, scale, height), count + 1), None

    def stretch(carry: Any, end: Array) -> tuple[Any, Array]:
        def block(carry: Any) -> Any:
            state, count = scan(tile_step, carry[:2], _BLOCK, active=lambda c: c[1] < end)[0]
            return state, count, stops & (state.notes < count).all()

        carry = jax.lax.while_loop(lambda c: (c[1] < end) & ~c[2], block, carry)
        measures = _measure(objective, carry[0].x)
        return (*carry[:2], carry[2] | ~jnp.isfinite(measures).all(axis=0).any()), measures

    (state, _, finished), measures = jax.lax.scan(stretch, (state, done, False), ends)
    return state, (measures, finished)
