"""Resumable simulation runs: each result is appended to a JSON Lines file when it completes."""

import contextlib
import functools
import hashlib
import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from jaxlevel.studies.processes import run_tasks

type Result = dict[str, Any]  # a JSON object


class Job(NamedTuple):
    """The runs of one case. `fingerprint` identifies all that affects their results."""

    compute_run: Callable[[int], Result]
    run_count: int
    name: str
    fingerprint: str


def compute_runs(
    compute_run: Callable[[int], Result],
    run_count: int,
    directory: Path,
    name: str,
    fingerprint: str,
) -> list[Result]:
    """Return every run's result for a single job, computed in this process."""
    return compute_jobs([Job(compute_run, run_count, name, fingerprint)], directory)[0]


def compute_jobs(
    jobs: Sequence[Job], directory: Path, worker_count: int = 1, timeout: float = math.inf
) -> list[list[Result]]:
    """Return each job's results, reusing those saved with the same fingerprint and source code.

    The first run to complete after `timeout` seconds is the last. Runs start in order of their
    index, so the jobs then have about equally many results.
    """
    deadline = time.monotonic() + timeout
    directory.mkdir(parents=True, exist_ok=True)
    source = [file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    digests = [hashlib.sha256(b"".join([job.fingerprint.encode(), *source])) for job in jobs]
    paths = [directory / f"runs-{digest.hexdigest()[:12]}.jsonl" for digest in digests]
    results = [_read_checkpoint(path) for path in paths]
    runs = sorted((run, index) for index, job in enumerate(jobs) for run in range(job.run_count))
    tasks = {
        (run, index): functools.partial(jobs[index].compute_run, run)
        for run, index in runs
        if run not in results[index]
    }
    name, done_count = jobs[0].name if len(jobs) == 1 else "runs", len(runs) - len(tasks)
    with contextlib.closing(run_tasks(tasks, worker_count)) as outcomes:
        progress = tqdm(outcomes, name, len(runs), initial=done_count, leave=False, mininterval=1)
        for (run, index), result in progress:
            results[index][run] = {"case": jobs[index].name, "run": run, **result}
            with paths[index].open("ab") as file:
                file.write(json.dumps(results[index][run]).encode() + b"\n")
            if time.monotonic() > deadline:
                break
    return [
        [saved[run] for run in range(job.run_count) if run in saved]
        for job, saved in zip(jobs, results, strict=True)
    ]


def _read_checkpoint(path: Path) -> dict[int, Result]:
    """Return the results by run, and delete a partial last line that an interruption left."""
    with path.open("a+b") as file:
        file.seek(0)
        complete_lines, newline, _ = file.read().rpartition(b"\n")
        file.truncate(len(complete_lines + newline))
    return {line["run"]: line for line in map(json.loads, complete_lines.splitlines())}
