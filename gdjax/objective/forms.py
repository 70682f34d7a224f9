"""Hands a point to a user's code in the form that the user gave it: lists, arrays or tensors."""

import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._types import Array, Point, Rows
from gdjax.inputs import is_traced
from gdjax.points import is_tensor, with_fixed_leaves

PYTHON_KINDS = ("list", "tuple", "number")


def _kind_of(given: Any) -> str:
    if isinstance(given, list | tuple):
        inner = _kind_of(given[0]) if given else ""
        return "torch" if inner == "torch" else "list" if isinstance(given, list) else "tuple"
    if is_tensor(given):
        return "torch"
    if isinstance(given, jax.Array):
        return "jax"
    return "number" if type(given) in (int, float) else "numpy"


class Form(NamedTuple):
    original: Point  # the point as it was given, which holds the leaves that stay fixed
    kinds: tuple[str, ...]  # for each leaf: "list", "tuple", "number", "numpy", "jax" or "torch"

    @classmethod
    def of(cls, original: Point, x: Point) -> "Form":
        if isinstance(x, np.ndarray):
            return cls(original, (_kind_of(original),))
        kinds = jax.tree.map(
            lambda leaf, given: None if leaf is None else _kind_of(given),
            x,
            original,
            is_leaf=lambda leaf: leaf is None,
        )
        return cls(original, tuple(jax.tree.leaves(kinds)))

    @property
    def has_lists(self) -> bool:
        return "list" in self.kinds or "tuple" in self.kinds

    def all_as(self, kind: str) -> "Form":
        return self._replace(kinds=(kind,) * len(self.kinds))

    def give_rows(self, rows: Rows) -> Rows:
        """Code that takes tensors as its point takes its data as tensors too."""
        return tuple(_convert(a, "torch", None) for a in rows) if "torch" in self.kinds else rows

    def _leaf(self, leaf: Array, kind: str, lists: "ListWatch | None") -> Point:
        part = _convert(leaf, kind, lists)
        if kind == "torch" and is_tensor(part):  # a gradient that calls autograd needs the flag
            part.requires_grad = any(
                getattr(a, "requires_grad", False) for a in jax.tree.leaves(self.original)
            )
        return part

    def give(self, x: Point, lists: "ListWatch | None" = None) -> Point:
        """A new copy of x in this form, so that the code which gets it cannot change ours."""
        if isinstance(x, np.ndarray):
            is_plain = self.kinds[0] == "list" and lists is None and type(x) is np.ndarray
            return x.tolist() if is_plain else self._leaf(x, self.kinds[0], lists)
        leaves, structure = jax.tree.flatten(x)
        parts = [
            self._leaf(leaf, kind, lists) for leaf, kind in zip(leaves, self.kinds, strict=True)
        ]
        slots = with_fixed_leaves(jax.tree.unflatten(structure, map(_Slot, parts)), self.original)
        point = jax.tree.map(lambda leaf: leaf.part if type(leaf) is _Slot else leaf, slots)
        return _in_order_of(self.original, point)


def _in_order_of(original: Point, point: Point) -> Point:
    """JAX sorts a dict's keys, and code that reads `.values()` expects its own order."""
    if type(point) is dict and isinstance(original, dict):
        return {key: _in_order_of(original[key], point[key]) for key in original}
    if (
        type(point) in (list, tuple)
        and type(original) is type(point)
        and point
        and type(point[0]) is not float
    ):
        return type(point)(map(_in_order_of, original, point))
    return point


@dataclasses.dataclass
class _Slot:
    """Holds a list where JAX would take it for a branch of the pytree."""

    part: Point


def _convert(leaf: Array, kind: str, lists: "ListWatch | None") -> Point:
    if kind == "list" and lists is None and type(leaf) is np.ndarray:
        return leaf.tolist()
    if kind in PYTHON_KINDS:
        container: Callable[[Any], Sequence[Any]] = list if kind != "tuple" else tuple
        return _nested(leaf, container if lists is None else lists.kinds[container])
    if is_traced(leaf):
        return leaf
    if kind == "torch":
        import torch

        return torch.tensor(np.asarray(leaf))
    return jnp.array(leaf) if kind == "jax" else np.array(leaf, subok=True)


def _nested(leaf: Array, container: Callable[[Any], Sequence[Any]]) -> Point:
    if leaf.ndim == 0:
        return float(leaf) if type(leaf) is np.ndarray or isinstance(leaf, np.generic) else leaf
    if type(leaf) is np.ndarray and leaf.ndim == 1:
        return container(leaf.tolist())
    return container([_nested(row, container) for row in leaf])


class ListWatch:
    """Makes lists that tell whether the code which gets them means them as lists or as arrays.

    Nobody repeats a list of parameters, so `2 * v` is array code, and it raises an error here.
    `[1.0] + v` joins two lists, where an array would add, and that is noted in `joined`. In
    code that uses arrays anyway, a sum of two equal parts, such as `v[:2] + v[2:]`, is array code.
    """

    def __init__(self, adds_parts: bool = True) -> None:
        self.joined, self._adds_parts = False, adds_parts
        self.kinds: dict[object, type] = {base: self._watching(base) for base in (list, tuple)}

    def _watching(self, base: Any) -> type:
        def refuse() -> NoReturn:
            raise TypeError("This is arithmetic on an array.")

        def repeat(vector: Any, factor: object) -> object:
            return refuse() if isinstance(factor, numbers.Integral) else NotImplemented

        def join(first: Any, second: Any) -> object:
            if not (isinstance(first, base) and isinstance(second, base)):
                return NotImplemented
            if self._adds_parts and type(first) is type(second) and len(first) == len(second):
                refuse()
            self.joined = True
            return kind([*first, *second])

        def part(vector: Any, index: object) -> object:
            found = base.__getitem__(vector, index)
            return kind(found) if isinstance(index, slice) else found

        def equal(vector: Any, other: object) -> object:
            return refuse() if isinstance(other, numbers.Number) else base.__eq__(vector, other)

        methods = {
            "__mul__": repeat, "__rmul__": repeat, "__imul__": repeat,
            "__add__": join, "__iadd__": join, "__radd__": lambda own, other: join(other, own),
            "__getitem__": part, "__eq__": equal, "__hash__": base.__hash__,
            "__ne__": lambda vector, other: not equal(vector, other),
        }  # fmt: skip
        kind = type(base.__name__, (base,), methods)
        return kind
