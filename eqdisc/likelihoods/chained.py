"""Any family as a GPflow likelihood, on TensorFlow Probability's distributions."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import gpflow
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gpflow.quadrature import NDiagGHQuadrature

from eqdisc.likelihoods.families import family
from eqdisc.likelihoods.likelihood import Factor, Likelihood
from eqdisc.likelihoods.quadrature import MOMENT_ORDER, full_order
from eqdisc.likelihoods.recording import MIN_MASS, Rounded

_TENSORS = SimpleNamespace(exp=tf.exp, logistic=tf.sigmoid)
# Stands in for y in rows that a density does not explain, to keep their gradient finite.
_INSIDE = 0.5


class Chained(gpflow.likelihoods.QuadratureLikelihood):
    """A likelihood with one latent for each parameter, in the order of `family.parameters`.

    Expectations take one small grid for each independent factor, not one grid over all the latents.
    """

    def __init__(self, likelihood: str | Likelihood) -> None:
        self.family = family(likelihood) if isinstance(likelihood, str) else likelihood
        count = len(self.family.parameters)
        quadrature = NDiagGHQuadrature(count, MOMENT_ORDER)
        super().__init__(input_dim=None, latent_dim=count, observation_dim=1, quadrature=quadrature)

    def _log_prob(self, X: Any, F: Any, Y: Any) -> tf.Tensor:
        return sum(_log_prob(factor, F[..., factor.latents], Y)[..., 0] for factor in self.family.factors)

    def _conditional_mean(self, X: Any, F: Any) -> tf.Tensor:
        return self.family.mean(self.family.values(_columns(F), _TENSORS), _TENSORS)

    def _conditional_variance(self, X: Any, F: Any) -> tf.Tensor:
        return self.family.variance(self.family.values(_columns(F), _TENSORS), _TENSORS)

    def _variational_expectations(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        return self._by_factor(NDiagGHQuadrature.__call__, Fmu, Fvar, Y)

    def _predict_log_density(self, X: Any, Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        return self._by_factor(NDiagGHQuadrature.logspace, Fmu, Fvar, Y)

    def _by_factor(self, integrate: Callable[..., tf.Tensor], Fmu: Any, Fvar: Any, Y: Any) -> tf.Tensor:
        total = []
        for factor in self.family.factors:
            count, own = len(factor.density.parameters), (..., factor.latents)
            rule = NDiagGHQuadrature(count, full_order(count))
            total.append(integrate(rule, lambda F, f=factor: _log_prob(f, F, Y), Fmu[own], Fvar[own]))
        return tf.add_n(total)[..., 0]


def _columns(F: Any) -> list[tf.Tensor]:
    return tf.split(F, F.shape[-1], axis=-1)


def _log_prob(factor: Factor, F: Any, Y: Any) -> tf.Tensor:
    Y = tf.cast(Y, F.dtype)
    skipped = tf.reduce_any(tf.equal(Y, np.array(factor.skips, dtype=float)), axis=-1, keepdims=True)
    if factor.atom is None:
        outcome = tf.where(skipped, tf.cast(_INSIDE, F.dtype), Y)
    else:
        outcome = tf.cast(tf.equal(Y, factor.atom.value) != factor.atom.complement, F.dtype)
    distribution = factor.density.distribution(tfp.distributions, _columns(F), _TENSORS)
    logs = distribution.log_prob(outcome)
    if isinstance(factor.recording, Rounded):
        step, (first, last) = factor.recording.step, factor.recording.ends(factor.density, outcome)
        upper = tf.where(
            last, tf.ones_like(logs), distribution.cdf(tf.where(last, outcome, outcome + step / 2))
        )
        lower = tf.where(
            first, tf.zeros_like(logs), distribution.cdf(tf.where(first, outcome, outcome - step / 2))
        )
        tail = tf.minimum(logs + np.log(step), np.log(MIN_MASS))
        logs = tf.where(upper - lower > MIN_MASS, tf.math.log(tf.maximum(upper - lower, MIN_MASS)), tail)
    return tf.where(skipped, tf.zeros_like(logs), logs)
