"""Compiles rows of text into the store's arrays. Ids and triples are sorted, so the row order has no effect."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

import numpy as np

from ..utils.errors import InputError
from ..utils.garbage_collection import disable_gc
from .adjacency import build_triple_arrays
from .attributes import build_attribute_arrays
from .filtering import filter_triples
from .names import build_name_arrays
from .readers.base import Catalog, ReadOptions, Triples
from .store import Arrays, argsort_rows, build_id_arrays
from .text import MAX_NAME_LENGTH, format_relation, normalize_name, truncate_name

CompiledGraph = tuple[dict[str, Any], Arrays]  # the store's header and arrays

MAX_HEAD_LENGTH = 1_000  # characters in a head or a relation
_CHUNK_ROWS = 4096
_MIN_BATCH_FIELDS = 1 << 20


class _Vocabulary(dict[str, int]):
    """Assigns each key an index on first lookup."""

    def __init__(self) -> None:
        self.keys_by_index: list[str] = []

    def __missing__(self, raw_key: str) -> int:
        index = self.setdefault(key := normalize_name(raw_key), len(self.keys_by_index))
        if index == len(self.keys_by_index):
            self.keys_by_index.append(key)
        return index

    def list_keys(self, further_keys: Iterable[str]) -> list[str]:
        """Returns the keys by index, followed by any of the normalized `further_keys` that are new."""
        return self.keys_by_index + [key for key in further_keys if key not in self]


def _encode_triples(triples: Triples) -> tuple[list[str], np.ndarray]:
    """Returns the distinct fields, and the rows as indices into them.

    Rows are encoded in batches, so that memory holds each distinct string once, however often it occurs.
    """
    import pyarrow as pa  # slow to import

    dictionary, indices = pa.array([], pa.large_string()), [np.zeros(0, np.int32)]
    while True:
        batch, size = [dictionary], 0
        while size < max(_MIN_BATCH_FIELDS, 2 * len(dictionary)) and (fields := _read_chunk(triples)):
            batch.append(pa.array(fields, pa.large_string()))
            size += len(fields)
        if not size:
            break
        # Values are numbered in order of appearance, so the earlier ones keep their indices.
        encoded = pa.chunked_array(batch).dictionary_encode()
        indices.append(np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks])[len(dictionary) :].copy())
        dictionary = encoded.chunks[-1].dictionary
        del encoded, batch
        pa.default_memory_pool().release_unused()
    fields = dictionary.to_pylist()
    del dictionary, batch
    pa.default_memory_pool().release_unused()
    return fields, np.concatenate(indices).reshape(-1, 3)


def _read_chunk(triples: Triples) -> list[str]:
    fields = [*chain.from_iterable(islice(triples, _CHUNK_ROWS))]
    if len(field := max(fields[0::3] + fields[1::3], key=len, default="")) > MAX_HEAD_LENGTH:
        raise InputError(f"a head or a relation may have at most {MAX_HEAD_LENGTH:,} characters: {field[:40]!r}…")
    return fields


def _index_rows(fields: list[str], rows: np.ndarray, *vocabularies: _Vocabulary) -> tuple[np.ndarray, int]:
    """Returns the complete rows as indices into the entity and relation `vocabularies`, and the number of others."""
    is_filled = np.fromiter(map(bool, map(str.strip, fields)), bool, len(fields))
    complete = rows[is_filled[rows].all(1)]
    for columns, vocabulary in zip((complete[:, ::2], complete[:, 1]), vocabularies, strict=True):
        indices = np.zeros(len(fields), np.int32)
        indices[columns] = 1
        used = np.flatnonzero(indices)  # so that Python looks up each distinct field once
        indices[used] = np.fromiter(map(vocabulary.__getitem__, map(fields.__getitem__, used.data)), np.int32)
        columns[...] = indices[columns]
    return complete, len(rows) - len(complete)


def _sort_triples(
    rows: np.ndarray, entity_positions: np.ndarray, relation_positions: np.ndarray, entity_count: int
) -> Arrays:
    """Renumbers, sorts and deduplicates `rows`, and builds their adjacency lists."""
    for column, positions in enumerate((entity_positions, relation_positions, entity_positions)):
        rows[:, column] = positions[rows[:, column]]
    rows, is_first = rows[argsort_rows(*rows.T)], np.ones(len(rows), bool)
    is_first[1:] = (rows[1:] != rows[:-1]).any(axis=1)
    rows = rows[is_first]
    return build_triple_arrays(rows, entity_count)


def _sort_keys(keys: list[str], kept_mask: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the kept keys in order, and the sorted position of each index."""
    order = sorted(np.flatnonzero(kept_mask).tolist(), key=keys.__getitem__)
    positions = np.zeros(len(keys), np.int32)
    positions[order] = np.arange(len(order))
    return [keys[index] for index in order], positions


