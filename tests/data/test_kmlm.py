"""Keywords, their masks and sentence pairs."""

import random
import unicodedata

import numpy as np
import pytest
import tiny
import torch
from datasets import Dataset

from modeling_kehrl import (
    InputError,
    KehrlConfig,
    KehrlProcessor,
    KnowledgeGraph,
    KnowledgeMaskingCollator,
    load_corpus,
)
from modeling_kehrl.data.kmlm.sentence_pairs import find_sentence_ends
from modeling_kehrl.data.rows import Row
from modeling_kehrl.sample import SAMPLES
from modeling_kehrl.training.scratch import learn_vocabulary

ZH = SAMPLES["zh"]


def prepare_rows(texts=None, triples=None, tokenizer=None, **settings):
    tokenizer = tokenizer or tiny.get_chinese_tokenizer()
    graph = KnowledgeGraph.from_triples(triples) if triples else KnowledgeGraph.load(ZH.graph)
    corpus = Dataset.from_dict({"text": texts}) if texts else load_corpus(ZH.corpus, documents=True)
    config = KehrlConfig(text_config=tiny.build_backbone_config("bert", tokenizer), recipe="kmlm", **settings)
    processor = KehrlProcessor(tokenizer, graph, config)
    return KnowledgeMaskingCollator(processor), list(processor.prepare(corpus))


def decode_ids(collator, ids):
    return "".join(collator.processor.tokenizer.convert_ids_to_tokens(ids)).replace("##", "")


def get_triple_texts(collator, batch, row, mention):
    knowledge = batch["knowledge"]
    indices = (knowledge["candidate_mentions"][row] == mention).nonzero()[:, 0]
    return [
        decode_ids(collator, knowledge["candidate_ids"][row, n][knowledge["candidate_parts"][row, n] > 0])
        for n in indices
    ]


def test_keywords_are_always_masked_and_the_other_text_at_the_stated_rates():
    collator, examples = prepare_rows()
    examples, mask = examples * 60, collator.masker.mask_id
    batch = collator(examples)
    ids, labels = batch["input_ids"], batch["labels"]
    other = torch.from_numpy(collator.masker.is_regular)[torch.where(labels >= 0, labels, ids)]
    keywords = [(n, mention) for n, row in enumerate(collator.load(examples)) for mention in row.mentions]
    assert len(keywords) > len(examples)
    for n, (first, last, _) in keywords:
        assert (ids[n, first:last] == mask).all() and (labels[n, first:last] >= 0).all()
        other[n, first:last] = False
    targets = other & (labels >= 0)
    assert targets.sum() / other.sum() == pytest.approx(0.15, abs=0.01)
    assert (ids[targets] == mask).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (ids[targets] == labels[targets]).float().mean() == pytest.approx(0.1, abs=0.02)
    knowledge = batch["knowledge"]
    assert knowledge["mention_spans"].shape[1] == 3
    assert max((knowledge["candidate_mentions"] == mention).sum(1).max() for mention in range(3)) <= 3
    assert (
        (knowledge["candidate_ids"] == mask).sum(-1)[knowledge["candidate_mentions"] >= 0] == 1
    ).all()  # the keyword alone


@pytest.mark.parametrize("seed", range(5))
def test_no_keyword_is_in_its_own_triples(seed):
    rng = random.Random(seed)

    def sample_word(max_length):
        return "".join(rng.choices(["鹀", "鹮", "鸻", "鹬", "Q", "q", "Ｑ", "zx"], k=rng.randint(1, max_length)))

    heads = sorted({rng.choice("鹀鹮") + sample_word(2) for _ in range(40)})
    triples = [
        (head, sample_word(1), rng.choice([sample_word(4), head, head + sample_word(1)]))
        for head in heads
        for _ in range(6)
    ]
    texts = ["".join(f"看，{rng.choice(heads)}，好。" for _ in range(4)) for _ in range(30)]
    tokenizer = learn_vocabulary(lambda: [*texts, *map(" ".join, triples), "."], 100)
    collator, examples = prepare_rows(texts, triples, tokenizer, keyword_rate=1.0)
    batch, seen = collator(examples), 0
    for n, spans in enumerate(batch["knowledge"]["mention_spans"].tolist()):
        for mention, (first, last) in enumerate(spans):
            for triple in get_triple_texts(collator, batch, n, mention):
                keyword = decode_ids(collator, examples[n]["input_ids"][first:last])
                keyword, text = (unicodedata.normalize("NFKC", t).casefold() for t in (keyword, triple))
                assert text.startswith("[mask]") and keyword not in text
                seen += 1
    assert seen > 100


