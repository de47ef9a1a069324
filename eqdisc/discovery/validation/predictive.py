"""The distribution of a new row's target, averaged over the constants' posterior and over rival forms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.uncertainty import Uncertainty
from eqdisc.formulas.evaluation import Columns
from eqdisc.likelihoods.mixture import Mixture, ParameterDraws

# Draws for a form that has much of the weight, and for one that has less.
_DRAWS, _FEW_DRAWS = 64, 16
_MUCH_WEIGHT = 0.25
# A variance that grows by a smaller share widens an interval by under 0.5%.
_NEGLIGIBLE = 0.01
_CHUNK = 4096


@dataclass(frozen=True)
class WeightedForm:
    """An equation, the posterior of its constants, and its own probability up to a common factor."""

    equation: Equation
    uncertainty: Uncertainty
    weight: float


@dataclass(frozen=True, eq=False)
class Predictive:
    """The target in some rows: as the `equation` has it, or where that is in doubt, as the `forms` do.

    Attributes:
        gaps: For an input that has imputations, the rows that lack it, and those equally likely values.
    """

    equation: Equation
    columns: Columns
    rows: int
    forms: Sequence[WeightedForm] = ()
    gaps: Mapping[str, tuple[Array, Array]] = field(default_factory=dict)

    @cached_property
    def latents(self) -> Array:
        return self.equation.evaluate(self.columns, self.rows)

    @cached_property
    def values(self) -> dict[str, Array]:
        return self.equation.likelihood.values(self.latents)

    def cdf(self, y: Array) -> Array:
        """Return P(Y ≤ y) in each row."""
        probability = self.equation.likelihood.cdf(y, self.values)
        for index, mixture in self._mixtures():
            probability[index] = mixture.cdf(y[index])
        return np.where(self._at_zero, y >= 0, probability)

    def quantile(self, levels: Array) -> Array:
        """Return the quantiles, with the shape of the levels and then one axis of rows."""
        quantiles = np.array(self.equation.likelihood.quantile(levels[..., None], self.values))
        for index, mixture in self._mixtures() if levels.size else ():
            for position, level in np.ndenumerate(levels):
                quantiles[(*position, index)] = mixture.quantile(level)
        return np.where(self._at_zero, 0.0, quantiles)

    def sample(self, rng: np.random.Generator, draws: int | None = None) -> Array:
        """Return one draw for each row, or an array of shape (draws, rows). All are independent."""
        y = self.equation.likelihood.sample(self.values, rng, draws)
        for index, mixture in self._mixtures():
            y[..., index] = mixture.sample(rng, (*y.shape[:-1], len(index)))
        return np.where(self._at_zero, 0.0, y)

    @cached_property
    def _at_zero(self) -> Array:
        """Marks the rows whose target is 0 for certain, as the training rows on that part of the law were."""
        return self.equation.exact_zeros & (self.latents[self.equation.likelihood.centre] == 0)

    @cached_property
    def _uncertain_rows(self) -> Array:
        """All rows after a small table. After a large one, those of high leverage or beyond its range."""
        if not self.forms or not (uncertainty := self.forms[0].uncertainty).rows:
            return np.arange(0)
        if uncertainty.degrees_of_freedom < len(uncertainty.root) / _NEGLIGIBLE:
            return np.arange(self.rows)
        sd = uncertainty.latent_sd(self.equation, self.columns, self.rows)
        uncertain = (sd**2 * self.equation.likelihood.information(self.latents) > _NEGLIGIBLE).any(axis=0)
        for name, (low, _, high) in self.equation.ranges.items():
            uncertain |= (self.columns[name] < low) | (self.columns[name] > high)
        return np.flatnonzero(uncertain)

    def _mixtures(self) -> Iterator[tuple[Array, Mixture]]:
        incomplete = np.flatnonzero(np.any([missing for missing, _ in self.gaps.values()], axis=0))
        for index, columns in self._chunks(np.setdiff1d(self._uncertain_rows, incomplete)):
            yield index, Mixture([self._component(form, columns, len(index)) for form in self.forms])
        for index, columns in self._chunks(incomplete):
            yield index, Mixture([self._imputed(index, columns)])

    def _chunks(self, rows: Array) -> Iterator[tuple[Array, Columns]]:
        for start in range(0, len(rows), _CHUNK):
            index = rows[start : start + _CHUNK]
            yield index, {name: column[index] for name, column in self.columns.items()}

    def _imputed(self, index: Array, columns: Columns) -> ParameterDraws:
        """Average over what may lie behind the gaps, which is in far more doubt than the constants are."""
        rng, count = np.random.default_rng(0), max(len(values) for _, values in self.gaps.values())
        draws = {name: np.tile(column, (count, 1)) for name, column in columns.items()}
        for name, (missing, values) in self.gaps.items():
            draws[name][:, missing[index]] = rng.permutation(np.resize(values, count))[:, None]
        latents = self.equation.evaluate({name: x.ravel() for name, x in draws.items()}, count * len(index))
        likelihood = self.equation.likelihood
        return ParameterDraws(likelihood, likelihood.values(latents.reshape(-1, count, len(index))), 1.0)

    def _component(self, form: WeightedForm, columns: Columns, rows: int) -> ParameterDraws:
        weight = form.weight
        count, likelihood = _DRAWS if weight > _MUCH_WEIGHT else _FEW_DRAWS, form.equation.likelihood
        latents = form.uncertainty.draws(form.equation, columns, rows, count)
        return ParameterDraws(likelihood, likelihood.values(latents), weight)
