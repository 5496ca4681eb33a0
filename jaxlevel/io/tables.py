"""Reading named numeric columns from delimited text, workbooks and Parquet files."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxlevel.errors import InputError
from jaxlevel.io.cells import normalize_name, read_text_cells, read_workbook_cells
from jaxlevel.io.files import open_parquet

MAX_FILE_BYTES = 2**30
MAX_PARQUET_CELLS = 2**29
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SUMMARY_LABEL_PATTERN = r"(grand |sub)?(totals?|sum|mean|average):?"
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_BOOLEAN_VALUES = {"yes": "1", "y": "1", "true": "1", "no": "0", "n": "0", "false": "0"}


class ColumnLookupError(InputError):
    """A name matches no column of the table, or more than one."""


class Table(NamedTuple):
    numbers: pd.DataFrame  # indexed by line or row number in the file; NaN where missing
    groups: pd.Series | None


def read_table(
    path: Path,
    names: Sequence[str],
    *,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    sheet: str | None = None,
    group_column: str | None = None,
    boolean_columns: Collection[str] = (),
) -> Table:
    """Read the columns `names` as floats, and `group_column` as strings.

    Args:
        path: The file. Its suffix selects the format.
        names: Column names, matched as in `find_columns`.
        encoding: The encoding of a text file.
        decimal: The decimal mark, "." or ",". By default it is detected.
        sheet: The sheet of a workbook. By default, the one that has the columns.
        group_column: The name of a column of group labels.
        boolean_columns: Those of `names` that may hold yes/no or true/false.

    Raises:
        InputError: If the file is malformed or ambiguous, or lacks a column.
    """
    check_file_size(path)
    all_names = [*names, group_column] if group_column else names
    frame, delimiter = _read_columns(path, all_names, encoding, sheet)
    if frame.empty:
        raise InputError(f"{path} has no rows under its header.")

    groups = None
    if group_column:
        groups = frame.pop(frame.columns[-1]).astype("string").fillna("").str.strip()
        groups = groups.mask(groups == "")
    booleans = frame.columns[[name in boolean_columns for name in names]]
    text = frame.select_dtypes(exclude=["number", "bool"]).astype("string").fillna("").astype(str)
    if len(text.columns):
        text = text.apply(lambda column: column.str.strip())
        for column in text.columns.intersection(booleans):
            text[column] = text[column].str.casefold().map(_BOOLEAN_VALUES).fillna(text[column])
        decimal = decimal or _detect_decimal_mark(text, delimiter)
        frame[text.columns] = text.apply(_parse_numbers, decimal=decimal)
    return Table(frame.astype(float), groups)


def drop_incomplete_rows(numbers: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the rows without a missing value, and the number of rows dropped."""
    if (is_empty := numbers.isna().all()).any():
        raise InputError(f"Column {is_empty.idxmax()!r} has no values.")
    complete = numbers.dropna()
    return complete, len(numbers) - len(complete)


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is over 1 GiB, the limit for a file; save it as Parquet and pass --stream."
        )


def find_columns(header: list[str], names: Sequence[str]) -> list[str]:
    """Return `names` as `header` spells them: the exact match, or else the normalized match."""
    columns = []
    for name in names:
        matches = [cell for cell in header if cell == name]
        matches = matches or [c for c in header if normalize_name(c) == normalize_name(name)]
        if len(matches) != 1:
            problem = "More than one column is" if matches else "No column is"
            available = ", ".join(header)[:500]
            raise ColumnLookupError(f"{problem} named {name!r}. The columns are: {available}")
        columns += matches
    if len(set(columns)) < len(columns):
        raise InputError(f"A column is named twice among {', '.join(names)}; use each one once.")
    return columns


def _read_columns(
    path: Path, names: Sequence[str], encoding: str, sheet: str | None
) -> tuple[pd.DataFrame, str]:
    """Return the unparsed columns, and the delimiter ("," for formats that have none)."""
    if path.suffix.lower() in (".parquet", ".pq"):
        with open_parquet(path) as file:
            columns = find_columns(file.schema_arrow.names, names)
            if file.metadata.num_rows * len(columns) > MAX_PARQUET_CELLS:
                raise InputError(f"{path} has too many rows to hold in memory; pass --stream.")
            frame = file.read(columns).to_pandas(ignore_metadata=True)[columns]
        return frame.set_index(frame.index + 1), ","
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        header, rows = read_workbook_cells(path, names, sheet)
    else:
        header, rows = read_text_cells(path, names, encoding)
    columns = find_columns(header.names, names)
    rows = rows[(rows != "").any(axis=1)]
    _reject_summary_rows(rows)
    indices = [header.names.index(column) for column in columns]
    return rows[indices].set_axis(columns, axis=1), header.delimiter


def _reject_summary_rows(rows: pd.DataFrame) -> None:
    """Raise for a trailing row of totals, which would be fitted as an extreme observation."""
    for (line_number, column), text in rows.tail(3).stack().items():
        is_summary_label = re.fullmatch(_SUMMARY_LABEL_PATTERN, normalize_name(text))
        if is_summary_label and (rows[column] == text).sum() == 1:
            raise InputError(f"Line {line_number} looks like a summary ({text!r}); remove it.")


def _detect_decimal_mark(cells: pd.DataFrame, delimiter: str) -> str:
    """Return "," if any cell has one, else ".". Raise if it could be a thousands separator."""
    values = cells.stack()
    # A point may group thousands in a file from a decimal-comma locale, or in 950 beside 1.200.
    is_point_ambiguous = delimiter == ";" or (
        delimiter != "," and cells.apply(_has_points_and_small_integers).any()
    )
    for mark in ",." if is_point_ambiguous else ",":
        marked = values[values.str.contains(mark, regex=False)]
        if marked.empty:
            continue
        if marked.str.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}").all():
            (line_number, name), value = next(iter(marked.items()))
            raise InputError(
                f"Line {line_number}, column {name!r}: the {mark!r} in {value!r} may be a decimal "
                f"mark or group thousands. Pass --decimal {mark} or save the file without grouping."
            )
        return mark
    return "."


def _has_points_and_small_integers(column: pd.Series) -> bool:
    has_point = column.str.contains(".", regex=False).any()
    return bool(has_point and column.str.fullmatch(r"[-+]?\d{1,3}").any())


def _parse_numbers(column: pd.Series, decimal: str) -> pd.Series:
    # Swapping the two marks turns the unexpected one into a parse error.
    replacements = {"\N{MINUS SIGN}": "-"} | ({",": ".", ".": ","} if decimal == "," else {})
    text = column.str.translate(str.maketrans(replacements))
    numbers = pd.to_numeric(text, errors="coerce").astype(float)
    unparsed = column[~np.isfinite(numbers)]
    if len(invalid := unparsed[~unparsed.str.casefold().isin(_MISSING_VALUES)]):
        raise InputError(
            f"Line {invalid.index[0]}, column {column.name!r}: {invalid.iloc[0][:50]!r} is not a "
            f"number with the decimal mark {decimal!r}. Correct it, or empty the cell."
        )
    return numbers
