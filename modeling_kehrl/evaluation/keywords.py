"""Evaluates K-MLM on held-out documents: loss, next-sentence accuracy and use of the triples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from datasets import Dataset

from ..data.candidates import CandidateFinder
from ..data.collator import KnowledgeMaskingCollator
from ..data.knowledge import MentionCandidates, select_top_mentions
from ..data.processor import KehrlProcessor
from ..data.rows import Row
from ..model.backbone import inference_context
from ..model.inputs import TAIL
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError
from .held_out import BATCH_SIZE


@dataclass
class KeywordScores:
    """The result of `probe_keywords`. A percentage is None if there was nothing to score."""

    loss: float | None  # open-book K-MLM loss, with fixed masks
    next_sentence: float | None
    pairs: int
    own_triples: float | None  # keywords with all tokens correct
    other_triples: float | None  # the same, with another keyword's triples
    own_tokens: float | None  # keyword tokens that are correct
    other_tokens: float | None
    keywords: int


def _iter_slices(count: int) -> Iterator[slice]:
    return (slice(start, start + BATCH_SIZE) for start in range(0, count, BATCH_SIZE))


def _compute_percent(correct: Sequence[bool]) -> float | None:
    return 100 * float(np.mean(correct)) if correct else None


def _select_safe_entries(finder: CandidateFinder, row: Row, unk_id: int | None) -> list[MentionCandidates]:
    """Returns each keyword with the triples whose tail shares no token with it (in Chinese, no character)."""
    entries, masked = [], ((mention, "") for mention in row.mentions)
    for mention, candidates in select_top_mentions(finder, masked, len(row.mentions)):
        word = row.ids[mention.first : mention.last]
        ids, parts = finder.encode_keys(candidates.keys)
        is_safe = ~(np.isin(ids, word) & (parts == TAIL)).any(1)
        if is_safe.any() and unk_id not in word:
            entries.append(MentionCandidates(mention, candidates.select_rows(is_safe)))
    return entries


def _swap_triples(entries: list[list[MentionCandidates]]) -> list[list[MentionCandidates]]:
    """Gives each keyword the triples of another, randomly chosen keyword."""
    pool, rng = [entry for row in entries for entry in row], np.random.default_rng(0)

    def swap_entry(original: MentionCandidates) -> MentionCandidates:
        others = (pool[n] for n in rng.permutation(len(pool)) if pool[n].mention.senses != original.mention.senses)
        return original._replace(candidates=next(others, original).candidates)

    return [[swap_entry(entry) for entry in row] for row in entries]


def _predict_keywords(
    model: Any, collator: KnowledgeMaskingCollator, rows: list[Row], entries: list[list[MentionCandidates]]
) -> list[list[bool]]:
    """Returns, for each keyword, whether the model predicts each of its tokens."""
    correct = []
    for window in _iter_slices(len(rows)):
        masks = [collator.masker.mask_mentions(row, row.mentions) for row in rows[window]]
        batch = send_to_device(collator.build_batch(rows[window], masks, entries=entries[window]), model.device)
        labels = batch.pop("labels")
        is_wrong = torch.zeros_like(labels, dtype=torch.bool)
        is_wrong[labels >= 0] = model(**batch, logits_at=labels >= 0).logits.argmax(-1) != labels[labels >= 0]
        for is_correct, row_entries in zip(~is_wrong, entries[window], strict=True):
            correct += [is_correct[mention.first : mention.last].tolist() for mention, _ in row_entries]
    return correct


def probe_keywords(
    model: KehrlForMaskedLM, processor: KehrlProcessor, documents: Dataset, max_rows: int = 128
) -> KeywordScores:
    """Evaluates a K-MLM model on a fixed sample of held-out rows.

    Args:
        model: A model whose recipe masks keywords.
        processor: The model's processor. Its training frequencies determine the keywords.
        documents: A dataset with one document per `text`.
        max_rows: The number of rows for the loss, and separately the number of rows with keywords.

    Returns:
        The loss, the next-sentence accuracy, and the keyword accuracy with correct and with swapped triples.
    """
    if processor.config.entity_policy != "keywords":
        raise InputError(f"the {processor.config.recipe} recipe has no keywords to probe")
    prepared, collator = processor.prepare(documents, training=False).shuffle(0), KnowledgeMaskingCollator(processor)
    examples = list(prepared.take(min(max_rows, len(prepared))))
    rows, entries = list[Row](), []
    for example in prepared:
        (row,) = collator.load([example])
        if len(rows) == max_rows:
            break
        if safe := _select_safe_entries(processor.candidate_finder, row, processor.tokenizer.unk_token_id):
            senses = {entry.mention.senses for entry in safe}
            rows.append(replace(row, mentions=[mention for mention in row.mentions if mention.senses in senses]))
            entries.append(safe)
    loss_sum, target_count, pair_results = 0.0, 0, []
    with inference_context(model):
        for window in _iter_slices(len(examples)):
            batch = send_to_device(collator(examples[window]), model.device)
            output = model(**batch, output_logits=False, num_items_in_batch=1)
            loss_sum, target_count = loss_sum + output.mlm_loss.item(), target_count + int((batch["labels"] >= 0).sum())
            if (labels := batch.get("next_sentence_label")) is not None:
                pair_results += (output.seq_relationship_logits.argmax(1) == labels)[labels >= 0].tolist()
        results = [_predict_keywords(model, collator, rows, variant) for variant in (entries, _swap_triples(entries))]
    loss = loss_sum / target_count if target_count else None
    words, swapped_words = (_compute_percent([*map(all, result)]) for result in results)
    tokens, swapped_tokens = (_compute_percent([*chain.from_iterable(result)]) for result in results)
    pair_scores = _compute_percent(pair_results), len(pair_results)
    return KeywordScores(loss, *pair_scores, words, swapped_words, tokens, swapped_tokens, len(results[0]))
