"""Decides whether a span that differs from a name in case or number refers to it, or is an ordinary word."""

import math
from functools import cache

from .variants import POSSESSIVE, fold_text

_LARGE_GRAPH_NAME_COUNT = 20_000  # in a larger graph, most ordinary words are also the name of something
# Zipf frequencies; see `name_filter`.
_MIN_ZIPF = 3.0  # rarer words are not listed
_FAMILIAR_ZIPF = 4.0  # "Williams", which is not the plural of "William"
_SMALL_GRAPH_ZIPF = 4.5  # "falcon" links to "Falcon" in a small graph, and "apple" does not link to "Apple"
_COMMON_ZIPF = 5.0
_MAX_PROPER_NOUN_ZIPF = 5.35  # "london" is 5.2
_VERY_COMMON_ZIPF = 5.5
_FUNCTION_WORD_ZIPF = 6.3  # "the", but not "new"
_INFLECTION_MARGIN = 1.5  # the most by which a word is more frequent than its inflected form
_FOREIGN_MARGIN = 1.0  # a word that is this much more frequent in the graph's language than in English is ordinary
_UNAMBIGUOUS_WORD_COUNT = 4
# The lowest priorities (see `compute_priority`) that are linked in a large graph.
_MIN_ALIAS_SCORE = 0.25  # a common word that is only an alias of a minor entity is skipped
_MIN_PLURAL_SCORE = 0.75
_MIN_LISTED_WORD_SCORE = 1.9  # "paris" links to "Paris", and "northern" does not link to "Northern"


def _extract_capitals(text: str) -> str:
    return fold_text("".join(filter(str.isupper, text)))


@cache
def _load_frequencies(language: str) -> dict[str, float]:
    import wordfreq  # slow to import

    bins = wordfreq.get_frequency_list(language, "small")
    return {word: 9 - index / 100 for index, words in enumerate(bins) for word in words}


def _is_inflected_in_english(word: str) -> bool:
    """Returns whether `word` has a frequent inflected form or is one, which proper nouns rarely do."""
    frequencies = _load_frequencies("en")
    stem = word[:-1] + "i" if word.endswith("y") else word.removesuffix("e")
    forms = [word + "s", word + "ly", stem + "es", stem + "ed", stem + "ing"]
    for suffix in ("s", "ed", "ing", "ly", "er", "est", "al"):
        if word.endswith(suffix) and len(base := word.removesuffix(suffix)) > 2:
            forms += [base, base + "e", base[:-1] + "y" * base.endswith("i") if base[-1] in ("i", base[-2]) else base]
    threshold = max(frequencies.get(word, 0) - _INFLECTION_MARGIN, _MIN_ZIPF)
    return any(frequencies.get(form, 0) >= threshold for form in forms)


class VariantFilter:
    """Classifies a span by its own text only, using word frequencies in English and in the graph's `language`."""

    def __init__(self, language: str, name_count: int) -> None:
        self._language, self._is_large_graph = language, name_count >= _LARGE_GRAPH_NAME_COUNT
        self.min_alias_score = _MIN_ALIAS_SCORE if self._is_large_graph else -math.inf

    def _get_zipf(self, word: str) -> float:
        return max(_load_frequencies("en").get(word, 0), _load_frequencies(self._language).get(word, 0))

    def is_listed(self, word: str) -> bool:
        """Returns whether the folded `word` is frequent enough to have a known frequency."""
        return self._get_zipf(word) > 0

    def is_function_word(self, word: str) -> bool:
        return self._get_zipf(word) >= _FUNCTION_WORD_ZIPF

    def is_distinctive(self, word: str) -> bool:
        """Returns whether the unfolded `word` may stand for a longer name: in a large graph, only with a capital."""
        return not self.is_ordinary_word(fold_text(word)) and (word.istitle() or not self._is_large_graph)

    def is_very_common(self, word: str) -> bool:
        """Returns whether the folded `word` is too frequent to be a proper noun."""
        return self._get_zipf(word) >= _MAX_PROPER_NOUN_ZIPF

    def is_ordinary_word(self, word: str) -> bool:
        """Returns whether the folded `word` is likely to be a dictionary word, as opposed to a proper noun."""
        zipf, english_zipf = self._get_zipf(word), _load_frequencies("en").get(word, 0)
        if zipf >= _MAX_PROPER_NOUN_ZIPF or zipf > max(english_zipf, _MIN_ZIPF) + _FOREIGN_MARGIN:
            return True
        return english_zipf > 0 and _is_inflected_in_english(word)

    def accepts_variant(self, span: str, name: str, score: float) -> bool:
        """Returns whether `span` is a mention of `name`, of which it is a variant. `score` is the name's priority."""
        if span.lower() == span.upper():  # a number, or a script without letter case
            return len(span) == len(name)
        folded, folded_name = (fold_text(text).replace(POSSESSIVE, " ") for text in (span, name))
        has_same_case = _extract_capitals(span) == _extract_capitals(name)
        if is_inflected := folded != folded_name:
            if len(folded) < len(folded_name) and not span.islower():  # "Luca" is not the singular of "Lucas"
                return False
            if self._is_large_graph and score < _MIN_PLURAL_SCORE:
                return False
        if len(words := folded.split()) > 1:
            return self._accepts_phrase(span, words, has_same_case, is_inflected)
        zipf = self._get_zipf(folded)
        if is_inflected and zipf >= (_COMMON_ZIPF if name.islower() else _FAMILIAR_ZIPF):
            return name.isupper() and has_same_case
        if has_same_case:
            return True
        if len(span) < 3 or (span.isupper() and (len(span) == 3 or is_inflected)):  # probably an acronym
            return any(map(str.isdigit, span))
        if not self._is_large_graph:
            return zipf < (_SMALL_GRAPH_ZIPF if span.islower() else _COMMON_ZIPF) or not self.is_ordinary_word(folded)
        if not zipf:
            return len(span) > 3 or not name.isupper()
        return span.isupper() or (score >= _MIN_LISTED_WORD_SCORE and not self.is_ordinary_word(folded))

    def _accepts_phrase(self, span: str, words: list[str], has_same_case: bool, is_inflected: bool) -> bool:
        if len(words) >= _UNAMBIGUOUS_WORD_COUNT:
            return True
        zipfs = [*map(self._get_zipf, words)]
        if min(zipfs) >= _VERY_COMMON_ZIPF:
            return has_same_case and not span.islower()
        if has_same_case or not self._is_large_graph:
            return True
        if span[0].islower() and not span.islower():  # "the American" is not "The Americans"
            return False
        if max(zipfs[0], zipfs[-1]) >= _FUNCTION_WORD_ZIPF or is_inflected:
            is_rare = [
                zipf < _FAMILIAR_ZIPF and not self.is_ordinary_word(w) for w, zipf in zip(words, zipfs, strict=True)
            ]
            return len(words) > 2 and any(is_rare)
        return True
