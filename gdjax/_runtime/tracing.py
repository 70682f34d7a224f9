"""Takes a snapshot of a Python function, as it is now, that compiled code can accept as data.

JAX remembers a function by its identity, and so misses a change in a global that it reads.
Here a function is traced afresh on each call, and remembered by what it computes. Its numbers
are taken out of the program, so that changing one compiles nothing.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gdjax._runtime.fingerprint import Fingerprint
from gdjax._runtime.jaxprs import all_equations, holds_users_code, inner_jaxprs, size_of
from gdjax._runtime.lifting import lift_constants
from gdjax._types import Array, Function

# JAX keys its own caches on this value, so a new one makes it trace every function again.
_GENERATION: Any = jax.make_user_context(0)
_generations = itertools.count(1)
CALLBACK_WORK = 1e9  # so much that a program with a callback takes one step in each call
_CUBIC = ("cholesky", "eig", "eigh", "lu", "qr", "svd", "geqrf", "triangular_solve")


def under_transformation() -> bool:
    """Whether the caller runs inside jit, vmap or grad."""
    return bool(_trace_state() != _UNTRANSFORMED)


_trace_state: Function = getattr(core, "get_opaque_trace_state", None) or getattr(  # noqa: B009
    jax.core, "get_opaque_trace_state"
)
with jax.core.eval_context():
    _UNTRANSFORMED = _trace_state()


def new_generation() -> Function:
    """Gives a context in which JAX has forgotten the globals of every jitted function."""
    return functools.partial(_GENERATION, next(_generations))


class Program:
    """A traced function, equal to any other that computes the same from other numbers."""

    def __init__(self, jaxpr: core.Jaxpr, numbers: int, inputs: object, outputs: object) -> None:
        fingerprint = Fingerprint(jaxpr)
        self.jaxpr = jaxpr  # takes its floats one by one, then its arrays, then its inputs
        self.numbers = numbers  # how many floats
        self.inputs: Any = inputs  # pytrees of shapes and dtypes
        self.outputs: Any = outputs
        self.hides_code, self._is_intact = fingerprint.hides_code, fingerprint.is_intact
        self._key = (fingerprint.key, numbers, jax.tree.structure((inputs, outputs)))
        self._hash = hash(self._key)

    @functools.cached_property
    def largest_array(self) -> int:
        """The size of the largest array that it computes, which limits how many to batch."""
        return max([1, *(size_of(v) for e in all_equations(self.jaxpr) for v in e.outvars)])

    @functools.cached_property
    def work(self) -> float:
        """About how many arithmetic operations one call takes."""
        return _work(self.jaxpr)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Program):
            return self is other
        return self._key == other._key and self._is_intact() and other._is_intact()


def _work(jaxpr: core.Jaxpr) -> float:
    total = 0.0
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(inner_jaxprs(equation))
        sizes = [size_of(atom) for atom in (*equation.invars, *equation.outvars)]
        if "callback" in name or "debug" in name:  # Python runs, and must not run ahead
            total += CALLBACK_WORK
        elif inner:
            total += equation.params.get("length", 100 if name == "while" else 1) * sum(
                map(_work, inner)
            )
        elif name in ("dot_general", "conv_general_dilated"):
            total += max(sizes) + math.sqrt(math.prod(sizes)) / 8
        else:
            total += 8 + max(sizes, default=0) ** (1.5 if name in _CUBIC else 1)
    return total


@jax.tree_util.register_pytree_node_class
class Snapshot:
    """A program with the numbers and arrays that it reads. Those are pytree leaves."""

    def __init__(self, program: Program, constants: Sequence[Array]) -> None:
        self.program, self.constants = program, constants

    def __call__(self, *inputs: object) -> Any:
        outputs = self._evaluate(self.program.jaxpr, inputs)
        return jax.tree.unflatten(jax.tree.structure(self.program.outputs), outputs)

    def intermediates(self, variables: Sequence[core.Var], *inputs: object) -> list[Array]:
        """The values that some of the program's own variables take."""
        whole = self.program.jaxpr
        names = whole.debug_info._replace(result_paths=None)
        return self._evaluate(
            core.Jaxpr([], whole.invars, variables, whole.eqns, whole.effects, names), inputs
        )

    def _evaluate(self, jaxpr: core.Jaxpr, inputs: object) -> list[Array]:
        packed, *arrays = self.constants
        floats = [_unpacked(packed, i, jaxpr.invars[i].aval) for i in range(self.program.numbers)]
        return jax.core.eval_jaxpr(jaxpr, [], *floats, *arrays, *jax.tree.leaves(inputs))  # type: ignore[no-any-return, unused-ignore]

    def same_as(self, other: "Snapshot") -> bool:
        """Whether both the program and its constants are the same."""
        return (self.program.hides_code or self.program == other.program) and (
            len(self.constants) == len(other.constants)
            and all(map(_same_contents, self.constants, other.constants))
        )

    def tree_flatten(self) -> tuple[Sequence[Array], Program]:
        return self.constants, self.program

    @classmethod
    def tree_unflatten(cls, program: Program, constants: Sequence[Array]) -> "Snapshot":
        return cls(program, constants)


def _unpacked(packed: Array, index: int, kind: Any) -> Array:
    return jax.lax.index_in_dim(packed, index, keepdims=False).astype(kind.dtype)


def address(array: Array) -> object:
    """Equal for two views of the very same numbers."""
    if not isinstance(array, np.ndarray):
        return id(array)
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _same_contents(array: Array, other: Array) -> bool:
    if address(array) == address(other) or isinstance(array, jax.core.Tracer):
        return True
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array, other = jax.random.key_data(array), jax.random.key_data(other)
    return np.asarray(array).tobytes() == np.asarray(other).tobytes()


def trace(function: Function, *examples: object) -> tuple[core.ClosedJaxpr, object]:
    """JAX's record of `function(*examples)`, with today's globals, and the shapes of its result."""

    failures: list[Exception] = []

    def attempt(*inputs: object) -> object:
        try:
            return function(*inputs)
        except Exception as error:  # JAX would spend longer on its traceback than on the trace
            failures.append(error)
            return None

    def once() -> tuple[core.ClosedJaxpr, object]:
        traced = jax.make_jaxpr(lambda *inputs: attempt(*inputs), return_shape=True)(*examples)
        if failures:
            raise failures.pop()
        return traced

    closed, outputs = once()
    if not holds_users_code(closed.jaxpr):
        return closed, outputs
    with new_generation()():  # it is slower, so it is kept for traces that can be stale
        return once()


def as_snapshot(closed: core.ClosedJaxpr, outputs: object, examples: object) -> Snapshot:
    jaxpr, floats, arrays = lift_constants(closed)
    inputs = jax.tree.unflatten(jax.tree.structure(examples), closed.in_avals)
    packed = np.array(floats, jax.dtypes.canonicalize_dtype(float))
    return Snapshot(Program(jaxpr, len(floats), inputs, outputs), [packed, *arrays])


def snapshot(function: Function, *examples: object) -> Snapshot:
    """Traces `function(*examples)`. The result takes inputs shaped like `examples`."""
    return as_snapshot(*trace(function, *examples), examples)


@contextlib.contextmanager
def highest_precision() -> Iterator[None]:
    """Keeps a GPU from rounding matrix products to TF32. A CPU never does."""
    on_cpu = jax.default_backend() == "cpu"
    with contextlib.nullcontext() if on_cpu else jax.default_matmul_precision("highest"):
        yield
