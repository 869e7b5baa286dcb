"""The report of `--compare`: a model against a baseline that was trained with the same steps and seeds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, pvariance, stdev
from typing import Any

from ..graph import KnowledgeGraph
from .base import Prediction, Task
from .example import Example, Splits, select_labeled
from .summary import format_row

COMPARISON_FILE = "comparison.json"
COMPARISON_COLUMNS = ("Examples", "Model", "Baseline", "Difference", "95% interval")
SeedPredictions = Sequence[Mapping[str, list[Prediction]]]  # for each seed, by split

_BLOCK_COUNT, _MAX_EXAMPLES, _PRINTED_EXAMPLES = 20, 20, 2
# The 97.5% quantile of Student's t, by degrees of freedom. A missing entry uses the next lower one.
_T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 6: 2.447, 7: 2.365, 9: 2.262, 14: 2.145, 19: 2.093}


def _scale_error(standard_error: float, sample_size: int) -> float:
    return standard_error * _T_QUANTILES[max(degrees for degrees in _T_QUANTILES if degrees < sample_size)]


def compute_margin(seed_differences: Sequence[float], jackknife_differences: Sequence[float]) -> float:
    """Returns the half-width of a 95% interval for the mean of `seed_differences`.

    The variation between seeds and that between examples are combined as in Banerjee (1961).

    Args:
        seed_differences: The difference between the two scores for each seed.
        jackknife_differences: Their mean, recomputed without each block of examples in turn.

    >>> round(compute_margin([1, 2, 3], [2, 2]), 2), round(compute_margin([2], [1, 2, 3]), 2)
    (2.48, 4.97)
    """
    seed_count, block_count, margins = len(seed_differences), len(jackknife_differences), []
    if seed_count > 1:
        margins.append(_scale_error(stdev(seed_differences) / math.sqrt(seed_count), seed_count))
    margins.append(_scale_error(math.sqrt((block_count - 1) * pvariance(jackknife_differences)), block_count))
    return math.hypot(*margins)


def _compare_scores(
    task: Task, examples: list[Example], indices: list[int], *systems: list[list[Any]]
) -> dict[str, Any]:
    """Scores the `examples` at `indices`. `systems` are the model's and the baseline's predictions for each seed."""
    scorer = task.build_scorer()

    def score_seeds(subset: list[int]) -> Iterator[list[tuple[str, float]]]:
        references = [examples[index].label for index in subset]
        for system in systems:
            results = (scorer(predictions=[labels[i] for i in subset], references=references) for labels in system)
            yield [next(iter(result.items())) for result in results]

    def compute_difference(subset: list[int]) -> float:
        model_mean, baseline_mean = (fmean(score for _, score in scores) for scores in score_seeds(subset))
        return model_mean - baseline_mean

    model, baseline = score_seeds(indices)
    result: dict[str, Any] = {"examples": len(indices), "metric": model[0][0], "interval": None}
    for name, scores in {"model": model, "baseline": baseline}.items():
        values = [score for _, score in scores]
        result[name] = {"mean": fmean(values), "std": stdev(values) if values[1:] else None, "by_seed": values}
    differences = [first - second for (_, first), (_, second) in zip(model, baseline, strict=True)]
    result["difference"] = mean = fmean(differences)
    if len(indices) >= _BLOCK_COUNT:
        blocks = range(_BLOCK_COUNT)
        subsets = ([index for rank, index in enumerate(indices) if rank % _BLOCK_COUNT != block] for block in blocks)
        margin = compute_margin(differences, [*map(compute_difference, subsets)])
        result["interval"] = [mean - margin, mean + margin]
    return result


def _find_changes(task: Task, examples: list[Example], better: list[list[Any]], worse: list[list[Any]]) -> list[int]:
    """Returns the indices of the examples that most seeds predict correctly in `better`, and wrongly in `worse`."""

    def compute_accuracy(system: list[list[Any]], index: int) -> float:
        return fmean(task.is_correct(examples[index], labels[index]) for labels in system)

    labeled = (index for index, example in enumerate(examples) if example.label is not None)
    return [index for index in labeled if compute_accuracy(better, index) > 0.5 > compute_accuracy(worse, index)]


def compare_predictions(
    task: Task, splits: Splits, graph: KnowledgeGraph | None, model: SeedPredictions, baseline: SeedPredictions
) -> dict[str, Any]:
    """Returns the comparison of each split that has labels."""

    def list_entities(example: Example) -> set[str]:
        names = task.list_entities(example)
        if names is None:
            texts = filter(None, (example.text, example.pair))
            names = [text[start:end] for text in texts for start, end, *_ in graph.link(text)] if graph else []
        return {name.casefold() for name in names}

    train_entities, report = set[str]().union(*map(list_entities, splits["train"])), {}
    for split in (split for split in model[0] if select_labeled(splits[split])):
        examples = splits[split]
        systems = [[[row["prediction"] for row in seed[split]] for seed in system] for system in (model, baseline)]
        labeled = [index for index, example in enumerate(examples) if example.label is not None]
        unseen = [index for index in labeled if list_entities(examples[index]) - train_entities]
        report[split] = _compare_scores(task, examples, labeled, *systems)
        report[split]["unseen_entities"] = _compare_scores(task, examples, unseen, *systems) if unseen else None
        for name, (better, worse) in {"fixed": systems, "broken": systems[::-1]}.items():
            indices = _find_changes(task, examples, better, worse)
            rows = [{"id": examples[i].id} | task.describe_example(examples[i]) for i in indices[:_MAX_EXAMPLES]]
            report[split] |= {f"{name}_count": len(indices), name: rows}
    return report


def build_comparison_rows(report: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yields rows of `COMPARISON_COLUMNS`."""

    def format_score(score: Mapping[str, Any]) -> str:
        return f"{score['mean']:.2f}" + ("" if score["std"] is None else f" ± {score['std']:.2f}")

    for split, result in report.items():
        for title, row in {split: result, f"{split}, unseen entities": result["unseen_entities"]}.items():
            if row:
                interval = "{:+.2f} to {:+.2f}".format(*row["interval"]) if row["interval"] else "too few examples"
                scores = f"{row['metric']} {format_score(row['model'])}", format_score(row["baseline"])
                yield f"{title}: {row['examples']:,}", *scores, f"{row['difference']:+.2f}", interval


def describe_changes(report: Mapping[str, Any]) -> Iterator[str]:
    for split, result in report.items():
        for name in ("fixed", "broken"):
            yield f"{split}: {result[f'{name}_count']:,} examples {name}, compared with the baseline"
            yield from map(format_row, result[name][:_PRINTED_EXAMPLES])
