import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from eqdisc import AdditiveGP
from eqdisc.gp.selection.evidence import UnknownNoise, WeightLikelihood


def test_the_evidence_under_unknown_noise_equals_an_integral_over_its_size():
    rng = np.random.default_rng(0)
    features = np.linalg.qr(rng.normal(size=(9, 2))).Q
    z = features @ [3.0, -1.0] + 0.3 * rng.normal(size=9)
    prior = np.diag([20.0, 4.0])

    def evidence(covariance):
        def density(sd):
            return stats.multivariate_normal.pdf(z, cov=sd**2 * covariance)

        return np.log(integrate.quad(density, 0.01, 50, points=[0.3, 1, 3], epsabs=0)[0])

    expected = evidence(np.eye(9) + features @ prior @ features.T) - evidence(np.eye(9))
    likelihood = WeightLikelihood(np.eye(2), z @ features, z @ z, UnknownNoise(freedom=8, floor=0.0))
    assert likelihood.log_evidence(prior, np.ones(1)) == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(
    ("rows", "law"),
    [(7, lambda x: 0.5 + 2.2 ** (6 * x)), (8, lambda x: x / (0.2 + x)), (9, lambda x: np.sin(6 * x))],
)
def test_a_clean_curve_is_found_in_a_handful_of_rows(rows, law):
    x, between = np.linspace(0, 1, rows)[:, None], np.linspace(0, 1, 50)[:, None]
    y = law(x[:, 0]) * (1 + 0.01 * np.random.default_rng(0).normal(size=rows))
    assert AdditiveGP().fit(x, y).score(between, law(between[:, 0])) > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_three_inputs_that_pay_only_together_are_found_in_fourteen_rows(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(214, 4)), columns=list("abcd"))
    y = X.a + X.b**2 - X.c + 0.02 * rng.normal(size=214)
    model = AdditiveGP().fit(X[:14], y[:14])
    assert {"a", "b", "c"} <= set(model.inputs_)
    assert model.score(X[14:], y[14:]) > 0.95


def test_small_tables_of_noise_seldom_give_a_component():
    rng = np.random.default_rng(0)
    tables = [(rng.uniform(size=(rows, 2)), rng.normal(size=rows)) for rows in [8, 12, 18, 25] * 10]
    assert sum(bool(AdditiveGP().fit(X, y).components_) for X, y in tables) <= 4


@pytest.mark.parametrize("rows", [15, 50])
def test_the_units_of_a_small_table_change_neither_likelihood_nor_components(rows):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.uniform(1, 9, (rows, 2)), columns=["a", "b"])
    # A variance that grows as the mean is what a beta has near zero.
    y = 3 * rng.gamma(X.a**2 + X.b)
    model = AdditiveGP().fit(X, y)
    for factor in 1e-7, 1e5:
        moved = X * [1 / factor, 3.7 * factor]
        other = AdditiveGP().fit(moved, factor * y)
        assert {*other.comparison().likelihood} == {*model.comparison().likelihood}
        assert other.likelihood_.name == model.likelihood_.name
        assert [c.inputs for c in other.components_] == [c.inputs for c in model.components_]
        assert other.predict(moved) / factor == pytest.approx(model.predict(X), rel=1e-3)
