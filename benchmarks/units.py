"""How many more of the Feynman equations come back when the columns' units are given.

The units are model-labelled, from what each symbol means in the equation's chapter.
"""

import logging
from pathlib import Path

import numpy as np

from benchmarks import feynman
from benchmarks.prior_cases import Case
from benchmarks.recovery import attempt, measure, summarise
from eqdisc.priors import Units

# What a symbol usually stands for.
USUAL = {
    "kg": "m m1 m2 m_0",
    "m": "x x1 x2 x3 y1 y2 y3 z z1 z2 r r1 r2 d d1 d2 lambd",
    "s": "t",
    "m/s": "v u w c",
    "1/s": "omega omega_0",
    "C": "q q1 q2",
    "F/m": "epsilon",
    "V/m": "Ef",
    "T": "B Bx By Bz",
    "J/T": "mom",
    "J*s": "h Jz",
    "J/K": "kb",
    "K": "T",
    "Pa": "pr Y",
    "J": "E_n U",
    "C*m": "p_d",
    "m^-3": "n_0 n_rho",
    "m/s^2": "g",
    "m^3/(kg*s^2)": "G",
    "F": "C",
    "m^3": "V",
    "m^2": "A",
    "V": "Volt",
    "s/kg": "mu_drift",
    "kg/m^3": "rho",
    "C/m^3": "rho_c_0",
    "W": "Pwr",
    "1/m": "k",
    "1": "theta theta1 theta2 sigma n gamma alpha chi g_",
}
# The unit of each equation's left side.
TARGETS = {
    "1": "I.6.2a I.6.2b I.30.5 II.11.28 III.8.54",
    "N": "I.9.18 I.12.2 I.12.5",
    "m^2": "I.11.19",
    "J": "I.13.4 I.14.3 I.34.27 I.39.11 II.15.4 II.34.29b II.37.1 III.4.33 III.10.19 III.15.12 III.19.51",
    "m": "I.15.3x I.18.4 I.27.6 I.29.16 I.38.12 I.50.26 II.11.3",
    "kg*m/s": "I.15.1",
    "J*s": "I.18.14",
    "V": "I.25.13 II.6.11 II.21.32",
    "W": "I.32.17",
    "1/s": "I.34.1 II.34.11",
    "m^-3": "I.40.1",
    "m/s": "I.43.16 I.47.23 III.13.18",
    "W/(m*K)": "I.43.43",
    "W/m^2": "II.3.24 II.27.16",
    "V/m": "II.6.15b",
    "J/m^3": "II.8.31",
    "C/m^2": "II.11.20",
    "C/m^3": "II.13.23",
    "A": "II.34.2a",
    "A/m": "II.35.21",
    "Pa": "II.38.14",
    "1/m": "III.15.27",
}
EXCEPTIONS = {"II.11.28": {"n": "m^-3", "alpha": "m^3"}}
# The drag on a sphere, with Schiller and Naumann's coefficient, from few rows.
DRAG = Case(
    [Units({"rho": "kg/m^3", "v": "m/s", "d": "m", "mu": "Pa*s", "y": "N"})],
    lambda rho, v, d, mu: 3 * np.pi * mu * v * d * (1 + 0.15 * (rho * v * d / mu) ** 0.687),
    {"rho": (500, 1500), "v": (0.1, 0.5), "d": (0.02, 0.1), "mu": (0.2, 1)},
    20,
    0.005,
)


def units_of(name: str, columns: list[str]) -> Units:
    usual, targets = (
        {key: unit for unit, keys in table.items() for key in keys.split()} for table in (USUAL, TARGETS)
    )
    return Units({one: usual[one] for one in columns} | EXCEPTIONS.get(name, {}) | {"y": targets[name]})


def run(data: Path | None) -> None:
    logging.disable(logging.WARNING)
    errors = np.median([DRAG.errors(seed) for seed in range(20)], axis=0)
    print(
        "Drag, median RMSE without and with units: GP {:.2g}, {:.2g}; equation {:.2g}, {:.2g}".format(*errors)
    )
    if data is None:
        print("The Feynman equations need --data, a folder with laws/feynman.csv.")
        return
    for seed in range(2):
        cases = feynman.cases(data, 0.1, seed)
        measure(f"Without units, seed {seed}", cases)
        outcomes = [attempt(case, priors=[units_of(case.name, list(case.columns))]) for case in cases]
        summarise(f"With units, seed {seed}", outcomes)
