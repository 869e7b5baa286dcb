"""Variants of one label give one class."""

import csv

import pytest

from modeling_kehrl import InputError
from modeling_kehrl.tasks.classification import ClassificationTask, TextReader
from modeling_kehrl.tasks.example import Example
from modeling_kehrl.tasks.extractive_qa import AnswerReader
from modeling_kehrl.tasks.labels import MULTI_LABEL, SINGLE_LABEL, build_task, count_unseen_labels, infer_problem_type
from modeling_kehrl.tasks.multiple_choice import ChoiceReader
from modeling_kehrl.tasks.ner import NerReader, NerTask
from modeling_kehrl.tasks.options import DataOptions
from modeling_kehrl.tasks.relation import RelationReader, RelationTask, resolve_negative_label
from modeling_kehrl.tasks.splits import load_splits
from modeling_kehrl.utils.files import read_records


def load_classification(directory, train_labels, dev_labels=None):
    for split, labels in {"train": train_labels, "dev": dev_labels or train_labels}.items():
        with (directory / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *(("Java", label) for label in labels)])
    splits = load_splits(DataOptions(str(directory)), TextReader())
    return build_task(ClassificationTask, splits, infer_problem_type(splits["train"])), splits


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ('["a", "b"]', ["a", "b"]),
        ("['a', 'b']", ["a", "b"]),
        ("['a' 'b'\n 'c d']", ["a", "b", "c d"]),
        ("('a', 'b')", ["a", "b"]),
        ("('a',)", ["a"]),
        ("{'b', 'a'}", ["a", "b"]),
        ("""["it's", 'a, b']""", ["a, b", "it's"]),
        ("[np.str_('a'), np.int64(2)]", ["2", "a"]),
        ("[ 1 20]", ["1", "20"]),
        ("[1. 2.]", ["1", "2"]),
        ("['a', None]", ["a"]),
        ("set()", []),
        ("()", []),
    ],
)
def test_a_cell_with_a_python_or_numpy_collection_is_several_labels(cell, expected, tmp_path):
    task, splits = load_classification(tmp_path, [cell, "z"])
    assert (task.problem_type, splits["train"][0].label, task.labels) == (MULTI_LABEL, expected, [*expected, "z"])


def test_brackets_that_hold_no_collection_are_part_of_a_class_name(tmp_path):
    labels = ["(0, 10]", "(1)", "(none)", "[1-5]", "[deleted]", "{other}"]
    task, _ = load_classification(tmp_path, labels)
    assert (task.problem_type, task.labels) == (SINGLE_LABEL, labels)


@pytest.mark.parametrize(
    "cell",
    ["['a', 'b'", "['a' 'b' ... 'y' 'z']", "['a', print(1)]", "[['a'], ['b']]", "[" * 100_000 + "]" * 100_000],
    ids=["unclosed", "truncated", "call", "nested", "deep"],
)
def test_a_malformed_list_of_labels_is_an_error_with_its_line(cell, tmp_path):
    with pytest.raises(InputError, match=r"train.csv, line 3: .* flat list"):
        load_classification(tmp_path, ["a", cell])


def test_a_zero_fraction_is_ignored_and_leading_zeros_are_not(tmp_path):
    task, splits = load_classification(tmp_path, ["1.0", "1", "0.0", "007", "7", "7.00"], ["0", "7.0"])
    assert task.labels == ["0", "007", "1", "7"]
    assert [example.label for example in splits["dev"]] == ["0", "7"]


def test_labels_that_differ_in_case_take_the_train_sets_most_frequent_variant(tmp_path):
    task, splits = load_classification(tmp_path, ["good", "Good", "Good", "bad"], ["BAD", "BAD", "GOOD", "New", "new"])
    assert task.labels == ["Good", "bad"]
    assert [example.label for example in splits["dev"]] == ["bad", "bad", "Good", "New", "New"]
    assert count_unseen_labels(task, splits["dev"]) == {"New": 2}
    task, splits = load_classification(tmp_path, ["['a', 'A', 'b']", "['a']"])
    assert (task.labels, splits["train"][0].label) == (["a", "b"], ["a", "b"])


