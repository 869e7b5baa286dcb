"""The linker's trained weights: a reranker of candidates, and a detector of mentions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .candidates import NAME_FEATURES
from .context import CONTEXT_FEATURES
from .encoder import STATE_LAYER_COUNT
from .spelling import SIMILARITY_NAMES

FEATURE_NAMES = (*NAME_FEATURES, *CONTEXT_FEATURES)
MAX_MENTION_WORDS = 20
WORD_FEATURE_COUNT = 9

# The reranker before training. Its logits are relative to that of "not in the graph", which is 0.
_INITIAL_WEIGHTS = {
    **{"meaning_cosine": 21.0, "trigram_cosine": 9.0, "extra_identifier": -1.0, "name_count": 0.15, "degree": 0.2},
    **{"is_exact": 0.5, "is_first_sense": 0.5, "is_label": 0.3, "is_coreferent": 4.0, "is_abbreviation": 1.0},
    **{"mention_count": 1.0, "entity_count": 0.3},
    **{"profile_cosine": 3.0, "neighbor_cosine": 2.0, "shared_words": 2.0, "linked_neighbors": 2.0},
    **{"has_linked_neighbor": 0.5, "is_mentioned_elsewhere": 1.0},
}
_INITIAL_BIAS = -14.0
_WEIGHT_SCALE = 4.0  # the linear weights are far larger than a network's, so they need larger steps
_ABSENT_WEIGHT = 0.01  # of the loss for "not in the graph" when the right candidate is removed
_HIDDEN_WIDTH = 64
_DETECTOR_WIDTH = 192
_DROPOUT = 0.2
_MENTIONS_PER_STEP = 20  # a typical count; dividing by the actual one would overweight text with few mentions


class RankingInputs(NamedTuple):
    """Padded candidates of a batch of mentions."""

    features: Tensor  # (mentions, candidates, len(FEATURE_NAMES))
    profiles: Tensor  # (mentions, candidates, 2 * width)
    contexts: Tensor  # (mentions, 2 * width): the vectors of the mention and of the words around it
    mask: Tensor  # (mentions, candidates)


class DetectionInputs(NamedTuple):
    """One document. Span tensors are indexed by the first word, and by the word count minus 1."""

    states: Tensor  # (words, STATE_LAYER_COUNT * width)
    word_features: Tensor  # (words, WORD_FEATURE_COUNT)
    long_forms: Tensor  # (words, 2): the first and last word of a defined abbreviation's long form, or -1
    is_match: Tensor  # (words, MAX_MENTION_WORDS): whether the model-free linker links the span


class Reranker(nn.Module):
    """Scores candidates by a linear model. Labeled text adds a network, and a bilinear term of context and profile."""

    initial_weights: Tensor
    trained_mask: Tensor

    def __init__(self, width: int, is_supervised: bool) -> None:
        super().__init__()
        feature_count, self.is_supervised = len(FEATURE_NAMES), is_supervised
        self.register_buffer("initial_weights", torch.tensor([_INITIAL_WEIGHTS.get(n, 0.0) for n in FEATURE_NAMES]))
        # Aliases say nothing about how often an entity is mentioned, so they train the name similarities only.
        is_trained = [is_supervised or name in ("meaning_cosine", *SIMILARITY_NAMES) for name in FEATURE_NAMES]
        self.register_buffer("trained_mask", torch.tensor(is_trained, dtype=torch.float32), persistent=False)
        self.correction = nn.Linear(feature_count, 1)
        outputs: list[nn.Module] = [self.correction]
        if is_supervised:
            self.network = nn.Sequential(
                nn.Linear(feature_count, _HIDDEN_WIDTH), nn.GELU(), nn.Linear(_HIDDEN_WIDTH, 1)
            )
            self.context_projection = nn.Linear(2 * width, _HIDDEN_WIDTH)
            self.profile_projection = nn.Linear(2 * width, _HIDDEN_WIDTH, bias=False)
            outputs += [self.network[-1], self.profile_projection]
        for parameter in nn.ModuleList(outputs).parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: RankingInputs) -> Tensor:
        """Returns `(mentions, 1 + candidates)` logits. The first is for "not in the graph"."""
        features = inputs.features
        logits = features @ self.initial_weights + _INITIAL_BIAS
        logits = logits + _WEIGHT_SCALE * self.correction(features * self.trained_mask)[..., 0]
        if self.is_supervised:
            contexts = self.context_projection(functional.dropout(inputs.contexts, _DROPOUT, self.training))
            profiles = self.profile_projection(functional.dropout(inputs.profiles, _DROPOUT, self.training))
            logits = logits + self.network(features)[..., 0] + (profiles * contexts[:, None]).sum(-1)
        return functional.pad(logits.masked_fill(~inputs.mask, -torch.inf), (1, 0))


def compute_ranking_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the summed negative marginal likelihood of `targets`, a mask of the same shape as `logits`.

    Each mention also counts, with a small weight, as an example of "not in the graph" without its right candidates.
    """
    loss = logits.logsumexp(1) - logits.masked_fill(~targets, -torch.inf).logsumexp(1)
    absent_loss = functional.pad(logits.masked_fill(targets, -torch.inf)[:, 1:], (1, 0)).logsumexp(1)
    return (loss + _ABSENT_WEIGHT * absent_loss).sum()


