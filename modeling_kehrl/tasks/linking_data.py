"""Builds a linker's training rows from labeled texts or from the graph's aliases. The encoder runs once, here."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from tqdm.auto import tqdm

from ..data.link_records import LinkRecord
from ..graph import KnowledgeGraph
from ..graph.variants import fold_text
from ..inference.linking.candidates import HeldOut
from ..inference.linking.detection import build_detection_inputs, build_span_mask
from ..inference.linking.document import Document
from ..inference.linking.examples import RankingExample, collate_examples, omit_context
from ..inference.linking.linker import split_spans
from ..inference.linking.model import LinkingModel, TrainingMention

_ROW_WORDS = 200  # short texts are grouped into rows of at least this many words
_ROW_ALIASES = 16
_BATCH_TEXTS = 64


@dataclass
class TrainingRow:
    examples: list[RankingExample] = field(default_factory=list)
    targets: list[list[bool]] = field(default_factory=list)  # by example: "not in the graph", then each candidate
    documents: list[list[torch.Tensor]] = field(default_factory=list)  # see `LinkerHeads.forward`

    def add_example(self, example: RankingExample, gold: frozenset[int]) -> None:
        """Skips an example whose `gold` entities were not retrieved."""
        if any(targets := [not gold, *(entity in gold for entity in example.entities)]):
            self.examples.append(example)
            self.targets.append(targets)


def collate_rows(rows: Sequence[TrainingRow], width: int) -> dict[str, Any]:
    ranking = collate_examples([example for row in rows for example in row.examples], width)
    targets = torch.zeros(len(ranking.mask), 1 + ranking.mask.shape[1], dtype=torch.bool)
    for index, values in enumerate(values for row in rows for values in row.targets):
        targets[index, : len(values)] = torch.tensor(values)
    return {"ranking": [*ranking], "targets": targets, "documents": [d for row in rows for d in row.documents]}


def split_record(record: LinkRecord) -> Iterator[LinkRecord]:
    """Splits a very long text into chunks."""
    for offset, text, spans in split_spans(record.text, record.spans):
        shifted = {(start, end): (start + offset, end + offset) for start, end in spans or ()}
        yield LinkRecord(text, spans, {span: record.gold[old] for span, old in shifted.items() if old in record.gold})


def _count_aliases(record: LinkRecord) -> Counter[tuple[str, int]]:
    """Counts each mention as it is written and, if that differs, with its abbreviations expanded."""
    document, counts = Document(record.text, []), Counter[tuple[str, int]]()
    for span, entities in record.gold.items():
        texts = {*map(fold_text, document.build_query(span)[:2])} - {""}
        counts.update((text, entity) for text in texts for entity in entities)
    return counts


def list_training_mentions(graph: KnowledgeGraph, records: Sequence[LinkRecord]) -> list[TrainingMention]:
    counts = Counter[tuple[str, int]]()
    for record in records:
        counts.update(_count_aliases(record))
    return sorted((text, graph.entity_id(entity), count) for (text, entity), count in counts.items())


def build_text_rows(model: LinkingModel, records: Sequence[LinkRecord]) -> list[TrainingRow]:
    """A text's own mentions are held out, so that its candidates are like those of a new text."""
    rows, word_count = list[TrainingRow](), _ROW_WORDS
    for start in tqdm(range(0, len(records), _BATCH_TEXTS), "Encoding texts", unit_scale=_BATCH_TEXTS, unit=" texts"):
        batch = records[start : start + _BATCH_TEXTS]
        documents = [Document(record.text, sorted(model.graph.link(record.text))) for record in batch]
        model.encode_documents(documents)
        for record, document in zip(batch, documents, strict=True):
            if not document.words:
                continue
            if word_count >= _ROW_WORDS:
                rows.append(TrainingRow())
                word_count = 0
            # A mention that a text repeats is one example.
            spans = {(document.build_query(span).text.lower(), gold): span for span, gold in record.gold.items()}
            mentions = [(document, span) for span in spans.values()]
            examples = model.builder.build_examples(mentions, _count_aliases(record))
            for example, (_, gold) in zip(examples, spans, strict=True):
                rows[-1].add_example(example, gold)
            states, *inputs = build_detection_inputs(document, model.search.spelling)
            rows[-1].documents.append([states.half(), *inputs, build_span_mask(document, record.spans or ())])
            word_count += len(states)
    return rows


def build_alias_rows(model: LinkingModel, max_count: int) -> list[TrainingRow]:
    """Takes one name of each entity that has several, and hides it and its variants from the search."""
    graph, retriever, rng, rows = model.graph, model.builder.retriever, random.Random(0), [TrainingRow()]
    entities = rng.sample(range(graph.num_entities), min(graph.num_entities, 20 * max_count))
    aliased = [(entity, names) for entity in entities if len(names := graph.entity_names(entity)) > 1][:max_count]
    for _, names in tqdm(aliased, "Searching for aliases", unit=" aliases", disable=len(aliased) < 1000):
        query = Document(name := rng.choice(names), []).build_query((0, len(name)))
        held_out, (vector,) = HeldOut(names=graph.find_variant_names(name)), model.search.embed_names([name])
        if len(rows[-1].examples) == _ROW_ALIASES:
            rows.append(TrainingRow())
        example = omit_context(retriever.build_candidates(query, vector, [], held_out))
        rows[-1].add_example(example, frozenset(graph.find_senses(name)))
    return rows
