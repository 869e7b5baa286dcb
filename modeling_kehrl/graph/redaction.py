"""Rewrites a store's ids, names and attributes without those of removed entities. Indices and scores are preserved."""

from collections.abc import Sequence

import numpy as np

from .attributes import ATTRIBUTES, build_attribute_arrays, has_attribute, read_attribute
from .name_filter import FilterResult
from .names import build_prefix_table
from .store import Arrays, Store, build_id_arrays, build_trie, compute_offsets

REMOVED_NAME = "[removed]"


def format_removed_id(index: int) -> str:
    return f"[removed {index}]"


def redact_entities(store: Store, removed_entities: Sequence[int]) -> Arrays:
    """Returns the arrays to replace in `store`."""
    is_removed = np.isin(np.arange(len(store.get_array("id_keys"))), removed_entities)
    if not is_removed.any():
        return {}
    ids = [*map(store.get_trie("ids").restore_key, store.get_array("id_keys").tolist())]
    for entity in np.flatnonzero(is_removed).tolist():
        ids[entity] = format_removed_id(entity)
    arrays = build_id_arrays(ids) | _redact_names(store, is_removed)
    for attribute in (attribute for attribute in ATTRIBUTES if has_attribute(store, attribute)):
        values = ["" if removed else read_attribute(store, attribute, i) for i, removed in enumerate(is_removed)]
        arrays |= build_attribute_arrays(attribute, values)
    return arrays


def _redact_names(store: Store, is_removed: np.ndarray) -> Arrays:
    senses, sense_offsets, name_offsets = map(store.get_array, ("senses", "sense_offsets", "name_offsets"))
    sense_keys = np.repeat(np.arange(len(sense_offsets) - 1), np.diff(sense_offsets))
    is_exact = np.arange(len(senses)) - sense_offsets[sense_keys] < store.get_array("exact_senses")[sense_keys]
    senses, sense_keys, is_exact = (array[~is_removed[senses]] for array in (senses, sense_keys, is_exact))

    old_keys = np.unique(sense_keys)
    names = [*map(store.get_trie("names").restore_key, old_keys.tolist()), REMOVED_NAME]
    trie, keys = build_trie(names)
    new_keys = np.zeros(len(sense_offsets) - 1, np.int32)
    new_keys[old_keys] = keys[:-1]
    sense_keys = new_keys[sense_keys]
    scores, results = np.zeros(len(trie), np.float32), np.full(len(trie), FilterResult.NUMBER, np.uint8)
    scores[keys[:-1]] = store.get_array("scores")[old_keys]
    results[keys[:-1]] = store.get_array("verdicts")[old_keys]

    # A removed entity has one name, the placeholder.
    entities = np.repeat(np.arange(len(is_removed)), np.diff(name_offsets))
    name_mask = ~is_removed[entities]
    name_mask[name_offsets[:-1]] = True
    return {
        "names": np.frombuffer(trie.tobytes(), np.uint8),
        "name_offsets": compute_offsets(entities[name_mask], len(is_removed)),
        "name_keys": np.where(is_removed[entities], keys[-1], new_keys[store.get_array("name_keys")])[name_mask],
        "sense_offsets": compute_offsets(sense_keys, len(trie)),
        "senses": senses[sense_keys.argsort(kind="stable")],
        "exact_senses": np.bincount(sense_keys[is_exact], minlength=len(trie)).astype(np.int32),
        "scores": scores,
        "openings": build_prefix_table(names),
        "verdicts": results,
    }
