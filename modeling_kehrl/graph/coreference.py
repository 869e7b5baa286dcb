"""Links that depend on an earlier mention: abbreviations that the text defines, and short forms of full names."""

import re
from collections.abc import Callable, Collection, Iterator
from typing import Self

from .abbreviations import match_definition
from .variant_filter import VariantFilter

Match = tuple[int, int, tuple[int, ...], float]  # start, end, senses and priority

_MAX_FULL_NAME_WORDS = 4
_MAX_SUBSTRING_SEARCHES = 64  # with more, one pass over the words is faster
_WORD = re.compile(r"(?<!\w)\w+(?:['’/&-](?!s\b)[A-Z0-9]\w*)*")
_CAPITALIZED_BEFORE = re.compile(r"\b([A-Z]\w*)[ -]$")
_CAPITALIZED_AFTER = re.compile(r"[ -][A-Z]\w")
_CONTEXT_LENGTH = 30


class DependentSenses(tuple[int, ...]):
    """The senses of a mention that an earlier mention determines.

    Attributes:
        fallback: The senses that the mention has without the earlier one. Pre-training uses them if that is masked.
    """

    fallback: tuple[int, ...]

    def __new__(cls, senses: tuple[int, ...], fallback: tuple[int, ...] = ()) -> Self:
        instance = super().__new__(cls, senses)
        instance.fallback = fallback
        return instance


def _find_words(text: str, names: Collection[str], start: int) -> Iterator[re.Match[str]]:
    """Yields, in text order, at least the words after the offset `start` that begin with one of `names`."""
    if len(names) > _MAX_SUBSTRING_SEARCHES:
        return _WORD.finditer(text, start)
    offsets = set()
    for name in names:
        offset = start - 1
        while (offset := text.find(name, offset + 1)) >= 0:
            offsets.add(offset)
    return filter(None, (_WORD.match(text, offset) for offset in sorted(offsets)))


class CoreferenceResolver:
    """`get_degree` returns an entity's triple count, and `variant_filter` recognizes ordinary words."""

    def __init__(self, get_degree: Callable[[int], int], variant_filter: VariantFilter) -> None:
        self._get_degree, self._filter = get_degree, variant_filter

    def _is_short_name(self, word: str, full_name: list[str]) -> bool:
        """Returns true for "Tim" and "Cook" of "Tim Cook". "South Africa" has no short name: "south" is too common."""
        if len(word) < 3 or len(full_name) > _MAX_FULL_NAME_WORDS or not all(part[0].isupper() for part in full_name):
            return False
        is_too_common = self._filter.is_very_common if word == full_name[-1] else self._filter.is_ordinary_word
        return not is_too_common(full_name[0].lower())

    def resolve_references(self, text: str, matches: list[Match]) -> list[Match]:
        """Returns `matches`, which are in text order, with the abbreviations and short names that refer to them."""
        antecedents, is_long = [], len(matches) > _MAX_SUBSTRING_SEARCHES
        for match in matches:
            if text[match[0]].isupper() and " " in (name := text[match[0] : (end := match[1])]):
                for word in (words := name.split(" "))[0], words[-1]:
                    if (is_long or text.find(word, end) >= 0) and self._is_short_name(word, words):
                        antecedents.append((word, match, False))
        if "(" in text or "（" in text:
            for match in matches:
                if (definition := match_definition(text, match[1])) and match[0] <= definition.start:
                    antecedents.append((definition.abbreviation, match, True))
        return self._link_words(text, matches, antecedents) if antecedents else matches

    def _link_words(self, text: str, matches: list[Match], antecedents: list[tuple[str, Match, bool]]) -> list[Match]:
        """Links each word to its nearest antecedent: a short name or abbreviation, its match, and which it is."""
        antecedents.sort(key=lambda item: -item[1][1])
        by_span, covered = {match[:2]: match for match in matches}, bytearray(len(text))
        for start, end in by_span:
            covered[start:end] = b"\1" * (end - start)
        names, active = {name for name, _, _ in antecedents}, dict[str, tuple[Match, bool]]()
        for word in _find_words(text, names, antecedents[-1][1][1]):
            if (name := word[0]) not in names and (name := name.removesuffix("s")) not in names:
                continue
            start, end = span = word.span()
            while antecedents and antecedents[-1][1][1] <= start:
                short_name, match, is_abbreviation = antecedents.pop()
                active[short_name] = match, is_abbreviation
            if name not in active or (span not in by_span and 1 in covered[start:end]):
                continue
            (_, _, senses, _), is_abbreviation = active[name]
            fallback, score = by_span[span][2:4] if span in by_span else ((), 0.0)
            if not is_abbreviation:
                if name != word[0] or self._is_in_longer_name(text, start, end):
                    continue
                if (
                    fallback
                    and senses[0] not in fallback
                    and self._get_degree(fallback[0]) > self._get_degree(senses[0])
                ):
                    continue  # "Canada" after "Toyota Canada"
            covered[start:end] = b"\1" * (end - start)
            # The priority is independent of the antecedent, which pre-training may mask.
            by_span[span] = (start, end, DependentSenses(senses, fallback), score)
        return sorted(by_span.values())

    def _is_in_longer_name(self, text: str, start: int, end: int) -> bool:
        """Returns true for "Cook" in "Mary Cook" and "Cook Islands", and false in "When Cook left"."""
        before = _CAPITALIZED_BEFORE.search(text, max(0, start - _CONTEXT_LENGTH), start)
        return bool(
            _CAPITALIZED_AFTER.match(text, end) or (before and not self._filter.is_very_common(before[1].lower()))
        )
