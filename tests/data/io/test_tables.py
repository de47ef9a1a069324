import numpy as np
import pandas as pd
import pytest

from eqdisc.data import Schema, as_numbers, read_table, split_target
from eqdisc.data.cells import holds_numbers, time_column
from eqdisc.errors import InputError

CLEAN = "x,site,y\n1.5,Zürich,2\n-0.25,Oslo,3\n4.125,Oslo,5\n"
EXPECTED = pd.DataFrame({"x": [1.5, -0.25, 4.125], "site": ["Zürich", "Oslo", "Oslo"], "y": [2, 3, 5]})
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
NOTES = "".join(f'# note {i}, with, "text; and 5 more\n' for i in range(200))
R_TABLE = '"x" "site" "y"\n"1" 1.5 "Zürich" 2\n"4" -0.25 "Oslo" 3\n"7" 4.125 "Oslo" 5\n'
SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "aligned by spaces": "  " + CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": SEMICOLONS,
    "mark of byte order": "\ufeff" + CLEAN,
    "carriage returns": CLEAN.replace("\n", "\r"),
    "title": "Rain, by site\n\n" + CLEAN,
    "padded title": "Rain;;\n;;\n" + SEMICOLONS,
    "empty rows": CLEAN.replace("2\n", "2\n\n,,\n  \n"),
    "stray spaces": CLEAN.replace("x,", " x , "),
    "closing separator": CLEAN.replace("\n", ",\n"),
    "many comments": NOTES + CLEAN,
    "comments everywhere": NOTES + CLEAN.replace("\n", "\n" + NOTES),
    "a row commented out": CLEAN.replace("2\n", "2\n#9.5,Bern,7\n"),
    "header among comments": NOTES + "#x site y\n# - - -\n" + CLEAN.replace(",", " ").partition("\n")[2],
    "R's table": R_TABLE,
    "R's table, unquoted": R_TABLE.replace('"', "").replace(" ", "\t"),
    "R's table, decimal commas": R_TABLE.replace(" ", ";").replace(".", ","),
    "R's table, spaces and decimal commas": R_TABLE.replace(".", ","),
    "a name of two lines": CLEAN.replace("x,", '"x\n",'),
    "percent among spaces": "x site y\n150 % Zürich 2\n-25 % Oslo 3\n412.5 % Oslo 5",
    "Fortran": "  x site y\n  0.15D+01 Zürich 2.d0\n -2.5D-001 Oslo 3D+00\n  4.125D0 Oslo 5\n",
    "percent": "x,site,y\n150%,Zürich,2\n-25 %,Oslo,3\n412.5%,Oslo,5\n",
    "percent, decimal commas": "x;site;y\n150%;Zürich;2,0\n-25 %;Oslo;3\n412,5%;Oslo;5\n",
    "errors, decimal commas": SEMICOLONS.replace("5;", "5 ± 0,1;"),
    "errors among spaces": CLEAN.replace("5,", "5 ± 0.1,").replace(",", " "),
}
REFUSED = {
    "empty": "",
    "no rows": "x,y\n",
    "no header": "1,2\n3,4\n",
    "summary": CLEAN + "5.375,Total,10\n",
    "decimals or thousands": "x\ty\n1,234\t1\n5,678\t2\n",
    "with a point": "x;y\n1,5;1.234\n2,5;5.678\n",
    "More than one column": "x,x,y\n1,2,3\n4,5,6\n",
    "number of cells": "T (K) y\n1 2\n3 4\n",
    "line 5": CLEAN + "1,5,Oslo,2\n",
    "line 205": NOTES + CLEAN + "1,5,Oslo,2\n",
    "differ in their": "x z y\n" + "1 2 3\n" * 100 + "1 3\n",
    "Cannot read": "x,y\n1,5,2\n2,5,3\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, variant):
    (tmp_path / "t.csv").write_bytes(SAME[variant].encode())
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.csv"), EXPECTED, check_dtype=False)


@pytest.mark.parametrize("cause", REFUSED)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, cause):
    (tmp_path / "t.csv").write_bytes(REFUSED[cause].encode())
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("cell", ["1.16{},0", "1,16{}.0", "1'16{}.0", "2.001.16{}"])
def test_numbers_with_marked_thousands_are_refused_and_not_set_aside_as_dates(cell):
    with pytest.raises(InputError, match="should hold numbers"):
        Schema.learn(pd.DataFrame({"load": [cell.format(digit) for digit in range(8)]}))


