"""Joining the components' formulas into equations that are sums of terms on the links' scales."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from eqdisc.data import Schema
from eqdisc.discovery.components import Distilled
from eqdisc.discovery.dispersion import dispersion
from eqdisc.discovery.front import Fitted
from eqdisc.discovery.pool import Pool
from eqdisc.discovery.rows import Rows, Working
from eqdisc.discovery.selection import path
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.symbolic.algebra import form, split_coefficient
from eqdisc.symbolic.expression import Expression, Level, Variable, multiply, operands, variables

# Interactions with a category of more levels would crowd out everything else.
_MAX_LEVELS_IN_PRODUCTS = 40
# The front shows about this many of the shorter equations.
_FRONT = 10
_ROUNDS = 4
# Products are tried among this many of a parameter's largest terms.
_FACTORS = 10


def _plain_factors(name: str, schema: Schema) -> list[Expression]:
    labels = schema.columns[schema.names.index(name)].categories
    return (
        [Variable(name)]
        if labels is None
        else [Level(name, code, label) for code, label in enumerate(labels)]
    )


def plain_terms(input_sets: Sequence[Sequence[str]], schema: Schema) -> Iterator[Expression]:
    """Yield the terms that need no search: each input or level alone, and their products in each set."""
    for inputs in input_sets:
        factors = [_plain_factors(name, schema) for name in inputs]
        yield from (factor for options in factors for factor in options)
        if len(inputs) > 1 and np.prod([len(options) for options in factors]) <= _MAX_LEVELS_IN_PRODUCTS:
            yield from (multiply(*chosen) for chosen in product(*factors))


def suggestions(
    likelihood: Likelihood, components: Sequence[Any], distilled: Sequence[Distilled], schema: Schema
) -> list[list[Expression]]:
    """Return, for each parameter, the formulas from which its terms are taken."""
    return [
        [formula for one in distilled if one.parameter == parameter.name for formula in one.formulas]
        + list(plain_terms([one.inputs for one in components if one.parameter == parameter.name], schema))
        for parameter in likelihood.parameters
    ]


def terms_of(tree: Expression) -> list[Expression]:
    """Return a formula's terms that have inputs, without their coefficients."""
    return [split_coefficient(term)[1] for term in operands(tree, "add") if variables(term)]


def products_of_terms(tree: Expression, max_order: int) -> list[Expression]:
    """Return the products of two of a formula's terms: interactions that cost no new shape."""
    pairs = combinations(terms_of(tree)[:_FACTORS], 2)
    return [
        a * b for a, b in pairs if len(variables(a, b)) == len(variables(a)) + len(variables(b)) <= max_order
    ]


def select(
    formulas: Sequence[Sequence[Expression]], rows: Rows, working: Working, max_constants: int, price: float
) -> list[tuple[Expression, ...]]:
    """Return ever longer equations, with the coefficients that solve the working problem."""
    problems = zip(formulas, working.latents + working.residuals, working.weights, strict=True)
    pools = [Pool(own, rows, response, weights) for own, response, weights in problems]
    return [
        tuple(pool.formula(choice) for pool, choice in zip(pools, choices, strict=True))
        for choices in path(pools, max_constants, price)
    ]


def _fit(likelihood: Likelihood, trees: Sequence[Expression], rows: Rows, closely: bool) -> Fitted:
    one = Fitted.of(likelihood, trees, rows, 0.2) if closely else Fitted.roughly(likelihood, trees, rows)
    # If a constant has moved a pole too near, keep the terms as they were, which were safe.
    return one if one.sound else Fitted.with_fixed_shapes(likelihood, trees, rows)


def additive_equations(
    likelihood: Likelihood,
    formulas: Sequence[Sequence[Expression]],
    rows: Rows,
    working: Working,
    max_constants: int,
    max_order: int,
) -> list[Fitted]:
    """Return equations from the shortest to the best.

    The first choice of terms is made about the GP's fit. An equation far from that has other weights and
    other residuals, so the choice is made again about the equation, for as long as that helps.
    """
    steps = select(formulas, rows, working, max_constants, 1.0)
    found = [best := _fit(likelihood, steps[-1], rows, closely=True)]
    for _ in range(_ROUNDS):
        if not best.sound:
            break
        price = dispersion(best.equation, rows)
        working = Working.at(likelihood, rows.y, rows.latents(best.equation))
        formulas = [
            [*terms_of(tree), *own, *products_of_terms(tree, max_order)]
            for tree, own in zip(best.trees, formulas, strict=True)
        ]
        again = select(formulas, rows, working, max_constants, price)
        if list(map(form, again[-1])) == list(map(form, best.trees)):
            break
        found.append(_fit(likelihood, again[-1], rows, closely=True))
        if not found[-1].sound or found[-1].cost(price) > best.cost(price) - 1:
            break
        best, steps = found[-1], again
    shorter = np.unique(np.linspace(0, len(steps) - 2, _FRONT).round().astype(int))
    found += [_fit(likelihood, steps[index], rows, closely=False) for index in shorter if index > 0]
    return [one for one in found if one.sound]
