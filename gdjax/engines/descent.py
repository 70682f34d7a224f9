"""The lesson's loop: gradient, step, `lax.scan`. Every descent in the kit runs through here."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from gdjax.engines.objective import Objective
from gdjax.engines.rules import Rule
from gdjax.inputs import Array, Point
from gdjax.lesson import rounded


class State(NamedTuple):
    x: Point
    memory: Any  # the optimizer's; a fixed step has none
    notes: Any  # the watcher's


class Watcher(Protocol):
    """Looks on from outside the lesson: what to record, and when to stop."""

    def __call__(
        self, notes: Any, x: Point, value: Array, gradient: Point, /
    ) -> tuple[Any, Array, Any]:
        """The new notes, whether to stay at x, and what to record."""


def step(
    objective: Objective, rule: Rule, watcher: Watcher | None, state: State, *batch: Array
) -> tuple[State, Any]:
    """Takes the gradient at x, and one step from there."""
    value, gradient = objective(state.x, *batch)
    gradient = jax.tree.map(rounded, gradient)
    x, memory = rule(state.x, gradient, state.memory, value, objective, batch)
    if watcher is None:
        return State(x, memory, None), None
    notes, stay, record = watcher(state.notes, state.x, value, gradient)
    x = jax.tree.map(lambda old, new: jnp.where(stay, old, new), state.x, x)
    return State(x, memory, notes), record


def scan(
    one_step: Any, state: Any, length: int, batches: Any = (), active: Any = None
) -> tuple[Any, Any]:
    """Repeats `one_step(state, *batch)`, and stacks what it records.

    A scan's length is fixed when it is compiled. Steps where `active(state)` is false are
    skipped, so one program serves any number of steps up to that length.
    """

    def body(state: Any, batch: Any) -> Any:
        if active is None:
            return one_step(state, *batch)
        return jax.lax.cond(active(state), one_step, skip, state, *batch)

    def skip(state: Any, *batch: Any) -> Any:
        record = jax.eval_shape(one_step, state, *batch)[1]
        return state, jax.tree.map(jnp.zeros_like, record)

    return jax.lax.scan(body, state, batches, length)
