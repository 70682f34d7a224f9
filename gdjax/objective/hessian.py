"""Second derivatives of an objective: by JAX or torch where they can, or else by differences."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from gdjax._runtime.compiling import bind_compiled, call
from gdjax._runtime.tracing import highest_precision, snapshot
from gdjax._types import Array, Function, Vector
from gdjax.objective import autodiff
from gdjax.objective.objective import Objective, Traced
from gdjax.points import flatten, unflatten

Product = Callable[[Vector], Vector]  # multiplies each row of its input by the Hessian


def _products(objective: Traced, x: Array, vectors: Array) -> Array:
    # Reverse mode twice, since a custom_vjp has no forward mode. The Hessian is symmetric.
    with highest_precision():
        slopes, pull_back = jax.vjp(lambda x: objective.flat(x)[1:], x)
        return jax.vmap(pull_back)(vectors.astype(slopes.dtype))[0]


def _compiled_products(objective: Traced, x: Vector, width: int) -> Function:
    if not any(part.program.hides_code for part in objective if part is not None):
        return bind_compiled(_products, objective, objective.cpu_options)
    # A custom derivative rule can change while the gradient's program does not, so trace it too.
    vectors = jax.ShapeDtypeStruct((width, x.size), x.dtype)
    products = snapshot(functools.partial(_products, objective), x, vectors)
    return bind_compiled(call, products, objective.cpu_options)


class Hessians:
    """The Hessian of one objective, at any flat point. It is that of the gradient in use."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._exact = objective, objective.traced is not None
        self._steps: tuple[Vector, Vector] | None = None  # where they were found, and their sizes
        self._compiled: dict[int, Callable[..., Array]] = {}

    @property
    def accuracy(self) -> float:
        """The relative error to expect in an entry."""
        eps, source = self._objective.eps, self._objective.source
        return (
            eps
            if self._exact or source == "torch"
            else eps ** (0.5 if source == "differences" else 0.6)
        )

    def dense(self, x: Vector, checked: bool = False) -> Vector:
        """If `checked`, an entry that grows with the step of the differences is 0, as for x⁴."""
        matrix = self.at(x)(np.eye(x.size))
        with np.errstate(all="ignore"):
            if checked and not self._exact and self._objective.source != "torch":
                again = self._by_differences(x, np.eye(x.size), stretch=2)
                matrix = np.where(abs(again - matrix) > 2 * abs(matrix), 0, matrix)
            return np.asarray((matrix + matrix.T) / 2)

    def at(self, x: Vector) -> Product:
        objective = self._objective
        x = x.astype(objective.start.dtype)
        if objective.source == "torch":
            sign, times = (
                -1 if objective.maximize else 1,
                autodiff.torch_hessian_product(objective.f, unflatten(x, objective.x)),
            )
            return lambda vectors: (
                sign * np.array([flatten(times(unflatten(v, objective.x))) for v in vectors], float)
            )
        return functools.partial(self._by_jax if self._exact else self._by_differences, x)

    def _by_jax(self, x: Vector, vectors: Vector) -> Vector:
        traced = self._objective.traced
        assert traced is not None
        most = max(1, 2**20 // max(traced.value.program.largest_array, x.size))
        # A small Hessian is always taken whole, so that one compiled program serves every use.
        width = min(most, x.size) if len(vectors) > 1 or x.size <= 32 else 1
        batches = (
            np.resize(vectors[i : i + width], (width, x.size))
            for i in range(0, len(vectors), width)
        )
        try:
            if width not in self._compiled:
                self._compiled[width] = _compiled_products(traced, x, width)
            found = [
                np.asarray(self._compiled[width](x, batch.astype(x.dtype)), float)
                for batch in batches
            ]
        except (TypeError, ValueError, NotImplementedError):  # JAX cannot differentiate it twice
            self._exact = False
            return self._by_differences(x, vectors)
        return np.concatenate(found)[: len(vectors)]

    def _by_differences(self, x: Vector, vectors: Vector, stretch: int = 1) -> Vector:
        """(∇f(x + h·v) − ∇f(x − h·v)) / 2h, with h so short that no component moves far."""
        objective = self._objective
        rewind = objective.bookmark()
        with np.errstate(all="ignore"):
            reach, rows = stretch * self._reach(x), []
            for vector in vectors:
                h, ends = 1 / max((abs(vector) / reach).max(), 1e-300), []
                for moved in (x + h * vector, x - h * vector):
                    rewind()
                    ends.append(objective.gradient(moved.astype(x.dtype)).astype(float))
                rows.append((ends[0] - ends[1]) / (2 * h))
        return np.array(rows)

    def _reach(self, x: Vector) -> Vector:
        """How far each component can move while f stays close to a parabola."""
        objective = self._objective
        if x.size > 200:
            return objective.eps ** (1 / 3) * np.maximum(abs(x), abs(x).mean() or 1)  # type: ignore[no-any-return]
        # Finding the steps costs as much as a gradient by differences, so they are kept a while.
        if self._steps is None or (abs(x - self._steps[0]) > 0.5 * abs(x) + self._steps[1]).any():
            self._steps = x, np.nan_to_num(objective.by_differences(x)[1][1], nan=1e-6)
        return self._steps[1] / (4 if objective.source == "differences" else 32)
