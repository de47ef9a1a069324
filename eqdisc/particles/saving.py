"""A law and its formulas as plain state. The posterior follows from the summary, so it is not saved."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from eqdisc import priors as declarations
from eqdisc.formulas.serialise import from_json, to_json
from eqdisc.particles.binding import Bound
from eqdisc.particles.design import Structure
from eqdisc.particles.distances import Distances
from eqdisc.particles.forces import Force, Term, Wall, build_force
from eqdisc.particles.formula import Form, Formula
from eqdisc.particles.knowledge import check_kinds, reaches_of
from eqdisc.particles.law import Law, Roster
from eqdisc.particles.posterior import Summary, condition
from eqdisc.particles.prior import Prior
from eqdisc.particles.reading import plain_label
from eqdisc.particles.splines import Grid

State = dict[str, Any]
_PLAIN = ("origin", "noise", "dimensions", "box", "divisor", "mean_divisor", "differenced")
_STRUCTURE = ("order", "cutoff", "learn_strengths", "learn_masses")
_SUMMARY = ("design", "linear", "target", "rest", "count")


def law_state(law: Law) -> State:
    structure, posterior = law.structure, law.posterior
    return {
        **{name: getattr(law, name) for name in _PLAIN},
        **{name: getattr(structure, name) for name in _STRUCTURE},
        "kinds": structure.kinds,
        "force": [
            {"name": t.name, "parameters": list(t.start), "outline": t.outline} for t in structure.force.terms
        ],
        "grid": asdict(structure.grid),
        "summary": {name: getattr(posterior.summary, name) for name in _SUMMARY},
        "priors": [asdict(prior) for prior in posterior.priors],
        "sigma": posterior.sigma,
        "roster": asdict(law.roster),
        "distances": asdict(law.distances),
        "notes": law.notes,
        "bias": law.bias,
        "known": law.binding
        and {
            "declared": [prior.to_json() for prior in law.known],
            "evidence": law.evidence,
            "priors": [asdict(prior) for prior in law.bound.posterior.priors],
            "sigma": law.bound.posterior.sigma,
        },
    }


def law_from_state(state: State) -> Law:
    grid, roster = Grid(**state["grid"]), state["roster"]
    roster = Roster(**roster | {name: tuple(map(plain_label, roster[name])) for name in ("ids", "types")})
    force = Force(tuple(_term(saved, state["dimensions"]) for saved in state["force"]))
    given = {name: state[name] for name in _STRUCTURE}
    structure = Structure(
        force=force, kinds=tuple(map(str, state["kinds"])), types=len(roster.types), grid=grid, **given
    )
    summary = Summary(grid, **state["summary"])
    if summary.design.shape != (len(summary.target), len(structure.kernels) * grid.size):
        raise ValueError("the summary does not match the grid")
    posterior = condition(summary, [Prior(**prior) for prior in state["priors"]], state["sigma"])
    law = Law(
        structure=structure,
        posterior=posterior,
        roster=roster,
        distances=Distances(**state["distances"]),
        notes=tuple(state["notes"]),
        bias=None if state.get("bias") is None else np.reshape(state["bias"], posterior.values.shape),
        **{name: state[name] for name in _PLAIN},
    )
    law = _with_known(law, state["known"]) if state.get("known") else law
    if not np.isfinite(law.own_constants["value"].to_numpy(float)).all():
        raise ValueError("the parameters are not finite")
    return law


def _with_known(law: Law, state: State) -> Law:
    known = tuple(map(declarations.Prior.from_json, state["declared"]))
    check_kinds(known)
    evidence = tuple(float(nats) for nats, _ in zip(state["evidence"], known, strict=True))
    structure = replace(law.structure, reaches=reaches_of(known, law.roster.types))
    law = replace(law, structure=structure, known=known, evidence=evidence)
    priors = [Prior(**prior) for prior in state["priors"]]
    return replace(law, binding=Bound.of(law.posterior, law.demands(known), priors, state["sigma"]))


def _term(saved: State, dimensions: int) -> Term:
    if saved["name"] == "function":
        return Term("function", None, dict.fromkeys(saved["parameters"], 0.0))
    given = Wall(saved["outline"]) if saved["name"] == "wall" else saved["name"]
    return build_force(given, dimensions, order=2).terms[0]


def formula_state(formula: Formula) -> State:
    forms = [vars(form) | {"tree": to_json(form.tree)} for form in formula.forms]
    return {name: value for name, value in vars(formula).items() if name != "law"} | {"forms": forms}


def formula_from_state(state: State, law: Law) -> Formula:
    forms = tuple(Form(**form | {"tree": from_json(form["tree"])}) for form in state["forms"])
    return Formula(
        law,
        state["kernel"],
        forms,
        state["errors"],
        state["flat"],
        state["flat_errors"],
        tuple(state["steps"]),
    )
