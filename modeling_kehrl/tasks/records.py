"""The fields of one input record, including lists and numbers as JSON, pandas and NumPy write them in a cell."""

import ast
import json
import re
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..data.offsets import resolve_offsets
from ..data.tokens import Span
from ..utils.errors import InputError
from ..utils.files import format_cell, normalize_header

TEXT_FIELDS = ("text", "sentence", "sentence1", "premise", "sent", "text_a", "text1", "question1")
LABEL_FIELDS = ("label", "labels")
CONTEXT_FIELDS, QUESTION_FIELDS = ("context", "context_text", "text"), ("question", "query_text")

_LITERAL = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?+|None|True|False)"""
_ITEM = rf"(?:np\.\w++\({_LITERAL}\)|{_LITERAL})"  # NumPy 2 prints a scalar as np.str_('a')
_ITEMS = rf"\s*+(?:{_ITEM}(?:\s*+,\s*+|\s++|(?=[\])}}])))*+"  # NumPy separates an array's items by spaces
_FLAT_COLLECTION = re.compile(rf"\[{_ITEMS}\]|\{{{_ITEMS}\}}|\((?!\s*+{_ITEM}\s*+\)){_ITEMS}\)|set\(\)")
_CAPTURED_LITERAL = re.compile(rf"(?:np\.\w++\()?({_LITERAL})")
_LIST_OPENING = re.compile(r"""\s*(?:\[\s*['"]|\[{3})""")
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))\.0*")


def parse_collection(value: Any) -> Any:
    """Returns the list or mapping that a cell serializes. Any other value is returned unchanged.

    >>> [parse_collection(cell) for cell in ("['a', 'b']", "['a' 'b']", "(0, 3)", "[deleted]")]
    [['a', 'b'], ['a', 'b'], [0, 3], '[deleted]']
    """
    if not isinstance(value, str) or not (cell := value.strip()).startswith(("[", "(", "{", "set()")):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _FLAT_COLLECTION.fullmatch(cell):  # literal_eval of the entire cell would read ['a' 'b'] as ['ab']
            return [ast.literal_eval(literal) for literal in _CAPTURED_LITERAL.findall(cell)]
        if isinstance(parsed := ast.literal_eval(cell), list | dict):
            return parsed
    return value


def strip_zero_fraction(text: str) -> str:
    """pandas writes a column of integers with a fraction if any of its cells is empty.

    >>> [strip_zero_fraction(text) for text in ("1.0", "1.10", "007", "007.0")]
    ['1', '1.10', '007', '007.0']
    """
    return match[1] if (match := _ZERO_FRACTION.fullmatch(text)) else text


def normalize_field(value: Any) -> str:
    """Returns `value` as NFC text without surrounding whitespace."""
    return unicodedata.normalize("NFC", str(value).lower() if isinstance(value, bool) else format_cell(value)).strip()


def check_spans(location: str, text: str, spans: Sequence[Span]) -> None:
    for start, end in spans:
        if not (0 <= start < end <= len(text) and text[start:end].strip()):
            raise InputError(f"{location}: {start} to {end} is not a span of its {len(text)} characters")


def resolve_spans(location: str, text: str, spans: list[Span], span_texts: Sequence[Any]) -> list[Span]:
    """Returns `spans` as character offsets with an exclusive end, even if the file counts UTF-16 code units or bytes.

    Args:
        span_texts: For each span, the string that it should select. Any other value means that this is unknown.
    """
    expected = [value if isinstance(value, str) else None for value in span_texts]
    pairs = list(zip(spans, expected, strict=True))
    if all(text[start:end] != name == text[start : end + 1] for (start, end), name in pairs):  # inclusive ends
        spans = [(start, end + 1) for start, end in spans]
    spans = resolve_offsets(text, spans, location, expected)
    check_spans(location, text, spans)
    return spans


class Record:
    """Looks up a field under any of several names, ignoring case. Errors name `location`, the file and row."""

    def __init__(self, location: str, fields: Any) -> None:
        if not isinstance(fields, Mapping):
            raise InputError(f"{location}: expected an object with named fields, found {type(fields).__name__}")
        self.location, self.fields = location, {normalize_header(name): value for name, value in fields.items()}
        self.id = self.get("id", "idx", "query_id")

    def get(self, *names: str) -> Any:
        return next((self.fields[key] for key in map(normalize_header, names) if key in self.fields), None)

    def has_field(self, *names: str) -> bool:
        return any(normalize_header(name) in self.fields for name in names)

    def _require_field(self, *names: str) -> Any:
        if not self.has_field(*names):
            raise InputError(f"{self.location}: no `{names[0]}` among its fields ({', '.join(self.fields)})")
        return self.get(*names)

    def get_text(self, *names: str) -> str:
        if isinstance(value := self._require_field(*names), list | Mapping):
            raise InputError(f"{self.location}: `{names[0]}` must be text, not {type(value).__name__}")
        return format_cell(value)

    def get_list(self, *names: str) -> list[Any]:
        if not isinstance(value := parse_collection(self._require_field(*names)), list | tuple):
            raise InputError(f"{self.location}: `{names[0]}` must be a list, not {type(value).__name__}")
        return list(value)

    def get_integer(self, *names: str) -> int:
        if not (value := strip_zero_fraction(self.get_text(*names).strip())).removeprefix("-").isdecimal():
            raise InputError(f"{self.location}: `{names[0]}` must be an integer, not {value!r}")
        return int(value)

    def get_span(self, *names: str) -> Span:
        """Reads `{"start": 0, "end": 3}`, `[0, 3]`, or two columns such as `head_start` and `head_end`."""
        start_names, end_names = ([f"{name}_{side}" for name in names] for side in ("start", "end"))
        if self.has_field(*start_names):
            return self.get_integer(*start_names), self.get_integer(*end_names)
        if isinstance(value := parse_collection(self._require_field(*names)), list | tuple) and len(value) == 2:
            value = {"start": value[0], "end": value[1]}
        span = Record(f"{self.location}, `{names[0]}`", value)
        return span.get_integer("start"), span.get_integer("end")

    def get_label(self, *names: str, separator: str | None = None) -> Any:
        """A class name stays a string, even "007" or "NA". A JSON number with a decimal point stays a float."""
        cell = self.get(*names)
        value = parsed if isinstance(parsed := parse_collection(cell), list) else cell
        is_nested = isinstance(value, list | tuple) and any(isinstance(item, list | tuple | dict) for item in value)
        if is_nested or (isinstance(value, str) and _LIST_OPENING.match(value)):
            message = f"the label {reprlib.repr(cell)} is not a complete, flat list such as ['a', 'b']"
            raise InputError(f"{self.location}: {message}")
        if isinstance(value, list | tuple) or (separator and isinstance(value, str)):
            return sorted(set(map(normalize_field, value.split(separator) if isinstance(value, str) else value)) - {""})
        return value if isinstance(value, float) and value == value else normalize_field(value) or None
