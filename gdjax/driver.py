"""Drives one run: as short compiled scans where that is possible, and else as a Python loop.

Between two scans the host stores the record, looks for the step at which the run ended, and gives
Ctrl-C and the progress bar a turn. On a GPU the scan has no branch, so it never waits there.
"""

import dataclasses
import time

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.progress import Progress
from gdjax._runtime.tracing import under_transformation
from gdjax._types import Array, Function, Vector
from gdjax.history import History, capacity, make_run, require_room_for_steps
from gdjax.inputs import as_count
from gdjax.messages import say
from gdjax.methods import Method
from gdjax.plan import Plan, State, make_plan
from gdjax.points import flatten
from gdjax.python_loop import Loop
from gdjax.run import Run
from gdjax.scans import Scans
from gdjax.status import NO_TOLERANCE, Ending, goes_on, judge, trend_steps
from gdjax.task import Task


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


def _drive_compiled(
    scan: Function, task: Task, plan: Plan, every: int | None, meter: Meter | None, began: float
) -> Run:
    tol = NO_TOLERANCE if task.tol is None or (meter and meter.finish_line == "none") else task.tol
    scans, ready = Scans(scan, task, plan, tol), time.perf_counter()
    history, measures = None, 2 + (task.validation is not None)
    with Progress(task.steps) as progress:
        for first, rows, is_last in scans:
            history = history or History(task, every, rows.dtype)
            if scans.length > 1:
                points: Array = rows[:, -task.objective.size :]
            else:
                points = flatten(first)[None] if is_last or history.wants_next_point() else None
            history.add(rows[:, :measures], points)
            if plan.batch_stages:
                history.add_batch_values(
                    rows[: len(rows) - is_last, measures : measures + task.batches.per_epoch]
                )
            progress.add(len(rows) - is_last)
    assert history is not None
    if meter is not None:  # a compiled run is timed whole, and its time is spread evenly
        calls = np.arange(history.count) * task.batches.per_epoch
        seconds = np.linspace(0, time.perf_counter() - ready - scans.compile_seconds, history.count)
        meter.costs = np.column_stack([calls, calls, seconds])
        meter.compile_seconds = ready - began + scans.compile_seconds
    return history.finish(points[-1], compiled=True, gradients=scans.gradients)


def _drive_traced(scan: Function, task: Task, plan: Plan, every: int | None) -> Run:
    """Shapes are fixed under jit, so a run that stops early repeats its last entry."""
    objective, steps = task.objective, task.steps
    start = flatten(objective.x, xp=jnp)
    room, every = capacity(start.size * start.dtype.itemsize, steps, every), every or 1
    while steps // every + 2 > room:
        every *= 2

    def one(carry: tuple[State, Array], _: None) -> tuple[tuple[State, Array], Array]:
        state, taken = carry
        after, (row,) = scan(plan, state, None, 1, lambda *_: [])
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
