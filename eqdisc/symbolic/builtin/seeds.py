"""Starting forms that single edits reach badly, because their parts explain little alone."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.atoms import Library, Regression, monomials
from eqdisc.symbolic.builtin.exponents import roundings
from eqdisc.symbolic.builtin.offspring import evaluate_programs
from eqdisc.symbolic.builtin.problem import SearchProblem
from eqdisc.symbolic.engine import orthonormal_basis
from eqdisc.symbolic.fitting.compiled import LeastSquaresData
from eqdisc.symbolic.fitting.programs import (
    ADD,
    CALLS,
    MULTIPLY,
    Code,
    constant,
    fitted_power,
    load,
    raise_to,
    scale,
)

_MAX_TERMS = 4
# The nats of length that are worth dividing the misfit by e², in the choice of a seed's terms.
_WEIGHT = 60.0
_NEARLY_WHOLE = 0.1
# A ratio starts from at most so many monomials above and below, and is offered once so few are left in all.
_RATIO_MONOMIALS, _RATIO_TERMS = 36, 8
# Relative to a unit diagonal. It settles which of several exact relations a ratio starts from.
_RIDGE = 1e-11
# Rates of each sign, from which a fit reaches any other.
_RATES = 16


def power_laws(problem: SearchProblem) -> list[Code]:
    """Return a constant, and the power law nearest to the sizes of the values: rounded, and as it is."""
    factor, exponents = problem.power_law
    law = constant(factor) + b"".join(fitted_power(i, p) + MULTIPLY for i, p in enumerate(exponents))
    return [constant(1.0), next(roundings(law, problem.grammar.positive)), law]


def _sum(terms: list[Code]) -> Code:
    return reduce(lambda total, term: total + term + ADD, terms)


def _row_weights(problem: SearchProblem, data: LeastSquaresData) -> Array:
    return data.weights / np.hypot(problem.values, data.knee) if data.knee else data.weights


def _inverses(u: Array) -> Iterator[tuple[Array, Array, Code]]:
    """Yield s = g⁻¹(u), du/ds and g, for each outer function g that can give these values."""
    size, sign = np.abs(u), float(np.sign(np.median(u)))
    yield u, np.ones_like(u), b""
    yield 1 / u, u**2, raise_to(-1)
    if np.mean(sign * u > 0) > 0.9:
        for power in 0.5, -0.5, 2, -2:
            yield size ** (1 / power), size ** (1 - 1 / power), raise_to(power) + scale(sign)
        yield np.log(size), size, CALLS["exp"] + scale(sign)
    height, spread = 1.02 * size.max(), u.std()
    yield np.arctanh(u / height), 1 - (u / height) ** 2, CALLS["tanh"] + scale(height)
    for rate in 1 / spread, -1 / spread:
        growth = np.exp(rate * (u - u.mean()))
        yield growth, 1 / growth, CALLS["log"] + scale(1 / rate) + constant(u.mean()) + ADD


def outer_functions(problem: SearchProblem, data: LeastSquaresData, library: Library) -> Iterator[Code]:
    """Yield m·g(sum of a few atoms), by regressing g⁻¹(y/m) with the weights of the delta method.

    The monomial m is 1, or holds the power law's exponents that are all but whole.
    """
    exponents = problem.power_law[1]
    whole = [(i, round(p)) for i, p in enumerate(exponents) if abs(p - round(p)) < _NEARLY_WHOLE and round(p)]
    factors = [
        constant(1.0) + b"".join(load(i) + raise_to(p) + MULTIPLY for i, p in chosen)
        for chosen in ([], whole)
    ]
    factors = list(dict.fromkeys(factors))
    for factor, size in zip(
        factors, evaluate_programs(factors, problem.grammar, problem.columns)[1], strict=True
    ):
        for inverse, slope, function in _inverses(problem.values / size):
            weights = np.abs(_row_weights(problem, data) * size * slope)
            usable = np.isfinite(weights * inverse)
            weights, response = np.where(usable, weights, 0), np.where(usable, weights * inverse, 0)
            for terms in _sparse_sums(problem, library, weights, response):
                yield _sum(terms) + function + factor + MULTIPLY


def _sparse_sums(
    problem: SearchProblem, library: Library, weights: Array, response: Array
) -> Iterator[list[Code]]:
    """Yield ever longer sums of atoms, by matching pursuit in which each earlier choice is made again."""

    def best_beside(others: list[tuple[Code, Array]]) -> list[tuple[Code, Array]]:
        covariates = np.reshape([column for _, column in others], (-1, len(weights)))
        regression = Regression(weights, response, orthonormal_basis(covariates))
        ranked = library.ranked(regression, _WEIGHT, 1) if regression.is_finite else ()
        return [(library.program(index), weights * library.values(index)) for index, _ in ranked]

    chosen: list[tuple[Code, Array]] = []
    while len(chosen) < _MAX_TERMS and (new := best_beside(chosen)):
        chosen += new
        for _ in range(len(chosen) - 1):
            chosen = [*chosen[1:], *(best_beside(chosen[1:]) or chosen[:1])]
        programs, columns = zip(*chosen, strict=True)
        coefficients = np.linalg.lstsq(np.transpose(columns), response, rcond=None)[0]
        yield [
            program + scale(coefficient) for program, coefficient in zip(programs, coefficients, strict=True)
        ]


def exponential_sums(problem: SearchProblem, data: LeastSquaresData) -> Iterator[Code]:
    """Yield x^p·(a·exp(b·x) + c·exp(d·x)) for one input, with the best rates on a grid.

    Two such terms may all but cancel, and then neither is any good alone.
    """
    if len(problem.target.inputs) > 1:
        return
    x, weights = problem.columns[0], _row_weights(problem, data)
    rates = np.outer([-1, 1], np.geomspace(0.1, 30, _RATES)).ravel() / np.ptp(x)
    for power in (0, 1, -1) if x.all() else (0, 1):
        atoms = weights * x**power * np.exp(np.outer(rates, x))
        sizes, response = np.linalg.norm(atoms, axis=1), weights * problem.values
        atoms /= sizes[:, None]
        overlap, fit = atoms @ atoms.T, atoms @ response
        coefficients = (fit[:, None] - overlap * fit) / (1 + _RIDGE - overlap**2)
        explained = np.triu(coefficients * fit[:, None] + coefficients.T * fit, 1)
        i, j = np.unravel_index(np.nan_to_num(explained, posinf=0).argmax(), explained.shape)
        first, second = (load(0) + scale(rates[k]) + CALLS["exp"] for k in (i, j))
        a, c = coefficients[i, j] / sizes[i], coefficients[j, i] / sizes[j]
        factor = load(0) + raise_to(power) + MULTIPLY if power else b""
        yield _sum([first + scale(a), second + scale(c)]) + factor
        yield first + load(0) + scale(rates[j] - rates[i]) + CALLS["expm1"] + MULTIPLY + scale(c) + factor


def ratios(problem: SearchProblem, data: LeastSquaresData) -> Iterator[Code]:
    """Yield sparse ratios P/Q of polynomials, from the linear equation P − y·Q = 0."""
    table = monomials((False,) * len(problem.target.inputs), 4 * _RATIO_MONOMIALS)
    for degree in 2, 3, 4:
        programs = [constant(1.0), *(code for row, code in table.items() if sum(p for _, p in row) <= degree)]
        if len(programs) <= min(_RATIO_MONOMIALS, len(problem.values) / 3):
            values = evaluate_programs(programs, problem.grammar, problem.columns)[1]
            for kept, coefficients in _eliminations(values, problem.values, _row_weights(problem, data)):
                terms = [
                    (i < len(programs), programs[i % len(programs)] + scale(c))
                    for i, c in zip(kept, coefficients, strict=True)
                ]
                above, below = (
                    [term for is_above, term in terms if is_above == side] for side in (True, False)
                )
                if above and below and len(terms) <= _RATIO_TERMS:
                    yield _sum(above) + _sum(below) + raise_to(-1) + MULTIPLY


def _eliminations(monomials: Array, y: Array, weights: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the terms of P and then Q that are left, and their coefficients, as the least needed is dropped.

    Each row is weighed by 1/Q as last found, which makes P − y·Q the error in y (Sanathanan and Koerner
    1963), and Q is held to a mean of 1 relative to that.
    """
    design, below = np.vstack([monomials, -y * monomials]), np.vstack([0 * monomials, monomials])
    kept, divisor = np.arange(len(design)), np.sqrt((monomials**2).mean(axis=0))
    while len(kept) > 2:
        whitened = design[kept] * (weights / divisor)
        sizes = np.linalg.norm(whitened, axis=1)
        gram = whitened @ whitened.T / np.outer(sizes, sizes)
        if not np.isfinite(gram).all():
            return
        inverse = np.linalg.inv(gram + _RIDGE * np.eye(len(kept)))
        solution = inverse @ (below[kept] @ (1 / divisor) / sizes)
        yield kept, solution / sizes
        new = np.abs((solution / sizes) @ below[kept])
        # Half a step, which keeps a spurious zero of Q from taking over the weights.
        divisor = np.sqrt(divisor * (new / np.median(new) + 1e-3 * divisor))
        kept = np.delete(kept, np.argmin(solution**2 / inverse.diagonal()))
