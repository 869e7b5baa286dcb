"""The in-memory and stored formats of a prepared row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import pyarrow as pa
from datasets import Features, List, Value

from ...graph.coreference import DependentSenses
from ...utils.errors import InputError
from ..tokens import TokenMention

FORMAT_VERSION = 1

# Both columns are arguments of the models' `forward`, so the Trainer does not remove them.
FEATURES = Features(
    input_ids=List(Value("int32")),
    knowledge={
        "format": Value("int8"),
        "graph": Value("int64"),
        "kind": Value("int8"),
        "firsts": List(Value("int32")),
        "lasts": List(Value("int32")),
        "senses": List(List(Value("int32"))),
        "fallbacks": List(List(Value("int32"))),  # by mention, or empty if no mention has `DependentSenses`
        "word_starts": List(Value("bool")),
        "dropped": Value("int32"),
        "second": Value("int32"),
        "next_sentence": Value("int8"),
    },
)

_SCHEMA = FEATURES.arrow_schema


class RowType(IntEnum):
    TEXT = 0
    FACT = 1  # a triple with a masked tail, trained closed-book
    PRACTICE = 2  # the same, with the head's candidates, to train the policies


@dataclass
class Row:
    ids: list[int]
    mentions: list[TokenMention]  # by descending priority; in a fact or practice row, the head and then the tail
    row_type: RowType = RowType.TEXT
    word_starts: Sequence[bool] = ()  # empty if tokens are masked individually
    dropped_count: int = 0  # mentions that fit in no row
    second_start: int = 0  # index of the first token of a pair's second sentence
    next_sentence: int = -100  # a pair's label

    @classmethod
    def load(cls, stored: Mapping[str, Any], graph_stamp: int) -> "Row":
        if "knowledge" not in stored:
            raise InputError("these rows are not prepared: pass the data set through KehrlProcessor.prepare")
        knowledge = stored["knowledge"]
        if knowledge["format"] > FORMAT_VERSION:
            raise InputError(f"these rows have format {knowledge['format']}: upgrade modeling_kehrl to read them")
        if graph_stamp and knowledge["graph"] != graph_stamp:
            raise InputError("these rows were prepared with another graph, or with none: prepare them again")
        spans = zip(knowledge["firsts"], knowledge["lasts"], knowledge["senses"], strict=True)
        mentions = [TokenMention(first, last, tuple(senses)) for first, last, senses in spans]
        for index, fallback in enumerate(knowledge.get("fallbacks") or ()):  # release 0.1.0 did not store them
            if fallback is not None:
                senses = DependentSenses(mentions[index].senses, tuple(fallback))
                mentions[index] = mentions[index]._replace(senses=senses)
        pair: dict[str, Any] = {"second_start": knowledge["second"], "next_sentence": knowledge["next_sentence"]}
        return cls(stored["input_ids"], mentions, RowType(knowledge["kind"]), knowledge["word_starts"], **pair)


def _list_fallbacks(mentions: Sequence[TokenMention]) -> list[tuple[int, ...] | None]:
    fallbacks = [getattr(mention.senses, "fallback", None) for mention in mentions]
    return fallbacks if fallbacks.count(None) < len(fallbacks) else []


def serialize_rows(rows: Sequence[Row], graph_stamp: int) -> pa.Table:
    """Converts `rows` to a table with the schema of `FEATURES`."""
    knowledge = {
        "format": [FORMAT_VERSION] * len(rows),
        "graph": [graph_stamp] * len(rows),
        "kind": [row.row_type for row in rows],
        "firsts": [[mention.first for mention in row.mentions] for row in rows],
        "lasts": [[mention.last for mention in row.mentions] for row in rows],
        "senses": [[mention.senses for mention in row.mentions] for row in rows],
        "fallbacks": [_list_fallbacks(row.mentions) for row in rows],
        "word_starts": [row.word_starts for row in rows],
        "dropped": [row.dropped_count for row in rows],
        "second": [row.second_start for row in rows],
        "next_sentence": [row.next_sentence for row in rows],
    }
    fields, ids = list(_SCHEMA.field("knowledge").type), pa.array([row.ids for row in rows], _SCHEMA[0].type)
    arrays = [pa.array(knowledge[field.name], field.type) for field in fields]
    return pa.Table.from_arrays([ids, pa.StructArray.from_arrays(arrays, fields=fields)], schema=_SCHEMA)
