"""Abbreviations that a document defines, by the rule of Schwartz and Hearst (2003)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PARENTHESIZED = re.compile(r"[(（] ?(\w[\w\-/.&+' ]{0,10}?[\w.+]) ?(?:[)）]|[;,] )")
_CLAUSE_BOUNDARY = re.compile(r".*(?:[.;:!?] |[()\[\]（）])", re.DOTALL)
_WORD = re.compile(r"[^\W_]+")
_MAX_LONG_FORM_LENGTH = 150


class Definition(NamedTuple):
    """An abbreviation, and the character span of the long form before it."""

    abbreviation: str
    start: int
    end: int


def find_definitions(text: str) -> Iterator[Definition]:
    """Yields each parenthesized abbreviation whose letters occur in the words before it.

    >>> [*find_definitions("It is myotonic dystrophy (DM).")]
    [Definition(abbreviation='DM', start=6, end=24)]
    """
    return filter(None, map(_parse_definition, _PARENTHESIZED.finditer(text)))


def match_definition(text: str, end: int) -> Definition | None:
    """Returns the definition whose long form ends at the offset `end`, if there is one."""
    match = _PARENTHESIZED.match(text, end + text.startswith(" ", end))
    return _parse_definition(match) if match else None


def _parse_definition(match: re.Match[str]) -> Definition | None:
    text, abbreviation = match.string, match[1]
    if abbreviation == abbreviation.lower() or abbreviation.count(" ") > 1:
        return None
    start = max(0, match.start() - _MAX_LONG_FORM_LENGTH)
    end = start + len(text[start : match.start()].rstrip())
    if boundary := _CLAUSE_BOUNDARY.match(text, start, end):
        start = boundary.end()
    letters = [character.lower() for character in abbreviation if character.isalnum()]
    words = [*_WORD.finditer(text, start, end)][-min(len(letters) + 5, 2 * len(letters)) :]
    index = _match_letters(letters, text, words) if words else None
    if index is None or end - index <= len(abbreviation) or abbreviation in text[index:end].split():
        return None
    return Definition(abbreviation, index, end)


def _match_letters(letters: list[str], text: str, words: list[re.Match[str]]) -> int | None:
    """Returns the offset of the last `words` that have `letters` as initials in any order, or contain them in order."""
    initials = [word[0][0].lower() for word in words[-len(letters) :]]
    if sorted(initials) == sorted(letters):
        return words[-len(letters)].start()
    for word in reversed(words):
        remaining = iter(text[word.start() + 1 : words[-1].end()].lower())
        if word[0][0].lower() == letters[0] and all(letter in remaining for letter in letters[1:]):
            return word.start()
    return None
