"""Entity typing: Open Entity, or records with `text`, `start`, `end`, and `labels` or one `label`."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from . import build_entry
from .base import TaskData
from .classification import ClassificationTask
from .example import Example, Reader
from .labels import build_task, infer_problem_type
from .options import FinetuningOptions
from .records import LABEL_FIELDS, TEXT_FIELDS, Record, resolve_spans
from .splits import load_splits
from .windows import Window, WindowEncoder


class TypingReader(Reader):
    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        record = Record(location, fields)
        spans, text = [(record.get_integer("start"), record.get_integer("end"))], record.get_text(*TEXT_FIELDS)
        spans = resolve_spans(location, text, spans, [record.get("mention")])
        yield Example(location, text, record.get_label(*LABEL_FIELDS), spans=spans, id=record.id)


class EntityTypingTask(ClassificationTask):
    """A long text is truncated to the tokens that are nearest to its spans."""

    head_name = "KehrlForEntityClassification"
    reader: ClassVar[Reader] = TypingReader()

    def list_entities(self, example: Example) -> list[str]:
        return [example.text[start:end] for start, end in example.spans]

    def describe_example(self, example: Example) -> dict[str, Any]:
        return {"text": example.text, "entity": example.describe_span(*example.spans[0]), "label": example.label}

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        text = encoder.encode_text(example.text, example.spans, "entity")
        indices, (starts, ends) = np.arange(len(text.ids))[:, None], np.array(text.spans).T
        distances = np.maximum(starts - indices, indices + 1 - ends).clip(0) + abs(indices - starts) / len(indices)
        selected = np.sort(distances.min(1).argsort(kind="stable")[: encoder.width])
        row = encoder.build_row((text, selected))
        entity_spans = row.positions[0][0] + selected.searchsorted(text.spans)
        return [Window([row], {"entity_spans": entity_spans, "labels": self.encode_label(example.label)})]


def load_data(options: FinetuningOptions) -> TaskData:
    splits = load_splits(options, TypingReader())
    return TaskData(build_task(EntityTypingTask, splits, infer_problem_type(splits["train"])), splits)


ENTRY = build_entry(FinetuningOptions, load_data, per_device_train_batch_size=16)
