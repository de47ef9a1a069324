"""A dense kernel over all subsets of a few inputs, tuned by its exact evidence on a small table.

k = Σₙ σₙ² eₙ(a₁k̃₁ … a_D k̃_D), with a lengthscale and an amplitude for each input. All the subsets share those
few numbers, so it can hold many weak interactions, none of which could pay for a term of its own. Those
defeat stepwise selection, which patches the gap with a few rough terms. It is the fallback for that case.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg, optimize

from eqdisc.arrays import Array
from eqdisc.gp.inference.irls import irls_problems
from eqdisc.gp.inference.matrices import cholesky
from eqdisc.gp.inference.rows import AnyRows, GridRows
from eqdisc.gp.inference.solver import ROUGH, VariationalFit, solve
from eqdisc.gp.kernels.axis import Axis, Basis
from eqdisc.gp.kernels.terms import Term, axes_of
from eqdisc.gp.selection.evidence import TUNING_PENALTY, InclusionPrior
from eqdisc.likelihoods import Factor

# An input with more distinct grid positions than this is rounded to every fourth position, which is still
# a quarter of the shortest lengthscale.
_MAX_LEVELS, _STRIDE = 200, 4
# Logarithms of variances, in units of the squared scale, and of the factor in the noise.
_LOG_VARIANCES, _LOG_NOISE = (-9.0, 4.0), (-8.0, 8.0)
# In units of the squared scale. It covers the rounding of the kernel, which is summed in single precision.
_NUGGET = 1e-4
_START_LENGTHSCALE = 0.135
# The search stops when two steps gain less than this many nats.
_TOLERANCE, _MAX_EVALUATIONS = 0.6, 30
# The search for the leading eigenfunctions carries this many for each that is wanted.
_BEAM = 4
# Tuning costs the cube of the rows, and with more of them single terms can pay their way.
_MAX_TABLE_ROWS = 2000
# Features a row. A sparse law needs fewer.
_CROWDED = 1 / 8
# With this many a round of selection is slow, so it ends unless a few more like the last could catch up.
_SLOW, _ROUNDS_AHEAD = 1 / 4, 2.0
# Whoever keeps to pairs wants a few components to read. Past four inputs, features are too weak to keep.
_MIN_ORDER, _MAX_ORDER = 3, 4
# Features a row, and in all, that the dense kernel keeps. More would cost time and change little.
_FEATURES_PER_ROW, _MAX_FEATURES = 1.25, 2000
# A feature with less than this ratio of signal to noise is left out.
_MIN_SIGNAL_TO_NOISE = 0.02
# In nats a row. Dozens of components are harder to read than a few, so they must predict clearly better.
_MARGIN = 0.03
# The passes are costly, and the last half of a nat changes no prediction.
_EFFORT = replace(ROUGH, tolerance=0.5, passes=30, evaluations=100_000)


@dataclass(frozen=True, eq=False)
class PseudoObservations:
    """z = f + noise, where f varies by about `scale`. `free_noise` leaves the noise's size to be tuned."""

    z: Array
    noise: Array
    free_noise: bool
    scale: float

    def log_evidence(self, covariance: Array, noise_factor: float) -> tuple[float, Array]:
        """Return −zᵀK⁻¹z / 2 − log det K / 2, and its gradient in K, (K⁻¹zzᵀK⁻¹ − K⁻¹) / 2.

        K is covariance + noise_factor · diag(noise). The covariance and the gradient are lower triangles.
        """
        noisy = np.array(covariance, order="F")
        noisy[np.diag_indices(len(noisy))] += noise_factor * self.noise
        factor = cholesky(noisy)
        weights = linalg.cho_solve((factor, True), self.z, check_finite=False)
        log_evidence = float(-self.z @ weights / 2 - np.log(np.diag(factor)).sum())
        gradient = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        gradient *= -0.5
        return log_evidence, linalg.blas.dsyr(0.5, weights, lower=True, a=gradient, overwrite_a=True)


