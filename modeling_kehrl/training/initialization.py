"""Initial weights for a new BERT.

From random weights, a short run is spent learning token frequencies, local attention and sentence membership, and
next-sentence accuracy stays at chance meanwhile. These weights encode all three from the start. None is frozen.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The attention logit for a key with the same position, the same token, the other sentence, and the same sentence.
_POSITION_LOGIT, _TOKEN_LOGIT, _OTHER_SENTENCE_LOGIT, _SENTENCE_LOGIT = 13.0, 11.0, 1.6, 3.4
_OUTPUT_SCALE = 0.7  # of the attended hidden states, as they are added to the residual stream


def _init_matching_heads(attention: Any, rows: slice, dimensions: slice, logit: float) -> None:
    """Makes the heads in `rows` attend to the tokens whose embeddings agree in `dimensions`."""
    weight = torch.zeros_like(attention.query.weight[rows])
    weight[:, dimensions].normal_()
    scale = (logit / attention.attention_head_size**0.5) ** 0.5
    attention.query.weight[rows] = attention.key.weight[rows] = scale * F.normalize(weight)


@torch.no_grad()
def init_from_token_statistics(bert: Any, token_counts: Tensor) -> None:
    """Initializes the embeddings, the first two attention layers and the vocabulary bias of `bert`, in place.

    Half of the first layer's heads attend to a token's neighbors, and half to the same token in the other sentence.
    The second layer averages over each sentence. The vocabulary head predicts in proportion to `token_counts`.
    """
    width, std, embeddings = bert.config.hidden_size, bert.config.initializer_range, bert.bert.embeddings
    position_dims, type_dims = slice(width // 8), slice(width // 8, 3 * width // 8)
    positions, types = embeddings.position_embeddings.weight.zero_(), embeddings.token_type_embeddings.weight.zero_()
    angles = torch.arange(len(positions))[:, None] * torch.logspace(0, -2, width // 16)
    positions[:, position_dims] = 2**0.5 * std * torch.cat([angles.sin(), angles.cos()], 1)
    types[:, type_dims] = std * torch.tensor([[1, -1], [-1, 1]]).repeat(1, width // 8)
    embeddings.word_embeddings.weight[:, : type_dims.stop] = 0

    first, second = (layer.attention for layer in bert.bert.encoder.layer[:2])
    _init_matching_heads(first.self, slice(width // 2), position_dims, _POSITION_LOGIT)
    _init_matching_heads(first.self, slice(width // 2, None), slice(type_dims.stop, None), _TOKEN_LOGIT)
    _init_matching_heads(second.self, slice(None), type_dims, _SENTENCE_LOGIT)
    head_size = first.self.attention_head_size
    query = F.normalize(types[:1]) * (_OTHER_SENTENCE_LOGIT * head_size**0.5 / (width // 4)) ** 0.5
    first.self.query.weight[width // 2 :: head_size], first.self.key.weight[width // 2 :: head_size] = query, -query
    for attention in (first, second):
        attention.output.dense.weight.copy_(_OUTPUT_SCALE * nn.init.orthogonal_(attention.self.value.weight).T)
    bert.cls.predictions.bias.copy_(((token_counts + 1) / (token_counts + 1).sum()).log())
