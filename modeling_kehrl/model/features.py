"""The policies' inputs beside the paper's states. They come from the closed-book pass; docs/method.md lists them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .inputs import HEAD, RELATION, Candidates, Knowledge, Rows, build_span_mask
from .segments import scatter_to_mask, segment_max, subtract_segment_max
from .states import mean_pool

FEATURE_COUNT = 9
_LOG_PROB_SCALE = 5.0  # brings log-probabilities, which range from about -20 to 0, near to unit size
_DECAY_DISTANCE = 6.0  # a token this far from a mask has 1/e of the weight


class Features(NamedTuple):
    """Index 0 of the masks stands for "no mask", so that rows without one need no special case."""

    mention_vectors: Tensor  # (batch, mentions, hidden): the span's mean state, less the row's
    mask_vectors: Tensor  # (1 + masks, hidden): each mask token's state, less the row's mean
    word_vectors: Tensor  # (1 + masks, embedding): the distance-weighted embeddings around each mask
    mask_index: Tensor  # (n,): the mask at which each candidate's neighbor is most probable
    scalars: Tensor  # (n, FEATURE_COUNT)


def _prepend_row(values: Tensor, fill_value: float = 0) -> Tensor:
    return torch.cat([values.new_full((1, *values.shape[1:]), fill_value), values])


def _compute_run_lengths(is_mask: Tensor) -> Tensor:
    """For each mask, the number of consecutive masks that start at it.

    >>> _compute_run_lengths(torch.tensor([[True, True, False, True]]))
    tensor([2, 1, 1])
    """
    positions = torch.arange(is_mask.shape[1], device=is_mask.device)
    run_ends = torch.where(is_mask, is_mask.shape[1], positions).flip(1).cummin(1).values.flip(1)
    return (run_ends - positions)[is_mask]


def _compute_overlap(rows: Rows, span_mask: Tensor, ids: Tensor, is_neighbor: Tensor, candidates: Candidates) -> Tensor:
    """The fraction of each neighbor's tokens that occur in the row, outside the candidate's own mention."""
    is_outside = rows.attention_mask[candidates.row_index] & ~span_mask.flatten(0, 1)[candidates.mention_index]
    candidate, token = is_neighbor.nonzero(as_tuple=True)
    matches = (rows.tokens[candidates.row_index[candidate]] == ids[candidate, token, None]) & is_outside[candidate]
    return scatter_to_mask(matches.any(1), is_neighbor).sum(1) / is_neighbor.sum(1).clamp(min=1)


def compute_features(
    hidden_states: Tensor,
    mask_log_probs: Tensor | None,
    embeddings: nn.Embedding,
    rows: Rows,
    knowledge: Knowledge,
    candidates: Candidates,
) -> Features:
    """Computes how well each candidate suits its row.

    Args:
        hidden_states: `(batch, length, hidden)`, from the closed-book pass.
        mask_log_probs: `(masks, vocabulary)` at the mask tokens of `rows`, or None for a head that fills no masks.
        embeddings: The backbone's input embeddings.
        rows: The rows of that pass.
        knowledge: The batch's mentions.
        candidates: Their candidate triples.

    Returns:
        The features.
    """
    attention_mask, device, row_index = rows.attention_mask, hidden_states.device, candidates.row_index
    is_mask = knowledge.is_mask & attention_mask
    if mask_log_probs is None:
        is_mask, mask_log_probs = torch.zeros_like(is_mask), torch.zeros(0, len(embeddings.weight), device=device)
    hidden_states = hidden_states - mean_pool(hidden_states, attention_mask[:, None])
    span_mask = build_span_mask(knowledge.mention_spans, is_mask.shape[1])
    ids, parts = candidates.triple_ids[candidates.triple_index], candidates.triple_parts[candidates.triple_index]
    is_neighbor, is_relation = parts == candidates.neighbor_part[:, None], parts == RELATION

    # The log-probability of each neighbor's first token, at the row's mask where it is highest.
    mask_rows, mask_columns = is_mask.nonzero(as_tuple=True)
    row_masks = scatter_to_mask(torch.arange(1, len(mask_rows) + 1, device=device), is_mask)[row_index]
    first_ids = ids.gather(1, is_neighbor.int().argmax(1, keepdim=True))
    log_prob, best_columns = _prepend_row(mask_log_probs, -4 * _LOG_PROB_SCALE)[row_masks, first_ids].max(1)
    mask_index = row_masks.gather(1, best_columns[:, None])[:, 0]

    # The similarity of each relation token to the words near that mask.
    distances = (torch.arange(is_mask.shape[1], device=device) - mask_columns[:, None]).abs()
    weights = torch.exp(-distances / _DECAY_DISTANCE) * (attention_mask & ~is_mask & ~span_mask.any(1))[mask_rows]
    mean_embedding = embeddings.weight[:: max(1, len(embeddings.weight) // 1024)].float().mean(0)
    token_vectors = F.normalize(embeddings(rows.tokens).float() - mean_embedding, dim=-1)
    word_vectors = torch.einsum("ml,mle->me", weights, token_vectors[mask_rows])
    relation_ids, relation_index = ids[is_relation].unique(return_inverse=True)
    cosines = (token_vectors @ F.normalize(embeddings(relation_ids).float() - mean_embedding, dim=-1).T).relu()
    similarity = _prepend_row((cosines[mask_rows] * weights[..., None].sqrt()).amax(1))
    similarity = scatter_to_mask(
        similarity[mask_index[:, None].expand_as(ids)[is_relation], relation_index], is_relation
    )

    overlap = _compute_overlap(rows, span_mask, ids, is_neighbor, candidates)
    sense_overlap = segment_max(overlap.square(), candidates.sense_index, len(ids))[candidates.sense_index]
    scalars = [
        log_prob / _LOG_PROB_SCALE + 2,
        subtract_segment_max(log_prob, row_index, len(is_mask)) / _LOG_PROB_SCALE + 1,
        (_prepend_row(_compute_run_lengths(is_mask))[mask_index] == is_neighbor.sum(1)).float(),
        2 * similarity.amax(1),
        2 * similarity.sum(1) / is_relation.sum(1).clamp(min=1),
        overlap,
        sense_overlap,
        subtract_segment_max(sense_overlap, candidates.mention_index, span_mask.shape[:2].numel()),
        (candidates.neighbor_part == HEAD).float(),
    ]
    mask_vectors, word_vectors = _prepend_row(hidden_states[is_mask]), _prepend_row(word_vectors)
    return Features(
        mean_pool(hidden_states, span_mask), mask_vectors, word_vectors, mask_index, torch.stack(scalars, 1)
    )
