"""Drops the triples that `keep_relations` and `drop_relations` exclude, and those of nodes that are not entities."""

from collections.abc import Sequence

import numpy as np

from ..utils.errors import InputError
from .readers.base import DESCRIPTION, DESCRIPTION_LABELS, Catalog, ReadOptions
from .text import format_relation, normalize_name


def _fold_label(name: str) -> str:
    return format_relation(normalize_name(name)).casefold()


def filter_triples(
    rows: np.ndarray, entity_keys: Sequence[str], relation_keys: Sequence[str], catalog: Catalog, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Filters `rows`, and clears the catalog's attributes that `options` name like relations.

    Returns:
        The kept rows, and masks of the kept entities and relations. An entity that only dropped triples use is
        dropped with its description. One that never had a triple is kept.
    """
    keep, drop = ({*map(_fold_label, names)} for names in (options.keep_relations, options.drop_relations))
    if not (keep or drop or catalog.excluded_keys):
        return rows, np.ones(len(entity_keys), bool), np.ones(len(relation_keys), bool)
    names = [{_fold_label(key), _fold_label(catalog.relation_labels.get(key) or key)} for key in relation_keys]
    attributes = {name for name, values in catalog.attributes.items() if values}
    if unknown := sorted((keep | drop).difference(attributes, *names)):
        raise InputError(f"the graph has no relation named {', '.join(map(repr, unknown))}")
    # A description may restate any fact, so `keep_relations` has to list it.
    for attribute in attributes & (drop | ({DESCRIPTION} - keep if keep else set())):
        catalog.attributes[attribute].clear()

    def mark_endpoints(row_mask: np.ndarray) -> np.ndarray:
        is_endpoint = np.zeros(len(entity_keys), bool)
        is_endpoint[rows[row_mask, ::2]] = True
        return is_endpoint

    is_excluded = np.fromiter(map(catalog.excluded_keys.__contains__, entity_keys), bool)
    is_selected = np.array([not (pair & drop) and bool(pair & keep or not keep) for pair in names], bool)
    is_kept = is_selected[rows[:, 1]] & ~is_excluded[rows[:, 0]] & ~is_excluded[rows[:, 2]]
    is_fact = np.array([pair.isdisjoint(DESCRIPTION_LABELS) for pair in names], bool)[rows[:, 1]]
    if (is_kept & is_fact).any():  # otherwise, only descriptions were requested
        is_kept &= ~(mark_endpoints(~is_kept & is_fact) & ~mark_endpoints(is_kept & is_fact))[rows[:, 0]]
    entity_mask = mark_endpoints(is_kept) | ~(mark_endpoints(~is_kept) | is_excluded)
    return rows[is_kept], entity_mask, np.bincount(rows[is_kept, 1], minlength=len(relation_keys)) > 0
