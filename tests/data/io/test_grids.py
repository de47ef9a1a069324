import numpy as np
import pandas as pd
import pytest
import xarray as xr

from eqdisc.data import Schema, read_table, split_target
from eqdisc.data.cells import time_column, time_order
from eqdisc.data.io.flattening import unflatten
from eqdisc.errors import InputError


@pytest.fixture
def grid():
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "rh": (("time", "plev", "lat", "lon"), rng.uniform(0, 100, (2, 3, 5, 4)), {"units": "%"}),
            "rain": (("time", "lat", "lon"), rng.gamma(1, size=(2, 5, 4)), {"units": "mm"}),
            "t2m": (("time", "height", "lon", "lat"), rng.normal(280, 5, (2, 1, 4, 5))),
            "orog": (("lat", "lon"), rng.random((5, 4))),
            "lat_bounds": (("lat", "ends"), np.zeros((5, 2))),
        },
        {
            "time": pd.date_range("2020-01-01", periods=2),
            "plev": ("plev", [50000, 85000, 96250], {"units": "Pa"}),
            "lat": [90.0, 45, 0, -45, -90],
            "lon": [0.0, 90, 180, 270],
            "height": [2.0],
        },
    )


def test_a_row_is_a_column_of_air_with_its_levels_in_hpa(grid):
    data = split_target(grid, "rain")
    assert list(data.inputs) == ["rh_500", "rh_850", "rh_962.5", "t2m", "orog"]
    point = grid.sel(data.others.iloc[27][["time", "lat", "lon"]].to_dict())
    np.testing.assert_array_equal(data.inputs.iloc[27], [*point.rh.values, point.t2m.item(), point.orog])
    assert data.y[27] == point.rain
    assert Schema.learn(data.inputs).columns[0].units == "%"
    assert "'lat_bounds'" in data.notes[0]


def test_a_target_on_levels_has_a_row_for_each_level(grid):
    data = split_target(grid, "rh", inputs=["plev", "rain"])
    np.testing.assert_array_equal(data.y, grid.rh.values.ravel())
    assert data.inputs.plev.nunique() == 3


def test_a_profile_is_excluded_by_its_name(grid):
    assert list(split_target(grid, "rain", exclude=["rh", "lat"]).inputs) == ["t2m", "orog"]


def test_weights_are_the_areas_of_the_bands_of_latitude(grid):
    data = split_target(grid, "rain")
    tropics = data.weights[data.others.lat == 0].sum() / data.weights.sum()
    assert tropics == pytest.approx(np.sin(np.radians(22.5)))
    assert split_target(grid, "rain", weights=None).weights is None


@pytest.mark.filterwarnings("ignore:.*Consolidated metadata")
def test_packed_files_split_by_time_or_variable_and_zarr_read_as_the_dataset(grid, tmp_path):
    grid["rain"][0, 0, 0] = np.nan
    packing = {"rain": {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -99}}
    for i in range(2):
        grid.isel(time=[i]).to_netcdf(tmp_path / f"day{i}.nc", encoding=packing)
    grid[["rh"]].to_netcdf(tmp_path / "rh.nc")
    grid.drop_vars("rh").to_netcdf(tmp_path / "rest.nc")
    grid.to_zarr(tmp_path / "all.zarr")
    expected = split_target(grid, "rain")
    for source in (tmp_path / "day*.nc", [tmp_path / "rh.nc", tmp_path / "rest.nc"], tmp_path / "all.zarr"):
        data = split_target(source, "rain")
        np.testing.assert_allclose(data.y, expected.y, atol=0.001)
        pd.testing.assert_frame_equal(data.inputs, expected.inputs, check_like=True)
    assert len(expected.y) == 39


def test_files_in_different_units_are_refused(grid, tmp_path):
    grid.isel(time=[0]).to_netcdf(tmp_path / "a.nc")
    grid.rain.attrs["units"] = "m"
    grid.isel(time=[1]).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match="'mm' in one and in 'm'"):
        read_table(tmp_path / "*.nc")


