"""`GraphView`, the read-only queries on a store and its edits."""

import hashlib
import json
from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any

import numpy as np

from .adjacency import Adjacency
from .attributes import read_attribute
from .linker import Mention, NameMatcher, SkippedMatch, open_matcher
from .name_filter import SAMPLED_NAME_COUNT, detect_language
from .names import NameIndex
from .overlay import EditedAdjacency, EditedNameIndex, Edits
from .readers.base import DESCRIPTION, DESCRIPTION_LABELS, TYPE, TYPE_LABELS
from .redaction import REMOVED_NAME, format_removed_id
from .store import Store
from .text import MAX_NAME_LENGTH, format_relation, normalize_name

# Types that every node of a vocabulary has, such as owl:Class.
_META_TYPE_PREFIXES = ("http://www.w3.org/", "http://wikiba.se/", "http://www.wikidata.org/ontology#")


class GraphView:
    """The queries of `KnowledgeGraph`. Entities, relations and triples are identified by their indices."""

    def __init__(self, store: Store, edits: Edits | None = None) -> None:
        self._store, header = store, store.header
        self._edits = edits = edits or Edits(*header.get("edits", ()), *header.get("removed", ()))
        self._removed_entities = frozenset(edits.removed_entities)
        self._ids = store.get_trie("ids")
        self._id_keys, self._id_entities = store.get_array("id_keys").data, store.get_array("id_entities").data
        self._new_ids = {row[0]: entity for entity, row in enumerate(edits.entities, len(self._id_keys))}
        self.num_entities = len(self._id_keys) + len(edits.entities)
        self._names = EditedNameIndex(store, edits) if edits.entities or edits.removed_entities else NameIndex(store)
        self._adjacency = EditedAdjacency(store, edits, self.num_entities) if edits.triples else Adjacency(store)
        self._relations: list[str] = [*header["relations"], *map(format_relation, edits.relations)]
        self._relation_ids: list[str] = [*header["relation_ids"], *edits.relations]
        for relation in edits.removed_relations:
            self._relations[relation], self._relation_ids[relation] = REMOVED_NAME, format_removed_id(relation)
        self.triples = self._adjacency.triples
        self.num_relations, self.num_triples = len(self._relations), len(self.triples)
        self.fingerprint: str = header["fingerprint"]
        if edits.triples:
            self.fingerprint = hashlib.sha256(json.dumps([self.fingerprint, edits[:3]]).encode()).hexdigest()[:32]
        self.incomplete_rows: int = header["incomplete_rows"]
        self.repeated_rows: int = header["repeated_rows"]
        self.false_rows: int = header.get("false_rows", 0)
        self.shortened_values: int = header["shortened_values"]

    @property
    def record(self) -> dict[str, Any]:
        """The fingerprint and counts, which identify the graph without revealing its content."""
        return {"fingerprint": self.fingerprint, "entities": self.num_entities, "triples": self.num_triples}

    def entity_id(self, entity: int) -> str:
        """Returns the id that the source has for the index `entity`. In a source without ids, that is its name."""
        if entity in self._removed_entities:
            return format_removed_id(entity)
        new_index = entity - len(self._id_keys)
        return self._ids.restore_key(self._id_keys[entity]) if new_index < 0 else self._edits.entities[new_index][0]

    def entity_name(self, entity: int) -> str:
        """Returns the label of the index `entity`."""
        return self._names.get_label(entity)

    def entity_names(self, entity: int) -> list[str]:
        """Returns the label of the index `entity`, followed by its aliases."""
        return self._names.get_names(entity)

    def entity_type(self, entity: int) -> str | None:
        """Returns the type of the index `entity`: its node attribute, or else the tail of a triple such as `type`."""
        return self._get_attribute(entity, TYPE)

    def entity_description(self, entity: int) -> str | None:
        """Returns the description of the index `entity`: its node attribute, or else the tail of such a triple."""
        return self._get_attribute(entity, DESCRIPTION)

    @cached_property
    def _attribute_relations(self) -> dict[str, list[int]]:
        names = [name.casefold() for name in self._relations]
        return {
            attribute: [relation for label in labels for relation, name in enumerate(names) if name == label]
            for attribute, labels in ((TYPE, TYPE_LABELS), (DESCRIPTION, DESCRIPTION_LABELS))
        }

    def _get_attribute(self, entity: int, attribute: str) -> str | None:
        if entity not in self._removed_entities and (value := read_attribute(self._store, attribute, entity)):
            return value
        for relation in self._attribute_relations[attribute]:
            for tail in self.triples[self.find_triples(entity, relation), 2].tolist():
                tail_id, name = self.entity_id(tail), self.entity_name(tail)
                if not tail_id.startswith(_META_TYPE_PREFIXES):
                    # A literal's id is its text before truncation.
                    return tail_id if len(tail_id) > MAX_NAME_LENGTH and tail_id.startswith(name) else name
        return None

    def relation_id(self, relation: int) -> str:
        """Returns the id that the source has for the index `relation`."""
        return self._relation_ids[relation]

    def relation_name(self, relation: int) -> str:
        """Returns the label of the index `relation`, as space-separated words."""
        return self._relations[relation]

    def find_entity(self, id: str) -> int | None:
        """Looks up an entity by its id.

        Args:
            id: The entity's id in the source.

        Returns:
            The entity's index, or None if the graph has no such id.
        """
        key = self._ids.get(id := normalize_name(id))
        entity = None if key is None else self._id_entities[key]
        return self._new_ids.get(id) if entity is None or entity in self._removed_entities else entity

    def find_senses(self, name: str) -> tuple[int, ...]:
        """Looks up entities by name.

        Args:
            name: A label or alias, in its exact letter case.

        Returns:
            The indices of all entities with this name, best first.
        """
        return self._names.find_exact_senses(normalize_name(name))

    def find_ambiguous_names(self, count: int) -> list[tuple[str, int]]:
        """Lists the names that the most entities share.

        Args:
            count: The maximum number of names.

        Returns:
            Each name with its number of entities, in descending order.
        """
        return self._names.find_ambiguous_names(count)

    def find_triples(self, head: int, relation: int) -> np.ndarray:
        """Looks up triples by head and relation.

        Args:
            head: An entity index.
            relation: A relation index.

        Returns:
            `(matches,)` indices into `triples`.
        """
        start, end = bisect_left(self.triples[:, 0], head), bisect_right(self.triples[:, 0], head)
        return start + np.flatnonzero(self.triples[start:end, 1] == relation)

    def neighbours(self, entity: int, hops: int = 1, limit: int = 64) -> np.ndarray:
        """Lists the triples around an entity, in both directions.

        Nearer hops come first, and relations are interleaved within a hop, so every prefix is a balanced sample.

        Args:
            entity: An entity index.
            hops: The maximum distance from `entity`.
            limit: The maximum number of triples.

        Returns:
            `(at most limit,)` indices into `triples`. The array must not be modified.
        """
        adjacency = self._adjacency
        return adjacency.get_edges(entity, limit) if hops == 1 else adjacency.traverse_edges(entity, hops, limit)

    def find_outgoing_triples(self, entity: int, limit: int = 64) -> np.ndarray:
        """Lists the `neighbours` whose head is `entity` and whose tail is another entity.

        Args:
            entity: An entity index.
            limit: The maximum number of triples.

        Returns:
            `(at most limit,)` indices into `triples`.
        """
        edges = self._adjacency.get_edges(entity, 64 * limit)
        return edges[self.triples[edges, 2] != entity][:limit]

    def get_degree(self, entity: int) -> int:
        """Returns the number of triples that have the index `entity` as head or tail."""
        return len(self._adjacency.get_edges(entity, self.num_triples))

    @cached_property
    def _matcher(self) -> NameMatcher:
        return open_matcher(self._store, self._names, self.get_degree)

    def is_english(self) -> bool:
        """Returns whether the graph's names are mostly English words, or proper names in Latin script."""
        labels = [*map(self.entity_name, range(0, self.num_entities, self.num_entities // SAMPLED_NAME_COUNT + 1))]
        return detect_language(labels, self._relations) == "en" and 2 * sum(map(str.isascii, labels)) >= len(labels)

    def find_variant_names(self, span: str) -> list[str]:
        """Returns the names that equal `span` up to case, punctuation, script, number or a possessive."""
        return self._matcher.find_variant_names(span)

    def link(self, text: str, max_mentions: int | None = None) -> list[Mention]:
        """Finds the graph's names in a text, with their variants, defined abbreviations and short forms.

        Args:
            text: The text to search.
            max_mentions: The maximum number of mentions, or None for all.

        Returns:
            Non-overlapping mentions by descending score. A score does not depend on the rest of the text.
        """
        return self._matcher.find_mentions(text)[:max_mentions]

    def find_skipped_matches(self, text: str) -> list[SkippedMatch]:
        """Explains why names in a text are not linked.

        Args:
            text: The text to search.

        Returns:
            The matches that `link` skips, each with its reason, in text order.
        """
        return self._matcher.find_skipped_matches(text)
