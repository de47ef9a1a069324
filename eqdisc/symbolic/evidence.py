"""Weighing formulas: what a term costs, whether a formula is good enough, and which candidates go on."""

from functools import lru_cache
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from eqdisc.arrays import Array
from eqdisc.formulas.evaluation import jacobian
from eqdisc.formulas.expression import Constant, Expression
from eqdisc.formulas.length import (
    NATS_PER_TERM,
    approximate_length,
    description_length,
    naming_length,
    sum_length,
)
from eqdisc.symbolic.engine import Candidate, SearchTarget, orthonormal_basis
from eqdisc.symbolic.front import pareto_front

# What a term costs in a longer sum, beyond what it costs as a formula alone.
_FURTHER_TERM = NATS_PER_TERM - sum_length("formula", 1, has_constant=False)
_HARMONICS = 5
# The chance that pure noise passes for a pattern.
_FALSE_ALARM_RATE = 0.02
# The cost of a formula that no other is likely to beat, and how much more leaves the field open.
_PLAIN_NATS = 14.0
_PLAIN_NATS_PER_INPUT = 3.0
_FULL_BUDGET_NATS = 25.0
# Even after such a formula, the shortest forms get a try.
_MIN_BUDGET_SHARE = 0.05
# A shortlist has the best few by cost, and then the Pareto front, on which each step cuts the misfit so far.
_SHORTLIST_BEST = 5
_SHORTLIST_SIZE = 8
_FRONT_RATIO = 0.7


@lru_cache(maxsize=4096)
def term_length(tree: Expression, inputs: int) -> float:
    """Return what a term adds to the description length, with its sign and coefficient."""
    return approximate_length(Constant(1.0) * tree) + _FURTHER_TERM + naming_length(inputs, tree)


def cosine_basis(column: Array, count: int) -> Array:
    """Return cos(πkr) for k = 0, 1, …, with r a column's ranks scaled to (0, 1); shape (count, points)."""
    ranks = (np.searchsorted(np.sort(column), column) + 0.5) / len(column)
    return np.cos(np.pi * np.outer(np.arange(count), ranks))


def has_residual_pattern(expression: Expression, target: SearchTarget) -> bool:
    """Test the residual against smooth functions of each input and each pair, alone and times the formula.

    Each is a χ² score test that allows for the fitted constants, with a Bonferroni correction.
    """
    target = target.about(expression)
    predicted, derivatives = jacobian(expression, target.columns)
    residual = target.whiten(target.values - predicted)
    tangents = orthonormal_basis(target.whiten(derivatives))
    variance = np.mean(residual**2)
    if variance < 100 * target.exact_misfit:
        return False
    bases = [cosine_basis(column, _HARMONICS) for column in target.columns.values()]
    bases += [np.array([a[1] * b[1], a[1] * b[2], a[2] * b[1]]) for a, b in combinations(bases, 2)]
    for basis in bases:
        for multiplier in (1.0, predicted):
            directions = target.whiten(basis * multiplier)
            directions = orthonormal_basis(directions - (directions @ tangents.T) @ tangents)
            statistic = np.sum((directions @ residual) ** 2) / variance
            if chdtrc(max(len(directions), 1), statistic) < _FALSE_ALARM_RATE / (2 * len(bases)):
                return True
    return False


def budget_share(target: SearchTarget, best: Candidate) -> float:
    """Return the share of the budget to spend: the least after a short, close formula, and at most 1."""
    if target.noisy and has_residual_pattern(best.expression, target):
        return 1.0
    cost = description_length(best.expression) if target.noisy else best.cost
    excess = cost - _PLAIN_NATS - _PLAIN_NATS_PER_INPUT * len(target.inputs)
    return float(np.clip(excess / _FULL_BUDGET_NATS, _MIN_BUDGET_SHARE, 1))


def shortlist(candidates: list[Candidate]) -> list[Candidate]:
    """Return the best few of ranked candidates, and those that fit clearly better than all shorter ones."""
    by_length = sorted(
        candidates, key=lambda candidate: (description_length(candidate.expression), candidate.misfit)
    )
    front = pareto_front(by_length, lambda candidate: candidate.misfit, _FRONT_RATIO)
    return list(dict.fromkeys(candidates[:_SHORTLIST_BEST] + front))[:_SHORTLIST_SIZE]
