"""Batched mask filling."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from ..data.processor import KehrlProcessor
from ..model.backbone import inference_context
from ..model.modeling_kehrl import KehrlForMaskedLM

_BATCH_SIZE = 128


class MaskPredictions(NamedTuple):
    tokens: list[list[int]]  # per mask: the `top_k` token ids, by descending score
    triples: list[int]  # per text: the number of injected triples
    linked: list[bool]  # per text: whether it has a candidate triple


def compute_mask_logits(
    model: KehrlForMaskedLM, processor: KehrlProcessor, texts: Sequence[str], open_book: bool
) -> tuple[Any, Any]:
    """Returns the encoded `texts` and the model's output, whose `logits` have shape `(masks, vocabulary)`."""
    batch = processor(texts, open_book=open_book, return_tensors="pt").to(model.device)
    with inference_context(model):
        return batch, model(**batch, logits_at=batch["input_ids"] == processor.tokenizer.mask_token_id)


def predict_masks(
    model: KehrlForMaskedLM,
    processor: KehrlProcessor,
    texts: Sequence[str],
    open_book: bool = False,
    ranked: Tensor | None = None,
    top_k: int = 1,
) -> MaskPredictions:
    """Predicts the `top_k` tokens at each mask token, among the token ids in `ranked` or else the full vocabulary."""
    tokens, triple_counts, has_candidate = predictions = MaskPredictions([], [], [])
    for start in tqdm(range(0, len(texts), _BATCH_SIZE), desc="Probing", leave=False, delay=2, disable=None):
        batch, output = compute_mask_logits(model, processor, texts[start : start + _BATCH_SIZE], open_book)
        token_ids = torch.arange(output.logits.shape[1]) if ranked is None else ranked
        tokens += token_ids[output.logits[:, token_ids.to(model.device)].topk(top_k).indices.cpu()].tolist()
        if output.triple_kept is None:
            triple_counts += [0] * len(batch["input_ids"])
            has_candidate += [False] * len(batch["input_ids"])
        else:
            triple_counts += output.triple_kept.sum(1).tolist()
            has_candidate += batch["knowledge"]["candidate_mentions"].ge(0).any(1).tolist()
    return predictions


def compute_precision_at_1(
    model: KehrlForMaskedLM, processor: KehrlProcessor, probes: Sequence[tuple[str, str]], open_book: bool
) -> float:
    """Returns the percentage of `(text, answer)` probes whose top token at `[MASK]` is the answer, ignoring case."""
    tokenizer = processor.tokenizer
    texts = [text.replace("[MASK]", tokenizer.mask_token) for text, _ in probes]
    words = (
        tokenizer.decode(token_ids).strip() for token_ids in predict_masks(model, processor, texts, open_book).tokens
    )
    correct_count = sum(word.casefold() == answer.casefold() for word, (_, answer) in zip(words, probes, strict=True))
    return 100 * correct_count / len(probes)
