"""Task heads. Where Transformers has a head for the task, it is the backbone's own, so that an export is stock."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import (
    AutoModelForMaskedLM,
    AutoModelForMultipleChoice,
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    PreTrainedModel,
)

from .backbone import call_head
from .configuration_kehrl import KehrlConfig
from .encoder import HeadOutput, KehrlEncoderBase, KehrlOutput
from .inputs import IGNORE_INDEX, Batch, Rows, build_span_mask
from .objectives import Rewards
from .states import mean_pool

_MASKED_LOGIT = -1e4


def _add_global_attention(_: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Longformer's classifier reads the first token, which must attend to the whole row."""
    tokens = kwargs["inputs_embeds"] if kwargs.get("input_ids") is None else kwargs["input_ids"]
    is_first = torch.arange(tokens.shape[1], device=tokens.device) == 0
    return args, {"global_attention_mask": is_first.long().expand(len(tokens), -1)} | kwargs


def _move_padding_right(hidden_states: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Heads read index 0 as the row's first token, which left padding would displace."""
    order = (~attention_mask).int().argsort(dim=1, stable=True)
    return hidden_states.take_along_dim(order[..., None], 1), attention_mask.gather(1, order)


class KehrlTaskModel(KehrlEncoderBase):
    """A task head. The reward of both policies is the example's negative loss."""

    stock_class: ClassVar[Any] = None  # the Auto class of the backbone with this head, if there is one

    def __init__(self, config: KehrlConfig) -> None:
        config = copy.deepcopy(config)  # training writes `problem_type` and `needs_graph` into it
        super().__init__(config)
        for name in ("id2label", "label2id", "problem_type"):
            setattr(config.text_config, name, getattr(config, name))
        if self.stock_class:
            self.backbone = self.stock_class.from_config(config.text_config)
        else:  # nested as in a masked LM, so that its checkpoints have the same keys
            masked_lm = AutoModelForMaskedLM.from_config(config.text_config)
            self.backbone = nn.ModuleDict({masked_lm.base_model_prefix: masked_lm.base_model})
        if config.text_config.model_type == "longformer":
            if self.stock_class in (AutoModelForQuestionAnswering, AutoModelForMultipleChoice):
                raise ValueError(f"{type(self).__name__} does not support Longformer's task-specific global attention")
            if self.stock_class is AutoModelForSequenceClassification:
                self.text_encoder.register_forward_pre_hook(_add_global_attention, with_kwargs=True)
        self.add_policies()

    @property
    def text_encoder(self) -> PreTrainedModel:
        return self.backbone.base_model if self.stock_class else next(iter(self.backbone.values()))

    def compute_logits(self, hidden_states: Tensor, attention_mask: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Returns fields of `KehrlOutput`, from `(batch, length, hidden)` states."""
        return {"logits": self.call_stock_head(*_move_padding_right(hidden_states, attention_mask)).logits}

    def compute_example_losses(self, logits: dict[str, Tensor], labels: Tensor) -> Tensor:
        """Returns each example's summed loss. The first labels decide `problem_type`, as in Transformers."""
        config, scores = self.config, logits["logits"].float()
        if config.problem_type is None:
            label_type = "multi_label" if labels.is_floating_point() or labels.dim() > 1 else "single_label"
            config.problem_type = "regression" if config.num_labels == 1 else f"{label_type}_classification"
        if config.problem_type == "single_label_classification":
            return F.cross_entropy(scores, labels.flatten(), reduction="none")
        loss_function = F.mse_loss if config.problem_type == "regression" else F.binary_cross_entropy_with_logits
        targets = labels.view_as(scores).float()
        return (loss_function(scores, targets, reduction="none") * (targets != IGNORE_INDEX)).sum(1)

    def count_labels(self, labels: Tensor) -> Tensor:
        return (labels != IGNORE_INDEX).sum()

    def call_stock_head(self, hidden_states: Tensor, attention_mask: Tensor) -> Any:
        pooled, rows = None, hidden_states.flatten(0, -3)
        if (pooler := getattr(self.text_encoder, "pooler", None)) is not None:
            pooled = pooler(rows[:, 0]).tanh() if isinstance(pooler, nn.Linear) else pooler(rows)
        names = ["attention_mask"] + ["global_attention_mask"] * (self.config.text_config.model_type == "longformer")
        return call_head(self.backbone, hidden_states, pooled, **dict.fromkeys(names, attention_mask.long()))

    def apply_head(self, hidden_states: Tensor, batch: Batch) -> HeadOutput:
        if batch.knowledge is None and self.config.needs_graph:
            raise ValueError(
                f"this head was trained with {self.config.describe_graph()}: call it through KehrlProcessor or "
                "`kehrl predict`, or load it with needs_graph=False to accept closed-book answers"
            )
        logits = self.compute_logits(hidden_states, batch.rows.attention_mask, batch)
        if batch.labels is None:
            return HeadOutput(logits)
        self.config.needs_graph |= self.training and batch.knowledge is not None
        losses = {"task": self.compute_example_losses(logits, batch.labels).sum()}
        return HeadOutput(logits, losses, self.count_labels(batch.labels))

    def score_rows(self, hidden_states: Tensor, batch: Batch, token_mask: Tensor) -> tuple[None, Rewards | None]:
        if batch.labels is None:
            return None, None
        losses = self.compute_example_losses(self.compute_logits(hidden_states, token_mask, batch), batch.labels)
        rewards = -losses.nan_to_num().repeat_interleave(len(hidden_states) // len(losses))  # a skipped row gives NaN
        return None, Rewards(rewards, rewards)


class KehrlModel(KehrlTaskModel):
    """The encoder alone. `last_hidden_state` is `(batch, length, hidden)`, for the text without the triples.

    Args:
        config: The backbone's config and the recipe's settings.
    """

    def needs_padded_call(self, batch: Batch) -> bool:
        return True

    def forward(  # without `labels` in this signature, the Trainer expects no loss
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        knowledge: Mapping[str, Tensor] | None = None,
        **kwargs: Any,
    ) -> KehrlOutput:
        return super().forward(input_ids, attention_mask, token_type_ids, knowledge, **kwargs)

    def apply_head(self, hidden_states: Tensor, batch: Batch) -> HeadOutput:
        return HeadOutput({"last_hidden_state": hidden_states})


class KehrlForGraphQuestionAnswering(KehrlModel):
    """Answers questions with a graph's entities. It has no head: the two policies choose the subject and the path.

    `forward` takes only `questions`, and returns their `loss` if they have targets. `GraphAnswerer` takes text. It
    loads any Kehrl checkpoint, or a plain encoder.

    Args:
        config: The backbone's config and the recipe's settings. The model keeps a copy.
    """

    accepts_loss_kwargs = False  # the loss is a mean, which the Trainer must divide under gradient accumulation

    @property
    def trains_questions(self) -> bool:
        return True


class KehrlForSequenceClassification(KehrlTaskModel):
    """Classifies a text or a pair of texts. `logits` are `(batch, num_labels)`.

    `labels` are `(batch,)` classes or values, or `(batch, num_labels)` zeros and ones.

    Args:
        config: The backbone's config, the labels and the recipe's settings. The model keeps a copy.
    """

    stock_class = AutoModelForSequenceClassification


class KehrlForTokenClassification(KehrlTaskModel):
    """Tags tokens. `labels` are `(batch, length)`, and `logits` are `(batch, length, num_labels)`.

    Args:
        config: The backbone's config, the labels and the recipe's settings. The model keeps a copy.
    """

    stock_class = AutoModelForTokenClassification

    def compute_logits(self, hidden_states: Tensor, attention_mask: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"logits": self.call_stock_head(hidden_states, attention_mask).logits}

    def compute_example_losses(self, logits: dict[str, Tensor], labels: Tensor) -> Tensor:
        return F.cross_entropy(logits["logits"].float().transpose(1, 2), labels, reduction="none").sum(1)


class KehrlForQuestionAnswering(KehrlTaskModel):
    """Extracts an answer span. `start_logits` and `end_logits` are `(batch, length)`, and exclude padding.

    In place of `labels`, `forward` takes `start_positions` and `end_positions`, of shape `(batch,)`: the answer's
    first and last token.

    Args:
        config: The backbone's config and the recipe's settings. The model keeps a copy.
    """

    stock_class = AutoModelForQuestionAnswering

    def forward(  # the Trainer finds its columns and label names in this signature
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        knowledge: Mapping[str, Tensor] | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **kwargs: Any,
    ) -> KehrlOutput:
        has_labels = start_positions is not None and end_positions is not None
        labels = torch.stack([start_positions, end_positions], 1) if has_labels else None  # type: ignore[list-item]
        return super().forward(input_ids, attention_mask, token_type_ids, knowledge, labels, **kwargs)

    def compute_logits(self, hidden_states: Tensor, attention_mask: Tensor, batch: Batch) -> dict[str, Tensor]:
        output = self.call_stock_head(hidden_states, attention_mask)
        return {
            name: output[name].masked_fill(~attention_mask, _MASKED_LOGIT) for name in ("start_logits", "end_logits")
        }

    def compute_example_losses(self, logits: dict[str, Tensor], labels: Tensor) -> Tensor:
        return F.cross_entropy(torch.stack([*logits.values()], 2).float(), labels, reduction="none").mean(1)

    def count_labels(self, labels: Tensor) -> Tensor:
        return super().count_labels(labels[:, 0])


class KehrlForMultipleChoice(KehrlTaskModel):
    """Picks one of several rows. `labels` are `(batch,)`, and `logits` are `(batch, choices)`.

    Every other input, and every tensor of `knowledge`, begins with `(batch, choices)`. A choice whose
    `attention_mask` is all zeros is padding, and is never picked.

    Args:
        config: The backbone's config and the recipe's settings. The model keeps a copy.
    """

    stock_class = AutoModelForMultipleChoice

    def build_batch(self, *arguments: Any) -> Batch:
        *tensors, knowledge, labels, kwargs = arguments
        knowledge = knowledge and {name: tensor.flatten(0, 1) for name, tensor in knowledge.items()}
        input_ids, attention_mask, token_type_ids = (None if t is None else t.flatten(0, 1) for t in tensors)
        batch = super().build_batch(input_ids, attention_mask, token_type_ids, knowledge, labels, kwargs)
        batch.head_inputs["shape"] = tensors[0].shape[:2]
        return batch

    def select_reward_rows(self, rows: Rows, row_mask: Tensor) -> Rows:
        return rows  # a choice's loss depends on the other choices

    def compute_logits(self, hidden_states: Tensor, attention_mask: Tensor, batch: Batch) -> dict[str, Tensor]:
        shape = batch.head_inputs["shape"]
        hidden_states, mask = (
            tensor.unflatten(0, shape) for tensor in _move_padding_right(hidden_states, attention_mask)
        )
        is_padding = ~mask.any(-1)
        logits = self.call_stock_head(hidden_states, mask | is_padding[..., None]).logits
        return {"logits": logits.masked_fill(is_padding, _MASKED_LOGIT)}

    def compute_example_losses(self, logits: dict[str, Tensor], labels: Tensor) -> Tensor:
        return F.cross_entropy(logits["logits"].float(), labels, reduction="none")


class KehrlForEntityClassification(KehrlTaskModel):
    """Classifies a span, from the mean of its states and the row's first state. `logits` are `(batch, num_labels)`.

    `forward` also takes `entity_spans`, of shape `(batch, 1, 2)`: the first token, and one past the last. `labels`
    are as in `KehrlForSequenceClassification`.

    Args:
        config: The backbone's config, the labels and the recipe's settings. The model keeps a copy.
    """

    span_count: ClassVar = 1
    head_input_names = ("num_items_in_batch", "entity_spans")

    def __init__(self, config: KehrlConfig) -> None:
        super().__init__(config)
        input_size = 2 * self.span_count * config.text_config.hidden_size
        self.classifier = nn.Sequential(nn.Dropout(0.1), nn.Linear(input_size, config.num_labels))
        self.post_init()

    def forward(  # the Trainer finds its columns and label names in this signature
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        knowledge: Mapping[str, Tensor] | None = None,
        entity_spans: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> KehrlOutput:
        if entity_spans is None or entity_spans.shape[1:] != (self.span_count, 2):
            raise ValueError(f"entity_spans must have the shape (batch, {self.span_count}, 2)")
        kwargs["entity_spans"] = entity_spans
        return super().forward(input_ids, attention_mask, token_type_ids, knowledge, labels, **kwargs)

    def compute_logits(self, hidden_states: Tensor, attention_mask: Tensor, batch: Batch) -> dict[str, Tensor]:
        span_mask = build_span_mask(batch.head_inputs["entity_spans"], hidden_states.shape[1])
        spans = mean_pool(hidden_states, span_mask).unbind(1)
        first_state = _move_padding_right(hidden_states, attention_mask)[0][:, 0]
        products = [spans[0] * other_span for other_span in spans[1:]]
        return {"logits": self.classifier(torch.cat([first_state, *spans, *products], -1))}


class KehrlForEntityPairClassification(KehrlForEntityClassification):
    """Classifies two ordered spans, and also reads their product. `entity_spans` is `(batch, 2, 2)`.

    Args:
        config: The backbone's config, the labels and the recipe's settings. The model keeps a copy.
    """

    span_count = 2
