"""Converting a parsed TOML config to cases and settings."""

import inspect
import itertools
import runpy
import tomllib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxlevel.errors import InputError
from jaxlevel.studies import designs, noises, surfaces
from jaxlevel.studies.cases import Case
from jaxlevel.studies.field_cases import FieldCase
from jaxlevel.studies.fits import Model

type Config = dict[str, Any]  # a TOML table

_BUILTIN_MODULES = {"truth": surfaces, "design": designs, "noise": noises}


def load_config(path: Path) -> Config:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None


def read_cases(config: Config, config_directory: Path) -> list[Case]:
    """Return a case for each `[[case]]` table."""
    cases = [
        _read_case(table, config_directory) for table in _read_tables(config, "level", "truth")
    ]
    if len({case.name for case in cases}) < len(cases):
        raise InputError("Two cases share a name; give each [[case]] its own `name`.")
    return cases


def read_field_cases(config: Config, data_directory: Path) -> list[FieldCase]:
    """Return a case for each `[[case]]` table and each of its values of `n` and `condition`."""
    cases = []
    for table in _read_tables(config, "file"):
        path = data_directory / str(table["file"])
        table |= {"file": path, "field": str(table.get("field", table.get("array", path.stem)))}
        lists = {key: table[key] for key in ("n", "condition") if isinstance(table.get(key), list)}
        if not all(lists.values()):
            raise InputError("n and condition must not be empty lists.")
        for values in itertools.product(*lists.values()):
            cases.append(build_dataclass(FieldCase, table | dict(zip(lists, values, strict=True))))
    if len({case.name for case in cases}) < len(cases):
        raise InputError("Two cases share a name; give each [[case]] its own `field`.")
    return cases


def filter_cases[T: (Case, FieldCase)](cases: list[T], name_filter: str) -> list[T]:
    if not (selected := [case for case in cases if name_filter in case.name]):
        raise InputError(f"No case has {name_filter!r} in its name.")
    return selected


def build_dataclass[T](cls: type[T], table: Config) -> T:
    """Construct `cls` from `table`, raising `InputError` for an unknown key."""
    keys = list(inspect.signature(cls).parameters)
    if unknown := sorted(set(table) - set(keys)):
        raise InputError(f"Unknown config key {unknown[0]!r}; the keys are {', '.join(keys)}.")
    return cls(**table)


def _read_tables(config: Config, *required_keys: str) -> list[Config]:
    """Return the `[[case]]` tables with their models, and the top-level keys as their defaults."""
    defaults = {key: value for key, value in config.items() if key != "case"}
    tables = [defaults | table for table in config.get("case", [])]
    if not tables:
        keys = " and a ".join(required_keys)
        raise InputError(f"The config has no [[case]] table; add one with a {keys}.")
    for table in tables:
        if missing := [key for key in required_keys if key not in table]:
            raise InputError(f"Every [[case]] needs a {missing[0]!r}.")
        table["model"] = build_dataclass(Model, table.get("model", {}))
    return tables


def _read_case(table: Config, config_directory: Path) -> Case:
    fields = {"name": table["truth"]} | table
    for key, module in _BUILTIN_MODULES.items():
        if key in table:
            fields[key] = _resolve_function(table[key], module, config_directory)
    return build_dataclass(Case, fields)


def _resolve_function(name: str, module: ModuleType, directory: Path) -> Callable[..., np.ndarray]:
    """Look `name` up in `module`, or load "file.py:function" relative to `directory`."""
    file, _, function = str(name).rpartition(":")
    members = runpy.run_path(str(directory / file)) if file else vars(module)
    if not callable(members.get(function)):
        known = ", ".join(key for key, value in members.items() if inspect.isfunction(value))
        raise InputError(f"No function {name!r}; choose from {known}, or write 'file.py:function'.")
    return members[function]
