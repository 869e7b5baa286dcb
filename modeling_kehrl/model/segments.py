"""Reductions over segments of a flat tensor, which represent ragged lists without padding.

In each, `segment_ids` is `(n,)` and below `segment_count`, and an empty segment gives zeros.
"""

import torch
from torch import Tensor


def segment_sum(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """`(n, ...)` to `(segment_count, ...)`.

    >>> segment_sum(torch.tensor([1.0, 2.0, 4.0]), torch.tensor([0, 0, 2]), 3)
    tensor([3., 0., 4.])
    """
    return values.new_zeros(segment_count, *values.shape[1:]).index_add_(0, segment_ids, values)


def count_segment_items(segment_ids: Tensor, segment_count: int) -> Tensor:
    return segment_sum(torch.ones_like(segment_ids), segment_ids, segment_count)


def segment_mean(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """`(n, width)` to `(segment_count, width)`."""
    sizes = count_segment_items(segment_ids, segment_count).clamp(min=1)
    return segment_sum(values, segment_ids, segment_count) / sizes[:, None]


def segment_max(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """`(n, ...)` to `(segment_count, ...)`."""
    index = segment_ids.view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    maxima = values.new_zeros(segment_count, *values.shape[1:])
    return maxima.scatter_reduce(0, index, values, "amax", include_self=False)


def subtract_segment_max(values: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    return values - segment_max(values, segment_ids, segment_count)[segment_ids]


def segment_softmax(scores: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """A softmax of `(n,)` scores within each segment.

    >>> segment_softmax(torch.tensor([1.0, 1.0, 9.0]), torch.tensor([0, 0, 1]), 2)
    tensor([0.5000, 0.5000, 1.0000])
    """
    weights = subtract_segment_max(scores, segment_ids, segment_count).exp()
    return weights / segment_sum(weights, segment_ids, segment_count)[segment_ids]


def find_nonzero_indices(mask: Tensor, count: int) -> Tensor:
    """Flat indices of the `count` true values. Unlike `nonzero`, this needs no host synchronization.

    >>> find_nonzero_indices(torch.tensor([[False, True], [True, False]]), 2)
    tensor([1, 2])
    """
    return (~mask).flatten().byte().argsort(stable=True)[:count]


def scatter_to_mask(values: Tensor, mask: Tensor) -> Tensor:
    """Puts `(n, ...)` values at the `n` true positions of `mask`, with zeros elsewhere."""
    flat = values.new_zeros(mask.numel(), *values.shape[1:])
    return flat.index_copy_(0, find_nonzero_indices(mask, len(values)), values).unflatten(0, mask.shape)
