import pickle

import numpy as np
import pandas as pd
import pytest

from eqdisc import AdditiveGP
from eqdisc.gp.state import from_state, to_state

FREQUENCY = 100 * np.pi
LAWS = {
    "alone": lambda X: np.sin(FREQUENCY * X.t + 1),
    "beside a trend and another input": lambda X: np.sin(FREQUENCY * X.t) + 8 * X.t**2 + 3 * X.a,
    "damped": lambda X: 2 * np.exp(-3 * X.t) * np.cos(FREQUENCY * X.t),
    "with a slower one": lambda X: np.sin(FREQUENCY * X.t) + 0.5 * np.sin(70 * X.t),
    "times another input": lambda X: (0.3 + X.a) * np.sin(FREQUENCY * X.t),
}


def table(law, rows, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(rows, 2)), columns=["a", "t"])
    return X, LAWS[law](X).to_numpy() + noise * rng.normal(size=rows)


@pytest.mark.parametrize("law", LAWS)
def test_a_wave_of_fifty_periods_is_found(law):
    model = AdditiveGP("gaussian").fit(*table(law, 300))
    new, truth = table(law, 500, seed=1, noise=0)
    assert np.std(model.predict(new) - truth) < 0.04
    main_effect = next(c for c in model.components_ if c.inputs == ("t",))
    assert max(main_effect.frequencies["t"]) == pytest.approx(FREQUENCY, abs=1.5)


def test_an_even_grid_with_an_offset_gives_the_wave_and_not_its_alias():
    seconds, between = 1.7e9 + 60 * np.arange(130.0), 1.7e9 + 60 * np.arange(0.5, 129)
    y = np.sin(seconds / 25) + 0.1 * np.random.default_rng(0).normal(size=130)
    assert AdditiveGP().fit(seconds[:, None], y).score(between[:, None], np.sin(between / 25)) > 0.99


def test_a_wave_in_a_skewed_input_is_even_in_that_inputs_own_units():
    rng = np.random.default_rng(0)
    x = rng.exponential(size=(800, 1))
    model = AdditiveGP("gaussian").fit(x, np.sin(40 * x[:, 0]) + 0.1 * rng.normal(size=800))
    assert model.components_[0].frequencies == {"x0": [pytest.approx(40, abs=0.1)]}


def test_the_sobol_index_of_a_wave_is_its_share_of_the_variance():
    model = AdditiveGP("gaussian").fit(*table("times another input", 2000))
    indices = {c.inputs: c.index for c in model.components_}
    assert indices["t",] == pytest.approx(0.8**2 / (0.8**2 + 1 / 12), abs=0.02)


def test_a_wave_predicts_the_same_when_saved_pickled_or_in_gpflow():
    X, y = table("times another input", 200)
    model = AdditiveGP("gaussian").fit(X, y)
    # Past the range too, where the function stays level.
    new = model.encode(2 * table("alone", 60, seed=1)[0] - 0.5)
    mean, variance = model.fitted_.posterior.moments(new)
    for fitted in from_state(to_state(model.fitted_)), pickle.loads(pickle.dumps(model.fitted_)):
        assert np.array(fitted.posterior.moments(new)) == pytest.approx(np.array([mean, variance]), abs=1e-9)
    theirs = np.array(model.to_gpflow().predict_f(new))
    assert theirs == pytest.approx(np.array([mean.T, variance.T]), abs=1e-6)
