"""One example of any task, and the interface of the readers that produce examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.chunks import normalize_text
from ..data.tokens import Span
from ..graph import Mention
from ..utils.files import Records, check_unicode, read_records
from .records import TEXT_FIELDS, check_spans, normalize_field


@dataclass
class Example:
    location: str  # the file and row
    text: str
    label: Any = None  # a class, a number, a list of classes, tags or answers, or a choice's index; None if unlabeled
    pair: str | None = None  # a second text, or the question
    spans: Sequence[Span] = ()  # the entities, the words, or the answer
    choices: Sequence[str] = ()
    id: Any = None
    source_spans: Sequence[Span] = field(init=False, repr=False)  # `spans` before the text was normalized

    def __post_init__(self) -> None:
        labels = self.label if isinstance(self.label, list) else [self.label]
        check_unicode("".join(map(str, (self.text, self.pair, *self.choices, *labels))), self.location)
        check_spans(self.location, self.text, self.spans)
        self.source_spans = self.spans
        self.text, mentions = normalize_text(self.text, [Mention(*span, (), 0.0) for span in self.spans])
        self.spans = [(start, end) for start, end, _, _ in mentions]
        self.pair = self.pair and normalize_field(self.pair)
        self.choices = [*map(normalize_field, self.choices)]

    def describe_span(self, start: int, end: int) -> dict[str, Any]:
        return {"start": start, "end": end, "text": self.text[start:end]}


Splits = dict[str, list[Example]]


class Reader:
    """`read_file` yields a file's records. `parse_record` converts one, which may also come from the Hub or Python."""

    text_fields: Sequence[str] = TEXT_FIELDS  # one of them identifies a table's header row

    def read_file(self, path: Path) -> Records:
        return read_records(path, *self.text_fields)

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        raise NotImplementedError

    def read_examples(self, *sources: Records) -> Iterator[Example]:
        """An example without an id gets its index as its id."""
        examples = (example for records in sources for record in records for example in self.parse_record(*record))
        for index, example in enumerate(examples):
            example.id = index if example.id is None else example.id
            yield example


def select_labeled(*splits: Sequence[Example]) -> list[Example]:
    return [example for examples in splits for example in examples if example.label is not None]
