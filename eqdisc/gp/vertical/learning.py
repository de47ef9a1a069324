"""Alternate between the GP's terms and Gauss–Newton steps on the vertical weights, under one likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np

from eqdisc import progress
from eqdisc.arrays import Array
from eqdisc.data.vertical import Profile, VerticalInput
from eqdisc.gp.axis import Axis
from eqdisc.gp.rows import Rows
from eqdisc.gp.solver import ROUGH, Fit, solve
from eqdisc.gp.terms import Term
from eqdisc.gp.training import CENTRE_FIRST, constant_latents, improve, observed, set_back
from eqdisc.gp.vertical.forms import Quadratic, choose_form, fit_smooth, smooth_input
from eqdisc.gp.vertical.proposals import propose
from eqdisc.gp.vertical.sensitivity import Sensitivity
from eqdisc.gp.vertical.space import Space
from eqdisc.gp.working import WorkingProblem, working_problems
from eqdisc.likelihoods import Likelihood

Found = TypeVar("Found")

# Rounds in all, and the last in which a new input may join, since it needs a few to settle.
_ROUNDS, _LAST_OFFER = 9, 5
_MAX_INPUTS_OF_A_PROFILE = 3
# Moves of an input, in its own standard deviations: the longest in one round, and one that counts as none.
_MAX_MOVE, _STILL = 0.4, 0.1
# Two inputs of a profile that correlate this well are one.
_SAME = 0.97
# The GP absorbs any change of an input's scale, so the scale is pinned this much harder than all the rest.
_PIN = 100.0


@dataclass(frozen=True, eq=False)
class _Direction:
    """A derived input in the free form, scaled to unit variance, and how far it last moved."""

    space: Space
    factors: Array
    vector: Array
    values: Array
    move: float

    @classmethod
    def of(cls, space: Space, factors: Array, move: float = np.inf) -> "_Direction":
        factors = factors / np.linalg.norm(space.smooth_vectors @ factors)
        values = smooth_input(space, factors).evaluate(space.values)
        return cls(space, factors, space.smooth_vectors @ factors, values, move)

    def repeats(self, others: Sequence["_Direction"]) -> bool:
        return any(other.space is self.space and abs(other.vector @ self.vector) > _SAME for other in others)


def learn_vertical_inputs(
    scalars: Rows, profiles: Sequence[tuple[Profile, Array]], likelihood: Likelihood, max_order: int
) -> list[VerticalInput]:
    """Return the derived inputs that the data supports. Each profile comes with its columns in these rows."""
    spaces = [Space(profile, values) for profile, values in profiles]
    factors = likelihood.for_fitting(scalars.y).factors
    latents = [constant_latents(observed(scalars, factor), factor) for factor in factors]
    directions: list[_Direction] = []
    fits: list[Fit] = []
    rows, own_rows = scalars, [observed(scalars, factor) for factor in factors]
    with progress.step("Learning vertical weights", total=_ROUNDS) as advance:
        for number in range(_ROUNDS + 1):
            before, fits = fits, [solve(*own, ROUGH) for own in zip(own_rows, factors, latents, strict=True)]
            if any(map(set_back, fits, before)):
                break
            problems = list(map(working_problems, own_rows, [factor.density for factor in factors], fits))
            active = [
                Sensitivity(problem, factor.observe(scalars.y)[0])
                for factor, own in zip(factors, problems, strict=True)
                for parameter, problem in zip(factor.density.parameters, own, strict=True)
                if not parameter.constant and (not parameter.spread or number > CENTRE_FIRST)
            ]
            placed = zip(rows.axes[len(scalars.axes) :], directions, strict=True)
            used = {axis: one for axis, one in placed if any(latent.uses(axis) for latent in active)}
            model = _Joint(active, used)
            stepped = model.step()
            offers = _offers(active, spaces, stepped) if number <= _LAST_OFFER else []
            if number == _ROUNDS or (
                number > CENTRE_FIRST and not offers and all(d.move < _STILL / 3 for d in stepped)
            ):
                break
            kept = {
                axis: one
                for i, (axis, one) in enumerate(zip(used, stepped, strict=True))
                if not one.repeats(stepped[:i])
            }
            directions = [*kept.values(), *offers]
            rows = _with_inputs(scalars, directions)
            moved = dict(zip([*scalars.axes, *kept], rows.axes, strict=False))
            for i, factor in enumerate(factors):
                own_rows[i] = observed(rows, factor)
                carried = [_carried(problem, own_rows[i], moved) for problem in problems[i]]
                latents[i], _ = improve(carried, factor, min(max_order, 2), number >= CENTRE_FIRST)
            advance()
    return sorted(model.readable(np.log(len(rows)) / 2), key=lambda one: one.profile.name)


class _Joint:
    """The log-likelihood, summed over the latents, as a quadratic in the derived inputs' vectors."""

    def __init__(self, latents: Sequence[Sensitivity], used: dict[Axis, _Direction]) -> None:
        self._directions = list(used.values())
        ends = np.cumsum([0, *(len(one.vector) for one in self._directions)])
        self._places = [np.arange(*pair) for pair in pairwise(ends)]
        self._curvature, self._gradient = np.zeros((ends[-1], ends[-1])), np.zeros(ends[-1])
        self._change = np.zeros(ends[-1])
        for latent in latents:
            own = [
                (axis, one, at)
                for (axis, one), at in zip(used.items(), self._places, strict=True)
                if latent.uses(axis)
            ]
            if own:
                at = np.concatenate([at for *_, at in own])
                jacobians = [
                    latent.slope(axis, one.values) * one.space.coordinates[:, latent.chosen]
                    for axis, one, _ in own
                ]
                curvature, gradient = latent.quadratic(jacobians)
                self._curvature[np.ix_(at, at)] += curvature
                self._gradient[at] += gradient

    def step(self) -> list[_Direction]:
        """Move each input towards its best free form, given the moves of the others."""

        def fit(one: _Direction, model: Quadratic) -> tuple[_Direction, Array]:
            change = fit_smooth(one.space, model).factors - one.factors
            move = float(np.linalg.norm(one.space.smooth_vectors @ change))
            factors = one.factors + change * min(1.0, _MAX_MOVE / (move + 1e-300))
            return _Direction.of(one.space, factors, move), one.space.smooth_vectors @ factors

        self._sweep(fit)
        return self._sweep(fit)

    def readable(self, price: float) -> list[VerticalInput]:
        return self._sweep(lambda one, model: choose_form(one.space, model, price))

    def _unique(self, one: _Direction) -> Array:
        """The direction of an input that the profile's other inputs lack."""
        siblings = [
            other.vector for other in self._directions if other.space is one.space and other is not one
        ]
        return np.linalg.qr(np.column_stack([*siblings, one.vector])).Q[:, -1]

    def _sweep(self, fit: Callable[[_Direction, Quadratic], tuple[Found, Array]]) -> list[Found]:
        results = []
        for one, at in zip(self._directions, self._places, strict=True):
            self._change[at] = 0
            curvature = self._curvature[np.ix_(at, at)]
            curvature = curvature + _PIN * (np.trace(curvature) + 1) * np.outer(*[self._unique(one)] * 2)
            pull = curvature @ one.vector + self._gradient[at] - self._curvature[at] @ self._change
            found, vector = fit(one, Quadratic(curvature, pull))
            self._change[at] = vector - one.vector
            results.append(found)
        return results


