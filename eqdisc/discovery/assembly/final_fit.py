"""The final fit, on the full data, and the front as it is reported."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from eqdisc.discovery.equation import Equation, for_print
from eqdisc.discovery.fitting.dispersion import Dispersion
from eqdisc.discovery.fitting.fitted import FittedEquation
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.discovery.fitting.sandwich import widen
from eqdisc.discovery.fitting.uncertainty import Uncertainty
from eqdisc.discovery.validation.status import UNCHECKED, Diagnostics, Status, decide_status
from eqdisc.formulas.constants import name_constants
from eqdisc.symbolic.catalogue import ModelLabel
from eqdisc.symbolic.fitting.snapping import unsnap
from eqdisc.symbolic.front import Front, posterior_weights

# In nats. The reported constants are then within a hundredth of a standard error of the best.
_FINAL_TOLERANCE = 5e-5
# An approximation has no true constants to reach, and converges slowly.
_APPROXIMATION_TOLERANCE = 0.05
# Rows that are enough for the standard errors of an equation that was not chosen.
_RIVAL_ROWS = 4000


@dataclass(frozen=True)
class FrontEntry:
    """One equation of the front.

    Attributes:
        standard_errors: One for each of its constants, from left to right.
        held_out: Its mean negative log-likelihood on rows that it was not fitted to, if there were any.
        weight: Its share of the front's posterior probability, by description length.
        precisions: Each constant's standard error with the others held, which is how finely it must be
            printed for the printed equation to fit as well as the real one.
        checks: Its figure for each prior.
        guarded: Its terms were chosen one by one under the checks of an approximation.
        model: The named model that it is, if any.
        handicap: Nats that a named model's prior adds to its description length, which are negative.
        status: Whether it is a law, and why.
        uncertainty: The joint posterior of its constants.
    """

    equation: Equation
    standard_errors: tuple[float, ...]
    held_out: float | None
    weight: float
    precisions: tuple[float, ...] = ()
    checks: tuple[float | None, ...] = ()
    guarded: bool = False
    model: ModelLabel = field(default_factory=ModelLabel)
    handicap: float = 0.0
    status: Status = UNCHECKED
    uncertainty: Uncertainty = field(default_factory=Uncertainty)

    @classmethod
    def of(
        cls, fitted: FittedEquation, design_effect: float, held_out: float | None, weight: float
    ) -> "FrontEntry":
        """Take the covariance as the inverse Fisher information, times the design effect and n / (n − k)."""
        # A spread that is fitted together with k other constants comes out too small, as in least squares.
        has_spread = any(parameter.spread for parameter in fitted.likelihood.parameters)
        rows, others = len(fitted.problem.rows), fitted.constant_count - 1 if has_spread else 0
        freedom = max(rows - others, 1)
        fit = fitted.discounted(design_effect * rows / freedom)
        precisions = np.fmin(fit.standard_errors, (np.diag(fit.curvature) + 1e-300) ** -0.5)
        fit = widen(fit, fitted)
        errors, checks = tuple(fit.standard_errors.tolist()), fitted.problem.violations(fitted.equation)
        return cls(
            fitted.predictor,
            errors,
            held_out,
            weight,
            tuple(precisions.tolist()),
            checks,
            fitted.fitter.guarded,
            uncertainty=Uncertainty(tuple(map(tuple, fit.covariance_root.tolist())), rows, freedom),
        )

    def with_status(self, diagnostics: Diagnostics) -> "FrontEntry":
        return replace(self, status=decide_status(self.equation, diagnostics))

    def to_json(self) -> dict[str, Any]:
        parts = {
            "equation": self.equation.to_json(),
            "model": asdict(self.model),
            "status": asdict(self.status),
            "uncertainty": asdict(self.uncertainty),
        }
        return vars(self) | parts

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "FrontEntry":
        errors = tuple(map(float, state["standard_errors"]))
        precisions = tuple(map(float, state.get("precisions", ())))
        checks = tuple(None if figure is None else float(figure) for figure in state.get("checks", ()))
        equation = Equation.from_json(state["equation"])
        entry = cls(equation, errors, state["held_out"], float(state["weight"]), precisions, checks)
        if "uncertainty" in state:
            entry = replace(entry, uncertainty=Uncertainty.from_json(state["uncertainty"], len(errors)))
        if "status" not in state:
            return entry
        model, status = ModelLabel.from_json(state["model"]), Status.from_json(state["status"])
        return replace(
            entry,
            guarded=bool(state["guarded"]),
            handicap=float(state.get("handicap", 0)),
            model=model,
            status=status,
        )


def final_fit(
    fitted: FittedEquation, problem: FitProblem, tolerance: float = _FINAL_TOLERANCE
) -> FittedEquation:
    """Return the equation as it will be printed, with named constants that solve this problem."""
    trees = name_constants(list(map(for_print, fitted.likelihood.parameters, fitted.trees)))
    final = fitted.refit(trees, problem, tolerance)
    if not final.is_valid and problem is not fitted.problem:
        return final_fit(fitted, fitted.problem, math.inf)
    if math.isfinite(final.fit.loss):
        return final
    # The new spelling could not be held to the priors.
    return replace(fitted, fit=replace(fitted.fit, expressions=name_constants(fitted.trees)))


def final_front(
    front: Front[FittedEquation], dispersion: Dispersion, test: FitProblem, full: FitProblem
) -> Front[FrontEntry]:
    """Score the front on the held-out rows, and fit the chosen equation to the full data."""
    weights, entries = posterior_weights([fitted.cost(dispersion.penalty) for fitted in front]), []
    for fitted, weight in zip(front, weights.tolist(), strict=True):
        if fitted is front.current:
            tolerance = _APPROXIMATION_TOLERANCE if fitted.fitter.guarded else _FINAL_TOLERANCE
            final = final_fit(_snap_again(fitted, full, dispersion), full, tolerance)
        else:
            final = _respell(fitted)
        held_out = test.mean_nll(fitted.predictor)
        entries.append(
            replace(
                FrontEntry.of(final, dispersion.design_effect, held_out, weight),
                model=fitted.model,
                handicap=fitted.handicap if fitted.model else 0.0,
            )
        )
    return Front(entries, front.chosen)


def _snap_again(chosen: FittedEquation, full: FitProblem, dispersion: Dispersion) -> FittedEquation:
    """Return the chosen equation with its plainest constants, some of which could not count in the choice.

    Any that were snapped on a sample are freed first, since all the rows may refute them.
    """
    # Priors fix numbers too, an approximation has no round ones, and a named model has its own constants.
    if full.constrained or chosen.fitter.guarded or chosen.model:
        return chosen
    unsnapped = tuple(unsnap(tree, keep_ones=True) for tree in chosen.trees)
    snapped = chosen.refit(unsnapped, full, math.inf).snap(dispersion, "plain")
    return snapped if snapped.is_valid else chosen


def _respell(fitted: FittedEquation) -> FittedEquation:
    """Return an equation as it will be printed, with the same constants and their errors from a sample."""
    problem, sample = fitted.problem, fitted.problem.sample(_RIVAL_ROWS)
    fit = final_fit(fitted, sample, math.inf).fit
    curvature = fit.curvature * len(problem.rows) / len(sample.rows)
    return FittedEquation(fitted.likelihood, replace(fit, curvature=curvature), problem, fitted.fitter)
