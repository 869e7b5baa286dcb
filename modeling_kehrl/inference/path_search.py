"""Best-first search for the paths that the policies prefer, after one pass of the encoder."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.graph_qa.encoding import Subject
from ..graph.paths import Frontier
from ..model.answering import ABSTAIN, STOP, QuestionOutput
from ..model.question_policies import MAX_HOPS, PathState, StepScores, advance_paths, compute_action_log_probs

_MAX_EXPANSIONS = 12  # calls of the triple policy for one question
_BEAM_WIDTH = 4  # steps that are tried at each hop
_MIN_RATIO = 0.1  # a path is dropped if it is this much less probable than the best result
_CERTAIN_STOP = 3.0  # a stop logit this far above every step's needs no look at the graph
# Another mention narrows the answers from the first keep probability, and may rule all of them out from the second.
_OPTIONAL_KEEP, _REQUIRED_KEEP = 0.2, 0.5
_MIN_MATCH = 0.45  # between an unread token and a label, for a question with a condition to take another hop
_MIN_LINK_RATIO = 0.25  # of the probability of the step that joins it to the answers, to that of its best step


class Path(NamedTuple):
    probability: float
    end: Frontier
    span: tuple[int, int]  # of the subject's mention
    links: tuple[tuple[int, dict[int, int]], ...] = ()  # for each narrowing mention: a hop, and its entities' triples
    label_position: int = 0  # the token that matches the first step's label best


class PathSearch:
    """The search for one question of a batch.

    Args:
        score_steps: The triple policy.
        output: The model's output for the batch.
        row: The question's index in the batch.
        subjects: The question's subjects. There must be one.

    Attributes:
        paths: The complete paths, most probable first. Empty if abstaining is more probable than all of them.
        best_subject: The most probable subject.
    """

    def __init__(
        self, score_steps: Callable[[PathState], StepScores], output: QuestionOutput, row: int, subjects: list[Subject]
    ) -> None:
        self._score_steps, self._subjects = score_steps, subjects
        index = output.subject_index[row, : len(subjects)]
        self._first_probs = output.action_log_probs[index].exp().cpu().numpy()
        self._keep_probs = output.keep_logits[row, : len(subjects)].sigmoid().tolist()
        subject_probs = output.subject_log_probs[row, : len(subjects)].exp().tolist()
        self.best_subject = subjects[int(np.argmax(subject_probs))]
        self._unread = self._read_conditions(output.state.select(index), output.scores.select(index))
        self._heap: list[tuple[Any, ...]] = []
        self._order, self._abstention, self.paths = count(), 0.0, list[Path]()
        for position, (subject, probability) in enumerate(zip(subjects, subject_probs, strict=True)):
            if probability >= _MIN_RATIO**2 * max(subject_probs):
                state, scores = output.state.select(index[position, None]), output.scores.select(index[position, None])
                self._push_steps(
                    Path(probability, subject.start, subject.span), self._first_probs[position], state, scores
                )
        for _ in range(_MAX_EXPANSIONS):
            best_probability = max([self._abstention, *(path.probability for path in self.paths)])
            if not self._heap or -self._heap[0][0] < _MIN_RATIO * best_probability:
                break
            priority, _, path, *arguments = heapq.heappop(self._heap)
            self._take_step(path._replace(probability=-priority), *arguments)
        self.paths.sort(key=lambda path: -path.probability)
        if self._abstention > sum(path.probability for path in self.paths):
            self.paths = []

    def _read_conditions(self, state: PathState, scores: StepScores) -> Tensor | None:
        """If several mentions are kept, returns the `(length,)` tokens that none of them and their first steps read."""
        kept = [index for index, probability in enumerate(self._keep_probs) if probability > _REQUIRED_KEEP]
        spans = sorted({self._subjects[index].span for index in kept})
        if not spans or spans[0][1] > spans[-1][0]:
            return None
        steps = state.rows.new_tensor(self._first_probs[:, :STOP].argmax(1))
        return advance_paths(state, scores, steps).unread[kept].amin(0)

    def _push_steps(self, path: Path, probs: np.ndarray, state: PathState, scores: StepScores) -> None:
        self._abstention += path.probability * float(probs[ABSTAIN])
        steps = path.end.next_steps
        for step in steps[np.argsort(-probs[steps])[:_BEAM_WIDTH]].tolist():
            priority = -path.probability * float(probs[step])
            heapq.heappush(self._heap, (priority, next(self._order), path, step, state, scores))

    def _take_step(self, path: Path, step: int, state: PathState, scores: StepScores) -> None:
        if not state.hop:
            path = path._replace(label_position=int(scores.matches[0, :, step // 2].argmax()))
        path = path._replace(end=path.end.follow(step))
        if len(path.end.steps) < MAX_HOPS:
            state = advance_paths(state, scores, state.rows.new_tensor([step]))
            if self._unread is not None:  # the words of a condition on the answers do not ask for another hop
                state = state._replace(unread=state.unread.minimum(self._unread))
            scores = self._score_steps(state)
            is_read = self._unread is not None and scores.matches.max() < _MIN_MATCH
            if not is_read and scores.stop_logits < scores.logits.max() + _CERTAIN_STOP:
                available = torch.zeros_like(scores.logits, dtype=torch.bool)
                available[0, path.end.next_steps] = True
                probs = compute_action_log_probs(scores, available)[0].exp().cpu().numpy()
                self._push_steps(path, probs, state, scores)
                path = path._replace(probability=path.probability * float(probs[STOP]))
        self._finish_path(path)

    def _finish_path(self, path: Path) -> None:
        """Narrows the answers by each other kept mention, except one that describes the subject: "the painter X"."""
        mentions = defaultdict[tuple[int, int], dict[int, int]](dict)  # by span: each sense's index among the subjects
        for index, (span, start, _) in enumerate(self._subjects):
            if self._keep_probs[index] > _OPTIONAL_KEEP and (span[0] >= path.span[1] or span[1] <= path.span[0]):
                mentions[span][start.subject] = index
        for span, senses in mentions.items():
            if path.end.subject in senses or path.end.list_hops()[0].find_outgoing_steps({*senses}):
                continue
            gap = range(min(span[1], path.span[1]), max(span[0], path.span[0]))
            is_coordinated = len(gap) <= 2 and path.label_position not in gap  # "star X and Y": one word for both
            if narrowed := self._narrow_path(path, senses, () if is_coordinated else path.end.steps):
                path = narrowed
            elif self._is_required(path, senses):  # another reading of the question may still satisfy it
                self._abstention += _MIN_RATIO * path.probability
                return
        self.paths.append(path)

    def _narrow_path(self, path: Path, senses: dict[int, int], used_steps: tuple[int, ...]) -> Path | None:
        """Keeps the entities that the mention's most probable step leads to, at the last hop that has any.

        The relations of `used_steps` are not expected of it, as the question's words for them belong to the path.
        """
        is_unused = ~np.isin(np.arange(self._first_probs.shape[1] + STOP) // 2, np.array(used_steps) // 2)
        first_hop = max((hop + 1 for hop, _ in path.links), default=1)  # an earlier hop would undo that narrowing
        for frontier in reversed(path.end.list_hops()[first_hop:]):
            sources, steps, neighbors, triples = frontier.find_links([*senses])
            probs = self._first_probs[[senses[entity] for entity in neighbors.tolist()]]
            ratios = probs[np.arange(len(steps)), steps ^ 1] / probs[:, :STOP][:, is_unused].max(1, initial=1e-9)
            if (is_best := ratios >= max(_MIN_LINK_RATIO, ratios.max(initial=0))).any():
                links = dict(zip(frontier.entities[sources[is_best]].tolist(), triples[is_best].tolist(), strict=True))
                end = frontier.select(np.isin(frontier.entities, [*links]))
                for step in path.end.steps[len(frontier.steps) :]:
                    end = end.follow(step)
                if len(end.entities):
                    return path._replace(end=end, links=(*path.links, (len(frontier.steps) - 1, links)))
        return None

    def _is_required(self, path: Path, senses: dict[int, int]) -> bool:
        """Whether the mention is a condition: it is kept, and its best step leads to entities like the path's."""
        index = next(iter(senses.values()))
        if self._keep_probs[index] <= _REQUIRED_KEEP:
            return False
        step = int(self._first_probs[index, :STOP].argmax())
        return step in path.end.steps or any(step ^ 1 in hop.next_steps for hop in path.end.list_hops()[1:])
