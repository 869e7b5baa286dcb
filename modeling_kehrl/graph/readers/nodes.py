"""Node tables, which give each entity's id, label, aliases, type and description, and are joined to an edge list."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from ...utils.errors import InputError
from .base import Catalog, Triples
from .table import ITEM_SEPARATOR, SAMPLE_ROWS, Table, fold_name, is_number

logger = logging.getLogger(__name__)

# Patterns of folded column names, in order of precedence.
_FIELD_NAMES = {
    "id": ("id", "(node|entity|vertex)id", "curie|identifier|ur[il]|iri|key|编号", "(node|entity)?index"),
    "name": (
        "name",
        "(node|entity|display|full|preferred)name|名称|名字|姓名|实体名称",
        "title",
        "label|nodelabel|preflabel",
        "entity|node|实体",
    ),
    "type": ("(node|entity)?type", "labels|labelv|category|kind|class|类型|类别"),
    "description": ("description", "desc|definition|summary|描述|简介"),
}
_ALIAS_NAME = re.compile(r"(alias|synonym|altlabel|alternat\w*name|别名).*|.*synonyms?|aka")
_NEO4J_TYPE = re.compile(r":(string|int|long|float|double|boolean|date\w*)(\[\])?$", re.IGNORECASE)
_NEO4J_ID = re.compile(r"(.*):(?:START_|END_)?ID(?:\((.*)\))?(?:\{.*\})?", re.IGNORECASE)
_GENERIC_TYPES = ("", "NamedThing", "Entity", "__Entity__", "Resource", "Node")


class NodeColumns(NamedTuple):
    """The columns that may hold each field, best first."""

    id: list[int]
    name: list[int]
    type: list[int]
    description: list[int]
    aliases: list[int]


def get_id_space(column_name: str) -> str:
    """Returns the prefix of the keys in a Neo4j id space: `Person:` for the column `:ID(Person)`."""
    match = _NEO4J_ID.fullmatch(column_name.strip())
    return f"{match[2]}:" if match and match[2] else ""


def is_neo4j_id(column_name: str) -> bool:
    return bool(_NEO4J_ID.fullmatch(column_name.strip()))


def split_list(cell: str) -> list[str]:
    """Splits a cell of several names.

    >>> split_list("ASA|aspirin, buffered"), split_list("['a', 'b']")
    (['ASA', 'aspirin, buffered'], ['a', 'b'])
    """
    if re.fullmatch(r"\[(['\"].*['\"])?\]", cell.strip()):  # as pandas and APOC write a list
        return [single or double for single, double in re.findall(r"'([^']*)'|\"([^\"]*)\"", cell)]
    return cell.split(next((separator for separator in (ITEM_SEPARATOR, "|") if separator in cell), ";"))


def format_type(cell: str) -> str:
    """Returns the first specific type in a cell.

    >>> [format_type(cell) for cell in ("biolink:NamedThing|biolink:Gene", ":Person:Actor", "gene/protein")]
    ['Gene', 'Person', 'gene/protein']
    """
    types = cell.split(":") if cell.startswith(":") else split_list(cell) if cell else ()
    names = [name.strip(' "').removeprefix("biolink:") for name in types]
    return next((name for name in names if name not in _GENERIC_TYPES), "".join(names[-1:]))


def detect_node_columns(header: Sequence[str]) -> NodeColumns:
    names = [fold_name(_NEO4J_TYPE.sub("", name.strip())) for name in header]
    neo4j_ids = [column for column, name in enumerate(header) if is_neo4j_id(name)]
    for column, name in enumerate(header):
        if column in neo4j_ids:  # `name:ID` is both
            names[column] = fold_name(name.split(":")[0])
        elif name.strip().upper().endswith(":LABEL"):
            names[column] = "labels"
    fields = {
        field: [column for pattern in patterns for column, name in enumerate(names) if re.fullmatch(pattern, name)]
        for field, patterns in _FIELD_NAMES.items()
    }
    fields["id"] = neo4j_ids or fields["id"]
    return NodeColumns(**fields, aliases=[column for column, name in enumerate(names) if _ALIAS_NAME.fullmatch(name)])


def add_nodes(
    header: Sequence[str], rows: Sequence[Sequence[str]], endpoints: Collection[str], catalog: Catalog
) -> None:
    """Adds a node table's entities. Their key is the id or name column that has the most sampled `endpoints`."""
    columns = detect_node_columns(header)

    def get_values(column: int) -> set[str]:
        return {row[column].strip() for row in rows if column < len(row)} - {""}

    def build_getter(candidates: list[int]) -> Callable[[Sequence[str]], str]:
        return lambda row: next((row[column] for column in candidates if column < len(row) and row[column].strip()), "")

    key_column = max(
        columns.id + columns.name or [0], key=lambda column: len(get_values(column).intersection(endpoints))
    )
    name_columns, type_columns = columns.name, columns.type
    # Property graphs call a node's type its label.
    for column in (column for column in columns.name if fold_name(header[column]) == "label"):
        keys = get_values(name_columns[0] if column != name_columns[0] else key_column)
        has_names = column != name_columns[0] or not any(re.search(r"\d", key) for key in keys)
        if has_names and 3 * len(get_values(column)) <= 2 * len(keys):
            name_columns, type_columns = [c for c in name_columns if c != column], [*type_columns, column]
    get_id, get_name, get_type, get_description = map(
        build_getter, (columns.id, name_columns, type_columns, columns.description)
    )
    space = get_id_space(header[key_column])
    for row in rows:
        if key := row[key_column].strip() if key_column < len(row) else "":
            aliases = [alias for column in columns.aliases if column < len(row) for alias in split_list(row[column])]
            names = [get_name(row) or key, *aliases, *row[len(header) :]]
            catalog.add_entity(space + key, names, get_id(row), format_type(get_type(row)), get_description(row))


