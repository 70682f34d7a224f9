"""`descend`: drives the scan in short calls, and collects what it records into a Run."""

import functools
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import kernel, run_compiled
from gdjax.engines.descent import State, scan, step
from gdjax.engines.devices import on_device
from gdjax.engines.history import History, path_capacity
from gdjax.engines.measures import NO_TOLERANCE, gradient_norm, must_stop
from gdjax.engines.objective import Objective, as_objective
from gdjax.engines.pacing import Progress, note_pace, steps_per_call
from gdjax.engines.rules import FixedStep, Rule, as_rule
from gdjax.engines.run import Run, make_run
from gdjax.engines.tracing import under_transformation
from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_count,
    as_start,
    as_tolerance,
    count_components,
    flatten,
    unflatten,
    without_learning_rate,
)

# Up to this size the scan records every point. Larger ones are fetched between calls.
_SMALL_POINT = 4096
_SHORT_SCAN, _LONG_SCAN = 1024, 32_768


@without_learning_rate
def descend(
    f: Function,
    x0: Point,
    *,
    step_size: Any = None,
    optimizer: Any = None,
    steps: int = 1000,
    gradient: Function | None = None,
    args: Any = (),
    tol: float | None = None,
    every: int | None = None,
) -> Run:
    """Repeats x ← x + step_size · ∇f(x), or an optax optimizer's step, from x0.

    Args:
        f: `f(x, *args)` returns a scalar, and is written with jax.numpy.
        x0: a number, a list of numbers, an array, or a pytree of arrays.
        step_size: signed, as in the lesson, so a negative one descends.
        optimizer: an optax optimizer, in place of `step_size`.
        steps: the most steps to take. A run also stops where it is no longer finite.
        gradient: `gradient(x, *args)`, in place of jax.grad.
        tol: stop once the gradient norm is this small.
        every: keep every n-th point. By default all are kept, up to about 256 MB.

    >>> from gdjax import random_start, sum_of_squares
    >>> run = descend(sum_of_squares, random_start(), step_size=-0.01)
    >>> run.status, f"{run.distances()[-1]:.4g}"
    ('converged', '1.473e-08')
    """
    x = as_start(x0)
    objective = as_objective(f, x, gradient, args)
    return record(objective, as_rule(step_size, optimizer, objective, x), x, steps, tol, every)


def record(
    objective: Objective,
    rule: Rule,
    x: Point,
    steps: int,
    tol: float | None = None,
    every: int | None = None,
) -> Run:
    """`descend`, for an objective and a rule that are ready."""
    steps, tol = as_count(steps, "steps"), as_tolerance(tol)
    every = None if every is None else min(as_count(every, "every", least=1), max(steps, 1))
    if under_transformation():
        return _record_traced(objective, rule, x, steps, tol, every)
    return _record_in_calls(objective, rule, x, steps, tol, every)


def start_memory(rule: Rule, x: Point) -> Any:
    return () if isinstance(rule, FixedStep) else run_compiled(type(rule).start, rule, x)


class _Recorder(NamedTuple):
    """Records one row a step. Its note counts the rows, and turns negative at the run's end."""

    last: Array
    tol: Array
    keep_points: bool

    def __call__(
        self, count: Array, x: Point, value: Array, gradient: Point
    ) -> tuple[Array, Array, Array]:
        norm = gradient_norm(gradient)
        ends = must_stop(value, norm, self.tol) | (count == self.last)
        # One packed row: XLA runs the loop many times slower with separate outputs.
        point = [flatten(x, xp=jnp)] if self.keep_points else []
        row = jnp.concatenate([value[None], norm[None], *point])
        # With the last point safe in its row, the step need not wait for the norm.
        stay = False if self.keep_points else ends
        return jnp.where(ends, -count - 1, count + 1), stay, row


