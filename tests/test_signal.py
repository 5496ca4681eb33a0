"""Images: the series priors against their NumPyro models, and the public API's pitfalls."""

import jax
import numpy as np
import oracles
import pytest
import xarray as xr
from conftest import assert_same, build_lattice
from scipy import integrate, ndimage, stats

import jaxlevel as jl
from jaxlevel.bases import TensorBasis, Wavelet, multiresolution
from jaxlevel.inference import spectral, spike_slab
from jaxlevel.models.data import Image
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known, PlugIn
from jaxlevel.studies import surfaces

SHAPE = (12, 9)
AXES = [np.linspace(0, 1, count) for count in SHAPE]
MATERN = jl.MaternPrior()


def simulate_image(truth, shape=SHAPE, noise=0.05, seed=0):
    axes = [np.linspace(0, 1, count) for count in shape]
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(shape))
    errors = noise * np.random.default_rng(seed).standard_normal(shape)
    return truth(nodes).reshape(shape) + errors, axes


@pytest.mark.parametrize("missing", [False, True])
def test_the_trigonometric_posterior_is_that_of_its_model(missing, x64):
    image, _ = simulate_image(surfaces.franke)
    seen = np.random.default_rng(1).random(SHAPE) > 0.3 * missing
    prior = jl.TrigonometricPrior(2.0, 0.5, periodic=True)
    basis = spectral.build_basis(SHAPE, prior)

    pixels = np.stack(np.meshgrid(*AXES, indexing="ij"), axis=-1)
    model = jl.build_model(basis.axes, prior, noise=0.05)
    mean, covariance = oracles.compute_model_posterior(model, basis.size, pixels[seen], image[seen])
    solver_model = Model(basis, prior, Gaussian(Known(0.05)))
    key, indices = jax.random.key(0), np.arange(3000, dtype=np.int32)
    if missing:
        fit = spectral.Spectral(key).solve(solver_model, Image(np.where(seen, image, 7.0), seen))
        deviations = spectral.sample_deviations(key, fit, seen, indices)
    else:
        fit = spectral.Spectral(key).solve(solver_model, Image(image))
        deviations = fit.function.deviations(key, indices, float)
        design = np.asarray(basis.build_design(build_lattice(5)))
        exact = np.sqrt(np.diag(design @ covariance @ design.T))
        np.testing.assert_allclose(fit.function.sd(build_lattice(5)), exact, rtol=1e-5)
    np.testing.assert_allclose(fit.function.coefficients.ravel(), mean, atol=1e-7)
    oracles.assert_same_gaussian(
        mean + np.asarray(deviations).reshape(basis.size, -1).T, mean, covariance
    )


def test_empirical_bayes_recovers_smoothness_and_noise():
    rng, harmonic = np.random.default_rng(0), np.maximum(np.arange(2048), 1)
    terms = harmonic ** -(0.5 + 1.0) * rng.standard_normal(2048)
    waves = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(2048) + 0.5, np.arange(2048)) / 2048)
    noisy = 100 * (waves @ terms + 0.01 * rng.standard_normal(2048))
    report = jl.signal(noisy, prior=jl.TrigonometricPrior()).diagnostics
    assert report.parameters["smoothness"] == pytest.approx(1.0, abs=0.2)
    assert report.noise_sd == pytest.approx(1.0, rel=0.06)


def test_one_spike_and_slab_coefficient_matches_quadrature(x64):
    share, slab, noise, reading = 0.2, 2.0, 0.5, 1.1
    ours = spike_slab.condition_slab(share, slab**2, noise**-2, reading / noise**2)

    def moment(power):
        def joint(t):
            return t**power * share * stats.norm.pdf(t, 0, slab) * stats.norm.pdf(reading, t, noise)

        return integrate.quad(joint, -10, 10)[0]

    total = moment(0) + (1 - share) * stats.norm.pdf(reading, 0, noise)
    assert float(ours.inclusion) == pytest.approx(moment(0) / total)
    assert float(ours.mean**2 + ours.variance) == pytest.approx(moment(2) / moment(0))


