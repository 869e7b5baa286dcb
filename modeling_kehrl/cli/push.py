"""`kehrl push`: upload a checkpoint to the Hub."""

import argparse

from ..hub.push import push
from ..reporting.terminal import print_lines


def main(argv: list[str]) -> None:
    description = "Upload a checkpoint's weights, tokenizer, code and card. Other files need a flag."
    parser = argparse.ArgumentParser("kehrl push", description=description)
    parser.add_argument("model", help="a checkpoint's directory")
    parser.add_argument("repo", help="a Hub id, such as owner/name")
    parser.add_argument("--public", action="store_true", help="create, or allow pushing to, a public repository")
    parser.add_argument("--with_graph", action="store_true", help="also upload the graph that it was trained with")
    parser.add_argument("--with_report", action="store_true", help="also upload a pre-training run's report")
    parser.add_argument("--revision", help="the branch to push to")
    args = parser.parse_args(argv)
    url = push(args.model, args.repo, not args.public, args.with_graph, args.with_report, revision=args.revision)
    print_lines(f"Pushed to {url}")
