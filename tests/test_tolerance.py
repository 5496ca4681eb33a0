"""Maps in which a bounded fraction of the labeled area may be wrong."""

import copy
import itertools
import json

import jax
import numpy as np
import pandas as pd
import pytest
import shapely
from conftest import build_lattice, fit_spline, simulate_data
from scipy import ndimage, stats
from shapely.geometry import shape

import jaxlevel as jl
from jaxlevel.posterior import RoughFunction
from jaxlevel.results.tiers import CriticalValues
from jaxlevel.studies import surfaces

SIDES = {"both": 0, "above": 1, "below": -1}


def simulate_draws(grid, count=400, seed=0):
    """Heavy-tailed, correlated draws about a mean that is within a few s.d. of zero."""
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.standard_t(5, (count, *grid)), (0, *[1] * len(grid)))
    return rng.uniform(-4, 4, grid) + noise / noise.std()


def find_oracle_threshold(draws, volumes, levels, tolerance, side=0, rho=1.0, credibility=0.95):
    """Test every prefix of the nodes in decreasing |z|, with leave-one-out deviations."""
    count, draws, volumes = len(draws), draws.reshape(len(draws), -1), volumes.ravel()
    draws, volumes = draws[:, volumes > 0], volumes[volumes > 0]
    other_mean = (draws.sum(0) - draws) / (count - 1)
    other_variance = ((draws**2).sum(0) - draws**2 - (count - 1) * other_mean**2) / (count - 2)
    deviations = rho * (draws - other_mean) / np.sqrt(other_variance)
    scores = [(draws.mean(0) - level) / draws.std(0, ddof=1) for level in levels]
    scores = [np.where(side * z >= 0, z, 0) for z in scores]
    floor = stats.norm.ppf(credibility)
    for level, z in zip(levels, scores, strict=True):
        is_unlikely = np.mean((draws >= level) == (z > 0), axis=0) < credibility
        floor = max(floor, np.abs(z[is_unlikely]).max())
    thresholds = np.unique(np.abs(scores).clip(rho * floor))
    for threshold in thresholds:
        is_valid = np.ones(count, bool)
        for z in scores:
            labeled = volumes * (np.abs(z) > threshold)
            is_valid &= ((z + deviations) * z < 0) @ labeled <= tolerance * labeled.sum()
        if is_valid.sum() >= np.ceil(credibility * (count + 1)):
            assert threshold > thresholds[0], "The floor decides this case, not the tolerance."
            return threshold
    raise AssertionError("No threshold is valid.")


def compute_cell_volumes(axes):
    volumes = np.ones(())
    for x in axes:
        volumes = np.multiply.outer(volumes, np.diff([x[0], *(x[1:] + x[:-1]) / 2, x[-1]]))
    return volumes


@pytest.mark.parametrize(
    ("grid", "levels", "side", "rho"),
    [
        ((900,), [0.0], "both", 1.0),
        ((30, 30), [0.0], "both", 1.0),
        ((30, 30), [0.5], "below", 1.0),
        ((30, 30), [0.0], "both", 1.2),
        ((30, 30), [-1.0, 1.5], "both", 1.0),
        ((10, 10, 9), [0.0], "both", 1.0),
        ((6, 6, 5, 5), [0.0], "above", 1.0),
    ],
)
def test_threshold_matches_the_oracle(grid, levels, side, rho):
    draws, axes = simulate_draws(grid), [np.linspace(0, 1, count) ** 1.5 for count in grid]
    options = {"tolerance": 0.01, "side": side, "rho": rho, "grid": grid}
    level_sets = jl.from_draws(draws, axes).level_set(levels, **options)
    volumes = compute_cell_volumes(axes)
    expected = find_oracle_threshold(draws, volumes, levels, 0.01, SIDES[side], rho)
    for level_set in level_sets:
        # Validity is not monotonic, so the candidates may skip a narrow range of valid thresholds.
        assert expected <= level_set.threshold < 1.01 * expected


def test_only_the_area_inside_a_mask_counts():
    draws, axes = simulate_draws((30, 30)), [np.arange(30.0)] * 2
    draws[:, :14] += 50  # certain labels, which would dilute the wrong fraction
    draws[:, :15] = np.nan
    volumes = compute_cell_volumes(axes) * np.isfinite(draws[0])
    level_set = jl.from_draws(draws, axes).level_set(0.0, tolerance=0.02, grid=30)
    expected = find_oracle_threshold(draws, volumes, [0.0], 0.02)
    assert level_set.threshold == pytest.approx(expected, rel=0.005)


