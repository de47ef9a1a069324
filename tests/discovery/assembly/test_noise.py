import logging

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import eqdisc
from eqdisc.errors import InputError
from eqdisc.likelihoods import FAMILIES, suitable_families


def discover(**columns):
    return eqdisc.discover(pd.DataFrame(columns), "y", engine="builtin")


@pytest.mark.parametrize("relative", [False, True])
def test_blanks_belong_to_the_calibration_curve(relative, caplog):
    x, new = np.repeat([0, 1, 2, 4, 8, 16, 32.0], 3), pd.DataFrame({"x": [0, 3.0, 30]})
    y = 0.61 * x + np.random.default_rng(0).normal(0, 0.02, 21) * (x if relative else x > 0)
    found = discover(x=x, y=y)
    with caplog.at_level(logging.WARNING):
        assert found.predict(new) == pytest.approx(0.61 * new.x, rel=0.02)
    assert not caplog.records
    assert not found.sample(new, 20, seed=0)[:, 0].any()
    assert found.likelihood == ("heteroscedastic-gaussian" if relative else "gaussian")
    assert found.model.predict(new)[1:] == pytest.approx(0.61 * new.x[1:], rel=0.04)


@pytest.mark.parametrize("seed", range(2))
def test_blanks_that_a_meter_clips_at_zero_leave_a_fraction_its_line(seed):
    x = np.repeat([0, 0, 2, 4, 8, 12, 16, 24.0], 3)
    found = discover(x=x, y=np.random.default_rng(seed).normal(0.035 * x, 0.004).clip(0).round(3))
    assert found.predict({"x": [10.0, 40.0]}) == pytest.approx([0.35, 1.4], rel=0.02)


def test_zeros_beyond_a_slanted_threshold_belong_to_the_law():
    rng = np.random.default_rng(4)
    a, b = rng.uniform(0, 5, (2, 150))
    found = discover(a=a, b=b, y=np.maximum(a - 0.7 * b, 0) * rng.normal(1, 0.02, 150))
    assert not found.equation.likelihood.atoms
    assert found.predict({"a": [1.0, 4.0], "b": [4.0, 1.0]}) == pytest.approx([0, 3.3], rel=0.01)


def test_zeros_are_a_point_mass_only_where_the_inputs_leave_them_to_chance():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame({"m": rng.integers(0, 6, 60), "v": rng.integers(-3, 4, 60)})
    y = (inputs.m * inputs.v**2 / 2.1).to_numpy()
    assert suitable_families(y, inputs)[0] == "gaussian"
    shuffled = [suitable_families(rng.permutation(y), inputs) for _ in range(50)]
    assert all(names == ["bernoulli-gamma"] for names in shuffled)


def test_a_zero_off_the_law_has_the_probability_of_its_interval():
    y, latents = np.array([0, 0, 0.01, 0.5]), np.array([[0, 0.3, 0.3, 0.3], np.log([0.2] * 4)])
    likelihood = FAMILIES["gaussian"].for_formulas(y)
    interval = np.diff(stats.norm.cdf([-0.005, 0.005], 0.3, 0.2))[0]
    expected = [1, interval, *stats.norm.pdf(y[2:], 0.3, 0.2)]
    assert np.exp(likelihood.log_prob(y, latents)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_true_counts_are_drawn_as_counts(seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, 20)
    draws = discover(x=x, y=rng.poisson(np.exp(0.8 * x - 0.3))).sample({"x": x}, 50, seed=0)
    assert (draws >= 0).all() and not (draws % 1).any()


def test_whole_numbers_that_a_law_gives_exactly_are_no_counts():
    n = np.arange(12)
    assert discover(n=n, y=5 * n**2 + 3).quantile({"n": [20]}, [0.01, 0.99]) == pytest.approx(2003)


def test_a_product_of_signed_inputs_among_many_is_a_centre_and_no_spread():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.uniform(-1, 1, (600, 14))).add_prefix("x")
    truth = x.x3 * x.x5 * x.x8 * x.x11
    assert np.abs(discover(**x, y=rng.normal(truth, 0.005)).predict(x) - truth).max() < 0.01


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_a_target_whose_square_no_float_holds_is_refused(size):
    x = np.arange(1.0, 9)
    with pytest.raises(InputError, match="other units"):
        discover(x=x, y=size * x)


def test_misfit_along_an_experiments_sweeps_does_not_pass_for_drifting_noise():
    a, x = np.repeat([1, 2, 4, 8, 16.0], 40), np.tile(np.linspace(0, 4, 40), 5)
    truth = np.log(1 + a) + 0.3 * np.interp(x * np.sqrt(a), [0, 1, 2, 3, 5, 16], [1, -1, 0.5, -0.4, 0, 0])
    found = discover(a=a, x=x, y=np.random.default_rng(0).normal(truth, 0.003))
    assert found.status == "approximation"
