"""The scoring rule of each benchmark."""

import re
from collections.abc import Sequence, Set
from difflib import SequenceMatcher
from statistics import fmean
from typing import Any, ClassVar

import evaluate
import numpy as np
from datasets import Features, List, Value

from .tags import extract_tag_spans

_TEXT = Value("string")
_CMRC_DELETED = dict.fromkeys(map(ord, "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』"))
_CMRC_TOKEN = re.compile(r"[\u4e00-\u9fa5]|[^\W\u4e00-\u9fa5]+(?:[.,][^\W\u4e00-\u9fa5]+)*|\S")


def _compute_f1(correct: int, predicted: int, expected: int) -> dict[str, float]:
    """
    >>> _compute_f1(1, 1, 4)
    {'f1': 40.0, 'precision': 100.0, 'recall': 25.0}
    """
    ratios = {
        "f1": (2 * correct, predicted + expected),
        "precision": (correct, predicted),
        "recall": (correct, expected),
    }
    return {name: 100 * part / total if total else 0.0 for name, (part, total) in ratios.items()}


def _pool_f1(predictions: Sequence[Set[Any]], references: Sequence[Set[Any]]) -> dict[str, float]:
    correct = sum(len(predicted & expected) for predicted, expected in zip(predictions, references, strict=True))
    return _compute_f1(correct, sum(map(len, predictions)), sum(map(len, references)))


class _Metric(evaluate.Metric):
    column_types: ClassVar[Any] = [(_TEXT, _TEXT)]  # of a prediction and of a reference

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"keep_in_memory": True} | options)

    def _info(self) -> evaluate.MetricInfo:
        features = [Features(predictions=types[0], references=types[1]) for types in self.column_types]
        return evaluate.MetricInfo(self.__doc__, citation="", features=features if features[1:] else features[0])


class Accuracy(_Metric):
    """The share of predictions that equal their reference."""

    column_types: ClassVar = [(_TEXT, _TEXT), (Value("int64"), Value("int64"))]

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, float]:
        return {"accuracy": 100 * fmean(a == b for a, b in zip(predictions, references, strict=True))}


class SpanF1(_Metric):
    """CoNLL: micro-F1 over spans, which count when their type and both ends are right."""

    column_types: ClassVar = [(List(_TEXT), List(_TEXT))]

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        return _pool_f1(*([set(extract_tag_spans(tags)) for tags in side] for side in (predictions, references)))


class MultiLabelF1(_Metric):
    """Open Entity: micro-F1, pooled over all examples' labels."""

    column_types: ClassVar = [(List(_TEXT), List(_TEXT))]

    def _compute(self, predictions: list[list[str]], references: list[list[str]]) -> dict[str, float]:
        return _pool_f1([*map(set, predictions)], [*map(set, references)])


class RelationF1(_Metric):
    """F1 without the `negative` class.

    `average` is "micro" for TACRED. "semeval" is the mean F1 of the references' relations, each pooled over both
    directions, where the wrong direction is an error.
    """

    def _compute(
        self, predictions: list[str], references: list[str], negative: str = "no_relation", average: str = "micro"
    ) -> dict[str, float]:
        def score_labels(labels: Set[str]) -> dict[str, float]:
            return _pool_f1(*([{label} & labels for label in side] for side in (predictions, references)))

        positive = {*predictions, *references} - {negative}
        relations = {label.partition("(")[0] for label in references if label != negative}
        if average == "micro" or not relations:
            return score_labels(positive)
        groups = ({label for label in positive if label.partition("(")[0] == name} for name in sorted(relations))
        per_relation = [*map(score_labels, groups)]
        return {name: fmean(scores[name] for scores in per_relation) for name in per_relation[0]}


class Cmrc(_Metric):
    """CMRC 2018: exact match, and F1 of the longest common run of tokens, each against the best reference."""

    column_types: ClassVar = [(_TEXT, List(_TEXT))]

    def _compute(self, predictions: list[str], references: list[list[str]]) -> dict[str, float]:
        def compute_f1(*texts: str) -> float:
            predicted, expected = map(_CMRC_TOKEN.findall, texts)
            overlap = SequenceMatcher(None, predicted, expected, False).find_longest_match().size
            return _compute_f1(overlap, len(predicted), len(expected))["f1"]

        pairs = zip(predictions, references, strict=True)
        rows = [[text.lower().strip().translate(_CMRC_DELETED) for text in (first, *rest)] for first, rest in pairs]
        return {
            "f1": fmean(max(compute_f1(predicted, answer) for answer in expected) for predicted, *expected in rows),
            "exact_match": 100 * fmean(predicted in expected for predicted, *expected in rows),
        }


class Regression(_Metric):
    """The mean squared error, in the labels' own units, and Pearson's correlation."""

    column_types: ClassVar = [(Value("float64"), Value("float64"))]

    def _compute(self, predictions: list[float], references: list[float]) -> dict[str, float]:
        values = np.array([predictions, references])
        pearson = np.corrcoef(values)[0, 1] if np.ptp(values, axis=1).all() else 0.0
        return {"mse": float(np.square(values[0] - values[1]).mean()), "pearson": 100 * float(pearson)}
