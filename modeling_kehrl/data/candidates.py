"""Finds the candidate triples of a mention."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, repeat, zip_longest
from typing import Any, NamedTuple

import numpy as np

from ..graph import KnowledgeGraph
from ..model.configuration_kehrl import KehrlConfig
from ..model.inputs import HEAD, STOP
from .tokens import TextEncoder

_VARIANTS = 4  # a triple is tokenized unchanged, or with its head, its tail or both replaced
_CJK_SPACE = re.compile(" (?:(?=[\u3040-\u9fff])|(?<=[\u3040-\u9fff] ))")

Candidate = tuple[int, int, bool]  # triple index, sense index, and whether the tail is nearer to that sense
MASK = -1  # the entity index that is tokenized as the mask token
_CACHE_SIZE = 100_000


class CandidateList(NamedTuple):
    """One mention's candidates: three `candidate_` fields of `Knowledge`, and the neighbor that each reaches."""

    senses: np.ndarray
    incoming: np.ndarray
    keys: np.ndarray
    neighbors: np.ndarray

    def select_rows(self, mask: Any) -> "CandidateList":
        return CandidateList(*(field[mask] for field in self))


def _fold_text(text: str) -> str:
    """Normalizes case and width, and removes spaces next to unspaced scripts, as tokenizers do."""
    return _CJK_SPACE.sub("", unicodedata.normalize("NFKC", text).casefold())