def test_other_formats_read_as_the_clean_file(tmp_path):
    EXPECTED.to_csv(tmp_path / "t.csv.gz", index=False)
    EXPECTED.to_parquet(tmp_path / "t.parquet")
    EXPECTED.to_excel(tmp_path / "t.xlsx", index=False, startrow=2, startcol=1)
    for path in tmp_path.iterdir():
        pd.testing.assert_frame_equal(read_table(path), EXPECTED, check_dtype=False)


def test_a_single_column_may_have_a_space_in_its_name(tmp_path):
    (tmp_path / "t.csv").write_text("T (K)\n1.5\n2\n")
    assert read_table(tmp_path / "t.csv").to_dict("list") == {"T (K)": [1.5, 2]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_windows_encodings_are_read_though_the_first_accent_comes_late(tmp_path, encoding):
    (tmp_path / "t.csv").write_bytes(
        ("site,y\r\n" + "Oslo,1\r\n" * 30_000 + "Zürich €,2\r\n").encode(encoding)
    )
    assert read_table(tmp_path / "t.csv").iloc[-1].tolist() == ["Zürich €", 2]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("lot,y\n#1,2\n#2,3\n", ["#1", "#2"]),
        ("lot,y\nA,2\n#2,3\n# checked, twice\nB,4\n", ["A", "#2", "B"]),
        ("day,y\n2020-01-01,2\n#2020-01-02,3\n2020-01-03,4\n", ["2020-01-01", "2020-01-03"]),
        ("#,y\n1,2\n2,3\n", [1, 2]),
        ("x,y\n1,2\n#DIV/0!,3\n4,5\n", ["1", "#DIV/0!", "4"]),
        ('note,y\n"a\n# b",2\nc,3\n', ["a\n# b", "c"]),
    ],
)
def test_a_hash_starts_a_comment_unless_it_starts_a_cell(tmp_path, text, labels):
    (tmp_path / "t.csv").write_text(text)
    table = read_table(tmp_path / "t.csv")
    assert table[text.partition(",")[0]].tolist() == labels


@pytest.mark.parametrize(
    "head",
    [
        "x,site,y\nµm,,kg/s",
        "Run 3\n\nx,site,y\n[µm],[-],(kg/s)",
        "# x,site,y\n# µm,-,kg/s",
        "x,site,y\n# [µm],-,[kg/s]",
    ],
)
def test_a_row_of_units_is_kept_beside_the_table(tmp_path, head):
    (tmp_path / "t.csv").write_text(CLEAN.replace("x,site,y", head), encoding="utf-8")
    table = read_table(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False)
    assert table.attrs["units"] == {"x": "µm", "y": "kg/s"}


