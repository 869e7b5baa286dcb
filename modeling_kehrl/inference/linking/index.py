"""Memory-mapped nearest-neighbor indexes of names, by meaning and by spelling.

An index holds strings, not entities, so it stays valid when the graph changes: names that the graph has lost resolve
to no entity, and names that it has gained go into a small second index.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
from tqdm.auto import tqdm
from usearch.index import Index

from ...graph import KnowledgeGraph
from ...graph.cache import open_derived_store
from ...graph.store import Arrays, Store, build_trie
from .spelling import SKETCH_WIDTH, SpellingModel, compute_idf

INDEX_REVISION = 1  # a stored index of another revision is rebuilt
_CHUNK_SIZE = 4096  # names
_BUILD_EXPANSION, _SEARCH_EXPANSION = 48, 64  # the HNSW parameters `efConstruction` and `ef`


class NameEncoder(Protocol):
    width: int

    @property
    def fingerprint(self) -> str: ...

    def encode_names(self, names: Sequence[str]) -> np.ndarray: ...


class EmptyEncoder:
    """Stands in for the encoder in an index that is searched by spelling only."""

    width, fingerprint = 0, ""

    def encode_names(self, names: Sequence[str]) -> np.ndarray:
        return np.zeros((len(names), 0), np.float32)


def _quantize_vectors(vectors: np.ndarray) -> np.ndarray:
    scales = 127 / np.abs(vectors).max(1, keepdims=True, initial=1e-9)
    return (vectors * scales).round().astype(np.int8)


class IndexPart:
    """One stored index."""

    def __init__(self, store: Store) -> None:
        self.store, self.trie = store, store.get_trie("names")
        self.vectors = store.get_array("vectors").reshape(len(self.trie), store.header["width"])
        keys = [key for key in ("meaning", "spelling") if key in store.header["arrays"]]
        self._buffers = {key: store.get_array(key).data for key in keys}  # the views hold no reference to them
        self._graphs: dict[str, Any] = {key: Index.restore(data, view=True) for key, data in self._buffers.items()}
        for graph in self._graphs.values():
            graph.expansion_search = _SEARCH_EXPANSION

    def search_names(self, key: str, vector: np.ndarray, count: int) -> list[str]:
        if key not in self._graphs:
            return []
        matches = self._graphs[key].search(_quantize_vectors(vector[None])[0], count, threads=1)
        return [*map(self.trie.restore_key, matches.keys.tolist())]


def build_index_arrays(
    names: Sequence[str], embed_names: Callable[[list[str]], np.ndarray], spelling: SpellingModel, width: int
) -> Arrays:
    """Returns the arrays of an `IndexPart`. One thread inserts the vectors, so that the result is reproducible."""
    trie, keys = build_trie(names)
    vectors = np.zeros((len(trie), width), np.int8)
    graphs = {
        key: Index(ndim=dimensions, metric="cos", dtype="i8", expansion_add=_BUILD_EXPANSION)
        for key, dimensions in (("meaning", width), ("spelling", SKETCH_WIDTH))
        if dimensions and names
    }
    order = np.random.default_rng(0).permutation(len(names))  # HNSW has a higher recall in random order
    with tqdm(desc="Indexing names", total=len(names), unit=" names", disable=len(names) <= _CHUNK_SIZE) as progress:
        for start in range(0, len(names), _CHUNK_SIZE):
            indices = order[start : start + _CHUNK_SIZE]
            chunk, chunk_keys = [names[index] for index in indices], keys[indices]
            vectors[chunk_keys] = _quantize_vectors(embed_names(chunk))
            if width:
                graphs["meaning"].add(chunk_keys, vectors[chunk_keys], threads=1)
            graphs["spelling"].add(chunk_keys, _quantize_vectors(spelling.compute_sketches(chunk)), threads=1)
            progress.update(len(chunk))
    arrays = {key: np.frombuffer(graph.save() or b"", np.uint8) for key, graph in graphs.items()}
    return arrays | {"names": np.frombuffer(trie.tobytes(), np.uint8), "vectors": vectors.ravel()}


def _list_names(graph: KnowledgeGraph) -> list[str]:
    names = {name for entity in range(graph.num_entities) for name in graph.entity_names(entity)}
    return sorted(names.union(map(graph.relation_name, range(graph.num_relations))))


class NameSearch:
    """Searches the names of `graph`, and any that `add_names` adds.

    Args:
        encoder: Embeds the names that no index holds yet. The results are cached on disk.
        graph: The graph to link to.
        stored: The index that was saved with the linker, if any.

    Attributes:
        parts: The indexes. The first holds most of the graph's names.
        has_new_names: Whether `graph` may have names that `stored` lacks.
    """

    def __init__(self, encoder: NameEncoder, graph: KnowledgeGraph, stored: Store | None = None) -> None:
        self._encoder, self._key = encoder, (INDEX_REVISION, encoder.fingerprint)
        is_usable = stored is not None and tuple(stored.header["key"]) == self._key
        self.parts = [IndexPart(stored)] if stored and is_usable else []
        self._stored_part = self.parts[0] if self.parts else None
        stored_graph = stored.header["graph"] if stored and is_usable else None
        self.has_new_names = stored_graph not in (None, graph.fingerprint)
        if stored_graph != graph.fingerprint:
            parameters = (*self._key, stored_graph, graph.fingerprint)
            part = IndexPart(open_derived_store(parameters, lambda: self._build_graph_index(graph)))
            self.parts = [part] if "idf" in part.store.header["arrays"] else [*self.parts, part]
        self.spelling = SpellingModel(self.parts[0].store.get_array("idf"))

    def _build_graph_index(self, graph: KnowledgeGraph) -> tuple[dict[str, Any], Arrays]:
        """Indexes the names that the stored index lacks, or all names if a tenth of that index is outdated."""
        names, stored = _list_names(graph), self._stored_part
        missing = [name for name in names if stored is None or name not in stored.trie]
        if stored and len(names) - len(missing) >= 0.9 * len(stored.trie):
            self.spelling = SpellingModel(stored.store.get_array("idf"))
            return self._build_part(missing)
        self.spelling = SpellingModel(compute_idf(names))
        header, arrays = self._build_part(names)
        return header | {"graph": graph.fingerprint}, arrays | {"idf": self.spelling.idf}

    def _build_part(self, names: Sequence[str]) -> tuple[dict[str, Any], Arrays]:
        width = self._encoder.width
        return {"key": self._key, "width": width}, build_index_arrays(names, self.embed_names, self.spelling, width)

    def add_names(self, names: Iterable[str]) -> None:
        if missing := sorted({name for name in names if not any(name in part.trie for part in self.parts)}):
            parameters = (*self._key, self.parts[0].store.header["graph"], missing)
            self.parts.append(IndexPart(open_derived_store(parameters, lambda: self._build_part(missing))))

    def is_new_name(self, name: str) -> bool:
        """Returns whether the graph that the linker was trained on lacked `name`."""
        return self._stored_part is not None and name not in self._stored_part.trie

    def embed_names(self, names: Sequence[str]) -> np.ndarray:
        """Returns `(names, width)` unit vectors. Only the names that are in no index are encoded."""
        vectors, pending = np.zeros((len(names), self._encoder.width), np.float32), [*range(len(names))]
        for part in self.parts:
            keys = {index: key for index in pending if (key := part.trie.get(names[index])) is not None}
            vectors[[*keys]] = part.vectors[[*keys.values()]]
            if not (pending := [index for index in pending if index not in keys]):
                break
        else:
            vectors[pending] = self._encoder.encode_names([names[index] for index in pending])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)

    def search_by_meaning(self, vector: np.ndarray, count: int) -> list[str]:
        return [name for part in self.parts for name in part.search_names("meaning", vector, count)]

    def search_by_spelling(self, text: str, count: int) -> list[str]:
        (sketch,) = self.spelling.compute_sketches([text])
        return [name for part in self.parts for name in part.search_names("spelling", sketch, count)]
