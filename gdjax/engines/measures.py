"""What is measured at each point of a run, and when that ends it."""

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.objective import Objective
from gdjax.inputs import Array, Point, flatten
from gdjax.lesson import length

NO_TOLERANCE = -1.0


def gradient_norm(gradient: Point) -> Array:
    """`length`, in one pass over a large gradient unless its squares leave the float range."""
    squares = sum((leaf * leaf).sum() for leaf in jax.tree.leaves(gradient))
    in_range = (squares > jnp.finfo(squares).tiny ** 0.75) & (squares < jnp.inf)
    return jax.lax.cond(
        in_range,
        lambda: jnp.sqrt(jnp.where(in_range, squares, 1)),
        lambda: length(flatten(gradient, xp=jnp)),
    )


def measure(objective: Objective, x: Point) -> Array:
    """The value and the gradient norm."""
    value, gradient = objective(x)
    return jnp.stack([value, gradient_norm(gradient)])


def must_stop(value: Array, norm: Array, tol: Array) -> Array:
    return ~((abs(value) < np.inf) & (norm < np.inf) & (norm > tol))
