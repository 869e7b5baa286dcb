"""The model, the collator and the callbacks work under the stock Trainer."""

import gc

import pytest
import tiny
import torch
from datasets import Dataset, load_dataset
from transformers import AutoTokenizer, Trainer, TrainerCallback, TrainingArguments

from modeling_kehrl import (
    KehrlCallback,
    KehrlForMaskedLM,
    KehrlProcessor,
    KnowledgeGraph,
    KnowledgeMaskingCollator,
    sample,
)
from modeling_kehrl.training import time_limit
from modeling_kehrl.training.callback import METRICS
from modeling_kehrl.training.time_limit import UNLIMITED_STEPS, TimeLimit


@pytest.fixture
def build_trainer(sample_graph, sample_corpus, tmp_path):
    def build_trainer(model, rows=None, callbacks=None, **options):
        processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
        data = processor.prepare(sample_corpus).shuffle(0)
        data, collator = data.select(range(rows or len(data))), KnowledgeMaskingCollator(processor)
        args = tiny.build_training_arguments(tmp_path, **options)
        return Trainer(model, args, collator, data, data, processing_class=processor, callbacks=callbacks)

    return build_trainer


def test_the_documented_lines_train_the_backbone_and_both_policies_with_default_arguments(plain_checkpoint, tmp_path):
    graph = KnowledgeGraph.load(sample.GRAPH)
    torch.manual_seed(0)
    model = KehrlForMaskedLM.from_pretrained(plain_checkpoint)
    processor = KehrlProcessor(AutoTokenizer.from_pretrained(plain_checkpoint), graph, model.config)
    data = processor.prepare(load_dataset("text", data_files=str(sample.CORPUS))["train"])
    initial_weights = {name: parameter.clone() for name, parameter in model.named_parameters()}
    inputs = processor(["Tim Cook runs <mask>."], return_tensors="pt")
    initial_probs = model(**inputs).mention_probs.detach()
    args, collator = TrainingArguments(tmp_path), KnowledgeMaskingCollator(processor)
    Trainer(model, args, train_dataset=data, processing_class=processor, data_collator=collator).train()

    changed_names = {
        name for name, parameter in model.cpu().named_parameters() if not torch.equal(parameter, initial_weights[name])
    }
    assert {name for name in initial_weights if name.startswith("selector") or "query.weight" in name} <= changed_names
    assert abs(model.eval()(**inputs).mention_probs - initial_probs).item() > 1e-3
    (checkpoint,) = tmp_path.glob("checkpoint-*")
    assert KehrlProcessor.from_pretrained(checkpoint, graph).counts.counts.sum() == processor.counts.counts.sum() > 0


