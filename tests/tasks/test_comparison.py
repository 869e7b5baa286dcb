"""The statistics of `--compare`, on predictions with known scores."""

import math

import pytest

from modeling_kehrl import InputError
from modeling_kehrl.tasks.comparison import build_comparison_rows, compare_predictions, describe_changes
from modeling_kehrl.tasks.entity_typing import EntityTypingTask
from modeling_kehrl.tasks.example import Example
from modeling_kehrl.tasks.labels import SINGLE_LABEL
from modeling_kehrl.tasks.options import FinetuningOptions


def build_predictions(wrong_indices):
    return {"dev": [{"prediction": "b" if index in wrong_indices else "a"} for index in range(21)]}


def test_the_report_has_the_difference_its_interval_unseen_entities_and_changed_examples():
    dev = [Example("row", "New" if index < 4 else "Old", "a", spans=[(0, 3)], id=index) for index in range(20)]
    splits = {"train": [Example("row", "old", "a", spans=[(0, 3)])], "dev": [*dev, Example("row", "x", spans=[(0, 1)])]}
    model, baseline = [build_predictions({19})] * 2, [build_predictions({0, 1, 2})] * 2
    report = compare_predictions(EntityTypingTask("ab", SINGLE_LABEL), splits, None, model, baseline)
    result = report["dev"]
    assert (result["model"]["mean"], result["baseline"]["mean"], result["difference"]) == pytest.approx((95, 85, 10))
    margin = 2.093 * 100 * math.sqrt((4 - 20 * 0.1**2) / 19 / 20)  # for accuracy, the paired t interval
    assert result["interval"] == pytest.approx([10 - margin, 10 + margin])
    assert (result["unseen_entities"]["examples"], result["unseen_entities"]["difference"]) == (4, 75)
    assert [[row["id"] for row in result[name]] for name in ("fixed", "broken")] == [[0, 1, 2], [19]]
    assert next(build_comparison_rows(report))[1:4] == ("accuracy 95.00 ± 0.00", "85.00 ± 0.00", "+10.00")
    assert next(describe_changes(report)).startswith("dev: 3 examples fixed")


def test_compare_needs_two_different_runs_and_uses_three_seeds_by_default():
    assert FinetuningOptions("data", graph="graph", compare=True).list_seeds(42) == [42, 43, 44]
    with pytest.raises(InputError, match="--compare needs"):
        FinetuningOptions("data", compare=True)
