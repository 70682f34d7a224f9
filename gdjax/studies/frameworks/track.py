"""What an optimizer from another library runs on: JAX's gradients in, a history out."""

import abc
import time
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import kernel, run_compiled
from gdjax.engines.curvature import flat_product
from gdjax.engines.devices import on_device
from gdjax.engines.history import History
from gdjax.engines.measures import NO_TOLERANCE, gradient_norm, must_stop
from gdjax.engines.objective import Objective
from gdjax.engines.pacing import Progress
from gdjax.engines.run import Run
from gdjax.inputs import Array, Function, Point, flatten, unflatten


def _packed(objective: Objective, flat: Array) -> Array:
    value, gradient = objective(unflatten(flat, objective.value.program.inputs[0]))
    return jnp.concatenate([value[None], gradient_norm(gradient)[None], flatten(gradient, xp=jnp)])


class Track:
    """Serves and counts evaluations at flat points, and records one point for each step."""

    def __init__(
        self, objective: Objective, x: Point, steps: int, tol: float, hessian: Function
    ) -> None:
        self.like, self.start, self.steps, self.tol = x, flatten(x).copy(), steps, tol
        self._objective, self._hessian = on_device(objective), hessian
        self._kernel = kernel(_packed, self._objective, self.start)
        self._history = History(x, steps, None, self.start.dtype)
        self._known = self.start.copy(), np.asarray(self._kernel(self._objective, self.start))
        self._point, self._asked, self._began = self.start, [0, 0], time.perf_counter()
        self.progress = Progress(steps + 1, "step")
        self.costs: list[tuple[int, int, float]] = []  # so far: values, gradients, seconds

    def _at(self, flat: Array) -> Array:
        if not (flat == self._known[0]).all():
            point = flat.copy()
            self._known = point, np.asarray(self._kernel(self._objective, point))
        return self._known[1]

    def value(self, flat: Array) -> float:
        self._asked[0] += 1
        return float(self._at(flat)[0])

    def gradient(self, flat: Array) -> Array:
        self._asked[1] += 1
        return self._at(flat)[2:].copy()

    def hessian_times(self, flat: Array, vector: Array) -> Array:
        """Counted as one gradient, which is about what it costs."""
        self._asked[1] += 1
        x = unflatten(flat, self.like)
        return np.array(run_compiled(flat_product, self._hessian(), x, vector.astype(float)))

    def arrive(self, flat: Array, stop_at_tol: bool) -> bool:
        """Records a step's end point, at no charge, and says whether the run goes on."""
        measures = self._at(flat)[:2]
        self._point = self._known[0]
        self._history.add(measures[:, None], self._point[None])
        self.costs.append((self._asked[0], self._asked[1], time.perf_counter() - self._began))
        self.progress.add(1)
        stops = must_stop(measures[0], measures[1], self.tol if stop_at_tol else NO_TOLERANCE)
        return not stops and self._history.count <= self.steps

    def finish(self) -> Run:
        # Whatever the method spent after its last step, it still spent.
        self.costs[-1] = (self._asked[0], self._asked[1], time.perf_counter() - self._began)
        return self._history.finish(self._point, self.tol)


class ForeignMethod(abc.ABC):
    """An optimizer from another library. To add a library, subclass this."""

    @abc.abstractmethod
    def drive(self, track: Track) -> str:
        """Calls `track.arrive` at the start and after each step. May say why it gave up."""

    def with_learning_rate(self, rate: float) -> "ForeignMethod | None":
        """None if there is no rate to tune."""
        return None

    def replay(self, x: Point, values: Array, gradients: Array) -> Any:
        """The flat path on given gradients. None if the method chooses where to evaluate."""
        return None
