"""Least-squares constants for a given formula, with no starting values.

Starts are drawn from the scales that each constant's dimension suggests, and fitted by the compiled fitter.
Further rounds draw a few constants of the best fits anew.
"""

import math
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.constants import coefficient_mask, constants, occurrence_indices, with_constants
from eqdisc.formulas.dimensions import constant_dimensions
from eqdisc.formulas.domain import is_safe
from eqdisc.formulas.expression import Expression, is_call, operands, walk
from eqdisc.formulas.simplification import form_key
from eqdisc.periodogram import peak_frequencies
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.fitting.compiled import OUTCOME, LeastSquaresData, fit_starts
from eqdisc.symbolic.fitting.least_squares import Fit, refit
from eqdisc.symbolic.fitting.programs import as_array, compile_tree, raw_data, with_logarithms

_MAX_ROWS = 200
# Starts in a round for each constant, and the rounds, for a formula that the user gave.
_STARTS, _ROUNDS = 40, 8
# Slow steps that a fit may take, and the gain in nats at which it ends.
_PATIENCE, _TOLERANCE = 15, 0.01
# How many of the best minima breed, and how many are fitted to full precision.
_LINEAGES, _FINALISTS = 16, 6
# Fits this close are one solution in two spellings.
_TIE_NATS = 1e-5


class _Starts:
    """Draws a formula's constants. Each has the size that the data's sizes and spreads give its dimension."""

    def __init__(self, formula: Expression, target: SearchTarget, rng: np.random.Generator) -> None:
        dimensions, self._rng = constant_dimensions([formula]), rng
        self._samples = np.array([*(target.columns[name] for name in dimensions.inputs), target.values])
        self._exponents = dimensions.exponents[:, :-1]
        sizes = np.array([np.abs(self._samples).mean(axis=1), self._samples.std(axis=1)])
        self._log_sizes = np.log(np.where(sizes > 0, sizes, 1))
        has_wave = any(is_call(node, "sin") or is_call(node, "cos") for node in walk(formula))
        self._frequencies = [
            peak_frequencies(x, target.values, 4 * has_wave) if has_wave else () for x in self._samples[:-1]
        ]

    def draw(self, count: int) -> Array:
        rng, (size, columns) = self._rng, self._exponents.shape
        # A formula that holds in one system of units alone leaves dimensions unsolved, so some are guessed.
        exponents = np.where(
            rng.random((count, size, 1)) < 0.85, self._exponents, rng.integers(-1, 2, (count, size, columns))
        )
        log_sizes = self._log_sizes[rng.integers(2, size=(count, size))]
        starts = np.exp((exponents * log_sizes).sum(axis=2) + rng.normal(0, 1, (count, size)))
        starts *= rng.choice([1, 1, 1, -1], starts.shape)
        for index, own in enumerate(self._exponents.round(6)):
            if np.count_nonzero(own) == 1:
                column = int(np.abs(own).argmax())
                # It may be a place in its column, or the frequency of a wave.
                options = self._samples[column] if own[column] == 1 else ()
                options = self._frequencies[column] if own[column] == -1 and column < columns - 1 else options
                if len(options):
                    marked = rng.random(count) < 0.4
                    starts[marked, index] = rng.choice(options, marked.sum())
        return starts


def _observations(target: SearchTarget, rng: np.random.Generator) -> list[LeastSquaresData]:
    """Return some of the points, under each kind of noise that the target allows."""
    rows = rng.permutation(len(target.values))[:_MAX_ROWS]
    columns, values, weights = (
        with_logarithms(target.points[rows].T),
        target.values[rows],
        1 / target.sd[rows],
    )
    absolute = raw_data(columns, values, weights)
    if not target.relative:
        return [absolute]
    return [absolute, raw_data(columns, values, weights * target.typical_size, target.knee)]


