"""Takes the constants out of a traced program, so that they can be passed when it runs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gdjax._runtime.jaxprs import as_equation, has_library_rule
from gdjax._types import Array

Atom = core.Var | core.Literal
Equation = Any  # a core.JaxprEqn, whose `replace` has no type
# From an inner program to one that takes its constants first, and the variables that hold them.
LiftInner = Callable[[core.ClosedJaxpr], tuple[core.Jaxpr, list[core.Var]]]
# Whole numbers in these operations are counts, as in a schedule. Elsewhere they are indices.
_COUNTING = frozenset("add sub mul div rem min max lt le gt ge convert_element_type".split())
# The compiler turns these powers into products and roots, which are faster and round better.
_SIMPLE_POWERS = (-1.0, -0.5, 0.5, 1.0, 2.0, 3.0)


def lift_constants(closed: core.ClosedJaxpr) -> tuple[core.Jaxpr, list[float], list[Array]]:
    """The same program, taking its floats and then its arrays ahead of its inputs.

    Jitted functions are written out in place, and loops and branches get further inputs, so that
    their constants come out too.
    """
    floats: dict[core.Var, float] = {}
    arrays: dict[core.Var, Array] = {}
    equations = []

    def new_input(kind: Any, value: Any) -> core.Var:
        variable = core.Var(kind)
        if isinstance(value, jax.Array):
            arrays[variable] = value
        elif _is_float(kind) and not kind.shape:
            floats[variable] = float(np.asarray(value))
        else:
            arrays[variable] = np.asarray(value, kind.dtype)
        return variable

    def lifted(atom: Atom, operation: str = "", position: int = 0) -> Atom:
        if not isinstance(atom, core.Literal):
            return atom
        kind: Any = atom.aval
        if kind.shape:
            return new_input(kind, atom.val)
        if (operation, position) == ("pow", 1) and np.asarray(atom.val) in _SIMPLE_POWERS:
            return atom
        return new_input(kind, atom.val) if _is_float(kind) or operation in _COUNTING else atom

    def lift_inner(program: core.ClosedJaxpr) -> tuple[core.Jaxpr, list[core.Var]]:
        jaxpr, numbers, tables = lift_constants(program)
        pairs = zip(jaxpr.invars, [*numbers, *tables], strict=False)
        return jaxpr, [new_input(variable.aval, value) for variable, value in pairs]

    def write_out(program: core.ClosedJaxpr, inputs: Sequence[Atom]) -> list[Atom]:
        jaxpr = program.jaxpr
        constants = [
            new_input(v.aval, c) for v, c in zip(jaxpr.constvars, program.consts, strict=True)
        ]
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(atoms: Sequence[Atom]) -> list[Atom]:
            return [atom if isinstance(atom, core.Literal) else names[atom] for atom in atoms]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, read(equation.invars)
            if name == "jit":
                results = write_out(equation.params["jaxpr"], operands)
            else:
                operands = [lifted(atom, name, i) for i, atom in enumerate(operands)]
                results = [core.Var(variable.aval) for variable in equation.outvars]
                new = equation.replace(invars=operands, outvars=results)
                is_inner = name in _WITH_PROGRAMS and not equation.effects
                equations.append(_WITH_PROGRAMS[name](new, lift_inner) if is_inner else new)
            names.update(zip(equation.outvars, results, strict=True))
        return read(jaxpr.outvars)

    old = closed.jaxpr
    outputs = [lifted(atom) for atom in write_out(closed, old.invars)]
    inputs = [*floats, *arrays, *old.invars]
    jaxpr = core.Jaxpr([], inputs, outputs, equations, old.effects, _unnamed(old, inputs))
    return jaxpr, list(floats.values()), list(arrays.values())


def _unnamed(jaxpr: core.Jaxpr, inputs: Sequence[core.Var]) -> Any:
    """JAX keeps a name for each input, for its error messages."""
    return jaxpr.debug_info._replace(arg_names=("",) * len(inputs))


def _lift_cond(equation: Equation, lift_inner: LiftInner) -> Equation:
    """Every branch takes the constants of all the branches, and reads only its own."""
    parts = [lift_inner(branch) for branch in equation.params["branches"]]
    constants, branches = [variable for _, own in parts for variable in own], []
    for jaxpr, own in parts:
        inside = dict(zip(own, jaxpr.invars, strict=False))
        first = [inside.get(variable) or core.Var(variable.aval) for variable in constants]
        inputs = [*first, *jaxpr.invars[len(own) :]]
        wider = jaxpr.replace(invars=inputs, debug_info=_unnamed(jaxpr, inputs))
        branches.append(core.ClosedJaxpr(wider, []))
    index, *operands = equation.invars
    settings = equation.params | {"branches": tuple(branches)}
    return equation.replace(invars=[index, *constants, *operands], params=settings)


def _lift_while(equation: Equation, lift_inner: LiftInner) -> Equation:
    settings, left = dict(equation.params), equation.invars
    operands: list[Atom] = []
    for part in ("cond", "body"):
        jaxpr, constants = lift_inner(settings[f"{part}_jaxpr"])
        count = settings[f"{part}_nconsts"]
        operands, left = [*operands, *constants, *left[:count]], left[count:]
        settings[f"{part}_jaxpr"] = core.ClosedJaxpr(jaxpr, [])
        settings[f"{part}_nconsts"] = count + len(constants)
    return equation.replace(invars=[*operands, *left], params=settings)


def _lift_checkpoint(equation: Equation, lift_inner: LiftInner) -> Equation:
    jaxpr, constants = lift_inner(core.ClosedJaxpr(equation.params["jaxpr"], []))
    settings = equation.params | {
        "jaxpr": jaxpr,
        "prevent_cse": bool(equation.params["prevent_cse"]),
    }
    return equation.replace(invars=[*constants, *equation.invars], params=settings)


def _lift_scan(equation: Equation, lift_inner: LiftInner) -> Equation:
    """JAX's versions lay a scan's settings out in different ways, so it is made anew."""
    body, constants = lift_inner(equation.params["jaxpr"])
    operands = [*constants, *equation.invars]
    settings = {name: equation.params[name] for name in ("length", "reverse", "unroll")}

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        """How many lack the extra axis of the steps, and so are constants or are carried."""
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outer, inner, strict=True))

    carried, end = unstacked(equation.outvars, body.outvars), unstacked(operands, body.invars)

    def scan(*inputs: Array) -> object:
        def one(carry: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
            results = jax.core.eval_jaxpr(body, [], *inputs[: end - carried], *carry, *row)
            return results[:carried], results[carried:]

        return jax.lax.scan(one, list(inputs[end - carried : end]), list(inputs[end:]), **settings)

    return as_equation(scan, operands, equation.outvars)


def _lift_custom_call(equation: Equation, lift_inner: LiftInner) -> Equation:
    """Only the value's constants come out. Those of the rule do when a derivative is traced."""
    if has_library_rule(equation):
        return equation
    jaxpr, constants = lift_inner(equation.params["call_jaxpr"])
    settings = equation.params | {
        "call_jaxpr": core.ClosedJaxpr(jaxpr, []),
        "num_consts": equation.params["num_consts"] + len(constants),
    }
    return equation.replace(invars=[*constants, *equation.invars], params=settings)


_WITH_PROGRAMS = {
    "cond": _lift_cond,
    "custom_jvp_call": _lift_custom_call,
    "custom_vjp_call": _lift_custom_call,
    "while": _lift_while,
    "remat2": _lift_checkpoint,
    "scan": _lift_scan,
}


def _is_float(kind: Any) -> bool:
    return bool(jnp.issubdtype(kind.dtype, jnp.floating))
