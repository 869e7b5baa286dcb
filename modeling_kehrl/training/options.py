"""The options of a pre-training run, and the defaults of its `TrainingArguments`."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from transformers import TrainingArguments

from ..graph.flags import GraphFlags
from ..model.configuration_kehrl import RECIPES
from ..utils.errors import InputError
from ..utils.options import LINKER_HELP, MODEL_HELP, declare_option
from .scratch import SIZES
from .time_limit import UNLIMITED_STEPS

# Where `kehrl pretrain` departs from the defaults of `TrainingArguments`.
TRAINING_DEFAULTS: dict[str, Any] = {
    "per_device_train_batch_size": 32,
    "learning_rate": 1e-4,
    "warmup_steps": 0.05,
    "logging_steps": 10,
    "save_total_limit": 2,
    "ddp_find_unused_parameters": False,
}
RECIPE_TRAINING_DEFAULTS = {"kehrl": {"learning_rate": 4e-5, "weight_decay": 1e-5, "num_train_epochs": 5}}
# A run on the sample learns a few facts within minutes, so it needs a higher learning rate.
_SAMPLE_MINUTES, _SAMPLE_LEARNING_RATE = 3.5, 1.5e-4
_SCRATCH_LEARNING_RATE = 1.5e-4  # at 5e-4, small batches learned less in three times the steps


@dataclass
class PretrainingOptions(GraphFlags):
    """The options of `kehrl pretrain`, other than `TrainingArguments` and the model's settings."""

    model: str | None = declare_option(None, MODEL_HELP)
    from_scratch: str | None = declare_option(None, "train a new BERT of this size and a vocabulary", choices=[*SIZES])
    vocab_size: int = declare_option(13_142, "maximum size of the vocabulary that --from_scratch learns")
    sample: str | None = declare_option(None, "bundled sample (default: zh for kmlm, else en)", choices=["en", "zh"])
    corpus: list[str] | None = declare_option(
        None, "text, JSON Lines, CSV or Parquet files, or Hub data set ids; optional"
    )
    graph: str | None = declare_option(None, "a triples file, a graph directory (source or compiled), or a Hub id")
    recipe: str | None = declare_option(None, "preset settings (default: the checkpoint's)", choices=[*RECIPES])
    eval_corpus: list[str] | None = declare_option(None, "held-out text (default: a small split of --corpus)")
    hold_out: str | None = declare_option(None, "a probe directory or triples file whose subjects are not trained on")
    text_column: str = declare_option("text", "the field or column that contains the text")
    linker: str | None = declare_option(None, LINKER_HELP)
    ignore_links: bool = declare_option(False, "use the built-in linker even if the corpus has `entities`")
    max_minutes: float | None = declare_option(None, "time limit; --num_train_epochs or --max_steps can stop earlier")
    max_forgetting: float = declare_option(0.03, "allowed relative rise in held-out loss with fact rows; inf for any")
    num_proc: int | None = declare_option(None, "processes that prepare the corpus (default: by corpus size)")
    overwrite_output_dir: bool = declare_option(False, "replace an earlier run in --output_dir")

    def __post_init__(self) -> None:
        if self.from_scratch and self.graph and not self.corpus:
            raise InputError("--from_scratch needs a --corpus, from which it learns a vocabulary")
        if self.linker and not self.graph:
            raise InputError("--linker needs a --graph")
        if self.model and self.from_scratch:
            raise InputError("--from_scratch creates a new model: omit --model")
        if self.sample and (self.corpus or self.graph):
            raise InputError("--sample and --corpus or --graph are mutually exclusive: omit one of them")
        if not (self.corpus or self.graph):
            self.sample = self.sample or ("zh" if self.recipe == "kmlm" else "en")
        if not self.max_forgetting >= 0:
            raise InputError(f"--max_forgetting must be at least 0, such as 0.03 for 3%, not {self.max_forgetting}")
        if self.max_minutes is not None and not self.max_minutes > 0:
            raise InputError(f"--max_minutes must be above 0, not {self.max_minutes}")


def infer_training_defaults(flags: Namespace) -> dict[str, Any]:
    """Returns the defaults that depend on other flags. `flags.num_train_epochs` is None if it was omitted."""
    defaults = {
        "num_train_epochs": TrainingArguments.num_train_epochs,
        **RECIPE_TRAINING_DEFAULTS.get(flags.recipe, {}),
    }
    if flags.from_scratch or not flags.corpus:
        defaults["learning_rate"] = _SCRATCH_LEARNING_RATE if flags.from_scratch else _SAMPLE_LEARNING_RATE
    if flags.num_train_epochs is None and flags.max_steps < 0 and (flags.max_minutes or not flags.corpus):
        if flags.warmup_steps >= 1:
            raise InputError("without --max_steps or --num_train_epochs, --warmup_steps must be a fraction, like 0.05")
        defaults |= {"max_steps": UNLIMITED_STEPS, "max_minutes": None if flags.corpus else _SAMPLE_MINUTES}
    return defaults
