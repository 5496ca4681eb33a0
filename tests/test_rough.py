"""The rough field: its parts against dense algebra and SciPy, and its maps against known fields."""

import jax
import numpy as np
import pytest
from conftest import UNIT_SQUARE, simulate_data
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats
from scipy.spatial.distance import cdist

import jaxlevel as jl
from jaxlevel.inference import kriging, vecchia
from jaxlevel.inference.sites import Sites, find_predecessors, merge_rows
from jaxlevel.models.covariance import Covariance
from jaxlevel.posterior.tukey import TukeyH, recover_scores
from jaxlevel.studies import surfaces

VECTOR = np.array([-0.5, -1.0, -3.0, 1.0, 1.2, 0.7, 0.4])
SIDE = 96
CELLS = np.indices((SIDE, SIDE)).reshape(2, -1).T / (SIDE - 1)


def build_dense_covariance(vector, first, second):
    exponential, matern, _, ratio, *scales = np.exp(vector[:6])
    metric = np.array([[1, 0], [vector[6], 1]]) * scales
    distance = cdist(first @ metric, second @ metric)
    smooth = (1 + ratio * distance) * np.exp(-ratio * distance)
    return 1 + exponential * np.exp(-distance) + matern * smooth


def build_dense_matrix(vector, sites):
    diagonal = np.exp(vector[2]) + sites.noise_variance
    return build_dense_covariance(vector, sites.points, sites.points) + np.diag(diagonal)


def simulate_sites(count, seed=0):
    rng = np.random.default_rng(seed)
    return Sites(rng.random((count, 2)), rng.standard_normal(count), 0.1 * rng.random(count))


def simulate_field(seed):
    """A Brownian surface of unit variance, three times as rough at one side as at the other."""
    rng, frequency = np.random.default_rng(seed), np.fft.fftfreq(2 * SIDE, 1 / (2 * SIDE))
    amplitude = (1 + frequency[:, None] ** 2 + frequency**2) ** -0.75
    field = np.fft.ifft2(amplitude * np.fft.fft2(rng.standard_normal(amplitude.shape))).real
    field = field[:SIDE, :SIDE].ravel() * (1 + 2 * CELLS[:, 0])
    return (field - field.mean()) / field.std()


def sample_field(seed, count=600):
    field, rng = simulate_field(seed), np.random.default_rng([seed, 1])
    rows = rng.choice(len(field), count, replace=False)
    return field, CELLS[rows], field[rows], rng


@pytest.fixture(scope="module")
def rough():
    field, x, y, _ = sample_field(0)
    return field, jl.regression(x, y, domain=UNIT_SQUARE)


def test_a_vecchia_term_and_its_gradient_match_dense_conditioning(x64):
    sites = simulate_sites(9)

    def compute_expected(vector):
        matrix = build_dense_matrix(vector, sites)
        joint = stats.multivariate_normal(cov=matrix).logpdf(sites.values)
        rest = stats.multivariate_normal(cov=matrix[:-1, :-1]).logpdf(sites.values[:-1])
        return rest - joint - np.log(2 * np.pi) / 2

    value, gradient = jax.jit(vecchia.evaluate_term)(VECTOR, sites)
    steps = 1e-6 * np.eye(len(VECTOR))
    differences = [compute_expected(VECTOR + h) - compute_expected(VECTOR - h) for h in steps]
    assert float(value) == pytest.approx(compute_expected(VECTOR))
    np.testing.assert_allclose(gradient, np.divide(differences, 2e-6), atol=1e-6)


def test_kriging_matches_dense_conditioning_and_ignores_padding(x64):
    sites, targets = simulate_sites(12), simulate_sites(5, seed=1).points
    padded = sites.select(np.r_[np.arange(12), -1, -1][None])
    covariance = Covariance.from_vector(jax.numpy.asarray(VECTOR), 2)
    mean, field_variance, noise_variance, _ = kriging.predict_tiles(
        covariance, padded, targets[None]
    )[0]
    cross = build_dense_covariance(VECTOR, targets, sites.points)
    weights = np.linalg.solve(build_dense_matrix(VECTOR, sites), cross.T).T
    expected = 1 + np.exp(VECTOR[:3]).sum() - np.sum(weights * cross, axis=1)
    np.testing.assert_allclose(mean, weights @ sites.values, atol=1e-9)
    np.testing.assert_allclose(field_variance + noise_variance, expected, atol=1e-9)
    np.testing.assert_allclose(noise_variance, weights**2 @ sites.noise_variance, atol=1e-9)


