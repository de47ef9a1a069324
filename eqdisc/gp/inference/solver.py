"""Natural-gradient ascent of the ELBO for a fixed kernel. Each step is one pass over the rows.

With g and −h the first and second derivatives of each row's E_q[log p] in its mean, a step of rate r is

    precision ← precision + r (I + Φ diag(h) Φᵀ − precision),   mean ← mean + r precision⁻¹ (Φg − mean).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import numpy as np
from scipy import linalg

from eqdisc.arrays import Array
from eqdisc.gp.inference.latent import Design, Latent
from eqdisc.gp.inference.matrices import cholesky_solve, weighted_gram
from eqdisc.gp.inference.rows import AnyRows, GridRows
from eqdisc.likelihoods import Factor
from eqdisc.likelihoods.quadrature import Quadrature, full_order
from eqdisc.parallel.parts import Maximum, Parts

# Gives each chunk of the rows, with every latent's design there.
DesignSource = Callable[[GridRows, Sequence[Latent]], Iterable[tuple[slice, list[Design]]]]

# Features are kept between passes while they number no more than this (256 MB).
_MAX_CACHED_FEATURES = 2**25
# `RowValues` are kept for this many rows times latents (64 MB). More are computed again.
_MAX_CACHED_ROW_VALUES = 2**22
# A step leaves at least this share of the precision in every direction. That keeps it positive definite
# where the likelihood is not log-concave.
_MIN_PRECISION_KEPT = 0.2
_MIN_RATE, _MAX_SHORTENINGS = 1e-4, 30


@dataclass(frozen=True)
class SolverEffort:
    """How exactly to solve.

    Attributes:
        tolerance: Stop when a full step's predicted gain is below this many nats, plus `per_row` a row.
        evaluations: Of the likelihood in one pass. Few rows leave wide posteriors, and so get a fine
            quadrature; many rows leave narrow ones, for which two nodes do.
        rounds: Of the search for terms, at most.
        looks_ahead: Whether that search tries terms that pay only together, in a table of few rows.
    """

    tolerance: float
    passes: int
    evaluations: int
    rounds: int
    per_row: float = 5e-7
    looks_ahead: bool = False


# A rough fit serves to choose terms, each of which must gain more than it leaves. No score shows what a fine
# one leaves.
ROUGH = SolverEffort(tolerance=0.5, passes=12, evaluations=20_000, rounds=5, per_row=1e-5)
FINE = SolverEffort(tolerance=1e-4, passes=100, evaluations=100_000, rounds=12, looks_ahead=True)


@dataclass(frozen=True, eq=False)
class RowValues:
    """The mean of f, and the derivative g in it of the weighted E_q[log p]: each of shape (latents, rows)."""

    f: Array
    gradient: Array


@dataclass(frozen=True, eq=False)
class VariationalFit:
    """Latents, and what one pass over the rows found at them.

    Attributes:
        rows: How many rows there were.
        row_values: For each part. Those of millions of rows are not held, so each use of them costs a pass.
        peaks: The largest mean of each latent.
        gradients: For each latent, Φg − mean, which is the ELBO's gradient in the mean of q.
        curvatures: For each latent, I + Φ diag(h) Φᵀ, which is the precision that a full step would give.
    """

    latents: tuple[Latent, ...]
    elbo: float
    rows: int
    row_values: Parts[RowValues]
    peaks: Array
    gradients: list[Array]
    curvatures: list[Array]

    @property
    def predicted_gain(self) -> float:
        """About how many nats a full step would gain, by moving the means and by changing the precisions."""
        gain = 0.0
        with np.errstate(all="ignore"):
            for latent, gradient, curvature in zip(
                self.latents, self.gradients, self.curvatures, strict=True
            ):
                by_mean = ((latent.root @ gradient) ** 2).sum() / 2
                by_precision = ((np.diag(curvature) / np.diag(latent.precision) - 1) ** 2).sum() / 4
                gain += by_mean + by_precision
        return gain


def solve(rows: AnyRows, factor: Factor, latents: Sequence[Latent], effort: SolverEffort) -> VariationalFit:
    """Step from these latents to the optimum of the ELBO, shortening any step that lowers it."""
    evaluate = _Objective(rows, factor, latents, effort)
    tolerance = effort.tolerance + effort.per_row * len(rows)
    best = evaluate(latents)
    rate = 1.0
    for _ in range(effort.passes):
        if not tolerance < best.predicted_gain < np.inf or rate < _MIN_RATE:
            break
        trial = evaluate(list(map(partial(_step, rate), best.latents, best.gradients, best.curvatures)))
        if trial.elbo > best.elbo and np.isfinite(trial.predicted_gain):
            best = trial
            rate = min(1.0, 1.5 * rate)
        else:
            rate /= 3
    return best


class _Objective:
    """The ELBO and its derivatives, for any q on the terms of these latents."""

    def __init__(
        self, rows: AnyRows, factor: Factor, latents: Sequence[Latent], effort: SolverEffort
    ) -> None:
        self._rows, self._factor = rows, factor
        count = len(latents)
        self._order = int(np.clip((effort.evaluations / len(rows)) ** (1 / count), 2, full_order(count)))
        self._designs: DesignSource = _designs
        self._keeps_row_values = len(rows) * count <= _MAX_CACHED_ROW_VALUES
        features = len(rows) * sum(len(latent.mean) for latent in latents)
        if isinstance(rows, GridRows) and features <= _MAX_CACHED_FEATURES:
            cached = list(_designs(rows, latents))
            self._designs = lambda _rows, _latents: cached
            self._keeps_row_values = True

    def __call__(self, latents: Sequence[Latent]) -> VariationalFit:
        # A step that is too long may overflow. Its ELBO is then not finite, and it is taken back.
        with np.errstate(all="ignore"):
            passes = self._rows.parts.map(partial(_pass, self._factor, latents, self._order, self._designs))
            if self._keeps_row_values:
                passes = passes.persist()
            expected, peaks, gradients, grams = passes.sum(itemgetter(0))
            return VariationalFit(
                latents=tuple(latents),
                elbo=expected - sum(latent.divergence for latent in latents),
                rows=len(self._rows),
                row_values=passes.map(itemgetter(1)),
                peaks=peaks.value,
                gradients=[gradients[i] - latent.mean for i, latent in enumerate(latents)],
                curvatures=[gram + np.eye(len(gram)) for gram in grams],
            )


def _designs(rows: GridRows, latents: Sequence[Latent]) -> Iterator[tuple[slice, list[Design]]]:
    for chunk, points in rows.batches():
        yield chunk, [latent.design(points) for latent in latents]


def _pass(
    factor: Factor, latents: Sequence[Latent], order: int, source: DesignSource, rows: GridRows
) -> tuple[tuple[float, Maximum, list[Array], list[Array]], RowValues]:
    """Return the sums Σ E_q[log p], max f, Φg and Φ diag(h) Φᵀ over these rows, and each row's values."""
    total = 0.0
    gradients = [np.zeros_like(latent.mean) for latent in latents]
    grams = [np.zeros_like(latent.precision) for latent in latents]
    values = RowValues(*np.empty((2, len(latents), len(rows))))
    for chunk, designs in source(rows, latents):
        moments = np.array([latent.moments(design) for latent, design in zip(latents, designs, strict=True)])
        expected, g, h = Quadrature(moments[:, 0], moments[:, 1], order).derivatives(factor, rows.y[chunk])
        weights = rows.weights[chunk]
        total += weights @ expected
        values.f[:, chunk] = moments[:, 0]
        values.gradient[:, chunk] = weights * g
        for i, design in enumerate(designs):
            gradients[i] += design.features @ values.gradient[i, chunk]
            grams[i] += weighted_gram(design.features, weights * h[i])
    return (total, Maximum(values.f.max(axis=1, initial=-np.inf)), gradients, grams), values


def _step(rate: float, latent: Latent, gradient: Array, curvature: Array) -> Latent:
    """Take one natural-gradient step, with the change in the precision shortened until it is safe."""
    change = rate * (curvature - latent.precision)
    for _ in range(_MAX_SHORTENINGS):
        indefinite = linalg.lapack.dpotrf((1 - _MIN_PRECISION_KEPT) * latent.precision + change)[1]
        if not indefinite:
            break
        change *= 0.7
    precision = latent.precision + change
    return latent.with_posterior(latent.mean + rate * cholesky_solve(precision, gradient), precision)
