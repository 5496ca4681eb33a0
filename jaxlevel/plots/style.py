"""Colors, figures and legends shared by all plots."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from jaxlevel.results.region import SIDES, Region

# Orange and blue differ under every common color deficiency. Each tolerant tier is a lighter tint.
ABOVE, BELOW, UNDECIDED = "#e08214", "#4a90c8", "#ececec"
TOLERANT_ABOVE, TOLERANT_BELOW = "#f9c98a", "#aed0ec"
FOREGROUND, MUTED, SURFACE = "#1a1a1a", "#555555", "#f4c48c"
# By the sum of the strict and the tolerant label.
TIER_COLORS = {-2: BELOW, -1: TOLERANT_BELOW, 0: UNDECIDED, 1: TOLERANT_ABOVE, 2: ABOVE}
PROBABILITY_COLORMAP = LinearSegmentedColormap.from_list(
    "probability", ["#3f88bd", "#f7f7f7", ABOVE]
)
NO_DATA: dict[str, Any] = {
    "facecolor": "white",
    "edgecolor": "#b0b0b0",
    "hatch": "///",
    "linewidth": 0,
}
# The caller's variable names must not be parsed as TeX.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False}


def prepare_figure(figure: Figure | None, width: float, height: float) -> Figure:
    """Set the size, in inches, and the layout of `figure`, or of a new pyplot figure."""
    if figure is None:
        from matplotlib import pyplot  # so that notebooks and pyplot.show() display it

        figure = pyplot.figure()
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure


def label_axes(axes: Axes, horizontal: str, vertical: str) -> None:
    axes.set_xlabel(horizontal, **PLAIN_TEXT)
    axes.set_ylabel(vertical, **PLAIN_TEXT)


def create_legend_patches(region: Region, *, labels: bool = True, no_data: bool) -> list[Artist]:
    patches: list[Artist] = []
    if labels:
        tolerant = format_tolerance(region)
        names = {2: "above, strict", 1: f"above, {tolerant}", 0: "undecided"}
        names |= {-1: f"below, {tolerant}", -2: "below, strict"}
        for code, name in names.items():
            if code * SIDES[region.side] >= 0:
                color = TIER_COLORS[code]
                patches.append(Patch(facecolor=color, edgecolor="#999999", lw=0.5, label=name))
    if no_data:
        patches.append(Patch(label="no data", **NO_DATA))
    return patches


def format_tolerance(region: Region) -> str:
    return f"{100 * region.tiers['tolerant'].tolerance:g}% tolerance"


def add_legend(axes: Axes, handles: Sequence[Artist]) -> None:
    axes.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
