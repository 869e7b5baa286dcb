"""The two policies (KEHRL Eq. 2 and 6), and the hierarchical selection that they make.

The attribute names of the modules are the keys of stored weights. `clues` is the layer on `Features.scalars`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .actions import Action, apply_rule, select_action
from .configuration_kehrl import KehrlConfig
from .features import FEATURE_COUNT, Features
from .inputs import Candidates, Knowledge
from .policy_layers import DIRECT_RATE_FACTOR, PolicyLinear, normalize_vectors
from .question_policies import RelationScorer, SubjectScorer
from .segments import segment_max, segment_mean, subtract_segment_max
from .states import States, apply_prior, mean_pool

_INITIAL_MENTION_LOGIT = 1.0  # from 0, the noise of a few steps would decide whether any mention is ever kept


class Observation(NamedTuple):
    """The input of the policies."""

    states: States
    features: Features


class KeepScorer(nn.Module):
    """The two terms of a keep logit: an MLP on a choice and its siblings, and a linear term on its scalars."""

    def __init__(self, size: int, scalar_count: int, rate: float, initial_logit: float = 0.0) -> None:
        super().__init__()
        self.hidden = PolicyLinear(2 * size, size, rate)
        self.output = PolicyLinear(size, 1, rate, initial_bias=0.0)
        self.direct = PolicyLinear(scalar_count + 1, 1, DIRECT_RATE_FACTOR * rate, initial_logit)

    def forward(self, vectors: Tensor, sibling_vectors: Tensor, scalars: Tensor) -> tuple[Tensor, Tensor]:
        hidden_states = F.gelu(normalize_vectors(self.hidden(torch.cat([vectors, sibling_vectors], dim=-1))))
        return self.output(hidden_states), self.direct(F.pad(scalars, (0, 1), value=1.0))


class TriplePolicy(nn.Module):
    """The low-level policy (Eq. 6). It reads a triple, its mention, its best mask and its sense's other triples."""

    def __init__(self, config: KehrlConfig, state_size: int, embedding_size: int) -> None:
        super().__init__()
        size, rate, hidden_size = config.policy_size, config.policy_rate, config.text_config.hidden_size
        self.prior_weight = config.prior_weight
        self.state = PolicyLinear(state_size, size, rate)
        self.relation = PolicyLinear(state_size, size, rate)
        self.mention = PolicyLinear(hidden_size, size, rate)
        self.mask = PolicyLinear(hidden_size, size, rate)
        self.words = PolicyLinear(embedding_size, size, rate)
        self.clues = PolicyLinear(FEATURE_COUNT, size, rate)
        self.scorer = KeepScorer(size, FEATURE_COUNT, rate)

    def forward(self, observation: Observation, candidates: Candidates) -> Tensor:
        """Returns `(batch, candidates)` keep logits."""
        (states, features), row_index = observation, candidates.row_index
        triple = self.state(normalize_vectors(states.triples))[candidates.triple_index]
        triple = apply_prior(triple, states.triple_prior, self.prior_weight)  # Eq. 12
        relation = self.relation(normalize_vectors(states.parts[:, 1]))[candidates.triple_index]
        mention = self.mention(normalize_vectors(features.mention_vectors)).flatten(0, 1)[candidates.mention_index]
        mask = self.mask(normalize_vectors(features.mask_vectors)) + self.words(
            normalize_vectors(features.word_vectors)
        )
        mask = mask[features.mask_index]
        vectors = F.gelu((triple + relation + mention + relation * mask) / 2 + self.clues(features.scalars))
        sibling_vectors = segment_max(vectors, candidates.sense_index, len(vectors))[candidates.sense_index]
        mlp_term, linear_term = self.scorer(vectors, sibling_vectors, features.scalars)
        # The MLP only ranks a row's triples. If it could lower them all, it would spend its capacity on that first.
        mlp_term = mlp_term - segment_mean(mlp_term, row_index, len(candidates.mask))[row_index]
        return candidates.pad_values((mlp_term + linear_term)[:, 0])


