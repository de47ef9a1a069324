"""Whether a formula leaves any pattern in noisy values, which tells the search when to stop."""

from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from eqdisc.arrays import Array
from eqdisc.formulas.evaluation import jacobian
from eqdisc.formulas.expression import Expression
from eqdisc.symbolic.builtin.atoms import orthonormal
from eqdisc.symbolic.engine import SearchTarget

_HARMONICS = 5
# The chance that pure noise passes for a pattern.
_FALSE_ALARM = 0.02


def waves(column: Array, count: int) -> Array:
    """Return cosines of a column's rank, from the constant up, shape (count, points)."""
    ranks = (np.searchsorted(np.sort(column), column) + 0.5) / len(column)
    return np.cos(np.pi * np.outer(np.arange(count), ranks))


def leaves_a_pattern(expression: Expression, target: SearchTarget) -> bool:
    """Test the residual against smooth functions of each input and each pair, alone and times the formula."""
    predicted, slopes = jacobian(expression, target.columns)
    residual, given = target.whiten(target.values - predicted), orthonormal(target.whiten(slopes))
    variance = np.mean(residual**2)
    if variance < target.exact_misfit:
        return False
    smooth = [waves(column, _HARMONICS) for column in target.columns.values()]
    smooth += [np.array([a[1] * b[1], a[1] * b[2], a[2] * b[1]]) for a, b in combinations(smooth, 2)]
    for block in smooth:
        for carrier in (1.0, predicted):
            directions = target.whiten(block * carrier)
            directions = orthonormal(directions - (directions @ given.T) @ given)
            explained = np.sum((directions @ residual) ** 2) / variance
            if chdtrc(max(len(directions), 1), explained) < _FALSE_ALARM / (2 * len(smooth)):
                return True
    return False
