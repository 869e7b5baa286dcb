"""Retrieves a mention's candidate entities, with the features that depend on names alone."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from operator import itemgetter
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from ...graph import KnowledgeGraph
from ...graph.variants import fold_text
from .document import Query
from .index import NameSearch
from .spelling import SIMILARITY_NAMES

NAME_FEATURES = (
    *("meaning_cosine", *SIMILARITY_NAMES, "label_cosine", "retrieved_names"),
    *("is_exact", "is_first_sense", "is_label", "is_abbreviation", "is_coreferent", "is_training_mention"),
    *("name_count", "degree", "mention_count", "mention_share", "entity_count"),
)

AliasCounts = Mapping[tuple[str, int], int]  # the number of training mentions, by folded text and entity

_MEANING_NEIGHBORS, _SPELLING_NEIGHBORS = 32, 16  # names
_MAX_CANDIDATES = 16  # from a search
_CACHED_ENTITY_COUNT = 2**13
_MAX_SENSES = 64  # of a name that matches exactly
_SPELLING_WEIGHT = 0.3  # in the similarity that selects each entity's best name


class Candidates(NamedTuple):
    entities: list[int]
    features: np.ndarray  # (candidates, len(NAME_FEATURES))
    are_senses: bool  # whether they all have the query as a name, as opposed to a similar one


class HeldOut(NamedTuple):
    """What a training example must not retrieve, because it would reveal the example's label."""

    alias_counts: AliasCounts = MappingProxyType({})  # the training mentions of its own document
    names: Container[str] = ()  # the graph's names that are its own text


class _BestName(NamedTuple):
    name: str
    similarities: tuple[float, ...]  # the meaning cosine, then `SIMILARITY_NAMES`


def combine_similarities(similarities: Sequence[float]) -> float:
    return float((1 - _SPELLING_WEIGHT) * similarities[0] + _SPELLING_WEIGHT * similarities[1])


class CandidateRetriever:
    """Looks a query up among the graph's names and the training mentions, or else searches for similar ones."""

    def __init__(self, graph: KnowledgeGraph, search: NameSearch, alias_counts: AliasCounts) -> None:
        self._graph, self._search, self._entity_counts = graph, search, _count_entities(alias_counts)
        self._alias_counts = defaultdict[str, dict[int, int]](dict)
        for (alias, entity), count in alias_counts.items():
            self._alias_counts[alias][entity] = count
        self._get_names = lru_cache(_CACHED_ENTITY_COUNT)(graph.entity_names)
        search.add_names(self._alias_counts)

    def _count_aliases(self, alias: str, held_out: HeldOut) -> dict[int, int]:
        counts = self._alias_counts.get(alias, {}).items()
        return {e: rest for e, count in counts if (rest := count - held_out.alias_counts.get((alias, e), 0))}

    def _find_entities(self, name: str, held_out: HeldOut) -> tuple[int, ...]:
        senses = () if name in held_out.names else self._graph.find_senses(name)[:_MAX_SENSES]
        return (*senses, *self._count_aliases(name, held_out))

    def find_known_names(self, text: str, held_out: HeldOut) -> list[str]:
        """Returns the names and the training mention that are variants of `text`."""
        folded = fold_text(text)
        return self._graph.find_variant_names(text) + [folded] * bool(self._count_aliases(folded, held_out))

    def find_similar_names(self, text: str, vector: np.ndarray, scale: int = 1) -> list[str]:
        """Returns the nearest names to `text` and to its embedding `vector`, `scale` times as many as usual."""
        names = self._search.search_by_meaning(vector, scale * _MEANING_NEIGHBORS)
        return names + self._search.search_by_spelling(text, scale * _SPELLING_NEIGHBORS)

    def search_entities(self, text: str, count: int) -> list[tuple[int, float]]:
        """Returns up to `count` entities with the names most similar to `text`, and those similarities."""
        (vector,), held_out, scale = self._search.embed_names([text]), HeldOut(), 1 + count // 4
        names = self.find_known_names(text, held_out) + self.find_similar_names(text, vector, scale)
        best, _ = self._rank_entities(text, vector, {name: self._find_entities(name, held_out) for name in names})
        measure = combine_similarities if len(vector) else itemgetter(1)
        return [(entity, min(1.0, measure(match.similarities))) for entity, match in islice(best.items(), count)]

    def _rank_entities(
        self, text: str, vector: np.ndarray, entities_by_name: Mapping[str, Sequence[int]]
    ) -> tuple[dict[int, _BestName], Counter[int]]:
        """Returns each entity's most similar name, by descending similarity, and each entity's number of names."""
        names = [name for name, entities in entities_by_name.items() if entities]
        cosines = zip(names, (self._search.embed_names(names) @ vector).tolist(), strict=True)
        matches = [_BestName(n, (cosine, *self._search.spelling.compare_names(text, n))) for n, cosine in cosines]
        best, name_counts = dict[int, _BestName](), Counter[int]()
        for match in sorted(matches, key=lambda match: -combine_similarities(match.similarities)):
            for entity in dict.fromkeys(entities_by_name[match.name]):
                best.setdefault(entity, match)
                name_counts[entity] += 1
        return best, name_counts

    def build_candidates(
        self, query: Query, vector: np.ndarray, known_names: list[str], held_out: HeldOut
    ) -> Candidates:
        """Returns the entities of `known_names`, or without any, of the names nearest to the query and its `vector`."""
        graph, folded = self._graph, fold_text(query.text)
        names = known_names or self.find_similar_names(query.text, vector)
        entities_by_name = {name: self._find_entities(name, held_out) for name in names}
        abbreviations = [] if query.surface == query.text else self.find_known_names(query.surface, held_out)
        abbreviated = {entity for name in abbreviations for entity in self._find_entities(name, held_out)}
        for entity in sorted(abbreviated):
            entities_by_name.setdefault(graph.entity_name(entity), (entity,))
        if query.coreferents:
            entities_by_name[query.text] = (*query.coreferents, *entities_by_name.get(query.text, ()))
        best, name_counts = self._rank_entities(query.text, vector, entities_by_name)

        entities = [*best][: _MAX_SENSES if known_names else _MAX_CANDIDATES]
        entity_names = [[n for n in self._get_names(entity) if n not in held_out.names] for entity in entities]
        label_cosines = self._search.embed_names([names[0] if names else "" for names in entity_names]) @ vector
        exact = () if query.text in held_out.names else graph.find_senses(query.text)
        mention_counts, held_out_counts = self._count_aliases(folded, held_out), _count_entities(held_out.alias_counts)
        rows = [
            (
                *best[entity].similarities,
                label_cosine,
                math.log(name_counts[entity]),
                entity in exact,
                exact[:1] == (entity,),
                fold_text(graph.entity_name(entity)) == fold_text(best[entity].name),
                entity in abbreviated,
                entity in query.coreferents,
                best[entity].name not in names,
                math.log(max(1, len(names))),
                math.log1p(graph.get_degree(entity)),
                math.log1p(mention_counts.get(entity, 0)),
                mention_counts.get(entity, 0) / (1 + sum(mention_counts.values())),
                math.log1p(self._entity_counts[entity] - held_out_counts[entity]),
            )
            for entity, names, label_cosine in zip(entities, entity_names, label_cosines.tolist(), strict=True)
        ]
        return Candidates(entities, np.array(rows, np.float32).reshape(-1, len(NAME_FEATURES)), bool(known_names))


def _count_entities(alias_counts: AliasCounts) -> Counter[int]:
    counts = Counter[int]()
    for (_, entity), count in alias_counts.items():
        counts[entity] += count
    return counts
