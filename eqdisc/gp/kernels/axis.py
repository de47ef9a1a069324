"""One input as the GP sees it, and the eigenfunctions of its orthogonal kernel."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eqdisc.arrays import Array
from eqdisc.gp.kernels.marginal import MARGIN, Marginal, NoWarp, Warp, learn_marginal

# The ladder of lengthscales that the evidence chooses from, as shares of the warped range. The first rung
# gives a straight line, and the last is two of the marginal's nodes apart.
LENGTHSCALES = (16.0, 5.0, 2.0, 1.1, 0.7, 0.46, 0.3, 0.2, 0.135, 0.09, 0.06, 0.04, 0.025)
# The lengthscale for screening an input: its eigenfunctions are close to low-degree polynomials.
SMOOTH = 0.3
# Categories sit at the integers, where so short a lengthscale makes them independent.
_CATEGORY_LENGTHSCALE = 0.01
# An input with no more values than this is shown at those values, not as a curve.
_FEW_VALUES = 5
# Eigenfunctions are tabulated at this many points, between which cubics follow them to about 1e-9.
_GRID_SIZE = 1024
# The base kernel is of size one, so eigenvectors below this are mostly rounding error.
_MIN_EIGENVALUE = 1e-12
# Rows: 1, t, t², t³. Columns: the weights of the grid points at −1, 0, 1 and 2.
_LAGRANGE = np.array([[0, 6, 0, 0], [-2, -3, 6, -1], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
# Of a polynomial kernel: its highest degree, and the last polynomial's share of the first one's variance.
_MAX_DEGREE, _LAST_SHARE = 64, 1e-8
# Polynomials soon explode outside the range, so they stay level from just past what interpolation reads.
_OVERHANG = 0.004


@dataclass(frozen=True, eq=False)
class Axis:
    """An input's column in the encoded matrix, its marginal and its warp.

    Attributes:
        polynomial: Whether its base kernel is a sum of polynomials, not the RBF. Only those can follow a
            differential equation to many digits.
    """

    column: int
    marginal: Marginal
    warp: Warp | NoWarp
    polynomial: bool = False
    _bases: dict[float, "Basis"] = field(default_factory=dict, repr=False)
    _screening_tables: dict[tuple[float, int], Array] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Travel without the bases, which are far larger than the rest."""
        return {**vars(self), "_bases": {}, "_screening_tables": {}}

    @classmethod
    def learn(cls, column: int, x: Array, categorical: bool, computed: bool = False) -> "Axis":
        """Return the axis of an input with this sample. `computed` is as in `Warp.learn`."""
        if categorical:
            return cls(column, Marginal.of(x, bins=len(x)), NoWarp())
        return cls(column, *learn_marginal(x, computed))

    @property
    def categorical(self) -> bool:
        return isinstance(self.warp, NoWarp)

    @cached_property
    def lengthscales(self) -> tuple[float, ...]:
        """The ladder of lengthscales that this input can have, longest first."""
        if self.categorical:
            return (_CATEGORY_LENGTHSCALE,)
        # Two values always lie on a line.
        return LENGTHSCALES if len(self.marginal.nodes) > 2 else (LENGTHSCALES[2],)

    @cached_property
    def nodes(self) -> Array:
        """The marginal's nodes, warped."""
        return self.warp.forward(self.marginal.nodes)

    @cached_property
    def grid(self) -> Array:
        """Where the eigenfunctions are tabulated, with room at both ends for interpolation."""
        if self.categorical:
            return np.arange(-2, self.nodes.max() + 4)
        step = (1 + 2 * MARGIN) / (_GRID_SIZE - 5)
        return -MARGIN + step * np.arange(-2, _GRID_SIZE - 2)

    @cached_property
    def even_bins(self) -> Array:
        """For each point of the grid, its bin on one that is as fine, but even in the input's own units."""
        low, high = self.warp.inverse(np.array([0.0, 1.0]))
        shares = (self.warp.inverse(self.grid.clip(0, 1)) - low) / (high - low)
        return np.rint(shares / (self.grid[1] - self.grid[0])).astype(np.intp)

    def span(self, size: int) -> Array:
        """Return points over the training range, even under the warp, or the values seen if they are few."""
        if self.categorical or len(self.nodes) <= min(size, _FEW_VALUES):
            return self.marginal.nodes
        return self.warp.inverse(np.linspace(0, 1, size))

    def positions(self, x: Array) -> Array:
        """Return where values fall on the grid, in steps from its start. An unseen category is −1."""
        steps = (self.warp.forward(x) - self.grid[0]) / (self.grid[1] - self.grid[0])
        return np.clip(steps, 1, len(self.grid) - 3)

    def values(self, positions: Array) -> Array:
        """Undo `positions`."""
        warped = self.grid[0] + positions.astype(float) * (self.grid[1] - self.grid[0])
        return self.warp.inverse(warped)

    def interpolation(self, positions: Array) -> sparse.csr_array:
        """Return the matrix of cubic interpolation from a table on the grid to these positions."""
        left = positions.astype(np.int32)
        powers = np.ones((4, len(left)))
        np.subtract(positions, left, out=powers[1], dtype=float)
        np.multiply(powers[1], powers[1], out=powers[2])
        np.multiply(powers[2], powers[1], out=powers[3])
        columns = np.empty((len(left), 4), dtype=np.int32)
        for k in range(4):
            np.add(left, k - 1, out=columns[:, k])
        starts = np.arange(0, columns.size + 1, 4, dtype=np.int32)
        weights = powers.T @ _LAGRANGE
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(left), len(self.grid)))

    def basis(self, lengthscale: float) -> "Basis":
        """Return the eigenfunctions at the nearest lengthscale that this input has."""
        if lengthscale not in self._bases:
            nearest = self._nearest(lengthscale)
            self._bases[lengthscale] = (
                Basis.solve(self, nearest) if nearest == lengthscale else self.basis(nearest)
            )
        return self._bases[lengthscale]

    def screening_table(self, lengthscale: float, size: int) -> Array:
        """Return at most `size` leading eigenfunctions at unit mean square, shape (features, grid).

        Every input is screened, and few get a term. So only this is kept, at a fifteenth of a basis's memory.
        """
        if (key := (lengthscale, size)) not in self._screening_tables:
            basis = Basis.solve(self, self._nearest(lengthscale))
            coefficients = basis.coefficients[:, :size] / np.sqrt(basis.eigenvalues[:size])
            table = coefficients.T @ self.kernel(self.grid, basis.lengthscale)[0].T
            self._screening_tables[key] = table.astype(np.float32)
        return self._screening_tables[key]

    def _nearest(self, lengthscale: float) -> float:
        return min(self.lengthscales, key=lambda offered: abs(np.log(offered / lengthscale)))

    def basis_at(self, rung: int) -> "Basis":
        """Return the eigenfunctions on this rung of the ladder, or at the ladder's nearer end."""
        return self.basis(self.lengthscale_at(rung))

    def lengthscale_at(self, rung: int) -> float:
        return self.lengthscales[min(max(rung, 0), len(self.lengthscales) - 1)]

    def clear_bases(self) -> None:
        """Drop the bases that no term holds. They point back here, so only a rare full collection would."""
        self._bases.clear()
        self._screening_tables.clear()

    def kernel(self, u: Array, lengthscale: float) -> tuple[Array, Array]:
        """Return k̃(u, nodes) and k̃(u, u), where k̃ = k − m mᵀ / M is the base kernel given a zero mean."""
        weights = self.marginal.weights
        node_embedding = self.base_kernel(self.nodes, lengthscale)[0] @ weights
        total = node_embedding @ weights
        cross, diagonal = self.base_kernel(u, lengthscale)
        embedding = cross @ weights
        return cross - np.outer(embedding, node_embedding / total), diagonal - embedding**2 / total

    def base_kernel(self, u: Array, lengthscale: float) -> tuple[Array, Array | float]:
        """Return k(u, nodes) and k(u, u)."""
        if self.polynomial:
            features = _legendre_features(u, lengthscale)
            return features.T @ _legendre_features(self.nodes, lengthscale), (features**2).sum(axis=0)
        exponent = np.subtract.outer(u, self.nodes)
        if self.warp.periodic:
            # The chord between two points of a circle of length one.
            exponent = np.sin(np.pi * exponent) / np.pi
        exponent *= exponent
        exponent *= -0.5 / lengthscale**2
        # The floor keeps clear of subnormal numbers, which are slow.
        return np.exp(np.maximum(exponent, -100, out=exponent), out=exponent), 1.0


