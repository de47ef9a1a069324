"""A latent's functional ANOVA decomposition, and the Sobol index of each effect.

An effect f_u is orthogonal to all functions of fewer of its inputs. Its index, Cov(f_u, f) / Var(f), is a
ratio of quadratic forms in the latent's weights.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.kernels.axis import SMOOTH
from eqdisc.gp.kernels.terms import Points, Term, axes_of, blocks, features, inner_products
from eqdisc.gp.kernels.wave import frequencies
from eqdisc.gp.sensitivity.components import AnovaEffect, SobolIndex

_DRAWS = 1000
# Relative to a feature's mean square. It settles which of two near-copies takes what they both can explain.
_RIDGE = 1e-6
# The chance that independent inputs are taken for dependent ones.
_FALSE_ALARM = 1e-3


def decompose(
    latent: Latent, points: Points, rows: int, rng: np.random.Generator
) -> list[tuple[AnovaEffect, SobolIndex]]:
    """Return the latent's effects with their Sobol indices, which sum to one.

    Args:
        points: A sample of the training inputs.
        rows: How many rows tell the inputs' distribution. Its uncertainty widens the intervals.
    """
    effects = _group_terms(latent)
    if not effects:
        return []
    # The first row gives the indices themselves, and the others their intervals.
    weights = np.vstack([latent.mean, latent.draws(_DRAWS, rng)])
    # The marginals' nodes are too coarse to integrate a wave.
    if any(frequencies(term.bases) for term in latent.terms) or _has_dependent_inputs(latent, points):
        effects = _orthogonalise(effects, points)
        variances, covariances = _sample_covariances(effects, weights, points)
        values = _values(effects, latent, points)
        draws = _index_draws(covariances, values * values.sum(axis=0), points.count, rng)
    else:
        variances = covariances = np.array([_exact_variances(effect, weights) for effect in effects])
        draws = _index_draws(covariances, _values(effects, latent, points) ** 2, rows, rng).clip(0, 1)
    total = covariances.sum(axis=0)[0]
    index = covariances[:, 0] / total
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=1)
    table = np.column_stack(
        [index, np.minimum(lower, index), np.maximum(upper, index), variances[:, 0] / total]
    )
    return [(effect, SobolIndex(*row)) for effect, row in zip(effects, table.tolist(), strict=True)]


def _values(effects: Sequence[AnovaEffect], latent: Latent, points: Points) -> Array:
    return np.array([latent.mean[effect.indices] @ effect.loadings(points) for effect in effects])


def _index_draws(covariances: Array, products: Array, rows: int, rng: np.random.Generator) -> Array:
    """Return the indices for each draw of the weights, with the sampling error of the inputs added.

    Args:
        covariances: Of each effect with the latent, at the mean and each draw: shape (effects, 1 + draws).
        products: The mean's covariances before they are averaged over the points. Each point's influence on
            the indices gives their sampling error, by the delta method.
    """
    totals = covariances.sum(axis=0)
    indices = covariances / totals
    errors = (products - indices[:, :1] * products.sum(axis=0)).std(axis=1) / (totals[0] * np.sqrt(rows))
    return indices[:, 1:] + errors[:, None] * rng.standard_normal(_DRAWS)


def _exact_variances(effect: AnovaEffect, weights: Array) -> Array:
    """Return an effect's variance under the product of the marginals, for each row of weights."""
    gram = np.block([[inner_products(left, right) for right in effect.terms] for left in effect.terms])
    return _quadratic_forms(gram, weights[:, effect.indices])


def _sample_covariances(
    effects: Sequence[AnovaEffect], weights: Array, points: Points
) -> tuple[Array, Array]:
    """Return each effect's variance and its covariance with the sum of all, for each row of weights."""
    loadings = np.zeros((weights.shape[1], points.count))
    for effect in effects:
        loadings[effect.indices] += effect.loadings(points)
    # With few points, the draws at them are cheaper to hold than the products of all the features.
    holds_draws = points.count < 2 * len(loadings)
    total = weights @ loadings if holds_draws else loadings
    variances, covariances = [], []
    for effect in effects:
        basis, coefficients = _smallest_span(effect, weights, points)
        cross = total @ basis.T if holds_draws else weights @ (total @ basis.T)
        variances.append(_quadratic_forms(basis @ basis.T, coefficients))
        covariances.append((coefficients * cross).sum(axis=1))
    return np.array(variances) / points.count, np.array(covariances) / points.count


def _smallest_span(effect: AnovaEffect, weights: Array, points: Points) -> tuple[Array, Array]:
    """Write an effect as coefficients @ basis, on its features or on its weights, whichever are fewer."""
    if len(effect.mixing) < len(effect.indices):
        return features(effect.terms, points), weights[:, effect.indices] @ effect.mixing.T
    return effect.loadings(points), weights[:, effect.indices]


