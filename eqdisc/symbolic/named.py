"""Fitting the catalogue's models, and their advantage in the prior over forms."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eqdisc.formulas.constants import constants
from eqdisc.formulas.domain import allows
from eqdisc.formulas.expression import Expression
from eqdisc.formulas.length import form_length, naming_length
from eqdisc.symbolic.catalogue import ModelLabel, NamedModel
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.fitting.least_squares import refit
from eqdisc.symbolic.fitting.occam import is_determined
from eqdisc.symbolic.fitting.snapping import LOSS_TOLERANCE
from eqdisc.symbolic.multistart import plainest_minima, rough_minima

# The prior odds of all the named models together, against all the forms of the grammar.
_ODDS = 0.25
# In nats.
_TIE = 1.0
_STARTS, _ROUNDS, _POLISHED = 6, 1, 4
# In nats. A model whose loss alone is this far above a rival's whole cost is not worth a closer fit.
_HOPELESS = 10.0


@dataclass(frozen=True)
class NamedFit:
    """A named model with fitted constants.

    Attributes:
        length: −log of its prior, as a named model or a form of the grammar, apart from its constants.
        cost: Its negative log posterior.
    """

    formula: Expression
    label: ModelLabel
    length: float
    cost: float


def fit_named_models(
    catalogue: Sequence[NamedModel], target: SearchTarget, name: str, columns: Collection[str], to_beat: float
) -> list[NamedFit]:
    """Return the models of one input that the data determines and that come near a cost, best first.

    Args:
        columns: The names that a constant must not take.
    """
    with np.errstate(all="ignore"):
        fits = [
            fit for model in catalogue for fit in _fit(model, target, name, columns, to_beat, len(catalogue))
        ]
    return sorted(fits, key=lambda fit: fit.cost)


def _fit(
    model: NamedModel, target: SearchTarget, name: str, columns: Collection[str], to_beat: float, models: int
) -> Iterator[NamedFit]:
    formula, inputs = model.of(name, columns), len(target.inputs)
    if not allows(target.operators, formula) or 2 * len(constants(formula)) > len(target.values):
        return
    starts = rough_minima(formula, target, _STARTS, _ROUNDS) if len(constants(formula)) else [formula]
    if not starts or target.loss(target.misfit(starts[0])) > to_beat + _HOPELESS + len(target.values) / 20:
        return
    fits = [refit([start], target.objective, tolerance=LOSS_TOLERANCE / 10) for start in starts[:_POLISHED]]
    fits = [fit for fit in fits if math.isfinite(fit.loss) and target.is_safe(fit.expressions[0])]
    fits = [fit for fit in fits if model.admits(constants(*fit.expressions))]
    for best in plainest_minima(fits, target, LOSS_TOLERANCE)[:1]:
        fit = refit([best], target.objective, tolerance=math.inf)
        length = form_length(best) + naming_length(inputs, best)
        # A polynomial in x or log x can mimic any curve, so its fit is no sign of a law. It only wins a tie.
        is_polynomial = allows(frozenset(["log"]), best)
        length = -float(
            np.logaddexp(-length, -length - _TIE if is_polynomial else math.log(_ODDS / models / inputs))
        )
        if is_determined(fit.expressions, fit.curvature):
            yield NamedFit(best, model.label(name, columns), length, fit.cost - form_length(best) + length)