def test_wavelets_are_right_at_the_edges_and_their_draws_match_their_moments(x64):
    basis, points = (
        TensorBasis.of(Wavelet(16, 2), Wavelet(12, 2)),
        np.array([[0, 0], [1, 0.4], [0.5, 0.5]]),
    )
    image, _ = simulate_image(surfaces.plane, (33, 24), noise=1e-3)
    model = Model(basis, jl.SpikeSlabPrior(), Gaussian(PlugIn()))
    solution = spike_slab.WaveletShrinkage().solve(model, Image(image))
    function = solution.function
    draws = jax.jit(
        lambda: basis.evaluate(
            function.deviations(jax.random.key(0), np.arange(8000), float), points
        )
    )()
    np.testing.assert_allclose(function.mean(points), surfaces.plane(points), atol=3e-3)
    assert float(solution.model.likelihood.noise_sd) == pytest.approx(1e-3, rel=0.12)
    assert np.all(np.abs(draws.mean(axis=1)) < 5 * draws.std(axis=1) / np.sqrt(8000))
    error = np.std(draws**2, axis=1) / np.sqrt(8000)
    assert np.all(np.abs(np.mean(draws**2, axis=1) - jax.jit(function.sd)(points) ** 2) < 5 * error)
    assert function.inclusion[multiresolution.get_levels(basis) > 0].mean() < 0.5


def test_the_default_does_not_wrap_around_and_reads_no_masked_cell():
    image, axes = simulate_image(surfaces.plane, (40, 30), noise=0.2)
    hidden = np.random.default_rng(0).random(image.shape) < 0.2
    masked = jl.signal(np.ma.array(np.where(hidden, -32767, image), mask=hidden), axes)
    blank = jl.signal(np.where(hidden, np.nan, image), axes)
    points = np.array([[0, 0.5], [1, 0.5]])
    assert_same(masked.mean(points), blank.mean(points), rtol=1e-6)
    np.testing.assert_allclose(blank.mean(points), [0.25, 1.25], atol=0.08)
    assert blank.diagnostics.rows == np.sum(~hidden)


def test_a_detailed_image_gets_a_rough_field_and_no_wrong_label_between_its_cells():
    def truth(points):
        return np.sin(70 * points[:, 0] ** 2) * np.cos(55 * points[:, 1]) + surfaces.rough(points)

    posterior = jl.signal(*simulate_image(truth, (96, 96), noise=0))
    points = build_lattice(301)
    labels = posterior.level_set(0.3, draws=200).classify(points)
    assert posterior.diagnostics.fine_scale
    assert not np.any(labels * (truth(points) - 0.3) < 0)
    assert np.mean(labels == 0) < 0.5


@pytest.mark.parametrize("is_noise_given", [False, True])
def test_extreme_cells_and_a_noisy_corner_keep_the_guarantee(is_noise_given):
    rng = np.random.default_rng(0)
    truth = 4.6 * ndimage.gaussian_filter(rng.standard_normal((96, 96)), 1.3)
    noise = np.full(truth.shape, 0.1)
    noise[:40, :40], noise[60::10, 70] = 0.3, 5
    image = truth + noise * rng.standard_normal(truth.shape)
    posterior = jl.signal(image, noise=noise if is_noise_given else None)
    # Noise that is not given counts as field, whose extreme cells leave a strict map few labels.
    level_set = posterior.level_set(0.5, draws=200, tolerance=0 if is_noise_given else 0.01)
    labels = level_set.classify(np.argwhere(np.ones(truth.shape)))
    assert np.sum(labels * (truth.ravel() - 0.5) < 0) <= level_set.tolerance * np.sum(labels != 0)
    assert np.mean(labels != 0) > 0.25


