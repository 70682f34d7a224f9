"""Checks that a faster way to get a function's results has not changed what it means."""

import dis
import functools
import types

import numpy as np

from gdjax._types import Function, Vector
from gdjax.objective.state import Reach

_SEES_THE_TYPE = {"isinstance", "type", "hasattr", "sort", "fill"}


_CALLS_AND_LOOPS = {op for name, op in dis.opmap.items() if "CALL" in name or "BACKWARD" in name}


@functools.lru_cache(maxsize=256)
def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    return [*dis.get_instructions(code), *(step for item in inner for step in _instructions(item))]


def is_short_arithmetic(function: Function, most: int) -> bool:
    """Whether its code calls nothing, has no loop, and holds at most `most` operations."""
    operations = function.__code__.co_code[::2] if isinstance(function, types.FunctionType) else b""
    return 0 < operations.count(dis.opmap["BINARY_OP"]) <= most and _CALLS_AND_LOOPS.isdisjoint(
        operations
    )


def may_change_when_traced(reach: Reach) -> bool:
    """Whether the code can trace with no error, and yet compute something else.

    An `except` can swallow JAX's error, and `a += b` changes a NumPy array in place, but not JAX's.
    """
    steps = [step for code in reach.code for step in _instructions(code)]
    catches = any(step.opname == "POP_EXCEPT" for step in steps)
    in_place = any(step.opname == "BINARY_OP" and step.argrepr.endswith("=") for step in steps)
    return catches or (not reach.uses_jax and (in_place or bool(reach.words & _SEES_THE_TYPE)))


def nearby(x: Vector) -> Vector:
    """A point close to x with no zeros or ties, which could hide a difference."""
    shares = np.random.default_rng(0).uniform(0.01, 0.1, x.size)
    return (x + shares * np.where(x == 0, 1, x)).astype(x.dtype)


def fits_slopes(evaluate: Function, value: Function, start: Vector, eps: float) -> bool:
    """Whether no component of a gradient is plainly at odds with f on both sides of a point."""
    x = nearby(start)
    here, gradient = evaluate(x)

    def is_cut(i: int) -> bool:
        # A true slope lies between the slopes to either side, even at a kink.
        moves = [np.where(np.arange(x.size) == i, share * x, 0) for share in (0.01, -0.01)]
        right, left = ((value((x + m).astype(x.dtype)) - here) / m[i] for m in moves)
        slack = 2 * abs(right - left) + 0.05 * abs(right) + 1000 * eps * abs(here / moves[0][i])
        return bool(abs(gradient[i] - (right + left) / 2) > slack)

    return not any(map(is_cut, range(x.size)))


def agree(first: Vector, second: Vector, eps: float) -> bool:
    """Whether two sets of results differ by rounding alone, wherever both are finite."""
    finite = np.isfinite(first) & np.isfinite(second)
    size = abs(first[finite]).max(initial=0)
    return bool((abs(first - second)[finite] <= eps**0.4 * size).all())
