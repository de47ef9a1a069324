"""Whole equations fitted to the rows, and the trade between their length and their fit."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eqdisc.discovery.equation import Equation
from eqdisc.discovery.pool import naming_cost
from eqdisc.discovery.rows import Rows
from eqdisc.discovery.scales import as_powers, is_logarithm
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.symbolic.algebra import form, tidy
from eqdisc.symbolic.expression import Expression, complexity
from eqdisc.symbolic.polish import TOLERANCE, snap
from eqdisc.symbolic.refit import Fit, Quadratic, coefficients, refit

# Rows that are enough to fit an equation that is only there for comparison.
_ROUGH_ROWS = 8000
# In nats. A rival that the best beats by less than this is listed even if it is no shorter.
_CLOSE = 6.0


@dataclass(frozen=True, eq=False)
class Fitted:
    """An equation whose constants are fitted to `rows`. `fit.loss` is its negative log-likelihood there."""

    likelihood: Likelihood
    fit: Fit
    rows: Rows

    @classmethod
    def of(
        cls, likelihood: Likelihood, trees: Sequence[Expression], rows: Rows, tolerance: float = TOLERANCE
    ) -> "Fitted":
        return cls(likelihood, refit(trees, rows.objective(likelihood), 25, tolerance), rows)

    @classmethod
    def roughly(cls, likelihood: Likelihood, trees: Sequence[Expression], rows: Rows) -> "Fitted":
        """Fit loosely on some of the rows, and score on all."""
        few = rows.thinned(_ROUGH_ROWS)
        fit = refit(trees, few.objective(likelihood), 12, max(TOLERANCE, 1e-4 * len(few)))
        if few is not rows and math.isfinite(fit.loss):
            loss = -rows.log_prob(Equation(likelihood, fit.expressions)).sum()
            fit = Fit(
                fit.expressions, loss if np.isfinite(loss) else math.inf, fit.curvature * len(rows) / len(few)
            )
        return cls(likelihood, fit, rows)

    @classmethod
    def with_fixed_shapes(cls, likelihood: Likelihood, trees: Sequence[Expression], rows: Rows) -> "Fitted":
        """Fit the coefficients of the terms alone."""
        objective, free = rows.objective(likelihood), coefficients(trees)

        def held(trial: Sequence[Expression]) -> Quadratic:
            full = objective(trial)
            return Quadratic(full.loss, full.gradient * free, full.curvature * np.outer(free, free))

        return cls.of(likelihood, refit(trees, held, 12, TOLERANCE).expressions, rows, math.inf)

    @property
    def trees(self) -> tuple[Expression, ...]:
        return self.fit.expressions

    @cached_property
    def equation(self) -> Equation:
        return Equation(self.likelihood, self.trees)

    @property
    def complexity(self) -> int:
        return sum(map(complexity, self.trees))

    @cached_property
    def sound(self) -> bool:
        """Whether the fit is finite, with no pole near the rows."""
        return math.isfinite(self.fit.loss) and all(map(self.rows.is_safe, self.equation.latents))

    def discounted(self, dispersion: float) -> Fit:
        """Return the fit with `dispersion` rows counted as one."""
        return Fit(self.trees, self.fit.loss / dispersion, self.fit.curvature / dispersion)

    def cost(self, dispersion: float) -> float:
        """Return the description length of the equation and of the rows given it."""
        return self.discounted(dispersion).cost + naming_cost(len(self.rows.names), *self.trees)

    def snapped(self, dispersion: float) -> "Fitted":
        """Return the equation with its constants at simple values wherever the rows allow."""
        objective = self.rows.objective(self.likelihood, dispersion)
        # In an equation that only approximates, a round coefficient would be a coincidence.
        fit = snap(self.discounted(dispersion), objective, failures=3, factors=dispersion == 1)
        shorter = Fitted(
            self.likelihood,
            Fit(fit.expressions, fit.loss * dispersion, fit.curvature * dispersion),
            self.rows,
        )
        return shorter if shorter.sound else self

    def tidied(self) -> "Fitted":
        """Return the equation fitted in full, with any constants that do one job merged."""
        pairs = zip(self.likelihood.parameters, map(tidy, self.trees), strict=True)
        trees = [as_powers(tree) if is_logarithm(parameter) else tree for parameter, tree in pairs]
        better = Fitted.of(self.likelihood, trees, self.rows)
        return better if better.sound else self


def pareto(equations: Iterable[Fitted], chosen: Fitted, dispersion: float) -> list[Fitted]:
    """Return, simplest first, those that fit better than all simpler ones or nearly tie with `chosen`."""
    distinct: dict[tuple[str, ...], Fitted] = {}
    for one in [chosen, *sorted(equations, key=lambda one: one.cost(dispersion))]:
        distinct.setdefault((one.likelihood.name, *map(form, one.trees)), one)
    front, best = [], math.inf
    for one in sorted(distinct.values(), key=lambda one: (one.complexity, one.fit.loss)):
        if one.fit.loss < best or one.cost(dispersion) < chosen.cost(dispersion) + _CLOSE:
            front.append(one)
            best = min(best, one.fit.loss)
    return front