def test_model_levels_do_not_pass_for_pressures(grid):
    assert "rh_lev2" in read_table(grid.rename(plev="lev").assign_coords(lev=[1, 2, 3]))


def test_columns_go_back_on_the_grid(grid):
    table = read_table(grid, ["rh_850", "orog"])
    back = unflatten(grid, table.attrs["dims"], {"rain": table.rain})
    xr.testing.assert_equal(back.rain, grid.rain)


@pytest.mark.parametrize(
    "time", [{"units": "months since 2000-01"}, {"units": "days since 1-1-1", "calendar": "360_day"}]
)
def test_model_calendars_keep_their_order(grid, tmp_path, time):
    grid.assign_coords(time=("time", [59, 2], time)).to_netcdf(tmp_path / "t.nc")
    table = read_table(tmp_path / "t.nc")
    assert list(time_order(table[time_column(table)])) == [1] * 20 + [0] * 20


def test_dry_cells_stay_exactly_zero_under_a_packing_offset(grid, tmp_path):
    grid["rain"][0] = 0
    packing = {"dtype": "int16", "scale_factor": 0.0007, "add_offset": 3.21, "_FillValue": -32767}
    grid.to_netcdf(tmp_path / "t.nc", encoding={"rain": packing})
    assert (read_table(tmp_path / "t.nc").rain == 0).sum() == 20


def test_zeros_stay_zeros_in_files_that_are_each_packed_in_coarse_steps(grid, tmp_path):
    grid["rain"] = (1e5 * grid.rain + 200).where(grid.lon > 0, 0)
    for i, step in enumerate([23.0, 61.0]):
        packing = {"dtype": "int16", "scale_factor": step, "add_offset": step * 1000.4, "_FillValue": -32767}
        grid.isel(time=[i]).to_netcdf(tmp_path / f"{i}.nc", encoding={"rain": packing})
    np.testing.assert_array_equal(read_table(tmp_path / "*.nc").rain == 0, grid.rain.values.ravel() == 0)


@pytest.mark.parametrize(
    ("stored", "attrs", "expected"),
    [
        (np.float32([0.1, 255, -1]), {"valid_range": [0, 0.1]}, [0.1, np.nan, np.nan]),
        (np.float32([0.2, 0.9, 2]), {"scale_factor": 1.0}, [0.2, 0.9, 2]),
        (np.int16([0, 7, -1]), {"valid_min": 0}, [0, 7, np.nan]),
        (np.int16([50, 51, 9]), {"valid_max": np.int16(50), "scale_factor": 0.1}, [5, np.nan, 0.9]),
        (np.int16([50, 51, 9]), {"valid_max": np.int16(50), "scale_factor": -0.1}, [-5, np.nan, -0.9]),
        (np.int16([50, 51, 9]), {"valid_range": [2.0, 5.0], "scale_factor": 0.1}, [5, np.nan, np.nan]),
        (np.int8([3, -6, -1]), {"valid_range": np.int8([0, -6]), "_Unsigned": "true"}, [3, 250, np.nan]),
    ],
)
def test_values_outside_the_valid_range_are_gaps(tmp_path, stored, attrs, expected):
    xr.Dataset({"y": ("obs", stored, attrs)}).to_netcdf(path := tmp_path / "t.nc")
    for source in path, xr.load_dataset(path):
        np.testing.assert_allclose(read_table(source).y, expected, rtol=1e-6)


def test_a_variable_in_other_units_has_lost_its_valid_range(tmp_path):
    xr.Dataset({"t": ("obs", [280.0, 300], {"valid_range": [150, 350]})}).to_netcdf(tmp_path / "t.nc")
    with xr.set_options(keep_attrs=True):
        assert read_table(xr.load_dataset(tmp_path / "t.nc") - 273).t.tolist() == [7, 27]
