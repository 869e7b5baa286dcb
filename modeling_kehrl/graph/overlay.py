"""Applies edits as an overlay on a compiled store, which is not modified."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .adjacency import Adjacency, sort_edges
from .names import NameIndex, capitalize_name, is_capitalizable
from .redaction import REMOVED_NAME
from .store import Store
from .text import truncate_name


class Edits(NamedTuple):
    """The differences from a store. New entities and relations are numbered after the stored ones."""

    triples: Sequence[tuple[int, int, int, bool]] = ()  # sorted: head, relation, tail, and whether it is present
    entities: Sequence[tuple[str, float, int]] = ()  # the id, which is also the name, its priority and filter result
    relations: Sequence[str] = ()  # ids
    # Indices whose last triple was removed. They keep their index, and lose their id and names.
    removed_entities: Sequence[int] = ()
    removed_relations: Sequence[int] = ()


class EditedAdjacency(Adjacency):
    """Rebuilds the adjacency lists of the edited triples' endpoints. The other lists are renumbered on access."""

    def __init__(self, store: Store, edits: Edits, entity_count: int) -> None:
        super().__init__(store)
        segments, removed, added, start, stored = [], list[int](), list[int](), 0, self.triples
        for *row, is_present in edits.triples:
            index = bisect_left(stored, row, key=np.ndarray.tolist)
            if is_present != (stored[index : index + 1].tolist() == [row]):
                segments += [stored[start:index], np.array([row] * is_present, np.int32).reshape(-1, 3)]
                (added if is_present else removed).append(index)
                start = index + (not is_present)
        self.triples = np.concatenate([*segments, stored[start:]])
        self.triples.flags.writeable = False
        self._removed, self._added = np.array(removed, np.int64), np.array(added, np.int64)

        endpoints = {entity for head, _, tail, _ in edits.triples for entity in (head, tail)}
        old_lists = [Adjacency.get_edges(self, e, len(stored)) for e in endpoints if e + 1 < len(self._offsets)]
        old_edges = np.concatenate([np.zeros(0, np.int32), *old_lists])
        new_edges = self._added - self._removed.searchsorted(self._added) + np.arange(len(added))
        affected = np.union1d(self._renumber_edges(old_edges[~np.isin(old_edges, removed)]), new_edges).astype(np.int32)
        offsets, edges = sort_edges(self.triples[affected], entity_count)
        self._rebuilt_lists = {entity: affected[edges[offsets[entity] : offsets[entity + 1]]] for entity in endpoints}

    def _renumber_edges(self, edges: np.ndarray) -> np.ndarray:
        return (edges - self._removed.searchsorted(edges) + self._added.searchsorted(edges, "right")).astype(np.int32)

    def get_edges(self, entity: int, limit: int) -> np.ndarray:
        edges = self._rebuilt_lists.get(entity)
        return self._renumber_edges(super().get_edges(entity, limit)) if edges is None else edges[:limit]


class _OverlayArray(dict[int, Any]):
    """Holds the values of new keys, and reads all others from a base array."""

    def __init__(self, base: Any) -> None:
        self._base = base

    def __missing__(self, key: int) -> Any:
        return self._base[key]


class EditedNameIndex(NameIndex):
    """A new entity's name gets a negative key, and keeps its stored senses. Removed entities are filtered out."""

    def __init__(self, store: Store, edits: Edits) -> None:
        super().__init__(store)
        self._removed, self._stored_count = frozenset(edits.removed_entities), len(self._name_offsets) - 1
        self._new_labels = [truncate_name(name) for name, _, _ in edits.entities]
        exact, capitalized = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for entity, label in enumerate(self._new_labels, self._stored_count):
            if entity not in self._removed:
                exact[label].append(entity)
                if is_capitalizable(label):
                    capitalized[capitalize_name(label)].append(entity)
        new_keys = {name: ~index for index, name in enumerate(exact | capitalized)}
        self.added_names, self._new_senses = [*new_keys], dict[int, tuple[int, ...]]()
        self.scores, self.filter_results = _OverlayArray(self.scores), _OverlayArray(self.filter_results)
        self._exact_counts = _OverlayArray(self._exact_counts)
        for name, key in new_keys.items():
            old_key, count = self._trie.get(name), len(self.find_exact_senses(name))
            stored = () if old_key is None else self.get_senses(old_key)
            senses = self._new_senses[key] = (*stored[:count], *exact[name], *stored[count:], *capitalized[name])
            self._exact_counts[key] = count + len(exact[name])
            if senses[0] < self._stored_count:
                self.scores[key], self.filter_results[key] = self.scores[old_key], self.filter_results[old_key]
            else:
                _, self.scores[key], self.filter_results[key] = edits.entities[senses[0] - self._stored_count]
        self.find_key = lambda name: new_keys.get(name) or self._trie.get(name)

    def _omit_removed(self, senses: tuple[int, ...]) -> tuple[int, ...]:
        return senses if self._removed.isdisjoint(senses) else tuple(s for s in senses if s not in self._removed)

    def _get_exact_senses(self, key: int) -> tuple[int, ...]:
        senses = self._new_senses[key] if key < 0 else super().get_senses(key)
        return self._omit_removed(senses[: self._exact_counts[key]])

    def get_senses(self, key: int) -> tuple[int, ...]:
        return self._new_senses[key] if key < 0 else self._omit_removed(super().get_senses(key))

    def get_label(self, entity: int) -> str:
        if entity in self._removed:
            return REMOVED_NAME
        new_index = entity - self._stored_count
        return super().get_label(entity) if new_index < 0 else self._new_labels[new_index]

    def get_names(self, entity: int) -> list[str]:
        is_stored = entity < self._stored_count and entity not in self._removed
        return super().get_names(entity) if is_stored else [self.get_label(entity)]
