"""Markdown tables, for the reports of the studies and the benchmarks."""

from collections.abc import Iterable, Mapping, Sequence


def format_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_table(header: Sequence[str], rows: Iterable[Iterable[object]] = ()) -> str:
    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_records(columns: Mapping[str, str], records: Iterable[Mapping[str, object]]) -> str:
    """Format one row per record. `columns` maps each heading to a template of the record's keys."""
    rows = ([template.format_map(record) for template in columns.values()] for record in records)
    return format_table(list(columns), rows)
