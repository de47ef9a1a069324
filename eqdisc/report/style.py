"""What all plots share: colours, an axes to draw on, and text that stays text."""

from typing import TYPE_CHECKING, Any

from eqdisc.progress import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette, which stays distinct under colour blindness.
GP_COLOUR, FORMULA_COLOUR, DATA_COLOUR = "#0072b2", "#d55e00", "#999999"
# Half the width of a 95% band, in standard deviations.
Z95 = 1.96
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.5,
    # The browser sets the text, so it can be copied and any script has a font.
    "svg.fonttype": "none",
    "svg.hashsalt": "eqdisc",
    "text.usetex": False,
}


def axes(ax: "Axes | None") -> "Axes":
    """Return `ax`, or the axes of a new pyplot figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def label(text: object) -> str:
    """Make a user's text safe as a plot's label, where a dollar sign would start mathematics."""
    return printable(str(text)).replace("$", r"\$")
