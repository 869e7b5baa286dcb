"""Questions get entities with their paths, from a tiny model that was trained on questions and answers alone."""

import io
import json
from itertools import product

import pytest
import tiny
import torch
from transformers import pipeline

from modeling_kehrl import GraphAnswerer, InputError, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator
from modeling_kehrl.cli import main

PEOPLE = [f"{first} {last}" for first, last in product(["Ann", "Bo", "Cy"], ["Lenk", "Moor", "Nash"])]
FILMS = [f"{first} {last}" for first, last in product(["Red", "Dim", "Icy", "Wet"], ["Harbor", "Canyon", "Meadow"])]
TRIPLES = [(film, "director", PEOPLE[index % 3]) for index, film in enumerate(FILMS)]
TRIPLES += [(film, "writer", PEOPLE[3 + index % 2]) for index, film in enumerate(FILMS)]
TRIPLES += [(person, "country", ["Chile", "Japan"][index % 2]) for index, person in enumerate(PEOPLE) if index != 2]
TEMPLATES = {
    "Who is the director of {}?": ["director"],
    "Who is the writer of {}?": ["writer"],
    "What is the country of {}?": ["country"],
    "Which films have the director {}?": ["~director"],
    "Which films have the writer {}?": ["~writer"],
    "What is the country of the writer of {}?": ["writer", "country"],
    "Name the writer of each film with the same director as {}.": ["director", "~director", "writer"],
}


