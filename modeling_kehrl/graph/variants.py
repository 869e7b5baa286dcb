"""Variant spellings of names: letter case, punctuation, character width, Chinese script, plurals and possessives.

Texts and names are compared after `fold_text`. The index of folded names is derived from a store and cached
separately, so that it is part of neither the stored format nor the fingerprint.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any
from zlib import crc32

import marisa_trie
import numpy as np

from .chinese import HAN
from .names import hash_bigrams
from .store import Arrays, build_trie, compute_offsets
from .text import split_tokens

VARIANTS_REVISION = 7  # part of the cache key; increment on any change to this module or to `VariantFilter`
POSSESSIVE = "'s "

# Bits of the hash table `starts`, by what is hashed.
TOKEN_BIT = 1  # a variant of one token
LINKED_TOKEN_BIT = 2  # the same, if it is linked in lower case
TOKEN_PAIR_BIT = 4  # a variant of two tokens
PREFIX_PAIR_BIT = 8  # the first two tokens of a longer variant
PREFIX_TRIPLE_BIT = 16  # its first three tokens
_CHARACTER_PAIR_BIT = 32  # the first two characters of any variant
_MIN_TABLE_SIZE, _MAX_TABLE_SIZE = 4093, 2**27 - 1
_PUNCTUATION = dict.fromkeys("‐‑‒–—―−", "-") | dict.fromkeys("‘’‛ʼ′´`", "'") | dict.fromkeys("“”„″", '"')
_PUNCTUATION |= dict.fromkeys("•・‧", "·") | {"ς": "σ", "İ": "i"}  # `str.lower` makes two characters of the last
_NON_ASCII = re.compile("[^\\0-\\x7f]+")
_INNER_HYPHEN = re.compile(r"-(?<=\w-)(?=\w)")
_HAN_CHARACTER = re.compile(f"[{HAN}]")
# English suffixes, and their replacements in the other grammatical number. The longest match applies.
_NUMBER_SUFFIXES = {
    **{"": ("s",), "s": ("",), "y": ("ies",), "ies": ("y", "ie"), "sis": ("ses",)},
    **{f"{vowel}y": (f"{vowel}ys",) for vowel in "aeou"},
    **{stem: (f"{stem}es",) for stem in ("ss", "us", "x", "ch", "sh")},
    **{f"{stem}es": (stem, f"{stem}e") for stem in ("s", "x", "ch", "sh")},
}
_SUFFIX_PATTERN = re.compile(f"(?:{'|'.join(_NUMBER_SUFFIXES)})$")


@cache
def _load_script_converter() -> Any:
    import opencc

    return opencc.OpenCC("t2s")


class _FoldingTable(dict[int, str]):
    """A `str.translate` table that maps each character to exactly one character, computed on first use."""

    def __missing__(self, code: int) -> str:
        folded = chr(code)
        for convert in (_convert_punctuation, _convert_width, str.lower, _convert_punctuation, _convert_script):
            folded = converted if len(converted := convert(folded)) == 1 else folded
        return self.setdefault(code, folded)


def _convert_punctuation(character: str) -> str:
    return _PUNCTUATION.get(character, character)


def _convert_width(character: str) -> str:
    return unicodedata.normalize("NFKC", character)


def _convert_script(character: str) -> str:
    return _load_script_converter().convert(character) if _HAN_CHARACTER.match(character) else character


_FOLDING = _FoldingTable()


def fold_text(text: str) -> str:
    """Returns `text` in lower case, half width and simplified Chinese, with ASCII punctuation and no inner hyphens.

    The length is preserved, so offsets into the result are offsets into `text`.

    >>> fold_text("O’Neil–Ｘ２ 臺灣")
    "o'neil x2 台湾"
    """
    if not text.isascii():
        text = _NON_ASCII.sub(lambda run: run[0].translate(_FOLDING), text)
    folded = text.lower().replace("`", "'")
    return _INNER_HYPHEN.sub(" ", folded) if "-" in folded else folded


def generate_variants(name: str) -> Iterator[str]:
    """Yields the folded `name`, then its forms without a possessive and in the other grammatical number.

    >>> [*generate_variants("Hodgkin's Body")]
    ["hodgkin's body", 'hodgkin body', 'hodgkins body', "hodgkin's bodies"]
    """
    yield (folded := fold_text(name))
    if POSSESSIVE in folded:
        yield from (folded.replace(POSSESSIVE, replacement, 1) for replacement in (" ", "s "))
    if len(folded) > 2 and folded[-1].isascii() and folded[-1].isalnum():
        suffix = match[0] if (match := _SUFFIX_PATTERN.search(folded[-4:])) else ""
        yield from (folded.removesuffix(suffix) + ending for ending in _NUMBER_SUFFIXES[suffix])


def build_variant_arrays(names: Sequence[str]) -> tuple[Arrays, list[str]]:
    """Returns the arrays that `VariantIndex` reads, and the variants, with which `mark_starts` must fill `starts`."""
    variants, name_indices = [], []
    for index, name in enumerate(names):
        for variant in generate_variants(name):
            variants.append(variant)
            name_indices.append(index)
    trie, keys = build_trie(variants)
    return {
        "variants": np.frombuffer(trie.tobytes(), np.uint8),
        "offsets": compute_offsets(keys, len(trie)),
        "name_indices": np.array(name_indices, np.int32)[keys.argsort(kind="stable")],
        "starts": np.zeros(min(32 * len(trie) + _MIN_TABLE_SIZE, _MAX_TABLE_SIZE), np.uint8),
    }, [*dict.fromkeys(variants)]


def mark_starts(table: np.ndarray, variants: Iterable[str], is_linked: Callable[[str], bool]) -> None:
    """Records the beginnings of `variants` in the hash table `table`. `is_linked` classifies one-token variants."""
    hashes, character_pairs = defaultdict[int, list[int]](list), []
    for variant in variants:
        if len(tokens := split_tokens(variant)) > 2:
            entries = {PREFIX_PAIR_BIT: "".join(tokens[:2]), PREFIX_TRIPLE_BIT: "".join(tokens[:3])}
        else:
            entries = {TOKEN_PAIR_BIT if tokens[1:] else TOKEN_BIT | LINKED_TOKEN_BIT * is_linked(variant): variant}
        for bits, key in entries.items():
            hashes[bits] += crc32(key.encode()), crc32(f" {key}".encode())  # a token includes the space before it
        character_pairs.append(variant[:2] if variant[1:] else "")
    for bits, values in hashes.items():
        table[np.array(values) % len(table)] |= bits
    table[hash_bigrams("".join(character_pairs), len(table))[::2]] |= _CHARACTER_PAIR_BIT


class _VariantTrie:
    def __init__(self, get_array: Callable[[str], np.ndarray], get_name: Callable[[int], str]) -> None:
        self._buffer, self._get_name = get_array("variants"), get_name  # the trie holds no reference to its buffer
        self.trie = marisa_trie.Trie().map(self._buffer.data)
        self._offsets, self._name_indices = get_array("offsets").data, get_array("name_indices").data

    def find_names(self, variant: str) -> list[str]:
        if (key := self.trie.get(variant)) is None:
            return []
        return [*map(self._get_name, self._name_indices[self._offsets[key] : self._offsets[key + 1]])]


class VariantIndex:
    """Maps folded variants to names.

    Args:
        get_array: Returns the arrays of `build_variant_arrays` for the stored names.
        get_name: Returns the stored name at an index.
        added_names: The names that edits have added.

    Attributes:
        starts: The hash table that `mark_starts` fills.
    """

    def __init__(
        self, get_array: Callable[[str], np.ndarray], get_name: Callable[[int], str], added_names: Sequence[str] = ()
    ) -> None:
        self._tries, self.starts = [_VariantTrie(get_array, get_name)], get_array("starts")
        self.find_prefixes: Callable[[str], list[str]] = self._tries[0].trie.prefixes  # shortest first
        if added_names:
            arrays, variants = build_variant_arrays(added_names)
            self._tries.append(_VariantTrie(arrays.__getitem__, added_names.__getitem__))
            self.starts = self.starts.copy()
            mark_starts(self.starts, variants, lambda _: True)
            self.find_prefixes = lambda text: sorted({p for part in self._tries for p in part.trie.prefixes(text)})

    def find_names(self, span: str) -> list[str]:
        """Returns the names of which the unfolded `span` is a variant."""
        folded = fold_text(span)
        forms = (folded, folded.replace(POSSESSIVE, " ", 1)) if POSSESSIVE in folded else (folded,)
        return [name for form in forms for part in self._tries for name in part.find_names(form)]

    def find_character_starts(self, folded: str) -> list[int]:
        """Returns the offsets at which a variant of two or more characters may begin."""
        bits = self.starts[hash_bigrams(folded, len(self.starts))]
        return np.flatnonzero(bits & _CHARACTER_PAIR_BIT).tolist()
