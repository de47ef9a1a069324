"""Weighing the equations again, where their errors are alike along the rows' sequence.

The searches take rows as independent, and so fit the drift of the errors too. Here each equation is refitted
with an autoregression of its own errors, the constant among them, and terms are chosen anew under that.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from eqdisc.discovery.assembly.additive import Suggestions, term_selection, with_present_terms
from eqdisc.discovery.assembly.noise import best_noise, is_replaceable, with_fresh_spreads
from eqdisc.discovery.equation import Settings
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, GuardedFitter, cheapest
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.formulas.expression import Expression, Trees, variables
from eqdisc.formulas.simplification import form_key
from eqdisc.likelihoods import Likelihood
from eqdisc.symbolic.fitting.snapping import unsnap

_ROUNDS = 3
# In nats, on rows that count as independent. A constant that fits chance gains a half on average.
_CHANCE_PER_CONSTANT = 2.0
# In nats. The chosen equation is fitted more closely later.
_TOLERANCE = 0.05


def has_serial_noise(fitted: FittedEquation, other_inputs: Sequence[str] = ()) -> bool:
    """Tell whether an equation's errors are an autoregression, with no pattern in its innovations."""
    problem, equation = replace(fitted.problem, serial=True), fitted.equation
    is_sorted = problem.rows.is_sorted_by([*equation.inputs, *other_inputs])
    if not any(errors.process.is_noise(is_sorted) for errors in problem.serial_errors(equation)):
        return False
    return not fitted.is_exact and replace(fitted, problem=problem).dispersion.design_effect == 1


@dataclass(frozen=True, eq=False)
class SerialContest:
    """Equations that were fitted to independent rows, the simplest first, and what they become.

    Attributes:
        suggestions: The formulas on offer for each parameter of the GP's `likelihood`.
    """

    independent: Sequence[FittedEquation]
    likelihood: Likelihood
    suggestions: Suggestions
    settings: Settings

    @cached_property
    def _best(self) -> FittedEquation:
        return cheapest(self.independent)

    @cached_property
    def _problem(self) -> FitProblem:
        return replace(self._best.problem, serial=True)

    @cached_property
    def _is_sorted(self) -> bool:
        return self._problem.rows.is_sorted_by(self._best.equation.inputs)

    def equations(self) -> list[FittedEquation]:
        """Return the equations under dependent errors, or none if that is not how the errors are."""
        if self._problem.rows.sequence is None or self._best.is_exact or not self._has_dependence():
            return []
        leader = self._refit(self._best)
        if leader.is_valid and self._contradicts(leader):
            return []
        simplest, *others = self.independent
        # An approximation's terms are all on offer, and may make a law.
        rivals = [self._refit(fitted) for fitted in others if not fitted.fitter.guarded]
        equations = [self._refit(simplest), *(fitted for fitted in rivals if fitted.is_valid)]
        equations += self._selections(cheapest([*equations, leader] if leader.is_valid else equations))
        equations += self._other_noise(cheapest(equations))
        winner = cheapest(equations)
        is_noise = has_serial_noise(winner, self._best.equation.inputs)
        return equations if is_noise and not self._contradicts(winner) else []

    def _has_dependence(self) -> bool:
        """A long equation can hide it by fitting it, so a rival may show it, unless sorting explains that."""
        suspects = [self._best] if self._is_sorted else self.independent
        gains = {fitted: self._problem.serial_gain(fitted.equation) for fitted in suspects}
        return gains[min(suspects, key=lambda fitted: fitted.cost() - gains[fitted])] > 0

    def _contradicts(self, fitted: FittedEquation) -> bool:
        """Hausman's test: does the best independent fit beat this one, even with the rows at a discount?

        Generalised least squares goes by the differences of neighbouring rows. If the model is wrong, those
        follow another relation than the rows themselves, which are what an equation has to predict.
        """
        best, discount = self._best, self._problem.serial_design_effect(fitted.equation)
        if self._problem.rows.is_swept_by(best.equation.inputs):
            # Misfit is smooth along each sweep, and would earn its own discount.
            discount = 1.0
        lag = (best.problem.loss(fitted.equation) - best.fit.loss) / discount
        return lag > max(best.length - fitted.length, 0) + _CHANCE_PER_CONSTANT * best.constant_count

    def _refit(self, fitted: FittedEquation) -> FittedEquation:
        refitted = fitted.refit(fitted.trees, self._problem, _TOLERANCE)
        return replace(refitted, handicap=fitted.handicap, model=fitted.model)

    def _selections(self, leader: FittedEquation) -> Iterator[FittedEquation]:
        """Choose terms about the leader, and again about each choice, whose errors are nearer the truth."""
        problem, likelihood, seen = self._problem, leader.likelihood, set[tuple[str, ...]]()
        is_safe = cache(self._is_safe)
        for _ in range(_ROUNDS):
            selection = term_selection(self._offers(leader), problem, problem.irls(leader.equation), is_safe)
            choices = [selection.path(self.settings.max_constants, 1.0)[-1], *selection.rivals(1.0)]
            found = []
            for trees in (option for choice in choices for option in self._with_spreads(choice, leader)):
                if (form := tuple(map(form_key, trees))) not in seen:
                    seen.add(form)
                    found.append(GuardedFitter(is_safe).fit(likelihood, trees, problem, _TOLERANCE))
            if not (found := [replace(fitted, fitter=FREE) for fitted in found if fitted.is_valid]):
                return
            yield from found
            leader = cheapest(found)

    def _is_safe(self, term: Expression) -> bool:
        """A tie to another parameter has no pole of its own."""
        table = self._problem.table
        return not set(variables(term)) <= set(table.names) or table.is_safe(term)

    def _offers(self, leader: FittedEquation) -> list[list[Expression]]:
        """Return the formulas of all equations whose latents have the same scales. Spreads get none."""
        likelihood, centre = leader.likelihood, leader.likelihood.centre
        sources = [(self.likelihood, self.suggestions)]
        sources += [(f.likelihood, [[unsnap(tree)] for tree in f.equation.latents]) for f in self.independent]
        formulas: list[list[Expression]] = [[] for _ in range(centre + 1)]
        for family, offers in sources:
            if family.centre_link == likelihood.centre_link:
                formulas[centre] += offers[family.centre]
            for index in range(centre if family.atoms == likelihood.atoms else 0):
                formulas[index] += offers[index]
        formulas = with_present_terms(
            formulas, leader.equation.latents[: centre + 1], self.settings.max_order
        )
        return [*formulas, *([] for _ in leader.trees[centre + 1 :])]

    def _with_spreads(self, choice: Trees, leader: FittedEquation) -> Iterator[Trees]:
        """Yield the chosen formulas with constant spreads, and with the leader's if those vary."""
        count = leader.likelihood.centre + 1
        yield with_fresh_spreads(leader.likelihood, choice, self._problem)
        if variables(*leader.trees[count:]):
            yield (*choice[:count], *leader.trees[count:])

    def _other_noise(self, fitted: FittedEquation) -> list[FittedEquation]:
        """Errors that drift seem skewed or uneven, which misled the first choice of their family."""
        if self._problem.known or not is_replaceable(fitted.likelihood):
            return []
        best = best_noise(fitted, fitted.centre, self.settings.any_family)
        return [replace(best, handicap=fitted.handicap, model=fitted.model)] if best else []
