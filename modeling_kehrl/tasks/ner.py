"""Named entities: column files such as CoNLL-2003, records of words and tags, or texts with character spans."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..evaluation import metrics
from ..evaluation.metrics.tags import convert_to_iob2, extract_tag_spans
from ..utils.files import (
    HEADER_SEARCH_ROWS,
    JSON_TYPES,
    Records,
    get_file_type,
    normalize_header,
    read_records,
    read_rows,
)
from . import build_entry
from .base import Prediction, Task, TaskData, compute_softmax
from .example import Example, Reader
from .formats import Format, columns, read_format, spans, tags
from .labels import build_task
from .options import FinetuningOptions
from .records import TEXT_FIELDS, Record
from .splits import load_splits
from .windows import IGNORE_INDEX, Window, WindowEncoder


def _read_records(path: Path) -> Records:
    return read_records(path, *TEXT_FIELDS, *tags.WORD_FIELDS, "data")


def _is_sentence_table(path: Path) -> bool:
    """A TSV file is a table of sentences if one of its first rows names a text column among several."""
    if get_file_type(path) != ".tsv":
        return get_file_type(path) in (".csv", ".xlsx")
    rows = (row for _, row in islice(read_rows(path), HEADER_SEARCH_ROWS) if len(row) > 1)
    return any(normalize_header(cell) in (*TEXT_FIELDS, *tags.WORD_FIELDS) for row in rows for cell in row)


FILE_FORMATS = (
    Format("JSON or Parquet", lambda path: get_file_type(path) in (*JSON_TYPES, ".parquet"), _read_records),
    Format("a word and its tag on each row", columns.has_tag_column, columns.read_columns),
    Format("a sentence on each row of a table", _is_sentence_table, _read_records),
)
# For any other file, in training and in prediction:
_UNTAGGED_WORDS = Format("a word on each line", lambda _: True, columns.read_columns)
_PLAIN_TEXT = Format("a text on each line", lambda _: True, _read_records)
RECORD_FORMATS = (tags.TAGGED_WORDS, spans.LABEL_STUDIO, spans.CLUENER, spans.SPANS, tags.WORDS, spans.TEXT)
# In prediction, annotated spans are ignored, so that they do not influence where the words are split.
_PREDICTION_FORMATS = (tags.TAGGED_WORDS, tags.WORDS, spans.TEXT, spans.LABEL_STUDIO, spans.SPANS)


@dataclass
class NerReader(Reader):
    for_prediction: bool = False

    def read_file(self, path: Path) -> Records:
        return read_format([*FILE_FORMATS, _PLAIN_TEXT if self.for_prediction else _UNTAGGED_WORDS], path, path)

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        if isinstance(fields, list | tuple) and len(fields) == 2 and isinstance(fields[1], Mapping):
            fields = {"text": fields[0], **fields[1]}  # spaCy's (text, {"entities": spans})
        record = Record(location, fields)
        if record.has_field("classes") and record.has_field("annotations"):  # NER Annotator's list of spaCy tuples
            for number, item in enumerate(record.get_list("annotations"), 1):
                yield from self.parse_record(f"{location}, annotation {number}", item) if item else ()
            return
        formats = _PREDICTION_FORMATS if self.for_prediction else RECORD_FORMATS
        text, word_spans, word_tags = read_format(formats, record, location)
        yield Example(location, text, word_tags, spans=word_spans, id=record.id)


class NerTask(Task):
    """A word is tagged at its first token. A long sentence is split between words."""

    head_name = "KehrlForTokenClassification"
    reader = NerReader(for_prediction=True)

    def list_classes(self, example: Example) -> Sequence[str]:
        return ["O", *(f"{prefix}-{tag[2:]}" for tag in example.label if tag != "O" for prefix in "BI")]

    def list_labels(self, example: Example) -> Sequence[str]:
        return [tag[2:] for tag in example.label if tag.startswith("B-")]

    def list_entities(self, example: Example) -> list[str]:
        return [entity["text"] for entity in self.describe_example(example)["entities"]]

    def describe_example(self, example: Example) -> dict[str, Any]:
        entities = [
            example.describe_span(example.spans[start][0], example.spans[end - 1][1]) | {"type": entity_type}
            for entity_type, start, end in extract_tag_spans(example.label or [])
        ]
        return {"text": example.text, "entities": None if example.label is None else entities}

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        text, windows = encoder.encode_text(example.text, example.spans, "word"), []
        starts = np.array([start for start, _ in text.spans], np.int64)
        tag_ids = np.array([self.label_ids.get(tag, IGNORE_INDEX) for tag in example.label or [""] * len(starts)])
        for indices in text.split_tokens(encoder.width):
            row, words = encoder.build_row((text, indices)), slice(*starts.searchsorted((indices.start, indices.stop)))
            labels, positions = np.full(len(row.ids), IGNORE_INDEX), row.positions[0][starts[words] - indices.start]
            labels[positions] = tag_ids[words]
            windows.append(Window([row], {"labels": labels}, positions))
        return windows

    def decode_logits(self, example: Example, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        word_logits = [array[window.alignment] for window, array in zip(windows, logits, strict=True)]
        probabilities = compute_softmax(np.concatenate(word_logits))
        word_tags = convert_to_iob2([self.labels[index] for index in probabilities.argmax(1)])
        entities = [
            {
                "type": entity_type,
                "text": example.text[example.spans[start][0] : example.spans[end - 1][1]],
                "start": example.source_spans[start][0],
                "end": example.source_spans[end - 1][1],
                "score": float(probabilities[start:end].max(1).mean()),
            }
            for entity_type, start, end in extract_tag_spans(word_tags)
        ]
        return {"prediction": word_tags, "entities": entities}

    def build_scorer(self) -> metrics.Scorer:
        return metrics.SpanF1().compute

    def predict_majority(self, examples: Sequence[Example]) -> list[Any]:
        ((tag, _),) = Counter(tag for example in examples for tag in example.label).most_common(1)
        return [[tag] * len(example.label) for example in examples]


def load_data(options: FinetuningOptions) -> TaskData:
    splits = load_splits(options, NerReader())
    return TaskData(build_task(NerTask, splits), splits)


ENTRY = build_entry(FinetuningOptions, load_data, learning_rate=1e-4, num_train_epochs=2)
