"""How the wrapped backbone is called: its encoder on rows that are packed end to end, and its head separately."""

import copy
import heapq
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed, nn
from transformers import PreTrainedModel
from transformers.integrations.fsdp import is_fsdp_managed_module
from transformers.modeling_outputs import BaseModelOutputWithPooling

from .acceleration import (
    call_encoder,
    can_narrow_last_layer,
    disable_cudnn_attention,
    is_compiled,
    narrow_last_layer,
    use_eager_cpu_attention,
)
from .inputs import Rows

# Backbones that keep packed rows apart, given position ids and a block mask. The others get one sequence per row.
PACKABLE_MODEL_TYPES = {"bert", "distilbert", "modernbert", "roberta", "xlm-roberta"}
_WIDTH_MULTIPLE = 8  # fused attention pads a mask of any other length, and compiled code guards on that


class Layout(NamedTuple):
    starts: list[int]  # each row's first slot, in the flattened (sequence_count, width)
    sequence_count: int
    width: int


def _distribute_rows(lengths: list[int], sequence_count: int) -> Layout:
    """Puts each row, longest first, into the sequence with the fewest tokens."""
    loads, locations = [(0, sequence) for sequence in range(sequence_count)], [(0, 0)] * len(lengths)
    for row in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        offset, sequence = locations[row] = loads[0]
        heapq.heapreplace(loads, (offset + lengths[row], sequence))
    width = max(loads)[0]
    return Layout([sequence * width + offset for offset, sequence in locations], sequence_count, width)


