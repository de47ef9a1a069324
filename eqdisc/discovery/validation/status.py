"""Whether an equation is a law, an approximation, or neither."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eqdisc.discovery.equation import Equation, has_levels
from eqdisc.formulas.expression import Expression, add, call, operands, variables
from eqdisc.formulas.length import NATS_PER_INPUT, description_length
from eqdisc.formulas.simplification import simplify
from eqdisc.symbolic.library import terms_of

LAW, APPROXIMATION, NONE = "law", "approximation", "none"
_IN_WORDS = {LAW: "A law", APPROXIMATION: "An approximation", NONE: "No law"}
# Odds of four to one against all its rivals together.
_LAW_WEIGHT = 0.8
# In nats. A log-likelihood ratio L of two close models has a variance of about 2L, so this is two sd from 0.
_CLEAR_LAG = 8.0
# In nats. There are too many forms this long for a search to have tried those that could beat it.
_PATCHWORK_NATS = 32.0


@dataclass(frozen=True)
class Status:
    """`kind` is "law", "approximation" or "none", and `reason` says why in a clause."""

    kind: str
    reason: str

    def __str__(self) -> str:
        return f"{_IN_WORDS[self.kind]}: {self.reason}."

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> "Status":
        if state["kind"] not in _IN_WORDS:
            raise ValueError("There is no such status.")
        return cls(state["kind"], str(state["reason"]))


UNCHECKED = Status(APPROXIMATION, "it has not been checked")


@dataclass(frozen=True)
class Diagnostics:
    """What an equation's status rests on. A default stands for a check that could not be made.

    Attributes:
        design_effect: That of its errors.
        guarded: Its terms were chosen one by one under the checks of an approximation.
        weight: Its probability among the equations that it was weighed against, of which there are `rivals`.
        gain: The nats by which it beats a constant on all the held-out rows.
        lag: The nats by which the GP beats it on them.
        saturated: It has a constant for each distinct point of its inputs.
        exact: Its only errors are those of rounding.
    """

    design_effect: float = 1.0
    guarded: bool = False
    weight: float = 1.0
    rivals: int = 0
    gain: float = math.inf
    lag: float = 0.0
    saturated: bool = False
    exact: bool = False


def _excess_length(equation: Equation) -> float:
    """Return the most by which a group of the centre's terms that share inputs is longer than their product.

    A law may have many terms in different inputs. A patchwork returns to the same ones.
    """
    likelihood, groups = equation.likelihood, list[Expression]()
    tree = equation.trees[likelihood.centre]
    if likelihood.parameters[likelihood.centre].logarithmic and len(terms_of(tree)) == 1:
        tree = call("exp", add(*filter(variables, operands(tree, "add"))))
    for term in filter(variables, operands(simplify(tree), "add")) if not has_levels(tree) else ():
        linked = [group for group in groups if set(variables(group)) & set(variables(term))]
        groups = [*(group for group in groups if group not in linked), add(*linked, term)]
    return max(
        (description_length(group) - NATS_PER_INPUT * len(variables(group)) for group in groups), default=0.0
    )


def decide_status(equation: Equation, diagnostics: Diagnostics) -> Status:
    """Return "law" only if no check speaks against it."""
    if not equation.inputs:
        return Status(NONE, "the equation depends on no input")
    if not diagnostics.gain > 0:
        return Status(NONE, "the equation does no better than a constant on held-out rows")
    if diagnostics.guarded:
        return Status(APPROXIMATION, "no short formula explains the data, so this one was built term by term")
    if diagnostics.design_effect > 1:
        return Status(APPROXIMATION, "its errors keep a pattern")
    if diagnostics.lag > _CLEAR_LAG:
        return Status(APPROXIMATION, "the GP predicts held-out rows clearly better")
    if diagnostics.saturated:
        return Status(APPROXIMATION, "the inputs take so few values that any form would fit")
    if not diagnostics.exact and _excess_length(equation) > _PATCHWORK_NATS:
        return Status(APPROXIMATION, "it is so long that other forms could fit as well")
    if diagnostics.weight < _LAW_WEIGHT:
        return Status(APPROXIMATION, "rival equations fit as well or better")
    if not diagnostics.rivals:
        return Status(LAW, "its errors look like noise, though it was weighed against no other form")
    return Status(
        LAW, "its errors look like noise, and it is far likelier than any other form that was tried"
    )