@dataclass(frozen=True, eq=False)
class DenseKernel:
    """Σₙ σₙ² eₙ(a₁k̃₁ … a_D k̃_D). `variances` are the σₙ² of the orders from 1 up."""

    bases: tuple[Basis, ...]
    amplitudes: Array
    variances: Array

    @classmethod
    def tune(
        cls, axes: Sequence[Axis], positions: Array, response: PseudoObservations, order: int
    ) -> "DenseKernel":
        """Maximise the log evidence by L-BFGS. `positions` has a row for each axis."""
        count = len(axes)
        start_rungs = [axis.basis(_START_LENGTHSCALE).rung for axis in axes]
        start = np.r_[start_rungs, np.full(count, np.log(0.5 / count)), np.zeros(order + 1)]
        bounds = [
            *((0, len(axis.lengthscales) - 1) for axis in axes),
            *[_LOG_VARIANCES] * (count + order),
            _LOG_NOISE if response.free_noise else (0, 0),
        ]
        best = _minimise(_Loss(axes, positions, response), start, bounds)
        rungs, amplitudes, variances, _ = _unpack(best, count)
        bases = tuple(axis.basis_at(round(rung)) for axis, rung in zip(axes, rungs, strict=True))
        return cls(bases, amplitudes, response.scale**2 * variances)

    def terms(self, size: int, min_variance: float) -> list[Term]:
        """Return its leading eigenfunctions, at most `size` and none of less variance, grouped by inputs."""
        degrees, eigenvalues = self._leading_eigenfunctions(_BEAM * size)
        count = min(size, np.count_nonzero(eigenvalues > min_variance))
        by_subset = defaultdict(list)
        for row in degrees[np.argsort(-eigenvalues, kind="stable")[:count]]:
            by_subset[tuple(np.flatnonzero(row >= 0))].append(row[row >= 0])
        return [
            Term(
                tuple(self.bases[i] for i in subset),
                float(self.variances[len(subset) - 1] * self.amplitudes[list(subset)].prod()),
                np.array(rows),
                finite=True,
            )
            for subset, rows in by_subset.items()
        ]

    def _leading_eigenfunctions(self, width: int) -> tuple[Array, Array]:
        """Return their degrees and eigenvalues, by a beam search. A degree of −1 leaves an input out."""
        by_order = np.r_[0, self.variances, 0]
        # The most that an order's variance can come to, once more inputs have joined.
        upper_bounds = np.maximum.accumulate(by_order[::-1])[::-1]
        degrees, values = np.zeros((1, 0), dtype=int), np.ones(1)
        for basis, amplitude in zip(self.bases, self.amplitudes, strict=True):
            factors = np.r_[1, amplitude * basis.eigenvalues]
            earlier, degree = np.divmod(np.arange(len(values) * len(factors)), len(factors))
            bounds = upper_bounds[(degrees >= 0).sum(axis=1)[earlier] + (degree > 0)]
            products = np.outer(values, factors).ravel()
            kept = np.argsort(-products * bounds, kind="stable")[: min(width, np.count_nonzero(bounds))]
            degrees = np.column_stack([degrees[earlier[kept]], degree[kept] - 1])
            values = products[kept]
        return degrees, values * by_order[(degrees >= 0).sum(axis=1)]


def _unpack(parameters: Array, inputs: int) -> tuple[Array, Array, Array, float]:
    """Return the rungs, and from their logarithms the amplitudes, the variances and the noise's factor."""
    amplitudes, variances, (noise_factor,) = np.split(np.exp(parameters[inputs:]), [inputs, -1])
    return parameters[:inputs], amplitudes, variances, noise_factor


