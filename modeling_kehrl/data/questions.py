"""Augments rows that ask for a triple's tail, with noise tokens, cues, distractor entities and swapped answers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..graph import KnowledgeGraph
from .candidates import CandidateFinder
from .knowledge import MentionCandidates
from .masking import MaskedRow
from .rows import Row, RowType
from .tokens import TokenMention

_SAMPLE_SIZE = 512  # triples sampled when searching for a relation
_MAX_COMPARED = 8  # heads or tails of that sample that are compared
_MAX_DISTRACTORS = 2
_MAX_BEFORE, _MAX_AFTER = 3, 2  # tokens


def collect_noise_tokens(rows: Sequence[Row], is_regular: np.ndarray) -> np.ndarray:
    """Returns the regular tokens of the text rows that are outside all mentions, in order."""
    parts = [np.zeros(0, np.int64)]
    for row in rows:
        if row.row_type == RowType.TEXT:
            ids = np.asarray(row.ids)
            is_unlinked = is_regular[ids]
            for first, last, _ in row.mentions:
                is_unlinked[first:last] = False
            parts.append(ids[is_unlinked])
    return np.concatenate(parts)


def add_noise_tokens(row: Row, tokens: np.ndarray, limit: int, rng: np.random.Generator) -> Row:
    """Surrounds the tail of a fact or practice row with consecutive `tokens`, so that recall ignores its context.

    A fact row drops its relation, which would otherwise predict the tail without the head. A practice row keeps it,
    as the relation identifies the triple to select.
    """
    if not len(tokens) or len(row.ids) + _MAX_BEFORE + _MAX_AFTER > limit:
        return row
    before, after = int(rng.integers(_MAX_BEFORE + 1)), int(rng.integers(_MAX_AFTER + 1))
    noise = tokens.take(rng.integers(len(tokens)) + np.arange(before + after), mode="wrap").tolist()
    (head, tail), ids = row.mentions, list(row.ids)
    if row.row_type == RowType.FACT:
        prefix_length = min(head.first, tail.first, 1)
        ids = ids[:prefix_length] + ids[head.first : head.last] + ids[tail.first : tail.last] + ids[-2:]
        head = head.shift_by(prefix_length - head.first)
        tail = tail.shift_by(head.last - tail.first)
    ids[tail.first : tail.last] = noise[:before] + ids[tail.first : tail.last] + noise[before:]
    mentions = [head.shift_by(len(noise) if head.first > tail.first else 0), tail.shift_by(before)]
    return replace(row, ids=ids, mentions=mentions)


def find_stated_tails(finder: CandidateFinder, row: Row) -> list[TokenMention]:
    """Returns the mentions that are the tail of a candidate of another top-ranked mention in `row`."""
    mentions = [mention for mention in row.mentions[: finder.config.max_mentions + 1] if mention.senses]
    if len(mentions) < 2:
        return []
    tails = []
    for head in mentions:
        head_tails = finder.find_tails(head.senses)
        disjoint = (other for other in mentions if other.last <= head.first or other.first >= head.last)
        tails += [other for other in disjoint if not head_tails.isdisjoint(other.senses)]
    return tails


def find_answers(row: Row, masked: MaskedRow, entries: list[MentionCandidates]) -> list[np.ndarray]:
    """Returns, for each entry, a mask of the candidates that reach a masked entity. Distractors never do."""
    masked_senses = {sense for mention in row.mentions if masked.entities[mention.first] for sense in mention.senses}
    return [
        np.fromiter(map(masked_senses.__contains__, candidates.neighbors.tolist()), bool, len(candidates.neighbors))
        & (candidates.senses < len(mention.senses))
        for mention, candidates in entries
    ]


def swap_answer(
    finder: CandidateFinder,
    row: Row,
    masked: MaskedRow,
    entries: list[MentionCandidates],
    is_regular: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Row, list[MentionCandidates]]:
    """Replaces a row's only masked tail with another tail of the same relation, in the labels and the triples.

    Without this, an improbable triple is always wrong, and the model learns to ignore graph edits. `is_regular` is
    true at the token IDs that can be labels.
    """
    targets = {mention.senses for mention in row.mentions if masked.entities[mention.first]}
    if len(targets) != 1 or (masked.targets != (masked.entities > 0)).any():
        return row, entries
    answer_masks, lengths = find_answers(row, masked, entries), np.bincount(masked.entities)[1:]
    pairs = [*zip(entries, answer_masks, strict=True)]
    keys = [key for (_, candidates), mask in pairs for key in candidates.keys[mask & ~candidates.incoming]]
    if not keys or lengths.min() != lengths.max():
        return row, entries
    graph = finder.graph
    relation, sample = graph.triples[finder.get_triple_index(keys[0]), 1], _sample_triples(graph, rng)
    neighbors = {end for _, candidates in entries for end in candidates.neighbors.tolist()}
    tails = rng.permutation([*{*sample[sample[:, 1] == relation, 2].tolist()} - neighbors])[:_MAX_COMPARED].tolist()
    names = zip(tails, finder.tokenizer.encode_names(tails), strict=True)
    matches = [(tail, name) for tail, name in names if len(name) == lengths[0] and is_regular[name].all()]
    if not matches:
        return row, entries
    new_tail, name = matches[0]
    ids = np.array(row.ids)
    ids[masked.targets] = name * len(lengths)
    return replace(row, ids=ids.tolist()), [
        MentionCandidates(mention, finder.replace_neighbors(candidates, mask, new_tail) if mask.any() else candidates)
        for (mention, candidates), mask in pairs
    ]


def add_cue(finder: CandidateFinder, row: Row, rng: np.random.Generator) -> Row:
    """Inserts another tail of a practice row's head after the head, which distinguishes it from its distractors."""
    head, tail = row.mentions
    candidates = finder.find_candidates(head.senses, None)
    triple_heads = finder.graph.triples[finder.get_triple_index(candidates.keys), 0]
    senses, neighbors = candidates.senses, candidates.neighbors
    is_direct = ~candidates.incoming & (triple_heads == np.array(head.senses)[senses])  # excludes later hops
    is_answer = is_direct & (neighbors == tail.senses[0])
    others = neighbors[is_direct & ~is_answer & (senses == senses[is_answer][:1])] if is_answer.any() else ()
    if not len(others):
        return row
    (cue,) = finder.tokenizer.encode_names([int(others[rng.integers(len(others))])])
    if len(row.ids) + len(cue) > finder.config.row_limit or cue == row.ids[tail.first : tail.last]:
        return row
    mentions = [head, tail.shift_by(len(cue) if tail.first > head.first else 0)]
    return replace(row, ids=[*row.ids[: head.last], *cue, *row.ids[head.last :]], mentions=mentions)


