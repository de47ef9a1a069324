"""Bringing any program to the grammar's normal form: a sum of terms, each a coefficient times powers.

Every term has a fitted coefficient, so a change of units alters only the constants. Like parts are gathered
and all are sorted, so that a form has one program and one key, however it was spelled.

The work is done on nodes in a pool. A sum is a linked list of terms, a term's `child` is a list of factors,
and a factor's `child` is a sum. Node 0 ends a list, and its `child` counts the nodes in use.
"""

import math
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.grammar import (
    ANY_POWER,
    ARGUMENT,
    BRACKET,
    DIVIDES,
    FORMULA,
    IN_BRACKET,
    INPUT_SHIFT,
    INVALID,
    MAX_EXPONENT,
    MAX_TERMS,
    ROOT,
    STEPS,
    Grammar,
)
from eqdisc.symbolic.fitting.compiled import (
    ABS,
    ADD,
    EXP,
    EXPM1,
    FITTED,
    FIXED,
    HINGE,
    INPUT,
    INPUT_POWER,
    LOG,
    LOGISTIC,
    MULTIPLY,
    POWER,
    RAISE,
    SCALE,
    VALUE,
    function,
)
from eqdisc.symbolic.fitting.elementary import inner

# The most instructions in a form, and in a program on its way to one.
MAX_SIZE, MAX_RAW_SIZE = 112, 400
# `value` is a term's coefficient or a factor's power. `key` is a hash of a factor's base without its
# constants, and `checksum` tells those apart.
NODE = np.dtype(
    [(name, "<i8") for name in ("operation", "input", "is_fitted", "child", "next", "key")]
    + [("value", "<f8"), ("checksum", "<f8")]
)
POOL_SIZE = 3 * MAX_RAW_SIZE
# Of a normal form: its instructions, a hash of them, its kinds, its free constants, and −log of its prior.
FORM = np.dtype([*((name, "<i8") for name in ("size", "key", "kinds", "count")), ("length", "<f8")])
# The argument of a MULTIPLY in which like factors are gathered even if their constants differ.
LOOSELY = 1

# The tasks of `_emit`. Those below them emit the instruction with that operation.
_TERM, _FACTOR, _SUM = range(32, 35)


@inner
def _mix(key: int) -> int:
    key = (key ^ (key >> 31)) * 0x2545F4914F6CDD1D + 0x1B873593
    return (key ^ (key >> 29)) * 0x369DEA0F31A53F85


@inner
def _new(pool: Array, operation: int, value: float, child: int) -> int:
    index = pool[0].child = pool[0].child + 1
    node = pool[index]
    node.operation, node.value, node.child = operation, value, child
    node.input = node.is_fitted = node.next = node.key = 0
    node.checksum = 0.0
    return index


@inner
def _factor_key(factor: Any) -> int:
    return _mix(factor.key + (7919 if factor.is_fitted else round(STEPS * factor.value)))


@inner
def _identity(pool: Array, term: int) -> tuple[int, float]:
    """Return a hash of a term's factors without their constants, and a checksum of those."""
    key, checksum, factor = 0, 0.0, pool[term].child
    while factor:
        key += _factor_key(pool[factor])
        checksum += pool[factor].checksum + 0.61 * pool[factor].is_fitted * pool[factor].value
        factor = pool[factor].next
    return key, checksum


@inner
def _rehash(pool: Array, factor: int) -> None:
    node = pool[factor]
    key, checksum, term = node.operation, 0.0, node.child
    while term:
        term_key, term_checksum = _identity(pool, term)
        key += _mix(term_key)
        checksum += (1.3 + term_key % 16) * (pool[term].value + 0.37 * term_checksum)
        term = pool[term].next
    node.key, node.checksum = _mix(key), checksum


@inner
def _wrap(pool: Array, operation: int, terms: int) -> int:
    """Return the term 1 · operation(terms)."""
    factor = _new(pool, operation, 1.0, terms)
    _rehash(pool, factor)
    return _new(pool, SCALE, 1.0, factor)


@inner
def _scale(pool: Array, terms: int, by: float) -> None:
    while terms:
        pool[terms].value *= by
        terms = pool[terms].next


