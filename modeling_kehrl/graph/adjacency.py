"""Each entity's triples, interleaved by relation so that every prefix is a balanced sample, and their traversal."""

from itertools import chain, zip_longest

import numpy as np

from .store import Arrays, Store, argsort_rows, compute_offsets


def sort_edges(triples: np.ndarray, entity_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each entity's offset into a list of triple indices, and that list. `triples` must be sorted.

    An entity's triples are in round-robin order: one of each outgoing relation, then one of each incoming relation.
    """
    heads, relations, tails = triples.T
    incoming = np.flatnonzero(heads != tails).astype(np.int32)  # a self-loop is listed once
    incoming = incoming[argsort_rows(tails[incoming], relations[incoming])]
    edges = np.concatenate((np.arange(len(triples), dtype=np.int32), incoming))
    entities = np.concatenate((heads, tails[incoming]))
    ranks = np.concatenate((_rank_edges(heads, relations), _rank_edges(tails[incoming], relations[incoming])))
    return compute_offsets(entities, entity_count), edges[argsort_rows(entities, ranks)]


def build_triple_arrays(triples: np.ndarray, entity_count: int) -> Arrays:
    """Returns the arrays that `Adjacency` reads."""
    offsets, edges = sort_edges(triples, entity_count)
    return {"triples": triples.ravel(), "edge_offsets": offsets, "edges": edges}


def _rank_edges(entities: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Returns each edge's index among the consecutive edges with the same entity and relation."""
    indices = np.arange(len(entities), dtype=np.int32)
    run_starts = indices.copy()
    run_starts[1:][(entities[1:] == entities[:-1]) & (relations[1:] == relations[:-1])] = 0
    return indices - np.maximum.accumulate(run_starts)


class Adjacency:
    """The adjacency lists of a store."""

    def __init__(self, store: Store) -> None:
        self._offsets, self._edges = store.get_array("edge_offsets").data, store.get_array("edges")
        self.triples = store.get_array("triples").reshape(-1, 3)

    def get_edges(self, entity: int, limit: int) -> np.ndarray:
        start = self._offsets[entity]
        return self._edges[start : min(start + limit, self._offsets[entity + 1])]

    def traverse_edges(self, entity: int, hops: int, limit: int) -> np.ndarray:
        """Breadth-first search. The edges of a hop's entities are interleaved, so that a hub cannot fill `limit`."""
        edges: dict[int, None] = {}
        frontier, visited, triples = [entity], {entity}, self.triples.data
        for _ in range(hops):
            interleaved, frontier = zip_longest(*(self.get_edges(node, limit).data for node in frontier)), []
            for edge in chain.from_iterable(interleaved):
                if edge is None or edge in edges:
                    continue
                edges[edge] = None
                if len(edges) == limit:
                    return np.fromiter(edges, np.int32)
                for neighbor in (triples[edge, 0], triples[edge, 2]):
                    if neighbor not in visited:
                        visited.add(neighbor)
                        frontier.append(neighbor)
        return np.fromiter(edges, np.int32)
