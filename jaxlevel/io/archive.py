"""The saved format: NumPy's .npz, with a JSON manifest and no pickle. See docs/files.md.

The manifest names each record by a tag and its values by keys. Both belong to the format and never
change; `register_record` binds them to a class and its attributes, which may be renamed freely.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax
import numpy as np

from jaxlevel.errors import InputError
from jaxlevel.io.files import write_atomically

VERSION = 2
MAX_BYTES = 2**35


class _Record(NamedTuple):
    tag: str
    cls: type
    attributes: dict[str, str]  # by key in the manifest
    optional_keys: frozenset[str]


_RECORDS: dict[str | type, _Record] = {}  # by tag and by class


def register_record(
    tag: str, cls: type, keys: str, /, *, optional: str = "", **renamed: str
) -> None:
    """Allow `cls` to be saved as `tag`. No other class is ever constructed from a file.

    Args:
        tag: The record's name in the manifest.
        cls: A class whose constructor takes its saved attributes by keyword.
        keys: The record's keys in the manifest, separated by spaces.
        optional: Further keys, which are written only where their value is not None. Releases
            from before such a key was added can then read every file that does not use it.
        **renamed: By key, the name of each attribute that differs from its key.
    """
    attributes = {key: renamed.get(key, key) for key in f"{keys} {optional}".split()}
    _RECORDS[tag] = _RECORDS[cls] = _Record(tag, cls, attributes, frozenset(optional.split()))


def save(value: object, path: str | os.PathLike) -> None:
    with write_atomically(path) as file:
        _write_archive(value, file)


def load(path: str | os.PathLike) -> Any:
    """Read a saved fit, written by this version of jaxlevel or by any earlier one.

    Args:
        path: A file written by `Posterior.save`, or the `fit.jxl` of a command.

    Returns:
        The posterior, of the class that was saved.

    Raises:
        InputError: If the file is damaged, or has a newer format version.
        OSError: If the file cannot be opened.
    """
    with Path(path).open("rb") as file:
        try:
            return _read_archive(file)
        except InputError as error:
            raise InputError(f"{path} cannot be loaded: {error}") from None
        except Exception as error:  # zipfile and NumPy raise many types on invalid input
            raise InputError(
                f"{path} is damaged, or is not a saved jaxlevel fit ({error!r})."
            ) from None


def dumps(value: object) -> bytes:
    _write_archive(value, buffer := io.BytesIO())
    return buffer.getvalue()


def loads(data: bytes) -> Any:
    return _read_archive(io.BytesIO(data))


def _write_archive(value: object, file: IO[bytes]) -> None:
    arrays: dict[str, Any] = {}
    manifest = {"format": "jaxlevel", "version": VERSION, "value": _encode(value, arrays)}
    np.savez(file, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8), **arrays)


def _read_archive(file: IO[bytes]) -> object:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"it holds over {MAX_BYTES >> 30} GiB, the limit.")
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    file.seek(0)
    with np.load(file, allow_pickle=False) as arrays:
        manifest = json.loads(arrays["manifest"].tobytes())
        if manifest["version"] > VERSION:
            raise InputError(
                f"it has format version {manifest['version']}, and this jaxlevel reads up to "
                f"{VERSION}; upgrade jaxlevel."
            )
        return _decode(manifest["value"], arrays)


def _encode(node: object, arrays: dict[str, np.ndarray]) -> object:
    """Convert `node` to JSON's types, moving its arrays into `arrays`."""
    if record := _RECORDS.get(type(node)):
        fields = {}
        for key, name in record.attributes.items():
            if (value := getattr(node, name)) is not None or key not in record.optional_keys:
                fields[key] = _encode(value, arrays)
        return {"class": record.tag, "fields": fields}
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        arrays[key := f"array{len(arrays)}"] = np.asarray(node)
        return {"array": key}
    if isinstance(node, dict):
        return {"mapping": {key: _encode(value, arrays) for key, value in node.items()}}
    if hasattr(node, "wkb_hex"):
        return {"wkb": node.wkb_hex}
    if hasattr(node, "_fields"):  # it would silently load as a plain tuple
        raise TypeError(f"{type(node).__name__} cannot be saved; it needs `register_record`.")
    return [_encode(item, arrays) for item in node] if isinstance(node, tuple | list) else node


def _decode(node: object, arrays: Mapping[str, np.ndarray]) -> object:
    match node:
        case {"class": tag, "fields": fields}:
            _, cls, attributes, _ = _RECORDS[tag]
            return cls(**{attributes[key]: _decode(value, arrays) for key, value in fields.items()})
        case {"array": key}:
            return arrays[key]
        case {"mapping": mapping}:
            return {key: _decode(value, arrays) for key, value in mapping.items()}
        case {"wkb": text}:
            import shapely  # slow to import

            return shapely.from_wkb(text)
        case list():
            return tuple(_decode(item, arrays) for item in node)
    return node
