"""Residual plots."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from jaxlevel.plots import style


def draw_residuals(
    residuals: np.ndarray, variables: Sequence[tuple[str, np.ndarray]], figure: Figure | None
) -> Figure:
    """Plot leave-one-out scores against each named variable, then against normal quantiles."""
    figure = style.prepare_figure(figure, 3 * (len(variables) + 1), 3.2)
    *panels, quantile_axes = figure.subplots(1, len(variables) + 1, sharey=True)
    size = np.clip(2000 / len(residuals), 1, 10)
    for axes, (name, values) in zip(panels, variables, strict=True):
        axes.scatter(values, residuals, s=size, color=style.MUTED, linewidths=0)
        axes.axhline(0, color=style.ABOVE)
        axes.set_xlabel(name, **style.PLAIN_TEXT)
        axes.locator_params(axis="x", nbins=3)
    expected = ndtri((np.arange(len(residuals)) + 0.5) / len(residuals))
    quantile_axes.scatter(expected, np.sort(residuals), s=size, color=style.MUTED, linewidths=0)
    quantile_axes.axline((0, 0), slope=1, color=style.ABOVE)
    quantile_axes.set_xlabel("normal quantile")
    panels[0].set_ylabel("leave-one-out score")
    return figure
