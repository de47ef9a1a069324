"""The variational posterior given the priors, by rounds of linearising, tuning and solving."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from eqdisc.arrays import Array
from eqdisc.formulas.expression import constants
from eqdisc.gp.axis import SMOOTH, Axis
from eqdisc.gp.informed.latent import InformedLatent, Reduced
from eqdisc.gp.informed.models import LatentModel
from eqdisc.gp.informed.plan import Plan, contradiction
from eqdisc.gp.informed.problem import Problem, Sample, lines
from eqdisc.gp.informed.system import solve_exact
from eqdisc.gp.informed.tuning import Kernel, Tuner
from eqdisc.gp.latent import Latent
from eqdisc.gp.rows import AnyRows
from eqdisc.gp.solver import FINE, ROUGH, Effort, solve
from eqdisc.gp.training import observed
from eqdisc.priors.conditions import Condition, Relation
from eqdisc.priors.inequalities import TOLERANCE, Cuts, cut_move, cut_rows
from eqdisc.priors.pointwise import GIVEN

# From this many rows on, a search that ignores inequalities finds the same kernel as one that does not.
_MANY_ROWS = 300
# A residual is tightened over the first rounds, since it is linearised about a poor fit at first.
_LOOSENESS = (30.0, 30.0, 10.0, 3.0, 1.0)
_TUNING_ROUNDS, _MAX_ROUNDS, _TUNING_MEASUREMENTS = 2, 14, 1000
# In units of the latent's scale, the change in a round that ends the linearising.
_SETTLED = 1e-3
_MAX_WALLS, _WALLED_PASSES, _MAX_CUTS, _SEARCHED_SITES = 5, 12, 80, 600
# The last correction of a nonlinear equality uses only directions that affect it by this much.
_STRONG = 1e-5
_NO_FUNCTION = "no smooth function of the allowed terms keeps all that is asked"


@dataclass(frozen=True, eq=False)
class _Steps:
    """The steps of some constants, in their own units: shift + basis @ u, for a `Reduced` latent's u."""

    names: tuple[str, ...]
    shift: Array
    basis: Array


