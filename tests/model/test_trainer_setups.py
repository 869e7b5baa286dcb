"""The policies learn, or training fails, under each setup of the unmodified Trainer."""

import pytest
import tiny
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import Trainer

from modeling_kehrl import (
    KehrlCallback,
    KehrlForMaskedLM,
    KehrlForSequenceClassification,
    KehrlModel,
    KehrlProcessor,
    KnowledgeMaskingCollator,
)

TEXTS = ["Tim Cook runs Apple.", "Java is near Bali.", "Nothing at all.", "Nothing more."]


@pytest.fixture
def build_trainer(sample_graph, sample_corpus, tmp_path):
    def build(model, compute_loss_func=None, **options):
        processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
        args = tiny.build_training_arguments(tmp_path / "run", max_steps=2, learning_rate=1e-2, **options)
        rows = processor.prepare(sample_corpus)
        return Trainer(model, args, KnowledgeMaskingCollator(processor), rows, compute_loss_func=compute_loss_func)

    return build


def compute_custom_loss(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs.logits.flatten(0, 1), labels.flatten())


@pytest.mark.parametrize("options", [{"label_smoothing_factor": 0.1}, {"compute_loss_func": compute_custom_loss}])
def test_a_loss_that_omits_the_policies_is_refused_unless_they_are_frozen(options, build_trainer):
    model = tiny.build_model(open_book_rate=1.0)
    with pytest.raises(ValueError, match="the policies would not learn"):
        build_trainer(model, **options).train()
    model.selector.requires_grad_(False)
    assert build_trainer(model, **options).train().global_step == 2


@pytest.mark.parametrize("trains_encoder", [True, False])
def test_a_head_refuses_a_loss_that_is_computed_from_its_logits(trains_encoder, plain_checkpoint, sample_graph):
    model = KehrlForSequenceClassification.from_pretrained(plain_checkpoint).train()
    model.text_encoder.requires_grad_(trains_encoder)
    batch = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(TEXTS, return_tensors="pt")
    labels = torch.tensor([0, 1, 0, 1])
    with pytest.raises(ValueError, match="the policies would not learn"):
        F.cross_entropy(model(**batch, labels=labels).logits, labels).backward()


@pytest.mark.parametrize("recipe", ["default", "kehrl"])
def test_lora_trains_saves_and_restores_the_policies(recipe, plain_checkpoint, build_trainer, sample_graph, tmp_path):
    def load_base_model():
        return KehrlForMaskedLM.from_pretrained(plain_checkpoint, recipe=recipe, open_book_rate=1.0)

    model = get_peft_model(load_base_model(), LoraConfig(r=2, target_modules=["query", "value"]))
    batch = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(TEXTS, return_tensors="pt")
    initial = model.eval()(**batch)
    trainer = build_trainer(model, logging_steps=1)
    KehrlCallback.attach(trainer)
    trainer.train()
    trained = model.eval()(**batch)
    assert not torch.allclose(trained.mention_probs, initial.mention_probs)
    assert "triple_keep_rate" in trainer.state.log_history[0]
    model.save_pretrained(tmp_path / "adapter")
    restored = PeftModel.from_pretrained(load_base_model(), tmp_path / "adapter")(**batch)
    assert_close((restored.logits, restored.triple_probs), (trained.logits, trained.triple_probs))


class CpuDataParallel(nn.Module):
    """`nn.DataParallel` over two replicas on the CPU: torch's `replicate` and `gather`, without the device copies."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, **inputs):
        def take_slice(value, index):
            is_nested = isinstance(value, dict)
            return {k: take_slice(v, index) for k, v in value.items()} if is_nested else value.chunk(2)[index]

        def copy_tensors(tensors, devices, detach=False):
            return [[tensor.clone() for tensor in tensors] for _ in devices]

        def join_tensors(device, dim, *tensors):
            return torch.cat([torch.atleast_1d(tensor) for tensor in tensors])

        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(nn.parallel.replicate.__globals__, "_broadcast_coalesced_reshape", copy_tensors)
            patch.setattr(nn.parallel.scatter_gather.Gather, "apply", join_tensors)
            replicas = nn.parallel.replicate(self.module, [0, 1])
            return nn.parallel.gather([replica(**take_slice(inputs, i)) for i, replica in enumerate(replicas)], 0)


@pytest.mark.parametrize("model_type", tiny.BACKBONES)
@pytest.mark.parametrize("recipe", ["default", "kehrl"])
@pytest.mark.parametrize("training", [True, False])
def test_data_parallel_gives_the_gradient_of_one_device(model_type, recipe, training, sample_graph, monkeypatch):
    monkeypatch.setattr("modeling_kehrl.model.actions._sample_noise", lambda like, _: torch.full_like(like, 0.4))
    model = tiny.randomize_policies(tiny.build_model(model_type, recipe=recipe, dropout=False)).train(training)
    batch = dict(KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(TEXTS, return_tensors="pt"))
    batch["knowledge"] = dict(batch["knowledge"])
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    assert batch["knowledge"]["candidate_mentions"].ge(0).any(1).tolist() == [True, True, False, False]
    label_count = batch["labels"].ge(0).sum()
    expected = model(**batch)
    actual = CpuDataParallel(model)(**batch, num_items_in_batch=label_count.expand(2, 1))
    assert_close((actual.loss.sum(), actual.triple_probs), (expected.loss, expected.triple_probs))
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = [torch.autograd.grad(o.loss.sum(), parameters, materialize_grads=True) for o in (actual, expected)]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_the_bare_encoder_predicts_rows_that_have_a_label(plain_checkpoint, tmp_path):
    trainer = Trainer(KehrlModel.from_pretrained(plain_checkpoint), tiny.build_training_arguments(tmp_path))
    assert trainer.predict([{"input_ids": [5, 6, 7], "label": 1}]).predictions.shape == (1, 3, 32)
