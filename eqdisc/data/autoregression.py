"""Errors that follow one another: eₜ = Σ aₖ eₜ₋ₖ + an independent innovation.

With R the errors' correlation matrix, the filter W that gives the standardised innovations has WᵀW = R⁻¹.
Least squares on filtered rows is generalised least squares.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array

# Enough for a series that is smoothed, seen through white noise, or monthly.
_MAX_ORDER, _ROWS_PER_ORDER = 12, 10
# In nats, beside the BIC. Independent errors then pass for dependent in a few tables of a thousand.
_NATS_PER_ORDER = 2.0
# Leaves errors that are perfectly smooth some innovation.
_MAX_PARTIAL = 1 - 1e-6
# A fitted column lowers the correlation by about 2 / rows, which is nil with this many memories for each.
_UNBIASED_SPANS = 100
# In usual steps. Past such a gap the process starts again, or the jump across it would outweigh all else.
_BREAK = 5


@dataclass(frozen=True, eq=False)
class Autoregression:
    """A stationary process of unit variance, given by its partial autocorrelations. White noise has none.

    Attributes:
        history: For each row, how many come before it since the last break in the sequence.
        log_evidence: The nats by which it beats white noise, for the errors that it was fitted to.
    """

    history: Array
    partials: tuple[float, ...] = ()
    log_evidence: float = 0.0

    @classmethod
    def fit(cls, errors: Array, keys: Array) -> "Autoregression":
        """Fit errors of any size by Burg's method, at the order with the most evidence.

        Their mean counts against the evidence, and not towards the correlations: else any offset would pass
        for a random walk.

        Args:
            keys: The rows' places in the sequence, rising.
        """
        rows, total, best = len(errors), float(errors @ errors), cls(history := _history(keys))
        offset = float(errors.sum()) / max(rows, 1)
        forward, backward, partials = errors - offset, errors - offset, list[float]()
        # Rows with a short history are predicted at a lower order, and so have variances of their own.
        variance, first_squares, first_log_det = 1.0, 0.0, 0.0
        for order in range(1, min(_MAX_ORDER, rows // _ROWS_PER_ORDER) + 1):
            first, later = history == order - 1, history >= order
            first_squares += np.sum((forward[first] + offset) ** 2) / variance
            first_log_det += first.sum() * math.log(variance)
            forward, backward = np.where(later, forward, 0.0), np.where(later, np.roll(backward, 1), 0.0)
            if not 0 < (size := forward @ forward + backward @ backward) < math.inf:
                break
            partial = float(np.clip(2 * forward @ backward / size, -_MAX_PARTIAL, _MAX_PARTIAL))
            forward, backward = forward - partial * backward, backward - partial * forward
            partials.append(partial)
            variance, offset = variance * (1 - partial**2), offset * (1 - partial)
            squares = first_squares + np.sum((forward[later] + offset) ** 2) / variance
            log_det = first_log_det + later.sum() * math.log(variance)
            penalty = order * (math.log(rows) / 2 + _NATS_PER_ORDER)
            if (gain := (rows * math.log(total / squares) - log_det) / 2 - penalty) > best.log_evidence:
                best = cls(history, tuple(partials), float(gain))
        return best

    def __getitem__(self, chunk: slice) -> "Autoregression":
        """Return the process on some successive rows, as if none came before them."""
        history = self.history[chunk]
        return replace(self, history=np.minimum(history, np.arange(len(history))))

    @property
    def order(self) -> int:
        return len(self.partials)

    @property
    def design_effect(self) -> float:
        """1 + 2 Σ ρₖ, which is how many rows count as one in a mean."""
        return math.prod((1 + partial) / (1 - partial) for partial in self.partials)

    def is_noise(self, along_input: bool) -> bool:
        """Tell whether it is dependent noise. Along an input, a higher order could be a missed curve."""
        return self.order == 1 if along_input else self.order > 0

    @cached_property
    def _diagonals(self) -> Array:
        """W, of shape (lags, rows). Levinson's recursion gives each length of history a filter."""
        filters = np.zeros((self.order + 1, self.order + 1))
        filters[0, 0] = 1
        for order, partial in enumerate(self.partials, start=1):
            last = filters[: order + 1, order - 1]
            filters[: order + 1, order] = (last - partial * last[::-1]) / math.sqrt(1 - partial**2)
        return filters[:, np.minimum(self.history, self.order)]

    def whiten(self, values: Array) -> Array:
        """Apply W along the last axis."""
        white = values * self._diagonals[0]
        for lag, weights in enumerate(self._diagonals[1:], start=1):
            white[..., lag:] += weights[lag:] * values[..., :-lag]
        return white

    def covariance(self, design: Array) -> Array:
        """Return X R Xᵀ, the covariance of the errors' sums against each row of X, shape (columns, rows)."""
        from scipy.linalg import solve_banded

        coloured = solve_banded((0, self.order), self._diagonals[::-1], design.T, check_finite=False)
        return coloured.T @ coloured

    def restricted(self, errors: Array, design: Array) -> "Autoregression":
        """Estimate the first correlation again by REML, for errors from a fit of `design` (columns, rows).

        A fit takes up the errors' slowest swings, so what it leaves is less alike than they are.
        """
        from scipy.optimize import minimize_scalar

        rows = len(errors)
        if not self.order or not 1 < rows * (1 - self.partials[0]) < _UNBIASED_SPANS * len(design):
            return self
        if len(columns := np.vstack([_orthonormal_rows(design), errors])) >= rows:
            return self

        def trial(log_gap: float) -> "Autoregression":
            return replace(self, partials=(1 - math.exp(log_gap), *self.partials[1:]))

        def loss(log_gap: float) -> float:
            process = trial(log_gap)
            *fitted, left = np.log(np.abs(np.diag(np.linalg.qr(process.whiten(columns).T, mode="r"))))
            return (rows - len(fitted)) * left + sum(fitted) - np.log(process._diagonals[0]).sum()

        # The rows cannot show a memory that is longer than they are.
        bounds = -math.log(rows), math.log(1 - self.partials[0])
        return trial(minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02}).x)

    def variance(self, errors: Array, design: Array) -> float:
        """Estimate that of errors from a fit of `design` (columns, rows), with the freedom that it took."""
        basis, white = _orthonormal_rows(self.whiten(design)), self.whiten(errors)
        return float(np.sum((white - basis @ white @ basis) ** 2) / max(len(errors) - len(basis), 1))


def _orthonormal_rows(design: Array) -> Array:
    """Return an orthonormal basis of the rows of a matrix, whatever their units."""
    unit = design / (np.linalg.norm(design, axis=1, keepdims=True) + 1e-300)
    _, sizes, basis = np.linalg.svd(unit, full_matrices=False)
    return basis[sizes > 1e-10]


def _history(keys: Array) -> Array:
    index, steps = np.arange(len(keys)), np.diff(keys)
    if not len(steps):
        return index
    return index - np.maximum.accumulate(index * np.append(True, steps > _BREAK * np.median(steps)))