def test_the_rare_word_with_a_unique_triple_is_the_keyword_at_each_of_its_mentions():
    triples = [(name, "类别", "水果") for name in ("荔枝", "苹果", "香蕉")]
    triples += [("骆驼", "栖息地", "沙漠"), ("琵琶", "奏法", "弹拨"), ("沙漠", "产品", "骆驼")]
    texts = ["琵琶和荔枝。骆驼，骆驼和水果。"] + ["琵琶很好。琵琶很好。"] * 9
    collator, examples = prepare_rows(
        texts, triples, max_mentions=1, keyword_rate=1.0, next_sentence=False, token_mask_rate=0
    )
    batch = collator(examples[:1])
    assert decode_ids(collator, batch["labels"][batch["labels"] >= 0]) == "骆驼骆驼"
    assert get_triple_texts(collator, batch, 0, 0) == ["[MASK]栖息地沙漠."]
    score = {
        n: collator.processor.keywords.score(collator.processor.graph.find_senses(n)) for n in ("琵琶", "荔枝", "骆驼")
    }
    assert score["琵琶"].rarity < score["骆驼"].rarity < score["荔枝"].rarity
    assert score["荔枝"].substitutability > score["骆驼"].substitutability == 0


def test_a_graphs_name_is_masked_entirely_even_where_it_is_no_keyword():
    triples = [("骆驼", "食物", "竹花椒")]
    collator, examples = prepare_rows(["骆驼吃竹花椒。"], triples, next_sentence=False, token_mask_rate=0.5)
    masked = collator(examples * 40)["labels"][:, 4:7] >= 0
    assert masked.all(1).equal(masked.any(1)) and 0 < masked.sum() < masked.numel()


@pytest.mark.parametrize("scheme", ["chinese", "bpe"])
def test_every_sentence_is_in_one_row_and_half_of_the_pairs_span_two_documents(scheme):
    tokenizer = tiny.get_chinese_tokenizer() if scheme == "chinese" else tiny.get_tokenizer()
    documents = [[f"Apple {d} x {s} is here." for s in range(1 + d % 6)] for d in range(48)]
    tokenizer = (
        learn_vocabulary(lambda: [*map(" ".join, documents), "isa firm"], 200) if scheme == "chinese" else tokenizer
    )
    _, examples = prepare_rows([*map(" ".join, documents)], [("Apple", "is a", "firm")], tokenizer)
    seen, labels = [], []
    for row in (Row.load(row, 0) for row in examples):
        parts = (row.ids[: row.second_start], row.ids[row.second_start :]) if row.second_start else (row.ids,)
        numbers = [
            [int(n) for n in tokenizer.decode(p, skip_special_tokens=True).split() if n.isdigit()] for p in parts
        ]
        seen += numbers
        labels.append(row.next_sentence)
        assert [tokenizer.decode(row.ids[a:b]).strip() for a, b, _ in row.mentions] == ["Apple"] * len(parts)
        if row.second_start:
            (document, sentence), second = numbers
            assert second[0] != document if row.next_sentence else second == [document, sentence + 1]
    assert sorted(seen) == [[d, s] for d, sentences in enumerate(documents) for s in range(len(sentences))]
    assert labels.count(0) == labels.count(1) == 36


def test_a_pair_is_framed_as_the_tokenizer_frames_it():
    collator, examples = prepare_rows(["骆驼很好。小麦也好。"] * 4)
    batch, expected = collator(examples[:1]), collator.processor.tokenizer("骆驼很好。", "小麦也好。")
    assert (examples[0]["input_ids"], batch["token_type_ids"][0].tolist()) == (
        expected.input_ids,
        expected.token_type_ids,
    )


def test_sentences_end_at_stops_but_not_inside_numbers_or_after_titles():
    parts = [
        "Mr. J. Smith paid $3.50, e.g. in cash.",
        ' "Why?"',
        " He left!\n",
        "圆周率是3.14。",
        "真的？！",
        "他说:好!",
        "完",
    ]
    assert set(np.cumsum([len(part) for part in parts[:-1]])) == set(find_sentence_ends("".join(parts)))


