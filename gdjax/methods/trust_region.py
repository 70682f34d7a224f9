"""The lowest point of the model m(p) = g·p + p·H·p / 2 within a given distance."""

import math
from functools import cached_property
from typing import Protocol

import numpy as np

from gdjax._types import Function, Vector
from gdjax.curvature import in_scales, unit_scales

_FEW = 200  # parameters, up to which eigenvalues take less time than loading SciPy


class Model(Protocol):
    scales: Vector  # distance is measured as the length of p / scales

    def step(self, radius: float) -> tuple[Vector, float]:
        """The step, and the fall in f that the model predicts for it."""

    def whole_step(self) -> tuple[Vector, float] | None:
        """The same with no limit on the distance, if the model has a lowest point."""

    def correction(self, step: Vector, gradient_there: Vector) -> Vector | None:
        """What to add to the last step so that it follows a valley that bends."""


class DenseModel:
    """Holds the whole Hessian, and finds the step exactly."""

    def __init__(self, gradient: Vector, hessian: Vector, scales: Vector, accuracy: float) -> None:
        self._gradient, self._hessian, self.scales, self._accuracy = (
            gradient,
            hessian,
            scales,
            accuracy,
        )
        self._solve: Function = np.zeros_like

    def _with_gain(self, step: Vector) -> tuple[Vector, float]:
        return step, -float(step @ (self._gradient + self._hessian @ step / 2))

    def _axes(self, scales: Vector) -> tuple[Vector, Vector]:
        levels, axes = np.linalg.eigh(in_scales(self._hessian, scales))
        return levels, axes * scales[:, None]

    @cached_property
    def _inverse(self) -> Function | None:
        """H⁻¹, leaving out flat directions. Unit scales keep its small eigenvalues accurate."""
        scales = unit_scales(self._hessian, self._accuracy)
        if len(scales) > _FEW and scales.all():  # Cholesky takes a tenth of the eigenvalues' time
            scaled = in_scales(self._hessian, scales)
            margin = 8 * self._accuracy * abs(scaled).sum(axis=0).max()  # wider than "flat" below
            if _cholesky(scaled, -margin) and (solve := _cholesky(scaled, 0)):
                return lambda v: scales * solve(scales * v)
            if not _cholesky(scaled, margin):
                return None
        levels, axes = self._axes(scales)
        flat = abs(levels) <= 4 * self._accuracy * abs(levels).max()
        slopes = self._gradient @ axes
        slopes_on = (self._gradient != 0) & (scales == 0)
        if (
            (levels[~flat] < 0).any()
            or slopes_on.any()
            or (abs(slopes[flat]) > 0.1 * abs(slopes).max()).any()
        ):
            return None
        return lambda v: axes[:, ~flat] @ (v @ axes[:, ~flat] / levels[~flat])

    def whole_step(self) -> tuple[Vector, float] | None:
        if self._inverse is None:
            return None
        self._solve = self._inverse
        return self._with_gain(-self._inverse(self._gradient))

    @cached_property
    def _in_scales(self) -> tuple[Vector, Vector]:
        return self._axes(self.scales)

    def step(self, radius: float) -> tuple[Vector, float]:
        if (whole := self.whole_step()) and np.linalg.norm(whole[0] / self.scales) <= radius:
            return whole
        # Where the surface curves down, the step goes as if it curved up as much, which is more
        # cautious. Adding the same shift to every eigenvalue then shortens it until it fits.
        levels, axes = self._in_scales
        slopes, size = self._gradient @ axes, max(abs(levels).max(), 1e-300)
        raised, steepest = abs(levels), abs(slopes).max()
        shift = max(
            float((abs(slopes) / radius - raised).max()), 1e-18 * size, 1e-18 * steepest / radius
        )
        for _ in range(50):
            parts = slopes / (raised + shift)
            if (reach := float(np.linalg.norm(parts))) <= 1.05 * radius:
                break
            shift += (reach / radius - 1) / ((parts / reach) ** 2 / (raised + shift)).sum()
        if levels[0] < -1000 * self._accuracy * size and reach < 0.01 * radius:
            parts[0] += math.copysign(math.sqrt(radius**2 - reach**2), parts[0])  # off a saddle
        self._solve = lambda v: axes @ (v @ axes / (raised + shift))
        return self._with_gain(-axes @ parts)

    def correction(self, step: Vector, gradient_there: Vector) -> Vector:
        return -self._solve(gradient_there - self._gradient - self._hessian @ step)  # type: ignore[no-any-return]


def _cholesky(matrix: Vector, shift: float) -> Function | None:
    """A function that solves with matrix + shift · I, or None if that is not positive definite."""
    from scipy.linalg import cho_solve

    try:
        lower = np.linalg.cholesky(matrix + shift * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        return None
    return lambda v: cho_solve((lower.T, False), v, check_finite=False)


class ProductModel:
    """Sees the Hessian only through products with vectors, and takes conjugate-gradient steps."""

    def __init__(
        self, gradient: Vector, times: Function, scales: Vector, most_products: int
    ) -> None:
        self._slopes, self.scales, self._most = gradient * scales, scales, most_products
        self._times: Function = lambda v: scales * times(scales * v)

    def whole_step(self) -> None:
        return None

    def correction(self, step: Vector, gradient_there: Vector) -> None:
        return None

    def step(self, radius: float) -> tuple[Vector, float]:
        step, residual, gain = np.zeros_like(self._slopes), -self._slopes, 0.0
        direction, squares = residual, residual @ residual
        enough = 1e-6 * squares
        for _ in range(self._most if squares > 0 else 0):
            bent = self._times(direction)
            bend, span, along = direction @ bent, direction @ direction, step @ direction
            to_edge = (
                math.sqrt(max(along**2 + span * (radius**2 - step @ step), 0)) - along
            ) / span
            length = min(squares / bend, to_edge) if bend > 0 else to_edge
            step, gain = (
                step + length * direction,
                gain + length * (squares - length * np.nan_to_num(bend) / 2),
            )
            residual, before = residual - length * bent, squares
            if length == to_edge or not (squares := residual @ residual) > enough:
                break
            direction = residual + squares / before * direction
        return step * self.scales, float(gain)


def scales_from_products(times: Function, size: int) -> Vector:
    """`unit_scales`, estimated from the lengths of the Hessian's rows."""
    random, scales = np.random.default_rng(0), np.ones(size)
    for _ in range(3):
        rows = sum(
            (scales * times(scales * random.choice([-1.0, 1.0], size))) ** 2 for _ in range(2)
        )
        rows = np.sqrt(np.nan_to_num(rows) / 2)
        # A row that is nearly empty, such as a dead unit's, must not get an enormous scale.
        scales = scales / np.sqrt(
            np.maximum(rows, 0.01 * np.median(rows[rows > 0]) if rows.any() else 1)
        )
    return scales
