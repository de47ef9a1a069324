"""The whole pipeline as a scikit-learn estimator."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from eqdisc.arrays import Array
from eqdisc.data.profiles import ProfileRequest
from eqdisc.data.regressor import TableRegressor
from eqdisc.discovery.pipeline import discover
from eqdisc.discovery.result.discovery import Discovery
from eqdisc.names import unique_name
from eqdisc.priors import Prior
from eqdisc.symbolic.catalogue import CatalogueOption
from eqdisc.units.conversion import TrainingUnits


class EquationRegressor(TableRegressor):
    """`discover` behind `fit` and `predict`. The arguments are those of `discover`.

    Attributes:
        result_: The `Discovery`, with the equation and all else.
    """

    result_: Discovery

    def __init__(
        self,
        likelihood: str = "auto",
        max_order: int = 2,
        profiles: ProfileRequest = "auto",
        priors: Iterable[Prior | str] = (),
        *,
        engine: str = "builtin",
        seed: int = 0,
        surface_pressure: str | None = "auto",
        resolution: float | None = None,
        operators: Iterable[str] | None = None,
        max_constants: int = 30,
        effort: str = "normal",
        catalogue: CatalogueOption = True,
    ) -> None:
        self.likelihood = likelihood
        self.max_order = max_order
        self.profiles = profiles
        self.priors = priors
        self.engine = engine
        self.seed = seed
        self.surface_pressure = surface_pressure
        self.resolution = resolution
        self.operators = operators
        self.max_constants = max_constants
        self.effort = effort
        self.catalogue = catalogue

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the equation on all the rows. None are held out, since scikit-learn does the validating."""
        frame, y, weights, target = self._training_rows(X, y, sample_weight)
        # To scikit-learn the rows have no order, but the rounding of sums over them would steer the search.
        order = np.lexsort([weights, pd.util.hash_pandas_object(frame, index=False), y])
        frame, y, weights = frame.iloc[order], y[order], weights[order]
        target, weight = (unique_name(name, frame.columns) for name in (target, "sample weight"))
        extra = {target: y} if np.ptp(weights) == 0 else {target: y, weight: weights}
        self.result_ = discover(
            frame.assign(**extra),
            target,
            list(frame.columns),
            validation=None,
            weights=weight if weight in extra else None,
            **self.get_params(),
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return E[y] by the equation."""
        check_is_fitted(self, "result_")
        return self.result_.predict(self._new_rows(X))

    @property
    def _training_units(self) -> TrainingUnits:
        check_is_fitted(self, "result_")
        return self.result_.schema.units
