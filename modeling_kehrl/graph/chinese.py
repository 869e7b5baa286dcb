"""Chinese word segmentation with jieba, whose dictionary is loaded on first use."""

from functools import lru_cache

import numpy as np

from .text import encode_code_points

_HAN_RANGES = (0x3400, 0x9FFF), (0xF900, 0xFAFF)
HAN = "".join(f"{first:c}-{last:c}" for first, last in _HAN_RANGES)  # the body of a character class


def compute_han_mask(text: str) -> np.ndarray:
    """Returns whether each character is Chinese."""
    codes = encode_code_points(text)
    return np.any([(codes >= first) & (codes <= last) for first, last in _HAN_RANGES], axis=0)


def compute_word_boundaries(text: str, use_hmm: bool = True) -> bytes:
    """Returns 1 for each character that begins a word, and for the end. `use_hmm` also detects unlisted words.

    >>> list(compute_word_boundaries("我们在北京"))
    [1, 0, 1, 1, 0, 1]
    """
    import rjieba

    words, boundaries = rjieba.cut(text, use_hmm), np.zeros(len(text) + 1, np.uint8)
    boundaries[0] = boundaries[np.fromiter(map(len, words), np.int64, len(words)).cumsum()] = 1
    return boundaries.tobytes()


@lru_cache(maxsize=100_000)
def _is_dictionary_word(word: str) -> bool:
    import rjieba

    return rjieba.has_word(word)


def crosses_words(name: str, start: int, boundaries: bytes) -> bool:
    """Whether the match of `name` at `start` spans parts of two words (和服 in 制造和服务), or is inside one.

    A name may be a prefix or suffix of a word (北京 in 北京市). One that jieba does not list overrides its boundaries.
    """
    end = start + len(name)
    if boundaries[start] == boundaries[end]:
        return not boundaries[start]
    return 1 in boundaries[start + 1 : end] and _is_dictionary_word(name)


def classify_word(word: str) -> str:
    """Returns `proper`, `noun` or `other`. Chinese has no letter case to distinguish frequent names from pronouns."""
    import rjieba

    tag = rjieba.tag(word)[-1][1]
    return "proper" if tag.startswith(("nr", "ns", "nt", "nz")) else "noun" if tag == "n" else "other"