class EntityPolicy(nn.Module):
    """The high-level policy (Eq. 2). It reads a mention, the row's others, and its triples' scalars and logits."""

    def __init__(self, config: KehrlConfig, state_size: int) -> None:
        super().__init__()
        size, rate = config.policy_size, config.policy_rate
        self.prior_weight = config.prior_weight
        self.state = PolicyLinear(state_size, size, rate)
        self.mention = PolicyLinear(config.text_config.hidden_size, size, rate)
        self.clues = PolicyLinear(FEATURE_COUNT + 2, size, rate)
        self.scorer = KeepScorer(size, FEATURE_COUNT + 2, rate, _INITIAL_MENTION_LOGIT)

    def forward(self, observation: Observation, candidates: Candidates, mask: Tensor, triple_logits: Tensor) -> Tensor:
        """Returns keep logits for the `(batch, mentions)` `mask`, given `(batch, candidates)` `triple_logits`."""
        (states, features), logits = observation, triple_logits.detach()[candidates.mask]
        margin = subtract_segment_max(logits, candidates.row_index, len(mask))
        scalars = torch.cat([features.scalars, torch.stack([torch.tanh(logits / 8), margin.exp()], dim=1)], dim=1)
        scalars = segment_max(scalars, candidates.mention_index, mask.numel()).unflatten(0, mask.shape)
        state = apply_prior(self.state(normalize_vectors(states.mentions)), states.mention_prior, self.prior_weight)
        vectors = F.gelu((state + self.mention(normalize_vectors(features.mention_vectors))) / 2 + self.clues(scalars))
        sibling_mask = mask[:, None] & ~torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
        mlp_term, linear_term = self.scorer(vectors, mean_pool(vectors, sibling_mask).float(), scalars)
        return (mlp_term + linear_term)[..., 0]


QUESTION_MODULES = ("subject_scorer.", "relation_scorer.")  # format 1 lacks their weights


def _adopt_format_1(selector: "KnowledgeSelector", weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A run that the Trainer resumes from a checkpoint of format 1 continues as it began, without questions."""
    names = [name.removeprefix(prefix) for name in weights if name.startswith(prefix)]
    own_weights = {name: weight for name, weight in selector.state_dict().items() if name.startswith(QUESTION_MODULES)}
    if own_weights and {*names} == selector.state_dict().keys() - own_weights.keys():
        weights |= {prefix + name: weight for name, weight in own_weights.items()}
        selector.config.graph_questions = 0.0
        selector.freeze_question_weights()


class KnowledgeSelector(nn.Module):
    """Both policies, or the fixed rules that the config names instead. Actions are sampled in training only.

    `observation` is None where both are rules that need none.
    """

    def __init__(self, config: KehrlConfig, state_size: int, embedding_size: int) -> None:
        super().__init__()
        self.config = config
        self.entity_policy = EntityPolicy(config, state_size)
        self.triple_policy = TriplePolicy(config, state_size, embedding_size)
        # The two policies' parts for questions. They are siblings, as a PEFT adapter stores each module above whole.
        self.subject_scorer = SubjectScorer(config)
        self.relation_scorer = RelationScorer(config, embedding_size)
        self.register_load_state_dict_pre_hook(_adopt_format_1)

    def freeze_question_weights(self) -> None:
        """Keeps them out of the optimizer, whose state then has the parameters that it had in format 1."""
        for name, parameter in self.named_parameters():
            if name.startswith(QUESTION_MODULES):
                parameter.requires_grad_(False)

    def score_triples(self, observation: Observation | None, candidates: Candidates) -> Tensor:
        """Eq. 6: returns `(batch, candidates)` keep logits, which are 0 under a rule."""
        if self.config.triple_policy == "learned":
            return self.triple_policy(observation, candidates)
        return torch.zeros_like(candidates.mask, dtype=torch.float32)

    def select_mentions(
        self, observation: Observation | None, knowledge: Knowledge, candidates: Candidates, triple_logits: Tensor
    ) -> Action:
        """Eq. 2 and 3: returns the high-level action, over `(batch, mentions)`."""
        rule, mask = self.config.entity_policy, knowledge.mention_spans[..., 1] > 0
        if rule == "learned":
            return select_action(self.entity_policy(observation, candidates, mask, triple_logits), mask, self.training)
        prior = observation.states.mention_prior if observation else mask.float()
        is_rare = knowledge.mention_counts <= self.config.long_tail_count
        return apply_rule("all" if rule == "keywords" else rule, prior, mask, is_rare=is_rare)  # only keywords come

    def select_triples(
        self, observation: Observation | None, candidates: Candidates, triple_logits: Tensor, entity_action: Action
    ) -> Action:
        """Eq. 7: returns the low-level action, over the `(batch, candidates)` of the kept mentions."""
        available = candidates.pad_values(entity_action.kept.flatten()[candidates.mention_index])
        if self.config.triple_policy == "learned":
            return select_action(triple_logits, available, self.training, self.config.triple_budget)
        prior = candidates.pad_values(observation.states.triple_prior) if observation else candidates.mask.float()
        return apply_rule(self.config.triple_policy, prior, available, self.config.triple_budget)
