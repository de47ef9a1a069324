from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.discovery.assembly.approximation import approximations
from eqdisc.discovery.assembly.extrapolation import extrapolates_safely
from eqdisc.discovery.assembly.final_fit import final_fit
from eqdisc.discovery.equation import Equation, Settings, tie
from eqdisc.discovery.fitting.dispersion import dispersion
from eqdisc.discovery.fitting.fitted import FREE
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Variable, call
from eqdisc.likelihoods.families import FAMILIES

x = Variable("x")


@pytest.mark.parametrize("copies", [1, 4])
def test_copies_of_a_row_count_as_one(copies):
    rng = np.random.default_rng(0)
    points, y = rng.random((1500, 1)), rng.normal(size=1500)
    rows = Rows(("x",), np.repeat(points, copies, axis=0), np.repeat(y, copies))
    equation = Equation(FAMILIES["gaussian"], (Constant(0.0) * x, Constant(0.0)))
    assert dispersion(equation, FitProblem(rows, rows), ["x"]).design_effect == pytest.approx(
        copies, rel=0.25
    )


@pytest.mark.parametrize(
    ("term", "safe"),
    [
        (x**4, True),
        (call("log", x), True),
        (call("sin", 0.3 * x), True),
        (x**17, False),
        (1 / (x + 9000), False),
        (1 / (x - 104), False),
        (call("sin", 0.05 * x), False),
    ],
)
def test_a_term_is_safe_unless_it_shoots_off_or_turns_back_outside_the_data(term, safe):
    column = np.linspace(2, 100, 300)
    assert extrapolates_safely(term, Rows(("x",), column[:, None], column)) == safe


def test_beyond_a_pole_the_equation_keeps_its_value_at_the_edge_of_the_data(caplog):
    trees = (1 / (3 - x) + call("log", x), Constant(0.0))
    equation = Equation(FAMILIES["gaussian"], trees, {"x": (1.0, 1.5, 2.0)})
    means = equation.evaluate({"x": np.array([-1.0, 2.5, 3.0, 4.0])}, 4)[0]
    np.testing.assert_allclose(means, [0.5, 2 + np.log(2.5), 1 + np.log(2), 1 + np.log(2)])
    assert "3 rows" in caplog.text


def test_data_with_no_short_law_gets_an_equation_within_the_limit_that_keeps_most_of_the_gain():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 1, (2500, 8)), columns=list("abcdefgh"))
    effects = [
        0.7**k * np.interp(table[name], np.linspace(0, 1, 6), np.sort(rng.normal(size=6)))
        for k, name in enumerate(table)
    ]
    table["y"] = 2 * sum(effects) + rng.normal(0, 1.8, 2500)
    found = eqdisc.discover(table, "y", likelihood="gaussian", engine="builtin", max_constants=9)
    assert len(found.constants) <= 9
    assert found.held_out.kept > 0.85
    assert np.abs(found.predict(1.2 * table - 0.1)).max() < 2 * table.y.abs().max()


def test_a_logarithm_is_not_safe_on_whole_numbers_that_come_within_a_step_of_zero():
    def safe(lowest):
        x = np.arange(lowest, 101.0)
        return extrapolates_safely(call("log", Variable("x")), Rows(("x",), x[:, None], x))

    assert safe(5) and not safe(1)


def test_an_equation_with_a_tied_scale_can_be_held_to_the_checks_of_an_approximation():
    rng = np.random.default_rng(0)
    column = rng.uniform(1, 5, 2000)
    rows = Rows(("x",), column[:, None], 3 * column * (1 + 0.1 * rng.normal(size=2000)))
    problem, likelihood = FitProblem(rows, rows), FAMILIES["heteroscedastic-gaussian"]
    settings = Settings.checked(2, 5, None, "auto")
    guarded = approximations(likelihood, [x], problem, {}, settings, 1.0)[-1].fitter
    tied = FREE.fit(likelihood, [Constant(2.5) * x, Constant(-2.0) + call("log", tie("mean"))], problem)
    values = final_fit(replace(tied, fitter=guarded), problem).equation.values
    assert guarded.guarded
    assert evaluate(values["mean"], {"x": np.array([2.0])}) == pytest.approx(6, rel=0.01)
    assert evaluate(values["sd"], {"x": np.array([2.0])}) == pytest.approx(0.6, rel=0.05)