def test_unstructured_points_match_the_oracle():
    draws = simulate_draws((900,))
    draws[:, 0] = np.nan
    posterior = jl.from_draws(draws, points=np.arange(900))
    strict, tolerant = (posterior.level_set(0.0, tolerance=each, rho=1.1) for each in (0, 0.02))
    expected = find_oracle_threshold(draws, 1.0 * np.isfinite(draws[0]), [0.0], 0.02, rho=1.1)
    assert 1.1 * tolerant.critical_value.value == pytest.approx(expected, rel=0.005)
    assert np.count_nonzero(tolerant.labels) > np.count_nonzero(strict.labels)


@pytest.mark.parametrize("method", ["local", "studentized", "supnorm"])
def test_gaussian_fit_has_the_stated_credibility_on_new_draws(method):
    x, y = simulate_data(surfaces.ring, 600, noise=0.3)
    is_kept = (x[:, 0] < 0.6) | (x[:, 1] < 0.6)
    posterior = fit_spline(x[is_kept], np.exp(y[is_kept]), likelihood="lognormal")
    level, points = np.exp(2.1), build_lattice(90)
    labels = posterior.level_set(level, tolerance=0.001, rho=1, method=method).classify(points)
    is_wrong = labels * (posterior.sample(points, 1000, seed=1) - level) < 0
    credibility = np.mean(is_wrong.sum(axis=1) <= 0.001 * np.count_nonzero(labels))
    assert credibility > 0.95 - 0.025  # three Monte Carlo standard errors
    if method != "supnorm":  # whose floor follows the largest s.d.
        assert credibility < 0.95 + 0.025


def test_tiers_are_nested_and_cached(ring):
    strict, points = ring.level_set(2.1), build_lattice(200)
    tiers = [strict.with_tolerance(each) for each in (0, 1e-4, 5e-4, 0.5)]
    for smaller, larger in itertools.pairwise(tiers):
        labels = smaller.classify(points)
        np.testing.assert_array_equal(larger.classify(points)[labels != 0], labels[labels != 0])
        assert larger.shares["undecided"] < smaller.shares["undecided"]
    assert tiers[0] is strict
    assert strict.with_tolerance(5e-4) is tiers[2]
    assert ring.level_set(2.1, tolerance=5e-4).critical_value == tiers[2].critical_value
    assert tiers[2].with_tolerance(0).critical_value == strict.critical_value


def test_strict_map_does_not_compute_the_tolerant_tier(ring, monkeypatch):
    monkeypatch.delattr(CriticalValues, "_compute_tolerant")
    assert ring.level_set(2.1).shares["above"] > 0


def test_no_label_is_under_the_pointwise_credibility_with_skewed_marginals():
    nodes = np.linspace(-6, 6, 601)
    errors = np.random.default_rng(0).exponential(size=(1000, 1)) - 1
    level_set = jl.from_draws(nodes + errors, [nodes]).level_set(0.0, tolerance=0.5, grid=601)
    labels, above = level_set.classify(nodes), level_set.pointwise_probability(nodes)
    probability = np.where(labels > 0, above, 1 - above)[labels != 0]
    assert 0.95 - 1e-9 <= probability.min() < 0.955
    assert level_set.threshold > 1.8  # a normal marginal needs only 1.645


def test_every_kind_of_posterior_has_a_tolerant_tier():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 64)
    y = np.sin(6 * x) + 0.5 * rng.standard_normal(64)
    for prior in (jl.TrigonometricPrior(), jl.SpikeSlabPrior()):
        strict, tolerant = jl.signal(y, x, prior=prior).level_set(0.0).tiers.values()
        assert tolerant.shares["undecided"] < strict.shares["undecided"]


def test_rough_field_has_the_stated_credibility_on_new_draws():
    rng = np.random.default_rng(0)
    field = sum(ndimage.gaussian_filter(rng.standard_normal((99, 99)), s) * s**1.5 for s in (1, 9))
    sites = rng.integers(99, size=(600, 2))
    posterior = jl.regression(sites / 98, field[tuple(sites.T)], domain=[(0, 1)] * 2)
    assert isinstance(posterior.function, RoughFunction)
    level_set = posterior.level_set(0.0, tolerance=0.004)  # of which its draws may use half
    nodes = level_set.to_frame(level_set.geometry.settings.grid[0]).query("label != 0")
    is_wrong = nodes["label"].to_numpy() * posterior.sample(nodes, 500, seed=1) < 0
    assert np.mean(is_wrong.mean(axis=1) <= 0.002) == pytest.approx(0.95, abs=0.035)
    assert nodes["label"].abs().sum() > 1.2 * nodes["strict_label"].abs().sum()


