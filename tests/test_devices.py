"""The same result on one device, on four, and on two processes."""

import json
import os
import shlex
import subprocess
import sys

import distributed_job
import numpy as np
import pandas as pd
import pytest
from conftest import simulate_data

from jaxlevel.studies import surfaces

# Private network and UTS namespaces, so that nothing can listen or connect beyond loopback.
ISOLATED_SHELL = ["unshare", "--map-root-user", "--net", "--uts", "sh", "-ec"]
LOOPBACK_SCRIPT = (
    "import fcntl, socket, struct; socket.sethostname('localhost'); "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41))"  # SIOCSIFFLAGS
)
LOOPBACK_COMMAND = shlex.join([sys.executable, "-c", LOOPBACK_SCRIPT])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "rows.parquet"
    x, y = simulate_data(surfaces.sine, 700, 1)
    pd.DataFrame({"x": x[:, 0], "y": y}).to_parquet(path, row_group_size=250)
    return [sys.executable, distributed_job.__file__, str(path)], distributed_job.compute_results(
        path
    )


def run_job(command, devices):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr[-3000:]
    return [json.loads(line) for line in process.stdout.splitlines() if line.startswith("{")]


@pytest.fixture(scope="module")
def four_device_report(job):
    (report,) = run_job(job[0], 4)
    return report


def test_four_virtual_devices(job, four_device_report):
    assert four_device_report["devices"] == 4
    np.testing.assert_allclose(four_device_report["values"], job[1], rtol=1e-5)


def test_the_callers_placement_is_used(four_device_report):
    placements = four_device_report["placements"]
    # Each pair is the device that solves the fit, and the devices that share rows and draws.
    assert {name: placement["devices"] for name, placement in placements.items()} == {
        "batch under default_device": [[2, []]],
        "batch under set_mesh": [[2, []], [3, []]],
        "regression under set_mesh": [[2, [2, 3]]],
        "compute_on() under set_mesh": [[2, [2, 3]]],
        "compute_on(all) under set_mesh": [[2, [0, 1, 2, 3]]],
    }
    for placement in placements.values():
        assert placement["critical"] == pytest.approx(four_device_report["values"][0], rel=1e-5)


def test_two_processes_on_loopback(job):
    command, expected = job
    probe = shlex.join([*ISOLATED_SHELL, LOOPBACK_COMMAND])
    if subprocess.run(probe, shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces are unavailable")
    run = shlex.join(command)
    first, second = run_job([*ISOLATED_SHELL, f"{LOOPBACK_COMMAND}; {run} 1 & {run} 0; wait $!"], 1)
    assert first == second
    assert first["devices"] == 2
    np.testing.assert_allclose(first["values"], expected, rtol=1e-5)
