"""The inputs of the readers: `GraphFile`, and `Table`, which presents delimited text, sheets and records alike."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...utils.errors import InputError
from ...utils.files import (
    HEADER_SEARCH_ROWS,
    JSON_TYPES,
    Records,
    check_unicode,
    enumerate_records,
    format_cell,
    get_file_type,
    normalize_header,
    open_file,
    read_records,
    read_rows,
)
from .base import ReadOptions

TEXT_TYPES, RECORD_TYPES = (".csv", ".xlsx", ".tsv", ".txt", ".spo", ".psv"), (*JSON_TYPES, ".parquet")
ITEM_SEPARATOR = "\x1f"  # joins the items of a record's list into one cell
MAX_LINE_LENGTH = 1_000_000  # characters
SAMPLE_ROWS = 2000
_PREFIX_LENGTH, _MAX_NAME_LENGTH = 1 << 16, 100  # characters
_PROPERTY_FIELDS = ("properties", "data", "attributes")  # nested objects whose fields belong to the record itself

Row = tuple[int | str, list[str]]  # a line number or a record's location, and the cells


def fold_name(name: Any) -> str:
    """Returns a column name in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name)[:_MAX_NAME_LENGTH]).lower()


def compute_width(row: Sequence[str]) -> int:
    return max((column + 1 for column, cell in enumerate(row) if cell.strip()), default=0)


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*", cell))


class Table:
    """A stream of rows, whose beginning is sampled to detect the layout.

    Attributes:
        sample: The first rows, including any title and header.
        header_index: The index in `sample` of the row that is the header, if the table has one.
        has_field_names: Whether that row is certainly a header, because the rows are records.
    """

    def __init__(self, name: Any, rows: Iterable[Row], has_field_names: bool = False) -> None:
        self.name, self.has_field_names, rows = str(name), has_field_names, iter(rows)
        self.sample, self._remaining_rows = list(islice(rows, SAMPLE_ROWS)), rows
        counts = Counter(compute_width(row) for _, row in self.sample)
        self.width = max(counts, key=lambda width: (counts[width], min(width, 3), -width), default=0)
        self.header_index = 0 if has_field_names else self._skip_titles()

    @classmethod
    def from_records(cls, name: Any, records: Records, field_names: Sequence[str] = ()) -> "Table":
        """The header lists the fields of all records read so far. A list's items are named by their numbers."""
        header = [*field_names]
        return cls(name, chain([(str(name), header)], _convert_records(records, header)), has_field_names=True)

    def _skip_titles(self) -> int:
        """Returns the index of the first row that is as wide as the table, and fuller than those above it."""
        index, max_filled = 0, 0
        for candidate, (_, row) in enumerate(self.sample[:HEADER_SEARCH_ROWS]):
            filled = sum(map(bool, map(str.strip, row)))
            if filled > max_filled and not row[0].startswith("# "):
                index, max_filled = candidate, filled
                if filled >= min(3, self.width) and (compute_width(row) >= self.width):
                    break
        return index

    @property
    def header(self) -> list[str]:
        return self.sample[self.header_index][1] if self.sample else []

    @property
    def body(self) -> list[list[str]]:
        """The sampled rows below the header."""
        header = self.header
        return [row for _, row in self.sample[self.header_index + 1 :] if row != header]

    def get_values(self, column: int) -> list[str]:
        """Returns the non-empty cells of a column of `body`."""
        return [cell for row in self.body if column < len(row) and (cell := row[column].strip())]

    def locate_row(self, location: int | str | None = None) -> str:
        """Formats the location of a row, by default of the header."""
        location = self.sample[self.header_index + self.has_field_names][0] if location is None else location
        return location if isinstance(location, str) else f"{self.name}, line {location}"

    def build_error(self, problem: str, solution: str) -> InputError:
        """Returns an error about the table's layout, which shows its first rows."""
        rows = [" | ".join(cell.strip()[:30] for cell in row[:15]) for row in (self.header, *self.body[:2])]
        return InputError(f"{self.locate_row()}{problem}. The first rows are {', '.join(map(repr, rows))}. {solution}")

    def find_columns(self, columns: Sequence[str | int]) -> list[int]:
        """Resolves header names, or numbers from 1. The first row that has all the names becomes the header."""
        keys = [*map(normalize_header, columns)]
        is_numbered = all(map(str.isdecimal, keys))
        for index in [self.header_index] if is_numbered or self.has_field_names else range(HEADER_SEARCH_ROWS):
            row = self.sample[index][1] if index < len(self.sample) else []
            indices = {str(column + 1): column for column in range(len(row))}
            if self.has_field_names or not is_numbered:
                indices |= {normalize_header(name): column for column, name in enumerate(row)}
            if indices.keys() >= set(keys):
                self.header_index = index
                return [indices[key] for key in keys]
        problem = f": no header names the columns {', '.join(map(str, columns))}"
        raise self.build_error(problem, "Pass names from the header, or numbers from 1")

    def iterate_rows(self, has_header: bool) -> Iterator[Row]:
        """Consumes the table, without checking the rows."""
        return chain(self.sample[self.header_index + 1 if has_header else 0 :], self._remaining_rows)

    def read_rows(self, has_header: bool = True, min_width: int = 0) -> Iterator[list[str]]:
        """Consumes the table. Checks each row's width, and pads a row that omits its trailing empty cells."""
        header = self.header if has_header else None
        width = len(header) if header else max(min_width, self.width)
        is_strict = not self.has_field_names and get_file_type(Path(self.name)) == ".csv"
        for location, row in self.iterate_rows(has_header):
            if len(row) != width:
                is_short = len(row) < (width if is_strict else min_width)
                if self.has_field_names and is_short:
                    raise InputError(f"{location}: expected the fields {', '.join(self.header[:min_width])}")
                if is_short or (compute_width(row) > width and not self.has_field_names):
                    hint = " (comma-, semicolon-, pipe- or tab-separated)" * (len(row) == 1)
                    raise InputError(f"{self.locate_row(location)}: expected {width} fields{hint}, found {len(row)}")
                row = row + [""] * (width - len(row))
            if row != header:  # concatenated files repeat the header
                yield row


