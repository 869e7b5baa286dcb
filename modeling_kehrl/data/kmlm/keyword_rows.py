"""Keyword rows: a keyword without context, so that only its triples identify the masked word."""

import pyarrow as pa
from datasets import Dataset

from ..rows.builder import Batch, CorpusStatistics, RowBuilder
from ..rows.row import Row, serialize_rows
from ..tokens import TokenMention


class KeywordRowBuilder(RowBuilder):
    """Builds `keyword_repeats` rows for each keyword of each text row, with the keyword's tokens in that row."""

    setting, cache_settings = "keyword_repeats", ("keyword_rate", "max_mentions", "max_candidates")

    def build_table(self, batch: Batch, indices: list[int]) -> pa.Table:
        encoder, stamp, rows = self.context.encoder, self.context.graph_stamp, []
        for ids, knowledge in zip(batch["input_ids"], batch["knowledge"], strict=True):
            row = Row.load({"input_ids": ids, "knowledge": knowledge}, stamp)
            for senses, word in {
                m.senses: ids[m.first : m.last] for m in self.context.filter_mentions(row.mentions)
            }.items():
                if encoder.unk_id not in word:
                    mention = TokenMention(0, len(word), senses).shift_by(len(encoder.prefix))
                    rows.append(Row(encoder.prefix + word + encoder.suffix, [mention]))
        return serialize_rows(rows, stamp)

    def get_repeat_count(self) -> int:
        return self.context.config.keyword_repeats

    def record_statistics(self, statistics: CorpusStatistics, inputs: Dataset, row_count: int) -> None:
        statistics.coverage.keyword_rows = row_count
