"""A predictive distribution for each row, and its scores against what was observed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.data import RegressionData, Schema
from eqdisc.data.cells import lat_lon, time_column, time_order
from eqdisc.data.sequence import series_of
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.validation.predictive import Predictive, WeightedForm
from eqdisc.errors import InputError
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.quadrature import normal_lattice
from eqdisc.likelihoods.recording import Rounded

if TYPE_CHECKING:
    from eqdisc.gp import AdditiveGP

log = logging.getLogger(__name__)

# Members at even levels give the CRPS to about 0.1%.
MEMBERS = 64
# Draws of the latents that stand for their uncertainty in a cdf.
_DRAWS = 16
_ALL = slice(None)
# Not a seed that simulated data is likely to have been drawn with, since the two streams would be correlated.
_SEED = 0x5C07E5
_PIT_BINS, _RELIABILITY_BINS = 20, 10
_UPPER_QUANTILES = (0.9, 0.99, 0.999)
# A quantile is reported only if this many rows lie above it.
_MIN_TAIL_ROWS = 5
# Rows of latitude and columns of longitude: 5° on a global map.
_MAP_CELLS = (36, 72)
# A correlation from fewer pairs than this says little.
_MIN_PAIRS = 20
# In nats a row. A share of a smaller gain is noise over noise.
_MIN_GAIN = 1e-3

RowPairs = tuple[Array, Array]


@dataclass(frozen=True)
class Forecast:
    """A likelihood whose latents, shape (parameters, rows), are normal with this mean and sd.

    An equation's have an sd of 0. `expected` is E[y], and `log_prob` is the log density of the observed y.
    """

    likelihood: Likelihood
    latents: Array
    sd: Array
    expected: Array
    log_prob: Array

    @classmethod
    def of_gp(cls, model: "AdditiveGP", data: RegressionData) -> "Forecast":
        mean, variance = model.predict_f(data.table, held=True)
        log_prob = model.log_prob(data.table, data.y)
        return cls(model.likelihood_, mean.T, np.sqrt(variance.T), model.predict(data.table), log_prob)

    @cached_property
    def _is_uncertain(self) -> bool:
        return bool(self.sd.any())

    def cdf(self, y: Array, rows: Array | slice = _ALL) -> Array:
        """Return P(Y ≤ y) in these rows."""
        draws = self._draws(_DRAWS if self._is_uncertain else 1, rows)
        return np.mean([self.likelihood.cdf(y[rows], self.likelihood.values(f)) for f in draws], axis=0)

    def cdf_around(self, y: Array) -> tuple[Array, Array]:
        """Return the cdf just below and just above each observation, or around the interval it stands for."""
        low, high = np.nextafter(y, -np.inf), y
        if isinstance(recording := self.likelihood.recording, Rounded):
            density, exact = self.likelihood.density, np.isin(y, self.likelihood.factors[-1].excluded_values)
            (first, last), half = recording.ends(density, y), recording.step / 2
            low = np.where(exact, low, np.where(first, density.bounds[0], y - half))
            high = np.where(exact, high, np.where(last, np.nextafter(density.bounds[1], 0), y + half))
        elif not self.likelihood.density.discrete:
            # The two differ only at a point mass.
            upto, jumps = self.cdf(y), np.flatnonzero(np.isin(y, self.likelihood.factors[-1].excluded_values))
            below = upto.copy()
            below[jumps] = self.cdf(low, jumps)
            return below, upto
        return self.cdf(low), self.cdf(high)

    def members(self, rows: slice) -> Array:
        """Return an ordered ensemble, shape (members, rows), that stands for the distribution."""
        levels = (np.arange(MEMBERS) + 0.5) / MEMBERS
        pairs = zip(levels, self._draws(MEMBERS, rows), strict=True)
        return np.sort([self.likelihood.quantile(q, self.likelihood.values(f)) for q, f in pairs], axis=0)

    def sample(self, rng: np.random.Generator) -> Array:
        """Return one draw for each row."""
        noise = self.sd * rng.standard_normal(self.sd.shape) if self._is_uncertain else 0
        return self.likelihood.sample(self.likelihood.values(self.latents + noise), rng)

    def _draws(self, count: int, rows: Array | slice) -> list[Array]:
        """Latents on a lattice, so that few of them cover each latent evenly and no two move together."""
        if not self._is_uncertain:
            return [self.latents[:, rows]] * count
        normals = normal_lattice(len(self.latents), count)
        return [self.latents[:, rows] + self.sd[:, rows] * z[:, None] for z in normals.T]


@dataclass(frozen=True)
class EquationForecast(Forecast):
    """An equation's. Its cdf, and so its coverage, is that of the intervals which it gives."""

    predictive: Predictive

    @classmethod
    def of(
        cls, equation: Equation, forms: Sequence[WeightedForm], schema: Schema, data: RegressionData
    ) -> "EquationForecast":
        matrix, likelihood = schema.encode(data.table, equation.inputs), equation.likelihood
        columns = dict(zip(equation.inputs, matrix.T, strict=True))
        predictive = Predictive(equation, columns, len(matrix), forms)
        latents, expected = predictive.latents, likelihood.mean(predictive.values)
        log_prob = likelihood.log_prob(data.y, latents)
        return cls(likelihood, latents, np.zeros_like(latents), expected, log_prob, predictive)

    def cdf_around(self, y: Array) -> tuple[Array, Array]:
        below, upto = super().cdf_around(y)
        if self.predictive.equation.exact_zeros:
            below = np.minimum(below, self.cdf(np.nextafter(y, -np.inf)))
        return below, upto

    def cdf(self, y: Array, rows: Array | slice = _ALL) -> Array:
        return self.predictive.cdf(y)[rows] if len(y[rows]) else y[rows]


