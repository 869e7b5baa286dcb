"""Finds the files of a graph: its edge lists, and the files that describe its entities and relations."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...utils.errors import InputError
from ...utils.files import get_uncompressed_name, open_file
from ..store import STORE_NAME
from . import openke
from .base import ReadOptions
from .name_files import has_names, open_name_table
from .nodes import detect_node_columns
from .table import GraphFile

_SPLITS = ("train", "dev", "valid", "test")
# File stems. The first layout whose first file exists is read, with all of its splits.
_SPLIT_LAYOUTS = (
    ("triples",),
    ("wikidata5m_all_triplet",),
    *(tuple(f"wikidata5m_{setting}_{split}" for split in _SPLITS) for setting in ("transductive", "inductive")),
    openke.SPLIT_STEMS,
    _SPLITS,
)
_GRAPH_STEMS = ("graph", "kg", "kb", "assertions")  # of a file that holds a whole graph
_ENTITY_STEMS = ("entities", "wikidata5m_entity", "entity2text", "entity2label", "entity2name")
_RELATION_STEMS = ("relations", "wikidata5m_relation", "relation2text", "relation2label", "relation2name")
_DESCRIPTION_STEMS = ("descriptions", "wikidata5m_text", "entity2textlong")
_DEFINITION_STEMS, _TYPE_STEMS = ("entity2definition", "entity2description"), ("entity2type",)
_SUFFIXES = (".tsv", ".txt", ".csv", ".spo", ".jsonl", ".parquet", ".xlsx", ".json")
_EDGE_WORD = re.compile(r"(?<![a-z])(edge(s|_?list)?|relationships?|relations|rels|links)(?![a-z])")
_NODE_WORD = re.compile(r"(?<![a-z])(node(s|_?list)?|entit(y|ies)|vertices)(?![a-z2])")
_HEADER_WORD = re.compile(r"[-_.]headers?$")


class Source(NamedTuple):
    """The files of one graph."""

    triples: tuple[Path, ...]
    nodes: tuple[Path, ...] = ()  # tables that the edges must refer to
    entities: Path | None = None
    relations: Path | None = None
    descriptions: Path | None = None  # read as triples
    definitions: Path | None = None  # read as an attribute
    types: Path | None = None
    headers: tuple[tuple[Path, Path], ...] = ()  # Neo4j's data files, each with the file that holds its header

    @property
    def files(self) -> list[Path | None]:
        indices = openke.find_index_files(self.triples[0]) if _get_stem(self.triples[0]) in openke.SPLIT_STEMS else []
        return [*self.triples, None, *self.nodes, *self[2:-1], *(header for _, header in self.headers), *indices]


def _get_stem(path: Path) -> str:
    return get_uncompressed_name(path).stem


def _list_tables(directory: Path) -> dict[str, Path]:
    paths = (path for path in sorted(directory.iterdir(), reverse=True) if path.is_file() and path.name[0] != ".")
    return {name.name: path for path in paths if (name := get_uncompressed_name(path)).suffix in _SUFFIXES}


def _find_files(tables: dict[str, Path], stems: Iterable[str]) -> list[Path]:
    return [tables[stem + suffix] for stem in stems for suffix in _SUFFIXES if stem + suffix in tables]


def find_split_source(directory: Path) -> Source | None:
    """Finds triples or splits with their name files. These take precedence over a compiled graph in `directory`."""
    tables = _list_tables(directory) if directory.is_dir() else {}

    def find_name_file(stems: Iterable[str]) -> Path | None:
        return next((path for path in _find_files(tables, stems) if has_names(open_name_table(path))), None)

    for stems in _SPLIT_LAYOUTS:
        splits = [[path for path in _find_files(tables, [stem]) if path.suffix != ".json"][:1] for stem in stems]
        if splits[0]:
            name_stems = _ENTITY_STEMS, _RELATION_STEMS, _DESCRIPTION_STEMS, _DEFINITION_STEMS, _TYPE_STEMS
            entities, relations, descriptions, definitions, types = map(find_name_file, name_stems)
            nodes = () if entities else _select_node_files(splits[0][0], _find_files(tables, ["nodes"]))
            return Source(
                tuple(path for paths in splits for path in paths),
                nodes,
                entities,
                relations,
                descriptions,
                definitions,
                types,
            )
    return None


def _read_first_line(path: Path) -> str:
    with suppress(InputError), open_file(path) as file:  # a binary file has none
        return file.readline(1 << 16).upper()
    return ""


def _find_edge_source(directory: Path) -> Source | None:
    """Finds node and edge files by their names, or by Neo4j's headers, which may be in separate files."""
    tables = _list_tables(directory)
    if graph_files := _find_files(tables, _GRAPH_STEMS):
        name_files = (_find_files(tables, stems) for stems in (_ENTITY_STEMS, _RELATION_STEMS))
        entities, relations = (next(iter(paths), None) for paths in name_files)
        if not any(map(_EDGE_WORD.search, tables)) or _get_stem(graph_files[0]) == "kg" or relations:
            node_files = _select_node_files(graph_files[0], _find_files(tables, ["nodes"]))
            return Source((graph_files[0],), node_files, entities, relations)
    paths = sorted(tables.values())
    header_files = {
        _HEADER_WORD.sub("", _get_stem(path)): path for path in paths if _HEADER_WORD.search(_get_stem(path))
    }
    edges, nodes, headers = [], [], {}
    for path in (path for path in paths if path not in header_files.values()):
        if header := header_files.get(re.sub(r"[-_.]?(part)?[-_.]?\d*$", "", _get_stem(path))):
            headers[path] = header
        first_line = _read_first_line(header or path)
        if ":START_ID" in first_line or (_EDGE_WORD.search(_get_stem(path)) and ":ID" not in first_line):
            edges.append(path)
        elif re.search(r":ID\b", first_line) or _NODE_WORD.search(_get_stem(path)):
            nodes.append(path)
    relations = next(iter(_find_files(tables, ["relations"])), None) if len(edges) > 1 else None
    relations = relations if relations and open_name_table(relations).width < 3 else None
    return (
        Source(tuple(p for p in edges if p != relations), tuple(nodes), None, relations, headers=(*headers.items(),))
        if edges
        else None
    )


