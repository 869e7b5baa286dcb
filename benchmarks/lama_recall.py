"""roberta-base trained on LAMA's facts and probed closed-book, against a run whose tails are shuffled.

This is training-set recall. The shuffled run's sentences are rewritten to state its tails, so that about as many of
its rows become questions. It shows how much comes from the task's form and from learning which answers are common.
"""

import json
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from common import Benchmark, get_autocast_context, load_checkpoint, print_header, print_row, read_record
from controls import replace_stated_tails
from datasets import Dataset

from modeling_kehrl import KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, Prober, load_corpus
from modeling_kehrl.data.questions import find_stated_tails
from modeling_kehrl.graph.readers import read_triples


def write_inputs(
    wiki: KnowledgeGraph, true_triples: Iterable[Sequence[str]], corpus: Path, work_directory: Path, name: str
) -> dict[str, Path]:
    """The `corpus` and `graph` of the run `name`. `wiki` supplies the names of entities and relations."""
    by_relation = defaultdict(list)
    for triple in true_triples:
        by_relation[triple[1]].append(triple)
    triples, new_tails, rng = [], dict[tuple[str, str], str](), random.Random(0)
    for values in by_relation.values():
        heads, relations, true_tails = zip(*values, strict=True)
        tails = rng.sample(true_tails, len(true_tails)) if name == "shuffled" else true_tails
        triples += zip(heads, relations, tails, strict=True)
        new_tails.update(zip(zip(heads, true_tails, strict=True), tails, strict=True))
    names = {
        entity_id: wiki.entity_names(wiki.find_entity(entity_id)) for triple in triples for entity_id in triple[::2]
    }
    relation_labels = {wiki.relation_id(index): wiki.relation_name(index) for index in range(wiki.num_relations)}
    graph_directory = work_directory / f"lama-{name}-graph"
    KnowledgeGraph.from_triples(triples, names, relation_labels).save(graph_directory)
    if name == "shuffled":
        labels = {entity: values[0] for entity, values in names.items()}
        lines = [json.dumps(replace_stated_tails(text, new_tails, labels)) + "\n" for text in load_corpus(corpus)]
        corpus = work_directory / "lama-shuffled-corpus.jsonl"
        corpus.write_text("".join(lines), encoding="utf-8")
    return {"corpus": corpus, "graph": graph_directory}


def count_question_rows(processor: KehrlProcessor, corpus: Dataset) -> int:
    """The text rows that state a triple of the graph, of which `question_rate` become questions."""
    rows = KnowledgeMaskingCollator(processor).load(processor.prepare(corpus, training=False))
    return sum(bool(find_stated_tails(processor.candidate_finder, row)) for row in rows)


def main() -> None:
    benchmark = Benchmark(__doc__, minutes=120, parts=["true", "shuffled"])
    wiki, triples = (
        KnowledgeGraph.load(benchmark.data / "wiki/graph"),
        [*read_triples(benchmark.data / "wiki/triples_lama.tsv")],
    )
    print_header(
        "Tails", "Question rows", "Steps", "Epochs", "T-REx", "Majority baseline", "T-REx UHN", "Majority baseline"
    )
    for name in benchmark.options.parts:
        files = write_inputs(wiki, triples, benchmark.data / "wiki/corpus_lama.jsonl", benchmark.options.work, name)
        directory = benchmark.train(f"lama-{name}", model="FacebookAI/roberta-base", **files)
        model, processor = load_checkpoint(directory)
        prober = Prober(model, processor, vocab=benchmark.data / "lama/common_vocab_cased.txt")
        with get_autocast_context():
            full_result, uhn_result = (prober.score(benchmark.data / "lama/TREx", uhn) for uhn in (False, True))
        record = read_record(directory)
        print_row(
            name,
            count_question_rows(processor, load_corpus(files["corpus"])),
            record["steps"],
            f"{record['log'][-1]['epoch']:.2f}",
            full_result.p_at_1,
            full_result.majority,
            uhn_result.p_at_1,
            uhn_result.majority,
        )


if __name__ == "__main__":
    main()
