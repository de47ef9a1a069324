"""A chained likelihood: point masses at the edges of the support, and a density for the rest."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.likelihoods.bernoulli import Bernoulli
from eqdisc.likelihoods.density import Density, Parameter
from eqdisc.likelihoods.links import ARRAYS, LOG, Link, Ops
from eqdisc.likelihoods.recording import EXACT, ExactZeros, Recording, Rounded, blur_ties

Values = dict[str, Any]


@dataclass(frozen=True)
class Atom:
    """A point mass at 0 or 1. Its parameter is P(y = value), or with `complement` P(y ≠ value)."""

    value: float
    parameter: str
    complement: bool = False

    def mass(self, values: Values) -> Any:
        """Return P(y = value)."""
        return 1 - values[self.parameter] if self.complement else values[self.parameter]


@dataclass(frozen=True)
class Factor:
    """One independent piece of the likelihood, with latents of its own.

    Attributes:
        latents: Its indices among the likelihood's latents.
        excluded_values: Values of y that it says nothing about.
    """

    density: Density
    latents: slice
    excluded_values: tuple[float, ...]
    recording: Recording = EXACT

    def log_prob(self, y: Array, *f: Array) -> Array:
        return self.recording.log_prob(self.density, y, *f)

    def gradient(self, y: Array, *f: Array) -> tuple[Array, ...]:
        return self.recording.gradient(self.density, y, *f)

    def observe(self, y: Array) -> tuple[Array | slice, Array]:
        """Return the rows that this factor explains, and its outcome in each."""
        rows = np.flatnonzero(~np.isin(y, self.excluded_values)) if self.excluded_values else slice(None)
        return rows, y[rows]


@dataclass(frozen=True)
class AtomFactor(Factor):
    """The Bernoulli trial that decides whether y falls on a point mass."""

    atom: Atom = field(kw_only=True)

    def observe(self, y: Array) -> tuple[Array | slice, Array]:
        rows, observed = super().observe(y)
        return rows, ((observed == self.atom.value) != self.atom.complement).astype(float)


@dataclass(frozen=True)
class Likelihood:
    """p(y | latents), with one latent for each parameter.

    `latents` have shape (parameters, rows) and are on the links' scales. `values` map each parameter's
    name to its value on its own scale.
    """

    name: str
    density: Density
    atoms: tuple[Atom, ...] = ()
    recording: Recording = EXACT

    @property
    def resolution(self) -> float | None:
        """The step to which y was rounded, if `log_prob` is that of an interval."""
        return self.recording.step if isinstance(self.recording, Rounded) else None

    def rounded(self, resolution: float | None) -> "Likelihood":
        """Return this family for values rounded to that step. Counts need no such thing."""
        if resolution is None or self.density.discrete:
            return replace(self, recording=EXACT)
        return replace(self, recording=Rounded(float(resolution)))

    def for_fitting(self, y: Array) -> "Likelihood":
        """Return what to maximise: this likelihood, blurred if its spread could shrink onto ties in y."""
        if self.recording != EXACT or self.density.discrete or not self.density.varying_spread:
            return self
        return replace(self, recording=blur_ties(self.density, self.factors[-1].observe(y)[1]))

    def for_formulas(self, y: Array) -> "Likelihood":
        """Like `for_fitting`, for a centre that can pass exactly through the zeros in y."""
        if not self.is_plain_density or self.resolution or y.all() or not y.any():
            return self.for_fitting(y)
        others = blur_ties(self.density, y[y != 0]) if self.density.varying_spread else EXACT
        return replace(self, recording=ExactZeros(float(np.diff(np.unique(y)).min()), others))

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Each atom's Bernoulli trial, among the rows that no earlier atom took, and then the density."""
        edges = tuple(atom.value for atom in self.atoms)
        trials = [
            AtomFactor(Bernoulli(atom.parameter), slice(i, i + 1), edges[:i], atom=atom)
            for i, atom in enumerate(self.atoms)
        ]
        latents = slice(len(edges), len(edges) + len(self.density.parameters))
        return (*trials, Factor(self.density, latents, edges, self.recording))

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The atoms' parameters, and then the density's."""
        return tuple(parameter for factor in self.factors for parameter in factor.density.parameters)

    @property
    def is_plain_density(self) -> bool:
        """Whether the family has neither a point mass nor whole numbers."""
        return not self.atoms and not self.density.discrete

    @property
    def centre(self) -> int:
        """The index of the parameter that locates the density: its mean, or else its median."""
        return len(self.atoms)

    @property
    def centre_link(self) -> Link:
        """The link from the centre, in the target's units, to its latent."""
        parameter = self.parameters[self.centre]
        return LOG if parameter.locates_log else parameter.link

    def supports(self, y: Array) -> Array:
        """Return which values have a positive density or a point mass."""
        return self.density.supports(y) | np.isin(y, self.factors[-1].excluded_values)

    def check(self, y: Array, target: str = "y") -> None:
        """Refuse a target that has values outside the support."""
        outside = np.flatnonzero(~self.supports(y))
        if len(outside):
            support = self.density.support + "".join(f", or exactly {atom.value:g}" for atom in self.atoms)
            raise InputError(
                f"Column {target!r} has {len(outside)} values that {self.name!r} cannot give (the first is "
                f"{y[outside[0]]:g}, in row {outside[0] + 1}): it needs {support}. "
                "Correct them, or use likelihood='auto'."
            )

    def start(self, y: Array) -> Array:
        """Return constant latents that fit y roughly, shape (parameters,)."""
        return np.concatenate([factor.density.start(factor.observe(y)[1]) for factor in self.factors])

    def log_prob(self, y: Array, latents: Array) -> Array:
        """Return each row's log density: a log probability at a point mass, and −inf off the support."""
        total = np.zeros(len(y))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            for factor in self.factors:
                rows, outcome = factor.observe(y)
                total[rows] += factor.log_prob(outcome, *latents[factor.latents][:, rows])
        return np.where(self.supports(y), total, -np.inf)

    def score(self, y: Array, latents: Array) -> tuple[Array, Array]:
        """Return the gradient of `log_prob` and the Fisher information, both shaped like the latents.

        Both are zero in rows that say nothing about a latent, such as dry rows about the wet mean,
        and zeros that lie on the law.
        """
        gradient, information = np.zeros(latents.shape), np.zeros(latents.shape)
        for factor in self.factors:
            rows, outcome = factor.observe(y)
            f = latents[factor.latents][:, rows]
            gradient[factor.latents][:, rows] = factor.gradient(outcome, *f)
            information[factor.latents][:, rows] = factor.density.information(*f)
        if isinstance(self.recording, ExactZeros):
            information *= (y != 0) | gradient.any(axis=0)
        return gradient, information

    def information(self, latents: Array) -> Array:
        """Return each latent's Fisher information in a row that its factor explains."""
        return np.vstack([factor.density.information(*latents[factor.latents]) for factor in self.factors])

    def values(self, latents: Any, ops: Ops = ARRAYS) -> Values:
        """Return the parameters. An atom's is its probability among all rows, not among those left to it."""
        values = {
            parameter.name: parameter.link.inverse(latents[i], ops)
            for i, parameter in enumerate(self.parameters)
        }
        for i, atom in enumerate(self.atoms[1:], start=1):
            values[atom.parameter] = _remaining_mass(values, self.atoms[:i]) * values[atom.parameter]
        return values

    def mean(self, values: Values, ops: Ops = ARRAYS) -> Any:
        """Return E[y]."""
        return self._mix(values, self.density.mean(*self._density_values(values), ops=ops))

    def variance(self, values: Values, ops: Ops = ARRAYS) -> Any:
        """Return Var[y] = E[y²] − E[y]²."""
        variance = self.density.variance(*self._density_values(values), ops=ops)
        if not self.atoms:
            return variance
        second_moment = variance + self.density.mean(*self._density_values(values), ops=ops) ** 2
        return self._mix(values, second_moment) - self.mean(values, ops) ** 2

    def cdf(self, y: Array, values: Values) -> Array:
        """Return P(Y ≤ y)."""
        total = _remaining_mass(values, self.atoms) * self.density.cdf(y, *self._density_values(values))
        return total + sum(atom.mass(values) * (y >= atom.value) for atom in self.atoms)

    def quantile(self, q: Array | float, values: Values) -> Array:
        """Return the least y with P(Y ≤ y) ≥ q."""
        masses = {atom.value: atom.mass(values) for atom in self.atoms}
        remaining = np.maximum(_remaining_mass(values, self.atoms), np.finfo(float).tiny)
        within = (q - masses.get(0, 0)) / remaining
        y = self.density.quantile(np.clip(within, 0, 1), *self._density_values(values))
        if 1 in masses:
            y = np.where(within > 1, 1.0, y)
        return np.where(within <= 0, 0.0, y) if 0 in masses else y

    def sample(self, values: Values, rng: np.random.Generator, draws: int | None = None) -> Array:
        """Return one draw for each row, or with `draws` an array of shape (draws, rows)."""
        shape = np.broadcast_shapes(*(np.shape(value) for value in values.values()))
        return self.quantile(rng.random(shape if draws is None else (draws, *shape)), values)

    def to_json(self) -> dict[str, Any]:
        """Return what `families.from_json` restores it from."""
        return {
            "name": self.name,
            "atoms": [atom.value for atom in self.atoms],
            "resolution": self.resolution,
        }

    def _density_values(self, values: Values) -> list[Any]:
        return [values[parameter.name] for parameter in self.density.parameters]

    def _mix(self, values: Values, density_moment: Any) -> Any:
        """Return a moment of y, given that of the density. Every power of an atom is the atom itself."""
        if not self.atoms:
            return density_moment
        moment = _remaining_mass(values, self.atoms) * density_moment
        for atom in self.atoms:
            if atom.value:
                moment = moment + atom.mass(values)
        return moment


def _remaining_mass(values: Values, atoms: tuple[Atom, ...]) -> Any:
    """Return the probability of none of these atoms."""
    remaining: Any = 1
    for atom in atoms:
        remaining = values[atom.parameter] if atom.complement else remaining - values[atom.parameter]
    return remaining