@dataclass(frozen=True, eq=False)
class Basis:
    """The orthogonal kernel of one input as k̃(x, x′) / trace = Σ φₘ(x) φₘ(x′).

    Attributes:
        trace: The mean of k̃(x, x) under the marginal. Dividing by it gives draws a variance of one.
        eigenvalues: The mean of each φₘ², largest first.
        coefficients: φ(x) = k̃(x, nodes) @ coefficients, shape (nodes, eigenvalues).
    """

    axis: Axis
    lengthscale: float
    trace: float
    eigenvalues: Array
    coefficients: Array

    def __getstate__(self) -> dict[str, Any]:
        """Travel without the tables, which are quicker to compute than to send."""
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @classmethod
    def solve(cls, axis: Axis, lengthscale: float) -> "Basis":
        return cls(axis, lengthscale, *eigenfunctions(axis, axis.kernel(axis.nodes, lengthscale)[0]))

    @property
    def rung(self) -> int:
        """The index of its lengthscale in the axis's ladder."""
        return self.axis.lengthscales.index(self.lengthscale)

    def stepped(self, step: int) -> "Basis":
        """Return the same kernel at the next longer (−1) or shorter (+1) lengthscale, if there is one."""
        return self.axis.basis_at(self.rung + step)

    def modulate(self, values: Array, positions: Array) -> Array:
        """Return the features and their remainder, given the `tables` at these positions."""
        return values

    @cached_property
    def tables(self) -> tuple[Array, Array]:
        """On the grid, each φₘ, and the variance that it and those before it leave unexplained."""
        cross, diagonal = self._kernel_on_grid()
        features = cross @ self.coefficients
        variance = np.reshape(diagonal, (-1, 1)) / self.trace
        return features, np.maximum(variance - np.cumsum(features**2, axis=1), 0)

    @cached_property
    def at_nodes(self) -> Array:
        """√weight · φₘ at each node, so that inner products of columns are integrals."""
        return self._at_nodes()

    def _at_nodes(self) -> Array:
        root_weights = np.sqrt(self.axis.marginal.weights)[:, None]
        return self.coefficients * (self.eigenvalues * self.trace) / root_weights

    def _kernel_on_grid(self) -> tuple[Array, Array | float]:
        return self.axis.kernel(self.axis.grid, self.lengthscale)


