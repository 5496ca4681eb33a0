"""Maps from draws of another model."""

import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from conftest import build_lattice
from matplotlib.figure import Figure
from scipy.interpolate import RegularGridInterpolator
from shapely.geometry import shape

import jaxlevel as jl
from jaxlevel.results.lattice import CELLS_PER_AXIS
from jaxlevel.sets import crossings

AXES = [np.linspace(0, 1, 40), np.linspace(0, 1, 30) ** 1.2]
NODES = np.stack(np.meshgrid(*AXES, indexing="ij"), -1).reshape(-1, 2)


def sample_fields(points, count, seed):
    """Sample a plane plus a smooth random field."""
    waves = np.random.default_rng(0).normal(0, 6, (2, 60))
    features = np.c_[np.cos(points @ waves), np.sin(points @ waves)] / np.sqrt(60)
    return (
        points[:, 0] + 0.03 * np.random.default_rng(seed).standard_normal((count, 120)) @ features.T
    )


@pytest.mark.parametrize("unit", [1.0, 1e-6, 1e-60, 1e60])
def test_moments_are_those_of_the_interpolated_draws(unit):
    draws, points = unit * sample_fields(NODES, 200, 1).reshape(200, 40, 30), build_lattice(17)
    posterior = jl.from_draws(draws, AXES)
    between = RegularGridInterpolator(AXES, np.moveaxis(draws, 0, -1))(points)
    np.testing.assert_allclose(posterior.mean(points), between.mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(posterior.sd(points), between.std(axis=1, ddof=1), rtol=1e-5)
    probability = posterior.level_set(unit / 2).pointwise_probability(points)
    np.testing.assert_allclose(probability, np.mean(between >= unit / 2, axis=1), atol=0.006)


@pytest.mark.parametrize("unit", [1.0, 1e-33])
def test_float32_draws_match_their_float64_copies(unit):
    draws = jnp.asarray(unit * (1e4 + sample_fields(NODES, 200, 1)), jnp.float32).reshape(
        200, 40, 30
    )
    single, double = (jl.from_draws(each, AXES) for each in (draws, np.asarray(draws, float)))
    np.testing.assert_allclose(single.mean(NODES), double.mean(NODES), rtol=1e-14)
    np.testing.assert_allclose(single.sd(NODES), double.sd(NODES), rtol=1e-6)


def test_credibility_holds_for_fresh_draws_off_the_grid_even_from_few():
    points = build_lattice(150)
    points = points[np.abs(points[:, 0] - 0.5) < 0.25]
    fresh = np.sign(sample_fields(points, 1000, 0) - 0.5)

    def measure_credibility(seed):
        posterior = jl.from_draws(sample_fields(NODES, 200, seed).reshape(200, 40, 30), AXES)
        labels = posterior.level_set(0.5, 0.9).classify(points)
        return np.mean(~np.any(fresh * labels < 0, axis=1))

    # One map's credibility has an s.d. of 0.021, and the fresh draws add 0.009.
    assert np.mean([measure_credibility(seed) for seed in range(1, 21)]) == pytest.approx(
        0.905, abs=0.03
    )


@pytest.mark.parametrize(("grid", "side"), [((40, 30), 0), ((79, 59), -1)])
def test_screening_keeps_the_largest_excursions(grid, side, x64):
    search = {"draws": 400, "grid": grid, "side": side}
    for seed, (noise, roughness) in enumerate([(1, 0), (0.01, 0), (1, 0.02), (10, 0.1)]):
        rng, plane = np.random.default_rng(seed), NODES[:, 0]
        errors = noise * (sample_fields(NODES, 400, seed) - plane)
        errors += roughness * rng.standard_t(
            2, errors.shape
        )  # isolated spikes, far from the contour
        posterior = jl.from_draws((plane + errors).reshape(400, 40, 30), AXES)
        arguments = (
            jax.random.key(seed),
            posterior.function,
            posterior.response.to_unit(np.array(0.5)),
        )
        where = rng.random(grid) < 0.5 + seed / 6
        exact = np.sort(crossings.compute_excursions(*arguments, where=where, **search))
        for count in (1, 30, 400):
            screened = np.sort(
                crossings.compute_excursions(*arguments, where=where, largest=count, **search)
            )
            np.testing.assert_allclose(screened[-count:], exact[-count:], rtol=1e-5)
            assert count > 1 or np.count_nonzero(screened) <= 100 < np.count_nonzero(exact)


def test_chains_names_and_nodes_that_never_vary():
    draws = sample_fields(NODES, 200, 1).reshape(2, 100, 40, 30)
    draws[:, :, 0], draws[:, :, -1] = 0.0, 0.5
    array = xr.DataArray(
        draws, {"east": AXES[0], "north": AXES[1]}, ("chain", "draw", "east", "north"), "head"
    )
    level_set = jl.from_draws(array).level_set(0.5)
    assert level_set.classify([[0, 0.5], [0.8, 0.5], [1, 0.5]]).tolist() == [-1, 1, 0]
    assert "head = 0.5" in repr(level_set)


def test_unstructured_points_get_simultaneous_labels():
    points = np.random.default_rng(0).random((300, 2))
    result = jl.from_draws(sample_fields(points, 2000, 1), points=points).level_set(0.5, 0.9)
    fresh = sample_fields(points, 4000, 2)
    assert np.mean(~np.any((fresh - 0.5) * result.labels < 0, axis=1)) == pytest.approx(
        0.9, abs=0.03
    )
    np.testing.assert_allclose(result.probability, np.mean(fresh >= 0.5, axis=0), atol=0.06)


def test_invalid_draws_are_rejected_with_the_cause():
    draws = sample_fields(NODES, 200, 1).reshape(200, 40, 30)
    with pytest.raises(jl.InputError, match="500 draws, but this posterior has 200"):
        jl.from_draws(draws, AXES).level_set(0.5, 0.99)
    with pytest.raises(jl.InputError, match="Transpose"):
        jl.from_draws(draws.mT, AXES)
    with pytest.raises(jl.InputError, match="All the draws"):
        jl.from_draws(np.ones_like(draws), AXES)
    draws[7, 3, 3] = np.nan
    with pytest.raises(jl.InputError, match="row 7"):
        jl.from_draws(draws, AXES)
    with pytest.raises(jl.InputError, match="NaN in only some draws, at 1 of 1,200 nodes"):
        jl.from_draws(np.where(AXES[0][:, None] > 0.5, np.nan, draws), AXES)
    draws[:, 3, 3] = np.inf
    with pytest.raises(jl.InputError, match="infinite"):
        jl.from_draws(draws, AXES)
    with pytest.raises(jl.InputError, match="NaN at every node"):
        jl.from_draws(draws * np.nan, AXES)


def sample_masked_planes(ndim):
    """Sample x0 + noise on the unit cube. The cells from x0 = 0.25 to 0.625 are NaN."""
    axes = [np.array([0, 0.2, 0.3, 0.5, 0.75, 1]), *[np.linspace(0, 1, 3)] * (ndim - 1)]
    noise = 0.01 * np.random.default_rng(0).standard_normal((200, *[1] * ndim))
    draws = np.meshgrid(*axes, indexing="ij")[0] + noise
    draws[:, 2:4] = np.nan
    return draws, axes


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_cells_that_are_always_nan_are_outside_the_map(ndim, tmp_path):
    draws, axes = sample_masked_planes(ndim)
    jl.from_draws(draws, axes).save(tmp_path / "fit.jxl")
    assert np.isnan(draws[:, 2:4]).all()  # the caller's array is unchanged
    posterior = jl.load(tmp_path / "fit.jxl")
    points = np.c_[[0.1, 0.24, 0.26, 0.62, 0.63, 0.9], np.full((6, ndim - 1), 0.4)]
    expected = np.array([0.1, 0.2, np.nan, np.nan, 0.75, 0.9])
    for values in (posterior.mean(points), posterior.estimate(points)):
        np.testing.assert_allclose(values, expected, atol=0.003)
    np.testing.assert_allclose(posterior.sd(points), 0 * expected + 0.01, rtol=0.15)
    np.testing.assert_allclose(posterior.sample(points)[0], expected, atol=0.05)

    # The function passes 0.5 only in the masked cells.
    level_set, cell = posterior.level_set(0.5), 1 / CELLS_PER_AXIS[ndim]
    assert level_set.classify(points).tolist() == [-1, -1, 0, 0, 1, 1]
    shares = {"above": 0.6, "below": 0.4, "undecided": 0}
    assert level_set.shares == pytest.approx(shares, abs=cell)
    assert level_set.volume().estimate == pytest.approx(0.375, abs=cell)
    assert not len(level_set.mesh.vertices)
    assert level_set.critical_value.value == pytest.approx(1.96, abs=0.01)
    assert json.loads(json.dumps(level_set.summary()))["domain_size"] == pytest.approx(0.625)
    assert set(level_set.to_frame(6)["x0"].round(6)) == {0, 0.2, 0.8, 1}
    assert np.isnan(level_set.to_xarray(6)["estimate"][2:4]).all()
    level_set.plot(Figure(), draws=2)

    lower = posterior.level_set(0.1)
    np.testing.assert_allclose(lower.mesh.vertices[:, 0], 0.1, atol=0.003)
    assert lower.components(20) == {2: 1.0}
    if ndim == 1:
        assert (len(level_set.intervals), len(lower.intervals)) == (0, 1)
    if ndim == 2:
        features = level_set.geojson()["features"]
        areas = {each["properties"]["label"]: shape(each["geometry"]).area for each in features}
        assert areas == pytest.approx({"above": 0.375, "below": 0.25})


def test_unstructured_points_that_are_always_nan_get_no_label():
    draws, (x,) = sample_masked_planes(1)
    labels, probability, critical_value = jl.from_draws(draws, points=x).level_set(0.5)
    assert labels.tolist() == [-1, -1, 0, 0, 1, 1]
    np.testing.assert_array_equal(probability, [0, 0, np.nan, np.nan, 1, 1])
    assert np.isfinite(critical_value.value)


def test_xarray_draws_are_found_in_any_position_and_container():
    draws = sample_fields(NODES, 200, 1).reshape(2, 100, 40, 30)
    coordinates = {"east": AXES[0], "north": AXES[1]}
    array = xr.DataArray(draws, coordinates, ("chain", "draw", "east", "north"), "head")
    dataset = xr.Dataset({"sigma": array.mean(["east", "north"]), "head": array})
    for container in (
        array.transpose("east", "draw", "north", "chain"),
        array.stack(sample=("chain", "draw")),
        dataset,
        xr.DataTree.from_dict({"posterior": dataset}),
        SimpleNamespace(posterior=dataset),
    ):
        posterior = jl.from_draws(container)
        assert (posterior.response.name, posterior.domain.names) == ("head", ("east", "north"))
        np.testing.assert_allclose(posterior.mean(NODES), draws.mean((0, 1)).ravel(), atol=1e-12)
    one_chain = jl.from_draws(array.isel(chain=0).transpose(..., "draw"))
    np.testing.assert_allclose(one_chain.mean(NODES), draws[0].mean(0).ravel(), atol=1e-12)

    with pytest.raises(jl.InputError, match=r"has 2 among \['sigma', 'head', 'flow'\]"):
        jl.from_draws(dataset.assign(flow=array))
    with pytest.raises(jl.InputError, match=r"has 0 among \['sigma'\]"):
        jl.from_draws(dataset[["sigma"]])
