"""A float64 sine in plain arithmetic. A CPU runs it on many cells at once, unlike XLA's own."""

import math

import jax.numpy as jnp

from gdjax._types import Array

_HALF = 2.0**26  # two numbers with half of a float's digits have an exact product
_HEAD = math.floor(math.pi / 2 * _HALF) / _HALF
_TAIL, _BEYOND = math.pi / 2 - _HEAD, math.cos(math.pi / 2)  # the three add up to π/2


def sine(angle: Array, quarter_turns: int = 0) -> Array:
    """sin(angle + quarter_turns · π/2), right to 3e-16.

    Past 1e15, where a float no longer pins an angle down, it is the sine of some angle close by.
    """
    quarters = jnp.rint(angle * (2 / math.pi))
    high = jnp.rint(quarters / _HALF) * _HALF
    low = quarters - high
    rest = angle - high * _HEAD - low * _HEAD - high * _TAIL - low * _TAIL - quarters * _BEYOND
    rest = jnp.where(abs(rest) > 1, jnp.sign(rest), rest)
    quadrant = low + quarter_turns - 4 * jnp.floor((low + quarter_turns) / 4)
    is_cosine, series = abs(quadrant - 2) == 1, jnp.zeros_like(rest)
    for n in range(16, 0, -2):  # Taylor's series, for the cosine or the sine of the rest
        term = jnp.where(is_cosine, 1 / math.factorial(n), 1 / math.factorial(n + 1))
        series = rest * rest * (term - series)
    first = jnp.where(is_cosine, 1, rest)
    value = jnp.where(quadrant < 2, 1, -1) * (first - first * series)
    return value if quarter_turns else jnp.where(angle == 0, angle, value)  # -0.0 keeps its sign
