"""The joint search: the target's centre as one function of all its active inputs.

A product or a function of x/y is a poor sum of components, however well the GP fits it. Here the engines work
on the rows themselves. The GP helps, with a first guess and with the choice among many inputs, but a table of
few inputs is searched whatever it saw.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.assembly.noise import best_noise, is_replaceable, with_centre
from eqdisc.discovery.equation import Settings, has_levels
from eqdisc.discovery.fitting.dispersion import dispersion
from eqdisc.discovery.fitting.fitted import FittedEquation, cheapest
from eqdisc.discovery.fitting.problem import IRLSProblem
from eqdisc.discovery.fitting.rows import Rows
from eqdisc.discovery.search.targets import MAX_JOINT_INPUTS
from eqdisc.formulas.constants import constants
from eqdisc.formulas.expression import Expression, variables
from eqdisc.formulas.length import approximate_length
from eqdisc.likelihoods import ARRAYS, Likelihood
from eqdisc.likelihoods.links import LOG, LOGIT
from eqdisc.symbolic.engine import Candidate, Searcher, SearchTarget
from eqdisc.symbolic.front import RIVAL_NATS, pareto_front

# The share of the GP's variance that the searched inputs must hold.
_MIN_HELD = 0.97
# From so few rows the GP's shares may be chance.
_FEW_ROWS = 50
# The share of the variance that the GP must explain. In more noise, rows cannot show a form of many inputs.
_MIN_EXPLAINED = 0.7
_MAX_ROWS = 10_000
_GUESSES, _FINISHES = 10, 2
# A sum with more constants than this is a patchwork, and no start for a search.
_MAX_GUESS_CONSTANTS = 12
# A longer formula is a step on the front if it leaves at most this share of the misfit.
_CLOSER = 0.9
# Residuals of more typical sizes than this are outliers, and lose weight.
_OUTLIER = 5.0
# The families whose noise the search of raw values already allows for, if their spreads have no input.
_EVEN_OR_RELATIVE = ("gaussian", "heteroscedastic-gaussian", "log-link-gaussian", "lognormal", "gamma")


def can_search_jointly(likelihood: Likelihood, any_family: bool) -> bool:
    """Nothing would keep a searched formula between 0 and 1, so a bounded family must be able to give way."""
    return likelihood.centre_link != LOGIT or (any_family and is_replaceable(likelihood))


def joint_inputs(
    additive: FittedEquation, irls: IRLSProblem, shares: Mapping[str, float], numeric: Sequence[str]
) -> tuple[str, ...]:
    """Return the inputs of a joint search, or none if categories or too many inputs matter.

    Args:
        shares: How much each input matters to the centre.
    """
    rows, is_narrow = additive.problem.rows, len(numeric) <= MAX_JOINT_INPUTS
    largest = sorted(shares, key=lambda name: -shares[name])[:MAX_JOINT_INPUTS]
    is_held = sum(shares[name] for name in largest if name in numeric) >= _MIN_HELD * sum(shares.values())
    if is_narrow:
        return tuple(numeric) if is_held or len(rows) <= _FEW_ROWS else ()
    inputs = tuple(name for name in numeric if name in largest)
    if not is_held or not inputs:
        return ()
    has_pattern = dispersion(additive.equation, additive.problem, inputs).design_effect > 1
    return inputs if has_pattern or _has_strong_signal(additive.likelihood, rows.y, irls) else ()


@dataclass(frozen=True)
class JointSearch:
    """Finds equations whose centre is one formula of some inputs.

    Attributes:
        additive: The best sum of terms, which is a first guess and lends its other parameters.
    """

    additive: FittedEquation
    inputs: tuple[str, ...]
    search: Searcher
    settings: Settings

    def equations(self, irls: IRLSProblem) -> list[FittedEquation]:
        """Return the best equation and its rivals, given the IRLS problem about the GP's fit."""
        target = self._first_target(irls)
        candidates = self.search(target)
        if (best := next(filter(None, (self._best_noise(c.expression) for c in candidates)), None)) is None:
            return []
        equations = [best]
        for _ in range(_FINISHES):
            leader = cheapest([best, self.additive])
            penalty = dispersion(leader.equation, leader.problem, self.inputs).penalty
            if penalty == 1 and (_has_plain_noise(leader) if target.relative else not target.from_scratch):
                break
            target = self._target_about(leader, candidates, penalty)
            candidates = self.search(target) or candidates
            equations.append(best := self._best_noise(candidates[0].expression) or best)
            # If that search removed the pattern in the errors, the rows now count for more.
            if dispersion(best.equation, best.problem, self.inputs).penalty > penalty / 2 > 0.5:
                break
        return [*equations, *(rival for rival in self._rivals(best, candidates, target) if rival.is_valid)]

    def _best_noise(self, centre: Expression) -> FittedEquation | None:
        return best_noise(self.additive, centre, self.settings.any_family)

    def _first_target(self, irls: IRLSProblem) -> SearchTarget:
        """A plain density's noise is left to the search, which then owes nothing to the GP's fit."""
        additive, rows = self.additive, self.additive.problem.rows
        is_guess = (
            _is_formula_of(additive, self.inputs) and len(constants(additive.centre)) <= _MAX_GUESS_CONSTANTS
        )
        if additive.likelihood.is_plain_density:
            weights = np.ones(len(rows)) if rows.weights is None else rows.weights
            target = replace(_target(rows, self.inputs, weights**-0.5), relative=True)
        else:
            target = _weighted_target(additive.likelihood, rows, irls, self.inputs)
        return replace(target, guesses=(additive.centre,) if is_guess else ())

    def _target_about(
        self, fitted: FittedEquation, candidates: list[Candidate], penalty: float
    ) -> SearchTarget:
        """Return the target that goes on from these candidates, with the weights of an equation's noise."""
        problem = fitted.problem
        target = _weighted_target(fitted.likelihood, problem.rows, problem.irls(fitted.equation), self.inputs)
        guesses = tuple(dict.fromkeys(c.expression for c in [*candidates[:_GUESSES], *_shorter(candidates)]))
        return replace(target, sample_size=target.sample_size / penalty, guesses=guesses, from_scratch=False)

    def _rivals(
        self, best: FittedEquation, candidates: list[Candidate], target: SearchTarget
    ) -> Iterator[FittedEquation]:
        """Yield the candidates and the named models. Those that suit one kind of noise share a family."""
        by_noise: dict[bool, FittedEquation | None] = {target.is_relative(best.centre): best}

        def equation(centre: Expression, is_close: bool) -> FittedEquation:
            if (kind := target.is_relative(centre)) not in by_noise and is_close:
                by_noise[kind] = self._best_noise(centre)
            return with_centre(by_noise.get(kind) or best, centre)

        reach = candidates[0].cost + RIVAL_NATS
        close = [candidate for candidate in candidates if candidate.cost < reach]
        for candidate in dict.fromkeys([*close, *_shorter(candidates)]):
            yield equation(candidate.expression, candidate.cost < reach)
        if not self.settings.catalogue:
            return
        # Loading a result should not wait for the compiled fitter.
        from eqdisc.symbolic.named import fit_named_models

        target = replace(target, operators=self.settings.operators)
        lone = [names[0] for c in close if len(names := variables(c.expression)) == 1]
        for name in dict.fromkeys(self.inputs if len(self.inputs) == 1 else lone):
            for named in fit_named_models(
                self.settings.catalogue, target, name, best.problem.rows.names, reach
            ):
                if named.cost < reach:
                    fitted = equation(named.formula, True)
                    yield replace(fitted, model=named.label, handicap=named.length - fitted.centre_length)


