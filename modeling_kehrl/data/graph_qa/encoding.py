"""A question's tokens and candidate subjects, and the tensors of a batch of questions."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import torch

from ...graph import KnowledgeGraph, Mention
from ...graph.paths import Frontier
from ...model.answering import NO_ACTION
from ...model.inputs import IGNORE_INDEX
from ...model.question_policies import MAX_HOPS, SUBJECT_FEATURES
from ...utils.errors import InputError
from ...utils.files import check_unicode
from ..tokens import TextEncoder, find_covering_tokens
from .wording import ANSWER_TYPES, AnswerType, classify_label, find_answer_type

MASK = "[MASK]"
MAX_FRONTIER = 1000  # entities
_MAX_MENTIONS, _MAX_SENSES, _MAX_SUBJECTS = 8, 16, 32
_MAX_LABEL_TOKENS, _MAX_EXAMPLE_TOKENS = 12, 32
_MAX_TRAINING_RELATIONS = 96  # that compete in one batch
_EXAMPLE_COUNT = 8  # triples of each relation
_SCANNED_TRIPLES = 200_000  # in search of those


class Subject(NamedTuple):
    """One sense of one mention."""

    span: tuple[int, int]  # in tokens
    start: Frontier  # of the paths from the entity
    features: tuple[float, ...] = (0.0,) * len(SUBJECT_FEATURES)


class PathTarget(NamedTuple):
    subject: int  # index into the question's subjects
    actions: tuple[int, ...]  # a step for each hop, then STOP unless there are `MAX_HOPS`; or ABSTAIN
    next_steps: tuple[np.ndarray, ...] = ()  # those that the graph has after each step


@dataclass
class Question:
    ids: list[int]
    subjects: list[Subject]
    answer_type: AnswerType | None = None
    paths: list[PathTarget] = field(default_factory=list)  # each is correct
    keep_targets: list[int] = field(default_factory=list)  # for each subject
    removed_step: int | None = None  # the policies are told that no subject has it

    def find_cue_spans(self) -> set[tuple[int, int]]:
        """Returns the mentions that describe the next one, as in "the painter X". Their words name no relation."""
        return {
            cue.span
            for cue, subject in permutations(self.subjects, 2)
            if cue.span[1] == subject.span[0] and subject.start.find_outgoing_steps({cue.start.subject})
        }


def split_at_mask(question: str, mask_token: str) -> list[str]:
    """Returns the text before and after the question's mask, or all of it if there is none."""
    check_unicode(question, "the question")
    parts = unicodedata.normalize("NFC", question).strip().replace(mask_token, MASK).split(MASK)
    if len(parts) > 2:
        raise InputError(f"a question may have one {MASK}, which stands for the whole answer, not {len(parts) - 1}")
    return parts


def _pad(rows: Sequence[Sequence[int]], value: int = -1) -> np.ndarray:
    table = np.full((len(rows), max(1, *map(len, rows))), value)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table


