"""A run is resumed only with the inputs of its checkpoint, and reports only the steps that it made."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
from fixtures.format_1 import make_fixtures as fixtures
from transformers import AutoModelForMaskedLM

from modeling_kehrl import KehrlForMaskedLM
from modeling_kehrl.cli import main
from modeling_kehrl.model.remote import build_code_files
from modeling_kehrl.training import run
from modeling_kehrl.training.ownership import find_legacy_files

RESUME = "--resume_from_checkpoint last"


def test_pretraining_names_the_changed_input_and_changes_nothing(run_pretraining, read_tree, capsys):
    assert run_pretraining() == 0
    expected = read_tree()
    Path("other.txt").write_text("Tim Cook left Apple.\nApple is in Java.\n" * 4)
    Path("other.tsv").write_text("Tim Cook\temployer\tJava\nApple\tlocation\tJava\n")
    shutil.copytree("model", "other_model")
    model = AutoModelForMaskedLM.from_pretrained("model")
    torch.nn.init.zeros_(model.get_input_embeddings().weight[9])
    model.save_pretrained("other_model")
    changes = {
        "--corpus other.txt": "--corpus.",
        "--graph other.tsv": "--graph.",
        "--eval_corpus other.txt": "--eval_corpus.",
        "--model other_model": "--model.",
        "--recipe mlm": "recipe (was default)",
        "--max_mentions 2": "max_mentions (was 5).",
        "--learning_rate 0.5": "--learning_rate (was 0.0001).",
    }
    for options, name in changes.items():
        assert run_pretraining(f"{RESUME} --max_steps 3 {options}") == 2
        assert name in capsys.readouterr().err.splitlines()[-1].partition("changed:")[2]
        assert read_tree() == expected

    shutil.copy("corpus.txt", "moved.txt")
    assert run_pretraining(f"{RESUME} --corpus moved.txt") == 0
    assert "already finished at step 2" in capsys.readouterr().out
    assert read_tree() == expected
    assert run_pretraining(f"{RESUME} --max_steps 3 --model out") == 0
    assert "Resumed at step 2, and trained for 1 more" in capsys.readouterr().out


@pytest.mark.parametrize("save_options", ["", "--save_strategy steps"])
def test_finetuning_names_the_changed_input_and_changes_nothing(save_options, run_finetuning, read_tree, capsys):
    assert run_finetuning(f"{save_options} {RESUME}") == 0
    expected = read_tree()
    assert run_finetuning(f"{save_options} {RESUME}") == 0
    assert "already finished at step 2" in capsys.readouterr().out
    Path("labels.csv").write_text("text,label\nJava,a\nBali,a\nApple,b\n")
    for options, name in {"--train_file labels.csv": "the labels", "--dev_file labels.csv": "the dev set"}.items():
        assert run_finetuning(f"{save_options} {RESUME} {options}") == 2
        assert name in capsys.readouterr().err.splitlines()[-1]
    assert read_tree() == expected


def test_a_run_interrupted_after_its_last_checkpoint_is_published_without_a_further_step(
    run_pretraining, read_tree, monkeypatch, capsys
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    options = f"{RESUME} --per_device_train_batch_size 3 --lr_scheduler_type constant"  # ends within an epoch
    with monkeypatch.context() as patch:
        patch.setattr(run, "write_record", raise_interrupt)
        assert run_pretraining(options) == 130
    assert not Path("out/config.json").exists()
    assert Path("out/_run/graph/graph.kehrl").exists()  # the checkpoint's processor reads it
    assert run_pretraining(options) == 0
    assert "trained for 0 more steps" in capsys.readouterr().out
    files = read_tree()
    assert files["model.safetensors"] == files["checkpoint-2/model.safetensors"]
    assert json.loads(files["_run/run.json"])["steps"] == 2
    Path("out/model.safetensors").unlink()
    assert run_pretraining(options) == 0
    assert Path("out/model.safetensors").read_bytes() == files["model.safetensors"]


@pytest.fixture
def released_runs(tmp_path, monkeypatch):
    with tarfile.open(Path(fixtures.__file__).with_name("stored.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_a_released_run_is_checked_by_its_config_and_resumes(released_runs, read_tree, capsys):
    def resume_run(*options):
        command = ["pretrain", "--model", "plain-roberta", "--output_dir", "default", *RESUME.split()]
        return main([*command, *fixtures.PRETRAINING_OPTIONS, *options])

    expected = read_tree("default")
    assert resume_run("--graph", "edited_graph") == 2
    assert "changed: --graph." in capsys.readouterr().err
    assert resume_run() == 0
    assert "already finished at step 2" in capsys.readouterr().out
    assert read_tree("default") == expected
    assert resume_run("--max_steps", "3") == 0
    assert "Resumed at step 2, and trained for 1 more" in capsys.readouterr().out
    assert not [name for name in read_tree("default") if "backup" in name]


def test_the_files_of_a_released_run_are_recognized_and_a_users_are_not(released_runs):
    for directory in map(Path, (*fixtures.RECIPES, *fixtures.HEAD_INPUTS)):
        expected = {path for pattern in ("*", "_run/*") for path in directory.glob(pattern) if path.is_file()}
        assert set(find_legacy_files(directory)) == expected
        card = directory / "README.md"
        card.write_text(card.read_text("utf-8").replace("## Limits", "My own results.\n\n## Limits"), "utf-8")
        names = ("settings.json", "scores.json", "predictions_dev.jsonl", "predictions_mine.jsonl", "kehrl_mine.py")
        for name in names:
            (directory / name).write_text('{"mine": 1}\n')
        assert set(find_legacy_files(directory)) == expected - {card, *(directory / name for name in names)}


def read_code_files(directory):
    return {file.name: file.read_text("utf-8") for file in Path(directory).glob("kehrl_*.py")}


@pytest.mark.parametrize(
    "option", ["--overwrite_output_dir", RESUME, "--resume_from_checkpoint default/checkpoint-1 --overwrite_output_dir"]
)
def test_replacing_or_resuming_a_released_run_leaves_no_stale_code_file(option, released_runs):
    released_code = read_code_files("default")
    assert released_code.keys() - build_code_files().keys()
    Path("default/kehrl_custom.py").write_text("# user code")
    command = ["pretrain", "--model", "plain-roberta", "--output_dir", "default", *fixtures.PRETRAINING_OPTIONS]
    assert main([*command, *option.split(), "--max_steps", "3", "--save_steps", "1", "--save_total_limit", "9"]) == 0
    assert read_code_files("default") == build_code_files() | {"kehrl_custom.py": "# user code"}
    assert not list(Path("default").rglob("*.backup-*"))
    first_step = 0 if option == "--overwrite_output_dir" else 2 if option == RESUME else 1
    for step in (1, 2, 3):  # a checkpoint that is kept still has the code that its config refers to
        expected = released_code if step <= first_step else build_code_files()
        assert read_code_files(f"default/checkpoint-{step}") == expected


def test_a_model_saved_without_a_manifest_is_overwritten_unless_its_code_was_edited(run_pretraining, capsys):
    KehrlForMaskedLM.from_pretrained("model").save_pretrained("out")
    Path("out/kehrl_encoder.py").write_text("# user code")
    assert run_pretraining("--overwrite_output_dir") == 2
    assert "kehrl_encoder.py was not written by a run" in capsys.readouterr().err
    Path("out/kehrl_encoder.py").write_text(build_code_files()["kehrl_encoder.py"], "utf-8")
    assert run_pretraining("--overwrite_output_dir") == 0


def test_resuming_an_earlier_checkpoint_does_not_discard_later_ones_unasked(run_pretraining, read_tree, capsys):
    assert run_pretraining("--save_steps 1") == 0
    expected = read_tree()
    assert run_pretraining("--save_steps 1 --resume_from_checkpoint out/checkpoint-1") == 2
    assert "--overwrite_output_dir" in capsys.readouterr().err
    assert read_tree() == expected
