"""`InteractionGP`, the estimator that users meet."""

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from eqdisc import storage
from eqdisc.arrays import Array
from eqdisc.errors import InputError
from eqdisc.parallel import cluster
from eqdisc.particles import saving
from eqdisc.particles.distil.export import source_code
from eqdisc.particles.distil.formula import Formula, distil, piecewise
from eqdisc.particles.inference.design import ALIGNMENT, DISTANCE
from eqdisc.particles.inference.forces import as_list, build_force
from eqdisc.particles.inference.law import Law
from eqdisc.particles.inference.settings import checked_settings, given_values
from eqdisc.particles.inference.validation import HeldOutGain, held_out_gain
from eqdisc.particles.io.reading import PerParticle, read_tracks
from eqdisc.particles.observation.kinematics import Motion
from eqdisc.particles.simulate.dynamics import checked_start
from eqdisc.particles.simulate.learned import (
    TrackForecast,
    forecast,
    learned_system,
    mean_kernels,
    posterior_draw,
)
from eqdisc.particles.summary import describe, prior_verdicts
from eqdisc.priors import Prior
from eqdisc.priors.verdicts import as_table
from eqdisc.symbolic.effort import checked_effort
from eqdisc.symbolic.search import can_distribute, open_engines

log = logging.getLogger(__name__)
Types = Sequence[Any] | None


