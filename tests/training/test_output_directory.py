"""No failure, interruption or second run loses an earlier run or a user's file."""

import errno
import itertools
import json
import resource
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors import SafetensorError
from transformers import Trainer

from modeling_kehrl import InputError, KehrlForMaskedLM, KehrlProcessor
from modeling_kehrl.training.output import OutputDirectory
from modeling_kehrl.utils.run_layout import JOURNAL_FILE, LOCK_FILE, MANIFEST_FILE, STAGING_DIRECTORY

OVERWRITE = "--overwrite_output_dir"


def exclude_pending(files):
    return {name: content for name, content in files.items() if not name.startswith("_run/pending-")}


def test_an_interrupted_overwrite_keeps_the_earlier_run_and_can_be_resumed(run_pretraining, read_tree, monkeypatch):
    def interrupt_at_step_3(trainer, *arguments):
        if trainer.state.global_step == 3:
            raise KeyboardInterrupt
        return training_step(trainer, *arguments)

    assert run_pretraining() == 0
    expected, training_step = read_tree(), Trainer.training_step
    options = f"{OVERWRITE} --model out/checkpoint-2 --max_steps 4 --save_steps 1 --seed 1"
    assert run_pretraining(f"{options} --output_dir uninterrupted") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "training_step", interrupt_at_step_3)
        assert run_pretraining(options) == 130
    assert exclude_pending(read_tree()) == expected
    assert run_pretraining(f"{options} --resume_from_checkpoint last") == 0
    files, uninterrupted_files = read_tree(), read_tree("uninterrupted")
    assert files.keys() == uninterrupted_files.keys()
    assert files["model.safetensors"] == uninterrupted_files["model.safetensors"]
    assert json.loads(files["_run/run.json"])["training_arguments"]["output_dir"] == "out"


def test_overwriting_keeps_a_users_files(run_pretraining, read_tree):
    names = ("settings.json", "scores.json", "predictions_dev.jsonl", "my_predict.json", "checkpoint-best/notes.txt")
    Path("out/checkpoint-best").mkdir(parents=True)
    for name in names:
        Path("out", name).write_text("user content")
    assert run_pretraining("--save_steps 1 --save_total_limit 1") == 0
    Path("out/checkpoint-2/notes.txt").write_text("user content")
    assert run_pretraining(f"{OVERWRITE} --max_steps 1") == 0
    files = read_tree()
    assert {name for name in files if files[name] == b"user content"} == {*names, "checkpoint-2/notes.txt"}
    assert [name for name in files if name.endswith("trainer_state.json")] == ["checkpoint-1/trainer_state.json"]
    assert "training_args.bin" not in files


def test_a_file_that_a_run_would_replace_is_named_before_training(run_finetuning, read_tree, capsys):
    assert run_finetuning() == 0
    for name in ("README.md", "settings.json", "predictions_dev.jsonl"):
        original = Path("out", name).read_bytes()
        Path("out", name).write_bytes(original + b"edited")
        expected = read_tree()
        assert run_finetuning(OVERWRITE) == 2
        assert f"{name} was not written by a run" in capsys.readouterr().err
        assert read_tree() == expected
        Path("out", name).write_bytes(original)


def test_several_seeds_and_their_submissions_replace_a_run_together(run_finetuning, read_tree, monkeypatch):
    def interrupt_second_seed(trainer, **options):
        if trainer.args.seed == 43:
            raise KeyboardInterrupt
        return train(trainer, **options)

    Path("data/test.csv").write_text("text\nJava\n")
    options, train = f"--task tnews --seeds 2 {OVERWRITE}", Trainer.train
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", interrupt_second_seed)
        assert run_finetuning(options, "clue") == 130
        expected = read_tree()
        assert "seed-42/tnews11_predict.json" in expected  # a new directory keeps each finished seed
        assert run_finetuning(f"{options} --max_steps 3", "clue") == 130
        assert read_tree() == expected
    assert run_finetuning(options, "clue") == 0
    assert json.loads(Path("out", MANIFEST_FILE).read_text())["files"].keys() == read_tree().keys() - {
        str(MANIFEST_FILE)
    }
    assert run_finetuning(OVERWRITE) == 0
    assert not [*Path("out").glob("seed-*"), *Path("out").rglob("*_predict.json")]


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (KehrlProcessor, "save_pretrained", Exception("No space left on device (os error 28)")),
        (KehrlForMaskedLM, "save_pretrained", SafetensorError("Error while serializing: I/O error")),
        (torch, "save", RuntimeError("[enforce fail at inline_container.cc:664] . unexpected pos 64 vs 0")),
        (Path, "write_text", OSError(errno.ENOSPC, "No space left on device")),
    ],
)
def test_a_failed_save_is_one_line_and_keeps_the_earlier_run(
    owner, name, error, run_pretraining, read_tree, monkeypatch, capsys
):
    def raise_error(*_, **__):
        raise error

    assert run_pretraining() == 0
    expected = read_tree()
    monkeypatch.setattr(owner, name, raise_error)
    for strategy in ("no", "steps"):
        assert run_pretraining(f"{OVERWRITE} --save_strategy {strategy}") == 2
        assert "error: could not save the run in out" in capsys.readouterr().err.splitlines()[-1]
        assert read_tree() == expected


