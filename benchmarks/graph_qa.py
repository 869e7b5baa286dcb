"""Answering with entities: MetaQA, held-out probes with and without their facts, an unseen graph, and the cost.

`shipping/` is a model-written graph with 100 questions. It was written before any tuning: never tune on it.
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean
from time import process_time

import numpy as np
import torch
from common import DISTILROBERTA, Benchmark, print_header, print_row
from generated import write_synthetic_data
from open_book import edit_facts
from transformers import Trainer, TrainingArguments, set_seed

from modeling_kehrl import (
    GraphAnswerer,
    KehrlForMaskedLM,
    KehrlProcessor,
    KnowledgeGraph,
    KnowledgeMaskingCollator,
    hold_out,
    load_corpus,
)
from modeling_kehrl.data.lama import Probes, read_probes
from modeling_kehrl.evaluation.answering import compute_answer_metrics, score_answers
from modeling_kehrl.utils.run_layout import GRAPH_DIRECTORY

SHIPPING = Path(__file__).parent / "shipping"
SYNTHETIC_FRACTION = 0.1  # of the size of Wikidata5M
TEST_SAMPLE_SIZE = 500  # MetaQA questions per hop count
METAQA_STEPS = {1000: 800, 100: 400, 0: 300}  # by training questions per hop count, in batches of 16
WIKI_STEPS, WIKI_TEXTS = 300, 12_000  # in batches of 64 rows, which bring 32 questions


def sample_rows(path: Path, count: int | None = None) -> list[dict]:
    """Drops `topic`. The files are sorted by question type, so the sample is random."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    rows = rows if count is None else random.Random(0).sample(rows, count)
    return [{name: row[name] for name in ("question", "answers")} for row in rows]


def score_rows(answerer: GraphAnswerer, rows: list[dict]) -> dict:
    results = list(answerer.answer_questions(row["question"] for row in rows))
    metrics = compute_answer_metrics(results, [row["answers"] for row in rows])
    answered = [(result, row) for result, row in zip(results, rows, strict=True) if result.answers]
    return (
        metrics
        | {"score": 100 * fmean([result.answers[0].score for result, _ in answered] or [0])}
        | {"precision": 100 * fmean([score_answers(result, row["answers"])[0] for result, row in answered] or [0])}
    )


def train_on_metaqa(work: Path, metaqa: Path, count: int) -> Path:
    directory, flags = work / f"metaqa-{count}", {"graph": metaqa / "graph.tsv", "max_steps": METAQA_STEPS[count]}
    if not (directory / "scores.json").exists():
        if count:
            (data := work / f"metaqa-{count}-data").mkdir(parents=True, exist_ok=True)
            rows = [row for hops in (1, 2, 3) for row in sample_rows(metaqa / f"{hops}hop/train.jsonl", count + 30)]
            is_train = np.arange(len(rows)) % (count + 30) < count
            for split, mask in {"train": is_train, "dev": ~is_train}.items():
                lines = (json.dumps(rows[index]) + "\n" for index in np.flatnonzero(mask))
                (data / f"{split}.jsonl").write_text("".join(lines), encoding="utf-8")
            flags["data"] = data
        flags |= {"task": "graph_qa", "per_device_train_batch_size": 16, "output_dir": directory}
        command = [sys.executable, "-m", "modeling_kehrl.cli", "finetune"]
        subprocess.run([*command, *(f"--{k}={v}" for k, v in flags.items())], check=True, stdout=sys.stderr)
    return directory


def measure_metaqa(work: Path, metaqa: Path) -> None:
    print_header("Questions per hop count", "Steps", *(f"{hops} hop: Hits@1, F1" for hops in (1, 2, 3)))
    for count, steps in METAQA_STEPS.items():
        answerer = GraphAnswerer.from_pretrained(train_on_metaqa(work, metaqa, count), max_answers=0)
        scores = (score_rows(answerer, sample_rows(metaqa / f"{h}hop/test.jsonl", TEST_SAMPLE_SIZE)) for h in (1, 2, 3))
        print_row(count, steps, *("{hits_at_1:.1f}, {f1:.1f}".format(**metrics) for metrics in scores))


def train_question_term(work: Path, data: Path) -> str:
    """Pre-trains on en/wiki with the default recipe's `questions` only, at a sixth of the cost of whole steps.

    That term never changes the backbone, and no other term changes the weights that answer questions.
    """
    if not (directory := work / "wiki-questions").joinpath(GRAPH_DIRECTORY).exists():
        texts = load_corpus(data / "wiki/corpus.jsonl").shuffle(seed=0).take(WIKI_TEXTS)
        texts, graph, _ = hold_out(data / "facts/open_book", texts, KnowledgeGraph.load(data / "wiki/graph"))
        set_seed(0)
        model = KehrlForMaskedLM.from_pretrained(DISTILROBERTA)
        model.backbone.requires_grad_(False)
        processor = KehrlProcessor.from_pretrained(DISTILROBERTA, graph, model.config)
        rows, collator = processor.prepare(texts, training=False), KnowledgeMaskingCollator(processor)
        options = {"per_device_train_batch_size": 64, "learning_rate": 1e-4, "warmup_steps": 0.05, "logging_steps": 20}
        args = TrainingArguments(str(directory), max_steps=WIKI_STEPS, save_strategy="no", **options)
        trainer = Trainer(model, args, lambda batch: {"questions": collator(batch)["questions"]}, rows, None, processor)
        trainer.train()
        trainer.save_model()
        graph.save(directory / GRAPH_DIRECTORY)
    return str(directory)


