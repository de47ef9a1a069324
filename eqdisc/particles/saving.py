"""A law and its formulas as plain state, for result files and checkpoints.

The posterior follows from the sufficient statistics, so it is not saved.
"""

import hashlib
import os
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from eqdisc.errors import InputError
from eqdisc.formulas.serialise import from_json, to_json
from eqdisc.particles.distil.formula import Formula
from eqdisc.particles.distil.scoring import Form
from eqdisc.particles.inference.constrained import ConstrainedKernels
from eqdisc.particles.inference.constraints import check_kinds, reaches_of
from eqdisc.particles.inference.design import ModelStructure, SplineGrid
from eqdisc.particles.inference.forces import Force, ForceTerm, Wall, build_force, unsaved_function
from eqdisc.particles.inference.gp import KernelPosterior, KernelPrior, SufficientStatistics, condition
from eqdisc.particles.inference.law import Law, Roster
from eqdisc.particles.inference.learning import learn, prepare_tracks
from eqdisc.particles.inference.settings import InteractionSettings
from eqdisc.particles.io.tracks import Tracks, plain_label
from eqdisc.particles.observation.kinematics import Motion, estimate_motion
from eqdisc.particles.observation.pairs import Distances
from eqdisc.priors import Prior
from eqdisc.storage.archive import Checkpoint
from eqdisc.symbolic.effort import checked_effort
from eqdisc.symbolic.front import Front

State = dict[str, Any]
_PLAIN = ("origin", "noise", "dimensions", "box", "mean_divisor", "differenced")
_STRUCTURE = ("order", "cutoff", "learn_strengths", "learn_masses")
# The saved key of each field of the sufficient statistics.
_STATISTICS = {
    "design": "design",
    "linear": "linear",
    "target": "target",
    "unexplained": "rest",
    "count": "count",
}


def law_state(law: Law) -> State:
    """Return a law as plain data and arrays."""
    structure, posterior = law.structure, law.posterior
    return {
        **{name: getattr(law, name) for name in _PLAIN},
        **{name: getattr(structure, name) for name in _STRUCTURE},
        "divisor": law.fixed_divisor,
        "kinds": structure.kinds,
        "force": [
            {"name": term.name, "parameters": list(term.start), "outline": term.outline}
            for term in structure.force.terms
        ],
        "grid": asdict(structure.grid),
        "summary": {key: getattr(posterior.statistics, name) for name, key in _STATISTICS.items()},
        **_hyperparameters(posterior),
        "roster": asdict(law.roster),
        "distances": asdict(law.distances),
        "notes": law.notes,
        "bias": law.bias if law.differenced else None,
        "known": _priors_state(law) if law.priors else None,
    }


def _hyperparameters(posterior: KernelPosterior) -> State:
    return {"priors": [asdict(prior) for prior in posterior.priors], "sigma": posterior.sigma}


def _priors_state(law: Law) -> State:
    declared = [prior.to_json() for prior in law.priors]
    return {"declared": declared, "evidence": law.evidence, **_hyperparameters(law.constrained.posterior)}


def law_from_state(state: State) -> Law:
    """Return the law that `law_state` describes."""
    labels = {name: tuple(map(plain_label, state["roster"][name])) for name in ("ids", "types")}
    roster = Roster(**state["roster"] | labels)
    grid = SplineGrid(**state["grid"])
    structure = ModelStructure(
        force=Force(tuple(_term(saved, state["dimensions"]) for saved in state["force"])),
        kinds=tuple(map(str, state["kinds"])),
        types=len(roster.types),
        grid=grid,
        **{name: state[name] for name in _STRUCTURE},
    )
    statistics = SufficientStatistics(
        grid, **{name: state["summary"][key] for name, key in _STATISTICS.items()}
    )
    if statistics.design.shape != (len(statistics.target), len(structure.kernels) * grid.size):
        raise ValueError("the sufficient statistics do not match the grid")
    posterior = condition(statistics, [KernelPrior(**prior) for prior in state["priors"]], state["sigma"])
    shape = posterior.values.shape
    law = Law(
        structure=structure,
        posterior=posterior,
        constrained=ConstrainedKernels(posterior, {}),
        bias=np.zeros(shape) if state.get("bias") is None else np.reshape(state["bias"], shape),
        roster=roster,
        distances=Distances(**state["distances"]),
        fixed_divisor=state["divisor"],
        notes=tuple(state["notes"]),
        **{name: state[name] for name in _PLAIN},
    )
    if state.get("known"):
        law = _with_priors(law, state["known"])
    if not np.isfinite(law.flat_constants["value"].to_numpy(float)).all():
        raise ValueError("the parameters are not finite")
    return law


def _with_priors(law: Law, state: State) -> Law:
    priors = tuple(map(Prior.from_json, state["declared"]))
    check_kinds(priors)
    evidence = tuple(float(nats) for nats, _ in zip(state["evidence"], priors, strict=True))
    structure = replace(law.structure, reaches=reaches_of(priors, law.roster.types))
    law = replace(law, structure=structure, priors=priors, evidence=evidence)
    kernel_priors = [KernelPrior(**prior) for prior in state["priors"]]
    constrained = ConstrainedKernels.of(law.posterior, law.constraints(priors), kernel_priors, state["sigma"])
    return replace(law, constrained=constrained)


def _term(saved: State, dimensions: int) -> ForceTerm:
    if saved["name"] == "function":
        return ForceTerm("function", unsaved_function, dict.fromkeys(saved["parameters"], 0.0))
    given = Wall(saved["outline"]) if saved["name"] == "wall" else saved["name"]
    return build_force(given, dimensions, order=2).terms[0]


def formula_state(formula: Formula) -> State:
    """Return a formula, without its law, as plain data and arrays."""
    return {
        "kernel": formula.kernel,
        "forms": [vars(form) | {"tree": to_json(form.tree)} for form in formula.forms],
        "errors": formula.errors,
        "flat": formula.flat,
        "flat_errors": formula.flat_errors,
        "steps": formula.steps,
        "effort": formula.effort,
    }


def formula_from_state(state: State, law: Law) -> Formula:
    """Return the formula that `formula_state` describes."""
    forms = tuple(Form(**form | {"tree": from_json(form["tree"])}) for form in state["forms"])
    front = Front(forms, steps=tuple(state["steps"]))
    effort = checked_effort(state.get("effort", "normal"))
    return Formula(law, state["kernel"], front, state["errors"], state["flat"], state["flat_errors"], effort)


def learn_or_resume(
    tracks: Tracks, settings: InteractionSettings, path: str | os.PathLike[str] | None
) -> tuple[Law, Motion]:
    """Do what `learn` does: from `path` if that holds this very fit, else anew and saved there."""
    if path is None:
        return learn(tracks, settings)
    if any(callable(force) and not isinstance(force, Wall) for force in settings.forces):
        raise InputError("A checkpoint cannot tell whether your own force has changed. Use save() instead.")
    forces = tuple(force.outline.tolist() if isinstance(force, Wall) else force for force in settings.forces)
    fingerprint = [
        hashlib.sha256(value.tobytes()).hexdigest() if isinstance(value, np.ndarray) else value
        for value in vars(tracks).values()
    ]
    checkpoint = Checkpoint(path, (replace(settings, forces=forces), fingerprint))
    if state := checkpoint.read():
        law = law_from_state(state)
        return law, estimate_motion(prepare_tracks(tracks, settings), law.structure.order)
    law, motion = learn(tracks, settings)
    checkpoint.write(law_state(law))
    return law, motion
