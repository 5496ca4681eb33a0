"""Gibbs against enumeration, densities against their models, and the samplers' own checks."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import build_lattice, simulate_data
from numpyro.infer.util import log_density
from scipy import stats

import jaxlevel as jl
from jaxlevel.bases import TensorBasis, Wavelet, multiresolution
from jaxlevel.inference import chains, nuts, wavelet_density
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.gibbs import Gibbs
from jaxlevel.inputs import point_patterns
from jaxlevel.models import rounding
from jaxlevel.models.data import Data
from jaxlevel.models.density import Density
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.studies import surfaces

BASIS = TensorBasis.of(Wavelet(8, 2))
UNIT = [(0, 1)]


@pytest.mark.parametrize("weights", ["theory", "data"])
def test_gibbs_matches_exact_enumeration(weights, x64):
    x, y = simulate_data(surfaces.sine, 40, 1, noise=0.5)
    prior, noise = jl.SpikeSlabPrior(weights), Known(0.5)
    series = np.asarray(multiresolution.synthesize(BASIS, np.eye(8)))
    design = np.asarray(BASIS.build_design(x)) @ series

    model, data = Model(BASIS, prior, Gaussian(noise)), Data.from_unweighted(x, y)

    def log_model(present, variance):
        """The joint density at zero, per unit of the slab terms, included or not."""
        values = {"f_included": present, "f_white": np.zeros(8)}
        values |= {"f_probabilities": np.array([0.5]), "f_slabs": variance[None]}
        return log_density(model, (data,), {}, values)[0] - 4 * jnp.log(variance) / 2

    # The model at zero coefficients, times the Gaussian integral over them. With learnt weights,
    # the share is integrated exactly and the slab's variance on a grid.
    patterns = np.array([*itertools.product([0.0, 1.0], repeat=4)])
    variances = np.geomspace(1e-4, 1e3, 150) if weights == "data" else np.ones(1)
    at_zero = jax.jit(jax.vmap(jax.vmap(log_model, (None, 0)), (0, None)))(patterns, variances)
    parts = []
    for (i, present), (j, variance) in itertools.product(enumerate(patterns), enumerate(variances)):
        on = np.r_[np.ones(4), present]
        precision = (design * on).T @ (design * on) / 0.25 + np.diag(
            1 / np.repeat([1, variance], 4)
        )
        mean = np.linalg.solve(precision, (design * on).T @ y / 0.25)
        mass = at_zero[i, j] + (mean @ precision @ mean - np.linalg.slogdet(precision)[1]) / 2
        if weights == "data":
            mass += np.log(variance) - stats.binom.logpmf(present.sum(), 4, 0.5)
        parts.append(
            (
                float(mass),
                on,
                mean,
                np.outer(on, on) * np.linalg.inv(precision) + np.outer(mean, mean),
            )
        )
    masses, *moments = map(np.array, zip(*parts, strict=True))
    masses = np.exp(masses - masses.max()) / np.exp(masses - masses.max()).sum()
    inclusion, mean, second = (np.tensordot(masses, each, 1) for each in moments)

    fit = Gibbs(jax.random.key(0), 20_000).solve(model, data)
    report = fit.sampler
    draws = (
        np.add(*jax.device_get((fit.function.coefficients, fit.function.centered_draws))) @ series
    )
    assert np.any((inclusion > 0.1) & (inclusion < 0.9))
    error = 5 * 0.5 / np.sqrt(report.effective_size)
    np.testing.assert_allclose(np.mean(np.abs(draws) > 1e-6, axis=0), inclusion, atol=error)
    oracles.assert_same_gaussian(
        draws, mean, second - np.outer(mean, mean), report.effective_size / 2
    )


class LogGammas(NamedTuple):
    """Logarithms of gamma variables, centred at their modes and scaled by the curvature there."""

    shapes: np.ndarray

    def transform(self, white):
        return white / jnp.sqrt(self.shapes)

    def compute_potential(self, white):
        return jnp.sum(self.shapes * (jnp.exp(self.transform(white)) - self.transform(white)))


def test_nuts_samples_a_skewed_distribution_into_its_tails(x64):
    shapes = np.geomspace(2, 1000, 40)
    draws, report = nuts.sample(jax.random.key(0), LogGammas(shapes), len(shapes), 20_000)
    normal = stats.norm.ppf(stats.gamma.cdf(shapes * np.exp(draws), shapes))
    oracles.assert_same_gaussian(normal, np.zeros(40), np.eye(40), report.effective_size)
    exceeded = np.mean(np.abs(normal).max(axis=1) > stats.norm.ppf(0.5 + 0.95 ** (1 / 40) / 2))
    assert exceeded == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / report.effective_size))


def test_wavelet_regression_is_a_posterior_like_any_other():
    x, y = simulate_data(surfaces.sine, 400, 1)
    posterior = jl.regression(x, y, domain=UNIT, prior=jl.SpikeSlabPrior(), basis=jl.Wavelet(32))
    found = posterior.level_set(0.5).crossings
    true = (np.array([1, 5, 13]) * np.pi / 6) / 8
    assert all(c.lower < at < c.upper for c, at in zip(found, true, strict=True))
    assert posterior.diagnostics.noise_sd == pytest.approx(0.1, rel=0.12)
    assert posterior.derivative(1).mean([0.4])[0] == pytest.approx(8 * np.cos(3.2), abs=2)


@pytest.mark.parametrize("tails", ["gaussian", "laplace"])
def test_the_wavelet_density_is_that_of_its_model(tails, x64):
    rng, prior = np.random.default_rng(0), jl.WaveletPrior(1.0, 0.7, tails)
    x = rng.beta(2, 4, (50, 1))
    model = Model(BASIS, prior, Density(lambda points: np.ones(len(points))))
    problem = wavelet_density.build_problem(model, x)

    def compute_model_gap(white):
        """The model's site is scaled by the information, so compare at the same coefficients."""
        transform = prior.build_transform(BASIS, information=len(x) * prior.is_gaussian)
        site = transform.inv(problem.compute_terms(white))
        joint, _ = log_density(model, (Data(x, None, 1),), {}, {"f_white": site})
        return problem.compute_log_posterior(white) - joint

    assert np.ptp(jax.jit(jax.vmap(compute_model_gap))(rng.standard_normal((5, 8)))) < 1e-9

    # With enough rows to make a plain float32 integral useless.
    large, mode = (
        problem._replace(point_count=1e6 * len(x), sums=1e6 * problem.sums),
        rng.normal(size=8),
    )
    factor = Conditional.from_dense(np.zeros((8, 8)), np.zeros(8), np.full(8, 2.0**24)).factor
    target = wavelet_density.whiten_posterior(large, mode, factor)

    def compute_target_gap(white):
        return target.compute_potential(white) + large.compute_log_posterior(mode + white / 2**12)

    white = rng.standard_normal((5, 8), np.float32).astype(float)
    assert np.ptp(jax.jit(jax.vmap(compute_target_gap))(white)) < 0.01

    sd = 0.7 * 2.0 ** (-1.5 * multiresolution.get_levels(BASIS))
    expected = stats.norm(0, sd) if tails == "gaussian" else stats.laplace(0, sd / np.sqrt(2))
    terms = problem.compute_terms(white := np.linspace(-5, 5, 8))
    np.testing.assert_allclose(expected.cdf(terms), stats.norm.cdf(white), rtol=1e-6)
    assert prior.build_distribution(BASIS).log_prob(terms) == pytest.approx(
        expected.logpdf(terms).sum()
    )


