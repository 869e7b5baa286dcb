"""The classes and the problem type that a task's labels imply."""

import math
from collections import Counter
from typing import TypeVar

from ..utils.errors import InputError
from .base import Task
from .example import Example, Splits, select_labeled
from .records import normalize_field, strip_zero_fraction

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label_classification", "multi_label_classification", "regression"
_MAX_NUMERIC_CLASSES = 10
TaskT = TypeVar("TaskT", bound=Task)


def _parse_number(label: object) -> float:
    try:
        return float(str(label))
    except ValueError:
        return math.nan


def infer_problem_type(examples: list[Example]) -> str:
    """Labels that are lists imply multi-label classification, and JSON numbers with fractions imply regression."""
    labels = [example.label for example in select_labeled(examples)]
    numbers = set(map(_parse_number, labels))
    if all(map(math.isfinite, numbers)) and not all(number.is_integer() for number in numbers):
        if any(isinstance(label, float) for label in labels):
            return REGRESSION
        if len(numbers) > _MAX_NUMERIC_CLASSES:
            raise InputError(f"{examples[0].location}: the labels may be classes or values; pass --problem_type")
    return MULTI_LABEL if any(isinstance(label, list) for label in labels) else SINGLE_LABEL


def _convert_label(example: Example, problem_type: str) -> object:
    label, is_regression = example.label, problem_type == REGRESSION
    if problem_type == MULTI_LABEL:
        return label if isinstance(label, list) else [normalize_field(label)]
    if isinstance(label, list) or (is_regression and not math.isfinite(_parse_number(label))):
        raise InputError(f"{example.location}: {label!r} is not one {'number' if is_regression else 'label'}")
    return _parse_number(label) if is_regression else normalize_field(label)


def get_class_key(name: str) -> str:
    """Returns a key that is equal for names that differ only in case or in a zero fraction."""
    return strip_zero_fraction(name).casefold()


def _merge_class_variants(task: Task, splits: Splits) -> None:
    """Renames each class in every split to its most frequent variant, preferring those of the train set."""
    names: dict[str, str] = {}
    for split in sorted(splits, key=lambda split: split != "train"):
        counts = Counter(name for example in select_labeled(splits[split]) for name in task.list_classes(example))
        for name, _ in counts.most_common():
            names.setdefault(get_class_key(name), strip_zero_fraction(name))
    for example in select_labeled(*splits.values()):
        if isinstance(example.label, list):
            labels = [names[get_class_key(name)] for name in example.label]
            example.label = sorted(set(labels)) if task.problem_type == MULTI_LABEL else labels
        else:
            example.label = names[get_class_key(example.label)]


def build_task(task_class: type[TaskT], splits: Splits, problem_type: str | None = None) -> TaskT:
    """Returns a task with the train set's classes, and converts the labels of `splits` in place to match it."""
    if problem_type:
        for example in select_labeled(*splits.values()):
            example.label = _convert_label(example, problem_type)
    if problem_type == REGRESSION:
        return task_class(["value"], problem_type)
    _merge_class_variants(task := task_class(problem_type=problem_type), splits)
    classes = sorted({name for example in select_labeled(splits["train"]) for name in task.list_classes(example)})
    if len(classes) < 2 and problem_type == SINGLE_LABEL:
        raise InputError(f"{splits['train'][0].location}: every label of the train set is {classes[0]!r}")
    return task_class(classes, problem_type)


def count_classes(task: Task, examples: list[Example]) -> dict[str, int]:
    """Returns the number of examples (in NER, of words) of each class, in descending order."""
    if not task.labels or task.problem_type == REGRESSION:
        return {}
    counts = Counter(name for e in examples for name in (e.label if isinstance(e.label, list) else [e.label]))
    return {name: counts[name] for name in sorted(task.labels, key=lambda name: -counts[name])}


def count_unseen_labels(task: Task, examples: list[Example]) -> dict[str, int]:
    """Returns the number of examples of each class that the train set lacks."""
    unseen = (set(task.list_classes(example)) - task.label_ids.keys() for example in select_labeled(examples))
    return Counter(name for names in unseen for name in sorted(names))
