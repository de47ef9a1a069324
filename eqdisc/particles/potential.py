"""The potential of a pair force: in closed form, and as a table for LAMMPS."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError

TABLE_ROWS = 2000
# A long simulation meets closer pairs than were observed, and LAMMPS stops at one that the table lacks.
INNER_SHARE = 0.5


def symbolic_potential(force: Any, far: float) -> Any:
    """Return U with force = −dU/dr.

    Terms c·rᵖ·exp(−k r^q) have closed forms. SymPy's own search can run for ever, so any other term stays an
    integral from r to `far`.
    """
    import sympy

    r, s = sympy.symbols("r s")
    potential = left = sympy.Integer(0)
    for term in sympy.Add.make_args(sympy.expand(force, power_base=False, log=False, multinomial=True)):
        exponentials, rest = sympy.sift(
            sympy.Mul.make_args(term), lambda each: each.func is sympy.exp, binary=True
        )
        scale, power = sympy.Mul(*rest).as_coeff_exponent(r)
        rate, degree = (-sympy.Add(*(each.args[0] for each in exponentials))).as_coeff_exponent(r)
        if scale.has(r) or rate.has(r) or rate < 0 or (rate and degree <= 0):
            left += term
        elif rate:
            shape = (power + 1) / degree
            potential += scale * sympy.uppergamma(shape, rate * r**degree) / (degree * rate**shape)
        else:
            potential -= scale * (sympy.log(r) if power == -1 else r ** (power + 1) / (power + 1))
    return sympy.expand_mul(potential) + (sympy.Integral(left.subs(r, s), (s, r, far)) if left else 0)


def lammps_table(force: Callable[[Array], Array], low: float, high: float, keyword: str) -> str:
    """Return the text of a `pair_style table` file, with the energy zero at `high`."""
    from scipy.integrate import cumulative_simpson

    if not re.fullmatch(r"[\w.-]+", keyword):
        raise InputError(f"The keyword {keyword!r} must be one word of letters and digits.")
    r = np.linspace(INNER_SHARE * low, high, TABLE_ROWS)
    if not np.isfinite(force(r)).all():
        r = np.linspace(low, high, TABLE_ROWS)
    fine = np.linspace(r[0], r[-1], 8 * (TABLE_ROWS - 1) + 1)
    energy = cumulative_simpson(force(fine[::-1]), dx=fine[1] - fine[0], initial=0)[::-8]
    rows = (
        f"{row + 1} {values[0]:.15g} {values[1]:.12g} {values[2]:.12g}"
        for row, values in enumerate(zip(r, energy, force(r), strict=True))
    )
    header = ["# Pair force from eqdisc: index, r, energy, force", "", keyword]
    return "\n".join([*header, f"N {TABLE_ROWS} R {r[0]:.15g} {r[-1]:.15g}", "", *rows, ""])
