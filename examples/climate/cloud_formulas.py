"""Two classic formulas for cloud cover, with constants tuned by least squares.

Arrays have the shape (rows, levels), from the top down. Humidity is a fraction, and pressure is in Pa.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares


@dataclass(frozen=True)
class Air:
    humidity: np.ndarray
    temperature: np.ndarray
    condensate: np.ndarray
    pressure: np.ndarray
    surface_pressure: np.ndarray

    @classmethod
    def of_columns(cls, table):
        """Take the profiles rh (in %), t and qc, and the surface pressure ps, from a table."""
        levels = sorted(int(name[3:]) for name in table.filter(regex=r"^rh_\d+$"))
        rh, t, qc = (table[[f"{name}_{p}" for p in levels]].to_numpy() for name in ("rh", "t", "qc"))
        return cls(rh / 100, t, qc, 100.0 * np.array(levels), table[["ps"]].to_numpy())


def sundqvist(air, at_surface=0.9, aloft=0.7, steepness=2.0, saturated=1.0):
    """1 − √((RH_sat − RH) / (RH_sat − RH₀)), where the critical humidity RH₀ changes with height."""
    blend = np.exp(1 - np.maximum(air.surface_pressure / air.pressure, 1) ** min(steepness, 50))
    critical = aloft + (at_surface - aloft) * blend
    return 1 - np.sqrt(np.clip((saturated - air.humidity) / np.maximum(saturated - critical, 1e-6), 0, 1))


def teixeira(air, log_ratio=1.0, saturated=1.0):
    """Detrainment D against erosion K: 2 / (1 + √(1 + 4 K q_sat (RH_sat − RH) / (D q_c)))."""
    celsius = air.temperature - 273.15
    q_sat = 0.622 * 611.2 * np.exp(17.67 * celsius / (celsius + 243.5)) / air.pressure
    deficit = q_sat * np.maximum(saturated - air.humidity, 1e-9)
    return 2 / (1 + np.sqrt(1 + 4 * deficit / (np.exp(log_ratio) * np.maximum(air.condensate, 1e-30))))


def total_cover(air, layers):
    """The cover of a whole column, if adjacent layers overlap fully and separate ones at random."""
    layers = np.where(air.pressure <= air.surface_pressure, np.minimum(layers, 1 - 1e-9), 0)
    above = np.pad(layers[:, :-1], ((0, 0), (1, 0)))
    return 1 - np.prod((1 - np.maximum(layers, above)) / (1 - above), axis=1)


# Each formula with its starting constants: as it is usually written, and with RH_sat tuned too.
FORMULAS = {
    "Sundqvist": (sundqvist, [0.9, 0.7, 2.0]),
    "Sundqvist, free RH_sat": (sundqvist, [0.9, 0.7, 2.0, 1.05]),
    "Teixeira": (teixeira, [1.0]),
    "Teixeira, free RH_sat": (teixeira, [1.0, 1.05]),
}


def tuned_errors(train, observed, test, truth, weights=None):
    """Tune each formula on `train`, and return its root mean square error on `test`."""
    errors = {}
    for name, (formula, start) in FORMULAS.items():

        def misfit(constants, air=train, cover=observed, formula=formula):
            return total_cover(air, formula(air, *constants)) - cover

        fits = [least_squares(misfit, scale * np.array(start), max_nfev=60) for scale in (1, 0.8, 1.2)]
        best = min(fits, key=lambda fit: fit.cost).x
        errors[name] = np.sqrt(np.average(misfit(best, test, truth) ** 2, weights=weights))
    return errors
