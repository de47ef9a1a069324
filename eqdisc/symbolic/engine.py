"""What a search engine is given, what it returns, and how one is chosen."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import EngineError, InputError
from eqdisc.formulas.evaluation import Columns, evaluate
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.operators import OPERATORS
from eqdisc.symbolic.algebra import tidy
from eqdisc.symbolic.domain import is_safe_nearby, stretch
from eqdisc.symbolic.length import description_length
from eqdisc.symbolic.polish import TOLERANCE, snap
from eqdisc.symbolic.refit import Quadratic, least_squares, refit

_ENGINES = {
    "builtin": ("eqdisc.symbolic.builtin", "BuiltinEngine"),
    "pysr": ("eqdisc.symbolic.pysr", "PySREngine"),
}
# Relative errors below this are taken for rounding, so that no formula grows in order to explain them.
_EXACT = 1e-7


@dataclass(frozen=True, eq=False)
class SearchTarget:
    """A curve or surface, known up to its uncertainty, for which a formula is wanted.

    Attributes:
        inputs: The names of the inputs.
        points: Where it is known, in the user's units, shape (points, inputs).
        values: Its value there, shape (points,).
        sd: The uncertainty of each value, shape (points,).
        modulo: Functions that a formula need not explain, shape (points, functions): a column of ones
            for a free offset, or a basis of the lower-order parts. None if it must explain everything.
        evidence: How many independent measurements the points are worth. A GP's values are correlated,
            so this is about the number of its basis functions that the data determines.
        operators: What formulas may use beside sums and products.
        seconds: The time budget of an engine whose search has no end of its own.
        noisy: The values are raw observations, and `sd` gives their noise only up to a common factor.
        guesses: Formulas to start from.
        fresh: False if the guesses come from a search of the same function, and need only finishing.
    """

    inputs: tuple[str, ...]
    points: Array
    values: Array
    sd: Array
    modulo: Array | None = None
    evidence: float = 10.0
    operators: frozenset[str] = OPERATORS
    seconds: float = 10.0
    seed: int = 0
    noisy: bool = False
    guesses: tuple[Expression, ...] = ()
    fresh: bool = True

    @cached_property
    def columns(self) -> Columns:
        """The points, by input."""
        return dict(zip(self.inputs, np.ascontiguousarray(self.points.T, dtype=float), strict=True))

    @cached_property
    def free_directions(self) -> Array:
        """An orthonormal basis of `modulo / sd`, shape (points, rank)."""
        if self.modulo is None:
            return np.zeros((len(self.values), 0))
        scaled = self.modulo / self.sd[:, None]
        left, singular, _ = np.linalg.svd(scaled / (np.linalg.norm(scaled, axis=0) + 1e-300), False)
        return left[:, singular > 1e-9 * singular[0]]

    def whiten(self, functions: Array) -> Array:
        """Divide functions, shape (..., points), by `sd`, and remove what `modulo` explains."""
        scaled = functions / self.sd
        if self.modulo is None:
            return scaled
        return scaled - (scaled @ self.free_directions) @ self.free_directions.T

    def misfit(self, expression: Expression) -> float:
        """Return the mean squared error in units of `sd`. Up to 1 is within the uncertainty."""
        with np.errstate(all="ignore"):
            misfit = float(np.mean(self.whiten(evaluate(expression, self.columns) - self.values) ** 2))
        return misfit if math.isfinite(misfit) else math.inf

    @cached_property
    def exact_misfit(self) -> float:
        """The misfit below which a formula counts as exact."""
        return float(np.mean((_EXACT * self.values / self.sd) ** 2)) + 1e-300

    def loss(self, misfit: Any) -> Any:
        """Return the cost in nats of a misfit, or of an array of them."""
        return self.evidence / 2 * (np.log(misfit + self.exact_misfit) if self.noisy else misfit)

    def objective(self, expressions: Sequence[Expression]) -> Quadratic:
        """The `loss` of one formula, in the form that `refit` takes."""
        squares = least_squares(self.columns, self.values, self.whiten)(expressions)
        misfit = 2 * squares.loss / len(self.values)
        weight = self.evidence / len(self.values) / (misfit + self.exact_misfit if self.noisy else 1.0)
        return Quadratic(self.loss(misfit), weight * squares.gradient, weight * squares.curvature)

    def candidate(self, expression: Expression, engine: str) -> "Candidate":
        """Score a formula against this target."""
        misfit = self.misfit(expression)
        return Candidate(expression, misfit, self.loss(misfit) + description_length(expression), engine)


@dataclass(frozen=True)
class Candidate:
    """A formula for a target. `cost` is its description length plus that of its errors, in nats."""

    expression: Expression
    misfit: float
    cost: float
    engine: str


def ranked(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return the finite candidates, best first."""
    return sorted((one for one in candidates if math.isfinite(one.cost)), key=lambda one: one.cost)


