"""ConceptNet's assertions: relations such as `/r/IsA`, between concepts such as `/c/en/tea_cup/n`."""

import re
from functools import cache

from .base import Catalog, Triples
from .table import GraphFile, Table

_CAMEL_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def _find_columns(table: Table) -> tuple[int, int, int] | None:
    """Finds head, relation and tail by their values, as the file has no header, and its extracts have various ones."""
    rows = table.body or [table.header]
    relations, concepts = (
        [c for c in range(min(map(len, rows))) if all(row[c].strip().startswith(prefixes) for row in rows)]
        for prefixes in ("/r/", ("/c/", "http"))
    )
    is_conceptnet = relations and concepts[1:] and "/c/" in rows[0][concepts[0]]
    return (concepts[0], relations[0], concepts[1]) if is_conceptnet else None


def recognize_file(file: GraphFile) -> bool:
    return file.is_table and not file.options.columns and _find_columns(file.table) is not None


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    """Reads the assertions between concepts of the chosen language. The senses of a term are one entity."""
    columns, prefix = _find_columns(file.table), f"/c/{re.split('[-_]', file.options.language.lower())[0]}/"
    assert columns

    @cache
    def register_concept(term: str) -> str:
        catalog.add_entity(prefix + term, [term.replace("_", " ")])
        return prefix + term

    @cache
    def register_relation(uri: str) -> str:
        catalog.add_relation(uri, _CAMEL_BOUNDARY.sub(" ", uri.rstrip("/").rpartition("/")[2]).lower())
        return uri

    has_header = file.table.has_field_names or "/r/" not in "".join(file.table.header) or file.table.header_index > 0
    if has_header and "/r/" in "".join(file.table.header):  # a title above the first assertion
        file.table.header_index -= 1
    for _, row in file.table.iterate_rows(has_header):
        head, relation, tail = (row[column].strip() if column < len(row) else "" for column in columns)
        if not (head and relation and tail):
            yield head, relation, tail  # the compiler counts and skips it
        elif head.startswith(prefix) and tail.startswith(prefix):
            yield (
                register_concept(head.split("/")[3]),
                register_relation(relation),
                register_concept(tail.split("/")[3]),
            )
