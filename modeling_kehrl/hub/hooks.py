"""Applies this package's push rules to Transformers' pushes of a Kehrl model. Other models are unaffected.

The Trainer has no setting or callback for what it uploads, and the models' code is copied into checkpoints, so it
cannot import this package. Both are therefore wrapped when their modules are imported.
"""

from collections.abc import Callable
from contextvars import ContextVar
from inspect import signature
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from ..inference.introspection import contains_kehrl_model, record_hub_options
from ..utils.hub_client import open_repo, upload_files
from .local_paths import ADAPTER_CONFIG_FILE, strip_local_paths_in_place
from .stale_files import TRAINING_ARGUMENTS_FILE, RemoteFiles, classify_remote_files

_TRAINER_API: ContextVar[Any] = ContextVar("trainer_api", default=None)


class _TrainerApi:
    """A proxy of `HfApi` that applies the push rules in the two methods that the Trainer calls."""

    def __init__(self, api: Any, removes_stale_files: bool) -> None:
        self.api, self.removes_stale_files = api, removes_stale_files

    def __getattr__(self, name: str) -> Any:
        return getattr(self.api, name)

    def create_repo(self, repo_id: str, token: str | None = None, private: bool | None = None, **options: Any) -> Any:
        private = private is not False
        return self.api.create_repo(open_repo(repo_id, private, token), token=token, private=private, **options)

    def upload_folder(self, repo_id: str, folder_path: str, **options: Any) -> Any:
        directory, remote = Path(folder_path), RemoteFiles(repo_id)
        strip_local_paths_in_place(directory)
        if self.removes_stale_files and not (directory / ADAPTER_CONFIG_FILE).exists():  # an adapter replaces no model
            names = {file.name for file in directory.iterdir()} - {TRAINING_ARGUMENTS_FILE}
            remote = classify_remote_files(directory, names, repo_id, options.get("token"), options.get("revision"))
        options["ignore_patterns"] = [*options.get("ignore_patterns", ()), f"*{TRAINING_ARGUMENTS_FILE}"]
        result = self.api.upload_folder(
            repo_id=repo_id, folder_path=folder_path, delete_patterns=remote.stale or None, **options
        )
        remote.log_changes()
        return result


def patch_trainer(module: ModuleType) -> None:
    """Makes `transformers.trainer.hf_api` return a `_TrainerApi` while a Kehrl model's Trainer pushes."""
    get_original_api = module.hf_api

    def call_with_trainer_api(method: Callable[..., Any], trainer: Any, args: Any, kwargs: Any) -> Any:
        if not contains_kehrl_model(getattr(trainer, "model", None)):
            return method(*args, **kwargs)
        # A checkpoint's push runs in the background: it makes no request that could interrupt training.
        reset_token = _TRAINER_API.set(_TrainerApi(get_original_api(), method.__name__ == "push_to_hub"))
        try:
            return method(*args, **kwargs)
        finally:
            _TRAINER_API.reset(reset_token)

    wrapt.wrap_function_wrapper(module, "hf_api", lambda *_: _TRAINER_API.get() or get_original_api())
    for name in ("init_hf_repo", "push_to_hub", "_push_from_checkpoint"):
        wrapt.wrap_function_wrapper(module.Trainer, name, call_with_trainer_api)


def _push_to_hub(push: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    if contains_kehrl_model(instance) or contains_kehrl_model(getattr(instance, "model", None)):  # model or pipeline
        open_repo(args[0] if args else kwargs["repo_id"], kwargs.get("private") is not False, kwargs.get("token"))
    return push(*args, **kwargs)


def _save_pretrained(save: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    if kwargs.get("push_to_hub") and model.should_save_on_this_rank(kwargs.get("is_main_process", True)):
        repo_id = kwargs.get("repo_id") or Path(args[0] if args else kwargs["save_directory"]).name
        open_repo(repo_id, kwargs.get("private") is not False, kwargs.get("token"))
    return save(*args, **kwargs)


def _upload_modified_files(upload: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    arguments = signature(upload).bind(*args, **kwargs).arguments
    if arguments.get("create_pr"):  # a pull request replaces nothing yet
        return upload(*args, **kwargs)
    directory, repo_id = Path(arguments["working_dir"]), arguments["repo_id"]
    token, revision = arguments.get("token"), arguments.get("revision")
    remote = classify_remote_files(directory, {file.name for file in directory.iterdir()}, repo_id, token, revision)
    result = upload(*args, **kwargs)
    if remote.stale:
        upload_files(repo_id, {}, "Remove the previous model's files", token, revision, remote.stale)
    remote.log_changes()
    return result


def patch_models(module: ModuleType) -> None:
    """Wraps the Hub methods of `KehrlPreTrainedModel`."""
    wrapt.wrap_function_wrapper(module.KehrlPreTrainedModel, "from_pretrained", record_hub_options)
    wrapt.wrap_function_wrapper(module.KehrlPreTrainedModel, "push_to_hub", _push_to_hub)
    wrapt.wrap_function_wrapper(module.KehrlPreTrainedModel, "save_pretrained", _save_pretrained)
    wrapt.wrap_function_wrapper(module.KehrlPreTrainedModel, "_upload_modified_files", _upload_modified_files)


def _upload_adapter(upload: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    if contains_kehrl_model(model):
        strip_local_paths_in_place(Path(signature(upload).bind(*args, **kwargs).arguments["working_dir"]))
    return upload(*args, **kwargs)


def patch_peft(module: ModuleType) -> None:
    """Wraps the Hub methods of `PeftModel`."""
    wrapt.wrap_function_wrapper(module.PeftModel, "push_to_hub", _push_to_hub)
    wrapt.wrap_function_wrapper(module.PeftModel, "_upload_modified_files", _upload_adapter)


def patch_pipeline(module: ModuleType) -> None:
    """Wraps `Pipeline.push_to_hub`."""
    wrapt.wrap_function_wrapper(module.Pipeline, "push_to_hub", _push_to_hub)
