"""`kehrl predict`: a fine-tuned head's predictions for a file, as JSON Lines."""

import argparse
import json
from pathlib import Path

from ..graph.flags import add_graph_flags, load_graph
from ..utils.errors import InputError
from . import GRAPH_HELP


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("kehrl predict", description="Print a fine-tuned head's predictions for a file.")
    parser.add_argument("model", help="a fine-tuned checkpoint: a directory or a Hub id")
    parser.add_argument("file", type=Path, help="one text per line, or records like those that the head was trained on")
    parser.add_argument("--graph", help=f"replaces the training graph: {GRAPH_HELP}")
    parser.add_argument("--linker", help="a trained linker (default: the one that the run was fine-tuned with)")
    parser.add_argument("--batch_size", type=int, default=64, help="examples per batch (default: 64)")
    parser.add_argument("--bf16", action="store_true", help="run the model in bfloat16")
    add_graph_flags(parser)
    args = parser.parse_args(argv)
    if args.batch_size < 1:
        raise InputError(f"--batch_size must be at least 1, not {args.batch_size}")
    if not args.file.is_file():
        raise InputError(f"{args.file}: no such file")
    graph = load_graph(args.graph, args)

    # These are slow to import, so the arguments are checked first.
    from ..tasks.prediction import Predictor
    from ..utils.devices import autocast_context

    predictor = Predictor.from_pretrained(args.model, graph, args.batch_size, args.linker)
    with autocast_context(predictor.model.device, args.bf16):
        for prediction in predictor.from_file(args.file):
            print(json.dumps(prediction, ensure_ascii=False))
