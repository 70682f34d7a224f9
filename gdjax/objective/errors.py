"""Reads the errors that a user's function raises, and words them for a beginner."""

import re
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from gdjax.messages import say
from gdjax.objective.broadcasting import BroadcastError
from gdjax.objective.forms import PYTHON_KINDS
from gdjax.objective.indices import OutOfRangeError, out_of_range
from gdjax.points import ShapeError

_NEEDS_NUMBERS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


class RunningStateError(TypeError):
    """A function or a model keeps state that the kit cannot carry from step to step."""


SLIPS = (BroadcastError, OutOfRangeError, RunningStateError)  # no other way of calling helps


def is_outside_domain(error: Exception, at_start: bool = False) -> bool:
    """Whether plain Python raised this where NumPy would have given infinity or NaN.

    At the start, most ValueErrors are bugs. Later, the same code has worked at other points.
    """
    if isinstance(error, ArithmeticError):
        return True
    if isinstance(error, TypeError):  # a negative number to a fractional power is complex
        return bool(re.search(r"complex|\dj\b", str(error))) and not at_start
    is_domain = bool(re.search("math domain|expected a (positive|nonneg|number in)", str(error)))
    is_singular = isinstance(error, np.linalg.LinAlgError) and bool(
        re.search("ingular|definite", str(error))
    )
    is_bug = isinstance(error, ShapeError) or re.search(
        "shape|broadcast|mismatch|unpack", str(error)
    )
    return isinstance(error, ValueError) and (is_domain or is_singular or not (at_start or is_bug))


def _cause(error: BaseException) -> BaseException:
    """NumPy wraps JAX's error, as in out[i] = x[i]."""
    return error.__cause__ if isinstance(error.__cause__, _NEEDS_NUMBERS) else error


def needs_numbers(error: Exception) -> bool:
    return isinstance(_cause(error), _NEEDS_NUMBERS)


def why_untraceable(error: Exception) -> str:
    cause = _cause(error)
    if isinstance(cause, jax.errors.TracerBoolConversionError):
        what = "`if` / `while` / `max` / `min`"
    elif isinstance(cause, jax.errors.TracerArrayConversionError):
        what = "`numpy`"
    elif isinstance(cause, jax.errors.NonConcreteBooleanIndexError):
        what = "`x[mask]`"
    elif isinstance(cause, _NEEDS_NUMBERS):
        what = "`math` / `float` / `int`"
    else:
        return say("JAX cannot trace it: {error:.120}", error=str(error).partition("\n")[0])
    return uses(what)


def changes_meaning() -> str:
    return say("The function computes something else when JAX traces it.")


def uses(what: str) -> str:
    return say("The function uses {what} on its input, which JAX cannot trace.", what=what)


def under_transformation(error: Exception) -> Exception:
    if not needs_numbers(error):
        return _explained(error)
    return TypeError(
        say(
            "{reason} Inside jit, vmap or grad, write it with jax.numpy.",
            reason=why_untraceable(error),
        )
    )


def most_telling(failures: Sequence[Exception], kinds: Sequence[str]) -> Exception:
    """The error on the user's own point, unless it only says that a list is not an array."""
    for_arrays = set(kinds) & set(PYTHON_KINDS) and isinstance(
        failures[0], TypeError | AttributeError | ValueError
    )
    return _explained(failures[1 if for_arrays else 0])


def _explained(error: Exception) -> Exception:
    if "required positional argument" in str(error):
        return TypeError(
            say(
                "{error}. The function gets one point, then each array of `data` and each of "
                "`args`. Write f(v) and unpack it with x, y = v, or pass a tuple, such as (X, y).",
                error=error,
            )
        )
    if re.search(
        r"only integers, slices|numpy.ndarray' object has no attribute '(?!_)", str(error)
    ):
        return TypeError(
            say(
                "{error:.60} ... If the function uses pandas names, note that the point and the "
                "data reach it as plain arrays. Use a dict as the point, and data=(df.x, df.y).",
                error=str(error),
            )
        )
    if re.search("same dtype|expected scalar type", str(error)):
        return TypeError(
            say(
                "{error}. NumPy's floats are float64 and torch's are float32. Give the start and "
                "the data one type, as with torch.zeros(2, dtype=torch.float64).",
                error=error,
            )
        )
    if isinstance(error, IndexError) and re.search("out of range|0-dim|scalar var", str(error)):
        return ValueError(
            say("{error}. The function may need more numbers than the start has.", error=error)
        )
    if re.search(r"xor|for \^", str(error)):
        return TypeError(say("In Python, ^ is not a power. Write x**2."))
    return error


def require_no_index_error(error: Exception) -> None:
    said = re.search(r"index (-?\d+) is out of bounds .* size (\d+)", str(error))
    if isinstance(error, IndexError) and said:
        raise out_of_range(said[1], said[2]) from None


def require_no_references(constants: Iterable[object]) -> None:
    if any(type(constant).__name__ in ("Ref", "ArrayRef") for constant in constants):
        raise RunningStateError(
            say("The function reads a mutable jax.Ref. Pass its value: args=(ref[...],).")
        )
