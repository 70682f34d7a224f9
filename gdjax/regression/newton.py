"""The default descent: on whitened columns, with each step corrected for the present curvature.

It is written in NumPy, since it takes so few steps that compiling would take longer than they do.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdjax._types import Function, Vector
from gdjax.batches import Batches
from gdjax.descent import run_method
from gdjax.lesson import pure
from gdjax.methods import Method, as_method
from gdjax.points import as_floats
from gdjax.regression.whitening import Whitening
from gdjax.run import Run
from gdjax.task import Task, as_task

MOST_STEPS = 200
_SETTLED = 1e-12  # a gradient norm, for a target of size 1


class Evaluation(NamedTuple):
    w: Vector
    value: float
    gradient: Vector
    errors: Vector  # the slope of each row's loss with respect to its score


class WhitenedLoss:
    """The mean squared error, or the mean log loss, of the weights of whitened columns."""

    def __init__(self, X: Vector, y: Vector, logistic: bool, l2: float) -> None:
        self.logistic, self.l2 = logistic, l2
        self.bend = 0.25 if logistic else 2.0  # the most that a row's loss curves with its score
        self.whitening = Whitening(X, 2 * l2 / self.bend)
        self.offset = 0.0 if logistic else float(y.mean())
        self.y, self._signs = y - self.offset, 2 * y - 1
        self.size = 1.0 if logistic else float(self.y.std())
        self._ridges = self.bend * self.whitening.ridges
        self.start = np.zeros(len(self._ridges))
        self._last: Evaluation | None = None

    def at(self, w: Vector) -> Evaluation:
        """The value and the gradient share most of their work, so the last point is remembered."""
        w = np.array(w, float)
        if self._last is None or not np.array_equal(w, self._last.w):
            scores = self.whitening.scores(w)
            if self.logistic:
                margins = self._signs * scores
                odds = np.exp(-abs(margins))
                value = np.log1p(odds).mean() - np.minimum(margins, 0).mean()
                errors = -self._signs * np.maximum(odds, margins < 0) / (1 + odds)
            else:
                errors = 2 * (scores - self.y)
                value = errors @ errors / (4 * len(errors))
            gradient = self.whitening.means(errors) + self._ridges * w
            self._last = Evaluation(w, float(value + self._ridges @ w**2 / 2), gradient, errors)
        return self._last

    def _inverse_hessian(self, w: Vector) -> Vector:
        if not (self.logistic and w.any()):
            return np.eye(len(w)) / self.bend
        chances = abs(self.at(w).errors)
        hessian = self.whitening.products(chances * (1 - chances)) + np.diag(self._ridges)
        bends, directions = np.linalg.eigh(hessian)
        return np.asarray(directions / np.maximum(bends, 1e-17 * bends[-1]) @ directions.T)

    def _splits_the_classes(self, w: Vector) -> bool:
        return self.logistic and not self.l2 and bool(abs(self.at(w).errors).max() < 0.5)

    def steps(self, w: Vector, f: Function, gradient: Function) -> Iterator[Vector]:
        """Newton's method. A Hessian is costly, so BFGS corrects it while it gives good steps."""
        value, slope = f(w), gradient(w)
        rounding, inverse = 8 * np.finfo(w.dtype).eps * value, self._inverse_hessian(w)
        while not self._splits_the_classes(w):
            step = (inverse @ slope).astype(w.dtype)
            while f(w - step) > value - 1e-4 * slope @ step + rounding:
                step = step / 2
            w, before = w - step, slope
            value, slope = f(w), gradient(w)
            yield w
            if np.linalg.norm(slope) > np.linalg.norm(before) / 2:
                inverse = self._inverse_hessian(w)
            elif self.logistic:
                inverse = _corrected(inverse, step, before - slope)

    def _size_near(self, w: Vector) -> float:
        """What a gradient is small beside. Where only l2 holds the classes back, all is tiny."""
        is_held_back = self.logistic and self.l2 and self.at(w).value < 1e-3
        return self.at(w).value if is_held_back else self.size

    def descend(self, epochs: int) -> tuple[Task, Method, Run]:
        share = max(_SETTLED, 4 * float(np.finfo(as_floats(self.start, "w").dtype).eps))
        task = as_task(
            _value, self.start, gradient=_gradient, args=self, steps=epochs, tol=share * self.size
        )
        task = dataclasses.replace(
            task, batches=Batches((self.whitening.data, self.y), len(self.y))
        )
        run = run_method(task, method := as_method(None, self.steps))
        if self._size_near(run.x) < self.size and (best := self.minimum(run.x)) is not None:
            task = dataclasses.replace(task, tol=100 * share * self._size_near(best))
            run = run_method(task, method)
        return task, method, run

    def minimum(self, w: Vector) -> Vector | None:
        """The lowest point, found from w in float64. Classes that can be separated have none."""
        w = np.array(w, float)
        steps = self.steps(w, lambda w: self.at(w).value, lambda w: self.at(w).gradient)
        for _ in range(MOST_STEPS):
            if np.linalg.norm(self.at(w).gradient) <= _SETTLED * self._size_near(w):
                break
            w = next(steps, w)
        if self._splits_the_classes(w):
            return None
        # Along a direction that separates, the slope is at least the least error over √rows.
        errors, norm = abs(self.at(w).errors), np.linalg.norm(self.at(w).gradient)
        if (
            self.logistic
            and norm <= _SETTLED
            and errors.min() > 1e3 * _SETTLED * len(errors) ** 0.5
        ):
            return w
        step = self._inverse_hessian(w) @ self.at(w).gradient
        if self.logistic and not self.l2 and self._are_separable(-step):
            return None
        return np.asarray(w - step)

    def _are_separable(self, newton_step: Vector) -> bool:
        """Whether some direction lowers the loss of one row and raises that of none.

        If there is one, a Newton step from anywhere widens some row's margin by 1 or more.
        """
        gains = self._signs * self.whitening.scores(newton_step)
        if gains.max() < 0.5 or gains.min() > -1e-10 * gains.max():
            return bool(gains.max() >= 0.5)
        from scipy.optimize import linprog

        signed = self.whitening.scores(np.eye(len(newton_step))) * self._signs[:, None]
        found = linprog(-signed.sum(axis=0), -signed, np.zeros(len(signed)), bounds=(-1, 1))
        return bool(found.success and -found.fun > 1e-6 and (signed @ found.x).min() > -1e-10)

    def coefficients(self, standard: Vector) -> Vector:
        """The intercept and the coefficients, from the weights of standardised columns."""
        found = self.whitening.coefficients(standard)
        found[0] += self.offset
        return found


def _corrected(inverse: Vector, step: Vector, change: Vector) -> Vector:
    """The BFGS update: the nearest inverse Hessian that turns this change into this step."""
    if (bend := float(step @ change)) <= 0:  # only rounding can do that
        return inverse
    turn = np.eye(len(step)) - np.outer(step, change) / bend
    return np.asarray(turn @ inverse @ turn.T + np.outer(step, step) / bend)


@pure
def _value(w: Vector, loss: WhitenedLoss) -> float:
    return loss.at(w).value


@pure
def _gradient(w: Vector, loss: WhitenedLoss) -> Vector:
    return loss.at(w).gradient
