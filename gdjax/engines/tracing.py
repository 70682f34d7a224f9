"""Takes a snapshot of a Python function, as it is now, that compiled code can accept as data.

JAX remembers a function by its identity, and so misses a change in a global that it reads.
Here a function is traced afresh on each call, and remembered by what it computes.
"""

import functools
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from gdjax.engines.fingerprint import Fingerprint
from gdjax.inputs import Function, is_pure

_NEEDS_NUMBERS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)

with jax.core.eval_context():
    _UNTRANSFORMED = core.get_opaque_trace_state()


def under_transformation() -> bool:
    """Whether the caller runs inside jit, vmap or grad."""
    return bool(core.get_opaque_trace_state() != _UNTRANSFORMED)


class UntraceableError(TypeError):
    """A function does something with its input that JAX cannot follow."""


class Program:
    """A traced function, equal to any other that computes the same."""

    def __init__(self, jaxpr: core.Jaxpr, inputs: Any, outputs: Any, constant_count: int) -> None:
        fingerprint = Fingerprint(jaxpr)
        self.jaxpr, self.constant_count = jaxpr, constant_count
        self.inputs, self.outputs = inputs, outputs  # pytrees of shapes and dtypes
        self.hides_code = fingerprint.hides_code
        self._key = (fingerprint.key, jax.tree.structure((inputs, outputs)), constant_count)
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
        return self is other or (isinstance(other, Program) and self._key == other._key)


@jax.tree_util.register_pytree_node_class
class Snapshot:
    """A program with the arrays that it reads. Those are pytree leaves, never baked in."""

    def __init__(self, program: Program, arrays: Sequence[Any]) -> None:
        self.program, self.arrays = program, arrays

    def __call__(self, *inputs: Any) -> Any:
        program, count = self.program, self.program.constant_count
        outputs = jax.core.eval_jaxpr(
            program.jaxpr, self.arrays[:count], *self.arrays[count:], *jax.tree.leaves(inputs)
        )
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
                return _trace(function, examples, args)
            except (TypeError, IndexError, AttributeError, ValueError):
                pass  # it needs its args as they are: for a range(n), an if, or a NumPy call
        return _trace(lambda *inputs: function(*inputs, *args), examples, ())
    except _NEEDS_NUMBERS as error:
        raise UntraceableError(_explain(error)) from None
    except (TypeError, ValueError) as error:
        if isinstance(error.__cause__, _NEEDS_NUMBERS):  # NumPy wraps it: out[i] = x[i]
            raise UntraceableError(_explain(error.__cause__)) from None
        raise


def _trace(function: Function, examples: tuple[Any, ...], args: tuple[Any, ...]) -> Snapshot:
    leaves, structure = jax.tree.flatten(args)
    positions = [i for i, leaf in enumerate(leaves) if _is_numeric(leaf)]
    arrays = [leaves[i] for i in positions]

    def fresh(arrays: list[Any], inputs: tuple[Any, ...]) -> Any:
        traced = dict(zip(positions, arrays, strict=True))
        filled = [traced.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(*inputs, *jax.tree.unflatten(structure, filled))

    closed, outputs = jax.make_jaxpr(fresh, return_shape=True)(arrays, examples)
    inputs = jax.tree.unflatten(jax.tree.structure(examples), closed.in_avals[len(arrays) :])
    program = Program(closed.jaxpr, inputs, outputs, len(closed.consts))
    return Snapshot(program, [*closed.consts, *arrays])


def _is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, jax.Array | numbers.Real)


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


def _explain(error: BaseException) -> str:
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
