"""GEXF, Gephi's native format."""

from collections.abc import Iterator

from .base import Catalog, Triples
from .property_graph import iterate_elements, locate_edges, read_property_graph
from .table import GraphFile, Table


def recognize_file(file: GraphFile) -> bool:
    return file.type == ".gexf" or (file.type == ".xml" and "<gexf" in file.prefix)


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    titles: dict[tuple[str, str], str] = {}  # by element type and attribute id
    nodes = []

    def read_edges() -> Iterator[dict[str, str]]:
        for tag, element in iterate_elements(file.path, ("attributes", "node", "edge")):
            if tag == "attributes":
                titles.update({(element.get("class", ""), a.get("id", "")): a.get("title", "") for a in element})
                continue
            record = {name: value for name, value in element.items() if name not in ("start", "end")}  # these are times
            for value in element.iterfind("{*}attvalues/{*}attvalue"):
                record[titles.get((tag, key := value.get("for", "")), key)] = value.get("value", "")
            record |= {name: value for name, value in element.items() if name in ("id", "source", "target")}
            if tag == "node":
                nodes.append(record)
            else:
                yield record

    table = Table.from_records(file.path, locate_edges(file.path, read_edges()), ["source", "target"])
    return read_property_graph(file, nodes, table, catalog)