def pack_rows(lengths: list[int], hidden_size: int, align: bool = False) -> Layout:
    """Returns the cheapest of a few layouts: long sequences need less padding, and short ones less attention.

    With `align`, the shape suits fused kernels and one compiled graph, which would be specialized to one sequence.

    >>> pack_rows([4, 1, 3], hidden_size=768)
    Layout(starts=[0, 7, 4], sequence_count=2, width=4)
    """
    full_count = sum(lengths) // max(lengths)
    counts = (full_count + 1, full_count, full_count - 1, full_count // 2, full_count // 3, full_count // 4)
    layouts = [_distribute_rows(lengths, n) for n in sorted({min(max(1, count), len(lengths)) for count in counts})]
    starts, count, width = min(
        layouts, key=lambda x: x.sequence_count * x.width * (3 * max(hidden_size, 768) + x.width)
    )
    if not align:
        return Layout(starts, count, width)
    padding = -width % _WIDTH_MULTIPLE
    return Layout(
        [start + start // width * padding for start in starts], max(count, 1 + is_compiled()), width + padding
    )


def _build_block_mask(encoder: PreTrainedModel, row_ids: Tensor) -> Tensor | dict[str, Tensor]:
    """Lets a token attend to its own row only. It is additive, as eager attention misreads a boolean mask."""
    device_type, dtype = row_ids.device.type, encoder.get_input_embeddings().weight.dtype
    if torch.is_autocast_enabled(device_type):  # a mask of another type would be converted in every layer
        dtype = torch.get_autocast_dtype(device_type)

    def to_additive(allowed: Tensor) -> Tensor:
        return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, torch.finfo(dtype).min)

    same_row = (row_ids[:, :, None] == row_ids[:, None, :])[:, None]
    if encoder.config.model_type != "modernbert":
        return to_additive(same_row)
    slots = torch.arange(row_ids.shape[1], device=row_ids.device)
    in_window = (slots[:, None] - slots).abs() <= encoder.config.local_attention // 2
    return {"full_attention": to_additive(same_row), "sliding_attention": to_additive(same_row & in_window)}


def encode_packed(encoder: PreTrainedModel, rows: Rows, output_mask: Tensor | None = None) -> Tensor:
    """Encodes each row as if it were alone, with no work on padding.

    Args:
        encoder: The backbone without its head.
        rows: Its input.
        output_mask: `(batch, length)`. If given, states may be zero except at these tokens and each row's first.

    Returns:
        `(tokens, hidden)`: the last hidden states of the unmasked tokens, in row order.
    """
    config, is_packable = encoder.config, encoder.config.model_type in PACKABLE_MODEL_TYPES
    indices = row_index, _ = rows.attention_mask.nonzero(as_tuple=True)
    positions, lengths = rows.attention_mask.cumsum(1)[indices] - 1, rows.attention_mask.sum(1).tolist()
    if is_packable:
        starts, sequence_count, width = pack_rows(lengths, config.hidden_size, positions.is_cuda or is_compiled())
    else:
        starts, sequence_count, width = _distribute_rows(lengths, sum(map(bool, lengths)))
    slots = torch.tensor(starts, device=positions.device)[row_index] + positions

    def scatter_to_slots(values: Tensor) -> Tensor:
        packed = values.new_zeros(sequence_count * width, *values.shape[1:])
        return packed.index_copy(0, slots, values).unflatten(0, (sequence_count, width))

    row_ids, token_name = scatter_to_slots(row_index + 1), "input_ids" if rows.tokens.dim() == 2 else "inputs_embeds"
    inputs: dict[str, Any] = {token_name: scatter_to_slots(rows.tokens[indices])}
    inputs["attention_mask"] = _build_block_mask(encoder, row_ids) if is_packable else (row_ids > 0).long()
    if rows.token_type_ids is not None and getattr(config, "type_vocab_size", None):
        inputs["token_type_ids"] = scatter_to_slots(rows.token_type_ids[indices])
    if is_packable:
        inputs["position_ids"] = scatter_to_slots(positions + (getattr(encoder.embeddings, "padding_idx", -1) + 1))
    with disable_cudnn_attention(), use_eager_cpu_attention(encoder):
        if output_mask is None or not can_narrow_last_layer(encoder):
            return call_encoder(encoder, **inputs).last_hidden_state.flatten(0, 1).index_select(0, slots)
        output_indices = (output_mask[indices] | (positions == 0)).nonzero()[:, 0]  # a pooler reads the first
        with narrow_last_layer(encoder, slots[output_indices]):
            hidden_states = encoder(**inputs).last_hidden_state[0]
        return hidden_states.new_zeros(len(slots), hidden_states.shape[1]).index_copy(0, output_indices, hidden_states)


class _EncoderOutput(BaseModelOutputWithPooling):
    """A field that only some backbones read, such as Longformer's `global_attentions`, is None."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


def call_head(backbone: PreTrainedModel, hidden_states: Tensor, pooled: Tensor | None = None, **inputs: Tensor) -> Any:
    """Calls the backbone, with its hooks, on `(batch, length, hidden)` states that its encoder has already computed.

    Heads differ in their layers' names and order, so the backbone's own `forward` applies them. It runs on a shallow
    copy, in which an instance attribute shadows the encoder: the shared model is never modified.
    """

    def skip_encoder(*_: Any, inputs_embeds: Tensor, **__: Any) -> _EncoderOutput:
        return _EncoderOutput(last_hidden_state=inputs_embeds, pooler_output=pooled)

    head = copy.copy(backbone)
    vars(head)[backbone.base_model_prefix] = skip_encoder
    return head(inputs_embeds=hidden_states, return_dict=True, **inputs)


def disable_dropout(backbone: nn.Module) -> None:
    """Changes the layers only. The config keeps its rates, for whatever is fine-tuned from the checkpoint."""
    for module in backbone.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = 0.0  # type: ignore[assignment]


@contextmanager
def inference_context(model: nn.Module) -> Iterator[None]:
    """Disables gradients and dropout, so that the outputs depend on the inputs alone."""
    training_modules = [module for module in model.modules() if module.training]
    for module in training_modules:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training_modules:
            module.training = True


def run_fsdp_dummy_passes(encoder: PreTrainedModel, pass_count: int) -> None:
    """Under FSDP every pass gathers weights from all ranks, so a rank with no rows for a pass must run it too."""
    if (
        distributed.is_available()
        and distributed.is_initialized()
        and any(map(is_fsdp_managed_module, encoder.modules()))
    ):
        with inference_context(encoder):
            for _ in range(pass_count):
                encoder(torch.zeros(1, 1, dtype=torch.long, device=encoder.device))
