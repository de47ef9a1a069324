"""Choose a latent's terms, lengthscales and variances by the log evidence of the data given the priors.

With few rows, the priors decide what can be learned, so a search without them is only a guide.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from eqdisc.formulas.expression import Variable, variables
from eqdisc.gp.constrained.latent import StructuredLatent
from eqdisc.gp.constrained.linear_model import LinearModel
from eqdisc.gp.constrained.problem import LatentProblem
from eqdisc.gp.kernels.axis import LENGTHSCALES, SMOOTH, Axis
from eqdisc.gp.kernels.terms import Term
from eqdisc.gp.selection.evidence import ROUGHNESS_PENALTY, InclusionPrior
from eqdisc.priors.constraints import Relation
from eqdisc.priors.setting import OutputKind

# The columns of one term.
Inputs = tuple[int, ...]

# Among so few inputs, every set is tried.
_FEW_INPUTS = 4
# The most features of a term, and of an interaction that must follow an equality to many digits.
_MAX_FEATURES, _MAX_PRECISE_FEATURES = 120, 330
# The features that all interactions share, since a trial costs the cube of their number.
_BUDGET = 600
# In nats, for a term of the priors' own inputs.
_NAMED_PENALTY = 1.0
# Variances in units of the latent's squared scale: a first guess, a required term's least, a rough term's.
_FIRST_VARIANCE, _REQUIRED_VARIANCE, _ROUGH_VARIANCE = 0.3, 0.01, 0.002
# A scan of the lengthscales ends this many nats below its best.
_HOPELESS = 25.0
_UPDATES = 12


@dataclass(frozen=True, eq=False)
class TunedKernel:
    """Terms at the latent's squared scale, and the model that holds their variances relative to that."""

    latent: StructuredLatent
    model: LinearModel
    log_evidence: float
    lengthscales: Mapping[int, float]

    @property
    def term_inputs(self) -> list[Inputs]:
        return [term.inputs for term in self.latent.terms[1:]]

    @property
    def noises(self) -> list[float]:
        return [group.noise for group in self.model.groups]

    @property
    def variances(self) -> dict[Inputs, float]:
        return dict(zip(self.term_inputs, self.model.variances[1:-1].tolist(), strict=True))


