"""A seeded sweep of awkward tables. AWKWARD_CASES=500 makes it a long one.

A table must be fitted, unless `causes_to_refuse` finds that its target suits no model that was asked for,
or `lacks_a_scale` that no consistent formula can give it a size in every row.
"""

import json
import os

import numpy as np
import pandas as pd
import pytest

import eqdisc
from eqdisc.errors import InputError
from eqdisc.formulas.export import LANGUAGES
from eqdisc.likelihoods import FAMILIES
from eqdisc.priors import Units
from eqdisc.report.tables import write_report

NAMES = ["lambda", "E", "I", "gamma", "T (°C)", "a-b", "温度", "mean", "c1", "$x$", "pi"]
# A log link on a mean of about zero.
ONCE_FAILED = [23, 441]
# Groups that are ±1 but for rounding, scales with zeros or poles, and a table with no input left.
ONCE_FAILED_WITH_UNITS = [31, 43, 47, 52, 54, 82, 85, 91]
# The powers of length, time and temperature.
UNITS = {
    "m": (1, 0, 0),
    "km": (1, 0, 0),
    "s": (0, 1, 0),
    "m/s": (1, -1, 0),
    "degC": (0, 0, 1),
    "1": (0, 0, 0),
}
# The families whose mean can be any number, as one on a scale with an offset must.
UNBOUNDED = ("gaussian", "heteroscedastic-gaussian", "student-t")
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
    X.columns = [NAMES[(seed + j) % len(NAMES)] if old[0] == "c" else old for j, old in enumerate(X)]
    options = {"likelihood": name if rng.random() < 0.8 else "auto", "max_order": int(rng.integers(1, 4))}
    return X.assign(y=y), options


def causes_to_refuse(y, likelihood, unit="1"):
    """Return words of each error that this target may get. With none, it must be fitted."""
    causes = []
    if y.nunique() == 1:
        causes.append("nothing to explain")
    if not 1e-110 < y.abs().max() < 1e120:
        causes.append("other units")
    if likelihood in ("gamma", "lognormal") and y.min() <= 0:
        causes.append("cannot give")
    if likelihood == "beta" and y.isin([0, 1]).all():
        causes.append("nothing to fit in between")
    if likelihood == "auto":
        # Exact zeros or ones can leave only the families that have a point mass there.
        is_fraction = y.between(0, 1).all() and y.isin([0, 1]).any()
        has_limits = is_fraction or y.min() == 0
    else:
        is_fraction = likelihood in ("beta", "bernoulli")
        has_limits = likelihood not in UNBOUNDED
    if (is_fraction and unit != "1") or (has_limits and unit == "degC"):
        causes.append("cannot describe a target in that unit")
    return causes


def lacks_a_scale(table, units):
    """Say whether the inputs can make up the target's unit, but in some row only with those that are zero."""
    names = [name for name in units if name != "y"]
    powers = np.reshape([UNITS[units[name]] for name in names], (-1, 3))
    has_size = (table[names] != 0) | np.array([units[name] == "degC" for name in names], dtype=bool)

    def can_make_up(used):
        matrix = np.vstack([np.zeros(3), powers[used]])
        return np.linalg.matrix_rank(matrix) == np.linalg.matrix_rank(np.vstack([matrix, UNITS[units["y"]]]))

    return can_make_up(slice(None)) and not all(map(can_make_up, has_size.drop_duplicates().to_numpy(bool)))


def test_few_awkward_tables_may_be_refused():
    causes = [causes_to_refuse(table.y, options["likelihood"]) for table, options in map(awkward, range(100))]
    assert causes.count([]) >= 90


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", sorted({*range(int(os.environ.get("AWKWARD_CASES", 22))), *ONCE_FAILED}))
def test_an_awkward_table_gives_finite_predictions_or_a_due_error(seed, tmp_path):
    table, options = awkward(seed)
    check(table, options, causes_to_refuse(table.y, options["likelihood"]), tmp_path, report=seed % 10 == 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "seed", sorted({*range(1, 1 + int(os.environ.get("AWKWARD_CASES", 15)) // 5), *ONCE_FAILED_WITH_UNITS})
)
def test_so_does_one_with_arbitrary_units(seed, tmp_path):
    table, options = awkward(seed)
    rng = np.random.default_rng(seed)
    units = {name: rng.choice(list(UNITS)) for name in table.select_dtypes("number")}
    causes = causes_to_refuse(table.y, options["likelihood"], units["y"])
    if lacks_a_scale(table, units):
        causes.append("no formula with that factor")
    check(table, options | {"priors": [Units(units)]}, causes, tmp_path, report=seed % 10 == 0)


def check(table, options, causes, tmp_path, report):
    try:
        found = eqdisc.discover(table, "y", engine="builtin", **options)
    except InputError as error:
        if not causes:
            raise
        assert "'y'" in str(error) and any(cause in str(error) for cause in causes)
        return
    found.save(tmp_path / "result.eqdisc")
    loaded = eqdisc.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(table), found.predict(table))
    for values in (found.predict(table), found.log_prob(table), found.sample(table, seed=0)):
        assert np.isfinite(values).all()
    assert np.isfinite(loaded.model.predict(table)).all()
    assert np.isfinite(loaded.model.log_prob(table, table.y)).all()
    assert np.isfinite(loaded.sobol[["index", "lower", "upper"]].to_numpy(float)).all()
    assert loaded.summary() == found.summary()
    assert set(loaded.equations) == set(found.parameters(table))
    assert json.dumps(loaded.to_dict())
    assert all(map(loaded.export, LANGUAGES))
    if report:
        write_report(loaded, tmp_path / "report.html")
