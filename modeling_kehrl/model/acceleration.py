"""Device-specific speed-ups of the encoder. None changes a result, and each lasts for one `with` block or call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor, distributed, nn
from transformers import PreTrainedModel

_IS_COMPILED = ContextVar("is_compiled", default=False)
_BERT_LAYER_TYPES = {"bert", "roberta", "xlm-roberta"}
_CUDNN_LOCK, _CUDNN_SETTINGS = Lock(), list[bool]()  # the setting that each open `disable_cudnn_attention` found


def is_compiled() -> bool:
    return _IS_COMPILED.get()


@torch.compiler.disable
def call_with_compiled_encoder(model_call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Compiles the encoder only. Selection and packing depend on the data, and would be traced again at each step."""
    token = _IS_COMPILED.set(True)
    try:
        return model_call(*args, **kwargs)
    finally:
        _IS_COMPILED.reset(token)


def _call_module(module: nn.Module, inputs: dict[str, Any]) -> Any:
    return module(**inputs)


@cache
def _get_compiled_call() -> Callable[..., Any]:
    return torch.compile(_call_module, dynamic=True)


def call_encoder(encoder: nn.Module, **inputs: Any) -> Any:
    return (_get_compiled_call() if is_compiled() else _call_module)(encoder, inputs)


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """cuDNN builds a plan for each new shape, which takes longer than a step. The last thread to leave restores it."""
    with _CUDNN_LOCK:
        _CUDNN_SETTINGS.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _CUDNN_LOCK:
            torch.backends.cuda.enable_cudnn_sdp(_CUDNN_SETTINGS.pop())


def _call_without_cudnn_attention(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with disable_cudnn_attention():
        return function(*args, **kwargs)


def checkpoint_layer(checkpoint: Callable[..., Any], layer: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Checkpoints a layer so that the backward pass recomputes it with the attention kernel of the forward pass."""
    if torch.compiler.is_compiling():  # the kernel is fixed when it is traced
        return checkpoint(layer, *args, **kwargs)
    return checkpoint(_call_without_cudnn_attention, layer, *args, **kwargs)


def can_use_cpu_shortcuts(encoder: PreTrainedModel) -> bool:
    """False where the pass is traced, may be recomputed outside the `with` block, or shares the encoder's config."""
    is_distributed = distributed.is_available() and distributed.is_initialized()
    if is_distributed or is_compiled() or encoder.is_activation_checkpointing or getattr(encoder, "_is_replica", False):
        return False
    return encoder.device.type == "cpu" and torch.is_grad_enabled()


@contextmanager
def _override_attribute(target: Any, name: str, value: Any, enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    previous = getattr(target, name, None)
    setattr(target, name, value)
    try:
        yield
    finally:
        setattr(target, name, previous)


def use_eager_cpu_attention(encoder: PreTrainedModel) -> Any:
    """Under autocast, the backward pass of the CPU's fused attention takes three times as long as matrix products."""
    is_fused = torch.is_autocast_enabled("cpu") and encoder.config._attn_implementation == "sdpa"
    return _override_attribute(
        encoder.config, "_attn_implementation", "eager", is_fused and can_use_cpu_shortcuts(encoder)
    )


def use_sparse_embeddings(backbone: Any, enabled: bool) -> Any:
    """A tied vocabulary head gives the embeddings a dense gradient, to which the lookups can add just their rows."""
    embeddings, head = (backbone.get_input_embeddings(), backbone.get_output_embeddings()) if enabled else (None, None)
    is_tied = embeddings is not None and head is not None and embeddings.weight is head.weight
    return _override_attribute(embeddings, "sparse", True, is_tied and can_use_cpu_shortcuts(backbone))


def can_narrow_last_layer(encoder: PreTrainedModel) -> bool:
    config = encoder.config
    is_supported = config.model_type in _BERT_LAYER_TYPES and not config.chunk_size_feed_forward
    return is_supported and can_use_cpu_shortcuts(encoder)


def narrow_last_layer(encoder: PreTrainedModel, slots: Tensor) -> Any:
    """After its last attention, the encoder computes only these slots, and returns them as one sequence."""

    def select_slots(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(states.flatten(0, 1).index_select(0, slots)[None] for states in inputs)

    return encoder.encoder.layer[-1].attention.output.register_forward_pre_hook(select_slots)
