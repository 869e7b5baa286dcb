"""`KehrlCallback`: adds the loss terms and the policies' metrics to the Trainer's logs."""

from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerCallback

from ..data.collator import KnowledgeMaskingCollator

_POLICY_METRICS = ("loss", "reward", "gain", "keep_rate", "entropy")
METRICS = ["mlm_loss", "task_loss", "next_sentence_loss", "question_loss"]
METRICS += [f"{policy}_{name}" for policy in ("entity", "triple") for name in _POLICY_METRICS]
_TOTALS_LOCK = Lock()  # DataParallel calls the forward hook from one thread per device


class KehrlCallback(TrainerCallback):
    """Logs each loss term, and each policy's reward, gain, keep rate and entropy, over all ranks.

    Add it with `KehrlCallback.attach(trainer)`, so that it runs before the reporting callbacks. It also passes the
    epoch to a `KnowledgeMaskingCollator`, and raises `RuntimeError` after a run in which no token was masked.
    """

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._step_count = self._target_count = 0

    @classmethod
    def attach(cls, trainer: Trainer) -> "KehrlCallback":
        """Adds a new callback to `trainer`, before its other callbacks.

        Args:
            trainer: The `Trainer` of a Kehrl model.

        Returns:
            The callback.
        """
        callback = cls()
        trainer.callback_handler.callbacks.insert(0, callback)
        return callback

    def on_train_begin(self, args: Any, state: Any, control: Any, model: nn.Module, **kwargs: Any) -> None:
        self._hook = model.register_forward_hook(self._accumulate_metrics)

    def on_epoch_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any, **kwargs: Any) -> None:
        collator = getattr(train_dataloader.collate_fn, "data_collator", train_dataloader.collate_fn)
        if isinstance(collator, KnowledgeMaskingCollator):
            collator.epoch = int(state.epoch or 0)

    @torch.compiler.disable
    def _accumulate_metrics(self, module: nn.Module, inputs: Any, output: Any) -> None:
        with _TOTALS_LOCK:
            for name, total in (getattr(output, "metrics", None) or {}).items():
                previous = self._totals.get(name)
                self._totals[name] = total[0] if previous is None else previous + total[0].to(previous.device)

    def _pop_means(self, args: Any) -> dict[str, float]:
        """Returns the mean of each metric since the last call, over all ranks."""
        zero = torch.zeros(2, device=args.device)
        totals = torch.stack([self._totals.pop(name, zero).to(args.device) for name in METRICS])
        if args.world_size > 1:
            torch.distributed.all_reduce(totals)
        self._target_count += int(totals[:2, 1].sum())  # the counts of `mlm_loss` and `task_loss`
        return {name: total / count for name, (total, count) in zip(METRICS, totals.tolist(), strict=True) if count}

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._step_count += 1

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "loss" in logs or "train_loss" in logs:
            means = self._pop_means(args)
            logs.update(means)
            state.log_history[-1].update(means)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._hook.remove()
        if self._step_count and not self._target_count:
            raise RuntimeError(f"no token was masked in {self._step_count} steps, so the model has learned nothing")
