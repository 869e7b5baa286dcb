"""Text rows: links and tokenizes a corpus, and splits it into rows."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import pyarrow as pa
from tokenizers import Encoding

from ...graph import Mention
from ...utils.errors import InputError
from ...utils.garbage_collection import disable_gc
from ..chunks import MAX_CHUNK_CHARACTERS, check_text_length, link_chunks, normalize_text, split_windows
from ..links import check_links
from ..tokens import TextEncoder, TokenMention, align_to_tokens
from .builder import Batch, RowBuilder
from .row import Row, serialize_rows


def split_text(
    encoder: TextEncoder,
    text: str,
    encoding: Encoding,
    mentions: list[Mention],
    width: int,
    find_word_starts: Callable[..., list[bool]] | None = None,
    sentence_ends: Sequence[int] = (),
) -> list[Row]:
    """Splits a text into rows of at most `width` text tokens, without dropping any or crossing `sentence_ends`.

    `find_word_starts` enables whole-word masking: it returns whether each token starts a word.
    """
    prefix, suffix, ids, offsets = encoder.prefix, encoder.suffix, encoding.ids, encoding.offsets
    aligned, shift = align_to_tokens(text, mentions, offsets), len(prefix)
    if 0 < len(ids) <= width and not find_word_starts and not sentence_ends:
        shifted = [mention.shift_by(shift) for mention in aligned]
        return [Row(prefix + ids + suffix, shifted, dropped_count=len(mentions) - len(shifted))]
    offset_starts = [start for start, _ in offsets]
    starts = find_word_starts(text, encoding, aligned) if find_word_starts else []
    inside = {token for first, last, _ in aligned for token in range(first + 1, last)}
    breaks = sorted({0, len(ids), *(bisect_left(offset_starts, end) for end in sentence_ends)} - inside)
    spans = [window for ends in pairwise(breaks) for window in split_windows(text, offsets, inside, *ends, width)]
    rows, lasts = [Row(prefix + ids[first:last] + suffix, []) for first, last in spans], [last for _, last in spans]
    for first, last, senses in aligned:
        start, end = spans[index := bisect_right(lasts, first)]
        if last <= end:
            rows[index].mentions.append(TokenMention(first + shift - start, last + shift - start, senses))
    for row, (first, last) in zip(rows, spans, strict=True) if find_word_starts else ():
        row.word_starts = [True] * (shift + 1) + starts[first + 1 : last] + [True] * len(suffix)
    if rows:
        rows[0].dropped_count = len(mentions) - sum(len(row.mentions) for row in rows)
    return rows


class TextRowBuilder(RowBuilder):
    """Builds rows from the `text` and `entities` columns of a corpus."""

    cache_settings = ("row_limit", "mask_whole_words", "next_sentence")

    @disable_gc()
    def build_table(self, batch: Batch, indices: list[int]) -> pa.Table:
        groups = ([row for _, row in group] for group in self._build_row_groups(batch, indices))
        return pa.concat_tables([serialize_rows(rows, self.context.graph_stamp) for rows in groups]).combine_chunks()

    def _split_chunk(self, text: str, encoding: Encoding, mentions: list[Mention], width: int) -> list[Row]:
        return split_text(self.context.encoder, text, encoding, mentions, width)

    def _build_row_groups(self, batch: Batch, indices: list[int]) -> Iterator[list[tuple[int, Row]]]:
        """Yields the rows of each group of chunks, each with the index of its text."""
        encoder = self.context.encoder
        width = self.context.config.row_limit - len(encoder.prefix + encoder.suffix)
        for group in self._link_groups(batch, indices):
            chunks = zip(group, encoder.encode([text for _, text, _ in group]), strict=True)
            yield [
                (index, row)
                for (index, text, mentions), encoding in chunks
                for row in self._split_chunk(text, encoding, mentions, width)
            ]

    def _link_groups(self, batch: Batch, indices: list[int]) -> Iterator[list[tuple[int, str, list[Mention]]]]:
        """Yields `(text index, chunk, mentions)` in groups that are small enough to tokenize in one call."""
        group, character_count, links = [], 0, batch.get("entities", [None] * len(indices))
        for index, text, entities in zip(indices, batch["text"], links, strict=True):
            if not isinstance(text, str | None):
                raise InputError(f"row {index + 1}: `text` is {type(text).__name__}, not a string")
            check_text_length(text := text or "", location := f"row {index + 1}")
            for chunk, mentions in link_chunks(self.context.linked_graph, text, check_links(text, entities, location)):
                group.append((index, *normalize_text(chunk, mentions)))
                character_count += len(chunk)
                if character_count >= MAX_CHUNK_CHARACTERS:
                    yield group
                    group, character_count = [], 0
        yield group
