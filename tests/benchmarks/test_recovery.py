import numpy as np
import pandas as pd
import pytest

from benchmarks import generated_laws, textbook
from benchmarks.recovery import exact_case, is_recovered, noise_sd
from benchmarks.sampling import draw_columns
from benchmarks.tuning import hides_a_part
from eqdisc.formulas.parsing import parse


def verdict(law, formula, ranges, rows=100):
    columns = draw_columns(ranges, rows, np.random.default_rng(0))
    return is_recovered(parse(formula, columns), exact_case(parse(law, columns), pd.DataFrame(columns)))


@pytest.mark.parametrize(
    ("law", "formula", "ranges"),
    [
        ("212*x/(0.06 + x)", "1/(0.005 + 0.0003/x)", "x:0.02:1"),
        ("212*x/(0.06 + x)", "200 - 12/(0.07 + x)", "x:0.02:1"),
        ("4e13*exp(-12400/x)", "exp(30 - 12000/x)", "x:290:520"),
        ("4e13*exp(-12400/x)", "2*exp(30 - 12000/x)", "x:290:520"),
        ("3e-30*x/(2e-15 + x)", "3.2e-30*x/(2.3e-15 + x)", "x:1e-16:1e-13:log"),
        ("3*x^1.5", "3.1*x^(0.9*b)", "x:0.01:100:log"),
        ("2*x", "2.1*x^(1.02*b)", "x:1:5"),
        ("2*cos(3*x)", "2.1*sin(3.01*x + 1.5)", "x:0:6"),
        ("exp(-x^2/2)", "1.01*exp(-0.48*x^2)", "x:0.1:100:log:signed"),
        ("1.2*x + 1.2*z", "a*x + a*z", "x:1:5;z:1:5"),
        ("x + 1e-9*z", "x + 1.1e-9*z", "x:1:5;z:1:5"),
    ],
)
def test_any_spelling_of_the_law_is_recovered(law, formula, ranges):
    assert verdict(law, formula, ranges)


@pytest.mark.parametrize(
    ("law", "formula", "ranges"),
    [
        pytest.param("3*x^1.52", "3*x^1.5", "x:1:5", id="a fixed exponent"),
        pytest.param("1.2*x + 1.3*z", "a*x + a*z", "x:1:5;z:1:5", id="a tie"),
        pytest.param("3*x^4 + 2e-6*x", "3*x^4", "x:0.001:30:log", id="wrong in the small values alone"),
        pytest.param("3*x^2", "3*x^2 + 0.01", "x:1:5", id="an idle offset"),
        pytest.param("3*x^2", "3*x^2 + 1e-17*x", "x:1:5", id="a term that was idle already"),
        pytest.param("3*x^2", "3*x^2*z^(0.1*b)", "x:1:5;z:1:5", id="an idle factor"),
        pytest.param("3*x", "300*x/(100 + x)", "x:1:5", id="a constant that runs off"),
        pytest.param("3*x", "30*tanh(0.1*x)", "x:1:5", id="a function that straightens"),
        pytest.param("3*exp(-x)", "2*exp(-0.9*x) + 1.1*exp(-1.2*x)", "x:0:5", id="terms that merge"),
        pytest.param("3*x*z", "3*x*z*(x + 2)/(x + 2.1)", "x:1:5;z:1:5", id="factors that cancel"),
        pytest.param("3*x", "3*x*(sin(x + z)^2 + cos(x + z)^2)", "x:1:5;z:1:5", id="too long"),
        pytest.param("3*x", "3*log(x - 2)", "x:1:5", id="undefined"),
    ],
)
def test_another_formula_is_not_recovered(law, formula, ranges):
    assert not verdict(law, formula, ranges)


def test_passing_through_every_row_is_not_enough():
    assert not verdict("2*exp(0.5*x) + 1", "2 + 2*x + 0.3*x^2", "x:1:5", rows=3)


def test_a_generated_case_repeats_and_has_the_stated_noise():
    case = generated_laws.case(3)
    pd.testing.assert_frame_equal(case.table, generated_laws.case(3).table)
    assert np.std(case.table.y / case.truth) == pytest.approx(0.005, rel=0.15)


@pytest.mark.parametrize("part", textbook.PARTS)
def test_each_textbook_table_shows_its_whole_law(part):
    for case, row in zip(textbook.cases(part), textbook.laws(part).itertuples(), strict=True):
        sd = noise_sd(case.truth, row.noise, row.kind == "relative")
        assert not hides_a_part(case.law, case.columns, sd), case.name
