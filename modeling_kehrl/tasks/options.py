"""The options that all tasks with labeled splits share, beside `TrainingArguments`."""

from dataclasses import dataclass
from typing import Any

from ..graph.flags import GraphFlags
from ..utils.errors import InputError
from ..utils.options import LINKER_HELP, MODEL_HELP, declare_option

# The defaults that differ from those of `TrainingArguments`. A task's entry overrides them.
TRAINING_DEFAULTS: dict[str, Any] = {
    "per_device_train_batch_size": 32,
    "per_device_eval_batch_size": 64,
    "learning_rate": 5e-5,
    "warmup_steps": 0.1,
    "weight_decay": 0.01,
    "logging_steps": 20,
    "save_strategy": "no",
    "ddp_find_unused_parameters": False,
}
PASSAGE_DEFAULTS: dict[str, Any] = {  # for questions about a passage
    "max_length": 384,
    "per_device_train_batch_size": 8,
    "per_device_eval_batch_size": 8,
    "num_train_epochs": 2,
}
_COMPARISON_SEED_COUNT = 3  # with one seed, the interval would omit the variation between seeds


@dataclass
class DataOptions(GraphFlags):
    data: str | None = declare_option(None, "a directory of train, dev and test files, one file, or a Hub data set id")
    data_config: str | None = declare_option(None, "the Hub data set's configuration")
    train_file: str | None = declare_option(None, "overrides the train set of --data")
    dev_file: str | None = declare_option(None, "overrides the dev set of --data")
    test_file: str | None = declare_option(None, "overrides the test set of --data")


@dataclass
class FinetuningOptions(DataOptions):
    model: str | None = declare_option(None, MODEL_HELP)
    graph: str | None = declare_option(None, "a graph whose triples the model reads in training and in prediction")
    linker: str | None = declare_option(None, LINKER_HELP)
    show_joining_triples: bool = declare_option(False, "let a relation classifier read triples between its entities")
    max_length: int = declare_option(256, "the maximum number of text tokens in a window")
    max_train_examples: int | None = declare_option(None, "train on a fixed random sample of this size")
    max_eval_examples: int | None = declare_option(None, "score a fixed random sample of this size")
    max_minutes: float | None = declare_option(None, "time limit for each seed's training; the epochs can end earlier")
    seeds: list[int] | None = declare_option(None, "a number of runs, counting up from --seed, or several seeds")
    compare: bool = declare_option(False, "also train a baseline without the graph, and report the difference")
    baseline_model: str | None = declare_option(None, "the checkpoint of the --compare baseline (default: --model)")
    overwrite_output_dir: bool = declare_option(False, "replace an earlier run in the output directory")

    def __post_init__(self) -> None:
        if not (self.data or self.train_file):
            raise InputError("--data is required")
        if self.linker and not self.graph:
            raise InputError("--linker needs a --graph")
        if self.baseline_model and not self.compare:
            raise InputError("--baseline_model needs --compare")
        if self.compare and not (self.graph or self.baseline_model):
            raise InputError("--compare needs a --graph or a --baseline_model, or both runs would be the same")
        for name, minimum in {"max_length": 16, "max_train_examples": 1, "max_eval_examples": 1}.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"--{name} must be at least {minimum}, not {value}")
        if self.max_minutes is not None and not self.max_minutes > 0:
            raise InputError(f"--max_minutes must be above 0, not {self.max_minutes}")

    def list_seeds(self, first_seed: int) -> list[int]:
        seeds = self.seeds or [_COMPARISON_SEED_COUNT if self.compare else 1]
        return list(dict.fromkeys(seeds) if len(seeds) > 1 else range(first_seed, first_seed + max(1, seeds[0])))
