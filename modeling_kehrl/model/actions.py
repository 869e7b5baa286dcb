"""Sampling an action from keep logits (KEHRL Eq. 3 and 7), and the fixed rules that can replace a policy."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, distributed
from torch.nn import functional as F

_CERTAIN_LOGIT = 30.0
_MASKED_LOGIT = -1e4


class Action(NamedTuple):
    logits: Tensor  # (batch, choices), also of the choices that were not available
    kept: Tensor  # (batch, choices), boolean
    available: Tensor  # (batch, choices), boolean
    probs: Tensor  # (batch, choices): the probability of being kept when sampling
    log_prob: Tensor  # (batch,): of the whole action
    entropy: Tensor  # (batch,)
    logit_penalty: Tensor  # (batch,): the mean squared logit, times the number of decisions


def _sample_noise(like: Tensor, fill: Callable[[Tensor], Tensor]) -> Tensor:
    """Draws this rank's random numbers. All ranks start with one seed, so each skips those of the others."""
    is_distributed = distributed.is_available() and distributed.is_initialized()
    rank, world_size = (distributed.get_rank(), distributed.get_world_size()) if is_distributed else (0, 1)
    return fill(like.new_empty(world_size, *like.shape))[rank]


def sample_dropout_mask(like: Tensor, rate: float) -> Tensor:
    """Returns a mask of the shape of `like` that is true with probability `rate`."""
    return _sample_noise(like.float(), Tensor.uniform_) < rate


def _select_independently(logits: Tensor, available: Tensor, sample: bool) -> Action:
    probs = logits.detach().sigmoid()
    kept = available & (_sample_noise(probs, Tensor.uniform_) < probs if sample else logits >= 0)
    log_prob = F.logsigmoid(torch.where(kept, logits, -logits))
    entropy = (F.softplus(logits) - probs * logits).detach()
    row_sums = ((values * available).sum(1) for values in (log_prob, entropy, logits.square()))
    return Action(logits, kept, available, probs * available, *row_sums)


def _compute_inclusion_probs(logits: Tensor, available: Tensor, budget: int) -> Tensor:
    """The probability of being drawn within `budget`. It is exact for two draws; later ones repeat the second."""
    logits = logits.masked_fill(~available, _MASKED_LOGIT)
    first_probs, stop_odds = logits.softmax(1) * available, torch.exp(-logits.logsumexp(1, keepdim=True))
    not_first_probs = (1 - first_probs).clamp(min=1e-6)
    odds = first_probs / (stop_odds + not_first_probs)
    second_probs = (first_probs * (odds.sum(1, keepdim=True) - odds) / not_first_probs).clamp(0, 1)  # if not first
    return 1 - (1 - first_probs) * (1 - second_probs) ** (budget - 1)


def _select_within_budget(logits: Tensor, available: Tensor, sample: bool, budget: int) -> Action:
    """Draws without replacement. After the first draw, a "stop" option of logit 0 is available."""
    choice_counts, stop_index = available.sum(1), logits.shape[1]
    penalty = (logits.square() * available).sum(1) * choice_counts.clamp(max=budget) / choice_counts.clamp(min=1)
    kept, is_active, option_logits = torch.zeros_like(available), choice_counts > 0, F.pad(logits, (0, 1))
    log_prob = entropy = logits.new_zeros(len(logits))
    for draw in range(min(budget, stop_index)):
        option_mask = F.pad(available & ~kept, (0, 1), value=draw > 0)
        log_probs = option_logits.masked_fill(~option_mask, _MASKED_LOGIT).log_softmax(1)
        probs = log_probs.detach().exp()
        drawn = (probs / _sample_noise(probs, Tensor.exponential_) if sample else probs).argmax(1)
        log_prob = log_prob + log_probs.gather(1, drawn[:, None])[:, 0] * is_active
        entropy = entropy - (probs * log_probs.detach()).sum(1) * is_active
        is_active = is_active & (drawn < stop_index)
        kept = kept | (is_active[:, None] & (drawn[:, None] == torch.arange(stop_index, device=logits.device)))
    probs = _compute_inclusion_probs(logits.detach(), available, budget)
    return Action(logits, kept, available, probs, log_prob, entropy, penalty)


def select_action(logits: Tensor, available: Tensor, sample: bool, budget: int = 0) -> Action:
    """Keeps or drops each choice.

    Args:
        logits: `(batch, choices)` keep logits.
        available: `(batch, choices)`, false at the choices that cannot be kept.
        sample: Whether to sample. Otherwise the choices with a non-negative logit are kept.
        budget: If positive, a row keeps at least one choice and at most this many. A policy that could keep none
            would learn to while its choices are still poor, and then receive no more rewards.

    Returns:
        The action.

    >>> select_action(torch.tensor([[1.0, -1.0, 3.0, 2.0]]), torch.ones(1, 4, dtype=torch.bool), False, budget=2).kept
    tensor([[False, False,  True,  True]])
    """
    if budget:
        return _select_within_budget(logits, available, sample, budget)
    return _select_independently(logits, available, sample)


def apply_rule(rule: str, prior: Tensor, available: Tensor, budget: int = 0, is_rare: Tensor | None = None) -> Action:
    """Returns a fixed rule's action. The `prior` rule keeps what is at least as probable as under a uniform prior."""
    if rule == "prior":
        logits = prior.clamp(min=1e-6).log() + 1e-6
    elif is_rare is not None and rule in ("long_tail", "frequent"):
        logits = torch.where(is_rare == (rule == "long_tail"), _CERTAIN_LOGIT, -_CERTAIN_LOGIT)
    else:
        logits = torch.full_like(prior, {"all": _CERTAIN_LOGIT, "none": -_CERTAIN_LOGIT, "random": 0.0}[rule])
    return select_action(logits, available, sample=rule == "random", budget=0 if rule == "none" else budget)
