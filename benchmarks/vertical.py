"""Recovery of vertical weights, and of the equation, from synthetic profiles with correlated levels."""

import numpy as np
import pandas as pd
from scipy.integrate import trapezoid

import eqdisc

PRESSURES = np.array([*range(100, 900, 50), *range(900, 1001, 25)], dtype=float)


def _layer(centre, width):
    return np.exp(-(((PRESSURES - centre) / width) ** 2) / 2)


WEIGHTS = {
    "gaussian": _layer(700, 100),
    "slab": ((PRESSURES > 425) & (PRESSURES < 775)).astype(float),
    "difference": _layer(850, 70) - _layer(300, 70),
    "smooth": np.sin(PRESSURES / 90) + 0.4,
}


def sounding(name, rows, rng):
    """Levels whose correlation falls by a factor e over 200 hPa."""
    covariance = np.exp(-np.abs(np.subtract.outer(PRESSURES, PRESSURES)) / 200)
    values = 50 + 10 * rng.multivariate_normal(np.zeros(len(PRESSURES)), covariance, rows)
    return pd.DataFrame(values, columns=[f"{name}_{pressure:.0f}" for pressure in PRESSURES])


def integral(table, weight):
    """∫ w x dp, standardised."""
    values = trapezoid(table.to_numpy() * weight, PRESSURES)
    return (values - values.mean()) / values.std()


def run(data):
    print("y = z(rh) + 0.5 z(omega)² + noise of sd 0.4; 5,000 rows; a third profile is idle")
    for seed, (form, weight) in enumerate(WEIGHTS.items()):
        rng, true = np.random.default_rng(seed), {"rh": weight, "omega": _layer(500, 120)}
        tables = {name: sounding(name, 5000, rng) for name in ("rh", "omega", "u")}
        y = integral(tables["rh"], weight) + 0.5 * integral(tables["omega"], true["omega"]) ** 2
        table = pd.concat(tables.values(), axis=1).assign(y=y + 0.4 * rng.normal(size=len(y)))
        found = eqdisc.discover(table, "y", engine="builtin")
        print(f"rh under a {form} weight: mean = {found.texts['mean']}")
        for name in found.features:
            learned = found.schema[name].vertical
            likeness = np.corrcoef(learned.weight(PRESSURES), true.get(learned.profile.name, PRESSURES))[0, 1]
            print(f"  {name}: {learned.form}, correlation with the true weight {abs(likeness):.3f}")