def rough_minima(formula: Expression, target: SearchTarget, starts: int, rounds: int) -> list[Expression]:
    """Return the formula at its lowest distinct minima on some of the points, best first.

    Args:
        starts: How many are fitted in each of the `rounds`, for each constant.
    """
    rng = np.random.default_rng(target.seed)
    code, holders = compile_tree(formula, target.inputs)
    source, count = _Starts(formula, target, rng), starts * len(holders)
    minima, misfits = np.zeros((0, len(holders))), np.zeros(0)
    for data in _observations(target, rng) * rounds:
        values = source.draw(count)
        if len(minima):
            parents = minima[rng.integers(len(minima), size=count)]
            values = np.where(rng.random(values.shape) < rng.random((count, 1)), values, parents)
            values[0] = minima[0]
        programs, outcomes = np.tile(as_array(code), (count, 1)), np.zeros(count, OUTCOME)
        programs["value"][:, holders] = values
        fit_starts(programs, data, _PATIENCE, _TOLERANCE, outcomes)
        minima = np.vstack([minima, programs["value"][:, holders]])
        misfits = np.append(misfits, outcomes["misfit"].astype(float) + data.floor)
        # Spellings of one minimum, as with a sign changed twice, stay side by side for the caller to choose.
        order = np.argsort(misfits, kind="stable")
        keys = np.column_stack([np.log(misfits[order]).round(3), np.sign(minima[order])])
        distinct = order[np.sort(np.unique(keys, axis=0, return_index=True)[1])]
        kept = distinct[np.isfinite(misfits[distinct])][:_LINEAGES]
        minima, misfits = minima[kept], misfits[kept]
    return [with_constants([formula], values)[0] for values in minima]


def _sort_exchangeable_terms(formula: Expression) -> Expression:
    """Order terms that could swap their constants, as in a sum of exponentials, by their first inner one."""
    values, linear = constants(formula), coefficient_mask([formula])
    terms = operands(formula, "add")
    by_term = occurrence_indices(terms)
    by_form: dict[str, list[list[int]]] = {}
    for term, indices in zip(terms, by_term, strict=True):
        is_tied = any(other is not indices and set(indices) & set(other) for other in by_term)
        if not is_tied and not linear[indices].all():
            by_form.setdefault(form_key(term), []).append(indices)
    ordered = values.copy()
    for group in by_form.values():
        rising = sorted(group, key=lambda indices: next(values[i] for i in indices if not linear[i]))
        for destination, source in zip(group, rising, strict=True):
            ordered[destination] = values[source]
    return with_constants([formula], ordered)[0]


def _drop_idle_signs(formula: Expression, target: SearchTarget) -> Expression:
    """Drop minus signs that change nothing: of one constant, as in a squared width, or of two together."""
    misfit = target.misfit(formula)
    for first, second in combinations_with_replacement(range(len(constants(formula))), 2):
        values = constants(formula)
        if values[first] < 0 and values[second] < 0:
            values[[first, second]] = -values[[first, second]]
            flipped = with_constants([formula], values)[0]
            if math.isclose(target.misfit(flipped), misfit):
                formula = flipped
    return formula


def plainest_minima(fits: list[Fit], target: SearchTarget, tie: float) -> list[Expression]:
    """Return the fits' formulas, best first. Among those within `tie` nats, the plainest constants lead."""
    least_loss = min((fit.loss for fit in fits), default=0.0)

    def rank(fit: Fit) -> tuple[float, float, int]:
        # Of aliases, such as two frequencies that agree on a grid, the one that needs the fewest digits.
        negatives = int((constants(*fit.expressions) < 0).sum())
        return max(fit.loss, least_loss + tie), round(min(fit.cost - fit.loss, 1e9)), negatives

    minima = (_drop_idle_signs(fit.expressions[0], target) for fit in sorted(fits, key=rank))
    return list(map(_sort_exchangeable_terms, minima))


def local_minima(formula: Expression, target: SearchTarget) -> list[Expression]:
    """Return the formula at several local minima of the target's loss, best first. There may be none."""
    if not len(constants(formula)):
        return [formula]
    target = replace(target, noisy=True, sample_size=len(target.values))
    with np.errstate(all="ignore"):
        fits = [refit([start], target.objective) for start in rough_minima(formula, target, _STARTS, _ROUNDS)]
    fits = [fit for fit in fits if math.isfinite(fit.loss)]
    fits = [fit for fit in fits if is_safe(fit.expressions[0], target.columns)] or fits
    fits.sort(key=lambda fit: fit.loss)
    fits[:_FINALISTS] = [
        refit(fit.expressions, target.objective, steps=1000, tolerance=1e-13) for fit in fits[:_FINALISTS]
    ]
    return plainest_minima(fits, target, _TIE_NATS)
