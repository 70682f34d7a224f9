"""Rewrites a small program as arithmetic on single numbers, which XLA compiles to one loop.

Mapped over cells, a program on arrays makes a pass through memory for each slice and each sum.
Unrolled, a cell's numbers stay in registers, and one vector instruction serves several cells.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gdjax.inputs import Array, Function
from gdjax.lesson import ROUNDING

Numbers: TypeAlias = Any  # a NumPy array of objects, each a traced scalar

_ELEMENTWISE = """abs acos add add_any and asin atan atan2 cbrt convert_element_type copy cos cosh
    div eq erf exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p log2 logistic lt max
    min mul ne neg not one_minus_square or pow rsqrt select_n sign sin sinh sqrt square
    stop_gradient sub tan tanh""".split()  # noqa: SIM905
_LARGEST_ARRAY = 256
MINUS_ZERO = -0.0  # must be an input of the compiled program, so that the compiler cannot see it
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def _broadcast(a: Numbers, shape: Any, broadcast_dimensions: Any, **_: Any) -> Numbers:
    sizes = dict(zip(broadcast_dimensions, a.shape, strict=True))
    a = a.transpose(np.argsort(broadcast_dimensions))
    return np.broadcast_to(a.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(a: Numbers, new_sizes: Any, dimensions: Any, **_: Any) -> Numbers:
    return a.transpose(dimensions or range(a.ndim)).reshape(new_sizes)


def _slice(a: Numbers, start_indices: Any, limit_indices: Any, strides: Any) -> Numbers:
    return a[*map(slice, start_indices, limit_indices, strides or [1] * a.ndim), ...]


def _pad(a: Numbers, filler: Numbers, padding_config: Any) -> Numbers:
    for axis, (before, after, between) in enumerate(padding_config):
        size = a.shape[axis]
        places = np.arange(before + size + between * (size - 1) + after) - before
        index, gap = np.divmod(places, between + 1)
        index[(gap > 0) | (index < 0) | (index > size)] = size
        a = np.insert(a, size, filler, axis).take(index, axis)
    return a


def _reduce(combine: Function, a: Numbers, axes: Any, **_: Any) -> Numbers:
    """In pairs, so that one operation need not wait for all those before it."""
    a = np.moveaxis(a, axes, range(len(axes)))
    terms = a.reshape(-1, *a.shape[len(axes) :])
    while half := len(terms) // 2:
        pairs = _each(combine, terms[:half], terms[half : 2 * half])
        terms = np.concatenate([pairs, terms[2 * half :]])
    return terms.squeeze(0)


def _dot(a: Numbers, b: Numbers, dimension_numbers: Any, **_: Any) -> Numbers:
    summed_a, summed_b = dimension_numbers[0]
    axes = range(len(summed_a))
    a, b = np.moveaxis(a, summed_a, axes), np.moveaxis(b, summed_b, axes)
    left = a[..., *[None] * (b.ndim - len(axes))]
    right = np.expand_dims(b, tuple(range(len(axes), a.ndim)))
    return _reduce(jax.lax.add, _each(jax.lax.mul, left, right), axes)


_ARITHMETIC: dict[str, Function] = {
    "dot_general": _dot,
    "reduce_max": functools.partial(_reduce, jax.lax.max),
    "reduce_min": functools.partial(_reduce, jax.lax.min),
    "reduce_sum": functools.partial(_reduce, jax.lax.add),
}
_MOVES: dict[str, Function] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "pad": _pad,
    "reshape": _reshape,
    "rev": lambda a, dimensions: np.flip(a, dimensions) if a.ndim else a,
    "slice": _slice,
    "split": lambda a, sizes, axis: np.split(a, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "unstack": lambda a, axis: [part.squeeze(axis) for part in np.split(a, a.shape[axis], axis)],
}


def count_operations(jaxpr: core.Jaxpr) -> float:
    """How many scalar operations a program unrolls to: infinitely many if it cannot."""
    return sum(map(_operations, jaxpr.eqns))


def _operations(equation: Any) -> float:
    name, params = equation.primitive.name, equation.params
    arrays = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    if not all(0 < getattr(array, "size", 0) <= _LARGEST_ARRAY for array in arrays):
        return math.inf
    if name in _CALLS:
        return count_operations(params[_CALLS[name]].jaxpr)
    if name == "dot_general":
        (summed, _), (batched, _) = params["dimension_numbers"]
        if batched or len({a.dtype for a in arrays}) > 1 or arrays[0].dtype == bool:
            return math.inf
        return float(2 * arrays[2].size * math.prod(arrays[0].shape[axis] for axis in summed))
    if name in _MOVES:
        return 0.0
    known = name in _ELEMENTWISE or name in _ARITHMETIC
    return float(max(array.size for array in arrays)) if known else math.inf


def run_unrolled(program: core.ClosedJaxpr, minus_zero: Array, scalars: list[Array]) -> list[Array]:
    """From all the numbers of the inputs, in order, to all those of the outputs."""
    unread = iter(scalars)
    inputs = [_numbers(itertools.islice(unread, a.size), a.shape) for a in program.in_avals]
    return [scalar for output in _evaluate(program, inputs, minus_zero) for scalar in output.flat]


def _each(function: Function, *operands: Numbers) -> Numbers:
    together = np.broadcast(*operands)
    return _numbers(itertools.starmap(function, together), together.shape)


def _numbers(scalars: Iterable[Array], shape: tuple[int, ...]) -> Numbers:
    return np.fromiter(scalars, object).reshape(shape)


def _constant(value: Any, aval: Any) -> Numbers:
    array = jnp.asarray(value, aval.dtype)
    return _numbers(array.ravel() if aval.shape else [array], aval.shape)


def _only_rounds(equation: Any) -> bool:
    """The derivative of `rounded` keeps its name, but has more inputs or outputs."""
    types = [atom.aval.dtype for atom in (*equation.invars, *equation.outvars)]
    return equation.params.get("name") == ROUNDING and types == [types[0]] * 2


def _evaluate(program: core.ClosedJaxpr, inputs: list[Numbers], minus_zero: Array) -> list[Numbers]:
    jaxpr = program.jaxpr
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for variable, value in zip(jaxpr.constvars, program.consts, strict=True):
        known[variable] = _constant(value, variable.aval)

    def read(atom: Any) -> Numbers:
        return _constant(atom.val, atom.aval) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        primitive, params = equation.primitive, equation.params
        operands = list(map(read, equation.invars))
        if _only_rounds(equation):
            # A product fused with + (−0.0) is that product, rounded, at no extra instruction.
            zero = _constant(minus_zero, equation.outvars[0].aval.update(shape=()))
            results = [_each(jax.lax.add, *operands, zero)]
        elif primitive.name in _CALLS:
            results = _evaluate(params[_CALLS[primitive.name]], operands, minus_zero)
        elif primitive.name in _ELEMENTWISE:
            results = _each(functools.partial(primitive.bind, **params), *operands)
        else:
            results = (_MOVES | _ARITHMETIC)[primitive.name](*operands, **params)
        outputs = results if primitive.multiple_results else [results]
        known.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def in_one_loop(tree: Any) -> Any:
    """The same tree, with its vectors computed together, so that they share their common terms.

    On a CPU, XLA gives each result a loop of its own, except for the results of one reduction.
    This reduction is an OR of each number's bits with themselves.
    """

    def either(a: Array, b: Array) -> Array:
        bits = bool if a.dtype == bool else f"u{a.dtype.itemsize}"
        return (a.view(bits) | b.view(bits)).view(a.dtype)

    def joins(leaf: Array) -> bool:  # a reduction cannot mix floats, so the first leaf's type rules
        return leaf.ndim > 0 and (leaf.dtype == leaves[0].dtype or leaf.dtype.kind in "biu")

    leaves = jax.tree.leaves(tree)
    vectors = list(filter(joins, leaves))
    twice = [jnp.broadcast_to(vector, (2, *vector.shape)) for vector in vectors]
    zeros = [np.zeros((), vector.dtype) for vector in vectors]
    same = iter(jax.lax.reduce(twice, zeros, lambda a, b: list(map(either, a, b)), (0,)))
    return jax.tree.map(lambda leaf: next(same) if joins(leaf) else leaf, tree)
