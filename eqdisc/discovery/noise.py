"""Choosing the noise about a known centre: its family, and whether its size is tied to the centre."""

import math
from collections.abc import Iterator

import numpy as np

from eqdisc.discovery.equation import tie
from eqdisc.discovery.front import Fitted
from eqdisc.discovery.rows import Rows
from eqdisc.discovery.scales import centre_place, from_centre
from eqdisc.likelihoods.families import FAMILIES
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.symbolic.evaluation import evaluate
from eqdisc.symbolic.expression import Constant, Expression, call

# The families that can take over from one another once the centre is known.
_CONTINUOUS = ("gaussian", "heteroscedastic-gaussian", "student-t", "lognormal", "gamma")
# Their scale is in the target's units, so that it can be proportional to the centre.
_ADDITIVE_NOISE = ("heteroscedastic-gaussian", "student-t")
_ROWS = 4000


def is_replaceable(likelihood: Likelihood) -> bool:
    """Tell whether the family is a plain density, which another may describe better."""
    return not likelihood.atoms and not likelihood.density.discrete


def _with(
    likelihood: Likelihood, trees: tuple[Expression, ...], centre: Expression
) -> tuple[Expression, ...]:
    place = centre_place(likelihood)
    latent = from_centre(likelihood, centre)
    return (*trees[:place], latent, *trees[place + 1 :])


def with_centre(model: Fitted, centre: Expression) -> Fitted:
    """Return an equation like `model` about another centre, which is given on its own scale."""
    return Fitted.roughly(model.likelihood, _with(model.likelihood, model.trees, centre), model.rows)


def _spreads(likelihood: Likelihood, centre: Expression, rows: Rows) -> Iterator[tuple[Expression, ...]]:
    """Yield starting formulas for the parameters after the centre: constant, or tied to it."""
    factor = likelihood.factors[-1]
    used, y = factor.observe(rows.y)
    fit = np.broadcast_to(evaluate(centre, rows.columns), len(rows))[used]
    positive = bool(fit.min() > 0)

    def start(sample: np.ndarray) -> list[Expression]:
        return [Constant(float(value)) for value in factor.density.start(sample)[1:]]

    if factor.density.discrete:
        yield tuple(start(y))
    elif likelihood.name in ("gaussian", "log-link-gaussian", *_ADDITIVE_NOISE):
        yield tuple(start(y - fit))
        if likelihood.name in _ADDITIVE_NOISE and positive:
            first, *rest = start(y / fit)
            yield (first + call("log", tie(factor.density.parameters[0].name)), *rest)
    elif positive:
        yield tuple(start(y / fit))


def best_noise(model: Fitted, centre: Expression, any_family: bool) -> Fitted | None:
    """Return the equation about this centre whose noise has the shortest description, if any is sound."""
    own, rows = model.likelihood, model.rows.thinned(_ROWS)
    families = [own]
    if any_family and is_replaceable(own):
        # Listed first, a plainer family wins a tie.
        families = [FAMILIES[name].rounded(own.resolution) for name in _CONTINUOUS]
        families = [family for family in families if family.supports(model.rows.root.y).all()]
    options = [(family, model.trees) for family in families if family.name == own.name]
    with np.errstate(all="ignore"):
        for family in families:
            lead = model.trees[: centre_place(family) + 1]
            options += [(family, (*lead, *spread)) for spread in _spreads(family, centre, rows)]
    fits = [Fitted.roughly(family, _with(family, trees, centre), rows) for family, trees in options]
    # Half a nat is within the tolerance of the fits.
    costs = [one.cost() + 0.5 * (one.likelihood.name != "gaussian") for one in fits]
    for index in np.argsort(costs, kind="stable"):
        if math.isfinite(costs[index]):
            best = Fitted.of(fits[index].likelihood, fits[index].trees, model.rows)
            if best.sound:
                return best
    return None
