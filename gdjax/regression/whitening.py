"""Whitening: new columns that predict what the old ones do, but are uncorrelated and of size 1.

On whitened columns the squared error is a round bowl, so one step of descent reaches its bottom.
"""

import numpy as np

from gdjax._types import Vector

_EPS = np.finfo(float).eps
_BLOCK = 2**16  # numbers, so that a block of rows stays in the processor's cache


def _blocks(data: Vector) -> list[slice]:
    """Small products also run on one thread, and so never wait for a core that is busy."""
    rows, columns = data.shape
    size = max(_BLOCK // columns, columns)
    return [slice(first, first + size) for first in range(0, rows, size)]


def _sums(data: Vector, weights: Vector) -> Vector:
    """The weighted sum of a column of ones, and of each column of the data."""
    return np.append(weights.sum(), sum(weights[block] @ data[block] for block in _blocks(data)))


def _moments_if_well_conditioned(X: Vector) -> tuple[Vector, Vector] | None:
    """The means and covariances of a large X, if it can be used as it is without losing digits.

    That takes columns that are neither far from 0, beside their spread, nor much correlated.
    """
    if X.size < 4 * _BLOCK or not (X.flags.c_contiguous or X.flags.f_contiguous):
        return None
    with np.errstate(all="ignore"):
        means = _sums(X, np.ones(len(X)))[1:] / len(X)
        products = sum(X[block].T @ X[block] for block in _blocks(X)) / len(X)
        covariances = products - np.outer(means, means)
        spreads = np.sqrt(np.diag(covariances))
    if not ((spreads > np.maximum(abs(means) / 5, 1e-100)) & (spreads < 1e100)).all():
        return None
    is_spread_out = np.linalg.eigvalsh(covariances / spreads / spreads[:, None])[0] > 0.01
    return (means, covariances) if is_spread_out else None


class Whitening:
    """Whitens the columns of X and a column of ones, with `ridge` added to each variance.

    The new columns are `[1, data] @ _mix`. To spare a copy, `data` is X itself where it can be.

    Attributes:
        ridges: the ridge on each new column's weight.
        centre, scale: what standardises X.
        constant, collinear, nearly_collinear: which columns of X are so.
    """

    def __init__(self, X: Vector, ridge: float) -> None:
        rows, width = len(X), X.shape[1] + 1
        if moments := _moments_if_well_conditioned(X):
            self.centre, products = moments[0], np.eye(width)
            self.constant, span = np.zeros(width - 1, bool), np.ones(width - 1)
            products[1:, 1:] = moments[1]
        else:
            table, span = self._centred(X)
            products = table @ table.T / rows
        # A constant column is all zeros by now. A ridge of its own holds its weight at 0.
        ridges = np.append(0, np.where(self.constant, 1, ridge / span / span))
        products += np.diag(ridges)
        sizes = np.sqrt(np.diag(products))
        self.scale = sizes[1:] * span

        variances, directions = np.linalg.eigh(products / sizes / sizes[:, None])
        if variances[0] > 1e-8 * variances[-1]:
            spreads = np.sqrt(variances)
        else:  # squaring has lost half the digits, which nearly collinear columns need
            stacked = np.vstack([table.T / np.sqrt(rows), np.diag(np.sqrt(ridges))]) / sizes
            _, spreads, directions = np.linalg.svd(np.linalg.qr(stacked, "r"))
            directions = directions.T
        # A direction is empty if the data vary along it by no more than their own rounding.
        rounding = _EPS * np.append(1, 1 + abs(self.centre) * ~self.constant / self.scale)
        noise = 4 * np.linalg.norm(directions * rounding[:, None], axis=0)
        empty = spreads <= noise + _EPS * max(rows, width) * spreads.max()
        thin = ~empty & (spreads < 1e-5)
        self.collinear = np.linalg.norm(directions[1:, empty], axis=1) > 1e-4
        self.nearly_collinear = np.linalg.norm(directions[1:, thin], axis=1) > 1e-2

        basis = directions[:, ~empty] / spreads[~empty] / sizes[:, None]
        self.ridges = np.zeros(basis.shape[1])
        if ridges.any():  # a rotation keeps the columns white, and gives each a ridge of its own
            _, roots, rotation = np.linalg.svd(np.sqrt(ridges)[:, None] * basis, False)
            basis, self.ridges = basis @ rotation.T, roots**2
        self._basis = basis * (sizes * np.append(True, ~self.constant))[:, None]
        if moments:
            self.data, self._mix = X, np.vstack([basis[0] - self.centre @ basis[1:], basis[1:]])
        else:
            count = basis.shape[1]
            for block in _blocks(X):
                table[:count, block] = basis.T @ table[:, block]
            self.data, self._mix = table[:count].T, np.eye(count + 1, count, -1)

    def _centred(self, X: Vector) -> tuple[Vector, Vector]:
        """A row of ones and a centred row for each column, with the spans that divide them."""
        table = np.empty((X.shape[1] + 1, len(X)))
        table[0] = 1
        for block in _blocks(X):
            table[1:, block] = X[block].T
        high, low = table[1:].max(axis=1), table[1:].min(axis=1)
        self.constant = high - low <= 2 * _EPS * abs(high)
        self.centre, span = table[1:].mean(axis=1), np.where(self.constant, 1, high - low)
        table[1:] -= self.centre[:, None]
        table[1:] *= (~self.constant / span)[:, None]  # so that no square overflows
        return table, span

    def scores(self, w: Vector) -> Vector:
        """The new columns times their weights."""
        mixed = self._mix @ w
        parts = [self.data[block] @ mixed[1:] for block in _blocks(self.data)]
        return np.asarray(np.concatenate(parts) + mixed[0])

    def means(self, weights: Vector) -> Vector:
        """The mean of each new column, with a weight on each row."""
        return np.asarray(_sums(self.data, weights) @ self._mix / len(weights))

    def products(self, weights: Vector) -> Vector:
        """The mean product of each pair of new columns, with a weight on each row."""
        sums, roots = np.zeros((len(self._mix),) * 2), np.sqrt(weights)
        sums[0] = sums[:, 0] = _sums(self.data, weights)
        for block in _blocks(self.data):
            weighted = self.data[block] * roots[block, None]
            sums[1:, 1:] += weighted.T @ weighted
        return np.asarray(self._mix.T @ sums @ self._mix / len(weights))

    def standard_weights(self, w: Vector) -> Vector:
        """From weights of the whitened columns to an intercept and weights of standardised ones."""
        return np.asarray(self._basis @ w)

    def coefficients(self, standard: Vector) -> Vector:
        """From those to an intercept and coefficients in the units of X."""
        slopes = standard[1:] / self.scale
        return np.append(standard[0] - slopes @ self.centre, slopes)
