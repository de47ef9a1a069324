from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

from benchmarks.rainfall import rainfall
from eqdisc import AdditiveGP, storage
from eqdisc.errors import InputError
from eqdisc.likelihoods import FAMILIES


def found(model):
    return {(c.parameter, *c.inputs) for c in model.components_}


def curve(rows, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=list("abc"))
    truth = (np.sin(3 * X.a) + X.a * X.b).to_numpy()
    return X, truth + noise * rng.normal(size=rows), truth


@pytest.mark.parametrize("inputs", [11, 110])
def test_rainfall_gives_the_true_components_and_nearly_the_true_score(inputs):
    train, test = rainfall(20_000, inputs, seed=0), rainfall(20_000, inputs, seed=1)
    model = AdditiveGP().fit(train.X, train.y)
    assert model.likelihood_.name == "bernoulli-gamma"
    assert found(model) == train.components
    assert -model.log_prob(test.X, test.y).mean() < test.nll + 0.002


def test_a_gaussian_fit_equals_the_exact_gp_with_its_kernel():
    X, y, _ = curve(150)
    model = AdditiveGP("gaussian").fit(X, y)
    kernel, new = model.to_gpflow().kernel.kernels[0], curve(40, seed=1)[0]
    log_sd, variance = (moment[0, 1] for moment in model.predict_f(X))
    gram = kernel(X.to_numpy()).numpy() + np.exp(2 * log_sd - 2 * variance) * np.eye(len(y))
    cross = kernel(new.to_numpy(), X.to_numpy()).numpy()
    mean = y.mean() + cross @ np.linalg.solve(gram, y - y.mean())
    sd = np.sqrt(np.diag(kernel(new.to_numpy()).numpy() - cross @ np.linalg.solve(gram, cross.T)))
    ours, our_variance = (moment[:, 0] for moment in model.predict_f(new))
    assert (np.abs(ours - mean) < 0.2 * sd).all()
    assert np.sqrt(our_variance) == pytest.approx(sd, rel=0.1)


def test_lengthscales_follow_the_data_from_a_line_to_a_narrow_peak():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 2))
    truth = X[:, 0] + X[:, 1] + 0.5 * np.exp(-((X[:, 1] / 0.1) ** 2))
    model = AdditiveGP("gaussian").fit(X, truth + 0.1 * rng.normal(size=2000))
    freedom = {c.inputs: c.degrees_of_freedom for c in model.components_}
    assert freedom["x0",] < 2.5 and freedom["x1",] > 15
    assert np.std(model.predict(X) - truth) < 0.02


def test_data_without_noise_is_fitted_to_four_digits():
    X, y, _ = curve(500, noise=0)
    new, _, truth = curve(500, seed=1)
    assert np.std(AdditiveGP("gaussian").fit(X, y).predict(new) - truth) < 2e-4


def test_pure_noise_among_a_hundred_inputs_gives_no_component():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        assert not AdditiveGP("gaussian").fit(rng.normal(size=(500, 100)), rng.normal(size=500)).components_


def test_a_triple_interaction_is_found_with_no_main_effect():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 12))
    y = X[:, 2] * X[:, 5] * X[:, 9] + 0.2 * rng.normal(size=3000)
    assert found(AdditiveGP("gaussian", max_order=3).fit(X, y)) == {("mean", "x2", "x5", "x9")}


def test_categories_get_their_own_effects_and_an_unseen_one_the_average():
    rng, effects = np.random.default_rng(0), {"ice": -1.0, "land": 0.0, "sea": 2.0}
    X = pd.DataFrame({"surface": rng.choice(list(effects), 900)})
    y = X.surface.map(effects) + 0.1 * rng.normal(size=900)
    model = AdditiveGP("gaussian").fit(X, y)
    mean, variance = model.predict_f(pd.DataFrame({"surface": [*effects, "moon"]}))
    assert mean[:, 0] == pytest.approx([*effects.values(), y.mean()], abs=0.03)
    assert variance[3, 0] > 100 * variance[:3, 0].max()


def test_order_of_rows_and_columns_and_the_units_do_not_matter():
    X, y, _ = curve(600)
    order = np.random.default_rng(0).permutation(600)
    other = X.assign(a=X.a * 1e-6 + 3)[["c", "a", "b"]]
    moved = AdditiveGP().fit(other.iloc[order], y[order] * 1e5).predict(other) / 1e5
    assert moved == pytest.approx(AdditiveGP().fit(X, y).predict(X), abs=1e-3)


