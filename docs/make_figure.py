"""Draw rainfall.png. The arguments are a result for the example rainfall, and its table."""

import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import eqdisc
from eqdisc.report import plot_component, plot_partial_residuals, plot_sobol
from eqdisc.report.style import STYLE

found = eqdisc.load(sys.argv[1]).with_table(sys.argv[2])
curves = [one for one in found.model.components_ if one.parameter == "p_wet" and len(one.inputs) == 1]
with matplotlib.rc_context(STYLE):
    figure = Figure(figsize=(10, 2.7), layout="constrained")
    first, *others = figure.subplots(1, 3)
    plot_sobol(found, "p_wet", first, top=6)
    for ax, component in zip(others, curves, strict=False):
        plot_partial_residuals(found, component, plot_component(found, component, ax))
    figure.savefig(Path(__file__).with_name("rainfall.png"), dpi=120, metadata={"Software": None})
