"""`descend`, and the lesson's loop that it runs: gradient, step, `lax.scan`."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from gdjax._types import Array, Function, Loss, Point
from gdjax.driver import Meter, drive
from gdjax.formula import order_remark
from gdjax.inputs import without_learning_rate
from gdjax.lesson import length, rounded
from gdjax.methods import Method, Optimizer, as_method
from gdjax.plan import Plan, Stage, State
from gdjax.points import flatten
from gdjax.run import Run
from gdjax.task import Task, as_task


@without_learning_rate
def descend(
    f: Loss,
    x0: Point,
    *,
    step_size: float | None = None,
    optimizer: Optimizer | None = None,
    steps: int = 1000,
    gradient: Loss | None = None,
    args: object = (),
    tol: float | None = None,
    every: int | None = None,
    maximize: bool = False,
) -> Run:
    """Repeats x ← x + step_size · ∇f(x), or an optimizer's step, from x0.

    Code that JAX can trace runs as `lax.scan`. Any other takes the same step in a Python loop.

    Args:
        f: `f(x, *args)` returns one number. It may use jax.numpy, NumPy, plain Python or torch,
            or be a formula such as "x^2 + 5y^2".
        x0: a number, a list of numbers, an array, a tensor, a pytree of those, or a model.
        step_size: signed, as in the lesson, so a negative one descends.
        optimizer: in place of `step_size`, an optax optimizer, `newton()`, a `torch_optimizer`,
            a `scipy_method`, or your own loop written as a generator.
        steps: the most steps to take. A run also stops where it is no longer finite.
        gradient: `gradient(x, *args)`. By default it comes from JAX, from torch, or else from
            finite differences.
        args: further arguments of `f` and `gradient`.
        tol: stop once the gradient norm is this small.
        every: keep every n-th point. By default all are kept, up to about 256 MB.
        maximize: look for a maximum. An optimizer then climbs, as does a positive `step_size`.

    >>> from gdjax import random_start, sum_of_squares
    >>> run = descend(sum_of_squares, random_start(), step_size=-0.01)
    >>> run.status, f"{run.distances()[-1]:.4g}"
    ('converged', '1.473e-08')
    """
    task = as_task(f, x0, steps=steps, gradient=gradient, args=args, tol=tol, maximize=maximize)
    run = run_method(task, as_method(step_size, optimizer, maximize), every)
    remark = order_remark(f, x0)
    return dataclasses.replace(run, note=f"{run.note} {remark}".strip()) if remark else run


def run_method(
    task: Task, method: Method, every: int | None = None, meter: Meter | None = None
) -> Run:
    """`descend`, for a task and a method that are ready. Every single run starts here."""
    return drive(scan, task, method, every, meter)


def step(stage: Stage, state: State, *batch: Array) -> tuple[State, Array, Point]:
    """Takes the gradient at x, and one step from there. Returns the value and the gradient too."""
    objective, update = stage
    value, gradient = objective(state.x, *batch)
    gradient = jax.tree.map(rounded, gradient)
    return State(*update(state.x, gradient, state.memory, value, objective, batch)), value, gradient


def scan(
    plan: Plan, state: State, orders: Array | None, steps: int, kept: Function
) -> tuple[State, Array]:
    """Repeats the step, and stacks one row for each: its record, then `kept(x, gradient)`."""

    def one(state: State, order: Array | None) -> tuple[State, Array]:
        after, record, gradient = advance(plan, state, order)
        # One packed row: XLA runs the loop many times slower with separate outputs.
        return after, jnp.concatenate([record, *kept(state.x, gradient)])

    return jax.lax.scan(one, state, orders, length=steps)


def advance(plan: Plan, state: State, order: Array | None = None) -> tuple[State, Array, Point]:
    """One step of a run, its record, and the gradient. The record is the value and the norm at x.

    With batches it is an epoch over the rows in `order`, and the record ends with their losses.
    """
    record = [] if plan.validation is None else [plan.validation(state.x)[None]]
    if plan.batch_stages:
        value, gradient = plan.stage.objective(state.x)
        state, losses = _epoch(plan, state, order)
        record += losses
    else:
        state, value, gradient = step(plan.stage, state)
    norm = length(flatten(gradient, xp=jnp))
    return state, jnp.concatenate([value[None], norm[None], *record]), gradient


def _epoch(plan: Plan, state: State, order: Array) -> tuple[State, list[Array]]:
    """An order that begins with -1 skips the epoch: the run's last point needs only its record."""

    def take(rows: Array) -> tuple[Array, ...]:
        return tuple(
            jnp.asarray(array).at[rows].get(mode="promise_in_bounds") for array in plan.data
        )

    def update(stage: Stage, state: State, batch: tuple[Array, ...]) -> tuple[State, Array]:
        return step(stage, state, *batch)[:2]

    def updates(state: State) -> tuple[State, list[Array]]:
        losses, left = [], order
        for stage in plan.batch_stages:
            size = stage.objective.value.program.inputs[1].shape[0]
            rows, left = jnp.split(left, [len(left) // size * size])
            state, values = jax.lax.scan(
                functools.partial(update, stage), state, take(rows.reshape(-1, size))
            )
            losses.append(values)
        return state, losses

    def skip(state: State) -> tuple[State, list[Array]]:
        return state, jax.tree.map(jnp.zeros_like, jax.eval_shape(updates, state)[1])

    return jax.lax.cond(order[0] >= 0, updates, skip, state)  # type: ignore[no-any-return]
