"""Conversion and validation of the caller's arguments. Every failure is an `InputError`."""

import functools
import math
import numbers
from collections.abc import Collection

import jax
import numpy as np
from jax import Array

from jaxlevel.errors import InputError
from jaxlevel.parallel.threads import compute_bounds, map_blocks

MAX_DRAWS = 10**7
_MIN_TAIL_DRAWS = 5


def as_floats(values: object, name: str, *, keep_float32: bool = False) -> np.ndarray:
    """Convert `values` to float64, with NaN for masked entries."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, as_floats(values.data, name))
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if keep_float32 and array.dtype == np.float32:
            return array
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only real numbers ({error}); convert it first."
        ) from None


def require_finite(values: np.ndarray, name: str) -> None:
    if not all(map_blocks(lambda rows: np.isfinite(rows).all(), values)):
        rows = np.unique(np.nonzero(~np.isfinite(values))[0])
        raise InputError(
            f"{name} is missing, NaN or infinite in {len(rows)} of {len(values)} rows, first in "
            f"row {rows[0]} (counting from 0); drop those rows or fill them in."
        )


def require_all(valid: np.ndarray, values: np.ndarray, rule: str) -> None:
    if not valid.all():
        row = int(np.argmin(valid))
        raise InputError(f"{rule}, but row {row} (counting from 0) has {values[row]:g}.")


def require_varying(y: np.ndarray) -> None:
    ((low, high),) = compute_bounds(y[:, None])
    if low == high:
        raise InputError(f"The response is constant (always {low:g}), so it crosses no level.")


def get_column_names(table: object) -> list[str] | None:
    """Return the column names of a data frame, or the name of a series."""
    if hasattr(table, "columns"):
        return [str(name) for name in table.columns]
    name = getattr(table, "name", None)
    return [str(name)] if name not in (None, "") else None


def read_number(value: object, name: str, *, positive: bool = False) -> float:
    array = as_floats(value, name)
    if array.ndim or not np.isfinite(array) or (positive and array <= 0):
        raise InputError(
            f"{name} must be one {'positive' if positive else 'finite'} number, not {value!r}."
        )
    return float(array)


def read_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        raise InputError(
            f"{name} must be an integer from {minimum:,} to {maximum:,}, not {value!r}."
        )
    return int(value)


def read_seed(value: object) -> int:
    return read_integer(value, "seed", 0, 2**63 - 1)


def create_key(value: object) -> Array:
    return _create_cached_key(read_seed(value))


@functools.lru_cache(maxsize=8)  # every member of a batch requests the same key
def _create_cached_key(seed: int) -> Array:
    with jax.enable_x64(True):
        return jax.random.key(seed)


def require_choice(value: object, name: str, options: Collection[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def read_probability(value: object, name: str) -> float:
    if not 0 < (probability := read_number(value, name)) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.95, not {value}.")
    return probability


def read_credibility(value: object, draws: object, stored: int | None = None) -> float:
    """Read a credibility that `draws` draws can resolve, of at most `stored` available ones."""
    credibility = read_probability(value, "credibility")
    min_draws = math.ceil(round(_MIN_TAIL_DRAWS / (1 - credibility), 6))
    if stored is not None and stored < min_draws:
        raise InputError(
            f"Credibility {value} needs at least {min_draws:,} draws, but this posterior has "
            f"{stored:,}; sample more, or lower the credibility."
        )
    if read_integer(draws, "draws", 1, MAX_DRAWS) < min_draws:
        raise InputError(
            f"Credibility {value} needs at least {min_draws:,} draws, not {draws}; raise draws."
        )
    return credibility
