"""A baseline for pre-training speed, in addition to plain masked-LM training."""

from typing import Any

import torch
from torch import Tensor, nn

ROW_TOKENS, PASSES, TRIPLES, TRIPLE_TOKENS = 128, 3, 35, 15


class PublishedStep(nn.Module):
    """Reproduces the compute cost of the KEHRL paper's step, without its logic.

    Each row is padded to 128 tokens and encoded three times, and has 5 mentions with 7 triples of 15 tokens. All pass
    through the full masked LM, with gradients. The row's tokens are reused as the triples' tokens.
    """

    def __init__(self, masked_lm: nn.Module) -> None:
        super().__init__()
        self.masked_lm = masked_lm

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> dict[str, Any]:
        indices = torch.arange(TRIPLES * TRIPLE_TOKENS, device=input_ids.device) % attention_mask.sum(1, keepdim=True)
        triples = self.masked_lm(input_ids.gather(1, indices).view(-1, TRIPLE_TOKENS)).logits
        rows = [self.masked_lm(input_ids, attention_mask) for _ in range(PASSES)]
        loss = nn.functional.cross_entropy(rows[0].logits.flatten(0, 1), labels.flatten(), reduction="sum")
        return {"loss": loss + triples.mean() + sum(other.logits.mean() for other in rows[1:])}