def _compile_names(names: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that matches `names` in folded text. Short ASCII names match only as complete words."""
    folded = {_fold_text(name) for name in names if name}
    patterns = (re.escape(n) if len(n) > 3 or not n.isascii() else rf"(?<!\w){re.escape(n)}(?!\w)" for n in folded)
    return re.compile("|".join(patterns), re.ASCII)


def _truncate_lengths(lengths: list[int], limit: int) -> list[int]:
    """Truncates the longest parts until their lengths sum to at most `limit`.

    >>> _truncate_lengths([4, 1, 2], 5)
    [2, 1, 2]
    """
    lengths = [min(length, limit) for length in lengths]
    while sum(lengths) > limit:
        lengths[lengths.index(max(lengths))] -= 1
    return lengths


class TripleTokenizer:
    """Tokenizes batches of triples, and caches the tokens of recent names."""

    def __init__(self, graph: KnowledgeGraph, encoder: TextEncoder, mask_id: int) -> None:
        self.graph, self.encoder, self.mask_id = graph, encoder, mask_id
        self._stop = encoder.ids(["a."])[0][-1:]
        self._cache = {MASK: [mask_id]}
        self._relation_ids = lru_cache(maxsize=None)(lambda index: encoder.ids([f" {graph.relation_name(index)}"])[0])

    def encode_names(self, entities: list[int]) -> list[list[int]]:
        """Returns the token IDs of each entity's name. Uncached names are tokenized in one call."""
        cache = self._cache = self._cache if len(self._cache) < _CACHE_SIZE else {MASK: [self.mask_id]}
        if missing := [*{entity for entity in entities if entity not in cache}]:
            names = [f" {self.graph.entity_name(entity)}" for entity in missing]
            cache.update(zip(missing, self.encoder.ids(names), strict=True))
        return [*map(cache.__getitem__, entities)]

    def encode(self, triples: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `(n, width)` token IDs of `head relation tail.` and their part labels, for `(n, 3)` triples."""
        entities, ends = np.unique(triples[:, ::2], return_inverse=True)
        relations, relation_indices = np.unique(triples[:, 1], return_inverse=True)
        words = [self._stop, *self.encode_names(entities.tolist()), *map(self._relation_ids, relations.tolist())]
        sizes = np.fromiter(map(len, words), np.int64, len(words))
        heads, tails = 1 + ends.T
        word_indices = np.stack([heads, 1 + len(entities) + relation_indices, tails, np.zeros_like(heads)], axis=1)
        lengths = sizes[word_indices]
        for row in np.flatnonzero(lengths.sum(1) > width):
            lengths[row, :-1] = _truncate_lengths(lengths[row, :-1].tolist(), width - 1)
        token_mask, lengths = np.arange(width) < lengths.sum(1)[:, None], lengths.ravel()
        shifts = (sizes.cumsum() - sizes)[word_indices.ravel()] - (lengths.cumsum() - lengths)
        ids, parts = np.zeros(token_mask.shape, np.int32), np.zeros(token_mask.shape, np.int8)
        tokens = np.fromiter(chain.from_iterable(words), np.int32)
        ids[token_mask] = tokens[shifts.repeat(lengths) + np.arange(lengths.sum())]
        parts[token_mask] = np.tile(np.arange(HEAD, STOP + 1), len(triples)).repeat(lengths)
        return ids, parts


class CandidateFinder:
    """Finds and caches candidates. They depend only on the mention, never on the rest of its row."""

    def __init__(self, graph: KnowledgeGraph, encoder: TextEncoder, config: KehrlConfig, mask_id: int) -> None:
        self.graph, self.config, self.tokenizer = graph, config, TripleTokenizer(graph, encoder, mask_id)
        self.find_candidates = lru_cache(maxsize=8192)(self._find_candidates)

    def find_tails(self, senses: tuple[int, ...]) -> set[int]:
        """Returns the tails of the outgoing candidates of an unmasked mention."""
        candidates = self._find_triples(senses, self.config.max_candidates)
        outgoing = [triple for triple, _, is_incoming in candidates if not is_incoming]
        return set(self.graph.triples[outgoing, 2].tolist()).difference(senses)

    def _find_incoming(self, entity: int, triples: np.ndarray) -> list[bool]:
        """Returns, for each triple of a breadth-first search from `entity`, whether its tail is nearer than its
        head.
        """
        ends = self.graph.triples.take(triples, axis=0)[:, ::2]
        if self.config.max_hops == 1:
            return (ends[:, 1] == entity).tolist()
        hops, incoming = {entity: 0}, []
        for head, tail in ends.tolist():
            next_hop = 1 + min(hops[end] for end in (head, tail) if end in hops)
            head_hops, tail_hops = hops.setdefault(head, next_hop), hops.setdefault(tail, next_hop)
            incoming.append(tail == entity or tail_hops < head_hops)
        return incoming

    def _find_triples(self, senses: tuple[int, ...], limit: int) -> list[Candidate]:
        """Returns up to `limit` triples, interleaved by sense so that truncation keeps every sense."""
        graph, per_sense = self.graph, []
        for index, sense in enumerate(senses[:limit]):
            if self.config.entity_policy == "keywords":
                triples = graph.find_outgoing_triples(sense, limit)
            else:
                triples = graph.neighbours(sense, self.config.max_hops, limit)
            per_sense.append(list(zip(triples.tolist(), repeat(index), self._find_incoming(sense, triples))))
        if len(senses) == 1:
            return per_sense[0]
        unique: dict[int, Candidate] = {}
        for candidate in filter(None, chain.from_iterable(zip_longest(*per_sense))):
            unique.setdefault(candidate[0], candidate)
        return list(unique.values())[:limit]

    def _find_safe_triples(self, senses: tuple[int, ...], masked_text: str) -> list[Candidate]:
        """Returns the triples that do not contain a masked mention's names once its own entities are masked."""
        graph = self.graph
        names = _compile_names([masked_text, *(name for sense in senses for name in graph.entity_names(sense))])
        safe = []
        for candidate in self._find_triples(senses, 3 * self.config.max_candidates):
            head, relation, tail = graph.triples[candidate[0]].tolist()
            head_name, tail_name = ("" if end in senses else graph.entity_name(end) for end in (head, tail))
            if not names.search(_fold_text(f"{head_name} {graph.relation_name(relation)} {tail_name}")):
                safe.append(candidate)
            if len(safe) == self.config.max_candidates:
                break
        return safe

    def get_triple_index(self, key: Any) -> Any:
        return key // _VARIANTS % self.graph.num_triples

    def _find_candidates(self, senses: tuple[int, ...], masked_text: str | None) -> CandidateList:
        """Returns a mention's candidates. `masked_text` is its original text if it is masked, and otherwise None."""
        if masked_text is None:
            return self._build_list(self._find_triples(senses, self.config.max_candidates))
        return self._build_list(self._find_safe_triples(senses, masked_text), replaced=senses)

    def is_maskable(self, *senses: int) -> bool:
        """Returns whether a word has a triple that does not contain the word's name."""
        return bool(len(self.find_candidates(senses, "").keys))

    def add_distractors(self, senses: tuple[int, ...], distractors: tuple[int, ...]) -> CandidateList:
        """Returns the candidates with `distractors` as additional senses, named like `senses[0]`."""
        extended = senses + distractors
        return self._build_list(self._find_triples(extended, self.config.max_candidates), distractors, senses[0])

    def replace_neighbors(self, candidates: CandidateList, mask: np.ndarray, name_of: int) -> CandidateList:
        """Renames the neighbors of the candidates in `mask` to the name of the entity `name_of`."""
        triples = self.get_triple_index(candidates.keys)
        keys = self._build_keys(triples, candidates.incoming, ~candidates.incoming, name_of)
        return candidates._replace(keys=np.where(mask, keys, candidates.keys))

    def _build_list(self, items: list[Candidate], replaced: tuple[int, ...] = (), name_of: int = MASK) -> CandidateList:
        """Builds the arrays, with the `replaced` entities named like the entity `name_of`."""
        values = np.fromiter(chain.from_iterable(items), np.int64, 3 * len(items))
        triples, sense_indices, directions = values.reshape(-1, 3).T
        ends = self.graph.triples.take(triples, axis=0).T[::2]
        incoming, keys = directions.astype(bool), triples * _VARIANTS
        if replaced:
            other_head, other_tail = (ends[..., None] == replaced).any(-1)
            keys = self._build_keys(triples, other_head, other_tail, name_of)
        return CandidateList(sense_indices, incoming, keys, np.where(incoming, ends[0], ends[1]))

    def _build_keys(self, triples: np.ndarray, new_head: np.ndarray, new_tail: np.ndarray, name_of: int) -> np.ndarray:
        """Encodes all that determines a candidate's tokens: the triple, the replaced ends and their replacement."""
        variants = new_head + 2 * new_tail
        return (triples + (variants > 0) * ((name_of - MASK) * self.graph.num_triples)) * _VARIANTS + variants

    def encode_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the `candidate_ids` and `candidate_parts` of `keys`, each `(len(keys), max_triple_tokens)`."""
        keys, inverse = np.unique(keys, return_inverse=True)
        triples = self.graph.triples[self.get_triple_index(keys)]
        name_of = keys // _VARIANTS // self.graph.num_triples + MASK
        triples[:, ::2] = np.where(keys[:, None] & [1, 2], name_of[:, None], triples[:, ::2])
        ids, parts = self.tokenizer.encode(triples, self.config.max_triple_tokens)
        return ids[inverse], parts[inverse]
