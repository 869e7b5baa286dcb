"""States and priors of mentions and triples (KEHRL Eq. 9 to 12), as pure functions."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F

from .inputs import HEAD, STOP, TAIL, Candidates, Knowledge, Rows, build_span_mask
from .segments import count_segment_items, segment_mean, segment_softmax, segment_sum


class States(NamedTuple):
    mentions: Tensor  # (batch, mentions, width): Eq. 1 and 9
    triples: Tensor  # (triples, width): Eq. 5 and 10
    parts: Tensor  # (triples, 3, width): head, relation and tail
    mention_prior: Tensor  # (batch, mentions): Eq. 11, scaled so that a uniform prior is 1
    triple_prior: Tensor  # (n,): Eq. 11 for each candidate, scaled likewise


def mean_pool(vectors: Tensor, group_mask: Tensor) -> Tensor:
    """Averages `(batch, length, width)` vectors over each group of a `(batch, groups, length)` mask."""
    weights = group_mask.to(vectors.dtype)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1) @ vectors


def pool_triples(token_vectors: Tensor, parts: Tensor) -> tuple[Tensor, Tensor]:
    """Averages `(tokens, width)` into pseudo-sentences `(triples, width)` and their parts `(triples, 3, width)`."""
    triples, columns = parts.nonzero(as_tuple=True)
    pooled = segment_mean(token_vectors, triples * STOP + parts[triples, columns] - HEAD, len(parts) * STOP)
    return segment_mean(token_vectors, triples, len(parts)), pooled.unflatten(0, (-1, STOP))[:, :TAIL]


def compute_mention_states(spans: Tensor, sentences: Tensor, mention_index: Tensor) -> Tensor:
    """Eq. 9: each `(mentions, width)` span plus the attention-weighted sum of its `(n, width)` pseudo-sentences."""
    scores = (spans[mention_index] * sentences).sum(-1) / spans.shape[-1] ** 0.5
    weights = segment_softmax(scores, mention_index, len(spans))
    return spans + segment_sum(weights[:, None] * sentences, mention_index, len(spans))


def compute_triple_states(sentences: Tensor, parts: Tensor) -> Tensor:
    """Eq. 10: a pseudo-sentence plus the attention-weighted sum of its head, relation and tail.

    >>> compute_triple_states(torch.zeros(1, 1), torch.tensor([[[3.0], [6.0], [0.0]]]))
    tensor([[3.]])
    """
    weights = ((parts * sentences[:, None]).sum(-1) / sentences.shape[-1] ** 0.5).softmax(-1)
    return sentences + (weights[..., None] * parts).sum(1)


def compute_mention_prior(counts: Tensor, mention_mask: Tensor) -> Tensor:
    """Eq. 11: a softmax of log counts over each row's mentions, times their number.

    >>> compute_mention_prior(torch.tensor([[2, 0, 0]]), torch.tensor([[True, True, False]]))
    tensor([[1.5000, 0.5000, 0.0000]])
    """
    weights = (counts + 1.0) * mention_mask
    return weights / weights.sum(1, keepdim=True).clamp(min=1) * mention_mask.sum(1, keepdim=True)


def compute_triple_prior(sentences: Tensor, row_means: Tensor, mention_index: Tensor, mention_count: int) -> Tensor:
    """Eq. 11: a softmax over each mention's triples of their cosine to the row, times their number."""
    prior = segment_softmax(F.cosine_similarity(sentences, row_means, dim=-1), mention_index, mention_count)
    return prior * count_segment_items(mention_index, mention_count)[mention_index]


def apply_prior(state: Tensor, prior: Tensor, prior_weight: float) -> Tensor:
    """Eq. 12, as a factor on the normalized state: normalization would remove a scalar that was added to it.

    >>> apply_prior(torch.ones(1, 2), torch.tensor([3.0]), 0.5)
    tensor([[2., 2.]])
    """
    return state * (1 - prior_weight + prior_weight * prior)[..., None]


def compute_states(rows: Rows, triple_vectors: Tensor, knowledge: Knowledge, candidates: Candidates) -> States:
    """Computes Eq. 9 to 11. The policies apply Eq. 12, through `apply_prior`.

    Args:
        rows: The rows, with `(batch, length, width)` vectors as their tokens.
        triple_vectors: `(tokens, width)`, the distinct triples' tokens end to end.
        knowledge: The batch's mentions.
        candidates: Their candidate triples.

    Returns:
        The states and priors.
    """
    span_mask = build_span_mask(knowledge.mention_spans, rows.tokens.shape[1])
    spans = mean_pool(rows.tokens, span_mask)
    row_means = mean_pool(rows.tokens, rows.attention_mask[:, None])[candidates.row_index, 0]
    sentences, parts = pool_triples(triple_vectors, candidates.triple_parts)
    candidate_sentences, mention_index = sentences[candidates.triple_index], candidates.mention_index
    return States(
        mentions=compute_mention_states(spans.flatten(0, 1), candidate_sentences, mention_index).view_as(spans),
        triples=compute_triple_states(sentences, parts),
        parts=parts,
        mention_prior=compute_mention_prior(knowledge.mention_counts, span_mask.any(-1)),
        triple_prior=compute_triple_prior(candidate_sentences, row_means, mention_index, spans.shape[:2].numel()),
    )
