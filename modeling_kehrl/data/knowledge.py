"""Selects a row's mentions, and converts them and their candidates to the model's `knowledge` argument."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .candidates import CandidateFinder, CandidateList
from .tokens import TokenMention

EntityPair = tuple[frozenset[int], frozenset[int]]  # the possible entities of each of two spans


class MentionCandidates(NamedTuple):
    """A mention and the candidate triples that the policies select from."""

    mention: TokenMention
    candidates: CandidateList


def select_top_mentions(
    finder: CandidateFinder, mentions: Iterable[tuple[TokenMention, str | None]], limit: int
) -> list[MentionCandidates]:
    """Returns the first `limit` distinct mentions that have candidates, in text order.

    Each of `mentions` is paired with its original text if it is masked, and otherwise with None.
    """
    selected: dict[tuple[tuple[int, ...], bool], MentionCandidates] = {}
    for mention, masked_text in mentions:
        if len(selected) == limit:
            break
        key = mention.senses, masked_text is None
        if mention.senses and key not in selected:
            candidates = finder.find_candidates(mention.senses, masked_text)
            if len(candidates.keys):
                selected[key] = MentionCandidates(mention, candidates)
    return sorted(selected.values(), key=lambda entry: entry.mention)


def remove_joining_triples(
    finder: CandidateFinder, entries: Iterable[MentionCandidates], pair: EntityPair
) -> list[MentionCandidates]:
    """Removes every triple between the two entities of `pair`, in either direction."""
    filtered = []
    for mention, candidates in entries:
        ends = finder.graph.triples[finder.get_triple_index(candidates.keys)][:, ::2]
        first, second = (np.isin(ends, list(senses)) for senses in pair)
        if (keep := ~(first & second[:, ::-1]).any(1)).any():
            filtered.append(MentionCandidates(mention, candidates.select_rows(keep)))
    return filtered


def build_knowledge_tensors(
    finder: CandidateFinder,
    rows: Sequence[Sequence[MentionCandidates]],
    get_count: Callable[[int], int],
    is_mask: np.ndarray,
    masked_entities: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Returns the fields of `Knowledge`. `get_count` returns an entity's corpus frequency."""
    flat = [(row, index, entry) for row, entries in enumerate(rows) for index, entry in enumerate(entries)]
    spans = np.zeros((len(rows), max(map(len, rows)), 2), np.int64)
    counts = np.zeros(spans.shape[:2], np.int64)
    totals = np.zeros(len(rows), np.int64)
    for row, index, (mention, candidates) in flat:
        spans[row, index] = mention.first, mention.last
        counts[row, index] = max(map(get_count, mention.senses[: candidates.senses.max() + 1]))
        totals[row] += len(candidates.keys)

    candidate_mask = np.arange(totals.max()) < totals[:, None]
    mention_indices = np.full(candidate_mask.shape, -1)
    mention_indices[candidate_mask] = [index for _, index, entry in flat for _ in range(len(entry.candidates.keys))]
    knowledge = {
        "is_mask": is_mask,
        "masked_entities": np.zeros(is_mask.shape, np.int64) if masked_entities is None else masked_entities,
        "mention_spans": spans,
        "mention_counts": counts,
        "candidate_mentions": mention_indices,
    }
    columns = {
        name: np.concatenate([getattr(entry.candidates, name) for _, _, entry in flat] or [np.zeros(0, np.int64)])
        for name in CandidateList._fields[:-1]
    }
    columns["ids"], columns["parts"] = finder.encode_keys(columns["keys"])
    for name, values in columns.items():
        padded = knowledge[f"candidate_{name}"] = np.zeros(candidate_mask.shape + values.shape[1:], values.dtype)
        padded[candidate_mask] = values
    return knowledge
