"""Edits of a form that its derivatives pick out of thousands.

To first order, putting c·atom at some node changes the residual by c·atom·∂residual/∂node, the node's
adjoint. So one matrix product ranks a whole library of atoms for any node, with all constants free to adjust.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from random import Random

import numpy as np

from eqdisc.arrays import Array
from eqdisc.periodogram import peak_frequencies
from eqdisc.symbolic.builtin.atoms import (
    Family,
    InnerVariables,
    Library,
    Regression,
    differences,
    functions_of,
    monomials,
    waves_of,
)
from eqdisc.symbolic.builtin.exponents import relaxed
from eqdisc.symbolic.builtin.grammar import Grammar
from eqdisc.symbolic.engine import orthonormal_basis
from eqdisc.symbolic.fitting import compiled
from eqdisc.symbolic.fitting.compiled import LeastSquaresData
from eqdisc.symbolic.fitting.programs import (
    ADD,
    CALLS,
    MULTIPLY,
    Code,
    as_array,
    constant,
    load,
    raise_to,
    scale,
)

# The operation above the root.
_NOTHING = -1
_MONOMIALS, _INNER_VARIABLES = 900, 400
# How many atoms of each library are tried at a node.
_TRIED = 4
# The chance that the inner variable is a part of the form itself.
_OWN_ARGUMENT = 0.3
# The libraries of so many inner variables are kept.
_KEPT = 20
# Making a library takes as long as so many products with it.
_MAKING = 40


class TracedForm:
    """A form's residual, and how it changes with each node.

    The tangent holds for a small change. Replacing a factor is a large one, and under a logarithm its effect
    follows the secant instead: the plain residual, weighed by the sizes of both the form and the target.

    Attributes:
        sums, terms, factors: The nodes that are whole sums; terms with inputs; and factors or their bases.
        calls: The nodes that are functions.
    """

    def __init__(self, code: Code, data: LeastSquaresData) -> None:
        self._code, self._free, program = code, data.free, as_array(code)
        (links, self.values, self.adjoints, jacobian), residual = compiled.trace(program, data)
        self._holders = np.flatnonzero(links["holder"] >= 0)
        self.jacobian, self.firsts, self.parents = jacobian[self._holders], links["first"], links["parent"]
        own, above = program["operation"], np.append(program["operation"], _NOTHING)[self.parents]
        in_product = (above == compiled.MULTIPLY) | (above == compiled.SCALE)
        # The root, its terms and their factors.
        self.is_top = np.ones(len(own), dtype=bool)
        for node in range(len(own) - 2, -1, -1):
            parent = self.parents[node]
            is_sibling = own[parent] == compiled.ADD and above[parent] in (compiled.ADD, _NOTHING)
            self.is_top[node] = self.is_top[parent] and (
                is_sibling or in_product[node] or own[parent] == compiled.RAISE
            )
        is_sum = np.isin(own, (compiled.ADD, compiled.SCALE, compiled.VALUE)) & (above != compiled.ADD)
        is_factor, is_base = (
            in_product & (own != compiled.MULTIPLY),
            (above == compiled.RAISE) & (own != compiled.INPUT),
        )
        self.calls = np.flatnonzero(own >= compiled.EXP)
        self.sums, self.terms = np.flatnonzero(is_sum), np.flatnonzero(own == compiled.SCALE)
        self.factors = np.flatnonzero(is_factor | is_base | (own == compiled.VALUE))
        self.response = self.secant_response = -residual[0]
        self.secant: Array | float = 1.0
        if data.knee:
            predicted, observed = self.values[-1], data.knee * np.sinh(data.response)
            own_size = np.hypot(predicted, data.knee)
            self.secant = own_size / np.hypot(own_size, observed)
            self.secant_response = self.secant * self.adjoints[-1] * (observed - predicted)
        self.tangents = self.basis(self.jacobian)

    def basis(self, functions: Array) -> Array:
        return orthonormal_basis(np.vstack([self._free, functions]))

    def subtree(self, node: int) -> Code:
        width = compiled.INSTRUCTION.itemsize
        return self._code[width * self.firsts[node] : width * (node + 1)]

    def replacing(self, node: int, new: Code) -> Code:
        width = compiled.INSTRUCTION.itemsize
        return self._code[: width * self.firsts[node]] + new + self._code[width * (node + 1) :]

    def following(self, node: int, suffix: Code) -> Code:
        return self.replacing(node, self.subtree(node) + suffix)

    def replacement(self, node: int, multiplier: Array) -> Regression:
        """Return the regression for an atom that, times `multiplier`, takes the place of a node."""
        effect = self.adjoints[node] * self.values[node]
        # The constants in the node go with it, and those that only scale it are now the atom's to set.
        sizes = np.sqrt((self.jacobian**2).sum(axis=1) * (effect @ effect))
        outside = (self._holders < self.firsts[node]) | (self._holders > node)
        kept = outside & (np.abs(self.jacobian @ effect) < (1 - 1e-9) * sizes)
        response = self.secant_response + self.secant * effect
        return Regression(
            self.adjoints[node] * self.secant * multiplier,
            response,
            self.basis(self.jacobian[kept] * self.secant),
        )


class EditProposer:
    """Proposes edits of forms on one set of points, and keeps the libraries of atoms.

    Attributes:
        work: The products of atoms and points so far.
    """

    def __init__(self, grammar: Grammar, columns: Array, rng: Random) -> None:
        self._grammar, self._columns, self._rng = grammar, columns, rng
        self._inputs = columns[: len(grammar.positive)]
        self._nonzero = [index for index, column in enumerate(self._inputs) if column.all()]
        self._by_argument: dict[Code, Library] = {}
        self.work = 0

    def _library(self, families: Sequence[Family]) -> Library:
        library = Library(families, self._grammar, self._columns)
        self.work += _MAKING * library.size
        return library

    @cached_property
    def monomials(self) -> Library:
        """The products of powers of the inputs, and the squares of their differences."""
        programs = monomials(tuple(self._grammar.divides.tolist()), _MONOMIALS).values()
        squares = [[program + raise_to(2) for program in family] for family in differences(self._inputs)]
        return self._library([*([program] for program in (constant(1.0), *programs)), *squares])

    @cached_property
    def _functions(self) -> Library:
        return self._library(
            [f for i, column in enumerate(self._inputs) for f in functions_of(load(i), column)]
        )

    @cached_property
    def _inner(self) -> InnerVariables:
        return InnerVariables(self._grammar, self._columns, _INNER_VARIABLES)

    def _functions_of(self, u: Code, values: Array) -> Library:
        if u not in self._by_argument:
            if len(self._by_argument) > _KEPT:
                del self._by_argument[next(iter(self._by_argument))]
            self._by_argument[u] = self._library(functions_of(u, values))
        return self._by_argument[u]

    def edits(self, code: Code, data: LeastSquaresData, donors: Sequence[Code]) -> Iterator[Code]:
        """Yield the most promising edits at each node. The parts of the `donors` are atoms too."""
        yield relaxed(code, self._nonzero)
        form = TracedForm(code, data)
        if not np.isfinite(form.jacobian).all():
            return
        others = [form, *(TracedForm(donor, data) for donor in donors)]
        parts = {other.subtree(node): None for other in others for node in (*other.factors, *other.terms)}
        waves, inner = self._inner_atoms(form)
        few = [self.monomials, self._library([*([part] for part in parts), *waves]), inner]
        many = [*few, self._functions]
        # The nats of length that are worth dividing the misfit by e².
        weight = max(data.sample_size, 20.0) ** self._rng.uniform(0.6, 1.0)

        def atoms(regression: Regression, is_top: bool, count: int = _TRIED) -> list[Code]:
            # The functions of many inputs are many, and deep in a form they seldom belong.
            libraries = (many if is_top or len(self._inputs) <= 2 else few) if regression.is_finite else []
            self.work += sum(library.size for library in libraries)
            return [
                library.program(index) + scale(coefficient)
                for library in libraries
                for index, coefficient in library.ranked(regression, weight, count)
            ]

        for swapped in _swaps(form):
            yield from (swapped, relaxed(swapped, self._nonzero)) if len(self._inputs) <= 3 else [swapped]
        for node in form.sums:
            for atom in atoms(
                Regression(form.adjoints[node], form.response, form.tangents), form.is_top[node]
            ):
                yield form.following(node, atom + ADD)
        for node in form.factors:
            for atom in atoms(form.replacement(node, np.ones(1)), form.is_top[node]):
                yield form.replacing(node, atom)
        for node in form.terms:
            is_top, effect = form.is_top[node], form.adjoints[node] * form.values[node]
            if node - form.firsts[node] > 1:
                for atom in atoms(form.replacement(node, np.ones(1)), is_top, 2):
                    yield form.replacing(node, atom)
            for atom in atoms(form.replacement(node, form.values[node]), is_top):
                yield form.following(node, atom + MULTIPLY)
            for atom in atoms(Regression(effect, form.response, form.tangents), is_top, 2):
                yield from (form.following(node, factor + MULTIPLY) for factor in _corrections(atom))
            if is_top and len(self._nonzero) > 1:
                # Fitted exponents absorb most of a missing factor, so the right one shows only beside them.
                logs = self._columns[len(self._inputs) :][self._nonzero]
                covariates = form.basis(np.vstack([form.jacobian, effect * logs]))
                for atom in atoms(Regression(effect, form.response, covariates), is_top, 2):
                    for factor in _corrections(atom):
                        yield relaxed(form.following(node, factor + MULTIPLY), self._nonzero)

    def _inner_atoms(self, form: TracedForm) -> tuple[list[Family], Library]:
        """Return waves in an argument on which the residual depends, and its other functions."""
        # A function could enter as a term or as a factor of one. Each call looks at one of those ways.
        ways = [form.adjoints[-1], *(form.adjoints[node] * form.values[node] for node in form.terms)]
        multiplier = self._rng.choice(ways) * form.secant
        regression = Regression(multiplier, form.secant_response, form.basis(multiplier[None]))
        if len(form.terms) and self._rng.random() < _OWN_ARGUMENT:
            node = self._rng.choice([*form.terms, *form.sums])
            u, values = form.subtree(node), form.values[node]
        else:
            u, values = self._inner.best(regression)
        frequencies = peak_frequencies(
            values, regression.residual / regression.multiplier, 2, regression.multiplier**2
        )
        is_input = len(u) <= len(load(0) + raise_to(1))
        power = self._rng.choice((-1, 2, 0.5, -2) if is_input else (1, -1, 1, 2, -1, -2, 0.5))
        return waves_of(u, frequencies), self._functions_of(u + raise_to(power), values**power)


def _swaps(form: TracedForm) -> Iterator[Code]:
    """Yield the form with another function in the place of each: g(u), 1/g(−u) or g(u/2)²."""
    for node in form.calls:
        argument = form.subtree(node - 1)
        for function in (
            CALLS[name] for name in ("exp", "expm1", "sin", "cos", "tanh", "logistic", "atan", "asin")
        ):
            for power in 1, -1, 2:
                yield form.replacing(node, argument + scale(1 / power) + function + raise_to(power))


def _corrections(small: Code) -> Iterator[Code]:
    """Yield the factors whose series start as 1 + small."""
    yield small + CALLS["exp"]
    for power in 1, -1, -0.5, 0.5:
        yield constant(1.0) + small + scale(1 / power) + ADD + raise_to(power)
