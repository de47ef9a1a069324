"""A stochastic equation, y ~ likelihood(θ₁(x), θ₂(x), …), and its formulas on the links' scales and off."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from numbers import Integral
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas import serialise
from eqdisc.formulas.constants import name_constants, untie_constants
from eqdisc.formulas.domain import divisors, may_be_undefined
from eqdisc.formulas.evaluation import Columns, evaluate
from eqdisc.formulas.expression import (
    Apply,
    Constant,
    Expression,
    Level,
    Number,
    Trees,
    Variable,
    add,
    call,
    multiply,
    substitute,
    variables,
    walk,
)
from eqdisc.formulas.operators import choose_operators
from eqdisc.formulas.simplification import replace_at, simplify, split_logarithms, subtrees
from eqdisc.likelihoods import Parameter, families
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.likelihoods.links import ARRAYS, LOG, LOG_ABOVE_ONE, LOGIT, TREES
from eqdisc.symbolic.catalogue import CatalogueOption, NamedModel, choose_catalogue
from eqdisc.symbolic.effort import checked_effort

log = logging.getLogger(__name__)

# A chunk's temporary arrays fit in the processor's cache.
_CHUNK = 32_768
# An intercept beyond this would overflow as a factor.
_MAX_EXPONENT = 300.0
# A probability nearer to 0 or 1 than this log-odds reads better, and fits better, as its log-odds.
_MAX_LOGIT = 5.0
# Beyond these values of df − 1, no data tells Student's t from the Cauchy or from the normal.
_EXCESS_DF = (0.001, 999.0)


def has_levels(tree: Expression) -> bool:
    """Tell whether a formula depends on a category."""
    return any(isinstance(node, Level) for node in walk(tree))


def tie(parameter: str) -> Variable:
    """Return what stands for one parameter's value in the formula of another, as in sd = c·mean."""
    # No column's name starts with this character.
    return Variable(f"\0{parameter}")


def untie(likelihood: Likelihood, trees: Sequence[Expression]) -> Trees:
    """Write each tie out in full. Constants are named first, so that their copies stay one."""
    named, used = name_constants(trees), variables(*trees)
    if not any(tie(parameter.name).name in used for parameter in likelihood.parameters):
        return named
    pairs = zip(likelihood.parameters, named, strict=True)
    definitions = {tie(p.name).name: p.link.inverse(tree, TREES) for p, tree in pairs}
    return tuple(substitute(tree, definitions) for tree in named)


Ranges = Mapping[str, tuple[float, float, float]]


