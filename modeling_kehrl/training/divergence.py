"""Stops a run whose loss or weights are no longer finite."""

import math
from typing import Any

import torch
from torch import nn
from transformers import Trainer, TrainerCallback

from ..utils.errors import InputError

_CHECK_INTERVAL = 50  # steps between checks of the weights; each check synchronizes with the device once


def require_finite(is_finite: bool, quantity: str, step: int, learning_rate: float) -> None:
    if not is_finite:
        raise InputError(
            f"training diverged by step {step} (NaN or infinity in {quantity}), so the model is not saved: "
            f"try a lower --learning_rate than {learning_rate:g}"
        )


def _check_weights(model: nn.Module, args: Any, step: int) -> None:
    shards = (weight.to_local() if hasattr(weight, "to_local") else weight for weight in model.parameters())
    total = torch.stack([shard.detach().sum(dtype=torch.float32).to(args.device) for shard in shards]).sum()
    if args.world_size > 1:  # sharded ranks must stop together
        torch.distributed.all_reduce(total)
    require_finite(bool(total.isfinite()), "the weights", step, args.learning_rate)


def check_trained_model(trainer: Trainer) -> None:
    """Checks the weights and one forward pass, because the last step can leave finite weights that overflow in it."""
    args, rows, step = trainer.args, trainer.train_dataset, trainer.state.global_step
    _check_weights(trainer.model, args, step)
    batch = trainer.data_collator([rows[index] for index in range(min(len(rows), args.per_device_train_batch_size))])
    loss, _, _ = trainer.prediction_step(trainer.model.eval(), batch, prediction_loss_only=True)
    require_finite(loss is None or bool(loss.isfinite()), "the loss", step, args.learning_rate)


class DivergenceCheck(TrainerCallback):
    """Checks each logged loss, and the weights at intervals and before each evaluation and checkpoint."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        args.logging_nan_inf_filter = False  # it would log the running mean instead of NaN

    def on_step_end(self, args: Any, state: Any, control: Any, model: nn.Module, **kwargs: Any) -> None:
        if control.should_save or control.should_evaluate or state.global_step % _CHECK_INTERVAL == 0:
            _check_weights(model, args, state.global_step)

    on_epoch_end = on_step_end

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **kwargs: Any) -> None:
        loss = logs.get("loss", logs.get("train_loss", 0.0))
        require_finite(math.isfinite(loss), "the loss", state.global_step, args.learning_rate)
        # A gradient norm is infinite in a step that fp16 skips, and trainer_state.json must be standard JSON.
        entry = state.log_history[-1]
        state.log_history[-1] = {k: v for k, v in entry.items() if not isinstance(v, float) or math.isfinite(v)}
