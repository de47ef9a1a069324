import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from eqdisc import AdditiveGP, EquationRegressor

ESTIMATORS = [AdditiveGP("gaussian"), EquationRegressor("gaussian", max_order=1)]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learns_own_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_it_works_in_a_pipeline_in_cross_validation_and_through_joblib(estimator, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (300, 2)), columns=["y", "sample weight"])
    y = X.y**2 + X["sample weight"] + 0.05 * rng.normal(size=300)
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimator)
    assert cross_val_score(pipeline, X, y, cv=2).min() > 0.98
    pipeline.fit(X, y, **{f"{pipeline.steps[-1][0]}__sample_weight": rng.uniform(0.5, 2, 300)})
    joblib.dump(pipeline, tmp_path / "model")
    assert joblib.load(tmp_path / "model").predict(X) == pytest.approx(pipeline.predict(X))
