"""Exported code, compiled and run, against the library's own evaluation and SciPy's quantiles."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.data import Column, Schema
from eqdisc.data.vertical import Layer, Profile, VerticalInput
from eqdisc.discovery import Discovery
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.equation import Equation
from eqdisc.formulas.constants import constants
from eqdisc.formulas.expression import Constant, Level, Variable, call
from eqdisc.likelihoods import FAMILIES
from eqdisc.symbolic.front import Front

NAMES = ["lambda", "T (°C)", "t_c", "温度", 'a*/"""\\', "exp", "Real"]
LANGUAGES = ["python", "c", "fortran"]
FLAGS = ["-O0", "-Wall", "-Wextra", "-Werror", "-pedantic"]
COMPILERS = {"c": ("cc", "s.c", "c99"), "fortran": ("gfortran", "s.f90", "f2008")}


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(0.5, 2, (count, len(NAMES))), columns=NAMES)
    table.loc[::7, "温度"] = np.nan
    return table.assign(site=rng.choice(["a", "b */"], count))


def result(family):
    a, b, c, d, e, f, g = map(Variable, NAMES)
    formulas = [
        Constant(0.4)
        - Constant(0.7) * call("log", a)
        + b * c / (Constant(2.5) - d)
        - Variable("温度_missing"),
        Constant(-1.3) * call("hinge", e - 1) ** 2 + call("logistic", f) * call("sin", Constant(3.0) * g),
        call("exp", -a) * Level("site", 1, "b */")
        + b ** Constant(-1.5)
        + call("asin", c / 3)
        + call("sqrt", d),
        call("tanh", a) - call("abs", call("cos", b)) + call("atan", c) ** 3,
    ]
    likelihood, table = FAMILIES[family], rows(200)
    count = len(likelihood.parameters)
    trees = (*formulas[: count - 1], sum(formulas[count - 1 :]) / 2)
    schema = Schema.learn(table)
    ranges = {
        name: np.quantile(x, [0, 0.5, 1])
        for name, x in zip(schema.names, schema.encode(table).T, strict=True)
    }
    entry = FrontEntry(Equation(likelihood, trees, ranges), (0.1,) * len(constants(*trees)), None, 1.0)
    return Discovery("int", 200, schema, Front((entry,)))


C_MAIN = """
#include <stdio.h>
int main(void) {{
    double x[{count}];
    for (;;) {{
        for (int i = 0; i < {count}; i++) if (scanf("%lf", x + i) != 1) return 0;
        printf("%.17g\\n", {call});
    }}
}}
"""
FORTRAN_MAIN = """
program main
use int_2_scheme
double precision :: x(0:{count} - 1)
integer :: status
do
    read (*, *, iostat=status) x
    if (status /= 0) exit
    print '(es26.17e3)', {call}
end do
end program
"""


def run(source, language, calls, numbers, folder):
    """Build the source, and return each call's value in each row of numbers, shape (calls, rows).

    A call is written as in Python, on the row `x`.
    """
    if language == "python":
        exec(source, space := {})
        return np.array([[eval(call, space, {"x": x}) for x in numbers.tolist()] for call in calls])
    compiler, name, standard = COMPILERS[language]
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    if language == "c":
        calls = [re.sub(r"\(x\[0:(\d+)\]", r"(\1, x[0:]", call) for call in calls]
        calls = [re.sub(r"x\[(\d+):\d*\]", r"x + \1", call) for call in calls]
        main = C_MAIN.format(count=numbers.shape[1], call='); printf("%.17g\\n", '.join(calls))
    else:
        calls = [re.sub(r":(\d+)", r":\1-1", call).replace("[", "(").replace("]", ")") for call in calls]
        main = FORTRAN_MAIN.format(count=numbers.shape[1], call=", &\n".join(calls))
    (folder / name).write_text(source + main, encoding="utf-8")
    subprocess.run([compiler, f"-std={standard}", *FLAGS, name, "-o", "run", "-lm"], cwd=folder, check=True)
    lines = "".join(" ".join(map(repr, x)) + "\n" for x in numbers.tolist())
    done = subprocess.run([folder / "run"], input=lines, capture_output=True, text=True, check=True)
    return np.array(done.stdout.split(), float).reshape(len(numbers), len(calls)).T


