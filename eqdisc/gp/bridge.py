"""A fitted model as an ordinary GPflow SVGP, with eigenfunctions as inter-domain inducing variables."""

from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
from gpflow.covariances import Kuf, Kuu
from gpflow.inducing_variables import InducingVariables, SeparateIndependentInducingVariables
from gpflow.kernels import RBF, Constant, Kernel, SeparateIndependent, White

from eqdisc.arrays import Array
from eqdisc.gp.constrained.latent import StructuredLatent
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.posterior import Posterior
from eqdisc.gp.kernels.additive import Categorical, Orthogonal, SlicedCombination
from eqdisc.gp.kernels.axis import Basis
from eqdisc.gp.kernels.marginal import MARGIN
from eqdisc.gp.kernels.terms import Points, Term
from eqdisc.gp.kernels.wave import WaveBasis
from eqdisc.likelihoods.chained import Chained


def to_svgp(posterior: Posterior) -> gpflow.models.SVGP:
    """Return the SVGP with the same kernels, likelihood and q(v), and so the same predictions and ELBO."""
    latents = posterior.latents
    count = max(len(latent.mean) for latent in latents)
    q_mu = np.zeros((count, len(latents)))
    q_sqrt = np.tile(np.eye(count), (len(latents), 1, 1))
    for i, latent in enumerate(latents):
        size = len(latent.mean)
        factor = np.linalg.qr(latent.root).R.T
        q_mu[:size, i] = latent.mean
        q_sqrt[i, :size, :size] = factor * np.where(np.diag(factor) < 0, -1, 1)
    kernels, feature_maps = zip(*map(_kernel_and_feature_maps, latents), strict=True)
    return gpflow.models.SVGP(
        SeparateIndependent(list(kernels)),
        Chained(posterior.likelihood),
        SeparateEigenfeatures([Eigenfeatures(maps, count) for maps in feature_maps]),
        mean_function=_mean_function(latents),
        num_latent_gps=len(latents),
        q_mu=q_mu,
        q_sqrt=q_sqrt,
    )


class TermSum(SlicedCombination, gpflow.kernels.Sum):
    """The sum of the terms that the evidence kept."""


class OrthogonalFactor(Orthogonal):
    """One input's kernel in a term, and its eigenfunctions of these degrees."""

    def __init__(self, basis: Basis, degrees: Array) -> None:
        axis = basis.axis
        base = Categorical(1 / basis.trace) if axis.categorical else RBF(1 / basis.trace, basis.lengthscale)
        super().__init__(base, axis.marginal, [axis.column], axis.warp)
        self.coefficients = basis.coefficients[:, degrees] * basis.trace

    def features(self, X: Any) -> tf.Tensor:
        return self.K(X, self.nodes) @ self.coefficients


