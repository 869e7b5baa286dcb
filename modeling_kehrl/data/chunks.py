"""Normalizes texts, and splits long ones into chunks to link and tokenize, and into windows of tokens."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ..graph import KnowledgeGraph, Mention
from ..utils.errors import InputError
from .links import Link, find_mentions, match_offsets_to_names

MAX_TEXT_CHARACTERS = 10_000_000
MAX_CHUNK_CHARACTERS = 200_000  # linking and tokenization need hundreds of bytes per character
# By preference: a line break, a sentence end, a space, Chinese punctuation.
_BOUNDARIES = [re.compile(f"(?s).*{pattern}") for pattern in (r"\n", r"(?:[.!?]\s|[。！？])", r"\s", "[，、；]")]
_SENTENCE_ENDS = frozenset(".!?。！？\n")


def check_text_length(text: str, location: str) -> None:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"{location}: a text may have at most {MAX_TEXT_CHARACTERS:,} characters, not {len(text):,}: split it"
        )


def link_chunks(
    graph: KnowledgeGraph | None, text: str, links: list[Link] | None
) -> Iterator[tuple[str, list[Mention]]]:
    """Yields each chunk of `text` with its mentions."""
    if graph is not None and links and len(text) > MAX_CHUNK_CHARACTERS:
        links = match_offsets_to_names(graph, text, links)  # offsets in other units count from the start of the text
    for chunk, chunk_links in split_chunks(text, links):
        yield chunk, [] if graph is None else find_mentions(graph, chunk, chunk_links)


def count_mentions(graph: KnowledgeGraph, corpus: Iterable[Mapping[str, Any]]) -> np.ndarray:
    """Returns, for each entity, the number of mentions that have it as a sense."""
    counts = np.zeros(graph.num_entities, np.int64)
    for row in corpus:
        for _, mentions in link_chunks(graph, row["text"], row["entities"]):
            np.add.at(counts, [sense for mention in mentions for sense in mention.entities], 1)
    return counts


def split_chunks(text: str, links: list[Link] | None) -> Iterator[tuple[str, list[Link] | None]]:
    """Yields consecutive chunks of at most `MAX_CHUNK_CHARACTERS`, each with its links in input order."""
    if len(text) <= MAX_CHUNK_CHARACTERS:
        yield text, links
        return
    inside_link, starts = np.zeros(len(text), bool), [0]
    for link in links or ():
        inside_link[link["start"] + 1 : link["end"]] = True
    while (limit := starts[-1] + MAX_CHUNK_CHARACTERS) < len(text):
        earliest = limit - MAX_CHUNK_CHARACTERS // 2
        end = next((match.end() for pattern in _BOUNDARIES if (match := pattern.match(text, earliest, limit))), limit)
        starts.append(end - int(inside_link[earliest : end + 1][::-1].argmin()))
    chunk_links: list[list[Link]] = [[] for _ in starts]
    for link in links or ():
        start = starts[index := bisect_right(starts, link["start"]) - 1]
        chunk_links[index].append(Link(id=link["id"], start=link["start"] - start, end=link["end"] - start))
    for start, end, part_links in zip(starts, [*starts[1:], len(text)], chunk_links, strict=True):
        yield text[start:end], None if links is None else part_links


def normalize_text(text: str, mentions: list[Mention]) -> tuple[str, list[Mention]]:
    """Applies NFC normalization, strips outer whitespace, and adjusts the offsets of `mentions`."""
    normalized = unicodedata.normalize("NFC", text).strip()
    if normalized == text:
        return text, mentions

    # Each segment between two offsets is normalized once.
    offsets = sorted({0, *(offset for mention in mentions for offset in mention[:2])})
    lengths = (len(unicodedata.normalize("NFC", text[start:end])) for start, end in pairwise(offsets))
    new_offsets = dict(zip(offsets, accumulate(lengths, initial=len(text.lstrip()) - len(text)), strict=True))

    def map_offset(offset: int) -> int:
        return min(max(0, new_offsets[offset]), len(normalized))

    return normalized, [m._replace(start=map_offset(m.start), end=map_offset(m.end)) for m in mentions]


def split_windows(
    text: str, offsets: Sequence[tuple[int, int]], inside: Container[int], first: int, last: int, width: int
) -> Iterator[tuple[int, int]]:
    """Splits the tokens from `first` to `last` into windows of at most `width` tokens.

    In order of priority, a window ends outside a mention (not at an index in `inside`), between characters, after a
    sentence, and at whitespace.
    """

    def compute_priority(cut: int) -> tuple[bool, bool, bool, bool, int]:
        (_, before), (after, end) = offsets[cut - 1], offsets[cut]
        is_late, ending = cut - first > width // 2, text[before - 1 : before]
        is_spaced = after > before or text[after:end][:1].isspace()
        ends_sentence = ending in _SENTENCE_ENDS and (is_spaced or not ending.isascii())
        return cut not in inside, after >= before, is_late and ends_sentence, is_late and is_spaced, cut

    while last - first > width:
        cut = max(range(first + 1, first + width + 1), key=compute_priority)
        yield first, cut
        first = cut
    if last > first:
        yield first, last
