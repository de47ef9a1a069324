"""Whether an equation is a law, an approximation, or neither."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eqdisc.discovery.equation import Equation

LAW, APPROXIMATION, NONE = "law", "approximation", "none"
_IN_WORDS = {LAW: "A law", APPROXIMATION: "An approximation", NONE: "No law"}
# Odds of four to one against all its rivals together.
_LAW_WEIGHT = 0.8
# In nats. A log-likelihood ratio L of two close models has a variance of about 2L, so this is two sd from 0.
_CLEAR_LAG = 8.0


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
    """

    design_effect: float = 1.0
    guarded: bool = False
    weight: float = 1.0
    rivals: int = 0
    gain: float = math.inf
    lag: float = 0.0
    saturated: bool = False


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
    if diagnostics.weight < _LAW_WEIGHT:
        return Status(APPROXIMATION, "rival equations fit as well or better")
    if not diagnostics.rivals:
        return Status(LAW, "its errors look like noise, though it was weighed against no other form")
    return Status(
        LAW, "its errors look like noise, and it is far likelier than any other form that was tried"
    )
