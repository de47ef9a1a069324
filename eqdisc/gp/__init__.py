"""The orthogonal additive sparse variational GP.

The GPflow kernels are in `eqdisc.gp.kernels`, which imports TensorFlow. Fitting does not need it.
"""

from eqdisc.gp.components import Component
from eqdisc.gp.estimator import AdditiveGP

__all__ = ["AdditiveGP", "Component"]