def test_rare_scripts_and_overlong_sentences_are_ordinary_input():
    texts = [
        "駱駝在沙漠裡。ＡＢＣ１２３，骆驼𠮷😀。",
        "只有一句",
        "骆驼" + "很" * 400 + "。好。",
        "小麦。好。",
        "好。小麦。",
    ]
    collator, examples = prepare_rows(texts)
    assert max(len(row["input_ids"]) for row in examples) <= collator.processor.config.row_limit
    batch = collator(examples)
    assert (batch["labels"] != collator.processor.tokenizer.unk_token_id).all()


def test_documents_are_json_lines_or_sentences_between_blank_lines(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeff一。\r\n二。\r\n \r\n\r\n三。\r\n".encode())
    (tmp_path / "b.jsonl").write_text('{"text": "一。\\n二。"}\n\n{"text": "三。"}\n', encoding="utf-8")
    (tmp_path / "c.txt").write_text("\n一。二。\n三。\n\n", encoding="utf-8")
    texts = [load_corpus(tmp_path / name, documents=True)["text"][:] for name in ("a.txt", "b.jsonl", "c.txt")]
    assert texts == [["一。\n二。", "三。"], ["一。\n二。", "三。"], ["一。二。", "三。"]]


@pytest.mark.parametrize(
    ("texts", "triples", "message"),
    [
        (["骆驼很好。", "小麦很好。"], None, "a document of two sentences"),
        (["骆驼很好。小麦很好。" * 9], None, "more documents"),
        (["沙漠很大。很热。"] * 4, [("骆驼", "栖息地", "沙漠")], "no keyword: none of the names"),
        (["骆驼很大。很好。"] * 4, [("骆驼", "别名", "大骆驼")], "no keyword: every triple"),
    ],
)
def test_a_corpus_or_graph_that_cannot_train_the_method_stops_with_the_cause(texts, triples, message):
    with pytest.raises(InputError, match=message):
        prepare_rows(texts, triples)


def test_a_saved_processor_picks_the_same_keywords(tmp_path):
    collator, examples = prepare_rows()
    collator.processor.save_pretrained(tmp_path)
    restored = KnowledgeMaskingCollator(KehrlProcessor.from_pretrained(tmp_path, collator.processor.graph))
    assert restored.processor.keyword_floor > 0
    assert restored(examples)["labels"].equal(collator(examples)["labels"])


def test_a_shuffled_sample_of_the_pairs_is_half_random_too():
    _, examples = prepare_rows(["骆驼很好。小麦也好。" * 10] * 100)
    sample = Dataset.from_list(examples).shuffle(0).take(250)
    assert np.mean([row["knowledge"]["next_sentence"] for row in sample]) == pytest.approx(0.5, abs=0.1)


def test_keyword_rows_hold_a_masked_keyword_and_its_triples_and_are_for_training_only():
    texts, triples = ["骆驼很好。小麦也好。"] * 4, [("骆驼", "栖息地", "沙漠")]
    collator, examples = prepare_rows(texts, triples, keyword_repeats=3)
    assert len(examples) == 4 + 12 and collator.processor.coverage.keyword_rows == 12
    batch = collator(examples[-1:])
    assert decode_ids(collator, batch["input_ids"][0]) == "[CLS][MASK][MASK][SEP]"
    assert decode_ids(collator, batch["labels"][batch["labels"] >= 0]) == "骆驼"
    assert get_triple_texts(collator, batch, 0, 0) == ["[MASK]栖息地沙漠."]
    assert batch["next_sentence_label"].tolist() == [-100]
    corpus = Dataset.from_dict({"text": texts})
    assert len(collator.processor.prepare(corpus, training=False)) == 4
    assert len(list(collator.processor.prepare(corpus.to_iterable_dataset()))) == 16


@pytest.mark.parametrize("settings", [{"entity_policy": "all"}, {"link_masked_mentions": False}, {"max_mentions": 0}])
def test_keyword_rows_are_rejected_where_they_would_have_no_triples(settings):
    with pytest.raises(ValueError, match="keyword_repeats needs keywords"):
        prepare_rows(keyword_repeats=1, **settings)
