"""Runs many descents side by side, in chunks on every core, and keeps how each one ended."""

import contextlib
import dataclasses
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gdjax._runtime.devices import (
    on_device,
    usable_devices,
    with_this_threads_settings,
)
from gdjax._runtime.progress import Progress
from gdjax._types import Vector
from gdjax.cell_loop import Settings, blank_memory, compiled_loop, suits_scalars
from gdjax.descent import run_method
from gdjax.driver import Meter
from gdjax.messages import say
from gdjax.methods import Method
from gdjax.plan import Plan, State, make_plan
from gdjax.points import flatten, unflatten
from gdjax.ranking import Cells
from gdjax.scans import epoch_orders
from gdjax.status import CONVERGED, NO_TOLERANCE, Ending, goes_on, judge, trend_steps, wanted_fall
from gdjax.task import Task

MOST_STEPS = 2**31 - 64  # steps are counted in 32 bits
_WORK_PER_CALL = 2**28


def run_cells(task: Task, method: Method, settings: Settings, stop_at_tol: bool = True) -> Cells:
    """One descent for each entry of `settings`: the method's own, "x0", "seed" and "batch_size"."""
    if task.steps > MOST_STEPS:
        raise ValueError(say("A sweep takes at most 2 billion steps. Take fewer steps."))
    count = len(next(iter(settings.values())))
    batching = [name for name in ("batch_size", "seed") if name in settings]
    own = {name: values for name, values in settings.items() if name not in batching}
    with Progress(count * task.steps) as progress:
        if not batching:
            return _run_alike(task, method, own, count, stop_at_tol, progress)
        # Cells that see the same batches run together.
        kinds, labels = np.unique(
            [settings[name] for name in batching], axis=1, return_inverse=True
        )
        groups = [np.flatnonzero(labels.ravel() == i) for i in range(kinds.shape[1])]
        parts = [
            _run_alike(
                task.batched(**dict(zip(batching, kind, strict=True))),
                method,
                _rows(own, group),
                len(group),
                stop_at_tol,
                progress,
            )
            for kind, group in zip(kinds.T, groups, strict=True)
        ]
    return Cells.joined(parts).taken(np.argsort(np.concatenate(groups)))


def _rows(settings: Settings, chosen: Vector) -> Settings:
    return {name: values[chosen] for name, values in settings.items()}


def _run_alike(
    task: Task, method: Method, settings: Settings, count: int, stops: bool, progress: Progress
) -> Cells:
    if task.batches.are_partial:
        method.require_batches()
    own = [name for name in settings if name != "x0"]
    plan = make_plan(
        task, method.varied(**{name: float(settings[name][0]) for name in own}) if own else method
    )
    if plan is None:
        return Cells.joined(
            [
                _in_python(task, method, _rows(settings, np.array(i)), stops, progress)
                for i in range(count)
            ]
        )
    chunks = _Chunks(task, plan, count, stops, progress)
    cells, tolerance, first_norms = chunks.run(settings, None)
    if task.tol is None:
        # Where the judge has moved the finish line, the steps to reach it must be counted again.
        moved = (cells.status_codes == CONVERGED) & (
            tolerance != wanted_fall(task.objective.eps) * first_norms
        )
        if (again := np.flatnonzero(moved)).size:
            cells.steps_to_converge[again] = chunks.run(_rows(settings, again), tolerance[again])[
                0
            ].steps_to_converge
    return cells


def _in_python(
    task: Task, method: Method, cell: Settings, stops: bool, progress: Progress
) -> Cells:
    if "x0" in cell:
        task = dataclasses.replace(task, objective=task.objective.started_at(cell["x0"]))
    own = {name: float(value) for name, value in cell.items() if name != "x0"}
    run = run_method(
        task, method.varied(**own) if own else method, meter=None if stops else Meter("none")
    )
    progress.add(task.steps)
    return Cells.of_run(run)


