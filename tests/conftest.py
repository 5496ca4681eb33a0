import os
from pathlib import Path

import hypothesis
import jax
import matplotlib
import numpy as np
import pytest

import jaxlevel as jl
from jaxlevel.studies import surfaces

# Test workers share one GPU, if there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
matplotlib.use("Agg")
hypothesis.settings.register_profile("quick", max_examples=15, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")

UNIT_SQUARE = [(0, 1), (0, 1)]


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def _limit_memory_maps():
    """Every compiled kernel holds memory maps, and Linux aborts a process at 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def x64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def assert_same(actual, expected, *, rtol=0.0, atol=0.0):
    """To the bit on a CPU. A GPU adds scattered terms in any order, and is allowed these."""
    slack = jax.default_backend() != "cpu"
    np.testing.assert_allclose(actual, expected, rtol=rtol * slack, atol=atol * slack)


def simulate_data(truth, n=2000, ndim=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.random((n, ndim))
    return x, truth(x) + noise * rng.standard_normal(n)


def fit_spline(x, y, size=16, **options):
    """A fit on one small basis that most tests share, to spare compilations."""
    options.setdefault("domain", [(0, 1)] * x.shape[1])
    return jl.regression(x, y, basis=jl.BSpline(size), **options)


def build_lattice(count, ndim=2):
    centers = [(np.arange(count) + 0.5) / count] * ndim
    return np.stack(np.meshgrid(*centers, indexing="ij"), -1).reshape(-1, ndim)


@pytest.fixture(scope="session")
def ring():
    return fit_spline(*simulate_data(surfaces.ring))
