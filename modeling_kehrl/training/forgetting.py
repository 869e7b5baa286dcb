"""Limits the rise in held-out loss by interpolating between the initial and the trained weights.

Many epochs on a small corpus overfit it, long after the facts are learned. Along the line back to the initial weights,
the loss on other text recovers much sooner than the recall of facts drops.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

_TRAINED_FRACTIONS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)


def copy_weights(module: nn.Module) -> list[Tensor]:
    return [weight.detach().to("cpu", copy=True) for weight in module.parameters()]


def interpolate_weights(
    module: nn.Module,
    initial_weights: Sequence[Tensor],
    compute_loss: Callable[[], float],
    initial_loss: float,
    max_rise: float,
) -> tuple[float, float]:
    """Sets the weights to `fraction * trained + (1 - fraction) * initial`, and returns that fraction and its loss.

    The fraction is the largest of 1.0, 0.9, ..., 0.5 whose loss is within the limit, or else 0.5. The limit is
    `1 + max_rise` times the lower of `initial_loss` and the loss at 0.5, because adapting to the corpus lowers the
    loss on its held-out split, which would hide the overfitting.
    """
    trained_weights = copy_weights(module)

    @torch.no_grad()
    def evaluate_fraction(fraction: float) -> float:
        for weight, initial, trained in zip(module.parameters(), initial_weights, trained_weights, strict=True):
            weight.copy_(trained.lerp(initial, 1 - fraction))
        return compute_loss()

    limit = (1 + max_rise) * min(initial_loss, evaluate_fraction(_TRAINED_FRACTIONS[-1]))
    for fraction in _TRAINED_FRACTIONS:
        if (loss := evaluate_fraction(fraction)) <= limit:
            break
    return fraction, loss
