"""K-MLM's text rows: sentence pairs for next-sentence prediction, with word boundaries for whole-word masking."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from tokenizers import Encoding

from ...graph import Mention
from ...graph.chinese import HAN
from ...utils.errors import InputError
from ...utils.garbage_collection import disable_gc
from ..rows.builder import Batch
from ..rows.row import Row, serialize_rows
from ..rows.text import TextRowBuilder, split_text
from ..tokens import TextEncoder
from .whole_words import find_word_starts

_PAIRING_SEED = 1  # separates the random stream: a shuffle with the same seed would put the random pairs first
IS_NEXT, IS_RANDOM = 0, 1

_CLOSERS = "\"'”’」』）)】》"
_TITLES = "".join(rf"(?<!\b{word}\.)" for word in ("[A-Z]", "[DJMS]r", "M[st]", "St", "vs", "No", "Mrs", "Fig", "Prof"))
_SENTENCE_END = re.compile(
    rf"[。！？.!?\n](?:(?<=[。！？\n])[。！？{_CLOSERS[2:]}]*"
    rf"|(?<=[{HAN}][!?])[!?{_CLOSERS[2:]}]*"
    rf"|{_TITLES}[{_CLOSERS}]*(?= +[^a-z0-9 ]))"
)


def find_sentence_ends(text: str) -> list[int]:
    """Returns the end offset of each Chinese or English sentence. A line break also ends a sentence.

    >>> find_sentence_ends("他说：“好。”我走了！Dr. Li paid 3.5 yuan, e.g. cash. It rained.")
    [7, 11, 43]
    """
    return [match.end() for match in _SENTENCE_END.finditer(text)]


def _join_pair(encoder: TextEncoder, first: Row, second: Row, label: int) -> Row:
    prefix_length, suffix_length = len(encoder.prefix), len(encoder.suffix)
    start = len(first.ids) - suffix_length + len(encoder.middle)
    row = Row(
        ids=first.ids[:-suffix_length] + encoder.middle + second.ids[prefix_length:],
        mentions=first.mentions + [mention.shift_by(start - prefix_length) for mention in second.mentions],
        dropped_count=first.dropped_count + second.dropped_count,
        second_start=start,
        next_sentence=label,
    )
    if first.word_starts:
        separator = [True] * len(encoder.middle)
        row.word_starts = [*first.word_starts[:-suffix_length], *separator, *second.word_starts[prefix_length:]]
    return row


def build_pairs(encoder: TextEncoder, documents: Sequence[Sequence[Row]], rng: np.random.Generator) -> list[Row]:
    """Pairs each document's consecutive sentences. Half of the pairs then swap second sentences across documents.

    An unpaired last sentence becomes its own row, so every sentence is in exactly one row.
    """
    document_ids = np.repeat(np.arange(len(documents)), [len(sentences) // 2 for sentences in documents])
    firsts = [sentence for sentences in documents for sentence in sentences[:-1:2]]
    seconds = [sentence for sentences in documents for sentence in sentences[1::2]]
    swaps = rng.permutation(len(document_ids))[: len(document_ids) // 2 * 2].reshape(-1, 2)
    swaps = swaps[document_ids[swaps[:, 0]] != document_ids[swaps[:, 1]]][: (len(document_ids) + 2) // 4]
    partners = np.arange(len(document_ids))
    partners[swaps] = swaps[:, ::-1]
    pairs = [
        _join_pair(encoder, first, seconds[partner], IS_NEXT if partner == index else IS_RANDOM)
        for index, (first, partner) in enumerate(zip(firsts, partners.tolist(), strict=True))
    ]
    return pairs + [sentences[-1] for sentences in documents if len(sentences) % 2]


class KmlmTextRowBuilder(TextRowBuilder):
    """Builds text rows for the settings `next_sentence` and `mask_whole_words`, which are independent."""

    @disable_gc()
    def build_table(self, batch: Batch, indices: list[int]) -> pa.Table:
        if not self.context.config.next_sentence:
            return super().build_table(batch, indices)
        documents: dict[int, list[Row]] = {index: [] for index in indices}
        for group in self._build_row_groups(batch, indices):
            for index, row in group:
                documents[index].append(row)
        rng = np.random.default_rng([indices[0], _PAIRING_SEED])
        return serialize_rows(build_pairs(self.context.encoder, [*documents.values()], rng), self.context.graph_stamp)

    def _split_chunk(self, text: str, encoding: Encoding, mentions: list[Mention], width: int) -> list[Row]:
        config, encoder, ends = self.context.config, self.context.encoder, []
        if config.next_sentence:
            width, ends = (width - len(encoder.middle)) // 2, find_sentence_ends(text)
        segmenter = find_word_starts if config.mask_whole_words else None
        return split_text(encoder, text, encoding, mentions, width, segmenter, ends)


def check_pair_counts(pair_count: int, random_pair_count: int) -> None:
    """Raises `InputError` if a corpus has too few sentence pairs for next-sentence prediction."""
    layout = "use one document per JSON line, or one sentence per line with blank lines between documents"
    if not pair_count:
        raise InputError(f"next-sentence prediction needs a document of two sentences, and there is none: {layout}")
    if not random_pair_count:
        raise InputError(f"next-sentence prediction needs more documents of two sentences to sample from: {layout}")


def build_pair_inputs(rows: Sequence[Row], attention_mask: np.ndarray, type_id: int | None) -> dict[str, np.ndarray]:
    """Returns `next_sentence_label`, and `token_type_ids` unless the second sentence's `type_id` is None."""
    inputs = {"next_sentence_label": np.array([row.next_sentence for row in rows], np.int64)}
    if type_id is not None:
        starts = np.array([row.second_start or len(row.ids) for row in rows])
        inputs["token_type_ids"] = (attention_mask & (np.arange(attention_mask.shape[1]) >= starts[:, None])) * type_id
    return inputs
