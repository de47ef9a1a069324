"""An informed latent's features and known part, as GPflow objects. They have no gradient in the inputs."""

from collections.abc import Sequence
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf

from eqdisc.arrays import Array
from eqdisc.gp.latent import Latent
from eqdisc.gp.terms import Points


def _design(latent: Latent, X: Any) -> tf.Tensor:
    """Return the features, the variance that they leave, and the baseline: shape (rows, features + 2)."""

    def columns(matrix: Array) -> Array:
        own = latent.design(Points.at(latent.axes, matrix.T, len(matrix)))
        return np.vstack(
            [own.features, *(np.broadcast_to(x, len(matrix)) for x in (own.remainder, own.baseline))]
        ).T

    values = tf.numpy_function(columns, [tf.cast(X, tf.float64)], tf.float64)
    return tf.ensure_shape(values, [None, len(latent.mean) + 2])


class Features(gpflow.kernels.Kernel):
    """Σ φ(x) φ(x′), and independent noise for what the features leave."""

    def __init__(self, latent: Latent) -> None:
        super().__init__()
        self._design = lambda X: _design(latent, X)

    def features(self, X: Any) -> tf.Tensor:
        return self._design(X)[:, :-2]

    def K(self, X: Any, X2: Any = None) -> tf.Tensor:
        gram = tf.matmul(self.features(X), self.features(X if X2 is None else X2), transpose_b=True)
        return tf.linalg.set_diag(gram, self.K_diag(X)) if X2 is None else gram

    def K_diag(self, X: Any) -> tf.Tensor:
        own = self._design(X)
        return tf.reduce_sum(own[:, :-2] ** 2, axis=1) + own[:, -2]


class Baselines(gpflow.functions.MeanFunction):
    """Each latent's offset and known part."""

    def __init__(self, latents: Sequence[Latent]) -> None:
        super().__init__()
        self._values = lambda X: [_design(latent, X)[:, -1] for latent in latents]

    def __call__(self, X: Any) -> tf.Tensor:
        return tf.stack(self._values(X), axis=1)
