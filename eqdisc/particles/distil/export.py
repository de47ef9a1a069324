"""A distilled kernel for use elsewhere: as source code, as a potential, and as a table for LAMMPS."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.particles.inference.design import KernelKey

TABLE_ROWS = 2000
# A long simulation meets closer pairs than were observed, and LAMMPS stops at one that the table lacks.
INNER_SHARE = 0.5
_FILES = {
    "python": '"""Interaction kernels. Written by eqdisc."""\n\nimport math\n{}',
    "c": "// Interaction kernels. Written by eqdisc.\n#include <math.h>\n{}",
    "fortran": "! Written by eqdisc.\nmodule kernels\n  implicit none\ncontains\n{}end module\n",
    "latex": "{}",
}
_FUNCTIONS = {
    "python": "\n\ndef {name}(r):\n    return {body}\n",
    "c": "\ndouble {name}(double r) {{\n    return {body};\n}}\n",
    "fortran": "elemental real(8) function {name}(r)\nreal(8), intent(in) :: r\n{body}\nend function\n",
    "latex": "\\[ {name}(r) = {body} \\]\n",
}


def source_code(kernels: Mapping[KernelKey, Any], types: int, language: str) -> str:
    """Return a function for each kernel, given as a SymPy expression in r.

    They are `phi` and `psi`, and with species `phi_I_J`, for the I-th type acted on by the J-th.
    """
    language = language.lower()
    if language not in _FILES:
        raise InputError(f"There is no export to {language!r}. Choose from {', '.join(_FILES)}.")
    if not kernels:
        raise InputError("The model has no formula to export yet. Call distil() first.")
    functions = []
    for (kind, *pair), expression in kernels.items():
        numbers = [str(index + 1) for index in pair] if types > 1 else []
        name = f"\\{kind}_{{{','.join(numbers)}}}" if language == "latex" else "_".join([kind, *numbers])
        body = _spell(expression, name, language)
        functions.append(_FUNCTIONS[language].format(name=name.removesuffix("_{}"), body=body))
    return _FILES[language].format("".join(functions))


def _spell(expression: Any, name: str, language: str) -> str:
    import sympy

    if language == "latex":
        return sympy.latex(sympy.nfloat(expression, 5))
    if language == "fortran":
        # Fortran's max takes arguments of one type, and SymPy writes the 0 of max(x, 0) as an integer.
        real = sympy.nfloat(expression.replace(sympy.Max, lambda a, b: sympy.Function("hinge")(a + b)), 17)
        hinge = {"hinge": [(lambda x: True, "max({}, 0.0d0)".format)]}
        return sympy.fcode(real, assign_to=name, source_format="free", standard=2008, user_functions=hinge)
    return sympy.pycode(expression) if language == "python" else sympy.ccode(sympy.nfloat(expression, 17))


def symbolic_potential(force: Any, far: float) -> Any:
    """Return U with force = −dU/dr.

    Terms c·rᵖ·exp(−k r^q) have closed forms. SymPy's own search can run for ever, so any other term stays an
    integral from r to `far`.
    """
    import sympy

    r, s = sympy.symbols("r s")
    potential = remainder = sympy.Integer(0)
    for term in sympy.Add.make_args(sympy.expand(force, power_base=False, log=False, multinomial=True)):
        exponentials, factors = sympy.sift(
            sympy.Mul.make_args(term), lambda factor: factor.func is sympy.exp, binary=True
        )
        scale, power = sympy.Mul(*factors).as_coeff_exponent(r)
        rate, degree = (-sympy.Add(*(factor.args[0] for factor in exponentials))).as_coeff_exponent(r)
        if scale.has(r) or rate.has(r) or rate < 0 or (rate and degree <= 0):
            remainder += term
        elif rate:
            shape = (power + 1) / degree
            potential += scale * sympy.uppergamma(shape, rate * r**degree) / (degree * rate**shape)
        else:
            potential -= scale * (sympy.log(r) if power == -1 else r ** (power + 1) / (power + 1))
    return sympy.expand_mul(potential) + (
        sympy.Integral(remainder.subs(r, s), (s, r, far)) if remainder else 0
    )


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
