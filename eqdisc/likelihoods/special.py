"""Special functions that SciPy has only in a slow form."""

from eqdisc.arrays import Array

# After this many steps of the recurrence, the asymptotic series is good to 1e-8.
_STEPS = 5


def trigamma(x: Array) -> Array:
    """Return ψ′(x) for x > 0, some ten times faster than `scipy.special.polygamma`."""
    z = 1 / (x + _STEPS)
    zz = z * z
    total = z + zz * (1 / 2 + z * (1 / 6 - zz * (1 / 30 - zz * (1 / 42 - zz / 30))))
    for step in range(_STEPS):
        total += 1 / (x + step) ** 2
    return total
