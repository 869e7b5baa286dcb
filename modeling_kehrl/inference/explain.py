"""Mask filling that also reports the policies' actions on mentions and triples."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ..data.processor import KehrlProcessor
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError
from .fill_mask import compute_mask_logits


@dataclass
class Prediction:
    mask: int  # the zero-based index of the mask in the text
    token: str
    score: float


@dataclass
class TripleChoice:
    head: str
    relation: str
    tail: str
    probability: float
    kept: bool


@dataclass
class MentionChoice:
    text: str
    start: int
    end: int
    probability: float
    kept: bool
    triples: list[TripleChoice]  # kept triples first, then by descending probability


@dataclass
class Explanation:
    text: str
    open_book: bool
    predictions: list[Prediction]
    mentions: list[MentionChoice]

    def split_at_mentions(self) -> list[tuple[str, MentionChoice | None]]:
        """Splits `text` into `(substring, mention)` segments. `mention` is `None` between mentions."""
        segments: list[tuple[str, MentionChoice | None]] = []
        position = 0
        for mention in self.mentions:
            start = max(position, mention.start)  # two mentions can share a token
            segments += [(self.text[position:start], None), (self.text[start : mention.end], mention)]
            position = max(position, mention.end)
        return [*segments, (self.text[position:], None)]


def explain(
    model: KehrlForMaskedLM, processor: KehrlProcessor, text: str, open_book: bool = True, top_k: int = 5
) -> Explanation:
    """Predicts each `[MASK]` of `text`, and reports the mentions and triples that the policies kept and rejected.

    Args:
        model: The masked language model.
        processor: The model's processor, which supplies the graph.
        text: A text with at least one `[MASK]`, or the tokenizer's mask token.
        open_book: Whether to link `text` to the graph and inject triples.
        top_k: The number of predictions per mask.

    Returns:
        An `Explanation`. Its `predictions` have `mask`, `token` and `score`. Its `mentions` have `text`, `start`,
            `end`, `probability`, `kept` and `triples`.

    Raises:
        InputError: If `text` has no mask.
    """
    return explain_batch(model, processor, [text], open_book, top_k)[0]


def explain_batch(
    model: KehrlForMaskedLM,
    processor: KehrlProcessor,
    texts: Sequence[str],
    open_book: bool = True,
    top_k: int = 5,
    target_ids: Sequence[int] | None = None,
    include_rejected: bool = True,
) -> list[Explanation]:
    """The batched form of `explain`. Unless `include_rejected`, only the injected triples are listed.

    With `target_ids`, only those tokens are ranked. Their scores remain probabilities over the full vocabulary.
    """
    tokenizer = processor.tokenizer
    texts = [text.replace("[MASK]", tokenizer.mask_token) for text in texts]
    if not all(tokenizer.mask_token in text for text in texts):
        raise InputError("the text has no [MASK] to fill in")
    batch, output = compute_mask_logits(model, processor, texts, open_book)
    probs = output.logits.float().softmax(-1)
    token_ids = range(probs.shape[-1]) if target_ids is None else target_ids
    probs = probs if target_ids is None else probs[:, list(target_ids)]
    rankings = zip(*(column.tolist() for column in probs.topk(min(top_k, probs.shape[-1]))), strict=True)
    explanations = []
    for row, mask_count in enumerate((batch["input_ids"] == tokenizer.mask_token_id).sum(1).tolist()):
        predictions = [
            Prediction(mask, tokenizer.decode([token_ids[index]]).strip(), score)
            for mask, ranking in enumerate(islice(rankings, mask_count))
            for score, index in zip(*ranking, strict=True)
        ]
        mentions = _build_mentions(processor, texts[row], batch, output, row, include_rejected)
        explanations.append(Explanation(texts[row], "knowledge" in batch, predictions, mentions))
    return explanations


def _build_mentions(
    processor: KehrlProcessor, text: str, batch: Any, output: Any, row: int, include_rejected: bool
) -> list[MentionChoice]:
    if output.mention_probs is None:
        return []

    def zip_row(*tensors: Any) -> list[tuple[Any, ...]]:
        return list(zip(*(tensor[row].tolist() for tensor in tensors), strict=True))

    graph, knowledge, offsets = processor.require_graph(), batch["knowledge"], batch.encodings[row].offsets
    mentions = []
    for span, probability, kept in zip_row(knowledge["mention_spans"], output.mention_probs, output.mention_kept):
        if span[1]:  # padding is (0, 0)
            end = offsets[span[1] - 1][1]
            name = text[offsets[span[0]][0] : end].lstrip()
            mentions.append(MentionChoice(name, end - len(name), end, probability, kept, []))
    candidates = knowledge["candidate_mentions"], knowledge["candidate_keys"], output.triple_probs, output.triple_kept
    for mention, key, probability, kept in sorted(zip_row(*candidates), key=lambda item: (not item[3], -item[2])):
        if mention >= 0 and (kept or include_rejected):
            head, relation, tail = graph.triples[processor.candidate_finder.get_triple_index(key)].tolist()
            names = graph.entity_name(head), graph.relation_name(relation), graph.entity_name(tail)
            mentions[mention].triples.append(TripleChoice(*names, probability, kept))
    return mentions