def test_a_left_out_site_does_not_enter_its_own_prediction(x64):
    model = kriging.Kriging(simulate_sites(60))
    before = model.predict_left_out(np.array([7]))
    model.sites.values[7] += 100
    np.testing.assert_allclose(model.predict_left_out(np.array([7])), before, atol=1e-6)


@given(st.integers(2, 200), st.integers(1, 3))
def test_predecessors_are_distinct_and_precede_their_site(count, ndim):
    points = np.random.default_rng(count).random((count, ndim))
    for index, row in enumerate(find_predecessors(points, np.arange(count), 5)):
        found = row[row >= 0]
        assert len(set(found)) == len(found) >= min(5, int(index / 1.2))
        assert np.all(found < index)


@given(st.integers(0, 1000))
def test_rows_at_one_site_are_averaged_by_precision(seed):
    rng = np.random.default_rng(seed)
    points, values, variance = (
        rng.integers(3, size=(30, 2)) / 2,
        rng.random(30),
        0.1 + rng.random(30),
    )
    sites, site_of_row, _ = merge_rows(points, values, variance)
    np.testing.assert_array_equal(sites.points[site_of_row], points)
    rows = np.all(points == sites.points[0], axis=1)
    assert sites.values[0] == pytest.approx(np.average(values[rows], weights=1 / variance[rows]))
    assert sites.noise_variance[0] == pytest.approx(1 / np.sum(1 / variance[rows]))


@given(st.floats(0.001, 0.2), st.floats(-1e6, 1e6))
def test_tukey_scores_follow_lamberts_function(tail, value):
    unscaled = value / (1 - 2 * tail) ** 0.75
    expected = np.sign(value) * np.sqrt(special.lambertw(tail * unscaled**2).real / tail)
    assert recover_scores(np.array(value), tail) == pytest.approx(expected, abs=1e-9)


def test_the_tukey_density_has_the_stated_moments_and_quantiles(x64):
    distribution, values = TukeyH(1.0, 2.0, 0.1), np.linspace(-300, 300, 60_001)
    density = np.exp(distribution.log_prob(values))
    moments = [np.trapezoid(density * (values - 1) ** power, values) for power in range(3)]
    np.testing.assert_allclose(moments, [1, 0, 4], atol=1e-4)
    cumulative = integrate.cumulative_trapezoid(density, values, initial=0)
    np.testing.assert_allclose(distribution.cdf(values), cumulative, atol=1e-5)
    assert float(distribution.cdf(distribution.icdf(0.99))) == pytest.approx(0.99)
    assert (
        stats.kstest(distribution.sample(jax.random.key(0), (2000,)), distribution.cdf).pvalue
        > 1e-3
    )


def test_maps_of_rough_fields_cover_where_splines_fail():
    covered, undecided, held = [], [], []
    for seed in range(10):
        field, x, y, _ = sample_field(seed)
        posterior = jl.regression(x, y, domain=UNIT_SQUARE)
        labels = posterior.level_set(0.5, draws=400).classify(CELLS)
        assert posterior.diagnostics.fine_scale
        covered.append(np.all(labels * (field - 0.5) >= 0))
        undecided.append(np.mean(labels == 0))
        held.append(np.mean(np.abs(posterior.mean(CELLS) - field) < 1.96 * posterior.sd(CELLS)))
    assert stats.binomtest(sum(covered), len(covered), 0.95, "less").pvalue > 0.01
    assert np.mean(undecided) < 0.85
    assert 0.93 < np.mean(held) < 0.98
    spline = jl.regression(x, y, domain=UNIT_SQUARE, prior=jl.DifferencePrior())
    assert np.mean(np.abs(spline.mean(CELLS) - field) < 1.96 * spline.sd(CELLS)) < 0.9


