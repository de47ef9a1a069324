"""An equation written out: as a paper would print it, in the terms that the exports take, and in SymPy."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from eqdisc.data import Column, Schema
from eqdisc.data.columns import WarningCounts
from eqdisc.data.vertical import MIN_WEIGHT, SLAB_EDGE, Layer, VerticalInput
from eqdisc.discovery.assembly.final_fit import FrontEntry
from eqdisc.discovery.equation import tie
from eqdisc.formulas.constants import index_constants, name_constants
from eqdisc.formulas.export.scheme import PRESSURE, GapFilling, Scheme, SchemeInput, VerticalIntegral
from eqdisc.formulas.expression import Constant, Expression, Variable, add, call, substitute, to_text
from eqdisc.likelihoods.links import TREES

_FEWEST_DIGITS, _MOST_DIGITS = 3, 12
# A level whose coefficient is this small a share of the largest changes no digit of the result.
_NEGLIGIBLE = 1e-16


def significant_digits(value: float, error: float) -> int:
    """Return the digits that reach one place past the first digit of the error."""
    if not (0 < abs(value) < math.inf and 0 < error < math.inf):
        return _FEWEST_DIGITS
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(error)) + 2
    return min(max(digits, _FEWEST_DIGITS), _MOST_DIGITS)


def constant_digits(entry: FrontEntry) -> Callable[[Constant], int]:
    """Return the digits to print for each constant of the entry's `formulas`."""
    names = (constant.name for constant in index_constants(name_constants(entry.equation.trees))[1])
    errors = dict(zip(names, entry.precisions or entry.standard_errors, strict=True))
    return lambda constant: significant_digits(constant.value, errors[constant.name])


def texts(entry: FrontEntry, target: str) -> dict[str, str]:
    """Return the `formulas` as text."""
    digits = constant_digits(entry)
    return {name: to_text(tree, digits) for name, tree in formulas(entry, target).items()}


def formulas(entry: FrontEntry, target: str) -> dict[str, Expression]:
    """Return the formula of each parameter, and of E[target] in terms of the parameters."""
    likelihood, trees = entry.equation.likelihood, name_constants(entry.equation.trees)
    taken = entry.equation.inputs
    # A parameter that shares its name with an input is told apart by the target's.
    labels = {p.name: f"{p.name}_of_{target}" if p.name in taken else p.name for p in likelihood.parameters}
    symbols: dict[str, Expression] = {name: Variable(label) for name, label in labels.items()}
    ties = {tie(name).name: symbol for name, symbol in symbols.items()}
    values = likelihood.values([substitute(tree, ties) for tree in trees], TREES)
    for index in range(1, len(likelihood.atoms)):
        # A later point mass is a share of what the earlier ones leave, which reads best by their names.
        remaining = 1 - add(*(symbols[atom.parameter] for atom in likelihood.atoms[:index]))
        values[likelihood.atoms[index].parameter] = remaining * TREES.logistic(substitute(trees[index], ties))
    return values | {f"E[{target}]": likelihood.mean(symbols, TREES)}


def export_scheme(entry: FrontEntry, schema: Schema, target: str) -> Scheme:
    """Return an entry of the front as formulas and inputs that any language can write."""
    equation, likelihood = entry.equation, entry.equation.likelihood
    symbols: dict[str, Expression] = {p.name: Variable(p.name) for p in likelihood.parameters}
    masses = {
        atom.value: 1 - symbols[atom.parameter] if atom.complement else symbols[atom.parameter]
        for atom in likelihood.atoms
    }
    return Scheme(
        target=target,
        family=likelihood.name,
        inputs=_inputs(schema, equation.inputs),
        latents=dict(zip(symbols, equation.latents, strict=True)),
        values=likelihood.values(list(symbols.values()), TREES),
        mean=likelihood.mean(symbols, TREES),
        density=re.sub(r"(?<=.)(?=[A-Z])", "_", type(likelihood.density).__name__).lower(),
        masses=masses,
        ranges={name: equation.ranges[name] for name in equation.inputs},
        guards=equation.guards,
        integrals=tuple(
            _integral(name, vertical, schema)
            for name in equation.inputs
            if (vertical := schema[name].vertical)
        ),
        printed=formulas(entry, target),
        digits=constant_digits(entry),
    )


def _inputs(schema: Schema, used: tuple[str, ...]) -> tuple[SchemeInput, ...]:
    """The table's columns behind the inputs that are used, in the table's order, and then the derived."""
    markers = {c.source: c for c in schema.columns if c.marks_gaps and c.name in used}
    columns = markers | {c.source: c for c in schema.columns if not c.marks_gaps and c.name in used}
    return tuple(
        SchemeInput(
            name,
            _gaps(column),
            schema.units[name] or column.units,
            column.categories,
            markers[name].name if name in markers else None,
        )
        for name in dict.fromkeys([*schema.sources, *columns])
        if (column := columns.get(name))
    )


def _gaps(column: Column, unit: float = 1.0) -> GapFilling:
    """What the library makes of a gap, for a caller whose numbers are the column's over `unit`."""
    (fill,) = column.encode(pd.Series([np.nan]), WarningCounts())
    return GapFilling(float(fill) / unit, tuple(value / unit for value in column.gap_values))


def _integral(name: str, derived: VerticalInput, schema: Schema) -> VerticalIntegral:
    profile, layers = derived.profile, tuple((layer.factor, _weight(layer)) for layer in derived.layers)
    levels = {p: _gaps(schema[level]) for p, level in zip(profile.pressures, profile.levels, strict=True)}
    surface = None if profile.surface is None else _gaps(schema[profile.surface], profile.per_hpa)
    return VerticalIntegral(name, profile.name, layers, levels, surface, MIN_WEIGHT)


def _weight(layer: Layer) -> Expression:
    if layer.shape == "slab":
        top, bottom = Constant(layer.centre - layer.width), Constant(layer.centre + layer.width)
        return call("logistic", (PRESSURE - top) / SLAB_EDGE) * call(
            "logistic", (bottom - PRESSURE) / SLAB_EDGE
        )
    return call("exp", -0.5 * ((PRESSURE - Constant(layer.centre)) / Constant(layer.width)) ** 2)


def vertical_to_sympy(derived: VerticalInput) -> Any:
    """Return the weighted sum of the levels: one for each range of surface pressure, if that masks them."""
    import sympy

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