@pytest.mark.parametrize("prior", [None, jl.WaveletPrior(tails="laplace")])
def test_a_uniform_sample_has_no_false_contour_and_integrates_to_one(prior):
    x = np.random.default_rng(0).random(10_000)
    posterior = jl.density(x, domain=UNIT, prior=prior, basis=prior and jl.Wavelet(16))
    level_set, nodes = posterior.level_set(0.75), (np.arange(2000) + 0.5) / 2000
    assert not level_set.crossings
    assert level_set.shares["above"] > 0.9
    np.testing.assert_allclose(posterior.sample(nodes, 20).mean(axis=1), 1, atol=1e-3)
    assert posterior.diagnostics.sampler.converged


def test_a_density_follows_its_units():
    x = np.random.default_rng(3).beta(2, 2, 1000)
    plain, moved = (
        jl.density(x, domain=UNIT),
        jl.density(1.7e9 + 1e3 * x, domain=[(1.7e9, 1.7e9 + 1e3)]),
    )
    nodes = np.array([0.2, 0.5])
    assert np.all(
        np.abs(1e3 * moved.mean(1.7e9 + 1e3 * nodes) - plain.mean(nodes)) < 0.25 * plain.sd(nodes)
    )


def test_highest_density_regions_include_the_cut_offs_uncertainty():
    posterior = jl.density(10 + 3 * np.random.default_rng(1).standard_normal(1500))
    half, most = posterior.level_set(mass=[0.5, 0.9])
    for region in (half, most):
        reach = 3 * stats.norm.ppf(0.5 + region.mass / 2)
        assert all(
            c.lower < at < c.upper
            for c, at in zip(region.crossings, [10 - reach, 10 + reach], strict=True)
        )
    assert half.level == pytest.approx(stats.norm.pdf(0.6745) / 3, rel=0.08)

    # Each draw's own region, found by sorting, agrees with the map as often as is claimed.
    (nodes,), _ = posterior.domain.build_lattice(3000, centers=True)
    draws = posterior.sample(nodes, 2000)
    descending = -np.sort(-draws, axis=1)
    last = np.argmax(
        descending.cumsum(axis=1) >= 0.5 * descending.sum(axis=1, keepdims=True), axis=1
    )
    sides = np.sign(draws - descending[np.arange(2000), last][:, None])
    labels = posterior.level_set(mass=0.5, credibility=0.9, rho=1).classify(nodes)
    assert 0.88 < np.mean(~np.any(sides * labels < 0, axis=1)) < 0.96
    with pytest.raises(jl.InputError, match="either a level"):
        posterior.level_set(0.1, mass=0.5)


