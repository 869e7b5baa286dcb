"""Neo4j's APOC exports, in CSV or JSON Lines, which list nodes and relationships in one table."""

from ..text import format_relation
from .base import Catalog, Triples
from .nodes import add_nodes
from .table import GraphFile

_EDGE_COLUMNS = ("_start", "_type", "_end"), ("start.id", "label", "end.id")  # in CSV, and in JSON


def recognize_file(file: GraphFile) -> bool:
    if not file.is_table or file.options.columns:
        return False
    header = [name.strip().lower() for name in file.table.header]
    is_json = file.table.has_field_names and {"type", "id", "labels"} <= {*header}
    return {"_id", *_EDGE_COLUMNS[0]} <= {*header} or (
        is_json and file.table.get_values(header.index("type"))[:1] == ["node"]
    )


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    nodes, relations, columns = [], set[str](), list[int]()
    for row in file.table.read_rows():
        if not columns:  # in JSON, these fields first appear with the first relationship
            header = [name.strip().lower() for name in file.table.header]
            columns = next(([*map(header.index, names)] for names in _EDGE_COLUMNS if {*names} <= {*header}), [])
        if columns and max(columns) < len(row) and row[columns[0]]:
            relations.add(row[columns[1]])
            yield [row[column] for column in columns]
        else:
            nodes.append(row)
    # Neo4j's labels are the node's type, and its id is the key, whatever properties of those names say.
    ignored = {"_start", "_end", "_type", "id"} if "_id" in header else {"type"}
    add_nodes(["" if name in ignored else name for name in header], nodes, (), catalog)
    for relation in relations:
        catalog.add_relation(relation, format_relation(relation).lower())
