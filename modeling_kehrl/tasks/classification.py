"""Classification or regression of texts or text pairs, in CSV, TSV, xlsx, JSON Lines or Parquet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..evaluation import metrics
from . import build_entry
from .base import Prediction, Task, TaskData, compute_softmax
from .example import Example, Reader
from .labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, build_task, infer_problem_type
from .options import FinetuningOptions, declare_option
from .records import LABEL_FIELDS, TEXT_FIELDS, Record
from .splits import load_splits
from .windows import IGNORE_INDEX, Window, WindowEncoder

PAIR_FIELDS = ("text_pair", "sentence2", "hypothesis", "text_b", "text2", "question2", "question")
MAX_PAIRED_WINDOWS = 4  # of a pair's shorter text, for each window of the longer one


@dataclass
class ClassificationOptions(FinetuningOptions):
    text_column: str | None = declare_option(None, "the text's column, if not text, sentence or sentence1")
    pair_column: str | None = declare_option(None, "the second text's column, if not text_pair or sentence2")
    label_column: str | None = declare_option(None, "the label's column, if not label or labels")
    label_separator: str | None = declare_option(None, "separates several labels in one cell")
    problem_type: str | None = declare_option(
        None, "inferred from the labels by default", choices=[SINGLE_LABEL, MULTI_LABEL, REGRESSION]
    )


def _select_fields(column: str | None, default_fields: Sequence[str]) -> Sequence[str]:
    return default_fields if column in (None, default_fields[0]) else [str(column)]


@dataclass
class TextReader(Reader):
    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None
    label_separator: str | None = None
    missing_label: str | None = None  # marks an unlabeled row

    def __post_init__(self) -> None:
        self.text_fields = _select_fields(self.text_column, TEXT_FIELDS)

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        record, pair_fields = Record(location, fields), _select_fields(self.pair_column, PAIR_FIELDS)
        text = record.get_text(*self.text_fields)
        pair = record.get_text(*pair_fields) if self.pair_column or record.has_field(*pair_fields) else None
        label = record.get_label(*_select_fields(self.label_column, LABEL_FIELDS), separator=self.label_separator)
        yield Example(location, text, None if label == self.missing_label else label, pair, id=record.id)


def _pair_windows(first_count: int, second_count: int) -> list[tuple[int, int]]:
    """Returns index pairs of two texts' windows. Each window of the longer text is paired with the
    `MAX_PAIRED_WINDOWS` of the shorter one that are nearest in relative position, which keeps the cost linear.

    >>> _pair_windows(2, 2), len(_pair_windows(100, 100))
    ([(0, 0), (0, 1), (1, 0), (1, 1)], 400)
    """
    if first_count < second_count:
        return sorted((first, second) for second, first in _pair_windows(second_count, first_count))
    width = min(second_count, MAX_PAIRED_WINDOWS)
    centered = (index * second_count // first_count - width // 2 for index in range(first_count))
    starts = (min(max(start, 0), second_count - width) for start in centered)
    return [(first, start + offset) for first, start in enumerate(starts) for offset in range(width)]


class ClassificationTask(Task):
    """A long text is split into windows, whose logits are averaged by length."""

    head_name = "KehrlForSequenceClassification"
    reader: ClassVar[Reader] = TextReader()

    def list_classes(self, example: Example) -> Sequence[str]:
        return {SINGLE_LABEL: [example.label], MULTI_LABEL: example.label}.get(self.problem_type or "", ())

    def encode_label(self, label: Any) -> Any:
        if self.problem_type == SINGLE_LABEL:
            return self.label_ids.get(label, IGNORE_INDEX)
        if self.problem_type == REGRESSION:
            return np.float32(IGNORE_INDEX if label is None else label)
        return np.array([IGNORE_INDEX if label is None else name in label for name in self.labels], np.float32)

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        text, width = encoder.encode_text(example.text), encoder.pair_width
        if example.pair is None:
            rows = [encoder.build_row((text, indices)) for indices in text.split_tokens(encoder.width)]
        else:
            pair = encoder.encode_text(example.pair)
            text_ranges = text.split_tokens(max(width // 2, width - len(pair.ids)))
            pair_ranges = pair.split_tokens(max(width // 2, width - len(text.ids)))
            index_pairs = _pair_windows(len(text_ranges), len(pair_ranges))
            rows = [encoder.build_row((text, text_ranges[i]), (pair, pair_ranges[j])) for i, j in index_pairs]
        return [Window([row], {"labels": self.encode_label(example.label)}) for row in rows]

    def decode_logits(self, example: Example, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        mean = np.average(logits, axis=0, weights=[len(window.rows[0].ids) for window in windows])
        if self.problem_type == REGRESSION:
            return {"prediction": float(mean[0])}
        if self.problem_type == MULTI_LABEL:
            scores = {self.labels[index]: float(1 / (1 + np.exp(-mean[index]))) for index in np.flatnonzero(mean > 0)}
            return {"prediction": list(scores), "scores": scores}
        return {"prediction": self.labels[mean.argmax()], "score": float(compute_softmax(mean).max())}

    def build_scorer(self) -> metrics.Scorer:
        metric_classes = {MULTI_LABEL: metrics.MultiLabelF1, REGRESSION: metrics.Regression}
        return metric_classes.get(self.problem_type or "", metrics.Accuracy)().compute

    def predict_majority(self, examples: Sequence[Example]) -> list[Any] | None:
        if self.problem_type == REGRESSION:
            return [float(np.mean([example.label for example in examples]))] * len(examples)
        return super().predict_majority(examples)


def load_data(options: ClassificationOptions) -> TaskData:
    reader = TextReader(options.text_column, options.pair_column, options.label_column, options.label_separator)
    splits = load_splits(options, reader)
    problem_type = options.problem_type or infer_problem_type(splits["train"])
    return TaskData(build_task(ClassificationTask, splits, problem_type), splits)


ENTRY = build_entry(ClassificationOptions, load_data)
