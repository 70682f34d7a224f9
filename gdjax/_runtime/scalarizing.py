"""Rewrites a function of a few numbers so that it works on them one by one, with no arrays.

Under `vmap`, a point of two numbers becomes a table of two columns, and the compiler slices, pads
and sums its rows slowly. Taken apart, each number becomes one long row, which is many times faster.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from gdjax._runtime.jaxprs import all_equations, size_of
from gdjax._runtime.sines import sine
from gdjax._types import Array, Function, Vector

MOST_NUMBERS = 32  # in an array that is taken apart

_ELEMENTWISE = frozenset(
    """abs acos add add_any and asin atan atan2 ceil clamp convert_element_type cos cosh div eq erf
    exp expm1 floor ge gt integer_pow is_finite le log log1p logistic lt max min mul ne neg not or
    pow rem round rsqrt select_n sign sin sinh sqrt square stop_gradient sub tan tanh""".split()
)
_REDUCTIONS: dict[str, Function] = {
    "reduce_sum": jax.lax.add,
    "reduce_prod": jax.lax.mul,
    "reduce_max": jax.lax.max,
    "reduce_min": jax.lax.min,
}
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scalars:
    """An array that has been taken apart."""

    items: list[Array]
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, array: Array) -> "Scalars":
        return cls(list(jnp.ravel(array)) if jnp.ndim(array) else [array], jnp.shape(array))

    def whole(self) -> Array:
        return jnp.stack(self.items).reshape(self.shape) if self.shape else self.items[0]

    def at(self, places: Vector) -> "Scalars":
        return Scalars([self.items[i] for i in places.flat], places.shape)

    @property
    def places(self) -> Vector:
        return np.arange(len(self.items)).reshape(self.shape)


def _is_apart(value: object) -> bool:
    return isinstance(value, Scalars)


def _apart(value: Any) -> Scalars:
    return value if isinstance(value, Scalars) else Scalars.of(value)


def _apart_unless_empty(value: Any) -> Any:
    return _apart(value) if _is_apart(value) or jnp.size(value) else value


def taken_apart(tree: object) -> Any:
    return jax.tree.map(_apart_unless_empty, tree, is_leaf=_is_apart)


def count_operations(jaxpr: core.Jaxpr) -> float:
    """About how many operations the program has, once it is written out for each number."""

    def count(equation: core.JaxprEqn) -> float:
        sizes = [size_of(atom) for atom in (*equation.invars, *equation.outvars)]
        is_product = equation.primitive.name == "dot_general"
        return 2 * math.sqrt(math.prod(sizes)) if is_product else max(sizes, default=0)

    return sum(map(count, all_equations(jaxpr)))


def put_together(tree: object) -> Any:
    return jax.tree.map(lambda a: a.whole() if _is_apart(a) else a, tree, is_leaf=_is_apart)


def call_on_scalars(function: Function, *inputs: object) -> Any:
    """`function(*inputs)`, where arrays go in and come out as `Scalars`."""
    shapes = jax.eval_shape(put_together, inputs)
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(*shapes)
    results = _evaluate(closed.jaxpr, closed.consts, jax.tree.leaves(inputs, is_leaf=_is_apart))
    return jax.tree.unflatten(jax.tree.structure(outputs), map(_apart_unless_empty, results))


def _evaluate(jaxpr: core.Jaxpr, constants: Sequence[Array], inputs: Sequence[Any]) -> list[Any]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [
            np.asarray(a.val, cast(Any, a.aval).dtype) if isinstance(a, core.Literal) else values[a]
            for a in atoms
        ]

    for equation in jaxpr.eqns:
        operands, results = read(equation.invars), None
        sizes = [size_of(atom) for atom in (*equation.invars, *equation.outvars)]
        if equation.primitive.name in _CALLS:
            program = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _evaluate(program.jaxpr, program.consts, operands)
        elif any(map(_is_apart, operands)) and 0 < min(sizes) <= max(sizes) <= MOST_NUMBERS:
            results = _on_scalars(equation, list(map(_apart, operands)))
        if results is None:  # any other operation, such as a sort or a loop, takes whole arrays
            results = _on_arrays(equation, put_together(operands), jaxpr)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _on_arrays(equation: core.JaxprEqn, operands: list[Array], within: core.Jaxpr) -> list[Array]:
    inputs, outputs = (
        [core.Var(atom.aval) for atom in atoms] for atoms in (equation.invars, equation.outvars)
    )
    names = within.debug_info._replace(arg_names=None, result_paths=None)
    alone = equation.replace(invars=[*inputs], outvars=outputs)
    jaxpr = core.Jaxpr([], inputs, outputs, [alone], equation.effects, names)
    return list(jax.core.eval_jaxpr(jaxpr, [], *operands))


def _on_scalars(equation: core.JaxprEqn, operands: list[Scalars]) -> list[Scalars] | None:
    name, settings, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    shape, dtype = result.shape, result.dtype  # type: ignore[attr-defined]
    if name in _ELEMENTWISE:
        operation = functools.partial(equation.primitive.bind, **settings)
        columns = (part.at(np.broadcast_to(part.places, shape)).items for part in operands)
        if name not in ("sin", "cos"):
            return [Scalars(list(map(operation, *columns)), shape)]
        if dtype == np.float64:
            operation = functools.partial(sine, quarter_turns=int(name == "cos"))
        return [Scalars(list(map(_computed_once, map(operation, *columns))), shape)]
    # Sums of 16-bit floats are left to the compiler, which keeps more digits along the way.
    can_sum = dtype.itemsize >= 4 and all(atom.aval.dtype == dtype for atom in equation.invars)  # type: ignore[attr-defined]
    if name in _REDUCTIONS and can_sum:
        return [_reduced(_REDUCTIONS[name], operands[0], settings["axes"])]
    if name == "dot_general" and can_sum:
        return [_dot(*operands, *settings["dimension_numbers"])]
    starts = np.cumsum([0, *(len(part.items) for part in operands)])
    places = [part.places + start for part, start in zip(operands, starts, strict=False)]
    if (moved := _moved(name, places, shape, settings)) is None:
        return None
    everything = Scalars([item for part in operands for item in part.items], ())
    return [everything.at(np.asarray(part)) for part in moved]


def _moved(
    name: str, places: list[Vector], shape: tuple[int, ...], settings: dict[str, Any]
) -> Sequence[Vector] | None:
    """Where an operation that only moves numbers about puts them."""
    first = places[0]
    match name:
        case "squeeze" | "reshape" if name == "squeeze" or settings["dimensions"] is None:
            return [first.reshape(shape)]
        case "broadcast_in_dim":
            added = [i for i in range(len(shape)) if i not in settings["broadcast_dimensions"]]
            return [np.broadcast_to(np.expand_dims(first, added), shape)]
        case "transpose":
            return [first.transpose(settings["permutation"])]
        case "rev":
            return [np.flip(first, settings["dimensions"])]
        case "slice":
            strides = settings["strides"] or (1,) * first.ndim
            ends = settings["start_indices"], settings["limit_indices"]
            return [first[tuple(map(slice, *ends, strides))]]
        case "pad" if np.min(settings["padding_config"], initial=0) >= 0:
            padded, edges = (
                np.full(shape, places[1]),
                zip(shape, settings["padding_config"], strict=True),
            )
            padded[tuple(slice(low, size - high, gap + 1) for size, (low, high, gap) in edges)] = (
                first
            )
            return [padded]
        case "concatenate":
            return [np.concatenate(places, settings["dimension"])]
        case "split":
            return np.split(first, np.cumsum(settings["sizes"])[:-1], settings["axis"])
        case "stack":
            return [np.stack(places, settings["axis"])]
        case "unstack":
            return list(np.moveaxis(first, settings["axis"], 0))
    return None


def _reduced(combine: Function, array: Scalars, axes: Sequence[int]) -> Scalars:
    places = np.moveaxis(array.places, axes, range(-len(axes), 0))
    shape = places.shape[: places.ndim - len(axes)]
    groups = (array.at(places[index]).items for index in np.ndindex(shape))
    return Scalars([functools.reduce(combine, group) for group in groups], shape)


def _dot(left: Scalars, right: Scalars, summed: Any, batched: Any) -> Scalars:
    """Lines both up as (batch, left's own axes, right's own axes, summed), and sums products."""
    ordered = []
    for part, last, first in zip((left, right), summed, batched, strict=True):
        own = [axis for axis in range(len(part.shape)) if axis not in (*first, *last)]
        ordered.append(part.places.transpose(*first, *own, *last))
    (a, b), batch, sums = ordered, len(batched[0]), len(summed[0])
    a_end, b_own = a.ndim - sums, b.ndim - batch - sums
    a, b = np.broadcast_arrays(
        np.expand_dims(a, tuple(range(a_end, a_end + b_own))),
        np.expand_dims(b, tuple(range(batch, a_end))),
    )
    products = Scalars(list(map(jax.lax.mul, left.at(a).items, right.at(b).items)), a.shape)
    return _reduced(jax.lax.add, products, range(a.ndim - sums, a.ndim))


def _computed_once(value: Array) -> Array:
    """Divides by 1, since the compiler repeats a sine at each use, but never repeats a division."""
    return jax.lax.div(value, jax.lax.select(jax.lax.eq(value, value), jnp.ones_like(value), value))
