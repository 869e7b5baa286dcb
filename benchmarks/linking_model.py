"""Train linkers with `kehrl finetune`, and measure their accuracy and speed.

    python benchmarks/linking_model.py {aliases,ncbi,wiki,speed} OUTPUT_DIRECTORY [--split dev]

The data is in $KEHRL_DATA. A linker that is already in OUTPUT_DIRECTORY is not trained again.

aliases  NCBI Disease, from the graph alone.
ncbi     NCBI Disease, with its training set.
wiki     Wikipedia mentions whose name has several senses, against the rule that takes the sense with the most triples.
speed    CPU time against the encoder alone, and with a tenth of the names. It uses the linkers above that exist.
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from modeling_kehrl import EntityLinker, KnowledgeGraph
from modeling_kehrl.cli import main as run_kehrl

DATA = Path(os.environ.get("KEHRL_DATA", "."))
NCBI, WIKI = DATA / "tasks/ncbi_disease", DATA / "en/wiki"
WIKI_OPTIONS = ("--max_train_examples", 6000, "--max_eval_examples", 100, "--num_train_epochs", 2)
BLOCK_LINES, MARGIN_LINES = 1000, 25  # an article's sentences are consecutive, so a margin separates the splits


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def train_linker(directory: Path, graph: Path, *options: Any) -> None:
    if not (directory / "kehrl_linker.json").exists():
        started = time.process_time()
        arguments = ["finetune", "--task", "linking", "--graph", graph, "--output_dir", directory, *options]
        if status := run_kehrl([*map(str, arguments)]):
            raise SystemExit(status)
        print(f"Training took {(time.process_time() - started) / 60:.1f} CPU minutes.")


def measure_ncbi(directory: Path, split: str, *options: Any) -> None:
    train_linker(directory, NCBI / "graph", *options)
    command = ["link", "--model", directory, "--input", NCBI / f"linking/{split}.jsonl"]
    for title, flags in (("Gold spans", []), ("Raw abstracts", ["--ignore_links"])):
        print(title)
        run_kehrl([*map(str, command), "--output", os.devnull, *flags])


def split_wiki(graph: KnowledgeGraph) -> dict[str, list[dict[str, Any]]]:
    """Returns the rows that have an `ambiguous` link: its text is a name of its entity and of another."""
    splits: dict[str, list[dict[str, Any]]] = {"train": [], "dev": [], "test": []}
    for index, row in enumerate(read_rows(WIKI / "corpus.jsonl")):
        block, line = divmod(index, BLOCK_LINES)
        split = "test" if block % 4 == 0 else "dev" if block % 8 == 1 else "train"
        row["ambiguous"] = [
            link
            for link in row["entities"]
            if len(senses := graph.find_senses(row["text"][link["start"] : link["end"]])) > 1
            and graph.find_entity(link["id"]) in senses
        ]
        if row["ambiguous"] and (split == "train" or MARGIN_LINES <= line < BLOCK_LINES - MARGIN_LINES):
            splits[split].append(row)
    return splits


def measure_wiki(directory: Path, split: str) -> None:
    splits = split_wiki(graph := KnowledgeGraph.load(WIKI / "graph"))
    for name in ("train", "dev"):
        lines = (json.dumps(row) + "\n" for row in splits[name])
        (directory.parent / f"wiki_{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    files = ["--train_file", directory.parent / "wiki_train.jsonl", "--dev_file", directory.parent / "wiki_dev.jsonl"]
    train_linker(directory, WIKI / "graph", *files, *WIKI_OPTIONS)
    rows = splits[split]
    results = EntityLinker(model=directory)([row["text"] for row in rows], [row["ambiguous"] for row in rows])
    errors = dict.fromkeys(("mentions", "most triples", "graph.link's first sense", "linker"), 0)
    for row, predictions in zip(rows, results, strict=True):
        for link, prediction in zip(row["ambiguous"], predictions, strict=True):
            senses, gold = graph.find_senses(row["text"][link["start"] : link["end"]]), graph.find_entity(link["id"])
            outcomes = (
                True,
                max(senses, key=graph.get_degree) != gold,
                senses[0] != gold,
                prediction["id"] != link["id"],
            )
            errors = {name: count + outcome for (name, count), outcome in zip(errors.items(), outcomes, strict=True)}
    print("Errors:", errors)


def compare_times(batches: Sequence[Any], *contenders: Callable[[Any], object]) -> list[float]:
    """Returns each contender's CPU seconds. They take turns, and the first batch only warms them up."""
    seconds = [0.0] * len(contenders)
    for batch_index, batch in enumerate(batches):
        for index, contender in enumerate(contenders):
            started = time.process_time()
            contender(batch)
            seconds[index] += (time.process_time() - started) * (batch_index > 0)
    return seconds


