"""Edge lists whose header identifies the columns, as Neo4j, Gephi, Cytoscape, PrimeKG, KGX and GraphRAG write them."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from pathlib import Path

from ...utils.errors import InputError
from ..text import format_relation, normalize_name, strip_markup
from .base import DEFAULT_RELATION, NO_COLUMN, Catalog, Triples
from .columns import DIRECTIONS, Layout, detect_layout, find_unknown_columns
from .nodes import format_type, get_id_space
from .table import ITEM_SEPARATOR, GraphFile, Table, fold_name

_TRUTH_NAME = re.compile(r"label|truth|(is)?(true|valid|correct)|标签")
_TRUE_CELLS, FALSE_CELLS = {"1", "+1", "1.0", "true"}, {"-1", "0", "-1.0", "0.0", "false"}
_MAX_PREDICATE_WORDS = 6


def recognize_file(file: GraphFile) -> bool:
    if not file.is_table or file.options.columns or file.options.entity_column:
        return False
    table = file.table
    if (file.options.header is False and not table.has_field_names) or not (layout := detect_layout(table)):
        return False
    # The row `head,part of,tail` may be a fact.
    is_triple = layout.relation is None and not table.has_field_names and len(table.header) == 3
    return not (is_triple and find_unknown_columns(table, layout) == [1])


def format_columns_flag(table: Table, *columns: int | None) -> str:
    names = [NO_COLUMN if column is None else table.header[column].strip() or str(column + 1) for column in columns]
    return f"--columns {shlex.join(names)}"


def is_truth_column(values: Iterable[str]) -> bool:
    """Whether a column's sampled `values` label rows as true or false."""
    cells = {value.strip().lower() for value in values}
    return bool(cells - {"0", "0.0", ""}) and cells <= _TRUE_CELLS | FALSE_CELLS | {""}


def skip_false_rows(rows: Triples, column: int, false_cells: Iterable[str], catalog: Catalog) -> Triples:
    for row in rows:
        if column < len(row) and row[column].strip().lower() in false_cells:
            catalog.false_row_count += 1
        else:
            yield row


def read_true_rows(table: Table, used_columns: Sequence[int], catalog: Catalog) -> Triples:
    """Yields the rows below the header, except those that are labeled false, or `negated` as in KGX."""
    rows: Triples = table.read_rows(True, max(used_columns) + 1)
    for column, name in enumerate(map(fold_name, table.header)):
        if name == "negated":
            rows = skip_false_rows(rows, column, _TRUE_CELLS, catalog)
        elif column not in used_columns and _TRUTH_NAME.fullmatch(name) and is_truth_column(table.get_values(column)):
            rows = skip_false_rows(rows, column, FALSE_CELLS, catalog)
    return rows


def finish_triples(file: GraphFile, triples: Triples, has_ids: bool = False) -> Triples:
    """Yields a triple for each tail in a record's list. Removes markup from endpoints that are names."""
    if file.table.has_field_names:
        triples = _expand_tails(file.table.name, triples)
    if has_ids or file.has_node_table:
        return triples
    return ((strip_markup(head), relation, strip_markup(tail)) for head, relation, tail in triples)


def _expand_tails(name: str, triples: Triples) -> Triples:
    for head, relation, tails in triples:
        if ITEM_SEPARATOR in head + relation:
            raise InputError(f"{name}: head and relation must be text, not lists: {[head[:40], relation[:40]]}")
        yield from ((head, relation, tail) for tail in tails.split(ITEM_SEPARATOR))


def _extract_predicate(head: str, description: str, tail: str) -> str:
    """Returns the words between the head and the tail, if `description` is a sentence of that form.

    >>> _extract_predicate("ADA", "Ada works at the Mint.", "MINT"), _extract_predicate("ADA", "A job", "MINT")
    ('works at', 'related to')
    """
    text, head, tail = (
        description.strip(" .").lower().removeprefix("the "),
        head.strip('"').lower(),
        tail.strip('"').lower(),
    )
    words = text[len(head) : -len(tail)].removesuffix(" the ").split()
    is_sentence = text.startswith(f"{head} ") and text.endswith(f" {tail}") and 0 < len(words) <= _MAX_PREDICATE_WORDS
    return " ".join(words) if is_sentence else DEFAULT_RELATION


