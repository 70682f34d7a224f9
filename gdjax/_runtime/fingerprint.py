"""Reduces a traced program to a key that is equal only for programs that compute the same."""

import enum
import hashlib
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from gdjax._runtime.jaxprs import has_library_rule, source_of, without_constants

_PLAIN = (type(None), bool, int, str, np.dtype, enum.Enum, type, frozenset)
_PLACEMENTS = ("Sharding", "Mesh", "UnspecifiedValue")
_CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")


class Fingerprint:
    """Constants of the outermost program are left out: they are passed when it runs.

    The key covers what the program computes, not its derivative. `hides_code` says that Python
    code, such as a custom derivative rule, hangs off the program where the key cannot see it.
    """

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self.hides_code = False
        self._inner_constants: list[tuple[Any, Hashable]] = []
        self.key = self._program(jaxpr)

    def is_intact(self) -> bool:
        """A nested program points at the user's own arrays, which may have changed since."""
        return all(_contents(array) == contents for array, contents in self._inner_constants)

    def _program(self, jaxpr: core.Jaxpr) -> Hashable:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers = {variable: i for i, variable in enumerate(inputs)}

        def name(atom: Any) -> Hashable:
            if isinstance(atom, core.Literal):
                return atom.aval, _contents(atom.val)
            return numbers[atom]

        lines: list[Hashable] = [tuple(variable.aval for variable in inputs)]
        for equation in jaxpr.eqns:
            settings = equation.params
            if equation.primitive.name in _CUSTOM_CALLS:
                # JAX's own rules, such as relu's, never change, so their name stands for them.
                inner = settings["call_jaxpr"]
                self.hides_code |= not has_library_rule(equation)
                settings = {"call_jaxpr": inner, "rule": source_of(inner)}
            operands = tuple(map(name, equation.invars))
            lines.append((equation.primitive, equation.ctx, operands, self._setting(settings)))
            for variable in equation.outvars:
                numbers[variable] = len(numbers)
        return *lines, tuple(map(name, jaxpr.outvars))

    def _setting(self, value: Any) -> Any:
        if isinstance(value, _PLAIN) or type(value).__name__.endswith(_PLACEMENTS):
            return type(value), value
        if isinstance(value, dict):
            return tuple((name, self._setting(item)) for name, item in value.items())
        if isinstance(value, tuple | list):
            return tuple(map(self._setting, value))
        if isinstance(value, core.ClosedJaxpr) and value.consts:
            contents = tuple(map(_contents, value.consts))
            self._inner_constants += zip(value.consts, contents, strict=True)
            return self._program(value.jaxpr), contents
        if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            return self._program(without_constants(value))
        if isinstance(value, float | np.generic | np.ndarray | jax.Array):
            return _contents(value)
        self.hides_code = True
        try:
            hash(value)
        except TypeError:
            return object()  # equal to nothing: when in doubt, compile
        return type(value), value


def _contents(value: Any) -> Hashable:
    """The bits of a constant, which tell 0.0 from -0.0 and notice a change made in place."""
    if isinstance(value, jax.core.Tracer):
        return object()
    if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, _contents(jax.random.key_data(value))
    array = np.asarray(value)
    bits = array.tobytes()
    return array.dtype, array.shape, bits if len(bits) < 64 else hashlib.sha256(bits).digest()
