"""`EntityLinker`: the public interface for linking texts, with or without a model."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, repeat
from os import PathLike
from typing import Any, Self

from ...data.chunks import check_text_length, split_chunks
from ...data.link_records import parse_spans
from ...data.links import Link
from ...graph import KnowledgeGraph, Mention
from ...graph.text import normalize_name, truncate_name
from ...graph.variants import VARIANTS_REVISION
from ...utils.errors import InputError
from ...utils.files import check_unicode
from .candidates import CandidateRetriever
from .document import Document, Span
from .index import EmptyEncoder, NameSearch

_BATCH_CHARACTERS = 20_000


class EntityLinker:
    """Links the mentions in texts to a graph's entities.

    Args:
        graph: A `KnowledgeGraph`, or anything that `KnowledgeGraph.load` opens. The default is the model's graph.
        model: The output of `kehrl finetune --task linking`: a directory or a Hub id. Without one, only names and
            their variants are linked.
        device: The model's device. The default is the accelerator, if there is one.

    Attributes:
        graph (KnowledgeGraph): The graph. Assigning another one, such as the result of `edit`, needs no training.
    """

    def __init__(self, graph: Any = None, model: str | PathLike[str] | None = None, device: Any = None) -> None:
        if graph is None and model is None:
            raise InputError("EntityLinker needs a graph, a model, or both")
        graph = graph if graph is None or isinstance(graph, KnowledgeGraph) else KnowledgeGraph.load(graph)
        self.model: Any = None
        if model is not None:
            from .model import LinkingModel  # imports torch

            self.model = LinkingModel.load(str(model), graph, device)
        self._graph: KnowledgeGraph = self.model.graph if self.model else graph

    @classmethod
    def from_pretrained(cls, model: str | PathLike[str], graph: Any = None, device: Any = None) -> Self:
        """Loads a trained linker.

        Args:
            model: A directory or a Hub id.
            graph: Replaces the graph that is stored with the model.
            device: The model's device.

        Returns:
            The linker.
        """
        return cls(graph, model, device)

    @property
    def graph(self) -> KnowledgeGraph:
        return self._graph

    @graph.setter
    def graph(self, graph: KnowledgeGraph) -> None:
        self._graph, self.model = graph, self.model and self.model.with_graph(graph)
        vars(self).pop("_retriever", None)

    @property
    def fingerprint(self) -> str:
        """Identifies the graph and the model, which determine the links."""
        return f"{self._graph.fingerprint}-{self.model.compute_fingerprint() if self.model else ''}-{VARIANTS_REVISION}"

    def __call__(self, text: str | Iterable[str], spans: Any = None) -> list[Any]:
        """Links a text, or several.

        Args:
            text: A text, or an iterable of texts.
            spans: The mentions to resolve, as `(start, end)` pairs or objects with those keys; for several texts, a
                list or None for each. By default, the linker detects the mentions.

        Returns:
            A list of `start`, `end`, `id`, `name` and `score`; for several texts, one such list for each. Detected
                mentions are in text order. `spans` keep their order, and have `id` None if they are not in the graph.
        """
        if isinstance(text, str):
            return self([text], [spans])[0]
        texts = list(text)
        if spans is not None and len(spans) != len(texts):
            raise InputError(f"`spans` has {len(spans)} entries for {len(texts)} texts")
        rows = []
        for number, (item, item_spans) in enumerate(zip(texts, spans or repeat(None), strict=False), 1):
            if not isinstance(item, str):
                raise InputError(f"text {number} is {type(item).__name__}, not a string")
            check_text_length(item, f"text {number}")
            rows.append((item, parse_spans(item, item_spans, f"text {number}")))
        return [[*map(self.describe_mention, mentions)] for mentions in self.link_rows(rows)]

    def search(self, text: str, top_k: int = 10) -> list[dict[str, Any]]:
        """Finds the entities whose names are nearest to a phrase in spelling and, with a model, in meaning.

        Args:
            text: A name or a short phrase.
            top_k: The maximum number of entities.

        Returns:
            A list of `id`, `name` and `score`, best first. The score is a similarity of at most 1.
        """
        if top_k < 1:
            raise InputError(f"top_k must be at least 1, not {top_k}")
        check_unicode(text, "text")
        if not (text := truncate_name(normalize_name(text))):
            return []
        return [self._describe_entity((e,), score) for e, score in self._retriever.search_entities(text, top_k)]

    @cached_property
    def _retriever(self) -> CandidateRetriever:
        if self.model:
            return self.model.builder.retriever
        return CandidateRetriever(self._graph, NameSearch(EmptyEncoder(), self._graph), {})

    def _describe_entity(self, entities: Sequence[int], score: float) -> dict[str, Any]:
        if not entities:
            return {"id": None, "name": None, "score": round(score, 4)}
        graph = self._graph
        return {"id": graph.entity_id(entities[0]), "name": graph.entity_name(entities[0]), "score": round(score, 4)}

    def describe_mention(self, mention: Mention) -> dict[str, Any]:
        return {"start": mention.start, "end": mention.end, **self._describe_entity(mention.entities, mention.score)}

    def find_mentions(self, text: str) -> list[Mention]:
        """Returns the mentions by descending score, as `KnowledgeGraph.link` does."""
        return sorted(next(self.link_rows([(text, None)])), key=lambda mention: -mention.score)

    def link_rows(self, rows: Iterable[tuple[str, Sequence[Span] | None]]) -> Iterator[list[Mention]]:
        """Yields the mentions of each text and its optional spans, reading `rows` one batch at a time."""
        batch, character_count = [], 0
        for row in rows:
            batch.append(row)
            if (character_count := character_count + len(row[0]) + 1) >= _BATCH_CHARACTERS:
                yield from self._link_batch(batch)
                batch, character_count = [], 0
        yield from self._link_batch(batch)

    def _link_batch(self, rows: list[tuple[str, Sequence[Span] | None]]) -> Iterator[list[Mention]]:
        """Splits very long texts into chunks, so that memory use is bounded."""
        chunks = [[*split_spans(text, spans)] for text, spans in rows]
        pending = [(text, spans) for row in chunks for _, text, spans in row]
        groups = [[chunk] for chunk in pending] if len(pending) > len(rows) else [pending]
        results = (mentions for group in groups for mentions in self._link_chunks(group))
        for (_, spans), row in zip(rows, chunks, strict=True):
            mentions = [
                m._replace(start=m.start + offset, end=m.end + offset) if offset else m
                for (offset, _, _), chunk_mentions in zip(row, islice(results, len(row)), strict=True)
                for m in chunk_mentions
            ]
            by_span = {} if spans is None else {mention[:2]: mention for mention in mentions}
            yield mentions if spans is None else [by_span.get(span, Mention(*span, (), 0.0)) for span in spans]

    def _link_chunks(self, chunks: list[tuple[str, list[Span] | None]]) -> list[list[Mention]]:
        documents = [Document(text, sorted(self._graph.link(text))) for text, _ in chunks]
        pairs = [(document, spans) for document, (_, spans) in zip(documents, chunks, strict=True)]
        if not (self.model and documents):
            return [d.matches if spans is None else [self._look_up_span(d, s) for s in spans] for d, spans in pairs]
        self.model.encode_documents(documents)
        requests = [[(d, s) for s in (self.model.detect_spans(d) if spans is None else spans)] for d, spans in pairs]
        mentions = iter(self.model.resolve_spans([request for row in requests for request in row]))
        return [
            [mention for mention in islice(mentions, len(row)) if mention.entities or spans is not None]
            for row, (_, spans) in zip(requests, pairs, strict=True)
        ]

    def _look_up_span(self, document: Document, span: Span) -> Mention:
        """Resolves a span without a model. As it is known to be a mention, every variant of a name is accepted."""
        query, graph = document.build_query(span), self._graph
        match = next((match for match in document.find_nearest_matches(span[0], 2) if match[:2] == span), None)
        if match and query.text == query.surface:
            return match
        names = (name for text in (query.text, query.surface) for name in (text, *graph.find_variant_names(text)))
        return Mention(*span, next(filter(None, map(graph.find_senses, names)), ()), match.score if match else 0.0)


def split_spans(text: str, spans: Sequence[Span] | None) -> Iterator[tuple[int, str, list[Span] | None]]:
    """Yields the offset, the text and the spans of each chunk of `text`."""
    offset, links = 0, None if spans is None else [Link(id="", start=start, end=end) for start, end in spans]
    for chunk, chunk_links in split_chunks(text, links):
        yield offset, chunk, None if chunk_links is None else [(link["start"], link["end"]) for link in chunk_links]
        offset += len(chunk)
