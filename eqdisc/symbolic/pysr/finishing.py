"""From PySR's raw trees to fitted, short and safe formulas."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from eqdisc.symbolic.algebra import tidy
from eqdisc.symbolic.domain import allows, is_safe, stretch
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.evaluation import evaluate
from eqdisc.symbolic.expression import Constant, Expression, add, is_call, operands, variables
from eqdisc.symbolic.polish import TOLERANCE, snap
from eqdisc.symbolic.printing import split_sign
from eqdisc.symbolic.refit import refit

# A term that the free directions explain to within this share is idle, as in the objective.
_OWN_SHARE = 1e-3


def finished(trees: Iterable[Expression | None], target: SearchTarget) -> list[Expression]:
    """Merge, refit and snap the constants of each tree. Those with a pole near the data are left out."""
    safe = partial(is_safe, rows={name: stretch(column) for name, column in target.columns.items()})
    formulas = []
    with np.errstate(all="ignore"):
        for tree in trees:
            if tree is None or not variables(tree) or not np.isfinite(evaluate(tree, target.columns)).all():
                continue
            # Tidying can split off an idle term, which the second round removes.
            merged = tidy(_with_amplitudes(tree, target))
            fit = refit([tidy(_with_amplitudes(merged, target))], target.objective, 20, TOLERANCE)
            formulas.append(snap(fit, target.objective, safe, failures=2).expressions[0])
        return [formula for formula in formulas if safe(formula) and allows(target.operators, formula)]


def _with_amplitudes(formula: Expression, target: SearchTarget) -> Expression:
    """Put back the factor of each term, which the objective solves for."""
    terms = _terms(formula)
    raw = np.array([evaluate(term, target.columns) for term in terms])
    shapes = target.whiten(raw)
    sizes = np.linalg.norm(shapes, axis=1)
    own = np.flatnonzero(sizes > _OWN_SHARE * np.linalg.norm(raw / target.sd, axis=1))
    amplitudes = np.linalg.lstsq(shapes[own].T / sizes[own], target.whiten(target.values), _OWN_SHARE)[0]
    return add(*(Constant(float(a / sizes[i])) * terms[i] for a, i in zip(amplitudes, own, strict=True)))


def _terms(formula: Expression) -> list[Expression]:
    """The terms of a sum, without their signs, and with those of a subtracted sum."""
    unsigned = [split_sign(term)[1] for term in operands(formula, "add")]
    return [part for term in unsigned for part in (_terms(term) if is_call(term, "add") else [term])]
