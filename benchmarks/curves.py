"""The GP alone on small tables of smooth laws, on pure noise, and on fast waves."""

from pathlib import Path

import numpy as np

from eqdisc import AdditiveGP

# Each law with its number of inputs, which are uniform on [0, 1].
LAWS = [
    (1, lambda a: a),
    (1, lambda a: np.exp(4 * a)),
    (1, lambda a: a / (0.15 + a)),
    (1, lambda a: np.sin(6 * a)),
    (1, lambda a: np.exp(-(((a - 0.5) / 0.2) ** 2))),
    (2, lambda a, b: a + b),
    (2, lambda a, b: (a + 0.3) * (b + 0.3)),
    (2, lambda a, b: np.sin(3 * a) + b**2),
    (2, lambda a, b: np.exp(2 * a) / (1 + b)),
    (3, lambda a, b, c: a + b - c),
    (3, lambda a, b, c: a**2 + 0.7 * b + np.sqrt(c)),
    (3, lambda a, b, c: (1 + a) * (1 + b) / (1 + c)),
]
WAVES = {
    "alone": lambda phase, t, a: np.sin(phase + 1),
    "beside a trend and another input": lambda phase, t, a: np.sin(phase) + 8 * t**2 + 3 * a,
    "damped": lambda phase, t, a: 2 * np.exp(-3 * t) * np.cos(phase),
    "with a slower wave": lambda phase, t, a: np.sin(phase) + 0.6 * np.sin(0.37 * phase),
    "times another input": lambda phase, t, a: (0.3 + a) * np.sin(phase),
}


def small_tables(rows: int, rng: np.random.Generator) -> None:
    scores = []
    for inputs, law in LAWS:
        for share in 0.03, 0.03, 0.15, 0.15:
            x, new = rng.random((rows, inputs)), rng.random((300, inputs))
            truth = law(*new.T)
            noise = share * truth.std()
            model = AdditiveGP().fit(x, law(*x.T) + noise * rng.normal(size=rows))
            lower, upper = np.quantile(model.sample(new, 400, seed=0), [0.025, 0.975], axis=0)
            y = truth + noise * rng.normal(size=300)
            error = np.sqrt(np.mean((model.predict(new) - truth) ** 2)) / truth.std()
            scores.append((len(model.inputs_) == inputs, error, np.mean((lower < y) & (y < upper))))
    found, error, coverage = np.mean(scores, axis=0)
    tables = [(rng.random((rows, 1 + i % 3)), rng.normal(size=rows)) for i in range(150)]
    false = np.mean([bool(AdditiveGP().fit(x, y).components_) for x, y in tables])
    print(
        f"{rows} rows: all inputs {found:.0%}, RMSE {error:.2f}, coverage {coverage:.0%}, false {false:.0%}"
    )


def waves(name: str, rng: np.random.Generator) -> None:
    errors = []
    for periods, rows in (12, 100), (50, 150), (50, 500):
        x, new = rng.random((rows, 2)), rng.random((500, 2))
        y, truth = (WAVES[name](2 * np.pi * periods * table[:, 0], *table.T) for table in (x, new))
        model = AdditiveGP().fit(x, y + 0.1 * rng.normal(size=rows))
        errors.append(np.sqrt(np.mean((model.predict(new) - truth) ** 2)))
    print(f"Wave {name}: RMSE", *(f"{error:.3f}" for error in errors))


def run(data: Path | None) -> None:
    rng = np.random.default_rng(1)
    for rows in 8, 12, 18, 25:
        small_tables(rows, rng)
    for name in WAVES:
        waves(name, rng)
