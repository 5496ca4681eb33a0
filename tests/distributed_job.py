"""One job, on any number of devices and processes. Run by test_devices.py; prints JSON."""

import json
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import jaxlevel as jl
from jaxlevel.parallel.devices import Placement

RNG = np.random.default_rng(0)
X = RNG.random(900)
Y = np.sin(8 * X)[:, None] + 0.1 * RNG.standard_normal((900, 3))
OPTIONS = {"domain": [(0, 1)], "basis": jl.BSpline(16)}


def compute_results(path, process_slice=slice(None)):
    posterior = jl.regression(X, Y[:, 0], **OPTIONS)
    chunks = [(X[start : start + 300], Y[start : start + 300, 1]) for start in range(0, 900, 300)]
    with_missing = jl.stream([chunks[0], (X[:3], np.full(3, np.nan))][process_slice], **OPTIONS)
    fits = [
        posterior,
        jl.stream(chunks[process_slice], **OPTIONS),
        jl.stream(path, inputs=["x"], response="y", basis=jl.BSpline(16)),
        *jl.batch(X, Y, **OPTIONS),
    ]
    sampled = jl.from_draws(posterior.sample(nodes := np.linspace(0, 1, 40), 300), [nodes])
    return [
        posterior.level_set(0.5).critical_value.value,
        sampled.level_set(0.5).critical_value.value,
        with_missing.tally.dropped,
        *(float(value) for fit in fits for value in fit.mean([0.2, 0.7])),
    ]


def record_devices(build_level_set):
    """The critical value, and the default device and the mesh of each `Placement.run`."""
    records, run = set(), Placement.run

    def run_and_record(placement, *args, **static):
        mesh_ids = () if placement.mesh is None else placement.mesh.device_ids.tolist()
        records.add((jnp.zeros(()).device.id, tuple(mesh_ids)))
        return run(placement, *args, **static)

    with mock.patch.object(Placement, "run", run_and_record):
        return {"critical": build_level_set().critical_value.value, "devices": sorted(records)}


def record_placements():
    def fit_single():
        return jl.regression(X, Y[:, 0], **OPTIONS).level_set(0.5)

    def fit_batch():
        return jl.batch(X, Y, **OPTIONS).level_set(0.5)[0]

    with jax.default_device(jax.devices()[2]):
        placements = {"batch under default_device": record_devices(fit_batch)}
    with jax.set_mesh(jax.make_mesh((1, 2), ("data", "model"), devices=jax.devices()[2:])):
        placements["regression under set_mesh"] = record_devices(fit_single)
        placements["batch under set_mesh"] = record_devices(fit_batch)
        with jl.compute_on():
            placements["compute_on() under set_mesh"] = record_devices(fit_single)
        with jl.compute_on(jax.devices()):
            placements["compute_on(all) under set_mesh"] = record_devices(fit_single)
        assert jax.sharding.get_mesh().axis_names == ("data", "model")
    return placements


if __name__ == "__main__":
    path, *process_index = sys.argv[1:]
    if process_index:
        jax.distributed.initialize(
            "localhost:29500",
            2,
            int(process_index[0]),
            coordinator_bind_address="127.0.0.1:29500",
            cluster_detection_method="deactivate",
        )
    with jl.compute_on():
        values = compute_results(path, slice(jax.process_index(), None, jax.process_count()))
    placements = {} if process_index else record_placements()
    print(json.dumps({"devices": jax.device_count(), "values": values, "placements": placements}))
