import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.errors import InputError
from eqdisc.formulas.expression import variables
from eqdisc.symbolic.library import terms_of


def inputs(names, low, high, rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.uniform(low, high, (rows, len(names))), columns=list(names)), rng


def discover(table, **options):
    return eqdisc.discover(table, "y", engine="builtin", **options)


def inputs_of_terms(tree):
    return sorted("".join(sorted(variables(term))) for term in terms_of(tree))


@pytest.mark.parametrize(
    "law",
    [
        lambda t: 0.3 * t.a * t.b**2 / (t.c * np.sqrt(t.d)),
        lambda t: t.a * np.exp(-t.b * t.c / t.d),
        lambda t: t.a * np.sin(t.b - t.c) / t.d**2,
        lambda t: t.a * np.sqrt(t.b**2 + t.c**2),
    ],
)
def test_a_law_that_is_no_sum_comes_back_and_extrapolates(law):
    table, rng = inputs("abcd", 1, 3, 1500)
    found = discover(table.assign(y=law(table) + rng.normal(0, 0.02, 1500)), likelihood="gaussian")
    far = inputs("abcd", 0.3, 9, 100)[0]
    np.testing.assert_allclose(found.predict(far), law(far), rtol=0.02, atol=0.005 * law(far).std())
    assert len(found.constants) <= 4


def test_a_product_of_three_with_no_lower_order_effect_is_found_among_many_inputs():
    table, rng = inputs("abcdefghijklmn", -1, 1, 3000)
    table["y"] = table.a + 2.2 * table.c * table.h * table.m + rng.normal(0, 0.5, 3000)
    assert inputs_of_terms(discover(table, likelihood="gaussian").equation.mean) == ["a", "chm"]


def test_an_additive_equation_is_all_that_order_one_allows():
    table, rng = inputs("ab", 1, 3, 600)
    found = discover(
        table.assign(y=table.a * table.b + rng.normal(0, 0.1, 600)), max_order=1, likelihood="gaussian"
    )
    assert set(inputs_of_terms(found.equation.mean)) == {"a", "b"}


def test_an_exact_law_has_a_finite_density_on_new_rows():
    def table(seed):
        return inputs("a", -1, 1, 300, seed)[0].assign(y=lambda t: 3 * t.a + 1)

    found = discover(table(0))
    assert found.likelihood == "gaussian"
    assert found.log_prob(table(1)).min() > 15


def test_pure_noise_gives_a_constant():
    table, rng = inputs([f"x{i}" for i in range(100)], -1, 1, 600)
    assert discover(table.assign(y=rng.normal(size=600)), likelihood="gaussian").equation.inputs == ()


def test_an_sd_in_proportion_to_the_mean_is_tied_to_it():
    table, rng = inputs("ab", 0, 1, 4000)
    mean = 1.3 + 4.4 * table.a**2 + 2.7 * table.b
    found = discover(table.assign(y=mean * rng.normal(1, 0.2, 4000)), likelihood="heteroscedastic-gaussian")
    parameters = found.parameters(table)
    assert found.texts["sd"].endswith("·mean")
    np.testing.assert_allclose(parameters["sd"] / parameters["mean"], 0.2, rtol=0.04)


def test_a_gamma_comes_back_through_its_shape_and_rate():
    table, rng = inputs("ab", -1, 1, 20_000)

    def shape(t):
        return 0.8 + 3.3 * (t.a - 0.27) ** 2

    wet = rng.random(len(table)) < 0.7
    found = discover(table.assign(y=wet * rng.gamma(shape(table), 1 / (2.3 + 1.4 * table.b))))
    far = pd.DataFrame({"a": [-4.0, 0.3, 5.0], "b": [6.0, 0.0, 3.0]})
    parameters = found.parameters(far)
    np.testing.assert_allclose(parameters["shape"], shape(far), rtol=0.08)
    np.testing.assert_allclose(parameters["shape"] / parameters["wet_mean"], 2.3 + 1.4 * far.b, rtol=0.08)


def test_keplers_six_planets_give_his_third_law(shared_data):
    found = eqdisc.discover(shared_data / "laws" / "kepler_1618.csv", "P", engine="builtin")
    np.testing.assert_allclose(found.predict({"a": [0.01, 100.0]}), [0.36525, 365_250], rtol=0.005)


def test_categories_get_a_term_for_each_level_that_differs():
    table, rng = inputs("a", -1, 1, 900)
    table["soil"] = rng.choice(["clay", "loam", "sand"], 900)
    table["y"] = 1.7 * table.a + 0.8 * (table.soil == "sand") + rng.normal(0, 0.2, 900)
    found = discover(table, likelihood="gaussian")
    assert "[soil = sand]" in found.texts["mean"]
    assert len(terms_of(found.equation.mean)) == 2


def test_weights_decide_which_rows_the_constants_follow():
    table, rng = inputs("a", -1, 1, 1000)
    heavy = np.arange(1000) % 2
    table = table.assign(w=1 + 8 * heavy, y=(1.2 + heavy) * table.a + rng.normal(0, 0.5, 1000))
    found = discover(table, weights="w", likelihood="gaussian")
    slope = np.polyfit(table.a, table.y, 1, w=np.sqrt(table.w))[0]
    assert np.diff(found.predict({"a": [0.0, 1.0]}))[0] == pytest.approx(slope, abs=0.1)


@pytest.fixture(scope="module")
def weak():
    table, rng = inputs("abc", -1, 1, 800)
    table["y"] = 1.7 * np.sin(3.3 * table.a) + 0.37 * table.b + rng.normal(0, 1, 800)
    return table, discover(table, likelihood="gaussian")


def test_draws_keep_a_strong_term_always_and_a_weak_one_sometimes(weak):
    frequencies = weak[1].sample_equations(12)
    of = {name: frequencies.frequency[frequencies.term.str.contains(rf"\b{name}\b")].sum() for name in "abc"}
    assert of["a"] >= 1
    assert 0 < of["b"] < 1
    assert of["c"] < 0.1


def test_a_loaded_result_draws_the_same_once_given_the_table(weak, tmp_path):
    table, found = weak
    found.save(tmp_path / "r.eqdisc")
    loaded = eqdisc.load(tmp_path / "r.eqdisc")
    with pytest.raises(InputError, match="holds no rows"):
        loaded.sample_equations(2)
    pd.testing.assert_frame_equal(loaded.sample_equations(2, table), found.sample_equations(2))


def test_each_candidate_is_a_result_of_its_own(weak):
    table, found = weak
    front = found.candidates
    assert front.complexity.is_monotonic_increasing
    assert front.weight.sum() == pytest.approx(1)
    assert np.ptp(found.choose(0).predict(table)) == 0
    with pytest.raises(InputError, match="no candidate"):
        found.choose(len(front))