def follow_path(subject, path):
    entities = {subject}
    for name in path:
        rows = [row[:: -2 if name[0] == "~" else 2] for row in TRIPLES if row[1] == name.lstrip("~")]
        entities = {end for start, end in rows if start in entities} - {subject}
    return entities


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The last film is in no training question."""
    directory = tmp_path_factory.mktemp("answering")
    tiny.save_plain_checkpoint(directory / "plain")
    (directory / "graph.tsv").write_text("".join("\t".join(triple) + "\n" for triple in TRIPLES))
    rows = [
        {"question": template.format(subject), "answers": sorted(answers)}
        for (template, path), subject in product(TEMPLATES.items(), PEOPLE + FILMS[:-1])
        if (answers := follow_path(subject, path))
    ]
    (directory / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    paths = {"model": "plain", "graph": "graph.tsv", "data": "train.jsonl", "output_dir": "out"}
    options = [f"--{name}={directory / path}" for name, path in paths.items()]
    options += ["--max_steps=120", "--per_device_train_batch_size=16", "--learning_rate=3e-4", "--bf16=false"]
    assert main(["finetune", "--task", "graph_qa", *options, "--disable_tqdm=true"]) == 0
    return directory / "out"


@pytest.fixture
def answerer(run_directory):
    return GraphAnswerer.from_pretrained(run_directory)


@pytest.mark.parametrize("template", TEMPLATES)
def test_answers_are_all_ends_of_the_path_and_cite_real_triples(answerer, template):
    path = TEMPLATES[template]
    subject = next(name for name in [FILMS[-1], *PEOPLE] if follow_path(name, path))
    answers = answerer(template.format(subject)).answers
    assert {answer.name for answer in answers} == follow_path(subject, path)
    for answer in answers:
        assert 0 < answer.score <= 1 and len(answer.triples) == len(path)
        assert set(map(tuple, answer.triples)) <= set(TRIPLES)
        assert subject in answer.triples[0] and answer.name in answer.triples[-1]


def test_second_mention_narrows_the_answers(answerer):
    answers = answerer("Which films have the director Ann Lenk and the writer Bo Lenk?").answers
    expected = follow_path("Ann Lenk", ["~director"]) & follow_path("Bo Lenk", ["~writer"])
    assert {answer.name for answer in answers} == expected
    assert all({triple[2] for triple in answer.triples} == {"Ann Lenk", "Bo Lenk"} for answer in answers)


def test_missing_fact_is_an_abstention_that_lists_the_relations(answerer):
    result = answerer("What is the country of Ann Nash?")
    assert (result.answers, result.subject, result.relations) == ([], "Ann Nash", ["director"])
    assert answerer("What is the country of nobody?").subject is None


def test_edited_fact_and_new_relation_need_no_training(answerer):
    graph = answerer.processor.graph
    answerer.processor.graph = graph.edit([("Bo Lenk", "father", "Dov Oak")], [("Bo Lenk", "country", "Peru")])
    assert answerer("What is the country of Bo Lenk?").answers[0].name == "Peru"
    assert answerer("Who is the father of Bo Lenk?").answers[0].name == "Dov Oak"


def test_cue_selects_among_namesakes(answerer):
    triples = [("a", "job", "sculptor"), ("a", "country", "Chile"), ("b", "job", "violinist"), ("b", "country", "Peru")]
    answerer.processor.graph = KnowledgeGraph.from_triples(triples, {"a": ["Ann Lenk"], "b": ["Ann Lenk"]})
    for cue, country in {"sculptor": "Chile", "violinist": "Peru"}.items():
        assert answerer(f"What is the country of the {cue} Ann Lenk?").answers[0].name == country


def test_batch_equals_single_questions_and_costs_one_encoder_pass(answerer):
    questions, calls = [template.format("Red Harbor") for template in TEMPLATES] + ["", "nothing"], []
    answerer.model.text_encoder.register_forward_hook(lambda *_: calls.append(1))
    batched = list(answerer.answer_questions(questions))
    assert len(calls) == 1
    for result, single in zip(batched, map(answerer, questions), strict=True):
        assert [(a.id, pytest.approx(a.score, abs=1e-3)) for a in result.answers] == [
            (a.id, a.score) for a in single.answers
        ]


@pytest.mark.parametrize("question", ["[MASK] is [MASK]", "word " * 500, "Ann \udcff"])
def test_invalid_question_is_refused(answerer, question):
    with pytest.raises(InputError):
        answerer(question)


def test_command_and_pipeline_give_the_same_object(run_directory, capsys, tmp_path):
    question = "Which films have the writer Bo Lenk?"
    assert main(["ask", str(run_directory), "--json", question, "--max_answers", "2"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["truncated"] and [*printed["answers"][0]] == ["id", "name", "score", "triples"]
    assert pipeline("graph-question-answering", str(run_directory), max_answers=2, device="cpu")(question) == printed


def test_command_reads_questions_in_turn(run_directory, capsys, monkeypatch):
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("Who is the writer of Red Harbor?\n\nWhat is the country of Ann Nash?\n")
    )
    assert main(["ask", str(run_directory)]) == 0
    output = capsys.readouterr().out
    assert "Red Harbor --writer--> Bo Lenk" in output and "Found Ann Nash, with the relations: director" in output


def test_file_is_answered_in_order_and_an_invalid_row_keeps_the_output(run_directory, capsys, tmp_path):
    source, output = tmp_path / "in.csv", tmp_path / "out.jsonl"
    source.write_text("question,answers\nWho is the writer of Red Harbor?,Bo Lenk\nWho wrote nothing?,Bo Lenk\n")
    command = ["ask", str(run_directory), "--input", str(source), "--output", str(output)]
    assert main(command) == 0 and "Hits@1 50.0" in capsys.readouterr().out
    written = output.read_text()
    assert [len(json.loads(line)["answers"]) for line in written.splitlines()] == [1, 0]
    source.write_text("question\nfine\n[MASK] [MASK]\n")
    assert main(command) == 2 and " 3: " in capsys.readouterr().err
    assert output.read_text() == written


def test_page_draws_the_path_and_escapes_names(run_directory, tmp_path):
    (graph := tmp_path / "graph.tsv").write_text("Red Harbor\twriter\tA & <b\nIcy Canyon\tdirector\tBo Lenk\n")
    options = ["--graph", str(graph), "--html", str(tmp_path / "page.html")]
    assert main(["ask", str(run_directory), "Who is the writer of Red Harbor?", *options]) == 0
    assert '"edge forward">writer' in (page := (tmp_path / "page.html").read_text()) and "A &amp; &lt;b" in page


def test_pretraining_needs_no_corpus_and_reports_answers(run_directory, tmp_path, capsys):
    inputs = ["--model", str(run_directory.parent / "plain"), "--graph", str(run_directory.parent / "graph.tsv")]
    assert main(["pretrain", *inputs, "--output_dir", str(tmp_path), "--max_steps=2", "--bf16=false"]) == 0
    record = json.loads((tmp_path / "_run/run.json").read_text())
    assert [row["relation"] for row in record["after"]["answers"]["relations"]] == ["country", "director", "writer"]
    assert (
        record["log"][-1]["question_loss"] > 0 and "Answers by relation" in (tmp_path / "_run/report.html").read_text()
    )
    capsys.readouterr()
    assert main(["ask", str(tmp_path), "Red Harbor: writer [MASK].", "--closed_book", "--json"]) == 0
    answers = json.loads(capsys.readouterr().out)["answers"]
    assert len(answers) == 5 and not any(answer["triples"] or answer["name"] == "Red Harbor" for answer in answers)


def test_pretraining_questions_train_the_policies_and_not_the_backbone():
    model = tiny.randomize_policies(tiny.build_model()).train()
    processor = KehrlProcessor(tiny.get_tokenizer(), KnowledgeGraph.from_triples(TRIPLES), model.config)
    batch = KnowledgeMaskingCollator(processor)(list(processor.prepare_graph().take(8)))
    assert batch["questions"]["attention_mask"].any(1).sum() == 4
    model(**batch).question_loss.backward()
    trained = {name for name, weight in model.named_parameters() if weight.grad is not None and weight.grad.any()}
    assert {name.rsplit(".", 2)[0] for name in trained} == {
        "selector.subject_scorer",
        "selector.relation_scorer",
    }


def test_untrained_policies_answer_a_chinese_question_by_its_label():
    tokenizer = tiny.get_chinese_tokenizer()
    graph = KnowledgeGraph.from_triples(
        [("大熊猫", "食物", "竹子"), ("大熊猫", "栖息地", "四川"), ("鲁迅", "职业", "作家")]
    )
    model = tiny.build_model("bert", tokenizer)
    answerer = GraphAnswerer(model, KehrlProcessor(tokenizer, graph, model.config))
    with torch.autocast("cpu", torch.bfloat16):
        assert [answerer(q).answers[0].name for q in ("大熊猫的食物是什么？", "大熊猫的栖息地是[MASK]。")] == [
            "竹子",
            "四川",
        ]
