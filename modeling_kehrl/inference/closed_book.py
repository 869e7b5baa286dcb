"""Ranks a graph's entities as answers by the masked-LM head alone, without reading any triple."""

from collections.abc import Iterable, Iterator

import torch

from ..data.graph_qa.encoding import MASK, split_at_mask
from ..data.processor import KehrlProcessor
from ..graph import KnowledgeGraph
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.devices import get_default_device
from ..utils.errors import InputError
from .answering import Answer, AnswerSet
from .fill_mask import compute_mask_logits
from .loading import load_model, load_processor

MAX_ENTITIES, MAX_NAME_TOKENS = 1_000_000, 12
_ANSWER_COUNT = 5


class ClosedBookAnswerer:
    """Encodes a question once for each name length, and scores a name by its tokens' mean log-probability."""

    def __init__(self, model: KehrlForMaskedLM, processor: KehrlProcessor) -> None:
        self.model, self.processor, self.graph = model, processor, (graph := processor.require_graph())
        if graph.num_entities > MAX_ENTITIES:
            raise InputError(f"--closed_book ranks at most {MAX_ENTITIES:,} entities, not {graph.num_entities:,}")
        names = processor.encoder.ids([f" {graph.entity_name(entity)}" for entity in range(graph.num_entities)])
        groups: dict[int, list[int]] = {}
        for entity, ids in enumerate(names):
            if 0 < len(ids) <= MAX_NAME_TOKENS and processor.tokenizer.unk_token_id not in ids:
                groups.setdefault(len(ids), []).append(entity)
        if not groups:
            raise InputError(f"no entity has a name of 1 to {MAX_NAME_TOKENS} tokens that the tokenizer knows")
        self._entities = [entity for group in groups.values() for entity in group]
        self._name_ids = [
            torch.tensor([names[entity] for entity in group]).to(model.device) for group in groups.values()
        ]

    @classmethod
    def from_pretrained(cls, name: str, graph: KnowledgeGraph | None) -> "ClosedBookAnswerer":
        return cls(load_model(name).to(get_default_device()), load_processor(name, graph))

    def answer_questions(self, questions: Iterable[str]) -> Iterator[AnswerSet]:
        return map(self, questions)

    def __call__(self, question: str) -> AnswerSet:
        tokenizer, graph, lengths = self.processor.tokenizer, self.graph, [ids.shape[1] for ids in self._name_ids]
        parts = split_at_mask(question, tokenizer.mask_token)
        before, after = parts if len(parts) == 2 else f"{question} {MASK}.".split(MASK)
        texts = [before + tokenizer.mask_token * length + after for length in lengths]
        _, output = compute_mask_logits(self.model, self.processor, texts, open_book=False)
        log_probs = output.logits.log_softmax(-1).split(lengths)
        scores = torch.cat(
            [table.gather(1, ids.T).mean(0) for table, ids in zip(log_probs, self._name_ids, strict=True)]
        )
        mentioned = {entity for mention in graph.link(question) for entity in mention.entities}
        best = scores.softmax(0).topk(min(len(scores), _ANSWER_COUNT + len(mentioned)))
        ranked = zip([self._entities[index] for index in best.indices.tolist()], best.values.tolist(), strict=True)
        answers = [
            Answer(graph.entity_id(e), graph.entity_name(e), score, []) for e, score in ranked if e not in mentioned
        ]
        return AnswerSet(question, answers[:_ANSWER_COUNT])
