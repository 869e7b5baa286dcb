"""Builds the reranker's inputs for the mentions of documents."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...graph import KnowledgeGraph
from .candidates import AliasCounts, CandidateRetriever, Candidates, HeldOut
from .context import CONTEXT_FEATURES, ContextScorer, normalize_vector
from .document import Document, Span
from .heads import FEATURE_NAMES, RankingInputs
from .index import NameSearch


class RankingExample(NamedTuple):
    """One mention, with the unpadded fields of `RankingInputs`."""

    entities: list[int]
    features: np.ndarray
    profiles: Sequence[np.ndarray] = ()
    context: np.ndarray | None = None


def omit_context(candidates: Candidates) -> RankingExample:
    """Returns the example of a name that has no text around it."""
    return RankingExample(candidates.entities, np.pad(candidates.features, ((0, 0), (0, len(CONTEXT_FEATURES)))))


class ExampleBuilder:
    def __init__(self, graph: KnowledgeGraph, search: NameSearch, alias_counts: AliasCounts, width: int) -> None:
        self.retriever, self._search = CandidateRetriever(graph, search, alias_counts), search
        self._context_scorer, self._width = ContextScorer(graph, search), width

    def build_examples(
        self, mentions: Sequence[tuple[Document, Span]], held_out_counts: AliasCounts | None = None
    ) -> list[RankingExample]:
        """Returns an example for each mention. `held_out_counts` are the training mentions to ignore."""
        queries, held_out = [document.build_query(span) for document, span in mentions], HeldOut(held_out_counts or {})
        names = {query: self.retriever.find_known_names(query.text, held_out) for query in dict.fromkeys(queries)}
        # A variant has the stored vector of its name, which saves a pass of the encoder.
        texts = [query.text if query.text in known or not known else known[0] for query, known in names.items()]
        candidates = {
            query: self.retriever.build_candidates(query, vector, known, held_out)
            for (query, known), vector in zip(names.items(), self._search.embed_names(texts), strict=True)
        }
        return [
            self._add_context(*mention, candidates[query]) for mention, query in zip(mentions, queries, strict=True)
        ]

    def _add_context(self, document: Document, span: Span, candidates: Candidates) -> RankingExample:
        if len(candidates.entities) < 2:
            return omit_context(candidates)
        words, window = document.find_context(span)
        mention, context = (document.states[part, -self._width :].float().sum(0).numpy() for part in (words, window))
        mention, context = normalize_vector(mention), normalize_vector(context - mention)
        features = self._context_scorer.compute_features(document, span, candidates.entities, context)
        features = np.hstack([candidates.features, features])
        if not candidates.are_senses:  # among the results of a search, the bilinear term overfits
            return RankingExample(candidates.entities, features)
        profiles = [self._context_scorer.get_profile(entity).vector for entity in candidates.entities]
        return RankingExample(candidates.entities, features, profiles, np.concatenate([mention, context]))


def collate_examples(examples: Sequence[RankingExample], width: int) -> RankingInputs:
    counts = np.array([len(example.entities) for example in examples], np.int64)
    shape = (len(examples), counts.max(initial=1))
    features, profiles = np.zeros((*shape, len(FEATURE_NAMES)), np.float32), np.zeros((*shape, 2 * width), np.float32)
    contexts = np.zeros((len(examples), 2 * width), np.float32)
    for index, (example, count) in enumerate(zip(examples, counts, strict=True)):
        features[index, :count] = example.features
        if example.context is not None:
            profiles[index, :count], contexts[index] = example.profiles, example.context
    return RankingInputs(*map(torch.from_numpy, (features, profiles, contexts, np.arange(shape[1]) < counts[:, None])))
