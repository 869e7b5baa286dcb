"""Answering a question with the two policies: the first decisions, and the loss of known paths."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .inputs import build_span_mask
from .policies import KnowledgeSelector
from .question_policies import (
    MASKED_LOGIT,
    MAX_HOPS,
    PathState,
    QuestionVectors,
    RelationVectors,
    StepScores,
    advance_paths,
    compute_action_log_probs,
)

STOP, ABSTAIN = -2, -1  # as indices into the result of `compute_action_log_probs`
NO_ACTION = -100


class Questions(NamedTuple):
    """The `questions` argument of `forward`. All tensors are batch-first, and token ids are padded with -1.

    A subject is one sense of one mention.
    """

    input_ids: Tensor  # (batch, length)
    attention_mask: Tensor  # (batch, length): all zeros in a padding row
    word_ids: Tensor  # (batch, length): the question's token ids, with -1 at special tokens and cues
    hint_ids: Tensor  # (batch, 2, tokens): typical answers to its interrogative, and typical labels
    subject_spans: Tensor  # (batch, subjects, 2): first token, and one past the last; (0, 0) is padding
    subject_features: Tensor  # (batch, subjects, features): see `SUBJECT_FEATURES`
    subject_steps: Tensor  # (batch, subjects, steps): true at the steps that the graph has from the subject
    # The relations: either their cached vectors, or three tables that are equal in every row.
    relation_vectors: RelationVectors | None = None
    label_ids: Tensor | None = None  # (batch, relations, tokens)
    label_forms: Tensor | None = None  # (batch, relations)
    example_ids: Tensor | None = None  # (batch, steps, tokens): names of entities that each step leads to
    # The targets. Any one of a question's paths is correct.
    keep_targets: Tensor | None = None  # (batch, subjects): 1 at the mentions that it is about, 0, or -100
    path_subjects: Tensor | None = None  # (batch, paths): -1 is padding
    path_actions: Tensor | None = None  # (batch, paths, hops): a step, STOP, ABSTAIN or NO_ACTION
    path_steps: Tensor | None = None  # (batch, paths, hops - 1, steps): as `subject_steps`, at the later hops

    def drop_padding_rows(self) -> "Questions":
        if (has_tokens := self.attention_mask.any(1)).all():
            return self
        index = has_tokens.nonzero()[:, 0]
        return Questions._make(field[index] if isinstance(field, Tensor) else field for field in self)


class QuestionOutput(NamedTuple):
    """The policies' first decisions, and the inputs of the later hops. `n` is the number of subjects in the batch."""

    keep_logits: Tensor  # (batch, subjects)
    subject_log_probs: Tensor  # (batch, subjects)
    subject_index: Tensor  # (batch, subjects): into the n subjects
    action_log_probs: Tensor  # (n, steps + 2), at the first hop
    state: PathState
    scores: StepScores
    questions: QuestionVectors
    relations: RelationVectors


def select_subjects(
    selector: KnowledgeSelector,
    embeddings: nn.Embedding,
    hidden_states: Tensor,
    questions: Questions,
) -> QuestionOutput:
    """Scores every subject, and the first hop from each, from `(batch, length, hidden)` states of the questions."""
    subject_scorer, relation_scorer = selector.subject_scorer, selector.relation_scorer
    if (relations := questions.relation_vectors) is None:
        tables = [t for t in (questions.label_ids, questions.label_forms, questions.example_ids) if t is not None]
        relations = relation_scorer.encode_relations(embeddings, *(table[0].long() for table in tables))
    spans, features = questions.subject_spans, questions.subject_features.float()
    vectors = relation_scorer.encode_questions(
        embeddings, hidden_states, questions.attention_mask.bool(), questions.word_ids, questions.hint_ids, relations
    )
    mask = spans[..., 1] > 0
    keep_logits = subject_scorer.score_mentions(hidden_states, spans, features)
    is_disjoint = (spans[:, :, None, 0] >= spans[:, None, :, 1]) | (spans[:, :, None, 1] <= spans[:, None, :, 0])
    other_mentions = ((keep_logits.detach().sigmoid() * mask)[:, None] * is_disjoint).amax(2)
    rows, unread = mask.nonzero()[:, 0], ~build_span_mask(spans, hidden_states.shape[1])[mask]
    state = PathState(rows, spans[mask], other_mentions[mask], unread.float(), torch.zeros_like(rows), 0)
    scores = relation_scorer(vectors, relations, state)
    log_probs = compute_action_log_probs(scores, questions.subject_steps[mask])
    answer_probs = torch.zeros_like(keep_logits).masked_scatter(mask, 1 - log_probs[:, ABSTAIN].detach().exp())
    subject_log_probs = subject_scorer(keep_logits, features, answer_probs, mask)
    index = mask.flatten().cumsum(0).view_as(mask) - 1
    return QuestionOutput(keep_logits, subject_log_probs, index, log_probs, state, scores, vectors, relations)


def compute_question_losses(selector: KnowledgeSelector, output: QuestionOutput, questions: Questions) -> Tensor:
    """Returns `(batch,)` losses: the negative marginal log-likelihood of each question's paths, and the keep loss."""
    assert questions.path_subjects is not None and questions.keep_targets is not None
    assert questions.path_actions is not None and questions.path_steps is not None
    is_path = questions.path_subjects >= 0
    rows, subjects = is_path.nonzero()[:, 0], questions.path_subjects[is_path]
    index, actions, available = (
        output.subject_index[rows, subjects],
        questions.path_actions[is_path],
        questions.path_steps[is_path],
    )
    state, scores, log_probs = output.state.select(index), output.scores.select(index), output.action_log_probs[index]
    totals, paths = output.subject_log_probs[rows, subjects], torch.arange(len(rows), device=rows.device)
    for hop in range(MAX_HOPS):
        if hop:
            state = advance_paths(state, scores, actions[:, hop - 1].clamp(min=0))
            scores = selector.relation_scorer(output.questions, output.relations, state)
            log_probs = compute_action_log_probs(scores, available[:, hop - 1])
        totals = totals + log_probs[paths, actions[:, hop].clamp(min=STOP)] * (actions[:, hop] != NO_ACTION)
    path_losses = (
        -torch.full_like(is_path, MASKED_LOGIT, dtype=totals.dtype).masked_scatter(is_path, totals).logsumexp(1)
    )
    targets = questions.keep_targets
    keep_losses = F.binary_cross_entropy_with_logits(output.keep_logits, targets.clamp(min=0).float(), reduction="none")
    return path_losses * is_path.any(1) + (keep_losses * (targets >= 0)).sum(1)
