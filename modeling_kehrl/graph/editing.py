"""Computes how a graph differs from its store after facts or entities are added, changed or removed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from ..utils.errors import InputError
from .attributes import ATTRIBUTES, read_attribute
from .name_filter import LABEL, SAMPLED_NAME_COUNT, NameFilter
from .overlay import Edits
from .readers.base import DESCRIPTION_LABELS, Catalog, Triples
from .redaction import format_removed_id
from .store import Store
from .text import format_relation, normalize_name, truncate_name
from .view import GraphView

NewIds = dict[str, int]  # the indices assigned to ids that the graph lacks


def _get_unique_match(name: str, matches: Sequence[int], ids: Iterator[str]) -> int | None:
    if len(matches) > 1:
        raise InputError(f"{name!r} is the name of {', '.join(ids)}: pass one of these ids")
    return matches[0] if matches else None


def _resolve_entity(graph: GraphView, name: str) -> int | None:
    """An id takes precedence over a label, and a label over an alias."""
    if (entity := graph.find_entity(name)) is not None:
        return entity
    senses = graph.find_senses(name)
    matches = [sense for sense in senses if graph.entity_name(sense) == normalize_name(name)] or senses
    return _get_unique_match(name, matches, map(graph.entity_id, matches))


def _resolve_relation(graph: GraphView, name: str) -> int | None:
    name, relations = normalize_name(name), range(graph.num_relations)
    matches = [relation for relation in relations if graph.relation_id(relation) == name]
    matches = matches or [relation for relation in relations if graph.relation_name(relation) == format_relation(name)]
    return _get_unique_match(name, matches, map(graph.relation_id, matches))


def _find_matching_triples(graph: GraphView, fact: Sequence[str]) -> np.ndarray:
    """Returns the triples with the head and relation of `fact`."""
    head, relation = _resolve_entity(graph, fact[0]), _resolve_relation(graph, fact[1])
    return graph.triples[[] if head is None or relation is None else graph.find_triples(head, relation)]


def _index_fact(graph: GraphView, fact: Sequence[str], entities: NewIds, relations: NewIds) -> tuple[int, int, int]:
    """Returns the indices of `fact`. Unknown names are added to `entities` and `relations`."""
    if not all(field.strip() for field in fact):
        raise InputError(f"{fact} has an empty field")

    def assign_index(index: int | None, name: str, new_ids: NewIds, offset: int) -> int:
        return new_ids.setdefault(normalize_name(name), offset + len(new_ids)) if index is None else index

    head, tail = (assign_index(_resolve_entity(graph, name), name, entities, graph.num_entities) for name in fact[::2])
    return head, assign_index(_resolve_relation(graph, fact[1]), fact[1], relations, graph.num_relations), tail


def _score_new_names(graph: GraphView, entities: NewIds, degrees: Counter[int]) -> Iterator[tuple[str, float, int]]:
    """Yields each new name with its priority and `FilterResult`. The filter is fitted on a sample of the labels."""
    if entities:
        labels = map(graph.entity_name, range(0, graph.num_entities, graph.num_entities // SAMPLED_NAME_COUNT + 1))
        name_filter = NameFilter([*labels], [*map(graph.relation_name, range(graph.num_relations))], ())
        for name, entity in entities.items():
            yield name, *name_filter.evaluate_name(truncate_name(name), LABEL, degrees[entity])


def compute_edits(graph: GraphView, previous: Edits, add: Triples, change: Triples, remove: Triples) -> Edits:
    """Merges new edits into the graph's `previous` ones. Changing or removing a missing fact is an error."""
    is_present, changes = {(head, rel, tail): present for head, rel, tail, present in previous.triples}, [*change]
    for fact in remove:
        matches = _find_matching_triples(graph, fact)
        if not len(matches := matches[matches[:, 2] == _resolve_entity(graph, fact[2])]):
            raise InputError(f"cannot remove {fact}: the graph has no such fact")
        is_present |= dict.fromkeys(map(tuple, matches.tolist()), False)
    for fact in changes:
        if not len(matches := _find_matching_triples(graph, fact)):
            raise InputError(f"cannot change {fact}: the graph has no fact with this head and relation; add it")
        is_present |= dict.fromkeys(map(tuple, matches.tolist()), False)
    entities, relations = NewIds(), NewIds()
    added = dict.fromkeys((_index_fact(graph, fact, entities, relations) for fact in chain(changes, add)), True)
    kept_mask = np.ones(graph.num_triples, bool)
    for head, relation, tail in (triple for triple in is_present.keys() - added.keys() if not is_present[triple]):
        indices = graph.find_triples(head, relation)
        kept_mask[indices[graph.triples[indices, 2] == tail]] = False
    kept_mask, orphans, unused = _find_orphans(graph, kept_mask, np.array([*added], np.int32).reshape(-1, 3))
    is_present |= dict.fromkeys(map(tuple, graph.triples[~kept_mask].tolist()), False)
    removed_entities = {*previous.removed_entities, *orphans} - {entity for triple in added for entity in triple[::2]}
    removed_relations = {*previous.removed_relations, *unused} - {relation for _, relation, _ in added}
    scored = _score_new_names(graph, entities, Counter(entity for triple in added for entity in {*triple[::2]}))
    new_entities = enumerate([*previous.entities, *scored], graph.num_entities - len(previous.entities))
    new_relations = enumerate([*previous.relations, *relations], graph.num_relations - len(previous.relations))
    return Edits(
        sorted((*triple, present) for triple, present in (is_present | added).items()),
        [(format_removed_id(index), 0.0, 0) if index in removed_entities else row for index, row in new_entities],
        [format_removed_id(index) if index in removed_relations else row for index, row in new_relations],
        sorted(removed_entities),
        sorted(removed_relations),
    )


