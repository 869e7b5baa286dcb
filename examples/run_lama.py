"""LAMA's T-REx and Google-RE, each with its UHN subset, for a plain or a Kehrl checkpoint.

    python examples/run_lama.py --model FacebookAI/roberta-base --data lama/

`--data` contains TREx/, Google_RE/, relations.jsonl and common_vocab_cased.txt. With `--graph` it is open-book.
"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from modeling_kehrl import InputError, Prober
from modeling_kehrl.graph.flags import add_graph_flags, load_graph
from modeling_kehrl.inference.loading import load_model, load_processor
from modeling_kehrl.utils.devices import autocast_context, get_default_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="a plain or Kehrl checkpoint: a directory or a Hub id")
    parser.add_argument("--data", required=True, type=Path, help="the LAMA directory")
    parser.add_argument("--graph", help="answer open-book, from this graph")
    parser.add_argument("--bf16", action="store_true", help="run the encoder in bfloat16")
    parser.add_argument("--output", type=Path, help="a JSON file for the scores of every relation")
    add_graph_flags(parser)
    args = parser.parse_args()

    graph = load_graph(args.graph, args)
    model, processor = load_model(args.model).to(get_default_device()), load_processor(args.model, graph)
    prober = Prober(model, processor, open_book=graph is not None, vocab=args.data / "common_vocab_cased.txt")
    print(f"{'Open-book' if graph else 'Closed-book':14} {'P@1':>5} {'Majority':>9} {'Kept':>7} {'Dropped':>8}")
    results = {}
    for dataset in ("TREx", "Google_RE"):
        for name, uhn in {dataset: False, f"{dataset} UHN": True}.items():
            with autocast_context(model.device, args.bf16):
                result = prober.score(args.data / dataset, uhn)
            dropped = sum(result.dropped.values())
            print(f"{name:14} {result.p_at_1:5.1f} {result.majority:9.1f} {result.facts:7,} {dropped:8,}", flush=True)
            results[name] = asdict(result)
    if args.output:
        args.output.write_text(json.dumps(results, indent=2), encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
