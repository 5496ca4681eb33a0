"""Yes/no outcomes, counts, heavy tails, log-normal noise and covariates."""

import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from conftest import fit_spline, simulate_data
from scipy import stats
from scipy.special import expit

import jaxlevel as jl
from jaxlevel.bases import TensorBasis
from jaxlevel.inference import laplace_sampling, roots
from jaxlevel.inference.laplace import Approximation
from jaxlevel.inference.mode import Problem
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import (
    BetaBinomial,
    Binomial,
    Gaussian,
    NegativeBinomial,
    Poisson,
    StudentT,
)
from jaxlevel.models.noise import Known
from jaxlevel.studies import surfaces

RNG = np.random.default_rng
X = RNG(0).random((1500, 1))
NODES = np.linspace(0, 1, 101)


def wave(x):
    return 1.5 * np.sin(6 * np.ravel(x))


ETA, COUNTS, SIZE = np.array([-1.0, 0.3, 2]), np.array([0.0, 3, 7]), np.array([2.0, 5, 7])
MEAN, P = SIZE * np.exp(ETA), expit(ETA)


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (Binomial(), stats.binom(SIZE, P).logpmf(COUNTS)),
        (BetaBinomial(0.2), stats.betabinom(SIZE, 4 * P, 4 * (1 - P)).logpmf(COUNTS)),
        (Poisson(), stats.poisson(MEAN).logpmf(COUNTS)),
        (NegativeBinomial(0.5, 0.0), stats.nbinom(2, 2 / (2 + MEAN)).logpmf(COUNTS)),
        (NegativeBinomial(1e-12, 3.0), stats.nbinom(MEAN / 3, 1 / 4).logpmf(COUNTS)),
        (StudentT(0.7, 3.0), stats.t(3, ETA, 0.7).logpdf(COUNTS)),
        (Gaussian(Known(0.7)), stats.norm(ETA, 0.7 / np.sqrt(SIZE)).logpdf(COUNTS)),
    ],
)
def test_distributions_and_their_closed_forms_match_scipy(likelihood, expected, x64):
    distribution = likelihood.build_distribution(ETA, SIZE)
    np.testing.assert_allclose(jax.jit(distribution.log_prob)(COUNTS), expected, rtol=1e-6)
    np.testing.assert_allclose(
        jax.jit(likelihood.compute_log_prob)(ETA, COUNTS, SIZE), expected, rtol=1e-7
    )


@pytest.mark.parametrize(
    "likelihood",
    [Binomial(), BetaBinomial(0.2), Poisson(), NegativeBinomial(0.5, 2.0), Gaussian(Known(0.7))],
    ids=repr,
)
def test_the_score_and_information_follow_from_the_distributions_moments(likelihood, x64):
    mean, slope = jax.jvp(
        lambda eta: likelihood.build_distribution(eta, SIZE).mean, [ETA], [np.ones(3)]
    )
    variance = likelihood.build_distribution(ETA, SIZE).variance
    np.testing.assert_allclose(
        likelihood.compute_score(ETA, COUNTS, SIZE), (COUNTS - mean) * slope / variance
    )
    np.testing.assert_allclose(likelihood.compute_information(ETA, SIZE), slope**2 / variance)


def test_the_student_information_is_the_variance_of_the_score(x64):
    likelihood, y = StudentT(0.7, 3.0), stats.t(3, 0, 0.7).ppf((np.arange(10**5) + 0.5) / 10**5)
    score = likelihood.compute_score(0 * y, y, 1.0)
    assert likelihood.compute_information(0.0, 1.0) == pytest.approx(
        float(np.mean(score**2)), rel=1e-4
    )


