"""A fitted GP as plain numbers, for the result file.

Eigenvectors are stored, not solved again: their signs differ between machines.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from eqdisc.arrays import Array
from eqdisc.data import Schema
from eqdisc.formulas import serialise
from eqdisc.gp.constrained.latent import ConditionedLatent, LatentStructure, StructuredLatent
from eqdisc.gp.constrained.posterior import ConstrainedPosterior
from eqdisc.gp.inference.latent import Latent
from eqdisc.gp.inference.posterior import Posterior
from eqdisc.gp.kernels.axis import Axis, Basis
from eqdisc.gp.kernels.marginal import Marginal, NoWarp, Warp
from eqdisc.gp.kernels.terms import Term, axes_of
from eqdisc.gp.kernels.wave import WaveBasis
from eqdisc.gp.pipeline import FittedGP
from eqdisc.gp.selection.likelihoods import ValidationScore
from eqdisc.gp.sensitivity.components import AnovaEffect, Component, SobolIndex, StandIn
from eqdisc.likelihoods import from_json
from eqdisc.priors import Prior
from eqdisc.priors.compilation import ConstraintSet
from eqdisc.priors.setting import Box, Setting, discrete_inputs
from eqdisc.priors.verdicts import Verdict

State = dict[str, Any]


def to_state(fitted: FittedGP) -> State:
    """Return the fit with each axis and basis once. Terms refer to bases, and bases to axes, by index."""
    posterior = fitted.posterior
    terms = [term for latent in posterior.latents for term in latent.terms]
    terms += [term for component in fitted.components for term in component.effect.terms]
    sizes = _eigenfunctions_in_use(terms)
    bases = list(sizes)
    latent_axes = [axis for latent in posterior.latents for axis in latent.axes]
    axes = list(dict.fromkeys([basis.axis for basis in bases] + latent_axes))
    if isinstance(posterior, ConstrainedPosterior):
        # These latents have no finite precision. Their roots are saved with the constraints.
        latents = [_save_latent(latent, bases, precision=None) for latent in posterior.latents]
        constraints = _save_constraints(posterior, axes)
    else:
        latents = [_save_latent(latent, bases, _pack(latent.precision)) for latent in posterior.latents]
        constraints = None
    return {
        "schema": fitted.schema.to_json(),
        "standings": [asdict(score) for score in fitted.validation_scores],
        "stand_ins": [asdict(stand_in) for stand_in in fitted.stand_ins],
        "likelihood": posterior.likelihood.to_json(),
        "axes": [_save_axis(axis) for axis in axes],
        "bases": [_save_basis(basis, sizes[basis], axes) for basis in bases],
        "latents": latents,
        "informed": constraints,
        "components": [_save_component(component, bases) for component in fitted.components],
    }


def from_state(state: State) -> FittedGP:
    """Undo `to_state`. It also reads format 1."""
    schema = Schema.from_json(state["schema"])
    likelihood = from_json(state["likelihood"])
    axes = [_load_axis(saved) for saved in state["axes"]]
    bases = [_load_basis(saved, axes) for saved in state["bases"]]
    posterior = Posterior(likelihood, tuple(_load_latent(saved, bases) for saved in state["latents"]))
    if state.get("informed"):
        posterior = _load_constraints(state["informed"], posterior, schema, axes)
    names = [parameter.name for parameter in likelihood.parameters]
    latents = dict(zip(names, posterior.latents, strict=True))
    return FittedGP(
        schema,
        posterior,
        [_load_component(saved, latents[saved["parameter"]], bases) for saved in state["components"]],
        [ValidationScore(**saved) for saved in state["standings"]],
        [StandIn(**saved) for saved in state["stand_ins"]],
    )


def _eigenfunctions_in_use(terms: Sequence[Term]) -> dict[Basis, int]:
    sizes: dict[Basis, int] = {}
    for term in terms:
        for basis, degree in zip(term.bases, term.degrees.T, strict=True):
            sizes[basis] = max(sizes.get(basis, 0), degree.max() + 1)
    return sizes


def _save_axis(axis: Axis) -> State:
    warp = asdict(axis.warp) if isinstance(axis.warp, Warp) else None
    return {
        "column": axis.column,
        "marginal": asdict(axis.marginal),
        "warp": warp,
        "polynomial": axis.polynomial,
    }


def _load_axis(saved: State) -> Axis:
    warp = Warp(**saved["warp"]) if saved["warp"] else NoWarp()
    return Axis(saved["column"], Marginal(**saved["marginal"]), warp, saved.get("polynomial", False))


def _save_basis(basis: Basis, size: int, axes: Sequence[Axis]) -> State:
    saved = {
        "axis": axes.index(basis.axis),
        "lengthscale": basis.lengthscale,
        "trace": basis.trace,
        "eigenvalues": basis.eigenvalues[:size],
        "coefficients": basis.coefficients[:, :size],
    }
    return saved | {"frequency": basis.frequency} if isinstance(basis, WaveBasis) else saved


def _load_basis(saved: State, axes: Sequence[Axis]) -> Basis:
    # Format 1 had one axis for each column, and named it by that.
    index = saved["axis"] if "axis" in saved else [axis.column for axis in axes].index(saved["column"])
    fields = axes[index], saved["lengthscale"], saved["trace"], saved["eigenvalues"], saved["coefficients"]
    return WaveBasis(*fields, saved["frequency"]) if "frequency" in saved else Basis(*fields)


def _save_term(term: Term, bases: Sequence[Basis]) -> State:
    indices = [bases.index(basis) for basis in term.bases]
    saved = {"bases": indices, "variance": term.variance, "degrees": term.degrees.tolist()}
    return saved | {"finite": True} if term.finite else saved


def _load_term(saved: State, bases: Sequence[Basis]) -> Term:
    degrees = np.array(saved["degrees"], dtype=int)
    return Term(
        tuple(bases[i] for i in saved["bases"]), saved["variance"], degrees, saved.get("finite", False)
    )


def _save_latent(latent: Latent, bases: Sequence[Basis], precision: Array | None) -> State:
    return {
        "offset": latent.offset,
        "scale": latent.scale,
        "ceiling": latent.ceiling,
        "terms": [_save_term(term, bases) for term in latent.terms],
        "mean": latent.mean,
        "precision": precision,
    }


def _load_latent(saved: State, bases: Sequence[Basis]) -> Latent:
    terms = tuple(_load_term(term, bases) for term in saved["terms"])
    mean = saved["mean"]
    precision = np.empty((0, 0)) if saved["precision"] is None else _unpack(saved["precision"], len(mean))
    return Latent(saved["offset"], saved["scale"], terms, mean, precision, float(saved["ceiling"]))


def _pack(matrix: Array) -> Array:
    return matrix[np.tril_indices(len(matrix))]


def _unpack(triangle: Array, size: int) -> Array:
    symmetric = np.empty((size, size))
    lower = np.tril_indices(size)
    symmetric[lower] = symmetric.T[lower] = triangle
    return symmetric


def _save_component(component: Component, bases: Sequence[Basis]) -> State:
    return {
        "parameter": component.parameter,
        "inputs": component.inputs,
        "share": asdict(component.share),
        "terms": [_save_term(term, bases) for term in component.effect.terms],
        "columns": component.effect.indices,
        "mixing": component.effect.mixing,
    }


def _load_component(saved: State, latent: Latent, bases: Sequence[Basis]) -> Component:
    effect = AnovaEffect(
        tuple(_load_term(term, bases) for term in saved["terms"]), saved["columns"], saved["mixing"]
    )
    return Component(saved["parameter"], tuple(saved["inputs"]), SobolIndex(**saved["share"]), latent, effect)


def _save_constraints(posterior: ConstrainedPosterior, axes: Sequence[Axis]) -> State:
    """Return what priors add. `axes` are those that are saved, and hold every latent's own."""
    setting = posterior.constraint_set.setting
    return {
        "priors": [prior.to_json() for prior in posterior.constraint_set.priors],
        "verdicts": [verdict.to_json() for verdict in posterior.verdicts],
        "target": setting.target,
        "observed": not setting.is_potential,
        "starts": setting.starts,
        "scales": setting.scales,
        "knots": np.concatenate([np.zeros(0), *setting.box.knots.values()]),
        "counts": [len(knots) for knots in setting.box.knots.values()],
        "latents": [_save_structure(latent, axes) for latent in posterior.latents],
    }