class _Loss:
    """The negative log evidence and its gradient. A symmetric matrix is held as its flat lower triangle."""

    def __init__(self, axes: Sequence[Axis], positions: Array, response: PseudoObservations) -> None:
        rows = len(response.z)
        self._response = response
        self._unit = response.scale**2
        # Column by column, as LAPACK lays it out.
        pairs = np.triu_indices(rows)[::-1]
        self._cells = np.ravel_multi_index(pairs, (rows, rows), order="F")
        self._cell_weights = np.where(pairs[0] == pairs[1], self._unit, 2 * self._unit)
        self._inputs = [_InputKernel(axis, row, pairs) for axis, row in zip(axes, positions, strict=True)]
        self._covariance = np.zeros((rows, rows), order="F")

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        rungs, amplitudes, variances, noise_factor = _unpack(parameters, len(self._inputs))
        kernels, derivatives = zip(*map(_InputKernel.at, self._inputs, rungs, amplitudes), strict=True)
        order, weights = len(variances), variances.astype(np.float32)
        sums = _elementary_symmetric(kernels, order)
        flat = self._covariance.T.ravel()
        flat[self._cells] = self._unit * (1 + (weights @ sums).astype(float))
        flat[:: len(self._covariance) + 1] += _NUGGET * self._unit
        log_evidence, by_covariance = self._response.log_evidence(self._covariance, noise_factor)

        by_cell = (by_covariance.T.take(self._cells) * self._cell_weights).astype(np.float32)
        # ∂k/∂kᵢ = Σₙ σₙ² eₙ₋₁(all but kᵢ), a polynomial in −kᵢ with the same coefficients for every i.
        coefficients = [
            by_cell * (weights[n] + weights[n + 1 :] @ sums[: order - 1 - n]) for n in range(order)
        ]
        by_rungs, by_amplitudes = [], []
        for kernel, derivative in zip(kernels, derivatives, strict=True):
            by_kernel = coefficients[-1]
            for coefficient in coefficients[-2::-1]:
                by_kernel = coefficient - kernel * by_kernel
            by_rungs.append(by_kernel @ derivative)
            by_amplitudes.append(by_kernel @ kernel)
        by_variances = variances * (sums @ by_cell)
        by_noise = noise_factor * np.diag(by_covariance) @ self._response.noise
        return -log_evidence, -np.r_[by_rungs, by_amplitudes, by_variances, by_noise]


def _elementary_symmetric(kernels: Sequence[Array], order: int) -> Array:
    """Return e₁ … e_order of the kernels, by eₙ ← eₙ + kernel · eₙ₋₁."""
    sums = np.zeros((order, len(kernels[0])), dtype=np.float32)
    for i, kernel in enumerate(kernels):
        for n in range(min(i, order - 1), 0, -1):
            sums[n] += kernel * sums[n - 1]
        sums[0] += kernel
    return sums


class _InputKernel:
    """One input's kernel at every pair of rows, linear between the rungs of its ladder of lengthscales."""

    def __init__(self, axis: Axis, positions: Array, pairs: tuple[Array, ...]) -> None:
        bins = np.rint(positions).astype(int)
        if not axis.categorical and len(np.unique(bins)) > _MAX_LEVELS:
            bins -= bins % _STRIDE
        levels, codes = np.unique(bins, return_inverse=True)
        self._cells = codes[pairs[0]] * len(levels) + codes[pairs[1]]
        self._last_rung = len(axis.lengthscales) - 1

        @cache
        def gram(rung: int) -> Array:
            features = axis.basis_at(rung).tables[0][levels]
            return (features @ features.T).ravel().astype(np.float32)

        self._gram = gram

    def at(self, rung: float, amplitude: float) -> tuple[Array, Array]:
        """Return the kernel, and its derivative in the rung."""
        below = max(min(int(rung), self._last_rung - 1), 0)
        derivative = float(amplitude) * (self._gram(below + 1) - self._gram(below))
        values = float(amplitude) * self._gram(below) + float(rung - below) * derivative
        return values.take(self._cells), derivative.take(self._cells)


