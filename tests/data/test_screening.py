import numpy as np
import pandas as pd
import pytest

from eqdisc.data import Schema, sample_table
from eqdisc.data.columns import NO_ROLES
from eqdisc.data.omissions import isolated_rows
from eqdisc.data.screening import screen
from eqdisc.data.tails import gap_probability


def plane(seed=0, rows=200):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 5, (rows, 2)), columns=["a", "b"])
    return table.assign(y=2 * table.a + table.b + rng.normal(0, 0.1, rows))


def screened(table, **options):
    return screen(sample_table(table, "y"), **options)


def roles(table, **options):
    return screened(table, **options).sample.roles


def test_the_chance_of_a_gap_is_uniform_in_a_power_law_tail():
    draws = -np.sort(-np.log1p(np.random.default_rng(0).pareto(0.7, (2000, 60))))
    for count in 1, 3:
        chances = np.array([gap_probability(values, count) for values in draws])
        np.testing.assert_allclose([(chances < p).mean() for p in (0.05, 0.5)], [0.05, 0.5], atol=0.025)


@pytest.mark.parametrize("fill", [-99, 9999, -1, 777.5, np.float32(9.96921e36)])
def test_a_repeated_far_value_is_a_gap_in_an_input_or_the_target(fill):
    table, fill = plane(), float(fill)
    table.loc[10:17, "a"] = table.loc[15:24, "y"] = fill
    data = screened(table).sample
    assert (data.roles.gap_values, data.roles.target_gap_values) == ({"a": (fill,)}, (fill,))
    assert set(range(200)) - set(data.rows) == set(range(15, 25)) and "rows 16, 17," in data.notes[0]
    encoded = Schema.learn(data.inputs, data.roles).encode({"a": [fill, 2.0]}, ["a", "a_missing"])
    np.testing.assert_array_equal(encoded, [[data.inputs.a[data.inputs.a != fill].median(), 1], [2, 0]])


def test_a_column_may_have_several_fills_and_a_customary_one_need_not_repeat():
    table = plane()
    table.loc[:2, "a"], table.loc[3:4, "a"], table.loc[5, "a"] = -99, -888, 9999
    assert sorted(roles(table).gap_values["a"]) == [-888, -99, 9999]


@pytest.mark.parametrize("seed", range(5))
def test_point_masses_designed_levels_and_values_on_the_law_are_no_gaps(seed):
    table, rng = plane(seed), np.random.default_rng(seed)
    dose, some, noise = np.tile([0, 1, 10, 1000], 50), rng.random(200) < 0.1, rng.normal(0, 0.1, 200)
    far, nines = table.a.mask(some, 500), table.a.mask(some, 999)
    for honest in [
        table.assign(y=np.where(some, 0, 100 + table.y)),
        table.assign(y=table.y.mask(table.y < 6, 3)),
        table.assign(y=table.y.mask(table.a > 4.5, 100)),
        table.assign(a=dose, y=dose / (5 + dose) + noise),
        table.assign(a=dose),
        table.assign(a=(table.a + 100).mask(some, 0), y=table.b + noise),
        table.assign(a=far, y=far / (5 + far) + table.b / 10 + noise / 10),
        table.assign(a=nines, y=2 * nines),
    ]:
        assert roles(honest) == NO_ROLES


def groups(name, effects, seed=0):
    rng, levels = np.random.default_rng(seed), np.repeat(np.arange(len(effects)), 10)
    x = rng.uniform(1, 5, len(levels))
    return pd.DataFrame({name: levels + 1, "x": x, "y": x + effects[levels] + rng.normal(0, 0.05, len(x))})


def test_effects_in_no_order_make_a_category_whatever_the_name():
    tables = [groups("k", np.random.default_rng(seed).normal(size=12), seed) for seed in range(10)]
    assert sum(roles(table).labels == ("k",) for table in tables) >= 8
    assert not any(roles(table, quantities=["k"]).labels for table in tables)
    assert not any(roles(table.rename(columns={"k": "year"})).labels for table in tables)


@pytest.mark.parametrize("law", [lambda n: n / 3, lambda n: 4 / n**2, np.sin, lambda n: (-1.0) ** n])
@pytest.mark.parametrize("count", [4, 6, 15])
def test_levels_with_a_smooth_effect_stay_quantities(law, count):
    assert not roles(groups("n", law(np.arange(1, count + 1)))).labels


def test_a_name_decides_only_where_the_effects_do_not():
    assert roles(groups("SubjectNo", np.zeros(6))).labels == ("SubjectNo",)
    assert not roles(groups("k", np.zeros(6))).labels
    assert not roles(groups("trial", 3 / np.sqrt(np.arange(1, 13)))).labels
    assert not roles(groups("session", 5 / np.sqrt(np.arange(1, 6)))).labels


def test_a_count_of_rows_is_set_aside_only_if_they_were_sorted_by_the_target():
    table = plane().assign(n=np.arange(200))
    by_target = table.sort_values("y", ascending=False).assign(n=np.arange(200))
    assert list(roles(by_target).set_aside) == list(roles(by_target.round()).set_aside) == ["n"]
    assert not roles(table.assign(y=np.exp(table.n / 50) + table.b / 1000)).set_aside
    assert list(roles(table.rename(columns={"n": "run"})).set_aside) == ["run"]


def test_a_far_cell_is_suspect_unless_the_target_is_far_too_or_the_tail_is_heavy():
    table = plane()
    table.loc[7, "a"] *= 10
    (suspect,) = isolated_rows(found := screened(table))
    assert list(np.flatnonzero(suspect.marks(found.sample))) == [7]
    assert not isolated_rows(screened(table.assign(y=2 * table.a + table.b)))
    heavy = np.random.default_rng(0).standard_cauchy((40, 200))
    assert sum(bool(isolated_rows(screened(table.assign(a=a)))) for a in heavy) <= 6


def test_a_count_of_rows_stays_if_nothing_else_explains_the_target():
    minute, rng = np.arange(1, 21), np.random.default_rng(0)
    for y in [*(3 * minute + rng.normal(size=(10, 20))), *rng.exponential(3, (10, 20)).cumsum(axis=1)]:
        assert not roles(pd.DataFrame({"minute": minute, "idle": rng.normal(size=20), "y": y})).set_aside


@pytest.mark.parametrize("levels", [2.0 ** np.arange(8, 16), [10, 20, 30, 40, 99.9]])
@pytest.mark.parametrize("copies", [1, 4])
def test_a_level_that_is_spelt_like_a_fill_is_real_if_it_follows_the_law(levels, copies):
    x = np.repeat(levels, copies)
    log = np.log(x) + np.random.default_rng(0).normal(0, 0.02, len(x))
    assert roles(pd.DataFrame({"x": x, "y": log})) == roles(pd.DataFrame({"x": log, "y": x})) == NO_ROLES


@pytest.mark.parametrize("fill", [-99, 9999])
def test_a_fill_far_from_a_design_is_a_gap_even_if_it_tells_of_the_target(fill):
    table, dose = plane(), np.arange(200) % 5 * 10
    table = table.assign(a=np.where(dose, dose, fill), y=dose + table.b)
    assert roles(table).gap_values == {"a": (fill,)}


def test_rows_without_a_target_are_listed():
    table = plane()
    table.loc[[4, 9], "y"] = np.nan
    assert "2 of 200 rows (rows 5, 10)" in screened(table).sample.notes[0]
