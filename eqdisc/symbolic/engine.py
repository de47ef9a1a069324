"""What a search engine is given, what it returns, and what it provides."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.domain import is_safe_nearby, stretch
from eqdisc.formulas.evaluation import Columns, evaluate, jacobian
from eqdisc.formulas.expression import Expression, add, operands, variables
from eqdisc.formulas.length import naming_length
from eqdisc.formulas.operators import OPERATORS
from eqdisc.formulas.simplification import simplify
from eqdisc.symbolic.fitting.least_squares import EXACT_ERROR, Quadratic, refit
from eqdisc.symbolic.fitting.occam import is_determined
from eqdisc.symbolic.fitting.snapping import LOSS_TOLERANCE, snap, with_coefficients

# Noise in proportion to values of both signs cannot vanish with them. It levels off at this quantile of size.
_KNEE_QUANTILE = 0.03
_GRID_POINTS = 1000


@dataclass(frozen=True, eq=False)
class SearchTarget:
    """A curve or surface, known up to its uncertainty, for which a formula is wanted.

    Attributes:
        inputs: The names of the inputs.
        points: Where it is known, in the user's units, shape (points, inputs).
        values: Its value there, shape (points,).
        sd: The uncertainty of each value, shape (points,).
        modulo: Functions that a formula need not explain, shape (points, functions): a column of ones
            for a free offset, or a basis of the lower-order parts. By default there are none.
        sample_size: The effective one: how many independent measurements the points are worth. A GP's values
            are correlated, so this is about the number of its basis functions that the data determines.
        operators: What formulas may use beside sums and products.
        seconds: The time budget of an engine whose search has no end of its own.
        noisy: The values are raw observations, and `sd` gives their noise only up to a common factor.
        relative: The noise may instead be `sd` times the size of the value. Each formula is judged under
            whichever of the two suits it.
        guesses: Formulas to start from.
        from_scratch: False if the guesses come from a search of the same function, and need only polish.
        effort: How much work the search may do, as a multiple of the normal.
    """

    inputs: tuple[str, ...]
    points: Array
    values: Array
    sd: Array
    modulo: Array = field(default_factory=lambda: np.zeros((1, 0)))
    sample_size: float = 10.0
    operators: frozenset[str] = OPERATORS
    seconds: float = 10.0
    seed: int = 0
    noisy: bool = False
    relative: bool = False
    guesses: tuple[Expression, ...] = ()
    from_scratch: bool = True
    effort: float = 1.0

    @property
    def has_free_part(self) -> bool:
        """Whether formulas are matched only modulo some functions."""
        return self.modulo.size > 0

    @cached_property
    def columns(self) -> Columns:
        """The points, by input."""
        return dict(zip(self.inputs, np.ascontiguousarray(self.points.T, dtype=float), strict=True))

    @cached_property
    def free_directions(self) -> Array:
        """An orthonormal basis of `modulo / sd`, shape (points, rank)."""
        scaled = self.modulo / self.sd[:, None]
        scaled /= np.linalg.norm(scaled, axis=0) + 1e-300
        left, singular, _ = np.linalg.svd(scaled, full_matrices=False)
        return left[:, singular > 1e-9 * singular.max(initial=0)]

    @cached_property
    def _stretched(self) -> Columns:
        return {name: stretch(column) for name, column in self.columns.items()}

    def is_safe(self, expression: Expression) -> bool:
        """Tell whether a formula has no pole near the points, but for those that raw values show.

        A curve must also have a value between its points.
        """
        if len(self.inputs) == 1 and not self.noisy:
            grid = {self.inputs[0]: np.linspace(self.points.min(), self.points.max(), _GRID_POINTS)}
            if not np.isfinite(evaluate(expression, grid)).all():
                return False
        return is_safe_nearby(expression, self._stretched, shown_poles=self.noisy)

    def head(self, count: int) -> "SearchTarget":
        """Return the first `count` of raw values, which must be in random order."""
        if count >= len(self.values):
            return self
        points, values, sd = self.points[:count], self.values[:count], self.sd[:count]
        sample_size = self.sample_size * count / len(self.values)
        return replace(self, points=points, values=values, sd=sd, sample_size=sample_size)

    def exponential(self) -> "SearchTarget":
        """Return the target exp(values), whose sd by the delta method is exp(values) · sd."""
        return replace(self, values=np.exp(self.values), sd=np.exp(self.values) * self.sd)

    def whiten(self, functions: Array) -> Array:
        """Divide functions, shape (..., points), by `sd`, and remove what `modulo` explains."""
        scaled = functions / self.sd
        if not self.has_free_part:
            return scaled
        return scaled - (scaled @ self.free_directions) @ self.free_directions.T

    @cached_property
    def knee(self) -> float:
        """s in asinh(value / s), on which scale `relative` noise is even. For one sign it is a logarithm."""
        sizes = np.abs(self.values[self.values != 0])
        if not len(sizes):
            return 1.0
        has_one_sign = self.values.min() > 0 or self.values.max() < 0
        knee = 1e-3 * sizes.min() if has_one_sign else np.quantile(sizes, _KNEE_QUANTILE)
        # Its square must not underflow beside that of the largest value.
        return float(max(knee, 1e-100 * sizes.max()))

    @cached_property
    def typical_size(self) -> float:
        """The geometric mean of dy / d asinh(y/s), which makes the two kinds of noise comparable."""
        return float(np.exp(np.mean(np.log(np.hypot(self.values, self.knee)))))

    @cached_property
    def exact_misfit(self) -> float:
        """The misfit below which a formula counts as exact."""
        sizes = self.typical_size if self.relative else self.values
        return float(np.mean((EXACT_ERROR * sizes / self.sd) ** 2)) + 1e-300

    def _residual(self, predicted: Array) -> tuple[float, Array, Array]:
        """Return the misfit, the whitened residual, and the sd that whitens a change in `predicted`."""
        residual = self.whiten(predicted - self.values)
        misfit = float(np.mean(residual**2))
        if not self.relative:
            return misfit, residual, self.sd
        # Rounding in the large values is as much error as absolute noise can ever be rid of.
        misfit += float(np.mean((EXACT_ERROR * self.values / self.sd) ** 2))
        gaps = np.arcsinh(predicted / self.knee) - np.arcsinh(self.values / self.knee)
        relative = self.typical_size * gaps / self.sd
        if (relative_misfit := float(np.mean(relative**2))) < misfit:
            return relative_misfit, relative, self.sd * np.hypot(predicted, self.knee) / self.typical_size
        return misfit, residual, self.sd

    def is_relative(self, expression: Expression) -> bool:
        """Tell whether relative noise suits this formula."""
        return self.about(expression).sd is not self.sd

    def about(self, expression: Expression) -> "SearchTarget":
        """Return the target with the one kind of noise that suits this formula."""
        with np.errstate(all="ignore"):
            return replace(self, sd=self._residual(evaluate(expression, self.columns))[2], relative=False)

    def misfit(self, expression: Expression) -> float:
        """Return the mean squared error in units of `sd`. Up to 1 is within the uncertainty."""
        with np.errstate(all="ignore"):
            misfit = self._residual(evaluate(expression, self.columns))[0]
        return misfit if math.isfinite(misfit) else math.inf

    def loss(self, misfit: Any) -> Any:
        """Return sample_size/2 · misfit in nats, or sample_size/2 · log(misfit) if the values are `noisy`."""
        return self.sample_size / 2 * (np.log(misfit + self.exact_misfit) if self.noisy else misfit)

    def objective(self, expressions: Sequence[Expression]) -> Quadratic:
        """Return the `loss` of one formula, in the form that `refit` takes."""
        predicted, derivatives = jacobian(expressions[0], self.columns)
        misfit, residual, sd = self._residual(predicted)
        design = self.whiten(derivatives * (self.sd / sd))
        weight = self.sample_size / len(self.values) / (misfit + self.exact_misfit if self.noisy else 1.0)
        return Quadratic(self.loss(misfit), weight * (design @ residual), weight * (design @ design.T))

    def candidate(self, expression: Expression, engine: str) -> "Candidate":
        """Score a formula against this target."""
        fit = refit([expression], self.objective, steps=0, tolerance=math.inf)
        cost = fit.cost + naming_length(len(self.inputs), expression)
        return Candidate(expression, self.misfit(expression), cost, engine)


@dataclass(frozen=True)
class Candidate:
    """A formula for a target. `cost` is its negative log posterior, in nats."""

    expression: Expression
    misfit: float
    cost: float
    engine: str


def rank_candidates(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Return the finite candidates, best first."""
    finite = (candidate for candidate in candidates if math.isfinite(candidate.cost))
    return sorted(finite, key=lambda candidate: candidate.cost)


