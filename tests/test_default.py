"""What the default adapts to. Coverage itself is measured by the studies in configs/."""

import numpy as np
import pytest
from conftest import UNIT_SQUARE, build_lattice, fit_spline, simulate_data
from scipy import stats

import jaxlevel as jl
from jaxlevel.domains.support import Support
from jaxlevel.studies import designs, surfaces

POINTS = build_lattice(80)


def compute_rmse(posterior, truth):
    return np.sqrt(np.mean((posterior.mean(POINTS) - truth(POINTS)) ** 2))


def test_local_weights_beat_a_global_penalty_on_a_hotspot():
    x, y = simulate_data(surfaces.hotspot)
    adaptive, uniform = (
        fit_spline(x, y, 32, prior=jl.DifferencePrior(amount)) for amount in (1, 0)
    )
    assert adaptive.diagnostics.converged
    assert compute_rmse(adaptive, surfaces.hotspot) < 0.6 * compute_rmse(uniform, surfaces.hotspot)


def test_a_plane_gets_about_the_uncertainty_of_a_linear_fit():
    edfs = [
        fit_spline(*simulate_data(surfaces.plane, seed=seed)).diagnostics.edf for seed in range(9)
    ]
    assert 2.9 < np.median(edfs) < 5


def test_smoothness_differs_by_axis():
    x, y = simulate_data(lambda x: np.sin(14 * x[:, 0]))
    posterior = fit_spline(x, y)
    along, across = (
        np.median(posterior.derivative(order).sd(POINTS)) for order in ((1, 0), (0, 1))
    )
    assert across < along / 3


def test_the_basis_grows_with_the_data_and_says_when_it_cannot():
    def truth(x):
        return np.sin(170 * x[:, 0] ** 2)

    x, y = simulate_data(truth, 5000, 1)
    grown = jl.regression(x, y)
    fixed = jl.regression(x, y, basis=jl.BSpline(64), prior=jl.DifferencePrior())
    assert grown.diagnostics.basis_shape[0] > 64
    assert np.sqrt(np.mean((grown.mean(x) - truth(x)) ** 2)) < 0.025
    assert (grown.diagnostics.basis_limited, fixed.diagnostics.basis_limited) == (False, True)
    assert "widened" in repr(fixed)


def test_plain_noise_is_left_alone(ring):
    assert not ring.diagnostics.noise_varies
    assert ring.diagnostics.outliers == 0


def test_a_varying_noise_level_is_found_and_narrows_the_band_where_it_is_small():
    x, noise = simulate_data(lambda x: 0, noise=1)
    sd = 0.03 + 0.27 * x[:, 0]
    posterior = fit_spline(x, surfaces.franke(x) + sd * noise)
    fitted_sd = (posterior.data.y - posterior.mean(x)) / posterior.data.residuals
    assert np.quantile(np.abs(np.log(fitted_sd / sd)), 0.9) < 0.25
    quiet, loud = (
        np.median(posterior.sd(POINTS[side])) for side in (POINTS[:, 0] < 0.2, POINTS[:, 0] > 0.8)
    )
    assert quiet < loud / 1.5


@pytest.mark.parametrize("size", [3, 1e4])
def test_wild_readings_do_not_move_the_fit(size):
    x, y = simulate_data(surfaces.franke)
    posterior = fit_spline(x, y + size * (np.arange(len(y)) < 5))
    assert posterior.diagnostics.outliers >= 5
    assert compute_rmse(posterior, surfaces.franke) < 1.25 * compute_rmse(
        fit_spline(x, y), surfaces.franke
    )


def test_skewed_noise_does_not_bias_the_mean():
    x, normal = simulate_data(lambda x: 0, 100_000, 1, noise=1)
    posterior = jl.regression(x, x[:, 0] + np.exp(normal) - np.exp(0.5))
    middle = np.array([0.3, 0.5, 0.7])
    assert np.all(np.abs(posterior.mean(middle) - middle) < 3.5 * posterior.sd(middle))


def test_repeated_sites_count_as_their_means():
    sites = simulate_data(surfaces.franke, 300)[0]
    y = surfaces.franke(sites) + 0.2 * np.random.default_rng(1).standard_normal((4, 300))
    repeated = fit_spline(np.tile(sites, (4, 1)), y.ravel(), prior=jl.DifferencePrior(0), noise=0.2)
    averaged = fit_spline(sites, y.mean(axis=0), prior=jl.DifferencePrior(0), noise=0.1)
    assert np.all(np.abs(repeated.mean(POINTS) - averaged.mean(POINTS)) < 0.3 * averaged.sd(POINTS))
    np.testing.assert_allclose(repeated.sd(POINTS), averaged.sd(POINTS), rtol=0.15)


@pytest.mark.parametrize(
    "depth",
    [
        lambda x: 0.22 - np.linalg.norm(x - [0.3, 0.3], axis=1),
        lambda x: (x.sum(axis=1) - 1.4) / np.sqrt(2),
    ],
    ids=["hole", "corner"],
)
def test_no_claim_is_made_far_from_the_data(depth):
    x, y = simulate_data(surfaces.plane)
    kept = depth(x) < 0
    posterior = fit_spline(x[kept], y[kept], domain=UNIT_SQUARE)
    level_set = posterior.level_set(0.9)
    far = POINTS[depth(POINTS) > 1 / 12]  # the side of the smaller box
    assert not level_set.classify(far).any()
    assert not posterior.lacks_data(POINTS[depth(POINTS) < -0.1]).any()
    assert "no data" in repr(level_set)
    assert np.isinf(posterior.band(far).upper).all()