class Conditioner:
    """Holds the fit as it stands.

    Attributes:
        latents: On their own weights.
        learned: The value and standard error of each residual's constant.
        strain: The nats of the ELBO that the inequalities cost.
        rarity: The part of those which says only that the kernel seldom keeps them, whatever the data.
        peaks: Each latent's greatest mean in the rows.
        noises: The sd of each kind of measured derivative.
    """

    def __init__(
        self,
        plan: Plan,
        rows: AnyRows | None,
        sample: Sample,
        guides: Sequence[InformedLatent],
        axes: Sequence[Sequence[Axis]],
        max_order: int,
    ) -> None:
        self._plan, self._sample, self._axes, self._max_order = plan, sample, axes, max_order
        likelihood = plan.setting.likelihood.for_fitting(sample.y)
        self._factors = [(one, None if rows is None else observed(rows, one)) for one in likelihood.factors]
        self.latents, self._solved = list(guides), list[Latent](guides)
        self._kernels: dict[int, Kernel] = {}
        self._steps: dict[int, _Steps] = {}
        self._elbos: dict[int, float] = {}
        self.strain = self.rarity = 0.0
        self.peaks = np.zeros(len(guides))
        self.learned = {name: (x, 0.0) for one in plan.conditions for name, x in one.constants.items()}
        self.noises: dict[Condition, float] = {}

    @property
    def elbo(self) -> float:
        return sum(self._elbos.values())

    def evidence(self, place: int) -> float:
        """Return the log density of one latent's measured derivatives."""
        system = self._kernels[place].system
        measured = (one for one in system.groups[1:] if not one.prior)
        return system.step()[0] - sum(one.count * np.log(np.sqrt(2 * np.pi) * one.unit) for one in measured)

    def run(self, rough: bool = False) -> None:
        """Fit. `rough` gives latents with inequalities more freedom to keep them."""
        plan, guides = self._plan, list(self.latents)
        bound = [
            i
            for i, one in enumerate(plan.demands)
            if one.conditions or one.required or len(constants(one.known))
        ]
        curved = [i for i in bound if _is_curved(plan, i)]
        annealed = any(one.relation is Relation.SMALL for one in plan.conditions)
        for turn in range(_MAX_ROUNDS):
            looseness = _LOOSENESS[min(turn, len(_LOOSENESS) - 1)] if annealed else 1.0
            before, tuning = (
                self._sample.latents(self.latents),
                turn < _TUNING_ROUNDS + annealed * len(_LOOSENESS),
            )
            for place in bound:
                if not turn or place in curved or (tuning and self._is_tuned(place)):
                    self._renew(place, guides[place], looseness, tuning, rough)
            change = np.abs(self._sample.latents(self.latents) - before).max(axis=1) / plan.setting.scales
            if not tuning and not (change[curved] > _SETTLED).any():
                break
        for number in range(len(self._factors)):
            self._solve(number, FINE)
        elbo, divergence = self.elbo, sum(one.divergence for one in self._solved)
        self._impose_inequalities()
        self.strain = elbo - self.elbo
        self.rarity = max(sum(one.divergence for one in self._solved) - divergence, 0.0)
        self.latents = corrected(plan, self.latents)

    def _is_tuned(self, place: int) -> bool:
        return bool(self._plan.demands[place].equalities) or self._sample.count < _MANY_ROWS

    def _renew(self, place: int, guide: InformedLatent, looseness: float, tuning: bool, rough: bool) -> None:
        """Linearise one latent's problem, choose its kernel if asked, and solve."""
        values = {name: value for name, (value, _) in self.learned.items()}
        problem = Problem(
            self._plan, place, self._sample, tuple(self.latents), values, looseness, _TUNING_MEASUREMENTS
        )
        blank, last = self.latents[place].relinearised(), self._kernels.get(place)
        tuner = Tuner(problem, blank, self._axes[place], self._max_order)
        if not self._is_tuned(place):
            kernel = tuner.adapted(guide)
        elif last is None:
            tuner = self._with_scanned_constants(tuner, blank)
            kernel = tuner.search(guide)
        else:
            # The spread has since taken up the data's noise.
            groups = (replace(last.system.groups[0], noise=1.0), *last.system.groups[1:])
            last = replace(last, system=replace(last.system, groups=groups))
            kernel = tuner.climb(last) if tuning else tuner.rescored(last)
        if not kernel.system.feasible:
            priors = [one.prior for one in problem.demands.having(Relation.ZERO)]
            raise contradiction([*priors, *self._plan.known], _NO_FUNCTION)
        if any(
            len(one.table[GIVEN.name]) > _TUNING_MEASUREMENTS
            for one in problem.demands.having(Relation.MEASURED)
        ):
            tuner = Tuner(
                replace(tuner.problem, measurements=None), blank, self._axes[place], self._max_order
            )
            kernel = tuner.rescored(kernel)
        self._kernels[place] = kernel
        bends = rough and problem.demands.having(Relation.POSITIVE)
        self._start(tuner.problem, tuner.roughened(kernel) if bends else kernel)
        self._solve(next(i for i, (one, _) in enumerate(self._factors) if place < one.latents.stop), ROUGH)

    def _with_scanned_constants(self, tuner: Tuner, blank: InformedLatent) -> Tuner:
        """Try each constant over four decades. About a flat first fit, a residual has no slope in them."""
        problem = tuner.problem
        inputs = tuple(sorted(blank.structure.sources[name].column for name in problem.demands.named))
        sets = (
            [inputs]
            if len(inputs) == 1
            else [(i,) for i in inputs] + [inputs] * (len(inputs) <= self._max_order)
        )

        def tried(values: dict[str, float]) -> tuple[float, Tuner]:
            other = Tuner(
                replace(problem, constants=values), blank, self._axes[problem.place], self._max_order
            )
            return other.scored(
                sets, dict.fromkeys(inputs, SMOOTH / 2 if len(inputs) == 1 else SMOOTH)
            ).evidence, other

        best = tried(dict(problem.constants)) if problem.unknown else (0.0, tuner)
        for name in [*problem.unknown] * 2:
            values = dict(best[1].problem.constants)
            factors = np.geomspace(0.01, 100, 41 if len(inputs) == 1 else 9)
            trial = max((tried(values | {name: values[name] * x}) for x in factors), key=lambda pair: pair[0])
            best = trial if trial[0] > best[0] + 0.5 else best
        return best[1]

    def _start(self, problem: Problem, kernel: Kernel) -> None:
        """Give the solver the prior that the conditions leave, and the system's solution to start from."""
        system, trial, place = kernel.system, kernel.latent, problem.place
        data, *others = system.groups
        mean, root, _ = system.gaussian(others)
        size, share = len(trial.mean), self._sample.count / len(self._sample)
        gram = data.gram * share / data.noise
        precision = root.T @ gram[:-1, :-1] @ root + np.eye(root.shape[1])
        start = np.linalg.solve(precision, (gram[:-1, -1] - gram[:-1, :-1] @ mean) @ root)
        terms = [
            replace(one, variance=one.variance * x, finite=one.finite or trial.structure.closed)
            for one, x in zip(trial.terms, system.variances, strict=False)
        ]
        whole, sds = replace(trial, terms=tuple(terms)), np.sqrt(system.variances[system.owners])
        # One idle weight keeps the solver's matrices from being empty when the conditions decide everything.
        basis = np.pad(root / sds[:, None], [(0, 0), (0, 1)])
        precision = np.pad(precision, (0, 1))
        precision[-1, -1] = 1
        self._solved[place] = Reduced(
            whole.offset,
            whole.scale,
            (),
            np.append(start, 0),
            precision,
            whole=whole,
            shift=(mean / sds)[:size],
            basis=basis[:size],
        )
        strides, values = (
            np.array(list(problem.unknown.values())),
            [problem.constants[n] for n in problem.unknown],
        )
        self._steps[place] = _Steps(
            tuple(problem.unknown), values + strides * mean[size:], strides[:, None] * basis[size:]
        )
        measured = zip(
            [one for one in problem.demands.equalities if one.relation is not Relation.ZERO],
            others,
            strict=True,
        )
        self.noises |= {one: group.sd for one, group in measured if one.relation is Relation.MEASURED}
        if problem.has_spread:
            self._rescale_noise(problem, data.noise)

    def _rescale_noise(self, problem: Problem, factor: float) -> None:
        """Shift the spread so that the noise's variance changes by this factor."""
        place, likelihood = problem.place, self._plan.setting.likelihood
        if self._plan.demands[place + 1].conditions and place + 1 in self._kernels:
            return
        f, density = (
            problem.working[0][:200].latents(self.latents)[likelihood.factors[-1].latents],
            likelihood.density,
        )

        def gap(shift: float) -> float:
            moved = density.information(f[0], f[1] + shift, *f[2:])[0]
            return float(np.log(moved.mean() / density.information(*f)[0].mean() * factor) ** 2)

        shift, spread = optimize.minimize_scalar(gap, bounds=(-12, 12)).x, self._solved[place + 1]
        if isinstance(spread, Reduced):
            spread = replace(spread, whole=replace(spread.whole, offset=spread.offset + shift))
        self._solved[place + 1] = replace(spread, offset=spread.offset + shift)

    def _solve(self, number: int, effort: Effort) -> None:
        factor, rows = self._factors[number]
        if rows is None:
            # The conditions hold all that was measured, so the start is the posterior.
            self._take(0, self._solved[0])
            return
        fit = solve(rows, factor, self._solved[factor.latents], effort)
        self._elbos[number], self.peaks[factor.latents] = fit.elbo, fit.peaks
        for place, latent in enumerate(fit.latents, start=factor.latents.start):
            self._take(place, latent)

    def _take(self, place: int, latent: Latent) -> None:
        self._solved[place] = latent
        if isinstance(latent, InformedLatent):
            self.latents[place] = latent
        elif isinstance(latent, Reduced):
            self.latents[place], steps = latent.expanded(), self._steps[place]
            values, errors = (
                steps.shift + steps.basis @ latent.mean,
                np.linalg.norm(latent.root @ steps.basis.T, axis=0),
            )
            self.learned |= dict(
                zip(steps.names, zip(values.tolist(), errors.tolist(), strict=True), strict=True)
            )

    def _impose_inequalities(self) -> None:
        """Move each mean to the nearest one that keeps its inequalities, and solve again within the cuts."""
        cuts = {i: [*map(Cuts, one.having(Relation.POSITIVE))] for i, one in enumerate(self._plan.demands)}
        # The centre comes last, since a bound on E[y] falls to it, whatever the others do.
        places = sorted((i for i in cuts if cuts[i]), key=lambda i: i == self._plan.setting.centre)
        rng = np.random.default_rng(0)
        for turn in range(_MAX_WALLS):
            moves = {place: self._project(place, cuts[place], rng) for place in places}
            again = turn < _MAX_WALLS - 1 and max(moves.values(), default=0) > ROUGH.tolerance
            for number, (factor, _) in enumerate(self._factors):
                if any(moves.get(place, 0) for place in range(factor.latents.start, factor.latents.stop)):
                    self._solve(number, replace(FINE, passes=_WALLED_PASSES * again))
            if not again:
                return

    def _project(self, place: int, cuts: list[Cuts], rng: np.random.Generator) -> float:
        """Cut until no site fails, and return the size of the move in nats."""
        latent, likelihood = self._solved[place], self._plan.setting.likelihood
        assert isinstance(latent, Reduced)
        mean, root, move = latent.mean, latent.root @ latent.basis.T, np.zeros(1)
        for _ in range(_MAX_CUTS):
            self.latents[place] = replace(self.latents[place], mean=latent.shift + latent.basis @ mean)
            models = {
                one.condition: LatentModel(likelihood, tuple(self.latents), one.condition) for one in cuts
            }
            if max(one.extend(models[one.condition], _SEARCHED_SITES, rng) for one in cuts) <= TOLERANCE:
                break
            if (
                found := cut_move(cuts, models.__getitem__, root, latent.basis @ (latent.mean - mean))
            ) is None:
                priors = [one.prior for one in self._plan.demands[place].conditions]
                raise contradiction([*priors, *self._plan.known], _NO_FUNCTION)
            move, mean = found, latent.mean + found @ latent.root
        if move.any():
            slopes, values, margins = cut_rows(cuts, models.__getitem__)
            normals = slopes.T @ latent.basis
            walls = normals, normals @ mean - np.maximum(values - margins, 0)
            self._take(place, replace(latent, mean=mean, walls=walls))
        return float(move @ move) / 2


def _is_curved(plan: Plan, place: int) -> bool:
    """Say whether a latent's conditions or its known part are nonlinear, and so need several rounds."""
    demands = plan.demands[place]
    curved = any(one.subject.kind != "latent" or one.relation is Relation.SMALL for one in demands.equalities)
    return curved or len(constants(demands.known)) > 0


def corrected(plan: Plan, latents: Sequence[InformedLatent]) -> list[InformedLatent]:
    """Return the latents with their means moved, by Newton's method, onto the nonlinear equalities."""
    latents = list(latents)
    for place in sorted(range(len(latents)), key=lambda i: i == plan.setting.centre):
        exact = plan.demands[place].having(Relation.ZERO)
        for _ in range(10 * any(one.subject.kind != "latent" for one in exact)):
            found = [lines(plan, latents, one) for one in exact]
            rows = np.hstack(
                [np.vstack([x.weights, -x.residual]) / (x.unit * np.sqrt(len(x.residual))) for x in found]
            )
            step = solve_exact(rows / _STRONG)[0]
            latents[place] = replace(latents[place], mean=latents[place].mean + step)
            if np.abs(step @ rows[:-1]).max() < 1e-9:
                break
    return latents
