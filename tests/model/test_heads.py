import pytest
import tiny
import torch
import transformers
from torch.testing import assert_close

import modeling_kehrl as kehrl
from modeling_kehrl import KehrlProcessor, KnowledgeGraph

TEXTS = ["Tim Cook runs Apple, and has seen Java and Mercury.", "Nothing to see.", "Tim Cook is here.", "So is Java."]
BUILT_IN_HEADS = ["SequenceClassification", "TokenClassification", "QuestionAnswering", "MultipleChoice"]
HEADS = [*BUILT_IN_HEADS, "EntityClassification", "EntityPairClassification"]


def map_tensors(batch, transform):
    return {
        name: map_tensors(value, transform) if name == "knowledge" else transform(value)
        for name, value in batch.items()
    }


def build_inputs(head, processor, open_book=True, **options):
    spans = {"EntityClassification": [[(0, 2)]] * 4, "EntityPairClassification": [[(0, 2), (6, 9)]] * 4}.get(head)
    batch = dict(processor(TEXTS, open_book=open_book, return_tensors="pt", entity_spans=spans, **options))
    if head == "MultipleChoice":
        return map_tensors(batch, lambda value: value.unflatten(0, (2, 2))) | {"labels": torch.tensor([1, 0])}
    if head == "QuestionAnswering":
        return batch | {"start_positions": torch.tensor([1, 2, 1, 1]), "end_positions": torch.tensor([2, 2, 3, 1])}
    tags = (batch["input_ids"] % 2).masked_fill(batch["attention_mask"] == 0, -100)
    return batch | {"labels": tags if head == "TokenClassification" else torch.tensor([0, 1, 1, 0])}


def get_logits(output):
    return output.logits if "logits" in output else output.start_logits


@pytest.mark.parametrize("model_type", tiny.BACKBONES)
@pytest.mark.parametrize("head", BUILT_IN_HEADS)
def test_without_a_graph_a_head_equals_the_transformers_head(model_type, head, tmp_path):
    auto = getattr(transformers, f"AutoModelFor{head}")
    plain = auto.from_config(tiny.build_backbone_config(model_type)).eval()
    plain.save_pretrained(tmp_path)
    model = getattr(kehrl, f"KehrlFor{head}").from_pretrained(tmp_path)
    batch = build_inputs(head, KehrlProcessor(tiny.get_tokenizer(), None, model.config), open_book=False)
    actual, expected = model(**batch), plain(**batch)
    token_mask = batch["attention_mask"] == 1 if head in BUILT_IN_HEADS[1:3] else ...
    assert_close(get_logits(actual)[token_mask], get_logits(expected)[token_mask], atol=1e-4, rtol=0)
    if head != "QuestionAnswering":  # whose softmax in Transformers includes padding
        assert_close(actual.loss, expected.loss, atol=1e-4, rtol=0)
    model.save_pretrained(tmp_path / "kehrl")
    assert_close(get_logits(auto.from_pretrained(tmp_path / "kehrl")(**batch)), get_logits(actual))


@pytest.mark.parametrize("model_type", ["bert", "roberta", "modernbert"])
@pytest.mark.parametrize("head", HEADS)
def test_a_head_starts_from_a_kehrl_checkpoint_and_its_loss_trains_the_policies(
    model_type, head, sample_graph, tmp_path
):
    pretrained = tiny.randomize_policies(
        tiny.build_model(model_type, recipe="kehrl" if model_type == "bert" else "default", exploration=0.0)
    )
    pretrained.save_pretrained(tmp_path)
    model, info = getattr(kehrl, f"KehrlFor{head}").from_pretrained(tmp_path, output_loading_info=True)
    assert all(any(part in key for part in ("classifier", "qa_outputs", "pooler")) for key in info["missing_keys"])
    assert_close(model.selector.state_dict(), pretrained.selector.state_dict())
    assert model.get_input_embeddings().weight.equal(pretrained.get_input_embeddings().weight)

    model.config.entity_policy, model.config.triple_budget = "all", 2
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    output = model.train()(**build_inputs(head, processor))
    output.loss.backward()
    assert output.metrics["triple_gain"][0, 0] != 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.requires_grad)
    assert model.selector.triple_policy.scorer.output.weight.grad.any()
    with pytest.raises(ValueError, match=f"trained with graph {sample_graph.fingerprint[:12]}"):
        model.eval()(**build_inputs(head, processor, open_book=False))


