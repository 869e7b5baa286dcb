"""The pre-training heads: masked language modeling, and next-sentence prediction."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForMaskedLM
from transformers.models.bert.modeling_bert import BertPooler

from .backbone import call_head, disable_dropout
from .configuration_kehrl import KehrlConfig
from .encoder import HeadOutput, KehrlEncoderBase, KehrlOutput
from .inputs import IGNORE_INDEX, Batch
from .objectives import Rewards, compute_mlm_rewards
from .segments import scatter_to_mask


class KehrlForMaskedLM(KehrlEncoderBase):
    """A masked language model that selects triples, reads them, and learns from how much they helped.

    `forward` takes `(batch, length)` token ids as `labels`, and these keyword arguments:

    - `output_logits`: Whether to return `(batch, length, vocabulary)` logits. True unless training with labels.
    - `logits_at`: `(batch, length)`, true at the only positions to return logits for. They are then
      `(positions, vocabulary)`, and computed outside autocast, whose rounding would tie the best tokens.
    - `answers`: `(batch, candidates)`, true at the candidates that lead to a masked entity. Only the loss reads it.

    Args:
        config: The backbone's config and the recipe's settings.
    """

    _needs_whole_backbone = True
    head_input_names = ("num_items_in_batch", "answers", "output_logits", "logits_at", "next_sentence_label")

    def __init__(self, config: KehrlConfig) -> None:
        super().__init__(config)
        self.backbone = AutoModelForMaskedLM.from_config(config.text_config)
        if not config.dropout:
            disable_dropout(self.backbone)
        self.add_policies()

    @property
    def trains_questions(self) -> bool:
        return bool(self.config.graph_questions and self.config.max_mentions)

    def get_output_embeddings(self) -> nn.Module:
        return self.backbone.get_output_embeddings()

    def set_output_embeddings(self, value: nn.Module) -> None:
        self.backbone.set_output_embeddings(value)

    def needs_padded_call(self, batch: Batch) -> bool:
        if (output_logits := batch.head_inputs["output_logits"]) is not None:
            return output_logits
        return batch.head_inputs["logits_at"] is None and (batch.labels is None or not self.training)

    def build_batch(self, *arguments: Any) -> Batch:
        batch = super().build_batch(*arguments)
        batch.head_inputs["output_logits"] = output_logits = self.needs_padded_call(batch)
        if batch.head_inputs["logits_at"] is not None and (output_logits or batch.labels is not None):
            raise ValueError("logits_at cannot be combined with labels or output_logits")
        if batch.labels is not None:
            batch.labels = batch.labels.masked_fill(~batch.rows.attention_mask, IGNORE_INDEX)
            target_mask = batch.labels != IGNORE_INDEX
            # Found now, so that no host synchronization falls between the last encoder pass and the gradients.
            batch.head_inputs["label_indices"] = target_mask.flatten().nonzero()[:, 0]
            batch.output_mask = target_mask if self.training and not batch.stock_inputs else None
        return batch

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Converts `(tokens, hidden)` states to `(tokens, vocabulary)` logits."""
        return call_head(self.backbone, hidden_states[None]).logits[0]

    def apply_head(self, hidden_states: Tensor, batch: Batch) -> HeadOutput:
        inputs, mask, logits = batch.head_inputs, batch.rows.attention_mask, None
        if inputs["logits_at"] is not None:
            with torch.autocast(mask.device.type, enabled=False):
                dtype = self.get_input_embeddings().weight.dtype
                logits = self.compute_logits(hidden_states[inputs["logits_at"] & mask].to(dtype))
        elif inputs["output_logits"] and batch.candidates:
            logits = scatter_to_mask(self.compute_logits(hidden_states[mask]), mask)
        elif inputs["output_logits"]:
            logits = call_head(self.backbone, hidden_states).logits
        pair_logits = self.compute_pair_logits(hidden_states, inputs["next_sentence_label"])
        fields = {"logits": logits, "seq_relationship_logits": pair_logits}
        if batch.labels is None:
            return HeadOutput(fields)
        target_mask, indices = batch.labels != IGNORE_INDEX, inputs["label_indices"]
        selected = (hidden_states if logits is None else logits).flatten(0, 1).index_select(0, indices)
        log_probs = (self.compute_logits(selected) if logits is None else selected).float().log_softmax(-1)
        losses = {"mlm": F.nll_loss(log_probs, batch.labels.flatten()[indices], reduction="sum")}
        if pair_logits is not None:
            losses["next_sentence"] = _compute_pair_loss(pair_logits, inputs["next_sentence_label"], target_mask.sum(1))
        is_deterministic = self.training and not self.config.dropout
        rewards = self.compute_rewards(log_probs.detach(), batch, target_mask) if is_deterministic else None
        return HeadOutput(fields, losses, target_mask.sum(), rewards)

    def score_rows(self, hidden_states: Tensor, batch: Batch, token_mask: Tensor) -> tuple[Tensor, Rewards | None]:
        assert batch.knowledge is not None
        is_mask = batch.knowledge.is_mask & token_mask
        is_target = torch.zeros_like(is_mask) if batch.labels is None else (batch.labels != IGNORE_INDEX) & token_mask
        is_scored = is_mask | is_target
        log_probs = self.compute_logits(hidden_states[is_scored]).float().log_softmax(-1)
        return log_probs[is_mask[is_scored]], self.compute_rewards(log_probs[is_target[is_scored]], batch, is_target)

    def compute_rewards(self, log_probs: Tensor, batch: Batch, target_mask: Tensor) -> Rewards | None:
        """Eq. 4 and 8, from `(targets, vocabulary)` log-probabilities at the `(batch, length)` `target_mask`."""
        if batch.labels is None or batch.knowledge is None or not self.needs_rewards(batch):
            return None
        entities = batch.knowledge.masked_entities
        return compute_mlm_rewards(log_probs, batch.labels, target_mask, entities, self.config.reward)

    def compute_pair_logits(self, hidden_states: Tensor, pair_labels: Tensor | None) -> Tensor | None:
        if pair_labels is not None:
            raise ValueError("next_sentence_label needs a next-sentence head: load the model with KehrlForPreTraining")
        return None


