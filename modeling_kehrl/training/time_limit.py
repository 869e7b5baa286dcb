"""A time limit for a run, and a progress bar that follows it."""

from time import monotonic
from typing import Any

import torch
from tqdm.auto import tqdm
from transformers import TrainerCallback

UNLIMITED_STEPS = 10**9  # `max_steps` for a run that ends only at its time limit
_METRIC_LABELS = {"mlm_loss": "MLM loss", "entity_keep_rate": "mentions kept", "triple_keep_rate": "triples kept"}


class TimeLimit(TrainerCallback):
    """Stops before the step that would exceed `minutes`, and advances the learning-rate schedule by elapsed time."""

    def __init__(self, minutes: float) -> None:
        self.seconds = 60 * minutes
        self.progress = 0.0  # the completed fraction of the run: by time or by steps, whichever is larger

    def on_train_begin(self, args: Any, state: Any, control: Any, lr_scheduler: Any, **kwargs: Any) -> None:
        """A resumed run has used the same fraction of its time as of its learning-rate schedule."""
        self._elapsed = self.seconds * getattr(lr_scheduler, "last_epoch", 0) / state.max_steps
        self._start = monotonic() - self._elapsed

    def on_step_end(self, args: Any, state: Any, control: Any, lr_scheduler: Any, **kwargs: Any) -> None:
        elapsed = torch.tensor(monotonic() - self._start, dtype=torch.float64)
        if args.world_size > 1:  # the ranks must agree on when to stop
            elapsed = elapsed.to(args.device)
            torch.distributed.broadcast(elapsed, src=0)
        step_seconds, self._elapsed = elapsed.item() - self._elapsed, elapsed.item()
        self.progress = min(1.0, max(self._elapsed / self.seconds, state.global_step / state.max_steps))
        if self._elapsed + step_seconds > self.seconds:
            control.should_training_stop = control.should_log = True
        elif isinstance(lr_scheduler, torch.optim.lr_scheduler.LambdaLR):
            lr_scheduler.last_epoch = round(self.progress * state.max_steps) - 1
            lr_scheduler.step()


class ProgressBar(TrainerCallback):
    """Shows the progress by steps, or by `time_limit` if there is one, and the latest metrics."""

    def __init__(self, time_limit: TimeLimit | None) -> None:
        self.time_limit = time_limit

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        self._bar = tqdm(total=1.0, desc="Training", bar_format=bar_format, disable=not state.is_world_process_zero)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.n = self.time_limit.progress if self.time_limit else min(1.0, state.global_step / state.max_steps)
        self._bar.set_description_str(f"Step {state.global_step}", refresh=False)
        self._bar.update(0)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if "mlm_loss" in logs:
            self._bar.set_postfix({label: f"{logs[key]:.2f}" for key, label in _METRIC_LABELS.items() if key in logs})

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._bar.n = 1.0
        self._bar.close()