class _Chunks:
    """Cuts the cells into chunks that fit a cache, and runs them on every core."""

    def __init__(self, task: Task, plan: Plan, count: int, stops: bool, progress: Progress) -> None:
        self._task, self._plan, self._progress, self._count = task, on_device(plan), progress, count
        self._stop = task.tol if stops and task.tol is not None else NO_TOLERANCE
        devices = tuple(usable_devices())
        on_cpu = devices[0].platform == "cpu"
        # One CPU device runs a small program on one core, so chunks are spread over threads.
        self._threads = (os.cpu_count() or 1) if on_cpu and len(devices) == 1 else 1
        stage = plan.batch_stages[0] if plan.batch_stages else plan.stage
        largest = max(task.objective.size, plan.stage.objective.value.program.largest_array)
        by_scalars = suits_scalars(plan, count)
        in_cache = 2048 if by_scalars else max(32, 2**12 // largest)
        width = max(1, min(2**24 // largest, in_cache if on_cpu else 2**22))
        if stage.objective.work > 10_000:  # every cell counts, so none is added as padding
            shares = max(self._threads, math.ceil(count / len(devices) / width))
            width = math.ceil(count / len(devices) / shares)
        else:  # sizes are rounded up, so that a slightly different grid compiles nothing
            width = min(width, max(32, 1 << (math.ceil(count / len(devices)) - 1).bit_length()))
        self._width = width * len(devices)
        self._steps_per_call = max(1, int(_WORK_PER_CALL / (plan.work * width)))
        if plan.batch_stages:
            self._steps_per_call = min(self._steps_per_call, 8, max(1, 2**20 // task.batches.rows))
        self._call = compiled_loop(self._plan, devices, by_scalars)
        self._cancelled, self._compiling = threading.Event(), threading.Lock()

    def run(self, settings: Settings, tolerance: Vector | None) -> tuple[Cells, Vector, Vector]:
        """The cells, the tolerance that each was judged by, and their first gradient norms."""
        count = self._count if tolerance is None else len(tolerance)

        def chunk(first: int) -> tuple[Cells, Vector, Vector]:
            # The last chunk is filled with copies of the last cell, to keep the compiled shape.
            numbers = np.minimum(np.arange(first, first + self._width), count - 1)
            given = None if tolerance is None else tolerance[numbers]
            return self._run_chunk(_rows(settings, numbers), given, min(self._width, count - first))

        firsts = range(0, count, self._width)
        with ThreadPoolExecutor(self._threads) as pool:
            try:
                each = pool.map if self._threads > 1 and len(firsts) > 1 else map
                cells, tolerances, norms = zip(
                    *each(with_this_threads_settings(chunk), firsts), strict=True
                )
            except BaseException:  # such as Ctrl-C
                self._cancelled.set()
                raise
        return Cells.joined(cells), np.concatenate(tolerances), np.concatenate(norms)

    def _run_chunk(
        self, settings: Settings, given: Vector | None, live: int
    ) -> tuple[Cells, Vector, Vector]:
        task, objective, width = self._task, self._task.objective, self._width
        start = objective.start
        starts = settings.pop("x0", np.broadcast_to(start, (width, start.size))).astype(start.dtype)
        memory = blank_memory(self._plan, width)
        state, record = (
            State(unflatten(starts, objective.x), memory),
            np.zeros((width, 3), start.dtype),
        )
        tolerance, last_above = np.zeros(width, start.dtype), np.zeros(width, np.int32)
        orders, marks, values, done = epoch_orders(task), trend_steps(task.steps), {}, 0
        for mark in sorted({0, *marks.tolist()}):
            while done <= mark and (
                not done or goes_on(record[:, 0], record[:, 1], self._stop).any()
            ):
                if self._cancelled.is_set():
                    raise KeyboardInterrupt
                count = min(mark + 1 - done, self._steps_per_call)
                span = np.array([done, done + count, task.steps], np.int32)
                with contextlib.nullcontext() if done else self._compiling:
                    state, last_above, record = self._call(
                        settings,
                        state,
                        last_above,
                        tolerance,
                        self._stop,
                        span,
                        orders(count, self._steps_per_call),
                    )
                record = np.asarray(record)
                if not done:
                    first = record
                    line = (
                        wanted_fall(objective.eps) * first[:, 1] if task.tol is None else task.tol
                    )
                    tolerance = np.broadcast_to(line if given is None else given, width).astype(
                        start.dtype
                    )
                    last_above = (~(first[:, 1] <= tolerance)).astype(np.int32)
                done += count
                self._progress.add(live * count * (given is None))
            values[mark] = record[:live, 0]
        x, trend = (
            flatten(state.x, 1)[:live],
            np.stack([values[mark] for mark in marks.tolist()], axis=1),
        )
        ending = Ending(starts[:live], x, first[:live, 0], trend, first[:live, 1], record[:live, 1])
        with self._compiling:
            codes, judged = judge(
                ending,
                task.tol if given is None else given[:live],
                objective.gradients,
                objective.eps,
            )
        arrivals = np.where(codes == CONVERGED, np.asarray(last_above)[:live], np.inf)
        held_out = None if task.validation is None else record[:live, 2]
        return (
            Cells(x, record[:live, 0], record[:live, 1], codes.astype(np.int8), arrivals, held_out),
            judged,
            first[:live, 1],
        )
