"""The record of one descent."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.status import (
    CONVERGED,
    default_tolerance,
    is_growing,
    judge,
    precision,
    status_name,
    trend_steps,
)
from gdjax.inputs import Array, Point, as_point, flatten, is_traced, shaped_like
from gdjax.lesson import length
from gdjax.result import Result


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Run(Result):
    """What a descent did. It is a pytree, so jit and vmap can return it."""

    x: Point
    path: Point
    path_steps: Array
    values: Array
    gradient_norms: Array
    steps: Any
    tolerance: Any
    status_code: Any

    @property
    def status(self) -> Any:
        """One of "converged", "unfinished" and "diverged"; an array of them after vmap."""
        if is_traced(self.status_code):
            raise TypeError("Text cannot be traced. Return the run, then read its status.")
        return status_name(self.status_code)

    @property
    def not_finite_at(self) -> int | None:
        """The first step with an infinite or NaN value, gradient or point, if there is one."""
        if not np.isfinite(self.values[-1]) or not np.isfinite(self.gradient_norms[-1]):
            return int(self.steps)
        if np.isfinite(flatten(self.x)).all():
            return None
        return int(self.path_steps[np.isfinite(flatten(self.path, 1)).all(axis=1).argmin()])

    @property
    def steps_to_converge(self) -> int | None:
        """The step from which the gradient norm stays within the tolerance, if it does."""
        if self.status != "converged":
            return None
        outside = np.flatnonzero(~(np.asarray(self.gradient_norms) <= self.tolerance))
        return int(outside[-1]) + 1 if outside.size else 0

    def distances(self, to: Point = 0) -> Array:
        """The distance from each recorded point to `to`. One number stands for (to, to, ...)."""
        xp = jnp if is_traced(self.values) else np
        batch_axes = self.values.ndim - 1
        target = as_point(to, "to")
        if getattr(target, "shape", None) != ():
            one_point = jax.tree.map(lambda leaf: leaf[(0,) * batch_axes], self.x)
            target = flatten(shaped_like(one_point, target, "to"), xp=xp)
        return length(flatten(self.path, batch_axes + 1, xp) - target)


def make_run(
    x: Point,
    path: Point,
    path_steps: Array,
    values: Array,
    norms: Array,
    tol: Any,
    steps: Any = None,
) -> Run:
    """Adds the verdict to a history. `steps` is for traced histories, which are padded."""
    xp = np if steps is None else jnp
    leaves = jax.tree.leaves(x)
    eps = precision(x)
    tol = default_tolerance(norms[0], eps, xp) if tol is None else tol
    finite = (abs(values[-1]) < np.inf) & (norms[-1] < np.inf)
    for leaf in leaves:
        finite &= xp.isfinite(leaf).all()
    reached = norms[-1] <= tol
    if steps is None and finite and reached:
        code = CONVERGED
    else:
        trend = values[trend_steps(len(values) - 1)]
        with np.errstate(all="ignore"):
            growing = is_growing(values[0], trend, norms[0], norms[-1], eps, xp)
        code = judge(finite, reached, growing, xp)
    if steps is None:
        return Run(x, path, path_steps, values, norms, len(values) - 1, float(tol), int(code))
    return Run(x, path, path_steps, values, norms, steps, tol, code)
