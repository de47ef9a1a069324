"""The likelihood of errors that are alike along the rows' sequence: an autoregressive Gaussian copula.

Each row keeps its own distribution, so an equation means what it did. The errors are its normal scores
e = Φ⁻¹(F(y)), and their dependence adds ½ n log(‖We‖² / ‖e‖²) + ½ log det R to the loss. Under normal noise
that makes the fit generalised least squares. Each equation has the process that suits its own errors best.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.data.autoregression import Autoregression
from eqdisc.discovery.equation import untie
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.formulas.constants import index_constants, name_constants
from eqdisc.formulas.evaluation import jacobian
from eqdisc.formulas.expression import Expression
from eqdisc.likelihoods import Factor, Likelihood
from eqdisc.likelihoods.links import IDENTITY
from eqdisc.likelihoods.recording import EXACT, ExactZeros

# Beyond this, a probability near 1 has too few digits for a derivative.
_TAIL_SCORE = 6.0
# Scores that scatter less than this, under a spread that is far too wide, are alike by rounding.
_LEAST_SCATTER = 1e-4
# Of a finite difference, in a row's standard deviations.
_STEP = 1e-4


@dataclass(frozen=True, eq=False)
class SerialErrors:
    """The errors of one factor of the likelihood, in the rows that it explains.

    Attributes:
        index: Which of the `rows` those are, in sequence. The other arrays are in that order.
        latents: The factor's own, shape (parameters, rows).
    """

    factor: Factor
    rows: Rows
    index: Array
    outcome: Array
    latents: Array
    root_weights: Array

    def take(self, marked: Array) -> "SerialErrors":
        arrays = self.index, self.outcome, self.latents, self.root_weights
        return SerialErrors(self.factor, self.rows, *(array[..., marked] for array in arrays))

    @cached_property
    def scores(self) -> Array:
        return self._scores_at(self.latents)

    @cached_property
    def process(self) -> Autoregression:
        is_resolved = len(self.scores) > 1 and np.std(self.scores / self.root_weights) > _LEAST_SCATTER
        return self.rows.process(self.scores * is_resolved, self.index)

    def _design(self, jacobians: Array) -> Array:
        """Return ∂e/∂c, given the latents' derivatives ∂f/∂c of shape (parameters, constants, all rows)."""
        density, design = self.factor.density, np.zeros((jacobians.shape[1], len(self.index)))
        for i, information in enumerate(density.information(*self.latents)):
            sd = (information + 1e-300) ** -0.5
            moved = self.latents.copy()
            moved[i] += _STEP * (sd if density.parameters[i].link == IDENTITY else np.minimum(sd, 1))
            slope = np.nan_to_num((self._scores_at(moved) - self.scores) / (moved[i] - self.latents[i]))
            design += slope * jacobians[self.factor.latents][i][:, self.index]
        return design

    @property
    def gain(self) -> float:
        """The nats by which the dependence lowers the loss of independent rows."""
        if not self.process.order:
            return 0.0
        size = self._size
        return (
            self.process.log_evidence
            + self._scale_discount * self._total_weight * (size - 1 - np.log(size)) / 2
        )

    def derivatives(self, jacobians: Array, information: Array) -> tuple[Array, Array]:
        """Return the gradient of the `gain`, and the whole curvature of the factor's loss.

        Args:
            information: Fisher's, for independent rows, of shape (parameters, all rows).
        """
        own = list(zip(jacobians[self.factor.latents], information[self.factor.latents], strict=True))
        if not self.process.order:
            return np.zeros(jacobians.shape[1]), np.sum([(slopes * h) @ slopes.T for slopes, h in own], 0)
        design, innovations = self._design(jacobians), self.process.whiten(self.scores)
        white, precision = self.process.whiten(design), 1 / np.mean(innovations**2)
        along, stretch, rows = white @ innovations * precision, design @ self.scores, len(innovations)
        gradient = (
            stretch / np.mean(self.scores**2) - along + self._scale_discount * (1 - 1 / self._size) * stretch
        )
        curvature = precision * white @ white.T
        if not self.factor.density.discrete:
            # A stretch of all the scores leaves their correlation, and costs only through their size.
            curvature += 2 * (1 - self._scale_discount) * np.outer(stretch, stretch) / self._total_weight
            curvature -= np.outer(along, along) / rows
        spreads = [pair for pair, p in zip(own, self.factor.density.parameters, strict=True) if p.spread]
        for rank, (slopes, h) in enumerate(spreads):
            # Half of a scale's information is in the density's height, which the scores do not show.
            if not rank and not self.factor.density.discrete:
                slopes = slopes - np.average(slopes, axis=1, weights=h + 1e-300)[:, None]
            curvature += (slopes * h) @ slopes.T / 2
        return gradient, curvature

    @property
    def _total_weight(self) -> float:
        return float(np.sum(self.root_weights**2))

    @property
    def _size(self) -> float:
        """The scores' mean square, which is about 1 at the right spread."""
        return float(self.scores @ self.scores) / self._total_weight

    @property
    def _scale_discount(self) -> float:
        """The share of the evidence on that size which dependent rows lack: 2ρ² / (1 + ρ²) at first order."""
        explained = 1 - math.prod(1 - partial**2 for partial in self.process.partials)
        recording = self.factor.recording
        recording = recording.others if isinstance(recording, ExactZeros) else recording
        # Only the loss of a plain density holds the scores' squares, and so has any to discount.
        return (
            2 * explained / (1 + explained)
            if recording == EXACT and not self.factor.density.discrete
            else 0.0
        )

    def _scores_at(self, latents: Array) -> Array:
        """A count takes the middle of its step of the distribution function."""
        density = self.factor.density
        values = density.values(latents)
        share = density.cdf(self.outcome, *values)
        if density.discrete:
            share = share - np.exp(density.log_prob(self.outcome, *latents)) / 2
        return self.root_weights * special.ndtri(share)


def latent_jacobians(likelihood: Likelihood, trees: Sequence[Expression], rows: Rows) -> tuple[Array, Array]:
    """Return the latents, and their derivatives of shape (parameters, constants, rows)."""
    names = [constant.name for constant in index_constants(name_constants(trees))[1]]
    latents, jacobians = np.empty((len(trees), len(rows))), np.zeros((len(trees), len(names), len(rows)))
    for i, tree in enumerate(untie(likelihood, trees)):
        own = [names.index(constant.name) for constant in index_constants([tree])[1]]
        latents[i], jacobians[i, own] = jacobian(tree, rows.columns)
    return latents, jacobians


def serial_errors(likelihood: Likelihood, rows: Rows, latents: Array) -> Iterator[SerialErrors]:
    """Yield the errors of each factor at these latents. Rows in no sequence have none."""
    if rows.sequence is None:
        return
    for factor in likelihood.factors:
        observed, outcome = factor.observe(rows.y[rows.order])
        index = rows.order[observed]
        root_weights = np.ones(len(index)) if rows.weights is None else np.sqrt(rows.weights[index])
        errors = SerialErrors(factor, rows, index, outcome, latents[factor.latents][:, index], root_weights)
        # Rows beyond the tails count as independent. Their scores would be alike for want of digits.
        inside = np.abs(errors.scores) < _TAIL_SCORE * root_weights
        if isinstance(factor.recording, ExactZeros):
            # So do zeros that are scored as a point mass, and so have no density to pay for their likeness.
            inside &= outcome != 0
        yield errors if inside.all() else errors.take(inside)
