import numpy as np
import pandas as pd
import pytest

import eqdisc


def fit(table):
    return eqdisc.discover(table, "y", likelihood="gaussian", engine="builtin")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0.5, 2, (600, 3)), columns=["a", "b", "idle"])
    return table.assign(y=1.7 * np.sin(2.6 * table.a) + 0.8 / table.b + rng.normal(0, 0.05, 600))


@pytest.fixture(scope="module")
def found(table):
    return fit(table)


def test_the_same_seed_gives_the_same_file(table, found, tmp_path):
    found.save(tmp_path / "first")
    fit(table).save(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.sample(frac=1, random_state=0).iloc[:, ::-1],
        lambda table: table.assign(a=table.a * 1e6, b=table.b * 1e-7),
        lambda table: table.assign(a=table.a + 1e9),
    ],
    ids=["order", "units", "offset"],
)
def test_order_and_units_move_predictions_by_less_than_the_noise(table, found, change):
    changed = change(table)
    moved = pd.Series(fit(changed).predict(changed), changed.index).sort_index()
    assert np.std(moved - found.predict(table)) < 0.015
