"""GraphML, as NetworkX, igraph, Gephi, yEd, Neo4j and TinkerPop write it."""

from collections.abc import Iterator

from .base import Catalog, Triples
from .property_graph import get_local_name, iterate_elements, locate_edges, read_property_graph
from .table import GraphFile, Table


def recognize_file(file: GraphFile) -> bool:
    return file.type == ".graphml" or (file.type == ".xml" and "<graphml" in file.prefix)


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    names: dict[str, str] = {}  # of each key
    defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
    nodes = []

    def read_edges() -> Iterator[dict[str, str]]:
        for tag, element in iterate_elements(file.path, ("key", "node", "edge")):
            if tag == "key":
                names[element.get("id", "")] = name = element.get("attr.name") or element.get("id", "")
                for scope, values in defaults.items():
                    if element.get("for", "all") in ("all", scope) and element.get("attr.name"):
                        values[name] = element.findtext("{*}default", "")
                continue
            fields: dict[str, str] = {}
            for data in element.iterfind("{*}data"):
                if len(data):  # yEd's graphics
                    labels = (child.text or "" for child in data.iter() if get_local_name(child).endswith("Label"))
                    fields["label"] = next(filter(str.strip, labels), fields.get("label", ""))
                else:
                    fields[names.get(data.get("key", ""), data.get("key", ""))] = data.text or ""
            record = defaults[tag] | fields | element.attrib
            if tag == "node":
                nodes.append(record)
            else:
                yield record

    table = Table.from_records(file.path, locate_edges(file.path, read_edges()), ["source", "target"])
    return read_property_graph(file, nodes, table, catalog)
