"""A spoiled table must give the equation that least squares gives on its good rows."""

import re
import zipfile

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.data import Schema, sample_table, split_target
from eqdisc.data.omissions import Omissions, Outlier, SavedOmissions, isolated_rows
from eqdisc.discovery.validation.gaps import harmful_gaps


def plane(rows=150):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.uniform(1, 5, (rows, 3)), columns=["a", "b", "idle"])
    return table.assign(y=2.37 * table.a + 1.19 * table.b + rng.normal(0, 0.1, rows))


def discover(table, **options):
    return eqdisc.discover(table, "y", engine="builtin", effort="quick", **options)


def check_plane(found, good):
    design = good[["a", "b"]].to_numpy()
    assert (set(found.equation.inputs), found.rows, found.likelihood) == ({"a", "b"}, len(good), "gaussian")
    expected = design @ np.linalg.lstsq(design, good.y, rcond=None)[0]
    np.testing.assert_allclose(found.predict(good), expected, atol=2e-3)
    np.testing.assert_allclose(found.parameters(good)["sd"], np.std(good.y - expected), rtol=0.02)


@pytest.fixture(scope="module")
def spoiled():
    """A far typo, a typo within the range, fills, gaps that matter, and gaps that do not."""
    table = plane()
    table.loc[0, "a"] *= 10
    table.loc[1, "y"] /= 10
    table.loc[2:5, "y"], table.loc[6:10, "b"], table.loc[11:15, "b"] = -99, 9999, np.nan
    table.loc[100:, "idle"] = np.nan
    return table


@pytest.fixture(scope="module")
def found(spoiled):
    return discover(spoiled)


def test_bad_cells_cost_only_their_own_rows_and_are_listed(spoiled, found):
    check_plane(found, spoiled[16:])
    for words in ["row 1:", "row 2:", "rows 3, 4, 5, 6)", "rows 7, 8, 9,", "9999 stands for a gap"]:
        assert words in " ".join(found.notes)


def test_a_saved_result_finds_the_same_rows_again_and_knows_the_fills(spoiled, found, tmp_path):
    found.save(tmp_path / "result.eqdisc")
    loaded = eqdisc.load(tmp_path)
    rows, again = found.training_rows(), loaded.training_rows(spoiled)
    np.testing.assert_array_equal(again.problem.rows.y, spoiled.y[16:])
    np.testing.assert_array_equal(again.test, rows.test)
    np.testing.assert_array_equal(
        loaded.predict(spoiled[6:11]), loaded.predict(spoiled[6:11].assign(b=np.nan))
    )
    assert np.isnan(loaded.log_prob(spoiled[2:6])).all()
    assert loaded.score(spoiled[2:]).figures == loaded.score(spoiled[16:]).figures


def test_a_row_with_a_gap_gets_an_interval_as_wide_as_the_missing_input_makes_it(found):
    new = plane(2000)
    low, high = found.quantile(new.assign(b=np.nan), [0.1, 0.9])
    assert ((low < new.y) & (new.y < high)).mean() == pytest.approx(0.8, abs=0.07)


def test_gaps_that_fall_on_high_values_are_predicted_as_high():
    table = plane()
    found = eqdisc.fit_formula("p*a + q*b", table.assign(b=table.b.mask(table.b > 4.5)), "y")
    high = table[table.b > 4.5]
    assert np.abs(found.predict(high.assign(b=np.nan)) - high.y).mean() < 0.5


def test_a_formula_of_ones_own_is_not_bent_either(spoiled):
    check_plane(eqdisc.fit_formula("p*a + q*b", spoiled, "y"), spoiled[16:])


def test_the_gp_reads_fills_as_gaps():
    table = plane()
    filled = table.assign(y=table.y.mask(table.index < 8, -99), idle=table.idle.mask(table.index > 140, -99))
    gp = eqdisc.AdditiveGP("gaussian").fit(filled[["a", "b", "idle"]], filled.y)
    assert gp.schema_["idle"].lower > 1
    for model in gp, gp.refit(filled, "y"):
        np.testing.assert_allclose(model.predict(table), 2.37 * table.a + 1.19 * table.b, atol=0.15)


def test_a_far_row_that_lies_on_the_law_returns():
    table = plane(60)
    table.loc[0, "a"], table.loc[1, "idle"] = 1e-3, 1e4
    table["y"] += 2.37 * (table.a - plane(60).a)
    found = discover(table)
    assert len(found.training.omissions.restored) == 2
    check_plane(found, table)


def test_a_row_that_is_far_in_input_and_target_may_show_a_bend():
    rng = np.random.default_rng(0)
    x = np.append(rng.uniform(0.5, 3, 40), 60)
    found = discover(pd.DataFrame({"x": x, "y": 10 * x / (20 + x) + rng.normal(0, 0.08, 41)}))
    assert found.rows == 41 and found.predict({"x": [60.0]}) == pytest.approx(7.5, abs=0.3)


def test_a_heavy_tail_keeps_its_rows():
    table, rng = plane(400), np.random.default_rng(0)
    for y in table.y + rng.standard_t(1.5, 400), table.y * rng.lognormal(0, 1.5, 400):
        assert eqdisc.fit_formula("p*a + q*b", table.assign(y=y), "y", "auto").rows == 400