def _minimise(loss: Callable[[Array], tuple[float, Array]], start: Array, bounds: list[Any]) -> Array:
    """L-BFGS. With bounds its first step is the whole gradient, so the loss is scaled to make that short."""
    at_start = loss(start)
    scale = float(np.linalg.norm(at_start[1])) or 1.0
    history = [np.inf, np.inf]

    def scaled_loss(parameters: Array) -> tuple[float, Array]:
        value, gradient = at_start if np.array_equal(parameters, start) else loss(parameters)
        return value / scale, gradient / scale

    def stop(intermediate_result: Any) -> None:
        history.append(intermediate_result.fun * scale)
        if history[-3] - history[-1] < _TOLERANCE:
            raise StopIteration

    options = {"maxfun": _MAX_EVALUATIONS}
    return optimize.minimize(scaled_loss, start, jac=True, bounds=bounds, callback=stop, options=options).x


@dataclass(eq=False)
class DenseFallback:
    """The dense kernel on the inputs that the centre's terms use, if it is `allowed` and the table small."""

    rows: AnyRows
    factor: Factor
    max_order: int
    allowed: bool
    _fits: dict[tuple[Axis, ...], tuple[VariationalFit, float]] = field(default_factory=dict)

    def is_far_ahead(self, fit: VariationalFit, gain: float) -> bool:
        """Say whether a selection whose last round gained this much can no longer catch up."""
        is_slow = len(fit.latents[0].mean) > _SLOW * len(self.rows)
        # A spread that varies still has its terms to find.
        if not is_slow or self.factor.density.varying_spread:
            return False
        return self.choose(fit, handicap=_ROUNDS_AHEAD * gain) is not fit

    def choose(self, fit: VariationalFit, handicap: float = 0.0) -> VariationalFit:
        """Return the dense fit if the centre's terms are crowded, and it has clearly more evidence."""
        rows, centre = self.rows, fit.latents[0]
        axes = tuple(axes_of(centre.terms))
        subsets = [term.inputs for term in centre.terms[1:]]
        order = min(self.max_order, len(axes), _MAX_ORDER)
        is_crowded = len(centre.mean) > _CROWDED * len(rows) and any(len(subset) > 1 for subset in subsets)
        is_small = isinstance(rows, GridRows) and len(rows) <= _MAX_TABLE_ROWS
        if not (self.allowed and is_small and is_crowded) or order < _MIN_ORDER:
            return fit
        if axes not in self._fits:
            self._fits[axes] = self._fit_dense(fit, axes, order)
        dense, dispersion = self._fits[axes]
        prior = InclusionPrior(len(rows.axes), len(rows))
        stepwise_penalty = prior.total(centre.terms[1:])
        penalty_saved = stepwise_penalty - TUNING_PENALTY * len(axes) - order
        advantage = (dense.elbo - fit.elbo) / dispersion + penalty_saved - handicap
        return dense if advantage > _MARGIN * len(rows) else fit

    def _fit_dense(
        self, fit: VariationalFit, axes: Sequence[Axis], order: int
    ) -> tuple[VariationalFit, float]:
        """Tune the dense kernel in the centre's IRLS problem, and solve. Also return the dispersion."""
        centre, *others = fit.latents
        problem = irls_problems(self.rows, self.factor, fit)[0]
        expansion = problem.expansion
        noise = 1 / np.maximum(expansion.information, 1e-6 * expansion.information.mean())
        z = expansion.f + expansion.gradient * noise
        response = PseudoObservations(z, noise, free_noise=bool(others), scale=centre.scale)
        kernel = DenseKernel.tune(
            axes, self.rows.local.positions[[axis.column for axis in axes]], response, order
        )
        size = min(int(_FEATURES_PER_ROW * len(z)), _MAX_FEATURES)
        terms = kernel.terms(size, _MIN_SIGNAL_TO_NOISE / problem.total_information)
        latents = [problem.project([centre.terms[0], *terms]), *others]
        return solve(self.rows, self.factor, latents, _EFFORT), problem.dispersion
