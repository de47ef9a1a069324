"""Joining the components' formulas into equations that are sums of terms on the links' scales."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np

from eqdisc.data import Schema
from eqdisc.discovery.components import Distilled
from eqdisc.discovery.dispersion import Dispersion, dispersion
from eqdisc.discovery.front import Fitted, constant_equation
from eqdisc.discovery.growth import Growth
from eqdisc.discovery.pool import Pool, products_of, split_terms, terms_of
from eqdisc.discovery.rows import Rows, Working
from eqdisc.discovery.selection import path
from eqdisc.discovery.tame import standard_shapes
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.symbolic.algebra import form
from eqdisc.symbolic.domain import allows
from eqdisc.symbolic.expression import Expression, Level, Variable, multiply, walk
from eqdisc.symbolic.polish import Check, unsnap

# Interactions with a category of more levels would crowd out everything else.
_MAX_LEVELS_IN_PRODUCTS = 40
# The front shows about this many of the shorter equations.
_FRONT = 10
_ROUNDS = 3
# Where more of the error than this is systematic, the rows may follow an exact law that is not a sum.
_MOSTLY_NOISE = 0.5
# Enough rows and inputs to choose a few dozen constants from.
_GROWTH_ROWS, _SHAPED_INPUTS = 12_000, 30
# In nats. The chosen equation is fitted more closely later.
_TOLERANCE = 0.2


def _plain_factors(name: str, schema: Schema) -> list[Expression]:
    labels = schema[name].categories
    return (
        [Variable(name)]
        if labels is None
        else [Level(name, code, label) for code, label in enumerate(labels)]
    )


def _plain_terms(input_sets: Sequence[Sequence[str]], schema: Schema) -> Iterator[Expression]:
    """Yield the terms that need no search: each input or level alone, and their products in each set."""
    for inputs in input_sets:
        factors = [_plain_factors(name, schema) for name in inputs]
        yield from (factor for options in factors for factor in options)
        if len(inputs) > 1 and math.prod(map(len, factors)) <= _MAX_LEVELS_IN_PRODUCTS:
            yield from (multiply(*chosen) for chosen in product(*factors))


def suggestions(
    likelihood: Likelihood,
    places: Sequence[tuple[str, tuple[str, ...]]],
    distilled: Sequence[Distilled],
    schema: Schema,
) -> list[list[Expression]]:
    """Return, for each parameter, the formulas from which its terms are taken.

    Args:
        places: A parameter's name, and inputs that act on it together.
    """
    return [
        [formula for one in distilled if one.parameter == parameter.name for formula in one.formulas]
        + list(_plain_terms([inputs for name, inputs in places if name == parameter.name], schema))
        for parameter in likelihood.parameters
    ]


def select(
    formulas: Sequence[Sequence[Expression]],
    rows: Rows,
    working: Working,
    limit: int,
    price: float,
    allowed: Check,
) -> list[tuple[Expression, ...]]:
    """Return ever longer equations, with the coefficients that solve the working problem."""
    problems = zip(formulas, working.responses, working.weights, strict=True)
    pools = [Pool(own, rows, response, weights, allowed) for own, response, weights in problems]
    return [
        tuple(pool.formula(choice) for pool, choice in zip(pools, choices, strict=True))
        for choices in path(pools, limit, price)
    ]


@dataclass(frozen=True)
class Joiner:
    """Chooses and fits sums of terms.

    Attributes:
        formulas: For each parameter, those from which its terms are taken.
        hidden: For each derived input, how many fitted numbers its definition holds.
    """

    likelihood: Likelihood
    formulas: Sequence[Sequence[Expression]]
    rows: Rows
    hidden: Mapping[str, int]
    max_constants: int
    max_order: int
    operators: frozenset[str]

    def equations(self, working: Working) -> list[Fitted]:
        """Return equations from the shortest to the best, given the likelihood about the GP's fit."""
        safe = cache(self.rows.is_safe)
        steps = select(self.formulas, self.rows, working, self.max_constants, 1.0, safe)
        found = [best := self._fit(steps[-1], safe)]
        misfit = dispersion(best.equation, self.rows) if best.sound else Dispersion()
        full = len(best.fit.curvature) >= self.max_constants - 1
        if not best.sound or ((full or misfit.rows > 1) and misfit.systematic < _MOSTLY_NOISE):
            return [one for one in self._approximate(misfit.price) if one.sound]
        for _ in range(_ROUNDS):
            again = self._again(best, misfit.price, safe)
            if list(map(form, again[-1])) == list(map(form, best.trees)):
                break
            found.append(other := self._fit(again[-1], safe))
            if not other.sound or other.cost(misfit.price) > best.cost(misfit.price) - 1:
                break
            best, steps = other, again
        shorter = np.unique(np.linspace(0, len(steps) - 2, _FRONT).round().astype(int))
        found += [Fitted.roughly(self.likelihood, steps[index], self.rows) for index in shorter if index > 0]
        return [one for one in found if one.sound]

    def _fit(self, trees: Sequence[Expression], safe: Check) -> Fitted:
        return replace(Fitted.restrained(self.likelihood, trees, self.rows, safe, _TOLERANCE), allowed=None)

    def _again(self, last: Fitted, price: float, safe: Check) -> list[tuple[Expression, ...]]:
        """Choose about an equation, whose weights and residuals may differ from the GP's."""
        formulas = [
            [*terms_of(tree), *own, *products_of(tree, self.max_order)]
            for tree, own in zip(last.trees, self.formulas, strict=True)
        ]
        return select(
            formulas, self.rows, self.rows.working_about(last.equation), self.max_constants, price, safe
        )

    def _approximate(self, price: float) -> list[Fitted]:
        """Grow an equation from tame terms: those of any parameter's formulas, and standard shapes."""
        terms = [term for own in self.formulas for formula in own for term in split_terms(unsnap(formula))]
        names = dict.fromkeys(
            node.name for term in terms for node in walk(term) if isinstance(node, Variable)
        )
        shapes = [
            shape for name in list(names)[:_SHAPED_INPUTS] for shape in standard_shapes(name, self.rows)
        ]
        terms += [shape for shape in shapes if allows(self.operators, shape)]
        rows = self.rows.thinned(_GROWTH_ROWS)
        start, price = constant_equation(self.likelihood, rows), max(1.0, price * len(rows) / len(self.rows))
        growth = Growth(start, terms, self.hidden, self.max_constants, self.max_order, price)
        growth.run()
        found = [growth.trail[count] for count in sorted(growth.trail)]
        return [one.scored_on(self.rows) for one in found[: -3 : max(len(found) // _FRONT, 1)] + found[-3:]]
