"""Removes local paths from the files that are exported or pushed."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..utils.errors import InputError
from ..utils.hub_client import strip_json_paths
from ..utils.run_layout import CARD_FILE

ONNX_FILE, ADAPTER_CONFIG_FILE = "model.onnx", "adapter_config.json"


def _clear_onnx_metadata(message: Any) -> None:
    """Clears the fields that hold the exporter's stack traces, in this protobuf message and those nested in it."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for child in value if field.is_repeated else [value]:
                _clear_onnx_metadata(child)


def strip_local_paths(file: Path) -> Path | bytes:
    """Returns the content of `file` without local paths, or `file` itself if nothing needs to be removed."""
    if file.name != ONNX_FILE:
        return strip_json_paths(file)
    if not find_spec("onnx"):
        raise InputError(f"removing local paths from {file} needs onnx: pip install 'modeling_kehrl[onnx]'")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(file, load_external_data=False)
    except DecodeError:
        raise InputError(f"{file} is not a valid ONNX model: export it again") from None
    _clear_onnx_metadata(model)
    return model.SerializeToString()


def _strip_base_model_path(directory: Path) -> None:
    """PEFT writes the base model's name into the adapter's config and card. A Hub id stays, and a path is removed."""
    config_file, card_file = directory / ADAPTER_CONFIG_FILE, directory / CARD_FILE
    config = json.loads(config_file.read_bytes()) if config_file.is_file() else {}
    if (name := config.get("base_model_name_or_path")) and Path(name).exists():
        config_file.write_text(json.dumps(config | {"base_model_name_or_path": None}, indent=2), encoding="utf-8")
        if card_file.is_file():
            lines = card_file.read_text(encoding="utf-8").splitlines(keepends=True)
            prefixes = ("base_model:", "- base_model:adapter:")
            card_file.write_text("".join(line for line in lines if not line.startswith(prefixes)), encoding="utf-8")


def strip_local_paths_in_place(directory: Path) -> None:
    _strip_base_model_path(directory)
    for file in directory.iterdir():
        if isinstance(content := strip_local_paths(file), bytes):
            file.write_bytes(content)
