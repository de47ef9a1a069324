"""Choose the likelihood by its score on rows that the fit did not see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.gp.inference.rows import GridRows
from eqdisc.gp.inference.solver import ROUGH
from eqdisc.gp.selection.training import Initialiser, train
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.families import RANKS

# Fitting costs far more than scoring, so a large table fits on few of its rows and scores on many.
_MAX_ROWS, _MAX_FITTED, _ENOUGH_SCORED, _FOLDS = 12_000, 2500, 1500, 3
# A plainer family stands unless it loses by this many nats, and by this many standard errors.
_MARGIN, _STANDARD_ERRORS = 3.0, 1.5
# A family drops out when it loses by this many times as much.
_HOPELESS = 3.0
# The score of a row whose density underflows.
_WORST = 1e100
# In nats. One gross outlier is strong evidence, so it must not also swell the standard error.
_MAX_SWING = 3.0


@dataclass(frozen=True)
class ValidationScore:
    """A family's mean held-out negative log-likelihood, and the standard error of its gap to the best."""

    likelihood: str
    score: float
    standard_error: float
    chosen: bool


def compare(
    rows: GridRows,
    matrix: Array,
    families: Sequence[Likelihood],
    max_order: int,
    rng: np.random.Generator,
    start: Callable[[Likelihood], Initialiser],
) -> list[ValidationScore]:
    """Score each family by cross-validation, best first, and choose the plainest that does not lose clearly.

    Args:
        matrix: The rows' encoded inputs.
        start: Gives the initialiser with which a family is trained.
    """
    order = rows.permutation(rng)[:_MAX_ROWS]
    # Counts have probabilities, so the other families are scored on the probability of the same whole number.
    has_counts = any(family.density.discrete for family in families)
    # Masses meet plain densities only where the inputs decide the rows at the edges, so those are not scored.
    is_mixed = not has_counts and len({bool(family.atoms) for family in families}) > 1
    edges = [atom.value for family in families for atom in family.atoms if is_mixed]
    race = _Race(len(families))
    with progress.step("Comparing likelihoods", total=len(families) * _FOLDS) as advance:
        for fold in range(_FOLDS):
            held_out = order[fold::_FOLDS][~np.isin(rows.y[order[fold::_FOLDS]], edges)]
            if not len(held_out):
                continue
            training = rows[np.delete(order, np.s_[fold::_FOLDS])[:_MAX_FITTED]]
            losses = np.zeros((len(families), len(held_out)))
            for i in np.flatnonzero(race.running):
                posterior = train(
                    training, families[i], max_order, rng, ROUGH, start(families[i]), waves=True
                )
                if has_counts:
                    posterior = replace(posterior, likelihood=families[i].rounded(1.0))
                log_prob = posterior.log_prob(matrix[held_out], rows.y[held_out])
                losses[i] = np.nan_to_num(-log_prob, nan=_WORST, posinf=_WORST)
                advance()
            race.add(losses)
            if race.is_over:
                break
    chosen = min(
        race.near_best(),
        key=lambda i: (is_mixed and bool(families[i].atoms), RANKS[families[i].name], race.gaps[i]),
    )
    return [
        ValidationScore(
            families[i].name, float(race.best_loss + race.gaps[i]), float(race.errors[i]), bool(i == chosen)
        )
        for i in np.argsort(race.gaps, kind="stable")
    ]


class _Race:
    """Paired comparisons of the families' losses, row by row, in which the hopeless drop out.

    Attributes:
        gaps: Each family's mean loss less the best one's, as of its last fold.
        errors: The standard errors of the gaps.
    """

    def __init__(self, families: int) -> None:
        self._losses = np.empty((families, 0))
        self.running = np.ones(families, dtype=bool)
        self.gaps, self.errors = np.zeros((2, families))
        self.best_loss = np.inf

    def add(self, losses: Array) -> None:
        """Take in the losses of one more fold, shape (families, rows)."""
        self._losses = np.hstack([self._losses, losses])
        best = np.where(self.running, self._losses.mean(axis=1), np.inf).argmin()
        differences = (self._losses - self._losses[best])[self.running]
        sds = differences.clip(-_MAX_SWING, _MAX_SWING).std(axis=1)
        self.best_loss = self._losses[best].mean()
        self.gaps[self.running] = differences.mean(axis=1)
        self.errors[self.running] = sds / np.sqrt(self._losses.shape[1])
        self.running &= self.gaps <= _HOPELESS * self._tolerances()

    @property
    def is_over(self) -> bool:
        return self.running.sum() == 1 or self._losses.shape[1] >= _ENOUGH_SCORED

    def near_best(self) -> Array:
        """Return the indices of the families that do not lose clearly."""
        return np.flatnonzero(self.running & (self.gaps <= self._tolerances()))

    def _tolerances(self) -> Array:
        return np.maximum(_MARGIN / self._losses.shape[1], _STANDARD_ERRORS * self.errors)