def test_the_sd_follows_the_local_roughness(rough):
    sd = rough[1].sd(CELLS)
    assert sd[CELLS[:, 0] > 0.8].mean() > 1.4 * sd[CELLS[:, 0] < 0.2].mean()


@pytest.mark.parametrize("count", [200, 2000])
def test_a_smooth_surface_keeps_its_spline(count):
    posterior = jl.regression(*simulate_data(surfaces.franke, count), domain=UNIT_SQUARE)
    assert not posterior.diagnostics.fine_scale
    assert posterior.diagnostics.loo_coverage == pytest.approx(0.95, abs=4 * (0.05 / count) ** 0.5)


def test_draws_match_the_marginals_and_the_critical_value(rough):
    _, posterior = rough
    nodes = np.indices(posterior.function.basis.shape).reshape(2, -1).T / 128
    draws, mean, sd = posterior.sample(nodes, 400), posterior.mean(nodes), posterior.sd(nodes)
    level_set = posterior.level_set(0.5, draws=400)
    is_wrong = (draws - 0.5) * (mean - 0.5) < 0
    worst = np.max(is_wrong * np.abs(mean - 0.5) / sd, axis=1)
    assert level_set.critical_value.value == pytest.approx(np.sort(worst)[380], rel=1e-4)
    with jax.enable_x64(True):
        level = posterior.response.to_unit(0.5)
        exceedance = np.asarray(posterior.function.compute_exceedance(level, nodes))
    assert np.sqrt(np.mean((np.mean(draws >= 0.5, axis=0) - exceedance) ** 2)) < 0.5 / 400**0.5
    assert 1 <= np.sqrt(np.mean(((draws - mean) / sd) ** 2)) < 1.3


@pytest.mark.parametrize("source", ["given", "repeated"])
def test_identified_noise_is_not_counted_as_field(source):
    field, x, y, rng = sample_field(1)
    x, y = (x, y) if source == "given" else (np.tile(x, (2, 1)), np.tile(y, 2))
    y = y + 0.15 * rng.standard_normal(len(y))
    posterior = jl.regression(x, y, domain=UNIT_SQUARE, noise=0.15 if source == "given" else None)
    assert posterior.diagnostics.fine_scale
    assert posterior.diagnostics.noise_sd == pytest.approx(0.15, rel=0.15)
    assert (
        0.92 < np.mean(np.abs(posterior.mean(CELLS) - field) < 1.96 * posterior.sd(CELLS)) < 0.985
    )
    variance = posterior.predict_observations(CELLS[:5]).variance
    expected = posterior.sd(CELLS[:5]) ** 2 + posterior.diagnostics.noise_sd**2
    np.testing.assert_allclose(variance, expected, rtol=1e-5)


@pytest.mark.parametrize("likelihood", ["lognormal", "poisson", "binomial"])
def test_other_likelihoods_have_a_rough_field(likelihood):
    field, x, eta, rng = sample_field(2)
    y, options, truth = {
        "lognormal": (np.exp(eta), {}, np.exp(field)),
        "poisson": (rng.poisson(100 * np.exp(eta)), {"exposure": 100}, np.exp(field)),
        "binomial": (rng.binomial(500, special.expit(eta)), {"trials": 500}, special.expit(field)),
    }[likelihood]
    posterior = jl.regression(x, y, domain=UNIT_SQUARE, likelihood=likelihood, **options)
    assert posterior.diagnostics.fine_scale
    level = np.quantile(truth, 0.7)
    labels = posterior.level_set(level, draws=400).classify(CELLS)
    assert np.all(labels * (truth - level) >= 0)
    assert np.mean(labels == 0) < 0.9
    assert 0.92 < np.mean(np.abs(posterior.mean(CELLS) - truth) < 2 * posterior.sd(CELLS)) < 0.99


