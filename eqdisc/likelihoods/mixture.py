"""A weighted average of distributions, such as those of an equation's posterior draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.arrays import Array
from eqdisc.likelihoods.likelihood import Likelihood, Values

# In probability: far below the error that a finite number of draws leaves.
_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class ParameterDraws:
    """Equally likely draws of one family's parameters, each of shape (draws, rows)."""

    likelihood: Likelihood
    values: Values
    weight: float

    def at(self, index: object) -> Values:
        return {name: value[index] for name, value in self.values.items()}


@dataclass(frozen=True, eq=False)
class Mixture:
    """Components over the same rows. Their weights need not add up to 1."""

    components: Sequence[ParameterDraws]

    def cdf(self, y: Array, rows: Array | slice = slice(None)) -> Array:
        """Return P(Y ≤ y) in these rows."""
        each = [c.likelihood.cdf(y, c.at(np.s_[:, rows])).mean(axis=0) for c in self.components]
        return np.average(each, axis=0, weights=[c.weight for c in self.components])

    def quantile(self, q: float) -> Array:
        """Return the least y with P(Y ≤ y) ≥ q, which lies among the draws' own quantiles."""
        # Predicting a mean should not wait for this import.
        from scipy.optimize.elementwise import find_root

        each = np.vstack([c.likelihood.quantile(q, c.values) for c in self.components])
        low, high = each.min(axis=0), each.max(axis=0)
        if q in (0, 1):
            return high if q else low
        # A point mass at either end may hold the level.
        at_low = self.cdf(low) >= q
        rows = np.flatnonzero(~at_low & (self.cdf(np.nextafter(high, -np.inf)) >= q))
        are_counts = all(c.likelihood.density.discrete for c in self.components)
        root = find_root(
            lambda y, rows: self.cdf(y, rows) - q,
            (low[rows], high[rows]),
            args=(rows,),
            tolerances={"xatol": 0.25} if are_counts else {"fatol": _TOLERANCE},
        )
        quantiles = np.where(at_low, low, high)
        quantiles[rows] = root.x.round() if are_counts else root.x
        return quantiles

    def sample(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Return independent draws. The last axis is that of the rows."""
        weights = np.array([c.weight for c in self.components])
        chosen, y = rng.choice(len(weights), shape, p=weights / weights.sum()), np.empty(shape)
        for number, component in enumerate(self.components):
            rows = np.nonzero(chosen == number)[-1]
            draws = rng.integers(len(next(iter(component.values.values()))), size=len(rows))
            y[chosen == number] = component.likelihood.sample(component.at((draws, rows)), rng)
        return y
