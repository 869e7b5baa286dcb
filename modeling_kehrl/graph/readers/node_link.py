"""JSON objects with a list of nodes and a list of edges, as NetworkX, D3 and Cytoscape write them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ...utils.errors import InputError
from ...utils.files import JSON_TYPES
from .base import Catalog, Triples
from .property_graph import locate_edges, read_property_graph
from .table import GraphFile, Table

_LIST_NAMES = ("nodes", "entities"), ("edges", "links", "relationships", "relations")


def _find_lists(document: Any) -> list[list[Any]] | None:
    """Returns the nodes and the edges, if `document` has both."""
    document = document.get("elements", document) if isinstance(document, dict) else None
    if not isinstance(document, dict):
        return None
    lists = [[document[name] for name in names if isinstance(document.get(name), list)] for names in _LIST_NAMES]
    return [matches[0] for matches in lists] if all(lists) else None


def recognize_file(file: GraphFile) -> bool:
    return file.type in JSON_TYPES and any(_find_lists(document) for _, document in file.records[0])


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    nodes: list[Any] = []

    def read_edges() -> Iterator[Any]:
        for location, document in chain(*file.records):
            if not (lists := _find_lists(document)):
                raise InputError(f"{location}: expected an object with lists of `nodes` and `edges`")
            for index, node in enumerate(lists[0]):  # D3's edges may refer to a node by its index
                nodes.append({"index": index} | node if isinstance(node, dict) else {"id": node})
            yield from lists[1]

    return read_property_graph(
        file, nodes, Table.from_records(file.path, locate_edges(file.path, read_edges())), catalog
    )
