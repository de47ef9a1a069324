"""Pieces of Python source: names and comments that are safe in every language, formulas and functions."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import pairwise

from eqdisc.formulas.export.scheme import PRESSURE, GapFilling, VerticalIntegral
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Level,
    Number,
    Variable,
    operands,
    split_sign,
)
from eqdisc.progress import printable

# Fortran allows 63 characters, and suffixes are added.
_MAX_LENGTH = 40
_RESERVED = {
    *(word.lower() for word in keyword.kwlist),
    *"""asm auto bool case char const constexpr default do double enum extern float goto inline int long
    nullptr register restrict short signed sizeof static struct switch typedef typeof union unsigned void
    volatile alignas alignof static_assert thread_local linux unix i386 math_errhandling
    abs aint answer atan dp fabs fmax fmin ieee_is_finite isfinite len levels list log_gamma math max min pow
    range real size tanh tuple""".split(),  # noqa: SIM905
}


class Identifiers:
    """Hands out distinct lower-case names, since Fortran does not tell `T` from `t`."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = _RESERVED | set(taken)

    def reserve(self, names: Iterable[str]) -> None:
        """Keep these names from being handed out."""
        self._taken.update(names)

    def allocate(self, text: str) -> str:
        """Return an unused name that resembles the text."""
        plain = "".join(map(_transliterate, unicodedata.normalize("NFKD", text)))
        stem = "_".join(re.findall("[a-z0-9]+", plain.lower()))[:_MAX_LENGTH] or "x"
        stem = stem if stem[0].isalpha() else f"x_{stem}"
        name = stem
        number = 1
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def _transliterate(character: str) -> str:
    """ASCII as it is, a Greek letter by its name, and no accents."""
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    name = unicodedata.name(character, "")
    return name.split()[-1] if name.startswith("GREEK") else " "


def comment_text(text: str) -> str:
    """Make text safe in a comment or a docstring: one short line, with nothing that could end it."""
    line = printable(" ".join(text.split()))[:60].replace("\\", "/").replace('"', "'")
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", line)


def expression_source(expression: Expression, names: Mapping[str, str], bounded: bool = False) -> str:
    """Return a formula as a Python expression.

    Args:
        names: The identifier of each input.
        bounded: An exponential can neither overflow nor reach 0, as in a link.
    """

    def text(node: Expression) -> str:
        match node:
            case Variable(name):
                return names[name]
            case Level(name, code, _):
                return f"is_level({names[name]}, {float(code)!r})"
            case Number(value) | Constant(value):
                return repr(float(value))
            case Apply("add", terms):
                signed = map(split_sign, terms[1:])
                tail = "".join(("-" if negative else "+") + text(term) for negative, term in signed)
                return f"({text(terms[0])}{tail})"
            case Apply("mul", (Number(-1.0), factor)):
                return f"(-{text(factor)})"
            case Apply("mul", factors):
                return f"({' * '.join(map(text, factors))})"
            case Apply("pow", (Variable() as base, Number(2.0))):
                return f"({text(base)} * {text(base)})"
            case Apply("pow", (base, Number(0.5))):
                return f"sqrt({text(base)})"
            # Fortran raises a negative number only to an integer power.
            case Apply("pow", (base, Number(power))) if power % 1 == 0 and abs(power) < 2**31:
                return f"power({text(base)}, {int(power)})"
            case Apply("pow", (base, exponent)):
                return f"power({text(base)}, {text(exponent)})"
            case Apply(function, (argument,)):
                prefix = "bounded_" if bounded and function in ("exp", "logistic") else ""
                return f"{prefix}{function}({text(argument)})"
        raise NotImplementedError(node)

    return text(expression)


def assignment_source(variable: str, expression: Expression, names: Mapping[str, str]) -> list[str]:
    """Return the lines that assign a formula to a variable, one term a line."""
    first, *others = operands(expression, "add")
    return [f"{variable} = {expression_source(first, names)}"] + [
        f"{variable} = {variable} {'-' if negative else '+'} {expression_source(term, names)}"
        for negative, term in map(split_sign, others)
    ]


def function_source(
    name: str, arguments: list[str], comment: str, body: list[str], outputs: int = 0
) -> list[str]:
    """Return the lines of a function from floats to a tuple of `outputs` floats, or else to one."""
    result = f"tuple[{', '.join(['float'] * outputs)}]" if outputs else "float"
    declared = ", ".join(argument if ":" in argument else f"{argument}: float" for argument in arguments)
    return [f"def {name}({declared}) -> {result}:", *_indent([f'"""{comment}"""', *body])]


def gap_test(variable: str, gaps: GapFilling) -> str:
    """Return the condition that a variable holds a gap. Compilers warn of == between floats."""
    matches = (f"abs({variable} - {float(value)!r}) <= 0.0" for value in gaps.values)
    return " or ".join([f"not isfinite({variable})", *matches])


def level_source(name: str, levels: Mapping[float, GapFilling]) -> list[str]:
    """Return a function of a pressure and a profile's value there, which fills a gap."""
    middles = [float(above + below) / 2 for above, below in pairwise(levels)]
    body = []
    for i, gaps in enumerate(levels.values()):
        tests = [f"hpa > {middle!r}" for middle in middles[:i][-1:]]
        tests += [f"hpa <= {middle!r}" for middle in middles[i:][:1]]
        body.append(f"if {' and '.join(tests)} and ({gap_test('x', gaps)}): x = {float(gaps.fill)!r}")
    comment = "A profile's value, or in a gap the median of the nearest level of training."
    return function_source(name, ["hpa", "x"], comment, [*body, "return x"])


def integral_source(name: str, integral: VerticalIntegral, level_function: str) -> list[str]:
    """Return a function of the levels' pressures, the profile and, if masked, the surface pressure."""
    layers = list(enumerate(integral.layers, start=1))
    arguments = ["hpa: list[float]", "profile: list[float]"]
    body, step = [], [f"x = {level_function}(hpa[k], profile[k])"]
    for i, (_, weight) in layers:
        formula = expression_source(weight, {PRESSURE.name: "hpa[k]"})
        step += [
            f"weight = max({formula}, {integral.least_weight!r}) * thickness",
            f"mass_{i} = mass_{i} + weight",
            f"total_{i} = total_{i} + weight * x",
        ]
    if gaps := integral.surface:
        arguments.append("surface_hpa")
        body.append(f"if {gap_test('surface_hpa', gaps)}: surface_hpa = {float(gaps.fill)!r}")
        step = ["if hpa[k] <= max(surface_hpa, min(hpa[0], hpa[len(hpa) - 1])):", *_indent(step)]
    thickness = "thickness = abs(hpa[min(k + 1, len(hpa) - 1)] - hpa[max(k - 1, 0)]) / 2.0 + 1e-30"
    body += [f"{variable}_{i} = 0.0" for i, _ in layers for variable in ("mass", "total")]
    body += ["for k in range(len(hpa)):", *_indent([thickness, *step])]
    body += ["return " + " + ".join(f"{float(factor)!r} * total_{i} / mass_{i}" for i, (factor, _) in layers)]
    comment = f"This input, from '{comment_text(integral.profile)}' on levels whose pressures rise or fall."
    return function_source(name, arguments, comment, body)


def _indent(lines: list[str]) -> list[str]:
    return ["    " + line for line in lines]
