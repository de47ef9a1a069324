import numpy as np
import pandas as pd

from eqdisc.data import split_target
from eqdisc.data.leaks import leaks


def test_copies_and_thresholds_of_the_target_are_flagged_and_causes_are_not():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=1000), "b": rng.normal(size=1000)})
    table["y"] = np.maximum(table.a + table.b, 0)
    leaky = table.assign(inches=table.y / 25.4, wet=np.where(table.y > 1, "yes", "no"))
    assert [note.split("'")[1] for note in leaks(split_target(leaky, "y"))] == ["inches", "wet"]


def test_a_law_of_one_input_is_no_leak():
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (1000, 3)), columns=["a", "b", "c"])
    assert not leaks(split_target(table.assign(y=table.a**1.5 + table.b / 10), "y"))