def test_a_sheet_keeps_its_units_and_files_must_agree_on_theirs(tmp_path):
    rows = [["x", "site", "y"], ["m", None, 1], *EXPECTED.to_numpy().tolist()]
    pd.DataFrame(rows).to_excel(tmp_path / "t.xlsx", index=False, header=False)
    table = read_table(tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(table, EXPECTED, check_dtype=False)
    assert table.attrs["units"] == {"x": "m", "y": "1"}
    assert "line 2 of t.xlsx as units" in split_target(table, "y").notes[0]
    (tmp_path / "t.csv").write_text(CLEAN.replace("x,site,y", "X,site,y\ncm,,"), encoding="utf-8")
    with pytest.raises(InputError, match=r"'x' is in 'cm' in .* but in 'm'"):
        read_table([tmp_path / "t.xlsx", tmp_path / "t.csv"])


@pytest.mark.parametrize("first", ["NA,NA,4", "-,-,4", "<LOD,<LOD,<LOD", "2 m,3 s,1", "1,1,nd", "1,nd,na"])
def test_a_first_row_of_gaps_or_remarks_is_not_taken_for_units(tmp_path, first):
    (tmp_path / "t.csv").write_text(f"a,b,y\n{first}\n1,2,3\n4,5,6\n")
    assert len(read_table(tmp_path / "t.csv")) == 3


@pytest.mark.parametrize(("rows", "count"), [("1,kg\n2,3", 3), ("1,[kpc]\n2,3", 3), ("1,m\n2,m", 4)])
def test_a_word_beside_a_one_is_a_unit_unless_the_data_hold_it_too(tmp_path, rows, count):
    (tmp_path / "t.csv").write_text(f"x,y\n{rows}\n3,4\n4,6\n")
    assert len(read_table(tmp_path / "t.csv")) == count


@pytest.mark.parametrize(("unit", "value"), [("%", 36), ("[%]", 36), ("kg/kg", 0.36), ("[fraction]", 0.36)])
def test_cells_with_a_percent_sign_take_the_unit_of_training(tmp_path, unit, value):
    (stated := tmp_path / "stated.csv").write_text(f"h\n{unit}\n{value}\n{2 * value}\n")
    (signs := tmp_path / "signs.csv").write_text("h\n36%\n72%\n")
    np.testing.assert_allclose(Schema.learn(stated).encode(signs)[:, 0], [value, 2 * value])
    np.testing.assert_allclose(Schema.learn(signs).encode(stated)[:, 0], [0.36, 0.72])
    if value < 1:
        assert read_table([stated, signs]).h.tolist() == [0.36, 0.72] * 2


def test_long_decimals_keep_every_digit(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200)
    cells = pd.DataFrame({"x": map(np.format_float_positional, values), "y": 1})
    cells.to_csv(tmp_path / "t.csv", index=False)
    cells.to_excel(tmp_path / "t.xlsx", index=False)
    (tmp_path / "t.txt").write_text(cells.to_csv(index=False, sep=";").replace(".", ","))
    for source in cells, *tmp_path.iterdir():
        np.testing.assert_array_equal(as_numbers(read_table(source)["x"]), values)


@pytest.mark.parametrize(
    "cell",
    [
        *["0.0355 ± 0.001", "0.0355+/-1e-3", "0.0355 +- 2%", "0.0355(10)", "0.0355 +0.001/-0.002"],
        *["(3.55 ± 0.1)e-2", "3.55(10)E-2", "(3.55±0.1)×10⁻²", "3.55 x 10^-2", "3.55D-02", "3.5500-002"],
        *["3.55%", "3.55 % ± 0.1 %", "(3.55 ± 0.1)%"],
    ],
)
def test_a_spelled_number_in_a_frame_is_a_number(cell):
    cells = pd.Series([cell, None, cell], name="a")
    assert holds_numbers(cells)
    np.testing.assert_array_equal(as_numbers(cells), [0.0355, np.nan, 0.0355])


@pytest.mark.parametrize("cells", [["36%", "21"], ["3 ± 1 mm", "4 ± 1 mm"], ["2²", "3²"], ["1D2", "2D3"]])
def test_a_doubtful_spelling_is_neither_a_number_nor_a_category(cells):
    with pytest.raises(InputError, match="Column 'a'"):
        Schema.learn(pd.DataFrame({"a": cells * 2}))


def test_a_named_index_is_a_column_that_can_be_excluded_or_be_the_target():
    table = pd.DataFrame({"t": [0.5, 1, 2, 4], "run": [*"aabb"], "b": [3.0, 1, 2, 7], "y": [1.0, 2, 3, 5]})
    indexed = table.set_index(["t", "run", "y"])
    schema = Schema.learn(split_target(indexed, "y", exclude=["run"]).inputs)
    assert schema.names == ("t", "b")
    np.testing.assert_array_equal(schema.encode(indexed), table[["t", "b"]])
    assert list(indexed) == ["b"] and indexed.index.names == ["t", "run", "y"]


def test_an_index_left_by_a_filter_or_a_groupby_is_no_input():
    table = pd.DataFrame({"x": [0.5, 1, 2, 4, 3, 9], "site": [*"aabbcc"], "y": [1.0, 2, 3, 5, 4, 8]})
    for leftover in (
        table[table.y > 1].drop(columns="site"),
        table.groupby("site").mean(),
        table.groupby(table.x > 2)[["x", "y"]].apply(lambda rows: rows),
        table[["x", "y"]].rename_axis("__null_dask_index__"),
    ):
        assert Schema.learn(split_target(leftover, "y").inputs).names == ("x",)


def test_a_time_index_still_orders_the_rows_of_several_files(tmp_path):
    table = EXPECTED.set_index(pd.date_range("2020", periods=3, name="when"))
    table.iloc[:1].to_parquet(tmp_path / "b.pq")
    table.iloc[1:].to_parquet(tmp_path / "a.pq")
    data = split_target(tmp_path / "*.pq", "y")
    assert list(data.inputs) == ["x", "site"]
    assert data.table[time_column(data.table)].dt.day.tolist() == [2, 3, 1]


def test_masked_cells_are_gaps():
    array = np.ma.masked_equal([[1, 2], [-9, 4], [5, -9]], -9)
    records = np.ma.array(
        [(1, 2), (-9, 4), (5, -9)], dtype=[("a", int), ("b", int)], mask=[*map(tuple, array.mask)]
    )
    for source in array, list(array), records, {"a": array[:, 0], "b": array[:, 1]}:
        np.testing.assert_array_equal(read_table(source), [[1, 2], [np.nan, 4], [5, np.nan]])


def test_several_targets_are_refused():
    with pytest.raises(InputError, match="name of one column"):
        split_target(EXPECTED, ["x", "y"])
