"""The example scripts on the public benchmarks, and on a task that only the graph can solve."""

import json
import random
import subprocess
import sys
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from common import DISTILROBERTA, Benchmark, print_header, print_row
from open_book import MINUTES

from modeling_kehrl import KnowledgeGraph

EXAMPLES = Path(__file__).parents[1] / "examples"
ENGLISH = {"conll2003": "ner", "open_entity": "typing", "semeval2010_task8": "relation", "tacred_sample": "relation"}
# For each task of CLUE: how many examples it trains on and is scored on, its epochs, and its batch size.
CLUE = {"tnews": (3100, 10_000, 2, 32), "ocnli": (7000, 3000, 1, 16), "afqmc": (6000, 4316, 1, 32)}
CLUE |= {"iflytek": (900, 400, 1, 4), "wsc": (1244, 304, 3, 16), "cmrc2018": (300, 200, 1, 4), "c3": (180, 150, 1, 4)}
CLUE_FLAGS = "--max_train_examples", "--max_eval_examples", "--num_train_epochs", "--per_device_train_batch_size"
INITIALIZATIONS = "plain", "pretrained", "with_graph"  # compared on Open Entity
SEEDED = "--seeds", 3, "--num_train_epochs", 1, "--learning_rate", 1e-4
# Model-written templates that reveal no occupation.
SENTENCES = ("We talked about {} yesterday.", "{} was mentioned twice.", "Have you heard of {}?", "This is about {}.")
OCCUPATION, CLASSES = "P106", 4


def run_script(benchmark: Benchmark, title: str, script: str, *flags: Any) -> None:
    directory = benchmark.options.work / f"tuned-{title}"
    if not (directory / "scores.json").exists():
        command = [sys.executable, EXAMPLES / f"run_{script}.py", "--output_dir", directory, *flags]
        subprocess.run([*map(str, command)], check=True, stdout=sys.stderr)
    for split, scores in json.loads((directory / "scores.json").read_text(encoding="utf-8")).items():
        metric, value = next(iter(scores.items()))
        print_row(title, split, scores["examples"], metric, value, scores.get(f"{metric}_std", ""), scores["majority"])


def write_occupations(wiki: KnowledgeGraph, directory: Path) -> None:
    """Writes a balanced data set of people with one frequent occupation, and a graph that permutes their names."""
    relation = next(index for index in range(wiki.num_relations) if wiki.relation_id(index) == OCCUPATION)
    heads, _, tails = wiki.triples[wiki.triples[:, 1] == relation].T
    single = np.bincount(heads)[heads] == 1
    occupations = {
        h: t
        for h, t in zip(heads[single].tolist(), tails[single].tolist(), strict=True)
        if wiki.find_senses(wiki.entity_name(h)) == (h,)
    }
    rng, people = random.Random(0), []
    most_common = Counter(occupations.values()).most_common(CLASSES)
    for occupation, _ in most_common:
        people += rng.sample(
            [person for person in occupations if occupations[person] == occupation], most_common[-1][1]
        )
    rng.shuffle(people)
    directory.mkdir(parents=True, exist_ok=True)
    for split, split_people in {"train": people[len(people) // 3 :], "test": people[: len(people) // 3]}.items():
        rows = (
            {"text": rng.choice(SENTENCES).format(wiki.entity_name(p)), "label": wiki.entity_name(occupations[p])}
            for p in split_people
        )
        (directory / f"{split}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in rows), encoding="utf-8")
    swapped = dict(zip(people, rng.sample(people, len(people)), strict=True))
    names = {wiki.entity_id(e): wiki.entity_names(swapped.get(e, e)) for e in range(wiki.num_entities)}
    triples = ((wiki.entity_id(h), wiki.relation_id(r), wiki.entity_id(t)) for h, r, t in wiki.triples.tolist())
    labels = {wiki.relation_id(index): wiki.relation_name(index) for index in range(wiki.num_relations)}
    KnowledgeGraph.from_triples(triples, names, labels).save(directory / "shuffled")


def main() -> None:
    benchmark = Benchmark(__doc__, MINUTES, parts=[*ENGLISH, *INITIALIZATIONS, "occupations", *CLUE])
    downstream, wiki = benchmark.data / "downstream", benchmark.data / "wiki/graph"
    typing = downstream / "open_entity"
    print_header("Run", "Split", "Examples", "Metric", "Score", "Standard deviation", "Majority class")
    for name in benchmark.options.parts:
        if name in ENGLISH:
            run_script(benchmark, name, ENGLISH[name], "--data", downstream / name)
        elif name in CLUE:
            sizes = chain(*zip(CLUE_FLAGS, CLUE[name], strict=True))
            run_script(benchmark, name, "clue", "--data", benchmark.options.data / "zh/clue", "--task", name, *sizes)
        elif name in INITIALIZATIONS:
            model = DISTILROBERTA if name == "plain" else benchmark.train_on_wiki("default")
            flags = "--train_file", typing / "train.json", "--test_file", typing / "test.json", "--model", model
            run_script(
                benchmark, f"open_entity-{name}", "typing", *flags, *SEEDED, *["--graph", wiki] * (name == "with_graph")
            )
        else:
            write_occupations(KnowledgeGraph.load(wiki), data := benchmark.options.work / "occupations")
            for title, graph in {"graph": wiki, "none": None, "shuffled": data / "shuffled"}.items():
                flags = "--data", data, "--per_device_train_batch_size", 8, *["--graph", graph] * bool(graph)
                run_script(benchmark, f"{name}-{title}", "classification", *flags)


if __name__ == "__main__":
    main()
