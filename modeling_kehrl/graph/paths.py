"""Following relations through a graph, from sets of entities.

A *step* is a relation with a direction: `2 * relation` leads from head to tail, and `2 * relation + 1` from tail to
head. An entity's edges are stored in rounds of one edge per step, so a short prefix shows all the steps of a hub.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from .knowledge_graph import KnowledgeGraph

_MIN_PREFIX = 64  # edges


def read_edges(graph: KnowledgeGraph, entities: np.ndarray, limit: int) -> tuple[np.ndarray, ...]:
    """Returns the first `limit` edges of each entity: the index into `entities`, the step, the neighbor, the triple."""
    edges = [graph.neighbours(entity, 1, limit) for entity in entities.tolist()]
    sources, triples = np.repeat(np.arange(len(edges)), [*map(len, edges)]), np.concatenate(edges)
    heads, relations, tails = graph.triples.take(triples, axis=0).T
    is_inverse = heads != entities[sources]
    return sources, 2 * relations + is_inverse, np.asarray(np.where(is_inverse, heads, tails)), triples


class Frontier:
    """The entities that a sequence of steps reaches from a subject. A path never returns to its subject.

    Attributes:
        entities: At most `limit` distinct entities.
        steps: The sequence of steps.
        is_truncated: Whether `limit` left out an entity, here or at an earlier hop.
    """

    def __init__(self, graph: KnowledgeGraph, subject: int, limit: int) -> None:
        self.graph, self.subject, self.limit = graph, subject, limit
        self.entities, self.is_truncated = np.array([subject]), False
        self.steps: tuple[int, ...] = ()
        self.parent: Frontier | None = None
        self._sources = self._triples = self.entities[:0]  # of each entity: its index in `parent`, and the triple
        self._prefix = max(_MIN_PREFIX, 2 * graph.num_relations)

    @cached_property
    def _edges(self) -> tuple[np.ndarray, ...]:
        return read_edges(self.graph, self.entities, self._prefix)

    @cached_property
    def next_steps(self) -> np.ndarray:
        """The steps that lead on from here, in ascending order."""
        _, steps, neighbors, _ = self._edges
        return np.flatnonzero(np.bincount(steps[neighbors != self.subject] if self.steps else steps))

    def find_outgoing_steps(self, tails: set[int]) -> list[int]:
        """Returns the steps that lead from head to tail and reach one of `tails`, among a hub's first edges."""
        _, steps, neighbors, _ = self._edges
        return [
            step
            for step, tail in zip(steps.tolist(), neighbors.tolist(), strict=True)
            if tail in tails and step % 2 == 0
        ]

    def find_links(self, entities: list[int]) -> tuple[np.ndarray, ...]:
        """Returns the edges from here to `entities`, as `read_edges` does. Only a hub's first edges count."""
        is_link = np.isin(self._edges[2], entities)
        return tuple(array[is_link] for array in self._edges)

    def follow(self, step: int) -> "Frontier":
        sources, steps, neighbors, triples = self._edges
        edges = [array[steps == step] for array in (sources, neighbors, triples)]
        hubs = np.flatnonzero(np.bincount(sources) == self._prefix)
        parts, count = [edges], len(set(edges[1].tolist())) if len(hubs) else 0
        for source in np.intersect1d(hubs, edges[0]).tolist() if len(hubs) else ():
            if count > self.limit + 1:
                break
            hub_triples = self._find_hub_triples(int(self.entities[source]), step)
            parts.append(
                [np.full(len(hub_triples), source), self.graph.triples[hub_triples, 0 if step % 2 else 2], hub_triples]
            )
            count = max(count, len(hub_triples))
        sources, neighbors, triples = map(np.concatenate, zip(*parts, strict=True))
        entities, index = np.unique(neighbors, return_index=True)
        index = index[entities != self.subject] if self.steps else index
        child = self._select(index[: self.limit], sources, neighbors, triples)
        child.parent, child.steps = self, (*self.steps, step)
        child.is_truncated |= len(index) > self.limit
        return child

    def _find_hub_triples(self, entity: int, step: int) -> np.ndarray:
        """Returns all of the entity's triples of `step`, or enough to exceed `limit`."""
        if step % 2 == 0:
            return self.graph.find_triples(entity, step // 2)[: self.limit + 2]
        parts, start, size = list[np.ndarray](), 0, 4 * self._prefix
        while sum(map(len, parts)) <= self.limit + 1:
            edges = self.graph.neighbours(entity, 1, start + size)[start:]
            heads, relations, _ = self.graph.triples.take(edges, axis=0).T
            matches = np.flatnonzero((relations == step // 2) & (heads != entity))
            parts.append(edges[matches])
            if len(edges) < size or not len(matches) or matches[-1] < size - 2 * self._prefix:  # a round lacks it
                break
            start, size = start + size, min(2 * size, 32 * self._prefix + 2**14)
        return np.concatenate(parts)

    def _select(self, index: np.ndarray, sources: np.ndarray, entities: np.ndarray, triples: np.ndarray) -> "Frontier":
        other = Frontier(self.graph, self.subject, self.limit)
        other.parent, other.steps, other.is_truncated = self.parent, self.steps, self.is_truncated
        other._sources, other.entities, other._triples = sources[index], entities[index], triples[index]
        return other

    def select(self, mask: np.ndarray) -> "Frontier":
        """Returns the frontier of the `entities` at which `mask` is true."""
        return self._select(np.flatnonzero(mask), self._sources, self.entities, self._triples)

    def list_hops(self) -> list["Frontier"]:
        """Returns the frontiers from the subject's own to this one."""
        return [*(self.parent.list_hops() if self.parent else ()), self]

    def trace_paths(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `(entities, hops)` triples from the subject to each entity, and the entities reached."""
        index, triples, entities = np.arange(len(self.entities)), [], []
        for frontier in self.list_hops()[:0:-1]:
            triples.append(frontier._triples[index])
            entities.append(frontier.entities[index])
            index = frontier._sources[index]
        return np.stack(triples[::-1], 1), np.stack(entities[::-1], 1)

    def iterate_paths(self, max_hops: int) -> Iterator["Frontier"]:
        """Yields every continuation of up to `max_hops` steps in all. A truncated one is not continued."""
        for step in self.next_steps.tolist():
            yield (child := self.follow(step))
            if len(child.steps) < max_hops and not child.is_truncated:
                yield from child.iterate_paths(max_hops)
