import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from transformers import AutoModelForMaskedLM, GPT2Config

from modeling_kehrl import KehrlForMaskedLM, KehrlProcessor, sample
from modeling_kehrl.cli import main
from modeling_kehrl.training import time_limit

SAMPLE_OPTIONS = ["--corpus", str(sample.CORPUS), "--graph", str(sample.GRAPH)]


@pytest.fixture
def run_pretraining(plain_checkpoint, tmp_path):
    def run_pretraining(*options):
        output_options = ["--output_dir", str(tmp_path / "out")]
        return main(["pretrain", "--model", plain_checkpoint, "--max_steps", "2", *output_options, *map(str, options)])

    return run_pretraining


def read_record(tmp_path):
    return json.loads((tmp_path / "out/_run/run.json").read_text())


def test_a_graph_of_names_and_raw_text_reach_a_checkpoint_that_loads(run_pretraining, tmp_path, capsys):
    names = [f"Zorb{number} Works" for number in range(500)]
    (tmp_path / "g.csv").write_text(
        "".join(f"{name},supplies,{names[number - 1]}\n" for number, name in enumerate(names))
    )
    (tmp_path / "c.txt").write_text("".join(f"We went to {name} today.\n" for name in names))
    assert (
        run_pretraining("--corpus", tmp_path / "c.txt", "--graph", tmp_path / "g.csv", "--seed", 7, "--max_mentions", 3)
        == 0
    )
    printed = capsys.readouterr().out
    assert "Link coverage: 100.0%" in printed
    assert "25 more texts are kept back" in printed

    model, processor = (
        AutoModelForMaskedLM.from_pretrained(tmp_path / "out"),
        KehrlProcessor.from_pretrained(tmp_path / "out"),
    )
    assert model(**processor("Zorb7 Works supplies <mask>.", return_tensors="pt")).triple_probs.shape == (1, 2)
    saved = read_record(tmp_path)
    assert (saved["training_arguments"]["seed"], saved["config"]["max_mentions"], saved["steps"]) == (7, 3, 2)
    assert saved["after"]["held_out_loss"] != saved["before"]["held_out_loss"]
    assert {"torch", "transformers", "modeling_kehrl"} <= saved["versions"].keys()
    assert not list((tmp_path / "out").glob("*.bin"))


@pytest.mark.parametrize("recipe", ["default", "kehrl", "mlm"])
def test_the_sample_ends_with_a_table_and_an_explained_prediction(recipe, run_pretraining, tmp_path, capsys):
    assert run_pretraining("--recipe", recipe) == 0
    printed = capsys.readouterr().out
    assert "Control probes" in printed
    assert "Tim Cook was born in" in printed
    assert ("open-book" in printed) == (recipe != "mlm")
    assert KehrlForMaskedLM.from_pretrained(tmp_path / "out").config.recipe == recipe


def test_a_run_that_forgets_is_interpolated_before_it_is_saved(run_pretraining, plain_checkpoint, tmp_path, capsys):
    def train_embeddings(*options):
        assert run_pretraining("--learning_rate", 0.3, "--bf16", "false", "--overwrite_output_dir", *options) == 0
        return KehrlForMaskedLM.from_pretrained(tmp_path / "out").get_input_embeddings().weight.clone()

    initial = KehrlForMaskedLM.from_pretrained(plain_checkpoint).get_input_embeddings().weight
    trained, unlimited = train_embeddings("--max_forgetting", "inf"), read_record(tmp_path)
    assert unlimited["share_kept"] == 1
    assert "undoing" not in capsys.readouterr().out
    interpolated, limited = train_embeddings(), read_record(tmp_path)
    assert 0.5 <= limited["share_kept"] < 1
    assert limited["after"]["held_out_loss"] < unlimited["after"]["held_out_loss"]
    assert "undoing" in capsys.readouterr().out
    torch.testing.assert_close(interpolated, initial.lerp(trained, limited["share_kept"]), atol=1e-3, rtol=0)


