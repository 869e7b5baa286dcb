"""Extractive question answering: SQuAD, CMRC 2018, or records with `context`, `question` and `answers`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..evaluation import metrics
from . import build_entry
from .base import Prediction, Task, TaskData
from .example import Example, Reader
from .options import PASSAGE_DEFAULTS, FinetuningOptions
from .records import CONTEXT_FIELDS, QUESTION_FIELDS, Record, normalize_field, parse_collection
from .splits import load_splits
from .windows import IGNORE_INDEX, Window, WindowEncoder

MAX_ANSWER_TOKENS = 64


def _parse_answers(record: Record) -> Iterator[tuple[str, int]]:
    """Yields the text and the stated offset of each answer."""
    answers = parse_collection(record.get("answers")) or record.get("answer") or []
    if isinstance(answers, Mapping) and isinstance(answers.get("text"), list):  # one list for each field, as on the Hub
        answers = [dict(zip(answers, values, strict=True)) for values in zip(*answers.values(), strict=True)]
    for answer in answers if isinstance(answers, list) else [answers]:
        fields = answer if isinstance(answer, Mapping) else {"text": answer}
        if text := str(fields.get("text", "")).strip():
            yield text, start if isinstance(start := fields.get("answer_start"), int) else 0


def _find_answer(context: str, answer: str, start: int) -> tuple[int, int] | None:
    """Returns the occurrence that is nearest to `start`, which is often missing or inexact."""
    spans = (match.span() for match in re.finditer(re.escape(answer), context))
    return min(spans, key=lambda span: abs(span[0] - start), default=None)


class AnswerReader(Reader):
    text_fields = CONTEXT_FIELDS

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        record = Record(location, fields)
        if record.has_field("data", "paragraphs"):
            for child in record.get_list("data", "paragraphs"):
                yield from self.parse_record(location, child)
            return
        context = record.get_text(*CONTEXT_FIELDS)
        for item in (Record(location, qa) for qa in record.get_list("qas")) if record.has_field("qas") else [record]:
            answers = list(_parse_answers(item))
            spans = [span for text, start in answers if (span := _find_answer(context, text, start))]
            texts = [normalize_field(text) for text, _ in answers]
            yield Example(location, context, texts or None, item.get_text(*QUESTION_FIELDS), spans[:1], id=item.id)


class ExtractiveQATask(Task):
    """A long passage is split into windows that overlap by a third. A window without the answer has the target 0."""

    head_name = "KehrlForQuestionAnswering"
    reader = AnswerReader()

    def is_trainable(self, example: Example) -> bool:
        return bool(example.spans)

    def is_correct(self, example: Example, prediction: Any) -> bool:
        return prediction in example.label

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        passage, question = encoder.encode_text(example.text, example.spans), encoder.encode_text(example.pair or "")
        question_indices, windows = range(len(question.ids))[: encoder.pair_width // 2], []
        width = encoder.pair_width - len(question_indices)
        for offset in range(0, max(1, len(passage.ids) - width // 3), width - width // 3):
            indices = range(len(passage.ids))[offset : offset + width]
            row = encoder.build_row((question, question_indices), (passage, indices))
            targets = [0 if example.spans else IGNORE_INDEX] * 2
            for start, end in passage.spans:
                if start in indices and end - 1 in indices:
                    targets = [row.positions[1][index - offset] for index in (start, end - 1)]
            inputs = {"start_positions": targets[0], "end_positions": targets[1]}
            windows.append(Window([row], inputs, passage.offsets[offset : offset + width]))
        return windows

    def decode_logits(self, example: Example, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        """Each window's logits have the shape `(length, 2)`."""
        candidates = []
        for window, array in zip(windows, logits, strict=True):
            starts, ends = array[window.rows[0].positions[1]].T
            lengths = np.arange(len(ends)) - np.arange(len(starts))[:, None]
            scores = np.where((lengths >= 0) & (lengths < MAX_ANSWER_TOKENS), starts[:, None] + ends, -np.inf)
            first, last = divmod(int(scores.argmax()), len(ends))
            candidates.append((float(scores.max()), window.alignment[first][0], window.alignment[last][1]))
        _, start, end = max(candidates)
        return {"prediction": example.text[start:end].strip()}

    def build_scorer(self) -> metrics.Scorer:
        return metrics.Cmrc().compute

    def predict_majority(self, examples: Sequence[Example]) -> None:
        return None


def load_data(options: FinetuningOptions) -> TaskData:
    return TaskData(ExtractiveQATask(), load_splits(options, AnswerReader()))


ENTRY = build_entry(FinetuningOptions, load_data, **PASSAGE_DEFAULTS)