def _save_structure(latent: StructuredLatent, axes: Sequence[Axis]) -> State:
    structure = latent.structure
    sources = {structure.names[axis.column]: axis for axis in axes_of(latent.terms)}
    sources |= {name: structure.sources[name] for name in latent.inputs}
    return {
        "sources": {name: axes.index(axis) for name, axis in sources.items()},
        "known": serialise.to_json(structure.known),
        "known_sd": structure.known_sd,
        "closed": structure.closed,
        "root": _pack(latent.root),
        "divergence": latent.divergence,
    }


def _load_constraints(
    state: State, plain: Posterior, schema: Schema, axes: Sequence[Axis]
) -> ConstrainedPosterior:
    """Return the posterior under priors. Its constraints are compiled anew, over the saved box."""
    knots = dict(zip(schema.names, np.split(state["knots"], np.cumsum(state["counts"]))[:-1], strict=True))
    box = Box(knots, discrete_inputs(schema), {name: (x[0], x[-1]) for name, x in knots.items()})
    starts, scales, likelihood = tuple(state["starts"]), tuple(state["scales"]), plain.likelihood
    setting = Setting(schema, likelihood, state["target"], box, starts, scales, not state["observed"])
    constraint_set = ConstraintSet.of(list(map(Prior.from_json, state["priors"])), setting)
    latents = []
    for index, (latent, saved) in enumerate(zip(plain.latents, state["latents"], strict=True)):
        structure = LatentStructure(
            sources={name: axes[i] for name, i in saved["sources"].items()},
            group=constraint_set.latents[index].group,
            known=serialise.from_json(saved["known"]),
            known_sd=saved["known_sd"],
            forbidden=constraint_set.latents[index].forbidden,
            closed=saved["closed"],
            scaling=schema.transform.scaling(likelihood, index),
        )
        root = np.tril(_unpack(saved["root"], len(latent.mean)))
        latents.append(ConditionedLatent.from_root(latent, structure, latent.mean, root, saved["divergence"]))
    verdicts = tuple(map(Verdict.from_json, state["verdicts"]))
    return ConstrainedPosterior(likelihood, tuple(latents), constraint_set, verdicts)
