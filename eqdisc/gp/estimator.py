"""The additive GP as a scikit-learn estimator."""

import logging
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from eqdisc.arrays import Array
from eqdisc.data import Schema, as_numbers, read_table
from eqdisc.errors import InputError
from eqdisc.gp import state
from eqdisc.gp.axis import Axis
from eqdisc.gp.components import Component
from eqdisc.gp.posterior import Posterior, axes_of
from eqdisc.gp.rows import Rows
from eqdisc.gp.sobol import decompose
from eqdisc.gp.training import train
from eqdisc.likelihoods import Likelihood, candidates, for_target

if TYPE_CHECKING:
    import gpflow

log = logging.getLogger(__name__)

# A curve and its noise take three numbers, and fewer rows than twice that cannot test them.
MIN_ROWS = 6
# A component of higher order could be neither drawn nor read.
MAX_ORDER = 10
# Rows that stand for the inputs' joint distribution in the Sobol indices.
_SOBOL_ROWS = 20_000


class AdditiveGP(RegressorMixin, BaseEstimator):
    """A sparse variational GP in which each parameter of the likelihood is a sum of small components.

    Args:
        likelihood: A family's name, or "auto" to choose one.
        max_order: The most inputs that one component may have.
        seed: For subsamples of the rows and for posterior draws.

    Attributes:
        likelihood_: The family in use.
        components_: All components, largest Sobol index first.
        schema_: How the columns of X are encoded.
    """

    schema_: Schema
    posterior_: Posterior
    components_: list[Component]

    def __init__(self, likelihood: str = "auto", max_order: int = 2, seed: int = 0) -> None:
        self.likelihood = likelihood
        self.max_order = max_order
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the components, their hyperparameters and the posterior. Weights are relative."""
        if not isinstance(self.max_order, Integral) or not 1 <= self.max_order <= MAX_ORDER:
            raise InputError(f"max_order is {self.max_order!r}. Give a whole number from 1 to {MAX_ORDER}.")
        frame, target = read_table(X), str(getattr(y, "name", None) or "y")
        y, weights = _per_row(y, len(frame), target), _weights(sample_weight, len(frame))
        if not weights.all():
            frame, y, weights = frame[weights > 0], y[weights > 0], weights[weights > 0]
        _check_target(y, target)
        likelihood = for_target(candidates(y)[0] if self.likelihood == "auto" else self.likelihood, y, target)
        if self.likelihood == "auto":
            log.info(f"Likelihood: {likelihood.name}, which suits the values of {target!r}.")
        schema, rng = Schema.learn(frame), np.random.default_rng(self.seed)
        # The matrices are small, and a second BLAS thread stalls whenever its core is busy.
        with threadpool_limits(1, "blas"):
            matrix = schema.encode(frame)
            axes = [
                Axis.learn(j, matrix[:, j], c.categories is not None) for j, c in enumerate(schema.columns)
            ]
            rows = Rows.place(axes, matrix, y, weights / weights.mean())
            del matrix
            self.schema_ = schema
            self.posterior_ = Posterior(likelihood, train(rows, likelihood, self.max_order, rng))
            self.components_ = self._decompose(rows, rng)
        return self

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

    def to_gpflow(self) -> "gpflow.models.SVGP":
        """Return the same model as a GPflow SVGP. It takes inputs as `encode` gives them."""
        check_is_fitted(self)
        from eqdisc.gp.svgp import to_svgp

        return to_svgp(self.posterior_)

    def to_state(self) -> state.State:
        """Return everything that `from_state` needs, as numbers, text and arrays."""
        fitted = state.to_state(self.posterior_, self.components_)
        return {"settings": self.get_params(), "schema": self.schema_.to_json(), **fitted}

    @classmethod
    def from_state(cls, saved: state.State) -> Self:
        model = cls(**saved["settings"])
        model.schema_ = Schema.from_json(saved["schema"])
        model.posterior_, model.components_ = state.from_state(saved)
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

    def _decompose(self, rows: Rows, rng: np.random.Generator) -> list[Component]:
        points, names = rows.sample(_SOBOL_ROWS, rng).points(), self.schema_.names
        components = [
            Component(parameter.name, tuple(names[i] for i in part.terms[0].inputs), share, latent, part)
            for parameter, latent in zip(self.likelihood_.parameters, self.posterior_.latents, strict=True)
            for part, share in decompose(latent, points, len(rows), rng)
        ]
        return sorted(components, key=lambda component: -component.index)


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


def _check_target(y: Array, target: str) -> None:
    if len(y) < MIN_ROWS:
        raise InputError(f"There are too few rows to fit: {len(y)}. Give at least {MIN_ROWS}.")
    if y.min() == y.max():
        raise InputError(
            f"{target!r} is {y[0]:g} in every row, so there is nothing to explain. Check the column."
        )