class WaveFactor(Kernel):
    """The same for a wave, whose kernel is the envelope's times cos ω(x − x′)."""

    def __init__(self, basis: WaveBasis, degrees: Array) -> None:
        super().__init__(active_dims=[basis.axis.column])
        self.envelope = RBF(1 / basis.trace, basis.lengthscale)
        self.coefficients = np.sqrt(2) * basis.coefficients[:, degrees] * basis.trace
        self.lags = np.pi / 2 * (degrees % 2)
        self._basis = basis

    def features(self, X: Any) -> tf.Tensor:
        u, phases = self._locate(X)
        return (
            self.envelope.K(u, self._basis.axis.nodes[:, None])
            @ self.coefficients
            * tf.cos(phases - self.lags)
        )

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        (u, phases), (u2, phases2) = self._locate(X), self._locate(X if X2 is None else X2)
        return self.envelope.K(u, u2) * tf.cos(phases - tf.linalg.matrix_transpose(phases2))

    def K_diag(self, X: Any) -> tf.Tensor:
        return self.envelope.K_diag(X)

    def _locate(self, X: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Return the warped input and the phase, both of which stay level past the margin."""
        warp = self._basis.axis.warp
        x = tf.clip_by_value(tf.cast(X, tf.float64), *warp.inverse(np.array([-MARGIN, 1 + MARGIN])))
        return warp(x, tf.asinh, tf.clip_by_value), self._basis.phases(x)


class TermFeatures(Kernel):
    """The part of a term's kernel that its features span, Σ φ(x) φ(x′)."""

    def __init__(self, term: Term) -> None:
        super().__init__()
        self.variance, self.finite = term.variance, term.finite
        self.factors = [
            WaveFactor(basis, degree) if isinstance(basis, WaveBasis) else OrthogonalFactor(basis, degree)
            for basis, degree in zip(term.bases, term.degrees.T, strict=True)
        ]

    def features(self, X: Any) -> tf.Tensor:
        product = tf.ones((tf.shape(X)[0], 1), gpflow.default_float()) * np.sqrt(self.variance)
        for factor in self.factors:
            product *= factor.features(factor.slice(X, None)[0])
        return product

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        return tf.matmul(self.features(X), self.features(X if X2 is None else X2), transpose_b=True)

    def K_diag(self, X: Any) -> tf.Tensor:
        return tf.reduce_sum(self.features(X) ** 2, axis=-1)

    def full_kernel(self) -> Kernel:
        """Return the term's kernel, with what lies beyond its features."""
        if self.finite:
            return self
        return gpflow.kernels.Product([_with_variance(Constant, self.variance), *self.factors])


class LatentFeatures(Kernel):
    """Σ φ(x) φ(x′) for a structured latent, and independent noise for what its features leave."""

    def __init__(self, latent: Latent) -> None:
        super().__init__()
        self._design = lambda X: _design(latent, X)

    def features(self, X: Any) -> tf.Tensor:
        return self._design(X)[0]

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        gram = tf.matmul(self.features(X), self.features(X if X2 is None else X2), transpose_b=True)
        return tf.linalg.set_diag(gram, self.K_diag(X)) if X2 is None else gram

    def K_diag(self, X: Any) -> tf.Tensor:
        features, remainder, _ = self._design(X)
        return tf.reduce_sum(features**2, axis=1) + remainder


class Baselines(gpflow.functions.MeanFunction):
    """Each structured latent's offset and known part."""

    def __init__(self, latents: Sequence[Latent]) -> None:
        super().__init__()
        self._baselines = lambda X: [_design(latent, X)[2] for latent in latents]

    def __call__(self, X: Any) -> tf.Tensor:
        return tf.stack(self._baselines(X), axis=1)


class Eigenfeatures(InducingVariables):
    """The projections of f on its kernel's leading eigenfunctions, scaled so that Kuu = I and Kuf = Φ.

    GPflow wants as many for every latent, so idle ones, which f does not depend on, fill up to `count`.
    """

    def __init__(self, feature_maps: Sequence[TermFeatures | LatentFeatures], count: int) -> None:
        super().__init__()
        self.feature_maps, self.count = feature_maps, count

    @property
    def num_inducing(self) -> int:
        return self.count

    @property
    def shape(self) -> tuple[int, None, int]:
        return self.count, None, 1


class SeparateEigenfeatures(SeparateIndependentInducingVariables):
    """`Eigenfeatures` for each latent. Their Kuu needs no jitter, which would only bias the model."""


@Kuu.register(Eigenfeatures, Kernel)
def _kuu(inducing: Eigenfeatures, kernel: Kernel, *, jitter: float = 0.0) -> tf.Tensor:
    return tf.eye(inducing.count, dtype=gpflow.default_float())


@Kuu.register(SeparateEigenfeatures, SeparateIndependent)
def _kuus(inducing: SeparateEigenfeatures, kernel: SeparateIndependent, *, jitter: float = 0.0) -> tf.Tensor:
    return tf.stack(list(map(Kuu, inducing.inducing_variable_list, kernel.kernels)))


@Kuf.register(Eigenfeatures, Kernel, object)
def _kuf(inducing: Eigenfeatures, kernel: Kernel, X: Any) -> tf.Tensor:
    blocks = [feature_map.features(X) for feature_map in inducing.feature_maps]
    idle = inducing.count - sum(block.shape[1] for block in blocks)
    return tf.pad(tf.transpose(tf.concat(blocks, axis=1)), [[0, idle], [0, 0]])


def _kernel_and_feature_maps(latent: Latent) -> tuple[Kernel, Sequence[TermFeatures | LatentFeatures]]:
    """Return a latent's kernel and its eigenfunctions. The kernel is frozen, as they hold for no other."""
    if isinstance(latent, StructuredLatent):
        features = LatentFeatures(latent)
        return features, [features]
    terms = [TermFeatures(term) for term in latent.terms]
    kernel = TermSum([*(term.full_kernel() for term in terms), _with_variance(White, latent.nugget)])
    gpflow.set_trainable(kernel, False)
    return kernel, terms


def _mean_function(latents: Sequence[Latent]) -> gpflow.functions.MeanFunction:
    if isinstance(latents[0], StructuredLatent):
        return Baselines(latents)
    offsets = gpflow.functions.Constant(np.array([latent.offset for latent in latents]))
    gpflow.set_trainable(offsets, False)
    return offsets


def _with_variance(kind: type[Kernel], variance: float) -> Kernel:
    """Make a kernel of this variance, which may be too small for GPflow's usual transform to keep."""
    kernel = kind()
    kernel.variance = gpflow.Parameter(variance)
    return kernel


def _design(latent: Latent, X: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return the features, shape (rows, features), the remainder and the baseline, by a call to NumPy."""

    def columns(matrix: Array) -> Array:
        design = latent.design(Points.at(latent.axes, matrix.T, len(matrix)))
        remainder = np.broadcast_to(design.remainder, len(matrix))
        baseline = np.broadcast_to(design.baseline, len(matrix))
        return np.vstack([design.features, remainder, baseline]).T

    values = tf.numpy_function(columns, [tf.cast(X, tf.float64)], tf.float64)
    values = tf.ensure_shape(values, [None, len(latent.mean) + 2])
    return values[:, :-2], values[:, -2], values[:, -1]
