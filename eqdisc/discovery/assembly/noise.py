"""Choosing the noise about a known centre: its family, and whether its size is tied to the centre."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.equation import Equation, centre_latent, centre_of, tie
from eqdisc.discovery.fitting.fitted import FREE, FittedEquation, rough_fit
from eqdisc.discovery.fitting.problem import FitProblem
from eqdisc.formulas.evaluation import evaluate
from eqdisc.formulas.expression import Constant, Expression, Number, Trees, call, variables, with_tree
from eqdisc.likelihoods import FAMILIES, Likelihood
from eqdisc.likelihoods.families import could_be_counts

# The families that can take over from one another once the centre is known, the plainest first.
_CONTINUOUS = ("gaussian", "lognormal", "gamma", "heteroscedastic-gaussian", "student-t")
_COUNTS = ("poisson", "negative-binomial")
# Their scale is in the target's units, so it can be tied to the centre.
_SCALED = ("heteroscedastic-gaussian", "student-t")
_ADDITIVE = ("gaussian", "log-link-gaussian", *_SCALED)
_ROWS = 4000
# Where a fit starts the floor of a relative scale, among the sizes of the centre.
_FLOOR_QUANTILE = 0.03
# In nats, for each step down the list. It is within the tolerance of the fits, and breaks ties.
_LESS_PLAIN = 0.3


def is_replaceable(likelihood: Likelihood) -> bool:
    """Tell whether another family can be weighed against it. None can give the probability of an exact 1."""
    return likelihood.name != "bernoulli" and not any(atom.value for atom in likelihood.atoms)


def with_plainest_family(fitted: FittedEquation) -> FittedEquation:
    """Call a heteroscedastic Gaussian whose sd came out constant a Gaussian."""
    if fitted.likelihood.name != "heteroscedastic-gaussian" or variables(fitted.trees[1]):
        return fitted
    return replace(fitted, likelihood=FAMILIES["gaussian"].rounded(fitted.likelihood.resolution))


def with_centre(fitted: FittedEquation, centre: Expression) -> FittedEquation:
    """Return a like equation about another centre, which is given in the target's units."""
    likelihood, problem = fitted.likelihood, fitted.problem
    trees = _about_centre(likelihood, fitted.trees, centre, problem)
    # The spread about a much closer centre would be a hopeless start.
    is_constant = not variables(*trees[likelihood.centre + 1 :])
    return rough_fit(
        likelihood, with_fresh_spreads(likelihood, trees, problem) if is_constant else trees, problem
    )


def best_noise(fitted: FittedEquation, centre: Expression, any_family: bool) -> FittedEquation | None:
    """Return the equation about this centre whose noise has the shortest description, if any is valid."""
    present, sample = fitted.likelihood, fitted.problem.sample(_ROWS)
    families = _rival_families(present, sample.table.y) if any_family else [present]
    ranked = []
    for rank, family in enumerate(families):
        # Zeros that were a point mass may be where the centre has run out.
        is_cut = len(family.atoms) < len(present.atoms) and evaluate(centre, sample.table.columns).min() < 0
        own = fitted.trees[present.centre - family.centre :]
        trees = _about_centre(family, own, call("hinge", centre) if is_cut else centre, sample)
        options = [with_fresh_spreads(family, trees, sample), *_with_tied_scale(family, trees, sample)]
        if family.name == present.name:
            options.append(trees)
        for option in dict.fromkeys(options):
            rough = rough_fit(family, option, sample)
            ranked.append((rough.cost() + _LESS_PLAIN * rank, rough))
    for _, rough in sorted(ranked, key=lambda pair: pair[0]):
        if rough.is_valid and (best := FREE.fit(rough.likelihood, rough.trees, fitted.problem)).is_valid:
            return best
    return None


def _rival_families(present: Likelihood, y: Array) -> list[Likelihood]:
    """Return the families that could give y, the plainest first. Only the GP brings in a point mass."""
    if not is_replaceable(present):
        return [present]
    names = (*_COUNTS, *_CONTINUOUS) if could_be_counts(y) and not present.resolution else _CONTINUOUS
    families = [FAMILIES[name].rounded(present.resolution) for name in names]
    return [
        *(family for family in families if family.supports(y).all()),
        *([present] if present.atoms else []),
    ]


def with_fresh_spreads(likelihood: Likelihood, trees: Sequence[Expression], problem: FitProblem) -> Trees:
    """Return the formulas with those after the centre constant, at about the scatter that it leaves."""
    y, centre = _observed_and_centre(likelihood, trees, problem)
    if likelihood.name in _ADDITIVE:
        scatter = y - centre
    elif likelihood.parameters[likelihood.centre].logarithmic and not likelihood.density.discrete:
        with np.errstate(all="ignore"):
            scatter = y / centre
    else:
        scatter = y
    return (*trees[: likelihood.centre + 1], *_constant_spreads(likelihood, scatter))


def _with_tied_scale(likelihood: Likelihood, trees: Trees, problem: FitProblem) -> Iterator[Trees]:
    """Yield the formulas with a scale in proportion to the centre's size, above a floor if that reaches 0."""
    if likelihood.name not in _SCALED:
        return
    (y, centre), mean = _observed_and_centre(likelihood, trees, problem), tie(likelihood.parameters[0].name)
    used = centre != 0
    if not used.any():
        return

    def tied(sizes: Array, log_size: Expression) -> Trees:
        log_ratio, *others = _constant_spreads(likelihood, (y - centre)[used] / sizes[used])
        return (trees[0], log_ratio + log_size, *others)

    def floored(floor: Number | Constant) -> Trees:
        return tied(np.sqrt(floor.value + centre**2), call("log", (floor + mean**2) ** 0.5))

    if centre.min() > 0 or centre.max() < 0:
        yield tied(np.abs(centre), call("log", float(np.sign(centre[0])) * mean))
        return
    yield floored(Constant(float(np.quantile(centre[used] ** 2, _FLOOR_QUANTILE))))
    if not used.all() and not y[~used].any():
        # Zeros on the law need no floor, but the logarithm does.
        yield floored(Number(100.0 ** math.floor(math.log10(np.abs(centre[used]).min()) - 1)))


def _observed_and_centre(
    likelihood: Likelihood, trees: Sequence[Expression], problem: FitProblem
) -> tuple[Array, Array]:
    """Return the target and the centre's values, in the rows that lie at no point mass."""
    used, y = likelihood.factors[-1].observe(problem.outcomes(likelihood))
    centre = centre_of(likelihood, Equation(likelihood, tuple(trees)).latents)
    return y, np.broadcast_to(evaluate(centre, problem.rows.columns), len(problem.rows))[used]


def _constant_spreads(likelihood: Likelihood, scatter: Array) -> list[Expression]:
    with np.errstate(all="ignore"):
        return [Constant(float(value)) for value in likelihood.density.start(scatter)[1:]]


def _about_centre(likelihood: Likelihood, trees: Trees, centre: Expression, problem: FitProblem) -> Trees:
    """Return formulas for this family with that centre, and the others' from `trees` as far as they go."""
    index, table = likelihood.centre, problem.table
    if likelihood.atoms and evaluate(centre, table.columns).min() <= 0:
        # Rows at a point mass say nothing of the centre, but it must be defined there too.
        centre = call("hinge", centre) + 10.0 ** (math.floor(math.log10(table.y[table.y > 0].min())) - 8)
    count = len(likelihood.parameters)
    padded = (*trees, *[Constant(0.0)] * count)[:count]
    return with_tree(padded, index, centre_latent(likelihood, centre))
