"""The covariance of the errors along each path, as a sum of physical sources.

| Source | What it is |
|---|---|
| `white` | independent errors of the highest derivative |
| `kicks` | a random force, as in Brownian or Langevin motion |
| `measurement` | independent errors of the positions (or velocities) that are differenced |
| `relative` | errors in proportion to the force |

All are banded, so whitening costs one sweep along the paths. It looks only backwards, which leaves the new
part of each observation independent of the state that it is regressed on.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import chdtri

from eqdisc.arrays import Array
from eqdisc.particles.observations import Observations

Variances = Mapping[str, float]

# The variances are fitted on at most this many stretches of rows, spread over the paths.
STRETCHES, STRETCH = 24, 400
# No source falls further below the first one, in log variance. It keeps the bands positive definite.
LOG_RANGE = 23.0
# A source that adds fewer nats than this is left out: chance alone adds about one.
NEEDED = 6.0
# Gaussian noise passes this many sds less than once in ten million observations.
OUTLYING = 6.0


def sources(observations: Observations, predicted: Array | None = None) -> dict[str, Array]:
    """Return each source's covariance at unit variance, as LAPACK's lower bands, shape (steps + 1, rows)."""
    steps, paths, at = observations.steps, observations.paths, observations.at

    def bands(*diagonals: Array) -> Array:
        stacked = np.zeros((steps + 1, len(at)))
        for band, diagonal in zip(stacked, diagonals, strict=False):
            band[: len(diagonal)] = diagonal
        return stacked

    found = {}
    if steps:
        square = observations.difference @ observations.difference.T
        measurement = bands(*(square.diagonal(lag) for lag in range(steps + 1)))
        ahead = paths.spacing(at)
        if steps == 1:
            # With the shutter always open, blur acts as a negative measurement variance (Berglund 2010).
            found["kicks"] = bands(1 / ahead) - exposure(observations) * measurement
        else:
            width = paths.time[at + 1] - paths.time[at - 1]
            overlap = observations.continues * ahead[:-1] / (width[:-1] * width[1:])
            found["kicks"] = bands(4 / (3 * width), 2 / 3 * overlap)
        found["measurement"] = measurement
    if steps != 1:
        found["white"] = bands(np.ones(len(at)))
    if predicted is not None:
        found["relative"] = bands((predicted[observations.points] ** 2).mean(axis=1))
    return found


def exposure(observations: Observations) -> float:
    """Return the measurement variance that full motion blur takes away, for kicks of unit variance."""
    return float(observations.paths.spacing(observations.at).min()) / 6 if observations.steps == 1 else 0.0


class Whitener:
    """Makes errors independent and of equal variance.

    Args:
        centre: Applied first, to remove each frame's common motion.
        innovations: Applied last, to remove what persists from earlier rows.

    Attributes:
        sd: The sd of each row's error, shape (rows, 1). `log_new_sd` is the log sd of its unpredictable part.
    """

    def __init__(
        self,
        bands: Mapping[str, Array],
        variances: Variances,
        centre: Callable[[Array], Array] | None = None,
        innovations: sparse.csr_array | None = None,
    ) -> None:
        self._centre, self._innovations = centre, innovations
        covariance: Array = sum((variances[name] * bands[name] for name in variances), start=np.zeros(()))
        self._factor = lapack.dpbtrf(covariance, lower=1)[0]
        self.sd = np.sqrt(covariance[0, :, None])
        self.log_new_sd = np.log(self._factor[0] / (1 if innovations is None else innovations.diagonal()))

    def __call__(self, rows: Array) -> Array:
        if self._centre:
            rows = self._centre(rows)
        if len(self._factor) == 1 or not rows.size:
            rows = rows / self._factor[0, :, None]
        else:
            rows = lapack.dtbtrs(self._factor, rows, uplo="L")[0]
        return rows if self._innovations is None else self._innovations @ rows


def outlier_weights(white: Array) -> Array:
    """Return the factor, shape (rows, 1), that brings each whitened residual within OUTLYING usual sds."""
    square = (white**2).sum(axis=1, keepdims=True)
    limit = OUTLYING**2 * np.quantile(square, 0.75) / chdtri(white.shape[1], 0.25)
    return np.sqrt(limit / np.maximum(square, limit)) if limit else np.ones_like(square)


def fit_variances(bands: Mapping[str, Array], residual: Array) -> dict[str, float]:
    """Return the variances of greatest likelihood, for the sources that the residuals call for."""
    bands, residual = _sample(bands, residual)
    names = list(bands)
    best, variances = _most_likely(bands, residual)
    for name in reversed(names[1:]):
        fewer = {other: bands[other] for other in variances if other != name}
        likelihood, simpler = _most_likely(fewer, residual, variances)
        if likelihood > best - NEEDED:
            best, variances = likelihood, simpler
    return variances


def _sample(bands: Mapping[str, Array], residual: Array) -> tuple[Mapping[str, Array], Array]:
    if len(residual) <= STRETCHES * STRETCH:
        return bands, residual
    starts = np.linspace(0, len(residual) - STRETCH, STRETCHES).astype(int)
    rows = (starts[:, None] + np.arange(STRETCH)).ravel()
    lags = np.arange(len(next(iter(bands.values()))))
    within = np.arange(len(rows)) % STRETCH + lags[:, None] < STRETCH
    return {name: each[:, rows] * within for name, each in bands.items()}, residual[rows]


def _most_likely(
    bands: Mapping[str, Array], residual: Array, start: Variances | None = None
) -> tuple[float, dict[str, float]]:
    """Maximise over the sources' sizes relative to the first. Their common scale has a closed form."""
    sizes = np.array([np.median(each[0]) or each[0].mean() or 1.0 for each in bands.values()])

    def profile(logs: Array) -> tuple[float, dict[str, float]]:
        weights = np.exp(np.r_[0.0, logs]) / sizes
        whitener = Whitener(bands, dict(zip(bands, weights, strict=True)))
        scale = np.mean(whitener(residual) ** 2) + np.finfo(float).tiny ** 0.5
        loss = 0.5 * np.log(scale) + whitener.log_new_sd.mean()
        return float(loss), dict(zip(bands, (scale * weights).tolist(), strict=True))

    logs = np.zeros(len(bands) - 1)
    if start is not None:
        logs = np.log([start[name] for name in bands] * sizes)
        logs = np.clip(logs[1:] - logs[0], -LOG_RANGE, LOG_RANGE)
    if len(logs):
        # The loss is per observation, and a twentieth of a nat in all is close enough.
        options = {"ftol": 0.05 / residual.size / max(abs(profile(logs)[0]), 1), "eps": 1e-4}
        bounds = [(-LOG_RANGE, LOG_RANGE)] * len(logs)
        logs = minimize(lambda each: profile(each)[0], logs, bounds=bounds, options=options).x
    loss, variances = profile(logs)
    return -loss * residual.size, variances
