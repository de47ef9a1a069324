"""Searching for the target's centre as one function of all its active inputs.

A product or a function of x/y is a poor sum of components, however well the GP fits it. Here the GP only
chooses the inputs and the weights, and the engines work on the rows themselves.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.discovery.components import Searcher
from eqdisc.discovery.equation import TREES
from eqdisc.discovery.front import Fitted
from eqdisc.discovery.noise import best_noise, centre_place, with_centre
from eqdisc.discovery.rows import Rows, Working
from eqdisc.discovery.scales import is_logarithm
from eqdisc.likelihoods.likelihood import Likelihood
from eqdisc.symbolic.engine import SearchTarget
from eqdisc.symbolic.expression import Expression, Level, complexity, constants, variables, walk

MAX_INPUTS = 9
# The share of the GP's variance that those inputs must hold.
_MIN_HELD = 0.97
# With this few inputs, all are searched: one that the GP missed may act only through a high order.
_FEW_INPUTS = 5
# The share of the variance that the GP must explain. In more noise, a few rows cannot show a law's form.
_MIN_EXPLAINED = 0.7
_FIRST_ROWS, _SECOND_ROWS = 800, 10_000
_GUESSES, _FINALISTS = 10, 4
# Residuals of more typical sizes than this are outliers, and lose weight.
_OUTLIER = 5.0


def active_inputs(components: Sequence[Any], parameter: str, numeric: Sequence[str]) -> tuple[str, ...]:
    """Return the numeric inputs that matter to a parameter, or none if they are too many."""
    shares = dict.fromkeys(numeric if len(numeric) <= _FEW_INPUTS else (), 0.0)
    for component in components:
        for name in component.inputs if component.parameter == parameter else ():
            shares[name] = shares.get(name, 0.0) + component.share.own
    largest = sorted(shares, key=lambda name: -shares[name])[:MAX_INPUTS]
    if sum(shares[name] for name in largest) < _MIN_HELD * sum(shares.values()):
        return ()
    return tuple(name for name in numeric if name in largest)


def is_promising(likelihood: Likelihood, working: Working) -> bool:
    """Tell whether the signal is strong enough, against the noise of single rows, for this search."""
    place = centre_place(likelihood)
    weights = working.weights[place]
    if likelihood.parameters[place].link.name == "logit" or not weights.any():
        return False
    values = _observed(likelihood, working)[0]
    response = working.latents[place] + working.residuals[place]
    # Robust sizes, on the link's scale and on the target's, so that neither outliers nor skew decide.
    shares = [
        np.median(np.abs(error[weights > 0])) / (np.median(np.abs(part - np.median(part))) + 1e-300)
        for error, part in (
            (working.residuals[place], response[weights > 0]),
            (values - _observed(likelihood, working)[1], values[weights > 0]),
        )
    ]
    return bool(min(shares) ** 2 < 1 - _MIN_EXPLAINED)


def _observed(likelihood: Likelihood, working: Working) -> tuple[Array, Array, Array]:
    """Return what each row says of the centre on its own scale, the present fit, and the row's sd."""
    place = centre_place(likelihood)
    latent, residual = working.latents[place], working.residuals[place]
    sd = 1 / np.sqrt(np.maximum(working.weights[place], 1e-300))
    if not is_logarithm(likelihood.parameters[place]):
        return latent + residual, latent, sd
    centre = np.exp(np.clip(latent, -300, 300))
    return centre * (1 + residual), centre, centre * sd


def _target(
    likelihood: Likelihood, rows: Rows, working: Working, inputs: tuple[str, ...], count: int
) -> SearchTarget:
    _, centre, sd = _observed(likelihood, working)
    used = np.flatnonzero(working.weights[centre_place(likelihood)] > 0)
    rows, centre, sd = rows.take(used), centre[used], sd[used]
    values = rows.y
    errors = np.abs(values - centre) / sd
    sd = sd * np.maximum(1, errors / (_OUTLIER * 1.48 * np.median(errors) + 1e-300))
    some = rows.pick(count)
    points = np.column_stack([rows.columns[name][some] for name in inputs])
    return SearchTarget(inputs, points, values[some], sd[some], evidence=len(points), noisy=True)


def _centre(fitted: Fitted) -> Expression:
    place = centre_place(fitted.likelihood)
    tree = fitted.trees[place]
    return TREES.exp(tree) if is_logarithm(fitted.likelihood.parameters[place]) else tree


def whole_equations(
    additive: Fitted, working: Working, inputs: tuple[str, ...], search: Searcher, any_family: bool
) -> list[Fitted]:
    """Return equations whose centre is one searched formula.

    Args:
        additive: The best sum of terms, which is a first guess and lends its other parameters.
        working: The likelihood about the GP's fit.
        any_family: Whether the noise may change its family once the centre is known.
    """
    rows, guess = additive.rows, _centre(additive)
    usable = set(variables(guess)) <= set(inputs) and not any(isinstance(n, Level) for n in walk(guess))
    target = _target(additive.likelihood, rows, working, inputs, _FIRST_ROWS)
    guesses = (guess,) if usable and len(constants(guess)) <= 12 else ()
    found = [one.expression for one in search(replace(target, guesses=guesses))]
    leaders = (best_noise(additive, formula, any_family) for formula in found[:_FINALISTS])
    if (leader := next((one for one in leaders if one), None)) is None:
        return []
    # The rows' weights were a guess, and most rows were left out. Now neither need be so.
    working = Working.at(leader.likelihood, rows.y, rows.latents(leader.equation))
    target = _target(leader.likelihood, rows, working, inputs, _SECOND_ROWS)
    candidates = search(replace(target, guesses=tuple(found[:_GUESSES]), fresh=False))
    found = [one.expression for one in candidates] or found
    best = best_noise(additive, found[0], any_family) or leader
    shorter = [one.expression for one in _shorter(candidates)]
    others = [with_centre(best, formula) for formula in dict.fromkeys(found[1:_FINALISTS] + shorter)]
    return [leader, best, *(one for one in others if one.sound)]


def _shorter(candidates: list[Any]) -> list[Any]:
    """Return the candidates that are shorter than every better one."""
    front = candidates[:1]
    for one in candidates:
        if complexity(one.expression) < complexity(front[-1].expression):
            front.append(one)
    return front[1:]