def test_a_gap_that_tells_something_keeps_its_rows_and_its_term():
    table = plane()
    found = discover(
        table.assign(idle=table.idle.mask(table.index % 5 == 0), y=table.y + 3 * (table.index % 5 == 0))
    )
    assert (set(found.equation.inputs), found.rows) == ({"a", "b", "idle_missing"}, 150)


def test_subjects_get_levels_and_the_groups_held_out_are_no_input():
    table, subject = plane(), np.arange(150) % 5
    effects = np.array([0.0, 1.3, -0.8, 2.1, 0.5])[subject]
    table = table.assign(Subject=subject + 1, idle=np.arange(150) // 15, y=table.y + effects)
    found = discover(table, validation="idle")
    assert found.schema.names == ("a", "b", "Subject") and found.schema["Subject"].categories == tuple(
        "12345"
    )
    np.testing.assert_allclose(found.predict(table), 2.37 * table.a + 1.19 * table.b + effects, atol=0.1)


def test_a_large_table_loses_its_bad_rows_in_every_part(small_samples):
    table = plane(12_000)
    table.loc[::1000, "a"] *= 100
    table.loc[1::50, "y"], table.loc[2::50, "b"] = -99, -99
    bad = (table.index % 1000 == 0) | (table.y == -99) | (table.b == -99)
    check_plane(discover(table, likelihood="gaussian"), table[~bad])


def test_an_outlier_of_a_large_table_is_found_again_by_its_position(small_samples):
    table = sample_table(plane(12_000), "y")
    omissions = Omissions((Outlier.of_row(table.sample, 5, ["a"]),))
    assert table.large and SavedOmissions.of(omissions, table).found_in(table) == omissions


def test_a_cell_a_tenth_of_its_size_earns_no_term():
    table = plane(40)
    table.loc[(table.a - 4).abs().idxmin(), "a"] /= 10
    assert not isolated_rows(sample_table(table, "y"))
    check_plane(discover(table), table[table.a > 1])


def test_a_curved_law_of_one_input_is_no_leak_though_another_input_follows_it():
    table = plane()
    assert not discover(
        table.assign(b=table.a + table.b, y=table.a**2 + table.y - 2.37 * table.a - 1.19 * table.b)
    ).notes


def test_gaps_are_harmless_in_inputs_that_cancel_and_are_missing_together():
    table = plane().assign(idle=lambda t: t.a + t.b / 100)
    table["y"] = 10 * (table.idle - table.a) + np.random.default_rng(0).normal(size=150)

    def harmful(names):
        data = split_target(table.assign(**{name: table[name].mask(table.index < 20) for name in names}), "y")
        schema = Schema.learn(data.inputs)
        found = harmful_gaps(
            lambda x: schema.encode(x, ["idle", "a"]) @ [10, -10], schema, ["a", "idle"], data
        )
        return [gaps.name for gaps in found]

    assert (harmful(["a"]), harmful(["a", "idle"])) == (["a"], [])


def test_a_gap_that_means_none_keeps_its_rows_and_is_predicted_as_none():
    table = plane()
    control = table.index % 3 == 0
    table = table.assign(a=table.a.mask(control), y=table.y - 2.37 * table.a * control)
    found = discover(table)
    assert (set(found.equation.inputs), found.rows) == ({"a", "b", "a_missing"}, 150)
    np.testing.assert_allclose(found.predict(table[control]), 1.19 * table.b[control], atol=0.06)


def test_a_score_says_how_many_rows_it_skips(spoiled, found):
    assert found.score(spoiled[2:]).how == "134 test rows, skipping 14 with a gap"


def test_rows_where_the_law_is_zero_may_err_as_much_as_the_others():
    a = np.tile(np.arange(20.0) % 11, 3)
    for seed in range(6):
        y = a / 47 + np.random.default_rng(seed).normal(0, 0.001, 60)
        y[27] *= 10
        found = eqdisc.fit_formula("p*a", {"a": a, "y": y}, "y")
        assert found.rows == 59 and "row 28" in found.notes[0]


def test_a_saved_result_holds_no_cell_of_an_outlier_yet_finds_it_in_any_order(spoiled, found, tmp_path):
    found.save(tmp_path / "result.eqdisc")
    text = zipfile.ZipFile(tmp_path / "result.eqdisc").read("result.json").decode()
    numbers = np.array(re.findall(r"\d+\.\d+", text), float)
    assert not any(np.isclose(numbers, cell, 1e-5, 0).any() for cell in (spoiled.a[0], *spoiled.y[:2]))
    again = eqdisc.load(tmp_path).training_rows(spoiled[::-1])
    np.testing.assert_array_equal(again.problem.rows.y, spoiled.y[16:][::-1])


@pytest.mark.parametrize("seed", [7, 207])
def test_a_wrong_sign_earns_no_pole_and_no_step(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"n": rng.uniform(1, 3, 50), "T": rng.uniform(270, 400, 50), "V": rng.uniform(10, 40, 50)}
    )
    law = 8.314 * table.n * table["T"] / table.V
    table["y"] = law * rng.normal(1, 0.01, 50) * np.where(table.index == 31, -1, 1)
    found = eqdisc.discover(table.drop([3, 17, 22, 40, 41]), "y", engine="builtin")
    assert found.rows == 44
    np.testing.assert_allclose(found.predict(table), law, rtol=0.005)
