"""Shapes with known answers. Splines represent polynomials exactly, so these fits have no error."""

import numpy as np
import pytest
from conftest import build_lattice, fit_spline, simulate_data
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import jaxlevel as jl
from jaxlevel.sets import distances, isosurfaces
from jaxlevel.studies import surfaces


def fit_exactly(function, ndim, n=3000):
    x = np.random.default_rng(0).uniform(-1, 1, (n, ndim))
    basis = jl.BSpline(6, 5) if ndim < 4 else jl.BSpline(4, 3)
    return jl.regression(
        x,
        function(x),
        domain=[(-1, 1)] * ndim,
        basis=basis,
        prior=jl.NormalPrior(0, 1e10),
        noise=1e-4,
    )


def dome(x):
    return -np.sum(x**2, axis=1)


def is_on_level(level_set):
    posterior = level_set.posterior
    value_range = np.ptp(posterior.mean(posterior.domain.build_lattice(9)[1]))
    return (
        np.abs(posterior.mean(level_set.mesh.vertices) - level_set.level).max()
        < 1e-10 * value_range
    )


@pytest.mark.parametrize(
    ("ndim", "surface", "volume", "tolerance"),
    [
        (1, 2, 2, 1e-5),
        (2, 2 * np.pi, np.pi, 1e-3),
        (3, 4 * np.pi, 4 * np.pi / 3, 1e-2),
        (4, 2 * np.pi**2, np.pi**2 / 2, 3e-2),
    ],
)
def test_spheres(ndim, surface, volume, tolerance):
    r, inner_radius = 0.7, 0.55
    level_set = fit_exactly(dome, ndim).level_set(-(r**2), draws=100)
    assert is_on_level(level_set)
    assert_allclose(np.linalg.norm(level_set.mesh.vertices, axis=1), r, rtol=1e-6)
    if ndim < 4:
        assert level_set.mesh.measure() == pytest.approx(surface * r ** (ndim - 1), rel=tolerance)
    assert level_set.volume().estimate == pytest.approx(volume * r**ndim, rel=tolerance)

    def smaller(x):
        return dome(x) - r**2 + inner_radius**2

    hausdorff = level_set.hausdorff_distance(smaller)
    if ndim < 4:
        assert hausdorff == pytest.approx(r - inner_radius, rel=tolerance)
    else:  # between point clouds, it is too large by up to the grid's step, tangentially
        assert r - inner_radius < hausdorff < np.hypot(r - inner_radius, 2 / 16)
    assert level_set.lebesgue_distance(smaller) == pytest.approx(
        volume * (r**ndim - inner_radius**ndim), rel=tolerance
    )
    sets = level_set.credible_sets(nu2=0.5)
    assert sets.c1 == pytest.approx(6 / (2 * r), rel=1e-5)
    assert sets.c2 == pytest.approx(
        2 * surface * r ** (ndim - 1) / (2 * r), rel=max(tolerance, 1e-2)
    )
    assert (sets.hausdorff_radius, sets.lebesgue_radius) == (
        sets.c1 * sets.radius,
        sets.c2 * sets.radius**0.5,
    )


def test_torus():
    def torus(x):
        return 4 * 0.36 * np.sum(x[:, :2] ** 2, axis=1) - (np.sum(x**2, axis=1) + 0.36 - 0.09) ** 2

    level_set = fit_exactly(torus, 3).level_set(0.0, draws=100)
    vertices, faces = level_set.mesh
    assert is_on_level(level_set)
    assert len(vertices) - len(faces) / 2 == 0  # Euler's characteristic, for a closed mesh
    assert level_set.mesh.measure() == pytest.approx(4 * np.pi**2 * 0.6 * 0.3, rel=1e-2)
    assert level_set.volume().estimate == pytest.approx(2 * np.pi**2 * 0.6 * 0.09, rel=1e-2)


