"""Many noisy rows as a few precise points, on which forms rank as they would on all the rows.

Forms that fit well differ by smooth functions, so only the noise's projection on those can tell them apart.
The values become that projection, and a sample of the rows stands for the sum of squares.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.problem import SearchProblem, rounded
from eqdisc.symbolic.engine import orthonormal_basis
from eqdisc.symbolic.fitting.compiled import trace
from eqdisc.symbolic.fitting.programs import Code, as_array

_POINTS = 200
# The most polynomials in the inputs' ranks, and the highest degree in one input.
_POLYNOMIALS, _MAX_DEGREE = 60, 8
# The bits of a row's chance that the search sees.
_BITS = 20


def _polynomials(inputs: Array) -> Array:
    """Return products of Chebyshev polynomials in the inputs' ranks, by rising degree."""
    ranks = np.array([np.searchsorted(np.sort(column), column) for column in inputs]) / inputs.shape[1]
    cosines = np.cos(np.arange(_MAX_DEGREE + 1)[:, None, None] * np.arccos(2 * ranks - 1))
    rows = [cosines[0, 0]]
    for degree in range(1, _MAX_DEGREE + 1):
        chosen = list(combinations_with_replacement(range(len(inputs)), degree))
        if len(rows) + len(chosen) > _POLYNOMIALS:
            return np.vstack([rows, *cosines[degree : degree + 2]])
        rows += [np.prod([cosines[factors.count(i), i] for i in set(factors)], axis=0) for factors in chosen]
    return np.array(rows)


def sketch(problem: SearchProblem, model: int, forms: Sequence[Code]) -> SearchProblem:
    """Return the problem on a few points, near some fitted forms of which the first is the best.

    Args:
        model: The model of the noise under which they were fitted.
    """
    data, rows = problem.noise_models[model], len(problem.values)
    traces = [trace(as_array(code), data) for code in forms]
    best, residual = traces[0][0], traces[0][1][0]
    predicted, weights = best.tape[-1], best.adjoints[-1]
    # A missing part may be a factor or a term, so the polynomials come in both ways.
    polynomials = _polynomials(problem.columns[: len(problem.columns) // 2])
    smooth = [polynomials * weights * predicted, polynomials[: len(problem.columns) + 1] * weights]
    tangents = [work.jacobian[work.links["holder"] >= 0] for work, _ in traces]
    basis = orthonormal_basis(np.vstack([*smooth, *tangents]))
    values = predicted - (basis @ residual) @ basis / weights
    # Rows are drawn by their leverage, evenly along the list, and weighed to make up for that.
    chances = (basis**2).sum(axis=0) / len(basis) + 0.3 / rows
    chances = rounded(chances / chances.sum(), _BITS)
    chosen = np.searchsorted(np.cumsum(chances), (np.arange(_POINTS) + 0.5) / _POINTS * chances.sum())
    sd = np.sqrt(np.mean(residual**2) + data.floor) * np.sqrt(rows * chances[chosen]) / weights[chosen]
    return problem.at_points(chosen, values[chosen], sd, len(basis) / rows)
