"""Reading rows in chunks, from an iterable or a Parquet file, on one host or several."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.bases import TensorBasis
from jaxlevel.domains import support
from jaxlevel.domains.domain import Domain
from jaxlevel.errors import InputError
from jaxlevel.inference.streaming import Summary
from jaxlevel.io.files import open_parquet
from jaxlevel.io.hosts import gather_from_hosts
from jaxlevel.parallel import devices

type Chunks = Iterable[tuple[ArrayLike, ArrayLike]]

_ROWS_PER_READ = 2**19


class Tally(NamedTuple):
    """What one pass over the rows keeps."""

    summary: Summary
    occupied: np.ndarray
    dropped: int  # rows with a missing value

    def merge(self, basis: TensorBasis, other: "Tally") -> "Tally":
        summary = self.summary.merge(basis, other.summary)
        return Tally(summary, self.occupied | other.occupied, self.dropped + other.dropped)


def tally_chunks(chunks: Chunks, domain: Domain, basis: TensorBasis, *earlier: Tally) -> Tally:
    local, dropped = list[Tally](), 0

    def merge(tallies: Iterable[Tally]) -> Tally:
        return functools.reduce(lambda a, b: a.merge(basis, b), tallies)

    with devices.use_placement(devices.get_placement().restrict_to_local_devices()):
        for index, chunk in enumerate(chunks):
            x, y, incomplete_count = _read_chunk(chunk, domain.read)
            dropped += incomplete_count
            if len(y):
                try:
                    domain.require_within(x)
                except InputError as error:
                    raise InputError(f"Chunk {index}: {error}") from None
                unit = domain.to_unit(x)
                tally = Tally(Summary.from_rows(basis, unit, y), support.compute_occupancy(unit), 0)
                local = [merge([*local, tally])]
    by_host, dropped_counts = zip(*gather_from_hosts((local, dropped)), strict=True)
    if not (tallies := [*earlier, *itertools.chain(*by_host)]):
        raise InputError("There are no complete rows.")
    total = merge(tallies)
    return total._replace(dropped=total.dropped + sum(dropped_counts))


def sample_points(chunks: Chunks) -> np.ndarray:
    """Return points that span the data and show where they cluster: the extremes, and a sample."""
    sample, stride, count = [], 1, 0
    extremes: list[np.ndarray] = []
    for chunk in chunks:
        x, _, _ = _read_chunk(chunk, np.asarray)
        if len(x):
            rows = np.concatenate([*extremes, *(x[[each.argmin(), each.argmax()]] for each in x.T)])
            extremes = [rows[rows.argmin(axis=0)], rows[rows.argmax(axis=0)]]
            sample.append(x[-count % stride :: stride].copy())
            count += len(x)
            while sum(map(len, sample)) > 10_000:
                sample, stride = [np.concatenate(sample)[::2]], 2 * stride
    if not (parts := [*itertools.chain(*gather_from_hosts([*extremes, *sample]))]):
        raise InputError("There are no complete rows.")
    return np.concatenate(parts)


def iterate_parquet(
    path: str | os.PathLike, columns: list[str], mesh: Mesh | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (x, y) from this host's row groups. The last column is y."""
    with open_parquet(path) as file:
        header = file.schema_arrow.names
        if absent := [name for name in columns if name not in header]:
            raise InputError(
                f"No column is named {absent[0]!r}. The columns are: {', '.join(header)[:500]}"
            )
        groups = list(devices.get_process_indices(file.num_row_groups, mesh))
        for batch in file.iter_batches(_ROWS_PER_READ, groups, columns) if groups else ():
            arrays = [batch[name].to_numpy(zero_copy_only=False) for name in columns]
            *x, y = map(validation.as_floats, arrays, columns)
            yield np.column_stack(x), y


def _read_chunk(
    chunk: object, read_points: Callable[[ArrayLike], np.ndarray]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the complete rows, and the number of the others."""
    if not isinstance(chunk, tuple | list) or len(chunk) != 2:
        raise InputError("Each chunk must be a pair (x, y).")
    x, y = read_points(chunk[0]), validation.as_floats(chunk[1], "y").ravel()
    if len(x) != len(y):
        raise InputError(f"A chunk has {len(x)} points but {len(y)} responses.")
    if np.isfinite(x).all() and np.isfinite(y).all():
        return x, y, 0
    if np.isinf(x).any() or np.isinf(y).any():
        raise InputError("A chunk holds an infinite value; make it NaN if it is missing.")
    complete = ~(np.isnan(x).any(axis=1) | np.isnan(y))
    return x[complete], y[complete], int(np.sum(~complete))