Searcher = Callable[[SearchTarget], list[Candidate]]


def orthonormal_basis(rows: Array) -> Array:
    """Return orthonormal rows with the same span, leaving out directions that are rounding error."""
    norms = np.linalg.norm(rows, axis=1)
    usable = np.isfinite(norms) & (norms > 0)
    if not usable.any():
        return rows[:0]
    rows = rows[usable] / norms[usable, None]
    eigenvalues, vectors = np.linalg.eigh(rows @ rows.T)
    kept = eigenvalues > 1e-11
    return (vectors[:, kept] / np.sqrt(eigenvalues[kept])).T @ rows


class Engine:
    """A search for formulas. Entering it starts any warm-up and returns at once; leaving it ends all work.

    Attributes:
        refines_guesses: Its `search` starts from the guesses, and returns formulas that need no `polish`.
        distributable: It can run on a cluster's workers, having no process that belongs to this machine.
        failed: It raised an `EngineError`, and the search went on without it.
    """

    name: str
    refines_guesses = False
    distributable = False
    failed = False

    @classmethod
    def setup_advice(cls) -> str | None:
        """Return one line on how to set the engine up, or None if it is ready."""
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        return None

    def search(self, target: SearchTarget) -> list[Candidate]:
        """Return formulas for the target, best first, including simpler ones that fit less well."""
        raise NotImplementedError

    def polish(self, target: SearchTarget, formulas: Iterable[Expression]) -> list[Candidate]:
        """Give formulas a coefficient in each term, and return them as `shortest` does."""
        return self.shortest(target, [simplify(with_coefficients(formula)) for formula in formulas])

    def shortest(self, target: SearchTarget, formulas: Iterable[Expression]) -> list[Candidate]:
        """Refit and snap formulas. Leave out those with a pole near the points, or undetermined constants."""
        if target.has_free_part:
            formulas = (add(*filter(variables, operands(formula, "add"))) for formula in formulas)
        fits = [refit([formula], target.objective, 20, LOSS_TOLERANCE) for formula in formulas]
        snapped = [snap(fit, target.objective, target.is_safe, failures=2) for fit in fits]
        trees = [
            fit.expressions[0]
            for fit in snapped
            if not target.noisy or is_determined(fit.expressions, fit.curvature)
        ]
        return rank_candidates(
            target.candidate(tree, self.name) for tree in dict.fromkeys(trees) if target.is_safe(tree)
        )
