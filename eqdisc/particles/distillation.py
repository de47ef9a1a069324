"""From a kernel's posterior to formulas, judged and refitted on the tracks.

The summary holds the tracks' whole likelihood for any function of r, so a refit needs no pass over pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.particles.formula import Form, Formula
from eqdisc.particles.law import Law
from eqdisc.particles.posterior import Posterior, condition
from eqdisc.particles.selection import allowance
from eqdisc.symbolic.algebra import form, gather, tidy
from eqdisc.symbolic.domain import is_safe
from eqdisc.symbolic.engine import Candidate, Engine, SearchTarget, search
from eqdisc.symbolic.evaluation import evaluate, jacobian
from eqdisc.symbolic.expression import Apply, Constant, Expression, Number, Variable, add, is_call, walk
from eqdisc.symbolic.operators import FUNCTIONS
from eqdisc.symbolic.polish import prune, snap
from eqdisc.symbolic.printing import to_sympy
from eqdisc.symbolic.refit import Fit, Quadratic, refit

# The likelihood is flattened until the method's own errors are worth this χ², about one term of a formula.
FORGIVEN = 10.0
# The GP absorbs most of such an error, so it may be this many times the variance that is left as noise.
ABSORBED = 3.0
# This many of the best forms from each engine are refitted on the tracks.
REFITTED = 12
# The description length of a cutoff, in nats.
CUTOFF_COST = 8.0
# The splines ring for this many nodes on each side of a jump, so those are left free.
RINGING = 3
# A formula this short and close leaves too little to gain from another search.
SHORT = 30.0
POINTS = 120
# Two spellings of one curve end their refits within this share of each other.
SAME = 1e-6


@dataclass(frozen=True)
class _Likelihood:
    """target ~ N(design · φ(nodes), I), with α and the other kernels integrated out."""

    nodes: Array
    design: Array
    target: Array
    cutoff: float | None = None

    def __call__(self, trees: Sequence[Expression]) -> Quadratic:
        values, slopes = jacobian(trees[0], {"r": self.nodes})
        residual: Array = self.design @ values - self.target
        slopes = slopes @ self.design.T
        return Quadratic(float(residual @ residual) / 2, slopes @ residual, slopes @ slopes.T)

    def loss(self, values: Array) -> float:
        return float(((self.design @ values - self.target) ** 2).sum()) / 2

    def cut_at(self, cutoff: float) -> "_Likelihood":
        """Return the likelihood of formulas that are zero beyond the cutoff."""
        inside = max(int(np.searchsorted(self.nodes, cutoff)) - RINGING, 1)
        free = np.linalg.qr(self.design[:, inside : inside + 2 * RINGING])[0]
        design, target = (each - free @ (free.T @ each) for each in (self.design[:, :inside], self.target))
        return _Likelihood(self.nodes[:inside], design, target, cutoff)


@dataclass(frozen=True)
class _Refitted:
    fit: Fit
    engine: str
    cutoff: float | None

    @property
    def cost(self) -> float:
        return self.fit.cost + CUTOFF_COST * (self.cutoff is not None)

    def repeats(self, other: "_Refitted", r: Array) -> bool:
        """Tell whether this is the other formula again, perhaps in another spelling."""
        trees = self.fit.expressions[0], other.fit.expressions[0]
        own, others = (evaluate(tree, {"r": r}) for tree in trees)
        alike = form(trees[0]) == form(trees[1]) or np.median(np.abs(own - others) - SAME * np.abs(own)) <= 0
        return self.cutoff == other.cutoff and bool(alike)


def distil(law: Law, kernel: int, engines: Sequence[Engine], seed: int) -> Formula:
    """Return the formula of least description length, which is zero if the kernel has no support."""
    exact = law.posterior
    flattening = 1 + allowance(exact.summary, exact.sigma, law.differenced, ABSORBED) / FORGIVEN
    posterior = condition(exact.summary, exact.priors, exact.sigma * flattening**0.5)
    likelihood = _likelihood(posterior, kernel)
    found = []
    if law.acts(kernel):
        r = _search_points(law, kernel)
        predict = partial(exact.predict, kernel)
        mean, sd = predict(r)[0], posterior.predict(kernel, r)[1]
        freedom = max(float(posterior.freedom[kernel]), 3.0)
        target = SearchTarget(("r",), r[:, None], mean, sd, evidence=freedom, seed=seed)
        with progress.step("Searching for formulas"):
            for attempt in (_search_kernel, _search_force, partial(_search_within_cutoff, predict=predict)):
                found += attempt(engines, target, likelihood)
                if any(each.cost < likelihood.loss(exact.values[kernel]) + SHORT for each in found):
                    break
    found = found or [_Refitted(refit([Number(0.0)], likelihood), "none", None)]
    return _formula(law, posterior, kernel, sorted(found, key=lambda each: each.cost))


def _likelihood(posterior: Posterior, kernel: int) -> _Likelihood:
    summary, columns = posterior.summary.marginal, posterior.columns(kernel)
    others = np.delete(summary.design @ posterior.factor, columns, axis=1)
    upper = np.linalg.qr(np.vstack([others.T, posterior.sigma * np.eye(len(others))]), mode="r")
    white = solve_triangular(upper, np.column_stack([summary.design[:, columns], summary.target]), trans=1)
    return _Likelihood(summary.grid.nodes, white[:, :-1], white[:, -1])


def _search_points(law: Law, kernel: int) -> Array:
    """Spread points over the observed distances: half evenly in log r, and half evenly in r."""
    low, high = law.distances.span(*law.structure.kernels[kernel][1:])
    near = max(low, law.structure.grid.offset / 4)
    return np.sort([*np.geomspace(near, high, POINTS // 2), *np.linspace(low, high, POINTS // 2)])


def _refitted(candidates: Sequence[Candidate], likelihood: _Likelihood) -> list[_Refitted]:
    def allowed(tree: Expression) -> bool:
        return is_safe(tree, {"r": likelihood.nodes})

    best: dict[str, _Refitted] = {}
    for engine in dict.fromkeys(candidate.engine for candidate in candidates):
        for candidate in [each for each in candidates if each.engine == engine][:REFITTED]:
            fit = refit([tidy(candidate.expression)], likelihood)
            if not np.isfinite(fit.cost) or not allowed(fit.expressions[0]):
                continue
            fit = snap(prune(fit, likelihood, allowed), likelihood, allowed)
            if (powers := _as_powers(fit.expressions[0])) is not None:
                fit = refit([powers], likelihood)
            key = form(fit.expressions[0])
            if fit.expressions[0] != Number(0.0) and (
                key not in best or fit.cost < best[key].fit.cost - 0.01
            ):
                best[key] = _Refitted(fit, engine, likelihood.cutoff)
    return sorted(best.values(), key=lambda each: each.cost)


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


def _search_kernel(
    engines: Sequence[Engine], target: SearchTarget, likelihood: _Likelihood
) -> list[_Refitted]:
    return _refitted(search(engines, target), likelihood)


def _search_force(
    engines: Sequence[Engine], target: SearchTarget, likelihood: _Likelihood
) -> list[_Refitted]:
    """Search for r φ(r), the size of the force, in which many laws are shorter."""
    r = target.points[:, 0]
    forces = search(engines, replace(target, values=r * target.values, sd=r * target.sd))
    return _refitted(
        [replace(each, expression=gather(each.expression) / Variable("r")) for each in forces], likelihood
    )


def _search_within_cutoff(
    engines: Sequence[Engine],
    target: SearchTarget,
    likelihood: _Likelihood,
    predict: Callable[[Array], tuple[Array, Array]],
) -> list[_Refitted]:
    """Search only where the kernel is clearly not zero, then find where the best formula stops holding."""
    r = target.points[:, 0]
    reach = r[np.abs(target.values) > 3 * target.sd].max(initial=0)
    inside = r < 0.95 * reach
    if reach > 0.9 * r[-1] or inside.sum() < 10:
        return []
    near = replace(target, points=target.points[inside], values=target.values[inside], sd=target.sd[inside])
    candidates = search(engines, near)
    if not candidates:
        return []
    fine = np.linspace(0.8 * reach, min(2 * reach, r[-1]), 1000)
    mean, sd = predict(fine)
    gains = (mean**2 - (evaluate(candidates[0].expression, {"r": fine}) - mean) ** 2) / sd**2
    cutoff = float(f"{fine[np.cumsum(np.nan_to_num(gains, nan=-np.inf)).argmax()]:.3g}")
    return _refitted(candidates, likelihood.cut_at(cutoff)) + _refitted(candidates[:3], likelihood)


def _formula(law: Law, posterior: Posterior, kernel: int, found: list[_Refitted]) -> Formula:
    """Refit the other parameters beside the best formula, whose own uncertainty adds to theirs."""
    best, summary, columns = found[0], posterior.summary, posterior.columns(kernel)
    inside = summary.grid.nodes < (best.cutoff or np.inf)
    values, slopes = jacobian(best.fit.expressions[0], {"r": summary.grid.nodes[inside]})
    design = summary.design[:, columns][:, inside]
    others = replace(summary, design=np.delete(summary.design, columns, axis=1))
    priors = [prior for index, prior in enumerate(posterior.priors) if index != kernel]

    def beside(target: Array) -> Posterior:
        return condition(replace(others, target=target), priors, posterior.sigma)

    rest = beside(summary.target - design @ values)
    pulls = np.reshape([beside(design @ slope).step for slope in slopes], (len(slopes), len(law.origin)))
    errors = np.sqrt(rest.step_errors**2 + np.einsum("cp,cd,dp->p", pulls, best.fit.covariance, pulls))
    forms = tuple(
        Form(
            each.fit.expressions[0],
            each.cutoff,
            each.fit.loss - best.fit.loss,
            each.cost - best.cost,
            each.engine,
        )
        for index, each in enumerate(found)
        if not any(each.repeats(better, summary.grid.nodes) for better in found[:index])
    )
    return Formula(law, kernel, forms, best.fit.standard_errors, law.origin + rest.step, errors)
