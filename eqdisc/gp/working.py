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


@dataclass(frozen=True, eq=False)
class WorkingProblem:
    """log p(y | f + δ) ≈ Σ slope · δ − information · δ² / 2, for one latent with the others held still.

    Attributes:
        f: The latent's mean in each row, less its offset.
        dispersion: How much more the slopes scatter than the likelihood expects, and at least one. Evidence
            is divided by it, so that outliers or a wrong family do not pass for structure.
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
        dispersion = max(1.0, (slope**2 / rows.weights).sum() / information.sum())
        problems.append(WorkingProblem(rows, latent, f - latent.offset, slope, information, dispersion))
    return problems
