"""NER records with one tag for each word: `tokens` and `ner_tags` lists, or K-BERT's two space-separated columns."""

import re
from typing import Any, NamedTuple

from ...data.tokens import Span
from ...data.word_joining import join_words
from ...evaluation.metrics.tags import convert_to_iob2
from ...utils.errors import InputError
from ..records import LABEL_FIELDS, TEXT_FIELDS, Record, normalize_field, parse_collection
from . import Format

WORD_FIELDS, TAG_FIELDS = ("tokens", "words"), ("ner_tags", "tags", *LABEL_FIELDS, "ner")
TAG = re.compile(r"O|[BIESLUM](?:[-_].+)?")
DEFAULT_TYPE = "ENTITY"  # of an untyped tag or span
_SEPARATOR = re.compile(r"[ \x02]+")  # PaddleNLP separates words by U+0002


class TaggedText(NamedTuple):
    text: str
    word_spans: list[Span]
    tags: list[str] | None  # IOB2, or None if unlabeled


def split_cell(value: Any) -> list[Any]:
    """Returns the items of a list, of a serialized list, or of a space-separated string."""
    if isinstance(value := parse_collection(value), str):
        return [item for item in _SEPARATOR.split(value) if item]
    return list(value) if isinstance(value, list | tuple) else []


def normalize_tags(tags: list[str]) -> list[str]:
    """Returns typed IOB2 tags. Each type has the case of its first tag, so a change of case does not split a span.

    >>> normalize_tags(["B-PER", "E_per", "O", "I"])
    ['B-PER', 'I-PER', 'O', 'B-ENTITY']
    """
    names = {"": DEFAULT_TYPE}
    return convert_to_iob2([t if t == "O" else f"{t[0]}-{names.setdefault(t[2:].casefold(), t[2:])}" for t in tags])


def _build_tagged_text(location: str, words: list[Any], tags: list[Any] | None) -> TaggedText:
    text, spans = join_words([normalize_field(word) or "_" for word in words])
    tags = tags and [*map(normalize_field, tags)]
    if tags is not None and (len(tags) != len(spans) or not all(map(TAG.fullmatch, tags))):
        invalid = next((repr(tag) for tag in tags if not TAG.fullmatch(tag)), f"{len(tags)} tags")
        raise InputError(f"{location}: expected a tag such as O or B-PER for each of {len(spans)} words, not {invalid}")
    return TaggedText(text, spans, tags and normalize_tags(tags))


def _has_tags(record: Record) -> bool:
    has_tag = any(isinstance(item, str) and TAG.fullmatch(item) for item in split_cell(record.get(*TAG_FIELDS)))
    return has_tag and record.has_field(*WORD_FIELDS, *TEXT_FIELDS)


def _read_tags(record: Record) -> TaggedText:
    source, tags = record.get(*WORD_FIELDS, *TEXT_FIELDS), split_cell(record.get(*TAG_FIELDS))
    words = split_cell(source)
    if isinstance(source, str) and len(words) != len(tags):  # a text such as "[ 1 ]", or one tag for each character
        words = list(source) if len(source) == len(tags) else _SEPARATOR.split(source.strip(" "))
    return _build_tagged_text(record.location, words, tags)


def _has_words(record: Record) -> bool:
    """The `tokens` of spaCy and Prodigy are objects, and accompany a text."""
    words = split_cell(record.get(*WORD_FIELDS))
    return record.has_field(*WORD_FIELDS) and not any(isinstance(word, dict) for word in words)


def _read_words(record: Record) -> TaggedText:
    cell = record.get(*TAG_FIELDS)
    tags = None if cell in (None, "") else split_cell(cell)
    return _build_tagged_text(record.location, split_cell(record.get(*WORD_FIELDS)), tags)


TAGGED_WORDS = Format("`tokens` with `ner_tags`", _has_tags, _read_tags)
WORDS = Format("`tokens` alone", _has_words, _read_words)
