"""A table in other units, against the same table in those of training."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import eqdisc
from eqdisc.cli import main
from eqdisc.data import Schema
from eqdisc.errors import InputError
from eqdisc.priors import Units
from eqdisc.units.conversion import TrainingUnits


def with_units(table, **units):
    table = pd.DataFrame(table).copy()
    table.attrs["units"] = units
    return table


@pytest.fixture(scope="module")
def tables():
    """The same rows twice."""
    t, v, noise = np.random.default_rng(0).uniform(1, 30, (3, 60))
    y = 0.8 * t - 0.3 * v + noise / 30
    return (
        with_units({"t": t, "v": v, "y": y}, t="°C", v="m s-1", y="degC"),
        with_units({"T": t + 273.15, "v": 3.6 * v, "y": 1.8 * y + 32}, T="K", v="km/h", y="degF"),
    )


@pytest.mark.parametrize(
    ("new", "trained", "value", "expected"),
    [
        ("degF", "K", 212, 373.15),
        ("K", "degC", 273.15, 0),
        ("%", "1", 100, 1),
        ("g/kg", "kg kg**-1", 5, 0.005),
        ("Pa", "hPa", 85000, 850),
        ("deg", "rad", 180, np.pi),
        ("rpm", "rad/s", 60, 2 * np.pi),
        ("degC/km", "K m-1", 6.5, 0.0065),
        ("ms-1", "m s-1", 3, 3),
        ("psu", "psu", 35, 35),
        ("km", "", 3, 3),
        ("", "km", 3, 3),
    ],
)
def test_a_value_is_converted_to_the_unit_of_training(new, trained, value, expected):
    assert TrainingUnits({"x": trained}).conversion("x", new)(value) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(
    ("new", "trained"),
    [("kg", "m"), ("mm/day", "kg m-2 s-1"), ("rpm", "Hz"), ("dBm", "dBW"), ("psu", "g/kg")],
)
def test_a_unit_of_something_else_is_refused(new, trained):
    with pytest.raises(InputError, match=f"'x' is in '{new}' here"):
        TrainingUnits({"x": trained}).conversion("x", new)


def test_an_equation_predicts_and_scores_a_table_in_other_units(tables, tmp_path, capsys):
    trained, other = tables
    eqdisc.fit_formula("a*t + b*v + c", trained, "y").save(result := tmp_path / "result.eqdisc")
    found = eqdisc.load(result)
    np.testing.assert_allclose(found.predict(other), found.predict(trained), atol=1e-9)
    np.testing.assert_allclose(found.log_prob(other), found.log_prob(trained), atol=1e-7)
    assert found.score(other).figures["equation"] == pytest.approx(
        found.score(trained).figures["equation"], abs=1e-7
    )
    grid = xr.Dataset(
        {name: ("n", other[name], {"units": unit}) for name, unit in other.attrs["units"].items()}
    )
    grid.to_netcdf(tmp_path / "other.nc")
    assert main(["predict", str(result), str(tmp_path / "other.nc"), "--out", str(tmp_path / "y.csv")]) == 0
    np.testing.assert_allclose(pd.read_csv(tmp_path / "y.csv").predicted_y, found.predict(trained), atol=1e-9)
    grid.y.attrs["units"] = "m"
    grid.to_netcdf(tmp_path / "wrong.nc")
    assert main(["score", str(result), str(tmp_path / "wrong.nc")]) == 1
    assert "'y' is in 'm' here" in capsys.readouterr().err


def test_the_gp_predicts_and_scores_a_table_in_other_units(tables):
    model = eqdisc.AdditiveGP("gaussian").fit(tables[0], "y")
    for measure in (lambda table, y: model.predict(table), model.log_prob, model.score, model.elbo):
        expected, given = (measure(table, table.y) for table in tables)
        np.testing.assert_allclose(given, expected, atol=1e-6)
    with pytest.raises(InputError, match="was fitted in 'degC'"):
        model.refit(tables[1], "y")


def test_a_declared_unit_overrules_the_one_that_the_training_table_states():
    x, t = np.random.default_rng(0).uniform(1, 3, (2, 30))
    table = with_units({"x": x, "t": t, "v": x / t + np.sin(99 * x) / 100}, x="m")
    units = Units({"x": "km", "t": "h", "v": "km/h"})
    model = eqdisc.AdditiveGP("gaussian", priors=[units]).fit(table, "v")
    for same in with_units(table, x="km"), with_units(table.assign(t=60 * t), x="m", t="min"):
        np.testing.assert_allclose(model.predict(same), model.predict(table), rtol=1e-9)


def test_the_number_that_stands_for_a_gap_is_not_converted():
    schema = Schema.learn(with_units({"x": [1.0, 2.0, 4.0]}, x="m"))
    schema = replace(schema, columns=(replace(schema["x"], gap_values=(-99.0,)),))
    assert schema.encode(with_units({"x": [-99, 0.003]}, x="km")).ravel() == pytest.approx([2, 3])
