"""Stores a run's history on the host as it arrives, and thins the path to fit."""

from typing import Any

import jax
import numpy as np

from gdjax.engines.run import Run, make_run
from gdjax.inputs import Array, Point, require_room, unflatten

PATH_BYTES = 256 * 2**20


def path_capacity(point_bytes: int, steps: int, every: int | None) -> int:
    """How many points to make room for. Refuses a history that cannot be stored."""
    require_room(16 * steps, "a value and a gradient norm for each step", "Take fewer steps.")
    point_bytes += 8  # its step number
    if every is None:
        return min(steps + 2, max(3, PATH_BYTES // point_bytes))
    capacity = steps // every + 2
    require_room(capacity * point_bytes, "the path", "Raise `every`, or leave it out.")
    return capacity


class History:
    """Keeps every `every`-th point. When the room runs out, it drops every other one."""

    def __init__(self, x: Point, steps: int, every: int | None, value_dtype: Any) -> None:
        leaves = jax.tree.leaves(x)
        dtype = jax.numpy.result_type(*leaves) if leaves[1:] else leaves[0].dtype
        self.size = sum([leaf.size for leaf in leaves])
        capacity = path_capacity(self.size * dtype.itemsize, steps, every)
        # Untouched pages cost nothing, so a run that stops early pays only for its own steps.
        self._points = np.empty((capacity, self.size), dtype)
        self._measures = np.empty((2, steps + 1), np.promote_types(value_dtype, dtype))
        self._like, self._kept = x, 0
        self.every, self.count = every or 1, 0

    def add(self, measures: Array, points: Array) -> None:
        """Appends values and gradient norms, and the flat points of the first steps among them."""
        first, self.count = self.count, self.count + measures.shape[1]
        self._measures[:, first : self.count] = measures
        while (self.count - 1) // self.every + 2 > len(self._points):
            self._kept = (self._kept + 1) // 2
            for row in range(1, self._kept, block := max(1, 2**17 // self.size)):
                end = min(row + block, self._kept)  # in blocks, or NumPy would copy half the path
                self._points[row:end] = self._points[2 * row : 2 * end : 2]
            self.every *= 2
        kept = points[-first % self.every :: self.every]
        self._points[self._kept : self._kept + len(kept)] = kept
        self._kept += len(kept)

    def finish(self, last_point: Array, tol: float | None) -> Run:
        last = self.count - 1
        path_steps = np.arange(0, last + self.every, self.every)
        path_steps[-1] = last
        points = self._points[: len(path_steps)]
        points[-1] = last_point
        x, path = unflatten(points[-1].copy(), self._like), unflatten(points, self._like)
        values, norms = self._measures[0, : self.count], self._measures[1, : self.count]
        return make_run(x, path, path_steps, values, norms, tol)
