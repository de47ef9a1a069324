"""The likelihood near a fit, as an IRLS (weighted least-squares) problem for each latent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.matrices import cholesky_solve, weighted_gram
from eqdisc.gp.inference.rows import AnyRows, GridRows
from eqdisc.gp.inference.solver import ROUGH, RowValues, VariationalFit, solve
from eqdisc.gp.kernels.terms import Term, features
from eqdisc.likelihoods import Density, Factor
from eqdisc.parallel.parts import Parts

# When the terms change: the information that ties each row to its latent's present value, and the share of
# a Newton step that is taken. A row that says next to nothing could otherwise be thrown so far that its
# exponential overflows.
DAMPING, _FIRST_STEP = 0.02, 0.5
# Any real fit leaves neighbours correlated about this much. The discount sets in between this and twice this.
_MISFIT = 0.15
# Signal that is not yet fitted makes neighbours alike too, so the discount must leave enough to find it.
_MAX_DESIGN_EFFECT, _MIN_EFFECTIVE_ROWS = 6.0, 1000
# At a held noise level each of five equal terms gains a tenth of a nat a row, which in so few pays for none.
# In more rows it is better held: it then falls round by round, and lets the simple terms in first.
_FEW_ROWS = 60
_ONE_PASS = replace(ROUGH, passes=0)


@dataclass(frozen=True, eq=False)
class TaylorExpansion:
    """log p(y | f + δ) ≈ Σ gradient · δ − information · δ² / 2 in some rows. `f` is less its baseline."""

    f: Array
    gradient: Array
    information: Array

    @property
    def squares(self) -> float:
        """Σ information · z², where z = f + gradient / information."""
        return float(((self.information * self.f + self.gradient) ** 2 / (self.information + 1e-300)).sum())

    def pearson_residuals(self, weights: Array) -> Array:
        """Return each row's gradient over its standard deviation under the likelihood."""
        return self.gradient / np.sqrt(weights * self.information + 1e-300)


@dataclass(frozen=True, eq=False)
class LatentIRLS:
    """The likelihood as a quadratic in one latent, with the others held still.

    Attributes:
        expansions: One for each part of the rows.
        dispersion: How much more sums of gradients scatter than the likelihood expects; at least one.
            Log evidence is divided by it, so that outliers or shared errors are not taken for structure.
        total_squares: Σ information · z², of the working response z = f + gradient / information.
        free_noise: Whether the noise's size is integrated out while terms are judged, and not held.
    """

    rows: AnyRows
    latent: Latent
    expansions: Parts[TaylorExpansion]
    total_information: float
    dispersion: float
    total_squares: float
    free_noise: bool

    @property
    def expansion(self) -> TaylorExpansion:
        """That of rows which are in one piece."""
        return self.expansions.only

    def normal_equations(
        self, terms: Sequence[Term], damping: float = 0.0, step: float = 1.0
    ) -> tuple[Array, Array]:
        """Return Φ diag(h) Φᵀ and Φ (h f + step · gradient) for these terms, at h = information + damping."""
        return self.rows.parts.sum(partial(_normal_equations, terms, damping, step), self.expansions)

    def project(self, terms: Sequence[Term]) -> Latent:
        """Return the latent with these terms that is nearest to the present one, part of a step on."""
        gram, moment = self.normal_equations(terms, DAMPING / self.latent.scale**2, _FIRST_STEP)
        precision = gram + np.eye(len(gram))
        mean = cholesky_solve(precision, moment)
        return replace(self.latent, terms=tuple(terms), mean=mean, precision=precision)


def irls_problems(rows: AnyRows, factor: Factor, fit: VariationalFit) -> list[LatentIRLS]:
    """Expand the likelihood about a fit, for each of the factor's latents.

    The dispersion is Pearson's, Σ gradient² / Σ information, times the design effect of dependent rows.
    """
    expansions = rows.parts.map(partial(_expand, factor.density, fit.latents), fit.row_values).persist()
    totals = rows.parts.sum(_totals, expansions)
    design_effects = _design_effects(rows, factor, fit.latents, expansions)
    problems = []
    for i, (scatter, information, squares) in enumerate(totals):
        dispersion = max(1.0, scatter / information) * design_effects[i]
        has_noise = not (factor.density.discrete or factor.density.parameters[i].spread)
        free_noise = has_noise and len(rows) <= _FEW_ROWS
        own = expansions.map(itemgetter(i))
        problems.append(LatentIRLS(rows, fit.latents[i], own, information, dispersion, squares, free_noise))
    return problems


def _expand(
    density: Density, latents: Sequence[Latent], rows: GridRows, values: RowValues
) -> list[TaylorExpansion]:
    """Return each latent's expansion in the sum of its terms, with Fisher's information as the curvature."""
    fisher = density.information(*values.f)
    expansions = []
    for i, latent in enumerate(latents):
        gain = latent.gain(rows.points())
        f = (values.f[i] - latent.baseline(rows.points())) / np.where(gain, gain, 1.0)
        expansions.append(TaylorExpansion(f, values.gradient[i] * gain, rows.weights * fisher[i] * gain**2))
    return expansions


def _totals(rows: GridRows, expansions: list[TaylorExpansion]) -> list[tuple[float, float, float]]:
    return [
        ((expansion.gradient**2 / rows.weights).sum(), expansion.information.sum(), expansion.squares)
        for expansion in expansions
    ]


def _normal_equations(
    terms: Sequence[Term], damping: float, step: float, rows: GridRows, expansion: TaylorExpansion
) -> tuple[Array, Array]:
    information = expansion.information + damping
    response = information * expansion.f + step * expansion.gradient
    size = sum(map(len, terms))
    gram, moment = np.zeros((size, size)), np.zeros(size)
    for chunk, points in rows.batches():
        matrix = features(terms, points)
        gram += weighted_gram(matrix, information[chunk])
        moment += matrix @ response[chunk]
    return gram, moment


def _design_effects(
    rows: AnyRows, factor: Factor, latents: Sequence[Latent], by_part: Parts[list[TaylorExpansion]]
) -> list[float]:
    """Return, for each latent, how many rows are worth one independent row.

    Points of a grid or a time series share their errors, and would otherwise vouch for each other's noise.
    """
    cap = min(len(rows) / _MIN_EFFECTIVE_ROWS, _MAX_DESIGN_EFFECT)
    if cap <= 1:
        return [1.0] * len(latents)
    neighbourhoods = rows.local.neighbourhoods
    if isinstance(rows, GridRows):
        sample, expansions = rows, by_part.only
    else:
        # The expansions are with the parts, so those of the few rows that count here are made again.
        indices, neighbourhoods = neighbourhoods.compact()
        sample = rows.local[indices]
        values = solve(sample, factor, latents, _ONE_PASS).row_values.only
        expansions = _expand(factor.density, latents, sample, values)
    residuals = (expansion.pearson_residuals(sample.weights) for expansion in expansions)
    return [min(_design_effect(rho), cap) for rho in map(neighbourhoods.nearest_correlation, residuals)]


def _design_effect(correlation: float) -> float:
    """Return (1 + ρ) / (1 − ρ), that of AR(1) errors, where ρ leaves out the correlation of any misfit."""
    if correlation <= _MISFIT:
        return 1.0
    rho = min(correlation, 2 * (correlation - _MISFIT))
    return max((1 + rho) / (1 - rho + 1e-9), 1.0)