def test_images_streams_and_covariates_have_a_rough_field():
    field, x, y, rng = sample_field(3)
    image = np.where(rng.random(len(field)) < 0.1, field, np.nan).reshape(SIDE, SIDE)
    assert jl.signal(image).diagnostics.fine_scale

    options = {"domain": UNIT_SQUARE, "basis": jl.BSpline(32)}
    streamed = jl.stream([(x[:300], y[:300])], **options).update(x[300:], y[300:])
    direct = jl.regression(x, y, **options)
    np.testing.assert_allclose(streamed.mean(CELLS), direct.mean(CELLS), atol=1e-4)

    covariate = rng.standard_normal(len(y))
    adjusted = jl.regression(x, y + 2 * covariate, covariates=covariate, reference=0, **options)
    assert np.sqrt(np.mean((adjusted.mean(CELLS) - direct.mean(CELLS)) ** 2)) < 0.05
    distant = jl.regression(x, y + 2 * covariate, covariates=covariate, reference=100, **options)
    (effect,) = distant.diagnostics.effects.values()
    assert distant.sd(CELLS).min() > 90 * effect.sd


def test_a_rough_fit_answers_every_query(rough, tmp_path):
    field, posterior = rough
    lower, upper = posterior.band(CELLS, draws=200)
    assert np.all((lower < field) & (field < upper))
    assert posterior.radius(draws=200).value > np.abs(posterior.mean(CELLS) - field).max()
    assert "trend" in posterior.derivative((1, 0)).response.name
    np.testing.assert_allclose(jax.jit(posterior.mean)(CELLS), posterior.mean(CELLS), atol=1e-4)
    posterior.save(tmp_path / "fit.jxl")
    loaded = jl.load(tmp_path / "fit.jxl")
    assert repr(loaded) == repr(posterior)
    np.testing.assert_array_equal(loaded.sample(CELLS[:9], 3), posterior.sample(CELLS[:9], 3))
    assert loaded.level_set(0.5, draws=400).contours


def test_one_repeated_site_does_not_set_the_noise_of_the_rest(rough):
    field, x, y, _ = sample_field(0)
    posterior = jl.regression(np.r_[x, x[:1]], np.r_[y, y[0] + 1], domain=UNIT_SQUARE)
    assert np.mean(np.abs(posterior.mean(CELLS) - field) < 1.96 * posterior.sd(CELLS)) > 0.92
    assert np.median(posterior.sd(CELLS) / rough[1].sd(CELLS)) == pytest.approx(1, abs=0.1)


def test_gross_errors_do_not_enter_a_rough_field():
    _, x, y, _ = sample_field(2, 1000)
    clean, dirty = (jl.regression(x, y + error * (np.arange(len(y)) < 3)) for error in (0, 15))
    assert dirty.diagnostics.fine_scale
    assert (dirty.diagnostics.outliers, clean.diagnostics.outliers) == (3, 0)
    assert np.sqrt(np.mean((dirty.mean(x) - clean.mean(x)) ** 2)) < 0.1


def test_small_designs_and_distant_references_keep_their_spline():
    rng = np.random.default_rng(0)
    x = np.tile(np.indices((5, 5)).reshape(2, -1).T / 4, (2, 1))
    y = surfaces.franke(x) + 0.03 * rng.standard_normal(len(x))
    assert not jl.regression(x, y).diagnostics.fine_scale
    x, y = simulate_data(surfaces.franke, 600)
    posterior = jl.regression(x, y, covariates=rng.standard_normal(600), reference=100)
    assert not posterior.diagnostics.fine_scale
    assert posterior.diagnostics.loo_rmse < 0.12


def test_a_dense_rough_image_skips_the_trend_and_says_so():
    image = np.random.default_rng(0).standard_normal((101, 101)).cumsum(axis=0).cumsum(axis=1)
    with pytest.raises(jl.InputError, match="DifferencePrior"):
        jl.signal(image).derivative((1, 0))


def test_a_coarse_basis_is_widened_only_where_it_misses_detail():
    x, y = simulate_data(surfaces.hotspot, 20_000)
    posterior = jl.regression(x, y, basis=jl.BSpline(10), prior=jl.DifferencePrior())
    assert posterior.diagnostics.unresolved_sd > 0
    assert posterior.diagnostics.loo_rmse < 0.15
    assert "overconfident" not in repr(posterior)
    peak, far = posterior.sd([[0.3, 0.6], [0.9, 0.1]])
    assert peak > 10 * far
    points = 0.01 + 0.98 * CELLS
    labels = posterior.level_set(0.9).classify(points)
    assert np.all(labels * (surfaces.hotspot(points) - 0.9) >= 0)
    assert np.mean(labels == 0) < 0.3
