"""A thin Hub client that raises every failure as a one-line `InputError`."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .errors import InputError
from .run_layout import SETTINGS_FILE

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form `owner/repository`, and `owner` is not a local path."""
    return bool(HUB_ID.fullmatch(name)) and not Path(name).parent.exists()


@contextmanager
def translate_hub_errors(message_prefix: str) -> Iterator[None]:
    """Raises the block's Hub and network errors as an `InputError` that starts with `message_prefix`."""
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HTTPError  # slow to import

    try:
        yield
    except InputError:
        raise
    except (HTTPError, EntryNotFoundError, OSError, ValueError, RuntimeError) as error:
        causes = (cause for cause in (error, error.__cause__) if isinstance(cause, HfHubHTTPError))
        status = next((cause.response.status_code for cause in causes), None)
        hints = {401: "log in with `hf auth login` or set HF_TOKEN", 403: "the token lacks permission"}
        detail = hints.get(status or 0) or (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(f"{message_prefix}: {f'the Hub returned HTTP {status}; ' if status else ''}{detail}") from None


def open_repo(repo_id: str, private: bool = True, token: str | None = None) -> str:
    """Creates the repository if it is missing, and returns its full id. A public one requires `private=False`."""
    from huggingface_hub import create_repo, get_token, model_info

    if not (token or get_token()):
        raise InputError(f"cannot push to {repo_id}: there is no token; log in with `hf auth login` or set HF_TOKEN")
    with translate_hub_errors(f"cannot push to {repo_id}"):
        repo_id = str(create_repo(repo_id, private=private, token=token, exist_ok=True).repo_id)
        if private and not model_info(repo_id, token=token).private:
            raise InputError(
                f"{repo_id} is public, and a push would publish the graph or what a model learned from it: choose a "
                "private repository, or pass --public (kehrl push), --hub_private_repo false (training) or "
                "private=False (Python)"
            )
    return repo_id


def upload_files(
    repo_id: str,
    files: Mapping[str, Path | bytes],
    message: str,
    token: str | None = None,
    revision: str | None = None,
    deleted_names: Sequence[str] = (),
) -> str:
    """Uploads `files` and deletes `deleted_names` in one commit, and returns its URL."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    api = HfApi(token=token)
    with translate_hub_errors(f"cannot push to {repo_id}"):
        if revision not in (None, "main"):
            api.create_branch(repo_id, branch=str(revision), exist_ok=True)
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *map(CommitOperationDelete, deleted_names),
        ]
        return api.create_commit(repo_id, operations, commit_message=message, revision=revision).commit_url


def download_file(repo_id: str, file: str, revision: str | None = None, token: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    with translate_hub_errors(f"{repo_id} is not a local path, and downloading its {file} from the Hub failed"):
        return Path(hf_hub_download(repo_id, file, revision=revision, token=token))


def _drop_path_keys(settings: dict[str, Any]) -> dict[str, Any]:
    """Drops the keys in which Transformers records where it loaded from. Loading assigns them again.

    >>> _drop_path_keys({"vocab_file": "/home/me/vocab.txt", "_name_or_path": "runs/a", "open_file": 3})
    {'open_file': 3}
    """
    suffixes = ("_file", "name_or_path")
    return {key: value for key, value in settings.items() if not (isinstance(value, str) and key.endswith(suffixes))}


def strip_json_paths(file: Path) -> Path | bytes:
    """Returns the content of a JSON settings file without local paths, or `file` if nothing needs to be removed."""
    if file.name not in ("config.json", "tokenizer_config.json", SETTINGS_FILE):
        return file
    try:
        stripped = json.loads(content := file.read_bytes(), object_hook=_drop_path_keys)
    except ValueError as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None
    return file if stripped == json.loads(content) else json.dumps(stripped, indent=2).encode()


def upload_saved_files(
    save: Callable[[str], None], repo_id: str, message: str, private: bool, token: str | None, revision: str | None
) -> str:
    """Uploads the files that `save` writes into an empty directory, without local paths."""
    with TemporaryDirectory() as directory:
        save(directory)
        files = {path.name: strip_json_paths(path) for path in Path(directory).iterdir()}
        return upload_files(open_repo(repo_id, private is not False, token), files, message, token, revision)