def _build_relation_getter(table: Table, layout: Layout, catalog: Catalog) -> Callable[[Sequence[str]], str]:
    header, column, (head, tail) = table.header, layout.relation, (layout.head["id"], layout.tail["id"])
    names, is_neo4j = [*map(fold_name, header)], ":START_ID" in header[head].upper()
    if column is None:
        if unknown := find_unknown_columns(table, layout) if not is_neo4j else []:
            flags = format_columns_flag(table, head, unknown[0], tail), format_columns_flag(table, head, None, tail)
            raise table.build_error(
                ": no column is named as the relation", "Pass {}, or if there is none, {}".format(*flags)
            )
        if "description" in names:
            return lambda row: _extract_predicate(row[head], row[names.index("description")], row[tail])
        # Neo4j's importer takes the type of a whole file from its command line, and files are named after it.
        stem = re.sub(r"(?i)[\W_]*(relationships?|edges?|rels|header)[\W_]*", "", Path(table.name).name.split(".")[0])
        relation = format_relation(stem).lower() if is_neo4j and stem else DEFAULT_RELATION
        return lambda row: relation

    @cache
    def register_relation(key: str) -> str:
        label = format_relation(key.strip().removeprefix("biolink:"))
        catalog.add_relation(key := key.strip() or DEFAULT_RELATION, label.lower() if label.isupper() else label)
        return key

    is_gephi = any(
        {*map(str.lower, table.get_values(c))} & DIRECTIONS for c, name in enumerate(names) if name == "type"
    )
    has_schema = is_neo4j or is_gephi or any(value.startswith("biolink:") for value in table.get_values(column))
    return (lambda row: register_relation(row[column])) if has_schema else itemgetter(column)


def _build_key_getters(file: GraphFile, layout: Layout, catalog: Catalog) -> list[Callable[[Sequence[str]], str]]:
    """Returns functions that give a row's head and tail keys, and add the entities that the row describes."""
    endpoints, ids_by_name, keys = (layout.head, layout.tail), dict[str, tuple[str, ...]](), dict[object, str]()

    def register_entity(row: Sequence[str], columns: dict[str, int]) -> str:
        fields = {field: row[column].strip() for field, column in columns.items()}
        identifier, name = fields["id"], normalize_name(strip_markup(fields.get("name", "")))
        if file.has_node_table or "name" not in fields:
            key = identifier if file.has_node_table else strip_markup(identifier)
        elif "source" in fields and identifier:  # PrimeKG's ids are unique only within a source
            key = identifier = f"{fields['source']}:{identifier}"
        else:  # keyed by name where that is unique, as in a table without ids, so both have one fingerprint
            is_unique = ids_by_name.setdefault(name, (identifier,)) == (identifier,)
            key = name or identifier if is_unique or not name else f"{name} ({identifier})"
        if key:
            source_id = identifier if "name" in fields else ""
            catalog.add_entity(
                key, [name], source_id, format_type(fields.get("type", "")), fields.get("description", "")
            )
        return key

    def build_getter(columns: dict[str, int]) -> Callable[[Sequence[str]], str]:
        get_id = itemgetter(columns["id"])
        if space := get_id_space(file.table.header[columns["id"]]) * file.has_node_table:
            return lambda row: get_id(row) and space + get_id(row).strip()
        if len(columns) == 1:
            return get_id
        identity = [columns[field] for field in ("id", "name", "source") if field in columns]
        get_cells = itemgetter(*identity)

        def get_key(row: Sequence[str]) -> str:
            if (key := keys.get(cells := "\t".join(get_cells(row)) if identity[1:] else get_id(row))) is None:
                key = keys[cells] = register_entity(row, columns)
            return key

        return get_key

    return [*map(build_getter, endpoints)]


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    table = file.table
    layout = detect_layout(table)
    assert layout
    head, relation, tail = layout.head["id"], layout.relation, layout.tail["id"]
    is_certain = file.options.header or table.has_field_names or relation is None
    if not is_certain and relation is not None and table.header[relation].strip() in table.get_values(relation):
        raise table.build_error(" may be a header or a fact", "Pass --header yes or --header no")
    get_relation = _build_relation_getter(table, layout, catalog)
    get_head, get_tail = _build_key_getters(file, layout, catalog)
    rows = read_true_rows(table, [head, tail, relation or 0], catalog)
    triples = ((get_head(row), get_relation(row), get_tail(row)) for row in rows)
    return finish_triples(file, triples, has_ids=len(layout.head) > 1)
