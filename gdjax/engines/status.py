"""Judges how a run ended, from a few numbers, on the host or in compiled code."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.inputs import Array, Point

STATUSES = np.array(["converged", "unfinished", "diverged"])
CONVERGED, UNFINISHED, DIVERGED = range(3)
TREND_POINTS = 8


@functools.cache
def epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)


def precision(x: Point) -> float:
    """The relative rounding error of the coarsest leaf."""
    return max([epsilon(leaf.dtype) for leaf in jax.tree.leaves(x)])


def default_tolerance(first_norm: Array, eps: float, xp: Any = np) -> Array:
    """The gradient norm that counts as converged when the user gives no `tol`.

    It is absolute, so that a steep start does not pass too soon, and also relative, so that a
    faint objective does not pass without moving. It stays above rounding noise.
    """
    return xp.maximum(max(1e-6, 1000 * eps) * xp.minimum(first_norm, 1), 100 * eps)


def trend_steps(steps: int) -> Array:
    """Late steps that show the trend. They are 2ᵏ apart, so a bounce does not hide it."""
    spacing = 1 if steps < 16 else 1 << max(1, (steps // 14).bit_length() - 1)
    return np.maximum(steps - spacing * np.arange(TREND_POINTS)[::-1], 0)


def is_growing(
    first_value: Array, trend: Array, first_norm: Array, last_norm: Array, eps: float, xp: Any = np
) -> Array:
    """Whether a run that is still finite is running away. `trend` holds values at `trend_steps`."""
    changes, last = trend[1:] - trend[:-1], trend[-1]
    sustained = abs(changes[-1]) >= abs(changes[0]) / 2
    beyond_rounding = last - trend[0] > eps**0.5 * abs(last)
    climbing = (changes >= 0).all(axis=0) & sustained & beyond_rounding & (last > first_value)
    steepened = last_norm > 100 * xp.maximum(first_norm, 1)
    plunging = (changes <= 0).all(axis=0) & (changes[-1] < changes[0]) & steepened
    half = TREND_POINTS // 2
    widening = trend[half:].max(axis=0) > trend[:half].max(axis=0)
    growth = last / xp.maximum(abs(first_value), 1)
    exploded = steepened & ((widening & (growth > 1e3)) | (growth > 1e9))
    return climbing | plunging | exploded


def judge(finite: Array, reached: Array, growing: Array, xp: Any = np) -> Array:
    """An index into STATUSES."""
    unsettled = xp.where(growing, DIVERGED, UNFINISHED)
    return xp.where(finite, xp.where(reached, CONVERGED, unsettled), DIVERGED)


def status_name(code: Array) -> Any:
    names = STATUSES[np.asarray(code)]
    return names if names.ndim else str(names)