def eigenfunctions(axis: Axis, gram: Array) -> tuple[float, Array, Array]:
    """Solve ∫ k(x, s) φ(s) p(s) ds = λ φ(x) by Nyström's method, given k at the marginal's nodes.

    Returns:
        The trace, eigenvalues and coefficients of a `Basis`.
    """
    root_weights = np.sqrt(axis.marginal.weights)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(root_weights * gram * root_weights.T)
    kept = np.flatnonzero(eigenvalues >= min(_MIN_EIGENVALUE, eigenvalues[-1]))[::-1]
    eigenvalues = eigenvalues[kept]
    trace = float(eigenvalues.sum())
    return trace, eigenvalues / trace, root_weights * eigenvectors[:, kept] / np.sqrt(eigenvalues * trace)


def _legendre_features(u: Array, lengthscale: float) -> Array:
    """Return each √ρᵐ Pₘ(u), shape (degrees, points). There are about as many as resolve this lengthscale."""
    resolving_degree = round(4 + 2.4 / lengthscale)
    degrees = np.arange(min(resolving_degree, _MAX_DEGREE) + 1)
    values = np.polynomial.legendre.legvander(2 * np.clip(u, -_OVERHANG, 1 + _OVERHANG) - 1, degrees[-1])
    return (values * np.sqrt((2 * degrees + 1) * _LAST_SHARE ** (degrees / resolving_degree))).T
