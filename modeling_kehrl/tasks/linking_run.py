"""Trains, scores and saves a linker within a `TrainingSession`."""

import random
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from transformers import PrinterCallback, ProgressCallback, Trainer, TrainingArguments, set_seed

from ..data.link_records import LinkRecord
from ..evaluation.linking import SCORE_NAMES, LinkCounts
from ..graph import KnowledgeGraph
from ..graph.flags import load_graph
from ..graph.summary import format_sample_triples
from ..hub.card import write_linker_card
from ..hub.push import take_over_push
from ..inference.linking.encoder import LinkingEncoder
from ..inference.linking.heads import LinkerHeads
from ..inference.linking.linker import EntityLinker
from ..inference.linking.model import LinkingModel
from ..reporting.terminal import print_lines, print_table
from ..training.fingerprints import hash_records
from ..training.records import build_record_header, encode_json, write_json
from ..training.session import RunAlreadyFinished, TrainingSession
from ..training.time_limit import ProgressBar, TimeLimit
from ..utils.errors import InputError
from ..utils.run_layout import CARD_FILE, LINKER_PATTERNS
from .example import select_labeled
from .linking import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, LinkingOptions, LinkReader
from .linking_data import build_alias_rows, build_text_rows, collate_rows, list_training_mentions, split_record
from .splits import load_splits, sample_examples

_ALIAS_COUNT = 2000
_MAX_TRAINING_CHARACTERS = 2_000_000  # their encoder states take about 1 GB
_SCORE_COLUMNS = ("Set", "Spans", "Mentions", "Accuracy", "Precision", "Recall", "F1")
_RESULT_NAMES = (CARD_FILE, "settings.json", "scores.json", "predictions_dev.jsonl", "predictions_test.jsonl")


def _load_records(options: LinkingOptions, graph: KnowledgeGraph) -> dict[str, list[LinkRecord]]:
    if not (options.data or options.train_file):
        return {"train": []}
    records = {}
    for split, examples in load_splits(options, LinkReader(graph, options.text_column)).items():
        limit = options.max_train_examples if split == "train" else options.max_eval_examples
        if labeled := sample_examples(select_labeled(examples), limit):
            records[split] = [example.label for example in labeled]
    if not any(entities for record in records["train"] for entities in record.gold.values()):
        raise InputError(f"{options.train_file or options.data}: no `id` of the train set is in the graph")
    return records


def _limit_records(records: Sequence[LinkRecord]) -> list[LinkRecord]:
    """Returns a fixed random sample of at most `_MAX_TRAINING_CHARACTERS`."""
    character_count, shuffled = 0, random.Random(0).sample(records, len(records))
    return [r for r in shuffled if (character_count := character_count + len(r.text)) <= _MAX_TRAINING_CHARACTERS]


def _build_trainer(model: LinkingModel, records: list[LinkRecord], options: LinkingOptions, args: Any) -> Trainer:
    if not records:
        rows = build_alias_rows(model, options.max_train_examples or _ALIAS_COUNT)
        notes = [f"train: {sum(len(row.examples) for row in rows):,} of the graph's aliases"]
    else:
        rows = build_text_rows(model, sample := _limit_records(records))
        notes = [f"train: {len(records):,} texts, {sum(len(record.gold) for record in records):,} mentions"]
        notes += [f"All mentions become aliases; the heads train on {len(sample):,} texts"] * (
            len(sample) < len(records)
        )
    print_lines(*notes * args.should_save)
    args.remove_unused_columns, args._n_gpu = False, min(1, args.n_gpu)  # DataParallel cannot split these batches
    time_limit = TimeLimit(options.max_minutes) if options.max_minutes else None
    callbacks = [*filter(None, [time_limit]), *[ProgressBar(time_limit)] * (not args.disable_tqdm)]
    trainer = Trainer(model.heads, args, partial(collate_rows, width=model.encoder.width), rows, callbacks=callbacks)
    for callback in (ProgressCallback, PrinterCallback):
        trainer.remove_callback(callback)
    return trainer


