"""Results that earlier versions saved, each beside that version's predictions. Never remake them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc import storage
from eqdisc.report.tables import write_report

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("name", ["rain-0.1", "formula-0.1", "priors-2", "named-3"])
def test_a_result_of_an_earlier_version_opens_and_predicts_the_same(name, tmp_path):
    found, rows = eqdisc.load(SAVED / f"{name}.eqdisc"), pd.read_csv(SAVED / f"{name}.csv")
    np.testing.assert_allclose(found.predict(rows), rows.equation, rtol=1e-10)
    np.testing.assert_allclose(found.log_prob(rows), rows.log_prob, rtol=1e-8)
    if "gp" in rows:
        np.testing.assert_allclose(found.model.predict(rows), rows.gp, rtol=1e-8)
    assert f"{found.target}_sample" in found.export("fortran")
    write_report(found, tmp_path / "report.html")
    assert found.likelihood in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_field_of_an_earlier_version_opens_and_predicts_the_same():
    found, rows = eqdisc.load(SAVED / "field-2.eqdisc"), pd.read_csv(SAVED / "field-2.csv")
    np.testing.assert_allclose(found.predict(rows), rows[["u", "v"]], rtol=1e-10)
    np.testing.assert_allclose(found.model.predict(rows), rows[["gp_u", "gp_v"]], atol=1e-6)
    assert "DivergenceFree" in found.summary()


@pytest.mark.parametrize(
    ("name", "status"),
    [("rain-0.1", "approximation"), ("formula-0.1", "law"), ("priors-2", "law"), ("field-2", "law")],
)
def test_a_result_from_before_the_status_gets_one_and_keeps_it(name, status, tmp_path):
    found = eqdisc.load(SAVED / f"{name}.eqdisc")
    found.save(tmp_path / "result.eqdisc")
    assert found.status == status and eqdisc.load(tmp_path).summary() == found.summary()


def test_an_old_results_status_follows_from_its_saved_figures(tmp_path):
    kind, state = storage.read(SAVED / "rain-0.1.eqdisc")
    storage.write(tmp_path / "result.eqdisc", kind, state | {"dispersion": 3.0})
    found = eqdisc.load(tmp_path)
    assert (found.status, found.choose(0).status, found.named_model) == ("approximation", "none", None)
    assert "pattern" in found.status_reason


def test_format_3_holds_the_status_and_the_named_model():
    found = eqdisc.load(SAVED / "named-3.eqdisc")
    assert (found.status, found.named_model) == ("law", "inverse with baseline")
    assert "the baseline" in found.summary()
