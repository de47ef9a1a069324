import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import eqdisc
from eqdisc.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A grid on which y = 2a + noise, and the result of `discover` on it."""
    folder, rng = tmp_path_factory.mktemp("run"), np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 18, 20))
    plane = ("lat", "lon")
    variables = {
        "a": (plane, a, {"units": "K"}),
        "b": (plane, b),
        "y": (plane, 2 * a + noise / 20, {"units": "mm"}),
    }
    grid = xr.Dataset(variables, {"lat": np.arange(85.0, -90, -10), "lon": np.arange(0.0, 360, 18)})
    grid.to_netcdf(folder / "grid.nc")
    options = ["--target", "Y", "--engine", "builtin", "--test", "grid.nc", "--out", "out", "--json"]
    command = [sys.executable, "-m", "eqdisc", "discover", "grid.nc", *options]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", eqdisc.__path__[0] + "/..")
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    (folder / "stdout").write_text(done.stdout)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_discover_prints_only_json_and_writes_the_result_and_the_report(folder):
    printed = json.loads((folder / "stdout").read_text())
    assert printed["sobol"][0]["inputs"] == ["a"]
    assert printed["test"]["equation"]["RMSE"] == pytest.approx(0.05, rel=0.2)
    assert {"result.eqdisc", "report.html"} <= {file.name for file in (folder / "out").iterdir()}


def test_predictions_come_back_on_the_grid_with_units():
    assert main(["predict", "out", "grid.nc", "--out", "p.nc", "--quantile", "0.9"]) == 0
    grid, predicted = xr.load_dataset("grid.nc"), xr.load_dataset("p.nc")
    xr.testing.assert_allclose(predicted.predicted_y, 2 * grid.a, atol=0.03)
    xr.testing.assert_allclose(eqdisc.load("out").predict(grid), predicted.predicted_y)
    assert predicted["quantile_0.9"].units == "mm"


def test_csv_predictions_flag_far_rows_and_hold_no_live_formula(folder, capsys):
    (folder / "new.csv").write_text("=name,A\n=1+1,-1\n@x,50\n")
    assert main(["predict", "out/result.eqdisc", "new.csv", "--keep", "=name", "--out", "p.csv"]) == 0
    table = pd.read_csv("p.csv")
    assert list(table["'=name"]) == ["'=1+1", "'@x"]
    assert list(table.predicted_y) == pytest.approx([-2, 100], rel=0.02)
    assert list(table.outside_training_range) == [False, True]
    assert "1 of 2 rows lie outside" in capsys.readouterr().err


def test_exported_python_predicts_as_the_result(capsys):
    assert main(["export", "out", "--to", "python"]) == 0
    exec(capsys.readouterr().out, space := {})
    assert space["y_mean"](1.5) == pytest.approx(eqdisc.load("out").predict({"a": [1.5]})[0], rel=1e-12)


def test_score_prints_the_equation_beside_the_gp(capsys):
    assert main(["score", "out", "grid.nc", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["GP"]["CRPS"] == pytest.approx(printed["equation"]["CRPS"], rel=0.05)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("discover grid.nc --target yy", "Did you mean 'y'"),
        ("discover grid.nc --target y --likelihood gamma", "needs values > 0"),
        ("discover absent.csv --target y", "no file absent.csv"),
        ("discover absent.csv --target y --out out", "already exists"),
        ("discover grid.nc --target y --out grid.nc/x", "not a writable folder"),
        ("discover grid.nc --target y --test absent.csv", "no file absent.csv"),
        ("discover grid.nc --target y --engine pysr", "eqdisc setup-pysr"),
        ("discover out/result.eqdisc --target y", "out/result.eqdisc"),
        ("predict grid.nc grid.nc", "not an eqdisc result"),
        ("predict out grid.nc --out grid.nc", "already exists"),
        ("predict out grid.nc --out p.docx", "End the name in"),
        ("predict out grid.nc --quantile 95", "from 0 to 1"),
        ("setup-pysr --python absent", "no Python"),
    ],
)
def test_bad_input_gets_its_cause_and_leaves_no_file(folder, capsys, words, cause):
    before = set(folder.rglob("*"))
    assert main(words.split()) == 1
    assert cause in capsys.readouterr().err
    assert set(folder.rglob("*")) == before
