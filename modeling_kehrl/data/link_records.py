"""Reads corpus records for linking, in which a mention may have no ID, a null ID, or several right IDs."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from datasets import Dataset
from datasets.fingerprint import Hasher

from ..graph import KnowledgeGraph
from ..utils.errors import InputError
from ..utils.files import Records
from .chunks import check_text_length
from .corpus import FEATURES, extract_fields
from .links import check_links, match_offsets_to_names, parse_entities, resolve_entities
from .tokens import Span


class LinkRecord(NamedTuple):
    text: str
    spans: list[Span] | None  # None if the record has no `entities`
    gold: dict[Span, frozenset[int]]  # the right entities of each span that has an `id`; none if it is not in the graph


def parse_spans(text: str, spans: Any, location: str) -> list[Span] | None:
    """Validates pairs of character offsets, or objects with `start` and `end`."""
    try:
        pairs = [(span["start"], span["end"]) if isinstance(span, Mapping) else span for span in spans or ()]
        entities = [{"id": None, "start": start, "end": end} for start, end in pairs]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{location}: `spans` must be (start, end) pairs, or objects with start and end") from None
    links = check_links(text, entities, location) or []
    return None if spans is None else [(link["start"], link["end"]) for link in links]


def parse_link_record(graph: KnowledgeGraph, text: str, entities: Any, location: str) -> LinkRecord:
    check_text_length(text, location)
    entities = parse_entities(entities, location, ("start", "end"))
    links = check_links(text, entities and [{"id": None, **entity} for entity in entities], location)
    if entities is None or links is None:
        return LinkRecord(text, None, {})
    spans = [(link["start"], link["end"]) for link in match_offsets_to_names(graph, text, links)]
    gold: dict[Span, frozenset[int]] = {}
    for span, link, entity in zip(spans, links, entities, strict=True):
        if "id" in entity or "ids" in entity:
            ids = entity["ids"] if isinstance(entity.get("ids"), list) else []
            senses = (sense for each in (link["id"], *ids) for sense in resolve_entities(graph, str(each)))
            gold[span] = gold.get(span, frozenset()).union(senses)
    return LinkRecord(text, spans, gold)


def read_link_records(graph: KnowledgeGraph, records: Records, column: str = "text") -> Iterator[LinkRecord]:
    """Yields one result for each of `records`, even if its text is empty."""
    for location, record in records:
        text, entities = extract_fields(record, column, location)
        yield parse_link_record(graph, text or "", entities, location)


def annotate_corpus(corpus: Dataset, linker: Any) -> Dataset:
    """Adds the links of `linker`, an `EntityLinker`, by descending score to each text that has no `entities`."""

    def link_batch(batch: Mapping[str, list[Any]], indices: list[int]) -> dict[str, list[Any]]:
        texts, entities = [text or "" for text in batch["text"]], batch.get("entities") or [None] * len(indices)
        links = [*map(check_links, texts, entities, (f"row {index + 1}" for index in indices))]
        pending = [index for index, row_links in enumerate(links) if row_links is None]
        for index, results in zip(pending, linker([texts[index] for index in pending]), strict=True):
            links[index] = check_links(texts[index], sorted(results, key=lambda link: -link["score"]), "the linker")
        return {"text": texts, "entities": links}

    options = {"batched": True, "batch_size": 256, "with_indices": True, "remove_columns": corpus.column_names}
    fingerprint = Hasher.hash((corpus._fingerprint, linker.fingerprint))
    return corpus.map(link_batch, features=FEATURES, new_fingerprint=fingerprint, desc="Linking", **options)
