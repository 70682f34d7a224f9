"""Drives one run: as short compiled scans where that is possible, and else as a Python loop.

Between two scans the host stores the record, looks for the step at which the run ended, and gives
Ctrl-C and the progress bar a turn. The scan itself has no branch, so a GPU never waits for it.
"""

import dataclasses
import itertools
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import bind_compiled
from gdjax._runtime.progress import Progress
from gdjax._runtime.tracing import CALLBACK_WORK, under_transformation
from gdjax._types import Array, Function, Vector
from gdjax.history import History, capacity, make_run, require_room_for_steps
from gdjax.inputs import as_count
from gdjax.messages import say
from gdjax.methods import Method, first_memory
from gdjax.plan import Plan, State, make_plan
from gdjax.points import flatten
from gdjax.python_loop import Loop
from gdjax.run import Run
from gdjax.status import NO_TOLERANCE, Ending, goes_on, judge, trend_steps
from gdjax.task import Task

_WORK_PER_CALL, _NUMBERS_PER_CALL = 2**22, 2**18


@dataclasses.dataclass
class Meter:
    """Asks for a run as in a race, and is filled in with its running costs."""

    finish_line: str  # "converged", or "none" to take every step
    costs: Vector | None = None  # for each step: calls of the value, of the gradient, and seconds
    compile_seconds: float = 0.0


def drive(
    scan: Function, task: Task, method: Method, every: int | None, meter: Meter | None
) -> Run:
    every = None if every is None else min(as_count(every, "every", least=1), max(task.steps, 1))
    require_room_for_steps(task.steps)
    if task.batches.are_partial:
        method.require_batches()
    began = time.perf_counter()
    # Only the Python loop can count the calls that a line search makes.
    plan = None if meter and method.searches(task.objective.x) else make_plan(task, method)
    if under_transformation():
        if plan is None or plan.batch_stages:
            raise TypeError(
                say("Inside jit, vmap or grad, use step_size or optax, with no batches.")
            )
        return _drive_traced(scan, task, plan, every)
    if plan is None:
        return _drive_in_python(task, method, every, meter)
    return _drive_compiled(scan, task, plan, every, meter, began)


def _drive_in_python(task: Task, method: Method, every: int | None, meter: Meter | None) -> Run:
    loop, began = Loop(task, every, meter.finish_line if meter else "tol"), time.perf_counter()
    with loop.progress, np.errstate(all="ignore"):
        goes = loop.arrive(loop.start)
        loop.began = time.perf_counter()  # the first evaluation compiles f, if it traces
        note = method.run(loop) if goes else ""
        loop.flush()
    if meter is not None:
        # Whatever the method spent after its last step, it still spent.
        meter.costs = np.array([*loop.costs[:-1], (*loop.calls, time.perf_counter() - loop.began)])
        meter.costs[0, 2], meter.compile_seconds = 0, loop.began - began
    if task.objective.last_error and not loop.is_finite:
        note = say("The function raised {error}", error=task.objective.last_error)
    return loop.history.finish(loop.x, compiled=False, note=note)


def _scan_length(task: Task, plan: Plan) -> int:
    """Short, so that steps past the run's end cost little, and one of few, to rarely compile."""
    width = task.objective.size + task.batches.rows * task.batches.are_partial
    long = task.steps > 10_000
    most = min(
        32_768 if long else 1024,
        (8 if long else 1) * _WORK_PER_CALL / plan.work,
        _NUMBERS_PER_CALL / width,
    )
    return 1 << max(0, int(most).bit_length() - 1)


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


def _call(plan: Plan, state: State, orders: Array, scan: Function, steps: int) -> object:
    # A scan of one step needs no copy of its point, since that is the call's own input.
    return scan(plan, state, orders, steps, keep_points=steps > 1)


