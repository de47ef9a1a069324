"""Laws at physical scales, on few rows, of either sign, and in other units."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import eqdisc
from benchmarks.recovery import Case, is_recovered
from eqdisc.discovery.equation import centre_of
from eqdisc.formulas.constants import constants, with_constants
from eqdisc.formulas.dimensions import constant_dimensions
from eqdisc.formulas.domain import allows
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Number, walk
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.simplification import form_key
from eqdisc.symbolic.catalogue import choose_catalogue
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.fitting.least_squares import refit


def measured(law, noise, rows, seed=0, relative=True, **ranges):
    """A range of one sign is spaced by ratios. A third entry gives each value a random sign."""
    rng, columns = np.random.default_rng(seed), {}
    for name, (low, high, *signed) in ranges.items():
        values = low * (high / low) ** rng.random(rows) if low * high > 0 else rng.uniform(low, high, rows)
        columns[name] = values * rng.choice([-1, 1], rows) if signed else values
    formula = parse(law, columns)
    truth = evaluate(formula, columns)
    y = rng.normal(truth, noise * (np.abs(truth) if relative else truth.std()))
    return Case(law, pd.DataFrame(columns).assign(y=y), formula, truth)


def discover(table, **options):
    return eqdisc.discover(table, "y", engine="builtin", **options)


def centre(found):
    return centre_of(found.equation.likelihood, found.equation.latents)


@pytest.mark.parametrize(
    "case",
    [
        measured("3e9*exp(-8200/T)", 0.03, 20, T=(400, 700)),
        measured("1.7 + 0.3*exp(0.9*n)", 0.005, 8, n=(0, 6)),
        measured("4e-7*q*u*w/p", 0, 200, q=(1e-9, 1e-7, 1), u=(1e4, 1e6, 1), w=(1, 99, 1), p=(1e8, 1e10, 1)),
        measured("(2*a*b + 0.7*c)/(a + 1.6*c^2)", 0.005, 300, a=(0.4, 3), b=(0.4, 3), c=(0.4, 3)),
        measured("5e4*m*sqrt(1 + 3e-9*u^2 + 40*w^2)", 0.005, 200, m=(1, 50), u=(-9e4, 9e4), w=(-0.5, 0.5)),
        measured("3*exp(0.4*(year - 2000))", 0.02, 20, year=(2000, 2020)),
        measured("2e-16/(w^5*(exp(0.014/(w*T)) - 1))", 0.02, 300, w=(5e-7, 2e-5), T=(800, 3000)),
        measured("2e30*m/sqrt(1 - 1e-17*v^2)", 0, 200, m=(0.1, 10), v=(1e6, 1e8)),
        measured("3*sin(310*t)", 0.1, 900, relative=False, t=(0, 1)),
    ],
    ids=lambda case: case.name,
)
def test_a_law_comes_back_without_the_catalogue(case):
    found = discover(case.table, catalogue=False)
    assert is_recovered(centre(found), case), found.texts
    assert found.status == "law"
    np.testing.assert_allclose(found.predict(case.table), case.truth, rtol=0.1, atol=0.05 * case.truth.std())


def test_a_named_model_wins_with_its_own_spelling_and_constants():
    found = discover(measured("210*c/(0.07 + c)", 0.03, 16, c=(0.02, 1.1)).table)
    fitted = found.constants.set_index("name")
    assert found.named_model == "Michaelis–Menten"
    assert "exp" not in str(centre(found))
    assert (np.abs(fitted.value[["V", "K"]] - [210, 0.07]) < 3 * fitted.standard_error[["V", "K"]]).all()


def test_a_users_model_competes():
    case = measured("4*x^2/(9 + x^3)", 0.03, 20, x=(0.3, 12))
    assert discover(case.table, catalogue={"mine": "a*x^2/(b + x^3)"}).named_model == "mine"


@pytest.mark.parametrize("catalogue", [True, False])
@pytest.mark.parametrize(
    "case",
    [measured("0.4*v^1.6", 0.3, 40, v=(4, 25)), measured("2*a^2*log(30*h)", 0.08, 30, a=(8, 20), h=(1, 9))],
    ids=lambda case: case.name,
)
def test_other_units_change_neither_the_form_nor_its_weight(case, catalogue):
    factors = pd.Series([0.44704, 3.7e5, 1e-9][-case.table.shape[1] :], index=case.table.columns)
    found, other = (discover(table, catalogue=catalogue) for table in (case.table, case.table * factors))
    assert form_key(centre(found)) == form_key(centre(other))
    assert found.front.current.weight == pytest.approx(other.front.current.weight, abs=0.02)
    np.testing.assert_allclose(
        other.predict(case.table * factors), factors.y * found.predict(case.table), rtol=1e-3
    )


@pytest.mark.parametrize("model", choose_catalogue(), ids=lambda model: model.name)
def test_a_named_models_cost_does_not_depend_on_units(model):
    x, rng = np.linspace(1.5, 6, 40), np.random.default_rng(0)
    truth = with_constants([model.formula], np.linspace(1.4, 0.5, len(constants(model.formula))))[0]
    y, costs = evaluate(truth, {"x": x}) * rng.normal(1, 1e-6, 40), []
    for x_unit, y_unit in (1, 1), (30, 1e-4):
        scales = np.array([x_unit, y_unit]) ** constant_dimensions([truth]).exponents[:, :2]
        start = with_constants([truth], constants(truth) * scales.prod(axis=1))[0]
        target = SearchTarget(
            ("x",), x_unit * x[:, None], y_unit * y, y_unit * 1e-6 * np.abs(y), sample_size=40
        )
        costs.append(refit([start], target.objective, steps=500).cost)
    assert costs[0] == pytest.approx(costs[1], abs=0.3)


def test_two_distinct_inputs_show_no_law():
    x = np.repeat([1.0, 2.0], 15)
    assert (
        discover(pd.DataFrame({"x": x, "y": np.random.default_rng(0).normal(x**1.7, 0.05)})).status
        == "approximation"
    )


def test_a_patchwork_is_no_law_however_well_it_fits():
    table = measured("exp(sin(3*x))", 0.02, 300, relative=False, x=(0.1, 3)).table
    found = eqdisc.fit_formula(" + ".join(f"c{k}*x^{k}" for k in range(13)), table, "y")
    assert (found.status, found.dispersion) == ("approximation", 1)


def test_named_models_keep_to_the_operators():
    found = discover(measured("x^1.7", 0.01, 30, x=(1, 5)).table, operators=["/"], likelihood="gaussian")
    assert all(allows(frozenset("/"), entry.equation.trees[0]) for entry in found.front)


@pytest.mark.parametrize("law", ["2.718*x", "3.1416*exp(-0.5*x)", "0.5*x^2 + 1*x", "2*log(x)"])
def test_a_measured_constant_does_not_become_a_simple_number(law):
    formula = centre(discover(measured(law, 0.01, 60, relative=False, x=(0.5, 6)).table, catalogue=False))
    without_exponents = [
        node for node in walk(formula) if isinstance(node, Number) and node.value not in (2, -1)
    ]
    assert not without_exponents
    assert sum(isinstance(node, Constant) for node in walk(formula)) == (1 if law == "2.718*x" else 2)


@pytest.mark.parametrize(("rows", "inputs"), [(8, 1), (15, 3), (200, 5)])
def test_pure_noise_has_no_law(rows, inputs):
    values = np.random.default_rng(rows).normal(size=(rows, inputs + 1))
    assert discover(pd.DataFrame(values, columns=[*"abcde"[:inputs], "y"])).status == "none"


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def test_the_result_does_not_depend_on_the_number_of_cores(tmp_path):
    measured("a*tanh(b)/(1 + a*b)", 0.05, 60, a=(0.2, 4), b=(0.2, 4)).table.to_csv(
        tmp_path / "t.csv", index=False
    )
    call = f"eqdisc.discover({str(tmp_path / 't.csv')!r}, 'y', engine='builtin', effort='quick')"
    code = f"import eqdisc; print({call}.candidates.to_csv())"
    assert run_python(code, NUMBA_NUM_THREADS="1") == run_python(code, NUMBA_NUM_THREADS="3")


def test_code_is_cached_for_the_user_when_the_package_cannot_be_written(tmp_path):
    # A file in the place of the cache's folder stops even a user who may write anywhere.
    (tmp_path / "__pycache__").touch()
    (tmp_path / "small.py").write_text(
        "from eqdisc.symbolic.fitting.elementary import jit\n@jit\ndef f(x): return x + 1\n"
    )
    code = f"import sys; sys.path.append({str(tmp_path)!r}); from small import f; "
    code += "print(f(1), len(f.stats.cache_hits))"
    cache = str(tmp_path / "cache")
    assert [run_python(code, XDG_CACHE_HOME=cache).split() for _ in range(2)] == [["2", "0"], ["2", "1"]]
    assert run_python(code, XDG_CACHE_HOME=str(tmp_path / "__pycache__")).split() == ["2", "0"]
