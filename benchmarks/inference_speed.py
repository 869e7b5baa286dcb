"""Latency of the open-book pipeline, including linking, against the fill-mask pipeline on the same masked sentences."""

import argparse
from statistics import median
from time import perf_counter

from common import print_header, print_row
from transformers import pipeline

from modeling_kehrl import KnowledgeGraph, load_corpus
from modeling_kehrl.inference.loading import load_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="with `entities`: each text's last entity is masked")
    parser.add_argument("--graph", required=True)
    parser.add_argument("--model", default="FacebookAI/roberta-base")
    parser.add_argument(
        "--checkpoint", help="trained from --model; without it the policies are new, and keep the most triples"
    )
    parser.add_argument("--rounds", type=int, default=4, help="rounds of one batch and ten single sentences")
    options = parser.parse_args()
    plain_pipeline, graph = pipeline("fill-mask", options.model), KnowledgeGraph.load(options.graph)
    model = load_model(options.checkpoint or options.model)
    pipelines = plain_pipeline, pipeline("open-book-fill-mask", model, tokenizer=plain_pipeline.tokenizer, graph=graph)
    linked = ((record["text"], record["entities"]) for record in load_corpus(options.corpus).shuffle(0))
    last_links = ((text, max(links, key=lambda link: link["end"])) for text, links in linked if links)
    texts = (
        text[: link["start"]] + plain_pipeline.tokenizer.mask_token + text[link["end"] :] for text, link in last_links
    )

    def time_pipelines(size: int) -> list[float]:
        batch, times = [next(texts) for _ in range(size)], []
        for fill in pipelines:
            start = perf_counter()
            fill(batch, batch_size=size)
            times.append(perf_counter() - start)
        return times

    time_pipelines(4)  # to warm up
    print_header("Sentences a call", "Stock, ms", "Open-book, ms", "Ratio")
    for size, calls in {32: options.rounds, 1: 10 * options.rounds}.items():
        plain_seconds, kehrl_seconds = map(median, zip(*(time_pipelines(size) for _ in range(calls)), strict=True))
        print_row(
            size, round(1000 * plain_seconds), round(1000 * kehrl_seconds), f"{kehrl_seconds / plain_seconds:.2f}"
        )


if __name__ == "__main__":
    main()
