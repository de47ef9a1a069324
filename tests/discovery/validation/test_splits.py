import numpy as np
import pandas as pd
import pytest

from eqdisc.data import Schema, split_target
from eqdisc.discovery.validation.splits import hold_out
from eqdisc.errors import InputError


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.normal(size=1000), "b": rng.normal(size=1000)}).assign(
        y=lambda t: np.maximum(t.a + t.b, 0)
    )


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_a_table_with_dates_holds_out_the_last_ones(table, spelling):
    days = np.random.default_rng(1).permutation(1000) // 2
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    split = hold_out(split_target(table.assign(day=dates.strftime(spelling)), "y"))
    np.testing.assert_array_equal(split.test, days >= 400)
    assert split.description == "the last 20% of the rows by 'day'"


def test_a_spreadsheets_serial_dates_block_and_are_no_input(table):
    data = split_target(table.assign(Date=43831 + np.arange(1000)), "y")
    np.testing.assert_array_equal(hold_out(data).test, np.arange(1000) >= 800)
    assert Schema.learn(data.inputs).names == ("a", "b")


def test_dates_that_read_two_ways_are_refused(table):
    dates = [f"{1 + i % 12:02}/{1 + i % 11:02}/2020" for i in range(1000)]
    with pytest.raises(InputError, match="day or the month first"):
        hold_out(split_target(table.assign(day=dates), "y"))


def test_excluded_coordinates_still_block_the_map(table):
    lat, lon = np.meshgrid(np.linspace(-90, 90, 73), np.arange(0, 360, 2.5), indexing="ij")
    grid = table.sample(lat.size, replace=True, random_state=0).assign(lat=lat.ravel(), lon=lon.ravel())
    held = hold_out(split_target(grid, "y", exclude=["lat", "lon"])).test.reshape(lat.shape)
    assert held.mean() == pytest.approx(0.2, abs=0.01)
    assert held[:, 1:][held[:, :-1]].mean() > 0.85


def test_no_group_is_on_both_sides(table):
    table["site"] = np.arange(1000) % 7
    test = hold_out(split_target(table, "y"), "Site").test
    assert test.any()
    assert not set(table.site[test]) & set(table.site[~test])


def test_a_random_split_does_not_depend_on_the_order_of_rows_or_on_units(table):
    other = table.sample(frac=1, random_state=1).assign(a=lambda t: 1000 * t.a + 5)[["b", "y", "a"]]
    held = [set(t.index[hold_out(split_target(t, "y")).test]) for t in (table, other)]
    assert held[0] == held[1]
    assert len(held[0]) == 200


def test_an_index_of_times_blocks_like_a_column(table):
    test = hold_out(split_target(table.set_index(pd.date_range("2020", periods=1000, tz="UTC")), "y")).test
    np.testing.assert_array_equal(test, np.arange(1000) >= 800)


def test_a_drifting_target_is_held_out_in_runs_but_a_sorted_table_is_not():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300).cumsum(), "y": rng.normal(size=300).cumsum()})
    test = hold_out(split_target(table, "y")).test
    assert test.mean() == pytest.approx(0.2, abs=0.01)
    assert np.count_nonzero(np.diff(test)) <= 4
    table["y"] = np.sin(table.x) + rng.normal(0, 0.1, 300)
    shuffled, by_x, by_y = (
        set(rows.index[hold_out(split_target(rows, "y")).test])
        for rows in (table.sample(frac=1, random_state=0), table.sort_values("x"), table.sort_values("y"))
    )
    assert shuffled == by_x == by_y
