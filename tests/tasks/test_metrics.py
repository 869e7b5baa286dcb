"""The metrics on small inputs with known values."""

import random

import pytest
import seqeval.metrics

from modeling_kehrl.evaluation import metrics


def test_span_f1_needs_the_type_and_both_ends():
    expected = [["B-PER", "I-PER", "O", "B-LOC"], ["I-ORG", "B-ORG"]]
    predicted = [["B-PER", "O", "O", "I-LOC"], ["B-ORG", "B-PER"]]
    assert metrics.SpanF1().compute(predictions=predicted, references=expected) == {
        "f1": 50,
        "precision": 50,
        "recall": 50,
    }


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_span_f1_agrees_with_seqeval(prefixes):
    generator, tags = (
        random.Random(0),
        ["O", "O", *(f"{prefix}-{entity_type}" for prefix in prefixes for entity_type in ("A", "B-C"))],
    )
    expected = [generator.choices(tags, k=generator.randint(1, 9)) for _ in range(300)]
    predicted = [[tag if generator.random() < 0.7 else generator.choice(tags) for tag in row] for row in expected]
    actual = metrics.SpanF1().compute(predictions=predicted, references=expected)["f1"]
    assert actual == pytest.approx(100 * seqeval.metrics.f1_score(expected, predicted))


def test_tacreds_negative_class_is_excluded_from_f1():
    expected, predicted = ["NA", "NA", "NA", "a", "a", "b"], ["NA", "NA", "a", "a", "NA", "NA"]
    scores = metrics.RelationF1().compute(predictions=predicted, references=expected, negative="NA")
    assert scores == pytest.approx({"f1": 40, "precision": 50, "recall": 100 / 3})


def test_semeval_averages_over_relations_and_counts_direction():
    expected = ["A(e1,e2)", "A(e2,e1)", "B(e1,e2)", "Other", "Other"]
    predicted = ["A(e1,e2)", "A(e1,e2)", "B(e1,e2)", "B(e2,e1)", "Other"]
    scores = metrics.RelationF1().compute(
        predictions=predicted, references=expected, negative="Other", average="semeval"
    )
    assert scores["f1"] == pytest.approx((50 + 200 / 3) / 2)


def test_open_entity_pools_all_labels():
    scores = metrics.MultiLabelF1().compute(predictions=[[], ["a"], ["b", "c"]], references=[["a"], ["a", "b"], ["b"]])
    assert scores["f1"] == pytest.approx(100 * 4 / 7)


def test_cmrc_takes_the_longest_run_and_the_best_reference():
    predicted, expected = ["《北京》。", "北海京城 iPhone", ""], [["上海", "北京"], ["北京城iphone"], ["一"]]
    scores = metrics.Cmrc().compute(predictions=predicted, references=expected)
    assert scores == pytest.approx({"f1": (100 + 100 * 6 / 9) / 3, "exact_match": 100 / 3})


def test_accuracy_keeps_labels_as_text_and_regression_is_in_the_labels_units():
    assert metrics.Accuracy().compute(predictions=["7", "007"], references=["7", "7"]) == {"accuracy": 50}
    assert metrics.Accuracy().compute(predictions=[0, 1], references=[0, 1]) == {"accuracy": 100}
    scores = metrics.Regression().compute(predictions=[2.0, 4.0], references=[1.0, 2.0])
    assert scores == pytest.approx({"mse": 2.5, "pearson": 100})
