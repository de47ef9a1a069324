"""A scheme as a Python program, which the other languages are translated from."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from eqdisc.formulas.export.scheme import Scheme, SchemeInput
from eqdisc.formulas.export.source import (
    Identifiers,
    assignment_source,
    comment_text,
    expression_source,
    function_source,
    gap_test,
    integral_source,
    level_source,
)
from eqdisc.formulas.export.translation import Routine

MATH_FUNCTIONS = ("atan", "erfc", "isfinite", "lgamma", "log1p", "tanh")


@dataclass(frozen=True)
class Program:
    """`routines` come after those they call. `imports` are the names from the maths library that they use."""

    name: str
    preface: list[str]
    routines: list[Routine]
    imports: set[str]


def build_program(scheme: Scheme) -> Program:
    """Return the scheme's own functions, after the routines of `runtime` that they need."""
    writer = _SchemeWriter(scheme)
    generated = _definitions(writer.source())
    runtime = library_functions("runtime")
    called = _called_names(generated)
    # A routine calls only those above it, so one pass from the bottom finds them all.
    for name in reversed(runtime):
        if name in called:
            called |= _called_names([runtime[name]])
    routines = [Routine(node, public=False) for name, node in runtime.items() if name in called]
    routines += [Routine(node, public=node.name not in writer.private) for node in generated]
    return Program(
        writer.name, writer.preface(), routines, called & {*MATH_FUNCTIONS, *library_functions("ieee")}
    )


@cache
def library_functions(module: str) -> dict[str, ast.FunctionDef]:
    """Return the functions of `runtime` or `ieee`, in the order of their file."""
    source = files("eqdisc.formulas.export").joinpath(f"{module}.py").read_text(encoding="utf-8")
    return {node.name: node for node in _definitions(source)}


def _definitions(source: str) -> list[ast.FunctionDef]:
    return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]


def _called_names(trees: Iterable[ast.AST]) -> set[str]:
    return {ast.unparse(node.func) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)}


