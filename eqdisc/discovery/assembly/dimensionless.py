"""Distilling under units: y(x) becomes y / m(x), a function of fewer inputs, the dimensionless groups.

Terms are chosen and formulas searched in the groups, and then given the scale m.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from eqdisc.discovery.assembly.additive import Suggestions, suggest, term_selection, with_present_terms
from eqdisc.discovery.assembly.distillation import Distiller, in_groups, interactions
from eqdisc.discovery.assembly.joint import JointSearch
from eqdisc.discovery.assembly.noise import with_fresh_spreads
from eqdisc.discovery.fitting.dispersion import Dispersion
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, cheapest
from eqdisc.discovery.fitting.problem import IRLSProblem
from eqdisc.discovery.search.components import Distilled, numeric_inputs
from eqdisc.discovery.search.targets import MAX_JOINT_INPUTS
from eqdisc.errors import InputError
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Expression, Trees, variables
from eqdisc.formulas.length import approximate_length
from eqdisc.symbolic.engine import Candidate, Searcher, SearchTarget, rank_candidates
from eqdisc.symbolic.evidence import has_residual_pattern
from eqdisc.symbolic.fitting.least_squares import refit
from eqdisc.symbolic.fitting.snapping import LOSS_TOLERANCE
from eqdisc.units.consistency import TOLERANCE
from eqdisc.units.transform import UnitTransform
from eqdisc.units.views import FEW_GROUPS, DimensionlessView, difference_views, plain_views

# The front shows about this many of the shorter sums.
_FRONT = 8
# With no more dimensionless inputs than this, they are all searched jointly, whatever the GP saw.
_FEW_GROUPS = 6
_KEPT = 10
# In nats. No other view is likely to beat a formula of the groups that is this short, and fits.
_PLAIN = 12.0
# A view in which more of the rows than this are undefined is no use.
_MAX_LOST = 0.2


@dataclass(frozen=True)
class DimensionlessDistiller(Distiller):
    """The stages for a GP that was given units. Every equation is in the table's own columns."""

    transform: UnitTransform
    target: str

    def _sums(self, components: list[Distilled]) -> list[FittedEquation]:
        model = self.model
        suggestions = suggest(model.likelihood_, interactions(model), components, model.schema_)
        equations, longest = self._select(suggestions, self.irls, 1.0)
        if not equations:
            raise InputError(
                f"By its units {self.target!r} scales as {self.transform.scale}, but no formula "
                "with that factor is defined in every row. Drop the rows in which it is zero or infinite, "
                "or try likelihood='gaussian'."
            )
        best = cheapest(equations)
        suggestions = with_present_terms(suggestions, longest, self.settings.max_order)
        again = self._select(suggestions, self.problem.irls(best.equation), best.dispersion.penalty)[0]
        return equations + again

    def _select(
        self, suggestions: Suggestions, irls: IRLSProblem, penalty: float
    ) -> tuple[list[FittedEquation], Trees]:
        """Return equations along the path of a selection, and the longest sums in the groups."""
        likelihood, problem = self.model.likelihood_, self.problem
        # The other priors speak of the columns, and so cannot judge a term in the groups.
        selection = term_selection(
            suggestions, problem.unconstrained(), in_groups(self.model, problem, irls), problem.table.is_safe
        )
        steps, equations = selection.path(self.settings.max_constants, penalty), []
        for index in np.unique(np.linspace(0, len(steps) - 1, _FRONT).round().astype(int)):
            trees = self.transform.inverse(likelihood, steps[index])
            if index < len(steps) - 1 and not problem.known:
                trees = with_fresh_spreads(likelihood, trees, problem)
            equations.append(FREE.fit(likelihood, trees, problem))
        return [fitted for fitted in equations if fitted.is_valid], steps[-1]

    def _reparameterisations(self, additive: FittedEquation) -> list[FittedEquation]:
        """A search in bins of the columns would know nothing of their units."""
        return []

    def _joint_inputs(self, additive: FittedEquation) -> tuple[str, ...]:
        """Return all the columns if they make few groups, and else those behind the GP's components."""
        likelihood, transform = additive.likelihood, self.transform
        groups, centre = transform.groups, likelihood.parameters[likelihood.centre].name
        numeric = [
            name
            for name in numeric_inputs(self.model.schema_)
            if name != transform.scale_input or name not in groups
        ]
        used = {
            name for parameter, inputs in interactions(self.model) if parameter == centre for name in inputs
        }
        if sum(map(transform.system.is_pure, numeric)) <= _FEW_GROUPS:
            used = set(numeric)
        elif len(used) > MAX_JOINT_INPUTS:
            return ()
        used |= set(variables(transform.scale, *(groups[name] for name in used if name in groups)))
        return tuple(name for name in numeric if name in used and name not in groups)

    @property
    def _binds_centre(self) -> bool:
        return self.transform.binds(self.model.likelihood_, self.model.likelihood_.centre)

    def _joint_search(self, additive: FittedEquation, inputs: tuple[str, ...]) -> JointSearch:
        if not self._binds_centre:
            return super()._joint_search(additive, inputs)
        # The constants of a named model have units.
        search = DimensionlessSearch(self.search, self.transform)
        return JointSearch(additive, inputs, search, replace(self.settings, catalogue=()))

    def _snap(self, fitted: FittedEquation, dispersion: Dispersion) -> FittedEquation:
        """In consistent units every constant is a pure number."""
        return fitted.snap(
            dispersion, "all" if self._binds_centre and not self.transform.any_degree else "pure"
        )


