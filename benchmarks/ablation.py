"""The default recipe with one component changed at a time, at an equal, short budget.

Open-book columns are from a run on Wikipedia sentences, and the closed-book one from a run on the taught facts.
Where a variant has three seeds, a cell is their mean and range. A fixed triple rule is scored with the answer-length
filter.
"""

from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from common import DISTILROBERTA, OPEN_BOOK, Benchmark, print_header, print_row
from datasets import Dataset
from transformers import AutoTokenizer, PrinterCallback, Trainer, TrainingArguments, set_seed

from modeling_kehrl import KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, hold_out, load_corpus
from modeling_kehrl.inference.loading import load_model
from modeling_kehrl.training.options import RECIPE_TRAINING_DEFAULTS, TRAINING_DEFAULTS
from modeling_kehrl.training.time_limit import UNLIMITED_STEPS, TimeLimit
from modeling_kehrl.utils.devices import get_default_device, has_native_bf16


class Variant(NamedTuple):
    settings: dict[str, Any]
    seeds: int = 1
    closed_book_seeds: int = 0


VARIANTS = {
    "default": Variant({}, seeds=3, closed_book_seeds=3),
    "kehrl": Variant({"recipe": "kehrl"}, closed_book_seeds=1),
    "no_fact_masking": Variant({"fact_rows": 0}, closed_book_seeds=3),
    "no_triple_policy": Variant({"triple_policy": "prior"}, seeds=3),
    "with_prior": Variant({"prior_weight": 0.5}, seeds=3),
    "all_entities": Variant({"entity_policy": "all"}, seeds=3),
    "long_tail_entities": Variant({"entity_policy": "long_tail"}),
    "frequent_entities": Variant({"entity_policy": "frequent"}),
    "no_entities": Variant({"entity_policy": "none"}),
}


def format_mean_and_range(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{fmean(values):.1f} ({min(values):.1f}–{max(values):.1f})"


def train_variant(
    corpus: Dataset, graph: KnowledgeGraph, settings: dict[str, Any], seed: int, minutes: float, directory: str
) -> None:
    """Trains as `kehrl pretrain` does, without its evaluation, which would take as long as the training."""
    set_seed(seed)
    model = load_model(DISTILROBERTA, **settings)
    processor = KehrlProcessor(AutoTokenizer.from_pretrained(DISTILROBERTA), graph, model.config)
    options = TRAINING_DEFAULTS | RECIPE_TRAINING_DEFAULTS.get(model.config.recipe, {})
    options |= {
        "bf16": has_native_bf16(),
        "use_cpu": get_default_device().type == "cpu",
        "dataloader_pin_memory": False,
    }
    args = TrainingArguments(
        directory, max_steps=UNLIMITED_STEPS, seed=seed, save_strategy="no", disable_tqdm=True, **options
    )
    collator, rows = KnowledgeMaskingCollator(processor, seed), processor.prepare(corpus)
    trainer = Trainer(model, args, collator, rows, processing_class=processor, callbacks=[TimeLimit(minutes)])
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    trainer.save_model()


def main() -> None:
    benchmark = Benchmark(__doc__, minutes=1.5, parts=VARIANTS)
    wiki, taught, minutes = benchmark.data / "wiki", benchmark.data / "facts/taught", benchmark.options.minutes
    corpus, graph, _ = hold_out(
        benchmark.open_book, load_corpus(wiki / "corpus.jsonl"), KnowledgeGraph.load(wiki / "graph")
    )
    print_header("Variant", *(f"{column}, open-book" for column in OPEN_BOOK), "Taught, closed-book")
    with TemporaryDirectory() as directory:
        for name in benchmark.options.parts:
            settings, seeds, closed_book_seeds = VARIANTS[name]
            scores: dict[str, list[float]] = {column: [] for column in (*OPEN_BOOK, "Taught")}
            for seed in range(seeds):
                train_variant(corpus, graph, settings, seed, minutes, directory)
                for column in OPEN_BOOK:
                    scores[column].append(benchmark.score_open_book(directory, column).p_at_1)
            for seed in range(closed_book_seeds):
                facts = load_corpus(taught / "corpus.txt"), KnowledgeGraph.load(taught / "graph.tsv")
                train_variant(*facts, settings, seed, minutes, directory)
                scores["Taught"].append(benchmark.score(directory, taught).p_at_1)
            print_row(name, *map(format_mean_and_range, scores.values()))


if __name__ == "__main__":
    main()
