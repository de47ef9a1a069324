"""Random changes of a program: mutation, and crossover with a part of another.

One subtree is replaced. New constants come from a random row: a new argument is of order one there, and the
subtree keeps its value there, so that the fit starts near the parent at any scale.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.grammar import BRACKET, Grammar
from eqdisc.symbolic.builtin.normal_form import LOOSELY
from eqdisc.symbolic.fitting.compiled import (
    ADD,
    EXP,
    FITTED,
    FIXED,
    INPUT,
    INPUT_POWER,
    INSTRUCTION,
    LINK,
    LOG,
    MULTIPLY,
    RAISE,
    SCALE,
    VALUE,
    forward,
    link,
)
from eqdisc.symbolic.fitting.elementary import allocating, inner

# Each list is drawn from evenly, so a choice that stands in it twice is twice as likely.
_POWERS = np.array([1, 1, 1, 1, 1, 1, -1, -1, -1, -1, 2, 2, -2, 0.5, -0.5, 3])
_BRACKET_POWERS = np.array([-1, -1, -1, -1, 1, 1, 0.5, 0.5, -0.5, 2, 2, -2, 3, 1.5])
_ADD, _TIMES, _REPLACE, _WRAP, _REWRAP, _DROP, _HOIST, _POWER, _FACTOR_OUT, _EXPAND, _TWIN = range(11)
_MOVES = np.repeat(np.arange(11), [5, 5, 3, 5, 4, 3, 2, 3, 2, 1, 2])
# A child has room for this many instructions: a parent, with a part of it again for each of its terms.
_ROOM = 1200


class Draft(NamedTuple):
    """A child as it is written.

    Attributes:
        end: Holds the count of its instructions, and a bit for each input of its parent.
        rows: Two rows of the data, as columns.
        links, tape: Room to evaluate a part of it in those rows.
        parent_links, donor_links: Room for those of the programs that it is made from.
    """

    program: Array
    end: Array
    rows: Array
    links: Array
    tape: Array
    parent_links: Array
    donor_links: Array


@allocating
def new_draft(columns: int) -> Draft:
    links = np.empty((3, _ROOM), LINK)
    program, end = np.empty(_ROOM, INSTRUCTION), np.zeros(2, np.int64)
    return Draft(program, end, np.empty((columns, 2)), links[0], np.empty((_ROOM, 2)), links[1], links[2])


@inner
def _draw(count: int) -> int:
    return int(np.random.random() * count)  # noqa: NPY002


@inner
def _chance(probability: float) -> bool:
    return np.random.random() < probability  # noqa: NPY002


@inner
def _size() -> float:
    """Return a number of order one, of either sign."""
    return 6 ** (2 * np.random.random() - 1) * (1 if _chance(0.55) else -1)  # noqa: NPY002


@inner
def _put(program: Array, end: Array, operation: Any, argument: Any, value: Any) -> None:
    instruction = program[end[0]]
    instruction.operation, instruction.argument, instruction.value = operation, argument, value
    end[0] += 1


@inner
def _copy(program: Array, end: Array, source: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        _put(program, end, source[i].operation, source[i].argument, source[i].value)


@inner
def _values(draft: Draft, start: int) -> tuple[float, float]:
    """Return the value in each of the two rows of the subtree that was written from `start` on."""
    part = draft.program[start : draft.end[0]]
    link(part, draft.links)
    forward(part, draft.links, draft.rows, draft.tape, True)
    return draft.tape[len(part) - 1, 0], draft.tape[len(part) - 1, 1]


@inner
def _match(draft: Draft, start: int, value: float) -> None:
    """Scale the subtree that was written from `start` on, to have this value in the first row."""
    _put(draft.program, draft.end, SCALE, FITTED, value / _values(draft, start)[0])


@inner
def _monomial(draft: Draft, grammar: Grammar) -> None:
    """Write a product of powers of inputs, which are mostly those of the parent, as some may be idle."""
    program, end, count = draft.program, draft.end, 0
    while not count or (count < 5 and _chance(0.35)):
        index, power = _draw(len(grammar.positive)), _POWERS[_draw(len(_POWERS))]
        if not end[1] >> index & 1 and _chance(0.6):
            continue
        if (power > 0 or grammar.divides[index]) and (power % 1 == 0 or grammar.positive[index]):
            _put(program, end, INPUT, index, 0.0)
            _put(program, end, RAISE, FIXED, power)
            if count:
                _put(program, end, MULTIPLY, 0, 0.0)
            count += 1


@inner
def _function_of(draft: Draft, start: int, grammar: Grammar) -> None:
    """Apply a random function to the subtree from `start` on, which may first be shifted or gain a term."""
    program, end = draft.program, draft.end
    operation, kind = grammar.functions[_draw(len(grammar.functions))], _draw(100)
    here, there = _values(draft, start)
    if kind < 12:
        # Centred on one row, and as wide as the distance to another, however far the origin is.
        _put(program, end, VALUE, FITTED, -here - 0.3 * (there - here))
        _put(program, end, ADD, 0, 0.0)
        _put(program, end, SCALE, FITTED, _size() / (there - here))
        if kind < 5:
            _put(program, end, RAISE, FIXED, 2.0)
            _put(
                program, end, SCALE if operation == EXP else VALUE, FITTED, -1.0 if operation == EXP else 1.0
            )
            if operation != EXP:
                _put(program, end, ADD, 0, 0.0)
    else:
        # A small argument keeps a function near its first term, and inside its domain.
        size = _size() * (0.1 if _chance(0.25) else 1.0)
        _put(program, end, SCALE, FITTED, size / (here if _chance(0.5) else max(abs(here), abs(there))))
        if kind < (35 if operation == BRACKET else 20):
            beside = end[0]
            _monomial(draft, grammar)
            _match(draft, beside, 1.0)
            _put(program, end, ADD, 0, 0.0)
        elif kind < (85 if operation == BRACKET else 60 if operation == LOG else 28):
            _put(program, end, VALUE, FITTED, 1.0)
            _put(program, end, ADD, 0, 0.0)
    is_fitted = _chance(0.12)
    power = _size() / 2 if is_fitted else _BRACKET_POWERS[_draw(len(_BRACKET_POWERS))]
    if operation == LOG or (operation == BRACKET and power % 1 != 0):
        _put(program, end, SCALE, FITTED, math.copysign(1.0, _values(draft, start)[0]))
    if operation != BRACKET:
        _put(program, end, operation, 0, 0.0)
    if operation == BRACKET or _chance(0.2):
        _put(program, end, RAISE, FITTED if is_fitted else FIXED, power)


@inner
def _part(draft: Draft, parent: Array, donor: Array, grammar: Grammar) -> None:
    """Write a monomial or a subtree of the donor or the parent, or a function of one."""
    start, kind = draft.end[0], _draw(100)
    if kind < 65:
        _monomial(draft, grammar)
    else:
        source, links = (donor, draft.donor_links) if kind < 92 else (parent, draft.parent_links)
        node = _draw(len(source))
        _copy(draft.program, draft.end, source, links[node].first, node + 1)
    if _chance(0.45 if kind < 65 else 0.15):
        _function_of(draft, start, grammar)


@inner
def _distribute(draft: Draft, parent: Array, node: int, factor: int, power: float) -> None:
    """Write Σ term · factor ** power over the terms of the sum at `node`."""
    program, end, links, terms = draft.program, draft.end, draft.parent_links, 0
    while node >= 0 and terms < 8:
        term = node - 1 if parent[node].operation == ADD else node
        _copy(program, end, parent, links[term].first, term + 1)
        _copy(program, end, parent, links[factor].first, factor + 1)
        _put(program, end, RAISE, FIXED, power)
        _put(program, end, MULTIPLY, LOOSELY if power < 0 else 0, 0.0)
        if terms:
            _put(program, end, ADD, 0, 0.0)
        node, terms = links[term].first - 1 if term < node else -1, terms + 1


@inner
def _rewrite(draft: Draft, parent: Array, node: int, donor: Array, grammar: Grammar) -> bool:
    """Write what replaces the subtree at `node`, and tell whether the move that was drawn applies to it."""
    program, end, links = draft.program, draft.end, draft.parent_links
    move, start, first = _MOVES[_draw(len(_MOVES))], end[0], links[node].first
    operation, below = parent[node].operation, first + _draw(node - first)
    is_term = links[node].parent >= 0 and parent[links[node].parent].operation == ADD
    _copy(program, end, parent, first, node + 1)
    value, middle = _values(draft, start)[0], end[0]
    if move == _ADD:
        if _chance(0.25):
            _put(program, end, VALUE, FITTED, 1.0)
        else:
            _part(draft, parent, donor, grammar)
        _match(draft, middle, 0.25 * _size() * value)
        _put(program, end, ADD, 0, 0.0)
    elif move == _TWIN:
        # Another of the same with other constants, as in a sum of exponentials or of peaks.
        _copy(program, end, parent, first, node + 1)
        for i in range(middle, end[0]):
            if links[first + i - middle].holder >= 0 and _chance(0.7):
                program[i].value *= abs(_size())
        _match(draft, middle, 0.25 * _size() * value)
        _put(program, end, ADD, 0, 0.0)
    elif move == _TIMES:
        _part(draft, parent, donor, grammar)
        _put(program, end, MULTIPLY, 0, 0.0)
    elif move == _WRAP:
        _put(program, end, RAISE, FIXED, -1.0 if _chance(0.25) else 1.0)
        _function_of(draft, start, grammar)
    elif move == _POWER and operation == RAISE:
        # A fitted exponent is rounded. A fixed one is freed, or takes a step.
        exponent, step = program[middle - 1], _draw(6)
        exponent.argument = FITTED if step > 3 and exponent.argument == FIXED else FIXED
        exponent.value = round(2 * exponent.value) / 2 + (-1.0, -0.5, 0.5, 1.0, 0.0, 0.0)[step]
    elif move == _POWER:
        is_fitted = _chance(0.3)
        power = 1.0 if is_fitted else _BRACKET_POWERS[_draw(len(_BRACKET_POWERS))]
        _put(program, end, RAISE, FITTED if is_fitted else FIXED, power)
    else:
        end[0] = start
        if move == _REPLACE:
            _part(draft, parent, donor, grammar)
        elif move == _DROP:
            _put(program, end, VALUE, FITTED, 0.0 if is_term and _chance(0.7) else value)
            return True
        elif first == node:
            return False
        elif move in (_HOIST, _REWRAP):
            _copy(program, end, parent, links[below].first, below + 1)
            if move == _REWRAP:
                _function_of(draft, start, grammar)
        elif move == _FACTOR_OUT and operation == ADD:
            _distribute(draft, parent, node, below, -1.0)
            _copy(program, end, parent, links[below].first, below + 1)
            _put(program, end, MULTIPLY, 0, 0.0)
        elif operation == MULTIPLY and parent[node - 1].operation == ADD:
            _distribute(draft, parent, node - 1, links[node - 1].first - 1, 1.0)
        else:
            return False
    _match(draft, start, value)
    return True


@allocating
def mutate(parent: Array, donor: Array, columns: Array, grammar: Grammar, draft: Draft) -> Array:
    """Return the parent with one subtree changed, in the draft's memory. Both parents have normal form."""
    link(parent, draft.parent_links)
    link(donor, draft.donor_links)
    draft.end[1] = 0
    for i in range(len(parent)):
        if parent[i].operation <= INPUT_POWER:
            draft.end[1] |= 1 << parent[i].argument
    for side in range(2):
        row = _draw(columns.shape[1])
        for index in range(len(columns)):
            draft.rows[index, side] = columns[index, row]
    while True:
        node = len(parent) - 1 if _chance(0.08) else _draw(len(parent))
        draft.end[0] = 0
        _copy(draft.program, draft.end, parent, 0, draft.parent_links[node].first)
        if _rewrite(draft, parent, node, donor, grammar):
            _copy(draft.program, draft.end, parent, node + 1, len(parent))
            return draft.program[: draft.end[0]]
