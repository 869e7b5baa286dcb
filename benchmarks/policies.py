"""Compares the policies with fixed rules, and measures which mentions they drop."""

from collections import Counter
from typing import Any

import torch
from common import Benchmark, get_autocast_context, load_checkpoint, print_header, print_row, read_record
from open_book import MINUTES
from torch import Tensor
from transformers import set_seed

from modeling_kehrl import KehrlForMaskedLM, KnowledgeMaskingCollator, load_corpus

RULES = [("prior", 2), ("prior", 1), ("all", 2), ("random", 2)]  # with their budgets
TEXTS, BATCH_SIZE = 384, 32
MIN_GAIN = 0.05  # in the sum of the masked tokens' probabilities, for a mention to count as helpful


def compare_with_rules(benchmark: Benchmark) -> None:
    """Each rule is evaluated on the backbone that trained with the policies, and on one that trained with a rule.

    The rules are scored with the answer-length filter.
    """
    runs = {"the policies": benchmark.train_on_wiki("default")}
    runs["the prior rule"] = benchmark.train_on_wiki("rules", entity_policy="all", triple_policy="prior")
    print_header("Trained with", "Steps", "Triples chosen by", "Cued, open-book", "Triples a query")
    for name, directory in runs.items():
        for rule, budget in [("learned", 2)] * (name == "the policies") + RULES:
            set_seed(0)
            rules = (
                {} if rule == "learned" else {"entity_policy": "all", "triple_policy": rule, "triple_budget": budget}
            )
            score = benchmark.score_open_book(directory, "Cued", **rules)
            print_row(name, read_record(directory)["steps"], rule, score.p_at_1, f"{score.triples_per_query:.2f}")


def compute_reward(model: KehrlForMaskedLM, batch: dict[str, Any], knowledge: dict[str, Tensor] | None) -> Tensor:
    """Returns, for each row, the sum of its masked tokens' probabilities."""
    label_mask = batch["labels"] != -100
    logits = model(batch["input_ids"], batch["attention_mask"], knowledge=knowledge, logits_at=label_mask).logits
    label_probs = logits.softmax(-1).gather(1, batch["labels"][label_mask][:, None])[:, 0]
    return label_probs.new_zeros(label_mask.shape).masked_scatter(label_mask, label_probs).sum(1)


def measure_dropped_mentions(benchmark: Benchmark) -> None:
    """On sentences that were not trained on, each mention's triples are injected alone, to see whether they help."""
    directory = benchmark.train_on_wiki("default")
    (model, processor), (forced, _) = load_checkpoint(directory), load_checkpoint(directory, entity_policy="all")
    trained = set(load_corpus(benchmark.data / "wiki/corpus.jsonl")["text"])
    texts = load_corpus(benchmark.data / "wiki/corpus_lama.jsonl").filter(lambda text: text["text"] not in trained)
    rows = list(processor.prepare(texts.shuffle(seed=0).select(range(TEXTS)).select_columns("text"), training=False))
    processor.config.update({"open_book_rate": 1.0, "namesake_rate": 0.0})
    collator, counts = KnowledgeMaskingCollator(processor), Counter[tuple[bool, bool]]()
    for start in range(0, len(rows), BATCH_SIZE):
        batch = collator(rows[start : start + BATCH_SIZE])
        knowledge = {name: value.to(model.device) for name, value in batch.pop("knowledge").items()}
        batch = {name: value.to(model.device) for name, value in batch.items()}
        mention_indices = knowledge["candidate_mentions"]
        with torch.no_grad(), get_autocast_context():
            kept, baseline = (
                model(**batch, knowledge=knowledge, output_logits=False).mention_kept,
                compute_reward(model, batch, None),
            )
            for mention in range(kept.shape[1]):
                single_mention = knowledge | {
                    "candidate_mentions": mention_indices.where(mention_indices == mention, -1)
                }
                helps, has_candidate = (
                    compute_reward(forced, batch, single_mention) - baseline > MIN_GAIN,
                    (mention_indices == mention).any(1),
                )
                counts.update(zip(helps[has_candidate].tolist(), kept[has_candidate, mention].tolist(), strict=True))
    print_header("Mentions whose knowledge", "Mentions", "Dropped, %")
    for name, helps in {"helps": True, "does not help": False}.items():
        total = counts[helps, True] + counts[helps, False]
        print_row(name, total, 100 * counts[helps, False] / total)


if __name__ == "__main__":
    parts = {"rules": compare_with_rules, "mentions": measure_dropped_mentions}
    benchmark = Benchmark(__doc__, MINUTES, parts)
    for part in benchmark.options.parts:
        parts[part](benchmark)
