"""Starting formulas that single edits reach badly, because their parts explain little alone."""

from collections.abc import Iterator

import numpy as np

from eqdisc.arrays import Array
from eqdisc.symbolic.builtin.atoms import Atoms, Regression, best_of_families, orthonormal
from eqdisc.symbolic.builtin.edits import Editor
from eqdisc.symbolic.expression import Constant, Expression, Variable, add

_MAX_TERMS = 6
_RANK_ONE_HARMONICS = 7


def _greedy_sum(atoms: Atoms, regression: Regression) -> Iterator[Expression]:
    """Yield ever longer sums of atoms, by matching pursuit with an exchange of each earlier choice."""

    def best_beside(others: list[int]) -> int | None:
        given = orthonormal(np.vstack([regression.given, regression.carrier * atoms.values[others]]))
        misfits = Regression(regression.carrier, regression.wanted, given).solve(atoms)[1]
        # Among near equals, the shorter atom is the better start.
        costs = np.log(misfits + 1e-300) + 0.01 * atoms.lengths
        return int(np.argmin(costs)) if np.isfinite(costs).any() else None

    chosen: list[int] = []
    while len(chosen) < _MAX_TERMS and (new := best_beside(chosen)) is not None:
        chosen.append(new)
        for _ in range(len(chosen) if len(chosen) > 1 else 0):
            new = best_beside(chosen[1:])
            chosen = [*chosen[1:], chosen[0] if new is None else new]
        design = np.vstack([regression.carrier * atoms.values[chosen], regression.given])
        weights = np.linalg.lstsq(design.T, regression.wanted, rcond=None)[0]
        yield add(
            *(Constant(w / atoms.scales[i]) * atoms.tree(i) for w, i in zip(weights, chosen, strict=False))
        )


def sums_of_monomials(editor: Editor, smooth: Array) -> Iterator[Expression]:
    """Yield sparse polynomials, and their roots and reciprocals.

    Args:
        smooth: A rough fit of the target, about which its square and its reciprocal are linearised.
    """
    target = editor.target
    nothing = np.zeros((0, len(target.values)))
    yield from _greedy_sum(editor.monomials, editor.regression(np.ones_like(smooth), target.values, nothing))
    if target.modulo is None and smooth.min() > 0:
        for exponent in (0.5, -1.0):
            slope = exponent * smooth ** (1 - 1 / exponent)
            regression = editor.regression(slope, target.values - (1 - exponent) * smooth, nothing)
            yield from (
                Constant(1.0) * total**exponent for total in _greedy_sum(editor.monomials, regression)
            )


def pairs_of_shapes(editor: Editor, count: int, alike: bool) -> Iterator[Expression]:
    """Yield the best sums of two shapes of the one input, from all pairs or all pairs of a kind."""
    target = editor.target
    atoms = editor.shapes(Variable(target.inputs[0]))
    whitened, wanted = target.whiten(atoms.values), target.whiten(target.values)
    norms = np.linalg.norm(whitened, axis=1) + 1e-300
    whitened /= norms[:, None]
    alone, overlap = whitened @ wanted, whitened @ whitened.T
    apart = 1 - overlap**2
    second = np.where(apart > 1e-8, (alone - overlap * alone[:, None]) / apart, 0.0)
    misfits = np.maximum(wanted @ wanted - alone[:, None] ** 2 - second**2 * apart, 0) / len(wanted)
    # A coarse grid makes every misfit too large, so ranks follow its logarithm.
    costs = 4 * np.log(misfits + 1e-300) + atoms.lengths + atoms.lengths[:, None]
    if alike:
        costs[(atoms.families[:, None] != atoms.families) | (second == 0)] = np.inf
    partners = np.argmin(costs, axis=1)
    for i in best_of_families(atoms, costs.min(axis=1), count):
        j = partners[i]
        weights = (
            np.array([alone[i] - overlap[i, j] * second[i, j], second[i, j]]) / (norms * atoms.scales)[[i, j]]
        )
        yield Constant(weights[0]) * atoms.tree(i) + Constant(weights[1]) * atoms.tree(j)


def products_of_shapes(editor: Editor, count: int) -> Iterator[Expression]:
    """Yield products g(x)·h(y), by fitting a smooth surface of rank one and then naming each factor."""
    target = editor.target
    ranks = [
        (np.searchsorted(np.sort(column), column) + 0.5) / len(column) for column in target.columns.values()
    ]
    bases = [np.cos(np.pi * np.outer(np.arange(_RANK_ONE_HARMONICS), rank)) for rank in ranks]
    design = target.whiten((bases[0][:, None] * bases[1]).reshape(-1, len(target.values)))
    gram = design @ design.T
    ridge = (1e-4 * np.trace(gram) / len(gram) + 1e-300) * np.eye(len(gram))
    weights = np.linalg.solve(gram + ridge, design @ target.whiten(target.values))
    left, _, right = np.linalg.svd(weights.reshape(_RANK_ONE_HARMONICS, -1))
    nothing = np.zeros((0, len(target.values)))
    smooth = [left[:, 0] @ bases[0], right[0] @ bases[1]]
    for first in (0, 1):
        atoms, others = (editor.shapes(Variable(target.inputs[side])) for side in (first, 1 - first))
        misfits = editor.regression(smooth[1 - first], target.values, nothing).solve(atoms)[1]
        for i in best_of_families(atoms, 10 * np.log(misfits + 1e-300) + atoms.lengths, count):
            weights, misfits = editor.regression(atoms.values[i], target.values, nothing).solve(others)
            for j in best_of_families(others, 10 * np.log(misfits + 1e-300) + others.lengths, 2):
                yield Constant(weights[j] / atoms.scales[i]) * atoms.tree(i) * others.tree(j)
