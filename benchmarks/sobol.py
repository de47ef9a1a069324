"""Sobol indices of the Ishigami function against their analytic values."""

import numpy as np

from eqdisc import AdditiveGP

A, B = 7.0, 0.1
_VARIANCES = {
    ("x0",): (1 + B * np.pi**4 / 5) ** 2 / 2,
    ("x1",): A**2 / 8,
    ("x0", "x2"): B**2 * np.pi**8 * (1 / 18 - 1 / 50),
}
ISHIGAMI = {inputs: variance / sum(_VARIANCES.values()) for inputs, variance in _VARIANCES.items()}


def ishigami(rows, seed, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-np.pi, np.pi, (rows, 3))
    return X, np.sin(X[:, 0]) * (1 + B * X[:, 2] ** 4) + A * np.sin(X[:, 1]) ** 2 + noise * rng.normal(
        size=rows
    )


def run(data):
    errors, covered = [], []
    for seed in range(20):
        table = AdditiveGP().fit(*ishigami(5000, seed)).sobol().query("parameter in ('mean', 'loc')")
        found = dict(zip(table.inputs, table["index"], strict=True))
        errors.append(max(abs(found.get(inputs, 0) - ISHIGAMI.get(inputs, 0)) for inputs in found | ISHIGAMI))
        covered += [row.lower <= ISHIGAMI.get(row.inputs, 0) <= row.upper for row in table.itertuples()]
    print(f"Ishigami, 5,000 rows, noise sd 1, 20 seeds: largest error of any index {max(errors):.4f}")
    print(
        f"median of each seed's largest {np.median(errors):.4f}; 95% intervals cover {np.mean(covered):.0%}"
    )
