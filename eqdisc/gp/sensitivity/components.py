"""A component, the part of a latent that depends on just these inputs together, and their stand-ins."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.rows import GridRows
from eqdisc.gp.kernels.axis import SMOOTH, Axis
from eqdisc.gp.kernels.terms import Points, Term, design, features
from eqdisc.gp.kernels.wave import frequencies

# The share of an input's variance that a stand-in must explain. A correlation of 0.87 reaches it.
_MIN_EXPLAINED = 0.75
# In a short table the curve is simpler, or it would make all inputs alike.
_CURVE_FEATURES, _ROWS_PER_FEATURE = 6, 10


@dataclass(frozen=True, eq=False)
class AnovaEffect:
    """A main effect or an interaction: features(terms)ᵀ · mixing · v[indices], for a latent's weights v.

    The first term is on all of its inputs. Others may be on fewer.
    """

    terms: tuple[Term, ...]
    indices: Array
    mixing: Array

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.terms[0].inputs

    def loadings(self, points: Points) -> Array:
        """Return the matrix that takes v[indices] to the effect's values, shape (indices, rows)."""
        return self.mixing.T @ features(self.terms, points)


@dataclass(frozen=True)
class SobolIndex:
    """Cov(component, latent) / Var(latent), with its 95% credible interval.

    `own` is Var(component) / Var(latent). The rest is shared with correlated components.
    """

    index: float
    lower: float
    upper: float
    own: float


@dataclass(frozen=True, eq=False)
class Component:
    """One component of a parameter's latent, on the link's scale.

    `points` have shape (rows, inputs), in the user's units, with categories as their codes.
    """

    parameter: str
    inputs: tuple[str, ...]
    share: SobolIndex
    latent: Latent
    effect: AnovaEffect

    @property
    def index(self) -> float:
        return self.share.index

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(basis.axis for basis in self.effect.terms[0].bases)

    @property
    def frequencies(self) -> dict[str, list[float]]:
        """The angular frequencies of its waves, for each input that has any."""
        names, waves = dict(zip(self.effect.inputs, self.inputs, strict=True)), defaultdict(list)
        for column, frequency in sorted(
            set().union(*(frequencies(term.bases) for term in self.effect.terms))
        ):
            waves[names[column]].append(frequency)
        return dict(waves)

    @property
    def degrees_of_freedom(self) -> float:
        """How many of its weights the data determines."""
        return float(min(len(self.effect.mixing), (1 - (self._root**2).sum(axis=0)).sum()))

    def grid(self, size: int = 100) -> list[Array]:
        """Return, for each input, points that span its training values: all of them, if there are few."""
        return [axis.span(size) for axis in self.axes]

    def on_grid(self, size: int = 100) -> tuple[list[Array], Array, Array]:
        """Return the `grid`, and the mean and sd on its product, with one dimension for each input."""
        grid = self.grid(size)
        mesh = np.stack(np.meshgrid(*grid, indexing="ij"), axis=-1)
        mean, sd = self.predict(mesh.reshape(-1, len(grid)))
        return grid, mean.reshape(mesh.shape[:-1]), sd.reshape(mesh.shape[:-1])

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Return the posterior mean and sd."""
        located = self._locate(points)
        loadings = self.effect.loadings(located)
        terms = [term for term in self.latent.terms if term.inputs == self.effect.inputs]
        variance = ((self._root @ loadings) ** 2).sum(axis=0) + design(terms, located)[1]
        return self.latent.mean[self.effect.indices] @ loadings, np.sqrt(variance + self.latent.nugget)

    def draws(self, points: Array, count: int, seed: int = 0) -> Array:
        """Return posterior draws, shape (count, rows). With one seed, all components draw the same latent."""
        weights = self.latent.draws(count, np.random.default_rng(seed))[:, self.effect.indices]
        return weights @ self.effect.loadings(self._locate(points))

    @cached_property
    def _root(self) -> Array:
        """R, where RᵀR is the posterior covariance of its weights."""
        return np.linalg.qr(self.latent.root[:, self.effect.indices]).R

    def _locate(self, points: Array) -> Points:
        points = np.asarray(points, dtype=float).reshape(-1, len(self.axes))
        columns = {axis.column: x for axis, x in zip(self.axes, points.T, strict=True)}
        return Points.at(self.axes, columns, len(points))


@dataclass(frozen=True)
class StandIn:
    """A smooth function of `stand_in` explains this share of the variance of `input`, which is in use."""

    input: str
    stand_in: str
    explained: float


def find_stand_ins(rows: GridRows, used: Sequence[Axis], names: Sequence[str]) -> list[StandIn]:
    """Regress each numeric input in use on a smooth function of every other input."""
    numeric = [axis for axis in used if not axis.categorical]
    targets = rows.positions[[axis.column for axis in numeric]].astype(float)
    targets -= targets.mean(axis=1, keepdims=True)
    size = int(np.clip(len(rows) // _ROWS_PER_FEATURE, 1, _CURVE_FEATURES))
    stand_ins = []
    for other in rows.axes:
        bins = np.rint(rows.positions[other.column]).astype(np.intp)
        design = other.screening_table(SMOOTH, _CURVE_FEATURES)[:size, bins].astype(float)
        coefficients = np.linalg.lstsq(design @ design.T, design @ targets.T, rcond=None)[0]
        residuals = targets - coefficients.T @ design
        explained = 1 - (residuals.var(axis=1) + 1e-300) / (targets.var(axis=1) + 1e-300)
        stand_ins += [
            StandIn(names[axis.column], names[other.column], float(share))
            for axis, share in zip(numeric, explained, strict=True)
            if axis is not other and share > _MIN_EXPLAINED
        ]
    return sorted(stand_ins, key=lambda stand_in: -stand_in.explained)
