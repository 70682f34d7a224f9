"""Sets out what a check compares: the values of f, the given gradient and the automatic one."""

import contextlib
import math
import warnings
from typing import NamedTuple

import numpy as np

from gdjax._types import Vector
from gdjax.gradient_check.given import with_float64_tensors
from gdjax.gradient_check.sampling import Gradient, Probe
from gdjax.inputs import CONFIG
from gdjax.messages import say
from gdjax.objective import Objective, as_objective
from gdjax.objective.errors import SLIPS
from gdjax.points import epsilon, unflatten, with_fixed_leaves


class Sources(NamedTuple):
    f: Probe
    given: Gradient | None
    automatic: Gradient | None
    automatic_name: str  # "jax.grad" or "torch.autograd"
    why_no_automatic: str | None

    @property
    def subject(self) -> Gradient | None:
        """The gradient that is being checked."""
        return self.given or self.automatic

    @property
    def witness(self) -> Gradient | None:
        """A second opinion."""
        return self.automatic if self.given else None


def expected_calls(has_gradient: bool) -> float:
    """For `as_objective`. With only the automatic gradient to check, any trace is worth it."""
    return 50 if has_gradient else math.inf


def rebuilt(objective: Objective, x: Vector, dtype: type | None = None) -> Objective:
    """The user's own f and gradient, not turned over, at a flat point of any precision."""
    f, given = objective.f.function, objective.given_gradient
    gradient = given.function if given else None
    if dtype and "torch" in objective.f.form.kinds:
        f, gradient = with_float64_tensors(f), gradient and with_float64_tensors(gradient)
    return as_objective(
        f,
        with_fixed_leaves(unflatten(np.array(x), objective.x, dtype), objective.form.original),
        gradient,
        objective.args,
        data=objective.data,
        calls=expected_calls(given is not None),
        name="x",
        kinds=objective.form.kinds,
    )


def as_sources(objective: Objective) -> Sources:
    """A formula is right or wrong in any precision, so this takes float64 where f allows it."""
    own, x = _sources(objective), objective.start.astype(float)
    if objective.eps == epsilon(np.float64) or not CONFIG.jax_enable_x64:
        return own
    try:
        with warnings.catch_warnings(action="ignore"):  # the user did not ask for this call
            wide = _sources(rebuilt(objective, x, float))
    except (TypeError, ValueError, RuntimeError):  # it takes only its own precision
        return own
    if own.automatic and not wide.automatic:
        return own

    def with_overflows(narrow: Gradient | None, gradient: Gradient | None) -> Gradient | None:
        if narrow is None or gradient is None or np.isfinite(seen := narrow(x)).all():
            return gradient
        return fixed_at(gradient, x, np.where(np.isfinite(seen), gradient(x), seen))

    return wide._replace(
        given=with_overflows(own.given, wide.given),
        automatic=with_overflows(own.automatic, wide.automatic),
    )


def fixed_at(gradient: Gradient, x: Vector, seen: Vector) -> Gradient:
    """The same gradient, except that at x it gives what the user's own number type does."""
    return lambda point: seen if np.array_equal(point, x) else gradient(point)


def _sources(objective: Objective) -> Sources:
    given = gradient_of(objective) if objective.given_gradient else None
    alone, automatic, absent = objective, None, None
    try:
        alone = objective.on_data(objective.data, gradient=False) if given else objective
        if alone.source == "differences":
            absent = alone.f.untraceable or say("The function is too long for JAX to compile.")
        else:
            alone.gradient(alone.start.astype(float))  # to see whether it can be taken
            automatic = gradient_of(alone)
    except SLIPS:
        raise
    except Exception as error:  # such as a while_loop, a callback, or .item() in torch
        reason = str(error).partition("\n")[0]
        absent = say("The function cannot be differentiated: {error:.160}", error=reason)
    name = "torch.autograd" if "torch" in (*alone.form.kinds, alone.source) else "jax.grad"
    return Sources(Probe(alone), given, automatic, name, absent)


def gradient_of(objective: Objective) -> Gradient:
    def gradient(x: Vector) -> Vector:
        # A backward pass may read what the forward pass stored, so f then goes first.
        found = objective.evaluate(x)[1] if objective.is_stateful else objective.gradient(x)
        return np.asarray(found, float)

    return gradient


def leaving_no_mark(objective: Objective) -> contextlib.ExitStack:
    """A context that puts the user's counters, lists and random generators back afterwards."""
    stack = contextlib.ExitStack()
    for part in (objective.f, objective.given_gradient):
        if part is not None and part.is_stateful:
            stack.enter_context(part.trial())
    return stack
