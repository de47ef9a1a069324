"""Heavy-tailed noise, for data with outliers."""

from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.likelihoods.density import Density, Parameter, trigamma, typical_deviation
from eqdisc.likelihoods.links import ARRAYS, IDENTITY, LOG, LOG_ABOVE_ONE, Ops

_START_DF = 5.0
# Beyond this the noise is normal for any purpose, and differences of gamma functions lose their digits.
_MAX_DF = 1e6
# Above this the information of df is taken from its asymptote, for the same reason.
_LARGE_DF = 100.0


class StudentT(Density):
    """(y − loc) / scale ~ t(df), with one df for all rows, above 1 so that the mean exists."""

    parameters = (
        Parameter("loc", IDENTITY),
        Parameter("scale", LOG, spread=True, sd_exponent=1),
        Parameter("df", LOG_ABOVE_ONE, constant=True, spread=True),
    )

    def scales(self, y: Array) -> tuple[float, ...]:
        lower, upper = np.quantile(y, special.ndtr([-1, 1]))
        return (upper - lower) / 2 or typical_deviation(y), 1.0, 1.0

    def start(self, y: Array) -> tuple[float, ...]:
        return float(np.median(y)), np.log(self.scales(y)[0]), np.log(_START_DF - 1)

    def _capped_values(self, f: tuple[Array, ...]) -> tuple[Array, Array, Array]:
        loc, scale, df = self.values(f)
        return loc, scale, np.minimum(df, _MAX_DF)

    def log_prob(self, y: Array, *f: Array) -> Array:
        loc, scale, df = self._capped_values(f)
        normaliser = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - 0.5 * np.log(np.pi * df)
        return normaliser - np.log(scale) - (df + 1) / 2 * np.log1p(((y - loc) / scale) ** 2 / df)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        loc, scale, df = self._capped_values(f)
        z = (y - loc) / scale
        influence = (df + 1) * z / (df + z * z)
        d_scale = influence * z - 1
        d_df = special.digamma((df + 1) / 2) - special.digamma(df / 2) - np.log1p(z * z / df) + d_scale / df
        return influence / scale, d_scale, d_df * ((df - 1) / 2)

    def information(self, *f: Array) -> tuple[Array, ...]:
        _, scale, df = self._capped_values(f)
        exact = (trigamma(df / 2) - trigamma((df + 1) / 2)) / 4 - (df + 5) / (2 * df * (df + 1) * (df + 3))
        df_information = np.where(df < _LARGE_DF, exact, 3.5 / (df + 1) ** 4)
        return (df + 1) / ((df + 3) * scale**2), 2 * df / (df + 3), df_information * (df - 1) ** 2

    def variance(self, *values: Any, ops: Ops = ARRAYS) -> Any:
        _, scale, df = values
        # The divisor is max(df − 2, 0), in arithmetic that tensors share.
        return scale**2 * df / ((df - 2 + abs(df - 2)) / 2)

    def cdf(self, y: Array, *values: Array) -> Array:
        loc, scale, df = values
        return special.stdtr(df, (y - loc) / scale)

    def quantile(self, q: Array, *values: Array) -> Array:
        loc, scale, df = values
        return loc + scale * special.stdtrit(df, q)

    def distribution(self, tfd: Any, f: Any, ops: Ops) -> Any:
        loc, scale, df = self.values(f, ops)
        return tfd.StudentT(df, loc, scale)
