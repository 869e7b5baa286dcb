"""Finding and reading a task's train, dev and test sets: in a directory, in one file, or on the Hub."""

import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..utils.errors import InputError
from ..utils.files import Records, enumerate_records, get_uncompressed_name
from .example import Example, Reader, Splits, select_labeled
from .options import DataOptions

_SHARDS = r"[dm]-{0}|{0}-\d+-of-\d+"  # C3's two parts, or numbered shards
_INFIX = r"(.*[._-])?({})([._-].*)?"
_DEV = "dev|devel|development|val|valid|validation"
# File names without their extension. The first pattern that matches any file is used; the second may match several.
# BioBERT's train_dev.tsv is the union of two splits.
_SPLIT_PATTERNS = {
    "train": ("train", _SHARDS.format("train"), r"train\.50k", "train_file", _INFIX.format("train"), "trial"),
    "dev": (_DEV, _SHARDS.format("(dev|validation)"), "(?!train[._-]dev)" + _INFIX.format(f"{_DEV}|testa")),
    "test": ("test", _SHARDS.format("test"), "test_file_full", r"test1\.1", _INFIX.format("test|testb")),
}
_EXTENSION = re.compile(r"\.(jsonl?|ndjson|[ct]sv|xlsx|parquet|txt|conllu?|iob2?|bio(es)?|bmes)$")
_DEV_FRACTION = 0.1


def _match_files(paths: Sequence[Path], split: str) -> list[Path]:
    names = {path: _EXTENSION.sub("", get_uncompressed_name(path).name) for path in paths}
    for rank, pattern in enumerate(_SPLIT_PATTERNS[split]):
        if matches := [path for path, name in names.items() if re.fullmatch(pattern, name)]:
            if len({path.parent for path in matches}) > 1 or (len(matches) > 1 and rank != 1):
                raise InputError(f"{matches[0]} and {matches[1]} could both be the {split} set: use --{split}_file")
            return matches
    return []


def _list_files(directory: Path, pattern: str) -> list[Path]:
    """Skips hidden files and the predictions of a run."""
    return [p for p in sorted(directory.glob(pattern)) if p.is_file() and not p.name.startswith((".", "predictions_"))]


def _decode_class_ids(value: Any, feature: Any) -> Any:
    """The Hub stores a class as an integer, which is -1 in an unlabeled split."""
    if hasattr(feature, "int2str"):
        return feature.int2str(value) if value is not None and value >= 0 else None
    if hasattr(feature, "feature") and isinstance(value, list):
        return [_decode_class_ids(item, feature.feature) for item in value]
    return value


def _load_hub_splits(name: str, config_name: str | None) -> dict[str, list[Records]]:
    from datasets import load_dataset  # slow to import
    from huggingface_hub.errors import HfHubHTTPError

    def read_split(hub_split: str) -> Records:
        features = datasets[hub_split].features
        rows = ({key: _decode_class_ids(row[key], features[key]) for key in row} for row in datasets[hub_split])
        return enumerate_records(f"{name} {hub_split}", rows)

    try:
        datasets = load_dataset(name, config_name)
    except (OSError, ValueError, RuntimeError, HfHubHTTPError) as error:
        raise InputError(f"{name}: no such file, directory or Hub data set ({error})") from None
    patterns = _SPLIT_PATTERNS.items()
    return {split: [read_split(key)] for key in datasets for split, names in patterns if re.fullmatch(names[0], key)}


def _find_sources(options: DataOptions, reader: Reader, subset: str | None) -> dict[str, list[Records]]:
    overrides = {split: [Path(file)] for split in _SPLIT_PATTERNS if (file := getattr(options, f"{split}_file"))}
    files, sources, path = {}, {}, Path(options.data or "").expanduser()
    if options.data and path.is_dir():
        directory = path / subset if subset and (path / subset).is_dir() else path
        paths = _list_files(directory, "*")
        if not (subset or "train" in overrides or _match_files(paths, "train")):
            paths = _list_files(directory, "*/*")
        files = {split: _match_files(paths, split) for split in _SPLIT_PATTERNS if split not in overrides}
    elif options.data and path.is_file():
        files = {"train": [path]}
    elif options.data:
        sources = _load_hub_splits(options.data, options.data_config or subset)
    return sources | {split: [*map(reader.read_file, paths)] for split, paths in (files | overrides).items() if paths}


def load_splits(options: DataOptions, reader: Reader, subset: str | None = None) -> Splits:
    """If only the train set has labels, 10% of it becomes the dev set. `subset` is a subdirectory or Hub config."""
    sources = _find_sources(options, reader, subset)
    splits = {split: list(reader.read_examples(*records)) for split, records in sources.items()}
    if not select_labeled(train := splits.get("train", [])):
        cause = "no row of its train set has a label" if train else "there is no train set, or it is empty"
        raise InputError(f"{options.train_file or options.data}: {cause}")
    if not splits.get("dev") and not select_labeled(splits.get("test", [])) and len(train) > 1:
        splits["dev"] = sample_examples(train, max(1, round(_DEV_FRACTION * len(train))))
        dev_ids = set(map(id, splits["dev"]))
        splits["train"] = [example for example in train if id(example) not in dev_ids]
    return {split: examples for split, examples in splits.items() if examples}


def sample_examples(examples: list[Example], max_count: int | None) -> list[Example]:
    """Samples at random, because files are often sorted by label, with a seed that is the same in every run."""
    if not max_count or max_count >= len(examples):
        return examples
    return [examples[index] for index in sorted(random.Random(0).sample(range(len(examples)), max_count))]
