"""A seeded sweep of awkward tables. AWKWARD_CASES=500 makes it a long one."""

import os

import numpy as np
import pandas as pd
import pytest

from eqdisc import AdditiveGP
from eqdisc.errors import InputError
from eqdisc.likelihoods import FAMILIES

COLUMNS = [
    lambda rng, n: rng.normal(size=n),
    lambda rng, n: 1e9 + rng.uniform(size=n),
    lambda rng, n: 1e-9 * rng.lognormal(0, 4, n),
    lambda rng, n: rng.standard_cauchy(n),
    lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.1),
    lambda rng, n: rng.integers(0, 3, n),
    lambda rng, n: (np.arange(n) == 0).astype(float),
    lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.normal(size=n)),
    lambda rng, n: np.r_[1e30, rng.normal(size=n - 1)],
    lambda rng, n: rng.choice(list("abcdefgh"), n),
    lambda rng, n: np.ones(n),
]


def awkward(seed):
    rng = np.random.default_rng(seed)
    rows, name = rng.choice([6, 12, 50, 300, 1200]), list(FAMILIES)[seed % len(FAMILIES)]
    X = pd.DataFrame(
        {f"c{j}": COLUMNS[rng.integers(len(COLUMNS))](rng, rows) for j in range(rng.integers(1, 9))}
    )
    if rng.random() < 0.2:
        X[[f"q_{p}" for p in (1000, 850, 700, 500, 300)]] = rng.normal(size=(rows, 5)).cumsum(
            axis=1
        ) * rng.choice([1e-8, 1e4])
        X["ps"] = rng.uniform(6e4, 1.05e5, rows)
    ranks = (X.rank(pct=True).fillna(0.5).to_numpy() - 0.5).T[rng.integers(X.shape[1], size=3)]
    signal = [ranks[0], np.sign(ranks[1]), ranks[0] * np.sin(9 * ranks[2])][rng.integers(3)]
    likelihood = FAMILIES[name]
    latents = (
        rng.normal(0, 2, (len(likelihood.parameters), 1))
        + rng.choice([0, 1, 8], (len(likelihood.parameters), 1)) * signal
    )
    y = likelihood.sample(likelihood.values(latents.clip(-12, 12)), rng)
    if not likelihood.density.discrete and name != "beta":
        y = [y, y * 1e-12, y * 1e12, y.round(), np.r_[1e6 * abs(y[0]), y[1:]], np.exp(signal)][
            rng.integers(6)
        ]
    return X, y, AdditiveGP(name if rng.random() < 0.8 else "auto", int(rng.integers(1, 4)))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("AWKWARD_CASES", 33))))
def test_an_awkward_table_gives_finite_predictions_or_a_clear_error(seed):
    X, y, model = awkward(seed)
    try:
        model.fit(X, y)
    except InputError as error:
        assert "'y'" in str(error)
        return
    assert np.isfinite(model.predict(X)).all()
    assert np.isfinite(model.log_prob(X, y)).all()
    assert np.isfinite(model.sobol()[["index", "lower", "upper"]].to_numpy(float)).all()
