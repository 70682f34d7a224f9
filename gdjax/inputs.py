"""Turns what users pass into arrays, or says what is wrong with it."""

import functools
import math
import numbers
import re
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any  # NumPy on the host, JAX on a device or under a transformation
Point: TypeAlias = Any  # an array, or a pytree of arrays
Function: TypeAlias = Callable[..., Any]
_F = TypeVar("_F", bound=Function)

CONFIG: Any = jax.config  # its options are added when JAX loads, out of a type checker's sight
_FLOAT64 = np.dtype(float)
STORAGE_LIMIT = 4 * 2**30
_PURE: weakref.WeakValueDictionary[int, Function] = weakref.WeakValueDictionary()


def pure(function: _F) -> _F:
    """Marks one of the kit's functions as reading nothing but its arguments."""
    _PURE[id(function)] = function
    return function


def is_pure(function: Function) -> bool:
    return id(function) in _PURE


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _is_numbers(value: Any) -> bool:
    """Whether this is a list of numbers, or a rectangular nest of such lists."""
    if type(value) not in (list, tuple):
        return False
    if value and type(value[0]) in (list, tuple):
        return all(_is_numbers(row) and len(row) == len(value[0]) for row in value)
    return all(type(n) is float or isinstance(n, numbers.Number) or _is_0d(n) for n in value)


def _is_0d(value: Any) -> bool:
    return getattr(value, "shape", None) == ()


def as_floats(value: Any, name: str) -> Array:
    """One array of floats. Arrays that hold floats already keep their precision."""
    if type(value) is np.ndarray and value.dtype == _FLOAT64 and CONFIG.jax_enable_x64:
        return value
    try:
        array: Array = value if isinstance(value, jax.Array) else np.asarray(value)
    except jax.errors.TracerArrayConversionError:
        array = jnp.asarray(value)
    if array.dtype == object and all(isinstance(n, numbers.Real) for n in array.flat):
        array = array.astype(float)
    if array.dtype.kind in "biu":
        array = array.astype(float)
    if array.dtype.kind != "f" and array.dtype != jnp.bfloat16:
        shown = repr(value)[:40] if array.ndim == 0 else f"values of type {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, such as [3.0, 4.0], not {shown}.")
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if array.dtype != dtype or getattr(array, "weak_type", False):
        return array.astype(dtype)
    return array


def as_point(value: Any, name: str = "x") -> Point:
    """An array or a pytree of arrays. A list of numbers is one vector, at any depth."""
    if isinstance(value, np.ndarray) or _is_numbers(value):
        return as_floats(value, name)
    return jax.tree.map(lambda leaf: as_floats(leaf, name), value, is_leaf=_is_numbers)


def as_start(value: Any, name: str = "x0") -> Point:
    """A point that is neither empty nor infinite nor NaN."""
    point = as_point(value, name)
    leaves = jax.tree.leaves(point)
    if not any(leaf.size for leaf in leaves):
        raise ValueError(f"{name} is empty. Give at least one number, such as [3.0, 4.0].")
    if not all(is_traced(leaf) or np.isfinite(leaf).all() for leaf in leaves):
        flat = flatten(point)
        bad = int(np.argmin(np.isfinite(flat)))
        where = component_name(point, bad, name)
        raise ValueError(f"{where} is {flat[bad]}. Start from finite numbers.")
    return point


def shaped_like(x: Point, value: Any, name: str, x_name: str = "x") -> Point:
    """`value` as a point with the structure and shapes of `x`. Nothing is broadcast."""
    leaves = jax.tree.leaves(x)
    structure: Any = jax.tree.structure(x)
    try:
        parts = [as_floats(part, name) for part in structure.flatten_up_to(value)]
    except (ValueError, TypeError):
        parts = []
    if [part.shape for part in parts] != [leaf.shape for leaf in leaves]:
        raise ValueError(
            f"{name} has shape {_shapes(as_point(value, name))}, but {x_name} has shape "
            f"{_shapes(x)}. Give one number for each component of {x_name}."
        )
    return structure.unflatten(parts)


def _shapes(point: Point) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, point))


def require_scalar(value: Any) -> Array:
    """The value of an objective, which must be one real number."""
    if not (isinstance(value, numbers.Number) or _is_0d(value)):
        what = f"shape {value.shape}" if hasattr(value, "shape") else type(value).__name__
        remedy = "Add a return statement" if value is None else "Reduce it with jnp.sum or jnp.mean"
        raise ValueError(f"The objective must return a scalar, but it returned {what}. {remedy}.")
    return as_floats(value, "The objective's value")


