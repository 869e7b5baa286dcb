"""One pre-training run: load and check the inputs, evaluate, train, save, and evaluate again."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import ProgressCallback, Trainer, TrainingArguments, set_seed

from .. import sample
from ..data.collator import KnowledgeMaskingCollator
from ..data.corpus import load_corpus
from ..data.hold_out import hold_out
from ..data.processor import KehrlProcessor
from ..evaluation.answering import probe_answers
from ..evaluation.held_out import held_out_loss
from ..evaluation.keywords import probe_keywords
from ..evaluation.recall import probe_graph
from ..graph import KnowledgeGraph
from ..graph.flags import load_graph
from ..inference.answering import GraphAnswerer
from ..inference.fill_mask import compute_precision_at_1
from ..inference.linking.linker import EntityLinker
from ..utils.devices import autocast_context
from ..utils.errors import InputError
from .callback import KehrlCallback
from .fingerprints import hash_corpus
from .forgetting import copy_weights, interpolate_weights
from .initial_model import (
    build_new_model,
    list_graph_names,
    load_pretrained_model,
    resolve_config,
    select_default_model,
)
from .options import PretrainingOptions
from .records import write_record
from .session import TrainingSession
from .time_limit import ProgressBar, TimeLimit

_MIN_TEXTS_TO_SPLIT = 200  # a smaller corpus has no held-out split
_MAX_HELD_OUT_ROWS = 256


class PretrainingRun:
    """A run that is ready to train. The constructor loads the inputs, and raises `InputError` for an invalid one.

    Args:
        options: The run's options. If they name no model, `options.model` is set to the default for the corpus.
        args: The Trainer's arguments.
        settings: The model settings that override the recipe's.
    """

    def __init__(self, options: PretrainingOptions, args: TrainingArguments, settings: dict[str, Any]) -> None:
        self.options, self.args = options, args
        settings = settings | ({"recipe": options.recipe} if options.recipe else {})
        with args.main_process_first():
            corpus, graph = self._load_data(resolve_config(options.model, settings).next_sentence)
            has_corpus = options.corpus or options.sample
            texts = corpus["text"] if has_corpus or graph is None else list_graph_names(graph)
            if self.held_out is None and args.eval_strategy != "no":
                raise InputError("--eval_strategy needs an --eval_corpus: the corpus is too small to hold any text out")
            set_seed(args.seed)
            if size := options.from_scratch:
                self.model, tokenizer = build_new_model(size, options.vocab_size, settings, texts, graph)
            else:
                options.model = options.model or select_default_model(texts)
                self.model, tokenizer = load_pretrained_model(options.model, settings)
            self.processor = KehrlProcessor(tokenizer, graph, self.model.config)
            self.processor.linker = linker = EntityLinker(graph, options.linker) if options.linker else None
            self._data_inputs["--linker"] = linker and linker.fingerprint
            prepare = partial(self.processor.prepare, corpus) if has_corpus else self.processor.prepare_graph
            self.rows = prepare(num_proc=options.num_proc)

    def _load_data(self, has_documents: bool) -> tuple[Dataset, KnowledgeGraph | None]:
        """Returns the training texts and the graph, and sets `held_out` and the fingerprints of the data."""
        options, read_corpus = self.options, partial(load_corpus, documents=has_documents)
        bundled = sample.SAMPLES[options.sample] if options.sample else None
        graph = load_graph(bundled.graph if bundled else options.graph, options)
        corpus = Dataset.from_dict({"text": [], "entities": []})
        if bundled:
            corpus = read_corpus(bundled.corpus)
        elif options.corpus:
            corpus = read_corpus(options.corpus, options.text_column)
        self._data_inputs: dict[str, Any] = dict.fromkeys(("--corpus", "--eval_corpus", "--hold_out"))
        if options.hold_out:
            corpus, graph, removed = hold_out(options.hold_out, corpus, graph)
            self._data_inputs["--hold_out"] = asdict(removed)
        corpus = corpus.remove_columns("entities") if options.ignore_links else corpus
        self._data_inputs["--corpus"] = hash_corpus(corpus) if self.args.should_save else None
        self.held_out: Dataset | None = None
        if options.eval_corpus:
            self.held_out = read_corpus(options.eval_corpus, options.text_column)
            self._data_inputs["--eval_corpus"] = hash_corpus(self.held_out)
        elif bundled:
            self.held_out = read_corpus(bundled.held_out)
        elif len(corpus) >= _MIN_TEXTS_TO_SPLIT:  # the split does not depend on the run's seed
            split = corpus.train_test_split(min(len(corpus) // 20, _MAX_HELD_OUT_ROWS), seed=0)
            corpus, self.held_out = split["train"], split["test"]
        return corpus, graph

    def build_data_record(self) -> dict[str, Any]:
        is_split = self.options.corpus and not self.options.eval_corpus
        return {
            "graph": self.processor.graph and self.processor.graph.record,
            "coverage": asdict(self.processor.coverage),
            "held_out": self._data_inputs["--hold_out"],
            "texts_kept_back": len(self.held_out or ()) if is_split else 0,
        }

    def _compute_held_out_loss(self) -> float:
        with autocast_context(self.model.device, self.args.bf16):
            return held_out_loss(self.model, self.processor.tokenizer, self.held_out, _MAX_HELD_OUT_ROWS)

    def _compute_scores(self, loss: float | None = None) -> dict[str, Any]:
        """`loss` is the held-out loss, if it is already computed."""
        model, processor = self.model, self.processor
        modes = {"closed_book": False} | ({"open_book": True} if model.config.max_mentions else {})
        with autocast_context(model.device, self.args.bf16):
            scores: dict[str, Any] = {"facts": self._probe_facts(modes)}
            if model.trains_questions and processor.require_graph().num_triples:
                scores["answers"] = probe_answers(GraphAnswerer(model, processor))
            if self.options.sample == "en":
                probe_sample = partial(compute_precision_at_1, model, processor)
                taught, control = sample.load_probes(taught=True), sample.load_probes(taught=False)
                scores["sample"] = {f"taught_{mode}": probe_sample(taught, is_open) for mode, is_open in modes.items()}
                scores["sample"]["control_closed_book"] = probe_sample(control, False)
            if self.held_out is not None and model.config.entity_policy == "keywords":
                scores["keywords"] = asdict(probe_keywords(model, processor, self.held_out))
        return scores if self.held_out is None else scores | {"held_out_loss": loss or self._compute_held_out_loss()}

    def _probe_facts(self, modes: dict[str, bool]) -> dict[str, Any]:
        """Probes the triples that have fact rows and, as a control, those with neither fact nor practice rows."""
        processor, scores = self.processor, {}
        if processor.graph is not None:
            trained_triples = np.union1d(processor.fact_triples, processor.practice_triples)
            control_triples = np.delete(np.arange(processor.graph.num_triples), trained_triples)
            for group, triples in {"taught": processor.fact_triples, "untaught": control_triples}.items():
                for mode, open_book in modes.items():
                    if (recall := probe_graph(self.model, processor, open_book, triples)).facts:
                        scores[f"{group}_{mode}"] = asdict(recall)
        return scores

    def _build_trainer(self) -> Trainer:
        args, processor = self.args, self.processor
        time_limit = TimeLimit(self.options.max_minutes) if self.options.max_minutes else None
        eval_rows = processor.prepare(self.held_out, training=False) if args.eval_strategy != "no" else None
        collator, callbacks = KnowledgeMaskingCollator(processor, seed=args.seed), [time_limit] if time_limit else None
        trainer = Trainer(self.model, args, collator, self.rows, eval_rows, processor, callbacks=callbacks)
        KehrlCallback.attach(trainer)
        if not args.disable_tqdm:
            trainer.remove_callback(ProgressCallback)
            trainer.add_callback(ProgressBar(time_limit))
        return trainer

    def train(self, session: TrainingSession) -> dict[str, Any]:
        """Trains and publishes. Returns the run's record, which is also saved as `_run/run.json`."""
        model, processor, options = self.model, self.processor, self.options
        session.prepare(model, processor.tokenizer, options.model, self._data_inputs, options.max_minutes)
        model.to(self.args.device)
        initial_scores = self._compute_scores()
        trainer = self._build_trainer()
        limits_forgetting = self.held_out is not None and processor.coverage.fact_rows and not trainer.is_fsdp_enabled
        initial_weights = copy_weights(model.backbone) if limits_forgetting else None
        session.train(trainer, processor.linked_graph)
        trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)  # to evaluate as before training
        trained_fraction, loss = 1.0, None
        if initial_weights:
            initial_loss = initial_scores["held_out_loss"]
            trained_fraction, loss = interpolate_weights(
                model.backbone, initial_weights, self._compute_held_out_loss, initial_loss, options.max_forgetting
            )
        session.stage_model(trainer, processor.linked_graph)
        record = {
            "job": asdict(options),
            "config": model.config.to_diff_dict(),
            "training_arguments": self.args.to_dict(),
            **self.build_data_record(),
            "processes": self.args.world_size,
            "steps": trainer.state.global_step,
            "share_kept": trained_fraction,
            "before": initial_scores,
            "after": self._compute_scores(loss),
            "log": trainer.state.log_history,
        }
        session.stage_results(lambda directory: write_record(directory, record))
        session.publish()
        return record
