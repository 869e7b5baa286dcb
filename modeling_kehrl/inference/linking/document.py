"""A text as the linker's heads read it: its words, their encoder states, its name matches and its abbreviations."""

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ...graph import Mention
from ...graph.abbreviations import find_definitions
from ...graph.coreference import DependentSenses
from ...graph.text import normalize_name, split_tokens, truncate_name

Span = tuple[int, int]  # character offsets, with the end exclusive

_SPACE = re.compile(r"\s")
_WORD = re.compile(r"\w+")
_ABBREVIATION = re.compile(r"(?<!\w)(?=\w*[A-Z])\w+(?:[-/]\w+)*")
_ACRONYM = re.compile(r"[A-Z]{2,6}")
_MAX_LONG_FORMS = 64  # matches around an undefined acronym
_CONTEXT_RADIUS = 24  # words on each side of a mention
_MAX_NESTING = 2  # a long form may contain another abbreviation


class Query(NamedTuple):
    text: str  # with abbreviations expanded
    surface: str  # as written
    coreferents: tuple[int, ...] = ()  # the senses of the full name, if this is a short one


@dataclass
class Document:
    text: str
    matches: list[Mention]  # of the model-free linker, in text order
    states: Any = None  # with a model, a `(words, STATE_LAYER_COUNT * width)` tensor

    @cached_property
    def word_spans(self) -> np.ndarray:
        """The `(words, 2)` character offsets of the words, punctuation marks and unspaced characters."""
        tokens = split_tokens(_SPACE.sub(" ", self.text))
        ends = accumulate(map(len, tokens))
        spans = [(end - len(token.lstrip(" ")), end) for token, end in zip(tokens, ends, strict=True)]
        return np.array(spans, np.int64).reshape(-1, 2)

    @cached_property
    def definitions(self) -> dict[str, Span]:
        """The span of each abbreviation's first long form."""
        return {name: (start, end) for name, start, end in reversed([*find_definitions(self.text)])}

    @cached_property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.word_spans.tolist()]

    def find_words(self, start: int, end: int) -> slice:
        """Returns the range of the words that overlap a character span."""
        return slice(int(self._ends.searchsorted(start, "right")), int(self._starts.searchsorted(end)))

    @cached_property
    def _starts(self) -> np.ndarray:
        return self.word_spans[:, 0].copy()

    @cached_property
    def _ends(self) -> np.ndarray:
        return self.word_spans[:, 1].copy()

    def find_nearest_matches(self, offset: int, count: int) -> list[Mention]:
        first = max(0, bisect_left(self.matches, (offset,)) - count // 2)
        return self.matches[first : first + count]

    def find_context(self, span: Span) -> tuple[slice, slice]:
        """Returns the word ranges of a mention, and of the window around it."""
        words = self.find_words(*span)
        return words, slice(max(0, words.start - _CONTEXT_RADIUS), words.stop + _CONTEXT_RADIUS)

    def find_abbreviations(self, text: str) -> list[tuple[Span, str]]:
        """Returns the span in `text` of each abbreviation that the document defines, and that abbreviation."""
        occurrences = []
        for match in _ABBREVIATION.finditer(text) if self.definitions else ():
            parts = [match] if match[0] in self.definitions else _WORD.finditer(text, *match.span())
            for part in parts:
                if (name := part[0]) in self.definitions or (name := name.removesuffix("s")) in self.definitions:
                    occurrences.append((part.span(), name))
        return occurrences

    def _expand_mention(self, span: Span) -> str:
        """Returns the text of a mention, with each defined abbreviation replaced by its long form."""
        text = self.text[slice(*span)]
        for _ in range(_MAX_NESTING):
            for (start, end), name in reversed(self.find_abbreviations(text)):
                before, after = text[:start].rstrip(), text[end:].lstrip()
                long_form = self.text[slice(*self.definitions[name])]
                if before.endswith("("):  # the definition itself
                    text = f"{before[:-1]} {after.removeprefix(')')}"
                elif after and long_form.endswith(f" {after}"):  # "TS syndrome", where TS is "Turner syndrome"
                    text = text[:start] + long_form
                else:
                    text = text[:start] + long_form + text[end:]
        return normalize_name(text) or normalize_name(self.text[slice(*span)])

    def _guess_long_form(self, acronym: str, offset: int, is_name: bool) -> str | None:
        """Returns the match near `offset` that an undefined `acronym` most likely stands for.

        That is one with the same initials. Unless the acronym `is_name` in the graph, it may also be the match that
        the acronym follows in parentheses, or one that contains its letters in order.
        """
        letters, ranked = acronym.lower(), []
        for start, end, _, _ in self.find_nearest_matches(offset, _MAX_LONG_FORMS):
            words = _WORD.findall(name := self.text[start:end].lower())
            remaining = iter(name)
            evidence = (
                "".join(word[0] for word in words) == letters,
                not is_name and self.text.startswith((f" ({acronym})", f"({acronym})"), end),
                not is_name and name[0] == letters[0] and all(letter in remaining for letter in letters),
            )
            if any(evidence) and len(name) > 2 * len(letters):
                ranked.append((evidence, -abs(start - offset), self.text[start:end]))
        return max(ranked)[2] if ranked else None

    def build_query(self, span: Span) -> Query:
        """Returns what to look up for the mention at `span`."""
        surface = truncate_name(normalize_name(self.text[slice(*span)]))
        text = truncate_name(self._expand_mention(span))
        senses = next((match.entities for match in self.find_nearest_matches(span[0], 2) if match[:2] == span), ())
        if text == surface and _ACRONYM.fullmatch(text):
            text = normalize_name(self._guess_long_form(text, span[0], bool(senses)) or text)
        return Query(text, surface, tuple(senses) if text == surface and isinstance(senses, DependentSenses) else ())