@pytest.mark.parametrize(
    "likelihood", [Binomial(), Poisson(), NegativeBinomial(0.3, 0.0), StudentT(1.0, 4.0)], ids=repr
)
def test_the_whitened_target_is_the_posterior_of_the_distributions(likelihood, x64):
    basis, prior, rng = TensorBasis.of(jl.BSpline(6)), jl.NormalPrior(0.0, 4.0), RNG(1)
    x, size = X[:60], np.full(60, 1.0 if isinstance(likelihood, StudentT) else 5.0)
    y = rng.binomial(5, expit(wave(x))).astype(float)
    problem, precision = (
        Problem(basis, Data(x, y, size, np.full(60, 0.3))),
        prior.on(basis, float).precision,
    )
    mode = problem.find_mode(likelihood, precision, np.zeros(6))
    target = laplace_sampling.whiten_posterior(Approximation(problem, likelihood, precision, mode))

    def compute_gap(white):
        theta = mode.position + target.transform(white)
        rows = likelihood.build_distribution(
            0.3 + oracles.build_design(basis.axes, x) @ theta, size
        )
        log_joint = prior.build_distribution(basis).log_prob(theta) + rows.log_prob(y).sum()
        return target.compute_potential(white) + log_joint

    assert np.ptp(jax.jit(jax.vmap(compute_gap))(rng.standard_normal((8, 6)))) < 1e-4
    assert np.abs(target.gradient).max() < 0.05
    np.testing.assert_allclose(target.transform(target.gradient), mode.step, rtol=1e-3, atol=1e-9)
    evaluate = jax.jit(jax.value_and_grad(type(target).compute_potential, 1))
    banded_target, white = (
        target._replace(root=roots.BandedRoot(mode.auxiliary[1])),
        rng.standard_normal(6),
    )
    np.testing.assert_allclose(
        np.r_[evaluate(banded_target, white)], np.r_[evaluate(target, white)], atol=1e-4
    )


def test_laplace_agrees_with_nuts_and_reports_on_the_users_scale():
    y = RNG(2).binomial(1, expit(wave(X))).astype(bool)
    laplace, exact = (
        fit_spline(X, y, likelihood="binomial", inference=how) for how in ("auto", "nuts")
    )
    assert (laplace.diagnostics.sampler, exact.diagnostics.sampler.converged) == (None, True)
    error = 5 / np.sqrt(exact.diagnostics.sampler.effective_size)
    assert np.all(np.abs(laplace.mean(NODES) - exact.mean(NODES)) < error * exact.sd(NODES))
    np.testing.assert_allclose(laplace.sd(NODES), exact.sd(NODES), rtol=error)

    draws = laplace.sample(NODES, 4000)
    np.testing.assert_allclose(draws.std(axis=0), laplace.sd(NODES), rtol=0.07)
    radius = laplace.radius(0.9).value
    assert np.mean(np.abs(draws - laplace.mean(NODES)).max(axis=1) <= radius) == pytest.approx(
        0.91, abs=0.035
    )
    inner = NODES[1:-1]
    slopes = (laplace.mean(inner + 1e-5) - laplace.mean(inner - 1e-5)) / 2e-5
    slope = laplace.derivative(1)
    assert np.all(np.abs(slope.mean(inner) - slopes) < 0.15 * slope.sd(inner))
    lower, upper = laplace.band(NODES)
    assert np.all(
        (lower > 0) & (lower < expit(wave(NODES))) & (expit(wave(NODES)) < upper) & (upper < 1)
    )
    with pytest.raises(jl.InputError, match="between 0 and 1"):
        laplace.level_set(50)


def test_separation_falls_back_from_laplace_to_nuts():
    y = RNG(3).binomial(1, np.where(X[:, 0] > 0.5, 0.7, 0))
    posterior = fit_spline(X, y, likelihood="binomial")
    assert posterior.diagnostics.sampler.converged
    assert posterior.level_set(0.3).classify([0.4, 0.8]).tolist() == [-1, 1]


def test_overdispersion_widens_the_map_by_default():
    rng, exposure = RNG(4), RNG(5).uniform(20, 60, 1500)
    rate = np.exp(wave(X))
    clean, clumped = (
        fit_spline(
            X, rng.poisson(exposure * rate * factor), likelihood="poisson", exposure=exposure
        )
        for factor in (1, rng.gamma(2, 0.5, 1500))
    )
    assert clean.diagnostics.parameters["dispersion"] < 0.003
    dispersion, clumping = clumped.diagnostics.parameters.values()
    assert clumping + (1 + clumping) * dispersion * 60 == pytest.approx(0.5 * 60, rel=0.15)
    for posterior in (clean, clumped):
        assert np.all(np.abs(posterior.mean(NODES) - np.exp(wave(NODES))) < 4 * posterior.sd(NODES))
    assert np.std(clumped.data.residuals) == pytest.approx(1, abs=0.12)

    clustered = fit_spline(X, rng.negative_binomial(20 * rate / 9, 0.1), likelihood="poisson")
    assert clustered.diagnostics.parameters["clumping"] == pytest.approx(9, rel=0.2)

    p = expit(wave(X))
    grouped = fit_spline(
        X, rng.binomial(30, rng.beta(9 * p, 9 * (1 - p))), likelihood="binomial", trials=30
    )
    assert grouped.diagnostics.parameters["correlation"] == pytest.approx(0.1, rel=0.2)