def list_probe_rows(probes: Probes) -> list[dict]:
    return [
        {"question": relation.format_question(fact, "[MASK]"), "answers": [fact.answer], "fact": (fact, relation.name)}
        for relation in probes.relations
        for fact in relation.facts
    ]


def remove_facts(graph: KnowledgeGraph, rows: list[dict]) -> KnowledgeGraph:
    """Removes every tail of each row's subject and relation."""
    relations, triples = {graph.relation_id(index): index for index in range(graph.num_relations)}, set()
    for fact, relation in (row["fact"] for row in rows):
        tails = graph.triples[graph.find_triples(graph.find_entity(fact.subject_id), relations[relation]), 2]
        triples |= {(fact.subject_id, relation, graph.entity_id(tail)) for tail in tails.tolist()}
    return graph.edit(remove=sorted(triples))


def measure_probes(model: str, directory: Path) -> None:
    graph, probes = KnowledgeGraph.load(directory / "graph"), read_probes(directory)
    rows, (edited_probes, edited_graph) = list_probe_rows(probes), edit_facts(probes, graph)
    reduced_graph = remove_facts(graph, rows[::2])
    test_sets = {
        "Held-out subjects": (rows, graph),
        "Cued": (list_probe_rows(read_probes(directory / "cued")), KnowledgeGraph.load(directory / "cued/graph")),
        "Edited": (list_probe_rows(edited_probes), edited_graph),
        "Half removed: removed facts": (rows[::2], reduced_graph),
        "Half removed: other facts": (rows[1::2], reduced_graph),
        "Unseen graph": (sample_rows(SHIPPING / "questions.jsonl"), KnowledgeGraph.load(SHIPPING / "graph.tsv")),
    }
    answerer = GraphAnswerer.from_pretrained(model)
    print_header("Questions", "Count", "Hits@1", "Abstained", "Mean score of answers", "Correct among answers")
    for name, (test_rows, answerer.processor.graph) in test_sets.items():
        metrics = score_rows(answerer, test_rows)
        print_row(name, *(metrics[key] for key in ("examples", "hits_at_1", "abstained", "score", "precision")))


def compute_cost_ratio(answerer: GraphAnswerer, questions: list[str]) -> float:
    """Returns the CPU time of answering one question at a time, over that of the stock encoder. They take turns."""
    answerer(questions[0])
    totals = np.zeros(2)
    for question in questions:
        start = process_time()
        with torch.inference_mode():
            answerer.model.text_encoder(**answerer.processor.tokenizer(question, return_tensors="pt"))
        middle = process_time()
        answerer(question)
        totals += middle - start, process_time() - middle
    return totals[1] / totals[0]


def measure_cost(models: list[str], work: Path, metaqa: Path) -> None:
    if not (work / "synthetic/graph").exists():
        write_synthetic_data(work / "synthetic", SYNTHETIC_FRACTION, ())
    large, small = KnowledgeGraph.load(work / "synthetic/graph"), KnowledgeGraph.load(metaqa / "graph.tsv")
    get_name, get_label = large.entity_name, large.relation_name
    triples = large.triples[np.random.default_rng(0).integers(large.num_triples, size=60)].tolist()
    hubs = np.bincount(large.triples[:, 2]).argsort()[-10:].tolist()
    test_sets = {
        "MetaQA": (small, [r["question"] for h in (1, 2, 3) for r in sample_rows(metaqa / f"{h}hop/test.jsonl", 40)]),
        "Generated, heads": (large, [f"What is the {get_label(r)} of {get_name(head)}?" for head, r, _ in triples]),
        "Generated, tails": (large, [f"What has the {get_label(r)} {get_name(tail)}?" for _, r, tail in triples]),
        "Generated, ten largest hubs": (
            large,
            [f"What has the {get_label(r)} {get_name(hub)}?" for hub in hubs for _, r, _ in triples[:3]],
        ),
    }
    print_header("Backbone", *test_sets)
    for answerer in map(GraphAnswerer.from_pretrained, models):
        ratios = []
        for answerer.processor.graph, questions in test_sets.values():
            ratios.append(f"{compute_cost_ratio(answerer, questions):.2f}")
        print_row(answerer.model.config.text_config.model_type, *ratios)


def main() -> None:
    benchmark = Benchmark(__doc__, 0, ["metaqa", "probes", "cost"])
    parts, work, metaqa = benchmark.options.parts, benchmark.options.work, benchmark.options.data / "tasks/metaqa"
    if "metaqa" in parts:
        measure_metaqa(work, metaqa)
    if "probes" in parts:
        measure_probes(train_question_term(work, benchmark.data), benchmark.open_book)
    if "cost" in parts:
        models = [train_question_term(work, benchmark.data), str(train_on_metaqa(work, metaqa, 1000))]
        measure_cost(models, work, metaqa)


if __name__ == "__main__":
    main()
