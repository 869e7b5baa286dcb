"""Seven tasks of the CLUE benchmark. A run with a test set also writes the leaderboard's submission file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..training.records import write_json
from ..utils.errors import InputError
from . import build_entry, multiple_choice
from .base import Prediction, Task, TaskData
from .classification import ClassificationTask, TextReader
from .extractive_qa import ExtractiveQATask
from .labels import SINGLE_LABEL, build_task
from .options import PASSAGE_DEFAULTS, FinetuningOptions, declare_option
from .relation import RelationTask
from .splits import load_splits


class ClueTask(NamedTuple):
    subset: str  # its subdirectory, and its configuration on the Hub
    submission_prefix: str
    task_class: type[Task] = ClassificationTask
    defaults: Mapping[str, Any] = {}


_WSC = ClueTask("cluewsc2020", "cluewsc11", RelationTask, {"per_device_train_batch_size": 16, "num_train_epochs": 10})
_CMRC = ClueTask("cmrc2018", "cmrc2018", ExtractiveQATask, PASSAGE_DEFAULTS)
CLUE_TASKS = {
    "afqmc": ClueTask("afqmc", "afqmc"),
    "tnews": ClueTask("tnews", "tnews11"),
    "iflytek": ClueTask("iflytek", "iflytek", defaults={"per_device_train_batch_size": 16}),
    "ocnli": ClueTask("ocnli", "ocnli_50k"),
    "wsc": _WSC,
    "cluewsc2020": _WSC,
    "cmrc": _CMRC,
    "cmrc2018": _CMRC,
    "c3": ClueTask("c3", "c311", multiple_choice.MultipleChoiceTask, multiple_choice.DEFAULTS),
}


@dataclass
class ClueOptions(FinetuningOptions):
    clue_task: str | None = declare_option(
        None, "the CLUE task (--task in run_clue.py)", choices=list(CLUE_TASKS), aliases=["--task"]
    )
    task: str | None = field(init=False)  # the key of `clue_task` in settings.json

    def __post_init__(self) -> None:
        super().__post_init__()
        self.task = self.clue_task


def _write_answers(path: Path, predictions: list[Prediction]) -> None:
    write_json(path, {row["id"]: row["prediction"] for row in predictions})


def _write_labels(path: Path, predictions: list[Prediction]) -> None:
    rows = (
        {"id": int(p["id"]) if str(p["id"]).isdecimal() else p["id"], "label": p["prediction"]} for p in predictions
    )
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")


def load_data(options: ClueOptions) -> TaskData:
    if options.task is None:
        raise InputError(f"--clue_task (--task in run_clue.py) is required: one of {', '.join(CLUE_TASKS)}")
    subset, submission_prefix, task_class, _ = CLUE_TASKS[options.task]
    reader = TextReader(missing_label="-") if task_class is ClassificationTask else task_class.reader
    splits = load_splits(options, reader, subset)
    task = build_task(task_class, splits, SINGLE_LABEL) if issubclass(task_class, ClassificationTask) else task_class()
    write_submission = _write_answers if task_class is ExtractiveQATask else _write_labels
    return TaskData(task, splits, {f"{submission_prefix}_predict.json": write_submission})


ENTRY = build_entry(ClueOptions, load_data)._replace(
    get_defaults=lambda flags: CLUE_TASKS[flags.clue_task].defaults if flags.clue_task else {}
)
