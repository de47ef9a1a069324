import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from eqdisc.errors import InputError
from eqdisc.likelihoods import FAMILIES, family_for_target, from_json, suitable_families
from eqdisc.likelihoods.density import trigamma

SCIPY = {
    "gaussian": stats.norm,
    "log-link-gaussian": stats.norm,
    "heteroscedastic-gaussian": stats.norm,
    "student-t": lambda loc, scale, df: stats.t(df, loc, scale),
    "beta": lambda mean, precision: stats.beta(mean * precision, (1 - mean) * precision),
    "bernoulli-gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "bernoulli": stats.bernoulli,
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "poisson": stats.poisson,
    "negative-binomial": lambda mean, dispersion: stats.nbinom(1 / dispersion, 1 / (1 + dispersion * mean)),
}
every_family = pytest.mark.parametrize("name", FAMILIES)


def draw(likelihood, rows, seed=0):
    rng = np.random.default_rng(seed)
    latents = rng.uniform(-1, 1.5, (len(likelihood.parameters), rows))
    return likelihood.sample(likelihood.values(latents), rng), latents


@every_family
@settings(max_examples=5, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_density_cdf_quantile_and_moments_equal_scipys(name, seed):
    density, rng = FAMILIES[name].density, np.random.default_rng(seed)
    f = rng.uniform(0.1, 2, (len(density.parameters), 50))
    values, q = density.values(f), rng.uniform(0.001, 0.999, 50)
    reference = SCIPY[name](*values)
    y = density.quantile(q, *values)
    assert y == pytest.approx(reference.ppf(q), rel=1e-7)
    assert density.log_prob(y, *f) == pytest.approx(
        (reference.logpmf if density.discrete else reference.logpdf)(y)
    )
    assert density.cdf(y, *values) == pytest.approx(reference.cdf(y))
    assert density.mean(*values) == pytest.approx(reference.mean())
    assert density.variance(*values) == pytest.approx(reference.var())


@every_family
def test_gradient_equals_finite_differences(name):
    likelihood = FAMILIES[name]
    y, latents = draw(likelihood, 200)
    gradient, _ = likelihood.score(y, latents)
    for i, step in enumerate(1e-6 * np.eye(len(latents))[:, :, None]):
        difference = (likelihood.log_prob(y, latents + step) - likelihood.log_prob(y, latents - step)) / 2e-6
        assert gradient[i] == pytest.approx(difference, rel=1e-5, abs=1e-6)


@every_family
def test_information_is_the_variance_of_the_gradient(name):
    y, latents = draw(FAMILIES[name], 60_000)
    gradient, information = FAMILIES[name].score(y, latents)
    tolerance = 0.2 if name == "negative-binomial" else 0.06
    assert information.mean(axis=1) == pytest.approx((gradient**2).mean(axis=1), rel=tolerance)


@pytest.mark.parametrize("name", ["beta", "bernoulli-gamma"])
def test_point_masses_moments_and_cdf_match_monte_carlo(name):
    likelihood = FAMILIES[name]
    latents = np.array([-0.8, -0.4, 0.3, 1.0])[: len(likelihood.parameters), None]
    values = likelihood.values(latents)
    y = likelihood.sample(values, np.random.default_rng(0), draws=100_000)[:, 0]
    p_zero = values["p_zero"] if name == "beta" else 1 - values["p_wet"]
    assert p_zero == pytest.approx((y == 0).mean(), abs=0.005)
    assert values.get("p_one", 0) == pytest.approx((y == 1).mean(), abs=0.005)
    assert np.exp(likelihood.log_prob(np.zeros(1), latents)) == pytest.approx(p_zero)
    assert likelihood.mean(values) == pytest.approx(y.mean(), rel=0.02)
    assert likelihood.variance(values) == pytest.approx(y.var(), rel=0.04)
    for level in (-1, 0, 0.4, 1):
        assert likelihood.cdf(np.array([level]), values) == pytest.approx((y <= level).mean(), abs=0.005)


def test_beta_has_only_the_point_masses_that_the_data_has():
    likelihood = family_for_target("beta", np.array([0.2, 1.0, 0.5]))
    assert [parameter.name for parameter in likelihood.parameters] == ["p_one", "mean", "precision"]
    assert from_json(likelihood.to_json()) == likelihood
    assert likelihood.log_prob(np.zeros(1), np.zeros((3, 1))) == -np.inf


def test_a_target_outside_the_support_is_refused_with_its_first_bad_row():
    with pytest.raises(InputError, match=r"'rain' has 2 values .* -0.3, in row 2"):
        family_for_target("bernoulli-gamma", np.array([1, -0.3, 0, -2]), "rain")


@pytest.mark.parametrize(
    ("values", "first"),
    [
        ([0, 1], "bernoulli"),
        ([0, 0, 0.3, 7.5], "bernoulli-gamma"),
        ([0, 0, 0.001, 0.02], "bernoulli-gamma"),
        ([0, 0, 0.3, 1], "beta"),
        ([0.2, 1, 1], "beta"),
        ([-1.5, 0, 0, 2], "gaussian"),
    ],
)
def test_the_support_decides_which_family_comes_first(values, first):
    assert suitable_families(np.array(values, dtype=float))[0] == first


def test_trigamma_equals_scipys():
    x = np.geomspace(1e-6, 1e9, 200)
    assert trigamma(x) == pytest.approx(special.polygamma(1, x), rel=1e-8)


@every_family
def test_extreme_spreads_give_finite_quantiles_and_probabilities(name):
    likelihood, rng = FAMILIES[name], np.random.default_rng(0)
    sizes = [
        [-8, 0, 8, 150] if parameter.spread else [-30, -3, 0, 3, 30] for parameter in likelihood.parameters
    ]
    if name in ("lognormal", "negative-binomial"):
        sizes[1] = [-150, -8, 0, 3]
    values = likelihood.values([rng.choice(choices, 300).astype(float) for choices in sizes])
    y = likelihood.quantile(rng.uniform(0.01, 0.99, 300), values)
    assert np.isfinite(y).all() and np.isfinite(likelihood.cdf(y, values)).all()


@pytest.mark.parametrize("name", ["gaussian", "student-t"])
def test_a_spread_below_the_links_reach_gains_nothing_more(name):
    likelihood = FAMILIES[name]
    latents = np.array([[0, 0], [-300, -700], [0, 0]], dtype=float)[: len(likelihood.parameters)]
    at_reach, beyond = likelihood.log_prob(np.full(2, 1e-125), latents)
    assert beyond == at_reach