@inner
def _add(pool: Array, left: int, right: int) -> int:
    """Return the sum of two sums, with like terms gathered and those that are 0 gone. It may be empty."""
    result = 0
    for term in (left, right):
        while term:
            following, identity, like = pool[term].next, _identity(pool, term), result
            while like and _identity(pool, like) != identity:
                like = pool[like].next
            if like:
                pool[like].value += pool[term].value
            else:
                pool[term].next, result = result, term
            term = following
    term, result = result, 0
    while term:
        following = pool[term].next
        if pool[term].value != 0:
            pool[term].next, result = result, term
        term = following
    return result


@inner
def _as_term(pool: Array, terms: int) -> int:
    return _wrap(pool, BRACKET, terms) if pool[terms].next else terms


@inner
def _lone_factor(pool: Array, term: int, operation: int) -> int:
    """Return a term's factor if it is the only one, has this operation and has no power; or else 0."""
    factor = pool[term].child
    node = pool[factor]
    is_lone = (
        factor and not node.next and node.operation == operation and node.value == 1 and not node.is_fitted
    )
    return factor if is_lone else 0


@inner
def _opened(pool: Array, term: int) -> int:
    """Return a term as a sum, which for a lone bracket is what the bracket holds."""
    bracket = _lone_factor(pool, term, BRACKET)
    if not bracket:
        return term
    _scale(pool, pool[bracket].child, pool[term].value)
    return pool[bracket].child


@inner
def _gather(pool: Array, like: int, factor: int, loosely: bool, positive: Array) -> bool:
    """Multiply one factor into another if they have the same base, and tell whether they do."""
    own, other = pool[like], pool[factor]
    if own.operation == other.operation == EXP:
        own.child = _add(pool, own.child, other.child)
        own.value = 1.0 if own.child else 0.0
        _rehash(pool, like)
        return True
    if own.key != other.key or (own.checksum != other.checksum and not loosely):
        return False
    # A fitted power of an input is one of its size alone.
    if own.operation == INPUT and own.is_fitted != other.is_fitted and not positive[own.input]:
        return False
    own.value, own.is_fitted = own.value + other.value, own.is_fitted | other.is_fitted
    return True


@inner
def _multiply(pool: Array, left: int, right: int, loosely: bool, positive: Array) -> int:
    """Return the product of two sums, as a sum."""
    left, right = _as_term(pool, left), _as_term(pool, right)
    pool[left].value *= pool[right].value
    factor = pool[right].child
    while factor:
        following, like = pool[factor].next, pool[left].child
        while like and not _gather(pool, like, factor, loosely, positive):
            like = pool[like].next
        if not like:
            pool[factor].next, pool[left].child = pool[left].child, factor
        factor = following
    factor, pool[left].child = pool[left].child, 0
    while factor:
        following = pool[factor].next
        if pool[factor].value != 0 or pool[factor].is_fitted:
            pool[factor].next, pool[left].child = pool[left].child, factor
        factor = following
    return _opened(pool, left)


@inner
def _takes_any_power(pool: Array, term: int, is_fitted: bool, positive: Array) -> bool:
    """Tell whether (c·u·v)^p is c^p·u^p·v^p for any p, with no more constants."""
    factor = pool[term].child
    is_lone = not pool[factor].next
    while factor:
        node = pool[factor]
        if node.operation == INPUT:
            is_positive = node.is_fitted or positive[node.input]
        else:
            is_positive = node.operation in (EXP, LOGISTIC, ABS, HINGE) or node.value % 1 != 0
            is_positive = is_positive or (is_lone and node.value == 1)
        if not is_positive:
            return False
        factor = node.next
    return pool[term].value > 0 and (is_lone or not is_fitted or not pool[term].child)


@inner
def _raise(pool: Array, terms: int, power: float, is_fitted: bool, positive: Array) -> int:
    """Return a sum to a power, as a sum."""
    term = _as_term(pool, terms)
    if (is_fitted or power % 1 != 0) and not _takes_any_power(pool, term, is_fitted, positive):
        term = _wrap(pool, BRACKET, term)
    pool[term].value **= power
    if power == 0 and not is_fitted:
        pool[term].child = 0
    factor = pool[term].child
    while factor:
        node = pool[factor]
        if node.operation == EXP:
            _scale(pool, node.child, power)
            _rehash(pool, factor)
        else:
            node.value, node.is_fitted = node.value * power, node.is_fitted | is_fitted
        factor = node.next
    return _opened(pool, term)


