"""The priors as constraints on a whole equation, and fits under them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd

from eqdisc.arrays import Array
from eqdisc.discovery.constrained.symmetric_terms import SymmetricTerms
from eqdisc.discovery.equation import Equation, untie
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, Fitter
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.formulas.constants import coefficient_mask
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Expression, Trees
from eqdisc.gp import AdditiveGP
from eqdisc.gp.constrained.posterior import ConstrainedPosterior
from eqdisc.likelihoods import Likelihood
from eqdisc.likelihoods.links import TREES
from eqdisc.priors.checking import ModelFunctions
from eqdisc.priors.compilation import ConstraintSet, read_measurements
from eqdisc.priors.constraints import Constraint, Relation
from eqdisc.priors.setting import Output, Setting
from eqdisc.priors.verdicts import Verdict
from eqdisc.symbolic.fitting.constrained import refit_under
from eqdisc.symbolic.fitting.least_squares import Objective
from eqdisc.symbolic.fitting.penalties import FormulaConstraints
from eqdisc.symbolic.fitting.snapping import LOSS_TOLERANCE

# Relative to the latent's scale. A required part that varies by less is not there.
_PRESENT = 1e-6
# At which an equation is checked as a whole.
_SITES = 100
# Rows that are enough for the information of a mean row.
_INFORMATION_ROWS = 500


@dataclass(frozen=True, eq=False)
class EquationConstraints:
    """A constraint set, with what the GP has learned of its unknown numbers.

    Attributes:
        known: Each latent's known part, at the GP's constants.
        information: For each latent, the Fisher information of a mean row, of which there are `rows`.
    """

    constraint_set: ConstraintSet
    verdicts: tuple[Verdict, ...]
    known: tuple[Expression, ...]
    information: Array
    rows: int
    _compiled: dict[Trees, FormulaConstraints] = field(default_factory=dict, init=False)

    def __str__(self) -> str:
        return " and ".join(map(str, self.constraint_set.priors))

    @property
    def likelihood(self) -> Likelihood:
        return self.constraint_set.likelihood

    @cached_property
    def terms(self) -> list[SymmetricTerms]:
        """What each latent's structure means for its terms."""
        return [SymmetricTerms(latent, self.constraint_set.box) for latent in self.constraint_set.latents]

    @cached_property
    def on_formulas(self) -> FormulaConstraints:
        """Those that a fit of the constants can impose."""
        return self.beside_known(())

    def beside_known(self, known: tuple[Expression, ...]) -> FormulaConstraints:
        """Return the same for formulas that leave these parts of the latents out."""
        if known not in self._compiled:
            imposed = [
                c for constraints in self._by_prior for c in constraints if c.relation is not Relation.NONZERO
            ]
            self._compiled[known] = self._compile(imposed, known)
        return self._compiled[known]

    def missing(self, trees: Sequence[Expression]) -> list[Constraint]:
        """Return the constraints of the required parts that these formulas lack."""
        required = [c for c in self.constraint_set.constraints if c.relation is Relation.NONZERO]
        sizes = self._compile(required, ()).violations(trees)
        return [constraint for constraint, size in zip(required, sizes, strict=True) if size < _PRESENT]

    def violations(self, equation: Equation) -> tuple[float | None, ...]:
        """Return the figure of each prior's own check."""
        latents = [partial(evaluate, latent) for latent in equation.latents]
        model = ModelFunctions(
            equation.likelihood, latents, self.on_formulas.outputs(equation.trees), self.sites
        )
        return tuple(
            prior.check_model(constraints, model, self.constraint_set.setting).violation
            for prior, constraints in zip(self.constraint_set.priors, self._by_prior, strict=True)
        )

    @cached_property
    def sites(self) -> dict[str, Array]:
        box = self.constraint_set.box
        return {"": np.zeros(_SITES), **box.sample(box.knots, _SITES, np.random.default_rng(0))}

    @cached_property
    def _by_prior(self) -> list[list[Constraint]]:
        return [
            [constraint.with_estimates(verdict.learned) for constraint in constraints]
            for constraints, verdict in zip(self.constraint_set.by_prior, self.verdicts, strict=True)
        ]

    def _compile(self, constraints: Sequence[Constraint], known: Sequence[Expression]) -> FormulaConstraints:
        strength = self.rows * self.information * np.square(self.constraint_set.setting.scales)
        if self.constraint_set.setting.is_potential:
            # A potential comes without the spread, which is idle.
            return FormulaConstraints(constraints, strength.tolist(), lambda trees, _: trees[0])
        return FormulaConstraints(
            constraints, strength.tolist(), partial(_output_formula, self.likelihood, known)
        )


