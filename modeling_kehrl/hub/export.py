"""Exports a checkpoint's backbone for plain Transformers and for ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AutoTokenizer, PreTrainedModel

from ..inference.loading import load_config, load_model, translate_loading_errors
from ..model import modeling_kehrl as models
from ..utils.errors import InputError
from .local_paths import ONNX_FILE, strip_local_paths_in_place


class _OnnxWrapper(nn.Module):
    """Gives `backbone` positional tensor inputs and a tuple output, as the ONNX exporter requires."""

    def __init__(self, backbone: PreTrainedModel, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.backbone, self.inputs, self.outputs = backbone, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        output = self.backbone(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(output[name] for name in self.outputs)


def _write_onnx(backbone: PreTrainedModel, tokenizer: Any, file: Path) -> None:
    batch = dict(tokenizer(["a b c d e", "a", "b c"], padding=True, return_tensors="pt"))
    axes = ["batch", "length"]
    if type(backbone).__name__.endswith("ForMultipleChoice"):
        batch, axes = {name: torch.stack([ids, ids], 1) for name, ids in batch.items()}, ["batch", "choices", "length"]
    outputs = [name for name in backbone(**batch) if name.endswith(("logits", "last_hidden_state"))]
    wrapper, shapes = (
        _OnnxWrapper(backbone, list(batch), outputs).eval(),
        (tuple(dict(enumerate(axes)) for _ in batch),),
    )
    names: dict[str, Any] = {"input_names": list(batch), "output_names": outputs}
    torch.onnx.export(wrapper, tuple(batch.values()), file, dynamic_shapes=shapes, verbose=False, **names)


@contextmanager
def _stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yields a staging directory, whose files are published by rename if the block succeeds."""
    exists = output_directory.is_dir()  # it may be a mount point or the working directory, which cannot be replaced
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=output_directory if exists else output_directory.parent) as parent:
        staging_directory = Path(parent, "files")  # `parent` has mode 0700
        staging_directory.mkdir()
        try:
            yield staging_directory
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot write the export to {output_directory}: {error}") from None
        if not exists:
            staging_directory.rename(output_directory)
            return
        for file in sorted(staging_directory.iterdir(), key=lambda file: file.name == "config.json"):
            file.rename(output_directory / file.name)


def export(name: str, output_dir: str | PathLike[str], onnx: bool = False, closed_book: bool = False) -> str:
    """Saves a checkpoint's backbone as a plain Transformers model, with its head if Transformers has that head.

    Args:
        name: The checkpoint's directory or Hub id.
        output_dir: The directory to write to, which must be missing or empty.
        onnx: Whether to also write `model.onnx`.
        closed_book: Whether to export a head that was trained with a graph, although the export cannot read one.

    Returns:
        The class name of the exported model.

    Raises:
        InputError: If `output_dir` is not empty, the head needs a graph, or loading or writing fails.
    """
    directory, config = Path(output_dir).expanduser(), load_config(name)
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise InputError(f"{directory} is not empty: choose another --output_dir")
    if config.needs_graph and not closed_book:
        raise InputError(
            f"model {name} was trained with {config.describe_graph()}, which an export cannot read: "
            "pass --closed_book to accept predictions without the graph"
        )
    if onnx and not find_spec("onnxscript"):
        raise InputError("--onnx needs more packages: pip install 'modeling_kehrl[onnx]'")
    model = load_model(name, getattr(models, (config.architectures or [""])[0], None))
    with translate_loading_errors(name):
        tokenizer = AutoTokenizer.from_pretrained(name)
    backbone = model.backbone if isinstance(model.backbone, PreTrainedModel) else model.text_encoder
    with _stage_directory(directory) as staging_directory:
        backbone.save_pretrained(staging_directory, save_original_format=False)
        tokenizer.save_pretrained(staging_directory)
        if onnx:
            _write_onnx(backbone, tokenizer, staging_directory / ONNX_FILE)
        strip_local_paths_in_place(staging_directory)
    return type(backbone).__name__