@dataclass
class _ViewFront:
    """One way to make the target dimensionless, and the best formulas found in it so far."""

    view: DimensionlessView
    leaders: tuple[Expression, ...] = ()
    cost: float = np.inf

    @property
    def is_plain(self) -> bool:
        return bool(self.leaders) and approximate_length(self.leaders[0]) < _PLAIN


@dataclass
class DimensionlessSearch:
    """A search for the target's centre that returns only dimensionally consistent formulas."""

    search: Searcher
    transform: UnitTransform
    _fronts: list[_ViewFront] = field(default_factory=list)
    _restarted: bool = False

    def __call__(self, target: SearchTarget) -> list[Candidate]:
        candidates = self._consistent(target, [target.candidate(guess, "units") for guess in target.guesses])
        if target.from_scratch:
            self._fronts = []
            for front in map(_ViewFront, self._views(target, candidates)):
                self._fronts.append(front)
                candidates += self._search_in(front, target)
                best = rank_candidates(candidates)[:1] if front.is_plain else []
                if best and not has_residual_pattern(best[0].expression, target):
                    break
        else:
            leading = min(self._fronts, key=lambda front: front.cost, default=None)
            for front in self._fronts:
                # A search in few groups is quick enough to start again, now that more rows show the form.
                quick = len(front.view.groups) <= FEW_GROUPS
                again = front is leading and quick and not (front.is_plain or self._restarted)
                candidates += self._search_in(front, replace(target, from_scratch=again))
            self._restarted = True
        # Some laws are plainer in the columns themselves, and there the best so far can be finished.
        if len(target.inputs) <= MAX_JOINT_INPUTS:
            best = [] if target.from_scratch else rank_candidates(candidates)[:3]
            guesses = (*target.guesses, *(candidate.expression for candidate in best))
            candidates += self._consistent(target, self.search(replace(target, guesses=guesses)))
        return rank_candidates({candidate.expression: candidate for candidate in candidates}.values())

    def _views(self, target: SearchTarget, candidates: list[Candidate]) -> Iterator[DimensionlessView]:
        """Yield the plain view, one in any differences that the best candidate then suggests, and others."""
        views = plain_views(self.transform, target.columns, target.values)
        yield from islice(views, 1)
        if candidates:
            best = rank_candidates(candidates)[0].expression
            yield from difference_views(self.transform, target.columns, target.values, target.sd, best)
        yield from views

    def _consistent(self, target: SearchTarget, candidates: list[Candidate]) -> list[Candidate]:
        return [
            candidate
            for candidate in candidates
            if self.transform.centre_violation(partial(evaluate, candidate.expression), target.columns)
            < TOLERANCE
        ]

    def _search_in(self, front: _ViewFront, target: SearchTarget) -> list[Candidate]:
        view = front.view
        points, values, sd = view.forward(target.columns, target.values, target.sd)
        if len(values) / len(target.values) < 1 - _MAX_LOST or len(view.groups) > MAX_JOINT_INPUTS:
            return []
        candidates = [Candidate(Constant(float(np.average(values, weights=sd**-2.0))), 0.0, 0.0, "units")]
        if view.groups:
            in_groups = replace(
                target, inputs=tuple(view.groups), points=points, values=values, sd=sd, guesses=front.leaders
            )
            candidates = self.search(in_groups)[: 2 * _KEPT]
        front.cost = min((candidate.cost for candidate in candidates), default=np.inf)
        front.leaders = tuple(candidate.expression for candidate in candidates[:_KEPT])
        trees = [view.inverse(candidate.expression) for candidate in candidates]
        if self.transform.any_degree:
            trees = [
                refit([tree], target.objective, tolerance=LOSS_TOLERANCE).expressions[0] for tree in trees
            ]
        engines = (candidate.engine for candidate in candidates)
        return self._consistent(target, list(map(target.candidate, trees, engines)))