def _output_formula(
    likelihood: Likelihood, known: Sequence[Expression], trees: Sequence[Expression], output: Output
) -> Expression:
    latents = [part + tree for part, tree in zip(known, trees, strict=True)] if known else trees
    return output.value(likelihood, untie(likelihood, latents), TREES)


@dataclass(frozen=True, eq=False, kw_only=True)
class ConstrainedProblem(FitProblem):
    """A fit in which violating a constraint costs as much as a like misfit to the rows.

    That guides a search. A `ConstrainedFitter` then makes the constraints hold exactly.
    """

    constraints: EquationConstraints

    constrained: ClassVar[bool] = True

    @property
    def _penalty_weight(self) -> float:
        return len(self.rows) / self.constraints.rows

    def loss(self, equation: Equation) -> float:
        constraints = self.constraints.beside_known(self.known)
        with np.errstate(all="ignore"):
            return super().loss(equation) + constraints.penalty(equation.trees, self._penalty_weight).loss

    def objective(self, likelihood: Likelihood, discount: float = 1.0) -> Objective:
        constraints = self.constraints.beside_known(self.known)
        return constraints.penalised(self.misfit(likelihood, discount), self._penalty_weight / discount)

    def admits_term(self, index: int, term: Expression) -> bool:
        return self.constraints.terms[index].admits(term)

    def admits(self, equation: Equation) -> bool:
        transform = self.constraints.constraint_set.setting.schema.transform
        return transform.admits(equation.likelihood, equation.latents, self.constraints.sites)

    def suggested_terms(self, index: int, terms: Iterable[Expression]) -> list[Expression]:
        return self.constraints.terms[index].suggest(terms)

    def is_known_wave(self, term: Expression) -> bool:
        return any(latent.is_wave(term) and latent.admits(term) for latent in self.constraints.terms)

    def violations(self, equation: Equation) -> tuple[float | None, ...]:
        return self.constraints.violations(equation)


def constrain(problem: FitProblem, model: AdditiveGP, frame: pd.DataFrame) -> FitProblem:
    """Return the problem under the GP's priors, if it has any. They hold over the whole table's range.

    Args:
        frame: The problem's rows as they came, for any prior's measured columns.
    """
    posterior, table = model.fitted_.posterior, problem.table
    if not isinstance(posterior, ConstrainedPosterior):
        return problem
    priors, target = posterior.constraint_set.priors, posterior.constraint_set.setting.target
    setting = Setting.of(model.schema_, posterior.likelihood, target, table.matrix, table.y)
    constraint_set = ConstraintSet.covering(
        priors, read_measurements(priors, setting, frame), dict(table.columns)
    )
    sample = problem.sample(_INFORMATION_ROWS)
    weights = sample.irls_at(posterior.likelihood, posterior.moments(sample.rows.matrix)[0]).weights
    constraints = EquationConstraints(
        constraint_set, posterior.verdicts, posterior.known_parts, weights.mean(axis=1), len(problem.rows)
    )
    return ConstrainedProblem(problem.rows, table, serial=problem.serial, constraints=constraints)


@dataclass(frozen=True)
class ConstrainedFitter(Fitter):
    """Makes a problem's constraints hold exactly. Under a guarded `base`, only coefficients move."""

    base: Fitter = FREE

    @property
    def guarded(self) -> bool:
        return self.base.guarded

    def fit(
        self,
        likelihood: Likelihood,
        trees: Sequence[Expression],
        problem: FitProblem,
        tolerance: float = LOSS_TOLERANCE,
    ) -> FittedEquation:
        assert isinstance(problem, ConstrainedProblem)
        held = ~coefficient_mask(trees) & self.guarded
        fit = refit_under(trees, problem.misfit(likelihood), problem.constraints.on_formulas, tolerance, held)
        return FittedEquation(likelihood, fit, problem, self)
