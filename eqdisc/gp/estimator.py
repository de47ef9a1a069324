"""The additive GP as a scikit-learn estimator."""

import logging
from dataclasses import asdict, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from eqdisc.arrays import Array
from eqdisc.data import Schema, as_numbers, read_table
from eqdisc.data.profiles import Request, find_profiles, without_levels
from eqdisc.errors import InputError
from eqdisc.gp import state
from eqdisc.gp.comparison import Standing
from eqdisc.gp.components import Component
from eqdisc.gp.job import Job
from eqdisc.gp.posterior import Posterior, axes_of
from eqdisc.likelihoods import Likelihood, candidates, for_target

if TYPE_CHECKING:
    import gpflow

log = logging.getLogger(__name__)

# A curve and its noise take three numbers, and fewer rows than twice that cannot test them.
MIN_ROWS = 6
# A component of higher order could be neither drawn nor read.
MAX_ORDER = 10


class AdditiveGP(RegressorMixin, BaseEstimator):
    """A sparse variational GP in which each parameter of the likelihood is a sum of small components.

    Args:
        likelihood: A family's name, or "auto" to choose one.
        max_order: The most inputs that one component may have.
        profiles: Which columns are profiles: "auto", their names, {name: {column: pressure}}, or None.
        seed: For subsamples of the rows and for posterior draws.
        surface_pressure: The column below which levels are masked, "auto" to go by its name, or None.
        resolution: The step to which y was rounded. Scores are then the log probabilities of intervals.

    Attributes:
        likelihood_: The family in use.
        components_: All components, largest Sobol index first.
        schema_: How the columns of X are encoded.
    """

    schema_: Schema
    posterior_: Posterior
    components_: list[Component]
    standings_: list[Standing]

    def __init__(
        self,
        likelihood: str = "auto",
        max_order: int = 2,
        profiles: Request = "auto",
        *,
        seed: int = 0,
        surface_pressure: str | None = "auto",
        resolution: float | None = None,
    ) -> None:
        self.likelihood = likelihood
        self.max_order = max_order
        self.profiles = profiles
        self.seed = seed
        self.surface_pressure = surface_pressure
        self.resolution = resolution

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the components, their hyperparameters and the posterior. Weights are relative."""
        frame, target = read_table(X), str(getattr(y, "name", None) or "y")
        y, weights = _per_row(y, len(frame), target), _weights(sample_weight, len(frame))
        if not weights.all():
            frame, y, weights = frame[weights > 0], y[weights > 0], weights[weights > 0]
        families = self._families(y, target)
        schema = Schema.learn(frame)
        profiles = find_profiles(schema, self.profiles, self.surface_pressure)
        job = Job(frame, y, weights / weights.mean(), self.max_order, np.random.default_rng(self.seed))
        # The matrices are small, and a second BLAS thread stalls whenever its core is busy.
        with threadpool_limits(1, "blas"):
            fitted = job.run(without_levels(schema, profiles), profiles, families)
        self.schema_, self.posterior_, self.components_, self.standings_ = fitted
        if self.likelihood == "auto":
            reason = (
                f"chosen among {len(families)} by held-out score"
                if self.standings_
                else f"which suits the values of {target!r}"
            )
            log.info(f"Likelihood: {self.likelihood_.name}, {reason}.")
        return self

    def _families(self, y: Array, target: str) -> list[Likelihood]:
        """Check the settings and the target, and return the likelihoods to try."""
        if not isinstance(self.max_order, Integral) or not 1 <= self.max_order <= MAX_ORDER:
            raise InputError(f"max_order is {self.max_order!r}. Give a whole number from 1 to {MAX_ORDER}.")
        if not isinstance(self.seed, Integral | None) or (self.seed or 0) < 0:
            raise InputError(f"seed is {self.seed!r}. Give a whole number ≥ 0.")
        if len(y) < MIN_ROWS:
            raise InputError(f"There are too few rows to fit: {len(y)}. Give at least {MIN_ROWS}.")
        if y.min() == y.max():
            raise InputError(
                f"{target!r} is {y[0]:g} in every row, so there is nothing to explain. Check the column."
            )
        step = self.resolution
        if step is not None and not (isinstance(step, Real) and 0 < step <= np.ptp(y)):
            raise InputError(
                f"resolution is {step!r}. Give the step to which {target!r} was rounded, such as 0.1."
            )
        names = candidates(y) if self.likelihood == "auto" else [self.likelihood]
        return [for_target(name, y, target).rounded(step) for name in names]

    @property
    def likelihood_(self) -> Likelihood:
        return self.posterior_.likelihood

    @property
    def n_features_in_(self) -> int:
        return len(self.schema_.sources)

    @property
    def inputs_(self) -> tuple[str, ...]:
        """The encoded columns that some component uses."""
        terms = [term for latent in self.posterior_.latents for term in latent.terms]
        return tuple(self.schema_.names[axis.column] for axis in axes_of(terms))

    def encode(self, X: Any) -> Array:
        """Return X as the matrix that the kernels see, with the columns `schema_.names`."""
        check_is_fitted(self)
        return self.schema_.encode(X)

    def predict(self, X: Any) -> Array:
        """Return E[y]."""
        columns = self._columns(X)
        return self.posterior_.mean(columns)

    def predict_f(self, X: Any) -> tuple[Array, Array]:
        """Return the latents' means and variances, each of shape (rows, parameters)."""
        columns = self._columns(X)
        mean, variance = self.posterior_.moments(columns)
        return mean.T, variance.T

    def log_prob(self, X: Any, y: Any) -> Array:
        """Return the log predictive density of each row."""
        columns = self._columns(X)
        return self.posterior_.log_prob(columns, _per_row(y, len(columns), "y"))

    def sample(self, X: Any, draws: int = 1, seed: int | None = None) -> Array:
        """Return draws from each row's predictive distribution, shape (draws, rows)."""
        columns = self._columns(X)
        return self.posterior_.sample(columns, draws, np.random.default_rng(seed))

    def elbo(self, X: Any, y: Any) -> float:
        """Return Σ E_q[log p(y | f)] − KL on these rows."""
        columns = self._columns(X)
        return self.posterior_.elbo(columns, _per_row(y, len(columns), "y"))

    def sobol(self) -> pd.DataFrame:
        """Return each component's share of its latent's variance, with a 95% interval, largest first."""
        check_is_fitted(self)
        table = pd.DataFrame(
            [
                (c.parameter, c.inputs, c.index, c.share.lower, c.share.upper, c.share.own)
                for c in self.components_
            ],
            columns=["parameter", "inputs", "index", "lower", "upper", "own"],
        )
        return table.assign(shared=table["index"] - table["own"])

    def comparison(self) -> pd.DataFrame:
        """Return the likelihoods that "auto" tried, with their mean held-out NLL, best first."""
        check_is_fitted(self)
        return pd.DataFrame(map(asdict, self.standings_), columns=[field.name for field in fields(Standing)])

    def to_gpflow(self) -> "gpflow.models.SVGP":
        """Return the same model as a GPflow SVGP. It takes inputs as `encode` gives them."""
        check_is_fitted(self)
        from eqdisc.gp.svgp import to_svgp

        return to_svgp(self.posterior_)

    def to_state(self) -> state.State:
        """Return everything that `from_state` needs, as numbers, text and arrays."""
        fitted = state.to_state(self.posterior_, self.components_)
        return {
            "settings": self.get_params(),
            "schema": self.schema_.to_json(),
            "standings": [asdict(one) for one in self.standings_],
            **fitted,
        }

    @classmethod
    def from_state(cls, saved: state.State) -> Self:
        model = cls(**saved["settings"])
        model.schema_ = Schema.from_json(saved["schema"])
        model.posterior_, model.components_ = state.from_state(saved)
        model.standings_ = [Standing(**one) for one in saved["standings"]]
        return model

    def _columns(self, X: Any) -> Array:
        """Encode X, of which only the columns in use need be there."""
        check_is_fitted(self)
        names = self.schema_.names
        used = self.schema_.encode(X, self.inputs_)
        # Untouched columns take no memory.
        matrix = np.zeros((len(used), len(names)), order="F")
        matrix[:, [names.index(name) for name in self.inputs_]] = used
        return matrix


def _per_row(values: Any, rows: int, name: str) -> Array:
    if np.shape(values) not in ((rows,), (rows, 1)):
        raise InputError(
            f"{name!r} has shape {np.shape(values)}, but X has {rows} rows. Give one value a row."
        )
    numbers = as_numbers(pd.Series(np.ravel(values), name=name))
    if bad := np.count_nonzero(~np.isfinite(numbers)):
        raise InputError(f"{name!r} is missing or infinite in {bad:,} rows. Drop those rows.")
    return numbers


def _weights(sample_weight: Any, rows: int) -> Array:
    weights = np.ones(rows) if sample_weight is None else _per_row(sample_weight, rows, "sample_weight")
    if (weights < 0).any():
        raise InputError("sample_weight has negative values. Give weights ≥ 0.")
    return weights