@inner
def _exponential(pool: Array, term: int, positive: Array) -> int:
    """Return exp of a sum, with a constant term as the coefficient, and c·log(u) as u ** c."""
    result, inside = _new(pool, SCALE, 1.0, 0), 0
    while term:
        following, value, logarithm = pool[term].next, pool[term].value, _lone_factor(pool, term, LOG)
        if not pool[term].child:
            _scale(pool, result, math.exp(value))
        elif logarithm:
            power = _raise(pool, pool[logarithm].child, value, True, positive)
            result = _multiply(pool, result, power, False, positive)
        else:
            pool[term].next, inside = inside, term
        term = following
    return _multiply(pool, result, _wrap(pool, EXP, inside), False, positive) if inside else result


@inner
def _parse(program: Array, pool: Array, stack: Array, positive: Array) -> int:
    """Return the sum that a program computes. Ties between its constants are lost."""
    pool[0].child = pool[0].next = depth = 0
    for i in range(len(program)):
        operation, argument, value = program[i].operation, program[i].argument, program[i].value
        depth -= 0 if operation <= VALUE else 2 if operation <= POWER else 1
        left, right = stack[depth], stack[depth + 1]
        if operation <= INPUT_POWER:
            result = _new(pool, SCALE, 1.0, _new(pool, INPUT, value if operation == INPUT_POWER else 1.0, 0))
            factor = pool[pool[result].child]
            factor.input, factor.is_fitted, factor.key = (
                argument,
                operation == INPUT_POWER,
                _mix(-1 - argument),
            )
        elif operation == VALUE:
            result = _new(pool, SCALE, value, 0)
        elif operation == ADD:
            result = _add(pool, left, right)
        elif operation == MULTIPLY:
            result = _multiply(pool, left, right, argument == LOOSELY, positive)
        elif operation == POWER:
            logarithm = (
                _wrap(pool, LOG, left)
                if pool[left].child or pool[left].next
                else _new(pool, SCALE, math.log(pool[left].value), 0)
            )
            result = _exponential(pool, _multiply(pool, logarithm, right, False, positive), positive)
        elif operation == SCALE:
            result = left
            _scale(pool, left, value)
        elif operation == RAISE:
            result = _raise(pool, left, value, argument != FIXED or STEPS * value % 1 > 1e-9, positive)
        elif not pool[left].child and not pool[left].next:
            result = _new(pool, SCALE, function(operation, pool[left].value), 0)
        else:
            result = _exponential(pool, left, positive) if operation == EXP else _wrap(pool, operation, left)
        stack[depth] = result or _new(pool, SCALE, 0.0, 0)
        depth += 1
    return stack[0]


@inner
def _push_sorted(pool: Array, head: int, task: int, join: int, salt: int, stack: Array, depth: int) -> int:
    """Push the tasks that emit a list in the order of its hashes, a constant term first. Return the depth."""
    # The end of the stack holds the order meanwhile.
    count, node, spare = 0, head, len(stack) // 2
    while node:
        key = _identity(pool, node)[0] if task == _TERM else _factor_key(pool[node])
        rank = _mix(key + salt) >> 24 & (1 << 38) - 1 if key or salt else -1
        place = spare + count
        while place > spare and stack[place - 1] >> 12 < rank:
            stack[place] = stack[place - 1]
            place -= 1
        stack[place] = rank << 12 | node
        count, node = count + 1, pool[node].next
    for place in range(count):
        if place < count - 1:
            stack[depth] = join
            depth += 1
        stack[depth] = (stack[spare + place] & 4095) << 8 | task
        depth += 1
    return depth