def test_two_circles_are_two_closed_lines_around_one_component():
    level_set = fit_exactly(lambda x: -((dome(x) + 0.4) ** 2), 2).level_set(-0.09, draws=100)
    lengths = sorted(
        np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in level_set.contours
    )
    assert_allclose(lengths, 2 * np.pi * np.sqrt([0.1, 0.7]), rtol=1e-3)
    assert all(np.array_equal(line[0], line[-1]) for line in level_set.contours)
    assert level_set.components(20) == {1: 1.0}


@pytest.mark.parametrize("level", [0.1, 1e-5, 0.0])
def test_a_saddle_stays_on_the_level_and_agrees_with_the_map(level):
    level_set = fit_exactly(lambda x: x[:, 0] * x[:, 1], 2).level_set(level, draws=100)
    assert len(level_set.contours) == 2
    assert is_on_level(level_set)
    assert all(np.abs(line[[0, -1]]).max(axis=1).min() == 1 for line in level_set.contours)
    assert not level_set.classify(level_set.mesh.vertices).any()
    if level == 0.1:
        assert level_set.components(20) == {2: 1.0}
        assert level_set.volume().estimate == pytest.approx(2 * (0.9 + 0.1 * np.log(0.1)), rel=1e-3)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_node_exactly_at_the_level_counts_as_above(ndim):
    gap = np.broadcast_to([-1.0, 0.0, 0.0, 1.0], (*[3] * (ndim - 1), 4)).T
    assert set(isosurfaces.extract_mesh(gap).vertices[:, 0].round(5)) == {1}
    assert not len(isosurfaces.extract_mesh(np.abs(gap)).vertices)


def test_axes_keep_their_order_on_a_rectangular_grid_with_a_descending_axis():
    x = np.stack(np.meshgrid(np.geomspace(1, 9, 12), np.linspace(50, 10, 9)), -1).reshape(-1, 2)
    level_set = fit_spline(x, x[:, 0], domain=None).level_set(4.0)
    (line,) = level_set.contours
    assert_allclose(line[:, 0], 4, atol=1e-3)
    assert sorted(line[[0, -1], 1]) == [10, 50]
    assert level_set.classify([[5, 20], [3, 20]]).tolist() == [1, -1]


def test_a_level_above_everything_has_no_contour(ring):
    peak = ring.mean(build_lattice(300)).max()
    for level, undecided in ((peak + 1e-3, True), (100.0, False)):
        level_set = ring.level_set(level)
        assert level_set.contours == []
        assert (level_set.shares["undecided"] > 0) == undecided
        assert level_set.hausdorff_distance(lambda x, level=level: level + x[:, 0] - 0.5) == np.inf
        assert level_set.credible_sets().hausdorff_radius == np.inf


def test_every_crossing_in_one_dimension_has_its_interval():
    level_set = jl.regression(*simulate_data(surfaces.sine, 3000, 1), domain=[(0, 1)]).level_set(
        0.5, 0.99
    )
    truth = np.pi * np.array([1, 5, 13]) / 48
    assert [crossing.rising for crossing in level_set.crossings] == [True, False, True]
    for (location, lower, upper, _), root in zip(level_set.crossings, truth, strict=True):
        assert lower < min(location, root) <= max(location, root) < upper < lower + 0.02
        assert np.abs(level_set.classify([lower - 1e-9, lower, upper, upper + 1e-9])).tolist() == [
            1,
            0,
            0,
            1,
        ]
    with pytest.raises(jl.InputError, match="2-D"):
        _ = level_set.contours


