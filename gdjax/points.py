"""Points as the kit holds them: an array of floats, or a pytree of such arrays."""

import functools
import math
import numbers
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from gdjax._types import Array, Point
from gdjax.inputs import CONFIG, is_scalar, is_traced
from gdjax.messages import say

_FLOAT64 = np.dtype(float)


class ShapeError(ValueError):
    """A function returned something of the wrong shape."""


def is_vector(value: Any) -> bool:
    """Whether this is a list of numbers, or a rectangular nest of such lists."""
    if not isinstance(value, list | tuple) or hasattr(value, "_fields"):
        return False
    if value and isinstance(value[0], list | tuple):
        return all(is_vector(row) and len(row) == len(value[0]) for row in value)
    return all(type(n) is float or is_scalar(n) for n in value)


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _without_tensors(value: Any) -> Any:
    if is_tensor(value):
        return value.detach().cpu().numpy()
    if isinstance(value, list | tuple) and value and type(value[0]) is not float:
        return [_without_tensors(item) for item in value]
    return value


def _plain_floats(value: Any) -> Array | None:
    """A short cut for a list or array of float64, which a Python loop meets on every step."""
    if (
        type(value) is list
        and value
        and type(value[0]) is float
        and set(map(type, value)) == {float}
    ):
        value = np.array(value)
    is_plain = type(value) is np.ndarray and value.dtype is _FLOAT64 and CONFIG.jax_enable_x64
    return value if is_plain else None


def as_floats(value: Any, name: str) -> Array:
    """One array of floats. Arrays that hold floats already keep their precision."""
    if (plain := _plain_floats(value)) is not None:
        return plain
    if np.ma.is_masked(value):
        value = value.astype(float).filled(np.nan)
    try:
        array: Array = (
            value if isinstance(value, jax.Array) else np.asarray(_without_tensors(value))
        )
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    if array.dtype == object and all(isinstance(n, numbers.Real) for n in array.flat):
        array = array.astype(float)
    if array.dtype.kind in "biu":
        array = array.astype(float)
    if array.dtype.kind != "f" and array.dtype != jnp.bfloat16:
        raise TypeError(
            say(
                "{name} must hold real numbers, such as [3.0, 4.0], not {found}.",
                name=name,
                found=repr(value)[:60] if array.ndim == 0 else array.dtype,
            )
        )
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype != dtype or getattr(array, "weak_type", False):
        return array.astype(dtype)
    return array


def _comes_from(value: object, library: str) -> bool:
    return any(kind.__module__.startswith(library) for kind in type(value).__mro__)


def _is_running_state(value: object) -> bool:
    """A variable of a Flax model that is not a parameter, such as a batch's running mean."""
    nnx: Any = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Variable) and not isinstance(value, nnx.Param)


def _is_part(value: object) -> bool:
    return is_vector(value) or _is_running_state(value) or _comes_from(value, "equinox")


def _trained(part: Any, name: str) -> Point:
    """The floats of one part of a point, or None for a part that is held fixed."""
    if _comes_from(part, "equinox"):  # as in Equinox itself, only arrays of floats are trained

        def floats(leaf: Array) -> Array:
            is_array = hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)
            return as_floats(leaf, name) if is_array else None

        return jax.tree.map(floats, part)
    is_key = isinstance(part, jax.Array) and jnp.issubdtype(part.dtype, jax.dtypes.prng_key)
    is_word = isinstance(part, str) and part.isidentifier()
    if is_key or is_word or callable(part) or _is_running_state(part):
        return None
    return as_floats(part, name)


def as_point(value: Point, name: str = "x") -> Point:
    """An array or a pytree of arrays. A list of numbers is one vector, at any depth.

    Leaves that are not numbers, such as a model's activation functions, become None.
    """
    if isinstance(value, np.ndarray | jax.Array | str) or is_vector(value):
        return as_floats(value, name)
    return jax.tree.map(functools.partial(_trained, name=name), value, is_leaf=_is_part)


def with_fixed_leaves(x: Point, original: Point) -> Point:
    """Puts back the leaves that `as_point` left out of `original`."""
    if isinstance(x, np.ndarray):
        return x
    return jax.tree.map(
        lambda leaf, given: given if leaf is None else leaf,
        x,
        original,
        is_leaf=lambda a: a is None,
    )


