"""Random forces that persist from frame to frame, as a swimmer's do, as an autoregression along the paths.

A particle's position depends on the force that it felt a moment ago. If that force persists, it is mistaken
for an effect of the position, unless only its unpredictable part is fitted.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import toeplitz

from eqdisc.arrays import Array
from eqdisc.particles.observations import Observations

LAGS = 12
# Persistence is modelled if it adds this many nats. Chance adds half a nat for each lag.
NEEDED = 25.0
# At least this share of the variance stays unpredictable, so that the filter magnifies no other error much.
FLOOR = 0.003


def fit_persistence(white: Array, observations: Observations) -> tuple[float, ...]:
    """Return the correlations of whitened residuals at lags 1, 2, …, or none if chance explains them."""
    age, total = observations.age, float((white**2).sum())
    lags = range(1, min(LAGS, int(np.median(age))) + 1)
    if not total or not lags:
        return ()
    # Dividing by the whole sum of squares keeps the correlations positive definite.
    products = [np.einsum("nd,nd->n", white[lag:], white[:-lag])[age[lag:] >= lag].sum() for lag in lags]
    correlations = tuple(float(each / total / (1 + FLOOR)) for each in products)
    gain = white.size * np.log(_predictors(correlations)[-1, -1])
    return correlations if gain > NEEDED else ()


def innovations(correlations: tuple[float, ...], observations: Observations) -> sparse.csr_array:
    """Return the matrix that leaves of each row what the rows before it on its path do not predict."""
    order = np.minimum(observations.age, len(correlations))[:, None]
    back = np.arange(len(correlations) + 1)
    rows = np.broadcast_to(np.arange(len(order))[:, None], (len(order), len(back)))
    weights, used = _predictors(correlations)[order, order - back], back <= order
    return sparse.csr_array(
        (weights[used], (rows[used], (rows - back)[used])), shape=(len(order), len(order))
    )


def _predictors(correlations: tuple[float, ...]) -> Array:
    """Row k whitens a value given the k before it."""
    return np.linalg.inv(np.linalg.cholesky(toeplitz([1.0, *correlations])))
