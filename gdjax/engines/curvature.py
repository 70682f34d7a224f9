"""`curvature`: what the Hessian at one point predicts about a descent near it."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engines.compiling import run_compiled
from gdjax.engines.devices import on_device
from gdjax.engines.objective import autodiff_gradient
from gdjax.engines.status import precision
from gdjax.engines.tracing import Snapshot, snapshot_of
from gdjax.inputs import (
    Array,
    Function,
    Point,
    as_args,
    as_number,
    as_start,
    count_components,
    flatten,
    require_function,
    unflatten,
)
from gdjax.result import Result

DENSE_UP_TO = 2000


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Curvature(Result):
    """Local predictions: exact for a quadratic, and otherwise good only near this point.

    A figure that has no meaning for this kind of point is None.
    """

    eigenvalues: Array  # ascending; only the two extremes when not `complete`
    resolution: float  # an eigenvalue within this of 0 cannot be told from 0
    complete: bool

    @property
    def kind(self) -> str:
        """The shape here: "minimum", "maximum", "saddle" or "flat". The slope need not be 0."""
        lowest, highest = self.eigenvalues[[0, -1]]
        if lowest > self.resolution:
            return "minimum"
        if highest < -self.resolution:
            return "maximum"
        return "saddle" if lowest < -self.resolution and highest > self.resolution else "flat"

    @property
    def condition_number(self) -> float | None:
        sizes = abs(self.eigenvalues)
        return float(sizes.max() / sizes.min()) if self.kind in ("minimum", "maximum") else None

    @property
    def best_learning_rate(self) -> float | None:
        """2 / (λmin + λmax), which makes the slowest direction as fast as it can be."""
        return float(2 / self.eigenvalues[[0, -1]].sum()) if self.kind == "minimum" else None

    def max_learning_rate(self, momentum: float = 0, nesterov: bool = False) -> float | None:
        """The rate past which `optax.sgd` diverges: 2 / λmax without momentum."""
        m = _as_momentum(momentum)
        if self.kind != "minimum":
            return None
        return float(2 * (1 + m) / (1 + 2 * m * nesterov) / self.eigenvalues[-1])

    def contraction(
        self, learning_rate: float, momentum: float = 0, nesterov: bool = False
    ) -> float | None:
        """What each step multiplies the error by, in the long run. Above 1, the run diverges."""
        m = _as_momentum(momentum)
        if as_number(learning_rate, "learning_rate") < 0:
            raise ValueError(
                f"A learning_rate is positive. For that step_size, give {-learning_rate}."
            )
        if self.kind != "minimum":
            return None
        # Along each eigenvector, the error follows e[t+1] = b·e[t] − c·e[t−1].
        kept = 1 - learning_rate * self.eigenvalues.astype(complex)
        b, c = ((1 + m) * kept, m * kept) if nesterov else (kept + m, m)
        root = np.sqrt(b * b - 4 * c)
        return float(np.maximum(abs(b + root), abs(b - root)).max() / 2)

    def steps_to_shrink(
        self, factor: float, learning_rate: float, momentum: float = 0, nesterov: bool = False
    ) -> int | None:
        """The steps that divide the error by `factor`. 1000 and 0.001 mean the same."""
        if as_number(factor, "factor") <= 0:
            raise ValueError(f"factor must be positive, such as 1000, not {factor}.")
        contraction = self.contraction(learning_rate, momentum, nesterov)
        if contraction is None or contraction >= 1:
            return None
        return math.ceil(abs(math.log(factor)) / -math.log(max(contraction, 1e-308)))


def _as_momentum(momentum: float) -> float:
    if not 0 <= as_number(momentum, "momentum") < 1:
        raise ValueError(f"momentum must be at least 0 and less than 1, not {momentum}.")
    return float(momentum)


def curvature(f: Function, x: Point, *, args: Any = ()) -> Curvature:
    """The eigenvalues of the Hessian at x, and the learning rates and speeds that they imply.

    >>> from gdjax import sum_of_squares
    >>> bowl = curvature(sum_of_squares, [3, 4, 5])
    >>> bowl.contraction(0.01), bowl.max_learning_rate(), bowl.steps_to_shrink(8752, 0.01)
    (0.98, 1.0, 450)
    """
    x = as_start(x, "x")
    found = curvature_at(hessian_product(f, x, args), x)
    if found is None:
        raise ValueError("The Hessian is not finite at x. Move x off any kink or domain edge.")
    return found


def _hessian_times(f: Function, pair: tuple[Point, Point], *args: Any) -> Point:
    # Reverse mode twice, since a custom_vjp has no forward mode. The Hessian is symmetric.
    return jax.vjp(lambda x: autodiff_gradient(f, x, *args), pair[0])[1](pair[1])[0]


def hessian_product(f: Function, x: Point, args: Any) -> Snapshot:
    """Takes the pair (x, v), and gives the Hessian at x times v."""
    require_function(f, "f")
    with jax.default_matmul_precision("highest"):  # a GPU would round products to TF32
        return on_device(snapshot_of(_hessian_times, f, (x, x), as_args(args)))


def curvature_at(product: Snapshot, x: Point) -> Curvature | None:
    """None where the Hessian is not finite."""
    eps = precision(x)
    if count_components(x) > DENSE_UP_TO:
        return _extremes(product, on_device(x), eps)
    hessian = np.asarray(run_compiled(_dense_hessian, product, x), float)
    return from_hessian(hessian, eps) if np.isfinite(hessian).all() else None


def from_hessian(hessian: Array, eps: float) -> Curvature:
    eigenvalues = np.linalg.eigvalsh((hessian + hessian.T) / 2)
    resolution = 4 * eps * math.sqrt(len(hessian)) * abs(eigenvalues).max()
    return Curvature(eigenvalues, float(resolution), complete=True)


def flat_product(product: Snapshot, x: Point, v: Array) -> Array:
    return flatten(product((x, unflatten(v, x))), xp=jnp)


def _dense_hessian(product: Snapshot, x: Point) -> Array:
    size = count_components(x)
    batch = min(size, max(1, 2**20 // product.program.largest_array))
    return jax.lax.map(lambda v: flat_product(product, x, v), jnp.eye(size), batch_size=batch)


def _extremes(product: Snapshot, x: Point, eps: float) -> Curvature | None:
    """The least and the greatest eigenvalue, by Lanczos iteration on Hessian-vector products."""
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    def times(v: Array) -> Array:
        return np.asarray(run_compiled(flat_product, product, x, v.ravel()), float)

    size = count_components(x)
    start = np.random.default_rng(0).normal(size=size)
    scale = abs(times(start)).max()
    if not np.isfinite(scale):
        return None
    if scale == 0:
        return Curvature(np.zeros(2), 0.0, complete=False)
    # ARPACK's tolerance is relative to each eigenvalue, so the shift moves them away from 0.
    shifted = LinearOperator((size, size), lambda v: times(v) / scale + 10 * v, dtype=float)
    restarts = max(3, 2_000_000 // size)
    for tol, limit in ((max(1e-11, eps), restarts), (1e-4, None)):
        try:
            shifted_values, vectors = eigsh(
                shifted, 2, which="BE", v0=start, tol=tol, maxiter=limit
            )
            break
        except ArpackNoConvergence:
            continue
    eigenvalues = (shifted_values - 10) * scale
    misfit = max(
        np.linalg.norm(times(v) - e * v) for e, v in zip(eigenvalues, vectors.T, strict=True)
    )
    return Curvature(np.sort(eigenvalues), float(misfit + 1000 * eps * scale), complete=False)
