"""Derived inputs as SymPy expressions in the table's own columns."""

import numpy as np
import sympy

from eqdisc.data.vertical import VerticalInput

# A level whose coefficient is this small a share of the largest changes no digit of the result.
_NEGLIGIBLE = 1e-16


def vertical_to_sympy(derived: VerticalInput) -> sympy.Expr:
    """Return the weighted sum of the levels: one for each range of surface pressure, if that masks them."""
    profile = derived.profile
    sums = [
        sympy.Add(
            *(
                sympy.Float(coefficient) * sympy.Symbol(level)
                for coefficient, level in zip(row, profile.levels, strict=True)
                if abs(coefficient) > _NEGLIGIBLE * np.abs(row).max()
            )
        )
        for row in derived.linear_forms()
    ]
    if profile.surface is None:
        return sums[-1]
    reached = [
        sympy.Symbol(profile.surface) >= pressure * profile.per_hpa for pressure in profile.pressures[1:]
    ]
    return sympy.Piecewise(*zip(reversed(sums), [*reversed(reached), True], strict=True))
