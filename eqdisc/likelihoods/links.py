"""Links between a latent function, which is unbounded, and the parameter that it drives."""

from collections.abc import Callable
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
        return np.exp(np.clip(x, -_MAX_EXPONENT, _MAX_EXPONENT))

    def logistic(self, x: Array) -> Array:
        return 1 / (1 + self.exp(-x))


ARRAYS = _ArrayOps()


@dataclass(frozen=True)
class Link:
    """The map `forward` from a parameter to its latent, its `inverse`, and the parameter's bounds."""

    name: str
    forward: Callable[[Array], Array]
    inverse: Callable[[Any, Ops], Any]
    lower: float = -np.inf
    upper: float = np.inf


IDENTITY = Link("identity", lambda value: value, lambda f, ops: f)
LOG = Link("log", np.log, lambda f, ops: ops.exp(f), lower=0)
LOGIT = Link("logit", lambda p: np.log(p) - np.log1p(-p), lambda f, ops: ops.logistic(f), lower=0, upper=1)
LOG_ABOVE_ONE = Link("log-above-one", lambda value: np.log(value - 1), lambda f, ops: 1 + ops.exp(f), lower=1)
