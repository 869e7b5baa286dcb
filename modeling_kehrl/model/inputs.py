"""The tensors that a model reads: rows of tokens, and the part of the graph that goes with them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .segments import scatter_to_mask

IGNORE_INDEX = -100  # a label that does not count
HEAD, RELATION, TAIL, STOP = 1, 2, 3, 4  # the part of a triple that a token belongs to; 0 is padding


class Rows(NamedTuple):
    """The encoder's input. `attention_mask` may have gaps, and may be false for a whole row."""

    tokens: Tensor  # (batch, length) ids, or (batch, length, width) input embeddings
    attention_mask: Tensor  # (batch, length), boolean
    token_type_ids: Tensor | None = None

    def select_rows(self, row_mask: Tensor) -> "Rows":
        """Returns the same tensors, with every token masked out where the `(batch,)` `row_mask` is false."""
        return self._replace(attention_mask=self.attention_mask & row_mask[:, None])


class Knowledge(NamedTuple):
    """The `knowledge` argument of `forward`. All tensors are batch-first, so that a batch can be split by rows."""

    is_mask: Tensor  # (batch, length): true at the mask tokens
    masked_entities: Tensor  # (batch, length): k at the tokens of the row's k-th masked entity, otherwise 0
    mention_spans: Tensor  # (batch, mentions, 2): first token, and one past the last; (0, 0) is padding
    mention_counts: Tensor  # (batch, mentions): the entity's frequency in the training corpus
    candidate_mentions: Tensor  # (batch, candidates): the index of each candidate's mention; -1 is padding
    candidate_senses: Tensor  # (batch, candidates): the index of its entity among that mention's senses
    candidate_incoming: Tensor  # (batch, candidates): true where the tail is the end nearer to the mention
    candidate_keys: Tensor  # (batch, candidates): equal for candidates that have the same triple and tokens
    candidate_ids: Tensor  # (batch, candidates, tokens): the pseudo-sentence `head relation tail.`
    candidate_parts: Tensor  # (batch, candidates, tokens): HEAD, RELATION, TAIL or STOP


@dataclass
class Candidates:
    """A batch's `n` candidates without padding, and their distinct triples.

    A candidate's neighbor is the end of its triple that is further from the mention.
    """

    mask: Tensor  # (batch, candidates): false at padding
    row_index: Tensor  # (n,)
    mention_index: Tensor  # (n,): into the flattened (batch, mentions)
    sense_index: Tensor  # (n,): below n, and equal for the candidates of one sense of one mention
    triple_index: Tensor  # (n,): into the distinct triples
    neighbor_part: Tensor  # (n,): HEAD or TAIL
    triple_ids: Tensor  # (triples, tokens)
    triple_parts: Tensor  # (triples, tokens)

    @classmethod
    def from_knowledge(cls, knowledge: Knowledge) -> "Candidates":
        mask = knowledge.candidate_mentions >= 0
        indices = rows, columns = mask.nonzero(as_tuple=True)
        mentions = rows * knowledge.mention_spans.shape[1] + knowledge.candidate_mentions[indices]
        senses = (mentions * 2**20 + knowledge.candidate_senses[indices]).unique(return_inverse=True)[1]
        keys, triples = knowledge.candidate_keys[indices].unique(return_inverse=True)
        sources = torch.empty_like(keys).long().scatter_(0, triples, torch.arange(len(rows), device=rows.device))
        source_indices = rows[sources], columns[sources]  # of one candidate for each distinct triple
        neighbor_part = torch.where(knowledge.candidate_incoming[indices], HEAD, TAIL)
        ids, parts = knowledge.candidate_ids[source_indices].long(), knowledge.candidate_parts[source_indices].long()
        return cls(mask, rows, mentions, senses, triples, neighbor_part, ids, parts)

    def pad_values(self, values: Tensor) -> Tensor:
        """Converts `(n,)` values to `(batch, candidates)`."""
        return scatter_to_mask(values, self.mask)


@dataclass
class Batch:
    """The arguments of one `forward` call, validated."""

    rows: Rows
    knowledge: Knowledge | None
    candidates: Candidates | None  # None if no row has one
    labels: Tensor | None
    head_inputs: dict[str, Any]  # the arguments in the model's `head_input_names`
    stock_inputs: dict[str, Any] = field(default_factory=dict)  # if not empty, the encoder gets these, unpacked
    output_mask: Tensor | None = None  # (batch, length): if given, the head reads only these states and the first
    question_loss: Tensor | None = None  # summed over the `questions` that came with the rows, in training


def build_span_mask(spans: Tensor, length: int) -> Tensor:
    """Converts `(batch, spans, 2)` token spans to a `(batch, spans, length)` mask.

    >>> build_span_mask(torch.tensor([[[1, 3]]]), 4).int()
    tensor([[[0, 1, 1, 0]]], dtype=torch.int32)
    """
    positions = torch.arange(length, device=spans.device)
    return (positions >= spans[..., :1]) & (positions < spans[..., 1:])
