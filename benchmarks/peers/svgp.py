"""GPflow's SVGP as it is usually run: inducing points, minibatches and Adam, on our additive kernel."""

import gpflow
import numpy as np
import tensorflow as tf
import tf_keras
from gpflow.inducing_variables import InducingPoints, SeparateIndependentInducingVariables

from eqdisc.gp.kernels import Additive
from eqdisc.likelihoods import FAMILIES, Likelihood
from eqdisc.likelihoods.chained import Chained

INDUCING, BATCH, STEPS, RATE = 128, 256, 1000, 0.02


def fit(task):
    rng, family = np.random.default_rng(0), Likelihood(task.family, FAMILIES[task.family].density)
    starts = family.start(task.y)
    points = task.x[rng.choice(len(task.y), INDUCING, replace=False)]
    model = gpflow.models.SVGP(
        gpflow.kernels.SeparateIndependent([Additive.from_data(task.x[:2000], 2) for _ in starts]),
        Chained(family),
        SeparateIndependentInducingVariables([InducingPoints(points.copy()) for _ in starts]),
        mean_function=gpflow.functions.Constant(starts),
        num_latent_gps=len(starts),
        num_data=len(task.y),
    )
    adam = tf_keras.optimizers.legacy.Adam(tf_keras.optimizers.schedules.CosineDecay(RATE, STEPS))

    @tf.function
    def step(x, y):
        adam.minimize(lambda: model.training_loss((x, y)), model.trainable_variables)

    for rows in rng.integers(len(task.y), size=(STEPS, BATCH)):
        step(task.x[rows], task.y[rows, None])
    return lambda new: np.vstack([model.predict_f(x)[0] for x in np.array_split(new, len(new) // 2000 + 1)]).T
