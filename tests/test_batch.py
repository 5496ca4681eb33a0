"""Batches, streams and devices."""

import numpy as np
import pandas as pd
import pytest
from conftest import UNIT_SQUARE, assert_same, build_lattice, fit_spline, simulate_data

import jaxlevel as jl
from jaxlevel.studies import surfaces

OPTIONS = {"domain": UNIT_SQUARE, "basis": jl.BSpline(16)}
POINTS = build_lattice(30)
X, Y = simulate_data(surfaces.franke, 900)


def test_members_match_single_fits_and_failures_are_isolated():
    frame = pd.DataFrame({"a": Y, "flat": 1.0, "b": 1 - Y, "gap": np.r_[np.nan, Y[1:]]})
    level_sets = jl.batch(X, frame, **OPTIONS).level_set(0.5)
    assert [bool(member) for member in level_sets] == [True, False, True, False]
    assert "constant" in level_sets.failures["flat"]
    single_fit = fit_spline(X, 1 - Y).level_set(0.5)
    assert_same(level_sets["b"].margin(POINTS), single_fit.margin(POINTS), rtol=1e-4)
    table = level_sets.table()
    assert_same(table.loc["b", "undecided"], single_fit.shares["undecided"], atol=1e-4)
    assert "row 0" in table.loc["gap", "error"]
    assert level_sets[2:].names == ("b", "gap")


def test_groups_and_lists_of_unequal_size():
    groups, noise = np.where(np.arange(900) % 3, "many", "few"), np.full(900, 0.1)
    grouped = jl.batch(X, Y, groups=groups, noise=noise, **OPTIONS)
    listed = jl.batch([X[::3], X[:2]], [Y[::3], Y[:2]], noise=0.1, **OPTIONS)
    assert grouped.table()["rows"].to_dict() == {"few": 300, "many": 600}
    np.testing.assert_allclose(grouped["few"].mean(POINTS), listed[0].mean(POINTS), atol=1e-9)
    assert "Too few rows" in listed[1].reason


def test_members_in_lockstep_do_not_depend_on_other_members():
    x, _ = simulate_data(surfaces.sine, 300, 1)
    y = np.column_stack(
        [
            np.sin(k * x[:, 0]) + 0.1 * np.random.default_rng(k).standard_normal(300)
            for k in (3, 8, 14, 20)
        ]
    )
    y[:, 2], nodes = 0, np.linspace(0.1, 0.9, 50)
    batched, padded, single = (
        jl.batch(x, columns, width=width, basis=jl.BSpline(16)).level_set(0.3)[-1].margin(nodes)
        for columns, width in ((y, 3), (y[:, 3:], 3), (y[:, 3:], 1))
    )
    np.testing.assert_allclose(batched, padded, rtol=1e-5)
    np.testing.assert_allclose(batched, single, rtol=1e-3)


def test_members_in_lockstep_may_take_different_paths():
    x, y = simulate_data(surfaces.sine, 300, 1)
    with_outlier = np.where(np.arange(300) == 150, 9, y)
    heteroscedastic = surfaces.sine(x) + (y - surfaces.sine(x)) * (0.2 + 4 * x[:, 0])
    columns, nodes = np.c_[y, with_outlier, heteroscedastic], np.linspace(0.1, 0.9, 50)
    fits = jl.batch(x, columns, width=3, basis=jl.BSpline(16))
    assert [member.diagnostics.outliers for member in fits[:2]] == [0, 1]
    assert [member.diagnostics.noise_varies for member in fits] == [False, False, True]
    for member, column in zip(fits, columns.T, strict=True):
        single_fit = jl.regression(x, column, basis=jl.BSpline(16))
        np.testing.assert_allclose(member.sd(nodes), single_fit.sd(nodes), rtol=1e-3)


def test_a_stream_matches_the_in_memory_fit_for_any_chunking(tmp_path):
    y = 1e6 + Y
    in_memory = fit_spline(X, y)
    chunks = [(X[:1], y[:1]), (X[1:500], y[1:500]), ([[0.5, 0.5]], [np.nan])]
    updated = jl.stream(iter(chunks), **OPTIONS)
    updated.save(tmp_path / "early.jxl")
    updated = jl.load(tmp_path / "early.jxl").update(X[500:], y[500:])
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "f": y}).to_parquet(
        tmp_path / "t.parquet", row_group_size=200
    )
    from_file = jl.stream(tmp_path / "t.parquet", inputs=["a", "b"], response="f", **OPTIONS)
    for streamed in (updated, from_file):
        np.testing.assert_allclose(
            streamed.mean(POINTS) - 1e6, in_memory.mean(POINTS) - 1e6, atol=1e-5
        )
        np.testing.assert_allclose(streamed.sd(POINTS), in_memory.sd(POINTS), rtol=1e-3)
    assert (updated.diagnostics.rows, updated.tally.dropped) == (900, 1)
    unchanged = updated.update(X[:2], [np.nan, np.nan])
    assert (unchanged.diagnostics.rows, unchanged.tally.dropped) == (900, 3)

    with pytest.raises(jl.InputError, match="Chunk 0: Input 'x0' runs"):
        updated.update(X + 1, y)
    with pytest.raises(jl.InputError, match="read only once"):
        jl.stream(chunks)
    with pytest.raises(jl.InputError, match="The columns are: a, b, f"):
        jl.stream(tmp_path / "t.parquet", inputs=["a", "c"], response="f")


@pytest.mark.parametrize(
    ("truth", "level"),
    [
        ("ring", 2.1),
        ("franke", 0.5),
        ("rough", 0.1),
        ("front", 0.3),
        ("hotspot", 0.6),
        ("plane", 0.7),
    ],
)
def test_float32_labels_agree_with_float64(truth, level):
    data, points = simulate_data(getattr(surfaces, truth)), build_lattice(128)
    double = jl.regression(*data, domain=UNIT_SQUARE).level_set(level)
    with jl.compute_on(precision="float32"):
        single = jl.regression(*data, domain=UNIT_SQUARE).level_set(level)
    assert np.mean(single.classify(points) == double.classify(points)) >= 0.995
    assert single.critical_value != double.critical_value


def test_a_stream_of_repeated_rows_keeps_a_representative_sample():
    sites = np.tile(np.linspace(0, 1, 50), 4000)
    y = np.random.default_rng(0).binomial(1, sites)
    posterior = jl.stream([(sites, y)] * 2, domain=[(0, 1)], basis=jl.BSpline(16))
    assert len(np.unique(posterior.data.x)) == 50
    assert posterior.mean([0.3])[0] == pytest.approx(0.3, abs=0.01)
