"""LAMA's precision at 1, closed-book and open-book, and its UHN subsets (Poerner et al. 2020)."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import torch

from ..data.lama import Fact, Probes, read_probes
from ..data.processor import KehrlProcessor
from ..graph.text import normalize_name
from ..inference.fill_mask import predict_masks
from ..inference.loading import load_model, load_processor
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError
from ..utils.files import read_records

UHN_MODEL = "google-bert/bert-base-cased"
_UHN_TEMPLATE = "{} is a common name in the following {} : {} ."
_CATEGORIES = {"P27": "country", "P103": "language", "P1412": "language"}
_CATEGORIES |= dict.fromkeys(("P19", "P20", "place_of_birth", "place_of_death"), "city")


@dataclass
class Score:
    """The score of one relation. Percentages are None if no fact was kept."""

    p_at_1: float | None
    majority: float | None  # accuracy of always predicting the relation's most frequent answer
    facts: int  # kept
    dropped: dict[str, int]  # by cause
    triples_per_query: float
    linked: int  # queries with at least one candidate triple


@dataclass
class ProbeResult(Score):
    """Percentages are unweighted means over the relations that kept a fact."""

    open_book: bool
    uhn: bool
    ranked_words: int
    relations: dict[str, Score]
    skipped_relations: list[str]  # relations with a template and no file


def _get_token_ids(processor: KehrlProcessor, words: Iterable[str]) -> dict[str, int]:
    """Returns the token ID of each word that is a single token in the middle of a sentence."""
    words, special = sorted(set(words)), set(processor.tokenizer.all_special_ids)
    encoded = zip(words, processor.encoder.ids([f" {word}" for word in words]), strict=True)
    return {word: ids[0] for word, ids in encoded if len(ids) == 1 and ids[0] not in special}


def _filter_facts(facts: Sequence[Fact], answers: dict[str, int], mask_token: str) -> tuple[list[Fact], Counter[str]]:
    kept: dict[tuple[str, str], Fact] = {}
    dropped: Counter[str] = Counter()
    for fact in facts:
        causes = {
            "answer_not_ranked": fact.answer not in answers,
            "disputed": fact.disputed,
            "mask_in_subject": mask_token in fact.subject,
            "repeated": fact[:2] in kept,
        }
        if cause := next((cause for cause, applies in causes.items() if applies), None):
            dropped[cause] += 1
        else:
            kept[fact[:2]] = fact
    return list(kept.values()), dropped


def filter_helpful_names(
    facts: Mapping[str, Sequence[Fact]], device: torch.device, model_name: str = UHN_MODEL
) -> dict[str, list[Fact]]:
    """Drops facts whose answer is in the subject, or in the model's top three for a word of a person's name."""
    kept = {name: [f for f in values if f.answer.lower() not in f.subject.lower()] for name, values in facts.items()}
    names = [name for name in kept if name in _CATEGORIES]
    queries = sorted({(word, _CATEGORIES[name]) for name in names for f in kept[name] for word in f.subject.split()})
    if not queries:
        return kept
    model, processor = load_model(model_name).to(device), load_processor(model_name)
    tokenizer = processor.tokenizer
    texts = [_UHN_TEMPLATE.format(*query, tokenizer.mask_token) for query in queries]
    top_ids = predict_masks(model, processor, texts, top_k=3).tokens
    top_words = {key: {tokenizer.decode([t]).strip() for t in ids} for key, ids in zip(queries, top_ids, strict=True)}
    for name in names:
        category = _CATEGORIES[name]
        kept[name] = [f for f in kept[name] if all(f.answer not in top_words[w, category] for w in f.subject.split())]
    return kept


class _Answer(NamedTuple):
    token: int
    triples: int
    linked: bool


class Prober:
    """Scores one model on any number of fact sets. Answers are cached, so do not modify the model or the graph.

    Args:
        model: The model to probe.
        processor: The model's processor.
        open_book: Whether to link each question to the processor's graph, using only its text.
        vocab: A file of the words to rank, one per line. By default, the model's entire vocabulary is ranked.
    """

    def __init__(
        self,
        model: KehrlForMaskedLM,
        processor: KehrlProcessor,
        open_book: bool = False,
        vocab: str | PathLike[str] | None = None,
    ) -> None:
        if open_book and processor.linked_graph is None:
            raise InputError(f"the {model.config.recipe} recipe reads no graph, so it has no open-book score")
        self.model, self.processor, self.open_book = model, processor, open_book
        self._words, self._answers = None, dict[str, _Answer]()
        ranked = set(range(len(processor.tokenizer))) - set(processor.tokenizer.all_special_ids)
        if vocab is not None:
            if Path(vocab).suffix.lower() not in ("", ".txt"):
                raise InputError(f"{vocab}: the vocabulary must be a .txt file of words, one a line")
            lines = read_records(Path(vocab).expanduser(), "text")
            self._words = _get_token_ids(processor, (normalize_name(line["text"]) for _, line in lines))
            ranked = set(self._words.values())
        self._ranked = torch.tensor(sorted(ranked))

    def _get_answers(self, questions: Sequence[str]) -> list[_Answer]:
        uncached = [question for question in dict.fromkeys(questions) if question not in self._answers]
        predictions = predict_masks(self.model, self.processor, uncached, self.open_book, self._ranked)
        for question, (token,), triples, linked in zip(uncached, *predictions, strict=True):
            # At the start of a text, byte-level BPE predicts a word without its leading space.
            if question.startswith(self.processor.tokenizer.mask_token):
                word = self.processor.encoder.decode([token]).strip()
                token = _get_token_ids(self.processor, [word]).get(word, token)
            self._answers[question] = _Answer(token, triples, linked)
        return [self._answers[question] for question in questions]

    def score(self, facts: str | PathLike[str] | Probes, uhn: bool = False) -> ProbeResult:
        """Computes precision at 1 on a fact set.

        Args:
            facts: A directory in LAMA's layout, or the output of `read_probes`.
            uhn: Whether to keep only the facts whose answer cannot be guessed from the subject's name.

        Returns:
            The mean scores, the scores per relation, and the numbers of dropped facts.
        """
        relations, skipped = facts if isinstance(facts, Probes) else read_probes(facts)
        mask, words = self.processor.tokenizer.mask_token, self._words
        if words is None:
            words = _get_token_ids(self.processor, (fact.answer for relation in relations for fact in relation.facts))
        kept, dropped = {}, {}
        for relation in relations:
            kept[relation.name], dropped[relation.name] = _filter_facts(relation.facts, words, mask)
        if uhn:
            filtered = filter_helpful_names(kept, self.model.device)
            for name, values in filtered.items():
                dropped[name] += Counter(helpful_name=len(kept[name]) - len(values))
            kept = filtered
        all_dropped = dict(sum(dropped.values(), Counter()))
        if not any(kept.values()):
            causes = ", ".join(f"{count} {cause.replace('_', ' ')}" for cause, count in all_dropped.items())
            raise InputError(f"no fact is left to score: {causes or 'the files are empty'}")

        answers = self._get_answers(
            [each.format_question(fact, mask) for each in relations for fact in kept[each.name]]
        )
        scores, remaining = {}, iter(answers)
        for name, values in kept.items():
            expected = [words[fact.answer] for fact in values]
            scores[name] = _compute_score(expected, list(islice(remaining, len(values))), dropped[name])
        return ProbeResult(
            p_at_1=fmean(score.p_at_1 for score in scores.values() if score.p_at_1 is not None),
            majority=fmean(score.majority for score in scores.values() if score.majority is not None),
            facts=len(answers),
            dropped=all_dropped,
            triples_per_query=fmean(answer.triples for answer in answers),
            linked=sum(answer.linked for answer in answers),
            open_book=self.open_book,
            uhn=uhn,
            ranked_words=len(self._ranked),
            relations=scores,
            skipped_relations=skipped,
        )


def _compute_score(expected: Sequence[int], answers: Sequence[_Answer], dropped: Counter[str]) -> Score:
    if not expected:
        return Score(None, None, 0, dict(dropped), 0.0, 0)
    return Score(
        p_at_1=100 * fmean(answer.token == token for answer, token in zip(answers, expected, strict=True)),
        majority=100 * max(Counter(expected).values()) / len(expected),
        facts=len(expected),
        dropped=dict(dropped),
        triples_per_query=fmean(answer.triples for answer in answers),
        linked=sum(answer.linked for answer in answers),
    )


def probe(
    model: KehrlForMaskedLM,
    processor: KehrlProcessor,
    facts: str | PathLike[str] | Probes,
    open_book: bool = False,
    vocab: str | PathLike[str] | None = None,
    uhn: bool = False,
) -> ProbeResult:
    """Computes the result of `kehrl probe`.

    Args:
        model: The model to probe.
        processor: The model's processor.
        facts: A directory in LAMA's layout, or the output of `read_probes`.
        open_book: Whether to link each question to the processor's graph.
        vocab: A file of the words to rank, one per line. By default, the model's entire vocabulary is ranked.
        uhn: Whether to keep only the facts whose answer cannot be guessed from the subject's name.

    Returns:
        The mean scores, the scores per relation, and the numbers of dropped facts.
    """
    return Prober(model, processor, open_book, vocab).score(facts, uhn)
