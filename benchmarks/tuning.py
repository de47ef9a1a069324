"""Tuning a formula to exact values, and the formulas that are one part simpler.

The fitter is the benchmarks' own, so that no change to the product's can move a verdict.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from eqdisc.formulas.constants import constants, with_constants
from eqdisc.formulas.evaluation import Columns, evaluate, jacobian
from eqdisc.formulas.expression import Apply, Constant, Expression, Number, add, call, variables

# From a formula's values to the residuals, and their derivatives in those values.
Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_STEPS = 200
# Near a solution each step gains a large share of the loss, so one that gains this little ends the fit.
_LEAST_GAIN = 1e-4
# The Jacobian's rows have unit length, so these run from Gauss–Newton steps to no step at all.
_LEAST_DAMPING, _MOST_DAMPING = 1e-24, 1e6
# The standard errors by which a part must stand out from the noise.
_VISIBLE = 5.0


def loosen(formula: Expression) -> Expression:
    """Return the formula with a constant for each fixed number that is not an exponent."""
    match formula:
        case Number(value):
            return Constant(value)
        case Apply("pow", (base, Number() as exponent)):
            return Apply("pow", (loosen(base), exponent))
        case Apply(operator, arguments):
            return Apply(operator, tuple(map(loosen, arguments)))
    return formula


@np.errstate(all="ignore")
def tune(formula: Expression, columns: Columns, residuals: Residuals) -> Expression:
    """Minimise the squared residuals by Levenberg–Marquardt, whatever the scales of the constants."""

    def loss_of(tree: Expression) -> float:
        return float(np.sum(residuals(evaluate(tree, columns))[0] ** 2))

    loss, damping = loss_of(formula), 1e-6
    for _ in range(_STEPS if np.isfinite(loss) and len(constants(formula)) else 0):
        values, rows = jacobian(formula, columns)
        gaps, slopes = residuals(values)
        rows = np.nan_to_num(rows * slopes, posinf=0, neginf=0)
        lengths = np.hypot.reduce(rows, axis=1)
        lengths[lengths == 0] = 1
        left, singular, right = np.linalg.svd(rows / lengths[:, None], full_matrices=False)
        while True:
            step = left @ (singular / (singular**2 + damping) * (right @ gaps)) / lengths
            (trial,) = with_constants([formula], constants(formula) - step)
            if (new := loss_of(trial)) < loss:
                break
            if (damping := 10 * damping) > _MOST_DAMPING:
                return formula
        if new > (1 - _LEAST_GAIN) * loss:
            return trial
        formula, loss, damping = trial, new, max(damping / 30, _LEAST_DAMPING)
    return formula


def variants(tree: Expression, change: Callable[[Apply], Iterable[Expression]]) -> Iterator[Expression]:
    """Yield the tree with one operator's node at a time replaced by each of `change(node)`."""
    if isinstance(tree, Apply):
        yield from change(tree)
        for index, argument in enumerate(tree.arguments):
            for new in variants(argument, change):
                yield Apply(tree.operator, (*tree.arguments[:index], new, *tree.arguments[index + 1 :]))


@np.errstate(all="ignore")
def linearised(node: Expression, inner: Expression, columns: Columns) -> Expression:
    """Return the a + b·inner that is nearest to the node."""
    u, v = evaluate(inner, columns), evaluate(node, columns)
    slope = np.mean((u - u.mean()) * (v - v.mean())) / u.var()
    return Constant(float(v.mean() - slope * u.mean())) + Constant(float(slope)) * inner


def reductions(formula: Expression, columns: Columns) -> Iterator[Expression]:
    """Yield the formula less one term, with one factor held constant, or with one function linearised."""

    def simpler(node: Apply) -> Iterator[Expression]:
        parts = node.arguments
        match node:
            case Apply("add"):
                yield from (add(*parts[:index], *parts[index + 1 :]) for index in range(len(parts)))
            case Apply("mul"):
                for index in (index for index, part in enumerate(parts) if variables(part)):
                    level = Constant(float(np.median(evaluate(parts[index], columns))))
                    yield Apply("mul", (*parts[:index], level, *parts[index + 1 :]))
            case Apply("pow", (base, exponent)) if not isinstance(exponent, Number) and variables(node):
                yield linearised(node, exponent * call("log", base), columns)
            case Apply(_, (argument,)) if variables(argument):
                yield linearised(node, argument, columns)

    return variants(formula, simpler)


def hides_a_part(law: Expression, columns: Columns, sd: np.ndarray) -> bool:
    """Tell whether the law, with a part removed or linearised, can be tuned to itself within the noise."""
    truth, loose = evaluate(law, columns), loosen(law)

    def residuals(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (values - truth) / sd, 1 / sd

    def straightened(node: Apply) -> Iterator[Expression]:
        if node.operator == "pow":
            yield linearised(node, node.arguments[0], columns)

    simpler = chain(reductions(loose, columns), variants(loose, straightened))
    fits = (evaluate(tune(one, columns, residuals), columns) for one in simpler)
    return any(np.hypot.reduce(residuals(fit)[0]) < _VISIBLE for fit in fits)