def add_node_table(table: Table, endpoints: Collection[str], catalog: Catalog) -> None:
    """Also accepts prefixed column names such as `gene_name`, and two columns without a header."""
    header, columns = [*table.header], detect_node_columns(table.header)
    has_header = table.has_field_names or len(header) != 2 or header[0].strip() not in endpoints
    header = header if has_header else ["id", "name"]
    for field in ("id", "name"):
        matches = [column for column, name in enumerate(header) if fold_name(name).endswith(field)]
        if len(matches) == 1 and not getattr(columns, field):
            header[matches[0]] = field
    columns = detect_node_columns(header)
    unknown = {*range(1, len(header))}.difference(*columns)
    has_text = any(not all(map(is_number, table.get_values(column))) for column in unknown)
    has_numeric_ids = all(map(is_number, table.get_values([*columns.id, 0][0])))
    if has_text and has_numeric_ids and not columns.name and not table.has_field_names:
        raise table.build_error(": no column is named as the nodes' names", "Name that column `name`")
    if rows := [row for _, row in table.iterate_rows(has_header) if not has_header or row != table.header]:
        add_nodes(header, rows, endpoints, catalog)


def sample_endpoints(triples: Triples) -> tuple[Triples, set[str]]:
    """Returns all of `triples`, and the heads and tails of the first ones."""
    sample = list(islice(triples, SAMPLE_ROWS))
    return chain(sample, triples), {key.strip() for triple in sample for key in triple[::2]}


def join_nodes(triples: Triples, node_tables: Iterable[Table], catalog: Catalog) -> Triples:
    """Yields `triples`, and then adds the nodes. It is an error if there are nodes, and no edge refers to one."""
    triples, endpoints = sample_endpoints(triples)
    yield from triples
    tables = [*node_tables]
    for table in tables:
        add_node_table(table, endpoints, catalog)
    if endpoints and catalog.names and endpoints.isdisjoint(catalog.names):
        problem = f": no edge refers to these nodes, as no id or name column contains {min(endpoints)!r}"
        raise InputError(f"{tables[0].name}{problem}. Name the column that the edges refer to `id`")
    if catalog.names and (missing := endpoints.difference(catalog.names, [""])):
        logger.warning("%s: edges refer to ids that no node has, such as %r", tables[0].name, min(missing))
