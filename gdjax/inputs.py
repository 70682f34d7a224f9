"""Reads the plain settings that users pass, such as counts and names, or says what is wrong."""

import functools
import inspect
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import jax

from gdjax._types import Function
from gdjax.messages import say

_F = TypeVar("_F", bound=Function)

CONFIG: Any = jax.config  # its options are added when JAX loads, out of a type checker's sight
STORAGE_LIMIT = 4 * 2**30


def is_traced(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def is_scalar(value: object) -> bool:
    return isinstance(value, numbers.Number) or getattr(value, "shape", None) == ()


def as_number(value: Any, name: str) -> float:
    """A finite float. A traced scalar passes as it is."""
    if (type(value) is float and math.isfinite(value)) or (is_traced(value) and not value.shape):
        return cast(float, value)
    if not is_scalar(value) or isinstance(value, bool | complex):
        raise TypeError(
            say("{name} must be one number, not {value!r:.40}.", name=name, value=value)
        )
    if not math.isfinite(value):
        raise ValueError(say("{name} is {value}. Give a finite number.", name=name, value=value))
    return float(value)


def as_count(value: Any, name: str, least: int = 0) -> int:
    """A whole number, which people also write as 1e6."""
    if type(value) is not int and is_traced(value):
        raise TypeError(
            say("{name} sets array sizes, so it cannot be traced. Pass a Python int.", name=name)
        )
    if type(value) is not int and as_number(value, name) % 1:
        raise ValueError(say("{name} must be a whole number, not {value}.", name=name, value=value))
    if value < least:
        raise ValueError(
            say(
                "{name} must be {least} or more, not {value}.",
                name=name,
                least=least,
                value=int(value),
            )
        )
    return int(value)


def as_tolerance(tol: float | None) -> float | None:
    if tol is None:
        return None
    tol = as_number(tol, "tol")
    if not is_traced(tol) and tol < 0:
        raise ValueError(
            say("tol is a gradient norm, so it must be 0 or more, not {tol}.", tol=tol)
        )
    return tol


def as_args(args: object) -> tuple[object, ...]:
    """Extra arguments. As in SciPy, one that is not a tuple stands for a tuple of one."""
    return args if isinstance(args, tuple) else (args,)


def require_function(value: object, name: str) -> None:
    if not callable(value):
        raise TypeError(
            say("{name} must be a function of x, not {kind}.", name=name, kind=type(value).__name__)
        )


def without_learning_rate(function: _F) -> _F:
    """Answers the usual slips in a call: `learning_rate=`, a step with no name, and `steps=`."""
    parameters = inspect.signature(function).parameters
    unnamed = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())

    @functools.wraps(function)
    def checked(*arguments: object, **keywords: object) -> object:
        if "learning_rate" in keywords or "lr" in keywords:
            raise TypeError(
                say(
                    "A learning rate belongs to an optimizer: write optimizer=optax.sgd(0.01). "
                    "The lesson's own step is signed: step_size=-0.01."
                )
            )
        if len(arguments) > unnamed:
            raise TypeError(say("Give the settings by name, as in step_size=-0.01."))
        if "steps" in keywords and "steps" not in parameters and "epochs" in parameters:
            raise TypeError(say("A fit counts passes over the data. Write epochs= for steps=."))
        return function(*arguments, **keywords)

    return cast(_F, checked)


def match_name(name: str, names: Iterable[str], what: str) -> str:
    """The known name that `name` spells, in any letter case and with any hyphens or spaces."""
    known = {re.sub(r"[-_ ]", "", known.casefold()): known for known in names}
    if (spelled := re.sub(r"[-_ ]", "", str(name).casefold())) not in known:
        raise ValueError(
            say(
                "There is no {what} {name!r:.40}. Choose from {known}.",
                what=what,
                name=name,
                known=", ".join(known.values()),
            )
        )
    return known[spelled]


def require_room(size: int, remedy: str) -> None:
    """Refuses a result of this many bytes, if it is too large to keep."""
    if size > STORAGE_LIMIT:
        raise ValueError(
            say("The result would take more than the limit of 4 GB. {remedy}", remedy=remedy)
        )