def test_tags_that_differ_in_case_are_one_type_and_one_span(tmp_path):
    (tmp_path / "train.txt").write_text("Tim B-PER\nCook I-per\n\nAda B-per\nQuill I-PER\n\nBo B-PER\nLi I-PER\n")
    (tmp_path / "dev.txt").write_text("Tim B-Per\nCook I-per\n")
    splits = load_splits(DataOptions(str(tmp_path)), NerReader())
    assert build_task(NerTask, splits).labels == ["B-PER", "I-PER", "O"]
    assert [example.label for example in splits["train"] + splits["dev"]] == [["B-PER", "I-PER"]] * 4


@pytest.mark.parametrize(("labels", "negative"), [(["other", "other", "Other"], None), (["0.0"] * 3, "0.0")])
def test_the_negative_class_is_detected_in_any_variant(labels, negative):
    records = ({"text": "a b", "head": [0, 1], "tail": [2, 3], "label": label} for label in [*labels, "x"])
    splits = {"train": [next(RelationReader().parse_record("row 1", record)) for record in records]}
    task = build_task(RelationTask, splits, SINGLE_LABEL)
    task.negative_label = resolve_negative_label(splits, negative)
    references = [example.label for example in splits["train"]]
    assert task.build_scorer()(predictions=references[:1] * 4, references=references)["f1"] == 0


def test_other_fields_accept_the_cells_that_pandas_writes():
    (tagged,) = NerReader().parse_record("row 1", {"tokens": "['Tim' 'Cook']", "ner_tags": "['B-PER', 'I-PER']"})
    assert (tagged.text, tagged.label) == ("Tim Cook", ["B-PER", "I-PER"])
    (relation,) = RelationReader().parse_record(
        "row 1", {"text": "a b", "head": "(0, 1)", "tail": "{'start': 2, 'end': 3}"}
    )
    assert relation.spans == [(0, 1), (2, 3)]
    columns = {"head_start": "0.0", "head_end": "1.0", "tail_start": "2.0", "tail_end": "3.0"}
    assert next(RelationReader().parse_record("row 1", {"text": "a b", **columns})).spans == relation.spans
    (answer,) = AnswerReader().parse_record("row 1", {"context": "a b", "question": "?", "answers": "['b']"})
    assert (answer.label, answer.spans) == (["b"], [(2, 3)])
    (choice,) = ChoiceReader().parse_record(
        "row 1", {"context": "a", "question": "?", "choice": "['x' 'y']", "label": 1.0}
    )
    assert (choice.choices, repr(choice.label)) == (["x", "y"], "1")


@pytest.mark.parametrize(
    "second_file", ["text,label\nb,no\n", '\ufeff"Text", Label \nb,no\n', "LABEL,TEXT\r\nno,b\r\n"]
)
def test_the_header_of_a_second_joined_file_is_no_example(second_file, tmp_path):
    (tmp_path / "joined.csv").write_text("text,label\na,yes\n" + second_file, encoding="utf-8")
    records = [record for _, record in read_records(tmp_path / "joined.csv", "text")]
    assert records == [{"text": "a", "label": "yes"}, {"text": "b", "label": "no"}]


def test_the_second_header_may_title_the_index_of_pandas_differently(tmp_path):
    (tmp_path / "joined.csv").write_text(",text,label\n0,a,yes\nUnnamed: 0,text,label\n0,b,no\n")
    assert [record["label"] for _, record in read_records(tmp_path / "joined.csv", "text")] == ["yes", "no"]


@pytest.mark.parametrize("fields", [{"text": "a \ud83d"}, {"text": "a", "label": ["\ud83d"]}])
def test_a_lone_surrogate_in_an_example_is_refused_with_its_location(fields):
    with pytest.raises(InputError, match=r"row 3: .* lone surrogate"):
        Example("row 3", **fields)
