"""Rows in sequence: drift is no law, and a law under drifting noise keeps honest errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize

import eqdisc
from benchmarks.sequences import independent_series, series
from eqdisc.data import split_target
from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.fitted import FREE
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.result.training import Training
from eqdisc.discovery.validation.splits import hold_out
from eqdisc.formulas.constants import constants
from eqdisc.formulas.expression import Constant, Number, Variable
from eqdisc.likelihoods import FAMILIES

QUICK = {"engine": "builtin", "effort": "quick"}


def correlations(rho, rows):
    return linalg.toeplitz(rho ** np.arange(rows))


def test_a_serial_fit_is_generalised_least_squares_at_the_likeliest_correlation():
    table = independent_series(0, 200, 0.9)
    x, y = table.a.to_numpy(), (1 + 2 * table.a + table.y).to_numpy()
    design, shuffled = np.c_[np.ones(200), x], np.random.default_rng(0).permutation(200)

    def dense(rho):
        root = linalg.cholesky(correlations(rho, 200), lower=True)
        white = linalg.solve_triangular(root, np.c_[design, y], lower=True)
        best, (squares,) = np.linalg.lstsq(white[:, :2], white[:, 2], rcond=None)[:2]
        errors = np.sqrt(np.diag(np.linalg.inv(white[:, :2].T @ white[:, :2])) * squares / 200)
        return 100 * np.log(squares) + np.log(np.diag(root)).sum(), best, errors

    _, best, errors = dense(optimize.minimize_scalar(lambda rho: dense(rho)[0], bounds=(0, 0.99)).x)
    rows = Rows(("x",), x[:, None], y, sequence=np.arange(200)).take(shuffled)
    start = Constant(0.5) + Constant(1.0) * Variable("x"), Constant(0.0)
    fit = FREE.fit(FAMILIES["gaussian"], start, FitProblem(rows, rows, serial=True), 1e-6).fit
    assert constants(*fit.expressions)[:2] == pytest.approx(best, abs=0.01)
    assert fit.standard_errors[:2] == pytest.approx(errors, rel=0.1)


def test_an_offset_does_not_pass_for_a_random_walk():
    rows = Rows(
        (), np.zeros((400, 0)), 5 + series(np.random.default_rng(0), 400, 0.99), sequence=np.arange(400)
    )
    problem, family = FitProblem(rows, rows, serial=True), FAMILIES["gaussian"]
    free, zero = (FREE.fit(family, (mean, Constant(1.0)), problem) for mean in (Constant(5.0), Number(0.0)))
    assert free.cost() < zero.cost() - 5


@pytest.mark.parametrize(("floor", "mean", "log_sd"), [(0, 0.0, 14.0), (-9, -1000.0, 42.0)])
def test_scores_that_are_alike_by_ties_or_rounding_earn_an_absurd_spread_nothing(floor, mean, log_sd):
    y = np.maximum(series(np.random.default_rng(0), 300, 0.95), floor)
    rows = Rows((), np.zeros((300, 0)), y, sequence=np.arange(300))
    problem = FitProblem(rows, rows, serial=True)
    sound, absurd = (
        problem.loss(Equation(FAMILIES["gaussian"], (Number(centre), Constant(spread))))
        for centre, spread in ((0.0, 0.0), (mean, log_sd))
    )
    assert sound < absurd


def test_independent_series_give_an_equation_with_no_input_even_when_shuffled():
    table = independent_series(1, 200, 0.95).assign(date=pd.date_range("2020", periods=200))
    found = eqdisc.discover(table.sample(frac=1, random_state=0), "y", **QUICK)
    assert (found.status, found.equation.inputs, found.model.inputs_) == ("none", (), ())
    assert any("successive rows correlate by 0.9" in note for note in found.notes)


def test_a_law_under_drifting_noise_is_a_law_and_stays_so_when_refined(tmp_path):
    table = independent_series(2, 300, 0.95)
    table["y"] = 3.3 + 1.7 * table.a + table.y
    found = eqdisc.discover(table, "y", **QUICK)
    assert (found.status, found.equation.inputs) == ("law", ("a",))
    centre = found.constants[found.constants.parameter == "mean"].sort_values("value")
    assert (np.abs(centre.value - [1.7, 3.3]) < 2.5 * centre.standard_error).all()
    found.save(tmp_path / "found.eqdisc", rows=True)
    refined = eqdisc.load(tmp_path / "found.eqdisc").refine(form="k*a", component="a")
    assert sorted(refined.constants.standard_error) == pytest.approx(
        sorted(found.constants.standard_error), 0.05
    )


def test_a_saved_result_holds_out_the_same_rows_again_and_an_older_one_random_rows():
    table = independent_series(2, 150, 0.95)
    found = eqdisc.discover(table, "y", **QUICK)

    def held_out(state):
        return Training.from_state(state, found.schema).with_table(table, found.schema, "y").test

    state, random = found.training.to_state(False), hold_out(split_target(table, "y"), "random").test
    assert "in runs" in str(found.held_out)
    np.testing.assert_array_equal(held_out(state), found.training.test)
    del state["row_scheme"]
    np.testing.assert_array_equal(held_out(state), random)


def test_sorting_a_table_with_independent_noise_changes_nothing():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, 120)
    table = pd.DataFrame({"x": x, "y": 2.3 * np.exp(-1.3 * x) + rng.normal(0, 0.1, 120)})
    shuffled, *others = (
        eqdisc.discover(rows, "y", **QUICK)
        for rows in (table, table.sort_values("x"), table.sort_values("y"))
    )
    for found in others:
        assert (found.status, found.notes) == (shuffled.status, shuffled.notes)
        pd.testing.assert_frame_equal(found.constants, shuffled.constants, rtol=1e-3)


def test_a_given_formula_has_the_sandwich_errors_of_the_true_process():
    table = independent_series(3, 2000, 0.9)
    table["b"] = np.random.default_rng(0).normal(size=2000)
    table["y"] += 3 + 2 * table.a + table.b
    found = eqdisc.fit_formula("k0 + k1*a + k2*b", table, "y")
    solver = np.linalg.pinv(np.c_[np.ones(2000), table.a, table.b])
    fitted = found.constants.set_index("name").loc[["k0", "k1", "k2"]]
    assert fitted.value.to_numpy() == pytest.approx(solver @ table.y)
    expected = np.sqrt(np.diag(solver @ correlations(0.9, 2000) @ solver.T))
    assert fitted.standard_error.to_numpy() == pytest.approx(expected, rel=0.2)
    assert found.status == "law"


def test_the_misfit_of_a_wrong_form_along_a_sorted_input_is_no_noise():
    x = np.linspace(0, 3, 200)
    table = pd.DataFrame({"x": x, "y": np.exp(x) + np.random.default_rng(0).normal(0, 1, 200)})
    assert eqdisc.fit_formula("a + b*x", table, "y").status == "approximation"


def test_the_bands_of_a_gp_cover_the_curve_under_drifting_noise():
    covered = []
    for seed in range(12):
        table, rng = independent_series(seed, 300, 0.9), np.random.default_rng([seed, 1])
        truth = 2 * np.sin(table.a)
        model = eqdisc.AdditiveGP("gaussian").fit(table[["a"]], truth + series(rng, 300, 0.9))
        mean, variance = model.predict_f(table[["a"]])
        covered.append(np.mean(np.abs(mean[:, 0] - truth) < 1.96 * np.sqrt(variance[:, 0])))
    assert 0.85 < np.mean(covered) < 0.995
