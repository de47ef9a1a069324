"""Equations against a constant and the GP on the held-out rows, and the veto of one that is worse.

A law without noise has a spread so small that one row a hair outside it costs more than all the others gain.
So an equation that loses is scored again with its spread rescaled to the held-out rows. That forgives a
wrong spread, and not wrong predictions.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from eqdisc.discovery.equation import Equation
from eqdisc.discovery.fitting.fitted import FittedEquation, constant_equation
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.formulas.expression import with_tree
from eqdisc.likelihoods import Likelihood
from eqdisc.symbolic.front import Front

# On the link's scale. It takes a spread, or its inverse square, from rounding error to the target's own size.
_MAX_SHIFT = 80.0


@dataclass(frozen=True, eq=False)
class Baseline:
    """The held-out rows `test`, of which there may be none, and the `training` rows of a constant."""

    training: FitProblem
    test: FitProblem
    _constants: dict[Likelihood, FittedEquation] = field(default_factory=dict, init=False)

    def constant(self, likelihood: Likelihood) -> FittedEquation:
        """Return the equation of this family that has no input."""
        if likelihood not in self._constants:
            self._constants[likelihood] = constant_equation(likelihood, self.training.unconstrained())
        return self._constants[likelihood]

    def gain(self, equation: Equation) -> float:
        """Return the nats by which it beats a constant of its own family, whose densities are comparable."""
        if not len(self.test.rows):
            return math.inf
        constant = self.constant(equation.likelihood).equation
        gain = self._loss(constant) - self._loss(equation)
        return gain if gain > 0 else self._rescaled_loss(constant) - self._rescaled_loss(equation)

    def lag(self, equation: Equation, gp_nll: float | None) -> float:
        """Return the nats by which it trails a GP with this mean negative log-likelihood, or 0."""
        if self.training.serial:
            # The GP's score is of independent rows, and dependent ones are worth fewer.
            independent = Baseline(
                *(replace(problem, serial=False) for problem in (self.training, self.test))
            )
            return independent.lag(equation, gp_nll) / self.training.serial_design_effect(equation)
        if gp_nll is None or self._loss(equation) <= (gp_loss := gp_nll * len(self.test.rows)):
            return 0.0
        return max(self._rescaled_loss(equation) - gp_loss, 0.0)

    def veto(self, front: Front[FittedEquation], penalty: float) -> Front[FittedEquation]:
        """Take all weight from the equations that are worse than a constant, and choose among the rest."""
        worse = [bool(f.equation.inputs) and not self.gain(f.predictor) >= 0 for f in front]
        vetted = [replace(f, handicap=math.inf) if bad else f for f, bad in zip(front, worse, strict=True)]
        if not worse[front.chosen]:
            return Front(vetted, front.chosen)
        if all(worse):
            if self.training.constrained:
                # A constant could break the priors, which bind whatever the rows say.
                return front
            vetted.insert(0, self.constant(front.current.likelihood))
        return Front(vetted, int(np.argmin([fitted.cost(penalty) for fitted in vetted])))

    def _loss(self, equation: Equation) -> float:
        nll = self.test.mean_nll(equation)
        if nll is None or not math.isfinite(nll):
            return math.inf
        return nll * len(self.test.rows) - (self.test.serial_gain(equation) if self.training.serial else 0.0)

    def _rescaled_loss(self, equation: Equation) -> float:
        from scipy.optimize import minimize_scalar

        spreads = [index for index, p in enumerate(equation.likelihood.parameters) if p.spread]
        if not spreads:
            return self._loss(equation)
        index, latents = spreads[0], equation.latents

        def loss(shift: float) -> float:
            return self._loss(replace(equation, trees=with_tree(latents, index, latents[index] + shift)))

        # Far from its least the loss is flat or not finite, so a coarse grid finds the valley first.
        grid, step = np.linspace(-_MAX_SHIFT, _MAX_SHIFT, 21, retstep=True)
        start = min(grid.tolist(), key=loss)
        best = minimize_scalar(loss, bounds=(start - step, start + step), options={"xatol": 1e-3})
        return min(float(best.fun), loss(0.0))
