"""Derivatives of code that is called plainly: by torch, or by JAX one operation at a time."""

import jax
import numpy as np

from gdjax._types import Array, Function, Point
from gdjax.messages import say
from gdjax.objective.function import UserFunction
from gdjax.points import as_point, require_scalar


def _torch_call(
    f: UserFunction, x: Point, rows: tuple[Array, ...], twice: bool
) -> tuple[Array, ...]:
    """The value, the tensors of x, and the gradient in each."""
    import torch

    point = f.form.give(x)
    tensors = [leaf.requires_grad_() for leaf in jax.tree.leaves(point) if torch.is_tensor(leaf)]
    with torch.enable_grad():
        # It gets copies, which it may change in place.
        value = f.raw(jax.tree.map(lambda a: a.clone() if torch.is_tensor(a) else a, point), *rows)
        require_scalar(value)
        if not getattr(value, "requires_grad", False):
            raise TypeError(say("The loss is not connected to x. Leave out .item() and .detach()."))
        slopes = torch.autograd.grad(value, tensors, create_graph=twice, materialize_grads=True)
    return value, tensors, slopes


def by_torch(f: UserFunction, x: Point, *rows: Array) -> tuple[float, Point]:
    value, _, slopes = _torch_call(f, x, rows, twice=False)
    return float(value.detach()), [slope.cpu().numpy() for slope in slopes]


def torch_hessian_product(f: UserFunction, x: Point) -> Function:
    """A function that multiplies a point by the Hessian at x."""
    import torch

    _, tensors, slopes = _torch_call(f, x, (), twice=True)

    def times(v: Point) -> Point:
        parts = zip(slopes, jax.tree.leaves(v), strict=True)
        along: Array = sum((slope * torch.tensor(part)).sum() for slope, part in parts)
        if not getattr(along, "requires_grad", False):  # f is a plane
            return jax.tree.map(np.zeros_like, v)
        found = torch.autograd.grad(along, tensors, retain_graph=True, materialize_grads=True)
        # torch marks a result of all zeros as a special tensor, which NumPy cannot read.
        return as_point([*(part.clone() for part in found), np.zeros(0)])

    return times


def by_jax(f: UserFunction, x: Point, *rows: Array) -> tuple[float, Point]:
    with f.context():
        value, gradient = jax.value_and_grad(f.of_jax_arrays)(x, *rows)
    return float(value), gradient
