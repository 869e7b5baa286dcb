"""The scoring rules, on a model whose answers are scripted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from modeling_kehrl import InputError, KehrlProcessor, KnowledgeGraph, probe, probe_graph, sample
from modeling_kehrl.cli import main
from modeling_kehrl.data.lama import Fact, read_probes
from modeling_kehrl.evaluation import probing
from modeling_kehrl.model.encoder import KehrlOutput

WORDS = ["Ann", "Bob", "Cy", "Paris", "Rome", "Oslo", "New", "York", "French", "the", "from", "speaks", "city", "."]


@pytest.fixture(scope="module")
def tokenizer():
    vocabulary = {word: index for index, word in enumerate([*tiny.SPECIAL.values(), *WORDS])}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    return tiny.wrap_tokenizer(backend)


def build_scripted_model(tokenizer, *ranking, graph=None):
    """A model that ranks these words first at every mask, and its processor."""
    model = tiny.build_model(tokenizer=tokenizer)
    with torch.no_grad():
        for rank, word in enumerate(ranking):
            model.get_output_embeddings().bias[tokenizer.convert_tokens_to_ids(word)] = 1000 - 100 * rank
    return model, KehrlProcessor(tokenizer, graph, model.config)


def write_lines(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_probes(directory, **relations):
    templates = ({"relation": name, "template": "[X] from [Y] ."} for name in {"P0", *relations})
    write_lines(directory / "relations.jsonl", templates)
    for name, facts in relations.items():
        write_lines(directory / f"facts/{name}.jsonl", ({"sub_label": s, "obj_label": o} for s, o in facts))
    return directory


def test_the_score_is_the_mean_over_relations_and_every_dropped_fact_is_counted(tokenizer, tmp_path):
    cities = [("Ann", "Paris"), ("Bob", "Rome"), ("Cy", "Rome"), ("Ann", "Oslo"), ("Ann", "Paris"), ("Cy", "New York")]
    write_probes(tmp_path, P1=cities, P2=[("Bob", "Paris")], P3=[("Bob", "Atlantis")])
    result = probe(*build_scripted_model(tokenizer, "Paris"), tmp_path)
    assert (result.p_at_1, result.majority, result.facts) == ((25 + 100) / 2, (50 + 100) / 2, 5)
    assert result.dropped == {"repeated": 1, "answer_not_ranked": 2}
    assert (result.relations["P3"].p_at_1, result.skipped_relations) == (None, ["P0"])
    assert (result.open_book, result.triples_per_query) == (False, 0)


def test_only_the_given_vocabulary_competes(tokenizer, tmp_path):
    write_probes(tmp_path, P1=[("Ann", "Paris"), ("Bob", "Oslo")])
    (tmp_path / "vocab.txt").write_text("\ufeffParis\r\nRome\r\nNew York\r\n", encoding="utf-8")
    assert probe(*build_scripted_model(tokenizer, "the", "Paris"), tmp_path).p_at_1 == 0
    result = probe(*build_scripted_model(tokenizer, "the", "Paris"), tmp_path, vocab=tmp_path / "vocab.txt")
    assert (result.p_at_1, result.facts, result.ranked_words) == (100, 1, 2)


def test_google_re_needs_no_templates_and_drops_what_most_annotators_rejected(tokenizer, tmp_path):
    votes = {"Ann": ["yes", "no"], "Bob": ["yes", "no", "skip"]}
    facts = (
        {"sub_label": name, "obj_label": "Paris", "judgments": [{"judgment": vote} for vote in judgments]}
        for name, judgments in votes.items()
    )
    write_lines(tmp_path / "re/place_of_birth_test.jsonl", facts)
    result = probe(*build_scripted_model(tokenizer, "Paris"), tmp_path / "re")
    assert (result.facts, result.dropped) == (1, {"disputed": 1})
    assert result.skipped_relations == ["date_of_birth", "place_of_death"]


def test_uhn_drops_answers_inside_the_name_and_those_that_the_filter_model_guesses_for_people(tokenizer, tmp_path):
    build_scripted_model(tokenizer, "Paris", "the", "from")[0].backbone.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    facts = [Fact("Ann Romer", "Rome"), Fact("Ann", "Paris"), Fact("Bob", "Oslo")]
    kept = probing.filter_helpful_names({"P19": facts, "P36": facts}, torch.device("cpu"), model_name=str(tmp_path))
    assert kept == {"P19": facts[2:], "P36": facts[1:]}


def test_open_book_subjects_are_linked_from_the_text_and_not_by_their_id(tokenizer, tmp_path):
    write_probes(tmp_path, P1=[])
    facts = ({"sub_uri": "Q1", "sub_label": name, "obj_label": "Paris"} for name in ("Ann", "Bob"))
    write_lines(tmp_path / "facts/P1.jsonl", facts)
    graph = KnowledgeGraph.from_triples([("Q1", "city", "Paris")], {"Q1": ["Bob"]})
    result = probe(*build_scripted_model(tokenizer, "Paris", graph=graph), tmp_path, open_book=True)
    assert (result.linked, result.triples_per_query) == (1, 0.5)
    assert probe(*build_scripted_model(tokenizer, "Paris", graph=graph), tmp_path).linked == 0


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("facts/P1.jsonl", '{"sub_label": "Ann"}', "P1.jsonl, line 1: no text named `obj_label`"),
        ("facts/P1.jsonl", "{", "P1.jsonl, line 1 is not one JSON object"),
        ("facts/P9.jsonl", "", "has a template for P9"),
        ("relations.jsonl", '{"relation": "P1", "template": "[X] is"}', "line 1: a template needs"),
    ],
)
def test_a_bad_probe_directory_is_rejected_with_the_location(file, text, message, tmp_path):
    (write_probes(tmp_path, P1=[("Ann", "Paris")]) / file).write_text(text)
    with pytest.raises(InputError, match=message):
        read_probes(tmp_path)


def test_a_graph_probe_requires_every_token_of_any_true_tail(tokenizer):
    triples = [("Ann", "city", "New York"), ("Bob", "city", "New York"), ("Bob", "city", "Oslo")]
    triples += [("Cy", "city", "Rome"), ("Cy", "city", "Oslo"), ("Cy", "speaks", "Klingon")]
    model, processor = build_scripted_model(tokenizer, graph=KnowledgeGraph.from_triples(triples))
    answers = {"Ann": ["New", "York"], "Bob": ["New", "New"], "Cy": ["Rome"]}

    def forward(input_ids, logits_at, **_):
        names = tokenizer.convert_ids_to_tokens(input_ids[:, 1].tolist())
        predicted = [
            word for name, masks in zip(names, logits_at.sum(1), strict=True) for word in answers[name][:masks]
        ]
        return KehrlOutput(logits=torch.eye(len(tokenizer))[tokenizer.convert_tokens_to_ids(predicted)])

    model.forward = forward
    recall = probe_graph(model, processor)
    assert (recall.known, recall.majority, recall.facts, recall.left_out) == (60, 60, 5, 1)


def test_a_hubs_tails_are_tokenized_once_however_often_the_graph_is_probed(monkeypatch):
    graph, model = KnowledgeGraph.from_triples(("Hub", "has", f"part {n}") for n in range(500)), tiny.build_model()
    processor, texts = KehrlProcessor(tiny.get_tokenizer(), graph, model.config), []
    encode = processor.encoder.ids
    monkeypatch.setattr(processor.encoder, "ids", lambda batch: texts.extend(batch) or encode(batch))
    assert [probe_graph(model, processor, max_facts=20).facts for _ in range(4)] == [20] * 4
    assert len(texts) <= 500 + 4 * 2 * 20


def test_the_command_prints_a_table_or_one_json_object(plain_checkpoint, tmp_path, capsys):
    write_probes(tmp_path, P1=[("Tim Cook", "the"), ("Tim Cook", "Zzyzxville")])
    command = ["probe", plain_checkpoint, "--facts", str(tmp_path)]
    assert main(command) == 0
    assert "Closed-book P@1" in capsys.readouterr().out
    assert main([*command, "--graph", str(sample.GRAPH), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["facts"], result["triples_per_query"], result["relations"]["P1"]["majority"]) == (1, 2, 100)


def test_the_example_script_scores_both_sets_and_their_uhn_subsets(plain_checkpoint, tmp_path):
    write_lines(tmp_path / "relations.jsonl", [{"relation": "P1", "template": "[X] is [Y] ."}])
    facts = [{"sub_label": name, "obj_label": "the"} for name in ("Ann", "Matthew")]
    for file in ("TREx/P1.jsonl", "Google_RE/date_of_birth_test.jsonl"):
        write_lines(tmp_path / file, facts)
    (tmp_path / "common_vocab_cased.txt").write_text("the\n")
    options = ["--model", plain_checkpoint, "--data", tmp_path, "--output", tmp_path / "scores.json"]
    subprocess.run([sys.executable, Path(__file__).parents[2] / "examples/run_lama.py", *options], check=True)
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert [(score["p_at_1"], score["facts"]) for score in scores.values()] == [(100, 2), (100, 1)] * 2
