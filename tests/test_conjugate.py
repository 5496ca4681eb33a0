"""The fast kernels against dense algebra and against the NumPyro models."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import stats

import jaxlevel as jl
from jaxlevel.bases import TensorBasis
from jaxlevel.inference import conjugate
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.statistics import accumulate_moments, moments, statistics
from jaxlevel.linalg import banded
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import InverseGamma, Known, PlugIn
from jaxlevel.models.priors import get_smoothing_scales
from jaxlevel.sets import regions

pytestmark = pytest.mark.usefixtures("x64")

PLANAR = TensorBasis.of(jl.BSpline(7), jl.BSpline(order=3, knots=[0.2, 0.7]))
BASES = [
    TensorBasis.of(jl.BSpline(9, 5)),
    PLANAR,
    TensorBasis.of(jl.BSpline(5, 3), jl.BSpline(4), jl.BSpline(3, 2)),
]


class Problem:
    def __init__(self, basis, n=40):
        rng = np.random.default_rng(0)
        self.basis, self.x = basis, rng.random((n, basis.ndim))
        self.y, self.weights = (
            np.sin(4 * self.x.sum(1)) + 0.2 * rng.standard_normal(n),
            rng.uniform(0.5, 2, n),
        )
        self.prior = jl.NormalPrior(
            rng.standard_normal(basis.size), oracles.sample_covariance(rng, basis.size)
        )
        self.data = statistics(basis, moments(basis, self.x, self.y, self.weights))
        self.closed_form = self.prior.on(basis, float)
        self.matrix = oracles.build_design(basis.axes, self.x)
        self.mean, self.covariance, self.marginal = oracles.condition_dense(
            self.matrix, self.y, self.prior.mean, self.prior.covariance, self.weights
        )
        residual = self.y - self.matrix @ self.prior.mean
        self.quadratic = residual @ np.linalg.solve(self.marginal, residual)

    def posterior(self, noise):
        return conjugate.posterior(self.basis, self.data, self.closed_form, noise)

    def evidence(self, noise):
        return (
            conjugate.log_evidence(self.data, self.closed_form, noise)
            + np.log(self.weights).sum() / 2
        )


def sample_smoothing(seed=0):
    fields = 0.3 * np.random.default_rng(seed).standard_normal(len(get_smoothing_scales(2)) - 5)
    return jnp.asarray(np.r_[-0.1, -0.3, -0.5, 0.5, -0.2, fields])


@jax.jit
def build_prior(basis, smoothing):
    return jl.DifferencePrior(smoothing=smoothing).on(basis, float)


@pytest.mark.parametrize("basis", BASES, ids=lambda basis: basis.ndim)
def test_posterior_matches_dense_algebra(basis):
    problem = Problem(basis)
    function, variance = problem.posterior(PlugIn()), problem.quadratic / len(problem.y)
    assert_allclose(function.coefficients.ravel(), problem.mean, atol=1e-8)

    points = np.random.default_rng(1).random((30, basis.ndim))
    for orders in ([0] * basis.ndim, [1] + [0] * (basis.ndim - 1)):
        rows = oracles.build_design(basis.axes, points, orders)
        sd = jax.jit(lambda f, orders=orders: f.derivative(orders).sd(points))(function)
        assert_allclose(
            sd**2, variance * np.sum(rows @ problem.covariance * rows, axis=1), rtol=1e-7
        )


def test_evidence_matches_scipy():
    problem = Problem(PLANAR)
    center, estimate = problem.matrix @ problem.prior.mean, problem.quadratic / len(problem.y)
    expected = {
        Known(0.3): stats.multivariate_normal(center, 0.09 * problem.marginal),
        PlugIn(): stats.multivariate_normal(center, estimate * problem.marginal),
        InverseGamma(3.0, 0.6): stats.multivariate_t(center, 0.2 * problem.marginal, df=6),
    }
    for noise, law in expected.items():
        assert problem.evidence(noise) == pytest.approx(law.logpdf(problem.y), abs=1e-6)


def test_draws_have_the_posterior_covariance_and_student_tails():
    problem, count = Problem(PLANAR, n=6), 40_000
    function = problem.posterior(InverseGamma(2.0, 0.5))
    draw = jax.jit(lambda indices: function.deviations(jax.random.key(0), indices, float))
    draws = np.asarray(draw(jnp.arange(count))).reshape(-1, count)
    dof, scale = 10, (problem.quadratic + 1) / 10
    white = np.linalg.solve(np.linalg.cholesky(scale * problem.covariance), draws)

    # The fourth moment of t with 10 degrees of freedom is 6.25.
    assert_allclose(
        np.cov(white), np.eye(len(white)) * dof / (dof - 2), atol=4.5 * np.sqrt(6.25 / count)
    )
    assert stats.kstest(np.mean(white**2, axis=0), stats.f(len(white), dof).cdf).pvalue > 1e-3
    assert_allclose(draw(jnp.array([7, 3])).reshape(-1, 2), draws[:, [7, 3]], atol=1e-12)

    point = jnp.array([[0.3, 0.4]])
    row = oracles.build_design(PLANAR.axes, np.asarray(point))[0]
    law = stats.t(dof, scale=np.sqrt(scale * row @ problem.covariance @ row))
    assert_allclose(function.sd(point), law.std(), rtol=1e-7)
    gaps = np.array([-1, 2.5]) * law.std()
    levels = float(function.mean(point)[0]) + gaps
    assert_allclose(function.compute_exceedance(levels, point), law.sf(gaps))
    assert law.sf(function.tail_bound * law.std()) < 1e-8


@pytest.mark.parametrize("kind", ["normal", "difference"])
def test_kernels_and_the_numpyro_model_match_a_dense_joint_density(kind):
    """At any parameters, the joint density is the evidence times the posterior."""
    problem, noise, variance = Problem(PLANAR), InverseGamma(3.0, 0.6), 0.07
    prior, closed_form, sites = problem.prior, problem.closed_form, {"sigma_squared": variance}
    mean, covariance = prior.mean, prior.covariance
    if kind == "difference":
        prior, sites["f_smoothing"] = jl.DifferencePrior(), sample_smoothing()
        closed_form = build_prior(PLANAR, sites["f_smoothing"])
        mean = np.zeros(PLANAR.size)
        covariance = np.linalg.inv(oracles.build_penalty(PLANAR.axes, sites["f_smoothing"]))
    arguments = (Data(problem.x, problem.y, problem.weights),)
    model = Model(PLANAR, prior, Gaussian(noise))

    @jax.jit
    def evaluate_model(white):
        def compute_coefficients(white):
            return handlers.substitute(model, sites | {"f_white": white})(*arguments).ravel()

        joint, _ = log_density(model, arguments, {}, sites | {"f_white": white})
        _, log_jacobian = jnp.linalg.slogdet(jax.jacfwd(compute_coefficients)(white))
        return compute_coefficients(white), joint - log_jacobian

    theta, from_model = evaluate_model(np.random.default_rng(2).standard_normal(PLANAR.size))
    log_hyperprior = stats.norm.logpdf(sites.get("f_smoothing", [])).sum()
    expected = (
        stats.invgamma(3.0, scale=0.6).logpdf(variance)
        + stats.multivariate_normal(mean, variance * covariance).logpdf(theta)
        + stats.norm(problem.matrix @ theta, np.sqrt(variance / problem.weights))
        .logpdf(problem.y)
        .sum()
    )
    assert from_model == pytest.approx(expected + log_hyperprior, rel=1e-7)

    function = conjugate.posterior(PLANAR, problem.data, closed_form, noise)
    root = function.factor.solve_transposed(jnp.eye(PLANAR.size).reshape(7, -1, PLANAR.size))
    root = root.reshape(PLANAR.size, -1)
    from_kernels = (
        conjugate.log_evidence(problem.data, closed_form, noise)
        + np.log(problem.weights).sum() / 2
        + stats.multivariate_normal(function.coefficients.ravel(), variance * root @ root.T).logpdf(
            theta
        )
        + stats.invgamma(function.dof / 2, scale=function.dof * function.scale**2 / 2).logpdf(
            variance
        )
    )
    assert from_kernels == pytest.approx(expected, rel=1e-7)


def test_a_priors_distribution_has_its_mean_covariance_and_density():
    prior = Problem(PLANAR).prior
    distribution = prior.build_distribution(PLANAR, noise_sd=2.0)
    draws = np.asarray(jax.jit(lambda key: distribution.sample(key, (20_000,)))(jax.random.key(0)))
    oracles.assert_same_gaussian(draws, prior.mean, 4 * prior.covariance)
    expected = stats.multivariate_normal(prior.mean, 4 * prior.covariance).logpdf(draws[:3])
    assert_allclose(jax.jit(distribution.log_prob)(draws[:3]), expected)


def test_conditioning_by_qr_and_by_normal_equations_matches_dense_algebra():
    design, y = (np.random.default_rng(0).standard_normal(shape) for shape in ((9, 4), 9))
    mean, covariance, _ = oracles.condition_dense(design, y, np.zeros(4), np.eye(4))
    by_gram = Conditional.from_dense(design.T @ design, design.T @ y, np.ones(4))
    for conditional in (by_gram, Conditional.from_design(design, y)):
        assert_allclose(conditional.mean, mean)
        assert_allclose(conditional.dense_root @ conditional.dense_root.T, covariance)
        assert_allclose(conditional.transform(y[:4]), mean + conditional.dense_root @ y[:4])


def test_the_penalty_is_the_integral_of_squared_derivatives():
    basis = TensorBasis.of(jl.BSpline(7), jl.BSpline(5, 3))
    x = np.random.default_rng(0).random((200, 2))
    f = 1 + 2 * x[:, 0] ** 2 - 3 * x[:, 0] * x[:, 1] + x[:, 1]
    theta = np.linalg.lstsq(oracles.build_design(basis.axes, x), f)[0].reshape(basis.shape)

    def compute_penalty(orders):
        smoothing = jnp.zeros_like(sample_smoothing()).at[:3].set(orders)
        return banded.compute_quadratic_form(build_prior(basis, smoothing).precision, theta)

    second_order = compute_penalty([-5, 0, -5]) - compute_penalty([-5, -5, -5])
    assert second_order == pytest.approx(4**2 + 2 * 3**2)


def test_the_evidence_gradient_matches_finite_differences():
    problem = Problem(PLANAR)

    @jax.jit
    def compute_evidence(step):
        y = problem.y + step * problem.x[:, 0]
        data = statistics(PLANAR, moments(PLANAR, problem.x, y, problem.weights))
        prior = build_prior(PLANAR, sample_smoothing() + step * sample_smoothing(1))
        return conjugate.log_evidence(data, prior, PlugIn())

    difference = float(compute_evidence(1e-4) - compute_evidence(-1e-4)) / 2e-4
    assert jax.grad(compute_evidence)(0.0) == pytest.approx(difference, rel=1e-4)


def test_degrees_of_freedom_and_bias_share_match_the_hat_matrix():
    problem = Problem(PLANAR)
    hat = problem.matrix @ problem.covariance @ problem.matrix.T * problem.weights
    factor = banded.cholesky(banded.add(problem.data.gram, problem.closed_form.precision))
    edf, bias_share = Flexibility.from_bands(
        problem.data.gram, problem.closed_form.precision, factor
    )
    assert edf == pytest.approx(np.trace(hat))
    assert bias_share == pytest.approx(1 - np.trace(hat @ hat) / np.trace(hat), abs=2e-3)


def test_streamed_moments_equal_those_of_all_rows():
    rng = np.random.default_rng(0)
    rows = Data(rng.random((20_001, 2)), rng.random(20_001), rng.random(20_001))
    chex.assert_trees_all_close(
        accumulate_moments(PLANAR, rows), moments(PLANAR, *rows[:3]), atol=1e-9
    )


def test_kernels_run_under_jit_and_vmap_in_either_precision():
    problem = Problem(PLANAR, n=30)
    responses = np.stack([problem.y, 1 - problem.y])

    def pipeline(x, y):
        data = statistics(PLANAR, moments(PLANAR, x, y, jnp.ones_like(y)))
        function = conjugate.posterior(
            PLANAR, data, jl.NormalPrior(0, 10).on(PLANAR, y.dtype), PlugIn()
        )
        levels = jnp.zeros(1, y.dtype)
        k = regions.critical_value(
            jax.random.key(0), function, levels, 0.9, method="local", draws=200, grid=(24, 24)
        )
        return function.mean(x), function.sd(x), k.value

    double = jax.jit(pipeline)(problem.x, responses[1])
    with jax.enable_x64(False):
        batched = jax.jit(jax.vmap(pipeline, (None, 0))).lower(problem.x, responses)
        single = jax.device_get(batched.compile()(problem.x, responses))
    products = [line for line in batched.as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    for low, high in zip(single, double, strict=True):
        assert (low.dtype, high.dtype) == (np.float32, np.float64)
        assert_allclose(low[1], high, atol=2e-3)
