import json

import pytest

from modeling_kehrl import KehrlProcessor
from modeling_kehrl.cli import main

COLUMNS = ["--columns", "Maker", "Deed", "Thing"]


@pytest.fixture
def graph_file(tmp_path):
    (tmp_path / "g.csv").write_text("Thing,Maker,Deed\nZorb Mill,Ada Quill,built\n")
    (tmp_path / "c.txt").write_text("Ada Quill built Zorb Mill.\n" * 8)
    return str(tmp_path / "g.csv")


@pytest.mark.parametrize(
    "command",
    [
        ["fill", "model", "[MASK]"],
        ["probe", "model", "--facts", "facts"],
        ["predict", "model", "c.txt"],
        ["link", "text"],
        ["link", "--input", "c.txt"],
        ["inspect", "--task", "classification", "--data", "train.csv"],
        ["finetune", "--task", "classification", "--data", "train.csv", "--output_dir", "out"],
        ["finetune", "--task", "linking", "--output_dir", "out"],
    ],
    ids=" ".join,
)
def test_every_command_passes_the_flags_to_the_reader(command, graph_file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"text {index},{index % 2}\n" for index in range(20)))
    assert main([*command, "--graph", graph_file, *COLUMNS, "--drop_relations", "sold"]) == 2
    assert "no relation named 'sold'" in capsys.readouterr().err


def test_a_run_prints_triples_as_read_and_stores_its_graph(graph_file, plain_checkpoint, tmp_path, capsys):
    options = ["--model", plain_checkpoint, "--corpus", str(tmp_path / "c.txt"), "--output_dir", str(tmp_path / "out")]
    assert main(["pretrain", *options, "--max_steps", "1", "--graph", graph_file, *COLUMNS]) == 0
    assert "Ada Quill | built | Zorb Mill" in capsys.readouterr().out
    assert main(["link", "Zorb Mill", "--graph", graph_file, *COLUMNS, "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["mentions"]) == 1
    (tmp_path / "g.csv").unlink()
    assert KehrlProcessor.from_pretrained(tmp_path / "out").graph.relation_name(0) == "built"


def test_a_reading_flag_needs_a_graph(capsys):
    assert main(["fill", "model", "[MASK]", "--header", "yes"]) == 2
    assert "--header says how to read a graph" in capsys.readouterr().err
