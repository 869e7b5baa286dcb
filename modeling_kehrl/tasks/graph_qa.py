"""Graph question answering: trains on question and answer pairs, or on a graph alone. No path is labeled."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from transformers import Trainer, TrainingArguments, set_seed

from ..data.graph_qa.encoding import Question, QuestionEncoder
from ..data.graph_qa.supervision import build_question_batch, label_question, remove_fact
from ..evaluation.answering import compute_answer_metrics, probe_answers
from ..graph import KnowledgeGraph
from ..graph.flags import load_graph
from ..graph.summary import format_sample_triples
from ..hub.card import write_card
from ..hub.push import take_over_push
from ..inference.answering import BATCH_SIZE, AnswerSet, GraphAnswerer
from ..inference.loading import load_model, load_processor
from ..model.configuration_kehrl import RECIPES
from ..model.modeling_kehrl import KehrlForGraphQuestionAnswering
from ..reporting.terminal import print_lines, print_table
from ..training.fingerprints import hash_records
from ..training.initial_model import list_graph_names, select_default_model
from ..training.records import build_record_header, encode_json, write_json
from ..training.session import RunAlreadyFinished, TrainingSession
from ..training.time_limit import TimeLimit
from ..utils.errors import InputError
from ..utils.options import CHINESE_MODEL, declare_option
from ..utils.run_layout import CARD_FILE
from . import TaskEntry
from .example import Example, Reader, Splits, select_labeled
from .options import DataOptions
from .records import QUESTION_FIELDS, Record, normalize_field, parse_collection
from .splits import load_splits, sample_examples

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SCORE_COLUMNS = ("Split", "Questions", "Hits@1", "F1")
_DEFAULT_STEPS, _DEFAULT_MINUTES = 2000, 25.0
_GENERATED_RATE = 0.15  # of the rows beside labeled ones, so that relations without a labeled question stay answerable
_GENERATED_ROWS = 50_000  # in an epoch without labeled ones


@dataclass
class GraphQAOptions(DataOptions):
    model: str | None = declare_option(
        None, f"a plain or Kehrl checkpoint (default: {ENGLISH_MODEL}, or {CHINESE_MODEL})"
    )
    graph: str | None = declare_option(None, "the graph that holds the answers (default: the one stored with --model)")
    max_train_examples: int | None = declare_option(None, "train on a fixed random sample of this size")
    max_eval_examples: int | None = declare_option(None, "score a fixed random sample of this size")
    max_minutes: float | None = declare_option(None, "time limit; --num_train_epochs or --max_steps can stop earlier")
    overwrite_output_dir: bool = declare_option(False, "replace an earlier run in the output directory")

    def __post_init__(self) -> None:
        if not (self.graph or self.model):
            raise InputError("--graph is required")
        for name in ("max_train_examples", "max_eval_examples", "max_minutes"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"--{name} must be above 0, not {value}")


class QuestionReader(Reader):
    """Reads `question`, and `answers`: ids or names. An empty list means that the graph holds no answer."""

    text_fields = (*QUESTION_FIELDS, "text")

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        record = Record(location, fields)
        answers = parse_collection(record.get("answers", "answer"))
        if isinstance(answers, dict) or (
            isinstance(answers, list) and any(isinstance(a, dict | list) for a in answers)
        ):
            raise InputError(f"{location}: `answers` must be a flat list of ids or names")
        if isinstance(answers, list):
            label: list[str] | None = [*map(normalize_field, answers)]
        else:
            label = [answer] if (answer := normalize_field(answers)) else None
        yield Example(location, record.get_text(*self.text_fields), label, id=record.id)


def answer_examples(answerer: Any, examples: Sequence[Example]) -> list[AnswerSet]:
    """Returns the answers in order. An error names the row of the invalid question."""
    results: list[AnswerSet] = []
    for start in range(0, len(examples), BATCH_SIZE):
        batch = examples[start : start + BATCH_SIZE]
        try:
            results += answerer.answer_questions([example.text for example in batch])
        except InputError:
            for example in batch:
                try:
                    answerer(example.text)
                except InputError as error:
                    raise InputError(f"{example.location}: {error}") from None
            raise
    return results


def _find_answer_entities(graph: KnowledgeGraph, answers: list[str]) -> set[int]:
    senses = (
        (entity,) if (entity := graph.find_entity(name)) is not None else graph.find_senses(name) for name in answers
    )
    return {entity for entities in senses for entity in entities}


class QuestionCollator:
    """Converts row indices to a batch. An index beyond `examples` is a generated question.

    An example's paths are searched on its first use, so that a time limit covers the search too.
    """

    def __init__(self, encoder: QuestionEncoder, examples: Sequence[Example], seed: int) -> None:
        self.encoder, self.examples, self.seed = encoder, examples, seed
        self._questions: dict[int, Question] = {}

    def label_example(self, index: int) -> Question:
        """Returns the question with its paths. It has none if no path leads to an answer."""
        if index not in self._questions:
            example = self.examples[index]
            answers = _find_answer_entities(self.encoder.graph, example.label)
            is_resolved = answers or not example.label
            self._questions[index] = (
                label_question(self.encoder, example.text, answers) if is_resolved else Question([], [])
            )
        return self._questions[index]

    def __call__(self, indices: list[int]) -> dict[str, Any]:
        rng = np.random.default_rng([self.seed, *indices])
        labeled, random = (self.label_example(i) for i in indices if i < len(self.examples)), Random(rng.random())
        questions = [remove_fact(question, random) for question in labeled if question.paths]
        if (batch := build_question_batch(self.encoder, questions, len(indices), len(indices), rng)) is None:
            raise InputError(f"the graph yields no question of at most {self.encoder.max_tokens} tokens")
        return {"questions": batch}


def _load_examples(options: GraphQAOptions) -> Splits:
    splits = load_splits(options, QuestionReader()) if options.data or options.train_file else {"train": []}
    train = sample_examples(select_labeled(splits.pop("train")), options.max_train_examples)
    return {"train": train} | {name: sample_examples(rows, options.max_eval_examples) for name, rows in splits.items()}


def _check_examples(collator: QuestionCollator, splits: Splits) -> list[str]:
    """Refuses an invalid question before training, and returns lines that describe the data."""
    for example in (example for examples in splits.values() for example in examples):
        try:
            collator.encoder.encode_question(example.text)
        except InputError as error:
            raise InputError(f"{example.location}: {error}") from None
    if not (train := splits["train"]):
        return ["There is no --data, so all questions are generated from the graph."]
    indices = range(0, len(train), len(train) // 200 + 1)
    unreachable = [train[index].location for index in indices if not collator.label_example(index).paths]
    if len(unreachable) == len(indices):
        raise InputError(
            f"no path of the graph leads from a question's entities to its answers, as in {unreachable[0]}"
        )
    lines = [", ".join(f"{split}: {len(examples):,} questions" for split, examples in splits.items())]
    if unreachable:
        lines.append(
            f"train: {len(unreachable)} of {len(indices)} checked have no path to an answer, first {unreachable[0]}"
        )
    return lines


def _train_model(options: GraphQAOptions, splits: Splits, session: TrainingSession) -> list[tuple[str, ...]]:
    """Trains, scores and publishes. Returns the rows of `SCORE_COLUMNS`."""
    args = session.args
    with args.main_process_first():
        graph = load_graph(options.graph, options) or load_processor(str(options.model)).graph
    if graph is None or not graph.num_triples:
        raise InputError("--graph is required, and must have a triple")
    if options.model is None:
        options.model = (
            CHINESE_MODEL if select_default_model(list_graph_names(graph)) == CHINESE_MODEL else ENGLISH_MODEL
        )
    set_seed(args.seed)
    settings = {"graph": graph.record, "needs_graph": True, "max_mentions": RECIPES["default"]["max_mentions"]}
    model = load_model(options.model, KehrlForGraphQuestionAnswering, **settings)
    model.get_input_embeddings().requires_grad_(False)  # labels are matched in this space, unseen ones included
    processor = load_processor(options.model, graph, model.config)
    collator = QuestionCollator(processor.question_encoder, splits["train"], args.seed)
    print_lines(*format_sample_triples(graph) * args.should_save)
    print_lines(*_check_examples(collator, splits) * args.should_save)
    fingerprints = {f"the {split} set": hash_records((e.text, e.label) for e in splits[split]) for split in splits}
    session.prepare(model, processor.tokenizer, options.model, fingerprints, options.max_minutes)
    rows = list(range(round(len(splits["train"]) / (1 - _GENERATED_RATE)) or _GENERATED_ROWS))
    callbacks = [TimeLimit(options.max_minutes)] if options.max_minutes else None
    trainer = Trainer(model, args, collator, rows, processing_class=processor, callbacks=callbacks)
    session.train(trainer, graph)
    session.stage_model(trainer, graph)
    answerer = GraphAnswerer(trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False).eval(), processor, 0)
    results = {split: answer_examples(answerer, splits[split]) for split in splits if split != "train"}
    scores = {split: compute_answer_metrics(results[split], [e.label for e in splits[split]]) for split in results}
    scores = {split: metrics for split, metrics in scores.items() if metrics}
    score_rows = [
        (split, f"{m['examples']:,}", f"{m['hits_at_1']:.1f}", f"{m['f1']:.1f}") for split, m in scores.items()
    ]
    if not scores:
        probe = probe_answers(answerer)
        scores = {"generated": {"hits_at_1": probe["hits_at_1"], "examples": probe["facts"]}}
        score_rows = [("generated, worded as in training", str(probe["facts"]), f"{probe['hits_at_1']:.1f}", "")]

    def write_results(directory: Path) -> None:
        for split, answer_sets in results.items():
            lines = (
                encode_json(r.to_dict() | {"label": e.label}) + "\n"
                for r, e in zip(answer_sets, splits[split], strict=True)
            )
            (directory / f"predictions_{split}.jsonl").write_text("".join(lines), encoding="utf-8")
        record = {"job": asdict(options), "config": model.config.to_diff_dict(), "training_arguments": args.to_dict()}
        record |= {"train_examples": len(splits["train"]), "steps": trainer.state.global_step}
        write_json(directory / "settings.json", {**build_record_header(), **record, "log": trainer.state.log_history})
        write_json(directory / "scores.json", scores)
        write_card(directory, record, SCORE_COLUMNS, score_rows)

    session.stage_results(write_results)
    session.publish()
    return [*score_rows]


def finetune_answering(options: GraphQAOptions, args: TrainingArguments) -> None:
    """Writes a model, its predictions and its scores to `args.output_dir`."""
    if args.eval_strategy != "no":
        raise InputError("--eval_strategy does not apply to graph_qa, which is scored after training")
    splits, args.remove_unused_columns = _load_examples(options), False
    result_names = [CARD_FILE, "settings.json", "scores.json"]
    result_names += [f"predictions_{split}.jsonl" for split in splits if split != "train"]
    with TrainingSession(args, options.overwrite_output_dir, result_names) as session:
        push = take_over_push(args)
        try:
            score_rows = _train_model(options, splits, session)
        except RunAlreadyFinished as finished:
            print_lines(*[str(finished)] * args.should_save)
        else:
            if args.should_save:
                print_table(SCORE_COLUMNS, score_rows)
                print_lines(f"{session.describe_steps()}. Try it with: kehrl ask {session.directory}")
        if url := push(session.directory):
            print_lines(f"Pushed to {url}")


def _infer_length(flags: Namespace) -> dict[str, Any]:
    """Without a length, a run has a number of steps that suits few questions and many, and a time limit."""
    if flags.max_steps < 0 and flags.num_train_epochs is None:
        return {"num_train_epochs": 1, "max_steps": _DEFAULT_STEPS, "max_minutes": _DEFAULT_MINUTES}
    return {"num_train_epochs": 1}


_DEFAULTS = {"learning_rate": 1e-4, "warmup_steps": 0.05, "logging_steps": 100, "num_train_epochs": None}
ENTRY = TaskEntry(GraphQAOptions, _infer_length, finetune_answering, defaults=_DEFAULTS)
