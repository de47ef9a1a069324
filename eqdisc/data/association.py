"""A quick additive regression on ranks, which weighs what a column says of a response before any real fit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eqdisc.arrays import Array

# A cubic in the ranks follows a trend, a bend or a hump.
_DEGREE = 3
# The strongest inputs are kept, while there are this many rows for each of their coefficients.
_MAX_INPUTS, _ROWS_PER_COEFFICIENT = 12, 3
_MAX_LABELS = 30
# Rows that are enough to show any effect that matters beside the noise.
_MAX_ROWS = 5000
# An association counts when chance gives one so strong less often than this.
_LEVEL = 1e-3


def normal_scores(values: Array) -> Array:
    """Return the normal quantile of each value's rank."""
    from scipy.special import ndtri

    return ndtri((pd.Series(values).rank().to_numpy() - 0.5) / len(values))


def rank_basis(values: Array) -> Array:
    """Return centred Legendre polynomials of the ranks, which are 0 in a gap: shape (rows, degree)."""
    known = np.isfinite(values)
    basis = np.zeros((len(values), min(_DEGREE, max(len(np.unique(values[known])) - 1, 0))))
    if basis.size:
        ranks = (2 * pd.Series(values[known]).rank().to_numpy() - 1) / known.sum() - 1
        polynomials = np.polynomial.legendre.legvander(ranks, basis.shape[1])[:, 1:]
        basis[known] = polynomials - polynomials.mean(axis=0)
    return basis


def _basis(cells: pd.Series) -> Array:
    if cells.dtype.kind in "biuf":
        return rank_basis(cells.to_numpy(float, na_value=np.nan))
    codes, labels = pd.factorize(cells)
    return (codes[:, None] == np.arange(1, len(labels) if len(labels) <= _MAX_LABELS else 0)).astype(float)


def span(bases: list[Array], rows: int) -> Array:
    """Return an orthonormal basis of a constant and these columns."""
    vectors, sizes, _ = np.linalg.svd(np.column_stack([np.ones(rows), *bases]), full_matrices=False)
    return vectors[:, sizes > 1e-8 * sizes[0]]


@dataclass(frozen=True)
class Explained:
    """The share of the variance that some columns add, adjusted for their number, and its F-test."""

    share: float
    p_value: float

    @property
    def is_significant(self) -> bool:
        return self.p_value < _LEVEL


def explained(response: Array, bases: list[Array], given: list[Array]) -> Explained:
    """Return what these bases explain of a response beyond the `given` ones."""
    from scipy.special import fdtrc

    rows = len(response)
    small, large = span(given, rows), span([*given, *bases], rows)
    before, after = (np.sum((response - q @ (q.T @ response)) ** 2) for q in (small, large))
    added, left = large.shape[1] - small.shape[1], rows - large.shape[1]
    if added < 1 or left < 1 or before <= after:
        return Explained(0.0, 1.0)
    noise = after / left + 1e-16 * before
    share = 1 - noise * (added + left) / before
    return Explained(float(share), float(fdtrc(added, left, (before - after) / added / noise)))


class RankRegression:
    """The normal scores of a `response`, and the `bases` of the inputs that say most of it, each alone."""

    def __init__(self, inputs: pd.DataFrame, response: Array) -> None:
        self.response = normal_scores(response)
        columns = dict(pd.DataFrame(inputs).items())
        strength = {name: explained(self.response, [_basis(c)], []).share for name, c in columns.items()}
        self.bases: dict[str, Array] = {}
        room = len(response) // _ROWS_PER_COEFFICIENT
        for name in sorted(columns, key=lambda name: (-strength[name], name))[:_MAX_INPUTS]:
            self.bases[name] = _basis(columns[name])[:, :room]
            room -= self.bases[name].shape[1]

    def without(self, *names: str) -> list[Array]:
        return [basis for name, basis in self.bases.items() if name not in names]


def spread_rows(y: Array, count: int = _MAX_ROWS) -> Array:
    """Return at most `count` rows, evenly spread over the target's ranks."""
    return np.argsort(y, kind="stable")[:: 1 + (len(y) - 1) // count]
