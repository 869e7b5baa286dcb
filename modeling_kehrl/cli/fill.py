"""`kehrl fill`: fill in [MASK], and show which facts were used."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ..graph.flags import add_graph_flags, load_graph
from ..reporting.heat_map import print_explanation
from ..reporting.pages import check_page_path, render_explanation, write_page
from ..utils.errors import InputError
from . import GRAPH_HELP


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("kehrl fill", description="Fill in [MASK], and show which facts were used.")
    parser.add_argument("model", help="a Kehrl checkpoint or a plain masked LM: a directory or a Hub id")
    parser.add_argument("text", help="a text with one [MASK] or more")
    parser.add_argument("--graph", help=f"answer open-book, from {GRAPH_HELP}")
    parser.add_argument("--top_k", type=int, default=5, help="predictions for each mask (default: 5)")
    parser.add_argument("--html", type=Path, help="also write the explanation to this .html file")
    parser.add_argument("--json", action="store_true", help="print one JSON object, with every candidate")
    add_graph_flags(parser)
    args = parser.parse_args(argv)
    if args.top_k < 1:
        raise InputError(f"--top_k must be at least 1, not {args.top_k}")
    check_page_path(args.html)
    graph = load_graph(args.graph, args)

    # These are slow to import, so the arguments are checked first.
    from ..inference.explain import explain
    from ..inference.loading import load_model, load_processor

    model, processor = load_model(args.model), load_processor(args.model, graph)
    explanation = explain(model, processor, args.text, open_book=graph is not None, top_k=args.top_k)
    if args.html:
        write_page(args.html, render_explanation(explanation))
    if args.json:
        print(json.dumps(asdict(explanation)))
    else:
        print_explanation(explanation)
