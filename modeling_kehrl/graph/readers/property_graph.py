"""Files that hold both nodes and edges with attributes. They are read as a node table and an edge list."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, iterparse

from ...utils.files import Records, enumerate_records, open_file
from . import edge_list, triple_list
from .base import Catalog, Triples
from .nodes import join_nodes
from .table import GraphFile, Table


def read_property_graph(file: GraphFile, nodes: list[Any], edges: Table, catalog: Catalog) -> Triples:
    """`nodes` is read after the last edge, so it may be filled while `edges` is consumed."""
    edge_file = GraphFile.from_table(edges, file.options, has_node_table=True)
    reader = edge_list if edge_list.recognize_file(edge_file) else triple_list
    node_tables = (Table.from_records(file.path, enumerate_records(file.path, records)) for records in [nodes])
    return join_nodes(reader.read_triples(edge_file, catalog), node_tables, catalog)


def locate_edges(path: Path, edges: Iterator[Any]) -> Records:
    return ((f"{path}, edge {number}", edge) for number, edge in enumerate(edges, 1))


def get_local_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def iterate_elements(path: Path, names: tuple[str, ...]) -> Iterator[tuple[str, Element]]:
    """Streams the XML elements with these local `names`. The parser loads no DTD or external entity."""
    ancestors = []
    with open_file(path, text=False) as stream:
        for event, element in iterparse(stream, ("start", "end")):
            if event == "start":
                ancestors.append(element)
                continue
            ancestors.pop()
            if (name := get_local_name(element)) in names and ancestors:
                yield name, element
                ancestors[-1].remove(element)