class Engine:
    """A search for formulas. Entering it starts any warm-up and returns at once; leaving it ends all work."""

    name: str
    # Whether its `search` starts from the guesses, and returns formulas that need no `finish`.
    polishes = False
    failed = False

    @classmethod
    def missing(cls) -> str | None:
        """Return one line on how to set the engine up, or None if it is ready."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def search(self, target: SearchTarget) -> list[Candidate]:
        """Return formulas for the target, best first, including simpler ones that fit less well."""
        raise NotImplementedError

    def finish(self, target: SearchTarget, formulas: Iterable[Expression]) -> list[Candidate]:
        """Tidy, refit and snap formulas, and leave out those with a pole near the points."""
        rows = {name: stretch(column) for name, column in target.columns.items()}
        fits = [refit([tidy(formula)], target.objective, 20, TOLERANCE) for formula in formulas]
        finished = [snap(fit, target.objective, failures=2).expressions[0] for fit in fits]
        return ranked(
            target.candidate(formula, self.name) for formula in finished if is_safe_nearby(formula, rows)
        )


def _engine_class(name: str) -> type[Engine]:
    module, attribute = _ENGINES[name]
    return getattr(import_module(module), attribute)


@contextmanager
def open_engines(choice: str) -> Iterator[Sequence[Engine]]:
    """Start the engine of that name, or for "auto" every engine that is set up."""
    if choice != "auto" and choice not in _ENGINES:
        raise InputError(f"There is no engine {choice!r}. Choose from auto, {', '.join(_ENGINES)}.")
    with ExitStack() as stack:
        engines = []
        for name in _ENGINES if choice == "auto" else [choice]:
            kind = _engine_class(name)
            if (advice := kind.missing()) is None:
                engines.append(stack.enter_context(kind()))
            elif choice == "auto":
                logging.getLogger("eqdisc").warning(advice)
            else:
                raise EngineError(advice)
        yield engines


def can_travel(engines: Sequence[Engine]) -> bool:
    """Say whether these engines can run on a cluster's workers. PySR's process belongs to this machine."""
    return all(engine.name == "builtin" for engine in engines)


def search(engines: Sequence[Engine], target: SearchTarget, thrifty: bool = True) -> list[Candidate]:
    """Give the target to each engine, and rank all that they find.

    If `thrifty`, the better the formula that one engine finds, the less of the budget the next one gets.
    """
    from eqdisc.symbolic.budget import share

    found: list[Candidate] = []
    for engine in engines:
        if engine.failed:
            continue
        try:
            if engine.polishes:
                found += engine.search(target)
            else:
                part = share(target, ranked(found)[0]) if thrifty and found and target.fresh else 1.0
                own = replace(target, seconds=part * target.seconds)
                raw = [one.expression for one in engine.search(own)] if target.fresh else []
                found += engine.finish(target, [*raw, *target.guesses])
        except EngineError as error:
            if all(other.failed for other in engines if other is not engine):
                raise
            engine.failed = True
            logging.getLogger("eqdisc").warning(f"{error} Going on without {engine.name}.")
    return ranked(found)
