import copy
import re

import numpy as np
import pytest

import eqdisc
from eqdisc.errors import InputError
from eqdisc.particles import InteractionGP, milling
from eqdisc.symbolic.builtin import BuiltinEngine

R = np.linspace(0.2, 1.7, 6)


@pytest.fixture(scope="module")
def model(noisy_milling):
    return InteractionGP().fit(noisy_milling)


@pytest.fixture(scope="module")
def formula(model):
    return model.distil("builtin")


def test_another_candidate_comes_first_and_the_old_formula_stays(formula):
    other = formula.refine(candidate=1)
    assert other.candidates["formula"][0] != formula.candidates["formula"][0]
    assert [other.forms[0].tree, other.forms[1].tree] == [formula.forms[1].tree, formula.tree]
    assert (formula.steps, other.steps) == ((), ({"candidate": 1},))


def test_an_imposed_form_gets_the_true_constants_within_their_errors(formula):
    table = formula.refine(form="a*(exp(-r/4) - exp(-k*r))/r").constants
    assert table["name"].tolist() == ["a", "k", "gamma", "beta"]
    assert (np.abs(table["value"] - [10, 2, 1.5, 0.5]) < 3 * table["standard_error"]).all()


def test_fixed_constants_hold_and_the_steps_are_saved_and_replayed(model, formula, tmp_path):
    refined = formula.refine(form="a*(exp(-r/4) - exp(-k*r))/r").refine(fix={"k": 2}).refine(fix={"a": 10})
    assert refined(R) == pytest.approx(milling().phi(R))
    model.with_formula(refined).save(tmp_path / "a.eqdisc")
    assert model.formulas_["φ(r)"] is formula
    steps = eqdisc.load(tmp_path / "a.eqdisc").formulas_["φ(r)"].steps
    assert formula.replay(steps).expression == refined.expression
    assert "<math" in refined._repr_html_()


def test_a_poor_imposed_form_is_not_said_to_be_as_good_as_the_true_one(formula):
    poor = formula.refine(form="a")
    candidates = poor.candidates
    assert candidates["misfit"].min() < -100
    assert (candidates["misfit"][candidates["plausible"]] > -100).all()
    assert re.search(r"nats better:\n  1\.[34].*exp", str(poor))
    assert "better" not in str(formula)


def test_a_longer_search_replaces_a_poor_form(formula):
    better = formula.refine(form="a").refine(seconds=1, engine="builtin")
    assert better(R) == pytest.approx(milling().phi(R), rel=0.05)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({}, "exactly one"),
        ({"candidate": 0, "form": "a"}, "exactly one"),
        ({"candidate": 99}, "no candidate 99"),
        ({"form": "a/(r - 1)"}, "pole"),
        ({"form": "gamma*r"}, "already has"),
        ({"fix": {"nothing": 1}}, "no constant 'nothing'"),
        ({"seconds": -1}, "above 0"),
    ],
)
def test_a_bad_step_gets_its_cause(formula, step, message):
    with pytest.raises(InputError, match=message):
        formula.refine(**step)


def test_a_formula_from_another_fit_is_refused(morse, formula):
    with pytest.raises(InputError, match="another fit"):
        morse.with_formula(formula)


def test_pysr_also_finds_the_kernel(model, with_pysr):
    formula = model.distil("pysr")
    assert set(formula.candidates["engine"]) == {"pysr"}
    assert formula(R) == pytest.approx(milling().phi(R), rel=0.05)


def test_the_effort_reaches_the_search_and_is_saved_for_a_later_one(model, monkeypatch, tmp_path):
    efforts, model = [], copy.deepcopy(model)
    monkeypatch.setattr(BuiltinEngine, "search", lambda self, target: efforts.append(target.effort) or [])
    model.distil("builtin", effort="quick")
    model.save(tmp_path / "result.eqdisc")
    count, (formula,) = len(efforts), eqdisc.load(tmp_path).formulas_.values()
    formula.refine(seconds=1, engine="builtin")
    assert 0 < count < len(efforts) and set(efforts) == {0.2}
    with pytest.raises(InputError, match="no effort"):
        model.distil(effort="hard")
