"""Spares a long run the powers in Adam's `1 - decay**count`, once they no longer change the 1.

They take longer than all the rest of a small step. Skipping them takes a branch, so it is for CPUs.
"""

import copy
from typing import Any

import jax

from gdjax._runtime.jaxprs import as_equation
from gdjax._runtime.tracing import Snapshot
from gdjax._types import Array


def _one_minus_power(one: Array, decay: Array, count: Array) -> Array:
    # Since decay ≤ exp(decay - 1), the power is then under exp(-40), and rounds away beside 1.
    has_vanished = (one == 1) & (decay >= 0) & (decay < 1) & (count * (1 - decay) > 40)
    return jax.lax.cond(has_vanished, lambda: one, lambda: one - jax.lax.pow(decay, count))


def _rewritten(snapshot: Snapshot) -> Snapshot:
    jaxpr: Any = snapshot.program.jaxpr
    equations = []
    powers: dict[int, list[Any]] = {}
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, equation.invars
        on_numbers = all(a.aval.shape == () for a in operands)
        if name == "pow" and on_numbers:
            powers[id(equation.outvars[0])] = operands
        elif name == "sub" and on_numbers and (power := powers.get(id(operands[1]))):
            equation = as_equation(_one_minus_power, [operands[0], *power], equation.outvars)
        equations.append(equation)
    program = copy.copy(snapshot.program)
    program.jaxpr = jaxpr.replace(eqns=equations)
    return Snapshot(program, snapshot.constants)


def skipping_vanished_powers(update: Any) -> Any:
    """The same optimizer, with each snapshot in it rewritten."""
    if jax.__version_info__ < (0, 12):  # their powers are quick, and their branches are slow
        return update
    return jax.tree.map(
        lambda part: _rewritten(part) if isinstance(part, Snapshot) else part,
        update,
        is_leaf=lambda part: isinstance(part, Snapshot),
    )