def as_number(value: Any, name: str) -> Any:
    """A finite float. A traced scalar passes as it is."""
    if (type(value) is float and math.isfinite(value)) or (is_traced(value) and not value.shape):
        return value
    if not (isinstance(value, numbers.Real) or _is_0d(value)) or isinstance(value, bool):
        raise TypeError(f"{name} must be one number, not {value!r:.40}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} is {value}. Give a finite number.")
    return float(value)


def as_count(value: Any, name: str, least: int = 0) -> int:
    """A whole number, which people also write as 1e6."""
    if type(value) is not int and is_traced(value):
        raise TypeError(f"{name} sets array sizes, so it cannot be traced. Pass a Python int.")
    if type(value) is not int and as_number(value, name) % 1:
        raise ValueError(f"{name} must be a whole number, not {value}.")
    if value < least:
        raise ValueError(f"{name} must be {least} or more, not {int(value)}.")
    return int(value)


def as_tolerance(tol: Any) -> Any:
    if tol is None:
        return None
    tol = as_number(tol, "tol")
    if not is_traced(tol) and tol < 0:
        raise ValueError(f"tol is a gradient norm, so it must be 0 or more, not {tol}.")
    return tol


def as_args(args: Any) -> tuple[Any, ...]:
    """Extra arguments. As in SciPy, one that is not a tuple stands for a tuple of one."""
    return args if isinstance(args, tuple) else (args,)


def require_function(value: Any, name: str) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be a function of x, not {type(value).__name__}.")


def without_learning_rate(function: _F) -> _F:
    """Answers the commonest slip, `learning_rate=`, with the two ways to say it."""

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if "learning_rate" in keywords or "lr" in keywords:
            raise TypeError(
                "A learning rate belongs to an optimizer: write optimizer=optax.sgd(0.01). "
                "The lesson's own step is signed: step_size=-0.01."
            )
        return function(*arguments, **keywords)

    return cast(_F, checked)


def match_name(name: str, names: Iterable[str], what: str) -> str:
    """The known name that `name` spells, in any letter case and with any hyphens or spaces."""
    known = {re.sub(r"[-_ ]", "", known.casefold()): known for known in names}
    if (spelled := re.sub(r"[-_ ]", "", str(name).casefold())) not in known:
        raise ValueError(
            f"There is no {what} {name!r:.40}. Choose from {', '.join(known.values())}."
        )
    return known[spelled]


def require_room(size: int, what: str, remedy: str) -> None:
    if size > STORAGE_LIMIT:
        raise ValueError(f"Storing {what} takes more than the limit of 4 GB. {remedy}")


def count_components(point: Point) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(point))


def flatten(point: Point, batch_axes: int = 0, xp: Any = np) -> Array:
    """All components in one vector, behind `batch_axes` leading axes."""
    parts = [
        xp.asarray(leaf).reshape(*leaf.shape[:batch_axes], math.prod(leaf.shape[batch_axes:]))
        for leaf in jax.tree.leaves(point)
    ]
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=-1)


def unflatten(flat: Array, like: Point, dtype: Any = None) -> Point:
    """The inverse of `flatten`. Leading axes of `flat` become leading axes of every leaf."""
    if isinstance(like, np.ndarray):
        return flat.reshape(flat.shape[:-1] + like.shape).astype(dtype or like.dtype, copy=False)
    leaves, structure = jax.tree.flatten(like)
    parts, start = [], 0
    for leaf in leaves:
        part = flat[..., start : start + leaf.size].reshape(flat.shape[:-1] + leaf.shape)
        parts.append(part.astype(dtype or leaf.dtype, copy=False))
        start += leaf.size
    return jax.tree.unflatten(structure, parts)


def component_name(point: Point, index: int, name: str = "x") -> str:
    """How a user would index component `index` of the flattened point: x['w'][2, 0]."""
    for path, leaf in jax.tree.leaves_with_path(point):
        if index < leaf.size:
            position = ", ".join(str(i) for i in np.unravel_index(index, leaf.shape))
            return name + jax.tree_util.keystr(path) + (f"[{position}]" if position else "")
        index -= leaf.size
    raise IndexError(index)
