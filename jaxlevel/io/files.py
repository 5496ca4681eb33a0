"""Atomic writes, and opening Parquet files."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxlevel.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pyarrow.parquet import ParquetFile


@contextlib.contextmanager
def write_atomically(path: str | os.PathLike) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` if the block exits without an exception."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {target.parent} does not exist.")
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_png(figure: "Figure", path: Path, dpi: int = 110, **savefig_options: Any) -> None:
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=dpi, **savefig_options)


@contextlib.contextmanager
def open_parquet(path: str | os.PathLike) -> Iterator["ParquetFile"]:
    """Open `path` for incremental reading. Arrow errors in the block become `InputError`."""
    import pyarrow as pa  # slow to import
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=2**22, pre_buffer=False) as file:
            yield file
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
