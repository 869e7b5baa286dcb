"""`KnowledgeMaskingCollator`: converts prepared rows to a masked batch with candidate triples."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from ..utils.errors import InputError
from . import questions
from .graph_qa.supervision import build_pretraining_questions
from .kmlm.sentence_pairs import build_pair_inputs
from .knowledge import MentionCandidates, build_knowledge_tensors, select_top_mentions
from .masking import MaskedRow, Masker, hide_dependent_links
from .processor import KehrlProcessor
from .rows import Row, RowType
from .tokens import TokenMention


class KnowledgeMaskingCollator:
    """Masks entities and other tokens, and adds candidate triples to open-book rows.

    Masks are a function of `seed`, `epoch` and the batch's rows in order. Shuffling therefore yields new masks in
    every epoch, and a resumed run or another process reproduces them. `KehrlCallback` advances `epoch`, which
    matters if batches repeat exactly: with a batch size of 1, or without shuffling.

    Args:
        processor: The processor that prepared the rows.
        seed: The random seed of the masks.
        pad_to_multiple_of: Pads the sequence length to a multiple of this value.
    """

    def __init__(self, processor: KehrlProcessor, seed: int = 0, pad_to_multiple_of: int | None = None) -> None:
        config = processor.config
        if not (config.token_mask_rate or config.entity_mask_rate or config.fact_rows or config.practice_rows):
            raise InputError("nothing would ever be masked: both mask rates are 0, and there are no fact rows")
        self.processor, self.seed, self.epoch = processor, seed, 0
        self.pad_to_multiple_of = pad_to_multiple_of
        self.masker = Masker(processor.tokenizer, config)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Masks and pads a batch.

        Args:
            examples: Rows from `KehrlProcessor.prepare`.

        Returns:
            `input_ids`, `attention_mask` and `labels`, each `(batch, length)`. Depending on the recipe, also
                `knowledge`, `questions`, `answers` `(batch, candidates)`, `next_sentence_label` `(batch,)` and
                `token_type_ids`.
        """
        rows = self.load(examples)
        content = zlib.crc32(np.concatenate([row.ids for row in rows]).astype(np.int32).tobytes())
        rng = np.random.default_rng([self.seed, self.epoch, content])
        rows = [self._add_cue(row, rng) for row in self._add_noise(rows, rng)]
        batch = self.build_batch(rows, [self._mask_row(row, rng) for row in rows], rng)
        if self.processor.config.graph_questions and self.processor.config.max_mentions:
            count = math.ceil(self.processor.config.graph_questions * len(rows))
            if tensors := build_pretraining_questions(self.processor.question_encoder, rows, count, rng):
                batch["questions"] = tensors
        return batch

    def load(self, examples: Sequence[Mapping[str, Any]]) -> list[Row]:
        """Deserializes prepared rows.

        Args:
            examples: Rows from `KehrlProcessor.prepare`.

        Returns:
            The rows. Text rows keep only the mentions that the entity policy may select.
        """
        stamp = self.processor.graph_stamp
        rows = [Row.load(example, stamp) for example in examples]
        for row in rows:
            if stamp and row.row_type == RowType.TEXT:
                if self.processor.config.entity_policy == "keywords":  # its filter may drop an antecedent
                    row.mentions = hide_dependent_links(row.mentions)
                row.mentions = self.processor.filter_mentions(row.mentions)
        return rows

    def _add_noise(self, rows: list[Row], rng: np.random.Generator) -> list[Row]:
        config = self.processor.config
        noisy = [row.row_type != RowType.TEXT and rng.random() < config.noise_rate for row in rows]
        if not any(noisy):
            return rows
        tokens = questions.collect_noise_tokens(rows, self.masker.is_regular)
        add_noise = partial(questions.add_noise_tokens, tokens=tokens, limit=config.row_limit, rng=rng)
        return [add_noise(row) if is_noisy else row for row, is_noisy in zip(rows, noisy, strict=True)]

    def _add_cue(self, row: Row, rng: np.random.Generator) -> Row:
        has_cue = row.row_type == RowType.PRACTICE and rng.random() < self.processor.config.namesake_rate
        return questions.add_cue(self.processor.candidate_finder, row, rng) if has_cue else row

    def _mask_row(self, row: Row, rng: np.random.Generator) -> MaskedRow:
        """Masks `row`. A text row that states a triple may become a question, with all mentions of the tail masked."""
        config = self.processor.config
        is_question = row.row_type == RowType.TEXT and config.max_mentions and rng.random() < config.question_rate
        if is_question and (tails := questions.find_stated_tails(self.processor.candidate_finder, row)):
            tail = set(tails[rng.integers(len(tails))].senses)
            return self.masker.mask_mentions(row, [m for m in row.mentions if not tail.isdisjoint(m.senses)])
        return self.masker(row, rng)

    def build_batch(
        self,
        rows: Sequence[Row],
        masks: Sequence[MaskedRow],
        rng: np.random.Generator | None = None,
        entries: Sequence[list[MentionCandidates]] | None = None,
    ) -> dict[str, Any]:
        """Builds the batch for rows that are already masked.

        Args:
            rows: The output of `load`.
            masks: The masking result of each row.
            rng: The generator for distractor entities and swapped answers. None disables both.
            entries: Each row's mentions and candidates, to use instead of looking them up.

        Returns:
            The same fields as calling the collator.
        """
        processor, multiple = self.processor, self.pad_to_multiple_of or 1
        if processor.config.max_mentions and not entries:
            pairs = (self._select_entries(row, masked, rng) for row, masked in zip(rows, masks, strict=True))
            rows, entries = zip(*pairs, strict=True)
        lengths = np.array([len(row.ids) for row in rows])
        attention_mask = np.arange(-(-lengths.max() // multiple) * multiple) < lengths[:, None]

        def pad_rows(values: list[np.ndarray], pad_value: int) -> np.ndarray:
            table = np.full(attention_mask.shape, pad_value, np.int64)
            table[attention_mask] = np.concatenate(values)
            return table

        input_ids = pad_rows([masked.inputs for masked in masks], processor.tokenizer.pad_token_id)
        labels = [np.where(masked.targets, row.ids, -100) for row, masked in zip(rows, masks, strict=True)]
        arrays = {"input_ids": input_ids, "attention_mask": attention_mask.astype(np.int64)}
        arrays["labels"] = pad_rows(labels, -100)
        if processor.config.next_sentence:
            has_types = "token_type_ids" in processor.tokenizer.model_input_names
            arrays |= build_pair_inputs(rows, attention_mask, processor.encoder.second_type if has_types else None)
        batch: dict[str, Any] = _to_tensors(arrays)
        if entries:
            finder, is_mask = processor.candidate_finder, input_ids == self.masker.mask_id
            entities = pad_rows([masked.entities for masked in masks], 0)
            knowledge = build_knowledge_tensors(finder, entries, processor.get_entity_count, is_mask, entities)
            is_candidate = knowledge["candidate_mentions"] >= 0
            answers, per_row = np.zeros_like(is_candidate), map(questions.find_answers, rows, masks, entries)
            answers[is_candidate] = np.concatenate([np.zeros(0, bool), *chain.from_iterable(per_row)])
            batch |= {"knowledge": _to_tensors(knowledge), "answers": torch.from_numpy(answers)}
        return batch

    def _select_entries(
        self, row: Row, masked: MaskedRow, rng: np.random.Generator | None
    ) -> tuple[Row, list[MentionCandidates]]:
        finder, config = self.processor.candidate_finder, self.processor.config
        entries = select_top_mentions(finder, self._iter_linked_mentions(row, masked), config.max_mentions)
        if rng is not None and not config.link_masked_mentions:
            entries = [
                questions.add_distractors(finder, entry, rng) if rng.random() < config.namesake_rate else entry
                for entry in entries
            ]
            if entries and masked.is_question and rng.random() < config.swap_rate:
                return questions.swap_answer(finder, row, masked, entries, self.masker.is_regular, rng)
        return row, entries

    def _iter_linked_mentions(self, row: Row, masked: MaskedRow) -> Iterator[tuple[TokenMention, str | None]]:
        """Yields the mentions that stay linked, each with its original text if it is masked, and otherwise None."""
        for mention in hide_dependent_links(row.mentions, masked.targets) if masked.open_book else ():
            if not masked.entities[mention.first]:
                yield mention, None
            elif self.processor.config.link_masked_mentions and row.row_type == RowType.TEXT:
                yield mention, self.processor.encoder.decode(row.ids[mention.first : mention.last]).strip()


def _to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
