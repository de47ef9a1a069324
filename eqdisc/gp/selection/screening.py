"""Shortlist the terms that could explain a latent's residuals, among all inputs and their pairs.

A feature φ has the score statistic z² = (Σ φ · gradient)² / (dispersion · Σ φ² · information). A term's few
features are taken as independent, which gives its log evidence from those alone.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.inference.irls import LatentIRLS, TaylorExpansion
from eqdisc.gp.inference.rows import GridRows
from eqdisc.gp.kernels.axis import SMOOTH
from eqdisc.gp.kernels.terms import Term, blocks, features
from eqdisc.gp.selection.evidence import InclusionPrior, log_bayes_factors
from eqdisc.likelihoods import Factor

# The lengthscales at which a main effect is screened, each with its number of features.
_SMOOTH_SIZE = 6
_MAIN_EFFECT_SCALES = (SMOOTH, _SMOOTH_SIZE), (0.06, 24)
_INTERACTION_SIZE = 15
# Multiplications spent on one round of interactions. With more inputs, each gets fewer features.
_PAIR_BUDGET = 2e9
# Scores of pairs that are held at a time, in 32 MB. A wide table takes several passes.
_BLOCK_SCORES = 2**22
# Products of a pair and a trend that one round scores. Up to 320 inputs that is every triple.
_TRIPLE_BUDGET = 2**25
# A score ignores what an input shares with the model's other inputs, which hides part of its evidence.
# So a term passes on this share of its penalty, and a main effect on less, the more they explain its input.
_LENIENCY = 0.5
# The Gram matrix of the shortlist costs its size squared.
_MAX_MAIN_EFFECTS, _MAX_INTERACTIONS = 40, 24
# Pairs that each anchor offers to the shortlist, which passes over most of them as near-copies.
_MAX_PAIRS = 20 * _MAX_INTERACTIONS
# Without this, near-copies of the best interaction would fill the list.
_MAX_INTERACTIONS_OF_AN_INPUT = 6
# A score holds the noise, so it says little where that is free. The best few terms then pass on any score.
_MIN_MAIN_EFFECTS, _MIN_INTERACTIONS = 5, 3


@dataclass(frozen=True)
class _ScreenedTerm:
    log_evidence: float
    inputs: tuple[int, ...]
    lengthscale: float = SMOOTH
    size: int = _INTERACTION_SIZE


def screen(
    problems: Sequence[LatentIRLS], factor: Factor, max_order: int, with_spread: bool
) -> dict[int, list[Term]]:
    """Return a shortlist for each latent that may have terms, by its index. A spread may only if asked."""
    return {
        i: _shortlist(problems[i], max_order)
        for i, parameter in enumerate(factor.density.parameters)
        if not parameter.constant and (with_spread or not parameter.spread)
    }


def _shortlist(problem: LatentIRLS, max_order: int) -> list[Term]:
    """Return promising terms of unit variance. One may repeat a present term's inputs, at a finer scale."""
    axes = problem.rows.axes
    prior = InclusionPrior(len(axes), len(problem.rows))
    present = [term.inputs for term in problem.latent.terms[1:]]
    in_use = sorted({i for inputs in present for i in inputs})
    tolerances = 1 - problem.rows.local.r_squared(in_use)
    tolerances[in_use] = 1

    def passes(term: _ScreenedTerm) -> bool:
        share = _LENIENCY * (tolerances[term.inputs[0]] if len(term.inputs) == 1 else 1)
        penalty = prior.penalty(term.inputs, present)
        return term.log_evidence > share * penalty and problem.latent.admits(term.inputs)

    main_effects = _best_first(_main_effects(problem))
    anchors = _anchors(problem, max_order, in_use, [term.inputs[0] for term in main_effects])
    interactions = _best_first(_interactions(problem, anchors))
    shortlist = [*filter(passes, main_effects)][:_MAX_MAIN_EFFECTS] + _diverse_subset(interactions, passes)
    if problem.free_noise:
        best = main_effects[:_MIN_MAIN_EFFECTS] + interactions[:_MIN_INTERACTIONS]
        shortlist += [term for term in best if term not in shortlist and problem.latent.admits(term.inputs)]
    return [
        Term.leading([axes[i].basis(term.lengthscale) for i in term.inputs], size=term.size)
        for term in shortlist
    ]


