"""Identifies the files that a run wrote in an output directory, where no manifest lists them.

That is the case for Trainer checkpoints, for models saved by `save_pretrained`, and for runs of release 0.1.0.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..graph.store import STORE_NAME
from ..model.remote import build_code_files
from ..utils.run_layout import CARD_FILE, COUNTS_FILE, GRAPH_DIRECTORY, RECORD_FILE, REPORT_FILE, SETTINGS_FILE
from .resuming import list_checkpoint_paths

GRAPH_FILE = GRAPH_DIRECTORY / STORE_NAME
MODEL_FILES = (
    *("config.json", "model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"),
    *("tokenizer.json", "tokenizer_config.json", SETTINGS_FILE, COUNTS_FILE),
)
_CHECKPOINT_FILES = (
    *(*MODEL_FILES, "kehrl_*.py", "vocab.*", "merges.txt", "*.model", "special_tokens_map.json", "added_tokens.json"),
    *("trainer_state.json", "training_args.bin", "optimizer.*", "scheduler.pt", "scaler.pt", "rng_state*.pth"),
    *("pytorch_model_fsdp.bin", "pytorch_model_fsdp_*/*", "optimizer_*/*", ".tmp*", "chat_template.jinja"),
)

# What release 0.1.0 wrote. These values describe stored data: do not update them.
_LEGACY_MODULES = (
    *("actions", "attention", "backbone", "base", "compiling", "configuration", "context", "heads", "injection"),
    *("inputs", "modeling", "objectives", "policies", "pretraining", "reader", "remote", "segments", "selection"),
    *("shortcuts", "states"),
)
_LEGACY_SUBMISSIONS = {"tnews": "tnews11", "ocnli": "ocnli_50k", "c3": "c311", "cmrc": "cmrc2018"}
_LEGACY_SUBMISSIONS |= dict.fromkeys(("wsc", "cluewsc2020"), "cluewsc11")
_LEGACY_CARD = re.compile(
    r"---\n(base_model: .*\n)?library_name: transformers\n(pipeline_tag: .*\n)?"
    r"tags:\n- kehrl\n- knowledge-graph\n---\n+"
    r"# Kehrl\w+\n+A .* steps with `modeling_kehrl`(, under its `\w+` recipe)?\.\n+(Its knowledge graph has .*`\.\n+)?"
    r"## Use\n+((Closed-book, it needs|\*\*It needs that graph).*\.\n+)?```python\nfrom .*\n\n(.*\n){2,3}```\n+"
    r"(## Measured\n+(\|.*\n)+\n+)?## Limits\n+A model can repeat .*\n.* apply to it\.\n+## Settings\n+(\|.*\n)+\n*"
)


def find_files(directory: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(directory.glob(pattern)) if path.is_file()]


def _read_text(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _parse_object(text: str) -> dict[str, Any]:
    """Returns an empty dict unless `text` is a JSON object."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def read_record(directory: Path, name: str | Path) -> dict[str, Any]:
    """Returns an empty dict unless the file is a run's `run.json` or `settings.json`."""
    record = _parse_object(_read_text(directory / name))
    return record if {"format", "versions", "job", "training_arguments", "steps"} <= record.keys() else {}


def find_checkpoints(directory: Path) -> list[Path]:
    """Returns the Trainer checkpoints of Kehrl models, incomplete ones included."""
    paths = (path for path in list_checkpoint_paths(directory) if path.is_dir() and not path.is_symlink())
    paths = (path for path in paths if not (path / "adapter_config.json").exists())  # PEFT's have no config.json
    return [p for p in paths if _parse_object(_read_text(p / "config.json")).get("model_type", "kehrl") == "kehrl"]


def has_only_run_files(checkpoint: Path) -> bool:
    return {path for path in checkpoint.rglob("*") if path.is_file()} <= set(find_checkpoint_files(checkpoint))


def find_checkpoint_files(checkpoint: Path) -> list[Path]:
    return find_files(checkpoint, _CHECKPOINT_FILES)


def find_legacy_files(directory: Path) -> list[Path]:
    """Returns the files of a run that has no manifest, recognized by their content."""
    patterns = [str(RECORD_FILE), str(REPORT_FILE)]
    if _parse_object(_read_text(directory / "config.json")).get("model_type") == "kehrl":
        patterns += [*MODEL_FILES, "training_args.bin", *(f"kehrl_{module}.py" for module in _LEGACY_MODULES)]
        patterns += [name for name, source in build_code_files().items() if _read_text(directory / name) == source]
    if _LEGACY_CARD.fullmatch(_read_text(directory / CARD_FILE)):
        patterns.append(CARD_FILE)
    scores = _read_text(directory / "scores.json")
    splits = _parse_object(scores).values()
    if scores == "{}" or (splits and all(isinstance(s, dict) and {"majority", "examples"} <= s.keys() for s in splits)):
        patterns.append("scores.json")
    if settings := read_record(directory, "settings.json"):
        patterns.append("settings.json")
        for name in ("predictions_dev.jsonl", "predictions_test.jsonl"):
            lines = _read_text(directory / name).split("\n")[:-1]
            if lines and all({"prediction", "label"} <= _parse_object(line).keys() for line in lines):
                patterns.append(name)
        if (task := settings["job"].get("task")) and "predictions_test.jsonl" in patterns:
            patterns.append(f"{_LEGACY_SUBMISSIONS.get(task, task)}_predict.json")
    return find_files(directory, dict.fromkeys(patterns))
