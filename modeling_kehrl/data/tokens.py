"""Tokenizes text, and maps character spans to token spans."""

import hashlib
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Encoding, Tokenizer

from ..graph import Mention
from ..utils.errors import InputError

Span = tuple[int, int]  # with the end exclusive


class TokenMention(NamedTuple):
    first: int  # index of the first token
    last: int  # exclusive end index
    senses: tuple[int, ...]

    def shift_by(self, offset: int) -> "TokenMention":
        return TokenMention(self.first + offset, self.last + offset, self.senses)


class TextEncoder:
    """Tokenizes corpora and names without truncation or padding. "[MASK]" and "</s>" are treated as plain text."""

    def __init__(self, tokenizer: Any) -> None:
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self.identity = hashlib.sha256(self._backend.to_str().encode()).hexdigest()
        wrapped = self._backend.encode(tokenizer.mask_token).ids
        mask_index = wrapped.index(tokenizer.mask_token_id)
        self.prefix, self.suffix = wrapped[:mask_index], wrapped[mask_index + 1 :]
        pair = self._backend.encode(tokenizer.mask_token, tokenizer.mask_token)
        first, second = (index for index, token in enumerate(pair.ids) if token == tokenizer.mask_token_id)
        self.middle, self.second_type = pair.ids[first + 1 : second], pair.type_ids[second]  # for text pairs
        self._backend.encode_special_tokens = True
        self.unk_id: int | None = tokenizer.unk_token_id

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        return self._backend.encode_batch(texts, add_special_tokens=False)

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(ids)


def find_covering_tokens(offsets: Sequence[tuple[int, int]], spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Returns the token span of each character span. A span that covers no token gets the nearest one."""
    if not spans:
        return []
    starts, ends = zip(*offsets, strict=True)
    firsts = [min(bisect_right(ends, start), len(ends) - 1) for start, _ in spans]
    return [(first, max(first + 1, bisect_left(starts, end))) for first, (_, end) in zip(firsts, spans, strict=True)]


def get_sequence_slice(encoding: Encoding, sequence_id: int) -> slice:
    """Returns the token range of the first (0) or second (1) text."""
    indices = [token for token, token_sequence in enumerate(encoding.sequence_ids) if token_sequence == sequence_id]
    return slice(indices[0], indices[-1] + 1) if indices else slice(0, 0)


def convert_to_token_spans(encoding: Encoding, spans: Sequence[Span], location: str) -> list[Span]:
    """Converts character spans of the first text to token spans of the encoded row."""
    if not spans:
        return []
    text_slice = get_sequence_slice(encoding, 0)
    offsets = encoding.offsets[text_slice]
    if not offsets or not all(0 <= start < end <= offsets[-1][1] for start, end in spans):
        raise InputError(f"{location}: {spans} are not spans of the text that the model reads")
    return [(text_slice.start + first, text_slice.start + last) for first, last in find_covering_tokens(offsets, spans)]


def align_to_tokens(text: str, mentions: Sequence[Mention], offsets: Sequence[tuple[int, int]]) -> list[TokenMention]:
    """Returns the token span of each mention, omitting mentions that the tokens do not fully cover.

    >>> align_to_tokens("in New York", [Mention(3, 11, (7,), 0.0)], [(0, 2), (3, 6), (7, 11)])
    [TokenMention(first=1, last=3, senses=(7,))]
    """
    if not mentions or not offsets:
        return []
    starts, ends = zip(*offsets, strict=True)
    aligned = []
    for start, end, senses, _ in mentions:
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        is_truncated = text[start : starts[0]].strip() or text[ends[-1] : end].strip()
        if first < last and not is_truncated:
            aligned.append(TokenMention(first, last, senses))
    return aligned
