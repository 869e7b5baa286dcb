import json

import pytest

from modeling_kehrl.cli import main


@pytest.fixture
def source(write_file):
    return str(write_file("g.tsv", "Ada Lovelace\tborn in\tLondon\n[bold]Zed[/x]\tsang\tIt\nAda\tknows\t\n"))


def test_info_counts_a_built_graph(source, tmp_path, capsys):
    assert main(["graph", "build", source, "--output_dir", str(tmp_path / "built")]) == 0
    capsys.readouterr()
    assert main(["graph", "info", str(tmp_path / "built"), "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)
    assert [counts[key] for key in ("entities", "relations", "triples", "incomplete_rows")] == [4, 2, 2, 1]


def test_link_lists_mentions_in_text_order(source, capsys):
    assert main(["link", "--graph", source, "It was London for Ada Lovelace", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(m["text"], m["start"], m["end"]) for m in result["mentions"]] == [
        ("London", 7, 13),
        ("Ada Lovelace", 18, 30),
    ]
    assert result["mentions"][0]["candidates"] == [{"id": "London", "name": "London"}]
    assert [skip["text"] for skip in result["skipped"]] == ["It"]


def test_link_shows_reasons_and_reads_no_text_as_markup(source, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    assert main(["link", "--graph", source, "It was [bold]Zed[/x]"]) == 0
    output = capsys.readouterr().out
    assert output.count("[bold]Zed[/x]") == 2
    assert "commonest words" in output


def test_a_malformed_graph_gets_one_line_and_no_output_directory(write_file, tmp_path, capsys):
    assert main(["graph", "build", str(write_file("bad.tsv", "a\tb\n")), "--output_dir", str(tmp_path / "built")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "bad.tsv, line 1" in line
    assert not (tmp_path / "built").exists()
