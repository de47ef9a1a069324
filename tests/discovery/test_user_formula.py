import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import eqdisc
from eqdisc.errors import InputError

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 900, 80)
TABLE = pd.DataFrame({"x": X, "y": 240 * (1 - np.exp(-0.003 * X)) + RNG.normal(0, 2, 80)})


def values(found):
    return found.constants.set_index("name")["value"]


def test_constants_and_errors_equal_those_of_curve_fit_which_needs_a_start():
    found = eqdisc.fit_formula("a*(1-exp(-b*x))", TABLE, target="y")
    best, covariance = optimize.curve_fit(lambda x, a, b: a * (1 - np.exp(-b * x)), X, TABLE.y, (240, 0.003))
    np.testing.assert_allclose(values(found)[["a", "b"]], best, rtol=1e-6)
    np.testing.assert_allclose(found.constants.standard_error[:2], np.sqrt(np.diag(covariance)), rtol=1e-3)


@pytest.mark.parametrize("name", ["BoxBOD", "Eckerle4", "Lanczos3", "MGH09", "Thurber"])
def test_certified_constants_are_reached(shared_data, name):
    folder = shared_data / "laws" / "nist"
    problem = pd.read_csv(folder / "index.csv", index_col="name").loc[name]
    certified = pd.Series(dict(pair.split("=") for pair in problem.certified.split(";"))).astype(float)
    found = eqdisc.fit_formula(problem.formula, folder / f"{name}.csv", "y")
    np.testing.assert_allclose(values(found)[certified.index], certified, rtol=1e-5)


def test_a_gamma_fit_equals_the_maximum_that_scipy_finds():
    table = TABLE.assign(y=RNG.gamma(4, (2 + 0.01 * X) / 4))
    found = eqdisc.fit_formula("a + b*x", table, "y", likelihood="gamma")
    best = optimize.minimize(
        lambda p: -stats.gamma.logpdf(table.y, p[2], scale=(p[0] + p[1] * X) / p[2]).sum(),
        [2, 0.01, 4],
        method="Nelder-Mead",
        options={"xatol": 1e-8, "fatol": 1e-10},
    )
    np.testing.assert_allclose(values(found), best.x, rtol=1e-4)


def test_each_parameter_may_have_a_formula_and_name_an_earlier_one():
    x = RNG.uniform(0, 2, 3000)
    table = pd.DataFrame({"x": x, "y": (1 + 3 * x) * RNG.normal(1, 0.1, 3000)})
    found = eqdisc.fit_formula({"mean": "a + b*x", "sd": "k*mean"}, table, "y", "heteroscedastic-gaussian")
    np.testing.assert_allclose(values(found)[["a", "b", "k"]], [1, 3, 0.1], rtol=0.04)


@pytest.mark.parametrize("formula", ["logistic(a + b*x)", "1/(1 + exp(-a - b*x))"])
def test_a_probability_is_given_on_its_own_scale(formula):
    x = RNG.uniform(-2, 2, 4000)
    table = pd.DataFrame({"x": x, "y": RNG.random(4000) < 1 / (1 + np.exp(-0.5 - 1.5 * x))})
    found = eqdisc.fit_formula(formula, table, "y", "bernoulli")
    np.testing.assert_allclose(values(found)[["a", "b"]], [0.5, 1.5], atol=0.15)


def test_rows_with_a_gap_are_set_aside_and_reported(tmp_path):
    holed = TABLE.assign(x=TABLE.x.mask(TABLE.index < 5))
    eqdisc.fit_formula("a*x^b", holed, "y").save(tmp_path / "r.eqdisc")
    found = eqdisc.load(tmp_path / "r.eqdisc")
    np.testing.assert_allclose(values(found), values(eqdisc.fit_formula("a*x^b", TABLE[5:], "y")))
    assert "5 of 80 rows (rows 1, 2, 3, 4, 5)" in found.notes[0]
    assert "x^" in found.summary()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a*y", "holds the target"),
        ("a + log(-x)", "No constants"),
        ({"rate": "a"}, "no parameter 'rate'"),
    ],
)
def test_a_formula_that_cannot_be_fitted_is_refused_with_the_cause(formula, message):
    with pytest.raises(InputError, match=message):
        eqdisc.fit_formula(formula, TABLE, "y")


def test_a_category_of_numbers_is_fitted_as_those_numbers_and_not_as_its_codes():
    table = pd.DataFrame({"v": pd.Categorical([2, 5, 9] * 3), "y": [6, 15, 27.1] * 3})
    found, v = eqdisc.fit_formula("a*v", table, "y"), np.array([2, 5, 9] * 3)
    slope = v @ table.y / (v @ v)
    np.testing.assert_allclose(found.predict(table), slope * v, rtol=1e-3)
    np.testing.assert_allclose(
        found.predict(table.assign(v=pd.Categorical(v + 0.5))), slope * (v + 0.5), rtol=1e-3
    )
    with pytest.raises(InputError, match="holds text labels"):
        eqdisc.fit_formula("a*v", table.assign(v=pd.Categorical([*"pqr"] * 3)), "y")
