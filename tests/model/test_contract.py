"""The contract that every backbone must satisfy."""

import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM

from modeling_kehrl import KehrlForMaskedLM, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator
from modeling_kehrl.model.backbone import PACKABLE_MODEL_TYPES

TEXTS = ["Tim Cook runs Apple, and has seen Java and Mercury from <mask>.", "Nothing to <mask>.", "Tim Cook is <mask>."]
parametrize_backbones = pytest.mark.parametrize("model_type", [*tiny.BACKBONES, "electra"])  # the last is not packed


def test_every_packed_backbone_is_tested():
    assert set(tiny.BACKBONES) == PACKABLE_MODEL_TYPES


@parametrize_backbones
def test_without_knowledge_logits_equal_the_backbones(model_type, sample_graph, tmp_path):
    plain, tokenizer = tiny.save_plain_checkpoint(tmp_path, model_type), tiny.get_tokenizer()
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected, token_mask = plain(**inputs).logits, inputs["attention_mask"] == 1
    model = KehrlForMaskedLM.from_pretrained(tmp_path)
    assert torch.equal(model(**inputs).logits, expected)
    empty_processor = KehrlProcessor(tokenizer, KnowledgeGraph.from_triples([]), model.config)
    assert torch.equal(model(**empty_processor(TEXTS, return_tensors="pt")).logits, expected)
    for recipe in ("default", "kehrl"):
        disabled = KehrlForMaskedLM.from_pretrained(tmp_path, recipe=recipe, entity_policy="none")
        batch = KehrlProcessor(tokenizer, sample_graph, disabled.config)(TEXTS, return_tensors="pt")
        assert_close(disabled(**batch).logits[token_mask], expected[token_mask], atol=1e-4, rtol=0)
        enabled = KehrlForMaskedLM.from_pretrained(tmp_path, recipe=recipe)
        assert not torch.equal(enabled(**batch).logits[0], disabled(**batch).logits[0])


@parametrize_backbones
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_the_packed_path_gives_the_backbones_loss_and_gradients(model_type, attention, sample_corpus, tmp_path):
    tiny.save_plain_checkpoint(tmp_path, model_type)
    plain = AutoModelForMaskedLM.from_pretrained(tmp_path, attn_implementation=attention)
    model = KehrlForMaskedLM.from_pretrained(tmp_path, recipe="mlm", attn_implementation=attention)
    assert model.backbone.config._attn_implementation == attention
    processor = KehrlProcessor(tiny.get_tokenizer(), None, model.config)
    batch = KnowledgeMaskingCollator(processor)(list(processor.prepare(sample_corpus))[:24])
    actual, expected = model(**batch, output_logits=False).loss, plain(**batch).loss
    assert_close(actual, expected)
    (actual + expected).backward()
    for parameter, plain_parameter in zip(model.backbone.parameters(), plain.parameters(), strict=True):
        assert_close(parameter.grad, plain_parameter.grad, atol=1e-5, rtol=1e-3)


@parametrize_backbones
@pytest.mark.parametrize("recipe", ["default", "kehrl"])
@pytest.mark.parametrize("padding", [{}, {"padding_side": "left"}, {"pad_to_multiple_of": 64}])
def test_rows_with_many_no_and_one_mention_match_batched_and_unbatched(model_type, recipe, padding, sample_graph):
    model = tiny.randomize_policies(tiny.build_model(model_type, recipe=recipe, entity_policy="all"))
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    batch = processor(TEXTS, return_tensors="pt", **padding)
    assert (batch["knowledge"]["mention_spans"][..., 1] > 0).sum(1).tolist() == [4, 0, 1]
    assert batch["input_ids"].shape[1] % padding.get("pad_to_multiple_of", 1) == 0
    batched = model(**batch)
    for row, text in enumerate(TEXTS):
        unbatched = model(**processor([text], return_tensors="pt"))
        assert_close(batched.logits[row][batch["attention_mask"][row] == 1], unbatched.logits[0], atol=1e-4, rtol=0)
        if unbatched.triple_probs is not None:
            assert_close(batched.triple_probs[row, : unbatched.triple_probs.shape[1]], unbatched.triple_probs[0])


@parametrize_backbones
def test_text_injection_equals_appending_the_triple_to_the_input(model_type):
    model, tokenizer = tiny.build_model(model_type, entity_policy="all", triple_policy="all"), tiny.get_tokenizer()
    graph = KnowledgeGraph.from_triples([("Tim Cook", "employer", "Apple")])
    batch = KehrlProcessor(tokenizer, graph, model.config)(["Tim Cook runs <mask>."], return_tensors="pt")
    concatenated = tokenizer("Tim Cook runs <mask>.</s> Tim Cook employer Apple.", return_tensors="pt")
    length = batch["input_ids"].shape[1]
    assert_close(model(**batch).logits, model.backbone(**concatenated).logits[:, :length], atol=1e-4, rtol=0)


@parametrize_backbones
@pytest.mark.parametrize("recipe", ["default", "kehrl"])
@pytest.mark.parametrize("precision", ["float32", "autocast", "bfloat16"])
def test_every_parameter_gets_a_finite_gradient(model_type, recipe, precision, sample_graph, sample_corpus):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = (
        tiny.build_model(model_type, recipe=recipe)
        .to(device, torch.bfloat16 if precision == "bfloat16" else None)
        .train()
    )
    model.activation_checkpointing_enable()
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    batch = KnowledgeMaskingCollator(processor)(list(processor.prepare(sample_corpus))[::25])
    with torch.autocast(device, torch.bfloat16, enabled=precision == "autocast"):
        model(**send_to_device(batch, device)).loss.backward()
    frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
    assert all(".subject_scorer." in name or ".relation_scorer." in name for name in frozen)
    assert bool(frozen) != model.trains_questions
    assert all(parameter.grad.isfinite().all() for name, parameter in model.named_parameters() if name not in frozen)
    assert all(parameter.grad.any() for parameter in model.backbone.parameters() if parameter.dim() == 2)


@parametrize_backbones
def test_every_tensor_is_restored_by_the_auto_class(model_type, tmp_path):
    model = tiny.randomize_policies(tiny.build_model(model_type, recipe="kehrl", max_hops=2))
    for parameter in model.vector_injection.parameters():
        torch.nn.init.normal_(parameter)
    model.save_pretrained(tmp_path)
    loaded = AutoModelForMaskedLM.from_pretrained(tmp_path)
    assert type(loaded) is KehrlForMaskedLM
    assert (loaded.config.recipe, loaded.config.max_hops) == ("kehrl", 2)
    saved, restored = (dict([*m.named_parameters(), *m.named_buffers()]) for m in (model, loaded))
    assert_close(restored, saved, atol=0, rtol=0)
    assert loaded.get_output_embeddings().weight is loaded.get_input_embeddings().weight
