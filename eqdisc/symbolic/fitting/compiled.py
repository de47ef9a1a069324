"""The compiled fitter: values, Jacobians and Levenberg–Marquardt for formulas as postfix programs."""

import math
from typing import Any, NamedTuple

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.length import SLIGHTNESS
from eqdisc.symbolic.fitting.elementary import (
    allocating,
    cos,
    exp,
    expm1,
    inlined,
    inner,
    jit,
    log,
    logistic,
    sin,
    tanh,
)

# INPUT and INPUT_POWER, which is |input| ** value, name the input in their argument. VALUE, SCALE and RAISE
# say there whether their value is FITTED or FIXED, or with TIED + i that it is instruction i's.
INSTRUCTION = np.dtype([("operation", "<i4"), ("argument", "<i4"), ("value", "<f8")])
INPUT, INPUT_POWER, VALUE, ADD, MULTIPLY, POWER, SCALE, RAISE = range(8)
EXP, EXPM1, LOG, SIN, COS, TANH, LOGISTIC, ASIN, ATAN, ABS, HINGE = range(8, 19)
FITTED, FIXED, TIED = range(3)
# An instruction's place in its program: where its operands' code starts, its parent, and the instruction that
# holds its fitted value, or −1. It `varies` with some constant, and is `linear` in one.
LINK = np.dtype([(name, "<i8") for name in ("first", "parent", "holder", "varies", "linear", "reached")])
# A fit's mean squared residual; its Occam factor ½ log det(I + WHW), for the constants' sizes W and their
# information H; how many of its divisors change sign among the rows; and the instructions that it ran.
OUTCOME = np.dtype([(name, "<f8") for name in ("misfit", "occam", "poles", "work")])

# Relative to a unit diagonal. Directions with less curvature are rounding error, or change nothing.
_RIDGE = 1e-13
# A step that removes less than this share of the misfit is slow.
_SLOW = 0.1


class LeastSquaresData(NamedTuple):
    """What programs are fitted to. A row's residual is weight · (T(formula) − response).

    Attributes:
        columns: The inputs, and then the logarithms of their sizes; shape (2 · inputs, rows).
        response: T(y).
        knee: s in T(y) = asinh(y / s), which is a logarithm for |y| ≫ s. With 0, T(y) = y.
        free: Orthonormal directions that are taken out of the residual, shape (directions, rows).
        sample_size: How many independent measurements the rows are worth.
        floor: A misfit that is as good as 0.
        noisy: The weights give the noise only up to a factor, which the misfit then estimates.
    """

    columns: Array
    response: Array
    weights: Array
    knee: float
    free: Array
    sample_size: float
    floor: float
    noisy: bool


class Workspace(NamedTuple):
    """For each instruction: its links, its result in each row, its adjoint, and its value's derivative."""

    links: Array
    tape: Array
    adjoints: Array
    jacobian: Array


@allocating
def workspace(size: int, rows: int) -> Workspace:
    return Workspace(
        np.empty(size, LINK), np.empty((size, rows)), np.empty((size, rows)), np.empty((size, rows))
    )


@inner
def link(program: Array, links: Array) -> None:
    """Fill in `links`. An operand is the instruction before, and for two the one before that one's first."""
    for i in range(len(program)):
        operation, argument, own = program[i].operation, program[i].argument, links[i]
        own.first, own.parent, own.holder, own.varies, own.linear, own.reached = i, -1, -1, 0, 0, 0
        operand = i - 1
        for _ in range(0 if operation <= VALUE else 2 if operation <= POWER else 1):
            below = links[operand]
            below.parent, own.first, own.varies = i, below.first, own.varies | below.varies
            if operation in (ADD, MULTIPLY, SCALE):
                own.linear |= below.linear
            operand = below.first - 1
        has_value = operation in (VALUE, SCALE, RAISE)
        if operation == INPUT_POWER or (has_value and argument != FIXED):
            own.holder, own.varies = argument - TIED if has_value and argument >= TIED else i, 1
            own.linear |= own.holder == i and (operation in (VALUE, SCALE))


@jit
def links_of(program: Array) -> Array:
    links = np.empty(len(program), LINK)
    link(program, links)
    return links


