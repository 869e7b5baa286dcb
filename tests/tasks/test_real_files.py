import json
from pathlib import Path

import pytest

from modeling_kehrl.tasks import load_task
from modeling_kehrl.tasks.clue import ClueOptions
from modeling_kehrl.tasks.entity_typing import TypingReader
from modeling_kehrl.tasks.extractive_qa import AnswerReader
from modeling_kehrl.tasks.ner import NerReader
from modeling_kehrl.tasks.options import DataOptions
from modeling_kehrl.tasks.relation import RelationReader
from modeling_kehrl.tasks.splits import load_splits


@pytest.mark.parametrize(
    ("name", "reader", "sizes"),
    [
        ("conll2003", NerReader(), [14041, 3250, 3453]),
        ("open_entity", TypingReader(), [1998] * 3),
        ("semeval2010_task8", RelationReader(), [8000, 2717]),
    ],
)
def test_english_sets_are_read_completely(name, reader, sizes, real_data):
    assert [*map(len, load_splits(DataOptions(str(real_data / "en/downstream" / name)), reader).values())] == sizes


@pytest.mark.parametrize(
    ("name", "train", "dev", "majority"),
    [
        ("afqmc", 34334, 4316, 69.00),
        ("tnews", 3100, 10000, 10.89),
        ("iflytek", 4640, 2599, 14.93),
        ("ocnli", 10000, 3000, 37.39),
        ("wsc", 1244, 304, 63.49),
        ("c3", 4366, 3816, 27.67),
        ("cmrc2018", 1002, 3219, None),
    ],
)
def test_clue_is_read_completely_with_its_majority_baseline(name, train, dev, majority, real_data):
    task, splits, *_ = load_task("clue").load_data(ClueOptions(str(real_data / "zh/clue"), clue_task=name))
    assert (len(splits["train"]), len(splits["dev"])) == (train, dev)
    labeled = [example for example in splits["dev"] if example.label is not None]
    if majority:
        score = task.build_scorer()(predictions=task.predict_majority(labeled), references=[e.label for e in labeled])
        assert score["accuracy"] == pytest.approx(majority, abs=0.01)
    else:
        assert sum(e.text[slice(*e.spans[0])] in e.label for e in labeled if e.spans) > 3200


def test_cmrcs_original_layout_has_numbers_for_answers(real_data):
    file = str(real_data / "zh/clue/cmrc2018/dev.original_format.numeric_subset.json")
    examples = load_splits(DataOptions(train_file=file, dev_file=file), AnswerReader())["dev"]
    assert "39764.0" in examples[2].label


def test_the_tacred_sample_is_trained_and_scored(run_example, real_data):
    test = run_example("relation", "--data", real_data / "en/downstream/tacred_sample", steps=2)["test"]
    records = json.loads((real_data / "en/downstream/tacred_sample/test.json").read_text(encoding="utf-8"))
    rows = map(json.loads, Path("out/predictions_test.jsonl").read_text(encoding="utf-8").splitlines())
    assert [row["label"] for row in rows] == [record["relation"] for record in records]
    assert test["examples"] == len(records) >= 20 and test["unseen_labels"]


@pytest.mark.parametrize(
    ("name", "sizes", "type_count"),
    [("ncbi_disease/ner", [5424, 923, 940], 1), ("zh_medical_ner", [6919, 939, 755], 5)],
)
def test_medical_ner_sets_are_read_completely(name, sizes, type_count, real_data):
    task, splits, *_ = load_task("ner").load_data(DataOptions(str(real_data / "tasks" / name)))
    assert ([*map(len, splits.values())], len(task.labels)) == (sizes, 2 * type_count + 1)
