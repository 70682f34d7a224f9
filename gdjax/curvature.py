"""`curvature`: what the Hessian at one point predicts about a descent near it."""

import dataclasses
import math

import numpy as np

from gdjax._types import Loss, Point, Vector
from gdjax.inputs import as_number
from gdjax.messages import say
from gdjax.objective import as_objective
from gdjax.objective.hessian import Hessians, Product
from gdjax.result import Result

DENSE_UP_TO = 2000


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Curvature(Result):
    """Local predictions: exact for a quadratic, and otherwise good only near this point.

    A figure that has no meaning for this kind of point is None.
    """

    eigenvalues: Vector  # ascending; only the two extremes when not `complete`
    resolution: float  # the error to expect in an eigenvalue
    complete: bool
    kind: str  # "minimum", "maximum", "saddle" or "flat": the shape, whatever the slope

    @property
    def condition_number(self) -> float | None:
        sizes = abs(self.eigenvalues)
        return float(sizes.max() / sizes.min()) if self.kind in ("minimum", "maximum") else None

    @property
    def best_learning_rate(self) -> float | None:
        """2 / (λmin + λmax), which makes the slowest direction as fast as it can be."""
        return float(2 / self.eigenvalues[[0, -1]].sum()) if self.kind == "minimum" else None

    def max_learning_rate(self, momentum: float = 0, nesterov: bool = False) -> float | None:
        """The rate past which `optax.sgd` is unstable here: 2 / λmax without momentum."""
        m = _as_momentum(momentum)
        if not self.eigenvalues[-1] > self.resolution:
            return None
        return float(2 * (1 + m) / (1 + 2 * m * nesterov) / self.eigenvalues[-1])

    def contraction(
        self, learning_rate: float, momentum: float = 0, nesterov: bool = False
    ) -> float | None:
        """What each step multiplies the error by, in the long run. Above 1, the run diverges."""
        m = _as_momentum(momentum)
        if as_number(learning_rate, "learning_rate") < 0:
            raise ValueError(
                say(
                    "A learning_rate is positive. For that step_size, give {rate}.",
                    rate=-learning_rate,
                )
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
            raise ValueError(
                say("factor must be positive, such as 1000, not {factor}.", factor=factor)
            )
        contraction = self.contraction(learning_rate, momentum, nesterov)
        if contraction is None or contraction >= 1:
            return None
        return math.ceil(abs(math.log(factor)) / -math.log(max(contraction, 1e-308)))


def _as_momentum(momentum: float) -> float:
    if not 0 <= as_number(momentum, "momentum") < 1:
        raise ValueError(
            say("momentum must be at least 0 and less than 1, not {momentum}.", momentum=momentum)
        )
    return float(momentum)


def curvature(f: Loss, x: Point, *, gradient: Loss | None = None, args: object = ()) -> Curvature:
    """The eigenvalues λ of the Hessian at x, and the learning rates and speeds that they imply.

    Along each eigenvector, a step at the rate a multiplies the error by 1 − a·λ.

    Args:
        f, gradient, args: as in `descend`. A gradient makes untraced code faster and more exact.
        x: where to look.

    >>> from gdjax import sum_of_squares
    >>> bowl = curvature(sum_of_squares, [3, 4, 5])
    >>> bowl.contraction(0.01), bowl.max_learning_rate(), bowl.steps_to_shrink(8752, 0.01)
    (0.98, 1.0, 450)
    """
    objective = as_objective(f, x, gradient, args, calls=20_000, name="x")
    objective.require_time_for(2 * min(objective.size, DENSE_UP_TO))
    if (found := curvature_at(Hessians(objective), objective.start)) is None:
        raise ValueError(say("The Hessian is not finite at x. Move x off any kink or domain edge."))
    return found


def curvature_at(hessians: Hessians, x: Vector) -> Curvature | None:
    """None where the Hessian is not finite."""
    if x.size > DENSE_UP_TO:
        return _extremes(hessians.at(x), x.size, hessians.accuracy)
    hessian = hessians.dense(x, checked=True)
    return from_hessian(hessian, hessians.accuracy) if np.isfinite(hessian).all() else None


def unit_scales(hessian: Vector, accuracy: float) -> Vector:
    """For each variable, the length over which it curves by 1. Measured so, x has no units."""
    sizes = np.sqrt(abs(np.diag(hessian)))
    # A variable with no curvature of its own takes its measure from those that it is tied to.
    with np.errstate(all="ignore"):
        ties = np.where(sizes > 0, abs(hessian) / sizes, 0).max(axis=1)
    sizes = np.where(sizes > math.sqrt(accuracy) * ties, sizes, ties)
    sizes = np.where(sizes > 0, sizes, np.sqrt(abs(hessian).max(axis=1)))
    return 1 / np.where(sizes > 1e-150, sizes, np.inf)


def in_scales(hessian: Vector, scales: Vector) -> Vector:
    """The Hessian of the variables x / scales. It is kept finite, since LAPACK needs that."""
    with np.errstate(all="ignore"):
        return np.asarray(np.nan_to_num(hessian * scales * scales[:, None]).clip(-1e290, 1e290))


def from_hessian(hessian: Vector, accuracy: float) -> Curvature:
    """The kind is read in unit scales, which keep each eigenvalue's sign and make it plain."""
    eigenvalues, scales = np.linalg.eigvalsh(hessian), unit_scales(hessian, accuracy)
    scaled = in_scales(hessian, scales)
    levels, error = np.linalg.eigvalsh(scaled), 4 * accuracy * math.sqrt(len(hessian))
    resolution = error * abs(eigenvalues).max()
    kind = kind_of_spectrum(levels, error * abs(levels).max())
    if kind in ("minimum", "maximum"):  # the eigenvalues nearest to 0 are the inverse's largest
        inverse = np.linalg.eigvalsh(np.linalg.inv(scaled) * scales * scales[:, None])
        faint = abs(eigenvalues) < 1e-8 * abs(eigenvalues).max()
        with np.errstate(divide="ignore"):
            eigenvalues = np.sort(np.where(faint, 1 / inverse[::-1], eigenvalues))
    return Curvature(eigenvalues, float(resolution), True, kind)


def kind_of_spectrum(eigenvalues: Vector, resolution: float) -> str:
    lowest, highest = eigenvalues[[0, -1]]
    if lowest > resolution:
        return "minimum"
    if highest < -resolution:
        return "maximum"
    return "saddle" if lowest < -resolution and highest > resolution else "flat"


def _extremes(product: Product, size: int, accuracy: float) -> Curvature | None:
    """The least and the greatest eigenvalue, by Lanczos iteration on Hessian-vector products."""
    from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

    def times(v: Vector) -> Vector:
        return product(v.reshape(1, -1))[0]  # type: ignore[no-any-return]

    start = np.random.default_rng(0).normal(size=size)
    scale = abs(times(start)).max()
    if not np.isfinite(scale):
        return None
    if scale == 0:
        return Curvature(np.zeros(2), 0.0, False, "flat")
    # ARPACK's tolerance is relative to each eigenvalue, so the shift moves them away from 0.
    shifted = LinearOperator((size, size), lambda v: times(v) / scale + 10 * v, dtype=float)
    restarts = max(3, 2_000_000 // size)
    for tol, limit in ((max(1e-11, accuracy), restarts), (1e-4, None)):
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
    eigenvalues, resolution = np.sort(eigenvalues), float(misfit + 1000 * accuracy * scale)
    return Curvature(eigenvalues, resolution, False, kind_of_spectrum(eigenvalues, resolution))
