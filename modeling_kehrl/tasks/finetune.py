"""Fine-tuning a head on labeled splits within a `TrainingSession`, once for each seed."""

import copy
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from transformers import EvalPrediction, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import SaveStrategy

from ..graph import KnowledgeGraph
from ..graph.flags import load_graph
from ..hub.card import write_card
from ..hub.push import take_over_push
from ..inference.linking.linker import EntityLinker
from ..inference.loading import load_config, load_model, load_processor
from ..model import heads
from ..model.configuration_kehrl import RECIPES
from ..reporting.terminal import print_lines, print_table
from ..training.callback import KehrlCallback
from ..training.divergence import require_finite
from ..training.fingerprints import hash_records
from ..training.initial_model import select_default_model
from ..training.records import build_record_header, encode_json, write_json
from ..training.session import RunAlreadyFinished, TrainingSession
from ..training.time_limit import TimeLimit
from ..utils.errors import InputError
from ..utils.run_layout import CARD_FILE
from .base import Prediction, Task, TaskData
from .comparison import (
    COMPARISON_COLUMNS,
    COMPARISON_FILE,
    build_comparison_rows,
    compare_predictions,
    describe_changes,
)
from .example import Splits, select_labeled
from .labels import count_classes, count_unseen_labels
from .options import FinetuningOptions
from .prediction import TaskCollator
from .scores import SCORE_COLUMNS, Scores, average_scores, build_score_rows, compute_scores
from .splits import sample_examples
from .summary import format_summary, summarize_data
from .windows import WindowEncoder


class _SeedResult(NamedTuple):
    scores: Scores
    predictions: dict[str, list[Prediction]]  # by split
    step_count: int


def _load_head(options: FinetuningOptions, task: Task, graph: KnowledgeGraph | None, has_pairs: bool) -> Any:
    settings: dict[str, Any] = {"max_row_tokens": options.max_length, "problem_type": task.problem_type}
    settings |= {"hide_joining_triples": not options.show_joining_triples, "needs_graph": False, "max_mentions": 0}
    if task.labels:
        settings |= {"id2label": dict(enumerate(task.labels)), "label2id": task.label_ids}
    if graph is not None:
        config = load_config(str(options.model))
        max_mentions = config.max_mentions or RECIPES["default"]["max_mentions"]
        settings |= {"needs_graph": True, "graph": graph.record, "max_mentions": max_mentions}
        settings |= {"recipe": "default"} if config.recipe == "mlm" else {}
    model = load_model(str(options.model), getattr(heads, task.head_name), ignore_mismatched_sizes=True, **settings)
    model.config.text_columns = [getattr(options, "text_column", None) or "text"]
    model.config.text_columns += [getattr(options, "pair_column", None) or "text_pair"] * has_pairs
    return model


def _select_examples(
    task: Task, splits: Splits, max_train_examples: int | None, max_eval_examples: int | None
) -> Splits:
    """Returns the examples to use. An unlabeled split is never sampled."""
    if not (train := [*filter(task.is_trainable, splits["train"])]):
        raise InputError(f"{splits['train'][0].location}: no example of the train set has both a text and a label")
    selected = {"train": sample_examples(train, max_train_examples)}
    for split, examples in splits.items():
        selected.setdefault(
            split, sample_examples(examples, max_eval_examples) if select_labeled(examples) else examples
        )
    return selected


def _print_data(task: Task, all_splits: Splits, splits: Splits, graph: KnowledgeGraph | None) -> None:
    print_lines(*format_summary(summarize_data(task, splits, graph)))
    if skipped := [example.location for example in all_splits["train"] if not task.is_trainable(example)]:
        print_lines(f"train: skipped {len(skipped)} with no text, label or answer in the text, first {skipped[0]}")


def _hash_splits(splits: Splits) -> dict[str, Any]:
    return {
        f"the {split} set": hash_records((e.text, e.label, e.pair, e.spans, e.choices) for e in splits.get(split, ()))
        for split in ("train", "dev", "test")
    }


