"""The public API: units, options, bad input and side effects."""

import contextlib
import pickle
import subprocess
import sys

import chex
import jax
import numpy as np
import oracles
import pandas as pd
import pytest
from conftest import UNIT_SQUARE, build_lattice, fit_spline, simulate_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxlevel as jl
from jaxlevel.studies import surfaces

X, Y = simulate_data(surfaces.ring)
POINTS = build_lattice(50)


def test_the_papers_posterior_in_the_users_units():
    rng = np.random.default_rng(0)
    x, y, errors = X[:80], 50 + 9 * Y[:80], rng.uniform(0.5, 2, 80)
    mean, covariance = 60 + rng.standard_normal(30), oracles.sample_covariance(rng, 30)
    posterior = jl.regression(
        x * [100, 2] + [7, 0],
        y,
        domain=[(7, 107), (0, 2)],
        basis=[jl.BSpline(knots=[27, 90]), jl.BSpline(5, 3)],
        prior=jl.NormalPrior(mean, covariance),
        noise=errors,
    )
    axes, sigma = [jl.BSpline(knots=[0.2, 0.83]), jl.BSpline(5, 3)], np.median(errors)
    theta, spread, _ = oracles.condition_dense(
        oracles.build_design(axes, x), y, mean, covariance, (sigma / errors) ** 2
    )
    rows, points = oracles.build_design(axes, POINTS), POINTS * [100, 2] + [7, 0]
    assert_allclose(posterior.mean(points), rows @ theta)
    assert_allclose(posterior.sd(points), sigma * np.sqrt(np.sum(rows @ spread * rows, axis=1)))


def test_the_basis_size_is_the_posterior_mode():
    x, y = simulate_data(lambda x: np.sin(11 * x[:, 0]) + x[:, 1] ** 2, n=200)

    def evidence(sizes):
        matrix = oracles.build_design([jl.BSpline(size, 3) for size in sizes], x)
        return stats.multivariate_t(
            shape=0.01 * (np.eye(200) + 50 * matrix @ matrix.T), df=6
        ).logpdf(y)

    options = {"prior": jl.NormalPrior(covariance=50), "noise": jl.InverseGamma(3, 0.03)}
    posterior = jl.regression(x, y, domain=UNIT_SQUARE, basis=jl.AutoSpline(3, 10), **options)
    best = max(((a, b) for a in range(3, 11) for b in range(3, 11)), key=evidence)
    assert posterior.diagnostics.basis_shape == best
    assert best[0] > best[1]


@pytest.mark.parametrize(
    ("shift", "stretch", "factor"), [(1.7e9, 1000, 1), (0, [1e-4, 1e5], 1e-6), (4e6, 1, 1e6)]
)
def test_units_do_not_matter(ring, shift, stretch, factor):
    moved = fit_spline(
        shift + X * stretch, factor * Y, domain=(shift + np.array([[0, 0], [1, 1]]) * stretch).T
    )
    points = shift + POINTS * stretch
    assert_allclose(moved.mean(points) / factor, ring.mean(POINTS), atol=1e-3)
    assert (
        np.mean(
            moved.level_set(2.1 * factor).classify(points) != ring.level_set(2.1).classify(POINTS)
        )
        < 2e-3
    )
    assert moved.diagnostics.noise_sd / factor == pytest.approx(0.1, rel=0.06)


def test_data_frames_bring_their_names_and_are_read_by_them(ring):
    frame = pd.DataFrame({"east": X[:, 0], "north": X[:, 1], "zinc": Y})
    posterior = fit_spline(frame[["east", "north"]], frame["zinc"])
    assert "zinc over east, north" in repr(posterior)
    assert_allclose(posterior.mean(frame[["zinc", "north", "east"]]), ring.mean(X))


def test_one_point_gets_the_value_it_has_among_many_and_outside_there_is_none(ring):
    level_set = ring.level_set(2.1)
    assert ring.mean(POINTS[77]) == ring.mean(POINTS)[77]
    assert ring.mean(np.empty((0, 2))).shape == (0,)
    outside = [[1.001, 0.5], [0.5, -1e9], [np.nan, 0.5]]
    assert np.isnan([ring.mean(outside), ring.sd(outside)]).all()
    assert level_set.classify([*outside, [1, 1]]).tolist() == [0, 0, 0, -1]


@pytest.mark.parametrize("truth", [surfaces.plane, surfaces.franke])
def test_a_response_with_no_noise_gives_a_right_and_tight_map(truth):
    level_set = fit_spline(X, truth(X)).level_set(0.7)
    assert np.all(level_set.classify(POINTS) * (truth(POINTS) - 0.7) >= 0)
    assert level_set.shares["undecided"] < 0.03


