from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import least_squares

from eqdisc.errors import InputError
from eqdisc.formulas.constants import constants, index_constants, with_constants
from eqdisc.formulas.evaluation import evaluate, jacobian
from eqdisc.formulas.expression import variables
from eqdisc.symbolic.catalogue import catalogue_rows, choose_catalogue

MODELS = choose_catalogue()
BY_NAME = {model.name: model for model in MODELS}
X = np.linspace(1.7, 6, 40)
each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)


def at(model, values):
    return with_constants([model.formula], values)[0]


def generic(model):
    """Constants that are all different, and at which every model is defined on X."""
    return np.array([1.3, 0.45, 0.8, 1.55, 0.6])[: len(model.meanings)]


def unit_rows(matrix):
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def can_match(model, y):
    """Whether some constants make the model this curve, to rounding."""

    def residuals(values):
        return np.nan_to_num(evaluate(at(model, values), {"x": X}) / y - 1, nan=1e6, posinf=1e6, neginf=1e6)

    def derivatives(values):
        return np.nan_to_num(jacobian(at(model, values), {"x": X})[1] / y, posinf=0, neginf=0).T

    with np.errstate(all="ignore"):
        fits = [
            least_squares(residuals, s * generic(model), derivatives, method="lm", max_nfev=60)
            for s in (1, -1)
        ]
    return min(np.abs(fit.fun).max() for fit in fits) < 1e-7


def curve(model):
    return evaluate(at(model, generic(model)), {"x": X})


@each_model
def test_each_constant_has_a_meaning_and_none_is_redundant(model):
    assert sorted(model.meanings) == sorted(c.name for c in index_constants([model.formula])[1])
    assert all(model.meanings.values()) and variables(model.formula) == ("x",)
    derivatives = jacobian(at(model, generic(model)), {"x": X})[1]
    assert np.linalg.svd(unit_rows(derivatives), compute_uv=False).min() > 1e-7


@each_model
def test_a_change_of_units_changes_only_the_constants(model):
    """Rescaling y moves the curve along f, and rescaling x along x·f′. The constants must span both."""
    tree, step = at(model, generic(model)), 1e-5
    values, derivatives = jacobian(tree, {"x": X})
    slope = (evaluate(tree, {"x": X * (1 + step)}) - evaluate(tree, {"x": X * (1 - step)})) / (2 * step)
    moves, basis = unit_rows(np.array([values, slope])).T, unit_rows(derivatives).T
    assert np.abs(basis @ np.linalg.lstsq(basis, moves, rcond=None)[0] - moves).max() < 1e-8


def test_no_two_models_are_one_family():
    # With no constant redundant, families with different numbers of constants differ in dimension.
    pairs = [(a, b) for a, b in combinations(MODELS, 2) if len(a.meanings) == len(b.meanings)]
    same = [(a.name, b.name) for a, b in pairs if can_match(b, curve(a)) and can_match(a, curve(b))]
    assert same == [] and len(BY_NAME) == len(MODELS)


@pytest.mark.parametrize(
    ("name", "text"),
    [("Michaelis–Menten with baseline", "c + a/(x + b)"), ("logistic", "a/(1 + b*exp(-c*x))")],
)
def test_that_check_sees_through_another_spelling(name, text):
    respelled = choose_catalogue({"respelled": text})[0]
    assert can_match(respelled, curve(BY_NAME[name])) and can_match(BY_NAME[name], curve(respelled))


def test_a_constant_stays_distinct_from_a_column_of_its_name():
    model = BY_NAME["Michaelis–Menten"]
    tree, label = model.of("K", ["V", "V_"]), model.label("K", ["V", "V_"])
    assert variables(tree) == ("K",) and label.formula == "V__·K/(K_ + K)"
    assert [c.name for c in index_constants([tree])[1]] == list(label.meanings) == ["V__", "K_"]
    assert evaluate(with_constants([tree], [6, 1])[0], {"K": np.array([2.0])}) == pytest.approx(4)


def test_a_users_models_join_the_table_and_replace_their_namesakes():
    mine, hill, *rest = choose_catalogue({"mine": "a*x/(b + x^2)", "Hill": "a*x^2/(b + x^2)"})
    assert (mine.name, len(constants(hill.formula)), len(rest)) == ("mine", 2, len(MODELS) - 1)
    assert choose_catalogue(False) == ()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("Hill", "True, False"),
        ({"mine": 3}, "as text"),
        ({"mine": "a*t"}, "has no x"),
        ({"mine": "a*(x"}, "In the model 'mine'"),
    ],
)
def test_a_bad_catalogue_is_explained(option, message):
    with pytest.raises(InputError, match=message):
        choose_catalogue(option)


def test_the_manual_lists_the_table():
    page = (Path(__file__).parents[2] / "docs/catalogue.md").read_text(encoding="utf-8")
    listed = page.split("| Name | Kind | Formula | Constants |\n|---|---|---|---|\n")[1].splitlines()
    assert listed == ["| {name} | {kind} | `{formula}` | {meanings} |".format(**r) for r in catalogue_rows()]
