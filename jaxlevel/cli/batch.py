"""`jaxlevel regression` on several responses or groups, with one directory for each member."""

import argparse
import contextlib
import hashlib
import json
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxlevel as jl
from jaxlevel.api.batch import build_summary_row, capture_failure
from jaxlevel.cli import options, outputs
from jaxlevel.cli.outputs import FIT_FILE, SUMMARY_FILE, Summary, print_status
from jaxlevel.io import export
from jaxlevel.io.files import write_atomically
from jaxlevel.io.tables import Table, drop_incomplete_rows
from jaxlevel.parallel import workers

MEMBERS_FILE = "members.csv"
# These options affect a member's result through its data or not at all.
_UNHASHED_OPTIONS = ("file", "out", "json", "response", "group")


class _Member(NamedTuple):
    name: str
    row_indices: np.ndarray | slice
    response_index: int

    @property
    def directory_name(self) -> str:
        """A portable name that is unique to the member, also on case-insensitive file systems."""
        slug = re.sub(r"[^A-Za-z0-9]+", "-", self.name).strip("-")[:40]
        return f"{slug or 'member'}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"


def run_batch(
    args: argparse.Namespace,
    table: Table,
    shared_count: int,
    fit_rows: Callable[[pd.DataFrame], jl.Posterior],
    domain: options.DomainArgument,
) -> int:
    """Fit each member that has no current result in --out, and return the exit code.

    The first `shared_count` columns of `table` belong to every member; the rest are responses.
    """
    members, map_files = _list_members(table, shared_count), outputs.list_map_files(args)
    filenames = [SUMMARY_FILE, FIT_FILE, *map_files]
    paths = [args.out / member.directory_name / name for member in members for name in filenames]
    outputs.check_inputs_not_overwritten(args, [args.out / MEMBERS_FILE, *paths])
    settings = {name: value for name, value in vars(args).items() if name not in _UNHASHED_OPTIONS}
    outline = getattr(domain, "wkb_hex", None) or np.asarray(domain).tolist()
    plot_lock = threading.Lock()  # Matplotlib is not thread-safe

    def process_member(member: _Member) -> Summary:
        data = table.numbers.iloc[member.row_indices, [*range(shared_count), member.response_index]]
        metadata = repr((jl.__version__, settings, outline, list(data))).encode()
        fingerprint = hashlib.sha256(metadata + data.to_numpy().tobytes()).hexdigest()
        directory = args.out / member.directory_name
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            saved = json.loads((directory / SUMMARY_FILE).read_bytes())
            is_complete = all((directory / name).exists() for name in filenames)
            if is_complete and saved["fingerprint"] == fingerprint:
                return saved["member"]

        rows, dropped_count = drop_incomplete_rows(data)
        posterior = fit_rows(rows)
        level_set = outputs.compute_level_set(posterior, args)
        row = build_summary_row(level_set)
        row |= {"rows_dropped": dropped_count, "folder": directory.name}
        summary = outputs.build_summary(level_set, args, dropped_count)
        summary |= {"fingerprint": fingerprint, "member": row}
        directory.mkdir(exist_ok=True)
        # After an interruption, a stale summary would mark the new files as complete.
        (directory / SUMMARY_FILE).unlink(missing_ok=True)
        posterior.save(directory / FIT_FILE)
        with plot_lock:
            outputs.write_level_set(level_set, summary, directory, map_files)
        return row

    completed = workers.run_members(
        lambda index: capture_failure(lambda: process_member(members[index])), range(len(members))
    )
    with contextlib.closing(completed):  # on Ctrl-C, running members finish and are saved
        results = dict(tqdm(completed, "members", len(members), mininterval=1, leave=False))
    rows = [
        {"member": member.name} | (results[index] or build_summary_row(results[index]))
        for index, member in enumerate(members)
    ]
    ungrouped_count = 0 if table.groups is None else int(table.groups.isna().sum())
    _report_members(args, rows, ungrouped_count)
    return int(any(row["error"] for row in rows))


def _list_members(table: Table, shared_count: int) -> list[_Member]:
    responses = list(enumerate(table.numbers.columns[shared_count:], shared_count))
    if table.groups is None:
        return [_Member(name, slice(None), index) for index, name in responses]
    return [
        _Member(f"{group}: {name}" if len(responses) > 1 else group, row_indices, index)
        for group, row_indices in table.groups.groupby(table.groups, sort=False).indices.items()
        for index, name in responses
    ]


def _report_members(args: argparse.Namespace, rows: list[Summary], ungrouped_count: int) -> None:
    frame = pd.DataFrame(rows)
    with write_atomically(args.out / MEMBERS_FILE) as file:
        export.write_csv(frame, file)
    print_status(f"Wrote {MEMBERS_FILE} and a directory for each member to {args.out}")
    failures = [row for row in rows if row["error"]]
    for row in failures:
        print_status("jaxlevel: member {member!r} failed: {error}".format(**row))
    if ungrouped_count:
        print_status(f"Rows dropped for a missing group: {ungrouped_count:,}")
    if args.json:
        used_count = sum(int(row.get("rows", 0)) for row in rows)
        row_counts = {"rows_used": used_count, "rows_without_group": ungrouped_count}
        print(json.dumps({"members": rows, "failed": len(failures), **row_counts}))
    else:
        frame = frame.drop(columns=["error", "folder"], errors="ignore")
        print(frame.to_string(index=False, na_rep=""))