def _has_plain_noise(fitted: FittedEquation) -> bool:
    spread_inputs = set(variables(*fitted.trees[1:])) & set(fitted.problem.rows.names)
    return fitted.likelihood.name in _EVEN_OR_RELATIVE and not spread_inputs


def _is_formula_of(fitted: FittedEquation, inputs: tuple[str, ...]) -> bool:
    return set(variables(fitted.centre)) <= set(inputs) and not has_levels(fitted.centre)


def _centre_and_sd(likelihood: Likelihood, irls: IRLSProblem) -> tuple[Array, Array]:
    """Return the fitted centre on the target's scale, and by the delta method the sd of each row about it."""
    link, sd = likelihood.centre_link, irls.weights[likelihood.centre] ** -0.5
    centre = link.inverse(irls.latents[likelihood.centre], ARRAYS)
    if link == LOG:
        return centre, centre * sd
    return centre, sd * (centre * (1 - centre) if link == LOGIT else 1.0)


def _has_strong_signal(likelihood: Likelihood, y: Array, irls: IRLSProblem) -> bool:
    """Tell whether the GP explains most of the variance, or of the squared median deviation."""
    used = irls.weights[likelihood.centre] > 0
    y, errors = y[used], (y - _centre_and_sd(likelihood, irls)[0])[used]
    robust = np.median(np.abs(errors)) ** 2, np.median(np.abs(y - np.median(y))) ** 2
    return any(left < (1 - _MIN_EXPLAINED) * total for left, total in ((errors.var(), y.var()), robust))


def _target(rows: Rows, inputs: tuple[str, ...], sd: Array) -> SearchTarget:
    """Return the rows that have a finite sd, in a random order that does not depend on the table's."""
    used = np.flatnonzero(np.isfinite(sd) & (sd > 0))
    points = np.column_stack([rows.columns[name][used] for name in inputs])
    index = np.random.default_rng(0).permutation(np.lexsort([*points.T, rows.y[used]]))[:_MAX_ROWS]
    return SearchTarget(
        inputs, points[index], rows.y[used][index], sd[used][index], sample_size=len(index), noisy=True
    )


def _weighted_target(
    likelihood: Likelihood, rows: Rows, irls: IRLSProblem, inputs: tuple[str, ...]
) -> SearchTarget:
    """Return the rows with the sd that a fit gives them, which is wider for outliers."""
    centre, sd = _centre_and_sd(likelihood, irls)
    errors = np.abs(rows.y - centre) / sd
    typical = 1.48 * np.median(errors[np.isfinite(sd)])
    return _target(rows, inputs, sd * np.maximum(1, errors / (_OUTLIER * typical + 1e-300)))


def _shorter(candidates: list[Candidate]) -> list[Candidate]:
    """Return the Pareto front of the candidates that are shorter than the best."""
    best_length = approximate_length(candidates[0].expression)
    shorter = [
        candidate for candidate in candidates if approximate_length(candidate.expression) < best_length
    ]
    shorter.sort(key=lambda candidate: (approximate_length(candidate.expression), candidate.misfit))
    return pareto_front(shorter, lambda candidate: candidate.misfit, _CLOSER)
