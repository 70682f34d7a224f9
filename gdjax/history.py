"""Stores a run's history on the host as it arrives, thins it to fit, and makes the Run."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gdjax._types import Array, Function, Vector
from gdjax.inputs import require_room
from gdjax.messages import say
from gdjax.points import unflatten, with_fixed_leaves
from gdjax.run import FitRun, Run
from gdjax.status import DIVERGED, UNFINISHED, Ending, judge, trend_steps
from gdjax.task import Task

PATH_BYTES = 256 * 2**20
_DRAWS = 30


def capacity(row_bytes: int, steps: int, every: int | None) -> int:
    """How many points to make room for. Refuses a path that cannot be stored."""
    row_bytes += 8  # its step number
    if every is None:
        return min(steps + 2, max(3, PATH_BYTES // row_bytes))
    require_room((steps // every + 2) * row_bytes, say("Raise `every`, or leave it out."))
    return steps // every + 2


def require_room_for_steps(steps: int) -> None:
    require_room(16 * steps, say("Take fewer steps."))


class _Thinned:
    """Keeps every `every`-th row. When the room runs out, it drops every other one."""

    def __init__(self, steps: int, width: int, dtype: DTypeLike, every: int | None = None) -> None:
        # Untouched pages cost nothing, so a run that stops early pays only for its own steps.
        self.rows = np.empty(
            (capacity(width * np.dtype(dtype).itemsize, steps, every), width), dtype
        )
        self.every, self.count, self.kept = every or 1, 0, 0

    def add(self, rows: Array) -> None:
        first, self.count = self.count, self.count + len(rows)
        while (self.count - 1) // self.every + 2 > len(self.rows):
            self.kept = (self.kept + 1) // 2
            for row in range(1, self.kept, block := max(1, 2**17 // self.rows.shape[1])):
                end = min(row + block, self.kept)  # in blocks, or NumPy would copy half the path
                self.rows[row:end] = self.rows[2 * row : 2 * end : 2]
            self.every *= 2
        kept = rows[-first % self.every :: self.every]
        self.rows[self.kept : self.kept + len(kept)] = kept
        self.kept += len(kept)


class History:
    """`add` takes rows of measures: the value, the gradient norm, and any validation loss."""

    def __init__(self, task: Task, every: int | None, dtype: DTypeLike) -> None:
        require_room_for_steps(task.steps)
        self._task, self._start = task, task.objective.start
        self._points = _Thinned(task.steps, self._start.size, self._start.dtype, every)
        self._measures = np.empty((2 + (task.validation is not None), task.steps + 1), dtype)
        self._batch_values = _Thinned(
            task.steps * task.batches.per_epoch * task.batches.are_partial, 1, dtype
        )
        self.count = 0

    def wants_next_point(self) -> bool:
        return self.count % self._points.every == 0

    def add(self, measures: Array, points: Array | None) -> None:
        """`points` may be left out for one step that `wants_next_point` has turned down."""
        self._measures[:, self.count : self.count + len(measures)] = measures.T
        self.count += len(measures)
        self._points.add(self._start[None] if points is None else points)

    def add_batch_values(self, values: Array) -> None:
        self._batch_values.add(np.reshape(values, (-1, 1)))

    def verdict(self, x: Vector, gradients: Function | None = None) -> tuple[int, float]:
        """The status code and the tolerance, if the run ends here at x."""
        objective, (values, norms) = self._task.objective, self._measures[:2, : self.count]
        trend, last = values[trend_steps(self.count - 1)], norms[-1:]
        gradients = gradients or objective.gradients
        is_noisy = objective.is_random and self._task.tol is None
        if is_noisy:  # one small draw proves nothing, and neither does a change between two draws
            last = norms[-_DRAWS:].max(keepdims=True)
        ending = Ending(self._start[None], x[None], values[:1], trend[None], norms[:1], last)
        with objective.trial():
            code, tolerance = judge(
                ending, self._task.tol, None if is_noisy else gradients, objective.eps
            )
        return int(code[0]), float(tolerance[0])

    def finish(
        self, x: Vector, compiled: bool, note: str = "", gradients: Function | None = None
    ) -> Run:
        last, every = self.count - 1, self._points.every
        path_steps = np.arange(0, last + every, every)
        path_steps[-1] = last
        points = self._points.rows[: len(path_steps)]
        points[-1] = x
        code, tolerance = self.verdict(points[-1], gradients)
        first, final = self._measures[0, [0, last]]
        if (
            note
            and code == DIVERGED
            and first < final < np.inf
            and np.isfinite(self._measures[1, last])
        ):
            code = UNFINISHED  # a method that ends itself higher up has moved inside its bounds
        batch_values = self._batch_values.rows[: self._batch_values.kept, 0]
        return make_run(
            self._task,
            points,
            path_steps,
            self._measures[:, : self.count],
            last,
            code,
            tolerance,
            compiled,
            note,
            (batch_values, self._batch_values.every),
        )


def make_run(
    task: Task,
    points: Array,
    path_steps: Array,
    measures: Array,
    steps: Array,
    code: Array,
    tolerance: Array,
    compiled: bool = True,
    note: str = "",
    batch_record: tuple[Array, int] = (None, 1),
) -> Run:
    """Puts a judged history in the user's terms: their own point, and f's own sign."""
    objective, batches = task.objective, task.batches

    def signed(values: Array) -> Array:
        return -values if objective.maximize else values

    x, path = (
        with_fixed_leaves(unflatten(part, objective.x), objective.form.original)
        for part in (points[-1].copy(), points)
    )
    fields = x, path, path_steps, signed(measures[0]), measures[1], steps, tolerance, code
    facts: dict[str, Any] = {
        "compiled": compiled,
        "gradient_source": objective.source,
        "maximize": objective.maximize,
        "note": note,
        "form": objective.form.kinds,
    }
    if not batches.data:
        return Run(*fields, **facts)
    values, every = batch_record if batches.are_partial else (measures[0][:-1], 1)
    validation = None if task.validation is None else signed(measures[2])
    updates = every * np.arange(len(values))
    return FitRun(*fields, batches.rows, batches.size, signed(values), updates, validation, **facts)
