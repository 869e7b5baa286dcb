"""Decides which names are linked, and their priority. Both are computed at compile time, independently of any text.

Frequencies are on the Zipf scale, log10 of occurrences per billion words: "the" is 7.7, "city" 5.6 and "piano" 4.3.
"""

import math
from collections.abc import Container, Sequence
from enum import IntEnum
from functools import cache

import regex

from .chinese import classify_word

LABEL, ALIAS, CAPITALIZED = range(3)  # name types, from strongest to weakest
SAMPLED_NAME_COUNT = 5000  # used to detect the graph's language

_MIN_ZIPF = 4.0  # rarer words are not distinguished
# Zipf frequencies from which a name is skipped.
_NATIVE_NAME_ZIPF = 6.3  # "Dans" in French, but not "France"
_FUNCTION_WORD_ZIPF = 5.9  # "it", "may"
_VERY_COMMON_ZIPF = 5.5  # "the second", "During"
_COMMON_TERM_ZIPF = 5.2  # "lead", as a label among lower-case terms
_COMMON_WORD_ZIPF = 5.0  # "city", as an alias or among proper names
_COMMONSENSE_FRACTION = 0.2  # a graph with more labels above `_COMMON_TERM_ZIPF` is a commonsense graph

_LETTER, _HAN = regex.compile(r"\p{L}"), regex.compile(r"\p{Han}+")


class FilterResult(IntEnum):
    """Whether a name is linked, or why it is skipped. The values are stored in the array `verdicts`."""

    LINK = 0
    CHARACTER = 1
    NUMBER = 2
    FUNCTION_WORD = 3
    COMMON_WORD = 4
    LEADING_WORD = 5
    CROSSES_WORDS = 6  # the only result that depends on the text
    LOWER_CASE = 7  # this and the next are computed when linking, and never stored
    OTHER_VARIANT = 8


SKIP_REASONS: dict[int, str] = {
    FilterResult.CHARACTER: "a single character",
    FilterResult.NUMBER: "a number or symbol",
    FilterResult.FUNCTION_WORD: "one of the language's commonest words",
    FilterResult.COMMON_WORD: "an everyday word or phrase",
    FilterResult.LEADING_WORD: "a shorter name with a function word in front",
    FilterResult.CROSSES_WORDS: "parts of other words",
    FilterResult.LOWER_CASE: "the graph spells it with a capital",
    FilterResult.OTHER_VARIANT: "the graph spells it differently",
}


@cache
def _load_frequency_tables() -> dict[str, dict[str, float]]:
    import wordfreq  # slow to import, and needed only for compiling

    bins = [9 - index / 100 for index in range(round((9 - _MIN_ZIPF) * 100))]  # wordfreq's bins are 0.01 apart
    return {
        code: {word: zipf for zipf, words in zip(bins, wordfreq.read_cBpack(path), strict=False) for word in words}
        for code, path in wordfreq.available_languages("small").items()
    }


def detect_language(labels: Sequence[str], relations: Sequence[str]) -> str:
    """Returns the code of the language in which the graph's words are most frequent."""
    sample, tables = (*relations, *labels[:: len(labels) // SAMPLED_NAME_COUNT + 1]), _load_frequency_tables()
    # Capitalized words are mostly proper names, which do not identify the language.
    words = sorted({word for name in sample for word in name.split() if word == word.lower()})
    return max(("en", *sorted(tables)), key=lambda code: sum(tables[code].get(word, 0) for word in words))


def _build_frequencies(language: str) -> dict[str, float]:
    """Returns each case-folded word's highest frequency in English, Chinese and `language`."""
    tables, frequencies = _load_frequency_tables(), dict[str, float]()
    for code in {"en", "zh", language}:
        frequencies |= {word: zipf for word, zipf in tables[code].items() if zipf > frequencies.get(word, 0)}
    return frequencies


def compute_priority(name: str, name_type: int, degree: int, zipf: float) -> float:
    """Returns the score by which mentions are ranked. `degree` is the triple count of the name's best entity."""
    proper_name_features = (" " in name) + (name != name.lower())
    return (name_type == LABEL) + proper_name_features / 2 + math.log1p(degree) / 4 - (zipf - _MIN_ZIPF)


class NameFilter:
    """Classifies names by word frequency, with thresholds that are fitted to the graph's labels."""

    def __init__(self, labels: Sequence[str], relations: Sequence[str], all_names: Container[str]) -> None:
        self._all_names, self._zipf = all_names, _build_frequencies(detect_language(labels, relations))
        uncapitalized = [label for label in labels if not label[0].isupper()]
        common_count = sum(self._zipf.get(label, _MIN_ZIPF) >= _COMMON_TERM_ZIPF for label in uncapitalized)
        threshold = _FUNCTION_WORD_ZIPF if common_count > _COMMONSENSE_FRACTION * len(labels) else _COMMON_TERM_ZIPF
        self._label_threshold = _COMMON_WORD_ZIPF if 2 * len(uncapitalized) < len(labels) else threshold

    def evaluate_name(self, name: str, name_type: int, degree: int) -> tuple[float, FilterResult]:
        """Returns the priority and filter result. `name_type` and `degree` refer to the name's best entity."""
        zipf = min([self._zipf.get(word, _MIN_ZIPF) for word in name.casefold().split(" ")])
        return compute_priority(name, name_type, degree, zipf), self._classify_name(name, name_type, zipf)

    def _classify_name(self, name: str, name_type: int, zipf: float) -> FilterResult:
        if len(name) == 1:
            return FilterResult.CHARACTER
        if not name[0].isalpha() and not _LETTER.search(name):
            return FilterResult.NUMBER
        if " " in name and name_type != LABEL and name[0].islower() and self._has_leading_function_word(name):
            return FilterResult.LEADING_WORD
        if zipf < _COMMON_WORD_ZIPF or name[1:] != name[1:].lower():  # an inner capital marks a name: "US", "The Who"
            return FilterResult.LINK
        if zipf < (_VERY_COMMON_ZIPF if " " in name else self._get_word_threshold(name, name_type, zipf)):
            return FilterResult.LINK
        is_function_word = " " not in name and zipf >= _FUNCTION_WORD_ZIPF
        return FilterResult.FUNCTION_WORD if is_function_word else FilterResult.COMMON_WORD

    def _get_word_threshold(self, word: str, name_type: int, zipf: float) -> float:
        """Returns the frequency from which a one-word name is more likely to be an ordinary word."""
        if word[0].isupper():
            # No proper name is very common in English, but a country's name can be in its native language.
            is_native = name_type == LABEL and _load_frequency_tables()["en"].get(word.casefold(), _MIN_ZIPF) < zipf
            return _NATIVE_NAME_ZIPF if is_native else _VERY_COMMON_ZIPF
        word_class = classify_word(word) if _HAN.fullmatch(word) else "noun"
        if word_class == "proper":
            return math.inf
        return self._label_threshold if name_type == LABEL and word_class == "noun" else _COMMON_WORD_ZIPF

    def _has_leading_function_word(self, name: str) -> bool:
        first, rest = name.split(" ", 1)
        return rest[0].isupper() and self._zipf.get(first, _MIN_ZIPF) >= _FUNCTION_WORD_ZIPF and rest in self._all_names