def _sample_triples(graph: KnowledgeGraph, rng: np.random.Generator) -> np.ndarray:
    return graph.triples.take(rng.integers(graph.num_triples, size=_SAMPLE_SIZE), axis=0)


def _get_relations(graph: KnowledgeGraph, head: int) -> set[int]:
    triples = graph.triples.take(graph.neighbours(head), axis=0).tolist()
    return {relation for triple_head, relation, _ in triples if triple_head == head}


def add_distractors(finder: CandidateFinder, entry: MentionCandidates, rng: np.random.Generator) -> MentionCandidates:
    """Adds distractor entities under the mention's name, independently of what is masked.

    With probability 0.5 they share its relations, so that only the context identifies the correct sense.
    """
    graph, senses = finder.graph, entry.mention.senses
    sample = _sample_triples(graph, rng)
    heads = sample[:_MAX_DISTRACTORS, 0].tolist()
    if rng.random() < 0.5 and (relations := _get_relations(graph, senses[0])):
        order = np.argsort(sample[:, 1] != rng.choice(sorted(relations)), kind="stable")
        heads = sample[order[:_MAX_COMPARED], 0].tolist()
        heads.sort(key=lambda head: -len(relations & _get_relations(graph, head)))
    heads = heads[: rng.integers(1, _MAX_DISTRACTORS + 1)]
    distractors = tuple(dict.fromkeys(head for head in heads if head not in senses))
    return entry._replace(candidates=finder.add_distractors(senses, distractors))