class KernelTuner:
    """Builds and scores kernels on these axes. `blank` has the structure and the intercept."""

    def __init__(
        self, problem: LatentProblem, blank: StructuredLatent, axes: Sequence[Axis], max_order: int
    ) -> None:
        self.problem, self._blank, self._axes, self._max_order = problem, blank, axes, max_order
        self._constraints = constraints = problem.constraints
        self._named = set(self._columns(constraints.inputs))
        self._required = {self._columns(names) for names in constraints.required}
        self._inequality_inputs = [
            self._columns(c.inputs) for c in constraints.with_relation(Relation.POSITIVE)
        ]
        # On another scale than the latent's, what cancels the other inputs' effects is a particular function.
        # And derivatives, which are all that rows show of a potential, magnify what a basis leaves out.
        if constraints.has_nonlinear_equality or problem.constraint_set.setting.is_potential:
            self._precise = set(range(len(axes)))
        else:
            self._precise = {
                i for c in constraints.equalities if c.fixes_function for i in self._columns(c.inputs)
            }

    def with_problem(self, **changes: Any) -> "KernelTuner":
        return KernelTuner(replace(self.problem, **changes), self._blank, self._axes, self._max_order)

    def scan_constants(self) -> "KernelTuner":
        """Try each constant over four decades. About a flat first fit, a residual has no gradient in them."""
        inputs = tuple(sorted(self._named))
        term_inputs = list(dict.fromkeys([*((i,) for i in inputs), inputs[: self._max_order]]))
        lengthscale, steps = (SMOOTH / 2, 41) if len(inputs) == 1 else (SMOOTH, 9)

        def log_evidence(values: Mapping[str, float]) -> float:
            tuner = self.with_problem(constants=values)
            return tuner._score(term_inputs, dict.fromkeys(inputs, lengthscale), {}, ()).log_evidence

        values = dict(self.problem.constants)
        for name in [*self.problem.step_sds] * 2:
            trials = (values | {name: values[name] * factor} for factor in np.geomspace(0.01, 100, steps))
            best = max(trials, key=log_evidence)
            if log_evidence(best) > log_evidence(values) + 0.5:
                values = best
        return self.with_problem(constants=values)

    def search(self, guide: StructuredLatent) -> TunedKernel:
        """Scan the lengthscales for all candidate terms, prune them, and climb from there."""
        kernel, sample = self._scan_lengthscales(guide), self.problem.sample
        # A sample may not show what all the rows did.
        kept = {term.inputs for term in guide.terms} if len(sample) < sample.count else set()
        return self.climb(self._prune(kernel, kept))

    def climb(self, best: TunedKernel) -> TunedKernel:
        """Move each input's lengthscale while that gains. Inputs that a symmetry mixes move together."""
        best = self.rescore(best)
        inputs = {i for columns in best.term_inputs for i in columns}
        for orbit in self._orbits(inputs if len(inputs) <= 2 * _FEW_INPUTS else inputs & self._named):
            for direction in -1, 1:
                while 0 <= (rung := _rung(best.lengthscales[orbit[0]]) + direction) < len(LENGTHSCALES):
                    lengthscales = {**best.lengthscales, **dict.fromkeys(orbit, LENGTHSCALES[rung])}
                    trial = self.rescore(replace(best, lengthscales=lengthscales))
                    if not trial.log_evidence > best.log_evidence + 0.05:
                        break
                    best = trial
        return best

    def rescore(self, kernel: TunedKernel) -> TunedKernel:
        """Return the same terms with their best variances in this problem."""
        return self._score(kernel.term_inputs, kernel.lengthscales, kernel.variances, kernel.noises)

    def roughen(self, kernel: TunedKernel) -> TunedKernel:
        """Add a small, rough term for each input of an inequality. A smooth curve alone cannot lie flat."""
        shortest: dict[int, float] = {}
        for basis in (basis for term in kernel.latent.terms for basis in term.bases):
            column = basis.axis.column
            shortest[column] = min(shortest.get(column, LENGTHSCALES[0]), basis.lengthscale, SMOOTH)
        bound = set(shortest).intersection(i for columns in self._inequality_inputs for i in columns)
        rough = [self._term((i,), {i: shortest[i] / 3}) for i in sorted(bound or shortest)[:_FEW_INPUTS]]
        variances = np.r_[kernel.model.variances[:-1], np.full(len(rough), _ROUGH_VARIANCE)]
        trial = self._latent([*kernel.latent.terms[1:], *rough])
        return replace(kernel, latent=trial, model=self.problem.linear_model(trial, variances, kernel.noises))

    def adapt(self, guide: StructuredLatent) -> TunedKernel:
        """Return the guide's own kernel on these axes, with room to bend where a prior names an input."""
        terms, variances = [], [1.0]
        for term in guide.terms[1:]:
            bases = [self._axes[basis.axis.column].basis(basis.lengthscale) for basis in term.bases]
            bends = self._constraints.constraints and self._named.intersection(term.inputs)
            size = len(term) + 2 + len(term) // 4 if bends else len(term)
            terms.append(replace(Term.leading(bases, guide.scale**2, size), finite=term.finite))
            variances.append(term.variance / guide.scale**2)
        # The few features of a rough term ripple, and could keep an inequality only by lying flat.
        bound = {i for columns in self._inequality_inputs for i in columns}
        for i in sorted(bound.intersection(i for term in guide.terms for i in term.inputs)):
            terms.append(self._term((i,), {i: SMOOTH}))
            variances.append(_FIRST_VARIANCE)
        for inputs in sorted(self._required - {term.inputs for term in guide.terms}):
            terms.append(self._term(inputs, dict.fromkeys(inputs, SMOOTH)))
            variances.append(_REQUIRED_VARIANCE)
        trial = self._latent(terms)
        return TunedKernel(trial, self.problem.linear_model(trial, np.array(variances), [1.0]), 0.0, {})

    def _candidates(self, guide: StructuredLatent) -> list[Inputs]:
        """Return the guide's terms, those of the priors' inputs, and those that must cancel others."""
        equalities, guides = self._constraints.equalities, [guide]
        if any(constraint.output.kind is OutputKind.MEAN for constraint in equalities):
            guides += self.problem.latents
        candidates = {term.inputs for latent in guides for term in latent.terms[1:]}
        combined = self._named.union(
            *candidates, range(len(self._axes)) if len(self._axes) <= _FEW_INPUTS else ()
        )
        combined = combined if len(combined) <= _FEW_INPUTS else self._named
        orders = range(1, (self._max_order if len(combined) <= _FEW_INPUTS else 1) + 1)
        candidates |= {inputs for order in orders for inputs in combinations(sorted(combined), order)}
        for constraint in equalities:
            shaped = self._columns(constraint.shaped_inputs)
            if not constraint.symmetry:
                candidates |= {tuple(sorted({*shaped, *inputs})) for inputs in candidates}
            candidates.add(shaped)
        names = self._blank.structure.names
        for element in self._constraints.group[1:]:
            reads = {i: variables(element.mapping.get(name, Variable(name))) for i, name in names.items()}
            candidates |= {
                self._columns({name for i in inputs for name in reads[i]}) for inputs in candidates
            }
        allowed = {
            inputs
            for inputs in candidates
            if 0 < len(inputs) <= self._max_order and self._blank.admits(inputs)
        }
        return sorted(allowed | self._required, key=lambda inputs: (len(inputs), inputs))

    def _scan_lengthscales(self, guide: StructuredLatent) -> TunedKernel:
        """Return all candidate terms, at the best lengthscale that the scanned inputs can share."""
        candidates = self._candidates(guide)
        guided = {basis.axis.column: basis.lengthscale for term in guide.terms for basis in term.bases}
        lengthscales = {i: guided.get(i, SMOOTH) for i in sorted(set().union(*candidates))}
        scanned = [i for i in lengthscales if len(lengthscales) <= _FEW_INPUTS or i in self._named]
        best = None
        for lengthscale in LENGTHSCALES[1:] if scanned else LENGTHSCALES[:1]:
            trial = self._score(candidates, lengthscales | dict.fromkeys(scanned, lengthscale), {}, ())
            if best is None or trial.log_evidence > best.log_evidence:
                best = trial
            hopeless = best.model.is_feasible and trial.log_evidence < best.log_evidence - _HOPELESS
            if lengthscale < 0.1 and (hopeless or len(trial.latent.mean) > 4 * _MAX_FEATURES):
                break
        assert best
        return best

    def _prune(self, kernel: TunedKernel, kept: set[Inputs]) -> TunedKernel:
        """Drop terms, the least variable first, while the log evidence loses less than their penalty."""
        prior, remaining = InclusionPrior(len(self._axes), len(self.problem.sample)), kernel.term_inputs
        kept = kept | self._required | set(self._inequality_inputs)
        log_evidence, model = kernel.model.optimise(1)
        # Where an equality holds for all values of other inputs, a term's lower orders cancel part of it.
        nested = any(not constraint.symmetry for constraint in self._constraints.with_relation(Relation.ZERO))
        priority = np.array([-len(inputs) if nested else 0 for inputs in remaining])
        for index in np.lexsort((kernel.model.variances[1:-1], priority)):
            inputs = kernel.term_inputs[index]
            others = [other for other in remaining if other != inputs]
            if inputs in kept or (nested and any(set(inputs) < set(other) for other in others)):
                continue
            penalty = _NAMED_PENALTY if self._named.issuperset(inputs) else prior.penalty(inputs, others)
            smaller_evidence, smaller = model.without(index + 1).optimise(4)
            if smaller_evidence > log_evidence - penalty:
                log_evidence, model, remaining = smaller_evidence, smaller, others
        pruned = replace(kernel, model=model)
        return self._score(remaining, kernel.lengthscales, pruned.variances, pruned.noises)

    def _score(
        self,
        term_inputs: Sequence[Inputs],
        lengthscales: Mapping[int, float],
        variances: Mapping[Inputs, float],
        noises: Sequence[float],
    ) -> TunedKernel:
        """Return these terms with their best variances, starting from any that are known."""
        trial = self._latent([self._term(inputs, lengthscales, term_inputs) for inputs in term_inputs])
        start = np.array(
            [1.0, *(max(variances.get(inputs, _FIRST_VARIANCE), 1e-6) for inputs in term_inputs)]
        )
        log_evidence, model = self.problem.linear_model(trial, start, noises).optimise(_UPDATES)
        least = [0, *(_REQUIRED_VARIANCE if inputs in self._required else 0 for inputs in term_inputs), 0]
        if (model.variances < least).any():
            model = replace(model, variances=np.maximum(model.variances, least))
        orbits = self._orbits({i for inputs in term_inputs for i in inputs})
        roughness = sum(max(_rung(lengthscales[orbit[0]]) - _rung(SMOOTH), 0) for orbit in orbits)
        return TunedKernel(trial, model, log_evidence - ROUGHNESS_PENALTY * roughness, lengthscales)

    def _latent(self, terms: Sequence[Term]) -> StructuredLatent:
        size = 1 + sum(map(len, terms)) + len(self._blank.structure.known_sd)
        return replace(self._blank, terms=(self._blank.terms[0], *terms), mean=np.zeros(size))

    def _term(self, inputs: Inputs, lengthscales: Mapping[int, float], among: Sequence[Inputs] = ()) -> Term:
        """Return a term with every feature that could be seen, within its share of the budget."""
        precise, scale = not self._precise.isdisjoint(inputs), self._blank.scale
        most = _MAX_FEATURES
        if len(inputs) > 1:
            share = 2 ** len(inputs) / max(sum(2 ** len(other) for other in among if len(other) > 1), 1)
            most = min(_MAX_PRECISE_FEATURES if precise else _MAX_FEATURES, max(round(share * _BUDGET), 15))
        term = Term.leading([self._axes[i].basis(lengthscales[i]) for i in inputs], scale**2, most + 1)
        # What a feature must hold of the variance to be seen, even if the noise turns out far smaller.
        rows = self.problem.sample.count
        least = 1e-14 if precise else 1e-4 / rows / max(1, 0.01 * self.problem.irls.weights.mean() * scale**2)
        if len(term) > most:
            # Cutting by size and not by count keeps both of two features that trade places.
            least = max(least, 1.001 * term.eigenvalues[-1])
        return Term(
            term.bases, term.variance, term.degrees[: max(np.count_nonzero(term.eigenvalues > least), 1)]
        )

    def _columns(self, names: Iterable[str]) -> Inputs:
        return tuple(sorted(self._blank.structure.sources[name].column for name in names))

    def _orbits(self, inputs: set[int]) -> list[list[int]]:
        """Partition inputs into the sets that the group mixes."""
        orbits = [{i} for i in sorted(inputs)]
        for element in self._constraints.group:
            for name, image in element.mapping.items():
                mixed = set(self._columns([name, *variables(image)]))
                if joined := set().union(*(orbit for orbit in orbits if orbit & mixed)):
                    orbits = [*(orbit for orbit in orbits if not orbit & mixed), joined]
        return sorted(map(sorted, orbits))


def _rung(lengthscale: float) -> int:
    """Return the index of the nearest of the `LENGTHSCALES`."""
    return int(np.abs(np.log(np.divide(LENGTHSCALES, lengthscale))).argmin())