class MentionDetector(nn.Module):
    """Scores every span of up to `MAX_MENTION_WORDS` words, from a BiLSTM over the frozen encoder's word states."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        self.state_projection = nn.Linear((STATE_LAYER_COUNT + 1) * width, _DETECTOR_WIDTH)
        self.feature_projection = nn.Linear(WORD_FEATURE_COUNT, _DETECTOR_WIDTH)
        self.lstm = nn.LSTM(_DETECTOR_WIDTH, _DETECTOR_WIDTH // 2, bidirectional=True)
        self.boundaries, self.inside = nn.Linear(_DETECTOR_WIDTH, 2 * _HIDDEN_WIDTH), nn.Linear(_DETECTOR_WIDTH, 1)
        self.span_embeddings = nn.Parameter(0.1 * torch.randn(2, MAX_MENTION_WORDS, _HIDDEN_WIDTH))
        self.output = nn.Linear(_HIDDEN_WIDTH, 1)
        nn.init.constant_(self.inside.bias, 2.0)

    def forward(self, inputs: DetectionInputs) -> Tensor:
        """Returns `(words, MAX_MENTION_WORDS)` logits. A span that passes the end of the text has a very low one."""
        states = inputs.states.float()
        long_forms = states[:, -self._width :][inputs.long_forms].mean(1) * (inputs.long_forms[:, :1] >= 0)
        states = torch.cat([states, long_forms], 1)
        if self.training:  # drops entire words and channels, which is cheaper than single values
            states = states * functional.dropout(torch.ones_like(states[:, :1]), _DROPOUT / 2)
            states = states * functional.dropout(torch.ones_like(states[:1]), _DROPOUT)
        hidden = functional.gelu(self.state_projection(states) + 3 * self.feature_projection(inputs.word_features))
        hidden = functional.dropout(hidden, _DROPOUT, self.training)
        hidden = hidden + self.lstm(hidden)[0]
        firsts, lasts = self.boundaries(functional.dropout(hidden, _DROPOUT, self.training)).chunk(2, -1)
        spans = firsts[:, None] + _unfold_spans(lasts, 0).transpose(1, 2)
        spans = spans + torch.where(inputs.is_match[..., None], self.span_embeddings[1], self.span_embeddings[0])
        inside = _unfold_spans(functional.logsigmoid(self.inside(hidden)), -100)[:, 0].cumsum(1)
        # The last term makes the untrained detector agree with the model-free linker.
        return self.output(spans.relu())[..., 0] + inside + torch.where(inputs.is_match, 0.5, -6.0)


def _unfold_spans(values: Tensor, padding: float) -> Tensor:
    """Returns `(words, channels, MAX_MENTION_WORDS)`: for each word, the `values` of the words from it onward."""
    return functional.pad(values, (0, 0, 0, MAX_MENTION_WORDS - 1), value=padding).unfold(0, MAX_MENTION_WORDS, 1)


class LinkerHeads(nn.Module):
    """Both heads, with the loss that the Trainer minimizes. Only a supervised linker has a detector."""

    def __init__(self, width: int, is_supervised: bool) -> None:
        super().__init__()
        self.reranker = Reranker(width, is_supervised)
        self.detector = MentionDetector(width) if is_supervised else None

    def forward(
        self, ranking: Sequence[Tensor], targets: Tensor, documents: Sequence[Any] = (), return_loss: bool = True
    ) -> dict[str, Tensor]:
        """Returns the `loss`.

        Args:
            ranking: The fields of `RankingInputs`.
            targets: `(mentions, 1 + candidates)`: true for the right candidates, or first for "not in the graph".
            documents: For each, the fields of `DetectionInputs`, and then a mask of the spans that are mentions.
            return_loss: Tells the Trainer that the model computes a loss without `labels`.
        """
        with torch.autocast(targets.device.type, enabled=False):  # bfloat16 would round the logits to eighths
            loss = compute_ranking_loss(self.reranker(RankingInputs(*ranking)), targets)
            for *inputs, is_mention in documents:
                assert self.detector is not None
                logits = self.detector(DetectionInputs(*inputs))
                loss = loss + functional.binary_cross_entropy_with_logits(logits, is_mention.float(), reduction="sum")
        return {"loss": loss / _MENTIONS_PER_STEP}
