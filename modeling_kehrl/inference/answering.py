"""`GraphAnswerer`: questions in, and entities out, each with the triples that lead to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np
import torch

from ..data.graph_qa.encoding import MAX_FRONTIER, Question
from ..data.processor import KehrlProcessor
from ..graph import KnowledgeGraph
from ..model.backbone import inference_context
from ..model.modeling_kehrl import KehrlForGraphQuestionAnswering
from ..utils.devices import get_default_device
from ..utils.errors import InputError
from .loading import load_model, load_processor
from .path_search import Path, PathSearch

BATCH_SIZE = 32


@dataclass
class Answer:
    """An entity or a literal of the graph.

    Attributes:
        id: Its id in the graph's source.
        name: Its label.
        score: The probability that it is a correct answer.
        triples: `[head, relation, tail]` names, from the question's subject to the answer. The triples that join the
            path to the question's other mentions follow.
    """

    id: str
    name: str
    score: float
    triples: list[list[str]]


@dataclass
class AnswerSet:
    """The result for one question.

    Attributes:
        question: Its text.
        answers: Best first. Empty if the graph does not hold the answer.
        is_truncated: Whether `max_answers` left out an entity at any hop.
        subject: The name of the entity that the question is about, or None if it names none.
        relations: If there is no answer, the relations that `subject` has.
    """

    question: str
    answers: list[Answer] = field(default_factory=list)
    is_truncated: bool = False
    subject: str | None = None
    relations: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Returns the object that `kehrl ask --json` prints."""
        result = {"question": self.question, "answers": [dict(vars(answer)) for answer in self.answers]}
        return result | ({"truncated": True} if self.is_truncated else {})


class GraphAnswerer:
    """Answers questions from the graph of `processor`, which may be replaced at any time.

    The vectors of the graph's relations are cached, so create a new instance after training the model.

    Args:
        model: Any Kehrl model.
        processor: Its processor, with a graph.
        max_answers: The most entities that one hop may reach. 0 is no limit.
    """

    def __init__(self, model: Any, processor: KehrlProcessor, max_answers: int = MAX_FRONTIER) -> None:
        if max_answers < 0:
            raise InputError(f"max_answers must be at least 0, not {max_answers}")
        self.model, self.processor, self.max_answers = model, processor, max_answers
        self._load_graph()

    @classmethod
    def from_pretrained(
        cls, name: str | PathLike[str], graph: KnowledgeGraph | None = None, max_answers: int = MAX_FRONTIER
    ) -> "GraphAnswerer":
        """Loads a checkpoint onto the default device.

        Args:
            name: A directory or a Hub id.
            graph: The graph to answer from. By default, the one stored with the checkpoint.
            max_answers: The most entities that one hop may reach. 0 is no limit.

        Returns:
            The answerer.
        """
        model = load_model(str(name), KehrlForGraphQuestionAnswering).to(get_default_device())
        return cls(model, load_processor(str(name), graph), max_answers)

    def _load_graph(self) -> None:
        model, graph = self.model, self.processor.graph
        if graph is None or not graph.num_triples:
            raise InputError(
                "there is no graph to answer from: none is stored with this model, or it is empty; name one"
            )
        self._encoder = self.processor.question_encoder
        tables = (torch.from_numpy(table).to(model.device) for table in self._encoder.relation_table.values())
        with inference_context(model), torch.autocast(model.device.type, enabled=False):
            scorer = model.selector.relation_scorer
            self._relation_vectors = scorer.encode_relations(model.get_input_embeddings(), *tables)

    def __call__(self, question: str) -> AnswerSet:
        """Answers one question.

        Args:
            question: A question, or a sentence with one `[MASK]` for the whole answer.

        Returns:
            The answers.
        """
        return next(self.answer_questions([question]))

    def answer_questions(self, questions: Iterable[str], batch_size: int = BATCH_SIZE) -> Iterator[AnswerSet]:
        """Answers many questions lazily.

        Args:
            questions: As for a call.
            batch_size: Questions in each pass of the encoder.

        Yields:
            The answers to each question, in order.
        """
        remaining = iter(questions)
        while texts := list(islice(remaining, batch_size)):
            if self.processor.graph is not self._encoder.graph:
                self._load_graph()
            limit = self.max_answers or self._encoder.graph.num_entities
            encoded = [self._encoder.encode_question(text, limit) for text in texts]
            searches = iter(self._search_paths([question for question in encoded if question.subjects]))
            for text, question in zip(texts, encoded, strict=True):
                yield self._build_answers(text, next(searches)) if question.subjects else AnswerSet(text)

    def _search_paths(self, questions: list[Question]) -> list[PathSearch]:
        if not questions:
            return []
        model, device = self.model, self.model.device
        inputs = {name: tensor.to(device) for name, tensor in self._encoder.build_tensors(questions).items()}
        with inference_context(model) if model.training else torch.inference_mode():
            output = model(questions=inputs | {"relation_vectors": self._relation_vectors}, return_dict=True).answering
            score_steps = partial(model.selector.relation_scorer, output.questions, output.relations)
            with torch.autocast(device.type, enabled=False):
                return [PathSearch(score_steps, output, row, q.subjects) for row, q in enumerate(questions)]

    def _build_answers(self, text: str, search: PathSearch) -> AnswerSet:
        graph, paths = self._encoder.graph, search.paths
        if not paths:
            start = search.best_subject.start
            relations = [*dict.fromkeys(graph.relation_name(step // 2) for step in start.next_steps.tolist())]
            return AnswerSet(text, subject=graph.entity_name(start.subject), relations=relations)
        end, get_name = paths[0].end, cache(graph.entity_name)
        scores = sum(path.probability * np.isin(end.entities, path.end.entities) for path in paths[1:])
        scores = np.minimum(1.0, np.full(len(end.entities), paths[0].probability) + scores)
        rows = zip(end.entities.tolist(), scores.tolist(), graph.triples[_list_triples(paths[0])].tolist(), strict=True)
        answers = [
            Answer(
                graph.entity_id(entity),
                get_name(entity),
                score,
                [[get_name(head), graph.relation_name(relation), get_name(tail)] for head, relation, tail in triples],
            )
            for entity, score, triples in rows
        ]
        return AnswerSet(
            text, sorted(answers, key=lambda answer: -answer.score), end.is_truncated, get_name(end.subject)
        )


def _list_triples(path: Path) -> np.ndarray:
    """Returns `(answers, triples)` indices: one for each hop, then one for each narrowing mention."""
    triples, entities = path.end.trace_paths()
    return np.column_stack(
        [triples, *([links[entity] for entity in entities[:, hop].tolist()] for hop, links in path.links)]
    )
