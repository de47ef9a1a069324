import numpy as np
import pytest
from scipy.optimize import least_squares

from eqdisc.formulas.constants import constants, with_constants
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.operators import FUNCTIONS
from eqdisc.formulas.parsing import parse
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.programs import as_array, compile_tree, with_logarithms

RNG = np.random.default_rng(0)
COLUMNS = {"x": RNG.uniform(0.1, 0.9, 50), "z": RNG.uniform(-3, 3, 50)}


def observations(y, knee=0.0, columns=COLUMNS):
    response, rows = np.arcsinh(y / knee) if knee else y, len(y)
    inputs = with_logarithms(np.array(list(columns.values())))
    return compiled.LeastSquaresData(
        inputs, response, np.ones(rows), knee, np.zeros((0, rows)), float(rows), 1e-30, True
    )


def with_values(text, values):
    formula = parse(text, COLUMNS)
    return with_constants([formula], np.resize(values, len(constants(formula))))[0]


@pytest.mark.parametrize(
    "text",
    [
        *(f"a*{name}(b*x*z/3 + c/9)" for name in FUNCTIONS if name != "log"),
        "log(a*x + b)*z",
        "a*x^b/(c + z^2)^1.5",
        "(a + x)^(b*z)",
        "a*x/(a + z^2)^3 + exp(-a*x)*x^(1/3)",
    ],
)
def test_values_and_jacobians_are_those_of_the_trees(text):
    formula = with_values(text, [1.3, 0.7, 0.4])
    code, holders = compile_tree(formula, list(COLUMNS))
    work, _ = compiled.trace(as_array(code), observations(np.zeros(50)))
    values, derivatives = jacobian(formula, COLUMNS)
    np.testing.assert_allclose(work.tape[-1], values, rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(work.jacobian[holders], derivatives, rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "logistic"])
def test_functions_hold_over_the_whole_range_of_doubles(name):
    sizes = np.geomspace(1e-300, 1e300, 400)
    x = np.concatenate([sizes, -sizes, np.linspace(-700, 700, 199), [0, np.inf, -np.inf, np.nan]])
    code = compile_tree(parse(f"{name}(x)", ["x"]), ["x"])[0]
    with np.errstate(all="ignore"):
        work, _ = compiled.trace(as_array(code), observations(np.zeros(len(x)), columns={"x": x}))
        np.testing.assert_allclose(work.tape[-1], FUNCTIONS[name].value(x), rtol=1e-12)


@pytest.mark.parametrize("knee", [0.0, 1e-3])
@pytest.mark.parametrize("text", ["a*exp(-b*x) + c*z^2", "a*x/(b + x + c*z^2)", "a*x^b*(c + z^2)"])
def test_a_fit_ends_where_scipys_does(text, knee):
    truth = with_values(text, [2.0, 3.0, 0.5])
    y = evaluate(truth, COLUMNS) * np.random.default_rng(1).normal(1, 0.02, 50)
    data = observations(y, knee)

    def residual(values):
        predicted = evaluate(with_values(text, values), COLUMNS)
        return (np.arcsinh(predicted / knee) if knee else predicted) - data.response

    code, holders = compile_tree(with_values(text, [1.0]), list(COLUMNS))
    programs, outcomes = as_array(code)[None], np.zeros(1, compiled.OUTCOME)
    compiled.fit_starts(programs, data, 30, 1e-10, outcomes)
    expected = least_squares(residual, constants(truth), xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(programs["value"][0, holders], expected.x, rtol=1e-5)
    assert outcomes["misfit"][0] == pytest.approx(np.mean(expected.fun**2))
