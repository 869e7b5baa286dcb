import runpy
import shutil
import sys
from pathlib import Path

import pytest

from modeling_kehrl.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
OPTIONS = ["--model", "model", "--output_dir", "out", "--max_steps", "2", "--bf16", "false", "--disable_tqdm", "true"]


@pytest.fixture
def workspace(plain_checkpoint, tmp_path, monkeypatch):
    """A working directory with a model, a corpus, a graph and task data."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(plain_checkpoint, "model")
    Path("corpus.txt").write_text("Tim Cook runs Apple.\nApple is in Java.\n" * 4)
    Path("graph.tsv").write_text("Tim Cook\temployer\tApple\nApple\tlocation\tJava\n")
    Path("data").mkdir()
    for split in ("train", "dev"):
        Path(f"data/{split}.csv").write_text("text,label\nJava,island\nBali,island\nApple,company\n")


@pytest.fixture
def run_pretraining(workspace):
    """Returns the exit status."""
    files = ["--corpus", "corpus.txt", "--graph", "graph.tsv"]
    return lambda options="": main(["pretrain", *OPTIONS, *files, *options.split()])


@pytest.fixture
def run_finetuning(workspace, monkeypatch):
    """Returns the exit status."""

    def run_script(options="", script="classification"):
        monkeypatch.setattr(sys, "argv", ["script", *OPTIONS, "--data", "data", *options.split()])
        try:
            runpy.run_path(str(EXAMPLES / f"run_{script}.py"), run_name="__main__")
        except SystemExit as exit_request:
            return exit_request.code
        return 0

    return run_script


@pytest.fixture
def read_tree():
    """Returns the content of each file under a directory, by its relative path."""

    def read_files(directory="out"):
        files = (path for path in Path(directory).rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}

    return read_files
