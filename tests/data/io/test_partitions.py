import numpy as np
import pandas as pd
import pytest
import xarray

from eqdisc.data import read_table, sample_table
from eqdisc.data.io.grids import grid_coordinates
from eqdisc.data.io.partitions import concat_in_order, open_table
from eqdisc.errors import InputError
from tests.data.conftest import ROWS

pytestmark = pytest.mark.usefixtures("small_samples")


def test_parquet_in_files_folders_and_row_groups_reads_as_pandas_reads_it(table, tmp_path):
    table = table.set_index(pd.date_range("2020", periods=ROWS, freq="h", name="when"))
    table.attrs["units"] = {"a": "m"}
    table.to_parquet(tmp_path / "one.parquet", row_group_size=1700)
    table.to_parquet(tmp_path / "folder.parquet", partition_cols=["site"])
    table.iloc[:9000].to_parquet(tmp_path / "a.pq")
    table.iloc[9000:, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "b.pq")
    for name in "one.parquet", "folder.parquet", "*.pq":
        parts, whole = list(open_table(tmp_path / name)), read_table(tmp_path / name)
        assert len(parts) > 2 and parts[0].attrs == table.attrs
        found, whole = (frame.astype({"site": str}) for frame in (concat_in_order(parts), whole))
        pd.testing.assert_frame_equal(found.set_axis(whole.index), whole)
        assert found.index.sort_values().equals(table.index)


def test_a_damaged_row_group_is_refused_by_the_files_name(table, tmp_path):
    table.to_parquet(path := tmp_path / "t.parquet", row_group_size=2000)
    content = path.read_bytes()
    path.write_bytes(content[:100_000] + bytes(100_000) + content[200_000:])
    with pytest.raises(InputError, match=r"Cannot read .*t\.parquet"):
        sample_table(path, "y")


@pytest.fixture(scope="module")
def grid():
    rng, dims = np.random.default_rng(0), ("time", "lat", "cell")
    variables = {
        "rain": (dims, rng.random((6, 40, 50))),
        "rh": (("time", "plev", "lat", "cell"), rng.random((6, 2, 40, 50)), {"units": "%"}),
        "orog": (dims[1:], rng.random((40, 50))),
    }
    places = {
        "time": pd.date_range("2020", periods=6),
        "plev": [850, 500],
        "lat": np.linspace(80, -80, 40) ** 3 / 6400,
    }
    return xarray.Dataset(variables, places)


@pytest.mark.parametrize("layout", ["memory", "chunks", "days", "variables"])
def test_a_grid_in_blocks_has_the_rows_of_the_whole_grid(grid, layout, tmp_path):
    source = grid if layout == "memory" else tmp_path / "*.nc"
    if layout == "chunks":
        grid.to_netcdf(tmp_path / "t.nc", encoding={"rh": {"chunksizes": (6, 2, 7, 20)}})
    for day in range(6) if layout in ("days", "variables") else ():
        day_grid = grid.isel(time=day).drop_vars("orog")
        for name in ["rain", "rh"] if layout == "variables" else [["rain", "rh"]]:
            day_grid[name].to_netcdf(tmp_path / f"{5 - day}{len(name)}.nc")
        grid[["orog"]].to_netcdf(tmp_path / "orog.nc")
    parts, whole = list(open_table(source, ["rain"])), read_table(grid, ["rain"])
    assert len(parts) > 2
    pd.testing.assert_frame_equal(concat_in_order(parts), whole, check_like=True, check_dtype=False)
    assert parts[0].attrs["units"] == {"rh_850": "%", "rh_500": "%"}
    xarray.testing.assert_equal(grid_coordinates(source)["time"], grid["time"])


def test_large_files_that_repeat_a_time_are_refused(grid, tmp_path):
    grid.isel(time=slice(4)).to_netcdf(tmp_path / "a.nc")
    grid.isel(time=slice(2, 6)).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match="as one grid"):
        sample_table(tmp_path / "*.nc", "rain")


@pytest.mark.parametrize("index", [pd.RangeIndex(5, 5 + 2 * ROWS, 2), pd.Index(np.sqrt(np.arange(ROWS)))])
def test_a_named_index_is_a_column_of_every_part(table, index, tmp_path):
    table = table.set_index(index.rename("t"))
    table.iloc[:9000].to_parquet(tmp_path / "a.pq", row_group_size=1700)
    table.iloc[9000:].to_parquet(tmp_path / "b.pq")
    for source in tmp_path / "*.pq", table:
        parts = list(open_table(source))
        assert len(parts) > 2
        np.testing.assert_array_equal(concat_in_order(parts)["t"], index)
        np.testing.assert_array_equal(read_table(source)["t"], index)


def test_blocks_mask_what_lies_outside_the_valid_range(grid, tmp_path):
    grid.assign(rain=grid.rain.assign_attrs(valid_max=0.75)).to_netcdf(tmp_path / "t.nc")
    parts = list(open_table(tmp_path / "t.nc", ["rain"]))
    np.testing.assert_array_equal(
        concat_in_order(parts).rain, grid.rain.where(grid.rain <= 0.75).values.ravel()
    )