class _SchemeWriter:
    """Gives a scheme's target, parameters and inputs their identifiers, and writes its functions."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self.name = Identifiers(["gamma", "log", "defined"]).allocate(scheme.target)
        taken = ["uniform", "rest", "defined", "formulas"]
        taken += [f"{self.name}_{suffix}" for suffix in ("parameters", "mean", "sample", "scheme")]
        taken += [*library_functions("runtime"), *library_functions("ieee"), *MATH_FUNCTIONS]
        identifiers = Identifiers(taken)
        self.parameters = {name: identifiers.allocate(name) for name in scheme.latents}
        identifiers.reserve([f"{name}_out" for name in [*self.parameters.values(), "defined"]])
        inputs = [column.name for column in scheme.inputs]
        markers = [column.marker for column in scheme.inputs if column.marker]
        self.variables = {name: identifiers.allocate(name) for name in inputs + markers}
        self.arguments = [self.variables[name] for name in inputs]
        self.integrals = {
            integral.name: identifiers.allocate(f"{self.name[:16]}_{integral.name}")
            for integral in scheme.integrals
        }
        self.levels = {integral.profile: integral.levels for integral in scheme.integrals}
        self.level_functions = {name: identifiers.allocate(f"filled_{name}") for name in self.levels}
        self.private = {"formulas", *self.level_functions.values()}
        self.outputs = ", ".join(self.parameters.values()) + ","

    def preface(self) -> list[str]:
        """Return the lines of the comment at the head of the file."""
        scheme = self.scheme
        target = comment_text(scheme.target)
        return [
            f"{target} ~ {scheme.family}({', '.join(scheme.latents)}). Written by eqdisc.",
            "",
            "Inputs, with their ranges in training:" if scheme.inputs else "It has no inputs.",
            *(line for column in scheme.inputs for line in self._describe(column)),
            *(["", "Pass NaN for a gap."] if scheme.inputs else []),
        ]

    def source(self) -> str:
        """Return the functions for the integrals, the latents, the parameters, the mean and a draw."""
        lines = []
        for profile, levels in self.levels.items():
            lines += level_source(self.level_functions[profile], levels)
        for integral in self.scheme.integrals:
            level_function = self.level_functions[integral.profile]
            lines += integral_source(self.integrals[integral.name], integral, level_function)
        return "\n".join([*lines, *self._formulas(), *self._parameters(), *self._mean(), *self._sample()])

    def _describe(self, column: SchemeInput) -> list[str]:
        line = f"  {self.variables[column.name]}: '{comment_text(column.name)}'"
        if column.categories is not None:
            codes = (
                f"      {code} for '{comment_text(label)}'" for code, label in enumerate(column.categories)
            )
            return [f"{line}, as a code (-1 for any other):", *codes]
        if column.name in self.scheme.ranges:
            low, _, high = self.scheme.ranges[column.name]
            line += f", {low:.6g} to {high:.6g} {comment_text(column.units)}".rstrip()
        if column.name in self.integrals:
            line += f"; get it from {self.integrals[column.name]}()"
        if column.gaps.values:
            line += f"; a gap at {', '.join(f'{value:.15g}' for value in column.gaps.values)}"
        return [line]

    def _formulas(self) -> list[str]:
        scheme, names = self.scheme, self.variables
        body = []
        for parameter, tree in scheme.latents.items():
            body += assignment_source(self.parameters[parameter], tree, names)
        failures = [f"not isfinite({name})" for name in self.parameters.values()]
        failures += [f"not ({expression_source(guard, names)} > 0.0)" for guard in scheme.guards]
        body += ["defined = 1.0", *(f"if {failure}: defined = 0.0" for failure in failures)]
        return function_source(
            "formulas",
            [names[name] for name in scheme.ranges],
            "Each parameter on its link's scale; defined is 0 outside a formula's domain or past a pole.",
            [*body, f"return {self.outputs} defined"],
            len(scheme.latents) + 1,
        )

    def _fill_gaps(self) -> list[str]:
        lines = []
        for column in self.scheme.inputs:
            name = self.variables[column.name]
            is_gap = gap_test(name, column.gaps)
            if column.marker:
                marker = self.variables[column.marker]
                lines += [f"{marker} = 0.0", f"if {is_gap}: {marker} = 1.0"]
            if column.name in self.scheme.ranges:
                lines.append(f"if {is_gap}: {name} = {float(column.gaps.fill)!r}")
        return lines

    def _parameters(self) -> list[str]:
        scheme, names = self.scheme, self.variables
        categories = {column.name for column in scheme.inputs if column.categories is not None}
        clipped = [
            names[name] if name in categories else f"clip({names[name]}, {float(low)!r}, {float(high)!r})"
            for name, (low, _, high) in scheme.ranges.items()
        ]
        medians = [repr(float(median)) for _, median, _ in scheme.ranges.values()]
        call = f"{self.outputs} defined = formulas({{}})".format
        body = [*self._fill_gaps(), call(", ".join(names[name] for name in scheme.ranges))]
        body += [f"if defined < 0.5: {call(', '.join(values))}" for values in (clipped, medians)]
        # Backwards, since a parameter may need the latent of an earlier one.
        for name, tree in reversed(list(scheme.values.items())):
            value = expression_source(tree, self.parameters, bounded=True)
            if value != self.parameters[name]:
                body.append(f"{self.parameters[name]} = {value}")
        body.append(f"return {self.outputs}")
        comment = (
            "The parameters. Where a formula is undefined, the inputs are moved into their training ranges."
        )
        return function_source(f"{self.name}_parameters", self.arguments, comment, body, len(scheme.latents))

    def _call_parameters(self) -> str:
        return f"{self.outputs} = {self.name}_parameters({', '.join(self.arguments)})"

    def _mean(self) -> list[str]:
        mean = expression_source(self.scheme.mean, self.parameters, bounded=True)
        body = [self._call_parameters(), f"return {mean}"]
        return function_source(f"{self.name}_mean", self.arguments, "The expected value.", body)

    def _sample(self) -> list[str]:
        masses = {
            value: expression_source(mass, self.parameters) for value, mass in self.scheme.masses.items()
        }
        body = [self._call_parameters()]
        if 0 in masses:
            body.append(f"if uniform <= {masses[0]}: return 0.0")
        if 1 in masses:
            body.append(f"if uniform > 1.0 - ({masses[1]}): return 1.0")
        if masses:
            above_zero = f"(uniform - ({masses[0]}))" if 0 in masses else "uniform"
            body.append(f"rest = max(1.0 - ({') - ('.join(masses.values())}), 1e-300)")
            body.append(f"uniform = {above_zero} / rest")
        values = ", ".join(list(self.parameters.values())[len(masses) :])
        level = "clip(uniform, 1e-100, 0.9999999999999999)"
        body.append(f"return {self.scheme.density}_quantile({level}, {values})")
        comment = "One draw, given the caller's uniform number in [0, 1]. It is the quantile at that level."
        return function_source(f"{self.name}_sample", ["uniform", *self.arguments], comment, body)
