"""The status, the named model and the options, wherever a result shows or keeps them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import eqdisc
from eqdisc.cli import main
from eqdisc.discovery.search import components
from eqdisc.errors import InputError
from eqdisc.report.explorer.tables import TableAdapter
from eqdisc.report.tables import write_report
from eqdisc.symbolic.builtin import BuiltinEngine
from eqdisc.symbolic.catalogue import choose_catalogue
from eqdisc.symbolic.front import Front

OPTIONS = {"likelihood": "gaussian", "engine": "builtin"}
MINE = {"mine": "a*x/(b + x^2)"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    c = rng.uniform(0.1, 10, 300)
    return pd.DataFrame({"c": c, "v": 5.3 * c / (1.7 + c) + rng.normal(0, 0.02, 300)})


@pytest.fixture(scope="module")
def found(table):
    return eqdisc.discover(table, "v", effort="quick", catalogue=MINE, **OPTIONS)


@pytest.fixture(scope="module")
def named(found, table):
    """The result with the true model, under its name, as its one equation."""
    model = next(model for model in choose_catalogue() if model.name == "Michaelis–Menten")
    entry = eqdisc.fit_formula("V*c/(K + c)", table, "v").front.current
    return replace(found, front=Front([replace(entry, model=model.label("c"))]))


def test_the_status_heads_every_view_and_follows_the_equation(found, tmp_path):
    write_report(found, tmp_path / "report.html")
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    first = found.summary().splitlines()[0]
    assert found.status == found.to_dict()["status"] == "law" and first.startswith("A law: ")
    assert all(first in view for view in (found._repr_html_()[:200], report, TableAdapter(found).equations()))
    assert "effort=&#39;quick&#39;" in report and MINE["mine"] in report
    assert found.choose(0).status == found.refine(drop="c").status == "none"
    line = found.refine(form="a*c")
    assert line.status == "approximation" and line.refine(form="a*c/(b + c)").status != "none"
    assert found.refine(keep="c").status == "law"


def test_a_named_model_shows_its_constants_with_their_meanings(named, table, tmp_path):
    values, covariance = curve_fit(lambda c, V, K: V * c / (K + c), table.c, table.v)
    shown = json.loads(json.dumps(named.to_dict()))["named_model"]
    assert shown["name"] == named.named_model == named.candidates["named_model"][0] == "Michaelis–Menten"
    constants = pd.DataFrame(shown["constants"])
    assert list(constants["value"]) == pytest.approx(values, rel=1e-5)
    assert list(constants["standard_error"]) == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.02)
    write_report(named, tmp_path / "report.html")
    for view in named.summary(), named._repr_html_(), (tmp_path / "report.html").read_text(encoding="utf-8"):
        assert "Michaelis–Menten model, V·c/(K + c)" in view and "the input at half the plateau" in view


def test_only_an_edit_that_changes_the_form_drops_the_name(named):
    sd = named.constants["name"].iloc[-1]
    assert named.refine(fix={sd: 0.02}).named_model == "Michaelis–Menten"
    assert named.refine(fix={"K": 2.0}).named_model is None
    assert named.refine(form="V*(1 - exp(-K*c))").named_model is None


def test_all_of_it_is_saved(named, tmp_path):
    named.save(tmp_path / "result.eqdisc")
    loaded = eqdisc.load(tmp_path)
    assert loaded.summary() == named.summary() and (loaded.effort, loaded.catalogue) == ("quick", MINE)


def test_the_effort_reaches_every_search_and_a_later_one(table, monkeypatch):
    targets = []
    monkeypatch.setattr(BuiltinEngine, "search", lambda self, target: targets.append(target) or [])
    found = eqdisc.discover(table, "v", effort="thorough", catalogue=False, **OPTIONS)
    assert min(target.seconds for target in targets) == 5 * components._COMPONENT_SECONDS
    count = len(targets)
    found.refine(search="c", seconds=1e-6, engine="builtin")
    assert len(targets) > count and {target.effort for target in targets} == {5}


@pytest.mark.parametrize("option", [{"effort": "hard"}, {"effort": 2}, {"catalogue": {"mine": "a*t"}}])
def test_a_bad_option_is_refused_before_the_table_is_read(option):
    with pytest.raises(InputError, match=r"no effort|has no x"):
        eqdisc.discover("absent.csv", "v", **option)


def test_the_command_passes_the_options_on(table, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(BuiltinEngine, "search", lambda self, target: [])
    monkeypatch.setattr("eqdisc.report.tables.write_report", lambda *arguments: None)
    table.to_csv("t.csv", index=False)
    command = ["discover", "t.csv", "--target", "v", "--engine", "builtin", "--likelihood", "gaussian"]
    assert main([*command, "--model", "a*x"]) == 1 and "Give a name" in capsys.readouterr().err
    assert main([*command, "--effort", "quick", "--model", "mine = a*x/(b + x^2)", "--out", "a"]) == 0
    result = eqdisc.load("a")
    assert result.status_reason in capsys.readouterr().out.split("\n")[1]
    assert (result.effort, result.catalogue) == ("quick", MINE)
    assert main([*command, "--no-catalogue", "--out", "b"]) == 0 and eqdisc.load("b").catalogue is False
