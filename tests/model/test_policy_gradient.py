"""The REINFORCE estimate against the exact gradient of the expected reward."""

import itertools

import pytest
import tiny
import torch

from modeling_kehrl import KehrlProcessor, KnowledgeGraph
from modeling_kehrl.model import policies as policy_module
from modeling_kehrl.model.actions import Action, select_action


def compute_exact_distribution(logits, budget):
    """Returns the probability of every set of kept indices, by enumeration."""
    choices, weights, probabilities = range(len(logits)), logits.exp(), {}
    if not budget or not len(logits):
        for flags in itertools.product([False, True], repeat=len(logits)):
            factors = [logits[i].sigmoid() if flag else 1 - logits[i].sigmoid() for i, flag in enumerate(flags)]
            probabilities[tuple(i for i in choices if flags[i])] = torch.stack([torch.tensor(1.0), *factors]).prod()
        return probabilities
    for size in range(1, min(budget, len(logits)) + 1):
        for order in itertools.permutations(choices, size):
            probability, remaining_weight = weights[order[0]] / weights.sum(), 1 + weights.sum() - weights[order[0]]
            for choice in order[1:]:
                probability, remaining_weight = (
                    probability * weights[choice] / remaining_weight,
                    remaining_weight - weights[choice],
                )
            kept = tuple(sorted(order))
            probabilities[kept] = probabilities.get(kept, 0) + (
                probability if size == budget else probability / remaining_weight
            )
    return probabilities


@pytest.mark.parametrize("budget", [0, 1, 2, 5])
def test_samples_follow_the_exact_distribution_and_never_select_a_masked_candidate(budget):
    torch.manual_seed(0)
    logits, candidate_mask = torch.tensor([0.7, 9.0, -1.0, 0.2]), torch.tensor([True, False, True, True])
    kept = select_action(logits.expand(100_000, -1), candidate_mask.expand(100_000, -1), True, budget).kept
    assert not kept[:, 1].any()
    for selected, probability in compute_exact_distribution(logits[candidate_mask], budget).items():
        frequency = (kept[:, candidate_mask] == torch.tensor([i in selected for i in range(3)])).all(1).float().mean()
        assert frequency == pytest.approx(float(probability), abs=0.005)


@pytest.mark.parametrize("budget", [0, 1, 2])
@pytest.mark.parametrize("logits", [[0.7, -1.0, 0.2], [12.0, 9.0, 4.0], [-8.0, -9.0, -20.0]])
def test_a_reported_probability_is_the_marginal_keep_probability(logits, budget):
    logits, candidate_mask = torch.tensor(logits), torch.tensor([[True] * 3, [False] * 3])
    probabilities = compute_exact_distribution(logits.double(), budget)
    expected = [
        float(sum(probability for kept, probability in probabilities.items() if choice in kept)) for choice in range(3)
    ]
    probs = select_action(logits.expand(2, -1), candidate_mask, False, budget).probs
    assert probs.flatten().tolist() == pytest.approx([*expected, 0, 0, 0], abs=1e-3)


@pytest.mark.parametrize(("injection", "budget"), [("text", 2), ("vector", 0)])
def test_the_models_estimate_matches_the_enumerated_gradient(injection, budget, monkeypatch):
    """Two mentions, with two triples and one. Rewards are measured by forcing each selection in turn."""
    triples = [("Tim Cook", "employer", "Apple"), ("Tim Cook", "born", "Mobile"), ("Java", "country", "Indonesia")]
    mention_indices, price, tokenizer = [0, 0, 1], 1e-4, tiny.get_tokenizer()
    settings = {"injection": injection, "triple_budget": budget, "selection_price": price}
    model = tiny.randomize_policies(
        tiny.build_model(mlm_weight=0, exploration=0, hint_weight=0, dropout=True, **settings)
    )
    model.backbone.requires_grad_(False)
    for policy in (model.selector.entity_policy, model.selector.triple_policy):  # avoid near-certain choices
        policy.scorer.direct.weight.data /= 10
    processor = KehrlProcessor(tokenizer, KnowledgeGraph.from_triples(triples), model.config)

    def build_batch(copies):
        inputs = processor(["Tim Cook<mask> Java<mask>"] * copies, return_tensors="pt")
        masks = inputs["input_ids"] == tokenizer.mask_token_id
        inputs["knowledge"]["masked_entities"] = (masks & (masks.cumsum(1) == 1)).long()
        return {**inputs, "labels": torch.where(masks, 40 + masks.cumsum(1), -100)}

    def force_actions(mentions, kept):
        """Returns both rewards and both policies' logits under the specified actions."""
        actions, logits = iter([mentions, kept]), []

        def select_scripted_action(scores, candidate_mask, *_):
            logits.append(scores[0])
            selected = next(actions)
            kept = torch.tensor([[i in selected for i in range(scores.shape[1])]])
            return Action(scores, kept, candidate_mask, scores, *[None] * 3)

        with monkeypatch.context() as patch:
            patch.setattr(policy_module, "select_action", select_scripted_action)
            inputs = build_batch(1)
            output = model(**inputs).logits[inputs["labels"] != -100].softmax(-1).detach()
        return output[0, 41], output[0, 41] + output[1, 42], logits

    # Each policy maximizes its reward, with the other policy's probabilities detached.
    mention_logits, triple_logits = force_actions((), ())[2]
    objective = 0
    for mentions, entity_probability in compute_exact_distribution(mention_logits, 0).items():
        candidate_mask = [i for i, owner in enumerate(mention_indices) if owner in mentions]
        for indices, triple_probability in compute_exact_distribution(triple_logits[candidate_mask], budget).items():
            entity_reward, token_reward, _ = force_actions(mentions, [candidate_mask[index] for index in indices])
            objective += entity_probability * triple_probability.detach() * (entity_reward - price * len(mentions))
            objective += entity_probability.detach() * triple_probability * (token_reward - price * len(indices))
    policies = [list(model.selector.entity_policy.parameters()), list(model.selector.triple_policy.parameters())]
    exact = [torch.autograd.grad(-objective, parameters, retain_graph=True) for parameters in policies]

    torch.manual_seed(0)
    model.train()  # with dropout, which must not bias the estimate
    inputs = build_batch(500)
    for _ in range(40):
        model(**inputs, num_items_in_batch=500 * 40).loss.backward()
    for parameters, expected in zip(policies, exact, strict=True):
        estimate = torch.cat([parameter.grad.flatten() for parameter in parameters])
        expected = torch.cat([gradient.flatten() for gradient in expected])
        assert (estimate - expected).norm() < 0.1 * expected.norm()
