"""Calls NumPy, plain Python or torch code once, on numbers that watch what is done with them.

It counts the arithmetic on single numbers, which is slow to compile, and it shows each operation
on arrays to the rule in `broadcasting`.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from gdjax._types import Array, Function, Point
from gdjax.objective.broadcasting import (
    DATA,
    PARAMETERS,
    Origin,
    combine,
    require_no_crossed_indices,
)
from gdjax.objective.state import Reach

_CONVERSIONS = ("array", "asarray", "asanyarray", "ascontiguousarray")


_BLANKS = ("zeros", "empty")


class Tally:
    """Counts operations on single numbers, and ends the call at the `most` that matter."""

    def __init__(self, most: float, reach: Reach) -> None:
        self.operations, self.most = 0, most
        self.needs_floats = False  # whether the user's own code passed x to the math module
        self._users = set(map(id, reach.namespaces)) if "math" in reach.libraries else set()

    def note_float(self, callers_globals: object) -> None:
        self.needs_floats |= id(callers_globals) in self._users
        if self.needs_floats and self.most < math.inf:  # it cannot compile, so counting is over
            raise InterruptedError


class _Watched(np.ndarray[Any, Any]):
    """An array that was computed from x."""

    origin: Origin
    tally: Tally
    __array_priority__ = 100.0  # so that X.dot(w), which asks no one, still gives a watched array

    def __array_finalize__(self, parent: object) -> None:
        self.origin = getattr(parent, "origin", PARAMETERS)
        if self.base is None and self.size != getattr(parent, "size", self.size):
            self.origin = self.origin._replace(from_data=self.origin.from_x)
        self.tally = getattr(parent, "tally", None)  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        indices = index if isinstance(index, tuple) else (index,)
        picks = any(isinstance(item, np.ndarray) for item in indices)
        result = self.view(np.ndarray)[index]
        origin = combine(
            "getitem", [(self.shape, self.origin), *[((2,), DATA)] * picks], (*np.shape(result), 0)
        )
        if all(isinstance(item, np.ndarray | range) for item in indices) and len(indices) == 2:
            require_no_crossed_indices(self.shape, self.origin, result.shape)
        return _watched(result, origin, self.tally)

    def __setitem__(self, index: Any, value: Any) -> None:
        operands = [(self.shape, self.origin)]
        self.view(np.ndarray)[index] = _unwatched(value, operands)
        self.origin = combine("setitem", operands, (0,))

    def __float__(self) -> float:
        self.tally.note_float(inspect.currentframe().f_back.f_globals)  # type: ignore[union-attr]
        return float(self.view(np.ndarray))

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **options: object) -> Any:
        name = ufunc.__name__ if method == "__call__" else "sum" if ufunc is np.add else method
        return self._apply(getattr(ufunc, method), name, inputs, options)

    def __array_function__(self, function: Any, _: object, inputs: Any, options: Any) -> Any:
        return self._apply(function, function.__name__, inputs, options)

    def _apply(self, function: Function, name: str, inputs: Sequence[object], options: Any) -> Any:
        operands: list[tuple[tuple[int, ...], Origin]] = []
        plain = [_unwatched(item, operands) for item in inputs]
        result = function(*plain, **{key: _unwatched(item, []) for key, item in options.items()})
        shape = getattr(result, "shape", ())
        self.tally.operations += not shape
        if self.tally.operations > self.tally.most:
            raise InterruptedError
        return _watched(result, combine(name, operands, shape), self.tally)


def _watched(result: object, origin: Origin, tally: Tally) -> object:
    if not isinstance(result, np.ndarray | np.floating):
        return result
    array = np.asarray(result).view(_Watched)
    array.origin, array.tally = origin, tally
    return array


def _unwatched(item: Any, operands: list[tuple[tuple[int, ...], Origin]]) -> object:
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(
            _unwatched(part, operands) for part in item
        )
    if hasattr(item, "shape") and not isinstance(item, type):
        operands.append((item.shape, item.origin if isinstance(item, _Watched) else DATA))
    return item.view(np.ndarray) if isinstance(item, _Watched) else item


class _NumPy:
    """Stands in for `np` during the call, since np.asarray(x) would give an array that is blind."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally

    def __getattr__(self, name: str) -> object:
        found = getattr(np, name)
        if name in _BLANKS:  # it may be filled with predictions later
            return lambda *shape, **options: _watched(found(*shape, **options), DATA, self._tally)
        return functools.partial(self._convert, found) if name in _CONVERSIONS else found

    def _convert(
        self, convert: Function, value: object, *more: object, **options: object
    ) -> object:
        operands: list[tuple[tuple[int, ...], Origin]] = []
        result = convert(_unwatched(value, operands), *more, **options)
        origin = combine("array", operands, (0,))
        return _watched(result, origin, self._tally) if origin.from_x else result


@contextlib.contextmanager
def watching_numpy(x: Point, reach: Reach, tally: Tally) -> Iterator[Point]:
    """Gives a watched copy of x to call the function on."""
    stand_in = _NumPy(tally)
    swaps = {id(np): stand_in} | {
        id(getattr(np, name)): getattr(stand_in, name) for name in _CONVERSIONS
    }
    found = [
        (space, name, space[name])
        for space in reach.namespaces
        for name in reach.words
        if id(space.get(name)) in swaps
    ]
    try:
        for space, name, real in found:
            space[name] = swaps[id(real)]
        yield jax.tree.map(lambda leaf: _watched(np.array(leaf), PARAMETERS, tally), x)
    finally:
        for space, name, real in found:
            space[name] = real


def watching_torch(point: Point) -> contextlib.AbstractContextManager[object]:
    """A context that watches what is computed from the tensors in `point`."""
    import torch

    origins = {id(leaf): (leaf, PARAMETERS) for leaf in jax.tree.leaves(point)}

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc, unused-ignore]
        def __torch_function__(
            self, function: Any, _: object, inputs: Any = (), options: Any = None
        ) -> Array:
            tensors = [item for item in jax.tree.leaves(inputs) if isinstance(item, torch.Tensor)]
            operands = [(tuple(t.shape), origins.get(id(t), (t, DATA))[1]) for t in tensors]
            name = getattr(function, "__name__", "").strip("_")
            if name.endswith("_loss") and len(tensors) > 1:  # it broadcasts, then takes a mean
                table = np.broadcast_shapes(
                    *(t.shape for t in tensors[:2] if t.dtype.is_floating_point)
                )
                combine("sum", [(table, combine("sub", operands[:2], table))], ())
            result = function(*inputs, **(options or {}))
            if name == "getitem" and len(tensors) > 1 and not hasattr(inputs[1], "shape"):
                require_no_crossed_indices(*operands[0], tuple(result.shape))
            for part in result if isinstance(result, tuple | list) else (result,):
                if isinstance(part, torch.Tensor):
                    origins[id(part)] = part, combine(name, operands, tuple(part.shape))
            return result

    return Watch()
