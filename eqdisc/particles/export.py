"""Distilled kernels as source code, one function each."""

from collections.abc import Mapping
from typing import Any

from eqdisc.errors import InputError
from eqdisc.particles.formula import Formula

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


def export(formulas: Mapping[str, Formula], language: str) -> str:
    """Return `phi` and `psi`. With species they are `phi_I_J`, for the I-th type acted on by the J-th."""
    import sympy

    language = language.lower()
    if language not in _FILES:
        raise InputError(f"There is no export to {language!r}. Choose from {', '.join(_FILES)}.")
    if not formulas:
        raise InputError("The model has no formula to export yet. Call distil() first.")
    functions = []
    for formula in formulas.values():
        kind, *pair = formula.law.structure.kernels[formula.kernel]
        numbers = [str(each + 1) for each in pair if formula.law.structure.types > 1]
        name = f"\\{kind}_{{{','.join(numbers)}}}" if language == "latex" else "_".join([kind, *numbers])
        expression = formula.expression
        if formula.cutoff and formula.interacts:
            expression = sympy.Piecewise((expression, sympy.Symbol("r") < formula.cutoff), (0.0, True))
        body = _spell(expression, name, language)
        functions.append(_FUNCTIONS[language].format(name=name.removesuffix("_{}"), body=body))
    return _FILES[language].format("".join(functions))


def _spell(expression: Any, name: str, language: str) -> str:
    import sympy

    if language == "latex":
        return sympy.latex(sympy.nfloat(expression, 5))
    if language == "fortran":
        return sympy.fcode(sympy.nfloat(expression, 17), assign_to=name, source_format="free", standard=2008)
    return sympy.pycode(expression) if language == "python" else sympy.ccode(sympy.nfloat(expression, 17))
