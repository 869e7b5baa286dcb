"""NER records with character spans, from doccano, Label Studio, spaCy, Prodigy, CLUENER or `kehrl predict`."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import regex

from ...data.tokens import Span
from ...utils.errors import InputError
from ..records import LABEL_FIELDS, TEXT_FIELDS, Record, normalize_field, parse_collection, resolve_spans
from . import Format
from .tags import DEFAULT_TYPE, TaggedText

_SPAN_FIELDS = ("entities", "ents", "spans", *LABEL_FIELDS, "annotations", "ner")
_START_FIELDS, _END_FIELDS = (
    tuple(pattern.format(side) for pattern in ("{}", "{}_offset", "{}_char", "{}_idx")) for side in ("start", "end")
)
_WORD = regex.compile(r"\p{Han}|[[\w\p{M}]--\p{Han}]+(?:[-.,][[\w\p{M}]--\p{Han}]+)*|['’]s\b|\S", regex.V1)


class _Entity(NamedTuple):
    span: Span
    type: str
    text: str | None = None  # what `span` should select, if the file says so


def _split_words(text: str, boundaries: list[int]) -> list[Span]:
    """Returns the spans of the words of `text`. No word crosses one of the ascending offsets in `boundaries`."""
    segments = pairwise([0, *boundaries, len(text)])
    return [word.span() for start, end in segments for word in _WORD.finditer(text, start, end) if word[0].strip()]


def _remove_spacing(text: str) -> str:
    """Label Studio writes a line break in a span's text as a backslash and an n."""
    return "".join(normalize_field(text).replace("\\n", "").casefold().split())


def _parse_entity(location: str, item: Any) -> _Entity:
    if isinstance(item, list | tuple):
        item = dict(zip(("start", "end", "type"), item, strict=False))
    record = Record(location, item)
    label = record.get_label("type", *LABEL_FIELDS, "entity_type", "entity_group", "tag", "entity")
    if isinstance(label, list) and len(label) > 1:
        raise InputError(f"{location}: a span has the types {label}, but NER allows one; use --task typing")
    entity_type = normalize_field(label[0] if label and isinstance(label, list) else label or DEFAULT_TYPE)
    span = record.get_integer(*_START_FIELDS), record.get_integer(*_END_FIELDS)
    text = record.get("text", *["entity"] * record.has_field("type"))  # CMeEE's `entity` is the text, and not the type
    return _Entity(span, entity_type, text if isinstance(text, str) else None)


def _tag_words(location: str, text: str, items: list[Any] | None) -> TaggedText:
    """Converts spans to one tag for each word, and splits a word that a span starts or ends in."""
    if items is None:
        return TaggedText(text, _split_words(text, []), None)
    parsed = [_parse_entity(location, item) for item in items]
    spans = resolve_spans(location, text, [entity.span for entity in parsed], [entity.text for entity in parsed])
    for (start, end), entity in zip(spans, parsed, strict=True):
        if entity.text and _remove_spacing(entity.text) != _remove_spacing(text[start:end]):
            raise InputError(f"{location}: {start} to {end} selects {text[start:end][:40]!r}, not {entity.text[:40]!r}")
    entities = sorted({(*span, entity.type) for span, entity in zip(spans, parsed, strict=True)})
    words = _split_words(text, sorted({offset for span in spans for offset in span}))
    starts, tags = [start for start, _ in words], ["O"] * len(words)
    for start, end, entity_type in entities:
        first, stop = bisect_left(starts, start), bisect_right(starts, end - 1)
        if tags[first] != "O":
            overlap = f"the {entity_type} span {text[start:end][:40]!r} at {start} overlaps a {tags[first][2:]} span"
            raise InputError(f"{location}: {overlap}, but a word can have only one tag: remove one of them")
        tags[first:stop] = [f"B-{entity_type}", *[f"I-{entity_type}"] * (stop - first - 1)]
    return TaggedText(text, words, tags)


def _find_spans(record: Record) -> list[Any] | None:
    """Returns the record's list of spans. Label Studio names that field after the project's label control."""
    is_label_studio = record.has_field("annotation_id")  # it omits the field from a row without entities
    values = map(parse_collection, record.fields.values() if is_label_studio else map(record.get, _SPAN_FIELDS))
    lists = [value for value in values if isinstance(value, list | tuple)]
    span_lists = [items for items in lists if all(isinstance(item, Mapping | list | tuple) for item in items)]
    if is_label_studio:
        return [item for items in span_lists for item in items if isinstance(item, Mapping) and "labels" in item]
    return next(filter(None, map(list, span_lists)), [] if span_lists else None)


def _has_spans(record: Record) -> bool:
    return isinstance(record.get(*TEXT_FIELDS, "data"), str) and _find_spans(record) is not None


def _read_spans(record: Record) -> TaggedText:
    is_rejected = record.get("answer") in ("reject", "ignore")  # by a Prodigy annotator
    items = None if is_rejected else _find_spans(record)
    return _tag_words(record.location, record.get_text(*TEXT_FIELDS, "data"), items)


def _read_label_studio(record: Record) -> TaggedText:
    """A task without a submitted annotation is unlabeled. Annotations must agree, unless one is ground truth."""
    location, data = record.location, Record(record.location, record.get("data"))
    texts = [value for value in data.fields.values() if isinstance(value, str)]
    text = texts[0] if len(texts) == 1 else data.get_text(*TEXT_FIELDS)
    names = ("annotations", "completions")
    annotations = [Record(location, item) for item in record.get_list(*names)] if record.get(*names) else []
    submitted = [annotation for annotation in annotations if not annotation.get("was_cancelled", "skipped")]
    versions = []
    for annotation in [annotation for annotation in submitted if annotation.get("ground_truth")] or submitted:
        results = [Record(location, item) for item in annotation.get_list("result")]
        versions.append(_tag_words(location, text, [r.get("value") for r in results if r.get("type") == "labels"]))
    if any(version != versions[0] for version in versions):
        raise InputError(f"{location}: its {len(versions)} annotations differ: keep one, or mark it as ground truth")
    return versions[0] if versions else _tag_words(location, text, None)


def _read_cluener(record: Record) -> TaggedText:
    """Reads `"label": {type: {name: [[start, inclusive end]]}}`."""
    items = []
    for entity_type, names in record.get("label").items():
        for name, spans in names.items() if isinstance(names, Mapping) else [("", names)]:
            for span in Record(record.location, {"label": spans}).get_list("label"):
                start, last = Record(record.location, {"label": span}).get_span("label")
                items.append({"start": start, "end": last + 1, "type": entity_type, "text": name})
    return _tag_words(record.location, record.get_text(*TEXT_FIELDS), items)


SPANS = Format("`text` with `entities` as [start, end, type]", _has_spans, _read_spans)
LABEL_STUDIO = Format("a Label Studio task", lambda record: isinstance(record.get("data"), Mapping), _read_label_studio)
CLUENER = Format("CLUENER's `label`", lambda record: isinstance(record.get("label"), Mapping), _read_cluener)
TEXT = Format(
    "`text` alone",
    lambda record: record.has_field(*TEXT_FIELDS),
    lambda record: _tag_words(record.location, record.get_text(*TEXT_FIELDS), None),
)
