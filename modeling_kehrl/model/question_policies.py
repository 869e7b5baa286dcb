"""The parts of the two policies that answer a question: one picks its subject, the other a relation at each hop.

A relation is read from the input embeddings of its label and of some of its entities, so it has no weights of its own.
Each score is a fixed weighting of lexical features plus learned terms that start at zero, so untrained weights answer
one-hop questions too. A *step* is a relation with a direction: `2 * relation` leads from head to tail, and
`2 * relation + 1` from tail to head.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .actions import sample_dropout_mask
from .configuration_kehrl import KehrlConfig
from .inputs import build_span_mask
from .policy_layers import PolicyLinear, normalize_vectors
from .states import mean_pool

MAX_HOPS = 3
LABEL_FORM_COUNT = 3  # the grammatical forms of a label, which decide the direction that a word order implies
MASKED_LOGIT = -1e4

# Initial weights, fitted on development questions. The order is that of `RelationScorer.compute_features`.
_STEP_WEIGHTS = (12.0, 6.0, 5.0, 5.0, 3.0, -0.5, 0.0)
_STOP_LOGIT = 5.0
_ABSENT_LOGIT = -1.5  # the prior log-odds that the graph lacks the requested fact
_UNKNOWN_LOGIT = -2.0  # of a relation that is not in the graph at all
# The order is that of `SUBJECT_FEATURES`, then the log-probability that the subject has the requested relation.
SUBJECT_FEATURES = ("link_score", "is_skipped", "is_capitalized", "log_word_count", "log_rank", "has_cue")
_SUBJECT_WEIGHTS = (1.0, -3.0, 3.0, 1.0, -1.0, 4.0, 1.5)
_MENTION_FEATURE_COUNT = 4  # the first features, which are equal for all senses of a mention
_KEEP_LOGIT = -3.0
_DIRECT_RATE_FACTOR = 3
_LEARNED_SCALE = 0.5  # of the terms that can memorize relations, which would otherwise outgrow the lexical ones
_LABEL_DROPOUT, _EXAMPLE_DROPOUT = 0.25, 0.5


class RelationVectors(NamedTuple):
    """What the triple policy reads of a graph's relations. It does not depend on the question."""

    tokens: Tensor  # (distinct tokens, embedding): unit vectors
    token_index: Tensor  # (relations, label length): into `tokens`
    token_weights: Tensor  # (relations, label length): 0 at padding
    labels: Tensor  # (relations, embedding): unit vectors
    forms: Tensor  # (relations,)
    types: Tensor  # (steps, embedding): unit vectors of the entities that each step leads to
    label_keys: Tensor  # (steps, size)
    type_keys: Tensor  # (steps, size)


class QuestionVectors(NamedTuple):
    """What the triple policy reads of each question. It does not depend on the subject or the hop."""

    mask: Tensor  # (batch, length)
    states: Tensor  # (batch, length, size)
    summaries: Tensor  # (batch, hops, size)
    weights: Tensor  # (batch, length): low for frequent tokens, and 0 for special ones
    token_products: Tensor  # (batch, length, length): cosines between its tokens
    label_products: Tensor  # (batch, length, relations): cosines with whole labels
    matches: Tensor  # (batch, length, relations): similarity to the nearest token of each label
    type_products: Tensor  # (batch, length, steps)
    hints: Tensor  # (batch, steps, 2): cosines of the expected answer type with each step's entities and label


class PathState(NamedTuple):
    """`n` partial paths of equal length."""

    rows: Tensor  # (n,): the question of each
    spans: Tensor  # (n, 2): the subject's tokens
    other_mentions: Tensor  # (n,): the highest keep probability among the question's other mentions
    unread: Tensor  # (n, length): 1 at tokens that neither the subject nor an earlier hop accounts for
    previous: Tensor  # (n,): the last step, if `hop` is above 0
    hop: int

    def select(self, index: Tensor) -> "PathState":
        return PathState._make([*(field[index] for field in self[:-1]), self.hop])


class StepScores(NamedTuple):
    logits: Tensor  # (n, steps)
    stop_logits: Tensor  # (n,)
    absent_logits: Tensor  # (n,): added to the steps that the graph lacks
    matches: Tensor  # (n, length, relations): how much each token speaks for each relation

    def select(self, index: Tensor) -> "StepScores":
        return StepScores(*(field[index] for field in self))


