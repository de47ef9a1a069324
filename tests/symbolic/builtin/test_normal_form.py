from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from eqdisc.formulas.constants import constants, untie_constants, with_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.length import description_length, naming_length
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.simplification import simplify
from eqdisc.symbolic.builtin.offspring import JOB, Generation, Limits, evaluate_programs
from eqdisc.symbolic.builtin.problem import SearchProblem
from eqdisc.symbolic.engine import SearchTarget

RNG = np.random.default_rng(0)
POINTS = RNG.uniform([1e5, -3e-4, -9.0], [9e5, 3e-4, -2.0], (40, 3))
TARGET = SearchTarget(
    ("x", "y", "z"), POINTS, RNG.normal(7e9, 1e9, 40), np.ones(40), sample_size=40, noisy=True
)
PROBLEM = SearchProblem.of(TARGET)


def formula_of(text):
    formula = parse(text, TARGET.inputs)
    return with_constants([formula], np.linspace(1.1, 1.9, len(constants(formula))))[0]


def normalised(*texts):
    programs = [PROBLEM.normalisation.program(formula_of(text)) for text in texts]
    return evaluate_programs(programs, PROBLEM.grammar, PROBLEM.columns)


@pytest.mark.parametrize(
    "spellings",
    [
        ("x*y + z", "a*z + b*y*x", "2*(z + y*x) + z", "x*x*y/x + z"),
        ("exp(y)*exp(z)", "a*exp(b + z + y)", "exp(z + y)^2"),
        ("x^a", "exp(a*log(x))", "x^a*x", "(2*x)^a"),
        ("y/(1 + x)", "3*y*(a*x + b)^-1"),
    ],
)
def test_spellings_of_one_form_have_one_key(spellings):
    assert len(set(normalised(*spellings)[0]["key"])) == 1


def test_different_forms_have_different_keys():
    texts = (
        "x/z",
        "x/z^2",
        "z/x",
        "x*z",
        "x + z",
        "sin(x)*z",
        "sin(x*z)",
        "sin(x) + z",
        "sqrt(x)",
        "x^a",
        "sqrt(y^2)",
        "y",
    )
    assert len(set(normalised(*texts)[0]["key"])) == len(texts)


@pytest.mark.parametrize(
    "text",
    [
        "a*x*y",
        "a + b*x^c",
        "a*x/(b + x)",
        "a*exp(b*y/z)*sin(c*y + d)",
        "a*sqrt(1 + b*y^2 + c*z^2)",
        "a*y*log(b*x)",
    ],
)
def test_the_compiled_prior_is_the_stated_one(text):
    formula = simplify(untie_constants(formula_of(text)))
    stated = description_length(formula) + naming_length(3, formula)
    assert normalised(text)[0]["length"][0] == pytest.approx(stated)


def test_random_forms_keep_their_values_in_the_users_units_and_back():
    parents = [
        PROBLEM.normalisation.program(formula_of(text)) for text in ("x*y + z", "exp(y*1e3)/(1 + z^2)")
    ]
    jobs = np.array([(index % 2, 1 - index % 2, 1 + index % 5, 1) for index in range(400)], JOB)
    limits, data = Limits(100.0, 20, np.zeros(1, np.uint8)), PROBLEM.noise_models[0]
    with ThreadPoolExecutor(2) as pool, np.errstate(all="ignore"):
        children = Generation(parents, jobs, 0, PROBLEM.grammar, limits, data, pool).children()
        agreements = []
        for index in np.flatnonzero(children.outcomes["misfit"] < 1):
            formula = PROBLEM.normalisation.formula(children.code(index))
            values = evaluate(formula, TARGET.columns) / PROBLEM.normalisation.target_size
            again = evaluate_programs(
                [PROBLEM.normalisation.program(formula)], PROBLEM.grammar, PROBLEM.columns
            )[1][0]
            misfits = [np.mean((predicted - PROBLEM.values) ** 2) for predicted in (values, again)]
            # A constant can run so far that it overflows in the user's units.
            if np.isfinite(misfits).all():
                agreements.append(np.allclose(misfits, children.outcomes["misfit"][index], rtol=1e-3))
    assert len(agreements) > 300
    assert np.mean(agreements) > 0.98