def test_reporters_and_the_history_get_every_term(build_trainer):
    class Reporter(TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            reported.append(dict(logs))

    reported = []
    options = {"max_steps": 4, "logging_steps": 2, "gradient_accumulation_steps": 2}
    options |= {"per_device_train_batch_size": 64, "learning_rate": 1e-7}  # so that some mention is dropped
    trainer = build_trainer(tiny.build_model(), callbacks=[Reporter()], **options)
    KehrlCallback.attach(trainer)
    trainer.train()
    for logs in (reported[0], trainer.state.log_history[1]):
        assert set(METRICS) - {"task_loss", "next_sentence_loss"} <= logs.keys()
        assert 0 < logs["entity_keep_rate"] < 1
        terms = [logs[f"{name}_loss"] for name in ("mlm", "question", "entity", "triple")]
        assert logs["loss"] == pytest.approx(sum(terms), rel=0.02)


def test_masks_change_every_epoch_even_with_one_row_a_batch(build_trainer):
    model, label_sets = tiny.build_model(token_mask_rate=0.5, recipe="kehrl"), set()
    model.register_forward_pre_hook(lambda _, args, kwargs: label_sets.add(str(kwargs["labels"])), with_kwargs=True)
    trainer = build_trainer(model, rows=1, num_train_epochs=3)
    KehrlCallback.attach(trainer)
    trainer.train()
    assert len(label_sets) == 3


def test_a_run_in_which_nothing_was_masked_fails(build_trainer):
    trainer = build_trainer(tiny.build_model(recipe="mlm", token_mask_rate=1e-9), max_steps=2)
    KehrlCallback.attach(trainer)
    with pytest.raises(RuntimeError, match="no token was masked"):
        trainer.train()


def test_evaluation_gives_a_loss_and_a_row_of_logits_for_each_row(build_trainer):
    trainer = build_trainer(tiny.build_model(), rows=11, per_device_eval_batch_size=2)
    result = trainer.predict(trainer.eval_dataset)
    assert result.predictions.shape[::2] == (11, len(tiny.get_tokenizer()))
    assert result.metrics["test_loss"] > 0


@pytest.mark.parametrize("resume_step", [2, 7])
def test_a_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(resume_step, build_trainer, tmp_path):
    def train_model(checkpoint=None):
        trainer = build_trainer(
            tiny.build_model(), rows=40, max_steps=12, save_strategy="steps", save_steps=resume_step
        )
        KehrlCallback.attach(trainer)
        trainer.train(resume_from_checkpoint=checkpoint)
        return trainer.model.state_dict()

    expected = train_model()
    torch.testing.assert_close(train_model(str(tmp_path / f"checkpoint-{resume_step}")), expected, atol=0, rtol=0)


def test_a_time_limit_ends_the_run_and_the_learning_rate_follows_elapsed_time(build_trainer, monkeypatch):
    options = {"max_steps": UNLIMITED_STEPS, "learning_rate": 1e-3, "warmup_steps": 0.2, "logging_steps": 1}
    trainer = build_trainer(tiny.build_model(), callbacks=[TimeLimit(minutes=1)], **options)
    monkeypatch.setattr(time_limit, "monotonic", lambda: 6.0 * trainer.state.global_step)
    trainer.train()
    rates = [1000 * logs["learning_rate"] for logs in trainer.state.log_history[:-1]]
    assert rates == pytest.approx([0, 0.5, 1, 0.875, 0.75, 0.625, 0.5, 0.375, 0.25, 0.125], abs=1e-6)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_streamed_corpus_trains_the_policies_with_fact_rows_mixed_in(workers, sample_graph, sample_corpus, tmp_path):
    model = tiny.build_model()
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    rows = processor.prepare(sample_corpus.to_iterable_dataset(num_shards=2))
    row_types = [row["knowledge"]["kind"] for row in rows]
    assert [row_types.count(row_type) for row_type in range(3)] == [170, 85, 42]
    assert not model.selector.triple_policy.scorer.output.weight.any()
    args = tiny.build_training_arguments(
        tmp_path, max_steps=4, per_device_train_batch_size=16, dataloader_num_workers=workers
    )
    Trainer(model, args, KnowledgeMaskingCollator(processor), rows).train()
    assert model.selector.triple_policy.scorer.output.weight.any()


def test_evaluation_keeps_no_logits_of_earlier_batches(sample_corpus, tmp_path):
    class TensorCounter(TrainerCallback):
        def on_prediction_step(self, *_, **__):
            gc.collect()
            element_counts.append(sum(item.numel() for item in gc.get_objects() if type(item) is torch.Tensor))

    element_counts, model = [], tiny.build_model(recipe="mlm")
    processor = KehrlProcessor(tiny.get_tokenizer(), None, model.config)
    rows = list(processor.prepare(Dataset.from_dict({"text": [" ".join(sample_corpus["text"])]})))[:1] * 32
    collator = KnowledgeMaskingCollator(processor)
    Trainer(model, tiny.build_training_arguments(tmp_path), collator, callbacks=[TensorCounter()]).evaluate(rows)
    assert len(element_counts) == 4
    assert element_counts[-1] - element_counts[0] < len(rows[0]["input_ids"]) * len(processor.tokenizer)  # one row's
