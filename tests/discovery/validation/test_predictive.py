import numpy as np
import pandas as pd
import pytest
from scipy import stats

import eqdisc
from eqdisc.likelihoods import FAMILIES
from eqdisc.likelihoods.mixture import Mixture, ParameterDraws

NEW = pd.DataFrame({"x": [1.0, 5.0, 20.0]})


def line(rows, seed=0):
    x = np.linspace(1, 10, rows)
    return pd.DataFrame({"x": x, "y": np.random.default_rng(seed).normal(20 + 2 * x, 1.5)})


def textbook_interval(x, y, new, q):
    fit, rows = stats.linregress(x, y), len(x)
    sd = np.sqrt(np.sum((y - fit.intercept - fit.slope * x) ** 2) / (rows - 2))
    leverage = 1 / rows + (new - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    return fit.intercept + fit.slope * new, stats.t.ppf(q, rows - 2) * sd * np.sqrt(1 + leverage)


@pytest.mark.parametrize("rows", [6, 12, 60])
def test_a_lines_interval_is_the_textbooks_prediction_interval(rows):
    table = line(rows)
    centre, half = textbook_interval(table.x, table.y, NEW.x, 0.95)
    low, high = eqdisc.fit_formula("a + b*x", table, "y").quantile(NEW, [0.05, 0.95])
    assert (high - low) / 2 == pytest.approx(half.to_numpy(), rel=0.04)
    assert np.abs((high + low) / 2 - centre).max() < 0.05 * half.max()


def test_a_power_laws_interval_is_that_of_a_line_in_logarithms():
    table = line(8).assign(y=lambda t: 3 * t.x**1.5 * np.exp(np.random.default_rng(1).normal(0, 0.1, 8)))
    _, half = textbook_interval(np.log(table.x), np.log(table.y), np.log(NEW.x), 0.95)
    for family in "lognormal", "gamma":
        low, high = np.log(eqdisc.fit_formula("a*x^b", table, "y", family).quantile(NEW, [0.05, 0.95]))
        assert (high - low) / 2 == pytest.approx(half.to_numpy(), rel=0.06)


def test_samples_scores_and_saved_results_agree_with_the_quantiles(tmp_path):
    found = eqdisc.fit_formula("a + b*x", line(7), "y")
    bounds, draws = found.quantile(NEW, [0.05, 0.95]), found.sample(NEW, 20_000, seed=0)
    assert ((draws > bounds[0]) & (draws < bounds[1])).mean(axis=0) == pytest.approx(0.9, abs=0.01)
    drawn = pd.DataFrame({"x": np.tile(NEW.x, 1000), "y": draws[:1000].ravel()})
    assert found.score(drawn).figures["equation"]["coverage of 90% interval"] == pytest.approx(0.9, abs=0.02)
    found.save(tmp_path / "line.eqd")
    assert eqdisc.load(tmp_path / "line.eqd").predictions(NEW, [0.95])["quantile_0.95"].tolist() == list(
        bounds[1]
    )


@pytest.mark.parametrize("names", [("poisson", "negative-binomial"), ("bernoulli-gamma",), ("beta",)])
def test_a_mixtures_quantiles_are_those_of_its_samples(names):
    rng = np.random.default_rng(0)
    families = [FAMILIES[name] for name in names]
    mixture = Mixture(
        [ParameterDraws(f, f.values(rng.normal(0, 1, (len(f.parameters), 8, 5))), 1.0) for f in families]
    )
    draws = mixture.sample(rng, (40_000, 5))
    for q in 0.1, 0.5, 0.9:
        quantiles = mixture.quantile(q)
        assert ((draws < quantiles).mean(axis=0) < q + 0.01).all()
        assert ((draws <= quantiles).mean(axis=0) > q - 0.01).all()
