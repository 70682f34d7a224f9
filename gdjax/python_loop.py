"""The descent as a Python loop, for a function or a method that cannot run inside `lax.scan`."""

import math
import time

import numpy as np

from gdjax._runtime.progress import Progress
from gdjax._types import Vector
from gdjax.history import History
from gdjax.lesson import length
from gdjax.objective.hessian import Hessians
from gdjax.status import CONVERGED, NO_TOLERANCE, goes_on, wanted_fall
from gdjax.task import Task


class Loop:
    """What a method runs on. It serves and counts evaluations at flat points, and keeps the record.

    A method calls `arrive` with the start and after each update, for as long as it returns True.
    """

    def __init__(self, task: Task, every: int | None, finish_line: str) -> None:
        self.task, self.objective, self.start = task, task.objective, task.objective.start
        self.hessians, self.progress = (
            Hessians(task.objective),
            Progress(task.steps * task.batches.per_epoch),
        )
        self.history = History(task, every, self.start.dtype)
        self.calls = [0, 0]  # so far: of the value, and of the gradient
        self.costs: list[tuple[int, int, float]] = []  # the calls and the seconds, at each step
        # The finish line is "tol", or in a race "converged", or "none" to take every step.
        self._is_raced = finish_line != "tol"
        self.stops_when_converged = finish_line == "converged" and task.tol is None
        self.x, self.began = self.start, time.perf_counter()
        self._tol = NO_TOLERANCE if task.tol is None or finish_line == "none" else task.tol
        self._batches, self._partial = iter(task.batches), task.batches.are_partial
        self.is_finite = True
        self._redraws = task.objective.is_stateful
        self._updates, self.first_norm, self._finished = -1, 0.0, False
        self.batch: tuple[Vector, ...] = ()
        self._known: list[float | Vector | None] = [None, None]
        self._known_at = b""
        self._waiting: list[tuple[list[float], Vector]] = []
        self._flushed = self.began

    def _ask(self, x: Vector, which: int) -> float | Vector:
        """The value (0) or the gradient (1). The record has often found them at x already."""
        self.calls[which] += 1
        x = np.asarray(x, self.start.dtype)
        if (bits := x.tobytes()) != self._known_at:
            self._known_at, self._known = bits, [None, None]
        if self._known[which] is None:
            if self.objective.traced is not None or (which and self.objective.source != "given"):
                self._known = list(self.objective.evaluate(x, *self.batch))
            else:
                self._known[which] = (self.objective.gradient if which else self.objective.value)(
                    x, *self.batch
                )
        found = self._known[which]
        if self._redraws:  # a second call of a random function is a new draw
            self._known[which] = None
        return found  # type: ignore[return-value]

    def value(self, x: Vector) -> float:
        return self._ask(x, 0)  # type: ignore[return-value]

    def gradient(self, x: Vector) -> Vector:
        return self._ask(x, 1).copy()  # type: ignore[union-attr]

    def gradient_here(self) -> Vector:
        """The gradient that `arrive` has just found. It is charged as a value and a gradient."""
        self.calls[0] += 1
        self.calls[1] += 1
        return self._known[1]  # type: ignore[return-value]

    def hessian_times(self, x: Vector, vector: Vector) -> Vector:
        """Counted as one gradient, which is about what it costs."""
        self.calls[1] += 1
        return self.hessians.at(x)(vector[None])[0]  # type: ignore[no-any-return]

    def hessian(self, x: Vector) -> Vector:
        self.calls[1] += x.size
        return self.hessians.dense(x)

    def arrive(self, x: Vector) -> bool:
        """Records where an update led, at no charge, and says whether the run goes on."""
        if self._finished:
            return False
        x = np.array(x, self.start.dtype)
        self._updates += 1
        self.batch, bits = next(self._batches), x.tobytes()
        if (
            self._partial
            or self._redraws
            or bits != self._known_at
            or self._known[0] is None
            or self._known[1] is None
        ):
            self._known_at, self._known = bits, list(self.objective.evaluate(x, *self.batch))
        step, update = (
            divmod(self._updates, self.task.batches.per_epoch)
            if self._partial
            else (self._updates, 0)
        )
        if update == 0:
            measured = self.objective.evaluate(x) if self._partial else self._known
            self._finished = not self._record(step, x, *measured)
        if self._partial and not self._finished:
            self.history.add_batch_values(self._known[0])
            self.progress.add(1)
        return not self._finished

    def _record(self, step: int, x: Vector, value: float, gradient: Vector) -> bool:
        squares = float(gradient.dot(gradient))
        norm = math.sqrt(squares) if 1e-30 < squares < 1e30 else float(length(gradient))
        measures = [value, norm]
        if self.task.validation is not None:
            measures.append(self.task.validation.value(x))
        self.x, self.is_finite = x, math.isfinite(value + norm)
        self._waiting.append((measures, x))
        now = time.perf_counter()
        if now - self._flushed > 0.05 or x.size > 1000:
            self.flush()
        if self._is_raced:
            self.costs.append((self.calls[0], self.calls[1], now - self.began))
        self.first_norm = self.first_norm if step else norm
        if self.stops_when_converged and norm <= wanted_fall(self.objective.eps) * self.first_norm:
            self.flush()
            if self.history.verdict(x)[0] == CONVERGED:
                return False
        return step < self.task.steps and goes_on(value, norm, self._tol)

    def flush(self) -> None:
        """Moves the waiting steps into the history. One at a time would double a cheap step."""
        if self._waiting:
            measures, points = zip(*self._waiting, strict=True)
            self.history.add(np.array(measures), np.array(points))
            self.progress.add(0 if self._partial else len(points))
        self._waiting, self._flushed = [], time.perf_counter()
