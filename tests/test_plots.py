import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import fit_spline, simulate_data
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

import jaxlevel as jl
from jaxlevel.plots import style
from jaxlevel.studies import surfaces


def read_pixel_color(axes, point):
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="rgba")
    width, height = axes.figure.get_size_inches() * axes.figure.dpi
    column, row = axes.transData.transform(point).astype(int)
    image = np.frombuffer(buffer.getvalue(), np.uint8).reshape(round(height), round(width), 4)
    return np.median(image[-row - 3 : -row + 3, column - 3 : column + 3, :3], axis=(0, 1)) / 255


def render_svg(figure):
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def test_the_map_colors_match_the_labels():
    x, y = simulate_data(lambda x: x[:, 0])
    kept = (x[:, 0] < 0.6) | (x[:, 1] < 0.6)
    settings = dict(matplotlib.rcParams)
    axes = fit_spline(x[kept], y[kept]).level_set(0.4).plot(Figure(), data=False, draws=3)
    for point, color in (
        ((0.8, 0.2), style.ABOVE),
        ((0.2, 0.8), style.BELOW),
        ((0.85, 0.85), "white"),
    ):
        np.testing.assert_allclose(read_pixel_color(axes, point), to_rgb(color), atol=0.06)
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == [
        "above, strict",
        "above, 1% tolerance",
        "undecided",
        "below, 1% tolerance",
        "below, strict",
        "no data",
        "estimated contour",
        "posterior contours",
    ]
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("side", ["both", "above"])
@pytest.mark.parametrize("ndim", [1, 2])
def test_each_tier_has_its_own_color(ndim, side):
    # The last two blocks raise the strict threshold above the second and the fourth.
    mean = np.repeat([-9, -2.1, 0.5, 2.1, 9, 2.5, 2.5], 20).reshape(-1, *[1] * (ndim - 1))
    draws = mean + np.random.default_rng(0).standard_normal((1000, 140, 20)[: ndim + 1])
    level_set = jl.from_draws(draws).level_set(0.0, tolerance=0.2, side=side)
    axes = level_set.plot(Figure(), data=False)
    for index, (code, color) in enumerate(style.TIER_COLORS.items()):
        expected = np.array(to_rgb(style.UNDECIDED if side == "above" and code < 0 else color))
        expected = expected if ndim == 2 else 0.75 * expected + 0.25
        actual = read_pixel_color(axes, (20 * index + 10, 6))
        np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_every_view_shows_names_as_plain_text(ndim):
    x, y = simulate_data(surfaces.bump, 500, ndim)
    frame = pd.DataFrame(x, columns=["$x_1$", "<b>", "=A1", r"$\oops$"][:ndim])
    posterior = jl.regression(
        frame, pd.Series(y, name="$y$"), basis=jl.BSpline(4, 3), prior=jl.NormalPrior()
    )
    level_set = posterior.level_set(0.3, draws=100)
    for show, caption in (
        ("map", "all labels right"),
        ("probability", "pointwise"),
        ("excursion", "excursion"),
    ):
        text = render_svg(level_set.plot(Figure(), show=show, draws=2).figure)
        assert ">$x_1$<" in text
        assert ">$y$ = 0.3" in text
        assert caption in text
    assert ">fitted $y$<" in render_svg(posterior.plot_residuals(Figure()))
