"""Shortlist the waves in a latent's residuals, and the products of its present waves with other inputs.

A wave's power is half the sum of the z² of its cosine and its sine, and bounds its log evidence.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft

from eqdisc.arrays import Array
from eqdisc.gp.inference.irls import LatentIRLS
from eqdisc.gp.inference.rows import GridRows
from eqdisc.gp.kernels.axis import SMOOTH, Axis
from eqdisc.gp.kernels.terms import Term
from eqdisc.gp.kernels.wave import WaveBasis
from eqdisc.gp.selection.evidence import InclusionPrior
from eqdisc.periodogram import peak_frequencies

# Periods in the input's range. A slower wave is a smooth curve, of no more features than this.
_MIN_PERIODS, _CURVE_FEATURES = 3, 6
# Peaks to look through, since what is left of the curve may make a slow one the strongest.
_PEAKS = 4
# Three times the grid's points in the data's range, so that no peak falls far between two frequencies.
_FFT_SIZE = 2048
# Features of a new wave: the cosine and sine of six envelopes.
_SIZE = 12


def screen_waves(problem: LatentIRLS, max_order: int) -> list[Term]:
    """Return promising terms of unit variance that hold a wave. A table in parts keeps its samples' waves."""
    rows = problem.rows
    if not isinstance(rows, GridRows):
        return []
    prior = InclusionPrior(len(rows.axes), len(rows))
    present = [term.inputs for term in problem.latent.terms[1:]]
    waves = []
    for axis in rows.axes:
        if not axis.categorical and len(axis.nodes) > _CURVE_FEATURES:
            penalty = prior.penalty((axis.column,), present) + prior.frequency_penalty
            waves += _new_wave(problem, rows, axis, prior, penalty)
    products = _products(problem, rows, prior, present) if max_order > 1 else ()
    return [term for term in (*waves, *products) if problem.latent.admits(term.inputs)]


def _new_wave(
    problem: LatentIRLS, rows: GridRows, axis: Axis, prior: InclusionPrior, penalty: float
) -> list[Term]:
    """Return the input's strongest wave, unless a quick look at a histogram shows that none could pay."""
    positions, expansion = rows.positions[axis.column], problem.expansion
    bins = np.rint(positions).astype(np.intp)
    gradient = np.bincount(bins, expansion.gradient, len(axis.grid))
    information = np.bincount(bins, expansion.information, len(axis.grid))
    # A curve that is not yet fitted would leak into every frequency.
    table = axis.screening_table(SMOOTH, _CURVE_FEATURES)
    curve = np.linalg.lstsq(table * information @ table.T, table @ gradient, rcond=None)[0] @ table
    spectrum = fft.rfft(np.bincount(axis.even_bins, gradient - information * curve), _FFT_SIZE)
    # The power holds the noise. Where that is free, a wave gains more, and the curve has taken a part of it.
    least = penalty / 2 if problem.free_noise else penalty
    if np.abs(spectrum).max() ** 2 < least * problem.total_information * problem.dispersion:
        return []
    x, residuals = axis.values(positions), expansion.gradient / (expansion.information + 1e-300) - curve[bins]
    peaks = peak_frequencies(x, residuals, _PEAKS, expansion.information)
    fast = peaks[peaks * np.ptp(x) > 2 * np.pi * _MIN_PERIODS]
    return [
        Term.leading([WaveBasis.of(axis, SMOOTH, float(peak))], size=_SIZE)
        for peak in fast[:1]
        if _holds_across_values(x, residuals, expansion.information, peak, prior)
    ]


def _holds_across_values(
    x: Array, residuals: Array, weights: Array, frequency: float, prior: InclusionPrior
) -> bool:
    """Tell whether a wave pays for its frequency when the rows that share a value of x count as one.

    Replicates often share an error too, and some fast wave passes through any few such errors.
    """
    values, groups = np.unique(x, return_inverse=True)
    if len(values) == len(x):
        return True
    totals = np.bincount(groups, weights) + 1e-300
    root = np.sqrt(totals / np.bincount(groups))
    means = root * np.bincount(groups, weights * residuals) / totals
    design = (root * [np.ones(len(values)), np.cos(frequency * values), np.sin(frequency * values)]).T
    before, after = (
        np.sum((means - part @ np.linalg.lstsq(part, means, rcond=None)[0]) ** 2)
        for part in (design[:, :1], design)
    )
    return bool(before > after * np.exp(2 * replace(prior, rows=len(values)).frequency_penalty / len(values)))


def _products(
    problem: LatentIRLS, rows: GridRows, prior: InclusionPrior, present: list[tuple[int, ...]]
) -> Iterator[Term]:
    """Yield each present wave times each other input that seems to change its amplitude or its phase."""
    for term in problem.latent.terms:
        if len(term.bases) != 1 or not isinstance(wave := term.bases[0], WaveBasis):
            continue
        carriers = wave.carriers(rows.positions[wave.axis.column])
        for axis in rows.axes:
            inputs = tuple(sorted({wave.axis.column, axis.column}))
            if len(inputs) == 2 and _power(problem, rows, axis, carriers) > prior.penalty(inputs, present):
                bases = sorted([wave, axis.basis(SMOOTH)], key=lambda basis: basis.axis.column)
                yield Term.leading(bases, size=2 * _SIZE)


def _power(problem: LatentIRLS, rows: GridRows, axis: Axis, carriers: Array) -> float:
    """Return the greatest power of the carriers times one of this input's first features."""
    table = axis.screening_table(SMOOTH, _CURVE_FEATURES)
    values, expansion = table[:, np.rint(rows.positions[axis.column]).astype(np.intp)], problem.expansion
    squares = ((values @ (carriers * expansion.gradient).T) ** 2).sum(axis=1)
    return float((squares / (values**2 @ expansion.information + 1e-300)).max() / (2 * problem.dispersion))
