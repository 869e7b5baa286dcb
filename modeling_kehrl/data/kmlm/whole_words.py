"""Word boundaries among tokens, for whole-word masking of spaced scripts and Chinese."""

import re
from collections.abc import Sequence

import numpy as np
from tokenizers import Encoding

from ...graph.chinese import HAN, compute_han_mask, compute_word_boundaries
from ..tokens import TokenMention

_NOT_HAN = re.compile(f"[^{HAN}]")  # replaced before segmentation, as other characters affect jieba's result


def find_word_starts(text: str, encoding: Encoding, mentions: Sequence[TokenMention]) -> list[bool]:
    """Returns whether each token starts a word. A mention is one word.

    Tokenizers treat a run of Chinese as one word, or as one word per character, so jieba segments it.
    """
    words, offsets = np.array(encoding.word_ids), np.array([start for start, _ in encoding.offsets], np.int64)
    result = np.ones(len(offsets) + 1, bool)
    result[1:-1] = words[1:] != words[:-1]
    if not text.isascii() and (han := compute_han_mask(text)).any():
        follows_han, is_han = np.append(False, han), np.append(han, False)
        begins = np.frombuffer(compute_word_boundaries(_NOT_HAN.sub(" ", text)), bool)
        # Byte-level tokens of one character have the same start offset.
        han_starts = (begins | (follows_han != is_han))[offsets] & (np.diff(offsets, prepend=-1) > 0)
        result[:-1] = np.where((follows_han | is_han)[offsets], han_starts, result[:-1])
    flags: list[bool] = result.tolist()
    for first, last, _ in mentions:
        flags[first : last + 1] = [True, *[False] * (last - first - 1), True]
    return flags[:-1]