def test_weights_are_relative_and_pull_the_fit_their_way():
    X, y, truth = curve(800)
    heavy = np.arange(800) % 2 == 0
    model = AdditiveGP("gaussian").fit(X, y + heavy, sample_weight=np.where(heavy, 3e6, 1e6))
    assert np.mean(model.predict(X) - truth) == pytest.approx(0.75, abs=0.03)


def test_refit_on_more_rows_keeps_the_components_and_narrows_the_bands():
    X, y, _ = curve(2000)
    model = AdditiveGP("gaussian").fit(X[:500], y[:500])
    components, before = found(model), model.predict_f(X)[1][:, 0].mean()
    assert found(model.refit(X, y)) == components
    assert model.predict_f(X)[1][:, 0].mean() < before / 2


@pytest.mark.parametrize(
    "name",
    [
        "gaussian",
        "heteroscedastic-gaussian",
        "student-t",
        "gamma",
        "lognormal",
        "beta",
        "poisson",
        "negative-binomial",
    ],
)
def test_auto_picks_the_family_that_made_the_data_and_its_intervals_cover(name):
    rng, family = np.random.default_rng(0), replace(FAMILIES[name], atoms=())
    X = rng.uniform(-1, 1, (6000, 2))
    spread = {"heteroscedastic-gaussian": X[:, 1] - 1, "beta": 1.5, "gamma": 1.0}.get(name, -0.5) + 0 * X[
        :, 1
    ]
    y = family.sample(family.values([np.sin(2 * X[:, 0]) + 0.5, spread, np.full(6000, 0.7)]), rng)
    model = AdditiveGP().fit(X[:2000], y[:2000])
    assert model.likelihood_.name == name == model.comparison().query("chosen").likelihood.item()
    draws = model.sample(X[2000:], draws=100, seed=1)
    pit = ((draws < y[2000:]).sum(axis=0) + rng.random(4000) * (1 + (draws == y[2000:]).sum(axis=0))) / 101
    assert 0.88 < np.mean((pit > 0.05) & (pit < 0.95)) < 0.92


def test_a_saved_model_gives_the_same_predictions_bands_and_tables(tmp_path):
    X, y, _ = curve(400)
    X = X.assign(b=X.a + 0.3 * X.b, kind=np.where(X.c > 0, "p", "q"))
    model = AdditiveGP(max_order=np.int64(2)).fit(X, y + (X.c > 0))
    storage.write(tmp_path / "gp", "gp", model.to_state())
    loaded = AdditiveGP.from_state(storage.read(tmp_path / "gp")[1])
    assert loaded.log_prob(X, y) == pytest.approx(model.log_prob(X, y), rel=1e-9)
    for table in "sobol", "comparison", "stand_ins":
        pd.testing.assert_frame_equal(getattr(loaded, table)(), getattr(model, table)())
    for ours, theirs in zip(model.components_, loaded.components_, strict=True):
        assert np.array(ours.on_grid(7)[1:]) == pytest.approx(np.array(theirs.on_grid(7)[1:]))


def test_it_works_with_scikit_learn():
    X, y, _ = curve(300)
    assert cross_val_score(clone(AdditiveGP("gaussian")), X, y, cv=2).min() > 0.9
    with pytest.raises(NotFittedError):
        AdditiveGP().predict(X)


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({}, lambda X, y: (X[:4], y[:4]), "too few rows"),
        ({}, lambda X, y: (X, y[1:]), "one value a row"),
        ({}, lambda X, y: (X, 0 * y), "in every row"),
        ({}, lambda X, y: (X, np.r_[np.nan, y[1:]]), "missing or infinite .* in 1 rows"),
        ({"likelihood": "gamma"}, lambda X, y: (X, y), "needs values > 0"),
        ({"likelihood": "normal"}, lambda X, y: (X, y), "one of: gaussian"),
        ({"max_order": 0}, lambda X, y: (X, y), "from 1 to 10"),
        ({"resolution": -1}, lambda X, y: (X, y), "was rounded"),
        ({"profiles": ["rh"]}, lambda X, y: (X, y), "no profile 'rh'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(settings, change, message):
    with pytest.raises(InputError, match=message):
        AdditiveGP(**settings).fit(*change(*curve(50)[:2]))


def test_a_row_that_is_extreme_in_every_input_is_not_predicted_far_beyond_all_that_was_seen():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 5))
    model = AdditiveGP("gamma").fit(X, rng.gamma(5, np.exp(0.7 * X.sum(axis=1)) / 5))
    corner = X.max(axis=0, keepdims=True)
    assert np.exp(model.predict_f(corner)[0][0, 0]) > 50 * model.predict(X).max()
    assert model.predict(corner) == pytest.approx(2 * model.predict(X).max(), rel=0.02)
