"""`kehrl graph`: compile a graph, or show its statistics."""

import argparse
import json
from typing import Any

from ..graph.flags import add_graph_flags, load_graph
from ..graph.summary import describe_graph
from ..reporting.summary import describe_coverage
from ..reporting.terminal import print_lines, print_table
from . import GRAPH_HELP

_MAX_COVERAGE_TEXTS = 20_000
_ROW_COUNTS = ("incomplete_rows", "repeated_rows", "false_rows", "shortened_values")
_TABLE_COLUMNS = {
    "commonest_relations": ("Most frequent relations", "Triples"),
    "ambiguous_names": ("Most ambiguous names", "Senses"),
    "most_linked": ("Most linked names", "Mentions"),
}


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kehrl graph", description="Compile a graph, or show its statistics.")
    actions = parser.add_subparsers(dest="action", required=True)
    build = actions.add_parser("build", help="compile a graph into a directory")
    build.add_argument("--output_dir", required=True, help="the directory to write the compiled graph to")
    info = actions.add_parser("info", help="show a graph's counts, relations, ambiguous names and triples")
    info.add_argument("--corpus", nargs="+", help=f"also show link coverage on up to {_MAX_COVERAGE_TEXTS:,} texts")
    info.add_argument("--text_column", default="text", help="the corpus's field or column that contains the text")
    for action in (build, info):
        action.add_argument("source", metavar="SOURCE", help=GRAPH_HELP)
        add_graph_flags(action)
        action.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def _print_statistics(statistics: dict[str, Any]) -> None:
    for name, columns in _TABLE_COLUMNS.items():
        if statistics.get(name):
            print_table(columns, ((text, f"{count:,}") for text, count in statistics[name]))
    print_table(["Example triples, as model input"], ([text] for text in statistics["examples"]))
    if "coverage" in statistics:
        corpus_size = "{texts:,} texts, {mentions:,} mentions".format(**statistics)
        print_lines(describe_coverage(statistics["coverage"] / 100, corpus_size)[0])


def main(argv: list[str]) -> None:
    args = _build_parser().parse_args(argv)
    graph = load_graph(args.source, args)
    counts = {"entities": graph.num_entities, "relations": graph.num_relations, "triples": graph.num_triples}
    counts |= {name: getattr(graph, name) for name in _ROW_COUNTS}
    if args.action == "build":
        graph.save(args.output_dir)
    statistics = describe_graph(graph) if args.action == "info" else {}
    if getattr(args, "corpus", None):
        from ..evaluation.corpus_statistics import compute_corpus_coverage  # slow to import

        statistics |= compute_corpus_coverage(graph, args.corpus, args.text_column, _MAX_COVERAGE_TEXTS)
    if args.json:
        print(json.dumps({**counts, "fingerprint": graph.fingerprint, **statistics}))
        return
    print_lines(*(f"{name.replace('_', ' '):<16} {count:,}" for name, count in counts.items()))
    print_lines(f"{'fingerprint':<16} {graph.fingerprint}")
    if statistics:
        _print_statistics(statistics)
    else:
        print_lines(f"{'saved in':<16} {args.output_dir}")