def crps(members: Array, y: Array) -> Array:
    """Return E|X − y| − E|X − X′| / 2 for each row, given ordered members, shape (members, rows)."""
    levels = (np.arange(len(members))[:, None] + 0.5) / len(members)
    return 2 * np.mean(((members > y) - levels) * (members - y), axis=0)


@dataclass(frozen=True)
class HeldOut:
    """Mean negative log-likelihoods on rows that took no part in the fits. `how` says which rows."""

    rows: int
    how: str
    constant: float | None
    gp: float | None
    equation: float | None

    @property
    def kept(self) -> float | None:
        """The equation's gain over a constant, as a share of the GP's."""
        if self.constant is None or self.gp is None or self.equation is None:
            return None
        gain = self.constant - self.gp
        return (self.constant - self.equation) / gain if gain > _MIN_GAIN else None


@dataclass(frozen=True, repr=False)
class Scores:
    """Scores on one set of rows. Each mapping has an entry for "equation" and, if there is one, for "GP".

    Attributes:
        how: Which rows they are, in words.
        figures: Each score by its name. "observed" has what a perfect forecast would match.
        pit: The density of the randomised probability integral transform, in even bins.
        reliability: Rows of the mean forecast P(y > 0), the observed frequency and the share of the data.
            Empty unless the target can be exactly 0.
        bias: Predicted less observed mean on a map, shape (latitudes, longitudes). Empty without places.
        edges: The edges of the map's cells, in latitude and in longitude.
    """

    how: str
    rows: int
    figures: dict[str, dict[str, float]]
    pit: dict[str, Array]
    reliability: dict[str, Array]
    bias: dict[str, Array]
    edges: list[Array]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each score, and a column for each model."""
        return pd.DataFrame(self.figures, index=list(self.figures["equation"]))

    def __repr__(self) -> str:
        return f"Scores on {self.how}\n{self.table.to_string(na_rep='', float_format='{:.4g}'.format)}"


def score_equation(
    equation: Equation,
    schema: Schema,
    model: "AdditiveGP | None",
    data: RegressionData,
    how: str,
    crps_rows: int = 50_000,
    forms: Sequence[WeightedForm] = (),
) -> Scores:
    """Score an equation, and beside it the GP if the table has its inputs. `forms` widen its intervals."""
    forecasts: dict[str, Forecast] = {"equation": EquationForecast.of(equation, forms, schema, data)}
    try:
        if model is not None:
            forecasts["GP"] = Forecast.of_gp(model, data)
    except InputError as error:
        log.warning(f"The GP is not scored. {error}")
    return score(forecasts, data, how, crps_rows)


def score(
    forecasts: Mapping[str, Forecast], data: RegressionData, how: str, crps_rows: int = 50_000
) -> Scores:
    """Score each forecast. The CRPS is costly, so it is taken on at most `crps_rows` evenly spaced rows."""
    y, weights = data.y, np.ones(len(data.y)) if data.weights is None else data.weights
    pairs, position = _adjacent_rows(data.table), lat_lon(data.table)
    edges = [_edges(values, max_cells) for values, max_cells in zip(position or (), _MAP_CELLS, strict=False)]
    crps_index = slice(None, None, -(-len(y) // crps_rows))
    scores = Scores(how, len(y), {}, {}, {}, {}, edges)
    for name, forecast in forecasts.items():
        rng, error = np.random.default_rng(_SEED), forecast.expected - y
        below, upto = forecast.cdf_around(y)
        pit = np.clip(below + rng.random(len(y)) * (upto - below), 0, 1)
        figures = {
            "NLL": -np.average(forecast.log_prob, weights=weights),
            "CRPS": np.average(
                crps(forecast.members(crps_index), y[crps_index]), weights=weights[crps_index]
            ),
            "RMSE": np.sqrt(np.average(error**2, weights=weights)),
            "bias": np.average(error, weights=weights),
        }
        if _can_be_zero(forecast):
            probability = 1 - forecast.cdf(np.zeros(len(y)))
            figures["Brier score of y > 0"] = np.average((probability - (y > 0)) ** 2, weights=weights)
            scores.reliability[name] = _reliability(probability, y > 0, weights)
        figures["coverage of 90% interval"] = np.average(np.abs(pit - 0.5) < 0.45, weights=weights)
        figures |= _upper_quantiles(forecast.sample(rng), weights)
        for kind, pair in pairs.items():
            figures[f"residual correlation in {kind}"] = _correlation((below + upto) / 2, pair)
        scores.figures[name] = {key: float(value) for key, value in figures.items()}
        scores.pit[name] = np.histogram(pit, _PIT_BINS, (0, 1), weights=weights, density=True)[0]
        if position:
            total, area = (np.histogram2d(*position, edges, weights=w)[0] for w in (weights * error, weights))
            scores.bias[name] = total / np.where(area > 0, area, np.nan)
    scores.figures["observed"] = _upper_quantiles(y, weights)
    return scores


def _can_be_zero(forecast: Forecast) -> bool:
    return forecast.likelihood.density.discrete or any(atom.value == 0 for atom in forecast.likelihood.atoms)


def _reliability(probability: Array, occurred: Array, weights: Array) -> Array:
    bins = np.clip(probability * _RELIABILITY_BINS, 0, _RELIABILITY_BINS - 1).astype(int)
    mass, *sums = (np.bincount(bins, weights * values) for values in (1.0, probability, occurred))
    seen = mass > 0
    return np.array([*(total[seen] / mass[seen] for total in sums), mass[seen] / mass.sum()])


def _upper_quantiles(values: Array, weights: Array) -> dict[str, float]:
    order = np.argsort(values)
    share = np.cumsum(weights[order]) / weights.sum()
    levels = [level for level in _UPPER_QUANTILES if (1 - level) * len(values) >= _MIN_TAIL_ROWS]
    return {f"{100 * q:g}% quantile": float(values[order[np.searchsorted(share, q)]]) for q in levels}


def _correlation(residuals: Array, pair: RowPairs) -> float:
    first, second = (residuals[rows] - residuals[rows].mean() for rows in pair)
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) or np.nan))


def _edges(values: Array, max_cells: int) -> Array:
    """Even cells, at most `max_cells`, each of which holds the same number of lines of a regular grid."""
    lines = np.unique(values[np.isfinite(values)])
    step = float(np.median(np.diff(lines))) if len(lines) > 1 else 1.0
    span = np.ptp(lines) + step
    width = step * np.ceil(span / step / (max_cells + 1))
    return lines[0] - step / 2 + width * np.arange(np.ceil(span / width) + 1)


def _adjacent_rows(table: pd.DataFrame) -> dict[str, RowPairs]:
    """Return pairs of rows: one step apart at one place ("time"), and nearest at one time ("space")."""
    position, pairs_by_kind = lat_lon(table), {}
    try:
        times = None if (name := time_column(table)) is None else time_order(table[name])
    except InputError:
        return {}
    if times is not None and (series := series_of(table, times, position)) is not None:
        order = np.lexsort([times, series])
        follows = (np.diff(series[order]) == 0) & (np.diff(times[order]) == 1)
        pairs_by_kind["time"] = order[:-1][follows], order[1:][follows]
    if position is not None:
        pairs_by_kind["space"] = _nearest(*position, np.zeros(len(table)) if times is None else times)
    return {kind: pairs for kind, pairs in pairs_by_kind.items() if len(pairs[0]) >= _MIN_PAIRS}


def _nearest(latitude: Array, longitude: Array, times: Array) -> RowPairs:
    from scipy.spatial import KDTree

    north, east = np.radians(latitude), np.radians(longitude)
    # On the unit sphere no two places are as far apart as two times.
    points = np.c_[np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north), 3 * times]
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    rows = rows[np.unique(points[rows].round(9), axis=0, return_index=True)[1]]
    distance, other = KDTree(points[rows]).query(points[rows], k=[2], distance_upper_bound=2.5)
    near = np.isfinite(distance[:, 0])
    return rows[near], rows[other[near, 0]]