class QuestionEncoder:
    """Converts questions about one graph to the model's inputs."""

    def __init__(self, tokenizer: Any, encoder: TextEncoder, graph: KnowledgeGraph, max_tokens: int) -> None:
        self.tokenizer, self.encoder, self.graph, self.max_tokens = tokenizer, encoder, graph, max_tokens
        self._special_ids = np.array(tokenizer.all_special_ids)
        self._hint_ids = {answer_type: self._encode_words(*answer_type[1:]) for answer_type in ANSWER_TYPES}

    def _encode_words(self, *texts: str) -> list[list[int]]:
        rows = self.encoder.ids([" " + text for text in texts])
        return [[token for token in row if token != self.tokenizer.unk_token_id] for row in rows]

    @cached_property
    def examples(self) -> list[np.ndarray]:
        """For each relation, a few rows of `graph.triples`. A large graph's rarest relations may have none."""
        triples = self.graph.triples[:: self.graph.num_triples // _SCANNED_TRIPLES + 1]
        triples = triples[np.argsort(triples[:, 1], kind="stable")]
        groups = np.split(triples, triples[:, 1].searchsorted(np.arange(1, self.graph.num_relations)))
        return [group[:: len(group) // _EXAMPLE_COUNT + 1].copy() for group in groups]

    @cached_property
    def relation_table(self) -> dict[str, np.ndarray]:
        """The fields of `Questions` that describe the relations, without the batch dimension."""
        graph = self.graph
        labels = [graph.relation_name(relation) for relation in range(graph.num_relations)]
        ends = [triples[:, column].tolist() for triples in self.examples for column in (2, 0)]
        names = [" ".join(graph.entity_name(entity)[:24] for entity in entities) for entities in ends]
        return {
            "label_ids": _pad([ids[:_MAX_LABEL_TOKENS] for ids in self._encode_words(*labels)]),
            "label_forms": np.array([*map(classify_label, labels)]),
            "example_ids": _pad([ids[:_MAX_EXAMPLE_TOKENS] for ids in self._encode_words(*names)]),
        }

    def encode_question(self, text: str, limit: int = MAX_FRONTIER, known: Iterable[Mention] = ()) -> Question:
        """Tokenizes and links a question.

        Args:
            text: A question, or a sentence with one [MASK].
            limit: The most entities that one hop may reach.
            known: Mentions to offer beside the linker's.
        """
        parts = split_at_mask(text, self.tokenizer.mask_token)
        ids, spans, mentions = list(self.encoder.prefix), [], []
        texts = [" " + parts[0].rstrip(), *parts[1:]]
        for index, (part, encoding) in enumerate(zip(texts, self.encoder.encode(texts), strict=True)):
            ids += [self.tokenizer.mask_token_id] * index
            if len(ids) + len(encoding.ids) + len(self.encoder.suffix) > self.max_tokens:
                raise InputError(f"a question may have at most {self.max_tokens} tokens, unlike {text[:40]!r}…")
            linked = (
                self._find_mentions(part, [m._replace(start=m.start + 1, end=m.end + 1) for m in known])
                if encoding.ids
                else []
            )
            token_spans = find_covering_tokens(encoding.offsets, [mention[:2] for mention, _ in linked])
            spans += [(first + len(ids), last + len(ids)) for first, last in token_spans]
            mentions += linked
            ids += encoding.ids
        return Question(ids + self.encoder.suffix, self._list_subjects(spans, mentions, limit), find_answer_type(text))

    def can_encode(self, text: str) -> bool:
        try:
            self.encode_question(text)
        except InputError:
            return False
        return True

    def _find_mentions(self, text: str, known: list[Mention]) -> list[tuple[Mention, tuple[float, ...]]]:
        """Returns the mentions with their features. A number or a common word, which the linker skips, may be one."""
        linked, skipped = self.graph.link(text), list[Mention]()
        for start, end, senses, _ in self.graph.find_skipped_matches(text):
            is_number = end - start > 2 and text[start].isdigit()  # such as a year, which a question means literally
            (linked if is_number else skipped).append(Mention(start, end, senses, float(is_number)))
        mentions: dict[tuple[int, int], tuple[Mention, tuple[float, ...]]] = {}
        for mention in (*linked, *skipped, *known):
            name = text[mention.start : mention.end]
            is_capitalized = not (name[1:] if mention.start <= 1 and mention in skipped else name).islower()
            features = (mention.score / 2, mention in skipped, is_capitalized, math.log(1 + name.count(" ")))
            mentions.setdefault(mention[:2], (mention, features))
        return list(mentions.values())

    def _list_subjects(
        self, spans: list[tuple[int, int]], mentions: list[tuple[Mention, tuple[float, ...]]], limit: int
    ) -> list[Subject]:
        ranked = sorted(zip(spans, mentions, strict=True), key=lambda item: (item[1][1][1], -item[1][0].score))[
            :_MAX_MENTIONS
        ]
        subjects = []
        for span, (mention, features) in ranked:
            others = {entity for other_span, (other, _) in ranked if other_span != span for entity in other.entities}
            for rank, entity in enumerate(mention.entities[:_MAX_SENSES]):
                start = Frontier(self.graph, entity, limit)
                has_cue = len(mention.entities) > 1 and bool(start.find_outgoing_steps(others))
                subjects.append((rank, Subject(span, start, (*features, math.log1p(rank), has_cue))))
        return [subject for _, subject in sorted(subjects, key=lambda item: item[0])[:_MAX_SUBJECTS]]

    def build_tensors(
        self, questions: Sequence[Question], rng: np.random.Generator | None = None
    ) -> dict[str, torch.Tensor]:
        """Returns the fields of `Questions`. With `rng`, these include the targets and a sample of the relations."""
        count, step_count = len(questions), 2 * self.graph.num_relations
        ids = _pad([question.ids for question in questions])
        hints: list[Any] = [self._hint_ids[q.answer_type] if q.answer_type else [[], []] for q in questions]
        shape = count, max(1, *(len(question.subjects) for question in questions))
        arrays = {
            "input_ids": np.where(ids < 0, self.tokenizer.pad_token_id, ids),
            "attention_mask": (ids >= 0).astype(np.int64),
            "word_ids": np.where((ids[..., None] == self._special_ids).any(-1), -1, ids),
            "hint_ids": _pad([row for pair in hints for row in pair]).reshape(count, 2, -1),
            "subject_spans": np.zeros((*shape, 2), np.int64),
            "subject_features": np.zeros((*shape, len(SUBJECT_FEATURES)), np.float32),
            "subject_steps": np.zeros((*shape, step_count), bool),
        }
        for row, question in enumerate(questions):
            for column, (span, start, features) in enumerate(question.subjects):
                arrays["subject_spans"][row, column], arrays["subject_features"][row, column] = span, features
                arrays["subject_steps"][row, column, start.next_steps] = True
            for first, last in question.find_cue_spans():
                arrays["word_ids"][row, first:last] = -1
            if question.removed_step is not None:
                arrays["subject_steps"][row, :, question.removed_step] = False
        if rng is not None:
            arrays |= self._build_targets(questions, shape[1])
            arrays |= self._sample_relations(arrays, rng)
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _sample_relations(self, arrays: dict[str, np.ndarray], rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Returns the tables of a sample that has every target, and the arrays that are renumbered for it."""
        actions, priorities = arrays["path_actions"], rng.random(self.graph.num_relations)
        priorities += 0.5 * arrays["subject_steps"].any((0, 1)).reshape(-1, 2).any(1)
        priorities[targets := np.unique(actions[actions >= 0] // 2)] = 2
        relations = np.sort(np.argsort(-priorities)[: max(_MAX_TRAINING_RELATIONS, len(targets))])
        steps: np.ndarray = (2 * relations[:, None] + [0, 1]).ravel()
        tables = {
            name: table[steps if name == "example_ids" else relations] for name, table in self.relation_table.items()
        }
        return {
            **{name: table.astype(np.int32)[None].repeat(len(actions), 0) for name, table in tables.items()},
            **{name: arrays[name].take(steps, -1) for name in ("subject_steps", "path_steps")},
            "path_actions": np.where(actions >= 0, steps.searchsorted(actions), actions),
        }

    def _build_targets(self, questions: Sequence[Question], subject_count: int) -> dict[str, np.ndarray]:
        subjects = _pad([[path.subject for path in question.paths] for question in questions])
        keep_targets = np.full((len(questions), subject_count), IGNORE_INDEX)
        actions = np.full((*subjects.shape, MAX_HOPS), NO_ACTION)
        steps = np.zeros((*subjects.shape, MAX_HOPS - 1, 2 * self.graph.num_relations), bool)
        for row, question in enumerate(questions):
            keep_targets[row, : len(question.keep_targets)] = question.keep_targets
            for column, path in enumerate(question.paths):
                actions[row, column, : len(path.actions)] = path.actions
                for hop, next_steps in enumerate(path.next_steps):
                    steps[row, column, hop, next_steps] = True
        return {"keep_targets": keep_targets, "path_subjects": subjects, "path_actions": actions, "path_steps": steps}
