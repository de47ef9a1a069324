import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from eqdisc.data import Schema, read_table, sampled, sizes, split_target
from eqdisc.data.blocks import outline
from eqdisc.data.sources import in_order, open_table
from eqdisc.errors import InputError

pytestmark = pytest.mark.usefixtures("small_samples")
ROWS = 12_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.standard_cauchy(ROWS), "n": rng.integers(0, 9, ROWS)})
    table["site"] = rng.choice(["north", "south"], ROWS)
    table["y"] = rng.gamma(2, size=ROWS)
    table.loc[7000, "site"], table.loc[9000, "a"], table.loc[11, "y"] = "rare", np.nan, 0
    return table.assign(w=rng.random(ROWS))


def seen(table):
    data = table.sample
    return data.inputs.sort_index(axis=1).reset_index(drop=True).assign(y=data.y, w=data.weights)


@settings(derandomize=True, max_examples=4, deadline=None)
@given(part=st.integers(2000, ROWS), seed=st.integers(0, 99))
def test_the_sample_depends_on_neither_order_nor_parts(table, part, seed):
    expected = sampled(table, "y", weights="w")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "PART_ROWS", part)
        found = sampled(table.sample(frac=1, random_state=seed).iloc[:, ::-1], "y", weights="w")
    pd.testing.assert_frame_equal(seen(found), seen(expected))
    assert found.digest == expected.digest


def test_the_digest_sees_one_changed_cell_or_weight(table):
    changed = [table.assign(**{name: table[name].mask(table.index == 5, 0.5)}) for name in ("a", "y", "w")]
    assert len({sampled(one, "y", weights="w").digest for one in [table, *changed]}) == 4


def test_the_sample_gives_the_ranges_gaps_and_labels_of_the_whole_table(table):
    def facts(data):
        return [
            (c.name, c.lower, c.upper, c.had_gaps, c.categories) for c in Schema.learn(data.inputs).columns
        ]

    few = sampled(table, "y").sample
    assert len(few.y) < ROWS / 4
    assert facts(few) == facts(split_target(table, "y"))
    assert (few.y.min(), few.y.max()) == (0, table["y"].max())


@pytest.mark.parametrize("copies", ["none", "few distinct rows", "one row in half the table"])
def test_the_sample_is_distributed_as_the_table_is(copies):
    x = np.arange(float(ROWS))
    x = {"none": x, "few distinct rows": x % 7, "one row in half the table": np.maximum(x, ROWS / 2)}[copies]
    few = sampled({"x": x, "y": x % 5}, "y").fair_sample.inputs["x"]
    assert len(few) == pytest.approx(sizes.SAMPLE_ROWS, rel=0.06)
    assert stats.ks_2samp(few, x).pvalue > 0.01


def test_a_rare_event_makes_the_sample_larger(table):
    rare = table.assign(y=(table.index % 80 == 0) * 1.0)
    assert sampled(rare, "y").sample.y.sum() == pytest.approx(100, rel=0.2)


def test_the_notes_count_the_rows_of_all_parts_even_if_one_has_none_left(table):
    holed = table.assign(y=table["y"].where(table.index >= 5500), w=table["w"].where(table.index % 10 > 0, 0))
    found, whole = sampled(holed, "y", weights="w"), split_target(holed, "y", weights="w")
    assert (found.count, found.sample.notes) == (len(whole.y), whole.notes)
    np.testing.assert_allclose(np.concatenate([part.weights for part in found.parts]), whole.weights)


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
        found, whole = (one.astype({"site": str}) for one in (in_order(parts), whole))
        pd.testing.assert_frame_equal(found.set_axis(whole.index), whole)
        assert found.index.sort_values().equals(table.index)


def test_a_damaged_row_group_is_refused_by_the_files_name(table, tmp_path):
    table.to_parquet(path := tmp_path / "t.parquet", row_group_size=2000)
    content = path.read_bytes()
    path.write_bytes(content[:100_000] + bytes(100_000) + content[200_000:])
    with pytest.raises(InputError, match=r"Cannot read .*t\.parquet"):
        sampled(path, "y")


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
        own = grid.isel(time=day).drop_vars("orog")
        for name in ["rain", "rh"] if layout == "variables" else [["rain", "rh"]]:
            own[name].to_netcdf(tmp_path / f"{5 - day}{len(name)}.nc")
        grid[["orog"]].to_netcdf(tmp_path / "orog.nc")
    parts, whole = list(open_table(source, ["rain"])), read_table(grid, ["rain"])
    assert len(parts) > 2
    pd.testing.assert_frame_equal(in_order(parts), whole, check_like=True, check_dtype=False)
    assert parts[0].attrs["units"] == {"rh_850": "%", "rh_500": "%"}
    xarray.testing.assert_equal(outline(source)["time"], grid["time"])


def test_large_files_that_repeat_a_time_are_refused(grid, tmp_path):
    grid.isel(time=slice(4)).to_netcdf(tmp_path / "a.nc")
    grid.isel(time=slice(2, 6)).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match="as one grid"):
        sampled(tmp_path / "*.nc", "rain")
