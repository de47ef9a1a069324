"""Libraries of small programs with their values at the points, and their regression on a residual."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from eqdisc.arrays import Array
from eqdisc.formulas.length import TYPICAL_DIGITS
from eqdisc.symbolic.builtin.grammar import Grammar
from eqdisc.symbolic.builtin.offspring import evaluate_programs
from eqdisc.symbolic.fitting.programs import ADD, CALLS, MULTIPLY, Code, constant, load, raise_to, scale

# Radians across the range of an argument. The step keeps the phase error at either end under half a radian.
_SWEEPS = np.arange(1.5, 20, 1.0)
# How far a pole or a branch point lies outside the data, in ranges of the argument.
_GAPS = np.array([0.02, 0.1, 0.4])
# With more points than this the products are in single precision, which halves their time.
_DOUBLE_POINTS = 400
_BINS = 32

# Programs that differ only in their constants.
Family = Sequence[Code]
# The input and the exponent of each factor.
Exponents = tuple[tuple[int, int], ...]


class Library:
    """Families of programs, with their values scaled to a largest size of 1."""

    def __init__(self, families: Sequence[Family], grammar: Grammar, columns: Array) -> None:
        programs = [program for family in families for program in family]
        forms, values = evaluate_programs(programs, grammar, columns)
        scales = np.abs(values).max(axis=1)
        kept = np.flatnonzero((scales > 1e-150) & (scales < 1e150))
        self._programs, self._scales = [programs[index] for index in kept], scales[kept]
        self._family = np.repeat(np.arange(len(families)), [len(family) for family in families])[kept]
        self._lengths = (forms["length"] + TYPICAL_DIGITS / 2 * forms["count"])[kept]
        self._values = _flushed(values[kept] / self._scales[:, None])
        self._squares = self._values**2

    @property
    def size(self) -> int:
        return self._values.size

    def program(self, index: int) -> Code:
        return self._programs[index] + scale(1 / self._scales[index])

    def values(self, index: int) -> Array:
        return self._values[index].astype(float)

    def ranked(self, regression: "Regression", weight: float, count: int) -> Iterator[tuple[int, float]]:
        """Yield the best of each of the `count` best families, with its least-squares coefficient.

        They are ranked by weight/2 · log(misfit) + length.
        """
        products = self._values @ regression.directions
        norms = self._squares @ regression.squares
        partial_norms = norms - np.einsum("ij,ij->i", products[:, 1:], products[:, 1:])
        # An atom that the covariates all but span would need a huge coefficient to do anything.
        usable = partial_norms > regression.rounding * norms
        coefficients = products[:, 0] / partial_norms
        remaining = np.maximum(1 - coefficients * products[:, 0], 1e-6)
        costs = np.where(usable, weight / 2 * np.log(remaining) + self._lengths, np.inf)
        for _ in range(min(count, len(costs))):
            if not costs[index := costs.argmin()] < np.inf:
                return
            costs[self._family == self._family[index]] = np.inf
            yield int(index), regression.scale * float(coefficients[index])


def _flushed(values: Array) -> Array:
    """Return values of size up to 1 without the tiny ones, whose products would be denormal, and slow."""
    if values.shape[-1] <= _DOUBLE_POINTS:
        return np.where(np.abs(values) < 1e-60, 0, values)
    return np.where(np.abs(values) < 1e-9, 0, values).astype(np.float32)


class Regression:
    """The least squares of `response` on multiplier · atom, for each atom in turn, in whitened units.

    Args:
        covariates: Orthonormal directions that are fitted alongside, shape (directions, points).
    """

    def __init__(self, multiplier: Array, response: Array, covariates: Array) -> None:
        residual: Array = response - (covariates @ response) @ covariates
        size, largest = np.sqrt(residual @ residual), np.abs(multiplier).max()
        self.multiplier, self.residual, self.scale = multiplier / largest, residual / size, size / largest
        self.directions = _flushed(self.multiplier * np.vstack([self.residual, covariates])).T
        self.squares = _flushed(self.multiplier) ** 2
        self.rounding = 1e-13 if len(response) <= _DOUBLE_POINTS else 1e-4

    @property
    def is_finite(self) -> bool:
        return bool(0 < self.scale < np.inf)


def _exponents_of_degree(divides: Sequence[bool], degree: int) -> Iterator[Exponents]:
    largest = 4 if len(divides) <= 2 else 3 if len(divides) <= 4 else 2
    for count in range(1, min(degree, len(divides)) + 1):
        splits = [sizes for sizes in product(range(1, largest + 1), repeat=count) if sum(sizes) == degree]
        for chosen, sizes in product(combinations(range(len(divides)), count), splits):
            for signs in product(*((1, -1) if divides[index] else (1,) for index in chosen)):
                yield tuple((i, size * sign) for i, size, sign in zip(chosen, sizes, signs, strict=True))


@cache
def monomials(divides: tuple[bool, ...], limit: int) -> dict[Exponents, Code]:
    """Return the products of whole powers of the inputs, by rising degree while they are within `limit`.

    Args:
        divides: For each input, whether it may have a negative power.
    """
    rows: list[Exponents] = []
    for degree in range(1, 7):
        new_rows = list(_exponents_of_degree(divides, degree))
        if degree > 2 and len(rows) + len(new_rows) > limit:
            break
        rows += new_rows
    return {row: b"".join(load(i) + raise_to(p) for i, p in row) + MULTIPLY * (len(row) - 1) for row in rows}


def functions_of(u: Code, values: Array) -> list[Family]:
    """Return each function of the grammar at a·u + b, with a and b on grids that follow the values of u."""
    ordered, sizes = np.sort(values), np.sort(np.abs(values))
    if not np.isfinite(values).all() or np.count_nonzero(np.diff(ordered)) < 3:
        return []
    low, high, largest = ordered[0], ordered[-1], sizes[-1]
    span, spread = high - low, values.std()
    rates = 1 / np.geomspace(max(sizes[len(sizes) // 20], 1e-4 * largest) / 2, 1.5 * largest, 7)
    centres = ordered[(np.linspace(0.08, 0.92, 7) * len(values)).astype(int)].tolist()

    def scaled(slopes: Array) -> list[Code]:
        return [u + scale(slope) for slope in slopes.tolist()]

    def shifted(zero: float, slope: float = 1.0) -> Code:
        return u + constant(-zero) + ADD + scale(slope)

    def each(arguments: Sequence[Code], *suffixes: Code) -> list[Family]:
        return [[argument + suffix for argument in arguments] for suffix in suffixes]

    zeros = [*(low - _GAPS * span), *(high + _GAPS * span), *(-1 / rates[1 / rates + low > 0])]
    outside = [shifted(zero, 1.0 if zero < low else -1.0) for zero in zeros]
    located = [shifted(centre, 1 / (width * spread)) for centre in centres for width in (0.15, 0.4, 1.0)]
    growth, square = np.concatenate([rates, np.array([0.7, 2, 5, 12]) / span]), raise_to(2)
    phased = [shifted(low + k * np.pi / 4 / rate, rate) for rate in _SWEEPS[::2] / span for k in range(4)]
    sin, cos, exp, log, hinge, logistic = (
        CALLS[name] for name in ("sin", "cos", "exp", "log", "hinge", "logistic")
    )
    return [
        *each([u], *map(raise_to, (0.5, -0.5, 1.5))),
        *each(scaled(np.concatenate([growth, -growth])), exp),
        *each(scaled(np.concatenate([rates, -rates])), CALLS["expm1"], CALLS["expm1"] + raise_to(-1)),
        *each(outside, log, *map(raise_to, (1, -1, -2, 0.5, -0.5))),
        *each(scaled(rates), log, CALLS["tanh"], CALLS["atan"]),
        *each(scaled(np.array([0.5, 0.8, 0.97]) / largest), CALLS["asin"]),
        *each([shifted(centre) for centre in centres], b"", square, CALLS["abs"], hinge, scale(-1) + hinge),
        *each(located, logistic, scale(-1) + logistic, square + scale(-0.5) + exp),
        *each(located, square + constant(1) + ADD + raise_to(-1)),
        *each(scaled(_SWEEPS / (max(high, 0) - min(low, 0))), sin, cos, sin + square),
        *each(phased, sin),
        # As a correction exp(c·log g), each of these is g with a fitted power.
        *each(scaled(rates), CALLS["tanh"] + log, CALLS["expm1"] + log),
        *each(scaled(_SWEEPS[:4] / 2 / largest), sin + square + log, cos + square + log),
    ]


def waves_of(u: Code, frequencies: Array) -> list[Family]:
    """Return the waves in u with these angular frequencies."""
    waves: list[Family] = []
    for frequency in frequencies.tolist():
        waves += [
            [u + scale(frequency / k) + CALLS[name] + raise_to(k)] for name in ("sin", "cos") for k in (1, 2)
        ]
        waves.append([u + scale(frequency) + constant(k * np.pi / 6) + ADD + CALLS["sin"] for k in range(6)])
    return waves


def differences(inputs: Array) -> list[Family]:
    """Return x − c·y and x + c·y for each pair of inputs, with c such that they vary about as much."""
    spreads = inputs.std(axis=1)
    return [
        [
            load(i) + load(j) + scale(ratio * spreads[i] / spreads[j]) + ADD
            for ratio in (1, -1, 0.4, -0.4, 2.5, -2.5)
        ]
        for i, j in combinations(range(len(inputs)), 2)
    ]


class InnerVariables:
    """Arguments such as x, x − c·y, x/y or xyz, of which a residual may be some function."""

    def __init__(self, grammar: Grammar, columns: Array, limit: int) -> None:
        divides = tuple(grammar.divides.tolist())
        # A function of u is also one of 1/u and of u².
        programs = [
            program
            for row, program in monomials(divides, 2 * limit).items()
            if np.gcd.reduce([p for _, p in row]) == 1
            and (row[0][1] > 0 or not all(divides[i] for i, _ in row))
        ]
        programs += [program for family in differences(columns[: len(divides)]) for program in family]
        values = evaluate_programs(programs, grammar, columns)[1]
        kept = np.flatnonzero(np.isfinite(values).all(axis=1))
        self._programs, self._values = [programs[index] for index in kept], values[kept]
        points = columns.shape[1]
        bins = min(_BINS, max(points // 4, 1))
        order = self._values.argsort(axis=1, kind="stable")
        # Shape (points in a bin, candidates, bins), so that the sum is over the first axis.
        self._bins = order[:, : points // bins * bins].reshape(len(order), bins, -1).transpose(2, 0, 1).copy()

    def best(self, regression: Regression) -> tuple[Code, Array]:
        """Return the one whose means in bins explain the most of the residual, and its values."""
        multiplier = regression.multiplier
        sums = (multiplier * regression.residual).take(self._bins).sum(axis=0)
        index = (sums**2 / ((multiplier**2).take(self._bins).sum(axis=0) + 1e-300)).sum(axis=1).argmax()
        return self._programs[index], self._values[index]