def test_batch_and_saved_fit_give_the_same_map(tmp_path):
    x, y = simulate_data(surfaces.sine, 300, 1, noise=0.5)
    fits = jl.batch(x, np.c_[y, -y], basis=jl.BSpline(16), width=2)
    level_sets = fits.level_set(0.0, tolerance=0.002)
    fits[1].save(tmp_path / "fit.jxl")
    with jl.compute_on(jax.devices()[:1]):
        expected = jl.load(tmp_path / "fit.jxl").level_set(0.0, tolerance=0.002)
    assert level_sets[1].threshold == pytest.approx(expected.threshold, rel=0.002)
    assert level_sets.table()["tolerance"].tolist() == [0.002, 0.002]
    assert copy.deepcopy(expected).tiers["strict"].threshold > expected.threshold
    with pytest.raises(jl.InputError, match="tolerance"):
        fits.level_set(0.0, tolerance=2)


@pytest.mark.parametrize("tolerance", [-0.01, 1, 5, np.nan, None, "1%", [0.01, 0.02]])
def test_invalid_tolerance_is_rejected(ring, tolerance):
    with pytest.raises(jl.InputError, match="tolerance"):
        ring.level_set(2.1, tolerance=tolerance)
    with pytest.raises(jl.InputError, match="tolerance"):
        ring.level_set(2.1).with_tolerance(tolerance)


@pytest.fixture(scope="module")
def fit_with_hole():
    x, y = simulate_data(surfaces.ring)
    is_kept = np.hypot(*(x - [0, 1]).T) > 0.45
    return fit_spline(x[is_kept], y[is_kept])


@pytest.mark.parametrize("tolerance", [0, 0.02])
def test_summary_and_table_separate_the_tiers_and_missing_data(fit_with_hole, tolerance):
    level_set = fit_with_hole.level_set(2.1, tolerance=tolerance)
    summary, frame = level_set.summary(), level_set.to_frame(150)
    assert [tier["tolerance"] for tier in summary["tiers"].values()] == [0, tolerance or 0.01]
    for name, tier in summary["tiers"].items():
        shares, labels = tier["shares"], frame[f"{name}_label"]
        assert sum(shares.values()) == pytest.approx(1)
        assert shares["no_data"] == pytest.approx(frame["no_data"].mean(), abs=0.005)
        undecided = np.mean((labels == 0) & (frame["no_data"] == 0))
        assert shares["undecided"] == pytest.approx(undecided, abs=0.005)
        assert f"{shares['undecided']:.1%} undecided; {tier['guarantee']}" in repr(level_set)
    assert summary["shares"]["undecided"] > shares["no_data"] > 0.1
    assert frame["label"].equals(frame["tolerant_label" if tolerance else "strict_label"])
    assert f"at most {2 if tolerance else 1}% of the labelled area wrong" in repr(level_set)
    assert "no data" in repr(level_set)


@pytest.mark.parametrize("tolerance", [0, 0.02])
def test_geojson_tiers_tile_the_domain_and_agree_with_the_labels(fit_with_hole, tolerance):
    level_set, points = fit_with_hole.level_set(2.1, tolerance=tolerance), build_lattice(97)
    collection = json.loads(json.dumps(level_set.geojson()))
    features = collection["features"]
    labels = [feature["properties"]["label"] for feature in features]
    assert labels == ["above", "below", "undecided", "contour"]
    assert shape(features[0]["geometry"]).area == pytest.approx(level_set.shares["above"], abs=2e-3)

    features = collection["tiers"]["features"]
    parts = {feature["properties"]["class"]: shape(feature["geometry"]) for feature in features}
    assert all(part.is_valid for part in parts.values())
    assert sum(part.area for part in parts.values()) == pytest.approx(1)
    codes = sum(tier.classify(points) for tier in level_set.tiers.values())
    codes[fit_with_hole.lacks_data(points)] = 3
    names = "strict below", "tolerant below", "undecided", "tolerant above", "strict above"
    for code, name in enumerate([*names, "no_data"], -2):
        assert np.mean(shapely.contains_xy(parts[name], points) != (codes == code)) < 1e-3


def test_input_named_like_a_tier_column_renames_only_those_columns():
    x, y = simulate_data(surfaces.sine, 300, 1)
    frame = fit_spline(pd.DataFrame({"no_data": x[:, 0]}), y).level_set(0.0).to_frame(5)
    assert list(frame)[:2] == ["no_data", "label"]
    assert list(frame)[-3:] == ["map_strict_label", "map_tolerant_label", "map_no_data"]
