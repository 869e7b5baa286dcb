"""How the kept triples reach the backbone: as text after the row, or as a vector at the mention."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .actions import Action
from .inputs import HEAD, Candidates, Knowledge, Rows, build_span_mask
from .policy_layers import normalize_vectors
from .segments import segment_mean
from .states import pool_triples


def append_triples(rows: Rows, knowledge: Knowledge, action: Action, max_length: int) -> tuple[Rows, Tensor]:
    """Appends the kept triples by descending logit, and then the row's closing token again.

    Returns:
        The longer rows, and the `(batch, candidates)` mask of the appended triples. A triple that would take its row
        past `max_length` tokens is left out whole.
    """
    kept = action.kept
    order = action.logits.detach().masked_fill(~kept, -torch.inf).argsort(dim=1, descending=True, stable=True)
    indices = torch.arange(len(kept), device=kept.device)[:, None], order[:, : int(kept.sum(1).max())]
    token_mask = knowledge.candidate_parts[indices] > 0
    fits = kept[indices] & (rows.attention_mask.sum(1, keepdim=True) + token_mask.sum(-1).cumsum(1) < max_length)
    injected, token_mask = torch.zeros_like(kept).index_put_(indices, fits), token_mask & fits[..., None]
    last_index = rows.attention_mask.cumsum(1).argmax(1, keepdim=True)
    ids = torch.cat([knowledge.candidate_ids[indices].flatten(1), rows.tokens.gather(1, last_index)], dim=1)
    attention_mask = torch.cat([rows.attention_mask, token_mask.flatten(1), injected.any(1, keepdim=True)], dim=1)
    if (type_ids := rows.token_type_ids) is not None:
        type_ids = torch.cat([type_ids, type_ids.gather(1, last_index).expand_as(ids)], dim=1)
    return Rows(torch.cat([rows.tokens, ids], dim=1), attention_mask, type_ids), injected


class VectorInjection(nn.Module):
    """Mixes the kept triples' representation into the mention's input embeddings, through gates.

    Initially it adds the neighbor's input embedding, which a pretrained backbone can read without training. Training
    decides how much of the mention to erase, and how much of the triple's state to add.
    """

    def __init__(self, state_size: int, embedding_size: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.empty(embedding_size, state_size))
        self.write = nn.Parameter(torch.empty(embedding_size))
        self.erase = nn.Parameter(torch.empty(embedding_size))

    def forward(
        self, rows: Rows, embeddings: nn.Module, states: Tensor, spans: Tensor, candidates: Candidates, kept: Tensor
    ) -> Rows:
        """`states` is `(triples, width)`, `spans` is `(batch, mentions, 2)` and `kept` is `(batch, candidates)`."""
        indices = kept[candidates.mask].nonzero()[:, 0]
        triple_index, mention_index = candidates.triple_index[indices], candidates.mention_index[indices]
        parts = candidates.triple_parts[triple_index]
        with torch.no_grad():
            _, part_vectors = pool_triples(embeddings(candidates.triple_ids[triple_index][parts > 0]), parts)
        neighbors = part_vectors[
            torch.arange(len(parts), device=parts.device), candidates.neighbor_part[indices] - HEAD
        ]
        state = normalize_vectors(states[triple_index]).to(neighbors.dtype) / states.shape[-1] ** 0.5
        vectors = self.write * neighbors + F.linear(state, self.projection)
        # The last column is 1 for mentions with a kept triple, which are the only ones to erase.
        pooled = segment_mean(F.pad(vectors, (0, 1), value=1.0), mention_index, spans.shape[:2].numel())
        span_mask = build_span_mask(spans, rows.tokens.shape[1]).transpose(1, 2).to(pooled.dtype)
        updates, inputs_embeds = span_mask @ pooled.unflatten(0, spans.shape[:2]), embeddings(rows.tokens)
        injected = inputs_embeds * (1 - self.erase * updates[..., -1:].clamp(max=1)) + updates[..., :-1]
        return rows._replace(tokens=injected.to(inputs_embeds.dtype))