def _train_head(
    options: FinetuningOptions,
    data: TaskData,
    graph: KnowledgeGraph | None,
    session: TrainingSession,
    args: TrainingArguments,
    subdirectory: str | None,
) -> tuple[Trainer, dict[str, list[Prediction]]]:
    """Trains, stages the model in `subdirectory` unless that is None, and predicts every split but the train set."""
    task, splits = data.task, data.splits
    set_seed(args.seed)
    model = _load_head(options, task, graph, any(example.pair is not None for example in splits["train"]))
    processor = load_processor(str(options.model), graph, model.config)
    processor.linker = linker = EntityLinker(graph, options.linker) if options.linker else None
    if subdirectory is not None:
        fingerprints = _hash_splits(splits) | {"--linker": linker.fingerprint if linker else ""}
        session.prepare(model, processor.tokenizer, options.model, fingerprints, options.max_minutes)
    encoder = WindowEncoder(processor)
    windows = {split: [task.build_windows(encoder, example) for example in splits[split]] for split in splits}
    datasets = {split: [*chain(*windows[split])] for split in splits}
    if graph is not None and not any(row.mentions for window in datasets["train"] for row in window.rows):
        raise InputError("the graph links nothing in the train set: no entity name occurs in it")

    def decode_split(split: str, logits: Any) -> list[Prediction]:
        logits = np.stack(logits, -1) if isinstance(logits, tuple) else logits
        require_finite(not np.isnan(logits).any(), f"the {split} logits", trainer.state.global_step, args.learning_rate)
        return list(task.decode_examples(splits[split], windows[split], logits))

    def compute_metrics(output: EvalPrediction) -> dict[str, Any]:
        metrics = compute_scores(task, splits["dev"], decode_split("dev", output.predictions))
        return {metric: value for metric, value in metrics.items() if value is not None}

    trainer = Trainer(model, args, TaskCollator(processor, task), datasets["train"], datasets.get("dev"), processor)
    trainer.compute_metrics = compute_metrics
    KehrlCallback.attach(trainer)
    if options.max_minutes:
        trainer.add_callback(TimeLimit(options.max_minutes))
    session.train(trainer, graph, subdirectory or "")
    if subdirectory is not None:
        session.stage_model(trainer, graph, subdirectory)
    trainer.compute_metrics, eval_splits = None, [split for split in splits if split != "train"]
    return trainer, {split: decode_split(split, trainer.predict(datasets[split]).predictions) for split in eval_splits}


def _train_baseline(
    options: FinetuningOptions, data: TaskData, session: TrainingSession, step_count: int
) -> dict[str, list[Prediction]]:
    """Returns the predictions of a head without a graph, after `step_count` steps. Its weights are not saved."""
    print_lines(*[f"Training the baseline with seed {session.args.seed}"] * session.args.should_save)
    args = copy.copy(session.args)
    args.max_steps, args.save_strategy = step_count, SaveStrategy.NO
    options = replace(options, model=options.baseline_model or options.model, linker=None, max_minutes=None)
    return _train_head(options, data, None, session, args, None)[1]


def _train_seed(
    options: FinetuningOptions, data: TaskData, graph: KnowledgeGraph | None, session: TrainingSession, name: str
) -> _SeedResult:
    """Trains with `session.args.seed`, and stages the model and its results in the subdirectory `name`."""
    (task, splits, test_writers, _), args, scores = data, copy.copy(session.args), {}
    args.output_dir = str(session.directory / name)
    trainer, predictions = _train_head(options, data, graph, session, args, name)
    config = trainer.model.config
    for split in predictions:
        if metrics := compute_scores(task, splits[split], predictions[split]):
            unseen = count_unseen_labels(task, splits[split])
            scores[split] = metrics | ({"unseen_labels": unseen} if unseen else {})

    def write_results(directory: Path) -> None:
        for split, rows in predictions.items():
            lines = (encode_json(row | {"label": e.label}) + "\n" for row, e in zip(rows, splits[split], strict=True))
            (directory / f"predictions_{split}.jsonl").write_text("".join(lines), encoding="utf-8")
        settings = {"job": asdict(options), "config": config.to_diff_dict(), "training_arguments": args.to_dict()}
        settings |= {"train_examples": len(splits["train"]), "steps": trainer.state.global_step}
        settings |= {"class_counts": count_classes(task, splits["train"])}
        write_json(directory / "settings.json", {**build_record_header(), **settings, "log": trainer.state.log_history})
        write_json(directory / "scores.json", scores)
        write_card(directory, settings, SCORE_COLUMNS, build_score_rows(scores))
        for file_name, write_file in test_writers.items():
            write_file(directory / file_name, predictions["test"])

    session.stage_results(write_results, name)
    return _SeedResult(scores, predictions, trainer.state.global_step)


