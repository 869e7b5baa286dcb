"""Joins pre-split words. The linker needs text without spaces in scripts that are written without them."""

import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

import regex

from ..graph.text import UNSPACED_SCRIPTS
from .tokens import Span

_UNSPACED_CHARACTER = regex.compile(rf"[{UNSPACED_SCRIPTS}\u3001-\u303f\u30fb\uff01-\uff9f]")  # with CJK punctuation


def find_unspaced_boundaries(words: Sequence[str]) -> list[bool]:
    """Returns whether each word follows the previous word without a space.

    This is true next to an unspaced script, and everywhere if such a text is split into single characters.

    >>> find_unspaced_boundaries(["在", "New", "York"]), find_unspaced_boundaries(["做", "C", "T"])
    ([False, True, False], [False, True, True])
    """
    if not _UNSPACED_CHARACTER.search("".join(words)):
        return [False] * len(words)
    is_character_level = all(len(word) == 1 for word in words)
    boundaries = (left[-1:] + right[:1] for left, right in pairwise(words))
    return [False] + [
        # Characters that would compose stay apart, as normalization would merge their words.
        bool(is_character_level or _UNSPACED_CHARACTER.search(pair)) and unicodedata.is_normalized("NFC", pair)
        for pair in boundaries
    ]


def join_words(words: Sequence[str]) -> tuple[str, list[Span]]:
    """Returns the joined text and the span of each word.

    >>> join_words(["New", "York"]), join_words(["北", "京"])
    (('New York', [(0, 3), (4, 8)]), ('北京', [(0, 1), (1, 2)]))
    """
    parts, spans, end = [], list[Span](), 0
    for word, is_unspaced in zip(words, find_unspaced_boundaries(words), strict=True):
        parts.append(word if is_unspaced or not spans else f" {word}")
        end += len(parts[-1])
        spans.append((end - len(word), end))
    return "".join(parts), spans


def separate_words(text: str, word_spans: Sequence[Span]) -> tuple[str, list[int]]:
    """Inserts a space between adjacent words, so that no token spans two of them. Also returns the spaces' offsets.

    >>> separate_words("北京人", [(0, 2), (2, 3)])
    ('北京 人', [2])
    """
    is_unspaced = find_unspaced_boundaries([text[start:end] for start, end in word_spans])
    cuts = [
        start
        for index, ((_, previous_end), (start, _)) in enumerate(pairwise(word_spans), 1)
        if previous_end == start and (is_unspaced[index] or text[start - 1 : start + 1].isalnum())
    ]
    spaced_text = " ".join(text[start:end] for start, end in pairwise([0, *cuts, len(text)]))
    return spaced_text, [cut + index for index, cut in enumerate(cuts)]


def remove_space_offsets(spans: Sequence[Span], space_offsets: Sequence[int]) -> list[Span]:
    """Maps spans in the output of `separate_words` to spans in its input.

    >>> remove_space_offsets([(0, 2), (2, 4)], [2])
    [(0, 2), (2, 3)]
    """
    if not space_offsets:
        return list(spans)
    return [(start - bisect_left(space_offsets, start), end - bisect_left(space_offsets, end)) for start, end in spans]
