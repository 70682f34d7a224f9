"""Evaluates an objective at many points near one: in batches if it traces, else one by one."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdjax._runtime.compiling import bind_compiled
from gdjax._runtime.devices import on_device
from gdjax._runtime.tracing import Snapshot
from gdjax._types import Array, Vector
from gdjax.objective import Objective
from gdjax.points import flatten, leaf_slices, unflatten

Gradient = Callable[[Vector], Vector]  # from a flat point to its flat gradient
_BATCH_ELEMENTS = 2**18


class Lines(NamedTuple):
    """Straight lines through the flat point x: along coordinate axes, or along one direction."""

    x: Vector
    axes: Vector  # one index for each line; [-1] stands for the direction
    direction: Vector | None = None

    @classmethod
    def towards(cls, x: Vector, direction: Vector) -> "Lines":
        return cls(x, np.array([-1]), direction)

    def only(self, chosen: Vector | list[int]) -> "Lines":
        return self._replace(axes=self.axes[chosen])

    def moved(self, axis: int, offset: float) -> Vector:
        """The point at this offset on the line of `axis`."""
        if self.direction is not None:
            return self.x + offset * self.direction
        point = self.x.copy()
        point[axis] += offset
        return point

    def along(self, gradient: Vector) -> Vector:
        """The slopes that a flat gradient claims."""
        if self.direction is None:
            return gradient[self.axes]
        return np.array([np.where(self.direction == 0, 0, gradient) @ self.direction])


class Probe:
    """The values of an objective along lines. They come back in float64, whatever f works in."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.like, self.eps = objective, objective.x, objective.eps
        slices = leaf_slices(self.like).items()
        self.leaves = {name: part for name, part in slices if part.stop > part.start}
        self._batch: Callable[..., Array] | None = None
        if objective.traced is not None:
            f = objective.traced.value
            largest = max(f.program.largest_array, objective.size)
            self._batch = bind_compiled(_values_on_lines, f)
            self._width = int(np.clip(_BATCH_ELEMENTS // largest, 1, 256))

    def representable(self, x: Vector) -> Vector:
        """The nearest point that f's own precision can hold."""
        return np.asarray(flatten(unflatten(x, self.like)), float)

    def __call__(self, x: Vector) -> float:
        return float(self.on_lines(Lines(x, np.array([0])), np.zeros((1, 1)))[0, 0])

    def on_lines(self, lines: Lines, offsets: Vector) -> Vector:
        """The values at x + offset · direction. `offsets` has one row for each line."""
        axes = np.repeat(lines.axes, offsets.shape[1])
        if self._batch is not None:
            direction = np.zeros_like(lines.x) if lines.direction is None else lines.direction
            try:
                values = self._in_batches(lines.x, direction, axes, offsets.ravel())
                return values.reshape(offsets.shape)
            except NotImplementedError:  # it cannot be batched, as with some callbacks
                self._batch = None
        points = map(lines.moved, axes, offsets.flat)
        return np.reshape(list(map(self._value, points)), offsets.shape)

    def _value(self, x: Vector) -> float:
        """f has worked at the user's own point, so an error says that x is out of its range."""
        try:
            return self.objective.value(x)
        except (AssertionError, IndexError, RuntimeError):
            return np.nan

    def _in_batches(self, x: Vector, direction: Vector, axes: Vector, offsets: Vector) -> Vector:
        assert self._batch is not None
        line, count = on_device((x, direction)), -(-axes.size // self._width)
        padded = [np.resize(a, (count, self._width)) for a in (axes, offsets)]
        batches = [self._batch(*line, *batch) for batch in zip(*padded, strict=True)]
        return np.concatenate([np.asarray(batch) for batch in batches])[: axes.size].astype(float)


def _values_on_lines(f: Snapshot, x: Array, direction: Array, axes: Array, offsets: Array) -> Array:
    def value(axis: Array, offset: Array) -> Array:
        point = x + offset * jnp.where(jnp.arange(x.size) == axis, 1, direction)
        return f(unflatten(point, f.program.inputs[0]))

    return jax.vmap(value)(axes, offsets)
