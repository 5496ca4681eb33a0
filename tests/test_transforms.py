"""A posterior under the caller's `jit`, `vmap` and `grad`, in both precisions."""

import dataclasses
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import build_lattice, fit_spline, simulate_data
from numpy.testing import assert_allclose

import jaxlevel as jl
from jaxlevel.domains.domain import Domain
from jaxlevel.io import archive
from jaxlevel.studies import surfaces

SAVED = Path(__file__).with_name("saved") / "version-1"
KINDS = sorted({path.stem for path in SAVED.glob("*.jxl")} - {"points"})


def load_fit(kind, link=None):
    posterior = jl.load(SAVED / f"{kind}.jxl")
    response = dataclasses.replace(posterior.response, link=link or posterior.response.link)
    return dataclasses.replace(posterior, response=response)


def summarize(posterior, points):
    return posterior.mean(points), posterior.sd(points), posterior.estimate(points)


@pytest.fixture(params=[False, True], ids=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param), jax.numpy_rank_promotion("raise"):
        yield np.dtype(np.float64 if request.param else np.float32)


@pytest.mark.parametrize(
    ("kind", "link"),
    [
        ("outline", "identity"),
        ("counts", "log"),
        ("covariates", "logit"),
        ("sinusoids", "identity"),
        ("wavelets", "logit"),
        ("density", "log"),
        ("draws", "identity"),
    ],
)
def test_values_and_gradients_match_the_host(kind, link, dtype):
    posterior, step = load_fit(kind, link), 1e-6
    points = np.repeat([[0.31], [0.62], [1.5], [np.nan]], posterior.domain.ndim, axis=1)
    shift = step * np.eye(posterior.domain.ndim)[:1]
    expected, after, before = (
        np.array(summarize(posterior, points + s)) for s in (0, shift, -shift)
    )

    @jax.jit
    def differentiate(posterior, points):
        def evaluate(point):
            return (jnp.concatenate(summarize(posterior, point)),) * 2

        return jax.vmap(jax.jacrev(evaluate, has_aux=True))(points)

    gradients, values = differentiate(posterior, points)
    assert values.dtype == gradients.dtype == dtype
    assert np.isnan(values[2:]).all()
    assert np.isfinite(gradients).all()
    assert_allclose(values.T, expected, rtol=2e-4 if dtype == np.float32 else 1e-6)
    # Sampled deviations are float32, and wavelets differentiate a table, not its interpolant.
    slopes = ((after - before) / (2 * step))[:, :2]
    rtol = 0.05 if kind in ("wavelets", "density") else 2e-3
    assert_allclose(gradients[:2, :, 0].T, slopes, rtol=rtol, atol=rtol * np.abs(slopes).max() / 10)


@pytest.mark.parametrize("offset", [5e5, 5e5 + 0.013])
def test_a_closed_over_posterior_and_a_large_offset(offset, dtype):
    x, y = simulate_data(surfaces.ring)
    posterior = fit_spline(offset + 100 * x, y, domain=[(offset, offset + 100)] * 2)
    points = (offset + 100 * np.r_[build_lattice(5), [[1.01, 0.5]]]).astype(dtype)
    expected = summarize(posterior, points)
    assert all(type(each) is np.ndarray and each.dtype == np.float64 for each in expected)
    frame = pd.DataFrame(points[:, ::-1], columns=["x1", "x0"])
    for actual in (
        jax.jit(summarize)(posterior, points),
        jax.jit(lambda x: summarize(posterior, x))(points),
        jax.jit(lambda: summarize(posterior, frame))(),
    ):
        assert actual[0].dtype == dtype
        assert_allclose(actual, expected, rtol=2e-5)
    assert np.isfinite(jax.jit(posterior.mean)(np.array([offset, offset + 100])))

    gradient = jax.grad(lambda point: posterior.mean(point)[0])(points[6])
    assert_allclose(gradient[0], posterior.derivative((1, 0)).mean(points[6])[0], rtol=1e-3)
    restored = jax.jit(lambda posterior: posterior)(posterior).domain
    assert_allclose(restored.lower, offset, rtol=1e-14)


def test_outlines_and_masks_match_the_host(dtype):
    ring = shapely.box(0, 0, 1, 1).difference(shapely.Point(0.4, 0.5).buffer(0.3, quad_segs=3))
    outline = shapely.union(ring, shapely.Polygon([(1.5, 0), (2, 0.3), (1.7, 1)]))
    draws = np.random.default_rng(0).random((20, 9, 4))
    draws[:, 2:5, 1:3] = np.nan
    masked = jl.from_draws(draws, [np.linspace(0, 2, 9), [0, 0.3, 0.6, 1]]).domain
    points = np.r_[2.4 * build_lattice(41) - 0.2, shapely.get_coordinates(outline)]
    for domain in (Domain.from_spec(outline), masked):
        _, inside = jax.jit(Domain.locate_traced_points)(domain, points)
        np.testing.assert_array_equal(inside, domain.contains(points))


def test_fits_of_the_same_shapes_share_a_trace_and_stack():
    fits = []
    for seed in range(2):
        x, y = simulate_data(surfaces.ring, seed=seed)
        fits.append(fit_spline(x + seed / 10, (1 + seed) * y, domain=None))
    point, traces = np.array([0.5, 0.4]), []

    @jax.jit
    def evaluate(posterior):
        traces.append(None)
        return posterior.mean(point), posterior

    for posterior in fits:
        mean, returned = evaluate(posterior)
        assert_allclose(mean, posterior.mean(point), rtol=1e-5)
        assert repr(returned) == repr(posterior)
    assert len(traces) == 1

    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *fits)
    sds = jax.vmap(lambda posterior: posterior.sd(point))(stacked)
    assert_allclose(sds, [posterior.sd(point) for posterior in fits], rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip_loses_nothing(kind, x64):
    posterior = load_fit(kind)
    posterior.diagnostics.parameters.update(z=1.0, a=2.0)  # not in sorted order
    assert archive.dumps(jax.tree.map(lambda leaf: leaf, posterior)) == archive.dumps(posterior)

    returned = jax.jit(lambda posterior: posterior)(posterior)
    assert (type(returned), repr(returned)) == (type(posterior), repr(posterior))
    assert jax.tree.all(jax.tree.map(np.array_equal, returned, posterior))
    assert vars(returned).keys() == vars(posterior).keys()


def test_a_posterior_returned_from_32_bit_jit_still_maps_and_saves(ring):
    returned = jax.jit(lambda posterior: posterior)(ring)
    actual, expected = (each.level_set(2.1) for each in (returned, ring))
    assert actual.shares == pytest.approx(expected.shares, abs=1e-3)
    assert actual.mesh.measure() == pytest.approx(expected.mesh.measure(), rel=1e-4)
    assert json.loads(json.dumps(actual.summary()))["rows_used"] == 2000
    assert repr(archive.loads(archive.dumps(returned))) == repr(ring)


def test_a_saturated_link_has_a_finite_gradient():
    posterior = load_fit("counts", "logit")
    response = dataclasses.replace(posterior.response, offset=-200.0)
    saturated = dataclasses.replace(posterior, response=response)
    assert np.isfinite(jax.grad(lambda x: saturated.sd(x)[0])(0.5))


def test_attributes_stay_the_constructor_arguments():
    posterior = load_fit("counts")
    posterior.derivative(1)
    assert repr(jl.Posterior(**vars(posterior))) == repr(posterior)
