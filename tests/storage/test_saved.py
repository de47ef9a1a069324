"""Results that earlier versions saved, each beside that version's predictions. Never remake them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.report.tables import write_report

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("name", ["rain-0.1", "formula-0.1", "priors-2"])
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
