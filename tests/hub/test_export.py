import sys
from pathlib import Path

import onnxruntime
import pytest
import tiny
import torch
import transformers
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import modeling_kehrl as kehrl
from modeling_kehrl.cli import main

TEXTS = ["Tim Cook runs Apple, and has seen Java from <mask>.", "Tim Cook is <mask>."]


def save_model(directory, task, model_type="roberta", **settings):
    torch.manual_seed(0)
    model = getattr(kehrl, f"Kehrl{task}")(
        kehrl.KehrlConfig(text_config=tiny.build_backbone_config(model_type), **settings)
    ).eval()
    model.save_pretrained(directory)
    tiny.get_tokenizer().save_pretrained(directory)
    return model


@pytest.mark.parametrize(
    ("task", "model_type", "onnx"),
    [
        ("ForMaskedLM", "roberta", True),
        ("ForSequenceClassification", "bert", True),
        ("ForPreTraining", "bert", False),
        ("ForTokenClassification", "modernbert", False),
    ],
)
def test_an_export_is_a_plain_model_with_the_closed_book_logits(task, model_type, onnx, tmp_path):
    model, batch = (
        save_model(tmp_path, task, model_type),
        tiny.get_tokenizer()(TEXTS, padding=True, return_tensors="pt"),
    )
    assert main(["export", str(tmp_path), "--output_dir", str(tmp_path / "plain"), *["--onnx"] * onnx]) == 0
    plain = getattr(transformers, f"AutoModel{task}").from_pretrained(tmp_path / "plain")
    assert (
        type(plain).__module__.startswith("transformers.")
        and "kehrl" not in (tmp_path / "plain/config.json").read_text()
    )
    token_mask = ... if "Sequence" in task else batch["attention_mask"] == 1
    expected = model(**batch).logits[token_mask]
    assert_close(plain(**batch)[0][token_mask], expected, atol=1e-4, rtol=0)
    for file in (tmp_path / "plain").iterdir():
        for path in (tmp_path, sys.prefix, Path(kehrl.__file__).parent):
            assert str(path).encode() not in file.read_bytes(), file.name
    if onnx:
        session = onnxruntime.InferenceSession(tmp_path / "plain/model.onnx")
        (logits,) = session.run(None, {name: value.numpy() for name, value in batch.items()})
        assert_close(torch.from_numpy(logits)[token_mask], expected, atol=1e-3, rtol=0)


def test_a_head_that_needs_its_graph_is_refused_by_export_and_pipeline(tmp_path, sample_graph, capsys):
    save_model(tmp_path, "ForSequenceClassification", needs_graph=True, graph=sample_graph.record)
    command = ["export", str(tmp_path), "--output_dir", str(tmp_path / "plain")]
    assert main(command) == 2
    assert sample_graph.fingerprint[:12] in capsys.readouterr().err
    assert main([*command, "--closed_book"]) == 0
    assert main([*command, "--closed_book"]) == 2  # the output directory is no longer empty
    with pytest.raises(ValueError, match="trained with graph"):
        transformers.pipeline("text-classification", str(tmp_path))("Tim Cook")


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("ForMaskedLM", "fill-mask"),
        ("ForTokenClassification", "token-classification"),
        ("ForSequenceClassification", "text-classification"),
        ("ForMaskedLM", "feature-extraction"),
    ],
)
def test_built_in_pipelines_match_on_a_checkpoint_and_its_export(task, name, tmp_path):
    save_model(tmp_path, task)
    kehrl.export(str(tmp_path), tmp_path / "plain")
    kehrl_outputs, plain = (
        transformers.pipeline(name, str(f))(TEXTS, batch_size=2) for f in (tmp_path, tmp_path / "plain")
    )
    actual, expected = tree_leaves(kehrl_outputs), tree_leaves(plain)
    assert expected and actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_export_leaves_no_file_and_can_be_repeated(exists, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    save_model(tmp_path / "model", "ForMaskedLM")
    if exists:
        (tmp_path / "plain").mkdir()
    files_before = set(tmp_path.rglob("*"))
    monkeypatch.setattr("modeling_kehrl.hub.export._write_onnx", raise_disk_full)
    with pytest.raises(kehrl.InputError, match="No space left"):
        kehrl.export(str(tmp_path / "model"), tmp_path / "plain", onnx=True)
    assert set(tmp_path.rglob("*")) == files_before
    kehrl.export(str(tmp_path / "model"), tmp_path / "plain")
    assert (tmp_path / "plain/model.safetensors").is_file() and not list(tmp_path.rglob(".export-*"))
