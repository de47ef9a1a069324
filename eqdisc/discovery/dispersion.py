"""How many rows are worth one independent row.

Where similar rows have similar errors, the errors are not noise that more rows would average away: the
rows are correlated, or the equation is only an approximation. Description length and standard errors
both count the rows at this discount.
"""

import numpy as np
from scipy.spatial import KDTree

from eqdisc.discovery.equation import Equation
from eqdisc.discovery.rows import Rows

_ROWS = 20_000
_CENTRES = 1500
_NEIGHBOURS = 30
# A neighbourhood must be a small part of the data, or fitting the mean cancels its correlation.
_ROWS_PER_NEIGHBOUR = 25
# Standard errors by which the correlation must stand out from chance.
_SIGNIFICANT = 3.5
# In standard deviations. One outlier must not decide the matter.
_CLIP = 4.0


def dispersion(equation: Equation, rows: Rows) -> float:
    """Return 1 + the summed correlation of a row's score with those of its nearest rows, or 1 if slight."""
    rows = rows.thinned(_ROWS)
    gradient, information = equation.likelihood.score(rows.y, rows.latents(equation))
    points = np.array([rows.columns[name] for name in equation.inputs]).T
    found = []
    for parameter, g, h in zip(equation.likelihood.parameters, gradient, information, strict=True):
        used = h > 0
        neighbours = min(_NEIGHBOURS, int(used.sum()) // _ROWS_PER_NEIGHBOUR)
        if parameter.spread or not neighbours or not equation.inputs or not g.any():
            continue
        errors = g[used] / np.sqrt(h[used])
        errors = np.clip(errors / errors.std(), -_CLIP, _CLIP)
        errors -= errors.mean()
        # Ranks make distances blind to units and skew. Jitter chooses among ties at random.
        ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in points[used].T])
        ranks = ranks + np.random.default_rng(0).uniform(0, 0.5, ranks.shape)
        centres = np.arange(0, len(errors), -(-len(errors) // _CENTRES))
        nearest = KDTree(ranks).query(ranks[centres], neighbours + 1, eps=1.0)[1][:, 1:]
        products = errors[centres] * errors[nearest].sum(axis=1) / (errors.var() + 1e-300)
        chance = np.sqrt(2 * np.mean(products**2) / len(centres))
        found.append(1 + products.mean() if products.mean() > _SIGNIFICANT * chance else 1.0)
    return float(np.mean(found)) if found else 1.0
