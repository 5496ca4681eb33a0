"""The public kernels under the caller's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from conftest import build_lattice, simulate_data
from jax.test_util import check_grads
from jax.tree_util import Partial
from scipy import stats

import jaxlevel as jl
from jaxlevel import kernels
from jaxlevel.studies import surfaces

BASIS = kernels.TensorBasis.of(jl.BSpline(6), jl.BSpline(6))
X, Y = simulate_data(surfaces.bump, 300)


def build_arguments(x, y, variance=30.0):
    data = kernels.statistics(BASIS, kernels.moments(BASIS, x, y, jnp.ones_like(y)))
    return data, jl.NormalPrior(0.0, variance).on(BASIS, y.dtype), kernels.Known(0.1)


def test_jit_and_vmap_give_the_same_maps_in_both_precisions():
    def pipeline(x, y, points):
        function = kernels.posterior(BASIS, *build_arguments(x, y))
        critical = kernels.critical_value(
            jax.random.key(0), function, 0.5, draws=200, grid=(25, 25)
        )
        return critical.value, kernels.classify(function, 0.5, points, critical.value)

    results = {}
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(dtype == np.float64):
            arguments = [
                each.astype(dtype)
                for each in (X, np.stack([Y, 1 - Y, Y * np.nan]), build_lattice(40))
            ]
            results[dtype] = jax.device_get(
                jax.jit(jax.vmap(pipeline, (None, 0, None)))(*arguments)
            )
        assert results[dtype][0].dtype == dtype
    (_, single), (_, double) = results.values()
    assert np.mean(single == double) > 0.995
    assert not np.any(double[0] * (surfaces.bump(build_lattice(40)) - 0.5) < 0)
    assert np.mean(double[0] == -double[1]) > 0.95 > np.mean(double[0] == 0)
    assert not single[2].any()


def test_gradients_match_finite_differences(x64):
    def outputs(y, variance):
        model = build_arguments(X, y, variance)
        return kernels.log_evidence(*model), kernels.posterior(BASIS, *model).mean(build_lattice(3))

    check_grads(jax.jit(outputs), (Y, 30.0), order=1, modes=["rev"], eps=1e-5)


def test_fit_smoothing_finds_a_mode_of_the_dense_evidence(x64):
    data, _, noise = build_arguments(X, Y)
    fit = kernels.fit_smoothing(BASIS, data, jl.DifferencePrior(), noise)
    design = oracles.build_design(BASIS.axes, X)

    def compute_log_posterior(smoothing):
        covariance = np.linalg.inv(oracles.build_penalty(BASIS.axes, smoothing))
        marginal = 0.01 * (np.eye(len(Y)) + design @ covariance @ design.T)
        return stats.multivariate_normal(cov=marginal).logpdf(Y) - smoothing @ smoothing / 2

    mode = np.asarray(fit.smoothing)
    best = compute_log_posterior(mode)
    assert fit.converged
    assert fit.log_posterior == pytest.approx(best, abs=1e-4)
    for step in 0.1 * np.r_[np.eye(8, len(mode)), -np.eye(8, len(mode))]:
        assert compute_log_posterior(mode + step) < best + 0.05
    start = kernels.fit_smoothing(BASIS, data, jl.DifferencePrior(), noise, evaluations=1)
    assert start.log_posterior < best - 1
    function = kernels.posterior(BASIS, data, fit.prior, noise)
    assert np.sqrt(np.mean((function.mean(X) - surfaces.bump(X)) ** 2)) < 0.04


def test_contour_points_are_differentiable(x64):
    def ellipse(widths, point):
        return jnp.sum(((point - 0.5) / widths) ** 2)

    angles, widths = np.linspace(0, 6, 7), np.array([0.3, 0.2])
    on_contour = 0.5 + widths * np.c_[np.cos(angles), np.sin(angles)]

    def traced(widths, level):
        return kernels.project(Partial(ellipse, widths), on_contour, level).points

    check_grads(traced, (widths, 1.0), order=1, modes=["fwd", "rev"], eps=1e-6)
    assert np.abs(jax.jacobian(traced, 1)(widths, 1.0)[0]) == pytest.approx(np.array([0.15, 0]))


def test_many_draws_on_a_fine_grid_are_streamed(ring, x64):
    search = functools.partial(kernels.critical_value, draws=2000, grid=(512, 512))
    program = jax.jit(search).lower(jax.random.key(0), ring.function, 0.0).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4 * 512**2 * 2000 / 5
