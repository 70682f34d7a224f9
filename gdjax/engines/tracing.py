"""Takes a snapshot of a Python function, as it is now, that compiled code can accept as data.

JAX remembers a function by its identity, and so misses a change in a global that it reads.
Here a function is traced afresh on each call, and remembered by what it computes.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from gdjax.engines.fingerprint import Fingerprint
from gdjax.engines.slips import (
    OutOfRangeError,
    explained,
    require_indices_in_range,
    require_no_references,
)
from gdjax.inputs import Function, is_pure

with jax.core.eval_context():
    _UNTRANSFORMED = core.get_opaque_trace_state()


def under_transformation() -> bool:
    """Whether the caller runs inside jit, vmap or grad."""
    return bool(core.get_opaque_trace_state() != _UNTRANSFORMED)


class Program:
    """A traced function, equal to any other that computes the same."""

    def __init__(self, jaxpr: core.Jaxpr, inputs: Any, outputs: Any) -> None:
        fingerprint = Fingerprint(jaxpr)
        self.jaxpr = jaxpr
        self.inputs, self.outputs = inputs, outputs  # pytrees of shapes and dtypes
        self.hides_code, self._is_intact = fingerprint.hides_code, fingerprint.is_intact
        self._key = (fingerprint.key, jax.tree.structure((inputs, outputs)))
        self._hash = hash(self._key)

    @functools.cached_property
    def largest_array(self) -> int:
        """The size of the largest array that it computes, which limits how many to batch."""
        results = [v for equation in self.equations() for v in equation.outvars]
        return max([1, *(getattr(variable.aval, "size", 1) for variable in results)])

    def equations(self) -> Iterator[Any]:
        """Every operation, those of nested programs included."""
        waiting = [self.jaxpr]
        while waiting:
            jaxpr = waiting.pop()
            waiting.extend(core.subjaxprs(jaxpr))
            yield from jaxpr.eqns

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Program):
            return self is other
        return self._key == other._key and self._is_intact() and other._is_intact()


@jax.tree_util.register_pytree_node_class
class Snapshot:
    """A program with the arrays that it reads. Those are pytree leaves, never baked in."""

    def __init__(self, program: Program, arrays: Sequence[Any]) -> None:
        self.program, self.arrays = program, arrays

    def __call__(self, *inputs: Any) -> Any:
        program = self.program
        outputs = jax.core.eval_jaxpr(program.jaxpr, [], *self.arrays, *jax.tree.leaves(inputs))
        return jax.tree.unflatten(jax.tree.structure(program.outputs), outputs)

    def tree_flatten(self) -> tuple[Sequence[Any], Program]:
        return self.arrays, self.program

    @classmethod
    def tree_unflatten(cls, program: Program, arrays: Sequence[Any]) -> "Snapshot":
        return cls(program, arrays)


def snapshot(function: Function, *examples: Any, args: tuple[Any, ...] = ()) -> Snapshot:
    """Traces `function(*examples, *args)`. The result takes inputs shaped like `examples`."""
    try:
        if args:
            try:
                return _trace_with_args(function, examples, args)
            except OutOfRangeError:
                raise
            except (TypeError, IndexError, AttributeError, ValueError):
                pass  # it needs its args as they are: for a range(n), an if, or a NumPy call
        return _trace(function, examples, args, [])
    except (TypeError, ValueError, IndexError) as error:
        if better := explained(error):
            raise better from None
        raise


def _trace_with_args(function: Function, examples: Any, args: tuple[Any, ...]) -> Snapshot:
    """Makes inputs of the numbers in `args`, except where that would change what they mean."""
    leaves = jax.tree.leaves(args)
    positions = [i for i, leaf in enumerate(leaves) if _is_numeric(leaf)]
    traced = _trace(function, examples, args, positions)
    jaxpr = traced.program.jaxpr
    constants = len(traced.arrays) - len(positions)
    inputs = zip(positions, jaxpr.invars[constants:], strict=False)
    safe = [i for i, variable in inputs if _is_safe_to_trace(leaves[i], variable, jaxpr)]
    return traced if safe == positions else _trace(function, examples, args, safe)


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, jax.Array) or type(leaf) in (int, float)


def _is_safe_to_trace(leaf: Any, variable: Any, jaxpr: core.Jaxpr) -> bool:
    """A traced int follows other rules than Python's (10**-n), so it may only become a float."""
    if type(leaf) not in (int, float):
        return True
    uses = [equation for equation in jaxpr.eqns if any(v is variable for v in equation.invars)]
    return bool(uses) and (type(leaf) is float or all(map(_makes_a_float, uses)))


def _makes_a_float(equation: Any) -> bool:
    is_cast = equation.primitive.name == "convert_element_type"
    return is_cast and bool(equation.params["new_dtype"].kind == "f")


def _trace(function: Function, examples: Any, args: Any, positions: list[int]) -> Snapshot:
    leaves, structure = jax.tree.flatten(args)
    arrays = [leaves[i] for i in positions]

    def fresh(arrays: list[Any], inputs: tuple[Any, ...]) -> Any:
        traced = dict(zip(positions, arrays, strict=True))
        filled = [traced.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*inputs, *jax.tree.unflatten(structure, filled))

    closed, outputs = jax.make_jaxpr(fresh, return_shape=True)(arrays, examples)
    inputs = jax.tree.unflatten(jax.tree.structure(examples), closed.in_avals[len(arrays) :])
    # Constants become plain inputs, so that a cached program keeps no data alive.
    old = closed.jaxpr
    names = old.debug_info._replace(arg_names=None)
    jaxpr = core.Jaxpr([], [*old.constvars, *old.invars], old.outvars, old.eqns, old.effects, names)
    program = Program(jaxpr, inputs, outputs)
    require_no_references(closed.consts)
    require_indices_in_range(program.equations())
    return Snapshot(program, [*closed.consts, *arrays])


def snapshot_of(adapter: Function, f: Function, x: Any, args: tuple[Any, ...]) -> Snapshot:
    """A snapshot of `adapter(f, x, *args)`. The kit's own functions need no second trace."""
    if not args and is_pure(f) and not under_transformation():
        leaves, structure = jax.tree.flatten(x)
        return _pure_snapshot(adapter, f, structure, tuple((a.shape, a.dtype) for a in leaves))
    return snapshot(functools.partial(adapter, f), x, args=args)


@functools.lru_cache(maxsize=64)
def _pure_snapshot(adapter: Function, f: Function, structure: Any, types: Any) -> Snapshot:
    x = structure.unflatten([jax.ShapeDtypeStruct(*leaf) for leaf in types])
    return snapshot(functools.partial(adapter, f), x)
