"""The table of fine-tuning tasks. A task is one module that defines `ENTRY`, and one line in `TASK_MODULES`."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

TASK_MODULES = {
    "classification": ".classification",
    "ner": ".ner",
    "typing": ".entity_typing",
    "relation": ".relation",
    "multiple_choice": ".multiple_choice",
    "extractive_qa": ".extractive_qa",
    "clue": ".clue",
    "linking": ".linking",
    "graph_qa": ".graph_qa",
}


class TaskEntry(NamedTuple):
    """What a command line needs to run a task.

    Attributes:
        options_class: A dataclass whose fields become flags, beside those of `TrainingArguments`.
        get_defaults: Returns the task's defaults for any flags, given the flags as first parsed.
        run: Trains, evaluates and saves, given the options and the `TrainingArguments`.
        load_data: Reads the `TaskData` without a model, if the task has labeled splits.
        defaults: The defaults that depend on no flag, which `--help` can show.
    """

    options_class: type
    get_defaults: Callable[[Namespace], Mapping[str, Any]]
    run: Callable[[Any, Any], object]
    load_data: Callable[[Any], Any] | None = None
    defaults: Mapping[str, Any] = {}


def load_task(name: str) -> TaskEntry:
    return import_module(TASK_MODULES[name], __name__).ENTRY


def build_entry(options_class: type, load_data: Callable[[Any], Any], **defaults: Any) -> TaskEntry:
    """Returns the entry of a task that trains a head on labeled splits with `finetune`."""

    def run(options: Any, args: Any) -> None:
        data = load_data(options)
        import_module(".finetune", __name__).finetune(options, args, data)  # imports torch

    return TaskEntry(options_class, lambda _: {}, run, load_data, defaults)
