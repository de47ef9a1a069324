"""Exported code, compiled and run, against the library's own evaluation and SciPy's quantiles."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.data import Schema
from eqdisc.data.profiles import with_vertical_inputs, without_levels
from eqdisc.data.vertical import Layer, Profile, VerticalInput
from eqdisc.discovery import Discovery
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.equation import Equation
from eqdisc.formulas.constants import constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Level, Variable, call, variables
from eqdisc.formulas.operators import FUNCTIONS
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
        calls = [re.sub(r"\(x\[(\d+):(\d+)\]", r"(\2 - \1, x[\1:]", call) for call in calls]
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
    np.testing.assert_allclose(means, found.predict(table), rtol=1e-10)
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


PRESSURES = (100.0, 300.0, 500.0, 700.0, 850.0, 1000.0)
LEVELS = tuple(f"rh_{p:.0f}" for p in PRESSURES)
GAP_VALUES = {"b": (-99.0, 9999.0), "rh_700": (-99.0,), "ps": (9999.0,)}


def soundings(count, rng):
    table = pd.DataFrame(rng.uniform(0.5, 2, (count, 9)), columns=["a", "b", "c", *LEVELS])
    return table.assign(
        b=table.b.mask(rng.random(count) < 0.1),
        c=table.c - 1,
        site=rng.choice(["north", "south", None], count),
        soil=rng.choice(["clay", "sand"], count),
        ps=rng.choice([5e3, 6e4, 8.5e4, 9e4, 1.02e5], count),
    )


def sounding_schema(table):
    """With gaps, numbers that stand for gaps, categories, and an input that is derived from a profile."""
    schema, profile = Schema.learn(table), Profile("rh", LEVELS, PRESSURES, "ps", 100.0)
    columns = (replace(column, gap_values=GAP_VALUES.get(column.source, ())) for column in schema.columns)
    layers = (Layer("gaussian", 900.0, 60.0), Layer("slab", 450.0, 120.0, -0.7))
    schema = without_levels(replace(schema, columns=tuple(columns)), [profile])
    return with_vertical_inputs(schema, [VerticalInput(profile, "difference", layers)], table)


def random_formula(leaves, rng, depth=3):
    if not depth:
        return Constant(rng.normal()) * leaves[rng.integers(len(leaves))]
    left, right = (random_formula(leaves, rng, depth - 1) for _ in range(2))
    function, power = rng.choice(list(FUNCTIONS)), rng.choice([-2, -1, -0.5, 0.5, 1.5, 2, 3, 5])
    # The sine of a huge number depends on its last bit, which only a plain input is sure to keep.
    inner = random_formula(leaves[:3], rng, 0) if function in ("sin", "cos") else left
    forms = [left + right, left - right, left * right, left / right, left ** float(power), left**right]
    return [*forms, *[call(function, inner)] * 3][rng.integers(9)]


def random_result(rng):
    table = soundings(100, rng)
    schema = sounding_schema(table)
    columns = dict(zip(schema.names, schema.encode(table).T, strict=True))
    leaves = [*map(Variable, ["a", "b", "c", "b_missing", schema.names[-1]])]
    leaves += [Level("site", 0, "(missing)"), Level("site", 2, "south"), Level("soil", 0, "clay")]
    likelihood, trees = FAMILIES[rng.choice(list(FAMILIES))], []
    while len(trees) < len(likelihood.parameters):
        tree = random_formula(leaves, rng) + random_formula(leaves, rng, 1)
        if np.isfinite(evaluate(tree, columns)).all():
            trees.append(tree)
    trees[likelihood.centre] += sum(Constant(rng.normal()) * leaf for leaf in leaves)
    ranges = {name: tuple(np.quantile(columns[name], [0, 0.5, 1])) for name in variables(*trees)}
    equation = Equation(likelihood, tuple(trees)).trained_on(columns, ranges)
    entry = FrontEntry(equation, (0.1,) * len(constants(*trees)), None, 1.0)
    return Discovery("int", 100, schema, Front((entry,)))


def hostile_soundings(count, rng):
    table = soundings(count, rng)
    strange = [np.nan, np.inf, -np.inf, -99, 9999, 0, -0.0, -1, -3.7, 0.01, 40, -1e4, 1e-300, 1e24, -1e150]
    for name in table.select_dtypes(float):
        table[name] = table[name].mask(rng.random(count) < 0.25, rng.choice(strange, count))
    for name in ("site", "soil"):
        table[name] = table[name].mask(rng.random(count) < 0.3, rng.choice(["unseen", None], count))
    return table


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("seed", range(int(os.environ.get("EXPORT_CASES", 6))))
def test_exports_of_random_equations_equal_predict_on_hostile_rows(seed, language, tmp_path):
    rng = np.random.default_rng(seed)
    found, table, order = random_result(rng), hostile_soundings(400, rng), (-1) ** seed
    codes = {"unseen": -1, "north": 1, "south": 2, "clay": 0, "sand": 1}
    numbers = np.c_[
        table[["a", "b", "c"]],
        table.site.map(codes),
        table.soil.map(codes),
        np.tile(PRESSURES[::order], (len(table), 1)),
        table[list(LEVELS[::order])],
        table.ps / 100,
    ]
    derived = f"int_2_{found.schema.names[-1]}(x[5:11], x[11:17], x[17])"
    mean = f"int_2_mean(x[0], x[1], x[2], x[3], x[4], {derived})"
    (given,) = run(found.export(language), language, [mean], numbers, tmp_path)
    assert np.isfinite(given).all()
    np.testing.assert_allclose(given, found.predict(table), rtol=1e-9)


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_new_gap_takes_the_median_and_so_does_a_number_that_stands_for_one(language, tmp_path):
    x = np.linspace(1, 3, 21)
    found = eqdisc.fit_formula("a*x^2", {"x": x, "int": 3 * x**2 + np.sin(99 * x) / 1e6}, "int")
    schema = replace(found.schema, columns=(replace(found.schema["x"], gap_values=(-99.0,)),))
    found = replace(found, schema=schema)
    for new in np.array([[np.nan], [np.inf], [-np.inf]]), np.array([[-99.0]]):
        (exported,) = run(found.export(language), language, ["int_2_mean(x[0])"], new, tmp_path)
        for predicted in found.predict(pd.DataFrame(new, columns=["x"])), exported:
            np.testing.assert_allclose(predicted, 12, rtol=1e-5)


def test_latex_gives_the_weights_of_a_vertical_input():
    assert "w_{2}(p) &= " in random_result(np.random.default_rng(0)).export("latex")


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
