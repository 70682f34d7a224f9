"""Slips in a user's function that JAX reports obscurely, or not at all."""

from collections.abc import Iterable
from typing import Any

import jax
from jax.extend.core import Literal

NEEDS_NUMBERS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class UntraceableError(TypeError):
    """A function does something with its input that JAX cannot follow."""


class OutOfRangeError(ValueError):
    """A function reads past the end of an array."""


def explained(error: Exception) -> Exception | None:
    """An error that names the remedy, for the ones that beginners meet."""
    cause = error.__cause__ if isinstance(error.__cause__, NEEDS_NUMBERS) else error
    if isinstance(cause, NEEDS_NUMBERS):  # NumPy wraps it, as in out[i] = x[i]
        return UntraceableError(_untraceable(cause))
    if "required positional argument" in str(error):
        return TypeError(
            f"{error}. The function gets one point, then the tuple `args`: "
            "write f(v), and unpack it with x, y = v."
        )
    if str(error).startswith("xor does not accept"):
        return TypeError("In Python, ^ is not a power. Write x**2.")
    return None


def _untraceable(error: BaseException) -> str:
    if isinstance(error, jax.errors.TracerBoolConversionError):
        cause = "a Python `if`, `while`, `max` or `min`"
        remedy = "jnp.where(condition, a, b) or jnp.maximum(a, b)"
    elif isinstance(error, jax.errors.TracerArrayConversionError):
        cause, remedy = "`numpy`", "jax.numpy, as in jnp.sin(x) for np.sin(x),"
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        cause, remedy = "a boolean mask as an index", "jnp.where(mask, x, 0)"
    else:
        cause, remedy = "`math`, float() or int()", "jax.numpy, as in jnp.exp(x) for math.exp(x),"
    return (
        f"The function uses {cause} on its input, which JAX cannot trace. Write {remedy} instead."
    )


def require_no_references(constants: Iterable[Any]) -> None:
    if any(isinstance(constant, jax.Ref) for constant in constants):
        raise TypeError("The function reads a mutable jax.Ref. Pass its value: args=(ref[...],).")


def require_indices_in_range(equations: Iterable[Any]) -> None:
    """JAX reads x[5] of a shorter x as its last entry, and says nothing."""
    written = {}  # indices as the user wrote them, before a negative one is wrapped round
    for equation in equations:
        name, operands = equation.primitive.name, equation.invars
        if name == "select_n" and isinstance(operands[1], Literal):
            written[equation.outvars[0]] = operands[1].val
        if name != "dynamic_slice":
            continue
        shape = operands[0].aval.shape
        for size, width, start in zip(
            shape, equation.params["slice_sizes"], operands[1:], strict=False
        ):
            index = int(start.val if isinstance(start, Literal) else written.get(start, 0))
            if width == 1 and not -size <= index < size:
                raise OutOfRangeError(
                    f"The function reads index {index} of an array of shape {shape}. "
                    "Check the length of the start, and the columns of the data."
                )
