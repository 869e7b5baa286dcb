"""A generated graph of Wikidata5M's size, and a tenth of it: compiling, opening, editing, preparing and collating.

Each measurement comes from a new process, which imports only what it needs. Memory is read from Linux's /proc.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import modeling_kehrl as kehrl
from modeling_kehrl import KnowledgeGraph

SENTENCES, MODEL = (10_000, 100_000), "FacebookAI/roberta-base"
Measurements = dict[str, Any]


def read_memory_mb(field: str) -> int:
    """`VmHWM` is the peak of all resident memory, and `RssAnon` the current private memory."""
    lines = Path("/proc/self/status").read_text(encoding="utf-8").splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) // 1024


def time_call(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def measure_compilation(directory: Path) -> Measurements:
    return {
        "Compile, s": time_call(lambda: KnowledgeGraph.load(directory / "graph")),
        "Its peak, MB": read_memory_mb("VmHWM"),
    }


def measure_loading(directory: Path) -> Measurements:
    measurements = {
        "Open and link, ms": 1000 * time_call(lambda: KnowledgeGraph.load(directory / "graph").link("A sentence."))
    }
    graph = KnowledgeGraph.load(directory / "graph")
    head, relation, _ = graph.triples[graph.num_triples // 2]
    for name, tail in {"Change a fact, ms": "Q1", "The same, to a new name, ms": "Ada Quill"}.items():
        fact = graph.entity_id(head), graph.relation_id(relation), tail
        measurements[name] = 1000 * time_call(partial(graph.edit, change=[fact]))
    return measurements


def load_processor(directory: Path) -> "kehrl.KehrlProcessor":
    from datasets import disable_progress_bars

    disable_progress_bars()
    return kehrl.KehrlProcessor.from_pretrained(MODEL, KnowledgeGraph.load(directory / "graph"))


def measure_preparation(directory: Path, sentences: int) -> Measurements:
    """On one thread. The second call finds the text rows in the cache, and adds the fact rows."""
    processor, corpus = load_processor(directory), kehrl.load_corpus(directory / f"corpus-{sentences}.txt")
    tokenize_seconds = time_call(lambda: corpus.map(lambda batch: processor.tokenizer(batch["text"]), batched=True))
    before = peak = read_memory_mb("RssAnon")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(
            lambda: [time_call(partial(processor.prepare, corpus, t, num_proc=1)) for t in (False, True)]
        )
        while not wait([future], timeout=0.05).done:
            peak = max(peak, read_memory_mb("RssAnon"))
    link_seconds, remaining_seconds = future.result()
    return {
        f"Prepare {sentences:,} sentences, s": link_seconds + remaining_seconds,
        f"Memory added by preparing {sentences:,}, MB": peak - before,
        f"Link and tokenize {sentences:,}, against tokenizing": f"{link_seconds / tokenize_seconds:.2f}",
    }


def measure_collation(directory: Path, processor: "kehrl.KehrlProcessor") -> Measurements:
    """Collates as a spawned data-loader worker does."""
    from datasets import load_from_disk

    rows, collator = load_from_disk(directory / "rows"), kehrl.KnowledgeMaskingCollator(processor)
    processor.encoder.ids(["a"])
    before, batches = (
        read_memory_mb("RssAnon"),
        (rows.__getitems__(range(n, n + 32)) for n in range(0, len(rows) - 32, 32)),
    )
    total = sum(time_call(partial(collator, batch)) for batch in batches)
    return {
        "Rows collated a second": round(len(rows) / total),
        "Memory of a worker, MB": read_memory_mb("RssAnon") - before,
    }


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_graph(directory: Path, fraction: float) -> Measurements:
    from generated import write_synthetic_data

    run_in_subprocess(write_synthetic_data, directory, fraction, SENTENCES)
    measurements = run_in_subprocess(measure_compilation, directory) | run_in_subprocess(measure_loading, directory)
    for sentences in SENTENCES:
        measurements |= run_in_subprocess(measure_preparation, directory, sentences)
    processor = load_processor(directory)
    rows = processor.prepare(kehrl.load_corpus(directory / f"corpus-{SENTENCES[-1]}.txt"), num_proc=1)
    rows.shuffle(0).take(30_000).save_to_disk(directory / "rows")
    graph = processor.require_graph()
    size = {"Entities": f"{graph.num_entities:,}", "Triples": f"{graph.num_triples:,}"}
    return size | measurements | run_in_subprocess(measure_collation, directory, processor)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shares", nargs="+", type=float, default=[0.1, 1.0], help="fractions of the full size")
    fractions = parser.parse_args().shares
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"KEHRL_CACHE": directory, "HF_DATASETS_CACHE": directory, "TOKENIZERS_PARALLELISM": "false"}
        columns = [measure_graph(Path(directory, str(fraction)), fraction) for fraction in fractions]
    from common import print_header, print_row

    print_header("Share of the full size", *map(str, fractions))
    for name in columns[0]:
        print_row(name, *(column[name] for column in columns))


if __name__ == "__main__":
    main()
