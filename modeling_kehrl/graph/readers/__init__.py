"""Reads graph sources. Each format is a module with two functions, and is listed in `READERS`:

- `recognize_file(file)` returns whether a `GraphFile` is in the format;
- `read_triples(file, catalog)` yields its triples, and adds its names and attributes to the `Catalog`.
"""

from itertools import chain
from pathlib import Path
from typing import Any

from ...utils.errors import InputError
from ...utils.files import enumerate_records, read_rows
from ..text import MAX_NAME_LENGTH, normalize_name, strip_markup
from . import (
    apoc,
    conceptnet,
    edge_list,
    entity_table,
    gexf,
    graphml,
    node_link,
    obo,
    openke,
    ownthink,
    rdf,
    triple_list,
)
from .base import DESCRIPTION, TYPE, Catalog, ReadOptions, Triples
from .directory import Source
from .name_files import add_entity_names, open_name_table, read_name_rows
from .nodes import join_nodes, sample_endpoints
from .table import MAX_LINE_LENGTH, RECORD_TYPES, TEXT_TYPES, GraphFile, Table

# The first reader that recognizes a file reads it. `triple_list` accepts any table, and refuses an ambiguous one.
READERS = (rdf, obo, graphml, gexf, node_link, openke, conceptnet, ownthink, apoc, edge_list, entity_table, triple_list)
GRAPH_TYPES = (*TEXT_TYPES, *RECORD_TYPES, *rdf.RDF_TYPES, ".obo", ".graphml", ".gexf")


def _read_file(file: GraphFile, catalog: Catalog) -> Triples:
    for reader in READERS:
        if reader.recognize_file(file):
            return reader.read_triples(file, catalog)
    raise InputError(f"{file.path} is in no known format: a graph file must end in {', '.join(GRAPH_TYPES)} or .kehrl")


def read_triples(path: Path) -> Triples:
    """Yields the head, relation and tail of each row of one file, as names. Fields may be empty."""
    triples = list(_read_file(GraphFile(path, ReadOptions()), catalog := Catalog()))
    for head, relation, tail in triples:
        head, tail = ([*catalog.names.get(normalize_name(key), ()), key][0] for key in (head, tail))
        yield head, relation, tail


def read_frame(frame: Any, options: ReadOptions, catalog: Catalog) -> Triples:
    """Reads a pandas DataFrame or a `datasets.Dataset`."""
    records = frame
    if hasattr(frame, "itertuples"):
        rows = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
        records = (dict(zip(frame.columns, row, strict=True)) for row in rows)
    table = Table.from_records("the table", enumerate_records("the table", records))
    return _read_file(GraphFile.from_table(table, options), catalog)


def read_source(source: Source, options: ReadOptions, catalog: Catalog) -> Triples:
    """Reads all files of a graph."""

    def open_graph_file(path: Path, options: ReadOptions) -> GraphFile:
        file = GraphFile(path, options, has_node_table=bool(source.nodes or source.entities))
        if header := dict(source.headers).get(path):
            file.table = Table(path, chain.from_iterable(read_rows(p, (), MAX_LINE_LENGTH) for p in (header, path)))
        return file

    triples: Triples = chain.from_iterable(_read_file(open_graph_file(p, options), catalog) for p in source.triples)
    if source.nodes:
        triples = join_nodes(triples, (open_graph_file(path, ReadOptions()).table for path in source.nodes), catalog)
    triples, endpoints = sample_endpoints(triples)
    yield from triples
    if source.entities:
        add_entity_names(open_name_table(source.entities), endpoints, catalog)
    for row in read_name_rows(open_name_table(source.relations)) if source.relations else ():
        catalog.add_relation(*row)
    for path, attribute in ((source.definitions, DESCRIPTION), (source.types, TYPE)):
        for key, text, *_ in read_name_rows(open_name_table(path)) if path else ():
            catalog.add_attribute(key, attribute, text)
    for key, *texts in read_name_rows(open_name_table(source.descriptions)) if source.descriptions else ():
        yield key, DESCRIPTION, normalize_name(strip_markup(" ".join(texts)))[: MAX_NAME_LENGTH + 1]
