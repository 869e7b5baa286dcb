"""Preparing a corpus against tokenizing it alone, both as a `datasets` map in one process, and collating its rows."""

import argparse
from collections.abc import Callable
from time import perf_counter, process_time

from common import print_header, print_row
from datasets import Dataset, disable_progress_bars
from transformers import AutoTokenizer

from modeling_kehrl import KehrlConfig, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, load_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", required=True)
    parser.add_argument("--graph", required=True)
    parser.add_argument("--model", default="FacebookAI/roberta-base", help="only its tokenizer is loaded")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--ignore_links", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu_time", action="store_true", help="measure CPU time instead of wall time")
    options = parser.parse_args()
    disable_progress_bars()
    clock = process_time if options.cpu_time else perf_counter
    config = KehrlConfig.from_pretrained(options.model, recipe=options.recipe)
    tokenizer, graph = AutoTokenizer.from_pretrained(options.model), KnowledgeGraph.load(options.graph)
    corpus = load_corpus(options.corpus, documents=config.next_sentence)
    corpus = corpus.remove_columns("entities") if options.ignore_links else corpus
    corpus = Dataset.from_dict(corpus.to_dict(), corpus.features)  # in memory, where no result is cached
    processor = KehrlProcessor(tokenizer, graph, config)

    def time_call(function: Callable[[], object]) -> float:
        start = clock()
        function()
        return clock() - start

    def tokenize_corpus() -> None:
        corpus.map(
            lambda batch: tokenizer(batch["text"], verbose=False), batched=True, remove_columns=corpus.column_names
        )

    functions = tokenize_corpus, lambda: processor.prepare(corpus, training=False, num_proc=1)
    tokenize_seconds, link_seconds = map(
        min, zip(*([time_call(function) for function in functions] for _ in range(options.rounds)), strict=True)
    )
    total_seconds = time_call(lambda: processor.prepare(corpus, num_proc=1))
    rows = list(processor.prepare(corpus).shuffle(0).take(min(len(corpus), 20_000)))
    collator = KnowledgeMaskingCollator(processor)
    collate_seconds = time_call(lambda: [len(collator(rows[start : start + 32])) for start in range(0, len(rows), 32)])
    print_header(
        "Texts", "Tokenizing, s", "With linking and rows, s", "Ratio", "All of `prepare`, s", "Rows collated a second"
    )
    print_row(
        len(corpus),
        tokenize_seconds,
        link_seconds,
        f"{link_seconds / tokenize_seconds:.2f}",
        total_seconds,
        round(len(rows) / collate_seconds),
    )


if __name__ == "__main__":
    main()
