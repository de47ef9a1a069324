"""How well an equation's constants are known, and what that makes of its latents."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from eqdisc.arrays import Array
from eqdisc.discovery.equation import Equation
from eqdisc.formulas.constants import index_constants
from eqdisc.formulas.evaluation import Columns, jacobian
from eqdisc.likelihoods.quadrature import lattice, normal_lattice


@dataclass(frozen=True)
class Uncertainty:
    """The Laplace posterior of the constants. By default, they are exact.

    Attributes:
        root: R, where R·Rᵀ is their covariance. It keeps the digits that the product would lose.
        rows: How many rows they were fitted to.
        degrees_of_freedom: How many of those are left to measure the spread.
    """

    root: tuple[tuple[float, ...], ...] = ()
    rows: int = 0
    degrees_of_freedom: int = 0

    def latent_sd(self, equation: Equation, columns: Columns, rows: int) -> Array:
        """Return the sd of each latent that is no spread, by the delta method: shape (parameters, rows)."""
        names = [constant.name for constant in index_constants(equation.trees)[1]]
        sd = np.zeros((len(equation.trees), rows))
        for index, tree in enumerate(equation.latents):
            if self.root and not equation.likelihood.parameters[index].spread:
                root = np.array(self.root)[[names.index(c.name) for c in index_constants([tree])[1]]]
                sd[index] = np.linalg.norm(root.T @ jacobian(tree, columns or {"": sd[0]})[1], axis=0)
        return np.where(np.isfinite(sd), sd, 0.0)

    def draws(self, equation: Equation, columns: Columns, rows: int, count: int) -> Array:
        """Return latents that cover their posterior evenly, shape (parameters, count, rows).

        The noise's variance is an inverse χ², and the other latents are normal given it. For a Gaussian
        that makes the prediction Student's t.
        """
        parameters, freedom = equation.likelihood.parameters, self.degrees_of_freedom
        latents = equation.evaluate(columns, rows)[:, None]
        errors = (
            self.latent_sd(equation, columns, rows)[:, None]
            * normal_lattice(len(parameters), count)[..., None]
        )
        if not freedom or not any(parameter.spread for parameter in parameters):
            return latents + errors
        chi2 = special.chdtri(freedom, lattice(1, count))[:, None]
        exponents = np.array([parameter.sd_exponent for parameter in parameters])
        shifts = exponents[:, None, None] * np.log(self.rows / chi2) / 2
        return latents + errors * np.sqrt(freedom / chi2) + shifts

    @classmethod
    def from_json(cls, state: dict[str, Any], constants: int) -> "Uncertainty":
        root = tuple(tuple(map(float, row)) for row in state["root"])
        if root and np.shape(root) != (constants, constants):
            raise ValueError("The covariance does not match the constants.")
        return cls(root, int(state["rows"]), int(state["degrees_of_freedom"]))