def _drive_compiled(
    scan: Function, task: Task, plan: Plan, every: int | None, meter: Meter | None, began: float
) -> Run:
    objective, length = task.objective, _scan_length(task, plan)
    may_run_ahead = plan.work < CALLBACK_WORK  # a callback would show the extra calls
    # Without `tol`, a run that settles is judged on a few more gradients. Small runs often settle.
    will_probe = task.tol is None and plan.work < 10_000
    probe = (lambda: objective.gradient(objective.start)) if will_probe else None
    call = bind_compiled(_call, plan, meanwhile=probe, scan=scan, steps=length)
    orders = epoch_orders(task)
    tol = NO_TOLERANCE if task.tol is None or (meter and meter.finish_line == "none") else task.tol
    measures = 2 + (task.validation is not None)
    state = State(objective.x, first_memory(plan.stage.update, objective.x))
    pending = call(state, orders(length, length))
    history, ready = History(task, every, pending[1].dtype), time.perf_counter()
    with Progress(task.steps) as progress:
        while True:
            first, (state, rows) = state.x, pending
            count = min(length, task.steps + 1 - history.count)
            is_last = history.count + count > task.steps
            # The next call runs while this one's record is read.
            ahead = not is_last and may_run_ahead and (history.count > 0 or plan.batch_stages)
            pending = call(state, orders(length, length)) if ahead else None
            rows = np.asarray(rows)[:count]
            if not (going := goes_on(rows[:, 0], rows[:, 1], tol)).all():
                rows, is_last = rows[: going.argmin() + 1], True
            if length > 1:
                points: Array = rows[:, -objective.size :]
            else:
                points = flatten(first)[None] if is_last or history.wants_next_point() else None
            history.add(rows[:, :measures], points)
            if plan.batch_stages:
                history.add_batch_values(
                    rows[: len(rows) - is_last, measures : measures + task.batches.per_epoch]
                )
            if is_last:
                break
            pending = pending or call(state, orders(length, length))
            progress.add(count)
    if meter is not None:  # a compiled run is timed whole, and its time is spread evenly
        calls = np.arange(history.count) * task.batches.per_epoch
        seconds = np.linspace(0, time.perf_counter() - ready, history.count)
        meter.costs, meter.compile_seconds = np.column_stack([calls, calls, seconds]), ready - began
    return history.finish(points[-1], compiled=True)


def _drive_traced(scan: Function, task: Task, plan: Plan, every: int | None) -> Run:
    """Shapes are fixed under jit, so a run that stops early repeats its last entry."""
    objective, steps = task.objective, task.steps
    start = flatten(objective.x, xp=jnp)
    room, every = capacity(start.size * start.dtype.itemsize, steps, every), every or 1
    while steps // every + 2 > room:
        every *= 2

    def one(carry: tuple[State, Array], _: None) -> tuple[tuple[State, Array], Array]:
        state, taken = carry
        after, (row,) = scan(plan, state, None, 1, keep_points=False)
        goes = goes_on(row[0], row[1], NO_TOLERANCE if task.tol is None else task.tol) & (
            taken < steps
        )
        return (jax.tree.map(lambda a, b: jnp.where(goes, a, b), after, state), taken + goes), row

    def stretch(
        carry: tuple[State, Array], _: None
    ) -> tuple[tuple[State, Array], tuple[Array, Array]]:
        after, rows = jax.lax.scan(one, carry, length=every)
        return after, (rows, flatten(carry[0].x, xp=jnp))

    first = State(objective.x, plan.stage.update.start(objective.x)), jnp.int32(0)
    (end, taken), (rows, points) = jax.lax.scan(stretch, first, length=steps // every + 1)
    measures, x = rows.reshape(-1, rows.shape[-1])[: steps + 1].T, flatten(end.x, xp=jnp)
    points = jnp.concatenate([points, x[None]]) if steps % every else points
    values, norms = measures[:2]
    ending = Ending(
        start[None], x[None], values[:1], values[trend_steps(steps)][None], norms[:1], norms[-1:]
    )
    verdict = judge(
        jax.lax.stop_gradient(ending), task.tol, objective.gradients, objective.eps, jnp
    )
    code, tolerance = (part[0] for part in jax.lax.stop_gradient(verdict))
    return make_run(
        task,
        points,
        jnp.minimum(every * jnp.arange(len(points)), taken),
        measures,
        taken,
        code,
        tolerance,
    )
