"""Saved fits of every format version load completely, and damaged ones are rejected."""

import inspect
import io
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from conftest import build_lattice
from hypothesis import given
from hypothesis import strategies as st
from saved.make import compute_answers

import jaxlevel as jl
from jaxlevel.io import archive

SAVED = Path(__file__).with_name("saved")
CURRENT = SAVED / f"version-{archive.VERSION}"


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.jxl")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_saved_fits_give_their_recorded_answers(path, tmp_path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    jl.load(path).save(tmp_path / "again")
    actual = compute_answers(jl.load(tmp_path / "again"))
    assert actual["text"] == expected["text"]
    np.testing.assert_allclose(actual["numbers"], expected["numbers"], rtol=1e-6)


def test_the_current_version_has_its_fixtures_and_they_still_work():
    assert jl.load(CURRENT / "density.jxl").level_set(mass=0.5).crossings
    assert jl.load(CURRENT / "sequence.jxl").ball(draws=1000).contains([0.8, 0.2])
    assert jl.load(CURRENT / "outline.jxl").lacks_data([[0.5, 0.5], [0.01, 0.99]]).tolist() == [
        False,
        True,
    ]


def test_a_loaded_fit_gives_the_same_map(ring, tmp_path):
    ring.save(tmp_path / "ring.jxl")
    before, after = (each.level_set(2.1) for each in (ring, jl.load(tmp_path / "ring.jxl")))
    np.testing.assert_array_equal(before.margin(build_lattice(30)), after.margin(build_lattice(30)))
    assert repr(before) == repr(after)


@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_reported_or_harmless(tmp_path_factory, position, truncate):
    contents, path = (
        (CURRENT / "counts.jxl").read_bytes(),
        tmp_path_factory.mktemp("damaged") / "fit",
    )
    offset = int(position * len(contents))
    path.write_bytes(
        contents[:offset]
        if truncate
        else contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :]
    )
    try:
        loaded = jl.load(path)
    except jl.InputError as error:
        assert "damaged" in str(error) or "limit" in str(error)
    else:
        assert archive.dumps(loaded) == archive.dumps(jl.load(CURRENT / "counts.jxl"))


def test_a_newer_file_and_a_pickle_are_rejected(ring, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", archive.VERSION + 1)
        ring.save(tmp_path / "newer.jxl")
    with pytest.raises(jl.InputError, match="upgrade jaxlevel"):
        jl.load(tmp_path / "newer.jxl")
    np.savez(tmp_path / "objects.npz", manifest=np.array([{}]))
    with pytest.raises(jl.InputError, match="not a saved jaxlevel fit"):
        jl.load(tmp_path / "objects.npz")


def read_manifest(data):
    return json.loads(np.load(io.BytesIO(data))["manifest"].tobytes())


@pytest.mark.parametrize(
    "name", ["covariates", "outline", "wavelets", "sequence", "stream", "rough"]
)
def test_saving_a_loaded_fit_reproduces_its_manifest(name):
    contents = (CURRENT / f"{name}.jxl").read_bytes()
    assert read_manifest(archive.dumps(archive.loads(contents))) == read_manifest(contents)


def test_a_renamed_class_and_field_still_read_and_write_the_format(monkeypatch):
    class Slope(NamedTuple):
        standard_error: float
        estimate: float
        reference: float

    contents = (CURRENT / "covariates.jxl").read_bytes()
    (expected,) = archive.loads(contents).diagnostics.effects.values()
    monkeypatch.setattr(archive, "_RECORDS", dict(archive._RECORDS))
    archive.register_record("Effect", Slope, "estimate sd reference", sd="standard_error")

    posterior = archive.loads(contents)
    (actual,) = posterior.diagnostics.effects.values()
    assert (type(actual), actual.standard_error) == (Slope, expected.sd)
    assert read_manifest(archive.dumps(posterior)) == read_manifest(contents)


def iterate_records(node):
    if record := archive._RECORDS.get(type(node)):
        yield node
        node = [getattr(node, name) for name in record.attributes.values()]
    if isinstance(node, dict | tuple | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iterate_records(child)


def test_the_keys_of_every_record_cover_the_fields_of_its_class():
    saved = [node for path in CURRENT.glob("*.jxl") for node in iterate_records(jl.load(path))]
    for tag, cls, attributes, _ in archive._RECORDS.values():
        parameters = inspect.signature(cls).parameters
        assert set(attributes.values()) <= set(parameters), tag
        for name in set(parameters) - set(attributes.values()):
            assert parameters[name].default is None, (tag, name)
            assert all(getattr(node, name) is None for node in saved if type(node) is cls), tag


def test_an_unregistered_class_is_not_saved_as_a_plain_tuple():
    class Unregistered(NamedTuple):
        value: int

    with pytest.raises(TypeError, match="Unregistered"):
        archive.dumps(Unregistered(1))
