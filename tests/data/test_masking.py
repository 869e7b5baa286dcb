import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset

from modeling_kehrl import InputError, KehrlConfig, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, sample
from modeling_kehrl.data.rows import Row


def build_collator_and_rows(graph, corpus, scheme="bpe", **options):
    words = tiny.get_tokenizer(scheme)
    processor = KehrlProcessor(
        words, graph, KehrlConfig(text_config=tiny.build_backbone_config(tokenizer=words), **options)
    )
    return KnowledgeMaskingCollator(processor), list(processor.prepare(corpus, training=False))


def test_mask_rates_are_the_stated_ones_and_mentions_are_masked_entirely(sample_graph, sample_corpus):
    collator, rows = build_collator_and_rows(sample_graph, sample_corpus, question_rate=0)
    rows, words = rows * 20, collator.processor.tokenizer
    batch = collator(rows)
    ids, labels = batch["input_ids"], batch["labels"]
    plain, entities = batch["attention_mask"].bool(), []
    for index, row in enumerate(Row.load(row, 0) for row in rows):
        plain[index, [0, len(row.ids) - 1]] = False
        assert (labels[index, [0, len(row.ids) - 1]] == -100).all()
        for first, last, _ in row.mentions:
            plain[index, first:last] = False
            entities.append(bool(labels[index, first] != -100))
            assert ids[index, first:last].tolist() == (
                [words.mask_token_id] * (last - first) if entities[-1] else row.ids[first:last]
            )
            assert labels[index, first:last].tolist() == (
                row.ids[first:last] if entities[-1] else [-100] * (last - first)
            )
    targets = plain & (labels != -100)
    assert np.mean(entities) == pytest.approx(0.25, abs=0.02)
    assert targets.sum() / plain.sum() == pytest.approx(0.15, abs=0.01)
    assert (ids[targets] == words.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (ids[targets] == labels[targets]).float().mean() == pytest.approx(0.1, abs=0.02)
    assert batch["knowledge"]["masked_entities"].amax(1).sum() == sum(entities)


@pytest.mark.parametrize("scheme", ["wordpiece", "bpe"])
def test_a_word_is_masked_entirely_in_unspaced_and_mixed_text(scheme):
    words = ["我们", "今天", "在", "北京大学", "学习", "，", "他", "用", "iPhone", "拍", "了", "2024", "张", "照片"]
    graph, corpus = (
        KnowledgeGraph.from_triples([("北京大学", "位于", "北京")]),
        Dataset.from_dict({"text": ["".join(words)]}),
    )
    options = {"mask_whole_words": True, "token_mask_rate": 0.5, "entity_mask_rate": 0.5}
    collator, rows = build_collator_and_rows(graph, corpus, scheme, **options)
    masked = (collator(rows * 64)["labels"] != -100)[:, 1:-1]
    offsets = collator.processor.encoder.encode(corpus["text"][:])[0].offsets
    word_of = np.searchsorted(np.cumsum([len(word) for word in words]), [start for start, _ in offsets], side="right")
    together = (masked[:, 1:] == masked[:, :-1]).all(0)
    assert together.tolist() == (word_of[1:] == word_of[:-1]).tolist()


def test_masks_repeat_for_a_seed_and_change_with_the_seed_the_order_and_the_epoch(sample_graph, sample_corpus):
    collator, rows = build_collator_and_rows(sample_graph, sample_corpus)
    first = collator(rows)["labels"]
    assert torch.equal(collator(rows)["labels"], first)
    assert not torch.equal(collator(rows[::-1])["labels"].flip(0), first)
    assert not torch.equal(KnowledgeMaskingCollator(collator.processor, seed=1)(rows)["labels"], first)
    collator.epoch += 1
    assert not torch.equal(collator(rows)["labels"], first)


def test_the_same_seed_gives_the_same_batch_in_another_process(plain_checkpoint, tmp_path, monkeypatch):
    code = f"""
from modeling_kehrl import *
processor = KehrlProcessor.from_pretrained({plain_checkpoint!r}, KnowledgeGraph.load({str(sample.GRAPH)!r}))
batch = KnowledgeMaskingCollator(processor, seed=7)(list(processor.prepare(load_corpus({str(sample.CORPUS)!r})))[::9])
print([value.tolist() for group in (batch.pop("knowledge"), batch.pop("questions"), batch) for value in group.values()])
"""
    outputs = []
    for process in "12":
        for name, value in {
            "PYTHONHASHSEED": process,
            "KEHRL_CACHE": tmp_path / process,
            "HF_DATASETS_CACHE": tmp_path / process,
        }.items():
            monkeypatch.setenv(name, str(value))
        outputs.append(subprocess.check_output([sys.executable, "-c", code]))
    assert outputs[0] == outputs[1]
    assert len(outputs[0]) > 10_000


def test_padding_to_a_multiple_changes_nothing_else(sample_graph, sample_corpus):
    collator, rows = build_collator_and_rows(sample_graph, sample_corpus)
    unpadded, padded = collator(rows[:8]), KnowledgeMaskingCollator(collator.processor, pad_to_multiple_of=64)(rows[:8])
    assert unpadded["input_ids"].shape[1] < padded["input_ids"].shape[1] == 64
    model = tiny.randomize_policies(tiny.build_model())
    torch.testing.assert_close(model(**padded).loss, model(**unpadded).loss)


def test_settings_that_mask_nothing_and_unprepared_rows_are_rejected(sample_graph, sample_corpus):
    with pytest.raises(InputError, match="nothing would ever be masked"):
        build_collator_and_rows(sample_graph, sample_corpus, recipe="kehrl", token_mask_rate=0, entity_mask_rate=0)
    with pytest.raises(InputError, match="prepare"):
        build_collator_and_rows(sample_graph, sample_corpus)[0]([{"input_ids": [1, 2]}])
