"""Rewards (KEHRL Eq. 4 and 8) and the policy-gradient losses (Eq. 13 to 15), as pure functions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .actions import Action
from .configuration_kehrl import KehrlConfig
from .segments import find_nonzero_indices, scatter_to_mask

POLICIES = ("entity", "triple")
POLICY_METRICS = [f"{policy}_{name}" for policy in POLICIES for name in ("reward", "gain", "keep_rate", "entropy")]


class Rewards(NamedTuple):
    entity: Tensor  # (batch,): Eq. 4, summed over the masked entities
    triple: Tensor  # (batch,): Eq. 8, summed over all masked tokens


class Selection(NamedTuple):
    entity_action: Action
    triple_action: Action
    injected: Tensor  # (batch, candidates): the kept triples that fitted their rows
    candidate_mentions: Tensor  # (batch, candidates): the index of each one's mention


class PolicyLosses(NamedTuple):
    losses: dict[str, Tensor]  # of each learned policy, summed over rows
    metrics: dict[str, Tensor]  # as `build_metric` returns them


def compute_mlm_rewards(log_probs: Tensor, labels: Tensor, mask: Tensor, entities: Tensor, reward: str) -> Rewards:
    """Computes Eq. 4 and 8.

    Args:
        log_probs: `(targets, vocabulary)`, at the true positions of `mask`.
        labels: `(batch, length)` token ids.
        mask: `(batch, length)`, true at the targets.
        entities: `(batch, length)`, as `Knowledge.masked_entities`.
        reward: `accuracy` counts the entities whose tokens are all correct, and the correct tokens. `probability`
            sums the labels' probabilities, and `likelihood` their log-probabilities.

    Returns:
        Both rewards of each row.
    """
    in_entity, target_ids = (entities > 0) & mask, labels.flatten()[find_nonzero_indices(mask, len(log_probs))]
    if reward != "accuracy":
        scores = log_probs.gather(1, target_ids[:, None])[:, 0]
        scores = scatter_to_mask(scores.exp() if reward == "probability" else scores, mask)
        return Rewards((scores * in_entity).sum(1), scores.sum(1))
    is_correct = scatter_to_mask(log_probs.argmax(-1) == target_ids, mask)

    def count_entities(token_mask: Tensor) -> Tensor:
        token_counts = entities.new_zeros(len(mask), mask.shape[1] + 1)
        return (token_counts.scatter_add_(1, entities, token_mask.to(entities.dtype)) > 0).sum(1)

    correct_entities = count_entities(in_entity) - count_entities(in_entity & ~is_correct)
    return Rewards(correct_entities.float(), is_correct.sum(1).float())


def compute_reinforce_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """The surrogate whose gradient is Eq. 15, the gradient of the expected reward (Eq. 13 and 14), summed over rows.

    >>> compute_reinforce_loss(torch.tensor([-0.5]), torch.tensor([1.0]))
    tensor(0.5000)
    """
    return -(advantage.detach() * log_prob).sum()


def compute_supervised_losses(selection: Selection, answers: Tensor) -> tuple[Tensor, Tensor]:
    """Both policies' summed supervised losses, on the rows in which some candidate leads to a masked entity.

    A reward informs only the few triples that were drawn. These losses rank them all, with no further encoder pass.
    `answers` is `(batch, candidates)`, and true at those candidates.
    """
    (entity_action, triple_action, _, candidate_mentions), has_answer = selection, answers.any(1)
    lowest = torch.finfo(triple_action.logits.dtype).min
    log_probs = triple_action.logits.masked_fill(candidate_mentions < 0, lowest).log_softmax(1)
    answer_log_prob = log_probs.masked_fill(~answers, lowest).logsumexp(1)
    logits = entity_action.logits
    answer_counts = torch.zeros_like(logits).scatter_add_(1, candidate_mentions.clamp(min=0), answers.to(logits.dtype))
    losses = F.binary_cross_entropy_with_logits(logits, answer_counts.clamp(max=1), reduction="none")
    return (losses * entity_action.available * has_answer[:, None]).sum(), -answer_log_prob.where(has_answer, 0).sum()


def build_metric(total: Tensor, count: Tensor) -> Tensor:
    """Returns `[[total, count]]`, which can be added up over batches and devices."""
    return torch.stack([total.detach().float(), count.float()])[None]


def compute_policy_losses(
    selection: Selection, rewards: Rewards | None, baseline: Rewards | None, answers: Tensor | None, config: KehrlConfig
) -> PolicyLosses:
    """Computes Eq. 15 for each learned policy, with a price for each kept choice and a penalty on squared logits.

    While triples are still chosen poorly, dropping everything has the highest reward, and a policy that converges
    there stops learning. An entropy bonus vanishes as it converges, whereas the penalty grows.

    Args:
        selection: The actions of both policies.
        rewards: Of the rows with the selection injected, or None where both policies are rules that need none.
        baseline: Of the same rows closed-book, or None likewise.
        answers: `(batch, candidates)`, the targets of `compute_supervised_losses`, if there are any.
        config: Supplies `selection_price`, `exploration` and `hint_weight`.

    Returns:
        The losses and the logged metrics.
    """
    losses, metrics = {}, {}
    row_mask, is_changed = selection.entity_action.available.any(1), selection.injected.any(1)
    answers = torch.zeros_like(selection.injected) if answers is None else answers
    supervised_losses = compute_supervised_losses(selection, answers)
    for level, (policy, action) in enumerate(zip(POLICIES, selection[:2], strict=True)):
        metrics[f"{policy}_keep_rate"] = build_metric(action.kept.sum(), action.available.sum())
        metrics[f"{policy}_entropy"] = build_metric(action.entropy.sum(), action.available.any(1).sum())
        if rewards is None or baseline is None:
            continue
        gain = (rewards[level] - baseline[level]) * is_changed
        for name, values in {"reward": baseline[level] + gain, "gain": gain}.items():
            metrics[f"{policy}_{name}"] = build_metric((values * row_mask).sum(), row_mask.sum())
        if action.log_prob.requires_grad:  # false for a fixed rule
            loss = compute_reinforce_loss(action.log_prob, gain - config.selection_price * action.kept.sum(1))
            loss = loss + config.exploration * action.logit_penalty.sum()
            losses[policy] = loss + config.hint_weight * supervised_losses[level]
    return PolicyLosses(losses, metrics)
