"""Benchmark controls get the same inputs as the runs they are compared with, and a run reports its query format."""

import importlib
import json
from pathlib import Path

import pytest
import tiny

from modeling_kehrl import KehrlProcessor, KnowledgeGraph, load_corpus
from modeling_kehrl.cli import main
from modeling_kehrl.reporting import terminal


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def test_as_many_rows_can_become_questions_under_shuffled_tails(import_benchmark, tmp_path):
    lama_recall = import_benchmark("lama_recall")
    triples = [(f"Person {n}", "home", f"Town {'x' * (n + 1)}") for n in range(20)]
    records = []
    for head, _, tail in triples:
        text = f"{tail} is home to {head}, who loves {tail}."
        starts = [(head, text.index(head)), (tail, 0), (tail, text.rindex(tail))]
        records.append({"text": text, "entities": [{"id": id, "start": s, "end": s + len(id)} for id, s in starts]})
    source = tmp_path / "source.jsonl"
    source.write_text("".join(json.dumps(record) + "\n" for record in records))
    stated = {}
    for name in ("true", "shuffled"):
        files = lama_recall.write_inputs(KnowledgeGraph.from_triples(triples), triples, source, tmp_path, name)
        corpus, graph = load_corpus(files["corpus"]), KnowledgeGraph.load(files["graph"])
        processor = KehrlProcessor(tiny.get_tokenizer(), graph, tiny.build_model().config)
        assert lama_recall.count_question_rows(processor, corpus) == len(triples)
        for record in corpus:
            assert [record["text"][e["start"] : e["end"]] for e in record["entities"]] == [
                e["id"] for e in record["entities"]
            ]
        stated[name] = set(corpus["text"])
    assert len(stated["true"] & stated["shuffled"]) < 5


@pytest.mark.parametrize("rules", [{}, {"entity_policy": "all", "triple_policy": "all"}], ids=["untrained", "rule"])
def test_a_control_reads_the_triples_whose_neighbor_has_the_answers_length(rules, import_benchmark, plain_checkpoint):
    triples = [("Tim Cook", "a", "Qzx Qzx"), ("Tim Cook", "b", "Qzx Zqx"), ("Tim Cook", "c", "the")]
    graph = KnowledgeGraph.from_triples(triples)
    model, processor = import_benchmark("common").load_for_probing(plain_checkpoint, graph, **rules)
    batch = processor(["Tim Cook is<mask>.", "Tim Cook is<mask><mask>."], return_tensors="pt").to(model.device)
    assert model(**batch).triple_kept.tolist() == [[False, False, True], [True, True, False]]


def test_the_terminal_the_report_and_the_card_say_how_facts_are_asked(plain_checkpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(terminal.console, "_width", 400)  # so that no cell wraps
    Path("corpus.txt").write_text("Tim Cook runs Apple.\n")
    Path("graph.tsv").write_text("Tim Cook\temployer\tApple\n")
    options = ["--corpus", "corpus.txt", "--graph", "graph.tsv", "--max_steps", "1", "--output_dir", "out"]
    assert main(["pretrain", "--model", plain_checkpoint, *options]) == 0
    files = (Path("out", name).read_text(encoding="utf-8") for name in ("_run/report.html", "README.md"))
    for text in (capsys.readouterr().out, *files):
        assert "in nearly the training frame, with one mask per token of the answer" in text