@allocating
def _fitted_values(program: Array, links: Array) -> tuple[Array, Array]:
    """Return the instructions that hold the constants, and mark some in which it is jointly linear."""
    size, count = len(program), 0
    links[size - 1].reached = 1
    for i in range(size - 1, -1, -1):
        operation, own = program[i].operation, links[i]
        count += own.holder == i
        if own.reached and own.linear and own.holder != i:
            left = links[links[i - 1].first - 1 if operation != SCALE else i - 1]
            links[i - 1].reached = operation == ADD or not left.linear
            left.reached = 1
    for i in range(size):
        if 0 <= links[i].holder < i:
            links[links[i].holder].linear = 0
    fitted, linear = np.empty(count, np.int64), np.empty(count, np.bool_)
    for i in range(size - 1, -1, -1):
        if links[i].holder == i:
            count -= 1
            fitted[count], linear[count] = i, links[i].reached & links[i].linear
    return fitted, linear


@inner
def _raise(tape: Array, i: int, exponent: float) -> None:
    """Put tape[i − 1] ** exponent in tape[i], by a root and products where they do."""
    rows = tape.shape[1]
    if 2 * exponent % 1 != 0 or not abs(exponent) < 64:
        for r in range(rows):
            tape[i, r] = exp(exponent * log(tape[i - 1, r]))
        return
    if exponent % 1 == 0:
        for r in range(rows):
            tape[i, r] = 1.0
    else:
        for r in range(rows):
            tape[i, r] = math.sqrt(tape[i - 1, r])
    for _ in range(int(abs(exponent))):
        for r in range(rows):
            tape[i, r] *= tape[i - 1, r]
    if exponent < 0:
        for r in range(rows):
            tape[i, r] = 1 / tape[i, r]


@inlined
def function(operation: int, x: float) -> float:
    if operation == EXP:
        return exp(x)
    if operation == EXPM1:
        return expm1(x)
    if operation == LOG:
        return log(x)
    if operation == SIN:
        return sin(x)
    if operation == COS:
        return cos(x)
    if operation == TANH:
        return tanh(x)
    if operation == LOGISTIC:
        return logistic(x)
    if operation == ASIN:
        return math.asin(x)
    if operation == ATAN:
        return math.atan(x)
    return abs(x) if operation == ABS else (0.0 if x < 0 else x)


@inlined
def _derivative(operation: int, x: float, f: float) -> float:
    if operation == EXP:
        return f
    if operation == EXPM1:
        return f + 1
    if operation == LOG:
        return 1 / x
    if operation == SIN:
        return cos(x)
    if operation == COS:
        return -sin(x)
    if operation == TANH:
        return 1 - f * f
    if operation == LOGISTIC:
        return f * (1 - f)
    if operation == ASIN:
        return 1 / math.sqrt(1 - x * x)
    if operation == ATAN:
        return 1 / (1 + x * x)
    return 1.0 if x > 0 else (-1.0 if x < 0 and operation == ABS else 0.0)


@inlined
def _pass(operation: int, i: int, tape: Array, adjoints: Array, is_forward: bool) -> None:
    """Apply a function to the rows, or pass their adjoints through it."""
    if is_forward:
        for r in range(tape.shape[1]):
            tape[i, r] = function(operation, tape[i - 1, r])
    else:
        for r in range(tape.shape[1]):
            adjoints[i - 1, r] = adjoints[i, r] * _derivative(operation, tape[i - 1, r], tape[i, r])


@inner
def _call(operation: int, i: int, tape: Array, adjoints: Array, is_forward: bool) -> None:
    """A loop is vectorised only if its function is known when it is compiled."""
    if operation == EXP:
        _pass(EXP, i, tape, adjoints, is_forward)
    elif operation == EXPM1:
        _pass(EXPM1, i, tape, adjoints, is_forward)
    elif operation == LOG:
        _pass(LOG, i, tape, adjoints, is_forward)
    elif operation == SIN:
        _pass(SIN, i, tape, adjoints, is_forward)
    elif operation == COS:
        _pass(COS, i, tape, adjoints, is_forward)
    elif operation == TANH:
        _pass(TANH, i, tape, adjoints, is_forward)
    elif operation == LOGISTIC:
        _pass(LOGISTIC, i, tape, adjoints, is_forward)
    else:
        _pass(operation, i, tape, adjoints, is_forward)


