"""Held-out loss: closed-book MLM cross-entropy on text, with fixed masks."""

from itertools import islice
from typing import Any

from datasets import Dataset

from ..data.collator import KnowledgeMaskingCollator
from ..data.processor import KehrlProcessor
from ..model.backbone import inference_context
from ..model.configuration_kehrl import KehrlConfig
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError

BATCH_SIZE = 32  # the masks depend on it


def held_out_loss(model: KehrlForMaskedLM, tokenizer: Any, texts: Dataset, max_rows: int | None = None) -> float:
    """Computes the closed-book MLM loss on 15% of the tokens.

    The masks depend only on the text, not on the model, recipe or graph.

    Args:
        model: The model to evaluate.
        tokenizer: The model's tokenizer.
        texts: A dataset with a `text` column.
        max_rows: The maximum number of prepared rows to evaluate.

    Returns:
        The mean cross-entropy per masked token.
    """
    processor = KehrlProcessor(tokenizer, None, KehrlConfig(text_config=model.config.text_config, recipe="mlm"))
    rows = list(islice(processor.prepare(texts.select_columns("text"), training=False), max_rows))
    collator = KnowledgeMaskingCollator(processor)
    loss_sum, target_count = 0.0, 0
    with inference_context(model):
        for start in range(0, len(rows), BATCH_SIZE):
            batch = {name: value.to(model.device) for name, value in collator(rows[start : start + BATCH_SIZE]).items()}
            loss_sum += model(**batch, output_logits=False, num_items_in_batch=1).loss.item()
            target_count += int((batch["labels"] != -100).sum())
    if not target_count:
        raise InputError("the held-out text is too short for any token to be masked")
    return loss_sum / target_count
