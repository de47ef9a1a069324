"""Orthogonal kernels, from one input up to their sum.

1. `marginal`: an input's distribution as a quadrature rule, and the warp that maps it onto [0, 1].
2. `axis`: the input's orthogonal kernel, and that kernel's eigenfunctions.
3. `wave`: the kernel of a wave in that input, with a smooth envelope.
4. `terms`: products of those kernels, whose leading eigenfunctions are the GP's features.
5. `additive`: the same kernels for GPflow.

`Additive`, `Categorical` and `Orthogonal` load on first use, since they import TensorFlow.
"""

from importlib import import_module
from typing import Any

__all__ = ["Additive", "Categorical", "Orthogonal"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.additive"), name)