@dataclass(frozen=True)
class Equation:
    """y ~ likelihood(parameters), where each parameter is a formula of the inputs.

    Attributes:
        trees: For each parameter, its formula on the link's scale. It may hold a `tie` to another.
        ranges: The least, median and greatest training value of each input that is used.
        signed_divisors: Those that took both signs in the training rows, without their constants' names.
        exact_zeros: The target was exactly 0 in the training rows in which the centre is.
    """

    likelihood: Likelihood
    trees: Trees
    ranges: Ranges = field(default_factory=dict)
    signed_divisors: Trees = ()
    exact_zeros: bool = False

    def trained_on(self, columns: Columns, ranges: Ranges) -> "Equation":
        """Return the equation with what it must know of its training rows to predict in others."""
        values = ((divisor, evaluate(divisor, columns)) for divisor in self._divisors)
        signed = tuple(divisor for divisor, value in values if (value < 0).any() and (value > 0).any())
        return replace(self, ranges=ranges, signed_divisors=signed)

    @cached_property
    def latents(self) -> Trees:
        """The formulas on the links' scales, in the inputs alone."""
        return untie(self.likelihood, self.trees)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return variables(*self.latents)

    @cached_property
    def values(self) -> dict[str, Expression]:
        """The formulas on the parameters' own scales."""
        return self.likelihood.values(self.latents, TREES)

    @cached_property
    def mean(self) -> Expression:
        """The formula of E[y]."""
        return self.likelihood.mean(self.values, TREES)

    def evaluate(self, columns: Columns, rows: int, warn: bool = True) -> Array:
        """Return the latents, shape (parameters, rows).

        In a row where a formula is undefined, or that lies beyond a pole which the training rows were
        all on one side of, the inputs are first moved into their training ranges.
        """
        latents = self._evaluate(columns, rows)
        if not self.ranges or not len(undefined_rows := np.flatnonzero(self._undefined(latents, columns))):
            return latents
        if warn:
            log.warning(
                f"The equation is undefined in {len(undefined_rows):,} rows outside the training range. "
                "They take its value at the edge of that range."
            )
        # An unseen label is no nearer to one category than to another.
        categories = {node.name for tree in self.latents for node in walk(tree) if isinstance(node, Level)}
        clipped = {
            name: np.clip(columns[name][undefined_rows], -np.inf if name in categories else low, high)
            for name, (low, _, high) in self.ranges.items()
        }
        inside = self._evaluate(clipped, len(undefined_rows))
        latents[:, undefined_rows] = np.where(
            self._undefined(inside, clipped), self._evaluate(self._medians, 1), inside
        )
        return latents

    def expected(self, columns: Columns, rows: int) -> Array:
        """Return E[y] at the latents that `evaluate` gives, with as little work as that takes."""
        likelihood, mean, undefined_rows = self.likelihood, np.empty(rows), []
        for start in range(0, rows, _CHUNK):
            chunk = {name: column[start : start + _CHUNK] for name, column in columns.items()}
            latents = [evaluate(f, chunk) if isinstance(f, Expression) else f for f in self._for_mean]
            mean[start : start + _CHUNK] = likelihood.mean(likelihood.values(latents))
            if self._can_fail and (undefined := self._undefined(latents, chunk)).any():
                undefined_rows.append(start + np.flatnonzero(undefined))
        if undefined_rows:
            index = np.concatenate(undefined_rows)
            clipped = self.evaluate({name: column[index] for name, column in columns.items()}, len(index))
            mean[index] = likelihood.mean(likelihood.values(clipped))
        return mean

    @cached_property
    def _can_fail(self) -> bool:
        return bool(self.ranges) and any(map(may_be_undefined, self.latents))

    @cached_property
    def _for_mean(self) -> list[Any]:
        """The latents, with a number for each that is constant, or that the mean has no use for."""
        marks = [tie(parameter.name) for parameter in self.likelihood.parameters]
        used = variables(self.likelihood.mean(self.likelihood.values(marks, TREES), TREES))
        return [
            (tree if variables(tree) else float(evaluate(tree, {})))
            if mark.name in used or may_be_undefined(tree)
            else 0.0
            for mark, tree in zip(marks, self.latents, strict=True)
        ]

    def _evaluate(self, columns: Columns, rows: int) -> Array:
        latents = np.empty((len(self.trees), rows))
        for row, tree in zip(latents, self.latents, strict=True):
            row[:] = evaluate(tree, columns if variables(tree) else {})
        return latents

    @cached_property
    def _medians(self) -> Columns:
        return {name: np.array([median]) for name, (_, median, _) in self.ranges.items()}

    @cached_property
    def _divisors(self) -> Trees:
        return tuple(dict.fromkeys(untie_constants(d) for tree in self.latents for d in divisors(tree)))

    @cached_property
    def guards(self) -> Trees:
        """What is positive on the training rows' side of each pole: ± each divisor that kept its sign."""
        return tuple(
            divisor if evaluate(divisor, self._medians) > 0 else -divisor
            for divisor in self._divisors
            if divisor not in self.signed_divisors
        )

    def _undefined(self, latents: Iterable[Any], columns: Columns) -> Array:
        checks = [np.isfinite(latent) for latent in latents if np.ndim(latent)]
        checks += [evaluate(guard, columns) > 0 for guard in self.guards]
        return ~reduce(np.logical_and, checks)

    def to_json(self) -> dict[str, Any]:
        return {
            "likelihood": self.likelihood.to_json(),
            "trees": [serialise.to_json(tree) for tree in self.trees],
            "ranges": dict(self.ranges),
            "signed_divisors": [serialise.to_json(divisor) for divisor in self.signed_divisors],
            "exact_zeros": self.exact_zeros,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "Equation":
        ranges = {name: (float(a), float(b), float(c)) for name, (a, b, c) in state["ranges"].items()}
        trees = tuple(map(serialise.from_json, state["trees"]))
        signed = tuple(map(serialise.from_json, state.get("signed_divisors", ())))
        return cls(
            families.from_json(state["likelihood"]), trees, ranges, signed, bool(state.get("exact_zeros"))
        )


def centre_of(likelihood: Likelihood, latents: Sequence[Expression]) -> Expression:
    """Return the centre in the target's units."""
    return likelihood.centre_link.inverse(latents[likelihood.centre], TREES)


def centre_latent(likelihood: Likelihood, centre: Expression) -> Expression:
    """Return the latent of the centre's parameter, given the centre in the target's units."""
    if likelihood.centre_link == LOG:
        return simplify(call("log", centre))
    return likelihood.centre_link.forward_formula(centre)


def as_powers(latent: Expression) -> Expression:
    """Write a + b·log(x) + c·log(y) as a + log(x^b·y^c), so that b and c snap as exponents."""
    powers, others = split_logarithms(latent)
    return add(*others, call("log", multiply(*powers))) if powers else latent


def for_print(parameter: Parameter, latent: Expression) -> Expression:
    """Respell a latent so that its constants are those of the formula on the parameter's own scale."""
    for path, node, _ in list(subtrees(latent)):
        match node:
            # A relative spread whose floor came out as 0.
            case Apply("pow", (Apply("pow", (Variable() as centre, Number(2.0))), Number(0.5))) if (
                parameter.spread
            ):
                latent = replace_at(latent, path, call("abs", centre))
    if isinstance(latent, Number):
        # What is left when an intercept snapped and the terms beside it went.
        latent = Constant(latent.value)
    if isinstance(latent, Constant) and latent.name is None:
        if parameter.link == LOGIT and abs(latent.value) < _MAX_LOGIT:
            probability = float(ARRAYS.logistic(np.array(latent.value)))
            return LOGIT.forward_formula(Constant(probability, parameter.name))
        low, high = map(math.log, _EXCESS_DF)
        if parameter.link == LOG_ABOVE_ONE and not low < latent.value < high:
            return Number(min(max(latent.value, low), high))
    return _as_product(latent) if parameter.logarithmic else latent


def _as_product(latent: Expression) -> Expression:
    """Write exp(a + log u) as A·u and exp(a + b·x) as A·exp(b·x). A longer sum stays a linear predictor."""
    powers, others = split_logarithms(latent)
    offsets = [
        t for t in others if isinstance(t, Constant) and t.name is None and abs(t.value) < _MAX_EXPONENT
    ]
    if not offsets or (len(others) > 2 and not powers):
        return latent
    others.remove(offsets[0])
    return add(call("log", simplify(multiply(Constant(math.exp(offsets[0].value)), *powers))), *others)


@dataclass(frozen=True)
class Settings:
    """What the user chose for the equation.

    Attributes:
        any_family: The equation may leave the GP's likelihood.
        effort: A key of `EFFORTS`.
        catalogue: The named models that compete.
    """

    max_order: int
    max_constants: int
    operators: frozenset[str]
    any_family: bool
    effort: str
    catalogue: tuple[NamedModel, ...]

    @classmethod
    def checked(
        cls,
        max_order: int,
        max_constants: int,
        operators: Iterable[str] | None,
        likelihood: str,
        effort: str = "normal",
        catalogue: CatalogueOption = True,
    ) -> "Settings":
        allowed = choose_operators(operators)
        if not isinstance(max_constants, Integral) or max_constants < 1:
            raise InputError(f"max_constants is {max_constants!r}. Give a whole number, such as 30.")
        any_family, models = likelihood == "auto", choose_catalogue(catalogue)
        return cls(max_order, max_constants, allowed, any_family, checked_effort(effort), models)
