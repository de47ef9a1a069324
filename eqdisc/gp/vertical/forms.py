"""Fit each form of vertical weight to a quadratic model of the log-likelihood, and choose among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from eqdisc.arrays import Array
from eqdisc.data.vertical import SLAB_EDGE, Layer, VerticalInput
from eqdisc.gp.vertical.space import Space

# Prior variances on offer for the free form, relative to one that gives an input of unit variance.
_VARIANCES = np.geomspace(1e-3, 1e4, 22)
# A smooth form has a factor for every layer to write down, however few of them the data determines. In nats.
_SMOOTH_PRICE = 5.0
# Two layers that overlap more than this no longer read as two.
_MAX_LIKENESS = 0.6
_OVERHANG = 5 * SLAB_EDGE


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The log-likelihood pull · a − aᵀ curvature a / 2 of an input with the vector a."""

    curvature: Array
    pull: Array


@dataclass(frozen=True, eq=False)
class SmoothFit:
    """The posterior of the free form's factors, its log evidence, and how many the data determines."""

    factors: Array
    root: Array
    evidence: float
    determined: float


def fit_smooth(space: Space, model: Quadratic, variance: float = 1.0) -> SmoothFit:
    """Fit the free form, with the smoothness and size of its prior chosen by the evidence."""
    fits = []
    for prior in space.smooth_priors:
        vectors = space.smooth_vectors @ prior
        spectrum, directions = np.linalg.eigh(vectors.T @ model.curvature @ vectors)
        spectrum, pull = np.maximum(spectrum, 0), model.pull @ vectors @ directions
        sizes = variance * _VARIANCES[:, None]
        posterior = sizes / (1 + sizes * spectrum)
        evidence = (posterior @ pull**2 - np.log1p(sizes * spectrum).sum(axis=1)) / 2
        best, back = posterior[evidence.argmax()], prior @ directions
        fits.append(SmoothFit(back @ (best * pull), back * np.sqrt(best), evidence.max(), best @ spectrum))
    return max(fits, key=lambda fit: fit.evidence)


def smooth_input(space: Space, factors: Array) -> VerticalInput:
    layers = tuple(replace(layer, factor=float(f)) for layer, f in zip(space.smooth, factors, strict=True))
    return VerticalInput(space.profile, "smooth", layers)


def choose_form(space: Space, model: Quadratic, price: float) -> tuple[VerticalInput, Array]:
    """Return the form with the best fit less `price` nats for each number in it, and its vector."""
    smooth = fit_smooth(space, model)
    options = [(smooth_input(space, smooth.factors), price * smooth.determined + _SMOOTH_PRICE)]
    starts = {
        "gaussian": _best_layer(space, model, space.gaussians),
        "slab": _best_layer(space, model, space.slabs),
        "difference": _best_pair(space, model),
    }
    for form, layers in starts.items():
        readable = VerticalInput(space.profile, form, _polish(space, model, layers))
        options.append((readable, price * (readable.fitted_numbers + 1)))

    def worth(option: tuple[VerticalInput, float]) -> float:
        vector = vector_of(space, option[0])
        return float(vector @ (model.pull - model.curvature @ vector / 2)) - option[1]

    if space.positive:
        options = [one for one in options if len({layer.factor > 0 for layer in one[0].layers}) == 1]
    chosen = max(options, key=worth)[0]
    return _presented(space, chosen, smooth), vector_of(space, chosen)


def vector_of(space: Space, derived: VerticalInput) -> Array:
    return space.locate(derived.layers) @ [layer.factor for layer in derived.layers]


def _best_layer(space: Space, model: Quadratic, layers: Sequence[Layer]) -> list[Layer]:
    vectors = space.locate(layers)
    gains = (model.pull @ vectors) ** 2 / (model.curvature @ vectors * vectors).sum(axis=0)
    return [layers[int(np.nanargmax(gains))]]


