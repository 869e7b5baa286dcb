"""A run's output directory: its lock, its manifest, and publishing staged files by rename."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..utils.errors import InputError
from ..utils.run_layout import JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, STAGING_DIRECTORY
from .ownership import GRAPH_FILE, find_checkpoint_files, find_checkpoints, find_legacy_files
from .records import write_json

logger = logging.getLogger(__name__)

MANIFEST_VERSION = 1  # of the manifest and of the journal
_PENDING_PREFIX = "_run/pending-"

# The SHA-256 of each file, by its relative path. None stands for any content.
FileHashes = dict[str, str | None]


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _sync_file(file: Path) -> None:
    with file.open("r+b" if os.name == "nt" else "rb") as stream:
        os.fsync(stream.fileno())


def _list_files(directory: Path) -> dict[str, Path]:
    return {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*")) if path.is_file()}


def _remove_empty_directories(directories: Iterable[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()


class OutputDirectory:
    """Replaces and deletes only files that a run wrote, and only once their replacements are completely staged.

    Attributes:
        manifest: The manifest of the published run, or an empty dict.
        earlier_files: The unmodified files that runs had written when the directory was locked, except checkpoints.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest: dict[str, Any] = {}
        self.earlier_files: FileHashes = {}
        self._published_files: FileHashes = {}
        self._created_directories: list[Path] = []
        self._lock = FileLock(path / LOCK_FILE, timeout=0)

    def acquire(self) -> None:
        """Locks the directory, and completes a publication that was interrupted."""
        ancestors = list((self.path / LOCK_FILE).parents)
        if any(path.exists() and not path.is_dir() for path in ancestors):
            raise InputError(f"{self.path} cannot be the output directory: it or a parent is a file")
        self._created_directories = [path for path in ancestors if not path.exists()]
        ancestors[0].mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"another run is writing to {self.path}: wait, or choose another --output_dir") from None
        if journal := self._read_metadata(JOURNAL_FILE):
            logger.warning("%s: completing the interrupted save of an earlier run", self.path)
            self._apply_journal(journal)
        shutil.rmtree(self.path / STAGING_DIRECTORY, ignore_errors=True)
        self.manifest = self._read_metadata(MANIFEST_FILE)
        self.earlier_files = self._find_earlier_files()

    def release(self) -> None:
        """Unlocks the directory, and removes uncommitted staged files and the directories that stayed empty."""
        if not self._lock.is_locked:
            return
        if not (self.path / JOURNAL_FILE).exists():
            shutil.rmtree(self.path / STAGING_DIRECTORY, ignore_errors=True)
        for pending in self.list_pending_directories():
            if not _list_files(pending):
                shutil.rmtree(pending)
        with suppress(OSError):  # while it is held: filelock rejects a lock on an unlinked file
            (self.path / LOCK_FILE).unlink()
        self._lock.release()
        _remove_empty_directories([*self._list_run_directories()[1:], *self._created_directories])

    def _list_run_directories(self) -> list[Path]:
        seeds = (path for path in sorted(self.path.glob("seed-*")) if path.name.removeprefix("seed-").isdigit())
        return [self.path, *seeds]

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _read_metadata(self, name: Path) -> dict[str, Any]:
        file = self.path / name
        if not file.exists():
            return {}
        try:
            content = json.loads(file.read_text(encoding="utf-8"))
            is_newer = content["format"] > MANIFEST_VERSION
            moves = content.get("moves", {})
            paths = [] if is_newer else [*map(Path, (*content["files"], *moves, *moves.values()))]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged: delete it, or choose another --output_dir") from None
        if is_newer:
            raise InputError(f"{file} has format {content['format']}: upgrade modeling_kehrl to write here")
        if any(path.anchor or ".." in path.parts for path in paths):
            raise InputError(f"{file} lists a path outside {self.path}: delete it, or choose another --output_dir")
        return content

    def _write_metadata(self, name: Path, content: Mapping[str, Any]) -> None:
        """Writes `name` in the staging directory."""
        write_json(file := self.path / STAGING_DIRECTORY / name, {"format": MANIFEST_VERSION, **content})
        _sync_file(file)

    def _select_unmodified(self, files: FileHashes) -> FileHashes:
        existing = ((name, digest) for name, digest in files.items() if (self.path / name).is_file())
        return {name: digest for name, digest in existing if digest is None or digest == _hash_file(self.path / name)}

    def _find_earlier_files(self) -> FileHashes:
        if self.manifest:
            return self._select_unmodified(self.manifest["files"])
        legacy_files = (file for directory in self._list_run_directories() for file in find_legacy_files(directory))
        return {self._get_name(file): _hash_file(file) for file in legacy_files}

    def list_checkpoints(self) -> list[Path]:
        return [checkpoint for directory in self._list_run_directories() for checkpoint in find_checkpoints(directory)]

    def list_pending_directories(self) -> list[Path]:
        """Returns the checkpoint directories of unfinished runs that replace the published one, latest first."""
        indices = (self._get_name(path).removeprefix(_PENDING_PREFIX) for path in self.path.glob(f"{_PENDING_PREFIX}*"))
        latest_first = sorted(filter(str.isdigit, indices), key=int, reverse=True)
        return [self.path / f"{_PENDING_PREFIX}{index}" for index in latest_first]

    def get_next_pending_directory(self) -> Path:
        indices = (int(path.name.rpartition("-")[2]) for path in self.list_pending_directories())
        return self.path / f"{_PENDING_PREFIX}{max(indices, default=0) + 1}"

    def publish(self, run: Mapping[str, Any], pending: Path | None, kept_checkpoints: Iterable[Path]) -> None:
        """Replaces the earlier run by the staged files. A later call adds to what this one published.

        The journal's rename is the commit. Before it the earlier run is intact; after it, `acquire` can do the rest.

        Args:
            run: The fields of the manifest other than `format` and `files`.
            pending: The directory of this run's checkpoints, unless they are in the output directory already.
            kept_checkpoints: The checkpoints in the output directory that belong to this run.
        """
        staged = _list_files(self.path / STAGING_DIRECTORY)
        for file in staged.values():
            _sync_file(file)
        files = self._published_files | {name: _hash_file(file) for name, file in staged.items()}
        listed = self.manifest.get("files", {}) | self._published_files
        graphs = (self._get_name(directory / GRAPH_FILE) for directory in self._list_run_directories())
        obsolete = self.earlier_files | {name: None for name in graphs if name not in listed}  # beside checkpoints
        for checkpoint in set(self.list_checkpoints()) - set(kept_checkpoints):
            obsolete |= {self._get_name(file): None for file in find_checkpoint_files(checkpoint)}
        self._write_metadata(MANIFEST_FILE, {**run, "files": files})
        sources = (_list_files(pending) if pending else {}) | _list_files(self.path / STAGING_DIRECTORY)
        moves = {name: self._get_name(source) for name, source in sources.items()}
        journal = {"files": obsolete | {MANIFEST_FILE.as_posix(): None}, "moves": moves}
        self._write_metadata(JOURNAL_FILE, journal)
        try:
            (self.path / STAGING_DIRECTORY / JOURNAL_FILE).replace(self.path / JOURNAL_FILE)
            self._apply_journal(journal)
        except KeyboardInterrupt:
            if (self.path / JOURNAL_FILE).exists():
                self._apply_journal(journal)
            raise
        self.earlier_files, self._published_files = {}, files

    def _apply_journal(self, journal: Mapping[str, Any]) -> None:
        """Idempotent. A model's config.json is deleted first and renamed last, so that no mix of two runs loads."""

        def is_config(name: str) -> bool:
            return Path(name).name == "config.json"

        moves = {name: source for name, source in journal["moves"].items() if (self.path / source).exists()}
        moved = journal["moves"].keys() - moves.keys()
        obsolete = self._select_unmodified({n: digest for n, digest in journal["files"].items() if n not in moved})
        for name in sorted(obsolete, key=is_config, reverse=True):
            (self.path / name).unlink()
        for name in sorted(moves, key=is_config, reverse=True):
            self._back_up_file(self.path / name)
        for name in sorted(moves, key=is_config):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / moves[name]).replace(self.path / name)
        parents = {parent for name in journal["files"] for parent in Path(name).parents[:-1]}
        _remove_empty_directories(self.path / parent for parent in sorted(parents, reverse=True))
        for directory in (*self.list_pending_directories(), self.path / STAGING_DIRECTORY):
            shutil.rmtree(directory, ignore_errors=True)
        (self.path / JOURNAL_FILE).unlink()

    @staticmethod
    def _back_up_file(file: Path) -> None:
        """Renames a file that the user wrote or edited during training, so that it is not overwritten."""
        if os.path.lexists(file):
            backups = (file.with_name(f"{file.name}.backup-{index}") for index in count(1))
            backup = file.rename(next(path for path in backups if not os.path.lexists(path)))
            logger.warning("%s was not written by a run, and is now %s", file, backup.name)
