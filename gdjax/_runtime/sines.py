"""A float64 sine in plain arithmetic. A CPU runs it on many cells at once, unlike XLA's own."""

import math

import jax.numpy as jnp

from gdjax._types import Array

_HALF = 2.0**26  # two numbers with half of a float's digits have an exact product
_HEAD = math.floor(math.pi / 2 * _HALF) / _HALF
_TAIL, _BEYOND = math.pi / 2 - _HEAD, math.cos(math.pi / 2)  # the three add up to π/2


def _series(square: Array, first: int) -> Array:
    """Part of Taylor's series: 1/first! - square/(first + 2)! + ..."""
    total = 0.0
    for n in range(first + 14, first - 1, -2):
        total = 1 / math.factorial(n) - square * total
    return total


def sine(angle: Array, quarter_turns: int = 0) -> Array:
    """sin(angle + quarter_turns · π/2), right to 3e-16.

    Past 1e15, where a float no longer pins an angle down, it is the sine of some angle close by.
    """
    quarters = jnp.rint(angle * (2 / math.pi))
    high = jnp.rint(quarters / _HALF) * _HALF
    low = quarters - high
    rest = angle - high * _HEAD - low * _HEAD - high * _TAIL - low * _TAIL - quarters * _BEYOND
    rest = jnp.where(rest < -1, -1, jnp.where(rest > 1, 1, rest))
    square, turns = rest * rest, (low + quarter_turns) / 4
    turns = turns - jnp.floor(turns)
    near_zero, near_peak = (
        rest - rest * square * _series(square, 3),
        1 - square * _series(square, 2),
    )
    value = jnp.where(abs(turns - 0.5) == 0.25, near_peak, near_zero)
    value = jnp.where(turns < 0.5, value, -value)
    return value if quarter_turns else jnp.where(angle == 0, angle, value)  # -0.0 keeps its sign
