"""Trains on one fixed global batch, in however many processes it is started, and saves each rank's weights."""

import sys
from pathlib import Path

import tiny
import torch
from datasets import Dataset
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import Trainer

from modeling_kehrl import KehrlCallback, KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, sample
from modeling_kehrl.model import actions
from modeling_kehrl.training.scratch import learn_vocabulary

TEXTS = [
    "Tim Cook runs Apple in Java.",
    "Apple hired Tim Cook.",
    "Nothing at all to see here.",
    "Nor is there any here.",
]


def select_rows(batch, rows):
    return {name: select_rows(value, rows) if isinstance(value, dict) else value[rows] for name, value in batch.items()}


def build_model_and_batch(**settings):
    tokenizer = learn_vocabulary(sample.CORPUS.read_text().splitlines, 400)  # the same in every process
    model = tiny.randomize_policies(
        tiny.build_model("roberta", tokenizer, token_mask_rate=0.4, open_book_rate=1.0, **settings)
    ).train()
    processor = KehrlProcessor(tokenizer, KnowledgeGraph.load(sample.GRAPH), model.config)
    return model, KnowledgeMaskingCollator(processor)(
        list(processor.prepare(Dataset.from_dict({"text": TEXTS}), False))
    )


def train_model(directory):
    """Returns the weights and two logged metrics. With two ranks, the rows of the second have no entity."""
    model, batch = build_model_and_batch()
    world_size = tiny.build_training_arguments(directory).world_size
    options = {
        "max_steps": 3,
        "logging_steps": 3,
        "optim": "sgd",
        "learning_rate": 0.01,
        "train_sampling_strategy": "sequential",
    }
    args = tiny.build_training_arguments(
        directory, per_device_train_batch_size=4 // world_size, activation_checkpointing=True, **options
    )
    trainer = Trainer(model, args, lambda rows: select_rows(batch, rows), list(range(4)))
    KehrlCallback.attach(trainer)
    trainer.train()
    logged = {name: torch.tensor(trainer.state.log_history[0][name]) for name in ("triple_gain", "entity_keep_rate")}
    return {name: weight.detach().clone() for name, weight in model.named_parameters()} | logged


def run_sharded_step(rank):
    """Would hang, or gather the wrong layer, if the rank without entities made fewer passes."""
    model, batch = build_model_and_batch(recipe="kehrl", entity_policy="all", triple_policy="all")
    for module in (*model.text_encoder.encoder.layer, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
    model(**select_rows(batch, slice(2 * rank, 2 * rank + 2))).loss.backward()
    return model.text_encoder.encoder.layer[0].output.dense.weight.grad.full_tensor()


def sample_constant_noise(like, fill):
    return torch.full_like(like, 0.5)


if __name__ == "__main__":
    directory, sample_noise, actions._sample_noise = Path(sys.argv[1]), actions._sample_noise, sample_constant_noise
    results, rank = train_model(directory), torch.distributed.get_rank()
    assert torch.distributed.get_world_size() == 2
    torch.manual_seed(0)
    results |= {"noise": sample_noise(torch.zeros(9), torch.Tensor.uniform_).clone(), "sharded": run_sharded_step(rank)}
    save_file(results, directory / f"{rank}.safetensors")
    torch.distributed.destroy_process_group()
