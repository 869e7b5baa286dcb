"""Runs the row builders over a dataset or a stream, with caching and multiprocessing."""

import os
import zlib
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, IterableDataset, concatenate_datasets
from datasets.fingerprint import Hasher

from ..graph.cache import COMPILER_REVISION
from ..graph.variants import VARIANTS_REVISION
from ..utils.errors import InputError
from .chunks import MAX_TEXT_CHARACTERS, check_text_length
from .kmlm.keyword_rows import KeywordRowBuilder
from .kmlm.sentence_pairs import IS_RANDOM, KmlmTextRowBuilder, check_pair_counts
from .rows.builder import Batch, CorpusStatistics, Coverage, RowBuilder, RowContext
from .rows.facts import FactRowBuilder, PracticeRowBuilder
from .rows.row import FEATURES, FORMAT_VERSION
from .rows.text import TextRowBuilder

# The rows that training adds to the text rows, in order. Each builder runs if its `setting` is nonzero.
ROW_BUILDERS: tuple[type[RowBuilder], ...] = (FactRowBuilder, PracticeRowBuilder, KeywordRowBuilder)

BATCH_SIZE = 1000
MAX_BATCH_CHARACTERS = 2 * MAX_TEXT_CHARACTERS
STREAM_SAMPLE_SIZE, STREAM_SAMPLE_CHARACTERS = 20_000, 200_000_000
_STREAM_BATCH_CHARACTERS = 2_000_000  # lower than for a dataset, as a stream's rows are Python objects
_MIN_ITEMS_PER_PROCESS = 50_000  # below this, starting a process costs more than it saves


def _create_text_builder(context: RowContext) -> RowBuilder:
    uses_kmlm = context.config.next_sentence or context.config.mask_whole_words
    return KmlmTextRowBuilder(context) if uses_kmlm else TextRowBuilder(context)


def _create_training_builders(context: RowContext) -> list[RowBuilder]:
    enabled = (builder for builder in ROW_BUILDERS if getattr(context.config, builder.setting))
    return [] if context.linked_graph is None else [builder(context) for builder in enabled]


