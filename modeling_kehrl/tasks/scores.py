"""The contents of scores.json: each split's metrics, for one seed or averaged over several."""

import copy
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from .base import Prediction, Task
from .example import Example, select_labeled

Scores = dict[str, dict[str, Any]]  # by split, then by metric; the main metric is first
SCORE_COLUMNS = ("Split", "Examples", "Score", "Majority class")


def compute_scores(task: Task, examples: Sequence[Example], predictions: Sequence[Prediction]) -> dict[str, Any]:
    """Scores the labeled examples. "majority" is the main metric of always predicting the most frequent label."""
    if not (labeled := select_labeled(examples)):
        return {}
    scorer, references = task.build_scorer(), [example.label for example in labeled]
    labels = [row["prediction"] for row, e in zip(predictions, examples, strict=True) if e.label is not None]
    baseline = task.predict_majority(labeled)
    majority = baseline and next(iter(scorer(predictions=baseline, references=references).values()))
    return scorer(predictions=labels, references=references) | {"majority": majority, "examples": len(labeled)}


def average_scores(scores_by_seed: Mapping[int, Scores]) -> Scores:
    """Returns each metric's mean and, for several seeds, its standard deviation and its value for each seed."""
    summary = copy.deepcopy(next(iter(scores_by_seed.values())))
    for split, scores in summary.items() if len(scores_by_seed) > 1 else ():
        for name in [name for name in scores if name not in ("majority", "examples", "unseen_labels")]:
            values = {seed: run[split][name] for seed, run in scores_by_seed.items()}
            scores |= {name: fmean(values.values()), f"{name}_std": stdev(values.values()), f"{name}_by_seed": values}
    return summary


def build_score_rows(scores: Scores) -> list[tuple[str, ...]]:
    """Returns one row of `SCORE_COLUMNS` for each split."""
    rows: list[tuple[str, ...]] = []
    for split, metrics in scores.items():
        name, value = next(iter(metrics.items()))
        deviation = f" ± {metrics[f'{name}_std']:.2f}" if f"{name}_std" in metrics else ""
        majority = "" if metrics["majority"] is None else f"{metrics['majority']:.2f}"
        rows.append((split, f"{metrics['examples']:,}", f"{name} {value:.2f}{deviation}", majority))
    return rows
