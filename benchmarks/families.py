"""How often likelihood="auto" picks the family that made the data, and how well its intervals cover."""

import numpy as np

from eqdisc import AdditiveGP
from eqdisc.likelihoods import FAMILIES

ROWS, SEEDS = 2000, 10


def random_case(name, rng, rows):
    """A random centre in three of five inputs, and a random level of noise. Return X, y and the latents."""
    x = rng.uniform(-1, 1, (5, rows))
    a, b, c, wave = rng.uniform(0.4, 1, 4)
    centre = a * x[0] + b * np.sin(4 * wave * x[1]) + c * x[2] ** 2 + rng.uniform(0, 1)
    level = np.full_like(centre, rng.uniform(-1.2, -0.3))
    latents = {
        "heteroscedastic-gaussian": [centre, level + 0.6 * x[3]],
        "student-t": [centre, level, np.full_like(centre, rng.uniform(0.5, 1.4))],
        "gamma": [centre, -2 * level],
        "beta": [level - 1, level - 1, centre - 0.5, 1 - level],
        "bernoulli-gamma": [2 * x[3], centre, -level],
    }.get(name, [centre, level])
    family = FAMILIES[name]
    return x.T, family.sample(family.values(latents), rng), np.array(latents[: len(family.parameters)])


def run(data):
    print(
        f"{ROWS:,} rows, {SEEDS} seeds a family; coverage of 90% intervals on new rows, by the randomised PIT"
    )
    right = []
    for name in FAMILIES:
        picks, coverage = [], []
        for seed in range(SEEDS):
            rng = np.random.default_rng(seed)
            X, y, _ = random_case(name, rng, 2 * ROWS)
            model = AdditiveGP().fit(X[:ROWS], y[:ROWS])
            draws, new = model.sample(X[ROWS:], draws=50, seed=seed + 1), y[ROWS:]
            pit = ((draws < new).sum(axis=0) + rng.random(ROWS) * (1 + (draws == new).sum(axis=0))) / (
                len(draws) + 1
            )
            picks.append(model.likelihood_.name)
            coverage.append(np.mean(np.abs(pit - 0.5) < 0.45))
        right += [pick == name for pick in picks]
        wrong = sorted(set(picks) - {name})
        print(f"{name:25} picked {picks.count(name)} times, covers {np.mean(coverage):.1%}", *wrong, sep="; ")
    print(f"The right family in {np.mean(right):.0%} of {len(right)} cases")
