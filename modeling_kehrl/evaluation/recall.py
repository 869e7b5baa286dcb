"""Probes any graph without templates, by completing `head relation [MASK] [MASK].`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..data.processor import KehrlProcessor
from ..data.tokens import TextEncoder
from ..graph import KnowledgeGraph
from ..inference.fill_mask import predict_masks
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError

MAX_FACTS = 256


@dataclass
class Recall:
    """The result of `probe_graph`. Percentages are None if no fact could be queried."""

    known: float | None  # facts with all tokens correct
    majority: float | None  # accuracy of always predicting the relation's most frequent tail
    facts: int
    left_out: int  # facts that are too long for a row, or whose tail has an unknown token


class _Answers(NamedTuple):
    token_ids: set[tuple[int, ...]]  # of each true tail
    has_majority_tail: bool


@lru_cache(maxsize=1)
def _find_majority_tails(graph: KnowledgeGraph) -> dict[int, int]:
    """Returns each relation's most frequent tail. Cached, as a run probes repeatedly and large graphs are slow."""
    pairs = graph.triples[:, 1].astype(np.int64) * graph.num_entities + graph.triples[:, 2]
    pairs, counts = np.unique(pairs, return_counts=True)
    relations, tails = np.divmod(pairs[np.argsort(-counts, kind="stable")], graph.num_entities)
    relations, indices = np.unique(relations, return_index=True)
    return dict(zip(relations.tolist(), tails[indices].tolist(), strict=True))


@lru_cache(maxsize=1)
def _build_answer_lookup(graph: KnowledgeGraph, encoder: TextEncoder) -> Callable[[int, int], _Answers]:
    """Returns a cached lookup of the tails of a head and relation, so that a hub's tails are tokenized once."""

    @cache
    def get_answers(head: int, relation: int) -> _Answers:
        tails = graph.triples[graph.find_triples(head, relation), 2].tolist()
        token_ids = encoder.ids([f" {graph.entity_name(tail)}" for tail in tails])
        return _Answers(set(map(tuple, token_ids)), _find_majority_tails(graph)[relation] in tails)

    return get_answers


def probe_graph(
    model: KehrlForMaskedLM,
    processor: KehrlProcessor,
    open_book: bool = False,
    triples: np.ndarray | None = None,
    max_facts: int = MAX_FACTS,
) -> Recall:
    """Measures recall on a fixed sample of the processor's graph.

    A query has one mask per token of its tail, and any true tail of that length is correct. Queries resemble fact
    rows, so scores are higher than for natural sentences.

    Args:
        model: The model to probe.
        processor: A processor with a graph.
        open_book: Whether the model reads candidate triples.
        triples: Indices of the triples to sample from, shape `(n,)`. By default, all triples.
        max_facts: The sample size.

    Returns:
        The recall, the majority baseline, and the numbers of queried and omitted facts.
    """
    graph, encoder, tokenizer = processor.graph, processor.encoder, processor.tokenizer
    if graph is None or (open_book and processor.linked_graph is None):
        raise InputError("this needs a processor with a graph and, open-book, a recipe that reads one")
    pool = np.arange(graph.num_triples) if triples is None else triples
    sample = graph.triples[np.random.default_rng(0).choice(pool, min(len(pool), max_facts), replace=False)].tolist()
    max_tokens = model.config.row_limit - len(encoder.prefix + encoder.suffix)
    questions, queries = [], []
    for head, relation, tail in sample:
        prompt = f"{graph.entity_name(head)} {graph.relation_name(relation)}"
        words, answer = encoder.ids([prompt, f" {graph.entity_name(tail)}"])
        is_encodable = answer and tokenizer.unk_token_id not in answer and tokenizer.mask_token not in prompt
        if is_encodable and len(words) + len(answer) + 2 <= max_tokens:
            questions.append(f"{prompt}{tokenizer.mask_token * len(answer)}.")
            queries.append((head, relation, len(answer)))
    if not queries:
        return Recall(None, None, 0, len(sample))

    predicted = (tokens[0] for tokens in predict_masks(model, processor, questions, open_book).tokens)
    get_answers = _build_answer_lookup(graph, encoder)
    correct: Counter[str] = Counter()
    for head, relation, length in queries:
        answers = get_answers(head, relation)
        correct["model"] += tuple(islice(predicted, length)) in answers.token_ids
        correct["majority"] += answers.has_majority_tail
    known, majority = (100 * correct[name] / len(queries) for name in ("model", "majority"))
    return Recall(known, majority, len(queries), len(sample) - len(queries))
