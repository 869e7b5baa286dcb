"""`kehrl inspect`: show how a task's data is read, without a model."""

import argparse
import json
from dataclasses import fields

from ..graph.flags import GraphFlags, add_graph_flags, load_graph
from ..reporting.terminal import print_lines
from ..tasks import load_task
from ..tasks.options import DataOptions, FinetuningOptions
from ..tasks.summary import MAX_ROWS, format_summary, summarize_data
from ..utils.errors import InputError
from .finetune import describe_task_flag, split_task_flag


def main(argv: list[str]) -> None:
    task_name, argv = split_task_flag(argv)
    entry = load_task(task_name)
    if entry.load_data is None:
        raise InputError(f"--task {task_name} has no labeled splits to inspect")
    description = f"Show how a task's data is read. {describe_task_flag(task_name)}"
    usage = "%(prog)s --task TASK --data DATA [OPTION ...]"
    parser = argparse.ArgumentParser("kehrl inspect", usage, description)
    training_fields = set(fields(FinetuningOptions)) - set(fields(DataOptions)) | set(fields(GraphFlags))
    for option in fields(entry.options_class):
        if option.init and (option not in training_fields or option.name == "graph"):
            parser.add_argument(
                f"--{option.name}", help=option.metadata["help"], choices=option.metadata.get("choices")
            )
    parser.add_argument(
        "--json", action="store_true", help=f"print one JSON object, with {MAX_ROWS} rows of each split"
    )
    add_graph_flags(parser)
    flags = vars(parser.parse_args(argv))
    is_json = flags.pop("json")
    options = entry.options_class(**{name: value for name, value in flags.items() if value is not None})

    data = entry.load_data(options)
    summary = summarize_data(data.task, data.splits, load_graph(options.graph, options))
    if is_json:
        print(json.dumps(summary | {"training_error": data.training_error}))
        return
    print_lines(*format_summary(summary))
    if data.training_error:
        print_lines(f"Training will stop with this error: {data.training_error}")
