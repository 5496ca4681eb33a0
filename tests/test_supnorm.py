import jax
import numpy as np
import oracles
import pytest
from conftest import fit_spline, simulate_data
from scipy import optimize

import jaxlevel as jl
from jaxlevel.sets import supnorm
from jaxlevel.studies import surfaces

DRAWS = 200


def draw_deviations(posterior):
    draws = posterior.draw_coefficients(posterior.read_draw_settings(DRAWS, None, 0), range(DRAWS))
    return (
        np.moveaxis(draws - posterior.function.coefficients[..., None], -1, 0)
        * posterior.response.scale
    )


@pytest.mark.parametrize("studentized", [False, True])
def test_suprema_from_a_coarse_grid_match_a_far_finer_one(ring, studentized, x64):
    (nodes, _), points = ring.domain.build_lattice(1301)
    axis = oracles.build_axis_matrix(ring.function.basis.axes[0], nodes)
    sd = ring.sd(points).reshape(len(nodes), -1) if studentized else 1
    expected_suprema = np.array(
        [np.max(np.abs(axis @ theta @ axis.T) / sd) for theta in draw_deviations(ring)]
    )

    for credibility in (0.5, 0.9):
        expected = np.sort(expected_suprema)[int(np.ceil(credibility * (DRAWS + 1))) - 1]
        radius = ring.radius(credibility, studentized=studentized, draws=DRAWS, grid=53)
        assert radius.value == pytest.approx(expected, rel=1e-4)

    if not studentized:
        for threshold in np.quantile(expected_suprema, np.linspace(0.02, 0.98, 25)):
            unit = threshold / ring.response.scale
            inside = supnorm.is_within_radius(
                jax.random.key(0), ring.function, unit, draws=DRAWS, grid=(53, 53)
            )
            is_unambiguous = np.abs(expected_suprema / threshold - 1) > 1e-4
            np.testing.assert_array_equal(
                np.asarray(inside)[is_unambiguous], (expected_suprema <= threshold)[is_unambiguous]
            )


def test_the_search_in_four_dimensions_matches_local_optimization():
    x, y = simulate_data(surfaces.bump, n=3000, ndim=4)
    posterior = jl.regression(
        x, y, domain=[(0, 1)] * 4, basis=jl.BSpline(4, 3), prior=jl.NormalPrior(0, 0.05)
    )
    axes = posterior.function.basis.axes
    _, points = posterior.domain.build_lattice(13)
    thetas = draw_deviations(posterior).reshape(DRAWS, -1)
    grid_values = np.abs(thetas @ oracles.build_design(axes, points).T)

    def maximize_locally(theta, values):
        def compute_loss(point):
            return -abs(oracles.build_design(axes, point[None])[0] @ theta)

        starts = points[np.argsort(values)[-2:]]
        return max(
            -optimize.minimize(compute_loss, start, bounds=[(0, 1)] * 4).fun for start in starts
        )

    top = np.argsort(grid_values.max(axis=1))[-40:]
    expected = np.sort([maximize_locally(thetas[index], grid_values[index]) for index in top])[-20]
    assert posterior.radius(0.9, draws=DRAWS).value == pytest.approx(expected, rel=1e-3)


def test_the_radius_excludes_regions_without_data():
    x, y = simulate_data(surfaces.franke, n=4000)
    half = x[:, 0] < 0.5
    assert fit_spline(x[half], y[half]).radius().value < 2 * fit_spline(x, y).radius().value
