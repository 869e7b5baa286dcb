"""The interface of a task that trains a head: examples to windows, logits to predictions, and a metric."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..evaluation.metrics import Scorer
from .example import Example, Reader, Splits
from .windows import Window, WindowEncoder

Prediction = dict[str, Any]  # its "prediction" has the form of a label


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


class Task:
    head_name: ClassVar[str]  # a class of `model.heads`, by name so that reading data needs no torch
    reader: ClassVar[Reader]  # for prediction inputs

    def __init__(self, labels: Sequence[str] = (), problem_type: str | None = None) -> None:
        self.labels, self.problem_type = list(labels), problem_type
        self.label_ids = {label: index for index, label in enumerate(labels)}

    def list_classes(self, example: Example) -> Sequence[str]:
        """Returns the classes that the head needs for a labeled `example`."""
        return ()

    def list_labels(self, example: Example) -> Sequence[str]:
        """Returns the labels that a summary counts for a labeled `example`."""
        return self.list_classes(example)

    def list_entities(self, example: Example) -> list[str] | None:
        """Returns the texts of the annotated entities, or None if the task annotates none."""
        return None

    def is_correct(self, example: Example, prediction: Any) -> bool:
        return prediction == example.label

    def describe_example(self, example: Example) -> dict[str, Any]:
        """Returns `example` as a JSON object."""
        extras = {"text_pair": example.pair, "choices": example.choices}
        return {"text": example.text, **{name: extras[name] for name in extras if extras[name]}, "label": example.label}

    def is_trainable(self, example: Example) -> bool:
        return example.label is not None and bool(example.text)

    def build_windows(self, encoder: WindowEncoder, example: Example) -> list[Window]:
        raise NotImplementedError

    def decode_logits(self, example: Example, windows: list[Window], logits: list[np.ndarray]) -> Prediction:
        """`logits` has one array for each window, which may be padded."""
        raise NotImplementedError

    def decode_examples(
        self, examples: Sequence[Example], example_windows: Sequence[list[Window]], logits: Iterable[np.ndarray]
    ) -> Iterator[Prediction]:
        """`logits` has one array for each window of each example, in order."""
        remaining = iter(logits)
        for example, windows in zip(examples, example_windows, strict=True):
            yield {"id": example.id} | self.decode_logits(example, windows, list(islice(remaining, len(windows))))

    def build_scorer(self) -> Scorer:
        raise NotImplementedError

    def predict_majority(self, examples: Sequence[Example]) -> list[Any] | None:
        """Returns the most frequent label for every example, or None if the task has no such baseline."""
        counts = Counter(tuple(e.label) if isinstance(e.label, list) else e.label for e in examples)
        ((label, _),) = counts.most_common(1)
        return [list(label) if isinstance(label, tuple) else label] * len(examples)


class TaskData(NamedTuple):
    """A task with its classes, and its examples.

    Attributes:
        test_writers: Additional output files for a run with a test set. Maps a file name to a function that takes the
            file's path and the test predictions.
        training_error: Why the data can be inspected but not trained on.
    """

    task: Task
    splits: Splits
    test_writers: Mapping[str, Callable[[Path, list[Prediction]], None]] = {}
    training_error: str | None = None