@pytest.mark.parametrize(("owner", "name", "strategy"), [(Trainer, "save_model", "no"), (torch, "save", "steps")])
def test_the_errors_that_safetensors_and_torch_raise_are_one_line(
    owner, name, strategy, run_finetuning, read_tree, monkeypatch, capsys
):
    def save_with_file_size_limit(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # only weights and optimizer state are larger
        try:
            return save(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert run_finetuning() == 0
    expected, limits, save = read_tree(), resource.getrlimit(resource.RLIMIT_FSIZE), getattr(owner, name)
    monkeypatch.setattr(owner, name, save_with_file_size_limit)
    assert run_finetuning(f"{OVERWRITE} --save_strategy {strategy}") == 2
    assert "could not save the run" in capsys.readouterr().err.splitlines()[-1]
    assert read_tree() == expected


def test_a_second_run_is_refused_while_the_first_trains(run_pretraining, run_finetuning, monkeypatch, capsys):
    def train_beside_other_writers(trainer, **options):
        with pytest.raises(InputError, match="another run is writing to out"):
            OutputDirectory(Path("out")).acquire()
        Path("out/README.md").write_text("user content")
        return train(trainer, **options)

    train = Trainer.train
    monkeypatch.setattr(Trainer, "train", train_beside_other_writers)
    assert run_pretraining() == 0
    assert Path("out/README.md.backup-1").read_text() == "user content"
    with FileLock(Path("out", LOCK_FILE)):
        assert run_finetuning(OVERWRITE) == 2
        assert Path("out", LOCK_FILE).exists()
    assert "another run is writing to out" in capsys.readouterr().err


class Killed(BaseException):
    pass


def publish_files(directory, files):
    output = OutputDirectory(directory)
    output.acquire()
    try:
        pending = output.get_next_pending_directory()
        for name, content in files.items():
            file = (pending if name.startswith("checkpoint-") else directory / STAGING_DIRECTORY) / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        output.publish({}, pending, [])
    finally:
        output.release()


@pytest.mark.parametrize("signal", [Killed, KeyboardInterrupt])
def test_an_interruption_at_any_rename_or_deletion_leaves_one_complete_run(signal, tmp_path, read_tree, monkeypatch):
    def interrupt_before(function):
        def call_function(*arguments):
            if next(call_indices) == failing_index:
                raise signal
            return function(*arguments)

        return call_function

    def read_run():
        return {name: content for name, content in read_tree(directory).items() if not name.startswith("_run/")}

    shared = ("config.json", "model.safetensors", "tokenizer.json", "checkpoint-2/optimizer.pt")
    old = dict.fromkeys((*shared, "predictions_test.jsonl", "checkpoint-9/optimizer.pt"), b"old")
    new = dict.fromkeys((*shared, "scores.json"), b"new")
    for failing_index in itertools.count():
        directory, call_indices = tmp_path / str(failing_index), itertools.count()
        publish_files(directory, old)
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, interrupt_before(getattr(Path, name)))
            patch.setattr(OutputDirectory, "release", lambda output: output._lock.release())  # as the system does
            try:
                publish_files(directory, new)
                break
            except signal:
                pass
        assert read_run() in (old, new) or (signal is Killed and "config.json" not in read_run())
        output = OutputDirectory(directory)
        output.acquire()
        output.release()
        assert read_run() == (new if failing_index else old)
        assert output.earlier_files.keys() == {name for name in read_run() if "/" not in name}
        assert not (directory / JOURNAL_FILE).exists()
    assert failing_index > len(old) + len(new)


@pytest.mark.parametrize(
    ("manifest", "message"),
    [("{", "is damaged"), ('{"format": 2}', "upgrade"), ('{"format": 1, "files": {"../a": null}}', "outside")],
)
def test_an_unusable_manifest_is_refused(manifest, message, tmp_path):
    (tmp_path / "_run").mkdir()
    (tmp_path / MANIFEST_FILE).write_text(manifest)
    with pytest.raises(InputError, match=message):
        publish_files(tmp_path, {})


def test_overwriting_keeps_the_checkpoint_of_an_adapter(run_pretraining, read_tree):
    Path("out/checkpoint-500").mkdir(parents=True)
    for name in ("adapter_config.json", "trainer_state.json", "optimizer.pt"):
        Path("out/checkpoint-500", name).write_text("{}")
    expected = read_tree("out/checkpoint-500")
    assert run_pretraining(OVERWRITE) == 0
    assert read_tree("out/checkpoint-500") == expected
