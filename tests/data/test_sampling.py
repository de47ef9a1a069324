import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from eqdisc.data import Schema, sample_table, sizes, split_target
from tests.data.conftest import ROWS

pytestmark = pytest.mark.usefixtures("small_samples")


def sample_frame(table):
    data = table.sample
    return data.inputs.sort_index(axis=1).reset_index(drop=True).assign(y=data.y, w=data.weights)


@settings(derandomize=True, max_examples=4, deadline=None)
@given(part=st.integers(2000, ROWS), seed=st.integers(0, 99))
def test_the_sample_depends_on_neither_order_nor_parts(table, part, seed):
    expected = sample_table(table, "y", weights="w")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sizes, "PART_ROWS", part)
        found = sample_table(table.sample(frac=1, random_state=seed).iloc[:, ::-1], "y", weights="w")
    pd.testing.assert_frame_equal(sample_frame(found), sample_frame(expected))
    assert found.digest == expected.digest


def test_the_digest_sees_one_changed_cell_or_weight(table):
    changed = [table.assign(**{name: table[name].mask(table.index == 5, 0.5)}) for name in ("a", "y", "w")]
    assert len({sample_table(variant, "y", weights="w").digest for variant in [table, *changed]}) == 4


def test_the_sample_gives_the_ranges_gaps_and_labels_of_the_whole_table(table):
    def describe(data):
        return [
            (column.name, column.lower, column.upper, column.had_gaps, column.categories)
            for column in Schema.learn(data.inputs).columns
        ]

    sample = sample_table(table, "y").sample
    assert len(sample.y) < ROWS / 4
    assert describe(sample) == describe(split_target(table, "y"))
    assert (sample.y.min(), sample.y.max()) == (0, table["y"].max())


@pytest.mark.parametrize("copies", ["none", "few distinct rows", "one row in half the table"])
def test_the_sample_is_distributed_as_the_table_is(copies):
    x = np.arange(float(ROWS))
    x = {"none": x, "few distinct rows": x % 7, "one row in half the table": np.maximum(x, ROWS / 2)}[copies]
    sample = sample_table({"x": x, "y": x % 5}, "y").random_sample.inputs["x"]
    assert len(sample) == pytest.approx(sizes.SAMPLE_ROWS, rel=0.06)
    assert stats.ks_2samp(sample, x).pvalue > 0.01


def test_a_rare_event_makes_the_sample_larger(table):
    rare = table.assign(y=(table.index % 80 == 0) * 1.0)
    assert sample_table(rare, "y").sample.y.sum() == pytest.approx(100, rel=0.2)


def test_the_notes_count_the_rows_of_all_parts_even_if_one_has_none_left(table):
    holed = table.assign(y=table["y"].where(table.index >= 5500), w=table["w"].where(table.index % 10 > 0, 0))
    found, whole = sample_table(holed, "y", weights="w"), split_target(holed, "y", weights="w")
    assert (found.count, found.sample.notes) == (len(whole.y), whole.notes)
    np.testing.assert_allclose(np.concatenate([part.weights for part in found.parts]), whole.weights)


def test_the_sample_has_the_range_of_numbers_that_are_spelled_as_text(table):
    spelled = table.assign(w=[f"{w!r} ± 0.1" for w in table.w])
    column = Schema.learn(sample_table(spelled, "y").sample.inputs)["w"]
    assert (column.lower, column.upper) == (table.w.min(), table.w.max())
