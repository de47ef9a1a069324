"""Choosing terms by description length, along a path from the constant equation to the best one."""

from collections.abc import Iterator, Sequence

from eqdisc.discovery.pool import Choice, Pool

# In nats. Smaller gains are rounding, and could send the exchanges round in a circle.
_MIN_GAIN = 1e-3


def _exchanges(pool: Pool, choice: Choice) -> Iterator[Choice]:
    """Yield the choices that lack a term, or have other terms in the place of one or of an input's."""
    for place in choice:
        inputs = pool.terms[place].inputs
        alike = frozenset(other for other in choice if pool.terms[other].inputs == inputs)
        within = frozenset(other for other in choice if pool.terms[other].inputs <= inputs)
        yield from (choice - gone for gone in ({place}, alike))
        for bundle in pool.bundles:
            if frozenset().union(*(pool.terms[other].inputs for other in bundle)) == inputs:
                yield from (choice - gone | bundle for gone in {frozenset([place]), alike, within})


def _settle(pool: Pool, choice: Choice, price: float, room: int) -> Choice:
    """Exchange terms while that lowers loss + price · length."""

    def cost(option: Choice) -> float:
        return pool.loss(option) + price * pool.length(option)

    while True:
        options = [option for option in _exchanges(pool, choice) if pool.constants(option) <= room]
        best = min(options, key=cost, default=choice)
        if cost(best) > cost(choice) - _MIN_GAIN:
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
    steps, price = [tuple(choices)], float("inf")
    while True:
        counts = [pool.constants(choice) for pool, choice in zip(pools, choices, strict=True)]
        rooms = [max_constants - sum(counts) + count for count in counts]
        offers = [_best_addition(*state) for state in zip(pools, choices, rooms, strict=True)]
        which = max(range(len(pools)), key=lambda index: offers[index][0])
        ratio, longer = offers[which]
        if ratio > least_price:
            price = max(least_price, min(price, 0.9 * ratio))
            choices[which] = _settle(pools[which], longer, price, rooms[which])
        elif price > least_price:
            price = least_price
            for index, pool in enumerate(pools):
                spent = sum(other.constants(choice) for other, choice in zip(pools, choices, strict=True))
                choices[index] = _settle(
                    pool, choices[index], price, max_constants - spent + pool.constants(choices[index])
                )
        else:
            return steps
        if tuple(choices) not in steps:
            steps.append(tuple(choices))
        elif ratio > least_price:
            return steps
