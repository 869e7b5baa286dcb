"""The interface of row builders, and the statistics that they record."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa
from datasets import Dataset

from ...graph import KnowledgeGraph
from ...model.configuration_kehrl import KehrlConfig
from ..tokens import TextEncoder, TokenMention

Batch = dict[str, list[Any]]  # one list per column


@dataclass
class Coverage:
    """Statistics of the prepared training corpus. The field names are stored in run records."""

    text_rows: int = 0
    linked_rows: int = 0  # with a mention of an entity in the graph
    mentions: int = 0
    unknown_mentions: int = 0  # links whose ID is not in the graph
    dropped_mentions: int = 0  # longer than a row, or without a token
    pairs: int = 0  # sentence pairs
    random_pairs: int = 0  # pairs whose second sentence is from another document
    fact_rows: int = 0
    taught_triples: int = 0  # distinct triples in the fact rows
    practice_rows: int = 0
    keyword_rows: int = 0
    dropped_facts: int = 0  # longer than a row


@dataclass
class CorpusStatistics:
    """The coverage of a training corpus, and the indices of the triples in its rows, by builder setting."""

    coverage: Coverage = field(default_factory=Coverage)
    triples: dict[str, np.ndarray] = field(default_factory=dict)


class RowContext(Protocol):
    """The members of `KnowledgeRetriever` that row builders use."""

    config: KehrlConfig

    @property
    def encoder(self) -> TextEncoder: ...
    @property
    def linked_graph(self) -> KnowledgeGraph | None: ...
    @property
    def graph_stamp(self) -> int: ...
    def require_graph(self) -> KnowledgeGraph: ...
    def filter_mentions(self, mentions: Sequence[TokenMention]) -> list[TokenMention]: ...


@dataclass
class RowBuilder(ABC):
    """Builds one type of row, for both datasets and streams.

    Attributes:
        setting: The `KehrlConfig` setting whose nonzero value enables the builder. Text rows have none.
        cache_settings: The other settings that `build_table` depends on, beyond those of the text rows.
    """

    setting: ClassVar[str]
    cache_settings: ClassVar[tuple[str, ...]] = ()
    context: RowContext

    @abstractmethod
    def build_table(self, batch: Batch, indices: list[int]) -> pa.Table:
        """Returns the serialized rows for a batch of inputs. It may run in another process, or be cached."""

    def select_inputs(self, text_rows: Dataset, entity_counts: np.ndarray) -> Dataset:
        """Returns the inputs of `build_table` for a dataset. By default, these are its text rows."""
        return text_rows

    def select_stream_inputs(self, text_rows: pa.Table, rng: np.random.Generator) -> Batch:
        """Returns the inputs of `build_table` for one batch of a stream. By default, these are its text rows."""
        return text_rows.to_pydict()

    def get_repeat_count(self) -> int:
        """Returns the number of copies of each row in an epoch."""
        return 1

    def record_statistics(self, statistics: CorpusStatistics, inputs: Dataset, row_count: int) -> None:  # noqa: B027
        """Updates `statistics` after `inputs` produced `row_count` rows, including copies."""