def test_an_edge_and_rounding_leave_a_density_right():
    rng, nodes = np.random.default_rng(2), np.array([0.02, 0.5, 1, 2])
    posterior = jl.density(rng.exponential(size=4000))
    np.testing.assert_allclose(posterior.mean(nodes), np.exp(-nodes), rtol=0.12)
    slopes = posterior.derivative(1).mean(nodes[1:])
    np.testing.assert_allclose(slopes, -np.exp(-nodes[1:]), rtol=0.3)
    assert posterior.level_set(0.3).classify([-0.002, 0.01]).tolist() == [0, 1]
    rounded, nodes = jl.density(rng.standard_normal(20_000).round()), np.linspace(-3, 3, 601)
    assert not np.any(rounded.level_set(0.2).classify(nodes) * (stats.norm.pdf(nodes) - 0.2) < 0)
    assert "rounded to 1" in repr(rounded)


def test_rounding_does_not_blur_a_narrow_ridge():
    law = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])
    x = np.round(law.rvs(20_000, random_state=0) / 0.5) * 0.5
    posterior, nodes = jl.density(x), 3 * build_lattice(25) - 1.5
    assert np.all(np.abs(posterior.mean(nodes) - law.pdf(nodes)) < 4 * posterior.sd(nodes))
    blur = 1 - np.sqrt(0.2 * 1.8 / (0.2 + 0.25 / 12) / (1.8 + 0.25 / 12))  # at the peak
    assert posterior.sd([[0, 0]])[0] < blur / 3 * law.pdf([0, 0])


