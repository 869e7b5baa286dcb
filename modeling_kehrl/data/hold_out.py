"""Removes the subjects of facts from the training data, so that probing those facts is unbiased."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..graph import KnowledgeGraph
from ..graph.readers import read_triples
from ..graph.text import MAX_NAME_LENGTH, normalize_name
from ..utils.errors import InputError
from ..utils.files import get_file_type
from .chunks import split_chunks
from .lama import find_fact_files, read_facts
from .links import check_links, resolve_entities


@dataclass
class HoldOutCounts:
    """The numbers of items that `hold_out` removed."""

    subjects: int
    entities: int = 0
    triples: int = 0
    texts: int = 0
    not_in_graph: int = 0  # subjects that match no entity's ID or name


def _fold_text(text: str) -> str:
    return text.casefold().replace("’", "'")


class _NameMatcher:
    """Matches labels case-insensitively, and aliases case-sensitively unless the linker skips them, like "It"."""

    def __init__(self, labels: set[str], aliases: Iterable[str]) -> None:
        self.labels = set(map(_fold_text, labels))
        self.folded = KnowledgeGraph.from_triples([], {label: [label] for label in self.labels})
        # Registered as aliases of one entity, they pass through the linker's alias filter.
        self.aliases = KnowledgeGraph.from_triples([], {"aliases": [min(labels), *aliases]})

    def matches_text(self, text: str) -> bool:
        folded = _fold_text(text)
        if self.folded.link(folded) or self.aliases.link(text):
            return True
        skipped = self.folded.find_skipped_matches(folded)
        return any(normalize_name(folded[match.start : match.end]) in self.labels for match in skipped)

    def matches_chunks(self, text: str) -> bool:
        """Runs `matches_text` in bounded memory. Chunks overlap, so that names match across boundaries."""
        overlap = ""
        for chunk, _ in split_chunks(text, None):
            if self.matches_text(overlap + chunk):
                return True
            overlap = chunk[-MAX_NAME_LENGTH:]
        return False


def _read_subjects(facts: Path, graph: KnowledgeGraph | None) -> set[tuple[str | None, str]]:
    """Returns each subject's ID (or None) and name."""
    if not facts.exists():
        raise InputError(f"{facts}: no such file or directory of facts to hold out")
    if facts.is_file() and get_file_type(facts) != ".jsonl":
        heads = {normalize_name(head) for head, _, _ in read_triples(facts)} - {""}
        entities = {head: graph.find_entity(head) if graph else None for head in heads}
        return {(head, graph.entity_name(e) if graph and e is not None else head) for head, e in entities.items()}
    files = [facts] if facts.is_file() else find_fact_files(facts)
    return {(fact.subject_id, fact.subject) for file in files for fact in read_facts(file)}


def hold_out(
    facts: str | PathLike[str], corpus: Dataset, graph: KnowledgeGraph | None
) -> tuple[Dataset, KnowledgeGraph | None, HoldOutCounts]:
    """Removes the subjects of `facts` from a corpus and a graph.

    An entity and its triples are removed if it has a subject's ID or name, or if its label contains such a name. A
    text is removed if it names a subject or links to a removed entity.

    Args:
        facts: A directory or file in LAMA's layout, or a triples file whose heads are the subjects.
        corpus: A dataset with a `text` column and an optional `entities` column.
        graph: The graph, or None to filter only the corpus.

    Returns:
        The filtered corpus, the filtered graph, and the numbers of removed items.
    """
    subjects = _read_subjects(Path(facts).expanduser(), graph)
    if not subjects:
        raise InputError(f"{facts} holds no facts")
    ids, labels = {identifier for identifier, _ in subjects if identifier}, {name for _, name in subjects}
    removed, dropped, aliases = HoldOutCounts(len(subjects)), set[int](), set[str]()
    if graph is not None:
        for identifier, name in subjects:
            entity = graph.find_entity(identifier or "")
            senses = graph.find_senses(name) if entity is None else (entity,)
            dropped.update(senses)
            removed.not_in_graph += not senses
        labels |= {graph.entity_name(entity) for entity in dropped}
        dropped |= {entity for label in labels for entity in graph.find_senses(label)}
        aliases = {name for e in dropped if graph.entity_name(e) in labels for name in graph.entity_names(e)} - labels
    names = _NameMatcher(labels, sorted(aliases))
    full_graph = graph
    if graph is not None:
        dropped |= {entity for entity in range(graph.num_entities) if names.matches_text(graph.entity_name(entity))}
        triples, graph = graph.num_triples, graph.drop_entities(dropped) if dropped else graph
        removed.entities, removed.triples = len(dropped), triples - graph.num_triples

    def should_keep(index: int, row: dict[str, Any]) -> bool:
        text = row["text"] or ""
        links = check_links(text, row.get("entities"), f"row {index + 1}") or []
        if full_graph is not None and any(dropped & {*resolve_entities(full_graph, link["id"])} for link in links):
            return False
        return ids.isdisjoint(normalize_name(link["id"]) for link in links) and not names.matches_chunks(text)

    kept = corpus.select([index for index, row in enumerate(corpus) if should_keep(index, row)])
    removed.texts = len(corpus) - len(kept)
    if not len(kept):
        raise InputError(f"every text of the corpus names a subject of {facts}, so nothing is left to train on")
    return kept, graph, removed