def arguments(table):
    return table.assign(site=(table.site != "a") * 1.0).to_numpy().tolist()


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("family", FAMILIES)
def test_exported_code_gives_the_librarys_mean_and_quantiles_and_stays_finite(family, language, tmp_path):
    found, rng = result(family), np.random.default_rng(1)
    likelihood, table = found.equation.likelihood, rows(300, seed=1)
    # Some rows lie outside a formula's domain or past its pole, and the last 200 are absurd.
    table.loc[60:, NAMES] += rng.normal(0, 1, (240, len(NAMES)))
    absurd = [0, 1, -1, 2.4999, 20, 1e-300, -1e5, 1e150, -1e308, 1e308]
    table.loc[100:, NAMES] = rng.choice(absurd, (200, len(NAMES)))
    uniforms = np.r_[1e-9, 1 - 1e-5, 0.5, rng.random(97), rng.choice([0, 1, 1e-12, 0.3, 0.7], 200)]
    inputs = ", ".join(f"x[{i}]" for i in range(1, table.shape[1] + 1))
    calls = [f"int_2_mean({inputs})", f"int_2_sample(x[0], {inputs})"]
    means, draws = run(found.export(language), language, calls, np.c_[uniforms, arguments(table)], tmp_path)
    np.testing.assert_allclose(means[:100], found.predict(table[:100]), rtol=1e-10)
    expected = likelihood.quantile(
        uniforms[:100], {name: column.to_numpy() for name, column in found.parameters(table[:100]).items()}
    )
    np.testing.assert_allclose(draws[:100], expected, rtol=1e-10, atol=1e-13)
    assert np.isfinite(means).all()
    assert likelihood.supports(draws).all()


def test_exported_python_gives_the_parameters_and_imports_only_math():
    found, space = result("beta"), {}
    exec(source := found.export("python"), space)
    given = [space["int_2_parameters"](*row) for row in arguments(rows(20))]
    np.testing.assert_allclose(given, found.parameters(rows(20)), rtol=1e-12)
    assert set(re.findall(r"^(?:from|import) (\w+)", source, re.MULTILINE)) == {"math"}


def test_latex_keeps_names_as_text_and_its_braces_balance():
    source = result("bernoulli-gamma").export("latex")
    assert r'\text{a*/"""\textbackslash{}}' in source
    assert r"\text{p\_wet} &= " in source
    for line in source.splitlines():
        assert line.count("{") == line.count("}")
        assert line.count(r"\left") == line.count(r"\right")


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("order", [1, -1])
def test_an_exported_vertical_input_matches_on_levels_in_either_order(language, order, tmp_path):
    pressures = (100.0, 300.0, 500.0, 700.0, 850.0, 925.0, 1000.0)
    profile = Profile("rh", tuple(f"rh_{p:.0f}" for p in pressures), pressures, "ps", 100.0)
    layers = (Layer("gaussian", 900.0, 60.0), Layer("slab", 450.0, 120.0, -0.7))
    derived, rng = VerticalInput(profile, "difference", layers), np.random.default_rng(0)
    schema = Schema((Column("wet", "wet", vertical=derived),), (), profile.sources)
    equation = Equation(FAMILIES["poisson"], (Constant(0.1) * Variable("wet"),), {"wet": (0, 1, 2)})
    found = Discovery("int", 10, schema, Front((FrontEntry(equation, (0.1,), None, 1.0),)))
    values, surface = rng.uniform(0, 100, (50, 7)), np.r_[50, 850, rng.uniform(400, 1050, 48)]
    numbers = np.c_[np.tile(pressures[::order], (50, 1)), values[:, ::order], surface]
    (given,) = run(found.export(language), language, ["int_2_wet(x[0:7], x[7:14], x[14])"], numbers, tmp_path)
    np.testing.assert_allclose(given, derived.evaluate(np.c_[values, 100 * surface]), rtol=1e-10)
    assert "w_{2}(p) &= " in found.export("latex")


@pytest.mark.parametrize("language", LANGUAGES)
def test_an_equation_without_inputs_exports_too(language, tmp_path):
    equation = Equation(FAMILIES["gaussian"], (Constant(3.0), Constant(0.0)))
    found = Discovery("int", 10, Schema((), (), ()), Front((FrontEntry(equation, (0.1, 0.1), None, 1.0),)))
    calls = ["int_2_mean()", "int_2_sample(x[0])"]
    given = run(found.export(language), language, calls, np.array([[0.975]]), tmp_path)
    np.testing.assert_allclose(given.ravel(), [3, 4.959963984540054], rtol=1e-12)


@pytest.mark.parametrize("language", LANGUAGES)
def test_only_a_divisor_that_kept_its_sign_in_training_is_guarded(language, tmp_path):
    rng = np.random.default_rng(0)
    p, q = rng.uniform(0.5, 2, (2, 60)) * [rng.choice([-1, 1], 60), np.ones(60)]
    table = pd.DataFrame({"p": p, "q": q, "int": 3 / p + 2 / q + rng.normal(0, 1e-6, 60)})
    found = eqdisc.fit_formula("a/p + b/q", table, "int")
    new = pd.DataFrame({"p": [-1.0, 1.0, -0.1, -1.0], "q": [1.0, 1.0, 1.0, -1.0]})
    expected = 3 / new.p + 2 / new.q.clip(q.min())
    exported = run(found.export(language), language, ["int_2_mean(x[0], x[1])"], new.to_numpy(), tmp_path)[0]
    for predicted in found.predict(new), found.parameters(new)["mean"], exported:
        np.testing.assert_allclose(predicted, expected, atol=1e-4)
