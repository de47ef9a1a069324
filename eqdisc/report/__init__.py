"""Plots of results, and the HTML report. Each plot takes a matplotlib `ax`, and returns it."""

from eqdisc.report.calibration import plot_bias, plot_front, plot_pit, plot_reliability
from eqdisc.report.components import plot_component, plot_sobol
from eqdisc.report.profiles import plot_weights
from eqdisc.report.residuals import plot_partial_residuals

__all__ = [
    "plot_bias",
    "plot_component",
    "plot_front",
    "plot_partial_residuals",
    "plot_pit",
    "plot_reliability",
    "plot_sobol",
    "plot_weights",
]
