"""Finds the spans to link: with the trained detector, or else by name matches, misspellings and partial names."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product

import numpy as np
import torch
from rapidfuzz.distance import OSA

from ...graph import KnowledgeGraph
from ...graph.variant_filter import VariantFilter
from ...graph.variants import fold_text
from .document import Document, Span
from .heads import MAX_MENTION_WORDS, WORD_FEATURE_COUNT, DetectionInputs
from .index import NameSearch
from .spelling import SpellingModel, get_stem

_MIN_PROBABILITY = 0.35  # of a detected span; below 0.5 because overlapping spans share the probability
_NEIGHBOR_COUNT = 6  # names that are compared with the words around an unmatched one
_MAX_SIDE_WORDS = 2
_MIN_MISSPELLED_LENGTH, _CHARACTERS_PER_EDIT = 6, 16
_CACHED_PHRASE_COUNT = 2**14


def build_span_mask(document: Document, spans: Iterable[Span]) -> torch.Tensor:
    """Returns `(words, MAX_MENTION_WORDS)`, true at the first word and the word count minus 1 of each span."""
    mask = np.zeros((len(document.words), MAX_MENTION_WORDS), bool)
    for words in (document.find_words(*span) for span in spans):
        if 0 < words.stop - words.start <= MAX_MENTION_WORDS:
            mask[words.start, words.stop - words.start - 1] = True
    return torch.from_numpy(mask)


def build_detection_inputs(document: Document, spelling: SpellingModel) -> DetectionInputs:
    """The word features are the letter case, digits, spacing, rarity among the graph's names, and matches."""
    spans, word_count = document.word_spans, len(document.words)
    features, long_forms = np.zeros((word_count, WORD_FEATURE_COUNT), np.float32), np.full((word_count, 2), -1)
    features[:, :5] = [
        (w.isupper(), w.istitle(), w.islower(), not w.isalpha(), 3 - 3 * spelling.get_rarity(get_stem(fold_text(w))))
        for w in document.words
    ] or 0
    features[1:, 5] = spans[1:, 0] == spans[:-1, 1]
    for match in document.matches:
        features[document.find_words(match.start, match.end), 6] = 1
    for span, abbreviation in document.find_abbreviations(document.text):
        words, long_form = document.find_words(*span), document.find_words(*document.definitions[abbreviation])
        long_forms[words] = long_form.start, long_form.stop - 1
        features[words, 7:] = 1, features[long_form.stop - 1, 6]
    is_match = build_span_mask(document, (match[:2] for match in document.matches))
    return DetectionInputs(document.states, torch.from_numpy(features), torch.from_numpy(long_forms), is_match)


def decode_spans(document: Document, logits: torch.Tensor) -> list[Span]:
    """Returns the probable spans, best first. They may overlap."""
    probabilities, offsets = logits.sigmoid().cpu().numpy(), document.word_spans.tolist()
    firsts, extents = np.nonzero(probabilities > _MIN_PROBABILITY)
    order = (-probabilities[firsts, extents]).argsort(kind="stable")
    return [(offsets[firsts[index]][0], offsets[firsts[index] + extents[index]][1]) for index in order]


def select_disjoint_spans(spans: Iterable[Span], text_length: int) -> list[Span]:
    """Keeps each span that overlaps no earlier one, and returns them in text order."""
    covered, selected = bytearray(text_length), []
    for start, end in spans:
        if 1 not in covered[start:end]:
            covered[start:end] = b"\1" * (end - start)
            selected.append((start, end))
    return sorted(selected)


class ApproximateMatcher:
    """Finds misspelled and partial names around the rare words that the model-free linker has not matched."""

    def __init__(self, graph: KnowledgeGraph, search: NameSearch) -> None:
        self._graph, self._filter = graph, VariantFilter("en", len(search.parts[0].trie))
        self._find_names = lru_cache(_CACHED_PHRASE_COUNT)(
            lambda text: search.search_by_spelling(text, _NEIGHBOR_COUNT)
        )

    def find_spans(self, document: Document) -> list[Span]:
        """Returns the spans, longest first. They may overlap."""
        words, is_matched = [*map(fold_text, document.words)], np.zeros(len(document.words), bool)
        for match in document.matches:
            is_matched[document.find_words(match.start, match.end)] = True
        seeds = (i for i, word in enumerate(words) if len(word) > 2 and word.isalpha() and not is_matched[i])
        spans = {
            s
            for i in seeds
            if not self._filter.is_ordinary_word(words[i])
            for s in self._match_around(document, words, i)
        }
        return sorted(spans, key=lambda span: (span[0] - span[1], span))

    def _match_around(self, document: Document, words: list[str], seed: int) -> Iterator[Span]:
        first = last = seed
        while seed - first < _MAX_SIDE_WORDS and first > 0 and self._is_content_word(words[first - 1]):
            first -= 1
        while last - seed < _MAX_SIDE_WORDS and last + 1 < len(words) and self._is_content_word(words[last + 1]):
            last += 1
        is_unknown = not self._filter.is_listed(words[seed])
        may_be_partial = self._filter.is_distinctive(document.words[seed])
        if not (is_unknown or may_be_partial):
            return
        phrase = " ".join(words[max(first, seed - 1) : min(last, seed + 1) + 1])
        names = {name: fold_text(name) for name in self._find_names(phrase)}
        for start, end in product(range(first, seed + 1), range(seed, last + 1)):
            text = " ".join(words[start : end + 1])
            is_misspelled = is_unknown and any(_is_misspelling(text, name) for name in names.values())
            if is_misspelled or (may_be_partial and self._is_partial_name(text, names)):
                yield int(document.word_spans[start, 0]), int(document.word_spans[end, 1])

    def _is_content_word(self, word: str) -> bool:
        return word.isalnum() and not self._filter.is_function_word(word)

    def _is_partial_name(self, text: str, names: dict[str, str]) -> bool:
        """Returns whether `text` begins or ends the capitalized name of exactly one entity."""
        full_names = (n for n, folded in names.items() if folded.startswith(f"{text} ") or folded.endswith(f" {text}"))
        return (
            len({entity for name in full_names if name[0].isupper() for entity in self._graph.find_senses(name)}) == 1
        )


def _is_misspelling(text: str, name: str) -> bool:
    limit = 1 + len(name) // _CHARACTERS_PER_EDIT
    is_close = len(name) >= _MIN_MISSPELLED_LENGTH and 0 < OSA.distance(text, name, score_cutoff=limit) <= limit
    return is_close and [*filter(str.isdigit, text)] == [*filter(str.isdigit, name)]
