"""Inputs whose zero is far from their values, as that of calendar years and time stamps is.

Growth in such an input overflows as A·exp(k·x), and its zero seldom means anything. So it is also searched
from its least value.
"""

from dataclasses import replace

import numpy as np

from eqdisc.formulas.expression import Expression, Variable, substitute
from eqdisc.symbolic.engine import Candidate, Searcher, SearchTarget, rank_candidates

# In ranges of the input.
_FAR = 20.0


def search_from_origins(search: Searcher, target: SearchTarget) -> list[Candidate]:
    """Return the candidates in the inputs as they are, and in x − min(x) for each that is far from 0."""
    is_far = np.abs(target.points).min(axis=0) > _FAR * np.ptp(target.points, axis=0)
    if not is_far.any():
        return search(target)
    origins = np.where(is_far, target.points.min(axis=0), 0.0)

    def shifted(formula: Expression, sign: int) -> Expression:
        pairs = zip(target.inputs, origins.tolist(), strict=True)
        return substitute(formula, {name: Variable(name) + sign * origin for name, origin in pairs})

    guesses = tuple(shifted(guess, 1) for guess in target.guesses)
    candidates = search(replace(target, points=target.points - origins, guesses=guesses))
    candidates = [
        replace(candidate, expression=shifted(candidate.expression, -1)) for candidate in candidates
    ]
    return rank_candidates([*search(target), *candidates])
