"""Scores predicted links against gold links."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..graph import Mention

SCORE_NAMES = ("accuracy", "precision", "recall", "f1")


@dataclass
class LinkCounts:
    """Accumulates counts over texts. A link is right if it has a gold span and one of that span's entities."""

    gold_spans: int = 0
    gold_links: int = 0  # the gold spans that are in the graph
    predicted_links: int = 0
    right_links: int = 0
    matched_spans: int = 0  # the gold spans that have a prediction
    right_abstentions: int = 0

    def add_text(self, mentions: Iterable[Mention], gold: Mapping[tuple[int, int], frozenset[int]]) -> None:
        """Counts the `mentions` of one text. `gold` maps each span to its right entities."""
        self.gold_spans += len(gold)
        self.gold_links += sum(map(bool, gold.values()))
        for span, entities in {mention[:2]: mention.entities for mention in mentions}.items():
            self.predicted_links += bool(entities)
            if span in gold:
                self.matched_spans += 1
                self.right_links += bool(entities) and entities[0] in gold[span]
                self.right_abstentions += not entities and not gold[span]

    def compute_scores(self) -> dict[str, float]:
        """Returns fractions. `accuracy` is over the gold spans that have a prediction, which is all if they are given.

        >>> LinkCounts(gold_spans=4, gold_links=4, predicted_links=2, right_links=2, matched_spans=4).compute_scores()
        {'mentions': 4, 'accuracy': 0.5, 'precision': 1.0, 'recall': 0.5, 'f1': 0.6666666666666666}
        """
        return {
            "mentions": self.gold_spans,
            "accuracy": (self.right_links + self.right_abstentions) / max(1, self.matched_spans),
            "precision": self.right_links / max(1, self.predicted_links),
            "recall": self.right_links / max(1, self.gold_links),
            "f1": 2 * self.right_links / max(1, self.predicted_links + self.gold_links),
        }
