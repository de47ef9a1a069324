"""The order in which rows follow one another."""

import numpy as np
import pandas as pd

from eqdisc.data import split_target
from eqdisc.data.sequence import sequence_of

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "y": RNG.normal(size=60)})


def in_sequence(table):
    keys = sequence_of(split_target(table, "y"), table[["x"]].to_numpy())
    return None if keys is None else table.index[np.argsort(keys)].tolist()


def test_shuffled_stations_come_one_after_another_in_order_of_time():
    dates = np.tile(pd.date_range("2020", periods=20).strftime("%d %b %Y"), 3)
    table = TABLE.assign(date=dates, station=np.repeat(list("abc"), 20)).sample(frac=1, random_state=0)
    runs = sorted(np.reshape(in_sequence(table), (3, 20)).tolist())
    assert np.ravel(runs).tolist() == list(range(60))


def test_rows_that_were_sorted_by_the_target_or_copied_have_no_sequence():
    assert in_sequence(TABLE) == list(range(60))
    assert in_sequence(TABLE.sort_values("y")) is None
    assert in_sequence(TABLE.assign(x=np.arange(60) % 6).sort_values(["x", "y"])) is None
    assert in_sequence(TABLE.loc[TABLE.index.repeat(2)]) is None


def test_a_target_that_grows_with_an_input_keeps_its_sequence():
    assert in_sequence(TABLE.assign(x=np.arange(60), y=np.arange(60) ** 2)) == list(range(60))


def test_random_walks_with_a_trend_keep_their_sequence():
    for seed in range(20):
        walks = np.random.default_rng(seed).normal(1.3, 1, (80, 2)).cumsum(axis=0)
        assert in_sequence(pd.DataFrame(walks, columns=["x", "y"])) == list(range(80))


def test_rows_that_were_sorted_within_groups_have_no_sequence_though_the_groups_are_no_input():
    table = TABLE.assign(site=[*"abc"] * 20, plot=np.arange(60) % 4, flag=TABLE.x > 0)
    assert in_sequence(table.sort_values(["site", "y"])) is None
    assert in_sequence(table.sort_values(["site", "plot", "y"], ascending=False)) is None
    assert in_sequence(table.sort_values(["site", "plot"])) is not None
