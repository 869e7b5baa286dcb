"""Statistics of a graph and of its links in a corpus, to detect a misread graph before training."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from .knowledge_graph import KnowledgeGraph
from .linker import Mention

TOP_COUNT = 10


def _sample_triples(graph: KnowledgeGraph) -> list[tuple[str, str, str]]:
    indices = np.random.default_rng(0).choice(graph.num_triples, min(5, graph.num_triples), replace=False)
    return [
        (graph.entity_name(h), graph.relation_name(r), graph.entity_name(t))
        for h, r, t in graph.triples[indices].tolist()
    ]


def format_sample_triples(graph: KnowledgeGraph | None) -> list[str]:
    """Returns the lines that a run prints before its first step, in which a misread column is visible."""
    triples = _sample_triples(graph) if graph else []
    return ["Triples as read (head | relation | tail):"] * bool(triples) + [f"  {' | '.join(t)}" for t in triples]


def describe_graph(graph: KnowledgeGraph) -> dict[str, Any]:
    """Returns the most frequent relations, the most ambiguous names, and five random triples as sentences."""
    counts = np.bincount(graph.triples[:, 1], minlength=graph.num_relations)
    relations = (-counts).argsort(kind="stable")[:TOP_COUNT]
    return {
        "commonest_relations": [[graph.relation_name(relation), int(counts[relation])] for relation in relations],
        "ambiguous_names": [*map(list, graph.find_ambiguous_names(TOP_COUNT))],
        "examples": [f"{' '.join(triple)}." for triple in _sample_triples(graph)],
    }


def compute_coverage(linked_texts: Iterable[Iterable[tuple[str, list[Mention]]]]) -> dict[str, Any]:
    """Each text is its chunks with their mentions. `coverage` is the percentage of texts with a linked mention."""
    names, text_count, covered_count = Counter[str](), 0, 0
    for chunks in linked_texts:
        matches = [text[start:end] for text, mentions in chunks for start, end, entities, _ in mentions if entities]
        names.update(matches)
        text_count, covered_count = text_count + 1, covered_count + bool(matches)
    coverage, most_linked = 100 * covered_count / text_count, names.most_common(TOP_COUNT)
    return {"texts": text_count, "coverage": coverage, "mentions": names.total(), "most_linked": most_linked}
