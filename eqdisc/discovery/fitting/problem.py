"""What a fit of an equation minimises: the weighted negative log-likelihood of some rows.

With latents f(x; c) of the constants c, the score g = ∂log p/∂f and the Fisher information h, the gradient
of the loss is −Σ g ∂f/∂c and its expected curvature is Σ h (∂f/∂c)(∂f/∂c)ᵀ. Steps on those are Fisher
scoring.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.equation import Equation, untie
from eqdisc.discovery.fitting.copula import SerialErrors, latent_jacobians, serial_errors
from eqdisc.discovery.fitting.rows import CHUNK, Rows
from eqdisc.formulas.constants import index_constants, name_constants
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.expression import Expression
from eqdisc.likelihoods import Likelihood
from eqdisc.symbolic.fitting.least_squares import Objective, Quadratic

# Relative to the target: above the rounding error of a formula, and below any noise of a measurement.
_DITHER = 1e-13
_JITTER = np.sin(2.0 * np.arange(CHUNK) ** 2)
# No density of a float is as high as e to this power. Only rounding, at absurd parameters, gives more.
_IMPOSSIBLE = 750.0


@contextmanager
def fitting_numerics() -> Iterator[None]:
    """Use one BLAS thread, as the matrices are small, and let trial formulas overflow in silence."""
    # Loading a result should not wait for this import.
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
        yield


@dataclass(frozen=True, eq=False)
class IRLSProblem:
    """The loss near some latents, as least squares: ½ Σ weight · (latent + residual − formula)².

    The weight is the Fisher information h, and the residual is g / h. Each has the shape (parameters, rows).
    """

    latents: Array
    residuals: Array
    weights: Array

    @property
    def responses(self) -> Array:
        return self.latents + self.residuals

    def take(self, index: Array | slice) -> "IRLSProblem":
        return IRLSProblem(self.latents[:, index], self.residuals[:, index], self.weights[:, index])


@dataclass(frozen=True, eq=False)
class _Observations:
    """Rows as the likelihood sees them. It travels to the parts of a large table."""

    rows: Rows
    likelihood: Likelihood
    target_size: float

    @cached_property
    def y(self) -> Array:
        """The target, with a trace of noise that keeps the spread about an exact law above zero."""
        y = self.rows.y
        if self.likelihood.density.discrete or self.likelihood.resolution:
            return y
        size = np.minimum(
            _DITHER * np.maximum(self.target_size, np.abs(y) / 10),
            1e-3 * np.minimum(np.abs(y), np.abs(1 - y)),
        )
        return y + size * np.resize(_JITTER, len(y))

    def loss(self, latents: Array) -> float:
        log_prob, weights = self.likelihood.log_prob(self.y, latents), self.rows.weights
        return -float(log_prob.sum() if weights is None else log_prob @ weights)

    def score(self, latents: Array) -> tuple[Array, Array]:
        gradient, information = self.likelihood.score(self.y, latents)
        if (weights := self.rows.weights) is None:
            return gradient, information
        return gradient * weights, information * weights


@dataclass(frozen=True, eq=False)
class FitProblem:
    """Fit equations to `rows`, with no constraint. A `ConstrainedProblem` overrides the last methods.

    Attributes:
        table: All the rows at hand, held out or not. A formula must be defined on each.
        known: A part of each latent that the equations leave out, or none.
        serial: Whether the loss allows for errors that are alike along the rows' sequence.
    """

    rows: Rows
    table: Rows
    known: tuple[Expression, ...] = ()
    serial: bool = False
    _fitting: dict[Likelihood, Likelihood] = field(default_factory=dict, repr=False)

    constrained: ClassVar[bool] = False

    def on(self, rows: Rows) -> Self:
        """Return the same problem on other rows."""
        return self if rows is self.rows else replace(self, rows=rows)

    def sample(self, count: int) -> Self:
        return self.on(self.rows.sample(count))

    def split(self, test: Array) -> tuple[Self, Self]:
        """Return the problem on the rows that are not marked, and on those that are."""
        training = self.on(self.rows.take(np.flatnonzero(~test))) if test.any() else self
        return training, self.on(self.rows.take(np.flatnonzero(test)))

    def unconstrained(self) -> "FitProblem":
        return FitProblem(self.rows, self.table, self.known, self.serial)

    def outcomes(self, likelihood: Likelihood) -> Array:
        """Return the target as it is fitted."""
        return _Observations(self.rows, likelihood, self.table.target_size).y

    def latents(self, equation: Equation) -> Array:
        """Return an equation's latents with any known parts, shape (parameters, rows)."""
        return _with_known(
            self.known, self.rows, equation.evaluate(self.rows.columns, len(self.rows), warn=False)
        )

    def mean_nll(self, equation: Equation) -> float | None:
        """Return the score that is reported, the weighted mean negative log-likelihood, if there are rows."""
        if not len(rows := self.rows):
            return None
        loss = _Observations(rows, equation.likelihood, self.table.target_size).loss(self.latents(equation))
        return loss / float(len(rows) if rows.weights is None else rows.weights.sum())

    def loss_at(self, likelihood: Likelihood, latents: Array) -> float:
        """Return the negative log-likelihood at latents that lack the known parts."""
        return self._observations(likelihood).loss(_with_known(self.known, self.rows, latents))

    def irls_at(self, likelihood: Likelihood, latents: Array) -> IRLSProblem:
        """Linearise about whole latents. Those of the result lack the known parts."""
        gradient, weights = self._observations(likelihood).score(latents)
        residuals = np.divide(gradient, weights, out=np.zeros_like(weights), where=weights > 0)
        return IRLSProblem(
            latents - _offsets(self.known, self.rows) if self.known else latents, residuals, weights
        )

    def irls(self, equation: Equation) -> IRLSProblem:
        """Linearise about an equation."""
        return self.irls_at(equation.likelihood, self.latents(equation))

    def misfit(self, likelihood: Likelihood, discount: float = 1.0) -> Objective:
        """Return the negative log-likelihood over `discount`, with its gradient and Fisher information."""
        quadratic = _serial_quadratic if self.serial and self.rows.sequence is not None else _quadratic
        summand = partial(quadratic, self._for_fitting(likelihood), self.table.target_size, self.known)

        def objective(trees: Sequence[Expression]) -> Quadratic:
            loss, gradient, curvature = self.rows.total(partial(summand, trees))
            return Quadratic(loss / discount, gradient / discount, curvature / discount)

        return objective

    def _for_fitting(self, likelihood: Likelihood) -> Likelihood:
        """Return what to maximise, which allows for ties and zeros, and is one for all subsets."""
        if likelihood not in self._fitting:
            self._fitting[likelihood] = likelihood.for_formulas(self.table.y)
        return self._fitting[likelihood]

    def _observations(self, likelihood: Likelihood) -> _Observations:
        return _Observations(self.rows, self._for_fitting(likelihood), self.table.target_size)

    def loss(self, equation: Equation) -> float:
        """Return the value of the `objective`."""
        likelihood = self._for_fitting(equation.likelihood)
        loss = self.rows.total(partial(_loss, likelihood, self.table.target_size, self.known, equation))
        return loss - self.serial_gain(equation) if self.serial else loss

    def serial_errors(self, equation: Equation) -> list[SerialErrors]:
        """Return the errors of the rows at hand, in sequence."""
        likelihood = self._for_fitting(equation.likelihood)
        return _serial_errors(likelihood, self.known, equation, self.rows.sample(len(self.rows)))

    def serial_design_effect(self, equation: Equation) -> float:
        """Return how many successive rows count as one in a mean of its errors."""
        effects = (errors.process.design_effect for errors in self.serial_errors(equation))
        return min(max([1.0, *effects]), len(self.rows))

    def serial_gain(self, equation: Equation) -> float:
        """Return the nats by which the dependence of its errors lowers an equation's loss."""
        return self.rows.total(
            partial(_serial_gain, self._for_fitting(equation.likelihood), self.known, equation)
        )

    def objective(self, likelihood: Likelihood, discount: float = 1.0) -> Objective:
        """Return what a fit minimises: the `misfit`, plus any penalty for violating constraints."""
        return self.misfit(likelihood, discount)

    def admits_term(self, index: int, term: Expression) -> bool:
        """Tell whether one parameter may have this term."""
        return True

    def admits(self, equation: Equation) -> bool:
        """Tell whether an equation meets the constraints that no refit of its constants could impose."""
        return True

    def suggested_terms(self, index: int, terms: Iterable[Expression]) -> list[Expression]:
        """Return the terms that constraints call for in one parameter, given those that were found."""
        return []

    def is_known_wave(self, term: Expression) -> bool:
        """Tell whether a term repeats because a prior says so, however few of its cycles the rows hold."""
        return False

    def violations(self, equation: Equation) -> tuple[float | None, ...]:
        """Return an equation's figure for each prior."""
        return ()