@pytest.mark.parametrize(
    ("n", "ndim"), [(40, 1), (300, 1), (50, 2), (200, 2), (5000, 2), (300, 3), (2000, 4)]
)
def test_ordinary_gaps_are_not_holes(n, ndim):
    rng = np.random.default_rng(0)
    flagged = [Support.of(rng.random((n, ndim))).missing_fraction > 0 for _ in range(50)]
    assert np.mean(flagged) <= 0.1


def test_clusters_and_a_few_values_on_one_axis_are_not_holes():
    rng = np.random.default_rng(0)
    doses = np.column_stack([rng.choice([0, 0.1, 0.4, 1], 600), rng.random(600)])
    assert Support.of(doses).missing_fraction == 0
    assert (
        np.mean([Support.of(designs.clustered(rng, 2000, 2)).missing_fraction for _ in range(30)])
        < 0.01
    )


def assert_coverage(fits, truth, level, points, *, max_undecided):
    """The maps cover as often as claimed, and label enough for that to mean something."""
    labels = np.array([each.level_set(level).classify(points) for each in fits])
    covered = np.all(labels * (truth(points) - level) >= 0, axis=1)
    assert stats.binomtest(covered.sum(), len(covered), 0.95, "less").pvalue > 0.002
    assert np.mean(labels == 0) <= max_undecided


def test_inputs_that_span_decades_are_resolved():
    def hill(x):
        return x / (x + 3e-4)

    x, rng = np.geomspace(1e-5, 1, 100), np.random.default_rng(0)
    fits = [jl.regression(x, hill(x) + 0.05 * rng.standard_normal(100)) for _ in range(30)]
    assert_coverage(fits, hill, 0.5, np.geomspace(1e-5, 1, 2000), max_undecided=0.1)
    (crossing,) = fits[0].level_set(0.5).crossings
    assert crossing.upper / crossing.lower < 2


@pytest.mark.parametrize(("n", "jitter"), [(300, 0), (1000, 0.01)])
def test_rare_events_are_not_thrown_away_as_outliers(n, jitter):
    rng = np.random.default_rng(0)
    responses = (rng.random((30, n)) < 0.03) + jitter * rng.standard_normal((30, n))
    fits = [jl.regression(np.linspace(0, 1, n), y) for y in responses]
    points = np.linspace(0, 1, 500)
    assert_coverage(fits, lambda x: 0.03, 0.02, points, max_undecided=0.995)
    assert_coverage(fits, lambda x: 0.03, 0.15, points, max_undecided=0.35)
    means = [each.mean(points).mean() for each in fits]
    assert np.mean(means) == pytest.approx(0.03, abs=4 * np.sqrt(0.03 / (30 * n)))


@pytest.mark.parametrize(
    ("truth", "level"),
    [
        (lambda x: np.exp(-((x - 0.5) ** 2) / 0.0032), 0.5),
        (lambda x: 0.3 * np.sin(4 * np.pi * x), 0.22),
    ],
    ids=["bump", "wave"],
)
def test_a_signal_lost_in_noise_is_not_taken_for_a_constant(truth, level):
    x, rng = np.linspace(0, 1, 150), np.random.default_rng(0)
    fits = [jl.regression(x, truth(x) + rng.standard_normal(150)) for _ in range(40)]
    assert_coverage(fits, truth, level, np.linspace(0, 1, 500), max_undecided=0.99)
    assert_coverage(fits, truth, 1.5, np.linspace(0, 1, 500), max_undecided=0.1)


@pytest.mark.parametrize("noise", [None, 1e-5])
def test_very_precise_readings_keep_their_precision(noise):
    x, y = simulate_data(lambda x: x[:, 0], 100, 1, noise=1e-5)
    posterior = jl.regression(x, y, noise=noise)
    assert np.all(np.abs(posterior.mean(x) - x[:, 0]) < 4 * posterior.sd(x))
    assert posterior.diagnostics.noise_sd == pytest.approx(1e-5, rel=0.3)


def test_the_space_between_tight_clusters_lacks_data():
    corner = 0.09 * np.random.default_rng(0).random((300, 2))
    assert Support.of(np.r_[corner, 1 - corner]).missing_fraction > 0.9
    assert Support.of(np.r_[corner, [[1, 1]]]).missing_fraction > 0.9


def test_neighbours_that_agree_are_a_feature_and_not_outliers():
    x, y = simulate_data(surfaces.franke)
    patch = slice(-3, None)
    x[patch], y[patch] = [[0.7, 0.7], [0.705, 0.7], [0.7, 0.705]], 1.6
    y[:4] += [2, -2, 2, -2]
    posterior = fit_spline(x, y, 32)
    assert posterior.diagnostics.outliers == 4
    assert np.all(posterior.level_set(0.7).classify(x[patch]) >= 0)
