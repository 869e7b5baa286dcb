"""`kehrl probe`: LAMA's precision at 1, for each relation."""

import argparse
import json
from dataclasses import asdict
from typing import Any

from ..graph.flags import add_graph_flags, load_graph
from ..reporting.terminal import print_lines, print_table
from . import GRAPH_HELP


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("kehrl probe", description="Score a model on LAMA-style facts.")
    parser.add_argument("model", help="a Kehrl checkpoint or a plain masked LM: a directory or a Hub id")
    parser.add_argument("--facts", required=True, help="a directory with a JSON Lines file for each relation")
    parser.add_argument("--graph", help=f"answer open-book, from {GRAPH_HELP}")
    parser.add_argument("--vocab", help="a file of the words to rank, one per line (default: the whole vocabulary)")
    parser.add_argument("--uhn", action="store_true", help="omit facts that are guessable from the subject's name")
    parser.add_argument("--bf16", action="store_true", help="run the encoder in bfloat16")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_graph_flags(parser)
    args = parser.parse_args(argv)
    graph = load_graph(args.graph, args)

    # These are slow to import, so the arguments are checked first.
    from ..data.lama import read_probes
    from ..evaluation.probing import probe
    from ..inference.loading import load_model, load_processor
    from ..utils.devices import autocast_context, get_default_device

    facts = read_probes(args.facts)
    model, processor = load_model(args.model).to(get_default_device()), load_processor(args.model, graph)
    with autocast_context(model.device, args.bf16):
        result = probe(model, processor, facts, open_book=graph is not None, vocab=args.vocab, uhn=args.uhn)
    if args.json:
        print(json.dumps(asdict(result)))
    else:
        _print_result(result)


def _print_result(result: Any) -> None:
    """Prints a `ProbeResult`."""

    def format_row(name: str, score: Any) -> list[str]:
        cells = [name, *("-" if value is None else f"{value:.1f}" for value in (score.p_at_1, score.majority))]
        cells += [f"{score.facts:,}", f"{sum(score.dropped.values()):,}"]
        return cells + [f"{score.linked:,}", f"{score.triples_per_query:.2f}"] * result.open_book

    columns = ["Relation", "P@1", "Majority", "Kept", "Dropped"] + ["Linked", "Triples per query"] * result.open_book
    print_table(columns, (format_row(*item) for item in [*result.relations.items(), ("All", result)]))
    mode = f"{'Open' if result.open_book else 'Closed'}-book{' UHN' if result.uhn else ''}"
    print_lines(f"{mode} P@1 is {result.p_at_1:.1f}: the mean over relations, ranking {result.ranked_words:,} words.")
    if result.dropped:
        print_lines("Dropped: " + ", ".join(f"{n:,} {cause.replace('_', ' ')}" for cause, n in result.dropped.items()))
    if result.skipped_relations:
        print_lines(f"Skipped relations, which have no file: {', '.join(result.skipped_relations)}")
