import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import rosen

from jaxlevel.linalg import banded
from jaxlevel.linalg.optimize import minimize
from jaxlevel.posterior.normals import build_normal_sampler, sample_normals

pytestmark = pytest.mark.usefixtures("x64")


def build_banded_matrix(blocks, bandwidth, block):
    rng = np.random.default_rng(0)
    index = np.arange(blocks * block) // block
    in_band = np.abs(index[:, None] - index) <= bandwidth
    root = np.tril(rng.standard_normal(in_band.shape) * in_band) / 4 + 2 * np.eye(len(index))
    matrix = root @ root.T
    return matrix, banded.from_dense(jnp.asarray(matrix), blocks)[:, : bandwidth + 1], in_band


@pytest.mark.parametrize("shape", [(9, 1, 1), (40, 3, 4), (4, 3, 3), (1, 0, 5), (3, 0, 2)])
def test_factor_matches_dense_algebra(shape):
    matrix, band, in_band = build_banded_matrix(*shape)
    size, inverse = len(matrix), np.linalg.inv(matrix)
    vector = np.sin(np.arange(size)).reshape(shape[0], -1)
    factor = banded.cholesky(band)
    root = factor.solve_transposed(jnp.eye(size).reshape(shape[0], -1, size)).reshape(size, size)

    assert_allclose(oracles.to_dense(band), matrix, atol=1e-12)
    assert_allclose(factor.log_det, np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(vector).ravel(), inverse @ vector.ravel(), atol=1e-12)
    assert_allclose(root @ root.T, inverse, atol=1e-12)
    assert_allclose(oracles.to_dense(factor.compute_inverse_band()), inverse * in_band, atol=1e-12)
    assert_allclose(banded.matvec(band, vector).ravel(), matrix @ vector.ravel(), atol=1e-12)


def test_minimise_crosses_a_curved_valley_and_survives_nan():
    def objective(x):
        value = jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
        return jnp.where(x.max() > 1.3, jnp.nan, value)

    settings = {"tolerance": 1e-12, "max_step": 1.0}
    best = jax.jit(lambda x: minimize(objective, x, max_evaluations=500, **settings))(jnp.zeros(4))
    assert best.converged
    assert rosen(np.asarray(best.x)) < 1e-8
    assert not minimize(objective, jnp.zeros(4), max_evaluations=5, **settings).converged


def sample_among_negligible(key, shape):
    sd = np.r_[np.full(5000, 1e-6), np.linspace(1, 2, *shape)].astype(np.float32)
    values = build_normal_sampler(sd)(key)
    assert not values[:4000].any()
    return (values / sd)[5000:]


@pytest.mark.parametrize("sample", [sample_normals, sample_among_negligible])
def test_normals_are_standard_and_independent(sample):
    noise = np.asarray(sample(jax.random.key(0), (200_001,)), float)
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    for moment in (noise, noise**2):
        for lag in (1, 2**15, 2**16, 100_001):
            assert abs(np.corrcoef(moment[lag:], moment[:-lag])[0, 1]) < 4 / np.sqrt(100_000)