def test_student_noise_is_measured_and_gross_outliers_do_not_count():
    y = 100 * wave(X) + 5 * RNG(6).standard_t(2, 1500)
    y[0] = 1e9
    posterior = fit_spline(X, y, likelihood="student_t")
    assert posterior.diagnostics.parameters == pytest.approx({"scale": 5, "dof": 2}, rel=0.2)
    assert np.abs(posterior.mean(NODES) - 100 * wave(NODES)).max() < 3


def test_log_normal_maps_the_median():
    y = np.exp(wave(X) + 0.8 * RNG(7).standard_normal(1500))
    linked, logged = (
        fit_spline(X, y, likelihood="lognormal").level_set(2.0),
        fit_spline(X, np.log(y)).level_set(np.log(2)),
    )
    np.testing.assert_allclose(linked.intervals, logged.intervals, atol=1e-9)
    np.testing.assert_allclose(linked.posterior.estimate(linked.mesh.vertices), 2)


def test_covariates_match_least_squares_beside_an_unpenalised_surface():
    x, y = simulate_data(surfaces.sine, 300, 1)
    z = np.c_[x[:, 0] ** 2 + 0.05 * RNG(8).standard_normal(300), RNG(9).random(300)]
    y, reference = y + z @ [2, -1], np.array([0.0, 1.0])
    frame = pd.DataFrame(z, columns=["age", "dose"])
    prior = jl.NormalPrior(covariance=1e6)
    posterior = fit_spline(x, y, 10, prior=prior, noise=0.1, covariates=frame, reference=reference)

    design = np.c_[oracles.build_design([jl.BSpline(10)], x), z - reference]
    covariance = 0.01 * np.linalg.inv(design.T @ design)
    mean, sd = np.linalg.lstsq(design, y)[0], np.sqrt(np.diag(covariance))
    effects = np.array([*posterior.diagnostics.effects.values()])
    np.testing.assert_allclose(effects[:, :2], np.c_[mean[10:], sd[10:]], rtol=3e-3)
    at = oracles.build_design([jl.BSpline(10)], NODES[::10, None])
    spread = at @ covariance[:10, :10] @ at.T
    np.testing.assert_allclose(posterior.sd(NODES[::10]), np.sqrt(np.diag(spread)), rtol=3e-3)
    oracles.assert_same_gaussian(posterior.sample(NODES[::10], 4000), at @ mean[:10], spread)


@pytest.mark.parametrize("own_variation", [0, 0.1])
def test_a_covariate_that_follows_position_cannot_take_the_surfaces_pattern(own_variation):
    x, rng = X[:300, 0], RNG(12)
    z = np.sin(8 * np.pi * x) + own_variation * rng.standard_normal(300)

    def truth(x):
        return np.sin(2 * np.pi * x) + 0.5 * np.sin(8 * np.pi * x)

    y = truth(x) + z + 0.3 * rng.standard_normal(300)
    posterior = jl.regression(x, y, domain=[(0, 1)], covariates=z, reference=0)
    (effect,) = posterior.diagnostics.effects.values()
    assert abs(effect.estimate - 1) < 3 * effect.sd
    assert not np.any(posterior.level_set(0.6).classify(NODES) * (truth(NODES) - 0.6) < 0)


def test_a_count_map_is_adjusted_for_a_confounder():
    z = 2 * X[:, 0] + 0.5 * RNG(10).standard_normal(1500)
    y = RNG(11).poisson(np.exp(wave(X) + 0.8 * z))
    posterior = fit_spline(X, y, likelihood="negative_binomial", covariates=z, reference=0)
    (effect,) = posterior.diagnostics.effects.values()
    assert abs(effect.estimate - 0.8) < 4 * effect.sd < 0.2
    assert np.all(np.abs(posterior.mean(NODES) - np.exp(wave(NODES))) < 4 * posterior.sd(NODES))


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        (X[:, 0], {"likelihood": "binomial"}, "must be a count.*row 0"),
        (np.arange(1500), {"likelihood": "binomial"}, "exceed the trials.*row 2"),
        (np.zeros(1500), {"likelihood": "poisson"}, "constant"),
        (np.arange(1500), {"likelihood": "poisson", "exposure": 0}, "positive"),
        (np.arange(1500), {"likelihood": "lognormal"}, "positive.*row 0"),
        (np.arange(1500), {"trials": 3}, "trials applies to"),
        (np.arange(1500), {"likelihood": "gamma"}, "one of"),
        (np.arange(1500), {"covariates": np.ones(1500)}, "constant"),
        (np.arange(1500), {"covariates": np.c_[X, 2 * X]}, "collinear"),
    ],
)
def test_unusable_observations_are_refused_by_cause(y, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.regression(X, y, **options)
