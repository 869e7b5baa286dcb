"""Finds the files of a repository that belong to the model that a push replaces."""

import hashlib
import json
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from ..graph import KnowledgeGraph
from ..graph.store import STORE_NAME
from ..utils.hub_client import download_file, translate_hub_errors
from ..utils.run_layout import INDEX_FILE, LINKER_FILE, LINKER_WEIGHTS_FILE, MENTIONS_FILE, REPORT_FILE

WEIGHT_PATTERNS = ("model.safetensors", "model-*-of-*.safetensors")
TRAINING_ARGUMENTS_FILE = "training_args.bin"
_REPLACED_PATTERNS = (*WEIGHT_PATTERNS, "model.safetensors.index.json", "kehrl_*.py", TRAINING_ARGUMENTS_FILE)
_REPLACED_LINKER_FILES = (LINKER_FILE, LINKER_WEIGHTS_FILE, INDEX_FILE, MENTIONS_FILE)
_DERIVED_FROM_WEIGHTS = (REPORT_FILE.name, "model.onnx", "model.onnx.data")

logger = logging.getLogger(__name__)


@dataclass
class RemoteFiles:
    """The model files at `commit` that a push does not overwrite: `stale` ones are deleted, `valid` ones remain."""

    repo_id: str
    commit: str = ""
    stale: list[str] = field(default_factory=list)
    valid: list[str] = field(default_factory=list)

    def log_changes(self) -> None:
        if self.stale:
            logger.warning(
                f"Removed from {self.repo_id}, as they do not belong to the pushed model: {', '.join(self.stale)}. "
                f"They remain readable in its history, at revision {self.commit}."
            )
        if self.valid:
            logger.warning(f"Still in {self.repo_id}, as they match the pushed model: {', '.join(self.valid)}.")


def _matches_any(name: str, patterns: Collection[str]) -> bool:
    return "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)


def _compute_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def classify_remote_files(
    directory: Path, pushed_names: Collection[str], repo_id: str, token: str | None, revision: str | None
) -> RemoteFiles:
    """Compares `repo_id` with the checkpoint in `directory`, of which `pushed_names` are about to be uploaded."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RevisionNotFoundError

    weight_names = [name for name in pushed_names if _matches_any(name, WEIGHT_PATTERNS)]
    if not weight_names or "config.json" not in pushed_names:  # an adapter replaces no model
        return RemoteFiles(repo_id)
    api = HfApi(token=token)
    with translate_hub_errors(f"cannot push to {repo_id}"):
        try:
            info = api.model_info(repo_id, revision=revision, files_metadata=True)
        except RevisionNotFoundError:  # a new branch starts from main
            info = api.model_info(repo_id, files_metadata=True)
    remote_digests = {file.rfilename: file.lfs and file.lfs.sha256 for file in info.siblings or ()}
    result = RemoteFiles(repo_id, str(info.sha))
    for name in sorted(remote_digests.keys() - set(pushed_names)):
        if name == STORE_NAME:
            settings_name = LINKER_FILE if LINKER_FILE in pushed_names else "config.json"
            record = json.loads((directory / settings_name).read_bytes()).get("graph")
            is_valid = bool(record) and (
                KnowledgeGraph.load(download_file(repo_id, name, info.sha, token)).fingerprint == record["fingerprint"]
            )
        elif name in _DERIVED_FROM_WEIGHTS:
            is_valid = all(remote_digests.get(file) == _compute_sha256(directory / file) for file in weight_names)
        elif _matches_any(name, _REPLACED_PATTERNS) or (
            name in _REPLACED_LINKER_FILES and LINKER_FILE in remote_digests
        ):
            is_valid = False
        else:
            continue
        (result.valid if is_valid else result.stale).append(name)
    return result