def _flatten_fields(record: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Yields the fields of a record, and then those of its nested objects: `head: {id: 1}` becomes `head.id`."""
    yield from (item for item in record.items() if not isinstance(item[1], Mapping))
    for name, fields in record.items():
        if isinstance(fields, Mapping):
            prefix = "" if name in _PROPERTY_FIELDS else f"{name}."
            yield from ((f"{prefix}{key}", value) for key, value in fields.items() if not isinstance(value, Mapping))


def _convert_records(records: Records, header: list[str]) -> Iterator[Row]:
    """Converts records to rows, and appends new field names to `header`."""
    columns: dict[Any, int] = {normalize_header(name): column for column, name in enumerate(header)}
    for location, record in records:
        if not isinstance(record, Mapping | list):
            raise InputError(f"{location}: expected an object or a list with head, relation and tail")
        row = [""] * len(header) if isinstance(record, Mapping) else [""] * len(record)
        for name, value in enumerate(record, 1) if isinstance(record, list) else _flatten_fields(record):
            if (column := columns.get(name)) is None:
                column = columns[name] = columns.setdefault(normalize_header(name), len(header))
                header += [str(name)] * (column == len(header))
            row += [""] * (column + 1 - len(row))
            if not isinstance(value, str):
                value = value.tolist() if hasattr(value, "tolist") else value
                value = ITEM_SEPARATOR.join(map(format_cell, value if isinstance(value, list | tuple) else [value]))
            check_unicode(value, location)
            row[column] = row[column] or value
        yield location, row


class GraphFile:
    """One input file. Each view of it is computed when a reader first asks for it."""

    def __init__(self, path: Path, options: ReadOptions, has_node_table: bool = False) -> None:
        self.path, self.options, self.has_node_table = path, options, has_node_table
        self.type = get_file_type(path)
        self.is_table = self.type in (*TEXT_TYPES, *RECORD_TYPES)

    @classmethod
    def from_table(cls, table: Table, options: ReadOptions, has_node_table: bool = False) -> "GraphFile":
        """Wraps a table that has no file, such as a DataFrame or the edges of a GraphML file."""
        file = cls(Path(), options, has_node_table)
        file.table, file.is_table = table, True
        return file

    @cached_property
    def prefix(self) -> str:
        with open_file(self.path) as file:
            return file.read(_PREFIX_LENGTH)

    @cached_property
    def records(self) -> tuple[list[tuple[str, Any]], Records]:
        """A list of the first record, and an iterator over the others."""
        records = read_records(self.path, "head")
        first = list(islice(records, 1))
        if first and isinstance(document := first[0][1], dict) and [*map(type, document.values())] == [list]:
            records = chain(enumerate_records(self.path, *document.values()), records)  # as in {"triples": [...]}
            first = list(islice(records, 1))
        return first, records

    @cached_property
    def table(self) -> Table:
        if self.type in RECORD_TYPES:
            return Table.from_records(self.path, chain(*self.records))
        columns = [*(self.options.columns or ()), self.options.entity_column or 1]
        names = [normalize_header(column) for column in columns if not re.fullmatch(r"\d+|-", str(column))]
        return Table(self.path, read_rows(self.path, names, MAX_LINE_LENGTH))
