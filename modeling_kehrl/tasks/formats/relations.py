"""The layouts of relation data. Each record format returns a text, and the character spans of its head and tail."""

import re
from collections.abc import Mapping
from pathlib import Path

from ...data.tokens import Span
from ...data.word_joining import join_words
from ...utils.errors import InputError
from ...utils.files import RECORD_TYPES, Records, get_file_type, read_lines, read_records
from ..records import TEXT_FIELDS, Record, parse_collection, resolve_spans
from . import Format

TextWithSpans = tuple[str, list[Span]]

_WORD_FIELDS = ("token", "tokens")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_SEMEVAL_SENTENCE = re.compile(r'(\d+)\s+"(.*)"')
_PLACEHOLDER = re.compile(r"@[A-Z][A-Z-]*\$")


def _read_semeval(path: Path) -> Records:
    """Reads a numbered sentence in quotes, followed by its relation and a comment unless the file is unlabeled."""
    location, record = "", dict[str, str]()
    for line_number, line in enumerate(map(str.strip, read_lines(path)), 1):
        if sentence := _SEMEVAL_SENTENCE.fullmatch(line):
            yield from [(location, record)] if record else ()
            location, record = f"{path}, line {line_number}", {"id": sentence[1], "text": sentence[2]}
        elif line and not line.startswith("Comment"):
            if not record or "relation" in record:
                raise InputError(f"{path}, line {line_number}: expected a number and a quoted sentence, as in SemEval")
            record["relation"] = line
    yield from [(location, record)] if record else ()


def _get_text(record: Record) -> str:
    return record.get_text(*TEXT_FIELDS) if record.has_field(*TEXT_FIELDS) else ""


def _convert_word_spans(record: Record, word_spans: list[Span]) -> TextWithSpans:
    """`word_spans` are word indices with an exclusive end."""
    text, words = join_words([_BRACKETS.get(str(word), str(word)) for word in record.get_list(*_WORD_FIELDS)])
    if not all(0 <= start < end <= len(words) for start, end in word_spans):
        raise InputError(f"{record.location}: the words {word_spans} are not spans of its text of {len(words)} words")
    return text, [(words[start][0], words[end - 1][1]) for start, end in word_spans]


def _read_tacred(record: Record) -> TextWithSpans:
    return _convert_word_spans(record, [(first, last + 1) for first, last in map(record.get_span, ("subj", "obj"))])


def _read_opennre(record: Record) -> TextWithSpans:
    """`pos` counts words if the record has `token`, and characters otherwise."""
    entities = [Record(f"{record.location}, `{role}`", parse_collection(record.get(role))) for role in "ht"]
    spans = [entity.get_span("pos") for entity in entities]
    if record.has_field(*_WORD_FIELDS):
        return _convert_word_spans(record, spans)
    text, names = record.get_text(*TEXT_FIELDS), [entity.get("name") for entity in entities]
    return text, resolve_spans(record.location, text, spans, names)


def _read_wsc(record: Record) -> TextWithSpans:
    target = Record(record.location, record.get("target"))
    starts = [target.get_integer(f"span{n}_index") for n in (1, 2)]
    spans = [(start, start + len(target.get_text(f"span{n}_text"))) for n, start in enumerate(starts, 1)]
    return record.get_text(*TEXT_FIELDS), spans


def _read_offsets(record: Record) -> TextWithSpans:
    text, roles = record.get_text(*TEXT_FIELDS), (("head", "subject"), ("tail", "object"))
    entities = [parse_collection(record.get(*names)) for names in roles]
    texts = [entity.get("text") if isinstance(entity, Mapping) else entity for entity in entities]
    return text, resolve_spans(record.location, text, [record.get_span(*names) for names in roles], texts)


def _build_marker_format(*markers: str) -> Format:
    """`markers` open the head, close the head, open the tail and close the tail, within the text."""
    description = "`text` with one {}head{} and one {}tail{}".format(*markers)
    # An opening marker that is never closed, such as the "<<" of "x << y", is text.
    pairs = zip(map(re.escape, markers[::2]), map(re.escape, markers[1::2]), strict=True)
    patterns = [re.compile(f"(?s)({opening})(?:(?!{opening}).)+?({closing})") for opening, closing in pairs]

    def read_markers(record: Record) -> TextWithSpans:
        matches = [list(pattern.finditer(_get_text(record))) for pattern in patterns]
        if any(len(role_matches) != 1 for role_matches in matches):
            raise InputError(f"{record.location}: expected {description}")
        marker_spans, text = [match.span(group) for (match,) in matches for group in (1, 2)], matches[0][0].string
        offsets = [
            offset - sum(end - start for start, end in marker_spans if start < offset) for offset, _ in marker_spans
        ]
        for start, end in sorted(marker_spans, reverse=True):
            text = text[:start] + text[end:]
        return text, [(offsets[0], offsets[1]), (offsets[2], offsets[3])]

    return Format(description, lambda record: all(marker in _get_text(record) for marker in markers[::2]), read_markers)


def _read_placeholders(record: Record) -> TextWithSpans:
    """Reads the BLUE and BioBERT layout. One placeholder, such as @CHEM-GENE$, stands for both entities."""
    spans = [match.span() for match in _PLACEHOLDER.finditer(_get_text(record))]
    if len(spans) > 2:
        raise InputError(f"{record.location}: expected two placeholders such as @GENE$, not {len(spans)}")
    return _get_text(record), [spans[0], spans[-1]]


FILE_FORMATS = (
    Format("records", lambda path: get_file_type(path) in RECORD_TYPES, lambda path: read_records(path, *TEXT_FIELDS)),
    Format("SemEval-2010 Task 8", lambda _: True, _read_semeval),
)
RECORD_FORMATS = (
    Format("OpenNRE's `h` and `t`", lambda record: record.has_field("h") and record.has_field("t"), _read_opennre),
    Format("TACRED's `token`", lambda record: record.has_field(*_WORD_FIELDS), _read_tacred),
    Format("WSC's `target`", lambda record: isinstance(record.get("target"), Mapping), _read_wsc),
    _build_marker_format("<e1>", "</e1>", "<e2>", "</e2>"),
    Format(
        "`text` with `head` and `tail` offsets",
        lambda record: record.has_field("head", "head_start", "subject", "subject_start"),
        _read_offsets,
    ),
    _build_marker_format("[E1]", "[/E1]", "[E2]", "[/E2]"),
    _build_marker_format("<< ", " >>", "[[ ", " ]]"),  # ChemProt
    _build_marker_format("<<", ">>", "[[", "]]"),
    Format("placeholders such as @GENE$", lambda record: _PLACEHOLDER.search(_get_text(record)), _read_placeholders),
)
