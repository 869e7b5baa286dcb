"""Relation extraction: TACRED, SemEval, OpenNRE, ChemProt, or records with `text`, `head`, `tail` and `label`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..evaluation import metrics
from ..utils.errors import InputError
from ..utils.files import Records
from . import build_entry
from .base import TaskData
from .entity_typing import EntityTypingTask
from .example import Example, Reader, Splits, select_labeled
from .formats import read_format
from .formats.relations import FILE_FORMATS, RECORD_FORMATS
from .labels import SINGLE_LABEL, build_task, get_class_key
from .options import FinetuningOptions, declare_option
from .records import LABEL_FIELDS, Record
from .splits import load_splits

NEGATIVE_LABELS = ("no_relation", "NA", "Other")


@dataclass
class RelationOptions(FinetuningOptions):
    negative_label: str | None = declare_option(None, "the negative class if not no_relation, NA or Other; '' for none")


class RelationReader(Reader):
    def read_file(self, path: Path) -> Records:
        return read_format(FILE_FORMATS, path, path)

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        record = Record(location, fields)
        text, spans = read_format(RECORD_FORMATS, record, location)
        yield Example(location, text, record.get_label("relation", *LABEL_FIELDS), spans=spans, id=record.id)


class RelationTask(EntityTypingTask):
    """Scored by F1 without `negative_label`, or by accuracy if that is None."""

    head_name = "KehrlForEntityPairClassification"
    reader = RelationReader()
    negative_label: str | None = None

    def describe_example(self, example: Example) -> dict[str, Any]:
        head, tail = (example.describe_span(*span) for span in example.spans)
        return {"text": example.text, "head": head, "tail": tail, "label": example.label}

    def build_scorer(self) -> metrics.Scorer:
        if (negative := self.negative_label) is None:
            return super().build_scorer()
        is_directed = all(label.endswith(("(e1,e2)", "(e2,e1)")) for label in self.labels if label != negative)
        return partial(metrics.RelationF1().compute, negative=negative, average="semeval" if is_directed else "micro")


def resolve_negative_label(splits: Splits, negative: str | None = None) -> str:
    """Returns the negative class as the data names it, or "" if `negative` is "". F1 is too high if it is missed."""
    train, examples = splits["train"], select_labeled(*splits.values())
    train_labels = {example.label for example in train}
    names = {get_class_key(example.label): example.label for example in examples}
    if negative is None:
        candidates = [names.get(get_class_key(name), name) for name in NEGATIVE_LABELS]
        negative = next((name for name in candidates if name in train_labels), NEGATIVE_LABELS[0])
        conflicts = [e for e in examples if e.label in candidates[:2] and e.label != negative]
        if negative in train_labels and conflicts:
            both = f"both {conflicts[0].label!r} and {negative!r}"
            raise InputError(f"{conflicts[0].location}: {both} look like the negative class; pass --negative_label")
    negative = names.get(get_class_key(negative), negative)
    if negative and negative not in train_labels:
        raise InputError(
            f"{train[0].location} to {train[-1].location.rpartition(', ')[2]}: none has the negative label "
            f"{negative!r}. Name yours with --negative_label, or pass --negative_label '' if there is none"
        )
    return negative


def load_data(options: RelationOptions) -> TaskData:
    splits = load_splits(options, RelationReader())
    task = build_task(RelationTask, splits, SINGLE_LABEL)
    try:
        task.negative_label = resolve_negative_label(splits, options.negative_label)
    except InputError as error:
        return TaskData(task, splits, training_error=str(error))
    return TaskData(task, splits)


ENTRY = build_entry(RelationOptions, load_data, learning_rate=1e-4)
