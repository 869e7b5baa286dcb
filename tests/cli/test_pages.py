"""Users' text stays text, and a page needs nothing but itself."""

import json
from html.parser import HTMLParser

from modeling_kehrl import sample
from modeling_kehrl.cli import main

MARKUP = '<img src="x">&amp{{ 7 }}'


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(file.read_text(encoding="utf-8"))
        assert "script" not in self.tags
        assert not self.attributes & {"src", "href"}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_explanation_shows_every_triple_and_escapes_the_text_and_the_graph(plain_checkpoint, tmp_path, capsys):
    (tmp_path / "g.tsv").write_text(f"Tim Cook\tlikes\t{MARKUP}\nTim Cook\tsays\ta\x1b[2Jb\nTim Cook\tis\there\n")
    options = ["--graph", str(tmp_path / "g.tsv"), "--html", str(tmp_path / "new/page.html")]
    assert main(["fill", plain_checkpoint, "Tim Cook </p><b> [MASK]", *options]) == 0
    page = Page(tmp_path / "new/page.html")
    assert MARKUP in page.text
    assert "Tim Cook </p><b>" in page.text
    assert (page.tags.count("mark"), page.tags.count("li")) == (1, 3)
    assert "a\\x1b[2Jb" in capsys.readouterr().out


def test_html_never_replaces_a_file_that_is_not_a_page(plain_checkpoint, tmp_path):
    (tmp_path / "g.tsv").write_text("mine")
    assert main(["fill", plain_checkpoint, "[MASK]", "--html", str(tmp_path / "g.tsv")]) == 2
    assert (tmp_path / "g.tsv").read_text() == "mine"


def test_a_runs_report_holds_its_scores_what_was_held_out_and_its_curves(plain_checkpoint, tmp_path, capsys):
    model = plain_checkpoint
    (tmp_path / "facts.tsv").write_text("Tim Cook\temployer\tApple\n")
    options = ["--corpus", sample.CORPUS, "--graph", sample.GRAPH, "--eval_corpus", sample.HELD_OUT, "--model", model]
    options += ["--hold_out", tmp_path / "facts.tsv", "--max_steps", 4, "--logging_steps", 1]
    assert main(["pretrain", *map(str, options), "--output_dir", str(tmp_path / "out")]) == 0
    page, record = Page(tmp_path / "out/_run/report.html"), json.loads((tmp_path / "out/_run/run.json").read_text())
    assert str(model) not in page.text  # a report can be pushed
    assert page.tags.count("svg") == 7
    assert record["after"]["facts"]["taught_closed_book"]["facts"] == record["graph"]["triples"]
    printed = capsys.readouterr().out
    for phrase in (f"{record['after']['held_out_loss']:.3f}", "Link coverage", "which removed 1 entities, 3 triples"):
        assert phrase in page.text
        assert phrase in printed
    assert main(["link", "--graph", str(tmp_path / "out/_run/graph"), "Tim Cook", "--json"]) == 0
    assert not json.loads(capsys.readouterr().out)["mentions"]
