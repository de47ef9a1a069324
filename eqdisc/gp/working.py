"""The likelihood near a fit, as a weighted least-squares problem for each latent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from eqdisc.arrays import Array
from eqdisc.gp.latent import Latent
from eqdisc.gp.matrices import cholesky, weighted_gram
from eqdisc.gp.rows import Rows
from eqdisc.gp.solver import Fit
from eqdisc.gp.terms import Term, features
from eqdisc.likelihoods import Density

# The least information with which a row holds on to its latent when the terms change. A row that says
# next to nothing could otherwise be thrown so far that its exponential overflows.
_MIN_HOLD = 0.02
_FIRST_STEP = 0.5
# In standard deviations: where a residual is cut off, and what a correlation must reach to count.
_OUTLIER, _CLEARLY = 3.0, 3.5
# Any real fit leaves neighbours about this much alike. The discount sets in between this and twice this.
_MISFIT = 0.15
# Signal that is not yet fitted makes neighbours alike too, so the discount must leave enough to find it.
_MAX_REDUNDANCY, _MIN_ROWS_LEFT = 6.0, 1000


@dataclass(frozen=True, eq=False)
class WorkingProblem:
    """log p(y | f + δ) ≈ Σ slope · δ − information · δ² / 2, for one latent with the others held still.

    Attributes:
        f: The latent's mean in each row, less its baseline.
        dispersion: How much more sums of slopes scatter than the likelihood expects; at least one.
            Evidence is divided by it, so that outliers or shared errors are not taken for structure.
    """

    rows: Rows
    latent: Latent
    f: Array
    slope: Array
    information: Array
    dispersion: float

    def sums(self, terms: Sequence[Term], response: Array) -> tuple[Array, Array]:
        """Return Φ diag(information) Φᵀ and Φ response for the features Φ of these terms."""
        size = sum(map(len, terms))
        gram, moment = np.zeros((size, size)), np.zeros(size)
        for chunk, points in self.rows.batches():
            matrix = features(terms, points)
            gram += weighted_gram(matrix, self.information[chunk])
            moment += matrix @ response[chunk]
        return gram, moment

    def rebased(self, terms: Sequence[Term]) -> Latent:
        """Return the latent with these terms that is nearest to the present one, part of a step on."""
        held = replace(self, information=self.information + _MIN_HOLD / self.latent.scale**2)
        gram, moment = held.sums(terms, held.information * self.f + _FIRST_STEP * self.slope)
        precision = gram + np.eye(len(gram))
        mean = linalg.cho_solve((cholesky(precision), True), moment)
        return replace(self.latent, terms=tuple(terms), mean=mean, precision=precision)


def working_problems(rows: Rows, density: Density, fit: Fit) -> list[WorkingProblem]:
    problems = []
    for latent, f, slope, fisher in zip(
        fit.latents, fit.f, fit.slopes, density.information(*fit.f), strict=True
    ):
        information = rows.weights * fisher
        scatter = max(1.0, (slope**2 / rows.weights).sum() / information.sum())
        dispersion = scatter * _redundancy(rows, slope / np.sqrt(rows.weights * information + 1e-300))
        varying = f - latent.baseline(rows.points())
        problems.append(WorkingProblem(rows, latent, varying, slope, information, dispersion))
    return problems


def _redundancy(rows: Rows, residuals: Array) -> float:
    """Return how many rows are worth one independent row, by the likeness of nearest neighbours' residuals.

    Points of a grid or a time series share their errors, and would otherwise vouch for each other's noise.
    """
    own, near = (np.clip(residuals[side], -_OUTLIER, _OUTLIER) for side in rows.neighbours)
    products = own * near / (np.mean(own**2 + near**2) / 2 + 1e-300)
    likeness = products.mean()
    if likeness < max(_MISFIT, _CLEARLY * products.std() / np.sqrt(len(products))):
        return 1.0
    likeness = min(likeness, 2 * (likeness - _MISFIT))
    return float(
        np.clip(
            (1 + likeness) / (1 - likeness + 1e-9), 1, np.clip(len(rows) / _MIN_ROWS_LEFT, 1, _MAX_REDUNDANCY)
        )
    )
