"""Tells how a value stopped being finite: by overflow, by rounding, or by leaving the domain."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gdjax._runtime.compiling import run_compiled
from gdjax._runtime.tracing import Snapshot
from gdjax._types import Array, Point, Vector
from gdjax.methods import Method
from gdjax.objective import Objective
from gdjax.points import unflatten
from gdjax.python_loop import Loop
from gdjax.task import Task

_SQUASHING = {"exp", "logistic", "tanh", "sigmoid", "expit", "softmax"}


class _UntilNotFinite(Loop):
    """Stops at the first batch whose value or gradient is not finite."""

    failed_at: Vector | None = None

    def arrive(self, x: Vector) -> bool:
        if self.failed_at is not None:
            return False
        goes = super().arrive(x)
        if not (self.is_finite and np.isfinite(self.value(x) + self.gradient(x)).all()):
            self.failed_at = np.array(x)
        return goes and self.failed_at is None


def failed_point(task: Task, method: Method) -> Vector | None:
    """Runs the batches again, since a run keeps no point from inside an epoch."""
    loop = _UntilNotFinite(task, task.steps, "none")
    with loop.progress, np.errstate(all="ignore"):
        if loop.arrive(loop.start):
            method.run(loop)
    return loop.failed_at


def how_not_finite(objective: Objective, x: Vector) -> str:
    """One of "overflow", "rounding" and "domain"; or "slope" if only the gradient is not finite."""
    if not abs(x).max() < np.finfo(x.dtype).max ** 0.25:
        return "overflow"
    point = unflatten(x, objective.x)
    events, words = (
        _traced_events(objective.traced.value, point)
        if objective.traced
        else _plain_events(objective, point)
    )
    if "log of 0" in events and words & _SQUASHING:  # a probability has rounded to 0 or 1
        return "rounding"
    if np.isfinite(value := objective.value(x)):
        return (
            "overflow"
            if "overflow" in events or abs(value) > np.finfo(x.dtype).max ** 0.25
            else "slope"
        )
    return "overflow" if events[:1] == ["overflow"] else "domain"


def _operations(value: Snapshot) -> list[core.JaxprEqn]:
    def gives_floats(equation: core.JaxprEqn) -> bool:
        return bool(equation.outvars) and "float" in str(
            getattr(equation.outvars[0].aval, "dtype", "")
        )

    return [equation for equation in value.program.jaxpr.eqns if gives_floats(equation)]


def _flags(value: Snapshot, x: Point) -> Array:
    """For each operation, whether its result holds +∞, whether −∞, and whether NaN."""
    results = value.intermediates([equation.outvars[0] for equation in _operations(value)], x)
    return jnp.array(
        [[(a == jnp.inf).any(), (a == -jnp.inf).any(), (a != a).any()] for a in results]
    )


def _traced_events(value: Snapshot, x: Point) -> tuple[list[str], set[str]]:
    operations, events = _operations(value), list[str]()
    for equation, (above, below, nan) in zip(
        operations, jax.device_get(run_compiled(_flags, value, x)), strict=True
    ):
        name = equation.primitive.name
        if below and name in ("log", "log1p"):
            events.append("log of 0")
        elif nan or above or below:
            events.append("invalid" if nan or name in ("div", "rsqrt") else "overflow")
    return events, {equation.primitive.name for equation in operations}


def _plain_events(objective: Objective, x: Point) -> tuple[list[str], set[str]]:
    words = objective.f.reach.words
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always")
        try:
            value = objective.f(x)
        except OverflowError:
            return ["overflow"], words
        except (ValueError, ArithmeticError, TypeError):  # math.log does not say what it was given
            return ["log of 0" if "log" in words and "sqrt" not in words else "invalid"], words
    texts = [str(warning.message) for warning in caught]
    events = [
        "log of 0"
        if "zero encountered in log" in t
        else "overflow"
        if "overflow" in t
        else "invalid"
        for t in texts
    ]
    # Python's own floats, JAX and torch give no warnings.
    return events or [
        "overflow" if np.isinf(value) else "log of 0" if "log" in words else "invalid"
    ], words
