"""Domains that are not boxes, and the exports of a map."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from conftest import build_lattice, fit_spline, simulate_data
from shapely.geometry import shape

import jaxlevel as jl
from jaxlevel.domains.domain import Domain
from jaxlevel.studies import surfaces

X, Y = simulate_data(surfaces.plane, 900)
FRAME = shapely.box(0, 0, 1, 1).difference(shapely.box(0.3, 0.3, 0.7, 0.7))


def read_features(level_set):
    collection = json.loads(json.dumps(level_set.geojson()))
    return {each["properties"]["label"]: shape(each["geometry"]) for each in collection["features"]}


def test_areas_contours_and_suprema_respect_a_hole():
    posterior = fit_spline(X, Y, domain=shapely.geometry.mapping(FRAME))
    level_set, exact = (
        posterior.level_set(0.75),
        FRAME.intersection(shapely.Polygon([(0.75, 0), (1, 0), (1, 1), (0.25, 1)])),
    )
    assert (level_set.classify([0.65, 0.65]), np.isnan(posterior.mean([0.65, 0.65]))) == (0, True)
    assert np.isnan([posterior.estimate([0.65, 0.65]), posterior.sample([0.65, 0.65])[0]]).all()
    assert level_set.volume().estimate == pytest.approx(exact.area, abs=0.015)
    assert level_set.shares["above"] + level_set.shares["undecided"] / 2 == pytest.approx(
        0.5, abs=0.02
    )
    assert len(level_set.contours) == 2
    assert level_set.mesh.measure() == pytest.approx(0.6 * np.hypot(1, 0.5), abs=0.02)
    assert level_set.hausdorff_distance(surfaces.plane) < 0.03
    assert sum(part.area for part in read_features(level_set).values()) == pytest.approx(FRAME.area)

    middle = fit_spline(X, Y, domain=[(0.4, 0.4), (0.6, 0.4), (0.5, 0.6)])
    assert middle.radius().value < 0.7 * posterior.radius().value


def test_hulls_and_masks():
    lower = X[:, 1] < X[:, 0]
    assert fit_spline(X[lower], Y[lower], domain="hull").domain.contains(
        [[0.8, 0.2], [0.2, 0.8]]
    ).tolist() == [True, False]
    centers = (np.arange(10) + 0.5) / 10
    inside = shapely.contains_xy(FRAME, centers[:, None], centers)
    for mask in (
        jl.mask(inside, (centers, centers)),
        jl.mask(xr.DataArray(inside, {"a": centers, "b": centers})),
        jl.mask(build_lattice(10)[inside.ravel()]),
    ):
        assert mask.symmetric_difference(FRAME).area < 1e-12


@pytest.mark.parametrize(
    ("domain", "cause"),
    [
        ([(0, 0), (1, 1), (1, 0), (0, 1.5)], "Self-intersection"),
        ([(5, 5), (6, 5), (6, 6)], "No row lies"),
        ({"type": "Point", "coordinates": [0, 0]}, "polygons"),
        ({"type": "Polygon"}, "not valid GeoJSON"),
    ],
)
def test_invalid_domains_are_rejected_with_the_cause(domain, cause):
    with pytest.raises(jl.InputError, match=cause):
        fit_spline(X, Y, domain=domain)


TRIANGLE = [(0, 1), (2, 3), (0, 3)]  # also valid as the bounds of a 3-D box


@pytest.mark.parametrize(
    ("spec", "ndim", "names", "upper", "area"),
    [
        (None, 2, "x0 x1", [1, 1], None),
        ((2, 5), None, "x0", [5], None),
        ({"type": (0, 2), "depth": (1, 3)}, None, "type depth", [2, 3], None),
        (TRIANGLE, None, "x0 x1 x2", [1, 3, 3], None),
        (TRIANGLE, 2, "x0 x1", [2, 3], 2),
        ([(0, 0), (2, 0), (0, 3)], None, "x0 x1", [2, 3], 3),
        (FRAME, None, "x0 x1", [1, 1], 0.84),
        (shapely.geometry.mapping(FRAME), 2, "x0 x1", [1, 1], 0.84),
    ],
)
def test_domain_is_built_without_data(spec, ndim, names, upper, area):
    domain = Domain.from_spec(spec, ndim)
    assert (domain.names, domain.upper.tolist()) == (tuple(names.split()), upper)
    assert getattr(domain.outline, "area", None) == pytest.approx(area)


@pytest.mark.parametrize(
    ("spec", "ndim", "cause"),
    [
        (None, None, "Pass domain"),
        ("hull", 2, "needs data"),
        (FRAME, 3, "two inputs"),
        ([(0, 1)], 2, "must be 2 finite"),
        ({"depth": (1, 0)}, None, "lower < upper"),
    ],
)
def test_invalid_domain_without_data_is_rejected(spec, ndim, cause):
    with pytest.raises(jl.InputError, match=cause):
        Domain.from_spec(spec, ndim)


def test_geojson_is_valid_tiles_the_domain_and_agrees_with_the_labels():
    x, y = simulate_data(surfaces.ring)
    kept = np.hypot(*(x - [0, 1]).T) > 0.45
    level_set, points = fit_spline(x[kept], y[kept]).level_set(2.1), build_lattice(97)
    geometries, labels = read_features(level_set), level_set.classify(points)
    assert all(part.is_valid for part in geometries.values())
    assert sum(part.area for part in geometries.values()) == pytest.approx(1)
    for name, label in (("above", 1), ("below", -1), ("undecided", 0)):
        assert np.mean(shapely.contains_xy(geometries[name], points) != (labels == label)) < 1e-3
    assert geometries["undecided"].buffer(1e-9).contains(geometries["contour"])


def test_longitude_comes_first_and_areas_state_their_units():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"lat": 50 + X[:, 0], "lon": 3 + 2 * X[:, 1]})
    level_set = fit_spline(frame, pl.Series("rain", Y), domain=[(50, 51), (3, 5)]).level_set(0.75)
    assert shapely.union_all([*read_features(level_set).values()]).bounds == (3, 50, 5, 51)
    assert "square degrees" in repr(level_set)
    assert level_set.summary()["size_units"] == "square degrees"
    grid = level_set.to_xarray(11)
    assert (grid["mean"].dims, grid.attrs["response"]) == (("lat", "lon"), "rain")
    assert float(grid["mean"].sel(lat=51, lon=3)) == pytest.approx(1, abs=0.05)


def test_every_format_is_written_and_names_stay_text(tmp_path):
    frame = pd.DataFrame({"=A1": X[:, 0], "$x_1$": X[:, 1]})
    level_set = fit_spline(frame, pd.Series(Y, name="<b>")).level_set(0.75)
    signatures = {
        "png": b"\x89PNG",
        "svg": b"<?xml",
        "pdf": b"%PDF",
        "geojson": b'{"type"',
        "json": b"{",
        "parquet": b"PAR1",
    }
    for suffix, signature in signatures.items():
        level_set.export(tmp_path / f"map.{suffix}")
        assert (tmp_path / f"map.{suffix}").read_bytes().startswith(signature)
    level_set.export(tmp_path / "map.csv")
    table = pd.read_csv(tmp_path / "map.csv")
    assert list(table.columns[:3]) == ["'=A1", "$x_1$", "label"]
    np.testing.assert_array_equal(table["label"], level_set.classify(table.iloc[:, :2].to_numpy()))
    for result in (level_set, level_set.posterior):
        assert "&lt;b&gt;" in result._repr_html_()
    assert (
        "<code>Posterior of &lt;b&gt; over =A1, $x_1$</code>" in level_set.posterior._repr_html_()
    )

    (tmp_path / "old.ply").write_text("kept")
    with pytest.raises(jl.InputError, match="3-D"):
        level_set.export(tmp_path / "old.ply")
    assert (tmp_path / "old.ply").read_text() == "kept"
    assert not list(tmp_path.glob(".*"))


def test_a_mesh_is_written_as_ply(tmp_path):
    axis = np.linspace(0, 1, 12)
    radius = np.linalg.norm(np.stack(np.meshgrid(axis, axis, axis, indexing="ij")) - 0.5, axis=0)
    draws = radius + 0.01 * np.random.default_rng(0).standard_normal((100, 1, 1, 1))
    level_set = jl.from_draws(draws, [axis] * 3).level_set(0.3, grid=12)
    level_set.export(tmp_path / "ball.ply")
    rows = (tmp_path / "ball.ply").read_text().split("end_header\n")[1].splitlines()
    vertices, faces = level_set.mesh
    np.testing.assert_array_equal(np.loadtxt(rows[: len(vertices)]), vertices)
    np.testing.assert_array_equal(np.loadtxt(rows[len(vertices) :])[:, 1:], faces)
