"""Words in unspaced scripts, and the cost of long texts."""

import sys

import pytest
import tiny

from modeling_kehrl import KehrlConfig, KehrlProcessor, KnowledgeGraph
from modeling_kehrl.tasks.classification import ClassificationTask
from modeling_kehrl.tasks.entity_typing import EntityTypingTask
from modeling_kehrl.tasks.example import Example
from modeling_kehrl.tasks.extractive_qa import ExtractiveQATask
from modeling_kehrl.tasks.labels import SINGLE_LABEL
from modeling_kehrl.tasks.multiple_choice import MultipleChoiceTask
from modeling_kehrl.tasks.ner import NerReader, NerTask
from modeling_kehrl.tasks.relation import RelationReader
from modeling_kehrl.tasks.windows import WindowEncoder

TRIPLES = [("北京大学", "位于", "北京"), ("维生素B12", "类别", "维生素"), ("Tim Cook", "employer", "Apple")]
SENTENCE = "我们今天在北京大学学习。"


def build_encoder(scheme="bpe", **settings):
    tokenizer = tiny.get_tokenizer(scheme)
    config = KehrlConfig(text_config=tiny.build_backbone_config(tokenizer=tokenizer), **settings)
    return WindowEncoder(KehrlProcessor(tokenizer, KnowledgeGraph.from_triples(TRIPLES), config))


def build_tagging_window(encoder, record):
    (example,) = NerReader().parse_record("row 1", record)
    (window,) = NerTask(["O"]).build_windows(encoder, example)
    return example, window


def get_linked_names(encoder, row):
    return [encoder.processor.graph.entity_name(mention.senses[0]) for mention in row.mentions]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (list("吃维生素B12。"), "吃维生素B12。"),
        (["他", "在", "New", "York", "工作", "，", "OK"], "他在New York工作，OK"),
        (["東京", "タワー", "です"], "東京タワーです"),
        (["ฉัน", "รัก"], "ฉันรัก"),
        (["서울", "대학교"], "서울 대학교"),
        (["A", "B", "."], "A B ."),
    ],
)
def test_words_of_unspaced_scripts_are_joined_without_spaces(words, expected):
    (example,) = NerReader().parse_record("row 1", {"tokens": words})
    assert example.text == expected
    assert [example.text[start:end] for start, end in example.spans] == words


@pytest.mark.parametrize("scheme", tiny.SCHEMES)
def test_chinese_characters_are_linked_and_each_has_a_separate_token_in_columns_and_in_raw_text(scheme):
    encoder = build_encoder(scheme)
    windows = [build_tagging_window(encoder, record)[1] for record in ({"tokens": list(SENTENCE)}, {"text": SENTENCE})]
    for window in windows:
        (row,) = window.rows
        assert get_linked_names(encoder, row) == ["北京大学"]
        assert len(set(window.alignment)) == len(SENTENCE)
        assert (
            row.mentions[0].first == window.alignment[5]
            and window.alignment[8] < row.mentions[0].last <= window.alignment[9]
        )
        assert row.ids.tolist() == encoder.processor.tokenizer(" ".join(SENTENCE)).input_ids


def test_latin_characters_among_chinese_ones_are_linked_and_have_separate_tokens():
    encoder = build_encoder("wordpiece")
    _, window = build_tagging_window(encoder, {"tokens": list("吃维生素B12。")})
    assert get_linked_names(encoder, window.rows[0]) == ["维生素B12"]
    assert len(set(window.alignment)) == 8


@pytest.mark.parametrize("record", [{"text": "Tim Cook's firm, Apple."}, {"tokens": ["Tim", "Cook", "'s", "."]}])
def test_english_is_tokenized_as_it_is_written(record):
    encoder = build_encoder()
    _, window = build_tagging_window(encoder, record)
    text = record.get("text") or " ".join(record["tokens"])
    assert window.rows[0].ids.tolist() == encoder.processor.tokenizer(text).input_ids


def test_chinese_relation_tokens_give_the_example_of_the_raw_text():
    (from_tokens,) = RelationReader().parse_record("row 1", {"token": list(SENTENCE), "subj": [0, 1], "obj": [5, 8]})
    (from_text,) = RelationReader().parse_record("row 1", {"text": SENTENCE, "head": [0, 2], "tail": [5, 9]})
    assert from_tokens == from_text


@pytest.mark.parametrize("entities", [None, [{"id": "北京大学", "start": 10, "end": 17}]])
def test_the_processor_links_chinese_that_is_split_into_words(entities):
    processor = build_encoder("wordpiece").processor
    batch = processor(list(SENTENCE), entities, is_split_into_words=True)
    assert batch["knowledge"]["mention_spans"].tolist() == [[[6, 10]]]


def count_executed_lines(function):
    line_count = 0

    def trace(frame, event, argument):
        nonlocal line_count
        line_count += 1
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(previous)
    return line_count


@pytest.mark.parametrize("task_name", ["text", "pair", "typing", "tagging", "choices", "answers"])
def test_the_cost_of_a_text_is_linear_in_its_length(task_name):
    encoder = build_encoder(max_row_tokens=32)

    def build_windows(sentence_count):
        text = "Tim Cook runs Apple. " * sentence_count
        task, example = {
            "text": lambda: (ClassificationTask(["a"], SINGLE_LABEL), Example("row 1", text)),
            "pair": lambda: (ClassificationTask(["a"], SINGLE_LABEL), Example("row 1", text, pair=text)),
            "typing": lambda: (EntityTypingTask(["a"], SINGLE_LABEL), Example("row 1", text, spans=[(0, 8)])),
            "tagging": lambda: (NerTask(["O"]), next(NerReader().parse_record("row 1", {"text": text}))),
            "choices": lambda: (MultipleChoiceTask(), Example("row 1", text, pair=text, choices=["a", "b"])),
            "answers": lambda: (ExtractiveQATask(), Example("row 1", text, pair=text)),
        }[task_name]()
        assert task.build_windows(encoder, example)[0].rows[0].mentions

    build_windows(1)  # fills the caches
    short, long = (count_executed_lines(lambda count=count: build_windows(count)) for count in (30, 120))
    assert long < 4.5 * short


@pytest.mark.parametrize(("window_counts", "expected"), [((3, 9), 27), ((9, 4), 36), ((12, 7), 48), ((6, 20), 80)])
def test_every_token_of_a_long_pair_is_read_and_a_short_text_is_paired_with_every_window(window_counts, expected):
    encoder = build_encoder("wordpiece", max_row_tokens=11)  # four tokens of each text
    letters = "abcdefghiklmnoprstuv"
    texts = [" ".join(letter for letter in letters[:count] for _ in range(4)) for count in window_counts]
    windows = ClassificationTask(["a"], SINGLE_LABEL).build_windows(encoder, Example("row 1", texts[0], pair=texts[1]))
    pairs = {(window.rows[0].ids[1], window.rows[0].ids[6]) for window in windows}
    assert len(windows) == len(pairs) == expected
    assert tuple(len(set(side)) for side in zip(*pairs, strict=True)) == window_counts


def test_a_span_inside_a_word_has_separate_tokens():
    example, window = build_tagging_window(build_encoder("wordpiece"), {"text": "Apple", "label": [[0, 3, "X"]]})
    assert example.label == ["B-X", "O"] and len(set(window.alignment)) == 2
