"""A user's function and gradient, checked and ready for compiled code."""

import functools
from typing import Any, NamedTuple

import jax

from gdjax.engines.slips import UntraceableError
from gdjax.engines.tracing import Snapshot, snapshot, snapshot_of
from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_args,
    require_function,
    require_scalar,
    shaped_like,
)


class Objective(NamedTuple):
    """Calling it gives the value and the gradient."""

    value: Snapshot
    gradient: Snapshot | None  # None leaves it to jax.grad

    def __call__(self, x: Point, *batch: Array) -> tuple[Array, Point]:
        if self.gradient is None:
            return jax.value_and_grad(self.value)(x, *batch)
        return self.value(x, *batch), self.gradient(x, *batch)


def scalar_value(f: Function, x: Point, *args: Any) -> Array:
    return require_scalar(f(x, *args))


def autodiff_gradient(f: Function, x: Point, *args: Any) -> Point:
    return jax.grad(lambda x: scalar_value(f, x, *args))(x)


def manual_gradient(gradient: Function, x: Point, *args: Any) -> Point:
    slopes = shaped_like(x, gradient(x, *args), "The gradient")
    return jax.tree.map(lambda slope, leaf: slope.astype(leaf.dtype), slopes, x)


def as_objective(
    f: Function, x: Point, gradient: Function | None = None, args: Any = ()
) -> Objective:
    require_function(f, "f")
    args = as_args(args)
    value = snapshot_of(scalar_value, f, x, args)
    if gradient is not None:
        require_function(gradient, "gradient")
        try:
            return Objective(value, snapshot_of(manual_gradient, gradient, x, args))
        except UntraceableError as error:
            raise UntraceableError(str(error).replace("function", "gradient", 1)) from None
    return _with_autodiff(value, x)


def batch_objective(loss: Function, x: Point, batch: tuple[Array, ...]) -> Objective:
    """An objective that takes a batch of this shape on each call."""
    return _with_autodiff(snapshot(functools.partial(scalar_value, loss), x, *batch), x, *batch)


def _with_autodiff(value: Snapshot, *inputs: Any) -> Objective:
    # A custom derivative rule can change while the value's program does not, so trace it too.
    if not value.program.hides_code:
        return Objective(value, None)

    def gradient(inputs: tuple[Any, ...], value: Snapshot) -> Point:
        return jax.grad(value)(*inputs)

    return Objective(value, snapshot(gradient, inputs, args=(value,)))
