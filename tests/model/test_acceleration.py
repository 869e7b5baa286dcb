"""The CPU optimizations, and the GPU optimizations that can be verified on a CPU."""

import pytest
import tiny
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import Trainer, TrainerCallback

from modeling_kehrl import KehrlCallback
from modeling_kehrl.model import acceleration


@pytest.fixture
def compiled_graphs():
    """Records each compiled graph, and runs it without optimization."""
    traced = []
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=lambda graph, _: traced.append(graph) or graph):
        yield traced
    torch.compiler.reset()


@pytest.mark.parametrize("model_type", ["roberta", "distilbert", "modernbert"])
def test_a_compiled_model_computes_the_same_and_new_shapes_compile_nothing(model_type, prepare_rows, compiled_graphs):
    model = tiny.randomize_policies(tiny.build_model(model_type)).train()
    (collator, rows), compiled, counts = prepare_rows(model), torch.compile(model), []

    def run_step(forward, batch):
        torch.manual_seed(0)
        loss = forward(**batch).loss
        return loss, torch.autograd.grad(loss, [*model.parameters()])

    for size in (24, 2, 31, 7, 16, 1, 50):
        batch = collator(rows[size : 2 * size])
        assert_close(run_step(compiled, batch), run_step(model, batch), atol=1e-4, rtol=1e-3)
        counts.append(len(compiled_graphs))
    assert set(counts) == {2}  # with gradients and without


def test_the_trainer_compiles_in_its_first_step_only(prepare_rows, compiled_graphs, tmp_path):
    counts = []

    class GraphCountCallback(TrainerCallback):
        def on_step_end(self, *_, **__):
            counts.append(len(compiled_graphs))

    model = tiny.build_model()
    args = tiny.build_training_arguments(
        tmp_path, torch_compile=True, bf16=True, max_steps=6, per_device_train_batch_size=16
    )
    trainer = Trainer(model, args, *prepare_rows(model), callbacks=[GraphCountCallback()])
    KehrlCallback.attach(trainer)
    trainer.train()
    assert counts == [2] * 6


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if self.should_record(name := operation.__name__.split(".")[0].strip("_"), args):
            self.names.append(name)
        return operation(*args, **kwargs or {})

    def should_record(self, name, args):
        return True


class SyncRecorder(OperationRecorder):
    """Records the operations that force a host-device synchronization."""

    def should_record(self, name, args):
        is_indexing = name in ("index", "index_put", "index_put_impl")
        has_boolean_index = is_indexing and any(index is not None and index.dtype == torch.bool for index in args[1])
        return has_boolean_index or name in (
            "nonzero",
            "local_scalar_dense",
            "masked_select",
            "unique2",
            "unique_consecutive",
        )


def test_no_device_synchronization_between_the_last_pass_and_the_gradients(prepare_rows, monkeypatch):
    monkeypatch.setattr(acceleration, "can_use_cpu_shortcuts", lambda _: False)  # as on a GPU
    model, syncs, sync_counts = tiny.randomize_policies(tiny.build_model()).train(), SyncRecorder(), []
    collator, rows = prepare_rows(model)
    batch = collator(rows[:32])
    model.text_encoder.register_forward_pre_hook(lambda *_: sync_counts.append(len(syncs.names)))
    with syncs:
        model(**batch).loss.backward()
    assert len(sync_counts) == 3  # the questions, the closed-book pass and the trained pass
    assert sync_counts[0] > 0
    assert syncs.names[sync_counts[2] :] == []


@pytest.mark.parametrize("model_type", ["roberta", "distilbert", "modernbert"])
def test_cpu_attention_gives_the_fused_kernels_gradients(model_type, prepare_rows):
    model = tiny.build_model(model_type, recipe="mlm").train()
    collator, rows = prepare_rows(model)

    def run_step():
        with torch.autocast("cpu", torch.bfloat16), OperationRecorder() as operations:
            loss = model(**collator(rows[:16])).loss
        model.zero_grad()
        loss.backward()
        gradient = torch.cat([weight.grad.flatten() for weight in model.backbone.parameters()])
        return loss, gradient, any("scaled_dot_product" in name for name in operations.names)

    loss, gradient, fused = run_step()
    model.activation_checkpointing_enable()
    fused_loss, fused_gradient, fused_when_checkpointed = run_step()
    assert (fused, fused_when_checkpointed) == (False, True)
    assert_close(loss, fused_loss, atol=0, rtol=1e-3)
    assert (gradient - fused_gradient).norm() < 0.02 * gradient.norm()


@pytest.mark.parametrize("model_type", ["bert", "roberta", "xlm-roberta", "modernbert"])
@pytest.mark.parametrize("tied", [True, False])
def test_cpu_optimizations_change_no_gradient(model_type, tied, prepare_rows):
    model, token_counts = tiny.randomize_policies(tiny.build_model(model_type)).train(), []
    if not tied:
        model.get_output_embeddings().weight = torch.nn.Parameter(model.get_input_embeddings().weight.detach().clone())
    collator, rows = prepare_rows(model)
    batch = collator(rows[:32])
    model.text_encoder.register_forward_hook(lambda _, __, output: token_counts.append(output[0].shape[:2].numel()))

    def run_step(output_logits):
        torch.manual_seed(0)
        model.zero_grad()
        model(**batch, output_logits=output_logits).loss.backward()
        return [weight.grad for weight in model.parameters()], token_counts[-1]

    (optimized_gradients, optimized_token_count), (full_gradients, full_token_count) = run_step(False), run_step(True)
    assert_close(optimized_gradients, full_gradients, atol=1e-5, rtol=1e-3)
    assert optimized_token_count < full_token_count / 2 or model_type == "modernbert"
