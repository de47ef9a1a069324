import json

import numpy as np
import pandas as pd
import pytest

from eqdisc.data import Schema, split_target
from eqdisc.errors import InputError
from eqdisc.names import find_column


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "T (°C)": [1.0, np.nan, 3.0, 10.0, np.inf],
            "site": ["b", "a ", "a", None, "b"],
            "when": ["1 Jan 2020", "2 Jan 2020", "2 Jan 2020", "4 Jan 2020", "5 Jan 2020"],
            "id": [1, 2, 3, 4, 5],
            "name": list("vwxyz"),
            "flat": 7.0,
            "x": [0.1, 0.2, 0.3, 0.5, 0.4],
            "x again": [0.1, 0.2, 0.3, 0.5, 0.4],
        }
    )


def test_gaps_take_the_median_and_a_marker_and_labels_become_codes(table):
    schema = Schema.learn(table)
    assert schema.names == ("T (°C)", "site", "x", "T (°C)_missing")
    assert schema.columns[1].categories == ("(missing)", "a", "b")
    expected = [[1, 3, 3, 10, 3], [2, 1, 1, 0, 2], table.x, [0, 1, 0, 0, 1]]
    np.testing.assert_array_equal(schema.encode(table).T, expected)


def test_every_column_set_aside_is_reported(table):
    notes = " ".join(Schema.learn(table).notes)
    for words in [
        "'when': dates",
        "'id', 'name': an identifier",
        "'flat': constant",
        "'x again': the same as",
    ]:
        assert words in notes


def test_a_subset_needs_only_its_own_columns_in_any_order_or_case(table, caplog):
    schema = Schema.from_json(json.loads(json.dumps(Schema.learn(table).to_json())))
    assert schema == Schema.learn(table)
    new = pd.DataFrame({" X": [np.nan, 9.0], "SITE": ["c", "b"]})
    np.testing.assert_array_equal(schema.encode(new, ["site", "x"]), [[-1, 0.3], [2, 9]])
    assert len(caplog.records) == 2


def test_a_missing_column_is_not_taken_from_its_namesake_in_another_case():
    schema = Schema.learn({"T": [1, 2], "t": [5, 3]})
    with pytest.raises(InputError, match="no column 'T'"):
        schema.encode({"t": [1]})


def test_a_bare_array_is_matched_by_position():
    schema = Schema.learn({"a": [1, 2], "flat": [0, 0], "b": [5, 3]})
    np.testing.assert_array_equal(schema.encode(np.array([[7, 8, 9]])), [[7, 9]])
    with pytest.raises(InputError, match="2 columns"):
        schema.encode(np.ones((1, 2)))


@pytest.mark.parametrize("cell", ["(1.5)", "1,200", "ca. 3", "#DIV/0!"])
def test_a_misspelled_number_is_an_error_and_not_a_category(cell):
    with pytest.raises(InputError, match="row 2"):
        Schema.learn({"a": ["1.5", cell, "2", "4"]})


def test_rows_without_a_target_are_set_aside_and_reported():
    split = split_target({"a": [1, 2, 3], "b": 0, "Wet": ["Yes", None, "no"]}, "wet", exclude="B")
    assert (split.target, list(split.inputs), list(split.y), list(split.rows)) == (
        "Wet",
        ["a"],
        [1, 0],
        [0, 2],
    )
    assert "1 of 3 rows" in split.notes[0]


def test_a_near_name_is_suggested():
    with pytest.raises(InputError, match="Did you mean 'precip'"):
        find_column(["precip", "rh"], "percip")
