"""Spelling similarity: TF-IDF over character trigrams and words, hashed into a table of fixed size."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

import numpy as np
import regex

from ...graph.text import UNSPACED_SCRIPTS
from ...graph.variants import fold_text

SKETCH_WIDTH = 256
SIMILARITY_NAMES = ("trigram_cosine", "name_coverage", "query_coverage", "extra_identifier", "missing_identifier")

_TABLE_SIZE = 2**18
_CACHED_NAME_COUNT = 2**14
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|\p{{N}}+|[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+", regex.V1)
_ROMAN_NUMERALS = {
    numeral: str(value) for value, numeral in enumerate(["i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"], 1)
}
_STEM_LENGTH = 6


def split_words(text: str) -> list[str]:
    """Returns the folded words, numbers and unspaced characters of `text`.

    >>> split_words("Crohn's Type-II MEN2 北京")
    ['crohn', 'type', '2', 'men', '2', '北', '京']
    """
    return [_ROMAN_NUMERALS.get(word, word) for word in _WORD.findall(fold_text(text).replace("'s ", " "))]


def get_stem(word: str) -> str:
    return word.removesuffix("s")[:_STEM_LENGTH] or word


def _hash_term(term: str) -> int:
    return crc32(term.encode()) % _TABLE_SIZE


def _hash_trigrams(words: Sequence[str]) -> list[int]:
    text = f" {' '.join(words)} "
    return [*{crc32(text[index : index + 3].encode()) % _TABLE_SIZE for index in range(len(text) - 2)}]


def compute_idf(names: Sequence[str]) -> np.ndarray:
    """Returns the inverse document frequency of each hashed trigram and word stem in `names`."""
    counts = np.zeros(_TABLE_SIZE, np.int32)
    for words in map(split_words, names):
        counts[_hash_trigrams(words) + [_hash_term(f"\0{get_stem(word)}") for word in words]] += 1
    return (1 + np.log((1 + len(names)) / (1 + counts))).astype(np.float32)


class Spelling(NamedTuple):
    trigrams: dict[int, float]  # of unit norm
    stems: dict[str, float]  # the weights sum to 1
    identifiers: frozenset[str]  # numbers and single Latin letters, which distinguish "type 1" from "type 2"


class SpellingModel:
    """Weights terms by `idf`, the result of `compute_idf`."""

    def __init__(self, idf: np.ndarray) -> None:
        self.idf, self._weights, self._max_weight = idf, idf.data, float(idf.max())
        self.get_spelling = lru_cache(_CACHED_NAME_COUNT)(self._compute_spelling)

    def get_rarity(self, stem: str) -> float:
        """Returns 1 for a stem that no name has, and less for a frequent one."""
        return self._weights[_hash_term(f"\0{stem}")] / self._max_weight

    def _compute_spelling(self, name: str) -> Spelling:
        hashes = _hash_trigrams(words := split_words(name))
        norm = math.hypot(*(weights := [*map(self._weights.__getitem__, hashes)]))
        stems = {stem: self.get_rarity(stem) for stem in map(get_stem, words)}
        total = sum(stems.values())
        return Spelling(
            {term: weight / norm for term, weight in zip(hashes, weights, strict=True)},
            {stem: weight / total for stem, weight in stems.items()},
            frozenset(word for word in words if word.isdigit() or (len(word) == 1 and word.isascii())),
        )

    def compute_sketches(self, names: Sequence[str]) -> np.ndarray:
        """Returns `(names, SKETCH_WIDTH)` count sketches, whose cosines approximate those of the trigram vectors."""
        sketches = np.zeros((len(names), SKETCH_WIDTH), np.float32)
        for sketch, name in zip(sketches, names, strict=True):
            hashes = np.array(_hash_trigrams(split_words(name)), np.int64)
            weights = np.where(hashes & SKETCH_WIDTH, 1, -1) * self.idf[hashes]
            sketch += np.bincount(hashes % SKETCH_WIDTH, weights, SKETCH_WIDTH)
        return sketches

    def compare_names(self, query: str, name: str) -> tuple[float, ...]:
        """Returns the values of `SIMILARITY_NAMES`."""
        first, second = self.get_spelling(query), self.get_spelling(name)
        shared_stems = first.stems.keys() & second.stems.keys()
        return (
            sum(
                first.trigrams[term] * second.trigrams[term] for term in first.trigrams.keys() & second.trigrams.keys()
            ),
            sum(map(second.stems.__getitem__, shared_stems)),
            sum(map(first.stems.__getitem__, shared_stems)),
            bool(second.identifiers - first.identifiers),
            bool(first.identifiers - second.identifiers),
        )