def test_few_precise_float32_points_agree_with_float64():
    x, y = (part.astype(np.float32) for part in simulate_data(surfaces.franke, n=30, noise=1e-4))
    single, double = fit_spline(x, y), fit_spline(x.astype(float), y.astype(float))
    assert np.isfinite(single.sd(POINTS)).all()
    assert_array_equal(
        single.level_set(0.5).classify(POINTS), double.level_set(0.5).classify(POINTS)
    )


def replace_entry(array, value):
    changed = array.copy()
    changed[7] = value
    return changed


@pytest.mark.parametrize(
    ("x", "y", "options", "cause"),
    [
        (replace_entry(X, np.nan), Y, {}, "x is missing.*row 7"),
        (X, replace_entry(Y, np.inf), {}, "y is missing.*row 7"),
        (X, np.ma.masked_equal(replace_entry(Y, -32767), -32767), {}, "y is missing.*row 7"),
        (X.T, Y, {}, "Transpose"),
        (X, Y[1:], {}, "shape"),
        (X[:1], Y[:1], {}, "Too few rows"),
        (X, np.ones_like(Y), {}, "response is constant"),
        (X * [1, 0], Y, {}, "'x1' is constant"),
        (X[:, [0, 0]] * [1, 3], Y, {}, "one line"),
        (np.tile(X, 3), Y, {}, "limit is 4"),
        (X, ["high"] * len(X), {}, "real numbers"),
        (X, Y, {"domain": [(0, 0.5), (0, 1)]}, "outside its domain"),
        (X, Y, {"domain": [(1, 0), (0, 1)]}, "lower < upper"),
        (X, Y, {"basis": jl.BSpline(1000)}, "too large for memory"),
        (X, Y, {"basis": jl.BSpline(knots=[3])}, "knots of 'x0'"),
        (X, Y, {"basis": 24}, "BSpline"),
        (X, Y, {"noise": -1}, "positive"),
        (X, Y, {"likelihood": "gamma"}, "'gaussian'"),
        (X, Y, {"prior": jl.NormalPrior(0, -1)}, "positive definite"),
        (X, Y, {"prior": jl.NormalPrior(np.zeros(9))}, "BSpline"),
    ],
)
def test_bad_data_are_refused_with_the_cause(x, y, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.regression(x, y, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"credibility": 95}, "between 0 and 1"),
        ({"credibility": 0.9999}, "50,000 draws"),
        ({"level": np.nan}, "finite"),
        ({"method": "pointwise"}, "'local'"),
        ({"rho": 0}, "positive"),
        ({"grid": 8}, "13 cells"),
        ({"grid": 10**5}, "smaller grid"),
    ],
)
def test_bad_map_options_are_refused_with_the_cause(ring, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        ring.level_set(**{"level": 2.1} | options)


@contextlib.contextmanager
def assert_no_compilation():
    compiled = []

    def listen(event, _, **details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
        assert compiled == []
        jax.jit(lambda: 1)()
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_new_sizes_and_levels_compile_nothing(ring):
    def work(n, level):
        level_set = fit_spline(*simulate_data(surfaces.ring, n)).level_set(
            level, 0.9 + level / 100, seed=n
        )
        return level_set.classify(POINTS[:n]), level_set.contours

    for n in (250, 2000, 20_000):  # the first tries a rough field, and the last widens its spline
        work(n, 2.1)
    with assert_no_compilation():
        for n, level in ((300, 1.5), (2001, 1.9), (30_000, 2.3)):
            work(n, level)


def test_knots_that_follow_other_data_compile_nothing():
    def work(seed):
        rng = np.random.default_rng(seed)
        x = rng.lognormal(0, 1.5, 500)
        y = np.log(x) + 0.1 * rng.standard_normal(500)
        posterior = jl.regression(x, y, basis=jl.AutoSpline(max_size=40), noise="constant")
        (crossing,) = posterior.level_set(0).crossings
        assert crossing.lower < 1 < crossing.upper
        return posterior.function.basis

    first = work(0)
    with assert_no_compilation():
        assert work(1) != first == work(0)


def test_a_seed_repeats_a_result(ring):
    first, again, other = (ring.level_set(2.1, seed=seed).critical_value for seed in (5, 5, 6))
    chex.assert_equal(first, again)
    assert first != other


def test_a_pickled_result_loads_in_a_new_process_that_keeps_its_settings(ring, tmp_path):
    level_set = ring.level_set(2.1)
    (tmp_path / "result").write_bytes(pickle.dumps(level_set))
    script = """if True:
        import pickle, sys
        import jax.numpy as jnp
        level_set = pickle.load(open(sys.argv[1], "rb"))
        slow_imports = {"matplotlib", "pandas", "shapely"} & set(sys.modules)
        print(level_set.shares, jnp.ones(1).dtype, slow_imports)
    """
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "result"], text=True)
    assert output.strip() == f"{level_set.shares} float32 set()"
