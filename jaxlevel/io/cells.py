"""Finding the header of a text file or workbook, and reading the cells below it as strings."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxlevel.errors import InputError

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 100


class Header(NamedTuple):
    line_number: int  # one-based
    names: list[str]
    delimiter: str = ","


class Cells(NamedTuple):
    header: Header
    rows: pd.DataFrame  # indexed by line number; the columns are indices into `header.names`


def read_text_cells(path: Path, names: Sequence[str], encoding: str) -> Cells:
    """Read delimited text, whose header and delimiter are detected from the column `names`."""
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} cannot be read as {encoding} text; save it as CSV in UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    if not text.strip():
        raise InputError("The file is empty.")
    candidates = [
        Header(line_number, _split_line(line, delimiter), delimiter)
        for line_number, line in enumerate(itertools.islice(io.StringIO(text), _MAX_HEADER_LINE), 1)
        for delimiter in _DELIMITERS
    ]
    header = _select_header(candidates, names)
    while header.names and not header.names[-1]:
        header.names.pop()
    return Cells(header, _parse_rows(text, header))


def read_workbook_cells(path: Path, names: Sequence[str], sheet: str | None) -> Cells:
    """Read `sheet`, or by default the sheet that has the most of the column `names`."""
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except OSError:
        raise
    except Exception as error:  # calamine's and zipfile's errors have no narrower common base
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    if sheet is not None and sheet not in sheets:
        raise InputError(f"No sheet is named {sheet!r}. The sheets are: {', '.join(sheets)}")
    tables = {}
    for title, rows in sheets.items():
        if sheet in (None, title) and len(rows):
            rows.index += 1
            candidates = [
                Header(line_number, [cell.strip() for cell in row])
                for line_number, *row in rows[:_MAX_HEADER_LINE].itertuples()
            ]
            header = _select_header(candidates, names)
            tables[title] = Cells(header, rows.loc[header.line_number + 1 :])
    if not tables:
        raise InputError("The sheet is empty.")
    matches = [
        title for title in tables if _count_matches(tables[title].header, names) == len(names)
    ]
    if len(matches) > 1:
        raise InputError(f"The sheets {', '.join(matches)} all have those columns; pass --sheet.")
    return max(tables.values(), key=lambda table: _count_matches(table.header, names))


def normalize_name(name: str) -> str:
    """Fold case, and treat each run of spaces and underscores as one space."""
    return " ".join(name.replace("_", " ").split()).casefold()


def _count_matches(header: Header, names: Sequence[str]) -> int:
    return len(set(map(normalize_name, names)) & set(map(normalize_name, header.names)))


def _select_header(candidates: list[Header], names: Sequence[str]) -> Header:
    """Select the first line with the most of `names`, then the most cells. This skips titles."""
    return max(candidates, key=lambda h: (_count_matches(h, names), sum(map(bool, h.names))))


def _split_line(line: str, delimiter: str) -> list[str]:
    reader = csv.reader(
        [line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True
    )
    return [cell.strip() for cell in next(reader)]


def _parse_rows(text: str, header: Header) -> pd.DataFrame:
    column_count, stream = len(header.names), io.StringIO(text)
    for _ in range(header.line_number):
        stream.readline()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            rows = pd.read_csv(
                stream,
                sep=header.delimiter,
                names=range(column_count + 1),  # the extra column allows a trailing delimiter
                index_col=False,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(f"The rows do not match the header: {str(error).strip()}") from None
    rows.index += header.line_number + 1
    if (has_extra_cell := rows[column_count].str.strip() != "").any():
        raise InputError(
            f"Line {has_extra_cell.idxmax()} has more cells than the header; look for an extra "
            f"{header.delimiter!r}, or a decimal comma outside quotes."
        )
    if len(rows) < text.count("\n") - header.line_number:  # a quoted cell spans several lines
        delimiter = re.escape(header.delimiter)
        row_pattern = rf"\n(?:[^\n{delimiter}]*{delimiter}){{{column_count - 1}}}"
        contains_row = rows.apply(lambda column: column.str.contains(row_pattern)).any(axis=1)
        if contains_row.any():
            line = contains_row.idxmax()
            raise InputError(f"A quotation mark near line {line} encloses later rows; remove it.")
    return rows
