"""The figure of a level set, by dimension."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlevel.errors import InputError
from jaxlevel.plots import curves, maps, slices, style
from jaxlevel.results.region import Region


def draw_region(
    region: Region,
    target: Axes | Figure | None,
    *,
    show: str = "map",
    data: bool = True,
    draws: int = 0,
) -> Axes | Figure:
    title, ndim = region.title, region.domain.ndim
    if show == "map":
        strict, tolerant = region.tiers.values()
        title += (
            f", with {100 * region.credibility:g}% credibility\n"
            f"dark: {strict.guarantee}\ndark and light: {tolerant.guarantee}"
        )

    if ndim > 2:
        if isinstance(target, Axes):
            raise InputError(f"A {ndim}-D level set is drawn as several panels; pass a Figure.")
        figure = style.prepare_figure(target, 12, 6 if ndim == 3 else 9)
        slices.draw_slices(region, figure, show)
        figure.suptitle(title, **style.PLAIN_TEXT)
        return figure

    if not isinstance(target, Axes):
        target = style.prepare_figure(target, 8.5, 3 + 1.3 * ndim).add_subplot()
    draw = curves.draw_curve if ndim == 1 else maps.draw_map
    draw(region, target, show, data, draws)
    target.set_title(title, fontsize="medium", **style.PLAIN_TEXT)
    return target
