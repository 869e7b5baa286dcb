"""Pushes a checkpoint. An allowlist selects the files, so no graph, report or prediction is uploaded by default."""

import json
from collections.abc import Callable
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

from ..graph.store import STORE_NAME
from ..utils.errors import InputError
from ..utils.hub_client import open_repo, upload_files
from ..utils.run_layout import (
    CARD_FILE,
    COUNTS_FILE,
    GRAPH_DIRECTORY,
    INDEX_FILE,
    LINKER_FILE,
    LINKER_PATTERNS,
    MENTIONS_FILE,
    REPORT_FILE,
    SETTINGS_FILE,
)
from .card import build_hub_card
from .local_paths import strip_local_paths
from .stale_files import WEIGHT_PATTERNS, classify_remote_files

_PUSHED_PATTERNS = (
    *("config.json", *WEIGHT_PATTERNS, "model.safetensors.index.json", "model.onnx", "model.onnx.data"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", SETTINGS_FILE, COUNTS_FILE),
)


def _list_code_files(directory: Path) -> list[str]:
    """Returns the names of the modules in the config's `auto_map`, and of those that they import."""
    from transformers.dynamic_module_utils import get_relative_import_files  # slow to import

    class_paths = json.loads((directory / "config.json").read_text(encoding="utf-8")).get("auto_map", {}).values()
    entry_files = [directory / f"{module}.py" for module in {name.rpartition(".")[0] for name in class_paths}]
    return sorted({Path(file).name for entry in entry_files for file in (entry, *get_relative_import_files(entry))})


def push(
    folder: str | PathLike[str],
    repo_id: str,
    private: bool = True,
    with_graph: bool = False,
    with_report: bool = False,
    token: str | None = None,
    revision: str | None = None,
) -> str:
    """Uploads a checkpoint in one commit, which also deletes and logs the files of the repository's previous model.

    Args:
        folder: The checkpoint's directory.
        repo_id: The Hub repository, which is created if it is missing.
        private: Unless `False`, a new repository is private and an existing public one is refused.
        with_graph: Whether to upload the run's compiled graph.
        with_report: Whether to upload the run's HTML report.
        token: The Hub access token. The default is the token of `hf auth login` or `HF_TOKEN`.
        revision: The branch to commit to, which is created if it is missing. The default is `main`.

    Returns:
        The commit's URL.

    Raises:
        InputError: If a file is missing, the repository is public, or a Hub request fails.
    """
    directory = Path(folder).expanduser()
    if not (directory / "config.json").is_file() or not any(any(directory.glob(name)) for name in WEIGHT_PATTERNS):
        raise InputError(f"{directory} is not a checkpoint: it needs config.json and model.safetensors")
    patterns = (*_PUSHED_PATTERNS, *_list_code_files(directory))
    files = {file.name: strip_local_paths(file) for pattern in patterns for file in directory.glob(pattern)}
    if (directory / LINKER_FILE).is_file():
        files |= {name: directory / name for name in LINKER_PATTERNS}
        graph_files = [directory / GRAPH_DIRECTORY / name for name in (INDEX_FILE, MENTIONS_FILE)] * with_graph
        files |= {file.name: file for file in graph_files if file.is_file()}
    for path in compress((GRAPH_DIRECTORY / STORE_NAME, REPORT_FILE), (with_graph, with_report)):
        if not (directory / path).is_file():
            raise InputError(f"cannot push {directory / path}: the file does not exist")
        files[path.name] = directory / path
    repo_id = open_repo(repo_id, private is not False, token)
    if (directory / CARD_FILE).is_file():
        files[CARD_FILE] = build_hub_card((directory / CARD_FILE).read_text(encoding="utf-8"), repo_id).encode()
    remote = classify_remote_files(directory, files, repo_id, token, revision)
    url = upload_files(repo_id, files, "Upload model", token, revision, remote.stale)
    remote.log_changes()
    return url


def take_over_push(args: Any) -> Callable[[Path], str | None]:
    """Disables `args.push_to_hub`, and returns a function that pushes the saved run's directory instead.

    The repository is opened immediately, so a missing permission or a public repository fails before training.
    """
    should_push, args.push_to_hub = args.push_to_hub and args.should_save, False
    if not should_push:
        return lambda _: None
    options = {"private": args.hub_private_repo is not False, "token": args.hub_token}
    repo_id = open_repo(args.hub_model_id or Path(args.output_dir).absolute().name, **options)

    def push_checkpoint(directory: Path) -> str:
        try:
            return push(directory, repo_id, revision=args.hub_revision, **options)
        except InputError as error:
            command = f"kehrl push {directory} {repo_id}{'' if options['private'] else ' --public'}"
            raise InputError(f"{error}. The run is saved: try again with `{command}`") from None

    return push_checkpoint