def embed_tokens(embeddings: nn.Embedding, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Returns unit vectors and weights of `ids`, where -1 is padding. Frequent tokens have short embeddings."""
    with torch.no_grad():
        sample = torch.arange(0, embeddings.num_embeddings, embeddings.num_embeddings // 64 + 1, device=ids.device)
        vectors = embeddings(torch.cat([sample, ids.flatten().clamp(min=0)])).float()
        norms = vectors.norm(dim=-1).clamp(min=1e-6)
        weights = (norms[len(sample) :] / norms[: len(sample)].median()).pow(3).clamp(max=1).view_as(ids)
        return (vectors / norms[:, None])[len(sample) :].view(*ids.shape, -1), weights * (ids >= 0)


def embed_bags(embeddings: nn.Embedding, ids: Tensor) -> Tensor:
    """Converts `(..., tokens)` ids to the unit vectors of their weighted sums."""
    distinct, index = ids.unique(return_inverse=True)
    vectors, weights = embed_tokens(embeddings, distinct)
    sums = F.embedding_bag(index.flatten(0, -2), vectors * weights[:, None], mode="sum")
    return F.normalize(sums, dim=-1).view(*ids.shape[:-1], -1)


def compute_action_log_probs(scores: StepScores, available: Tensor) -> Tensor:
    """Returns `(n, steps + 2)` log-probabilities of each step, of stopping, and of abstaining.

    The steps that are not in the `(n, steps)` mask `available` compete too, and their probability goes to abstaining:
    the question asks for something that the graph does not say of these entities.
    """
    log_counts = torch.stack([available.sum(1), (~available).sum(1)]).clamp(min=1).log()
    present = scores.logits.masked_fill(~available, MASKED_LOGIT) - log_counts[0, :, None]
    absent = scores.logits.masked_fill(available, MASKED_LOGIT).logsumexp(1) - log_counts[1] + scores.absent_logits
    abstain = torch.logaddexp(absent, torch.full_like(absent, _UNKNOWN_LOGIT))
    return torch.cat([present, scores.stop_logits[:, None], abstain[:, None]], 1).log_softmax(1)


def advance_paths(state: PathState, scores: StepScores, steps: Tensor) -> PathState:
    """Takes the `(n,)` steps, and marks the tokens that matched their labels best as read."""
    matches = scores.matches.detach().take_along_dim(steps[:, None, None] // 2, 2)[..., 0]
    read = (matches / matches.amax(1, keepdim=True).clamp(min=0.3)).pow(4)
    return state._replace(unread=state.unread * (1 - read), previous=steps, hop=state.hop + 1)


class RelationScorer(nn.Module):
    """The triple policy on a question: at each hop, it scores every relation in both directions, and stopping."""

    def __init__(self, config: KehrlConfig, embedding_size: int) -> None:
        super().__init__()
        size, rate, hidden_size = 2 * config.policy_size, config.policy_rate, config.text_config.hidden_size
        output_count = len(_STEP_WEIGHTS) + 2  # and those of stopping
        self.token = PolicyLinear(hidden_size, size, rate)
        self.summary = PolicyLinear(hidden_size, MAX_HOPS * size, rate)
        self.position = PolicyLinear(6, size, rate)
        self.label = PolicyLinear(embedding_size, 2 * size, rate)
        self.examples = PolicyLinear(embedding_size, size, rate)
        self.context = PolicyLinear(3 * size + 3, size, rate)
        self.token_outputs = PolicyLinear(size, MAX_HOPS * (2 + LABEL_FORM_COUNT), rate, initial_bias=0.0)
        self.key_weights = PolicyLinear(size, 2 * size, rate, initial_bias=0.0)
        self.outputs = PolicyLinear(size, output_count, rate, initial_bias=0.0)
        self.direct = PolicyLinear(MAX_HOPS, output_count + 1, _DIRECT_RATE_FACTOR * rate, initial_bias=0.0)

    def encode_relations(
        self, embeddings: nn.Embedding, label_ids: Tensor, label_forms: Tensor, example_ids: Tensor
    ) -> RelationVectors:
        """See `Questions` for the arguments, which lack the batch dimension here."""
        if self.training:  # so that the examples give the type of a relation, and do not identify it
            example_ids = example_ids.masked_fill(sample_dropout_mask(example_ids, _EXAMPLE_DROPOUT), -1)
        distinct, index = label_ids.unique(return_inverse=True)
        tokens, weights = embed_tokens(embeddings, distinct)
        labels, types = embed_bags(embeddings, label_ids), embed_bags(embeddings, example_ids)
        label_keys = self.label(normalize_vectors(labels)).view(len(types), -1)
        type_keys = self.examples(normalize_vectors(types))
        keys = (normalize_vectors(keys - keys.mean(0)) for keys in (label_keys, type_keys))
        return RelationVectors(tokens, index, weights[index], labels, label_forms, types, *keys)

    def encode_questions(
        self,
        embeddings: nn.Embedding,
        hidden_states: Tensor,
        mask: Tensor,
        word_ids: Tensor,
        hint_ids: Tensor,
        relations: RelationVectors,
    ) -> QuestionVectors:
        tokens, weights = embed_tokens(embeddings, word_ids)
        similarities = (tokens @ relations.tokens.T).clamp(min=0).sqrt()
        matches = (similarities[..., relations.token_index] * relations.token_weights).amax(-1)
        example_hints, label_hints = embed_bags(embeddings, hint_ids).unbind(1)
        label_scores = (label_hints @ relations.labels.T).repeat_interleave(2, 1)
        hints = torch.stack([example_hints @ relations.types.T, label_scores], -1)
        hidden_states = normalize_vectors(hidden_states)
        summaries = self.summary(normalize_vectors(mean_pool(hidden_states, mask[:, None])[:, 0]))
        return QuestionVectors(
            mask,
            self.token(hidden_states),
            summaries.unflatten(1, (MAX_HOPS, -1)),
            weights,
            tokens @ tokens.mT,
            tokens @ relations.labels.T,
            matches,
            tokens @ relations.types.T,
            hints - hints.mean(1, keepdim=True),
        )

    def forward(self, questions: QuestionVectors, relations: RelationVectors, state: PathState) -> StepScores:
        question, hop = QuestionVectors(*(field[state.rows] for field in questions)), state.hop
        positions = torch.arange(question.mask.shape[1], device=state.rows.device)
        distances = torch.stack([state.spans[:, :1] - positions, positions + 1 - state.spans[:, 1:]], -1)
        is_outside = distances > 0
        nearness, in_subject = is_outside / distances.clamp(min=1).sqrt(), ~is_outside.any(-1, keepdim=True)
        position_features = torch.cat([is_outside, nearness, in_subject, state.unread[..., None]], -1)
        states = F.gelu(question.states + 2 * self.position(position_features))
        token_outputs = self.token_outputs(states).unflatten(-1, (MAX_HOPS, -1))[:, :, hop]
        gates = question.weights * state.unread * torch.sigmoid(token_outputs[..., 0] + 1 + nearness.sum(-1))
        matches = question.matches * gates[..., None]
        features = self.compute_features(question, state, gates, matches)

        attention = token_outputs[..., 1].masked_fill(~question.mask, MASKED_LOGIT).softmax(1)
        pooled = torch.stack([attention, gates / gates.sum(1, keepdim=True).clamp(min=1)], 1) @ states
        best_match = matches.detach().amax((1, 2))
        scalars = torch.stack([state.other_mentions, best_match, gates.detach().sum(1) / 4], 1)
        inputs = [normalize_vectors(pooled).flatten(1), question.summaries[:, hop], 4 * scalars]
        context = F.gelu(normalize_vectors(self.context(torch.cat(inputs, 1))))
        direct = self.direct(F.one_hot(torch.full_like(state.rows, hop), MAX_HOPS))
        outputs = self.outputs(context) + direct[:, :-1]
        weights, (stop_logits, stop_weights) = outputs[:, :-2], outputs[:, -2:].unbind(1)

        logits = (features @ (weights + weights.new_tensor(_STEP_WEIGHTS))[..., None])[..., 0]
        label_query, type_query = (_LEARNED_SCALE * self.key_weights(context) / context.shape[1] ** 0.5).chunk(2, 1)
        if self.training:  # as for a relation that training never saw
            label_query = label_query * ~sample_dropout_mask(label_query[:, :1].detach(), _LABEL_DROPOUT)
        logits = logits + label_query @ relations.label_keys.T + type_query @ relations.type_keys.T
        # The words that match a label, and their order around the subject, say which way the relation is followed.
        alignment = (8 * matches.detach()).masked_fill(~question.mask[..., None], MASKED_LOGIT).softmax(1)
        directions = (alignment * token_outputs[..., 2:][..., relations.forms]).sum(1)
        logits = logits + torch.stack([directions, -directions], -1).flatten(1)
        type_match = question.hints[..., 0].gather(1, state.previous[:, None])[:, 0]
        stop_logits = stop_logits + _STOP_LOGIT + (stop_weights + _STEP_WEIGHTS[3]) * type_match
        stop_logits = stop_logits if hop else torch.full_like(stop_logits, MASKED_LOGIT)
        return StepScores(logits, stop_logits, direct[:, -1] + _ABSENT_LOGIT, matches)

    @staticmethod
    def compute_features(question: QuestionVectors, state: PathState, gates: Tensor, matches: Tensor) -> Tensor:
        """Returns `(n, steps, features)`, from the `(n, length)` weights that this hop gives the tokens."""
        gates = gates[:, None]
        bag = gates / (gates @ question.token_products @ gates.mT).clamp(min=0.25).sqrt()
        label_features = torch.stack([(bag @ question.label_products)[:, 0], matches.amax(1)], -1)
        similarities = torch.cat([label_features.repeat_interleave(2, 1), (bag @ question.type_products).mT], -1)
        steps = torch.arange(similarities.shape[1], device=gates.device).expand(len(gates), -1)
        flags = torch.stack([steps % 2 == 1, (steps == state.previous[:, None] ^ 1) & (state.hop > 0)], -1)
        return torch.cat([similarities - similarities.mean(1, keepdim=True), question.hints, flags], -1)


class SubjectScorer(nn.Module):
    """The entity policy on a question: it keeps the mentions that the question is about, and picks a sense of one."""

    def __init__(self, config: KehrlConfig) -> None:
        super().__init__()
        size, rate = config.policy_size, config.policy_rate
        self.mention = PolicyLinear(config.text_config.hidden_size, size, rate)
        self.output = PolicyLinear(size, 1, rate, initial_bias=0.0)
        self.direct = PolicyLinear(len(_SUBJECT_WEIGHTS) + 1, 1, _DIRECT_RATE_FACTOR * rate, initial_bias=0.0)

    def score_mentions(self, hidden_states: Tensor, spans: Tensor, features: Tensor) -> Tensor:
        """Returns `(batch, subjects)` keep logits, which are equal for the senses of one mention."""
        vectors = mean_pool(hidden_states, build_span_mask(spans, hidden_states.shape[1]))
        learned = self.output(F.gelu(normalize_vectors(self.mention(normalize_vectors(vectors)))))[..., 0]
        features = F.pad(features[..., :_MENTION_FEATURE_COUNT], (0, len(_SUBJECT_WEIGHTS) - _MENTION_FEATURE_COUNT))
        return learned + self._weigh_features(features, 1.0) + _KEEP_LOGIT

    def forward(self, keep_logits: Tensor, features: Tensor, answer_probs: Tensor, mask: Tensor) -> Tensor:
        """Returns `(batch, subjects)` log-probabilities. `answer_probs` is that of not abstaining at the first hop."""
        features = torch.cat([features[..., _MENTION_FEATURE_COUNT:], (answer_probs[..., None] + 0.05).log()], -1)
        logits = keep_logits + self._weigh_features(F.pad(features, (_MENTION_FEATURE_COUNT, 0)), 0.0)
        return logits.masked_fill(~mask, MASKED_LOGIT).log_softmax(1)

    def _weigh_features(self, features: Tensor, bias: float) -> Tensor:
        return (
            features @ features.new_tensor(_SUBJECT_WEIGHTS) + self.direct(F.pad(features, (0, 1), value=bias))[..., 0]
        )
