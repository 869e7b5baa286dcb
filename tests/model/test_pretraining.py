import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import AutoModelForPreTraining, BertForPreTraining

from modeling_kehrl import (
    KehrlConfig,
    KehrlForMaskedLM,
    KehrlForPreTraining,
    KehrlProcessor,
    KnowledgeGraph,
    KnowledgeMaskingCollator,
    load_corpus,
)
from modeling_kehrl.sample import SAMPLES


def build_batches(model, *row_slices):
    processor = KehrlProcessor(tiny.get_chinese_tokenizer(), KnowledgeGraph.load(SAMPLES["zh"].graph), model.config)
    rows = list(processor.prepare(load_corpus(SAMPLES["zh"].corpus, documents=True)))
    return [KnowledgeMaskingCollator(processor)(rows[row_slice]) for row_slice in row_slices]


def build_model(model_type="bert", **backbone):
    torch.manual_seed(0)
    text_config = tiny.build_backbone_config(model_type, tiny.get_chinese_tokenizer(), **backbone)
    return KehrlForPreTraining(KehrlConfig(text_config=text_config, recipe="kmlm"))


def test_bert_keeps_its_next_sentence_head(tmp_path):
    plain = BertForPreTraining(tiny.build_backbone_config("bert", tiny.get_chinese_tokenizer())).eval()
    plain.save_pretrained(tmp_path)
    model = KehrlForPreTraining.from_pretrained(tmp_path, recipe="kmlm")
    (batch,) = build_batches(model, slice(1))
    del batch["knowledge"], batch["answers"]
    actual, expected = model(**batch), plain(**batch)
    assert_close(actual.seq_relationship_logits, expected.seq_relationship_logits)
    assert_close(actual.loss, expected.loss)
    assert_close(actual.loss, actual.mlm_loss + actual.next_sentence_loss)


@pytest.mark.parametrize("model_type", tiny.BACKBONES)
def test_every_backbone_trains_both_terms_and_reloads(model_type, tmp_path):
    model = build_model(model_type).train()
    (batch,) = build_batches(model, slice(8))
    model(**batch).loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)
    assert all(p.grad.any() for name, p in model.named_parameters() if "seq_relationship" in name or "pooler" in name)
    model.eval().save_pretrained(tmp_path)
    assert_close(AutoModelForPreTraining.from_pretrained(tmp_path)(**batch).loss, model(**batch).loss)
    with pytest.raises(ValueError, match="KehrlForPreTraining"):
        KehrlForMaskedLM.from_pretrained(tmp_path)(**batch)


def test_accumulating_gives_the_full_batch_loss():
    model = build_model().train()
    (batch,) = build_batches(model, slice(8))

    def select_rows(value, rows):
        return (
            {name: select_rows(inner, rows) for name, inner in value.items()}
            if isinstance(value, dict)
            else value[rows]
        )

    count = (batch["labels"] >= 0).sum()
    losses = [model(**select_rows(batch, rows), num_items_in_batch=count).loss for rows in (slice(3), slice(3, 8))]
    assert_close(sum(losses), model(**batch).loss)


def test_at_the_length_limit_triples_are_dropped_not_truncated():
    model = build_model(max_position_embeddings=50).eval()
    (batch,) = build_batches(model, slice(None))
    kept, lengths = model(**batch).triple_kept, (batch["knowledge"]["candidate_parts"] > 0).sum(-1)
    assert 0 < kept.sum() < (lengths > 0).sum()
    assert (batch["attention_mask"].sum(1) + (lengths * kept).sum(1) + kept.any(1)).max() <= 48
