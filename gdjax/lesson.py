"""The lesson's vocabulary. Plain lists work, and so do jit, grad and vmap."""

import random
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_count,
    as_number,
    as_point,
    flatten,
    is_traced,
    pure,
    require_room,
    require_scalar,
    shaped_like,
    unflatten,
)


def _library(*points: Point) -> Any:
    """NumPy for plain data, which it handles without compiling; jax.numpy for JAX's."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(points)) else np


@pure
def sum_of_squares(v: Point) -> Array:
    """The bowl: f(v) = Σ vᵢ².

    >>> float(sum_of_squares([3, 4, 5]))
    50.0
    """
    v = as_point(v, "v")
    flat = flatten(v, xp=_library(v))
    return (flat * flat).sum()


@pure
def sum_of_squares_gradient(v: Point) -> Point:
    """The bowl's gradient, derived by hand: ∂f/∂vᵢ = 2·vᵢ.

    >>> sum_of_squares_gradient([3, 4, 5]).tolist()
    [6.0, 8.0, 10.0]
    """
    return jax.tree.map(lambda leaf: 2 * leaf, as_point(v, "v"))


def distance(v: Point, w: Point) -> Array:
    """The Euclidean distance √Σ (vᵢ − wᵢ)².

    >>> float(distance([3, 4], [0, 0]))
    5.0
    """
    v = as_point(v, "v")
    w = shaped_like(v, w, "w", "v")
    xp = _library(v, w)
    return length(flatten(v, xp=xp) - flatten(w, xp=xp))


def length(vectors: Array) -> Array:
    """The Euclidean norm over the last axis, right even where the squares over- or underflow."""
    xp = _library(vectors)
    largest = xp.abs(vectors).max(axis=-1, keepdims=True, initial=0)
    # Powers of two scale without rounding, so ordinary lengths keep every bit.
    reach = int(jnp.finfo(vectors.dtype).maxexp)
    one, edge, shift = vectors.dtype.type(1), 2.0 ** (reach // 3), 2.0 ** (reach * 5 // 8)
    scale = xp.where(largest > edge, one / shift, xp.where(largest < 1 / edge, one * shift, one))
    with np.errstate(over="ignore"):
        squares = ((vectors * scale) ** 2).sum(axis=-1)
        # The root has no slope at 0, and would turn a whole jax.grad into NaN.
        root = xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))
        return root / scale[..., 0]


def rounded(value: Array) -> Array:
    """The same value, rounded now instead of being merged into the next operation.

    A compiler turns `v + s * g` into one fused instruction that rounds once, where Python
    rounds twice. It cannot fuse across a choice that depends on the data.
    """
    return _round_traced(value) if is_traced(value) else value


def gdjax_rounded(value: Array) -> Array:
    return jnp.where(value == value, value, jnp.nan)


# Jitted, it keeps its name in a traced program, where a sweep swaps it for a cheaper form.
_round_traced, ROUNDING = jax.jit(gdjax_rounded), gdjax_rounded.__name__


def gradient_step(v: Point, gradient: Point, step_size: Any) -> Point:
    """v + step_size · gradient. The sign is the caller's: a negative step size descends.

    >>> gradient_step([3, 4], [6, 8], -0.25).tolist()
    [1.5, 2.0]
    """
    v = as_point(v, "v")
    gradient = shaped_like(v, gradient, "gradient", "v")
    step_size = as_number(step_size, "step_size")
    return jax.tree.map(lambda a, g: a + rounded((step_size * g).astype(a.dtype)), v, gradient)


def _as_width(h: Any) -> Any:
    h = as_number(h, "h")
    if not is_traced(h) and h == 0:
        raise ValueError("h is 0, and the quotient divides by it. Try h=1e-4.")
    return h


def difference_quotient(f: Function, x: Any, h: Any) -> Array:
    """The slope (f(x + h) − f(x)) / h of a function of one number.

    >>> float(difference_quotient(lambda x: x * x, 3, 0.5))
    6.5
    """
    x, h = as_point(x), _as_width(h)
    return (f(x + h) - f(x)) / h


def estimate_gradient(f: Function, v: Point, h: Any = 1e-4) -> Point:
    """One forward difference for each component: (f(v + h·eᵢ) − f(v)) / h.

    >>> estimate_gradient(sum_of_squares, [3, 4, 5]).tolist()
    [6.000099999994291, 8.00009999998963, 10.000099999984968]
    """
    v, h = as_point(v, "v"), _as_width(h)
    here = require_scalar(f(v))
    xp = jnp if is_traced(here) or is_traced(h) else _library(v)
    flat = flatten(v, xp=xp)
    positions = xp.arange(flat.size)

    def slope(i: Array) -> Array:
        return (f(unflatten(xp.where(positions == i, flat + h, flat), v)) - here) / h

    if is_traced(here):
        return unflatten(jax.lax.map(slope, positions), v)
    return unflatten(xp.asarray([slope(i) for i in range(flat.size)]), v)


def random_start(seed: int = 0, dim: int = 3) -> Array:
    """The `dim` numbers that `random.Random(seed).uniform(-10, 10)` draws.

    >>> random_start().tolist()
    [6.888437030500963, 5.159088058806049, -1.5885683833831]
    """
    dim = as_count(dim, "dim", least=1)
    require_room(8 * dim, "that many dimensions", "Use a smaller dim.")
    draws = random.Random(int(seed) if isinstance(seed, np.integer) else seed)
    return np.fromiter((draws.uniform(-10, 10) for _ in range(dim)), float, dim)