def _quadratic_forms(gram: Array, weights: Array) -> Array:
    return (weights @ gram * weights).sum(axis=1)


def _group_terms(latent: Latent) -> list[AnovaEffect]:
    """Group the terms by their inputs. Under independent inputs, these effects are already orthogonal."""
    groups: dict[tuple[int, ...], list[tuple[Term, slice]]] = defaultdict(list)
    for term, block in zip(latent.terms[1:], blocks(latent.terms)[1:], strict=True):
        groups[term.inputs].append((term, block))
    effects = []
    for group in groups.values():
        terms, slices = zip(*group, strict=True)
        indices = np.r_[slices]
        effects.append(AnovaEffect(terms, indices, np.eye(len(indices))))
    return effects


def _orthogonalise(effects: Sequence[AnovaEffect], points: Points) -> list[AnovaEffect]:
    """Make the effects hierarchically orthogonal on these rows. Their sum changes only by a constant.

    From the highest order down, each effect is regressed on the features of lower order in its inputs. It
    keeps the residual, and the fitted values join the effects of those lower orders.
    """
    pending = {effect.inputs: effect for effect in effects}
    orthogonal = []
    while pending:
        effect = pending.pop(max(pending, key=len))
        nested = [other for other in pending.values() if set(other.inputs) < set(effect.inputs)]
        nested_terms = [term for other in nested for term in other.terms]
        lower_terms = _merge([Term.leading(()), *nested_terms, *_marginal_terms(effect.terms)])
        design = features(lower_terms, points)
        gram = design @ design.T
        gram += np.diag(_RIDGE * np.diag(gram) + 1e-300)
        coefficients = np.linalg.solve(gram, design @ effect.loadings(points).T)
        mixing = np.vstack([effect.mixing, -coefficients])
        orthogonal.append(AnovaEffect((*effect.terms, *lower_terms), effect.indices, mixing))
        for term, block in zip(lower_terms[1:], blocks(lower_terms)[1:], strict=True):
            fitted = AnovaEffect((term,), effect.indices, coefficients[block])
            pending[term.inputs] = _add(pending[term.inputs], fitted) if term.inputs in pending else fitted
    return orthogonal


def _marginal_terms(terms: Sequence[Term]) -> list[Term]:
    """Return the factors of these terms' features, on each proper subset of their inputs."""
    return [
        Term(tuple(term.bases[i] for i in subset), 1.0, term.degrees[:, subset])
        for term in terms
        for order in range(1, len(term.bases))
        for subset in map(list, combinations(range(len(term.bases)), order))
    ]


def _merge(terms: Sequence[Term]) -> list[Term]:
    """Return terms of unit variance with the same features as these, each feature once."""
    groups = defaultdict(list)
    for term in terms:
        groups[term.bases].append(term.degrees)
    return [Term(bases, 1.0, np.unique(np.vstack(degrees), axis=0)) for bases, degrees in groups.items()]


def _add(left: AnovaEffect, right: AnovaEffect) -> AnovaEffect:
    terms = _merge([*left.terms, *right.terms])
    indices = np.union1d(left.indices, right.indices)
    keys = ((term.bases, *degree) for term in terms for degree in term.degrees)
    row_of = {key: row for row, key in enumerate(keys)}
    mixing = np.zeros((len(row_of), len(indices)))
    for effect in left, right:
        columns = indices.searchsorted(effect.indices)
        for term, block in zip(effect.terms, blocks(effect.terms), strict=True):
            rows = np.array([row_of[(term.bases, *degree)] for degree in term.degrees])
            mixing[np.ix_(rows, columns)] += effect.mixing[block] * np.sqrt(term.variance)
    return AnovaEffect(tuple(terms), indices, mixing)


def _has_dependent_inputs(latent: Latent, points: Points) -> bool:
    """Say whether the trends or curvatures of any two of its inputs correlate, by Bonferroni's test."""
    terms = [Term.leading([axis.basis(SMOOTH)], size=2) for axis in axes_of(latent.terms)]
    if len(terms) < 2:
        return False
    owner = np.repeat(np.arange(len(terms)), [len(term) for term in terms])
    values = features(terms, points)
    values -= values.mean(axis=1, keepdims=True)
    values /= values.std(axis=1, keepdims=True) + 1e-300
    z = np.abs(values @ values.T)[owner[:, None] < owner] / np.sqrt(points.count)
    return bool(z.max() > -special.ndtri(_FALSE_ALARM / (2 * len(z))))
