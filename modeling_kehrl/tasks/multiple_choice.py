"""Multiple choice: C3, or records with `context`, `question`, `choice`, and the `answer` as text or as an index."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..evaluation import metrics
from ..utils.errors import InputError
from . import build_entry
from .base import Prediction, Task, TaskData, compute_softmax
from .example import Example, Reader
from .options import PASSAGE_DEFAULTS, FinetuningOptions
from .records import CONTEXT_FIELDS, QUESTION_FIELDS, Record, normalize_field
from .splits import load_splits
from .windows import IGNORE_INDEX, Window, WindowEncoder

DEFAULTS = PASSAGE_DEFAULTS | {"learning_rate": 2e-5}


class ChoiceReader(Reader):
    text_fields = CONTEXT_FIELDS

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        if isinstance(fields, list) and len(fields) >= 2 and isinstance(fields[1], list):  # C3: [passage, questions]
            for question in fields[1]:
                yield from self.parse_record(location, Record(location, question).fields | {"context": fields[0]})
            return
        record = Record(location, fields)
        lines, answer = record.get(*CONTEXT_FIELDS), record.get("answer", "label")
        context = "\n".join(map(str, lines)) if isinstance(lines, list) else record.get_text(*CONTEXT_FIELDS)
        choices = [*map(normalize_field, record.get_list("choice", "choices"))]
        if isinstance(answer, str) and normalize_field(answer) in choices:
            answer = choices.index(normalize_field(answer))
        if not choices or answer not in (None, "", *range(len(choices))):
            raise InputError(f"{location}: the answer {answer!r} is not one of its {len(choices)} choices")
        label = None if answer in (None, "") else int(answer)
        yield Example(location, context, label, record.get_text(*QUESTION_FIELDS), choices=choices, id=record.id)


class MultipleChoiceTask(Task):
    """Each row has a window of the passage, the question and one choice. The windows' logits are averaged."""

    head_name = "KehrlForMultipleChoice"
    reader = ChoiceReader()

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        passage, width = encoder.encode_text(example.text), encoder.pair_width
        choices = [encoder.encode_text(f"{example.pair} {choice}") for choice in example.choices]
        max_length = max(width // 2, width - len(passage.ids))
        parts = [(text, range(len(text.ids))[-max_length:]) for text in choices]  # truncates the question first
        ranges = passage.split_tokens(width - max(len(indices) for _, indices in parts))
        inputs = {"labels": IGNORE_INDEX if example.label is None else example.label}
        return [Window([encoder.build_row((passage, indices), part) for part in parts], inputs) for indices in ranges]

    def decode_logits(self, example: Example, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        probabilities = compute_softmax(np.mean([array[: len(example.choices)] for array in logits], axis=0))
        index = int(probabilities.argmax())
        return {"prediction": index, "choice": example.choices[index], "score": float(probabilities[index])}

    def build_scorer(self) -> metrics.Scorer:
        return metrics.Accuracy().compute


def load_data(options: FinetuningOptions) -> TaskData:
    return TaskData(MultipleChoiceTask(), load_splits(options, ChoiceReader()))


ENTRY = build_entry(FinetuningOptions, load_data, **DEFAULTS)
