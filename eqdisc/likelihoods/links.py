"""Links between a latent function, which is unbounded, and the parameter that it drives."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from eqdisc.arrays import Array

# Keeps an exponential and its square inside the range of float64.
_MAX_EXPONENT = 300.0


class Ops(Protocol):
    """What a family's formulas need beside arithmetic, so that they serve arrays, tensors and trees."""

    def exp(self, x: Any, /) -> Any: ...

    def logistic(self, x: Any, /) -> Any: ...


class _ArrayOps:
    def exp(self, x: Array) -> Array:
        return np.exp(np.asarray(x).clip(-_MAX_EXPONENT, _MAX_EXPONENT))

    def logistic(self, x: Array) -> Array:
        return 1 / (1 + self.exp(-x))


ARRAYS = _ArrayOps()


@dataclass(frozen=True)
class Link:
    """The map `forward` from a parameter to its latent, its `inverse`, and the parameter's bounds."""

    name: str
    lower: float = -np.inf
    upper: float = np.inf

    def forward(self, value: Array) -> Array:
        if self.lower == -np.inf:
            return value
        return np.log(value - self.lower) - (0 if self.upper == np.inf else np.log1p(-value))

    def inverse(self, f: Any, ops: Ops) -> Any:
        if self.lower == -np.inf:
            return f
        if self.upper < np.inf:
            return ops.logistic(f)
        return self.lower + ops.exp(f) if self.lower else ops.exp(f)


IDENTITY = Link("identity")
LOG = Link("log", lower=0)
LOGIT = Link("logit", lower=0, upper=1)
LOG_ABOVE_ONE = Link("log-above-one", lower=1)
