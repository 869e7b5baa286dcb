"""The name index: each entity's names, and each name's senses (candidate entities), priority and filter result."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..utils.errors import InputError
from .name_filter import ALIAS, CAPITALIZED, LABEL, NameFilter
from .store import Arrays, Store, argsort_rows, build_trie, compute_offsets
from .text import encode_code_points

MAX_SENSES = 100_000  # of one name


def build_name_arrays(
    entity_names: Sequence[Sequence[str]], get_degrees: Callable[[], np.ndarray], relations: Sequence[str]
) -> Arrays:
    """Returns the arrays that `NameIndex` reads. `get_degrees` blocks on another thread, so it is called late."""
    names = list(chain.from_iterable(entity_names))
    exact_count = len(names)
    entities = np.repeat(np.arange(len(entity_names), dtype=np.int32), [*map(len, entity_names)])
    name_offsets = compute_offsets(entities, len(entity_names))
    name_types = np.full(exact_count, ALIAS, np.int8)
    name_types[name_offsets[:-1]] = LABEL

    # A lower-case name is also indexed in its sentence-initial form, so that the linker needs one search a word.
    origins = np.concatenate((np.arange(exact_count), np.fromiter(_find_capitalizable(entity_names), np.int64)))
    names += [capitalize_name(names[origin]) for origin in origins[exact_count:].tolist()]
    entities = entities[origins]
    name_types = np.concatenate((name_types, np.full(len(origins) - exact_count, CAPITALIZED, np.int8)))

    trie, keys = build_trie(names)
    degrees = get_degrees()
    order = argsort_rows(keys, name_types, degrees.max(initial=0) - degrees[entities])
    sense_offsets = compute_offsets(keys, len(trie))
    if (excess := np.flatnonzero(np.diff(sense_offsets) > MAX_SENSES)).size:
        raise InputError(f"a name may have at most {MAX_SENSES:,} senses, and {trie.restore_key(excess[0])!r} has more")
    best = origins[order[sense_offsets[:-1]]]  # a capitalized form is evaluated as its lower-case origin
    evaluate_name = NameFilter([label for label, *_ in entity_names], relations, trie).evaluate_name
    results = map(evaluate_name, map(names.__getitem__, best.data), name_types[best].data, degrees[entities[best]].data)
    interleaved = np.fromiter(chain.from_iterable(results), np.float32, 2 * len(trie))
    return {
        "names": np.frombuffer(trie.tobytes(), np.uint8),
        "name_offsets": name_offsets,
        "name_keys": keys[:exact_count],
        "sense_offsets": sense_offsets,
        "senses": entities[order],
        "exact_senses": np.bincount(keys[:exact_count], minlength=len(trie)).astype(np.int32),
        "scores": interleaved[0::2].copy(),
        "openings": build_prefix_table(names),
        "verdicts": interleaved[1::2].astype(np.uint8),
    }


def hash_bigrams(text: str, table_size: int) -> np.ndarray:
    codes = encode_code_points(text).astype(np.int64)
    return (codes[:-1] * 40_503 + codes[1:]) % table_size


def build_prefix_table(names: Sequence[str]) -> np.ndarray:
    """Returns a hash table that is true for each name's first two characters. It is stored as `openings`.

    The array is part of format 1. The linker uses the tables of `variants` instead.
    """
    table = np.zeros(min(16 * len(names), 2**22) + 1, bool)
    table[hash_bigrams("".join(name[:2] for name in names if name[1:]), len(table))[::2]] = True
    return table


def is_capitalizable(name: str) -> bool:
    """Whether `name` is capitalized at the start of a sentence. "mRNA" is not."""
    return name[0].islower() and not name[1:2].isupper()


def capitalize_name(name: str) -> str:
    return name[0].upper() + name[1:]


def _find_capitalizable(entity_names: Sequence[Sequence[str]]) -> Iterator[int]:
    """Yields the flat indices of the names whose capitalized form their entity does not have yet."""
    for index, (name, synonyms) in enumerate((name, names) for names in entity_names for name in names):
        if is_capitalizable(name) and capitalize_name(name) not in synonyms:
            yield index


class NameIndex:
    """The name index of a store. A key identifies one name in the trie."""

    def __init__(self, store: Store) -> None:
        self._store, self._trie = store, store.get_trie("names")
        self.added_names: list[str] = []  # the names that the trie lacks
        self.find_key: Callable[[str], Any] = self._trie.get
        self.scores: Any = store.get_array("scores").data
        self.filter_results: Any = store.get_array("verdicts").data
        self._exact_counts: Any = store.get_array("exact_senses").data
        self._name_offsets, self._name_keys = store.get_array("name_offsets").data, store.get_array("name_keys").data
        self._sense_offsets, self._senses = store.get_array("sense_offsets").data, store.get_array("senses").data

    def get_label(self, entity: int) -> str:
        return self._trie.restore_key(self._name_keys[self._name_offsets[entity]])

    def get_names(self, entity: int) -> list[str]:
        keys = self._name_keys[self._name_offsets[entity] : self._name_offsets[entity + 1]]
        return [*map(self._trie.restore_key, keys)]

    def get_senses(self, key: int) -> tuple[int, ...]:
        """Returns the entities that the name may refer to, best first."""
        return tuple(self._senses[self._sense_offsets[key] : self._sense_offsets[key + 1]])

    def _get_exact_senses(self, key: int) -> tuple[int, ...]:
        return self.get_senses(key)[: self._exact_counts[key]]

    def find_exact_senses(self, name: str) -> tuple[int, ...]:
        """Returns the entities that have `name` in exactly this letter case."""
        return () if (key := self.find_key(name)) is None else self._get_exact_senses(key)

    def find_ambiguous_names(self, count: int) -> list[tuple[str, int]]:
        stored_counts = self._store.get_array("exact_senses")
        keys = np.flatnonzero(stored_counts > 1)
        names = map(self._trie.restore_key, keys[(-stored_counts[keys]).argsort(kind="stable")[:count]])
        counts = [(name, len(self.find_exact_senses(name))) for name in names]  # edits may have changed them
        return sorted((item for item in counts if item[1] > 1), key=lambda item: -item[1])
