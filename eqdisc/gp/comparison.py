"""Choose the likelihood by its score on rows that the fit did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.gp.rows import Rows
from eqdisc.gp.solver import ROUGH
from eqdisc.gp.training import train
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.families import PLAINNESS

# Fewer rows than this cannot tell families apart.
MIN_ROWS = 40
# Up to this many rows are scored. A table that has fewer to spare is cross-validated.
_SCORED, _FOLDS = 3000, 3
# A plainer family stands unless it loses by this many nats, and by this many standard errors.
_MARGIN, _STANDARD_ERRORS = 3.0, 1.5
# In nats. One gross outlier is strong evidence, so it must not also swell the standard error.
_MAX_SWING = 3.0


@dataclass(frozen=True)
class Standing:
    """A family's mean held-out negative log-likelihood, and the standard error of its gap to the best."""

    likelihood: str
    score: float
    standard_error: float
    chosen: bool


def compare(
    rows: Rows, matrix: Array, families: Sequence[Likelihood], max_order: int, rng: np.random.Generator
) -> list[Standing]:
    """Fit and score each family, best first. `matrix` holds the rows' encoded inputs."""
    order = rows.shuffled(rng)[: 2 * _SCORED]
    if len(order) > 1.5 * _SCORED:
        splits = [(order[::2], order[1::2])]
    else:
        splits = [(np.delete(order, np.s_[k::_FOLDS]), order[k::_FOLDS]) for k in range(_FOLDS)]
    # Counts have probabilities, so their rivals are scored on the probability of the same whole number.
    counts = any(family.density.discrete for family in families)
    scores = np.zeros((len(families), len(rows)))
    with progress.step("Comparing likelihoods", total=len(families) * len(splits)) as advance:
        for fitted, held in splits:
            some = rows[fitted]
            for family, own in zip(families, scores, strict=True):
                posterior = train(some, family, max_order, rng, ROUGH)
                scored = replace(posterior, likelihood=family.rounded(1.0) if counts else family)
                own[held] = -scored.log_prob(matrix[held], rows.y[held])
                advance()
    return _standings(families, scores[:, np.concatenate([held for _, held in splits])])


def _standings(families: Sequence[Likelihood], scores: Array) -> list[Standing]:
    means, count = np.nan_to_num(scores.mean(axis=1), nan=np.inf), scores.shape[1]
    errors = np.clip(scores - scores[means.argmin()], -_MAX_SWING, _MAX_SWING).std(axis=1) / np.sqrt(count)
    close = np.flatnonzero(means - means.min() <= np.fmax(_MARGIN / count, _STANDARD_ERRORS * errors))
    chosen = min(close, key=lambda i: (PLAINNESS[families[i].name], means[i]))
    return [
        Standing(families[i].name, float(means[i]), float(errors[i]), bool(i == chosen))
        for i in means.argsort()
    ]
