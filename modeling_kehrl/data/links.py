"""Finds the mentions in a text, from the corpus's links or with the built-in linker."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypedDict

from ..graph import KnowledgeGraph, Mention
from ..utils.errors import InputError
from ..utils.files import check_unicode
from .offsets import convert_offsets, resolve_offsets

_SPAN_TEXT_KEYS = ("text", "mention", "surface")


class Link(TypedDict):
    id: str
    start: int
    end: int


def parse_entities(entities: Any, location: str, keys: Sequence[str] = ("id", "start", "end")) -> list[Any] | None:
    """Returns `entities`, which is a list, a JSON string or a mapping of lists, as objects that have `keys`."""
    if entities is None or entities == "":
        return None
    with suppress(TypeError, ValueError, RecursionError):
        entities = json.loads(entities) if isinstance(entities, str) else entities
        if isinstance(entities, Mapping):  # one list per field, as some datasets store them
            entities = [dict(zip(entities, values, strict=True)) for values in zip(*entities.values(), strict=True)]
        if all(isinstance(entity, Mapping) and entity.keys() >= {*keys} for entity in entities):
            return list(entities)
    raise InputError(f"{location}: `entities` must be a list of objects with {', '.join(keys[:-1])} and {keys[-1]}")


def check_links(text: str, entities: Any, location: str) -> list[Link] | None:
    """Validates `entities` against `text`, and returns links with character offsets. A null ID becomes empty."""
    check_unicode(text, location)
    if (entities := parse_entities(entities, location)) is None:
        return None
    links = [("" if entity["id"] is None else entity["id"], entity["start"], entity["end"]) for entity in entities]
    if all(isinstance(start, int) and isinstance(end, int) for _, start, end in links):
        span_texts = [next(filter(None, map(entity.get, _SPAN_TEXT_KEYS)), None) for entity in entities]
        spans = resolve_offsets(text, [link[1:] for link in links], location, span_texts)
        links = [(link[0], *span) for link, span in zip(links, spans, strict=True)]
    for identifier, start, end in links:
        check_unicode(str(identifier), location)
        if not (isinstance(start, int) and isinstance(end, int) and 0 <= start < end <= len(text)):
            raise InputError(
                f"{location}: entity {identifier!r} has start {start!r} and end {end!r}, "
                f"which is not a span of its text of {len(text)} characters"
            )
    return [Link(id=str(identifier), start=start, end=end) for identifier, start, end in links]


def resolve_entities(graph: KnowledgeGraph, reference: str) -> tuple[int, ...]:
    """Returns the entities for an ID, with or without PubTator's prefix, or else for a name or page title."""
    if not reference:
        return ()
    for identifier in (reference, reference.removeprefix("MESH:")):
        if (entity := graph.find_entity(identifier)) is not None:
            return (entity,)
    return graph.find_senses(reference) or graph.find_senses(reference[:1].swapcase() + reference[1:])


def match_offsets_to_names(graph: KnowledgeGraph, text: str, links: list[Link]) -> list[Link]:
    """Converts offsets that select their entities' names only as UTF-16 code units or UTF-8 bytes.

    This detects them where word boundaries cannot, as in Chinese.
    """
    spans = [(link["start"], link["end"]) for link in links]

    def is_name(link: Link, span: tuple[int, int]) -> bool:
        return not set(graph.find_senses(text[slice(*span)])).isdisjoint(resolve_entities(graph, link["id"]))

    for converted in convert_offsets(text, spans).values():
        changed = [(link, old, new) for link, old, new in zip(links, spans, converted, strict=True) if old != new]
        matches_unconverted = any(is_name(link, old) for link, old, _ in changed)
        if not matches_unconverted and any(is_name(link, new) for link, _, new in changed):
            return [Link(id=old["id"], start=new[0], end=new[1]) for old, new in zip(links, converted, strict=True)]
    return links


def find_mentions(graph: KnowledgeGraph, text: str, links: list[Link] | None) -> list[Mention]:
    """Returns mentions by descending priority. `links` keep their order; an unknown ID yields no sense."""
    if links is None:
        return graph.link(text)
    senses: dict[tuple[int, int], tuple[int, ...]] = {}
    for link in match_offsets_to_names(graph, text, links):
        span = link["start"], link["end"]
        senses[span] = tuple(dict.fromkeys(senses.get(span, ()) + resolve_entities(graph, link["id"])))
    return [Mention(start, end, entities, 0.0) for (start, end), entities in senses.items()]


def prioritize_spans(
    graph: KnowledgeGraph, text: str, mentions: list[Mention], spans: Sequence[tuple[int, int]]
) -> tuple[list[Mention], list[frozenset[int]]]:
    """Moves the mentions that overlap `spans` to the front, and adds spans that are names but were not linked.

    Also returns each span's possible entities, ignoring case.
    """
    prioritized, senses = [], []
    for start, end in spans:
        name, overlapping = text[start:end], [m for m in mentions if m.start < end and start < m.end]
        forms = name, name.lower(), name.title(), name.upper()
        named = [*dict.fromkeys(entity for form in forms for entity in graph.find_senses(form))]
        prioritized += overlapping or ([Mention(start, end, tuple(named), 0.0)] if named else [])
        senses.append(frozenset(named).union(*(mention.entities for mention in overlapping)))
    return [*dict.fromkeys(prioritized + mentions)] if spans else mentions, senses
