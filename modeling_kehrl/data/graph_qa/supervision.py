"""Questions with target paths: generated from the graph, cut from corpus sentences, or found from known answers."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice, permutations
from random import Random

import numpy as np
from torch import Tensor

from ...graph import Mention
from ...graph.paths import Frontier
from ...model.answering import ABSTAIN, STOP
from ...model.inputs import IGNORE_INDEX
from ...model.question_policies import MAX_HOPS
from ...utils.errors import InputError
from ..rows import Row, RowType
from ..tokens import TokenMention
from .encoding import PathTarget, Question, QuestionEncoder, Subject
from .wording import HAN, QuestionWriter

_HOP_WEIGHTS = (0.55, 0.37, 0.08)  # of generated questions with one, two and three hops
_REMOVAL_RATE = 0.15  # of questions with one fact hidden from the policies, which must then abstain
_CUE_RATE, _CONSTRAINT_RATE = 0.15, 0.15
_GENERATION_LIMIT, _SEARCH_LIMIT = 16, 500  # entities that one hop may reach
_MAX_PATHS = _MAX_SENTENCE_MENTIONS = 8
_SENTENCE_MARGIN, _MAX_SENTENCE_TOKENS = 4, 24  # tokens kept around the two mentions, and between their outer ends
_SUBJECT, _OTHER = "\ue000", "\ue001"  # placeholders in the private use area, which no label has


def build_target(subject: int, end: Frontier) -> PathTarget:
    next_steps = tuple(frontier.next_steps for frontier in end.list_hops()[1:MAX_HOPS])
    return PathTarget(subject, (*end.steps, STOP)[:MAX_HOPS], next_steps)


def remove_fact(question: Question, random: Random) -> Question:
    """Returns `question`, or sometimes a copy in which one hop of its only path is hidden, so that it must abstain."""
    if len(question.paths) != 1 or question.paths[0].actions[0] == ABSTAIN or random.random() >= _REMOVAL_RATE:
        return question
    subject, actions, next_steps = question.paths[0]
    hop = random.randrange(len(actions) - (STOP in actions))
    if not hop:
        return replace(question, removed_step=actions[0], paths=[PathTarget(subject, (ABSTAIN,))])
    next_steps = (*next_steps[: hop - 1], np.setdiff1d(next_steps[hop - 1], actions[hop]))
    return replace(question, paths=[PathTarget(subject, (*actions[:hop], ABSTAIN), next_steps)])


def generate_question(encoder: QuestionEncoder, random: Random) -> Question | None:
    """Returns a question about a random path, or None if it is too long. Rare relations are oversampled."""
    graph = encoder.graph
    triples = graph.triples[[random.randrange(graph.num_triples) for _ in range(32)]].tolist()
    head, relation, tail = random.choice([*{triple[1]: triple for triple in triples}.values()])
    is_inverse, hop_count = random.random() < 0.35 and head != tail, random.choices((1, 2, 3), _HOP_WEIGHTS)[0]
    end = Frontier(graph, tail if is_inverse else head, _GENERATION_LIMIT).follow(2 * relation + is_inverse)
    while len(end.steps) < hop_count and len(end.next_steps):
        end = end.follow(random.choice(end.next_steps.tolist()))

    def describe_step(step: int) -> tuple[str, bool]:
        return graph.relation_name(step // 2), bool(step % 2)

    def choose_neighbor(entity: int) -> Frontier:
        start = Frontier(graph, entity, _GENERATION_LIMIT)
        return start.follow(random.choice(start.next_steps.tolist()))

    hops, ends, constraint, subject = [*map(describe_step, end.steps)], {_SUBJECT: end}, None, _SUBJECT
    writer = QuestionWriter(random, bool(HAN.search(hops[0][0])))
    if hop_count == 1 and is_inverse and random.random() < 2 * _CONSTRAINT_RATE:
        neighbors = choose_neighbor(random.choice(end.entities.tolist()))
        if (other := random.choice(neighbors.entities.tolist())) not in (head, tail, neighbors.subject):
            ends[_OTHER] = Frontier(graph, other, _GENERATION_LIMIT).follow(neighbors.steps[0] ^ 1)
            constraint = (_OTHER, *describe_step(neighbors.steps[0] ^ 1))
    elif random.random() < _CUE_RATE:
        cue = graph.entity_name(random.choice(choose_neighbor(end.subject).entities.tolist()))
        subject = writer.write_cue(_SUBJECT, cue if cue.islower() else None)
    text, mentions = "", []
    for character in writer.write_question(subject, hops, constraint):
        if character in ends:
            name = graph.entity_name(entity := ends[character].subject)
            mentions.append(Mention(len(text), len(text) + len(name), graph.find_senses(name) or (entity,), 1.0))
        text += name if character in ends else character
    try:
        question = encoder.encode_question(text, _GENERATION_LIMIT, mentions)
    except InputError:
        return None
    paths = {end.subject: end for end in ends.values()}
    indices = [index for index, subject in enumerate(question.subjects) if subject.start.subject in paths]
    question.paths = [build_target(index, paths[question.subjects[index].start.subject]) for index in indices]
    _set_keep_targets(question, 0)
    return remove_fact(question, random) if indices else None


def _set_keep_targets(question: Question, other_target: int) -> None:
    """Each mention counts once, at its first sense."""
    kept, spans = {question.subjects[path.subject].span for path in question.paths}, [s.span for s in question.subjects]
    targets = [1 if span in kept else other_target for span in spans]
    question.keep_targets = [
        target if spans.index(spans[index]) == index else IGNORE_INDEX for index, target in enumerate(targets)
    ]


def cut_question(
    encoder: QuestionEncoder, ids: Sequence[int], mentions: Sequence[TokenMention], random: Random
) -> Question | None:
    """Returns the part of a tokenized sentence that states a triple, with one mask for its tail, or None."""
    pairs = [
        (head, tail)
        for head, tail in permutations(mentions[:_MAX_SENTENCE_MENTIONS], 2)
        if head.senses
        and (head.last <= tail.first or tail.last <= head.first)
        and max(head.last, tail.last) - min(head.first, tail.first) <= _MAX_SENTENCE_TOKENS
    ]
    random.shuffle(pairs)
    for head, tail in pairs:
        start = Frontier(encoder.graph, head.senses[0], _GENERATION_LIMIT)
        if not (steps := start.find_outgoing_steps(set(tail.senses))):
            continue
        prefix, suffix = encoder.encoder.prefix, encoder.encoder.suffix
        first = max(len(prefix), min(head.first, tail.first) - _SENTENCE_MARGIN)
        last = min(len(ids) - len(suffix), max(head.last, tail.last) + _SENTENCE_MARGIN)
        tokens = [*prefix, *ids[first : tail.first], encoder.tokenizer.mask_token_id, *ids[tail.last : last], *suffix]
        shift = len(prefix) - first - (tail.last - tail.first - 1) * (tail.first < head.first)
        paths = [build_target(0, start.follow(step)) for step in steps]
        return remove_fact(
            Question(tokens, [Subject((head.first + shift, head.last + shift), start)], None, paths), random
        )
    return None


def label_question(encoder: QuestionEncoder, text: str, answers: Collection[int]) -> Question:
    """Returns the question with the paths whose ends match `answers` best, by F1. Without answers, it must abstain."""
    question, scored = encoder.encode_question(text, max(_SEARCH_LIMIT, len(answers))), []
    expected = set(answers)
    for index, subject in enumerate(question.subjects):
        for end in subject.start.iterate_paths(MAX_HOPS) if expected else ():
            if overlap := len(expected.intersection(end.entities.tolist())):
                scored.append((2 * overlap / (len(expected) + len(end.entities)), index, end))
    best_f1 = max((f1 for f1, _, _ in scored), default=0.0)
    best = sorted(
        ((index, end) for f1, index, end in scored if f1 >= 0.95 * best_f1), key=lambda item: len(item[1].steps)
    )
    question.paths = [build_target(index, end) for index, end in best[:_MAX_PATHS]]
    if not expected:
        question.paths = [PathTarget(0, (ABSTAIN,))][: len(question.subjects)]  # the linker's best mention
    elif len({question.subjects[index].span for index, _ in best}) == 1:
        _set_keep_targets(question, 0 if best_f1 == 1 else IGNORE_INDEX)  # another mention may explain a lower F1
    return question


def build_question_batch(
    encoder: QuestionEncoder, questions: list[Question], count: int, row_count: int, rng: np.random.Generator
) -> dict[str, Tensor] | None:
    """Adds generated questions until there are `count`, and returns their tensors, spread over `row_count` rows.

    Returns None if there is no question: the graph has no triple, or only names that are too long.
    """
    random = Random(int(rng.integers(2**62)))
    attempts = (generate_question(encoder, random) for _ in range(4 * count if encoder.graph.num_triples else 0))
    questions = [*questions, *islice(filter(None, attempts), max(0, count - len(questions)))]
    rows = {index * row_count // len(questions): question for index, question in enumerate(questions)}
    return encoder.build_tensors([rows.get(row, Question([], [])) for row in range(row_count)], rng) if rows else None


def build_pretraining_questions(
    encoder: QuestionEncoder, rows: Sequence[Row], count: int, rng: np.random.Generator
) -> dict[str, Tensor] | None:
    """Returns `count` questions for a batch. Up to half are cut from its text rows, and the others are generated."""
    random = Random(rng.random())
    sentences = (cut_question(encoder, row.ids, row.mentions, random) for row in rows if row.row_type == RowType.TEXT)
    return build_question_batch(encoder, [*islice(filter(None, sentences), count // 2)], count, len(rows), rng)
