"""Compares candidates with a mention's context, by their triples. A description is one of an entity's triples."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...graph import KnowledgeGraph
from .document import Document, Span
from .index import NameSearch
from .spelling import get_stem, split_words

CONTEXT_FEATURES = (
    *("profile_cosine", "neighbor_cosine", "shared_words", "rarest_shared_word"),
    *("linked_neighbors", "has_linked_neighbor", "shared_neighbors", "is_mentioned_elsewhere", "candidate_neighbors"),
)

_PROFILE_TRIPLES = 16
_LINK_TRIPLES = 128
_CACHED_ENTITY_COUNT = 2**13
_MAX_OTHER_MATCHES, _MAX_OTHER_SENSES = 24, 3  # of the model-free matches nearest to the mention


class Profile(NamedTuple):
    vector: np.ndarray  # (2 * width,): the mean embeddings of the neighbors' labels, and of the relations' labels
    neighbor_vectors: np.ndarray  # (neighbors, width)
    stems: frozenset[str]  # of the neighbors' labels


class ContextScorer:
    """Computes `CONTEXT_FEATURES` from the graph as it is now, so that edits need no training."""

    def __init__(self, graph: KnowledgeGraph, search: NameSearch) -> None:
        self._graph, self._search = graph, search
        self.get_profile = lru_cache(_CACHED_ENTITY_COUNT)(self._compute_profile)
        self._get_neighbors = lru_cache(4 * _CACHED_ENTITY_COUNT)(self._find_neighbors)

    def _find_neighbors(self, entity: int) -> frozenset[int]:
        triples = self._graph.triples[self._graph.neighbours(entity, limit=_LINK_TRIPLES)]
        return frozenset(triples[:, ::2].ravel().tolist()) - {entity}

    def _compute_profile(self, entity: int) -> Profile:
        graph = self._graph
        triples = graph.triples[graph.neighbours(entity, limit=_PROFILE_TRIPLES)].tolist()
        labels = [graph.entity_name(tail if head == entity else head) for head, _, tail in triples]
        vectors = self._search.embed_names(labels + [graph.relation_name(relation) for _, relation, _ in triples])
        neighbors, relations = vectors[: len(triples)], vectors[len(triples) :]
        signs = np.array([1 if head == entity else -1 for head, _, _ in triples], np.float32)
        vector = np.concatenate([normalize_vector(neighbors.sum(0)), normalize_vector(signs @ relations)])
        return Profile(vector, neighbors, frozenset(map(get_stem, split_words(" ".join(labels)))))

    def compute_features(self, document: Document, span: Span, entities: list[int], context: np.ndarray) -> np.ndarray:
        """Returns `(entities, len(CONTEXT_FEATURES))`. `context` is the unit vector of the words around `span`."""
        words, window = document.find_context(span)
        stems = {*map(get_stem, split_words(" ".join(document.words[window])))}
        stems -= {*map(get_stem, split_words(" ".join(document.words[words])))}
        others = self._find_other_entities(document, span)
        # The neighbors of a hub say little about which entity is meant.
        two_hop = set[int]().union(*(n for n in map(self._get_neighbors, others) if len(n) < _LINK_TRIPLES // 2))
        rows = []
        for entity in entities:
            profile, neighbors = self.get_profile(entity), self._get_neighbors(entity)
            rarities = [*map(self._search.spelling.get_rarity, stems & profile.stems)]
            linked = [o for o in others if o in neighbors or entity in self._get_neighbors(o)]
            rows.append(
                (
                    profile.vector[: len(context)] @ context,
                    (profile.neighbor_vectors @ context).max(initial=0),
                    math.log1p(sum(rarity**2 for rarity in rarities)),
                    max(rarities, default=0),
                    math.log1p(sum(map(self._weigh_entity, linked))),
                    bool(linked),
                    math.log1p(sum(map(self._weigh_entity, neighbors & two_hop))),
                    entity in others,
                    math.log1p(len(neighbors.intersection(entities))),
                )
            )
        return np.array(rows, np.float32).reshape(-1, len(CONTEXT_FEATURES))

    def _weigh_entity(self, entity: int) -> float:
        return 1 / math.log(2 + self._graph.get_degree(entity))

    def _find_other_entities(self, document: Document, span: Span) -> set[int]:
        """Returns the senses of the nearest matches whose text differs from the mention's."""
        (start, end), text = span, document.text
        surface = text[start:end].lower()
        matches = (
            m for m in document.find_nearest_matches(start, _MAX_OTHER_MATCHES) if m.end <= start or end <= m.start
        )
        return {e for m in matches if text[m.start : m.end].lower() != surface for e in m.entities[:_MAX_OTHER_SENSES]}


def normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / max(1e-9, math.sqrt(vector @ vector))
