"""A run that diverges stops and publishes nothing, and a run's records are standard JSON."""

import json
import re
from pathlib import Path

import pytest
from safetensors.torch import load_file
from transformers import Trainer


def get_reported_step(capsys):
    return int(re.search(r"diverged by step (\d+) .*--learning_rate", capsys.readouterr().err.splitlines()[-1])[1])


@pytest.mark.parametrize(
    ("options", "last_step"),
    [
        ("--learning_rate 1e6", 10),
        ("--learning_rate 1e6 --recipe kehrl", 10),
        ("--learning_rate 1e6 --logging_strategy no", 50),
        ("--learning_rate 1e6 --save_steps 1", 10),
        ("--learning_rate 1e30 --max_steps 1", 1),  # the weights stay finite, and the next forward pass overflows
    ],
)
def test_pretraining_stops_early(options, last_step, run_pretraining, capsys):
    assert run_pretraining(f"--max_steps 200 --warmup_steps 0 {options}") == 2
    assert get_reported_step(capsys) <= last_step
    assert not Path("out/model.safetensors").exists()
    for file in Path("out").glob("checkpoint-*/model.safetensors"):
        assert all(weight.isfinite().all() for weight in load_file(file).values())


@pytest.mark.parametrize("options", ["", "--graph graph.tsv --eval_strategy steps --eval_steps 1"])
def test_finetuning_stops_early(options, run_finetuning, capsys):
    assert run_finetuning(f"--max_steps 200 --warmup_steps 0 --learning_rate 1e6 {options}") == 2
    assert get_reported_step(capsys) <= 20
    assert not Path("out").exists()


def test_no_json_file_holds_nan_or_infinity(run_pretraining, monkeypatch):
    monkeypatch.setattr(Trainer, "_get_grad_norm", lambda *_, **__: float("inf"))  # as in a step that fp16 skips
    assert run_pretraining("--max_forgetting inf --logging_steps 1") == 0
    files = {file.name: json.loads(file.read_bytes(), parse_constant=pytest.fail) for file in Path().rglob("*.json")}
    assert files["run.json"]["job"]["max_forgetting"] == "inf"
    assert "loss" in files["trainer_state.json"]["log_history"][0]
