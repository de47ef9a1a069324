"""A front of candidate formulas, the choice of one, and the steps by which a user refines it.

Equations for tables, vector fields and particle kernels all keep their candidates here.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import reduce
from numbers import Real
from typing import Any, Generic, Self, TypeVar

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants, replace_constants
from eqdisc.formulas.expression import Expression, Number
from eqdisc.names import listed

T = TypeVar("T")
# The arguments of one call of `refine`, as plain data that can be saved.
Step = dict[str, Any]
MAX_SECONDS = 3600
# In nats. A form this far behind the best could still catch up, by a closer fit or simple constants.
RIVAL_NATS = 10.0


def pareto_front(ranked: Iterable[T], loss: Callable[[T], float], ratio: float = 1.0) -> list[T]:
    """Of candidates ranked by length, return each whose loss is below `ratio` times that of the last kept."""
    front: list[T] = []
    for candidate in ranked:
        if loss(candidate) < (ratio * loss(front[-1]) if front else math.inf):
            front.append(candidate)
    return front


def posterior_weights(costs: Sequence[float]) -> Array:
    """Return exp(−cost) / Σ exp(−cost), the probabilities of candidates with these description lengths."""
    weights = np.exp(min(costs) - np.array(costs))
    return weights / weights.sum()


class Front(tuple[T, ...]):
    """Candidates, of which a result stands for the `chosen` one, after these `steps` of refinement."""

    chosen: int
    steps: tuple[Step, ...]

    def __new__(cls, candidates: Iterable[T], chosen: int = 0, steps: tuple[Step, ...] = ()) -> Self:
        front = super().__new__(cls, candidates)
        front.chosen, front.steps = chosen, steps
        return front

    @property
    def current(self) -> T:
        return self[self.chosen]

    def after(self, step: Step, candidates: Iterable[T], chosen: int = 0) -> "Front[T]":
        """Return the front of the candidates that one more step leaves."""
        return Front(candidates, chosen, (*self.steps, step))


class Refinable(ABC, Generic[T]):
    """A result with a front, which `refine` changes one step at a time."""

    front: Front[T]

    @property
    def chosen(self) -> int:
        """The row of `candidates` that this result stands for."""
        return self.front.chosen

    @property
    def steps(self) -> tuple[Step, ...]:
        """The arguments of each call of `refine` that led here."""
        return self.front.steps

    @abstractmethod
    def refine(self, *arguments: Any, **step: Any) -> Self:
        """Return a new result after one step. Each kind of result has its own arguments."""

    def replay(self, steps: Iterable[Mapping[str, Any]]) -> Self:
        """Return the result of making the `steps` of another result on this one."""
        return reduce(lambda result, step: result.refine(**step), steps, self)


def action_of(step: Mapping[str, Any], actions: Sequence[str], options: Collection[str] = ()) -> str:
    """Return the one action that a step names. Beside it, the step may hold only `options`."""
    named = [name for name in step if name not in options]
    if len(named) != 1 or named[0] not in actions:
        raise InputError(f"Give exactly one of {', '.join(actions)}. Chain calls for several changes.")
    return named[0]


def checked_candidate(number: Any, count: int) -> int:
    """Return the index of one of `count` candidates."""
    if not isinstance(number, Real) or number not in range(count):
        raise InputError(f"There is no candidate {number!r}. Give a row number from 0 to {count - 1}.")
    return int(float(number))


def checked_seconds(seconds: Any) -> float:
    """Return the length of a further search."""
    if not isinstance(seconds, Real) or not 0 < float(seconds) <= MAX_SECONDS:
        raise InputError(f"seconds is {seconds!r}. Give a number above 0 and at most {MAX_SECONDS}.")
    return float(seconds)


def checked_values(values: Any) -> dict[str, float]:
    """Return the values at which constants are to be fixed."""
    numbers = values.values() if isinstance(values, Mapping) else ()
    if not numbers or not all(isinstance(value, Real) and math.isfinite(value) for value in numbers):
        raise InputError("Give `fix` as names and finite numbers, as in fix={'c2': 1.5}.")
    return {name: float(value) for name, value in values.items()}


def fix_constants(trees: Sequence[Expression], values: Mapping[str, float]) -> tuple[Expression, ...]:
    """Return the formulas with fixed numbers in the place of the constants of these names."""
    fitted = index_constants(trees)[1]
    names = [constant.name for constant in fitted if constant.name]
    if unknown := [name for name in values if name not in names]:
        raise InputError(
            f"There is no constant {unknown[0]!r}. The constants are {listed(names, 60) or 'none'}."
        )
    return replace_constants(trees, [Number(values[str(c.name)]) if c.name in values else c for c in fitted])
