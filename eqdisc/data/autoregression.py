"""Errors that follow one another: eₜ = Σ aₖ eₜ₋ₖ + an independent innovation.

With R the errors' correlation matrix, the filter W that gives the standardised innovations has WᵀW = R⁻¹.
Least squares on filtered rows is generalised least squares.
"""

import math
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Autoregression:
    """A stationary process of unit variance, given by its partial autocorrelations. White noise has none.

    Attributes:
        log_evidence: The nats by which it beats white noise, for the errors that it was fitted to.
    """

    partials: tuple[float, ...] = ()
    log_evidence: float = 0.0

    @classmethod
    def fit(cls, errors: Array) -> "Autoregression":
        """Fit errors of mean zero and any size by Burg's method, at the order with the most evidence."""
        rows, total, best = len(errors), float(errors @ errors), cls()
        forward, backward, partials = errors, errors, list[float]()
        # The first rows have fewer before them, and so each has a variance of its own.
        variance, first_squares, first_log_det = 1.0, 0.0, 0.0
        for order in range(1, min(_MAX_ORDER, rows // _ROWS_PER_ORDER) + 1):
            first_squares += forward[0] ** 2 / variance
            first_log_det += math.log(variance)
            forward, backward = forward[1:], backward[:-1]
            if not 0 < (size := forward @ forward + backward @ backward) < math.inf:
                break
            partial = float(np.clip(2 * forward @ backward / size, -_MAX_PARTIAL, _MAX_PARTIAL))
            forward, backward = forward - partial * backward, backward - partial * forward
            partials.append(partial)
            variance *= 1 - partial**2
            squares = first_squares + forward @ forward / variance
            log_det = first_log_det + (rows - order) * math.log(variance)
            penalty = order * (math.log(rows) / 2 + _NATS_PER_ORDER)
            if (gain := (rows * math.log(total / squares) - log_det) / 2 - penalty) > best.log_evidence:
                best = cls(tuple(partials), gain)
        return best

    @property
    def order(self) -> int:
        return len(self.partials)

    @property
    def design_effect(self) -> float:
        """1 + 2 Σ ρₖ, which is how many rows count as one in a mean."""
        return math.prod((1 + partial) / (1 - partial) for partial in self.partials)

    @cached_property
    def _filters(self) -> list[Array]:
        """Levinson's recursion: for each order from 0, the weights of a row and of those before it."""
        filters = [np.ones(1)]
        for partial in self.partials:
            padded = np.append(filters[-1], 0.0)
            filters.append((padded - partial * padded[::-1]) / math.sqrt(1 - partial**2))
        return filters

    def whiten(self, values: Array) -> Array:
        """Apply W along the last axis."""
        rows, white = values.shape[-1], np.zeros(values.shape)
        for lag, weight in enumerate(self._filters[-1][:rows]):
            white[..., lag:] += weight * values[..., : rows - lag]
        for row, weights in enumerate(self._filters[: min(self.order, rows)]):
            white[..., row] = values[..., : row + 1] @ weights[::-1]
        return white

    def covariance(self, design: Array) -> Array:
        """Return X R Xᵀ, the covariance of the errors' sums against each row of X, shape (columns, rows)."""
        from scipy.linalg import solve_banded

        # Wᵀ, by its diagonals.
        bands = np.repeat(self._filters[-1][::-1, None], design.shape[1], axis=1)
        for row, weights in enumerate(self._filters[: design.shape[1]]):
            bands[-len(weights) :, row] = weights[::-1]
        coloured = solve_banded((0, self.order), bands, design.T, check_finite=False)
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
            return Autoregression((1 - math.exp(log_gap), *self.partials[1:]), self.log_evidence)

        def loss(log_gap: float) -> float:
            process = trial(log_gap)
            *fitted, left = np.log(np.abs(np.linalg.qr(process.whiten(columns).T, mode="r").diagonal()))
            first = np.log([weights[0] for weights in process._filters])
            return (rows - len(fitted)) * left + sum(fitted) - first.sum() - (rows - len(first)) * first[-1]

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
