"""Encoding texts as windows that fit the model's maximum length."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.chunks import split_windows
from ..data.tokens import Span, TokenMention, find_covering_tokens
from ..data.word_joining import remove_space_offsets, separate_words

if TYPE_CHECKING:  # these import torch, which reading a task's data does not need
    from ..data.knowledge import EntityPair
    from ..data.processor import KehrlProcessor

IGNORE_INDEX = -100  # the target that PyTorch's losses skip


class EncodedText(NamedTuple):
    text: str
    ids: np.ndarray
    offsets: list[Span]
    mentions: list[tuple[TokenMention, int]]  # in text order, each with its rank (0 is the best)
    spans: list[Span]  # the example's spans, in tokens
    pair: EntityPair | None  # the entities that no triple may join

    def find_mentions(self, start: int, stop: int) -> list[tuple[TokenMention, int]]:
        """Returns the `mentions` whose first token is in `range(start, stop)`."""
        low, high = (bisect_left(self.mentions, bound, key=lambda item: item[0].first) for bound in (start, stop))
        return self.mentions[low:high]

    def split_tokens(self, width: int) -> list[range]:
        """Returns consecutive token ranges of at most `width` tokens, with boundaries outside `spans` if possible."""
        interior = {token for start, end in self.spans for token in range(start + 1, end)}
        return [range(*bounds) for bounds in split_windows(self.text, self.offsets, interior, 0, len(self.ids), width)]


class TaskRow(NamedTuple):
    ids: np.ndarray
    type_ids: np.ndarray
    mentions: list[TokenMention]
    positions: list[np.ndarray]  # for each text, the position in `ids` of each of its selected tokens
    pair: EntityPair | None


class Window(NamedTuple):
    """One item of a batch."""

    rows: list[TaskRow]  # one row, or one for each choice
    inputs: dict[str, Any]  # the model's other arguments, including labels
    alignment: Any = None  # maps the logits back to the example: word positions or character offsets


class WindowEncoder:
    """Tokenizes and links texts, and adds the tokenizer's special tokens around parts of them.

    Attributes:
        width: The maximum number of text tokens in a row with one text.
        pair_width: The same for a row with two texts.
    """

    def __init__(self, processor: KehrlProcessor) -> None:
        self.processor, self.encoder = processor, processor.encoder
        self.width = processor.config.row_limit - len(self.encoder.prefix + self.encoder.suffix)
        self.pair_width = self.width - len(self.encoder.middle)

    def encode_text(self, text: str, spans: Sequence[Span] = (), span_type: str | None = None) -> EncodedText:
        """Mentions at spans of `span_type` "entity" rank first. Spans of type "word" never share a token."""
        spaced_text, space_offsets = separate_words(text, spans if span_type == "word" else ())
        (encoding,) = self.encoder.encode([spaced_text])
        ids = encoding.ids or [self.processor.tokenizer.pad_token_id]
        offsets = remove_space_offsets(encoding.offsets, space_offsets) or [(0, len(text))]
        mentions, pair = self.processor.align_mentions(text, offsets, spans=spans if span_type == "entity" else ())
        ranked = sorted((mention, rank) for rank, mention in enumerate(mentions))
        return EncodedText(text, np.array(ids), offsets, ranked, find_covering_tokens(offsets, spans), pair)

    def build_row(self, *parts: tuple[EncodedText, range | np.ndarray]) -> TaskRow:
        """Takes one or two texts, each with the ascending indices of the tokens to select."""
        ids, type_ids, ranked, positions = list[int](), list[int](), [], []
        for part_index, (text, indices) in enumerate(parts):
            ids += self.encoder.middle if part_index else self.encoder.prefix
            type_ids += [0] * (len(ids) - len(type_ids))
            selected = np.asarray(indices, np.int64)
            positions.append(len(ids) + np.arange(len(selected)))
            for (first, last, senses), rank in text.find_mentions(indices[0], indices[-1] + 1) if len(indices) else ():
                start, end = selected.searchsorted((first, last)).tolist()
                if end - start == last - first:
                    ranked.append((rank, TokenMention(start, end, senses).shift_by(len(ids))))
            ids += text.ids[selected].tolist()
        ids += self.encoder.suffix
        type_ids += [self.encoder.second_type * (len(parts) > 1)] * (len(ids) - len(type_ids))
        mentions = [mention for _, mention in sorted(ranked)]
        return TaskRow(np.array(ids), np.array(type_ids), mentions, positions, parts[0][0].pair)
