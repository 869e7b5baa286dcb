"""The layers that the policies are built from."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DIRECT_RATE_FACTOR = 10  # the few weights on the scalar features can learn faster than the networks beside them


class PolicyLinear(nn.Module):
    """A linear layer that learns `rate` times faster than the backbone under the same Adam optimizer.

    Adam's step does not depend on a weight's size, so the weights are stored small and scaled up. The scale is kept
    out of the backward pass, so that these gradients do not dominate gradient clipping. With `initial_bias`, that is
    the weight of the last input and the other weights start at 0. Otherwise all start at random.
    """

    def __init__(self, input_size: int, output_size: int, rate: float, initial_bias: float | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(output_size, input_size))
        self.rate, self.scale, self.initial_bias = rate, rate / input_size**0.5, initial_bias

    def sample_initial_weight(self) -> Tensor:
        weight = torch.empty_like(self.weight).normal_(std=1 / self.rate if self.initial_bias is None else 0.0)
        weight[:, -1] += (self.initial_bias or 0.0) / self.scale
        return weight

    def forward(self, inputs: Tensor) -> Tensor:
        weight = self.weight.float()
        return F.linear(inputs.float(), weight + (self.scale - 1) * weight.detach()).float()


def normalize_vectors(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors.float(), vectors.shape[-1:])
