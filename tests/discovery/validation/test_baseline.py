import numpy as np
import pytest

from eqdisc.discovery.fitting.fitted import FREE, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem, fitting_numerics
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.validation.baseline import Baseline
from eqdisc.formulas.expression import Constant, Variable
from eqdisc.likelihoods import FAMILIES
from eqdisc.symbolic.front import Front

GAUSSIAN, x = FAMILIES["gaussian"], Variable("x")
X = np.linspace(1, 3, 120)
HELD_OUT = X > 2.5
NOISE = np.random.default_rng(0).normal(size=120)


@pytest.fixture(autouse=True)
def numerics():
    with fitting_numerics():
        yield


def baseline_of(y):
    rows = Rows(("x",), X[:, None], y)
    return Baseline(*FitProblem(rows, rows).split(HELD_OUT))


def fit(mean, baseline):
    return FREE.fit(GAUSSIAN, [mean, Constant(0.0)], baseline.training)


def test_one_row_a_hair_off_does_not_unseat_an_exact_law():
    y = 2 * X + 1e-10 * NOISE
    y[-1] += 1e-5
    baseline = baseline_of(y)
    law = FREE.fit(GAUSSIAN, [Constant(2.0) * x, Constant(-23.0)], baseline.training)
    constant = constant_equation(GAUSSIAN, baseline.training)
    assert baseline.test.mean_nll(law.predictor) > 1e6 > baseline.test.mean_nll(constant.predictor)
    assert baseline.veto(Front([constant, law], 1), 1.0).current is law
    # With the best sd for each, the gain is n·log of the ratio of their root mean squared errors.
    errors = [np.sqrt(np.mean((y - mean)[HELD_OUT] ** 2)) for mean in (y[~HELD_OUT].mean(), 2 * X)]
    assert baseline.gain(law.predictor) == pytest.approx(HELD_OUT.sum() * np.log(errors[0] / errors[1]), 1e-3)
    assert baseline.lag(law.predictor, gp_nll=-5.0) == 0


def test_an_equation_that_runs_away_gives_way_to_the_best_that_does_not():
    baseline = baseline_of(np.where(HELD_OUT, 4.0, X**8 / 400) + 0.01 * NOISE)
    steep, line = fit(Constant(0.0025) * x**8, baseline), fit(Constant(0.0) + Constant(1.0) * x, baseline)
    front = baseline.veto(Front([constant_equation(GAUSSIAN, baseline.training), line, steep], 2), 1.0)
    assert steep.cost() < line.cost() and front.current is line and front[2].cost() == np.inf


def test_the_constant_is_chosen_if_all_are_worse():
    baseline = baseline_of(np.where(HELD_OUT, 1.75, X) + 0.01 * NOISE)
    front = baseline.veto(Front([fit(Constant(1.0) * x, baseline)]), 1.0)
    assert len(front) == 2 and front.current.equation.inputs == ()