def test_summaries_of_the_random_set_match_brute_force(ring):
    level_set, points = ring.level_set(2.1, 0.9, rho=1), build_lattice(150)
    above = np.concatenate([ring.sample(points, 500, seed=seed) >= 2.1 for seed in (1, 2)])
    areas, draw_distances = above.mean(axis=1), np.mean(above != (ring.mean(points) >= 2.1), axis=1)
    # A tail quantile of 1,000 draws is good to about 0.07 standard deviations.
    assert_allclose(
        level_set.volume(), np.quantile(areas, [0.5, 0.05, 0.95]), atol=0.35 * areas.std()
    )
    assert level_set.lebesgue_radius() == pytest.approx(
        np.quantile(draw_distances, 0.9), abs=0.35 * draw_distances.std()
    )

    threshold, volume, deviation = level_set.vorobev()
    mean_set = level_set.pointwise_probability(points) >= threshold
    assert volume == pytest.approx(areas.mean(), abs=0.2 * areas.std())
    assert mean_set.mean() == pytest.approx(volume, rel=5e-3)
    assert deviation == pytest.approx(np.mean(above != mean_set), rel=0.02)


def test_the_theorems_balls_contain_the_credible_set_and_far_exceed_the_direct_quantiles(ring):
    level_set = ring.level_set(2.1, 0.8, rho=1)
    sets = level_set.credible_sets()
    assert sets.holds_draws(4000).mean() == pytest.approx(
        0.8, abs=3.5 * np.sqrt(0.16 / 4000 + 0.16 / 2000)
    )
    assert sets.contains(lambda x: ring.mean(x) + 0.99 * sets.radius)
    assert not sets.contains(lambda x: ring.mean(x) + 1.01 * sets.radius * x[:, 0])

    members = sets.members(60)
    draw_distances = np.array(
        [level_set.geometry.compute_hausdorff(level_set.mesh, member) for member in members]
    )
    assert 35 < len(members) < 60
    assert draw_distances.max() < sets.hausdorff_radius
    direct = level_set.hausdorff_radius(300)
    assert (
        stats.binomtest(int(np.sum(draw_distances <= direct)), len(draw_distances), 0.8).pvalue
        > 1e-3
    )
    assert direct < sets.hausdorff_radius / 3
    assert level_set.lebesgue_radius() < sets.lebesgue_radius / 3


@given(st.integers(0, 1000), st.sampled_from([2, 3]))
def test_distances_to_a_face_match_dense_sampling(seed, ndim):
    rng = np.random.default_rng(seed)
    corners, point = rng.random((ndim, ndim)), rng.uniform(-1, 2, (1, ndim))
    sampled = np.linalg.norm(rng.dirichlet([0.3] * ndim, 20_000) @ corners - point, axis=1).min()
    distance = distances.compute_directed_hausdorff(
        point, isosurfaces.Mesh(corners, np.arange(ndim)[None])
    )
    assert sampled - 0.01 < distance <= sampled + 1e-12


def test_derivatives_are_in_the_users_units():
    x, y = simulate_data(lambda x: x[:, 0] ** 3 * (1 + x[:, 1]), noise=1e-3)
    posterior = fit_spline(x * [10, 0.5], 7 * y + 100, domain=[(0, 10), (0, 0.5)])
    mixed, points = posterior.derivative((1, 1)), build_lattice(6) * [10, 0.5]
    expected = 7 * 3 * (points[:, 0] / 10) ** 2 / (10 * 0.5)
    assert np.all(np.abs(mixed.mean(points) - expected) < 5 * mixed.sd(points))
    assert mixed.sd(points).max() < 0.1
    assert_allclose(posterior.derivative((1, 0)).derivative((0, 1)).sd(points), mixed.sd(points))
    (line,) = mixed.level_set(7 * 3 * 0.25 / 5).contours
    assert_allclose(line[:, 0], 5, atol=0.3)


def test_the_curvature_of_a_straight_line_is_undecided():
    posterior = jl.regression(*simulate_data(lambda x: 2 * x[:, 0], 300, 1))
    assert posterior.derivative(2).level_set(0.0).shares["undecided"] == 1
    assert posterior.derivative(1).level_set(0.0).shares["above"] == 1
    with pytest.raises(jl.InputError, match="no continuous derivative of order 3"):
        posterior.derivative(3)