def compare_with_encoder(directory: Path, rows: list[dict[str, Any]], batch_size: int) -> None:
    """The baseline tokenizes the texts and encodes them in batches of equal length, so it has no padding."""
    encoder = (linker := EntityLinker(model=directory, device="cpu")).model.encoder

    @torch.no_grad()
    def encode_texts(texts: list[str]) -> None:
        token_rows = encoder.tokenizer(texts, truncation=True)["input_ids"]
        for length in {*map(len, token_rows)}:
            encoder.model(torch.tensor([ids for ids in token_rows if len(ids) == length]))

    batches = [[row["text"] for row in rows[start : start + batch_size]] for start in range(0, len(rows), batch_size)]
    encoder_seconds, linker_seconds = compare_times(batches, encode_texts, linker)
    print(f"{directory.name}: {linker_seconds / encoder_seconds:.2f} times the encoder's time")


def compare_graph_sizes(directory: Path, rows: list[dict[str, Any]]) -> None:
    """Resolves each distinct mention alone, with its last letter removed so that it needs a search."""
    graph = (large := EntityLinker(model=directory, device="cpu")).graph
    names = {graph.entity_id(entity): graph.entity_names(entity) for entity in range(0, graph.num_entities, 10)}
    ids = [*names]  # each entity keeps its number of outgoing triples, so that reranking costs the same
    triples = [
        (ids[head // 10], "parent", ids[tail // 10]) for head, _, tail in graph.triples.tolist() if head % 10 == 0
    ]
    small = EntityLinker(KnowledgeGraph.from_triples(triples, names), directory, "cpu")
    texts = sorted({row["text"][link["start"] : link["end"] - 1] for row in rows for link in row["entities"]} - {""})
    contenders = [
        lambda batch, linker=linker: linker(batch, [[(0, len(t))] for t in batch]) for linker in (small, large)
    ]
    small_seconds, large_seconds = compare_times([texts[start::8] for start in range(8)], *contenders)
    counts = [len(linker.model.search.parts[0].trie) for linker in (small, large)]
    print(f"{counts[1]:,} names against {counts[0]:,}: {large_seconds / small_seconds:.2f} times the time a mention")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["aliases", "ncbi", "wiki", "speed"])
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    args = parser.parse_args()
    args.output_directory.mkdir(parents=True, exist_ok=True)
    directory = args.output_directory / args.benchmark
    if args.benchmark == "aliases":
        measure_ncbi(directory, args.split)
    elif args.benchmark == "ncbi":
        files = ["--train_file", NCBI / "linking/train.jsonl", "--dev_file", NCBI / "linking/dev.jsonl"]
        measure_ncbi(directory, args.split, *files)
    elif args.benchmark == "wiki":
        measure_wiki(directory, args.split)
    else:
        abstracts, sentences = read_rows(NCBI / "linking/dev.jsonl"), read_rows(WIKI / "corpus.jsonl")[:1000]
        for name, rows, batch_size in (("aliases", abstracts, 10), ("ncbi", abstracts, 10), ("wiki", sentences, 100)):
            if (args.output_directory / name / "kehrl_linker.json").exists():
                compare_with_encoder(args.output_directory / name, rows, batch_size)
        if (args.output_directory / "aliases").exists():
            compare_graph_sizes(args.output_directory / "aliases", abstracts)


if __name__ == "__main__":
    main()