@inner
def _measure_sum(pool: Array, term: int, role: int, grammar: Grammar, form: Any) -> None:
    terms = constants = logarithms = 0
    while term:
        terms, constants = terms + (pool[term].child != 0), constants + (pool[term].child == 0)
        logarithms += _lone_factor(pool, term, LOG) != 0
        term = pool[term].next
    # A constant term can take over the scale under a logarithm beside it.
    form.count += terms + constants - constants * logarithms
    form.length += grammar.sums[role, min(terms, MAX_TERMS), constants] + terms * grammar.per_product


@inner
def _measure_factor(factor: Any, grammar: Grammar, form: Any) -> None:
    operation, power = factor.operation, factor.value
    # The scale of these can move outside them.
    form.count += factor.is_fitted - (operation in (BRACKET, ABS, HINGE))
    form.kinds |= 1 << (INPUT_SHIFT + factor.input) if operation == INPUT else 1 << operation
    if factor.is_fitted or not abs(power) <= MAX_EXPONENT:
        form.kinds |= ANY_POWER if factor.is_fitted else INVALID
        step = -1
    else:
        form.kinds |= DIVIDES * (power < 0) | (ANY_POWER if 2 * power % 1 else ROOT if power % 1 else 0)
        step = round(STEPS * (power + MAX_EXPONENT))
        if operation == INPUT and power < 0 and not grammar.divides[factor.input]:
            form.kinds |= INVALID
    is_function = operation >= EXP and operation != EXPM1
    form.length += grammar.bases[operation] + grammar.exponents[int(is_function), step]


@inner
def _emit(
    pool: Array, root: int, salt: int, grammar: Grammar, stack: Array, program: Array, form: Any
) -> None:
    """Write a sum's program. A task on the stack is a node, shifted, and what to do with it."""
    form.size = form.key = form.kinds = form.count = 0
    form.length = 0.0
    stack[0], depth = root << 8 | _SUM + FORMULA, 1
    while depth:
        depth -= 1
        index, task = stack[depth] >> 8, stack[depth] & 255
        node = pool[index]
        operation, argument, value = task, FITTED, 0.0
        if task >= _SUM:
            _measure_sum(pool, index, task - _SUM, grammar, form)
            depth = _push_sorted(pool, index, _TERM, ADD, salt, stack, depth)
            continue
        if task == _TERM:
            stack[depth] = index << 8 | (SCALE if node.child else VALUE)
            depth = _push_sorted(pool, node.child, _FACTOR, MULTIPLY, salt, stack, depth + 1)
            continue
        if task == _FACTOR:
            _measure_factor(node, grammar, form)
            is_input = node.operation == INPUT
            if not is_input if node.is_fitted else node.value != 1:
                stack[depth], depth = index << 8 | RAISE, depth + 1
            if node.operation != BRACKET:
                own = INPUT_POWER if is_input and node.is_fitted else node.operation
                stack[depth], depth = index << 8 | own, depth + 1
            if not is_input:
                role = IN_BRACKET if node.operation == BRACKET else ARGUMENT
                stack[depth], depth = node.child << 8 | _SUM + role, depth + 1
            continue
        if task <= INPUT_POWER:
            argument = node.input
        elif task == RAISE and not node.is_fitted:
            argument, form.key = FIXED, form.key + round(STEPS * node.value)
        if task in (INPUT_POWER, VALUE, SCALE, RAISE):
            value = node.value
        if form.size == len(program) or not math.isfinite(value):
            form.kinds |= INVALID
            return
        instruction = program[form.size]
        instruction.operation, instruction.argument, instruction.value = operation, argument, value
        form.size, form.key = form.size + 1, _mix(_mix(form.key) + 64 * argument + operation)
    form.length += grammar.per_constant * form.count


@inner
def normalise(
    raw: Array, salt: int, grammar: Grammar, pool: Array, stack: Array, program: Array, form: Any
) -> None:
    """Write a program's normal form to `program`, and describe it in `form`.

    Args:
        salt: Anything but 0 puts the terms and factors in another order.
        pool, stack: Room for `POOL_SIZE` nodes, and as many integers.
    """
    if len(raw) > MAX_RAW_SIZE:
        form.size, form.kinds = 0, INVALID
    else:
        _emit(pool, _parse(raw, pool, stack, grammar.positive), salt, grammar, stack, program, form)
