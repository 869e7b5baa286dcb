"""A fine-tuning run shows its classes before the first step."""

import json
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("script", "records", "expected"),
    [
        ("classification", [{"text": "Java", "label": label} for label in "abb"], {"b": 2, "a": 1}),
        ("classification", [{"text": "Java", "labels": list(labels)} for labels in ("ab", "b")], {"b": 2, "a": 1}),
        ("ner", [{"tokens": ["a", "b", "c"], "tags": ["O", "B-X", "O"]}], {"O": 2, "B-X": 1, "I-X": 0}),
    ],
)
def test_classes_are_printed_and_recorded_with_their_counts(script, records, expected, run_finetuning, capsys):
    Path("rows.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert run_finetuning("--train_file rows.jsonl --dev_file rows.jsonl", script) == 0
    before_training = capsys.readouterr().out.partition("train_runtime")[0]
    assert ", ".join(f"{name!r} {count}" for name, count in expected.items()) in before_training
    assert json.loads(Path("out/settings.json").read_text())["class_counts"] == expected
