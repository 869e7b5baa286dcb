"""Files that give the names, types or descriptions of ids, as in Wikidata5M, KG-BERT, PKGC and CoDEx."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ...utils.errors import InputError
from ...utils.files import enumerate_records, read_rows
from .base import Catalog, ReadOptions
from .nodes import add_node_table, detect_node_columns
from .table import MAX_LINE_LENGTH, RECORD_TYPES, GraphFile, Table, fold_name

_WORDNET_ID = re.compile(r"\d{8}|.+\.[nvars]\.\d\d|__.+_\d+")


def open_name_table(path: Path) -> Table:
    """A JSON object that maps each id to a name, to a list of names or to an object of fields becomes a table."""
    file = GraphFile(path, ReadOptions())
    if file.type not in RECORD_TYPES:
        return Table(path, read_rows(path, ["id"], MAX_LINE_LENGTH))
    document = next((record for _, record in file.records[0]), None)
    if file.type != ".json" or not isinstance(document, dict) or "id" in map(fold_name, document):
        return file.table

    def build_record(key: str, value: Any) -> dict[str, Any]:
        names = value if isinstance(value, list) else [value]
        return value | {"id": key} if isinstance(value, dict) else {"id": key, "name": names[:1], "aliases": names[1:]}

    return Table.from_records(path, enumerate_records(path, map(build_record, document, document.values())))


def has_header(table: Table) -> bool:
    columns = detect_node_columns(table.header)
    return table.has_field_names or bool((columns.id or columns.name) and sum(map(bool, columns)) > 1)


def has_names(table: Table) -> bool:
    """Whether the table is more than a vocabulary, which lists ids, possibly with their indices."""
    indices = [row[1].strip() for _, row in table.sample if len(row) == 2]
    is_indexed = len(indices) == len(table.sample) > 1 and all(map(str.isdecimal, indices)) and "0" in indices
    return has_header(table) or not (is_indexed or all(len(row) == 1 for _, row in table.sample))


def read_name_rows(table: Table) -> Iterator[list[str]]:
    """Yields rows of an id and its texts."""
    columns = detect_node_columns(table.header)
    selected = [*columns.id[:1], *(columns.name + columns.description + columns.type)[:1]] if has_header(table) else []
    for location, row in table.iterate_rows(bool(selected)):
        row = [row[column] for column in selected if column < len(row)] if selected[1:] else row
        if len(row) < 2 or not row[0].strip():
            raise InputError(f"{table.locate_row(location)}: expected an id and at least one name, in separate fields")
        yield row


def add_entity_names(table: Table, endpoints: Collection[str], catalog: Catalog) -> None:
    """Reads a node table, or rows of an id, a label and any aliases."""
    columns = detect_node_columns(table.header)
    is_description_only = columns.description and not (columns.name or columns.type)  # which then serves as the label
    if has_header(table) and not (is_description_only and Path(table.name).name.lower().startswith("entit")):
        return add_node_table(table, endpoints, catalog)
    # KG-BERT's WordNet files give a lemma and its gloss: `stool, a simple seat`.
    has_glosses = all(len(row) == 2 and _WORDNET_ID.fullmatch(row[0]) and ", " in row[1] for _, row in table.sample)
    has_glosses = has_glosses and Path(table.name).name.lower().startswith("entity2text")
    for key, *names in read_name_rows(table):
        lemma, _, gloss = names[0].partition(", ") if has_glosses else (names[0], "", "")
        catalog.add_entity(key, [lemma, *names[1:]], description=gloss)
