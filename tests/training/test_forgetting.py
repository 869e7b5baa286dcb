import pytest
import torch

from modeling_kehrl.training.forgetting import copy_weights, interpolate_weights


@pytest.mark.parametrize(
    ("compute_loss", "expected"),
    [
        (lambda fraction: 2 - fraction, 1.0),
        (lambda fraction: 2 + 0.08 * fraction, 0.7),
        (lambda fraction: 2 + fraction, 0.5),
        (lambda fraction: 2 + (fraction - 0.5) ** 2 / 2, 0.8),  # ends where it began, but overfitted
    ],
)
def test_weights_are_interpolated_until_the_loss_is_near_the_lower_of_initial_and_midpoint(compute_loss, expected):
    layer = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.zero_()
    initial_weights = copy_weights(layer)
    layer.weight.fill_(1)
    result = interpolate_weights(
        layer, initial_weights, lambda: compute_loss(layer.weight.item()), compute_loss(0), 0.03
    )
    assert result == pytest.approx((expected, compute_loss(expected)))
    assert layer.weight.item() == pytest.approx(expected)
