"""A kernel of finite rank on [0, 1]: k(u, u′) = Σ ρᵐ Pₘ(u) Pₘ(u′), for orthonormal Legendre polynomials."""

import numpy as np

from eqdisc.arrays import Array

_MAX_DEGREE = 64
# The last polynomial has this share of the first one's variance.
_LAST_SHARE = 1e-8
# Polynomials soon explode outside the range, so they stay level from just past what interpolation reads.
_OVERHANG = 0.004


def polynomials(u: Array, lengthscale: float) -> Array:
    """Return each √ρᵐ Pₘ(u), shape (degrees, points). There are about as many as resolve this lengthscale."""
    wanted = round(4 + 2.4 / lengthscale)
    degrees = np.arange(min(wanted, _MAX_DEGREE) + 1)
    values = np.polynomial.legendre.legvander(2 * np.clip(u, -_OVERHANG, 1 + _OVERHANG) - 1, degrees[-1])
    return (values * np.sqrt((2 * degrees + 1) * _LAST_SHARE ** (degrees / wanted))).T