def _best_first(terms: Iterable[_ScreenedTerm]) -> list[_ScreenedTerm]:
    return sorted(terms, key=lambda term: -term.log_evidence)


def _diverse_subset(
    ranked: Sequence[_ScreenedTerm], passes: Callable[[_ScreenedTerm], bool]
) -> list[_ScreenedTerm]:
    """Return the first interactions that pass, each once, with no input in too many of them."""
    kept: dict[tuple[int, ...], _ScreenedTerm] = {}
    uses: Counter[int] = Counter()
    for term in ranked:
        if len(kept) == _MAX_INTERACTIONS or term.log_evidence < 0:
            break
        overused = max(uses[i] for i in term.inputs) >= _MAX_INTERACTIONS_OF_AN_INPUT
        if term.inputs not in kept and not overused and passes(term):
            kept[term.inputs] = term
            uses.update(term.inputs)
    return list(kept.values())


def _main_effects(problem: LatentIRLS) -> Iterator[_ScreenedTerm]:
    """Score every input, at the better of two lengthscales."""
    axes = problem.rows.axes
    sizes = [len(axis.grid) for axis in axes]
    histograms = problem.rows.parts.sum(partial(_histograms, sizes), problem.expansions)
    for axis, (gradient, information) in zip(axes, histograms, strict=True):
        terms = []
        for lengthscale, size in _MAIN_EFFECT_SCALES:
            table = axis.screening_table(lengthscale, size).astype(float)
            squares = (table @ gradient) ** 2 / (table**2 @ information * problem.dispersion + 1e-300)
            log_evidence = float(_log_evidence(squares, len(table), order=1))
            terms.append(_ScreenedTerm(log_evidence, (axis.column,), lengthscale, size))
        yield max(terms, key=lambda term: term.log_evidence)


def _histograms(
    sizes: Sequence[int], rows: GridRows, expansion: TaylorExpansion
) -> list[tuple[Array, Array]]:
    """Sum the gradient and the information at each point of each input's grid."""
    return [
        (np.bincount(bins, expansion.gradient, size), np.bincount(bins, expansion.information, size))
        for bins, size in zip(map(_bins, rows.positions), sizes, strict=True)
    ]


def _bins(positions: Array) -> Array:
    return np.rint(positions).astype(np.intp)


