"""`kehrl finetune`: train and evaluate a model on one of the tasks in `TASK_MODULES`."""

import argparse
from collections.abc import Sequence
from typing import Any

from ..tasks import TASK_MODULES, load_task
from ..tasks.options import TRAINING_DEFAULTS
from ..utils.config_files import read_config
from ..utils.errors import InputError

DESCRIPTION = "Train a model on a task, and write it with its scores and predictions."


def split_task_flag(argv: Sequence[str], default_task: str = "classification") -> tuple[str, list[str]]:
    """Returns the value of `--task` and the other arguments. A request for help alone describes `default_task`."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--task", nargs="?")
    parser.set_defaults(task=str(read_config(argv).get("task", "")) or None)
    flags, remaining = parser.parse_known_args(argv)
    if flags.task is None and {"-h", "--help", "--help-all"} & set(remaining):
        return default_task, remaining
    if flags.task not in TASK_MODULES:
        raise InputError(
            f"--task must be one of {', '.join(TASK_MODULES)}" + f", not {flags.task!r}" * bool(flags.task)
        )
    return flags.task, remaining


def describe_task_flag(task_name: str) -> str:
    return f"TASK is one of {', '.join(TASK_MODULES)}. These are the options of --task {task_name}."


def run_task(task_name: str, argv: Sequence[str] | None, **parser_kwargs: Any) -> None:
    from ..training.arguments import COMMON_OPTIONS, build_training_parser, parse_arguments  # imports torch

    entry = load_task(task_name)
    defaults, common_options = {**TRAINING_DEFAULTS, **entry.defaults}, (*COMMON_OPTIONS, "seeds", "compare")
    parser = build_training_parser(entry.options_class, defaults, common_options, **parser_kwargs)
    parser.command_options = {"task": task_name}
    entry.run(*parse_arguments(parser, argv, entry.get_defaults))


def main(argv: list[str]) -> None:
    task_name, argv = split_task_flag(argv)
    usage, description = "%(prog)s --task TASK [OPTION ...] --output_dir DIR", describe_task_flag(task_name)
    run_task(task_name, argv, prog="kehrl finetune", usage=usage, description=f"{DESCRIPTION} {description}")
