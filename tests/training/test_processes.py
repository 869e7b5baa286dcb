import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import two_ranks
from accelerate.commands.config.config_args import load_config_from_file
from safetensors.torch import load_file
from torch.testing import assert_close

from modeling_kehrl import KehrlForMaskedLM, sample
from modeling_kehrl.cli import main
from modeling_kehrl.training.resuming import is_complete_checkpoint

KILL_DURING_SAVE_SCRIPT = """
import os, signal, sys, torch
from modeling_kehrl.cli import main
save = torch.save
def save_and_kill(content, file, *args, **kwargs):
    save(content, file, *args, **kwargs)
    if str(file).endswith("checkpoint-6/optimizer.pt"):
        os.truncate(file, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = save_and_kill
main(sys.argv[1:])
"""

# Each rank has its own fake clock, and records the exit status of each command.
RUN_COMMANDS_SCRIPT = """
import itertools, json, os, pathlib, sys
from modeling_kehrl.cli import main
from modeling_kehrl.training import time_limit
rank, statuses = int(os.environ["RANK"]), []
for options in json.loads(sys.argv[1]):
    time_limit.monotonic = itertools.count(step=7 + 20 * rank).__next__
    statuses.append(main(options))
pathlib.Path(f"statuses-{rank}.json").write_text(json.dumps(statuses))
"""


@pytest.fixture
def launcher_options(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_nameindex()[0][1])  # loopback
    return f"-m torch.distributed.run --nnodes 1 --nproc_per_node 2 --master_addr 127.0.0.1 --master_port {port}"


def test_two_ranks_match_one_process_on_the_same_batch_though_one_has_no_entity(
    launcher_options, tmp_path, monkeypatch
):
    subprocess.run([sys.executable, *launcher_options.split(), two_ranks.__file__, tmp_path], check=True, timeout=900)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in range(2))
    assert not first.pop("noise").equal(second.pop("noise"))
    assert_close(first, second, atol=0, rtol=0)
    assert first.pop("sharded").isfinite().all()
    monkeypatch.setattr(two_ranks.actions, "_sample_noise", two_ranks.sample_constant_noise)
    assert_close(first, two_ranks.train_model(tmp_path), atol=1e-5, rtol=1e-4)


def test_a_run_killed_in_a_save_resumes_to_the_weights_of_an_uninterrupted_one(plain_checkpoint, tmp_path, monkeypatch):
    def build_command(name):
        options = "--max_steps 8 --save_steps 3 --per_device_train_batch_size 8 --resume_from_checkpoint last"
        return ["pretrain", *options.split(), "--model", plain_checkpoint, "--output_dir", str(tmp_path / name)]

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (
        subprocess.run([sys.executable, "-c", KILL_DURING_SAVE_SCRIPT, *build_command("killed")]).returncode
        == -signal.SIGKILL
    )
    original_mtime = (tmp_path / "killed/checkpoint-3/optimizer.pt").stat().st_mtime_ns
    assert main([*build_command("killed"), "--save_total_limit", "9"]) == main(build_command("uninterrupted")) == 0
    assert (tmp_path / "killed/checkpoint-3/optimizer.pt").stat().st_mtime_ns == original_mtime
    assert_close(
        *(load_file(tmp_path / name / "model.safetensors") for name in ("killed", "uninterrupted")), atol=0, rtol=0
    )


def test_accelerate_reads_each_shipped_config():
    files = sorted((Path(__file__).parents[2] / "examples/accelerate").glob("*.yaml"))
    assert [load_config_from_file(str(file)).num_processes for file in files] == [8, 8, 16]


def test_two_ranks_stop_resume_refuse_and_replace_together(plain_checkpoint, tmp_path, launcher_options):
    (tmp_path / "corpus.txt").write_text("Nothing at all to see.\n" * 6 + "Tim Cook runs Apple.\n" * 2)
    (tmp_path / "commands.py").write_text(RUN_COMMANDS_SCRIPT)
    common_options = (
        "pretrain --use_cpu --recipe kehrl --activation_checkpointing --per_device_train_batch_size 1 --save_steps 3"
    )
    common_options += " --logging_steps 4 --token_mask_rate 0.5 --corpus corpus.txt --output_dir out"
    expected_statuses = {
        "--max_steps 2": 0,
        "--max_steps 2 --seed 1": 2,
        "--max_steps 2 --resume_from_checkpoint last": 0,
        "--max_steps 3 --resume_from_checkpoint last --max_hops 1": 2,
        "--max_steps 3 --resume_from_checkpoint last": 0,
        "--max_steps 3 --overwrite_output_dir --learning_rate 1e30 --warmup_steps 0": 2,
        "--max_minutes 0.5 --overwrite_output_dir": 0,
    }
    files = ["--model", plain_checkpoint, "--graph", str(sample.GRAPH)]
    commands = json.dumps([[*f"{common_options} {options}".split(), *files] for options in expected_statuses])
    subprocess.run(
        [sys.executable, *launcher_options.split(), "commands.py", commands], check=True, cwd=tmp_path, timeout=900
    )

    for rank in range(2):
        assert json.loads((tmp_path / f"statuses-{rank}.json").read_text()) == list(expected_statuses.values())
    record = json.loads((tmp_path / "out/_run/run.json").read_text())
    assert (record["processes"], record["steps"]) == (2, 4)  # by the first rank's clock
    assert record["log"][0]["epoch"] == 1  # four steps of two rows
    assert record["log"][0]["entity_entropy"] > 0  # the few rows with an entity reached the policy
    assert [path.name for path in (tmp_path / "out").glob("checkpoint-*")] == ["checkpoint-3"]
    assert is_complete_checkpoint(tmp_path / "out/checkpoint-3", 2)
    assert KehrlForMaskedLM.from_pretrained(tmp_path / "out").config.recipe == "kehrl"
