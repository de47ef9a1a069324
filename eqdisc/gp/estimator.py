"""The additive GP as a scikit-learn estimator."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from eqdisc.arrays import Array
from eqdisc.data import SampledTable, Schema
from eqdisc.data.profiles import ProfileRequest
from eqdisc.data.regressor import TableRegressor, check_row_values, target_name
from eqdisc.data.sampling import check_seed
from eqdisc.data.screening import screen, without_target_fills
from eqdisc.errors import InputError
from eqdisc.gp import state
from eqdisc.gp.constrained.posterior import ConstrainedPosterior
from eqdisc.gp.inference.posterior import Posterior
from eqdisc.gp.pipeline import FittedGP, GPPipeline
from eqdisc.gp.selection.likelihoods import ValidationScore
from eqdisc.gp.sensitivity.components import Component, StandIn
from eqdisc.likelihoods import Likelihood, family_for_target, suitable_families
from eqdisc.priors import Prior
from eqdisc.priors.compilation import narrow_families
from eqdisc.priors.text import as_priors, mentioned
from eqdisc.priors.verdicts import Verdict, as_table
from eqdisc.units.conversion import SAME, TrainingUnits, stated_unit

if TYPE_CHECKING:
    import gpflow

log = logging.getLogger(__name__)

# A component of higher order could be neither drawn nor read.
MAX_ORDER = 10


class AdditiveGP(TableRegressor):
    """A sparse variational GP in which each parameter of the likelihood is a sum of small components.

    Args:
        likelihood: A family's name, or "auto" to choose one.
        max_order: The most inputs that one component may have.
        profiles: Which columns are profiles: "auto", their names, {name: {column: pressure}}, or None.
        priors: What is known, from `eqdisc.priors`.
        seed: For subsamples of the rows and for posterior draws.
        surface_pressure: The column below which levels are masked, "auto" to go by its name, or None.
        resolution: The step to which y was rounded. Scores are then the log probabilities of intervals.
    """

    fitted_: FittedGP

    def __init__(
        self,
        likelihood: str = "auto",
        max_order: int = 2,
        profiles: ProfileRequest = "auto",
        priors: Iterable[Prior | str] = (),
        *,
        seed: int = 0,
        surface_pressure: str | None = "auto",
        resolution: float | None = None,
    ) -> None:
        self.likelihood = likelihood
        self.max_order = max_order
        self.profiles = profiles
        self.priors = priors
        self.seed = seed
        self.surface_pressure = surface_pressure
        self.resolution = resolution

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the components, their hyperparameters and the posterior.

        `y` and `sample_weight` may name columns of X. A large file is then read a part at a time.
        """
        table, target = self._checked_table(X, y, sample_weight), target_name(y)
        priors = as_priors(self.priors)
        if not isinstance(X, SampledTable):
            table = _logged(table, screen(table, mentioned(priors, table.sample.inputs.columns)))
        families = narrow_families(priors, self._families(table, target), target)
        # The matrices are small, and a second BLAS thread stalls whenever its core is busy.
        with threadpool_limits(1, "blas"):
            self.fitted_ = self._pipeline(table, target, priors).fit(
                families, self.profiles, self.surface_pressure
            )
        if self.fitted_.validation_scores:
            log.info(f"Likelihood: {self.likelihood_.name}, chosen among {len(families)} by held-out score.")
        elif self.likelihood == "auto":
            log.info(f"Likelihood: {self.likelihood_.name}, which suits the values of {target!r}.")
        return self

    def refit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solve for the posterior on other rows, with the likelihood and the kernel as they are.

        Under priors, the kernel is tuned again, since they must hold over the new rows' range.
        """
        posterior, table, target = self._posterior, self._checked_table(X, y, sample_weight), target_name(y)
        table = _logged(table, without_target_fills(table, self.schema_.target_gap_values))
        units, unit = self._training_units, stated_unit(table.sample.inputs, table.sample.target)
        if units.conversion(target, unit) is not SAME:
            raise InputError(
                f"{target!r} is in {unit!r}, but was fitted in {units[target]!r}. Convert it, or call fit."
            )
        table.check(partial(posterior.likelihood.check, target=target))
        priors: Sequence[Prior] = ()
        if isinstance(posterior, ConstrainedPosterior):
            # Their formulas call the target by its name in the first fit.
            priors, target = posterior.constraint_set.priors, posterior.constraint_set.setting.target
        with threadpool_limits(1, "blas"):
            self.fitted_ = self._pipeline(table, target, priors).refit(self.fitted_)
        return self

    @property
    def likelihood_(self) -> Likelihood:
        return self._posterior.likelihood

    @property
    def components_(self) -> list[Component]:
        """All components, largest Sobol index first."""
        return self._fitted.components

    @property
    def schema_(self) -> Schema:
        """How the columns of X are encoded, and the inputs derived from profiles."""
        return self._fitted.schema

    @property
    def inputs_(self) -> tuple[str, ...]:
        """The encoded columns that some component uses."""
        names = self.schema_.names
        return tuple(names[axis.column] for axis in self._posterior.axes)

    def encode(self, X: Any) -> Array:
        """Return X as the matrix that the kernels see, with the columns `schema_.names`."""
        return self.schema_.encode(self._new_rows(X))

    def predict(self, X: Any) -> Array:
        """Return E[y]."""
        return self._posterior.mean(self._columns(X))

    def predict_f(self, X: Any, held: bool = False) -> tuple[Array, Array]:
        """Return the latents' means and variances, each of shape (rows, parameters).

        With `held`, the means are held under their ceilings, as they are in predictions of y.
        """
        mean, variance = (self._posterior.predictive if held else self._posterior.moments)(self._columns(X))
        return mean.T, variance.T

    def log_prob(self, X: Any, y: Any) -> Array:
        """Return the log predictive density of each row."""
        columns, y = self._columns(X), self._new_targets(y)
        return self._posterior.log_prob(columns, check_row_values(y, len(columns), target_name(y)))

    def sample(self, X: Any, draws: int = 1, seed: int | None = None) -> Array:
        """Return draws from each row's predictive distribution, shape (draws, rows)."""
        return self._posterior.sample(self._columns(X), draws, np.random.default_rng(seed))

    def draws(self, X: Any, count: int = 1, seed: int | None = None, parameter: str | None = None) -> Array:
        """Return posterior draws of E[y], or of a parameter, as whole functions: shape (count, rows)."""
        likelihood = self.likelihood_
        values = likelihood.values(
            self._posterior.draws(self._columns(X), count, np.random.default_rng(seed))
        )
        if parameter not in (None, *values):
            raise InputError(
                f"{likelihood.name!r} has no parameter {parameter!r}. It has {', '.join(values)}."
            )
        return likelihood.mean(values) if parameter is None else values[parameter]

    @property
    def verdicts_(self) -> tuple[Verdict, ...]:
        posterior = self._posterior
        return posterior.verdicts if isinstance(posterior, ConstrainedPosterior) else ()

    def prior_checks(self) -> pd.DataFrame:
        """Return how each prior was checked, the figure, and the data's evidence against it."""
        return as_table(self.verdicts_).drop(columns="equation")

    def elbo(self, X: Any, y: Any) -> float:
        """Return Σ E_q[log p(y | f)] − KL on these rows."""
        columns, y = self._columns(X), self._new_targets(y)
        return self._posterior.elbo(columns, check_row_values(y, len(columns), target_name(y)))

    def sobol(self) -> pd.DataFrame:
        """Return each component's share of its latent's variance, with a 95% interval, largest first."""
        table = pd.DataFrame(
            [(c.parameter, c.inputs, *asdict(c.share).values()) for c in self.components_],
            columns=["parameter", "inputs", "index", "lower", "upper", "own"],
        )
        return table.assign(shared=table["index"] - table["own"])

    def comparison(self) -> pd.DataFrame:
        """Return the likelihoods that "auto" tried, with their mean held-out NLL, best first."""
        return _table(self._fitted.validation_scores, ValidationScore)

    def stand_ins(self) -> pd.DataFrame:
        """Return each input in use beside every other that could take its place."""
        return _table(self._fitted.stand_ins, StandIn)

    def to_gpflow(self) -> "gpflow.models.SVGP":
        """Return the same model as a GPflow SVGP. It takes inputs as `encode` gives them."""
        posterior = self._posterior
        from eqdisc.gp.bridge import to_svgp

        return to_svgp(posterior)

    def to_state(self) -> state.State:
        """Return everything that `from_state` needs, as numbers, text and arrays."""
        priors = [prior.to_json() for prior in as_priors(self.priors)]
        return {
            "settings": _plain({**self.get_params(), "priors": ()}) | {"priors": priors},
            **state.to_state(self._fitted),
        }

    @classmethod
    def from_state(cls, saved: state.State) -> Self:
        priors = tuple(map(Prior.from_json, saved["settings"].get("priors", ())))
        model = cls(**{**saved["settings"], "priors": priors})
        model.fitted_ = state.from_state(saved)
        model._note_columns(model.schema_.sources, named=True)
        return model

    @property
    def _fitted(self) -> FittedGP:
        check_is_fitted(self, "fitted_")
        return self.fitted_

    @property
    def _training_units(self) -> TrainingUnits:
        return self.schema_.units

    @property
    def _posterior(self) -> Posterior:
        return self._fitted.posterior

    def _checked_table(self, X: Any, y: Any, sample_weight: Any) -> SampledTable:
        if not isinstance(self.max_order, Integral) or not 1 <= self.max_order <= MAX_ORDER:
            raise InputError(f"max_order is {self.max_order!r}. Give a whole number from 1 to {MAX_ORDER}.")
        return self._training_table(X, y, sample_weight, check_seed(self.seed))

    def _families(self, table: SampledTable, target: str) -> list[Likelihood]:
        """Return the likelihoods that the settings and the target's values allow."""
        y, step = table.sample.y, self.resolution
        if step is not None and not (isinstance(step, Real) and 0 < step <= np.ptp(y)):
            raise InputError(
                f"resolution is {step!r}. Give the step to which {target!r} was rounded, such as 0.1."
            )
        names = suitable_families(y, table.sample.inputs) if self.likelihood == "auto" else [self.likelihood]
        return [table.check(partial(family_for_target, name, target=target)).rounded(step) for name in names]

    def _pipeline(self, table: SampledTable, target: str, priors: Sequence[Prior]) -> GPPipeline:
        return GPPipeline(table, target, priors, self.max_order, np.random.default_rng(self.seed))

    def _columns(self, X: Any) -> Array:
        """Encode X, of which only the columns in use need be there."""
        used = self.schema_.encode(self._new_rows(X), self.inputs_)
        # Untouched columns take no memory.
        matrix = np.zeros((len(used), len(self.schema_.columns)), order="F")
        matrix[:, [axis.column for axis in self._posterior.axes]] = used
        return matrix


def _logged(table: SampledTable, screened: SampledTable) -> SampledTable:
    """Return the screened table, after telling of the rows that it has lost."""
    for note in screened.sample.notes[len(table.sample.notes) :]:
        log.warning(note)
    return screened


def _table(records: Iterable[Any], kind: type[Any]) -> pd.DataFrame:
    return pd.DataFrame(map(asdict, records), columns=[field.name for field in fields(kind)])


def _plain(setting: Any) -> Any:
    """Return a setting with NumPy's scalars and other containers turned into JSON's own types."""
    if isinstance(setting, Mapping):
        return {str(key): _plain(value) for key, value in setting.items()}
    return np.asarray(setting).tolist()
