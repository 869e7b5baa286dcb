"""Mentions align with the correct tokens, and no text is lost."""

import unicodedata

import pytest
import tiny
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st

from modeling_kehrl import InputError, KehrlConfig, KehrlProcessor, KnowledgeGraph
from modeling_kehrl.data.rows import Row

every_scheme = pytest.mark.parametrize("scheme", tiny.SCHEMES)


@pytest.fixture(scope="module")
def graph():
    names = ["Tim Cook", "Apple", "北京大学", "自然语言", "Orléans"]
    return KnowledgeGraph.from_triples((name, "part of", "Earth") for name in names)


def build_processor(graph, scheme="bpe", **options):
    tokenizer = tiny.get_tokenizer(scheme)
    return KehrlProcessor(
        tokenizer, graph, KehrlConfig(text_config=tiny.build_backbone_config(tokenizer=tokenizer), **options)
    )


def decode_without_spaces(processor, ids):
    return "".join(processor.tokenizer.decode(ids).replace("##", "").split())


def get_mention_texts(processor, batch):
    spans = batch["knowledge"]["mention_spans"][0]
    return [decode_without_spaces(processor, batch["input_ids"][0][first:last]) for first, last in spans]


def prepare_rows(processor, texts, **columns):
    rows = processor.prepare(Dataset.from_dict({"text": texts, **columns}), training=False)
    return [Row.load(row, processor.graph_stamp) for row in rows]


@every_scheme
@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Tim Cook runs Apple.", ["TimCook", "Apple"]),
        ("  Now   Tim   Cook  runs   Apple , too", ["TimCook", "Apple"]),
        ("Tim Cook", ["TimCook"]),
        ("我们在北京大学学习，Apple是自然语言。", ["北京大学", "Apple", "自然语言"]),
    ],
)
def test_a_mention_gets_exactly_its_tokens(scheme, text, names, graph):
    processor = build_processor(graph, scheme)
    assert get_mention_texts(processor, processor(text)) == names
    (row,) = prepare_rows(processor, [text])
    assert [decode_without_spaces(processor, row.ids[first:last]) for first, last, _ in sorted(row.mentions)] == names


@every_scheme
def test_pre_split_words_are_linked_like_their_sentence(scheme, graph):
    processor = build_processor(graph, scheme)
    batch = processor([["Tim", "Cook", "runs", "Apple"]], is_split_into_words=True)
    assert get_mention_texts(processor, batch) == ["TimCook", "Apple"]


@every_scheme
def test_a_mention_cut_by_truncation_is_dropped_and_counted(scheme, graph):
    processor, text = build_processor(graph, scheme), "Apple is run by Tim Cook"
    batch = processor(text, truncation=True, max_length=len(processor.tokenizer(text)["input_ids"]) - 1)
    assert get_mention_texts(processor, batch) == ["Apple"]
    assert processor.dropped_mentions == 1


def test_a_text_too_long_for_the_model_is_rejected_rather_than_cut(graph):
    with pytest.raises(InputError, match="the model reads 160"):
        build_processor(graph)("Apple " * 200)


@every_scheme
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    pieces=st.lists(
        st.sampled_from(["Tim Cook ", "Apple ", "runs  ", "it. ", "北京大学", "学习。"]), min_size=1, max_size=60
    )
)
def test_a_long_text_is_split_into_rows_that_keep_every_token_and_mention(scheme, pieces, graph):
    processor, text = build_processor(graph, scheme, max_row_tokens=20), "".join(pieces).strip()
    rows, tokenizer = prepare_rows(processor, [text]), processor.tokenizer
    assert all(
        len(row.ids) <= 20 and (row.ids[0], row.ids[-1]) == (tokenizer.cls_token_id, tokenizer.sep_token_id)
        for row in rows
    )
    assert [token for row in rows for token in row.ids[1:-1]] == tokenizer(text, add_special_tokens=False)["input_ids"]
    actual = [
        decode_without_spaces(processor, row.ids[first:last]) for row in rows for first, last, _ in sorted(row.mentions)
    ]
    assert actual == [text[start:end].replace(" ", "") for start, end, *_ in sorted(graph.link(text))]


@every_scheme
def test_rows_end_with_a_sentence_where_they_can(scheme, graph):
    processor = build_processor(graph, scheme, max_row_tokens=40)
    rows = prepare_rows(processor, ["Tim Cook is the head of Apple. " * 20])
    assert len(rows) > 3
    assert all(decode_without_spaces(processor, row.ids[-2:-1]).endswith(".") for row in rows)


def test_a_mention_longer_than_a_row_is_counted(graph):
    processor, text = build_processor(graph, max_row_tokens=12), "Apple " * 30
    links = [{"id": "Apple", "start": 0, "end": 5}, {"id": "Apple", "start": 6, "end": 170}]
    processor.prepare(Dataset.from_dict({"text": [text], "entities": [links]}))
    assert (processor.coverage.mentions, processor.coverage.dropped_mentions) == (1, 1)


def test_decomposed_accents_and_outer_spaces_give_the_clean_rows(graph):
    processor, clean = build_processor(graph), "Été à Orléans"
    decomposed = "  " + unicodedata.normalize("NFD", clean) + " "
    link = {"id": "Orléans", "start": decomposed.index("Orl"), "end": len(decomposed) - 1}
    expected = prepare_rows(processor, [clean])
    assert expected[0].mentions
    assert prepare_rows(processor, [decomposed]) == expected == prepare_rows(processor, [decomposed], entities=[[link]])


def test_special_tokens_in_a_corpus_stay_text(graph):
    processor = build_processor(graph)
    (row,) = prepare_rows(processor, ["Apple <mask> </s> <pad>"])
    assert not set(row.ids[1:-1]) & set(processor.tokenizer.all_special_ids)
