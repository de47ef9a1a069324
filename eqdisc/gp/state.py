"""A fitted GP as plain numbers, for the result file.

Eigenvectors are stored, not solved again: their signs differ between machines.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from eqdisc.data import Schema
from eqdisc.gp.axis import Axis, Basis
from eqdisc.gp.comparison import Standing
from eqdisc.gp.components import Component, Part, Share
from eqdisc.gp.job import Fitted
from eqdisc.gp.latent import Latent
from eqdisc.gp.marginal import Marginal, Warp
from eqdisc.gp.posterior import Posterior, axes_of
from eqdisc.gp.stand_ins import StandIn
from eqdisc.gp.terms import Term
from eqdisc.likelihoods import from_json

State = dict[str, Any]


def to_state(fitted: Fitted) -> State:
    posterior, components = fitted.posterior, fitted.components
    terms = [term for latent in posterior.latents for term in latent.terms]
    terms += [term for component in components for term in component.part.terms]
    sizes: dict[Basis, int] = {}
    for term in terms:
        for basis, degree in zip(term.bases, term.degrees.T, strict=True):
            sizes[basis] = max(sizes.get(basis, 0), degree.max() + 1)
    places = {basis: place for place, basis in enumerate(sizes)}

    def plain(terms: Sequence[Term]) -> list[State]:
        return [
            {"bases": [places[b] for b in t.bases], "variance": t.variance, "degrees": t.degrees.tolist()}
            | ({"finite": True} if t.finite else {})
            for t in terms
        ]

    return {
        "schema": fitted.schema.to_json(),
        "standings": [asdict(one) for one in fitted.standings],
        "stand_ins": [asdict(one) for one in fitted.stand_ins],
        "likelihood": posterior.likelihood.to_json(),
        "axes": [
            {"column": a.column, "marginal": asdict(a.marginal), "warp": a.warp and asdict(a.warp)}
            for a in axes_of(terms)
        ],
        "bases": [
            {
                "column": basis.axis.column,
                "lengthscale": basis.lengthscale,
                "trace": basis.trace,
                "eigenvalues": basis.eigenvalues[:size],
                "coefficients": basis.coefficients[:, :size],
            }
            for basis, size in sizes.items()
        ],
        "latents": [
            {
                "offset": latent.offset,
                "scale": latent.scale,
                "ceiling": latent.ceiling,
                "terms": plain(latent.terms),
                "mean": latent.mean,
                "precision": latent.precision[np.tril_indices(len(latent.mean))],
            }
            for latent in posterior.latents
        ],
        "components": [
            {
                "parameter": component.parameter,
                "inputs": component.inputs,
                "share": asdict(component.share),
                "terms": plain(component.part.terms),
                "columns": component.part.columns,
                "mixing": component.part.mixing,
            }
            for component in components
        ],
    }


def from_state(state: State) -> Fitted:
    axes = {
        a["column"]: Axis(a["column"], Marginal(**a["marginal"]), a["warp"] and Warp(**a["warp"]))
        for a in state["axes"]
    }
    bases = [
        Basis(axes[b["column"]], b["lengthscale"], b["trace"], b["eigenvalues"], b["coefficients"])
        for b in state["bases"]
    ]

    def terms(holder: State) -> tuple[Term, ...]:
        return tuple(
            Term(
                tuple(bases[i] for i in t["bases"]),
                t["variance"],
                np.array(t["degrees"], dtype=int),
                t.get("finite", False),
            )
            for t in holder["terms"]
        )

    likelihood, latents = from_json(state["likelihood"]), {}
    for parameter, saved in zip(likelihood.parameters, state["latents"], strict=True):
        size = len(saved["mean"])
        precision, lower = np.empty((size, size)), np.tril_indices(size)
        precision[lower] = precision.T[lower] = saved["precision"]
        latents[parameter.name] = Latent(
            saved["offset"], saved["scale"], terms(saved), saved["mean"], precision, float(saved["ceiling"])
        )
    components = [
        Component(
            saved["parameter"],
            tuple(saved["inputs"]),
            Share(**saved["share"]),
            latents[saved["parameter"]],
            Part(terms(saved), saved["columns"], saved["mixing"]),
        )
        for saved in state["components"]
    ]
    return Fitted(
        Schema.from_json(state["schema"]),
        Posterior(likelihood, tuple(latents.values())),
        components,
        [Standing(**one) for one in state["standings"]],
        [StandIn(**one) for one in state["stand_ins"]],
    )
