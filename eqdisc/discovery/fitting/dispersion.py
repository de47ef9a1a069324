"""What an equation's rows are worth, when its errors are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.likelihoods import ARRAYS

# Relative to the target. No measurement is this precise, and no formula loses more to rounding.
ROUNDING = 1e-8
_DISPERSION_ROWS = 20_000
# Keeps the penalty finite for data with no noise at all.
_MOST_SYSTEMATIC = 0.8
# However alike the errors, a table is worth this many rows, which can pay for a few terms.
_FEWEST_INDEPENDENT = 50


@dataclass(frozen=True)
class Dispersion:
    """How much an equation's rows are worth, given how alike its errors are in similar rows.

    Such errors are not noise that more rows would average away: the rows are correlated, or the equation
    only approximates. Description length and standard errors both count the rows at a discount.

    Attributes:
        design_effect: D, how many rows count as one.
        systematic: ρ, the share of the error that is no noise.
        penalty: The loss that one nat of an equation's length must save: D·ρ / (1 − ρ), and at least 1.
    """

    design_effect: float = 1.0
    systematic: float = 0.0
    penalty: float = 1.0


def is_exact(equation: Equation, problem: FitProblem) -> bool:
    """Tell whether the centre gives the target but for rounding, whose errors may have any pattern."""
    sample, likelihood = problem.sample(_DISPERSION_ROWS), equation.likelihood
    y, centre = (
        sample.rows.y,
        likelihood.centre_link.inverse(sample.latents(equation)[likelihood.centre], ARRAYS),
    )
    return bool((np.abs(y - centre) <= ROUNDING * (np.abs(y) + problem.table.target_size)).all())


def dispersion(equation: Equation, problem: FitProblem, inputs: Sequence[str]) -> Dispersion:
    """Correlate each row's standardised score g / √h with those of its neighbours in these inputs."""
    if is_exact(equation, problem):
        return Dispersion()
    sample, likelihood = problem.sample(_DISPERSION_ROWS), equation.likelihood
    gradient, information = likelihood.score(sample.rows.y, sample.latents(equation))
    estimates = []
    for parameter, g, h in zip(likelihood.parameters, gradient, information, strict=True):
        if parameter.spread or not inputs or not g.any() or not (used := h > 0).any():
            continue
        neighbourhoods = sample.rows.neighbourhoods(inputs, used)
        if neighbourhoods.neighbours.size:
            errors = np.divide(g, np.sqrt(h), out=np.zeros_like(g), where=used)
            if problem.serial:
                # The problem allows for what follows from the sequence, so only the rest is a pattern.
                order = sample.rows.order[used[sample.rows.order]]
                errors[order] = sample.rows.process(errors[order], order).whiten(errors[order])
            dependence = neighbourhoods.dependence(errors[used])
            estimates.append((dependence.design_effect, min(dependence.correlation, _MOST_SYSTEMATIC)))
    if not estimates:
        return Dispersion()
    design_effect, systematic = np.mean(estimates, axis=0).tolist()
    # Where the error is mostly systematic, every further term fits a little better, without end. Where it is
    # mostly noise, the gains run out by themselves. So the penalty follows the odds of the two.
    penalty = min(design_effect * systematic / (1 - systematic), len(problem.rows) / _FEWEST_INDEPENDENT)
    return Dispersion(design_effect, systematic, max(penalty, 1.0))