def _offers(
    latents: Sequence[Sensitivity], spaces: Sequence[Space], present: list[_Direction]
) -> list[_Direction]:
    """New inputs, for the profiles whose present ones have come to rest."""
    offers: list[_Direction] = []
    for space in spaces:
        own = [one for one in present if one.space is space]
        if any(one.move > _STILL for one in own):
            continue
        fits = [fit for latent in latents if (fit := propose(latent, space, spaces))]
        for fit in sorted(fits, key=lambda fit: -fit.evidence):
            offer = _Direction.of(space, fit.factors)
            if len(own) < _MAX_INPUTS_OF_A_PROFILE and not offer.repeats(own):
                own.append(offer)
                offers.append(offer)
    return offers


def _with_inputs(scalars: Rows, directions: Sequence[_Direction]) -> Rows:
    axes = [Axis.learn(j, one.values, False) for j, one in enumerate(directions, start=len(scalars.axes))]
    added = [axis.positions(one.values) for axis, one in zip(axes, directions, strict=True)]
    positions = np.vstack([scalars.positions, *added], dtype=np.float32)
    return replace(scalars, axes=(*scalars.axes, *axes), positions=positions)


def _carried(problem: WorkingProblem, rows: Rows, moved: dict[Axis, Axis]) -> WorkingProblem:
    """The same response on the new inputs, with the terms that still have all of theirs as a start."""
    terms = [
        Term.resolved(
            [moved[b.axis].basis(b.lengthscale) for b in term.bases], term.variance, problem.information.sum()
        )
        for term in problem.latent.terms
        if all(basis.axis in moved for basis in term.bases)
    ]
    return replace(problem, rows=rows, latent=replace(problem.latent, terms=tuple(terms)))
