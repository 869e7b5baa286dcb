"""Prints the answers to a question."""

from typing import TYPE_CHECKING

from .terminal import print_lines

if TYPE_CHECKING:
    from ..inference.answering import AnswerSet

TRUNCATION_MESSAGE = "The graph has more answers: raise --max_answers, or set it to 0 for all."


def describe_abstention(result: "AnswerSet") -> str:
    if result.subject is None:
        return "Not in the graph: the question names none of its entities."
    return f"Not in the graph. Found {result.subject}, with the relations: {', '.join(result.relations) or 'none'}."


def print_answers(result: "AnswerSet") -> None:
    for answer in result.answers:
        print_lines(f"{answer.name}{f' ({answer.id})' * (answer.id != answer.name)}  {answer.score:.2f}")
        print_lines(*(f"    {head} --{relation}--> {tail}" for head, relation, tail in answer.triples))
    if not result.answers:
        print_lines(describe_abstention(result))
    if result.is_truncated:
        print_lines(TRUNCATION_MESSAGE)
