"""The kernel of a wave whose amplitude and phase may drift: k(x, x′) · cos ω(x − x′), with k the RBF."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.gp.kernels.axis import Axis, Basis, eigenfunctions


@dataclass(frozen=True, eq=False)
class WaveBasis(Basis):
    """Each eigenfunction of the envelope k comes twice, times √2·cos ωx and then times √2·sin ωx.

    Only the envelope is tabulated, so a wave may be finer than the axis's nodes and grid. Over several
    periods these products are nearly orthogonal, to each other and to smooth functions.

    Attributes:
        frequency: ω, in radians for each of the input's own units. The envelope alone is warped.
    """

    frequency: float
    _ladder: dict[float, "WaveBasis"] = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_ladder": {}}

    @classmethod
    def of(cls, axis: Axis, lengthscale: float, frequency: float) -> "WaveBasis":
        """Return the wave with an envelope of this lengthscale, which must be on the axis's ladder."""
        return cls._on_ladder(axis, lengthscale, frequency, {})

    @classmethod
    def _on_ladder(
        cls, axis: Axis, lengthscale: float, frequency: float, ladder: dict[float, "WaveBasis"]
    ) -> "WaveBasis":
        if lengthscale not in ladder:
            trace, eigenvalues, coefficients = eigenfunctions(
                axis, axis.base_kernel(axis.nodes, lengthscale)[0]
            )
            pairs = np.repeat(eigenvalues / 2, 2), np.repeat(coefficients / np.sqrt(2), 2, axis=1)
            ladder[lengthscale] = cls(axis, lengthscale, trace, *pairs, frequency, ladder)
        return ladder[lengthscale]

    def stepped(self, step: int) -> "WaveBasis":
        return self._on_ladder(
            self.axis, self.axis.lengthscale_at(self.rung + step), self.frequency, self._ladder
        )

    def phases(self, x: Any) -> Any:
        """Return ωx, counted from the first node so that a large offset costs no digits."""
        return self.frequency * (x - self.axis.marginal.nodes[0])

    def carriers(self, positions: Array) -> Array:
        """Return √2·cos ωx and √2·sin ωx, shape (2, rows)."""
        phases = self.phases(self.axis.values(positions))
        return np.sqrt(2) * np.array([np.cos(phases), np.sin(phases)])

    def modulate(self, values: Array, positions: Array) -> Array:
        envelopes, remainder = values[:-1], values[-1]
        features = envelopes * self.carriers(positions)[np.arange(len(envelopes)) % 2]
        # A cosine without its sine leaves more than its half in some places, and less in others.
        unpaired = envelopes[-1] ** 2 - features[-1] ** 2 if len(features) % 2 else 0.0
        return np.vstack([features, remainder + unpaired])

    @cached_property
    def at_nodes(self) -> Array:
        """The envelopes of the cosines above those of the sines, so that inner products average the phase."""
        is_sine = np.arange(len(self.eigenvalues)) % 2
        envelopes = 2 * self._at_nodes()
        return np.vstack([envelopes * (1 - is_sine), envelopes * is_sine])

    def _kernel_on_grid(self) -> tuple[Array, Array | float]:
        return self.axis.base_kernel(self.axis.grid, self.lengthscale)


def frequencies(bases: tuple[Basis, ...]) -> set[tuple[int, float]]:
    """Return the column and the frequency of each wave among these bases."""
    return {(basis.axis.column, basis.frequency) for basis in bases if isinstance(basis, WaveBasis)}