def _evaluate_split(linker: EntityLinker, records: list[LinkRecord]) -> tuple[dict[str, Any], str]:
    """Returns the scores with the gold spans and with detected spans, and the detected links as JSON Lines."""
    scores, lines = {}, []
    for mode in ("given", "detected"):
        counts = LinkCounts()
        results = linker.link_rows((record.text, [*record.gold] if mode == "given" else None) for record in records)
        for record, mentions in zip(records, results, strict=True):
            counts.add_text(mentions, record.gold)
            if mode == "detected":
                lines.append(encode_json({"text": record.text, "entities": [*map(linker.describe_mention, mentions)]}))
        scores[mode] = counts.compute_scores()
    return scores, "".join(line + "\n" for line in lines)


def _train_and_publish(options: LinkingOptions, session: TrainingSession) -> None:
    args = session.args
    with args.main_process_first():
        graph = load_graph(options.graph, options)
        print_lines(*format_sample_triples(graph) * args.should_save)
        splits = _load_records(options, graph)
        records = [chunk for record in splits.pop("train") for chunk in split_record(record)]
        options.model = options.model or (ENGLISH_ENCODER if graph.is_english() else MULTILINGUAL_ENCODER)
        encoder = LinkingEncoder(options.model, args.device)
    inputs = {
        "--graph": graph.fingerprint,
        "the encoder": encoder.fingerprint,
        "--max_train_examples": options.max_train_examples,
    }
    inputs["the train set"] = hash_records((r.text, r.spans, [*map(sorted, r.gold.values())]) for r in records)
    session.prepare(None, encoder.tokenizer, None, inputs, options.max_minutes)
    with args.main_process_first():
        set_seed(args.seed)
        heads = LinkerHeads(encoder.width, is_supervised=bool(records))
        model = LinkingModel(encoder, heads, graph, list_training_mentions(graph, records))
    session.train(trainer := _build_trainer(model, records, options, args), None)
    heads.eval()

    def write_results(directory: Path) -> None:
        model.save(directory)
        linker, scores = EntityLinker(graph), {}
        linker.model = model
        for split, split_records in splits.items():
            scores[split], predictions = _evaluate_split(linker, split_records)
            (directory / f"predictions_{split}.jsonl").write_text(predictions, encoding="utf-8")
        rows = [
            (split, mode, f"{values['mentions']:,}", *(f"{100 * values[name]:.1f}" for name in SCORE_NAMES))
            for split, modes in scores.items()
            for mode, values in modes.items()
        ]
        settings = {"job": asdict(options), "training_arguments": args.to_dict(), "steps": trainer.state.global_step}
        write_json(directory / "settings.json", {**build_record_header(), **settings, "log": trainer.state.log_history})
        write_json(directory / "scores.json", scores)
        write_linker_card(directory, str(options.model), graph.record, _SCORE_COLUMNS, rows)
        if rows:
            print_table(_SCORE_COLUMNS, rows)

    session.stage_results(write_results)
    session.publish()
    print_lines(*[f"{session.describe_steps()}. The linker is in {session.directory}"] * args.should_save)


def train_linker(options: LinkingOptions, args: TrainingArguments) -> None:
    """Writes a linker with its graph, its index and its scores to `args.output_dir`."""
    if args.eval_strategy != "no":
        raise InputError("--task linking scores the dev set once, after training: omit --eval_strategy")
    with TrainingSession(args, options.overwrite_output_dir, (*_RESULT_NAMES, *LINKER_PATTERNS)) as session:
        push = take_over_push(args)
        try:
            _train_and_publish(options, session)
        except RunAlreadyFinished as finished:
            print_lines(*[str(finished)] * args.should_save)
        if url := push(session.directory):
            print_lines(f"Pushed to {url}")