def _find_orphans(graph: GraphView, mask: np.ndarray, added: np.ndarray) -> tuple[np.ndarray, list[int], list[int]]:
    """Finds the entities and relations that only the triples outside `mask` use.

    Returns:
        `mask` without the descriptions of entities that lose all their other triples, then the entities and the
        relations that lose their last triple.
    """
    if mask.all():
        return mask, [], []

    def find_unused(columns: slice, dropped_mask: np.ndarray, kept_mask: np.ndarray) -> np.ndarray:
        is_unused = np.zeros(max(graph.num_entities, graph.num_relations) + added.size, bool)
        is_unused[graph.triples[dropped_mask, columns]] = True
        is_unused[graph.triples[kept_mask, columns]] = is_unused[added[:, columns]] = False
        return is_unused

    endpoints, labels = slice(0, 3, 2), map(graph.relation_name, range(graph.num_relations))
    is_fact = np.array([label.casefold() not in DESCRIPTION_LABELS for label in labels])[graph.triples[:, 1]]
    mask = mask & ~find_unused(endpoints, ~mask & is_fact, mask & is_fact)[graph.triples[:, 0]]
    entities, relations = (np.flatnonzero(find_unused(c, ~mask, mask)).tolist() for c in (endpoints, slice(1, 2)))
    return mask, entities, relations


def build_remaining_rows(
    graph: GraphView, store: Store, edits: Edits, dropped_entities: Sequence[int]
) -> tuple[Triples, Catalog]:
    """Returns the rows of `graph` without `dropped_entities`, for the compiler."""
    kept_mask = np.isin(graph.triples[:, ::2], dropped_entities).sum(1) == 0
    kept_mask, orphans, unused = _find_orphans(graph, kept_mask, np.zeros((0, 3), np.int32))
    ids = [*map(graph.entity_id, range(graph.num_entities))]
    relations = [(graph.relation_id(index), graph.relation_name(index)) for index in range(graph.num_relations)]
    columns = (np.ascontiguousarray(column).data for column in graph.triples[kept_mask].T)
    triples = ((ids[head], relations[relation][0], ids[tail]) for head, relation, tail in zip(*columns, strict=True))
    catalog = Catalog()
    for entity in np.delete(np.arange(len(ids)), [*dropped_entities, *orphans, *edits.removed_entities]).tolist():
        attributes = (read_attribute(store, attribute, entity) for attribute in ATTRIBUTES)
        catalog.add_entity(ids[entity], graph.entity_names(entity), "", *attributes)
    for relation in np.delete(np.arange(len(relations)), [*unused, *edits.removed_relations]):
        catalog.add_relation(*relations[relation])
    return triples, catalog
