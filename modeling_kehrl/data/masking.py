"""Selects the tokens of a row to mask, and their replacements."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.coreference import DependentSenses
from ..model.configuration_kehrl import KehrlConfig
from .rows import Row, RowType
from .tokens import TokenMention


class MaskedRow(NamedTuple):
    inputs: np.ndarray  # (length,): token IDs after masking
    targets: np.ndarray  # (length,): true at the tokens to predict
    entities: np.ndarray  # (length,): k at the k-th masked entity, otherwise 0
    open_book: bool
    is_question: bool = False  # whether specific mentions were masked, instead of random tokens


class Masker:
    """Masks a mention entirely or not at all, always with the mask token. Other text follows BERT's 80/10/10."""

    def __init__(self, tokenizer: Any, config: KehrlConfig) -> None:
        self.config, self.mask_id = config, tokenizer.mask_token_id
        self.is_regular = np.ones(len(tokenizer), bool)
        self.is_regular[tokenizer.all_special_ids] = False
        self.replacements = self.is_regular.nonzero()[0]

    def __call__(self, row: Row, rng: np.random.Generator) -> MaskedRow:
        if row.row_type == RowType.TEXT:
            return self._mask_text(row, rng)
        return self.mask_mentions(row, row.mentions[1:2], open_book=row.row_type == RowType.PRACTICE)

    def mask_mentions(self, row: Row, mentions: Sequence[TokenMention], open_book: bool = True) -> MaskedRow:
        """Masks only `mentions` and the mentions that overlap them."""
        ids, entities = np.asarray(row.ids, np.int64), np.zeros(len(row.ids), np.int64)
        for index, (first, last, _) in enumerate(mentions, 1):
            entities[first:last] = index
        for first, last, _ in (*sorted(row.mentions), *sorted(row.mentions, reverse=True)):
            entities[first:last] = entities[first:last].max()
        targets = (entities > 0) & self.is_regular[ids]
        return MaskedRow(np.where(entities, self.mask_id, ids), targets, entities, open_book, is_question=True)

    def _mask_text(self, row: Row, rng: np.random.Generator) -> MaskedRow:
        ids, config = np.asarray(row.ids, np.int64), self.config
        starts = np.array(row.word_starts, bool) if len(row.word_starts) else np.ones(len(ids), bool)
        linked = np.zeros(len(ids), bool)
        mentions = row.mentions if config.max_mentions else []
        for first, last, _ in mentions:
            starts[first] = starts[last] = linked[first:last] = True
        for first, last, _ in mentions:  # overlapping mentions become one unit
            starts[first + 1 : last] = False
        unit = starts.cumsum() - 1
        mask_draw, replacement_draw = rng.random((2, len(ids)))[:, unit]

        entities = linked & (mask_draw < config.entity_mask_rate)
        words = ~linked & self.is_regular[ids] & (mask_draw < config.token_mask_rate)
        inputs = np.where(entities | (words & (replacement_draw < 0.8)), self.mask_id, ids)
        swapped = words & (replacement_draw >= 0.9)
        inputs[swapped] = self.replacements[rng.integers(len(self.replacements), size=swapped.sum())]
        targets, entity_numbers = (entities | words) & self.is_regular[ids], (entities & starts).cumsum() * entities
        return MaskedRow(inputs, targets, entity_numbers, open_book=rng.random() < config.open_book_rate)


def hide_dependent_links(mentions: Sequence[TokenMention], targets: np.ndarray | None = None) -> list[TokenMention]:
    """Reverts short names and abbreviations to their `fallback` senses where their links could reveal masked tokens.

    That is where `targets` has a token in or beside an earlier mention, whichever entity that names, or beside the
    mention itself. Without `targets`, all are reverted.
    """
    visible = []
    for mention in mentions:
        if isinstance(senses := mention.senses, DependentSenses):
            earlier = (other for other in mentions if other.first <= mention.first)
            if targets is None or any(targets[max(0, other.first - 1) : other.last + 1].any() for other in earlier):
                mention = mention._replace(senses=senses.fallback)
                if not mention.senses:
                    continue
        visible.append(mention)
    return visible
