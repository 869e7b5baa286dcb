"""Scores whole-entity answers: against known answer sets, or on questions made from a graph's own triples."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from ..data.graph_qa.wording import write_plain_question
from ..graph.text import normalize_name
from ..inference.answering import AnswerSet, GraphAnswerer

MAX_FACTS, _MAX_MISSES = 256, 50


def score_answers(result: AnswerSet, expected: Collection[str]) -> tuple[bool, float]:
    """Returns whether the first answer is expected, and the set's F1. If nothing is expected, abstaining is correct.

    `expected` holds ids or names.
    """
    expected = set(map(normalize_name, expected))
    if not expected or not result.answers:
        return (is_correct := not expected and not result.answers), float(is_correct)
    matches = [expected & {answer.id, answer.name} for answer in result.answers]
    precision, recall = fmean(map(bool, matches)), len(set().union(*matches)) / len(expected)
    return bool(matches[0]), 2 * precision * recall / (precision + recall or 1)


def compute_answer_metrics(results: Sequence[AnswerSet], expected: Sequence[Collection[str] | None]) -> dict[str, Any]:
    """Returns percentages over the questions whose `expected` is not None, or nothing if there is none."""
    pairs = [(result, answers) for result, answers in zip(results, expected, strict=True) if answers is not None]
    if not pairs:
        return {}
    hits, f1_scores = zip(*(score_answers(*pair) for pair in pairs), strict=True)
    abstained = 100 * fmean(not result.answers for result, _ in pairs)
    return {
        "hits_at_1": 100 * fmean(hits),
        "f1": 100 * fmean(f1_scores),
        "abstained": abstained,
        "examples": len(pairs),
    }


def probe_answers(answerer: GraphAnswerer, max_facts: int = MAX_FACTS) -> dict[str, Any]:
    """Asks for the tails of a fixed sample of triples. Returns Hits@1, in all and by relation, and the first misses."""
    graph = answerer.processor.require_graph()
    indices = np.random.default_rng(0).choice(graph.num_triples, min(graph.num_triples, max_facts), replace=False)
    facts = dict.fromkeys(map(tuple, graph.triples[indices, :2].tolist()))
    questions = {fact: write_plain_question(graph.entity_name(fact[0]), graph.relation_name(fact[1])) for fact in facts}
    can_encode = answerer.processor.question_encoder.can_encode  # a name may be too long for a question
    results = {
        result.question: result.answers for result in answerer.answer_questions(filter(can_encode, questions.values()))
    }
    hits, misses = defaultdict[str, list[bool]](list), []
    for (head, relation), question in questions.items():
        label, tails = graph.relation_name(relation), graph.triples[graph.find_triples(head, relation), 2]
        answers = results.get(question, [])
        hits[label].append(bool(answers) and graph.find_entity(answers[0].id) in tails)
        if not hits[label][-1]:
            misses.append(
                {
                    "question": question,
                    "expected": graph.entity_name(tails[0]),
                    "answer": answers[0].name if answers else None,
                }
            )
    return {
        "hits_at_1": 100 * fmean(hit for group in hits.values() for hit in group),
        "facts": sum(map(len, hits.values())),
        "relations": [
            {"relation": label, "facts": len(group), "hits_at_1": 100 * fmean(group)}
            for label, group in sorted(hits.items())
        ],
        "misses": misses[:_MAX_MISSES],
    }