def as_start(value: Point, name: str = "x0") -> Point:
    """A point that is neither empty nor infinite nor NaN."""
    point = as_point(value, name)
    leaves = jax.tree.leaves(point)
    if not leaves and _comes_from(value, "torch"):
        raise TypeError(
            say(
                "{name} is a torch model. Pass dict(model.named_parameters()), and call the model "
                "with torch.func.functional_call.",
                name=name,
            )
        )
    if not leaves and callable(value):
        raise TypeError(
            say(
                "{name} is a function, where the point belongs. Check the order of the arguments.",
                name=name,
            )
        )
    if not any(leaf.size for leaf in leaves):
        raise ValueError(
            say("{name} is empty. Give at least one number, such as [3.0, 4.0].", name=name)
        )
    if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
        flat = flatten(point)
        bad = int(np.argmin(np.isfinite(flat)))
        where = component_name(point, bad, name)
        raise ValueError(
            say("{name} is {value}. Start from finite numbers.", name=where, value=flat[bad])
        )
    return point


def shaped_like(x: Point, value: Point, name: str, x_name: str = "x") -> Point:
    """`value` as a point with the structure and shapes of `x`. Nothing is broadcast."""
    if (
        type(x) is np.ndarray
        and (array := _plain_floats(value)) is not None
        and array.shape == x.shape
    ):
        return array
    structure: Any
    leaves, structure = jax.tree.flatten(x)
    for is_converted in (False, True):  # a model's gradient may hold leaves that x leaves out
        try:
            given = as_point(value, name) if is_converted else value
            parts = [as_floats(part, name) for part in structure.flatten_up_to(given)]
        except (ValueError, TypeError):
            continue
        if [part.shape for part in parts] == [leaf.shape for leaf in leaves]:
            return structure.unflatten(parts)
    raise ShapeError(
        say(
            "{name} has shape {shape}, but {x} has shape {x_shape}. Give one number for each "
            "component of {x}.",
            name=name,
            shape=_shapes(as_point(value, name)),
            x=x_name,
            x_shape=_shapes(x),
        )
    )


def _shapes(point: Point) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, point))


def require_scalar(value: Any) -> Array:
    """The value of an objective, which must be one real number."""
    if value is None:
        raise ShapeError(say("The objective returned nothing. Add a return statement."))
    if math.prod(getattr(value, "shape", (0,))) == 1:  # as in SciPy, an array of one will do
        value = value.reshape(()) if value.shape else value
    if not is_scalar(value):
        raise ShapeError(
            say(
                "The objective must return a scalar, but it returned {found}. Reduce it with "
                "jnp.sum or jnp.mean, or with their NumPy forms.",
                found=tuple(value.shape) if hasattr(value, "shape") else type(value).__name__,
            )
        )
    return as_floats(value, say("The objective's value"))


@functools.cache
def epsilon(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).eps)


def precision(x: Point) -> float:
    """The relative rounding error of the coarsest leaf."""
    return max([epsilon(leaf.dtype) for leaf in jax.tree.leaves(x)])


def count_components(point: Point) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(point))


def library_of(*points: Point) -> Any:
    """NumPy for plain data, which it handles without compiling; jax.numpy for JAX's."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(points)) else np


def flatten(point: Point, batch_axes: int = 0, xp: Any = np) -> Array:
    """All components in one vector, behind `batch_axes` leading axes."""
    if type(point) is np.ndarray and point.ndim == batch_axes + 1 and xp is np:
        return point
    parts = [
        xp.asarray(leaf).reshape(*leaf.shape[:batch_axes], math.prod(leaf.shape[batch_axes:]))
        for leaf in jax.tree.leaves(point)
    ]
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-1)


def unflatten(flat: Array, like: Point, dtype: DTypeLike | None = None) -> Point:
    """The inverse of `flatten`. Leading axes of `flat` become leading axes of every leaf."""
    if isinstance(like, np.ndarray):
        if like.ndim == 1 and dtype is None and flat.dtype is like.dtype:
            return flat
        return flat.reshape(flat.shape[:-1] + like.shape).astype(dtype or like.dtype, copy=False)
    leaves, structure = jax.tree.flatten(like)
    parts, start = [], 0
    for leaf in leaves:
        part = flat[..., start : start + leaf.size].reshape(flat.shape[:-1] + leaf.shape)
        parts.append(part.astype(dtype or leaf.dtype, copy=False))
        start += leaf.size
    return jax.tree.unflatten(structure, parts)


def leaf_slices(point: Point) -> dict[str, slice]:
    """Where each leaf lies in the flattened point, under a name such as "layers.0.weight"."""
    slices, start = {}, 0
    for path, leaf in jax.tree.leaves_with_path(point):
        name = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
        slices[name or "x"] = slice(start, start := start + leaf.size)
    return slices


def component_name(point: Point, index: int, name: str = "x") -> str:
    """How a user would index component `index` of the flattened point: x['w'][2, 0]."""
    for path, leaf in jax.tree.leaves_with_path(point):
        if index < leaf.size:
            position = ", ".join(str(i) for i in np.unravel_index(index, leaf.shape))
            return name + jax.tree_util.keystr(path) + (f"[{position}]" if position else "")
        index -= leaf.size
    raise IndexError(index)