def _offsets(known: Sequence[Expression], rows: Rows) -> Array:
    return np.array([evaluate(part, rows.columns) for part in known])


def _with_known(known: Sequence[Expression], rows: Rows, latents: Array) -> Array:
    return latents + _offsets(known, rows) if known else latents


def _loss(
    likelihood: Likelihood, target_size: float, known: Sequence[Expression], equation: Equation, rows: Rows
) -> float:
    loss = 0.0
    with np.errstate(all="ignore"):
        for _, chunk in rows.chunks():
            latents = _with_known(known, chunk, equation.evaluate(chunk.columns, len(chunk)))
            loss += _Observations(chunk, likelihood, target_size).loss(latents)
    return loss


def _serial_errors(
    likelihood: Likelihood, known: Sequence[Expression], equation: Equation, rows: Rows
) -> list[SerialErrors]:
    latents = _with_known(known, rows, equation.evaluate(rows.columns, len(rows), warn=False))
    return list(serial_errors(likelihood, rows, latents))


def _serial_gain(
    likelihood: Likelihood, known: Sequence[Expression], equation: Equation, rows: Rows
) -> float:
    with np.errstate(all="ignore"):
        return sum(errors.gain for errors in _serial_errors(likelihood, known, equation, rows))


def _serial_quadratic(
    likelihood: Likelihood,
    target_size: float,
    known: Sequence[Expression],
    trees: Sequence[Expression],
    rows: Rows,
) -> tuple[float, Array, Array]:
    loss, gradient, curvature = _quadratic(likelihood, target_size, known, trees, rows)
    if rows.sequence is None or not math.isfinite(loss):
        return loss, gradient, curvature
    latents, jacobians = latent_jacobians(likelihood, trees, rows)
    latents, curvature = _with_known(known, rows, latents), np.zeros_like(curvature)
    information = likelihood.score(rows.y, latents)[1] * (1.0 if rows.weights is None else rows.weights)
    for errors in serial_errors(likelihood, rows, latents):
        slope, own = errors.derivatives(jacobians, information)
        loss, gradient, curvature = loss - errors.gain, gradient - slope, curvature + own
    return loss, gradient, curvature


def _quadratic(
    likelihood: Likelihood,
    target_size: float,
    known: Sequence[Expression],
    trees: Sequence[Expression],
    rows: Rows,
) -> tuple[float, Array, Array]:
    order = {constant.name: index for index, constant in enumerate(index_constants(name_constants(trees))[1])}
    formulas = untie(likelihood, trees)
    indices = [np.array([order[c.name] for c in index_constants([tree])[1]], dtype=int) for tree in formulas]
    loss, gradient, curvature = 0.0, np.zeros(len(order)), np.zeros((len(order), len(order)))
    for _, chunk in rows.chunks():
        values, jacobians = zip(*(jacobian(tree, chunk.columns) for tree in formulas), strict=True)
        observations = _Observations(chunk, likelihood, target_size)
        latents = _with_known(known, chunk, np.array(values))
        loss += observations.loss(latents)
        if not -_IMPOSSIBLE * len(rows) < loss < math.inf:
            return math.inf, gradient, curvature
        for index, derivatives, g, h in zip(indices, jacobians, *observations.score(latents), strict=True):
            gradient[index] -= derivatives @ g
            derivatives *= np.sqrt(h)
            curvature[np.ix_(index, index)] += derivatives @ derivatives.T
    return loss, gradient, curvature