def _interactions(problem: LatentIRLS, anchors: Sequence[Term]) -> Iterator[_ScreenedTerm]:
    """Score every pair as the partner of each anchor. A pass pairs a block of inputs with all later ones."""
    if not anchors:
        return
    count, rows = len(problem.rows.axes), len(problem.rows)
    min_size = 2 if len(anchors) == 1 else 1
    size = int(np.clip(np.sqrt(_PAIR_BUDGET / (rows * len(anchors))) / count, min_size, _SMOOTH_SIZE))
    tables = [axis.screening_table(SMOOTH, _SMOOTH_SIZE)[:size] for axis in problem.rows.axes]
    # Scaled to a mean information of one, which float32 can hold whatever the target's units.
    pair_sums = partial(_pair_sums, size, anchors, problem.total_information / rows)
    best, start = [_BestPairs() for _ in anchors], 0
    while start < count - 1:
        width = max(_BLOCK_SCORES // (len(anchors) * (count - start) * size**2), 1)
        sums = problem.rows.parts.sum(partial(pair_sums, tables[start:], start, width), problem.expansions)
        for pairs, scores, variances in zip(best, *sums, strict=True):
            pairs.update(start, scores, variances * problem.dispersion + 1e-30)
        start += width
    for anchor, pairs in zip(anchors, best, strict=True):
        for pair, log_evidence in zip(pairs.inputs.tolist(), pairs.log_evidence.tolist(), strict=True):
            if set(pair).isdisjoint(anchor.inputs):
                yield _ScreenedTerm(log_evidence, tuple(sorted([*pair, *anchor.inputs])))


class _BestPairs:
    """The pairs of most evidence so far, best first."""

    def __init__(self) -> None:
        self.inputs, self.log_evidence = np.zeros((0, 2), dtype=np.intp), np.zeros(0)

    def update(self, start: int, scores: Array, variances: Array) -> None:
        """Take in one anchor's `_pair_sums` for the block that begins at this input."""
        size = len(scores)
        to_beat = self.log_evidence[-1] if len(self.log_evidence) == _MAX_PAIRS else -np.inf
        # Σ z² / 2 bounds the log evidence, and costs far less.
        bounds = np.einsum("aibj,aibj->ij", scores, scores) / (2 * variances)
        i, j = np.nonzero(np.triu(bounds > to_beat, 1))
        squares = scores[:, i, :, j].reshape(-1, size**2) ** 2 / variances[i, j, None]
        log_evidence = np.r_[self.log_evidence, _log_evidence(squares, size, order=2)]
        kept = np.argsort(-log_evidence)[:_MAX_PAIRS]
        self.inputs = np.r_[self.inputs, start + np.c_[i, j]][kept]
        self.log_evidence = log_evidence[kept]


def _anchors(problem: LatentIRLS, max_order: int, in_use: list[int], ranked: list[int]) -> list[Term]:
    """Single features that a pair may multiply: 1, inputs' trends, and each present term's strongest.

    The trends are those of the inputs in use, and of as many of the `ranked` ones as the budget allows.
    """
    axes, latent = problem.rows.axes, problem.latent
    if min(max_order, len(axes)) < 2:
        return []
    anchors = [Term.leading(())]
    if max_order < 3:
        return anchors
    anchors += [Term.trend(axes[i]) for i in sorted({*in_use, *ranked[: _TRIPLE_BUDGET // len(axes) ** 2]})]
    for term, block in zip(latent.terms, blocks(latent.terms), strict=True):
        strongest = np.argmax(latent.mean[block] ** 2 * term.eigenvalues)
        is_trend = len(term.inputs) == 1 and strongest == 0
        if 1 <= len(term.inputs) <= max_order - 2 and not is_trend:
            anchors.append(Term(term.bases, 1 / term.eigenvalues[strongest], term.degrees[[strongest]]))
    return anchors


def _pair_sums(
    size: int,
    anchors: Sequence[Term],
    unit: float,
    tables: Sequence[Array],
    start: int,
    width: int,
    rows: GridRows,
    expansion: TaylorExpansion,
) -> tuple[Array, Array]:
    """Return each product of two features and an anchor, summed against the gradient, and its variance.

    `tables` are those of the inputs from `start` on, and the first `width` are paired with them all. The
    shapes are (anchors, size, width, size, inputs) and (anchors, width, inputs).
    """
    count, width = len(tables), min(width, len(tables))
    ranks = np.array([[len(table)] for table in tables], dtype=np.float32)
    scores = np.zeros((len(anchors), size * width, size * count))
    variances = np.zeros((len(anchors), width, count))
    for chunk, points in rows.batches():
        values = np.zeros((size, count, points.count), dtype=np.float32)
        for i, (positions, table) in enumerate(zip(rows.positions[start:, chunk], tables, strict=True)):
            values[: len(table), i] = table.take(_bins(positions), axis=1, mode="clip")
        block, flat = values[:, :width].reshape(size * width, -1), values.reshape(size * count, -1)
        mean_squares = np.einsum("kin,kin->in", values, values) / ranks
        for k, anchor in enumerate(features(anchors, points)):
            scores[k] += (block * np.float32(anchor * expansion.gradient[chunk] / np.sqrt(unit))) @ flat.T
            scaled = mean_squares * np.float32(anchor * np.sqrt(expansion.information[chunk] / unit))
            variances[k] += scaled[:width] @ scaled.T
    return scores.reshape(-1, size, width, size, count), variances


def _log_evidence(squares: Array, size: int, order: int) -> Array:
    """Return that of a term with `size` features an input and these z², under the best of a few priors."""
    return log_bayes_factors(squares, _signal_to_noise(size, order)).max(axis=-1)


@cache
def _signal_to_noise(size: int, order: int) -> Array:
    """A few ratios, each decaying at a few rates with the features' degree: shape (priors, features)."""
    degree = np.indices((size,) * order).sum(axis=0).ravel()
    return np.array([peak * decay**degree for peak, decay in product((3, 30, 1000), (0.02, 0.3, 1.0))])