def _run_builder(
    builder: RowBuilder, inputs: Dataset, corpus: Dataset, num_proc: int | None, batch_size: int = BATCH_SIZE
) -> Dataset:
    """Maps `builder` over `inputs`. The result is cached next to `corpus`, if that is file-backed."""
    context, name = builder.context, type(builder).__name__
    settings = [getattr(context.config, setting) for setting in builder.cache_settings]
    versions = (
        FORMAT_VERSION,
        COMPILER_REVISION,
        VARIANTS_REVISION,
        list(FEATURES["knowledge"]),
        context.encoder.identity,
    )
    key = Hasher.hash((name, inputs._fingerprint, corpus._fingerprint, context.graph_stamp, settings, versions))
    requested = num_proc or min(len(inputs) // _MIN_ITEMS_PER_PROCESS, os.cpu_count() or 1, 16)
    process_count = max(1, min(requested, len(inputs) // 2))
    shard_size = -(-len(inputs) // process_count)
    # By default, `map` caches next to its inputs. Generated inputs have no file.
    files = corpus.cache_files if inputs is not corpus else []
    return inputs.map(
        builder.build_table,
        batched=True,
        batch_size=-(-shard_size // -(-shard_size // batch_size)),  # equal sizes, as pairs are swapped within a batch
        with_indices=True,
        remove_columns=inputs.column_names,
        features=FEATURES,
        num_proc=process_count if process_count > 1 else None,
        new_fingerprint=key,
        cache_file_name=str(Path(files[0]["filename"]).with_name(f"cache-{key}.arrow")) if files else None,
        desc=f"Building {name.removesuffix('RowBuilder').lower().removeprefix('kmlm')} rows",
    )


def _compute_batch_size(dataset: Dataset) -> int:
    """Returns the largest batch size up to `BATCH_SIZE` that never exceeds `MAX_BATCH_CHARACTERS`.

    Raises `InputError` for a text that is too long.
    """
    if getattr(dataset.features["text"], "dtype", None) not in ("string", "large_string"):
        return BATCH_SIZE  # the row builder reports the wrong type
    tables = dataset.select_columns("text").with_format("arrow").iter(BATCH_SIZE)
    lengths = np.concatenate([pc.utf8_length(table["text"]).fill_null(0).to_numpy() for table in tables])
    longest = int(lengths.argmax())
    check_text_length(dataset[longest]["text"] or "", f"row {longest + 1}")
    totals = np.append(0, lengths.cumsum(dtype=np.int64))
    ends = totals.searchsorted(totals + MAX_BATCH_CHARACTERS, "right") - 1
    return int((ends - np.arange(len(totals)))[ends < len(lengths)].min(initial=BATCH_SIZE))


def prepare_text_rows(context: RowContext, dataset: Dataset, num_proc: int | None) -> Dataset:
    """Links, tokenizes and splits the texts of `dataset`."""
    return _run_builder(_create_text_builder(context), dataset, dataset, num_proc, _compute_batch_size(dataset))


def compute_coverage(rows: Dataset, entity_count: int) -> tuple[Coverage, np.ndarray]:
    """Returns the coverage and each entity's mention count. It reads the rows, as `map` may be cached or parallel."""
    coverage, counts = Coverage(text_rows=len(rows)), np.zeros(entity_count, np.int64)
    for table in rows.with_format("arrow").iter(batch_size=100_000):
        knowledge = table["knowledge"].combine_chunks()
        mentions = knowledge.field("senses").flatten()
        is_known = pc.list_value_length(mentions).to_numpy() > 0
        coverage.linked_rows += len(np.unique(pc.list_parent_indices(knowledge.field("senses")).to_numpy()[is_known]))
        coverage.mentions += int(is_known.sum())
        coverage.unknown_mentions += int((~is_known).sum())
        coverage.dropped_mentions += int(knowledge.field("dropped").to_numpy().sum())
        labels = knowledge.field("next_sentence").to_numpy()
        coverage.pairs += int((labels >= 0).sum())
        coverage.random_pairs += int((labels == IS_RANDOM).sum())
        counts += np.bincount(mentions.flatten().to_numpy(), minlength=entity_count)
    return coverage, counts


def check_coverage(coverage: Coverage, needs_pairs: bool, needs_mentions: bool) -> None:
    """Raises `InputError` if the corpus lacks the sentence pairs or the mentions that the recipe trains on."""
    if needs_pairs:
        check_pair_counts(coverage.pairs, coverage.random_pairs)
    if needs_mentions and not coverage.mentions:
        unknown = coverage.unknown_mentions
        cause = f"none of the ids in its {unknown} links is in the graph" if unknown else "no name occurs in it"
        raise InputError(f"the graph links nothing in the corpus: {cause}")


def add_training_rows(
    context: RowContext, rows: Dataset, counts: np.ndarray, statistics: CorpusStatistics, num_proc: int | None
) -> Dataset:
    """Appends the rows of each enabled builder to the text `rows`, and updates `statistics`."""
    parts = [rows]
    for builder in _create_training_builders(context):
        if len(inputs := builder.select_inputs(rows, counts)):
            copies = [_run_builder(builder, inputs, rows, num_proc)] * builder.get_repeat_count()
            builder.record_statistics(statistics, inputs, sum(map(len, copies)))
            parts += filter(len, copies)
    return concatenate_datasets(parts)


def _build_stream_batch(batch: Batch, indices: list[int], context: RowContext, training: bool) -> Batch:
    """Builds the rows of one batch of a stream. Sampling and shuffling are seeded from the batch's text."""
    rows = _create_text_builder(context).build_table(batch, indices)
    if not training:
        return rows.to_pydict()
    parts, rng = [rows], np.random.default_rng(zlib.crc32(repr(batch["text"]).encode(errors="replace")))
    for builder in _create_training_builders(context):
        parts += [builder.build_table(builder.select_stream_inputs(rows, rng), indices)] * builder.get_repeat_count()
    table = pa.concat_tables(parts)
    return table.take(rng.permutation(len(table))).to_pydict()


def _estimate_batch_size(texts: IterableDataset) -> int:
    """Returns the number of leading texts that reach `_STREAM_BATCH_CHARACTERS`, up to `BATCH_SIZE`."""
    totals = accumulate(len(row["text"] or "") for row in texts.take(BATCH_SIZE))
    sizes = (count for count, total in enumerate(totals, 1) if count > 1 and total >= _STREAM_BATCH_CHARACTERS)
    return next(sizes, BATCH_SIZE)


def sample_stream(texts: IterableDataset) -> Dataset:
    """Returns the leading texts of a stream, which determine the entity counts and the coverage."""
    records, character_count = [], 0
    for record in texts.take(STREAM_SAMPLE_SIZE):
        records.append(record)
        if (character_count := character_count + len(str(record.get("text")))) >= STREAM_SAMPLE_CHARACTERS:
            break
    return Dataset.from_list(records)


def prepare_stream(context: RowContext, texts: IterableDataset, columns: list[str], training: bool) -> IterableDataset:
    """Returns a stream of rows that replace the `columns` of `texts`."""
    options = {"fn_kwargs": {"context": context, "training": training}, "batch_size": _estimate_batch_size(texts)}
    options |= {"features": FEATURES, "remove_columns": columns}
    return texts.map(_build_stream_batch, batched=True, with_indices=True, **options)
