"""Fact rows and practice rows, which each state one triple of the graph."""

from collections.abc import Sequence
from string import Formatter

import numpy as np
import pyarrow as pa
from datasets import Dataset

from ...graph import KnowledgeGraph, Mention
from ...utils.garbage_collection import disable_gc
from ..tokens import TextEncoder, align_to_tokens
from .builder import Batch, CorpusStatistics, RowBuilder
from .row import Row, RowType, serialize_rows

# A fact that is trained in one wording is recalled only in that wording. These templates contain no words, so they
# suit any language, and none equals a probe's template.
TEMPLATES = (
    "{head}: {relation} {tail}.",
    "{relation}, {head}: {tail} .",
    "{head} ({relation}) {tail} .",
    " {tail} ({relation}, {head})",  # the space keeps the tail's tokens the same
)
SMALL_GRAPH_SIZE = 10_000  # triples
REPEATS = len(TEMPLATES)  # rows per triple and epoch, if the entire graph is trained
MAX_TAIL_TOKENS = 24  # tokens
_MAX_ASSUMED_TEXT_ROWS = 100_000  # without a corpus, the settings are fractions of a row count up to this
MAX_REPEATS = 16  # maximum rows per triple, for any corpus size


def _format_triple(graph: KnowledgeGraph, triple: Sequence[int], template: str) -> tuple[str, list[Mention]]:
    """Returns the text and its head and tail mentions. The head mention has all senses of its name."""
    head, relation, tail = triple
    get_name = graph.entity_name
    names = {"head": get_name(head), "relation": graph.relation_name(relation), "tail": get_name(tail)}
    text, spans = "", {}
    for literal, field, _, _ in Formatter().parse(template):
        merges = literal == "." and not text[-1].isalnum()  # with the end of "Inc." into one token
        text += " " * merges + literal
        if field:
            spans[field] = len(text), len(text) + len(names[field])
            text += names[field]
    senses = graph.find_senses(names["head"]) or (head,)
    return text, [Mention(*spans["head"], senses, 0.0), Mention(*spans["tail"], (tail,), 0.0)]


def build_fact_rows(graph: KnowledgeGraph, encoder: TextEncoder, batch: Batch, row_type: RowType) -> list[Row]:
    """Returns a row for each `triple` index and `template` of `batch`, except for tails above `MAX_TAIL_TOKENS`."""
    inputs = zip(graph.triples[batch["triple"]].tolist(), batch["template"], strict=True)
    rows, statements = [], [_format_triple(graph, triple, template) for triple, template in inputs]
    for (text, ends), encoding in zip(statements, encoder.encode([text for text, _ in statements]), strict=True):
        ids, aligned = encoder.prefix + encoding.ids + encoder.suffix, align_to_tokens(text, ends, encoding.offsets)
        if len(aligned) == 2 and aligned[1].last - aligned[1].first <= MAX_TAIL_TOKENS:
            rows.append(Row(ids, [mention.shift_by(len(encoder.prefix)) for mention in aligned], row_type))
    return rows


class TripleRowBuilder(RowBuilder):
    """Builds rows that state one triple each. The value of `setting` is their number per text row."""

    row_type: RowType

    @disable_gc()
    def build_table(self, batch: Batch, indices: list[int]) -> pa.Table:
        context = self.context
        rows = build_fact_rows(context.require_graph(), context.encoder, batch, self.row_type)
        return serialize_rows([row for row in rows if len(row.ids) <= context.config.row_limit], context.graph_stamp)

    def select_inputs(self, text_rows: Dataset, entity_counts: np.ndarray) -> Dataset:
        """Samples triples, first those whose head the corpus mentions. Each pass over them uses the next template."""
        graph = self.context.require_graph()
        text_row_count = len(text_rows) or min(REPEATS * graph.num_triples, _MAX_ASSUMED_TEXT_ROWS)
        count = min(self._count_dataset_rows(text_row_count), MAX_REPEATS * graph.num_triples)
        order = np.random.default_rng(self.row_type).permutation(graph.num_triples)
        triples = order[np.argsort((entity_counts == 0)[graph.triples[order, 0]], kind="stable")[:count]]
        repeat, index = np.divmod(np.arange(count), len(triples))
        templates = np.array(TEMPLATES, object)[(repeat + index) % len(TEMPLATES)]
        return Dataset.from_dict({"triple": triples[index], "template": templates.tolist()})

    def select_stream_inputs(self, text_rows: pa.Table, rng: np.random.Generator) -> Batch:
        """Samples triples uniformly."""
        triple_count = self.context.require_graph().num_triples
        count = self._count_rows(len(text_rows)) if triple_count else 0
        templates = [TEMPLATES[index % len(TEMPLATES)] for index in range(count)]
        return {"triple": rng.integers(triple_count, size=count).tolist(), "template": templates}

    def record_statistics(self, statistics: CorpusStatistics, inputs: Dataset, row_count: int) -> None:
        statistics.triples[self.setting] = np.unique(inputs.data["triple"].to_numpy())
        statistics.coverage.dropped_facts += len(inputs) - row_count
        setattr(statistics.coverage, self.setting, row_count)

    def _count_rows(self, text_row_count: int) -> int:
        return round(getattr(self.context.config, self.setting) * text_row_count)

    def _count_dataset_rows(self, text_row_count: int) -> int:
        return self._count_rows(text_row_count)


class PracticeRowBuilder(TripleRowBuilder):
    """Builds open-book rows, in which the policies must select the triple that contains the masked tail."""

    setting, row_type = "practice_rows", RowType.PRACTICE


class FactRowBuilder(TripleRowBuilder):
    """Builds closed-book rows. A graph that is small, or no larger than the corpus, is covered completely."""

    setting, row_type = "fact_rows", RowType.FACT

    def record_statistics(self, statistics: CorpusStatistics, inputs: Dataset, row_count: int) -> None:
        super().record_statistics(statistics, inputs, row_count)
        statistics.coverage.taught_triples = len(statistics.triples[self.setting])

    def _count_dataset_rows(self, text_row_count: int) -> int:
        triple_count = self.context.require_graph().num_triples
        is_small = triple_count <= max(SMALL_GRAPH_SIZE, text_row_count)
        return max(self._count_rows(text_row_count), REPEATS * triple_count if is_small else 0)
