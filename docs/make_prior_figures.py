"""Draw the pictures in priors/. Run it from the top folder: python -m docs.make_prior_figures"""

import logging
from functools import partial
from itertools import count
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks import particles_priors, units
from benchmarks.prior_cases import CASES, FieldCase
from eqdisc.report.style import STYLE

PAGES = {
    "conditions": [
        "value",
        "integral",
        "derivative",
        "observed derivative",
        "operator",
        "monotonic",
        "convex",
        "bounds",
    ],
    "residual": ["residual"],
    "symmetries": ["periodic", "learned period", "even", "odd", "exchange", "group"],
    "parts": ["known", "required", "forbidden"],
    "fields": ["divergence-free", "curl-free"],
}


def curves(case, *axes):
    ((name, ends),), table = case.ranges.items(), case.table(0)
    x = pd.DataFrame({name: np.linspace(*ends, 400)})
    for ax, found in zip(axes, case.fits(0), strict=True):
        mean, variance = (one[:, 0] for one in found.model.predict_f(x))
        ax.fill_between(x[name], mean - 1.96 * variance**0.5, mean + 1.96 * variance**0.5, alpha=0.3, lw=0)
        ax.plot(x[name], found.predict(x), "--", color="C1")
        ax.plot(x[name], case.truth(**x), ":", color="k")
        ax.plot(table[name], table.y, ".", color="k")


def plane(case, size):
    u, v = np.meshgrid(*[np.linspace(-1, 1, size)] * 2)
    return u, v, pd.DataFrame(dict.fromkeys(case.ranges, 0.5) | {"u": u.ravel(), "v": v.ravel()})


def maps(case, *axes):
    # Forbidding an input changes nothing unless the plain fit takes it.
    seed = next(one for one in count() if not case.proxy or "v" in case.fits(one)[0].model.inputs_)
    (u, v, x), table = plane(case, 60), case.table(seed)
    truth = np.reshape(case.truth(**x).to_numpy(), u.shape)
    levels = np.linspace(truth.min(), truth.max(), 9)
    for ax, found in zip(axes, case.fits(seed), strict=True):
        ax.contourf(u, v, found.model.predict(x).reshape(u.shape), levels, cmap="RdBu_r", extend="both")
        ax.contour(u, v, truth, levels, colors="k", linestyles=":", linewidths=0.7)
        ax.plot(table.u, table.v.clip(-1, 1), ".", color="k")


def arrows(case, *axes):
    u, v, x = plane(case, 9)
    for ax, field in zip(axes, case.predictions(0, x), strict=False):
        ax.quiver(u, v, *case.truth(**x), color="0.75", scale=9, width=0.015)
        ax.quiver(u, v, *field, color="C0", scale=9, width=0.007)


def draw(name, pictures):
    across = min(len(pictures), 2)
    down = -(-len(pictures) // across)
    figure = Figure(figsize=(5 * across, 2.1 * down), layout="constrained")
    for panel, (title, picture) in zip(
        figure.subfigures(down, across, squeeze=False).flat, pictures.items(), strict=False
    ):
        picture(*panel.subplots(1, 2, sharex=True, sharey=True))
        panel.suptitle(title)
    figure.savefig(Path(__file__).with_name("priors") / f"{name}.png", dpi=90, metadata={"Software": None})


def against_truth(case, *axes):
    x = case.inputs(200, np.random.default_rng(1))
    for ax, found in zip(axes, case.fits(0), strict=True):
        ax.plot(case.truth(**x), found.model.predict(x), ".", color="C0", markersize=3)
        ax.axline((0, 0), slope=1, linestyle=":", color="k")
        ax.set_xlabel("truth")
    axes[0].set_ylabel("GP")


def picture(case):
    return partial(arrows if isinstance(case, FieldCase) else curves if len(case.ranges) == 1 else maps, case)


logging.disable(logging.WARNING)
with matplotlib.rc_context(STYLE):
    for page, names in PAGES.items():
        draw(page, {name: picture(CASES[name]) for name in names})
    kernels = {name: case.picture for name, case in particles_priors.CASES.items()}
    draw("physics", {"units": partial(against_truth, units.DRAG), **kernels})