def _best_pair(space: Space, model: Quadratic) -> list[Layer]:
    vectors = space.locate(space.gaussians)
    gram, pull = vectors.T @ model.curvature @ vectors, model.pull @ vectors
    own = np.diag(gram)[:, None]
    # What the second layer, in the columns, gains beside the first.
    left = own.T - gram**2 / own + 1e-9 * own.T
    gains = pull[:, None] ** 2 / own + (pull - gram * pull[:, None] / own) ** 2 / left
    gains[_likeness(space.gaussians) > _MAX_LIKENESS] = -np.inf
    return [space.gaussians[i] for i in np.unravel_index(np.nanargmax(gains), gains.shape)]


def _likeness(layers: Sequence[Layer]) -> Array:
    """Return the cosine between each two of these Gaussians."""
    centre, width = np.array([(layer.centre, layer.width) for layer in layers]).T[:, :, None]
    spread = width**2 + width.T**2
    return np.sqrt(2 * width * width.T / spread) * np.exp(-((centre - centre.T) ** 2) / (2 * spread))


def _polish(space: Space, model: Quadratic, start: Sequence[Layer]) -> tuple[Layer, ...]:
    """Move the layers' centres and widths to their best whole hPa, with the factors solved exactly."""
    pressure = space.profile.pressures
    narrowest, depth = max(np.diff(pressure).min() / 2, 1.0), pressure[-1] - pressure[0]

    def solved(numbers: Array) -> tuple[float, tuple[Layer, ...]]:
        layers = [Layer(start[0].shape, *pair) for pair in numbers.reshape(-1, 2).tolist()]
        vectors = space.locate(layers)
        gram, pull = vectors.T @ model.curvature @ vectors, model.pull @ vectors
        factors = np.linalg.solve(gram + np.diag(1e-12 * np.diag(gram) + 1e-300), pull)
        blurred = len(layers) == 2 and _likeness(layers)[0, 1] > _MAX_LIKENESS
        return 0.0 if blurred else -factors @ pull / 2, tuple(
            replace(a, factor=f) for a, f in zip(layers, factors.tolist(), strict=True)
        )

    lower, upper = np.tile([[pressure[0], narrowest], [pressure[-1], depth]], len(start))
    numbers = np.clip(np.ravel([(layer.centre, layer.width) for layer in start]), lower, upper)
    inward = np.where(numbers < (lower + upper) / 2, 1, -1) * depth / 40
    options = {
        "xatol": 0.5,
        "fatol": 0.05,
        "initial_simplex": np.vstack([numbers, numbers + np.diag(inward)]),
    }
    best = optimize.minimize(
        lambda x: solved(x)[0],
        numbers,
        method="Nelder-Mead",
        bounds=optimize.Bounds(lower, upper),
        options=options,
    )
    numbers = best.x.round()
    if start[0].shape == "slab":
        # An edge far beyond the last level means no more than one just beyond it.
        centre, width = numbers
        top, bottom = (
            max(centre - width, pressure[0] - _OVERHANG, 0),
            min(centre + width, pressure[-1] + _OVERHANG),
        )
        numbers = np.array([bottom + top, bottom - top]) / 2
    return solved(numbers)[1]


def _presented(space: Space, chosen: VerticalInput, smooth: SmoothFit) -> VerticalInput:
    """Scale the input to the profile's own units, and attach the free form's band on the same scale."""
    pressure, layers = space.profile.pressures, chosen.layers
    if chosen.form == "smooth":
        mass = chosen.weight(pressure) * space.profile.thickness
        scale = np.copysign(np.abs(mass).sum(), mass.sum())
    else:
        layers = tuple(sorted(layers, key=lambda layer: -abs(layer.factor)))
        # Two layers that add make one weighted mean. Of two that subtract, the stronger counts once.
        scale = sum(layer.factor for layer in layers if layer.factor * layers[0].factor > 0)
    layers = tuple(replace(layer, factor=float(f"{layer.factor / scale:.4g}")) for layer in layers)
    weights = space.profile.weights(space.smooth)
    curves = weights / weights.sum(axis=0) / space.profile.thickness[:, None] / scale
    mean, sd = curves @ smooth.factors, np.linalg.norm(curves @ smooth.root, axis=1)
    return replace(chosen, layers=layers, smooth=tuple(mean.tolist()), smooth_sd=tuple(sd.tolist()))