def _assign_ids(keys: list[str], source_ids: dict[str, str]) -> list[str]:
    """Returns each entity's id in the source. Entities whose ids would collide keep their keys."""
    counts = Counter(source_ids.values())
    counts.update(key for key in keys if key in counts and source_ids.get(key) != key)
    return [source_ids[key] if counts[source_ids.get(key, "")] == 1 else key for key in keys] if counts else keys


def _hash_columns(triples: np.ndarray, columns: Iterable[Iterable[str]]) -> str:
    digest = hashlib.sha256(triples.astype("<i4", copy=False).data)
    for column in columns:
        digest.update("\n".join(column).encode() + b"\n\n")
    return digest.hexdigest()[:32]


@disable_gc()
def compile_graph(triples: Triples, catalog: Catalog, options: ReadOptions) -> CompiledGraph:
    """Consumes `triples`, and then `catalog`. NumPy sorts the triples in a second thread while Python indexes names."""
    entities, relations = _Vocabulary(), _Vocabulary()
    rows, incomplete_count = _index_rows(*_encode_triples(triples), entities, relations)
    keys, relation_ids = entities.list_keys(catalog.names), relations.list_keys(catalog.relation_labels)
    del entities
    rows, entity_mask, relation_mask = filter_triples(rows, keys, relation_ids, catalog, options)
    keys, entity_positions = _sort_keys(keys, entity_mask)
    relation_ids, relation_positions = _sort_keys(relation_ids, relation_mask)
    with ThreadPoolExecutor(1) as executor:
        sorting = executor.submit(_sort_triples, rows, entity_positions, relation_positions, len(keys))
        names = [catalog.names.get(key) or (key,) for key in keys]
        catalog.names.clear()
        overlong = [entity for entity, aliases in enumerate(names) if max(map(len, aliases)) > MAX_NAME_LENGTH]
        for entity in overlong:  # ids are never truncated
            names[entity] = tuple(dict.fromkeys(map(truncate_name, names[entity])))
        labels = [format_relation(catalog.relation_labels.get(key) or key) for key in relation_ids]
        arrays = build_id_arrays(ids := _assign_ids(keys, catalog.ids))
        details: list[Sequence[str]] = [ids]
        for attribute, values in catalog.attributes.items():
            details.append([values.get(key, "") for key in keys] if values else ())
            arrays |= build_attribute_arrays(attribute, details[-1]) if values else {}
        arrays |= build_name_arrays(names, lambda: np.diff(sorting.result()["edge_offsets"]), labels)
    arrays = sorting.result() | arrays
    header = {
        "relations": labels,
        "relation_ids": relation_ids,
        "incomplete_rows": incomplete_count,
        "repeated_rows": len(rows) - len(arrays["triples"]) // 3,
        "false_rows": catalog.false_row_count,
        "shortened_values": len(overlong),
        "fingerprint": _hash_columns(arrays["triples"], (keys, map("\t".join, names), relation_ids, labels)),
        "attribute_fingerprint": _hash_columns(np.zeros(0), details),
    }
    return header, arrays