@pytest.mark.parametrize("step", [0.3, 0.07, 0.004])
def test_a_lattices_rule_sums_over_its_bins(step):
    bins, breaks = rounding.Lattice(0.31, step), np.linspace(0, 1, 9) ** 2
    nodes, weights = bins.build_quadrature(breaks, 4)
    fine = (np.arange(10**6) + 0.5) / 10**6
    assert weights @ np.exp(nodes) == pytest.approx(
        np.exp(bins.find_centers(fine)).mean(), rel=3e-6
    )


def test_deconvolution_gives_each_bin_its_fitted_average(x64):
    basis, bins = TensorBasis.of(jl.BSpline(64)), rounding.Lattice(0.02, 0.1)
    x = basis.splines[0].greville_points
    averages = -20 * (x - 0.4) ** 2 + 0.3 * np.random.default_rng(0).standard_normal(64)
    sharp = rounding.Deconvolution.build(basis, [bins])(averages)
    fine = (np.arange(20_000) + 0.5) / 20_000
    centers, which = np.unique(bins.find_centers(fine), return_inverse=True)
    values = np.exp(oracles.build_design(basis.splines, fine[:, None]) @ sharp)
    found = np.bincount(which, values) / np.bincount(which)
    expected = np.exp(oracles.build_design(basis.splines, centers[:, None]) @ averages)
    np.testing.assert_allclose(found, expected, rtol=0.01)


def test_a_lattice_is_found_despite_outliers_conversions_and_float32():
    z = np.random.default_rng(0).standard_normal(20_000)
    quarters = np.round(4 * z) / 4
    for x, value, step in (
        (np.r_[quarters, quarters.min() - 0.125, z[:100].round(1)], 0, 0.25),
        (np.round(np.round(67 + 4 * z) * 2.54), 67 * 2.54, 2.54),
        (np.float32(1e4 + z.round(2)).astype(float), 1e4, 0.01),
    ):
        found = point_patterns.detect_lattice(x)
        assert found.step == pytest.approx(step, rel=0.01)
        assert found.snap(value) == pytest.approx(value, abs=step / 10)

    logs = np.log(np.round(np.exp(3 + z / 2)))
    assert point_patterns.detect_lattice(z) is point_patterns.detect_lattice(logs) is None
    spread = point_patterns.jitter_ties(logs, None, np.random.default_rng(1))
    assert stats.kstest(spread, stats.norm(3, 0.5).cdf).pvalue > 0.01


def test_a_bin_that_an_outline_cuts_counts_for_its_part_inside():
    centers, lattices = np.c_[[0.5] * 3, [0.25, 0.45, 0.05]], [None, rounding.Lattice(0.05, 0.2)]
    shares = rounding.compute_inside_fractions(
        lambda x: np.abs(x[:, 1] - 0.3) < 0.2, centers, lattices
    )
    np.testing.assert_allclose(shares, [1, 0.75, 0])


def test_chains_that_disagree_run_longer_and_are_then_refused(monkeypatch):
    rng, calls = np.random.default_rng(0), []

    def advance(state, warming_up):
        calls.append(warming_up)
        offsets = np.arange(chains.CHAIN_COUNT)[:, None] * (len(calls) < state)
        return state, offsets + rng.standard_normal((chains.BLOCK_LENGTH, chains.CHAIN_COUNT, 3)), 0

    draws, report = chains.run_chains(
        "test", advance, 15, warmup=25, draws=1000, retune=lambda state, _: state
    )
    assert (report.converged, len(draws), len(calls)) == (True, 1000, 11 + 21 + 41)
    assert not report._replace(divergences=50).converged

    monkeypatch.setattr(chains, "_MIN_EFFECTIVE_SIZE", 10**9)
    monkeypatch.setattr(chains, "_MAX_RUNS", 1)
    with pytest.raises(jl.ConvergenceError, match="effective size") as caught:
        jl.density(rng.random(500), domain=UNIT)
    assert "NOT CONVERGED" in repr(caught.value.posterior)
