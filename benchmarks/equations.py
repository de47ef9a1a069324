"""The equations of the toy problem, synthetic rainfall, pure noise and real laws, and their intervals."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

import eqdisc
from benchmarks.pysr import has_the_toys_terms, toy
from benchmarks.rainfall import ROWS, rainfall
from benchmarks.wide_laws import has_just_these_terms, holds_the_terms
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.parsing import parse

RAINFALL = ("0.2 + 2.5*x0 - 1.5*x1^2 + 1.2*x0*x2", "0.5 + 1.2*x0 + 0.8*sin(3*x3) - 0.9*x0*x4", "0.7 + 0.6*x5")


def _discover(table, target="y", **options):
    return eqdisc.discover(table, target, engine="builtin", **options)


def _uniform(rng, rows, inputs):
    return pd.DataFrame(rng.uniform(-1, 1, (rows, inputs))).add_prefix("x")


def toy_problem(seeds=10):
    hits = sum(has_the_toys_terms(_discover(toy(seed)).mean) for seed in range(seeds))
    print(f"Toy problem: its three terms, with constants within 2%, in {hits} of {seeds}")


def synthetic_rainfall(seeds=10):
    hits, whole, fit = 0, [], []
    for seed in range(seeds):
        data = rainfall(ROWS, seed=seed)
        start = time.process_time()
        found = _discover(data.X.assign(y=data.y), validation=None)
        whole.append(time.process_time() - start)
        eqdisc.AdditiveGP().fit(data.X, data.y)
        fit.append(time.process_time() - start - whole[-1])
        pairs = zip(found.equation.latents, RAINFALL, strict=True)
        hits += all(has_just_these_terms(tree, parse(law, list(data.X)), data.X) for tree, law in pairs)
    rest = np.median(np.subtract(whole, fit))
    print(f"Synthetic rainfall: just the true terms in {hits} of {seeds}")
    print(f"  CPU: the GP {np.median(fit):.1f} s, distilling and refitting {rest:.1f} s")


def pure_noise(seeds=20):
    hits = 0
    for rng in map(np.random.default_rng, range(seeds)):
        hits += not _discover(_uniform(rng, 2000, 100).assign(y=rng.normal(size=2000))).equation.inputs
    print(f"Pure noise, 2,000 rows of 100 inputs: a constant in {hits} of {seeds}")


def intervals(seeds=40):
    """Score the intervals of the constants that stay fitted, in the runs that find the true form."""
    covered, snapped, runs = [], 0, 0
    for rng in map(np.random.default_rng, range(seeds)):
        table, truth = (
            _uniform(rng, 2000, 4),
            rng.uniform([0.3, 1.1, 0.6, 2.5, -1.9], [0.45, 1.9, 0.9, 4.5, -1.1]),
        )
        law = parse("{} + {}*x0 + {}*sin({}*x1) + {}*x2*x3".format(*truth), list(table))
        noisy = evaluate(law, {name: table[name].to_numpy() for name in table}) + rng.normal(0, 0.3, 2000)
        found = _discover(table.assign(y=noisy), likelihood="gaussian")
        if has_just_these_terms(found.equation.mean, law, table):
            runs += 1
            fitted = found.constants
            snapped += len(truth) + 1 - len(fitted)
            nearest = np.abs(np.subtract.outer(fitted.value.to_numpy(), [*truth, 0.3])).min(axis=1)
            covered += list(nearest < 1.96 * fitted.standard_error)
    print(
        f"Intervals: the true form in {runs} of {seeds}; 95% intervals cover {np.mean(covered):.1%}", end=" "
    )
    print(f"of {len(covered)} constants, and {snapped} more were snapped")


def shape_and_rate(seeds=5):
    hits = 0
    for rng in map(np.random.default_rng, range(seeds)):
        table, (a, b, c, d, e) = (
            _uniform(rng, 20_000, 5),
            rng.uniform([0.6, 2, -0.4, 2, 1], [1.5, 4, 0.4, 3, 1.6]),
        )
        amounts = rng.gamma(a + b * (table.x0 - c) ** 2, 1 / (d + e * table.x1))
        values = _discover(table.assign(y=(rng.random(20_000) < 0.7) * amounts)).equation.values
        shape, rate = parse(f"{a} + {b}*(x0 - {c})^2", list(table)), parse(f"{d} + {e}*x1", list(table))
        pairs = ((values["shape"], shape), (values["wet_mean"], shape / rate))
        hits += all(holds_the_terms(tree, law, table) for tree, law in pairs)
    print(f"Bernoulli-gamma with shape a + b(x − c)² and a linear rate: that form in {hits} of {seeds}")


def real_laws(folder):
    for name, target in (("kepler_1618", "P"), ("exoplanets", "period"), ("leavitt", "M")):
        found = _discover(folder / f"{name}.csv", target)
        print(f"{name}: {target} ~ {found.likelihood}; {found.candidates.equation[found.chosen]}")
    print(found.candidates[["equation", "weight"]].to_string())
    nuclei = pd.read_csv(folder / "nuclear_binding_ame2020.csv")
    found = _discover(nuclei, "B", exclude=["B_per_A", "element"])
    error = np.sqrt(np.mean((found.predict(nuclei) - nuclei.B) ** 2))
    print(
        f"Nuclear binding: RMSE {error:.2f} MeV with {len(found.constants)} constants; {found.equation.mean}"
    )


def certified_constants(folder):
    digits = []
    for problem in pd.read_csv(folder / "index.csv").itertuples():
        found = eqdisc.fit_formula(problem.formula, folder / f"{problem.name}.csv", "y")
        certified = pd.Series(dict(pair.split("=") for pair in problem.certified.split(";"))).astype(float)
        digits.append(-np.log10((found.constants.set_index("name").value / certified - 1).abs().max()))
    print(f"NIST: four digits on {sum(np.array(digits) >= 4)} of {len(digits)}; at least {min(digits):.1f}")


def run(data: Path | None) -> None:
    for study in (toy_problem, synthetic_rainfall, pure_noise, intervals, shape_and_rate):
        study()
    if data is not None:
        real_laws(data / "laws")
        certified_constants(data / "laws" / "nist")
