"""The likelihood near a fit, as a weighted least-squares problem for each latent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from eqdisc.arrays import Array
from eqdisc.gp.latent import Latent
from eqdisc.gp.rows import Rows
from eqdisc.gp.solver import Fit, weighted_gram
from eqdisc.gp.terms import Term, features
from eqdisc.likelihoods import Density

# In standard deviations: where a residual is cut off, and what a correlation must reach to count.
_OUTLIER, _CLEARLY = 3.0, 3.5
# Signal that is not yet fitted makes neighbours alike too, so the discount must leave enough to find it.
_MAX_REDUNDANCY, _MIN_ROWS_LEFT = 6.0, 1000


@dataclass(frozen=True, eq=False)
class WorkingProblem:
    """log p(y | f + δ) ≈ Σ slope · δ − information · δ² / 2, for one latent with the others held still.

    Attributes:
        f: The latent's mean in each row, less its offset.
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
        """Return the latent with these terms that is nearest to the present one."""
        gram, moment = self.sums(terms, self.information * self.f + 0.5 * self.slope)
        precision = with_prior(gram)
        mean = linalg.cho_solve(linalg.cho_factor(precision), moment)
        return replace(self.latent, terms=tuple(terms), mean=mean, precision=precision)


def with_prior(gram: Array) -> Array:
    """Return I + gram, with a margin for rounding error in a gram so large that it would swamp I."""
    return gram + np.diag(1 + 1e-13 * np.diag(gram))


def working_problems(rows: Rows, density: Density, fit: Fit) -> list[WorkingProblem]:
    problems = []
    for latent, f, slope, fisher in zip(
        fit.latents, fit.f, fit.slopes, density.information(*fit.f), strict=True
    ):
        information = rows.weights * fisher
        scatter = max(1.0, (slope**2 / rows.weights).sum() / information.sum())
        dispersion = scatter * _redundancy(rows, slope / np.sqrt(rows.weights * information + 1e-300))
        problems.append(WorkingProblem(rows, latent, f - latent.offset, slope, information, dispersion))
    return problems


def _redundancy(rows: Rows, residuals: Array) -> float:
    """Return how many rows are worth one independent row, by the likeness of nearest neighbours' residuals.

    Points of a grid or a time series share their errors, and would otherwise vouch for each other's noise.
    """
    own, near = (np.clip(residuals[side], -_OUTLIER, _OUTLIER) for side in rows.neighbours)
    products = own * near / (np.mean(own**2 + near**2) / 2 + 1e-300)
    likeness = products.mean()
    if likeness < _CLEARLY * products.std() / np.sqrt(len(products)):
        return 1.0
    return float(
        np.clip(
            (1 + likeness) / (1 - likeness + 1e-9), 1, np.clip(len(rows) / _MIN_ROWS_LEFT, 1, _MAX_REDUNDANCY)
        )
    )
