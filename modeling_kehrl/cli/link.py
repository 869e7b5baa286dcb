"""`kehrl link`: links a file, or shows the mentions in one text and the matches that the linker skips."""

import argparse
import json
from importlib import import_module
from pathlib import Path
from typing import Any

from ..graph import KnowledgeGraph, Mention, SkippedMatch
from ..graph.flags import add_graph_flags, load_graph
from ..reporting.terminal import print_lines, print_table
from ..utils.errors import InputError
from . import GRAPH_HELP

_MAX_SHOWN_CANDIDATES = 4
_SCORES = ("rarity", "substitutability", "score")


def _print_matches(title: str, matches: list[dict[str, Any]], detail_key: str) -> None:
    rows = []
    for match in matches:
        names = [c["name"] if c["name"] == c["id"] else f"{c['name']} ({c['id']})" for c in match["candidates"]]
        if len(names) > _MAX_SHOWN_CANDIDATES:
            names[_MAX_SHOWN_CANDIDATES:] = [f"and {len(names) - _MAX_SHOWN_CANDIDATES} more"]
        rows.append((match["text"], f"{match['start']}-{match['end']}", str(match[detail_key]), "\n".join(names)))
    print_table((title, "Span", detail_key.capitalize(), "Candidates"), rows)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("kehrl link", description="Link a text or a file to a graph's entities.")
    parser.add_argument("text", nargs="?", help="the text to link, unless --input is given")
    parser.add_argument("--graph", help=f"{GRAPH_HELP} (default: the graph of --model)")
    parser.add_argument("--model", help="a linker from `kehrl finetune --task linking`: a directory or a Hub id")
    parser.add_argument("--input", help="a corpus in any format; its spans are resolved, and its ids are scored")
    parser.add_argument("--output", type=Path, help="the JSON Lines file to write (default: standard output)")
    parser.add_argument("--text_column", default="text", help="the field or column of --input that contains the text")
    parser.add_argument("--ignore_links", action="store_true", help="detect mentions even where --input has spans")
    parser.add_argument("--corpus", action="append", help="also show K-MLM's keywords, by this corpus's frequencies")
    parser.add_argument("--json", action="store_true", help="print one JSON object: the mentions, or a file's scores")
    add_graph_flags(parser)
    args = parser.parse_args(argv)
    if not (args.graph or args.model):
        raise InputError("--graph or --model is required")
    if (args.text is None) == (args.input is None):
        raise InputError("give either a text or --input")
    if args.input is None and (args.output or args.ignore_links):
        raise InputError("--output and --ignore_links need an --input")
    if args.input is not None and (args.corpus or (args.json and not args.output)):
        raise InputError("with --input, omit --corpus" if args.corpus else "with --input, --json needs an --output")
    return args


def main(argv: list[str]) -> None:
    args = _parse_arguments(argv)
    graph = load_graph(args.graph, args)
    if args.input is not None:
        import_module(".link_file", __package__).link_file(args, graph)  # slow to import
    elif args.model:
        from ..inference.linking.linker import EntityLinker  # slow to import

        linker = EntityLinker(graph, args.model)
        _show_text(args, linker.graph, linker.find_mentions(args.text))
    else:
        _show_text(args, graph, graph.link(args.text))


def _show_text(args: argparse.Namespace, graph: KnowledgeGraph, links: list[Mention]) -> None:
    text = args.text

    def describe_match(match: Mention | SkippedMatch, **details: Any) -> dict[str, Any]:
        span = {"text": text[match.start : match.end], "start": match.start, "end": match.end}
        candidates = [{"id": graph.entity_id(entity), "name": graph.entity_name(entity)} for entity in match.entities]
        return {**span, "candidates": candidates, **details}

    mentions = [describe_match(mention, score=round(mention.score, 2)) for mention in sorted(links)]
    matches = [] if args.model else graph.find_skipped_matches(text)
    skipped = [describe_match(match, reason=match.reason) for match in matches]
    result = {"mentions": mentions, "skipped": skipped}
    if args.corpus:
        from ..evaluation.corpus_statistics import score_keywords  # slow to import

        result["keywords"] = score_keywords(graph, text, args.corpus)
    if args.json:
        print(json.dumps(result))
        return
    if mentions:
        _print_matches("Mention", mentions, "score")
    else:
        print_lines("No mentions.")
    if skipped:
        _print_matches("Skipped", skipped, "reason")
    if args.corpus:
        rows = [(w["text"], *(f"{w[name]:.2f}" for name in _SCORES), "yes" * w["keyword"]) for w in result["keywords"]]
        print_table(("Word", *map(str.capitalize, _SCORES), "Keyword"), rows)