@pytest.mark.parametrize("head", ["SequenceClassification", "TokenClassification", "EntityPairClassification"])
def test_logits_stay_aligned_with_the_text_for_each_padding_side(head, plain_checkpoint, sample_graph):
    model = getattr(kehrl, f"KehrlFor{head}").from_pretrained(plain_checkpoint)
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    right, left = (build_inputs(head, processor, padding_side=side) for side in ("right", "left"))
    logits = [model(**b).logits[b["attention_mask"] == 1 if head == BUILT_IN_HEADS[1] else ...] for b in (right, left)]
    assert_close(*logits, atol=1e-4, rtol=0)
    assert not model(**right).logits.allclose(model(**build_inputs(head, processor, open_book=False)).logits)


@pytest.mark.parametrize("labels", [torch.tensor([[1.0, 0, 1]] * 4), torch.tensor([0.5, 1.5, -2.0, 0.0])])
def test_multi_label_and_regression_have_the_backbones_loss(labels, plain_checkpoint):
    model = kehrl.KehrlForSequenceClassification.from_pretrained(plain_checkpoint, num_labels=labels[0].numel())
    batch = tiny.get_tokenizer()(TEXTS, padding=True, return_tensors="pt")
    assert_close(model(**batch, labels=labels).loss, model.backbone(**batch, labels=labels).loss)


def test_the_base_model_loads_an_encoder_that_was_saved_without_any_head(sample_graph, tmp_path):
    plain = transformers.AutoModel.from_config(tiny.build_backbone_config("bert")).eval()
    plain.save_pretrained(tmp_path)
    model, batch = (
        kehrl.KehrlModel.from_pretrained(tmp_path),
        tiny.get_tokenizer()(TEXTS, padding=True, return_tensors="pt"),
    )
    assert model(**batch)[0].equal(plain(**batch)[0])
    open_book_output = model(
        **KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(TEXTS, return_tensors="pt")
    )
    assert open_book_output[0].shape == plain(**batch)[0].shape and open_book_output.triple_kept.any()


@pytest.mark.parametrize("text", ["Zorb met Quux.", "zorb met QUUX.", "Quux met Zorb."])
def test_a_pair_classifier_gets_no_triples_between_its_entities(text):
    triples = [("Zorb", "married", "Quux"), ("Quux", "hired", "Zorb"), ("Zorb", "born in", "Oslo")]
    graph = KnowledgeGraph.from_triples(triples)

    def get_candidate_relations(**settings):
        processor = KehrlProcessor(tiny.get_tokenizer(), graph, tiny.build_model(**settings).config)
        keys = processor(text, entity_spans=[(0, 4), (9, 13)])["knowledge"]["candidate_keys"][0]
        return {graph.relation_name(graph.triples[processor.candidate_finder.get_triple_index(key), 1]) for key in keys}

    assert get_candidate_relations() == {"born in"}
    assert get_candidate_relations(hide_joining_triples=False) == {"born in", "married", "hired"}


def test_both_texts_of_a_pair_are_linked(sample_graph):
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, tiny.build_model().config)
    batch = processor("We saw Tim Cook.", text_pair="He was at Apple.")
    spans = batch["knowledge"]["mention_spans"][0]
    assert [processor.tokenizer.decode(batch["input_ids"][0][a:b]).strip() for a, b in spans] == ["Tim Cook", "Apple"]
