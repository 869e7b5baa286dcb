"""Detects span offsets that count UTF-16 code units or UTF-8 bytes, where characters are expected."""

from collections.abc import Sequence

import numpy as np
import regex

from ..utils.errors import InputError

Spans = list[tuple[int, int]]

_SPACED_LETTER = r"[[\p{L}\p{N}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_INSIDE_WORD = regex.compile(rf"(?<={_SPACED_LETTER}){_SPACED_LETTER}", regex.V1)
# The code points from which a character takes one more unit.
_WIDTH_THRESHOLDS = {"UTF-16 code units": [0x10000], "UTF-8 bytes": [0x80, 0x800, 0x10000]}


def convert_offsets(text: str, spans: Spans) -> dict[str, Spans]:
    """For each other unit in which all `spans` are valid and select other characters: the spans in characters.

    >>> convert_offsets("😀 Ada", [(3, 6)])
    {'UTF-16 code units': [(2, 5)]}
    """
    if text.isascii() or not spans or not all(0 <= start < end <= 4 * len(text) for start, end in spans):
        return {}
    code_points = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    offsets, conversions = np.array(spans), {}
    for unit, thresholds in _WIDTH_THRESHOLDS.items():
        boundaries = np.append(0, (1 + np.searchsorted(thresholds, code_points, "right")).cumsum())
        indices = boundaries.searchsorted(offsets).clip(max=len(text))
        if (boundaries[indices] == offsets).all() and (indices != offsets).any():
            conversions[unit] = [(start, end) for start, end in indices.tolist()]
    return conversions


def _is_misaligned(text: str, start: int, end: int) -> bool:
    """A span may end inside a word, as "apple" does in "apples", and start at a capital, as in "andYahoo"."""
    starts_inside_word = bool(_INSIDE_WORD.match(text, start)) and not text[start].isupper()
    return text[start].isspace() or text[end - 1].isspace() or starts_inside_word


def resolve_offsets(text: str, spans: Spans, location: str, span_texts: Sequence[str | None] = ()) -> Spans:
    """Returns `spans` in characters. The caller checks that the result is within `text`.

    Offsets in another unit are converted if `span_texts` confirm the unit, or if no other unit is possible.

    Args:
        spans: Each span's start and exclusive end.
        location: The file and line, for the error message.
        span_texts: The text that each span should select, or None where it is unknown.

    Raises:
        InputError: The spans align with words only in another unit, and nothing confirms that unit.
    """
    conversions = convert_offsets(text, spans)
    if not conversions:
        return spans
    for candidate in (spans, *conversions.values()) if any(span_texts) else ():
        pairs = zip(candidate, span_texts, strict=True)
        if all(text[start:end] == expected for (start, end), expected in pairs if expected):
            return candidate
    aligned = {
        unit: candidate
        for unit, candidate in conversions.items()
        if not any(_is_misaligned(text, start, end) or _INSIDE_WORD.match(text, end) for start, end in candidate)
    }
    misaligned = [index for index, span in enumerate(spans) if span[1] > len(text) or _is_misaligned(text, *span)]
    if not aligned or not misaligned:
        return spans
    unit, candidate = next(iter(aligned.items()))
    if len(aligned) == 1 and any(end > len(text) for _, end in spans):
        return candidate
    index = misaligned[0]
    selected, converted = (text[slice(*variant[index])][:40] for variant in (spans, candidate))
    raise InputError(
        f"{location}: the offsets {spans[index]} select {selected!r} as characters, and {converted!r} as {unit}: "
        "convert them to characters, or add each span's `text`"
    )
