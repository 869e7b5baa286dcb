"""Statistics of a graph's links in a corpus: coverage, and K-MLM's keyword scores."""

from typing import Any

from ..data.chunks import count_mentions, link_chunks
from ..data.corpus import load_corpus
from ..data.kmlm.keywords import KeywordScorer
from ..graph import KnowledgeGraph
from ..graph.summary import compute_coverage
from ..model.configuration_kehrl import SETTINGS


def compute_corpus_coverage(graph: KnowledgeGraph, files: list[str], column: str, max_texts: int) -> dict[str, Any]:
    """Returns `compute_coverage` of at most `max_texts` evenly spaced texts of the corpus in `files`."""
    corpus = load_corpus(files, column)
    rows = corpus.select(range(0, len(corpus), -(-len(corpus) // max_texts)))
    return compute_coverage(link_chunks(graph, row["text"], row["entities"]) for row in rows)


def score_keywords(graph: KnowledgeGraph, text: str, files: list[str]) -> list[dict[str, Any]]:
    """Scores each mention of a head entity in `text` by the frequencies in `files`. The highest score is first."""
    counts = count_mentions(graph, load_corpus(files))
    keywords, results = KeywordScorer(graph, counts.__getitem__, int(counts.sum())), []
    keywords.fit_threshold(counts, SETTINGS["keyword_rate"].default)
    for start, end, senses, _ in sorted(graph.link(text), key=lambda m: keywords.score(m.entities), reverse=True):
        if (scores := keywords.score(senses)).score:
            span = {"text": text[start:end], "start": start, "end": end}
            results.append(span | scores._asdict() | {"keyword": bool(keywords.rank_keywords([senses]))})
    return results
