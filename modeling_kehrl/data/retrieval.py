"""`KnowledgeRetriever`: links tokenized text to a graph, and looks up each mention's candidate triples."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Encoding

from ..graph import KnowledgeGraph
from ..model.configuration_kehrl import KehrlConfig
from ..utils.errors import InputError
from .candidates import CandidateFinder
from .graph_qa.encoding import QuestionEncoder
from .kmlm.keywords import KeywordScorer
from .knowledge import EntityPair, MentionCandidates, remove_joining_triples, select_top_mentions
from .links import Link, find_mentions, prioritize_spans
from .tokens import Span, TextEncoder, TokenMention, align_to_tokens, get_sequence_slice
from .word_joining import join_words, remove_space_offsets, separate_words

_GRAPH_CACHES = ("candidate_finder", "keywords", "question_encoder")


def _hash_id(identifier: str) -> int:
    return int.from_bytes(hashlib.blake2b(identifier.encode(), digest_size=8).digest(), signed=True)


@dataclass
class EntityCounts:
    """Mention counts, keyed by a hash of the entity ID: they survive a graph change and disclose no names."""

    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # sorted
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @classmethod
    def from_array(cls, graph: KnowledgeGraph, counts: np.ndarray) -> "EntityCounts":
        """Builds the table from `counts`, which has one value per entity of `graph`."""
        seen = counts.nonzero()[0]
        keys = np.array([_hash_id(graph.entity_id(entity)) for entity in seen.tolist()], np.int64)
        order = keys.argsort()
        return cls(keys[order], counts[seen][order])

    def __getitem__(self, identifier: str) -> int:
        key = _hash_id(identifier)
        index = self.keys.searchsorted(key)
        return int(self.counts[index]) if index < len(self.keys) and self.keys[index] == key else 0

    def save(self, file: Path) -> None:
        save_file({"keys": self.keys, "counts": self.counts}, file)

    @classmethod
    def load(cls, file: str | Path) -> "EntityCounts":
        return cls(**load_file(file))


class KnowledgeRetriever:
    """Holds the graph and the entity counts, and caches the objects that are derived from them."""

    linker: Any = None  # an `EntityLinker` that replaces the built-in linker

    def __init__(self, tokenizer: Any, graph: KnowledgeGraph | None, config: KehrlConfig) -> None:
        self.tokenizer, self.config, self.graph = tokenizer, config, graph
        self.counts, self.keyword_floor, self.dropped_mentions = EntityCounts(), 0.0, 0

    def __getstate__(self) -> dict[str, Any]:
        omitted = ("encoder", "linker", *_GRAPH_CACHES)  # worker processes receive linked rows
        return {name: value for name, value in vars(self).items() if name not in omitted}

    @property
    def graph(self) -> KnowledgeGraph | None:
        return self._graph

    @graph.setter
    def graph(self, graph: KnowledgeGraph | None) -> None:
        self._graph = graph
        for name in _GRAPH_CACHES:
            vars(self).pop(name, None)
        self.config.graph = self.config.graph or (graph.record if graph else None)

    @property
    def linked_graph(self) -> KnowledgeGraph | None:
        """The graph, or None if the recipe links no mentions."""
        return self.require_graph() if self.config.max_mentions else None

    @property
    def graph_stamp(self) -> int:
        """Identifies the graph that the entity indices of prepared rows refer to. It is 0 without linking."""
        graph = self.linked_graph
        return 0 if graph is None else int(graph.fingerprint[:15], 16)

    @cached_property
    def encoder(self) -> TextEncoder:
        return TextEncoder(self.tokenizer)

    @cached_property
    def candidate_finder(self) -> CandidateFinder:
        return CandidateFinder(self.require_graph(), self.encoder, self.config, self.tokenizer.mask_token_id)

    @cached_property
    def question_encoder(self) -> QuestionEncoder:
        return QuestionEncoder(self.tokenizer, self.encoder, self.require_graph(), self.config.row_limit)

    @cached_property
    def keywords(self) -> KeywordScorer:
        mention_count = int(self.counts.counts.sum())
        return KeywordScorer(self.require_graph(), self.get_entity_count, mention_count, self.keyword_floor)

    def require_graph(self) -> KnowledgeGraph:
        """Returns the graph, or raises `InputError` if there is none."""
        if self._graph is None:
            trained = f"; this model was trained with {self.config.describe_graph()}" if self.config.graph else ""
            raise InputError(f"the {self.config.recipe} recipe needs a graph{trained}")
        return self._graph

    def get_linker(self) -> Any:
        """Returns `linker`, set to the current graph, or None if there is no linker or nothing is linked."""
        if self.linker is None or (graph := self.linked_graph) is None:
            return None
        if self.linker.graph.fingerprint != graph.fingerprint:
            self.linker.graph = graph
        return self.linker

    def get_entity_count(self, entity: int) -> int:
        """Returns the number of mentions of the entity with index `entity` in the training corpus."""
        return self.counts[self.require_graph().entity_id(entity)]

    def fit_counts(self, counts: np.ndarray) -> None:
        """Stores the training corpus's mention count of each entity, and fits the keyword threshold to them."""
        graph = self.require_graph()
        self.counts, self.config.graph = EntityCounts.from_array(graph, counts), graph.record
        if self.config.entity_policy == "keywords":
            vars(self).pop("keywords", None)
            self.keyword_floor = self.keywords.fit_threshold(counts, self.config.keyword_rate)
            self.keywords.check_maskable(counts, self.candidate_finder.is_maskable)

    def filter_mentions(self, mentions: Sequence[TokenMention]) -> list[TokenMention]:
        """Returns the mentions that the entity policy may select, by descending priority."""
        if self.config.entity_policy != "keywords":
            return list(mentions)
        return self.keywords.filter_mentions(mentions, self.candidate_finder.is_maskable, self.config.max_mentions)

    def align_mentions(
        self, text: str, offsets: Sequence[Span], links: list[Link] | None = None, spans: Sequence[Span] = ()
    ) -> tuple[list[TokenMention], EntityPair | None]:
        """Returns the token mentions of `text`, those at `spans` first, and the entity pair whose triples are
        hidden.
        """
        if (graph := self.linked_graph) is None:
            return [], None
        linker = self.get_linker() if links is None else None
        mentions = linker.find_mentions(text) if linker else find_mentions(graph, text, links)
        mentions, span_senses = prioritize_spans(graph, text, mentions, spans)
        aligned = align_to_tokens(text, mentions, offsets)
        self.dropped_mentions += len(mentions) - len(aligned)
        hides_triples = len(spans) == 2 and self.config.hide_joining_triples
        return aligned, (span_senses[0], span_senses[1]) if hides_triples else None

    def select_mentions(
        self, mentions: Sequence[TokenMention], pair: EntityPair | None = None
    ) -> list[MentionCandidates]:
        """Returns the unmasked mentions and candidates that the policies select from."""
        unmasked = ((mention, None) for mention in self.filter_mentions(mentions))
        entries = select_top_mentions(self.candidate_finder, unmasked, self.config.max_mentions)
        return remove_joining_triples(self.candidate_finder, entries, pair) if pair else entries

    def _retrieve_candidates(
        self, encoding: Encoding, text: str, second: Any, links: Any, spans: Any, words: Any
    ) -> list[MentionCandidates]:
        """Returns the mentions and candidates of one encoded row. `words` are set if `text` was pre-split."""
        ids, mask_id, offsets = encoding.ids, self.tokenizer.mask_token_id, encoding.offsets
        part = get_sequence_slice(encoding, 0)
        text_offsets = offsets[part]
        if words and links is None:
            text, word_spans = join_words(words)
            _, space_offsets = separate_words(text, word_spans)
            text_offsets, spans = (remove_space_offsets(spaced, space_offsets) for spaced in (text_offsets, spans))
        mentions, pair = self.align_mentions(text, text_offsets, links, spans)
        mentions = [mention.shift_by(part.start) for mention in mentions]
        if second:
            part = get_sequence_slice(encoding, 1)
            mentions += [mention.shift_by(part.start) for mention in self.align_mentions(second, offsets[part])[0]]
        return self.select_mentions([m for m in mentions if mask_id not in ids[m.first : m.last]], pair)