def _compute_pair_loss(logits: Tensor, labels: Tensor | None, target_counts: Tensor) -> Tensor:
    """Each pair counts once for each of its masked tokens, so that one divisor serves both of K-MLM's terms."""
    labels = torch.full_like(target_counts, IGNORE_INDEX) if labels is None else labels
    return (F.cross_entropy(logits.float(), labels, reduction="none") * target_counts).sum()


class KehrlForPreTraining(KehrlForMaskedLM):
    """`KehrlForMaskedLM` with next-sentence prediction (K-MLM Eq. 1). BERT keeps its own head; others get a new one.

    `forward` also takes `next_sentence_label`, of shape `(batch,)`: 0 where the second sentence follows the first,
    1 where it is random, and -100 for a row without one.

    Args:
        config: The backbone's config and the recipe's settings. The model keeps a copy with `next_sentence=True`.
    """

    def __init__(self, config: KehrlConfig) -> None:
        config = copy.deepcopy(config)
        config.next_sentence = True  # which makes the processor build pairs
        super().__init__(config)
        pooler, classifier = BertPooler(config.text_config), nn.Linear(config.text_config.hidden_size, 2)
        if config.text_config.model_type == "bert":  # under the names that its checkpoints use
            self.text_encoder.pooler, self.backbone.cls.seq_relationship = pooler, classifier
        else:
            self.pooler, self.seq_relationship = pooler, classifier
        self.post_init()

    def forward(  # the Trainer finds its columns and label names in this signature
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        knowledge: Mapping[str, Tensor] | None = None,
        labels: Tensor | None = None,
        next_sentence_label: Tensor | None = None,
        questions: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> KehrlOutput:
        kwargs["next_sentence_label"] = next_sentence_label
        return super().forward(input_ids, attention_mask, token_type_ids, knowledge, labels, questions, **kwargs)

    def compute_pair_logits(self, hidden_states: Tensor, pair_labels: Tensor | None) -> Tensor:
        if hasattr(self, "pooler"):
            return self.seq_relationship(self.pooler(hidden_states))
        return self.backbone.cls.seq_relationship(self.text_encoder.pooler(hidden_states))