def _scan_rows(
    objective: Objective, rule: Rule, recorder: _Recorder, state: State, rows: int, until: Array
) -> tuple[State, Array]:
    one_step = functools.partial(step, objective, rule, recorder)
    return scan(one_step, state, rows, active=lambda s: (s.notes >= 0) & (s.notes < until))


def _advance(
    objective: Objective, rule: Rule, x: Point, memory: Any, marks: Array, tol: Any, **shape: Any
) -> tuple[Point, Any, Array]:
    """One call. Each array to or from a device costs time, so the record travels as one."""
    done, until, last = marks
    recorder = _Recorder(last, tol, shape["small"])
    end, rows = _scan_rows(objective, rule, recorder, State(x, memory, done), shape["rows"], until)
    header = jnp.stack([abs(end.notes) - done, end.notes < 0]).astype(jnp.float32)
    return end.x, end.memory, jnp.concatenate([header, *rows[:, :2].T, rows[:, 2:].ravel()])


def _record_in_calls(
    objective: Objective, rule: Rule, x: Point, steps: int, tol: float | None, every: int | None
) -> Run:
    history = History(x, steps, every, objective.value.program.outputs.dtype)
    size = history.size
    small = size <= _SMALL_POINT
    # Two lengths only, so that a new number of steps rarely compiles.
    rows = 64
    if small:
        rows = min(_SHORT_SCAN if steps <= 10_000 else _LONG_SCAN, 2**18 >> size.bit_length())
    memory, stop = start_memory(rule, x), NO_TOLERANCE if tol is None else tol
    advance = kernel(_advance, objective, rule, x, memory, 0, stop, rows=rows, small=small)
    with Progress(steps, "step") as progress:
        while True:
            done, started, first = history.count, time.perf_counter(), x
            count = min(rows, steps_per_call(advance))
            if not small:  # end just before a point to keep, which is then the next call's x
                count = min(count, history.every - done % history.every)
            marks = np.array([done, done + count, steps], np.int32)
            x, memory, packed = advance(objective, rule, x, memory, marks, stop)
            packed = np.asarray(packed)
            count, ended = int(packed[0]), packed[1]
            note_pace(advance, count, started)
            measures = packed[2 : 2 + 2 * rows].reshape(2, rows)[:, :count]
            if small:
                points = packed[2 + 2 * rows :].reshape(rows, size)[:count]
            else:
                points = flatten(first)[None] if done % history.every == 0 else np.empty((0, size))
            history.add(measures, points)
            if ended:
                return history.finish(points[-1] if small else flatten(x), tol)
            if done == 0:
                objective, rule = on_device((objective, rule))
            progress.add(count)


def _record_traced(
    objective: Objective, rule: Rule, x: Point, steps: int, tol: Any, every: int | None
) -> Run:
    """Shapes are fixed under jit, so a run that stops early repeats its last entry."""
    point_bytes = count_components(x) * jnp.result_type(*jax.tree.leaves(x)).itemsize
    capacity, every = path_capacity(point_bytes, steps, every), every or 1
    while steps // every + 2 > capacity:
        every *= 2
    recorder = _Recorder(steps, NO_TOLERANCE if tol is None else tol, keep_points=False)

    def stretch(state: State) -> tuple[State, Any]:
        after, rows = _scan_rows(objective, rule, recorder, state, every, steps + 1)
        return after, (rows, flatten(state.x, xp=jnp))

    start = State(x, rule.start(x), np.zeros((), np.int32))
    end, (rows, points) = scan(stretch, start, steps // every + 1)
    taken = -end.notes - 1
    values, norms = rows.reshape(-1, 2)[jnp.minimum(jnp.arange(steps + 1), taken)].T
    if steps % every:
        points = jnp.concatenate([points, flatten(end.x, xp=jnp)[None]])
    path_steps = jnp.minimum(every * jnp.arange(len(points)), taken)
    return make_run(end.x, unflatten(points, x), path_steps, values, norms, tol, taken)