def test_max_minutes_alone_ends_the_run(plain_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(time_limit, "monotonic", itertools.count(step=7).__next__)  # read once for each step
    options = ["--model", plain_checkpoint, "--max_minutes", "0.5", "--output_dir", str(tmp_path / "out")]
    assert main(["pretrain", *SAMPLE_OPTIONS, *options]) == 0
    assert read_record(tmp_path)["steps"] == 4


def test_an_earlier_run_is_replaced_or_resumed_only_on_request(run_pretraining, tmp_path, capsys):
    out = tmp_path / "out"
    assert run_pretraining(*SAMPLE_OPTIONS) == 0
    (out / "notes.txt").write_text("mine")
    weights = (out / "model.safetensors").read_bytes()
    assert run_pretraining(*SAMPLE_OPTIONS, "--seed", 1) == 2
    assert "holds an earlier run" in capsys.readouterr().err
    assert (out / "model.safetensors").read_bytes() == weights
    assert run_pretraining(*SAMPLE_OPTIONS, "--max_steps", 3, "--resume_from_checkpoint", out / "checkpoint-2") == 0
    assert read_record(tmp_path)["steps"] == 3
    assert run_pretraining(*SAMPLE_OPTIONS, "--max_steps", 1, "--overwrite_output_dir") == 0
    assert [path.name for path in out.glob("checkpoint-*")] == ["checkpoint-1"]
    assert (out / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corpus", "data/missing.txt"], "data/missing.txt: no such corpus file"),
        (["--graph", "missing.tsv"], "missing.tsv"),
        (["--corpus", "empty.txt"], "empty.txt: the corpus is empty"),
        (["--graph", "short.tsv"], "short.tsv, line 2"),
        (["--corpus", "offsets.jsonl"], "offsets.jsonl, line 1: entity 'x'"),
        (["--graph", "unrelated.tsv"], "the graph links nothing in the corpus"),
        (["--model", "gpt2_model"], "gpt2_model: this gpt2 model is not a masked language model"),
        (["--model", "./nowhere"], "nowhere"),
        (["--model", "untokenized"], "tokenizer"),
        (["--token_mask_rate", "2"], "token_mask_rate must be"),
        (["--max_minutes", "0"], "--max_minutes"),
        (["--label_smoothing_factor", "0.1"], "policies' loss"),
        (["--output_dir", "empty.txt/out"], "it or a parent is a file"),
        (["--resume_from_checkpoint", "out/checkpoint-9"], "not a checkpoint"),
    ],
)
def test_bad_input_gets_one_line_before_anything_is_written(
    options, message, run_pretraining, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("empty.txt").write_text("\n")
    Path("short.tsv").write_text("a\tb\tc\na\tb\n")
    Path("unrelated.tsv").write_text("Zorb\tlikes\tQuux\n")
    Path("offsets.jsonl").write_text('{"text": "ab", "entities": [{"id": "x", "start": 0, "end": 9}]}')
    GPT2Config().save_pretrained("gpt2_model")
    AutoModelForMaskedLM.from_config(tiny.build_backbone_config("bert")).save_pretrained("untokenized")
    assert run_pretraining(*SAMPLE_OPTIONS, *options) == 2
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("kehrl pretrain: error: ")
    assert message in last_line
    assert not Path("out").exists()


def test_a_corpus_needs_a_graph_unless_the_recipe_is_plain_mlm(run_pretraining, capsys):
    assert run_pretraining("--corpus", sample.CORPUS) == 2
    assert "needs a graph" in capsys.readouterr().err
    assert run_pretraining("--corpus", sample.CORPUS, "--recipe", "mlm") == 0


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "modeling_kehrl.cli", "--help"], capture_output=True, text=True
    )
    assert "pretrain" in result.stdout
    assert not {"torch", "transformers", "numpy"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_the_example_script_trains_a_checkpoint(plain_checkpoint, tmp_path):
    script = Path(__file__).parents[2] / "examples/run_pretraining.py"
    options = ["--model", plain_checkpoint, "--max_steps", "4", "--output_dir", tmp_path]
    subprocess.run([sys.executable, script, *SAMPLE_OPTIONS, *options], check=True)
    assert not KehrlForMaskedLM.from_pretrained(plain_checkpoint).selector.triple_policy.scorer.output.weight.any()
    assert KehrlForMaskedLM.from_pretrained(tmp_path).selector.triple_policy.scorer.output.weight.any()
    assert not (tmp_path / "training_args.bin").exists()


def test_resuming_never_replaces_what_it_cannot_continue(run_pretraining, tmp_path, capsys):
    out = tmp_path / "out"
    (out / "checkpoint-5").mkdir(parents=True)
    for name, message in {
        "README.md": "not written by a run",
        "checkpoint-5/trainer_state.json": "is complete",
    }.items():
        (file := out / name).write_text("{}")
        assert run_pretraining("--resume_from_checkpoint", "last") == 2
        assert message in capsys.readouterr().err
        file.unlink()
