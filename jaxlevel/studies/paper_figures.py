"""Figures 1 to 3 of Li and Ghosal, from one data set."""

from pathlib import Path
from typing import Any

from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

import jaxlevel as jl
from jaxlevel.io.files import write_png
from jaxlevel.plots import style
from jaxlevel.sets.isosurfaces import Mesh
from jaxlevel.studies import surfaces

_LAYER_STYLES: dict[str, dict[str, Any]] = {
    "truth": {"color": style.ABOVE, "linewidth": 2},
    "posterior mean": {"color": "#2166ac", "linewidth": 1.2},
    "posterior level sets in the credible set": {"color": "#999999", "linewidth": 0.3, "zorder": 0},
}


def write_figures(
    level_sets: dict[int, jl.LevelSet],
    larger_fits: dict[int, jl.Posterior],
    size: int,
    directory: Path,
) -> None:
    """Write figure1.png to figure3.png. Both mappings are keyed by basis size.

    Figure 1 uses `level_sets[size]`, Figure 2 all the fits, and Figure 3 all the `level_sets`.
    """
    extract_mesh = level_sets[size].geometry.extract_function_mesh
    truth = [extract_mesh(surfaces.paper)]
    estimates = {j: [truth, [level_set.mesh]] for j, level_set in level_sets.items()}
    estimates |= {j: [truth, [extract_mesh(fit.mean)]] for j, fit in larger_fits.items()}
    draws = {j: [*estimates[j], level_sets[j].credible_sets().members(100)] for j in level_sets}
    write_png(_plot_truth(level_sets[size]), directory / "figure1.png")
    write_png(_plot_panels(estimates), directory / "figure2.png")
    write_png(_plot_panels(draws), directory / "figure3.png")


def _plot_truth(level_set: jl.LevelSet) -> Figure:
    (x, y), points = level_set.posterior.domain.build_lattice(120)
    values = surfaces.paper(points).reshape(len(x), len(y))
    figure = style.prepare_figure(Figure(), 9, 4)
    surface_axes: Any = figure.add_subplot(1, 2, 1, projection="3d")
    surface_axes.plot_surface(x[:, None], y[None, :], values, cmap="cividis", rcount=60, ccount=60)
    surface_axes.locator_params(nbins=4)
    title = f"Level curves; {level_set.level} in orange"
    contour_axes = figure.add_subplot(1, 2, 2, aspect="equal", title=title)
    contour_axes.locator_params(nbins=4)
    figure.colorbar(contour_axes.contourf(x, y, values.T, cmap="cividis"))
    contour_axes.contour(x, y, values.T, [level_set.level], colors=style.ABOVE)
    return figure


def _plot_panels(layers_by_size: dict[int, list[list[Mesh]]]) -> Figure:
    figure = style.prepare_figure(Figure(), 2 + 2.8 * len(layers_by_size), 4.2)
    (panels,) = figure.subplots(1, len(layers_by_size), sharey=True, squeeze=False)
    for axes, (size, layers) in zip(panels, layers_by_size.items(), strict=True):
        for meshes, (label, line_style) in zip(layers, _LAYER_STYLES.items(), strict=False):
            lines = [line for mesh in meshes for line in mesh.to_polylines()]
            axes.add_collection(LineCollection(lines, label=label, **line_style))
        axes.set(title=f"J = {size}", xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    figure.legend(handles=panels[0].collections, loc="outside lower center", ncols=3, frameon=False)
    return figure
