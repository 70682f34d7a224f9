"""Rounds every product of a function apart, as unoptimised code and Python do."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from gdjax._runtime.jaxprs import as_equation
from gdjax._types import Function
from gdjax.lesson import rounded

_PRODUCTS = ("mul", "integer_pow", "square")


def call_unfused(function: Function, *inputs: object) -> object:
    """`function(*inputs)`, where the compiler can merge no multiplication with an addition."""
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs)
    equations = []
    for equation in closed.jaxpr.eqns:
        kind: Any = equation.outvars[0].aval if equation.primitive.name in _PRODUCTS else None
        if kind is None or not jnp.issubdtype(kind.dtype, jnp.floating):
            equations.append(equation)
        else:
            product = core.Var(kind)
            equations.append(equation.replace(outvars=[product]))
            equations.append(as_equation(rounded, [product], equation.outvars))
    jaxpr = closed.jaxpr.replace(eqns=equations)
    results = jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves(inputs))
    return jax.tree.unflatten(jax.tree.structure(outputs), results)
