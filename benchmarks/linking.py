"""Measure the built-in linker against the links of two corpora.

    python benchmarks/linking.py DATA [--baseline CHECKOUT]

DATA holds `en/wiki` and `en/biomed`, each with a `graph` directory and a `corpus.jsonl`; it defaults to $KEHRL_DATA.
A mention is correct if it has a link's exact span and the link's entity among its senses. The linker's rules were
chosen on every fourth block of 100 lines ("tuning"); the other lines ("held out") give the reported results.
The subjects of `en/facts/open_book` are linked in their lower-cased questions. With `--baseline`, the linker of another
checkout runs on the same rows, in turns, and the ratio of the speeds is printed.
"""

import argparse
import importlib.util
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from modeling_kehrl.graph import KnowledgeGraph


def evaluate_linker(graph: KnowledgeGraph, rows: list[dict[str, Any]]) -> dict[str, float]:
    started = time.process_time()
    linked = [graph.link(row["text"]) for row in rows]
    seconds = time.process_time() - started
    link_count = correct_count = recalled_count = top_five_count = 0
    for row, mentions in zip(rows, linked, strict=True):
        gold = {(link["start"], link["end"], graph.find_entity(link["id"])) for link in row["entities"]}
        hits = [sum((m.start, m.end, entity) in gold for entity in m.entities) for m in mentions]
        link_count += len(gold)
        correct_count += sum(map(bool, hits))
        recalled_count += sum(hits)
        top_five_count += sum(hits[:5])
    total = sum(map(len, linked))
    return {
        "rows": len(rows),
        "mentions_a_row": total / len(rows),
        "precision": 100 * correct_count / total,
        "recall": 100 * recalled_count / link_count,
        "recall_best_five": 100 * top_five_count / link_count,
        "rows_a_second": round(len(rows) / seconds),
    }


def read_rows(path: Path) -> list[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def evaluate_lower_case(directory: Path, graph: KnowledgeGraph) -> float:
    """Returns the percentage of the questions in `directory` whose subject is linked in lower case."""
    templates = {row["relation"]: row["template"] for row in read_rows(directory / "relations.jsonl")}
    hits = []
    for fact in (row for path in directory.glob("facts/*.jsonl") for row in read_rows(path)):
        question = templates[fact["predicate_id"]].replace("[X]", fact["sub_label"]).replace("[Y]", "what").lower()
        hits.append(any(graph.find_entity(fact["sub_uri"]) in mention.entities for mention in graph.link(question)))
    return 100 * sum(hits) / len(hits)


def compare_speed(checkout: Path, source: Path, texts: list[str]) -> float:
    """Returns rows a second relative to `checkout`. Both graphs are newly opened, so their caches start empty."""
    package = checkout / "modeling_kehrl"
    spec: Any = importlib.util.spec_from_file_location("baseline", package / "__init__.py")
    sys.modules["baseline"] = importlib.util.module_from_spec(spec)
    graphs = [cls.load(source) for cls in (importlib.import_module("baseline.graph").KnowledgeGraph, KnowledgeGraph)]
    seconds = [0.0, 0.0]
    for start in range(0, len(texts), 200):
        for index, graph in enumerate(graphs):
            started = time.process_time()
            for text in texts[start : start + 200]:
                graph.link(text)
            seconds[index] += time.process_time() - started
    return seconds[0] / seconds[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("KEHRL_DATA"), metavar="DATA")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT", help="another version, to compare speeds with")
    args = parser.parse_args()
    if args.data is None:
        parser.error("name the data directory, or set KEHRL_DATA")

    results, other = {}, {}
    for corpus in ("wiki", "biomed"):
        graph = KnowledgeGraph.load(args.data / "en" / corpus / "graph")
        rows = read_rows(args.data / "en" / corpus / "corpus.jsonl")
        graph.link(rows[0]["text"])  # builds the variant index, unless it is cached
        questions = args.data / "en/facts/open_book"
        if corpus == "wiki":
            other["lower-case subjects"] = evaluate_lower_case(questions, KnowledgeGraph.load(questions / "graph"))
            other["lower-case subjects, wiki graph"] = evaluate_lower_case(questions, graph)
        if args.baseline:
            texts = [row["text"] for row in rows]
            other[f"{corpus}, relative speed"] = compare_speed(
                args.baseline, args.data / "en" / corpus / "graph", texts
            )
        results[f"{corpus}, tuning"] = evaluate_linker(graph, [row for n, row in enumerate(rows) if n // 100 % 4 == 0])
        results[f"{corpus}, held out"] = evaluate_linker(
            graph, [row for n, row in enumerate(rows) if n // 100 % 4 != 0]
        )
    if args.json:
        print(json.dumps(results | other))
        return
    print(" " * 17 + "".join(f"{column.replace('_', ' '):>17}" for column in results["wiki, tuning"]))
    for part, metrics in results.items():
        print(f"{part:<17}" + "".join(f"{round(value, 1):>17,}" for value in metrics.values()))
    for name, value in other.items():
        print(f"{name}: {value:.2f}")


if __name__ == "__main__":
    main()
