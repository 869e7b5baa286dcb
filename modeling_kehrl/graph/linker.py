"""Finds a graph's names and their variants in a text, by leftmost longest match between word boundaries."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain
from operator import itemgetter
from typing import Any, NamedTuple
from zlib import crc32

from .cache import open_derived_store
from .chinese import HAN, compute_word_boundaries, crosses_words
from .coreference import CoreferenceResolver, Match
from .name_filter import SKIP_REASONS, FilterResult, detect_language
from .names import NameIndex
from .store import Arrays, Store
from .text import MAX_NAME_LENGTH, normalize_name, normalize_with_offsets, split_tokens
from .variant_filter import VariantFilter
from .variants import (
    LINKED_TOKEN_BIT,
    POSSESSIVE,
    PREFIX_PAIR_BIT,
    PREFIX_TRIPLE_BIT,
    TOKEN_BIT,
    TOKEN_PAIR_BIT,
    VARIANTS_REVISION,
    VariantIndex,
    build_variant_arrays,
    fold_text,
    mark_starts,
)

Resolution = tuple[tuple[int, ...], float, int]  # senses, priority and `FilterResult`

_HAN_PAIR = re.compile(f"[{HAN}]{{2}}")
_CACHED_SPAN_COUNT = 2**16
_POSSESSIVE = re.compile(POSSESSIVE)
_MAX_OWNER_TOKENS = 3  # in a name, before a possessive
_VARIANT_PENALTY = 0.5  # subtracted from the priority of the name


class Mention(NamedTuple):
    """A name in a text: its character span, its candidate entities (best first), and its linking priority."""

    start: int
    end: int
    entities: tuple[int, ...]
    score: float


class SkippedMatch(NamedTuple):
    """A match that the linker skipped, and the reason."""

    start: int
    end: int
    entities: tuple[int, ...]
    reason: str


_create_mention = partial(tuple.__new__, Mention)  # twice as fast as the constructor


class NameMatcher:
    """The model-free linker.

    Args:
        names: The exact names.
        variants: Their variants.
        variant_filter: Rejects variants that are ordinary words.
        get_degree: Returns an entity's triple count.
    """

    def __init__(
        self,
        names: NameIndex,
        variants: VariantIndex,
        variant_filter: VariantFilter,
        get_degree: Callable[[int], int],
    ) -> None:
        self._names, self._variants, self._filter = names, variants, variant_filter
        self._resolver = CoreferenceResolver(get_degree, variant_filter)
        self._table = variants.starts.data
        self._resolutions: dict[str, Resolution] = {}  # by span; faster than `lru_cache`

    def find_mentions(self, text: str) -> list[Mention]:
        """Returns the mentions by descending score, with ties in text order."""
        text, offsets = normalize_with_offsets(text)
        matches = self._resolver.resolve_references(text, self._scan_text(text))
        matches.sort(key=itemgetter(3), reverse=True)
        if isinstance(offsets, list):
            matches = [(offsets[start], offsets[end], senses, score) for start, end, senses, score in matches]
        return [*map(_create_mention, matches)]

    def find_skipped_matches(self, text: str) -> list[SkippedMatch]:
        """Returns the matches that are not linked, in text order."""
        text, offsets = normalize_with_offsets(text)
        skipped: list[SkippedMatch] = []
        self._scan_text(text, skipped)
        return sorted(match._replace(start=offsets[match.start], end=offsets[match.end]) for match in skipped)

    def find_variant_names(self, span: str) -> list[str]:
        names = dict.fromkeys(self._variants.find_names(normalize_name(span)))
        return [name for name in names if self._names.find_exact_senses(name)]

    def is_mention(self, span: str) -> bool:
        return not self._compute_resolution(span)[2]

    def _merge_senses(self, keys: Iterable[int]) -> tuple[int, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(map(self._names.get_senses, keys))))

    def _compute_resolution(self, span: str) -> Resolution:
        """An exact name takes precedence over variants. The result depends on no text outside `span`."""
        index = self._names
        if (key := index.find_key(span)) is None or not (senses := index.get_senses(key)):
            return self._resolve_variant(span)
        score, result = index.scores[key], index.filter_results[key]
        is_weak = not result and score < self._filter.min_alias_score
        if is_weak and index.get_label(senses[0]).lower() != span.lower():
            result = FilterResult.COMMON_WORD
        return senses, score, result

    def _resolve_variant(self, span: str) -> Resolution:
        index = self._names
        if not (names := self._variants.find_names(span)):
            return (), 0.0, FilterResult.OTHER_VARIANT
        keys = {name: key for name in names if index.get_senses(key := index.find_key(name))}
        accepted = [
            name
            for name, key in keys.items()
            if not index.filter_results[key] and self._filter.accepts_variant(span, name, index.scores[key])
        ]
        if not accepted:
            lacks_capital = span.islower() and not any(map(str.islower, keys))
            return (
                self._merge_senses(keys.values()),
                0.0,
                FilterResult.LOWER_CASE if lacks_capital else FilterResult.OTHER_VARIANT,
            )
        if len(accepted) > 1:
            folded = fold_text(span)
            accepted.sort(key=lambda name: (fold_text(name) != folded, -index.scores[keys[name]], name))
        score = index.scores[keys[accepted[0]]] - _VARIANT_PENALTY
        return self._merge_senses(map(keys.__getitem__, accepted)), score, FilterResult.LINK

    def _resolve_span(self, span: str) -> Resolution:
        if len(self._resolutions) >= _CACHED_SPAN_COUNT:
            self._resolutions.clear()
        resolution = self._resolutions[span] = self._compute_resolution(span)
        return resolution

    def _scan_text(self, text: str, skipped: list[SkippedMatch] | None = None) -> list[Match]:
        """Returns the linked matches in text order. After a match is appended to `skipped`, shorter ones are tried.

        This loop dominates the time of `prepare`. A trie search is its main cost, so a hash table excludes most tokens.
        """
        get_resolution, table, folded = self._resolutions.get, self._table, fold_text(text)
        is_chinese = not text.isascii() and _HAN_PAIR.search(folded)
        word_boundaries = compute_word_boundaries(folded, use_hmm=False) if is_chinese else b""
        tokens, size = split_tokens(folded), len(table)
        boundaries = [*accumulate(map(len, tokens), initial=0)]
        possessives = _find_possessives(folded, boundaries) if POSSESSIVE in folded else {}
        indices: Iterable[int] = range(len(tokens))
        if is_chinese and skipped is None:  # any character can begin a word, so they are filtered all at once
            offsets = self._variants.find_character_starts(folded)
            indices = dict.fromkeys(bisect_right(boundaries, offset) - 1 for offset in offsets)
        is_filtered = not is_chinese and skipped is None
        encoded = [*map(str.encode, tokens), b"\0", b"\0"] if is_filtered else []
        matches, linked_end = [], 0
        for index in indices:
            if (start := boundaries[index]) < linked_end:
                continue
            ends: Sequence[int]
            if not is_filtered or index in possessives:
                start += folded[start] == " "
                ends = self._find_ends(folded, start, boundaries, index, possessives.get(index))
            else:
                bits = table[(value := crc32(encoded[index])) % size]
                is_name = bits & LINKED_TOKEN_BIT or (bits & TOKEN_BIT and not text.startswith(tokens[index], start))
                bits = table[(value := crc32(encoded[index + 1], value)) % size]
                if bits & PREFIX_PAIR_BIT and table[crc32(encoded[index + 2], value) % size] & PREFIX_TRIPLE_BIT:
                    start += folded[start] == " "
                    ends = self._find_ends(folded, start, boundaries, index + (not is_name))
                elif bits & TOKEN_PAIR_BIT:
                    start += folded[start] == " "
                    ends = boundaries[index + 2 : index + (not is_name) : -1]
                elif is_name:
                    start += folded[start] == " "
                    ends = (boundaries[index + 1],)
                else:
                    continue
            for end in ends:
                senses, score, result = get_resolution(span := text[start:end]) or self._resolve_span(span)
                if is_chinese and not result and crosses_words(folded[start:end], start, word_boundaries):
                    result = FilterResult.CROSSES_WORDS
                if not result:
                    matches.append((start, linked_end := end, senses, score))
                    break
                if skipped is not None and senses:
                    skipped.append(SkippedMatch(start, end, senses, SKIP_REASONS[result]))
        return matches

    def _find_ends(
        self, folded: str, start: int, boundaries: list[int], index: int, possessive: int | None = None
    ) -> list[int]:
        """Returns, in descending order, the `boundaries` after `index` at which a variant that begins at `start` ends.

        The variant may lack the "'s" at the offset `possessive`.
        """
        names = self._variants.find_prefixes(folded[start : start + MAX_NAME_LENGTH])
        if possessive:
            owner = folded[start:possessive]
            longer = self._variants.find_prefixes(owner + folded[possessive + 2 : start + MAX_NAME_LENGTH])
            names = sorted(names + [name + "'s" for name in longer if len(name) > len(owner) + 1], key=len)
        ends, min_end = [], boundaries[min(index + 1, len(boundaries) - 1)]
        while names and (end := start + len(names.pop())) >= min_end:
            if boundaries[bisect_left(boundaries, end, index)] == end:
                ends.append(end)
        return ends


def _find_possessives(folded: str, boundaries: list[int]) -> dict[int, int]:
    """Maps the indices of the tokens shortly before each "'s" to its offset."""
    possessives: dict[int, int] = {}
    for match in _POSSESSIVE.finditer(folded):
        last = bisect_right(boundaries, match.start()) - 1
        for index in range(max(0, last - _MAX_OWNER_TOKENS), last):
            possessives.setdefault(index, match.start())
    return possessives


def open_matcher(store: Store, names: NameIndex, get_degree: Callable[[int], int]) -> NameMatcher:
    """Returns the matcher of `names`, the edited names of `store`. The variant index is built on first use."""
    trie = store.get_trie("names")

    def build_index() -> tuple[dict[str, Any], Arrays]:
        stored_names = [*map(trie.restore_key, range(len(trie)))]
        language = detect_language(stored_names, store.header["relations"])
        arrays, variants = build_variant_arrays(stored_names)
        index, variant_filter = VariantIndex(arrays.__getitem__, trie.restore_key), VariantFilter(language, len(trie))
        matcher = NameMatcher(NameIndex(store), index, variant_filter, get_degree)
        mark_starts(
            arrays["starts"], variants, lambda word: not variant_filter.is_listed(word) or matcher.is_mention(word)
        )
        return {"language": language}, arrays

    cached = open_derived_store((store.header["fingerprint"], "variants", VARIANTS_REVISION), build_index)
    index = VariantIndex(cached.get_array, trie.restore_key, names.added_names)
    return NameMatcher(names, index, VariantFilter(cached.header["language"], len(trie)), get_degree)
