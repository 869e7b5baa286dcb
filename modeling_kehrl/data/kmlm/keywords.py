"""K-MLM's keyword filter: words that head a triple, are rare in the corpus, and have low substitutability."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ...graph import KnowledgeGraph
from ...utils.errors import InputError
from ..tokens import TokenMention


class KeywordScore(NamedTuple):
    score: float  # rarity * (1 - substitutability)
    rarity: float
    substitutability: float


def compute_substitutability(triples: np.ndarray, entity_count: int) -> np.ndarray:
    """Returns ln(n) / ln(1 + heads) per entity, where n heads share its least common (relation, tail) pair.

    The value is 0 for an entity with a unique pair, and 1 for an entity that heads no triple.

    >>> compute_substitutability(np.array([[0, 0, 3], [1, 0, 3], [2, 0, 3], [2, 0, 4]]), 5).round(1).tolist()
    [0.8, 0.8, 0.0, 1.0, 1.0]
    """
    heads, relations, tails = triples[triples[:, 0] != triples[:, 2]].T
    pairs = relations.astype(np.int64) * entity_count + tails
    _, inverse, head_counts = np.unique(pairs, return_inverse=True, return_counts=True)
    result = np.ones(entity_count)
    np.minimum.at(result, heads, np.log(head_counts)[inverse] / math.log(1 + max(1, len(np.unique(heads)))))
    return result


def compute_rarity(count: Any, total: int) -> Any:
    """Returns 1 for a `count` of 0, decreasing to nearly 0 for a word that accounts for all `total` mentions."""
    return 1 - np.log1p(count) / math.log(2 + total)


class KeywordScorer:
    """Scores words and caches the scores. `count` returns an entity's mention count, and `total` is their sum."""

    def __init__(self, graph: KnowledgeGraph, count: Callable[[int], int], total: int, floor: float = 0.0) -> None:
        self._substitutability = compute_substitutability(graph.triples, graph.num_entities)
        self._count, self._total, self.floor = count, total, floor
        self.score = lru_cache(maxsize=200_000)(self._score)

    def fit_threshold(self, counts: np.ndarray, rate: float) -> float:
        """Sets and returns the score threshold that the fraction `rate` of the mentions of head entities exceeds."""
        scores = compute_rarity(counts, self._total) * (1 - self._substitutability)
        if not (heads := (counts > 0) & (scores > 0)).any():
            raise InputError("the graph yields no keyword: none of the names that occur in the corpus heads a triple")
        self.floor = float(np.quantile(scores[heads], 1 - rate, weights=counts[heads], method="inverted_cdf")) - 1e-9
        return self.floor

    def _score(self, senses: tuple[int, ...]) -> KeywordScore:
        """Returns the score of the word's highest-scoring sense."""
        pairs = [(float(compute_rarity(self._count(e), self._total)), float(self._substitutability[e])) for e in senses]
        scores = (KeywordScore(rarity * (1 - overlap), rarity, overlap) for rarity, overlap in pairs)
        return max(scores, default=KeywordScore(0, 0, 1))

    def check_maskable(self, counts: np.ndarray, is_maskable: Callable[[int], bool]) -> None:
        """Raises `InputError` unless a keyword with a nonzero count can be masked without its triples revealing it."""
        if not any(self.rank_keywords([(entity,)]) and is_maskable(entity) for entity in counts.nonzero()[0].tolist()):
            raise InputError("the graph yields no keyword: every triple of the corpus's words contains its head's name")

    def filter_mentions(
        self, mentions: Sequence[TokenMention], is_maskable: Callable[..., bool], limit: int
    ) -> list[TokenMention]:
        """Returns all mentions of the `limit` highest-scoring maskable keywords, by descending score."""
        words = (word for word in self.rank_keywords(mention.senses for mention in mentions) if is_maskable(*word))
        return [mention for word in islice(words, limit) for mention in mentions if mention.senses == word]

    def rank_keywords(self, words: Iterable[tuple[int, ...]]) -> Sequence[tuple[int, ...]]:
        """Returns the distinct keywords among `words`, each a tuple of senses, by descending score."""
        keywords = (word for word in dict.fromkeys(words) if self.score(word).score > max(self.floor, 0))
        return sorted(keywords, key=self.score, reverse=True)