@inner
def forward(program: Array, links: Array, columns: Array, tape: Array, fresh: bool) -> None:
    """Put each instruction's result in `tape`. Unless `fresh`, those without constants are there already."""
    rows = tape.shape[1]
    for i in range(len(program)):
        if not (fresh or links[i].varies):
            continue
        operation, argument, holder = program[i].operation, program[i].argument, links[i].holder
        value, left = program[i if holder < 0 else holder].value, links[max(i - 1, 0)].first - 1
        if operation == INPUT:
            for r in range(rows):
                tape[i, r] = columns[argument, r]
        elif operation == INPUT_POWER:
            for r in range(rows):
                tape[i, r] = exp(value * columns[len(columns) // 2 + argument, r])
        elif operation == VALUE:
            for r in range(rows):
                tape[i, r] = value
        elif operation == ADD:
            for r in range(rows):
                tape[i, r] = tape[left, r] + tape[i - 1, r]
        elif operation == MULTIPLY:
            for r in range(rows):
                tape[i, r] = tape[left, r] * tape[i - 1, r]
        elif operation == POWER:
            for r in range(rows):
                tape[i, r] = tape[left, r] ** tape[i - 1, r]
        elif operation == SCALE:
            for r in range(rows):
                tape[i, r] = value * tape[i - 1, r]
        elif operation == RAISE:
            _raise(tape, i, value)
        else:
            _call(operation, i, tape, tape, True)


@inner
def _backward(program: Array, columns: Array, work: Workspace) -> None:
    """Pass the last instruction's adjoint down to each one that varies, and fill in the Jacobian."""
    links, tape, adjoints, jacobian = work
    rows = tape.shape[1]
    for i in range(len(program)):
        for r in range(rows if links[i].holder == i else 0):
            jacobian[i, r] = 0.0
    for i in range(len(program) - 1, -1, -1):
        operation, holder = program[i].operation, links[i].holder
        if not links[i].varies or operation == INPUT:
            continue
        value, left = program[i if holder < 0 else holder].value, links[max(i - 1, 0)].first - 1
        fitted_rows = rows if holder >= 0 else 0
        passed_rows = rows if operation > VALUE and links[i - 1].varies else 0
        if operation == INPUT_POWER:
            logarithm = len(columns) // 2 + program[i].argument
            for r in range(rows):
                jacobian[i, r] = adjoints[i, r] * tape[i, r] * columns[logarithm, r]
        elif operation == VALUE:
            for r in range(fitted_rows):
                jacobian[holder, r] += adjoints[i, r]
        elif operation == SCALE:
            for r in range(fitted_rows):
                jacobian[holder, r] += adjoints[i, r] * tape[i - 1, r]
            for r in range(passed_rows):
                adjoints[i - 1, r] = adjoints[i, r] * value
        elif operation == ADD:
            for operand in (left, i - 1):
                for r in range(rows):
                    adjoints[operand, r] = adjoints[i, r]
        elif operation == MULTIPLY:
            for operand, other in ((left, i - 1), (i - 1, left)):
                for r in range(rows if links[operand].varies else 0):
                    adjoints[operand, r] = adjoints[i, r] * tape[other, r]
        # A base of exactly 0, as in (a·x)^b at x = 0, stays 0 whatever the constants do.
        elif operation == POWER:
            for r in range(rows):
                base, change = tape[left, r], adjoints[i, r] * tape[i, r]
                adjoints[left, r] = change * tape[i - 1, r] / base if base != 0 else 0.0
                adjoints[i - 1, r] = change * math.log(base) if base != 0 else 0.0
        elif operation == RAISE:
            for r in range(fitted_rows):
                slope = tape[i, r] * log(tape[i - 1, r])
                jacobian[holder, r] += adjoints[i, r] * slope if tape[i - 1, r] != 0 else 0.0
            for r in range(passed_rows):
                slope = value * tape[i, r] / tape[i - 1, r]
                adjoints[i - 1, r] = adjoints[i, r] * slope if tape[i - 1, r] != 0 else 0.0
        else:
            _call(operation, i, tape, adjoints, False)


@inner
def _dot(a: Array, i: int, b: Array, j: int) -> float:
    total = 0.0
    for r in range(a.shape[1]):
        total += a[i, r] * b[j, r]
    return total


@inner
def _project(vectors: Array, i: int, free: Array) -> None:
    for j in range(len(free)):
        along = _dot(vectors, i, free, j)
        for r in range(vectors.shape[1]):
            vectors[i, r] -= along * free[j, r]


@inner
def _residual(data: LeastSquaresData, tape: Array, root: int, adjoints: Array, residual: Array) -> float:
    """Put the residual in `residual[0]` and its derivative in the root's adjoint, and return the misfit."""
    response, weights, knee, rows = data.response, data.weights, data.knee, tape.shape[1]
    if knee == 0:
        for r in range(rows):
            residual[0, r] = weights[r] * (tape[root, r] - response[r])
            adjoints[root, r] = weights[r]
    else:
        for r in range(rows):
            size = math.sqrt(tape[root, r] ** 2 + knee**2)
            residual[0, r] = (abs(tape[root, r]) + size) / knee
            adjoints[root, r] = weights[r] / size
        for r in range(rows):
            residual[0, r] = weights[r] * (math.copysign(log(residual[0, r]), tape[root, r]) - response[r])
    _project(residual, 0, data.free)
    return _dot(residual, 0, residual, 0) / rows


@inner
def _cholesky(matrix: Array, count: int) -> None:
    for i in range(count):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = math.sqrt(max(total, _RIDGE)) if i == j else total / matrix[j, j]


@inner
def _newton(normal: Array, count: int, damping: Array, factor: Array, step: Array) -> float:
    """Put −(H + damping · diag H)⁻¹ g in `step`, and return the fall in misfit that it promises.

    `normal` has H's lower triangle, then a row with g, and one with 1 / √diag H.
    """
    for i in range(count):
        for j in range(i):
            factor[i, j] = normal[i, j] * normal[count + 1, i] * normal[count + 1, j]
        factor[i, i] = 1 + _RIDGE + damping[i]
    _cholesky(factor, count)
    gain = 0.0
    for i in range(count):
        total = -normal[count, i] * normal[count + 1, i]
        for k in range(i):
            total -= factor[i, k] * step[k]
        step[i] = total / factor[i, i]
        gain += step[i] ** 2
    for i in range(count - 1, -1, -1):
        for k in range(i + 1, count):
            step[i] -= factor[k, i] * step[k]
        step[i] /= factor[i, i]
    for i in range(count):
        step[i] *= normal[count + 1, i]
    return gain


@inner
def _normal_equations(jacobian: Array, residual: Array, fitted: Array, free: Array, normal: Array) -> bool:
    """Fill `normal` as `_newton` takes it, and tell whether it is finite."""
    count, rows, total = len(fitted), jacobian.shape[1], 0.0
    for i in range(count):
        if len(free):
            whole = _dot(jacobian, fitted[i], jacobian, fitted[i])
            _project(jacobian, fitted[i], free)
            if _dot(jacobian, fitted[i], jacobian, fitted[i]) < _RIDGE * whole:
                for r in range(rows):
                    jacobian[fitted[i], r] = 0.0
        for j in range(i + 1):
            normal[i, j] = _dot(jacobian, fitted[i], jacobian, fitted[j]) / rows
        normal[count, i] = _dot(jacobian, fitted[i], residual, 0) / rows
        normal[count + 1, i] = 1 / math.sqrt(normal[i, i]) if normal[i, i] > 1e-290 else 0.0
        total += normal[i, i]
    return math.isfinite(total)


@inner
def _poles(program: Array, tape: Array) -> int:
    """Count the divisors that change sign among the rows, apart from bare inputs."""
    count = 0
    for i in range(len(program)):
        if program[i].operation == RAISE and program[i].value < 0 and program[i - 1].operation != INPUT:
            negative = 0
            for r in range(tape.shape[1]):
                negative += tape[i - 1, r] < 0
            count += 0 < negative < tape.shape[1]
    return count


@inner
def _occam(
    program: Array, fitted: Array, linear: Array, normal: Array, information: float, factor: Array
) -> float:
    """Return what `occam_factor` does, near enough for constants of order one. `normal` is overwritten."""
    count, largest = len(fitted), 1.0
    for i in range(count):
        value, is_exponent = program[fitted[i]].value, program[fitted[i]].operation in (RAISE, INPUT_POWER)
        normal[-1, i] = (1 + value**2 / 2) / 2 if is_exponent else value
        for j in range(i + 1):
            factor[i, j] = information * normal[i, j] * normal[-1, i] * normal[-1, j]
        factor[i, i] = factor[i, i] * (1 + _RIDGE) + 1
        normal[-2, i] = math.inf if is_exponent else factor[i, i]
        largest = max(largest, factor[i, i] if linear[i] else 1.0)
    _cholesky(factor, count)
    occam = 0.0
    for i in range(count):
        occam += math.log(max(factor[i, i], 1.0)) + SLIGHTNESS / 2 * math.log(
            max(largest / normal[-2, i], 1.0)
        )
    return occam


@allocating
def minimise(
    program: Array, data: LeastSquaresData, patience: int, tolerance: float, work: Workspace, outcome: Any
) -> None:
    """Fit a program's constants in place by Levenberg–Marquardt.

    It ends when a full step would gain under `tolerance` nats, or after `patience` slow or failed steps. The
    linear constants are solved alone at the start and after a failed step, which is variable projection.
    """
    link(program, work.links)
    fitted, linear = _fitted_values(program, work.links)
    count, root, linear_count = len(fitted), len(program) - 1, 0
    normal, trial_normal = np.empty((count + 2, count)), np.empty((count + 2, count))
    factor, residual = np.empty((count, count)), np.empty((1, len(data.response)))
    step, damping, best = np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        linear_count += linear[i]
        best[i] = program[fitted[i]].value
    # Under a logarithm an overall factor is linear in its own logarithm.
    geometric = data.knee > 0 and linear_count == 1
    misfit, strength, evaluations, may_project = math.inf, 1e-4, 0, linear_count > 0
    while patience > 0:
        forward(program, work.links, data.columns, work.tape, evaluations == 0)
        trial_misfit = _residual(data, work.tape, root, work.adjoints, residual)
        evaluations += 1
        usable = math.isfinite(trial_misfit) and (trial_misfit < misfit or may_project)
        if usable:
            _backward(program, data.columns, work)
            usable = _normal_equations(work.jacobian, residual, fitted, data.free, trial_normal)
        improved, projecting = usable and trial_misfit < misfit, False
        patience -= not (improved and trial_misfit < (1 - _SLOW) * misfit)
        if usable and may_project and (evaluations == 1 or not improved):
            for i in range(count):
                damping[i] = 0.0 if linear[i] else 1e30
            gain = _newton(trial_normal, count, damping, factor, step)
            projecting = gain > _SLOW * trial_misfit if improved else trial_misfit - gain < misfit
        if improved:
            misfit, strength, outcome.poles = trial_misfit, strength / 8, _poles(program, work.tape)
            normal, trial_normal = trial_normal, normal
            for i in range(count):
                best[i] = program[fitted[i]].value
        elif not math.isfinite(misfit):
            break
        elif not projecting:
            strength = max(20 * strength, 1e-6)
        if not projecting:
            for i in range(count):
                damping[i] = 0.0
            nat = 2 * (misfit + data.floor if data.noisy else 1.0) / data.sample_size
            if improved and _newton(normal, count, damping, factor, step) < tolerance * nat:
                break
            for i in range(count):
                damping[i] = 0.0 if linear[i] and data.knee == 0 else strength
                program[fitted[i]].value = best[i]
            _newton(normal, count, damping, factor, step)
        for i in range(count):
            constant = program[fitted[i]]
            if geometric and linear[i] and constant.value != 0:
                constant.value *= math.exp(step[i] / constant.value)
            else:
                constant.value += step[i]
        may_project = linear_count > 0 and not projecting
    for i in range(count):
        program[fitted[i]].value = best[i]
    outcome.misfit, outcome.work = misfit, evaluations * len(program)
    if math.isfinite(misfit):
        information = data.sample_size / (misfit + data.floor if data.noisy else 1.0)
        outcome.occam = _occam(program, fitted, linear, normal, information, factor)


@jit
def fit_starts(
    starts: Array, data: LeastSquaresData, patience: int, tolerance: float, outcomes: Array
) -> None:
    """Fit each row of `starts`, which is a program, in place."""
    work = workspace(starts.shape[1], len(data.response))
    for index in range(len(starts)):
        minimise(starts[index], data, patience, tolerance, work, outcomes[index])


@jit
def trace(program: Array, data: LeastSquaresData) -> tuple[Workspace, Array]:
    """Return every instruction's result and adjoint, with the residual as the output, and that residual.

    The Jacobian has rows only where an instruction holds a constant. They still have the free directions.
    """
    size, rows = len(program), len(data.response)
    work, residual = workspace(size, rows), np.empty((1, rows))
    link(program, work.links)
    for i in range(size):
        work.links[i].varies = 1
    forward(program, work.links, data.columns, work.tape, True)
    _residual(data, work.tape, size - 1, work.adjoints, residual)
    _backward(program, data.columns, work)
    return work, residual
