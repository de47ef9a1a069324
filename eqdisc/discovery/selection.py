"""Choosing terms by description length, along a path from the constant equation to the best one."""

import math
from collections.abc import Iterator, Sequence

from eqdisc.discovery.pool import Choice, Pool

# In nats. Smaller gains are rounding, and could send the exchanges round in a circle.
_MIN_GAIN = 1e-3
# In nats: odds of about one to fifty.
_CLOSE = 4.0
_RIVALS = 3


def _exchanges(pool: Pool, choice: Choice) -> Iterator[Choice]:
    """Yield the choices that lack a term, or have other terms in the place of one or of an input's."""
    for place in choice:
        inputs = pool.terms[place].inputs
        alike = frozenset(other for other in choice if pool.terms[other].inputs == inputs)
        within = frozenset(other for other in choice if pool.terms[other].inputs <= inputs)
        yield from (choice - gone for gone in ({place}, alike))
        for gone in dict.fromkeys([frozenset([place]), alike, within]):
            yield from (choice - gone | bundle for bundle in pool.bundles_of[inputs])


def _settle(pool: Pool, choice: Choice, price: float, room: int) -> Choice:
    """Exchange terms while that lowers loss + price · length."""

    def cost(option: Choice) -> float:
        return pool.loss(option) + price * pool.length(option)

    while True:
        options = [one for one in dict.fromkeys(_exchanges(pool, choice)) if pool.constants(one) <= room]
        best = min(options, key=cost, default=choice)
        if not cost(best) < cost(choice) - _MIN_GAIN:
            return choice
        choice = best


def _best_addition(pool: Pool, choice: Choice, room: int) -> tuple[float, Choice]:
    """Return the highest gain per nat of length that one more bundle offers, and the choice with it."""
    best = (0.0, choice)
    for bundle in pool.bundles:
        new = bundle - choice
        if new and pool.constants(choice | new) <= room:
            # A new term must earn its place as it stands: its derivatives mean little until it has one.
            ratio = (pool.loss(choice) - pool.loss(choice | new, rigid=new)) / pool.length(new)
            best = max(best, (ratio, choice | new), key=lambda option: option[0])
    return best


def path(pools: Sequence[Pool], max_constants: int, least_price: float) -> list[tuple[Choice, ...]]:
    """Return ever longer choices for all the parameters, until no term pays its price or fits the limit.

    Args:
        least_price: The loss that a nat of length must save.
    """
    choices: list[Choice] = [frozenset()] * len(pools)
    steps, price = [tuple(choices)], math.inf

    def room(which: int) -> int:
        return max_constants - sum(pools[i].constants(choices[i]) for i in range(len(pools)) if i != which)

    while True:
        offers = [_best_addition(pool, choices[which], room(which)) for which, pool in enumerate(pools)]
        which = max(range(len(pools)), key=lambda index: offers[index][0])
        ratio, longer = offers[which]
        if ratio > least_price:
            price = max(least_price, min(price, 0.9 * ratio))
            choices[which] = _settle(pools[which], longer, price, room(which))
        else:
            price = least_price
            for which, pool in enumerate(pools):
                choices[which] = _settle(pool, choices[which], price, room(which))
        if tuple(choices) in steps:
            return [*(step for step in steps if step != tuple(choices)), tuple(choices)]
        steps.append(tuple(choices))


def rivals(pools: Sequence[Pool], choices: tuple[Choice, ...], price: float) -> list[tuple[Choice, ...]]:
    """Return the few exchanges of a term that cost next to nothing, which the data cannot rule out."""
    found = []
    for which, (pool, choice) in enumerate(zip(pools, choices, strict=True)):
        seen = {pool.forms(choice)}
        least = pool.loss(choice) / price + pool.length(choice)
        for option in dict.fromkeys(_exchanges(pool, choice)):
            excess = pool.loss(option) / price + pool.length(option) - least
            if excess < _CLOSE and pool.forms(option) not in seen:
                seen.add(pool.forms(option))
                found.append((excess, (*choices[:which], option, *choices[which + 1 :])))
    return [state for _, state in sorted(found, key=lambda pair: pair[0])[:_RIVALS]]
