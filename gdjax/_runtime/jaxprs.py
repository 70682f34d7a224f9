"""Small questions about a jaxpr, which is JAX's record of the operations in a function."""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import jax
from jax.extend import core

from gdjax._types import Function

_LIBRARIES = tuple(
    f"{Path(spec.origin).parent}{Path('/')}"
    for spec in map(importlib.util.find_spec, ("jax", "optax", "gdjax"))
    if spec and spec.origin
)


def size_of(atom: core.Var | core.Literal) -> int:
    return math.prod(getattr(atom.aval, "shape", ()))


def without_constants(program: Any) -> core.Jaxpr:
    """The operations of a program, whether or not JAX has wrapped it up with its constants."""
    return cast(core.Jaxpr, getattr(program, "jaxpr", program))


def inner_jaxprs(equation: core.JaxprEqn) -> Iterator[core.Jaxpr]:
    """The programs inside one operation, such as the body of a scan."""
    for setting in equation.params.values():
        for item in setting if isinstance(setting, tuple) else (setting,):
            if isinstance(item, core.ClosedJaxpr | core.Jaxpr):
                yield without_constants(item)


def all_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in inner_jaxprs(equation):
            yield from all_equations(inner)


def as_equation(function: Function, inputs: Sequence[Any], outputs: Sequence[core.Var]) -> Any:
    """One operation that computes `outputs` from `inputs`, to put into another program."""
    traced = jax.make_jaxpr(jax.jit(function))(*(atom.aval for atom in inputs))
    return traced.jaxpr.eqns[0].replace(invars=inputs, outvars=outputs)


def source_of(jaxpr: Any) -> str:
    """Which function was traced: "name at file:line"."""
    return str(without_constants(jaxpr).debug_info.func_src_info)


def is_library_code(jaxpr: core.Jaxpr) -> bool:
    return source_of(jaxpr).partition(" at ")[2].startswith(_LIBRARIES)


def has_library_rule(call: core.JaxprEqn) -> bool:
    """Whether a custom derivative is surely JAX's own. Users also put rules on JAX's functions."""
    inner, rule = call.params["call_jaxpr"], call.params.get("jvp_jaxpr_fun") or call.params["bwd"]
    if not (is_library_code(inner) and is_library_code(rule)):
        return False
    if "custom_derivatives" not in source_of(rule):
        return True
    # `defjvps` hides who wrote the rule. Of the functions that use it, only relu is common.
    is_wrapped = any(e.primitive == call.primitive for e in all_equations(without_constants(inner)))
    return source_of(inner).startswith("relu at") and not is_wrapped


def holds_users_code(jaxpr: core.Jaxpr) -> bool:
    """Whether part of it may come from JAX's memory of a user's function, with old globals."""
    return any(
        not is_library_code(inner) and not equation.primitive.name.startswith("custom_")
        for equation in all_equations(jaxpr)
        for inner in inner_jaxprs(equation)
    )