class InteractionGP:
    """A Gaussian process on the kernel φ by which particles act on each other.

        mᵢ ẍᵢ = F(xᵢ, ẋᵢ, α) + (1/N) Σⱼ sⱼ [φ(rᵢⱼ)(xⱼ − xᵢ) + ψ(rᵢⱼ)(ẋⱼ − ẋᵢ)] + noise

    At first order the left side is mᵢ ẋᵢ. A positive φ attracts. "auto" leaves a choice to the evidence.

    Args:
        order: 2 for inertial motion, 1 for overdamped.
        force: "none", "friction", "self-propelled", "field", "trap", a `Wall`, a function
            `f(x, v, name=start, …)`, or a list of these. "auto" chooses among the first three.
        box: The period along all axes or along each, with inf for an open axis.
        cutoff: The distance beyond which particles do not interact.
        alignment: Whether there is a kernel ψ on velocity differences.
        masses: A column's name, a value for each id, or "learn". By default all are 1.
        strengths: The factors sⱼ, given in the same ways, or None for all 1.
        normalise: False drops the 1/N, and a number fixes N. By default N is a run's mean count.
        dt: The time that one unit of the time column stands for.
        priors: `Value`, `Monotonic` and `ZeroBeyond` in the input "r", or their texts. Each binds every φ,
            unless its `parameter` names kernels: "psi", or with species "phi[A,B]" for how B acts on A.

    Attributes:
        formulas_: The latest formula that was distilled for each kernel, by the kernel's name.
        held_out_: The result of `held_out`, once that has run.
    """

    def __init__(
        self,
        order: int | str = "auto",
        force: Any = "auto",
        box: Any = None,
        cutoff: float | None = None,
        *,
        alignment: bool | str = "auto",
        masses: PerParticle = None,
        strengths: PerParticle = "auto",
        normalise: bool | float = True,
        dt: float | None = None,
        priors: Sequence[Prior | str] = (),
    ) -> None:
        self.order, self.force, self.box, self.cutoff = order, force, box, cutoff
        self.alignment, self.masses, self.strengths = alignment, masses, strengths
        self.normalise, self.dt, self.priors = normalise, dt, priors
        self._set_fit(None, None)

    def _set_fit(self, law: Law | None, motion: Motion | None) -> None:
        self._law, self._motion = law, motion
        self.formulas_: dict[str, Formula] = {}
        self.held_out_: HeldOutGain | None = None

    def fit(
        self, tracks: Any, *, scheduler: Any = None, checkpoint: str | os.PathLike[str] | None = None
    ) -> Self:
        """Learn from a path, or a long table: [run,] t, id, [type,] x, [y, z,] [vx, …,] [ax, …].

        With a Dask `scheduler`, as in `discover`, the sums over pairs run on its workers.
        `checkpoint` is a file that keeps the fit. A fit of the same tracks and settings resumes from it.
        """
        settings = checked_settings(self)
        masses, strengths = given_values(self.masses), given_values(self.strengths)
        # The matrices are small, so more threads only wait for each other.
        with cluster.use_scheduler(scheduler, tracks), threadpool_limits(1, "blas"):
            raw = read_tracks(
                cluster.compute(tracks), box=self.box, dt=self.dt, masses=masses, strengths=strengths
            )
            law, motion = saving.learn_or_resume(raw, settings, checkpoint)
        self._set_fit(law, motion)
        for note in law.notes:
            log.info(note)
        for verdict in prior_verdicts(law, ()):
            if verdict.contradicted:
                log.warning(verdict.warning)
        return self

    @property
    def law_(self) -> Law:
        """All that was learned."""
        if self._law is None:
            raise InputError("The model is not fitted yet. Call fit(tracks) first.")
        if self._law.structure.force.lacks_functions:
            self._restore_functions(self._law)
        return self._law

    def _restore_functions(self, law: Law) -> None:
        """Give a loaded law any functions that the user has since put into `force`."""
        if functions := list(filter(callable, as_list(self.force))):
            force = law.structure.force.with_functions(
                build_force(functions, law.dimensions, law.structure.order)
            )
            self._law = law = replace(law, structure=replace(law.structure, force=force))
            self.formulas_ = {name: replace(formula, law=law) for name, formula in self.formulas_.items()}

    @property
    def motion_(self) -> Motion:
        """The tracks that the model was fitted to. A saved result does not hold them."""
        if self._motion is None:
            raise InputError("The model holds no tracks, as it was loaded or never fitted. Call fit(tracks).")
        return self._motion

    @property
    def parameters(self) -> dict[str, float]:
        """The force's parameters, and the noise: `sigma`, and for differenced tracks its sources."""
        law = self.law_
        alpha = law.estimate(law.flat).alpha.tolist()
        return dict(zip(law.structure.force.names, alpha, strict=True)) | dict(law.noise)

    @property
    def constants(self) -> pd.DataFrame:
        """The force's parameters and any learned strengths and masses: name, value, standard_error."""
        return self.law_.flat_constants

    @property
    def standard_errors(self) -> dict[str, float]:
        constants = self.constants
        return dict(zip(constants["name"], constants["standard_error"].tolist(), strict=True))

    @property
    def particles(self) -> pd.DataFrame:
        """Each id's type, mass and strength, given or learned, in the order that `simulate` expects."""
        law = self.law_
        species, mass, strength = law.traits(law.flat)
        columns = {"type": [law.roster.types[index] for index in species], "mass": mass, "strength": strength}
        return pd.DataFrame(columns, index=pd.Index(law.roster.ids, name="id"))

    @property
    def interacts(self) -> bool:
        """Whether the data gives evidence of any interaction."""
        return any(map(self.law_.acts, self.law_.observed_kernels))

    def prior_checks(self) -> pd.DataFrame:
        """Return how each prior was checked in the GP and the formulas, and the evidence against it."""
        return as_table(prior_verdicts(self.law_, self.formulas_.values()))

    def phi(self, r: ArrayLike, return_std: bool = False, *, types: Types = None) -> Any:
        """Return φ's posterior mean at r, and on request its sd. `types` is (acted on, acting)."""
        mean, sd = self.law_.predict(self.law_.kernel_index(DISTANCE, types), r)
        return (mean, sd) if return_std else mean

    def psi(self, r: ArrayLike, return_std: bool = False, *, types: Types = None) -> Any:
        """Like `phi`, for the alignment kernel."""
        mean, sd = self.law_.predict(self.law_.kernel_index(ALIGNMENT, types), r)
        return (mean, sd) if return_std else mean

    def simulate(
        self,
        x0: ArrayLike,
        v0: ArrayLike | None,
        t: ArrayLike,
        *,
        ids: ArrayLike | None = None,
        noise: bool = False,
        seed: int = 0,
    ) -> tuple[Array, Array]:
        """Return positions and velocities, each (time, particle, dimension), under the posterior mean.

        Args:
            x0: The positions at t[0], shape (particles, dimensions). `v0` may be None, for rest.
            ids: For each row of x0, the observed particle whose type, mass and strength it has.
            noise: Add the random force that the fit found.
        """
        law = self.law_
        x, v, times = checked_start(x0, v0, t, law.dimensions)
        diffusion = law.noise.get("diffusion", 0.0) if noise else 0.0
        return learned_system(law, mean_kernels(law), law.flat, x, ids).simulate(x, v, times, diffusion, seed)

    def simulate_ensemble(
        self,
        x0: ArrayLike,
        v0: ArrayLike | None,
        t: ArrayLike,
        draws: int = 20,
        *,
        ids: ArrayLike | None = None,
        seed: int = 0,
    ) -> tuple[Array, Array]:
        """Simulate under posterior draws. Both arrays are (draw, time, particle, dimension)."""
        law, rng = self.law_, np.random.default_rng(seed)
        x, v, times = checked_start(x0, v0, t, law.dimensions)
        if draws < 1:
            raise InputError(f"draws is {draws}. It must be at least 1.")
        systems = (learned_system(law, *posterior_draw(law, rng), x, ids) for _ in range(draws))
        runs = np.array([system.simulate(x, v, times) for system in systems])
        return runs[:, 0], runs[:, 1]

    def forecast(self, seed: int = 0) -> TrackForecast:
        """Simulate the start of the tracks, for the plots that compare it with what was observed."""
        return forecast(self.law_, self.motion_, seed)

    def distil(
        self,
        engine: str = "auto",
        *,
        types: Types = None,
        kernel: str = "phi",
        seed: int = 0,
        effort: str = "normal",
    ) -> Formula:
        """Return a closed form for φ, or with kernel="psi" for ψ, refitted on the tracks.

        `effort` is how far the search goes: "quick", "normal" or "thorough".
        """
        return self._distil([self.law_.kernel_index(kernel, types)], engine, seed, effort)[0]

    def distil_all(
        self, engine: str = "auto", *, seed: int = 0, effort: str = "normal", scheduler: Any = None
    ) -> list[Formula]:
        """Distil every kernel, with one start of the engines, or side by side on a Dask `scheduler`."""
        with cluster.use_scheduler(scheduler):
            return self._distil(self.law_.observed_kernels, engine, seed, effort)

    def _distil(self, kernels: list[int], engine: str, seed: int, effort: str) -> list[Formula]:
        checked_effort(effort)
        with (
            open_engines(engine) as engines,
            threadpool_limits(1, "blas"),
            cluster.run_locally(not can_distribute(engines)),
        ):
            distil_kernel = partial(distil, self.law_, engines=engines, seed=seed, effort=effort)
            formulas = list(cluster.parallel_map(distil_kernel, kernels))
        self.formulas_ |= {self.law_.kernel_name(formula.kernel): formula for formula in formulas}
        return formulas

    def with_formula(self, formula: Formula) -> Self:
        """Return a copy of the model that saves, exports and reports with this formula for its kernel."""
        target = self.law_.posterior.statistics.target
        if not np.array_equal(formula.law.posterior.statistics.target, target):
            raise InputError("That formula was distilled from another fit. Use one of this model's own.")
        model = copy.copy(self)
        model.formulas_ = self.formulas_ | {self.law_.kernel_name(formula.kernel): formula}
        return model

    def held_out(self) -> HeldOutGain:
        """Refit on the first 70% of the frames, and score forecasts of the rest against no interaction."""
        if self.held_out_ is None:
            with threadpool_limits(1, "blas"):
                self.held_out_ = held_out_gain(self.motion_, self.law_)
        return self.held_out_

    def export(self, language: str) -> str:
        """Return the formulas distilled so far as "python", "c", "fortran" or "latex"."""
        structure = self.law_.structure
        kernels = {
            structure.kernels[formula.kernel]: piecewise(formula) for formula in self.formulas_.values()
        }
        return source_code(kernels, structure.types, language)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its formulas, without the tracks. `eqdisc.load` opens the file."""
        state = {
            "law": saving.law_state(self.law_),
            "formulas": [saving.formula_state(formula) for formula in self.formulas_.values()],
            "held_out": self.held_out_ and asdict(self.held_out_),
        }
        storage.write(path, "particles", state)

    @classmethod
    def from_state(cls, state: saving.State) -> Self:
        """Return the model that `save` wrote."""
        # As in the fit: on nearly exact data, the rounding of another thread count shows in φ.
        with threadpool_limits(1, "blas"):
            law = saving.law_from_state(state["law"])
        model = cls(
            law.structure.order, box=law.box, cutoff=law.structure.cutoff, normalise=law.fixed_divisor or True
        )
        model.priors = law.priors
        model._set_fit(law, None)
        formulas = [saving.formula_from_state(saved, law) for saved in state["formulas"]]
        model.formulas_ = {law.kernel_name(formula.kernel): formula for formula in formulas}
        model.held_out_ = state["held_out"] and HeldOutGain(**state["held_out"])
        # This reads every part of the state, so that damage shows now and not at some later call.
        with threadpool_limits(1, "blas"):
            repr(model)
        return model

    def __repr__(self) -> str:
        if self._law is None:
            return f"InteractionGP(order={self.order!r}, force={self.force!r}), not fitted"
        return describe(self._law, self.formulas_, self.held_out_)