def _select_node_files(edge_path: Path, candidates: Iterable[Path]) -> tuple[Path, ...]:
    """Returns the first node table of `candidates`, if it has names and the edge list does not contain them."""
    for path in candidates:
        nodes, edges = (GraphFile(file, ReadOptions()).table for file in (path, edge_path))
        columns, cells = detect_node_columns(nodes.header), {cell.strip() for row in edges.body for cell in row}
        is_needed = columns.id and columns.name and cells.isdisjoint(nodes.get_values(columns.name[0]))
        return (path,) if is_needed else ()
    return ()


def _find_node_files(edge_path: Path) -> tuple[Path, ...]:
    """Returns the node table that names the ids of a single edge list: `x_nodes.csv` for `x_edges.csv`."""
    pattern = _EDGE_WORD.sub("*", stem := _get_stem(edge_path))
    is_edge_list = pattern != stem and get_uncompressed_name(edge_path).suffix in _SUFFIXES
    tables = _list_tables(edge_path.parent).values() if is_edge_list else ()
    return _select_node_files(edge_path, (path for path in tables if _NODE_WORD.sub("*", _get_stem(path)) == pattern))


def find_source(path: Path) -> Source | None:
    """Returns the source files at `path`, or None for a compiled graph or a directory without a graph."""
    if not path.is_dir():
        return None if path.suffix == ".kehrl" else Source((path,), _find_node_files(path))
    if (source := find_split_source(path)) or (path / STORE_NAME).is_file():
        return source
    # GraphRAG writes below the root of its project.
    directories = (directory for name in ("", "output", "artifacts") if (directory := path / name).is_dir())
    return next(filter(None, map(_find_edge_source, directories)), None)