def test_a_long_signal_with_more_detail_than_splines_hold_gets_no_wrong_label():
    x = np.linspace(0, 1, 6000)
    truth = 3 * x + 0.2 * np.sin(3000 * x)
    posterior = jl.signal(truth + 0.02 * np.random.default_rng(0).standard_normal(6000), x)
    labels = posterior.level_set(2.4, draws=200).classify(x)
    assert not np.any(labels * (truth - 2.4) < 0)
    assert np.mean(labels != 0) > 0.5


def test_axis_order_direction_spacing_and_names():
    image, _ = simulate_image(lambda p: p[:, 0], noise=0.01)
    plain = jl.signal(image, AXES, prior=MATERN).level_set(0.4, draws=200)
    (line,) = plain.contours
    np.testing.assert_allclose(line[:, 0], 0.4, atol=0.03)

    coordinates = {"east": 1.7e9 + 11 * AXES[0][::-1], "north": AXES[1]}
    named = jl.signal(xr.DataArray(1e-6 * image[::-1], coordinates, name="depth"), prior=MATERN)
    np.testing.assert_allclose(
        (named.level_set(0.4e-6, draws=200).contours[0] - [1.7e9, 0]) / [11, 1], line, atol=1e-5
    )
    assert (named.domain.names, named.response.name) == (("east", "north"), "depth")

    uneven = AXES[0] ** 1.3
    stretched = jl.signal(image + (uneven - AXES[0])[:, None], [uneven, AXES[1]], prior=MATERN)
    np.testing.assert_allclose(stretched.mean([[0.4, 0.5], [0.8, 0.1]]), [0.4, 0.8], atol=0.03)


def test_the_radius_of_a_large_periodic_series_is_that_of_its_draws(x64):
    image, _ = simulate_image(surfaces.waves, (131, 128), noise=0.3)
    posterior = jl.signal(image, prior=jl.TrigonometricPrior(3, 1, periodic=True), noise=0.3)
    function = jax.device_put(posterior.function)

    def suprema(indices):
        deviations = function.deviations(jax.random.key(1), indices, "float32")
        return abs(function.basis.evaluate_nodes(deviations, (3 * 131 - 2, 3 * 128 - 2))).max(
            axis=(0, 1)
        )

    fresh = jax.lax.map(suprema, np.arange(1000).reshape(20, 50))
    radius = posterior.radius(0.8, grid=image.shape).value / posterior.response.scale
    assert np.mean(fresh <= radius) == pytest.approx(0.81, abs=0.05)


def test_a_series_has_a_radius_and_derivatives():
    posterior = jl.signal(simulate_image(surfaces.franke)[0], AXES, prior=MATERN)
    points = build_lattice(60)
    suprema = np.abs(posterior.sample(points, 1000, seed=1) - posterior.mean(points)).max(axis=1)
    assert np.mean(suprema <= posterior.radius(0.9, draws=1000).value) == pytest.approx(
        0.91, abs=0.045
    )
    step = np.array([1e-6, 0])
    slopes = (posterior.mean(points + step) - posterior.mean(points - step)) / 2e-6
    np.testing.assert_allclose(posterior.derivative((1, 0)).mean(points), slopes, atol=1e-5)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.ones((9, 12)), {"axes": AXES}, "Transpose"),
        (np.ones(SHAPE), {}, "constant"),
        (np.full(SHAPE, np.nan), {}, "Only 0 cells"),
        (np.r_[np.inf, np.arange(20)], {}, "infinite"),
        (np.arange(20), {"axes": np.zeros(20)}, "all different"),
        (np.ones((4, 4, 4, 4)), {}, "one to three"),
        (np.arange(5000), {"prior": MATERN}, "4,096"),
        (np.arange(10), {"prior": jl.SpikeSlabPrior()}, "16 cells"),
        (np.arange(20), {"prior": jl.MaternPrior(length=-1)}, "length must be positive"),
    ],
)
def test_unusable_images_are_refused_by_cause(values, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.signal(values, **options)
