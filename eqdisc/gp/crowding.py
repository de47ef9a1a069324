"""On a small table whose terms have grown crowded, try the dense kernel in their place.

Many weak interactions defeat the search for terms, which then patches the gap with a few rough ones.
"""

from dataclasses import replace

import numpy as np

from eqdisc.gp.dense import Observations, tune
from eqdisc.gp.posterior import axes_of
from eqdisc.gp.rows import Rows
from eqdisc.gp.solver import ROUGH, Fit, solve
from eqdisc.gp.sparsity import TUNING, InclusionPrior
from eqdisc.gp.terms import Term
from eqdisc.gp.working import WorkingProblem, working_problems
from eqdisc.likelihoods import Factor

# Tuning costs the cube of the rows, and with more of them single terms can pay their way.
_MAX_ROWS = 2000
# Features a row. A sparse law needs fewer.
_CROWDED = 1 / 8
# Whoever keeps to pairs wants a few components to read. Past four inputs, features are too weak to keep.
_MIN_ORDER, _MAX_ORDER = 3, 4
# Features a row, and in all, that the dense kernel keeps. More would cost time and change little.
_FEATURES_PER_ROW, _MAX_FEATURES = 1.5, 2000
# A feature with less than this ratio of signal to noise is left out.
_IDLE = 0.02
# In nats a row. Dozens of components are harder to read than a few, so they must predict clearly better.
_MARGIN = 0.03
# The passes are costly, and the last hundredth of a nat changes no prediction.
_EFFORT = replace(ROUGH, tolerance=0.05, passes=30, evaluations=100_000)


def relieved(rows: Rows, factor: Factor, fit: Fit, max_order: int) -> Fit:
    """Return the fit with the dense kernel for its centre, if that has clearly more evidence, or as it is."""
    centre = fit.latents[0]
    crowded = len(centre.mean) > _CROWDED * len(rows) and any(len(term.inputs) > 1 for term in centre.terms)
    if not (crowded and len(rows) <= _MAX_ROWS and max_order >= _MIN_ORDER):
        return fit
    axes, problem = axes_of(centre.terms), working_problems(rows, factor, fit)[0]
    if len(axes) < _MIN_ORDER:
        return fit
    order = min(max_order, len(axes), _MAX_ORDER)
    terms = _dense_terms(rows, problem, order, len(fit.latents) > 1)
    dense = solve(rows, factor, [problem.rebased([centre.terms[0], *terms]), *fit.latents[1:]], _EFFORT)
    prior, inputs = InclusionPrior(len(rows.axes), len(rows)), [term.inputs for term in centre.terms[1:]]
    saved = sum(prior.price(own, inputs[:k]) for k, own in enumerate(inputs)) - TUNING * len(axes) - order
    return dense if (dense.elbo - fit.elbo) / problem.dispersion + saved > _MARGIN * len(rows) else fit


def _dense_terms(rows: Rows, problem: WorkingProblem, order: int, free_noise: bool) -> list[Term]:
    """Tune the dense kernel on the inputs that the search found, in the centre's least-squares problem."""
    latent, axes = problem.latent, axes_of(problem.latent.terms)
    noise = 1 / np.maximum(problem.information, 1e-6 * problem.information.mean())
    z = problem.expansions.only.f + problem.slope * noise
    data = Observations(z, noise, free_noise, latent.scale)
    kernel = tune(axes, rows.positions[[axis.column for axis in axes]], data, order)
    return kernel.terms(
        min(int(_FEATURES_PER_ROW * len(z)), _MAX_FEATURES), _IDLE / problem.total_information
    )
