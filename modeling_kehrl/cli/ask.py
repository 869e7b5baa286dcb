"""`kehrl ask`: answer questions with a graph's entities, and show the triples that lead to them."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..graph.flags import add_graph_flags, load_graph
from ..reporting.answers import print_answers
from ..reporting.pages import check_page_path, render_answers, write_page
from ..reporting.terminal import print_lines
from ..utils.errors import InputError
from . import GRAPH_HELP

DESCRIPTION = "Answer questions from a graph. With no QUESTION and no --input, read one question per line."


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("kehrl ask", description=DESCRIPTION)
    parser.add_argument("model", help="a Kehrl checkpoint: a directory or a Hub id")
    parser.add_argument("question", nargs="?", help="a question, or a sentence with one [MASK] for the whole answer")
    parser.add_argument("--graph", help=f"replaces the run's own graph: {GRAPH_HELP}")
    parser.add_argument("--input", type=Path, help="a question per line, or records with `question` and any `answers`")
    parser.add_argument("--output", type=Path, help="the JSON Lines file for the answers to --input (default: stdout)")
    parser.add_argument("--max_answers", type=int, default=1000, help="entities per hop; 0 for all (default: 1000)")
    parser.add_argument("--closed_book", action="store_true", help="rank the entities without reading any triple")
    parser.add_argument("--html", type=Path, help="also draw the paths in this .html file")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_graph_flags(parser)
    args = parser.parse_intermixed_args(argv)
    if args.question is not None and (args.input or not args.question.strip()):
        raise InputError("QUESTION and --input are mutually exclusive" if args.input else "the question is empty")
    if args.output and not args.input:
        raise InputError("--output needs --input")
    if args.html and args.question is None:
        raise InputError("--html needs a QUESTION")
    if args.input and not args.input.is_file():
        raise InputError(f"{args.input}: no such file")
    if args.output and args.output.exists() and (args.output.is_dir() or args.output.samefile(args.input)):
        raise InputError(f"--output {args.output} is a directory or the input file")
    check_page_path(args.html)
    return args


def _load_answerer(args: argparse.Namespace) -> Any:
    graph = load_graph(args.graph, args)

    # These are slow to import, so the arguments are checked first.
    from ..inference.answering import GraphAnswerer
    from ..inference.closed_book import ClosedBookAnswerer

    if args.closed_book:
        return ClosedBookAnswerer.from_pretrained(args.model, graph)
    return GraphAnswerer.from_pretrained(args.model, graph, args.max_answers)


def _answer_file(args: argparse.Namespace) -> None:
    """Writes only after the last answer, so that an invalid question leaves an existing output file intact."""
    from ..evaluation.answering import compute_answer_metrics
    from ..tasks.graph_qa import QuestionReader, answer_examples

    reader = QuestionReader()
    examples = list(reader.read_examples(reader.read_file(args.input)))
    results = answer_examples(_load_answerer(args), examples)
    lines = (json.dumps(result.to_dict(), ensure_ascii=False) + "\n" for result in results)
    metrics = compute_answer_metrics(results, [example.label for example in examples])
    summary = f"Answered {sum(bool(result.answers) for result in results):,} of {len(results):,} questions."
    summary += (
        " Hits@1 {hits_at_1:.1f}, F1 {f1:.1f}, on {examples:,} with `answers`.".format(**metrics) if metrics else ""
    )
    if args.output is None:
        sys.stdout.writelines(lines)
        print(summary, file=sys.stderr)
        return
    args.output.parent.mkdir(parents=True, exist_ok=True)
    with args.output.open("w", encoding="utf-8") as file:
        file.writelines(lines)
    print(json.dumps({"questions": len(results), **metrics}) if args.json else summary)


def _read_questions() -> Iterator[str]:
    while True:
        if sys.stdin.isatty():
            print("Question (Ctrl-D to exit): ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            yield line.strip()


def main(argv: list[str]) -> None:
    args = _parse_arguments(argv)
    if args.input:
        _answer_file(args)
        return
    answerer = _load_answerer(args)
    for question in _read_questions() if args.question is None else [args.question]:
        try:
            result = answerer(question)
        except InputError as error:
            if args.question is not None or not sys.stdin.isatty():
                raise
            print_lines(f"error: {error}")
            continue
        if args.html:
            write_page(args.html, render_answers(result))
        if args.json:
            print(json.dumps(result.to_dict(), ensure_ascii=False), flush=True)
        else:
            print_answers(result)