def finetune(options: FinetuningOptions, args: TrainingArguments, data: TaskData) -> None:
    """Writes a model, its predictions and its scores to `args.output_dir`, or to a subdirectory for each seed."""
    if data.training_error:
        raise InputError(data.training_error)
    seeds = options.list_seeds(args.seed)
    subdirectories = {seed: f"seed-{seed}" if len(seeds) > 1 else "" for seed in seeds}
    if args.resume_from_checkpoint and len(seeds) > 1 and not options.compare:
        raise InputError("--resume_from_checkpoint continues one run: omit --seeds")
    if options.compare and (args.resume_from_checkpoint or args.load_best_model_at_end):
        raise InputError("--compare saves no baseline: omit --resume_from_checkpoint and --load_best_model_at_end")
    if args.eval_strategy != "no" and "dev" not in data.splits:
        raise InputError("--eval_strategy needs a dev set")
    # Every example is scored, in order. Rows are packed, so grouping them by length would save no computation.
    args.dataloader_drop_last = args.prediction_loss_only = False
    args.train_sampling_strategy = args.train_sampling_strategy.replace("group_by_length", "random")
    all_splits = data.splits
    splits = _select_examples(data.task, data.splits, options.max_train_examples, options.max_eval_examples)
    data = TaskData(data.task, splits, data.test_writers if "test" in splits else {})
    result_names = [CARD_FILE, "settings.json", "scores.json", *data.test_writers, *[COMPARISON_FILE] * options.compare]
    result_names += [f"predictions_{split}.jsonl" for split in splits if split != "train"]
    with TrainingSession(args, options.overwrite_output_dir, result_names, [*subdirectories.values()]) as session:
        with args.main_process_first():
            graph = load_graph(options.graph, options)
        if args.should_save:
            # The summary shows the coverage of the built-in linker.
            _print_data(data.task, all_splits, splits, None if options.linker else graph)
        options.model = options.model or select_default_model([example.text for example in splits["train"]])
        if options.baseline_model:
            load_config(options.baseline_model)  # an invalid name fails before any training
        results, baselines, push = {}, [], take_over_push(args)
        try:
            for seed, name in subdirectories.items():
                args.seed = seed
                results[seed] = _train_seed(options, data, graph, session, name)
                if len(seeds) > 1:
                    session.publish(is_complete=False)
                if options.compare:
                    baselines.append(_train_baseline(options, data, session, results[seed].step_count))
        except RunAlreadyFinished as finished:
            print_lines(*[str(finished)] * args.should_save)
        else:
            scores = average_scores({seed: result.scores for seed, result in results.items()})
            predictions = [result.predictions for result in results.values()]
            report = compare_predictions(data.task, splits, graph, predictions, baselines) if baselines else {}
            if report:
                session.stage_results(lambda directory: write_json(directory / COMPARISON_FILE, report))
            session.stage_results(lambda directory: write_json(directory / "scores.json", scores))
            session.publish()
            if args.should_save:
                print_table(SCORE_COLUMNS, build_score_rows(scores))
                if report:
                    print_table(COMPARISON_COLUMNS, build_comparison_rows(report))
                    print_lines(*describe_changes(report))
                print_lines(f"The model, its predictions and scores.json are in {session.directory}")
        if url := push(session.directory / subdirectories[seeds[0]]):
            print_lines(f"Pushed to {url}")
