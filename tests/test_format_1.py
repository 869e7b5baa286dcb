"""Everything that release 0.1.0 stored still opens, and gives the outputs that it gave then."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from fixtures.format_1 import make_fixtures as fixtures
from safetensors.torch import load_file, save_file

from modeling_kehrl import GraphAnswerer
from modeling_kehrl.cli import main

FIXTURE_DIRECTORY = Path(fixtures.__file__).parent
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format_1")
    with tarfile.open(FIXTURE_DIRECTORY / "stored.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(autouse=True)
def enter_stored_directory(stored_directory, monkeypatch):
    monkeypatch.chdir(stored_directory)


def assert_matches(actual, expected):
    """Compares nested JSON values. A later release may add keys to an object."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_matches(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected, abs=1e-4) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("directory", EXPECTED["models"])
def test_checkpoint_gives_its_stored_outputs(directory):
    stored = EXPECTED["models"][directory]
    assert_matches(fixtures.compute_model_outputs(directory, stored["inputs"]), stored["outputs"])


def test_run_directory_supplies_its_processor_and_graph():
    assert_matches(fixtures.compute_explanation("default"), EXPECTED["explanation"])


@pytest.mark.parametrize("head", EXPECTED["predictions"])
def test_head_gives_its_stored_prediction(head):
    assert_matches(fixtures.compute_prediction(head), EXPECTED["predictions"][head])


@pytest.mark.parametrize("directory", EXPECTED["graphs"])
def test_graph_keeps_its_fingerprint_triples_names_and_links(directory):
    assert_matches(fixtures.compute_graph_outputs(directory), EXPECTED["graphs"][directory])


def test_graph_source_compiles_to_its_stored_fingerprint():
    assert_matches(fixtures.compute_graph_outputs("source"), EXPECTED["graphs"]["graph"])


def test_processor_keeps_its_entity_counts():
    assert_matches(fixtures.compute_processor_outputs(), EXPECTED["processor"])


def test_prepared_rows_collate():
    assert_matches(fixtures.compute_row_outputs(), EXPECTED["rows"])


def test_trainer_checkpoint_resumes_to_the_stored_weights(tmp_path):
    shutil.copytree("default/checkpoint-1", tmp_path / "checkpoint-1")
    options = ["--model", "plain-roberta", "--recipe", "default", "--output_dir", str(tmp_path), "--save_steps", "1"]
    assert main(["pretrain", *options, *fixtures.PRETRAINING_OPTIONS, "--resume_from_checkpoint", "last"]) == 0
    actual, expected = (load_file(Path(run, "checkpoint-2/model.safetensors")) for run in (tmp_path, "default"))
    name = "backbone.roberta.encoder.layer.0.output.dense.weight"
    torch.testing.assert_close(actual[name], expected[name], atol=1e-4, rtol=0)


def test_checkpoint_without_question_weights_answers_and_is_saved_as_format_2(tmp_path):
    answerer = GraphAnswerer.from_pretrained("default")
    graph = answerer.processor.graph
    head, relation, _ = graph.triples[0].tolist()
    question = f"What is the {graph.relation_name(relation)} of {graph.entity_name(head)}?"
    result = answerer(question)
    assert result.answers[0].triples[0][:2] == [graph.entity_name(head), graph.relation_name(relation)]
    assert GraphAnswerer.from_pretrained("default")(question) == result  # the random layers do not affect it
    answerer.model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 2
    weights = load_file(tmp_path / "model.safetensors")
    del weights["selector.subject_scorer.output.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="lacks the weight"):
        type(answerer.model).from_pretrained(tmp_path)
