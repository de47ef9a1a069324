"""The search for formulas that match a kernel's posterior, and the fit of those that the user types."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Apply, Constant, Expression, Number, Variable, add, call, is_call, walk
from eqdisc.formulas.operators import FUNCTIONS
from eqdisc.formulas.parsing import parse
from eqdisc.formulas.serialise import to_sympy
from eqdisc.formulas.simplification import factor_out, simplify
from eqdisc.names import listed
from eqdisc.particles.distil.scoring import FormFit, FormFitter, KernelScorer
from eqdisc.symbolic.engine import Candidate, Engine, SearchTarget
from eqdisc.symbolic.fitting.least_squares import Fit, refit
from eqdisc.symbolic.fitting.snapping import prune, snap, unsnap
from eqdisc.symbolic.multistart import local_minima
from eqdisc.symbolic.search import open_engines, search

# The search sees the posterior at this many distances.
POINTS = 120
# A known value counts as this many points of the search.
REPEATS = 12
# This many of the best forms from each engine are refitted on the tracks.
REFITTED = 12
# A formula this short and close, in nats, leaves too little to gain from another search.
SHORT = 30.0
# A weak posterior would end the search at a constant. The refit decides, so the search may be bolder.
LEAST_SAMPLE_SIZE = 10.0
# A typed form is refitted on the tracks from this many of its best fits to the posterior.
STARTS = 6


def search_forms(scorer: KernelScorer, engines: Sequence[Engine], seed: int, effort: float) -> list[FormFit]:
    """Return refitted formulas for the kernel, or just zero if it has no support and the priors allow."""
    fitter = scorer.fitter(None)
    if not scorer.law.acts(scorer.kernel) and fitter.constraints.are_met([Number(0.0)]):
        return [scorer.refit(Number(0.0), "none", None)]
    target = search_target(scorer)
    target = replace(target, seed=seed, effort=effort, seconds=effort * target.seconds)
    fits: list[FormFit] = []
    with progress.step("Searching for formulas"):
        for strategy in (search_kernel, search_force, _search_within_cutoff):
            fits += strategy(scorer, engines, target)
            if any(fit.cost < scorer.loss_of_gp + SHORT for fit in fits):
                break
    if scorer.is_constrained:
        # The line as it stands is a last resort, should its refit fail.
        line = refit([broken_line(scorer)], fitter.objective, tolerance=np.inf)
        fits += [scorer.refit(line.expressions[0], "priors", None), FormFit(line, "priors", None)]
    return fits or [scorer.refit(Number(0.0), "none", None)]


def broken_line(scorer: KernelScorer) -> Expression:
    """Return straight lines through the GP's mean at the known values and at the ends of the ranges.

    They meet the constraints, since the mean does.
    """
    constraints = scorer.constraints
    ends = [end for span in constraints.ranges for end in (span.low, span.high)]
    r = np.unique([*constraints.at, *ends])
    heights = scorer.law.constrained.posterior.predict(scorer.kernel, r)[0]
    bends = np.diff([0, *np.diff(heights) / np.diff(r)])
    hinges = (
        Constant(float(bend)) * call("hinge", Variable("r") - float(knot))
        for bend, knot in zip(bends, r, strict=False)
    )
    return add(Constant(float(heights[0])), *hinges)


def search_target(scorer: KernelScorer) -> SearchTarget:
    """Return the posterior over the observed distances: half evenly in log r, and half evenly in r."""
    law, kernel = scorer.law, scorer.kernel
    low, high = law.span(kernel)
    near = min(max(low, law.structure.grid.offset / 4), high)
    r = np.sort([*np.geomspace(near, high, POINTS // 2), *np.linspace(low, high, POINTS // 2)])
    known = scorer.constraints.at
    r = np.sort([*r, *np.repeat(known, REPEATS)])
    mean = law.constrained.posterior.predict(kernel, r)[0]
    sd = scorer.posterior.predict(kernel, r)[1]
    sd = np.where(np.isin(r, known), np.minimum(sd, np.median(sd)), sd)
    sample_size = max(float(scorer.posterior.degrees_of_freedom[kernel]), LEAST_SAMPLE_SIZE)
    return SearchTarget(("r",), r[:, None], mean, sd, sample_size=sample_size)


def target_within(target: SearchTarget, inside: Array) -> SearchTarget:
    """Return the target at the points that are marked."""
    return replace(target, points=target.points[inside], values=target.values[inside], sd=target.sd[inside])


def search_kernel(scorer: KernelScorer, engines: Sequence[Engine], target: SearchTarget) -> list[FormFit]:
    """Search for φ(r) itself."""
    return _refit_candidates(scorer, search(engines, target))


def search_force(scorer: KernelScorer, engines: Sequence[Engine], target: SearchTarget) -> list[FormFit]:
    """Search for r φ(r), the size of the force, in which many laws are shorter."""
    target = target_within(target, target.points[:, 0] > 0)
    r = target.points[:, 0]
    forces = search(engines, replace(target, values=r * target.values, sd=r * target.sd))
    return _refit_candidates(
        scorer, [replace(force, expression=factor_out(force.expression) / Variable("r")) for force in forces]
    )


def _search_within_cutoff(
    scorer: KernelScorer, engines: Sequence[Engine], target: SearchTarget
) -> list[FormFit]:
    """Search only where the kernel is clearly not zero, then find where the best formula stops holding."""
    r = target.points[:, 0]
    reach = r[np.abs(target.values) > 3 * target.sd].max(initial=0)
    inside = r < 0.95 * reach
    if reach > 0.9 * r[-1] or inside.sum() < 10:
        return []
    candidates = search(engines, target_within(target, inside))
    if not candidates:
        return []
    fine = np.linspace(0.8 * reach, min(2 * reach, r[-1]), 1000)
    mean, sd = scorer.law.constrained.posterior.predict(scorer.kernel, fine)
    gains = (mean**2 - (evaluate(candidates[0].expression, {"r": fine}) - mean) ** 2) / sd**2
    cutoff = float(f"{fine[np.cumsum(np.where(np.isfinite(gains), gains, -np.inf)).argmax()]:.3g}")
    feasible = scorer.constraints.within(cutoff).is_feasible
    fits = _refit_candidates(scorer, candidates, cutoff) if feasible else []
    return fits + _refit_candidates(scorer, candidates[:3])


def _refit_candidates(
    scorer: KernelScorer, candidates: Sequence[Candidate], cutoff: float | None = None
) -> list[FormFit]:
    """Refit and shorten the best candidates of each engine on the tracks."""
    fitter = scorer.fitter(cutoff)
    fits = []
    for engine in dict.fromkeys(candidate.engine for candidate in candidates):
        trees = [candidate.expression for candidate in candidates if candidate.engine == engine]
        for tree in trees[:REFITTED]:
            fit = _shortest_fit(fitter, tree)
            if fit and fit.expressions[0] != Number(0.0):
                fits.append(FormFit(fit, engine, cutoff))
    return fits


def _shortest_fit(fitter: FormFitter, tree: Expression) -> Fit | None:
    """Refit, prune and snap a formula, as far as it can still meet the constraints."""
    objective, is_valid = fitter.objective, fitter.likelihood.is_valid
    # A constant that the search has snapped may be needed to meet the constraints.
    start = unsnap(tree, keep_ones=True) if fitter.is_constrained else tree
    full = refit([simplify(start)], objective)
    if not np.isfinite(full.cost) or not is_valid(full.expressions[0]):
        return None
    pruned = prune(full, objective, is_valid)
    snapped = snap(pruned, objective, is_valid)
    if (powers := _as_powers(snapped.expressions[0])) is not None:
        snapped = refit([powers], objective)
    # Snapping and pruning can take away the constants by which a formula would meet the constraints.
    stages = {fit.expressions: fit for fit in (snapped, pruned, full)}
    return next((fit for fit in map(fitter.constrain, stages.values()) if np.isfinite(fit.cost)), None)


def _as_powers(tree: Expression) -> Expression | None:
    """Return c₁rᵖ + c₂r^q + … for a formula that multiplies out to that without more terms, or else None."""
    import sympy

    sums = [node for node in walk(tree) if is_call(node, "add")]
    if len(sums) > 1 or any(isinstance(node, Apply) and node.operator in FUNCTIONS for node in walk(tree)):
        return None
    r = sympy.Symbol("r", positive=True)
    terms = sympy.Add.make_args(sympy.expand_mul(to_sympy(tree).subs(sympy.Symbol("r"), r)))
    pairs = [sympy.powsimp(term).as_coeff_exponent(r) for term in terms]
    if not all(scale.is_real and scale.is_number and scale for scale, _ in pairs):
        return None
    return add(
        *(
            Constant(float(scale)) * Variable("r") ** (Constant if power.is_Float else Number)(float(power))
            for scale, power in sorted(pairs, key=lambda pair: -pair[1])
        )
    )


def first_valid(scorer: KernelScorer, fits: Iterable[FormFit]) -> FormFit:
    """Return the first of these fits that is defined at all observed distances and meets the priors."""
    for fit in fits:
        if math.isfinite(fit.cost) and scorer.fitter(fit.cutoff).likelihood.is_valid(fit.tree):
            return fit
    or_priors = ", or cannot obey the priors" if scorer.is_constrained else ""
    raise InputError(
        f"That formula has a pole or no value within the observed distances{or_priors}. Try another."
    )


def fit_typed_form(scorer: KernelScorer, text: str, cutoff: float | None) -> FormFit:
    """Fit a formula in r that the user typed, with no starting values."""
    tree = parse(text, ["r"])
    taken = {constant.name for constant in index_constants([tree])[1]} & {*scorer.law.structure.force.names}
    if taken:
        raise InputError(
            f"The force already has a parameter {listed(taken)}. Give the constant another name."
        )
    target = search_target(scorer)
    target = target_within(target, target.points[:, 0] < (cutoff or np.inf))
    starts = local_minima(tree, target)[:STARTS]
    fitter = scorer.fitter(cutoff)
    fits = sorted((refit([start], fitter.objective) for start in starts), key=lambda fit: fit.loss)
    return first_valid(scorer, (FormFit(fitter.constrain(fit), "user", cutoff) for fit in fits))


def search_longer(
    scorer: KernelScorer, seconds: float, engine: str, seed: int, effort: float
) -> list[FormFit]:
    """Give an engine with a clock that much time, and the builtin one a posterior draw for each second."""
    target = replace(search_target(scorer), seconds=seconds / 2, seed=seed, effort=effort)
    rng = np.random.default_rng(seed)
    posterior, kernel = scorer.posterior, scorer.kernel
    root = posterior.features(kernel, target.points[:, 0]) @ posterior.white_root[posterior.columns(kernel)]
    strategies = search_kernel, search_force
    with open_engines(engine) as engines:
        fits = [fit for strategy in strategies for fit in strategy(scorer, engines, target)]
        builtin = [opened for opened in engines if opened.name == "builtin"]
        for index in range(math.ceil(seconds)):
            draw = replace(target, values=target.values + root @ rng.standard_normal(root.shape[1]))
            fits += strategies[index % 2](scorer, builtin, draw)
    return fits
