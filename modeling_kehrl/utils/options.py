"""What the options dataclasses of all commands share. Declaring options does not import torch."""

from dataclasses import field
from typing import Any

ENGLISH_MODEL, CHINESE_MODEL = "distilbert/distilroberta-base", "google-bert/bert-base-chinese"
MODEL_HELP = f"a plain or Kehrl checkpoint: a directory or a Hub id (default: {ENGLISH_MODEL}, or {CHINESE_MODEL})"
LINKER_HELP = "a linker from `kehrl finetune --task linking`, which replaces the built-in one"


def declare_option(default: Any, description: str, **metadata: Any) -> Any:
    """Returns a dataclass field that `HfArgumentParser` turns into a flag. `metadata` goes to `add_argument`."""
    return field(default=default, metadata={"help": description, **metadata})
