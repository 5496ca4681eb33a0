import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy.spatial import KDTree

from jaxlevel.sets import tracing

pytestmark = pytest.mark.usefixtures("x64")


def sample_directions(ndim):
    points = np.random.default_rng(0).standard_normal((400, ndim))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def circles(x):
    return (jnp.linalg.norm(x) - 0.25) * (jnp.linalg.norm(x) - 0.8)


def spheres(x):
    return jnp.minimum(jnp.sum((x - 0.5) ** 2) - 0.16, jnp.sum((x + 0.5) ** 2) - 0.09)


def torus(x):
    return (jnp.hypot(x[0], x[1]) - 0.6) ** 2 + x[2] ** 2 - 0.04


def saddle(x):
    return x[0] * x[1] - 0.05


RING, TUBE, BRANCH = sample_directions(2), sample_directions(2)[::-1], np.geomspace(0.06, 0.9, 100)
SHAPES = {
    circles: np.r_[0.25 * RING, 0.8 * RING],
    spheres: np.r_[0.5 + 0.4 * sample_directions(3), -0.5 + 0.3 * sample_directions(3)],
    torus: np.c_[(0.6 + 0.2 * TUBE[:, :1]) * RING, 0.2 * TUBE[:, 1]],
    saddle: np.r_[np.c_[BRANCH, 0.05 / BRANCH], -np.c_[BRANCH, 0.05 / BRANCH]],
    (lambda x: jnp.sum(x**2) - 0.09): 0.3 * sample_directions(5),
}
TRACERS = {
    "fixed_point": tracing.fixed_point,
    "slice_sample": lambda *args, **kwargs: tracing.slice_sample(
        *args, key=jax.random.key(0), **kwargs
    ),
}


def sample_starts(ndim, count=3000):
    return np.random.default_rng(1).uniform(-1, 1, (count, ndim))


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.__name__)
def test_tracers_find_every_component_and_projection_makes_them_exact(shape, tracer):
    exact = SHAPES[shape]
    starts = sample_starts(exact.shape[1])
    points, converged = TRACERS[tracer](shape, starts, 0.0, -1.0, 1.0)
    evaluate, value_range = jax.jit(jax.vmap(shape)), np.ptp(jax.jit(jax.vmap(shape))(starts))
    assert converged.mean() > 0.95
    assert np.abs(points).max() <= 1
    assert np.abs(evaluate(points))[converged].max() < 5e-3 * value_range

    projected, is_projected = tracing.project(shape, points, 0.0, -1.0, 1.0)
    assert is_projected[converged].all()
    assert np.abs(evaluate(projected))[is_projected].max() < 1e-12 * value_range
    assert KDTree(projected[is_projected]).query(exact)[0].max() < 0.15


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_scale_their_steps_filter_by_tau_and_report_failure(tracer):
    def paraboloid(height, x):
        return height * jnp.sum((x / 500) ** 2)

    starts = 500 * sample_starts(2, 200)
    for height in (1e-6, 1e6):
        points, converged = TRACERS[tracer](
            Partial(paraboloid, height), starts, height / 4, -500.0, 500.0, tau=height / 2
        )
        np.testing.assert_array_equal(converged, np.linalg.norm(starts, axis=1) > 500 / np.sqrt(2))
        np.testing.assert_allclose(np.linalg.norm(points[converged], axis=1), 250, rtol=0.02)
    assert not TRACERS[tracer](
        Partial(paraboloid, 1.0), starts, 3.0, -500.0, 500.0, tau=0.0
    ).converged.any()


@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_map_over_draws(tracer):
    def trace(radius):
        return TRACERS[tracer](
            lambda x: jnp.linalg.norm(x) - radius, sample_starts(2, 100), 0.0, -1.0, 1.0
        ).points

    radii = jnp.array([0.3, 0.6])
    distances = np.linalg.norm(jax.jit(jax.vmap(trace))(radii), axis=-1)
    np.testing.assert_allclose(distances, np.tile(radii, (100, 1)).T, atol=0.01)


def test_the_slice_sampler_has_the_target_distribution():
    result = tracing.slice_sample(
        lambda x: x[0], sample_starts(2), 0.2, -1.0, 1.0, key=jax.random.key(0), temperature=2e-4
    )
    z = (np.asarray(result.points[:, 0]) - 0.2) / 0.01
    assert abs(z.mean()) < 4 / np.sqrt(len(z))
    assert z.var() == pytest.approx(1, abs=4 * np.sqrt(2 / len(z)))


def test_a_given_step_is_the_papers_iteration():
    starts = np.array([[0.5, 0.5]])
    moved = tracing.fixed_point(saddle, starts, 0.0, -1.0, 1.0, step=0.1, max_steps=1)
    np.testing.assert_allclose(moved.points, starts - 0.1 * 0.2 * 0.5)
    assert not moved.converged[0]


def test_new_parameters_and_levels_are_traced_once():
    chex.clear_trace_counter()

    @chex.assert_max_traces(n=3)  # before the loop, inside it, and for the implicit derivative
    def circle(radius, x):
        return jnp.linalg.norm(x) - radius

    for radius, level in ((0.3, 0.0), (0.5, 0.1), (0.2, 0.7)):
        points, _ = tracing.project(Partial(circle, radius), sample_starts(2, 50), level, -1.0, 1.0)
        np.testing.assert_allclose(np.linalg.norm(points, axis=1), radius + level)
