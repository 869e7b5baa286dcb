"""Keeps the policies learning under training setups that would silently leave them at their initial weights."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from torch import Tensor, nn

POLICY_MODULES = ("selector.entity_policy", "selector.triple_policy", "vector_injection")
_QUESTION_MODULES = ("selector.subject_scorer", "selector.relation_scorer")


def add_policies_to_adapters(model: nn.Module, peft_configs: Mapping[str, Any]) -> None:
    """Adds the policies to `modules_to_save` of each trainable PEFT adapter, so that it trains and saves them."""
    peft_utilities = import_module("peft.utils.other")  # an import statement would make remote code require PEFT
    for adapter_name, config in peft_configs.items():
        saved_modules = list(getattr(config, "modules_to_save", None) or ())
        new_modules = [name for name in POLICY_MODULES if {name, *name.split(".")}.isdisjoint(saved_modules)]
        if new_modules and not config.inference_mode:
            if model.trains_questions and POLICY_MODULES[0] in new_modules:  # a stored adapter keeps its modules
                new_modules += _QUESTION_MODULES
            config.modules_to_save = new_modules
            peft_utilities.set_additional_trainable_modules(model, config, None, adapter_name)
            config.modules_to_save = saved_modules + new_modules


def require_model_loss(outputs: Iterable[Tensor | None], losses: Iterable[Tensor]) -> None:
    """Makes the backward pass fail if it reaches one of `outputs` through none of the model's own `losses`."""
    gradients: list[Tensor] = []

    def check_loss_was_used(_: Tensor) -> None:
        if not gradients:
            raise ValueError(
                "the training loss is not the model's `loss`, so the policies would not learn: pass `labels` to the "
                "model and leave `label_smoothing_factor` and `compute_loss_func` unset, or keep the policies fixed "
                "with `model.selector.requires_grad_(False)`"
            )

    for loss in losses:
        if loss.requires_grad:
            loss.register_hook(gradients.append)
    for output in outputs:
        if output is not None and output.requires_grad:
            output.register_hook(check_loss_was_used)
