"""The batched states, priors and rewards against an unbatched implementation of the equations."""

import math

import pytest
import tiny
import torch
from torch.testing import assert_close

from modeling_kehrl import KehrlProcessor
from modeling_kehrl.model.inputs import HEAD, RELATION, TAIL, Knowledge
from modeling_kehrl.model.objectives import compute_mlm_rewards

TEXTS = ["Tim Cook runs Apple from <mask>.", "Nothing to see.", "Java, Mercury and Tim Cook."]


def apply_attention(query, keys):
    weights = [math.exp(float(query @ key) / math.sqrt(len(query))) for key in keys]
    return query + sum(weight / sum(weights) * key for weight, key in zip(weights, keys, strict=True))


@pytest.mark.parametrize("encoder", ["embeddings", "backbone"])
@torch.no_grad()
def test_states_and_priors_follow_the_equations(encoder, sample_graph, sample_corpus):
    model = tiny.build_model(triple_encoder=encoder, max_hops=2, max_candidates=7)
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    processor.prepare(sample_corpus)
    batch, policy_inputs = processor(TEXTS, return_tensors="pt"), []
    model.selector.triple_policy.register_forward_pre_hook(lambda _, inputs: policy_inputs.extend(inputs))
    model(**batch)
    ((states, _), candidates), knowledge = policy_inputs, Knowledge(**batch["knowledge"])

    def encode_tokens(ids):
        if encoder == "embeddings":
            return model.get_input_embeddings()(ids.long())
        return model.backbone.base_model(ids[None].long()).last_hidden_state[0]

    flat_index = 0
    for row in range(len(TEXTS)):
        tokens = encode_tokens(batch["input_ids"][row][batch["attention_mask"][row] == 1])
        spans = [span for span in knowledge.mention_spans[row].tolist() if span[1]]
        log_counts = [math.log(1 + count) for count in knowledge.mention_counts[row, : len(spans)]]
        for mention, (start, end) in enumerate(spans):
            sentences = []
            for column in (knowledge.candidate_mentions[row] == mention).nonzero()[:, 0]:
                parts = knowledge.candidate_parts[row, column]
                encoded = encode_tokens(knowledge.candidate_ids[row, column][parts > 0])
                pooled = [encoded[parts[parts > 0] == part].mean(0) for part in (HEAD, RELATION, TAIL)]
                triple = candidates.triple_index[flat_index + len(sentences)]
                assert_close(
                    states.triples[triple], apply_attention(encoded.mean(0), pooled), atol=1e-4, rtol=0
                )  # Eq. 10
                sentences.append(encoded.mean(0))
            assert_close(
                states.mentions[row, mention], apply_attention(tokens[start:end].mean(0), sentences), atol=1e-4, rtol=0
            )

            prior = math.exp(log_counts[mention]) / sum(map(math.exp, log_counts))  # Eq. 11
            assert states.mention_prior[row, mention] == pytest.approx(prior * len(spans), abs=1e-5)
            text_vector = tokens.mean(0)
            similarities = [
                math.exp(sentence @ text_vector / sentence.norm() / text_vector.norm()) for sentence in sentences
            ]
            for value in similarities:
                assert states.triple_prior[flat_index] == pytest.approx(
                    value / sum(similarities) * len(similarities), abs=1e-4
                )
                flat_index += 1
    assert flat_index == len(states.triple_prior) > len(states.triples) > 10
    assert len(knowledge.mention_counts.unique()) > 2


@pytest.mark.parametrize(("weight", "has_effect"), [(0.5, True), (0.0, False)])
def test_entity_frequency_reaches_the_policy_unless_the_prior_is_off(weight, has_effect, sample_graph):
    model = tiny.randomize_policies(tiny.build_model(prior_weight=weight))
    batch = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(TEXTS[:1], return_tensors="pt")
    before = model(**batch).mention_probs
    batch["knowledge"]["mention_counts"][0, 0] = 1000
    assert torch.allclose(before, model(**batch).mention_probs) != has_effect


def test_an_entity_is_rewarded_only_if_all_its_tokens_are_correct():
    labels, entities = torch.tensor([[0, 0, -100, 1, 1, 0]]), torch.tensor([[1, 1, 0, 2, 2, 0]])
    probs = torch.tensor([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.6, 0.4], [0.9, 0.1]])
    accuracy = compute_mlm_rewards(probs.log(), labels, labels != -100, entities, "accuracy")
    assert (accuracy.entity.item(), accuracy.triple.item()) == (1, 4)
    probability = compute_mlm_rewards(probs.log(), labels, labels != -100, entities, "probability")
    assert (probability.entity.item(), probability.triple.item()) == pytest.approx((2.8, 3.7))
    likelihood = compute_mlm_rewards(probs.log(), labels, labels != -100, entities, "likelihood")
    assert likelihood.entity.item() == pytest.approx(math.log(0.9 * 0.8 * 0.7 * 0.4))
    assert likelihood.triple.item() == pytest.approx(math.log(0.9 * 0.8 * 0.7 * 0.4 * 0.9))
