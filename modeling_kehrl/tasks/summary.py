"""How a task's data was read: what `kehrl inspect` prints, and what a fine-tuning run prints before its first step."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..data.chunks import link_chunks
from ..graph import KnowledgeGraph
from ..graph.summary import compute_coverage, describe_graph
from ..reporting.summary import describe_coverage
from .base import Task
from .example import Example, Splits, select_labeled
from .labels import count_classes, count_unseen_labels

MAX_ROWS = 50
_PRINTED_ROWS, _PRINTED_CLASSES, _PRINTED_CHARACTERS = 3, 200, 200


def _summarize_split(task: Task, examples: list[Example], graph: KnowledgeGraph | None) -> dict[str, Any]:
    labeled = select_labeled(examples)
    label_counts = Counter(label for example in labeled for label in task.list_labels(example))
    texts = ([text for text in (example.text, example.pair, *example.choices) if text] for example in examples)
    links = compute_coverage((chunk for text in group for chunk in link_chunks(graph, text, None)) for group in texts)
    return {
        "row_count": len(examples),
        "unlabeled_count": len(examples) - len(labeled),
        "labels": sorted(label_counts),
        "label_counts": dict(label_counts.most_common()),
        "unseen_labels": count_unseen_labels(task, examples),
        "mention_count": links["mentions"],
        "coverage": links["coverage"],
        "rows": [task.describe_example(example) for example in examples[:MAX_ROWS]],
    }


def summarize_data(task: Task, splits: Splits, graph: KnowledgeGraph | None) -> dict[str, Any]:
    """Returns the JSON object of `kehrl inspect --json`."""
    summary: dict[str, Any] = {"splits": {name: _summarize_split(task, splits[name], graph) for name in splits}}
    summary["class_counts"] = count_classes(task, splits["train"])
    if graph is not None:
        counts = {"entity_count": graph.num_entities, "triple_count": graph.num_triples}
        summary["graph"] = counts | {"triples": describe_graph(graph)["examples"]}
    return summary


def _format_value(value: Any) -> str:
    """Shows a span as its text and its type."""
    if isinstance(value, Mapping):
        return f"{_format_value(value['text'])} {value.get('type', '')}".strip()
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, str) and len(value) > _PRINTED_CHARACTERS:
        value = f"{value[:_PRINTED_CHARACTERS]}…"
    return json.dumps(value, ensure_ascii=False)


def _format_counts(counts: Mapping[str, int]) -> str:
    entries = [f"{name!r} {count:,}" for name, count in counts.items()]
    omitted_count = len(entries) - _PRINTED_CLASSES
    return ", ".join(entries[:_PRINTED_CLASSES] + [f"and {omitted_count:,} more"] * (omitted_count > 0))


def format_row(row: Mapping[str, Any]) -> str:
    """Returns a result of `Task.describe_example` as one indented line."""
    return "".join(f"  {field}: {_format_value(value)}" for field, value in row.items())


def format_summary(summary: Mapping[str, Any]) -> list[str]:
    """Returns the result of `summarize_data` as lines of text."""
    splits, train = summary["splits"], summary["splits"]["train"]
    lines = [", ".join(f"{name}: {split['row_count']:,} examples" for name, split in splits.items())]
    for name, split in splits.items():
        if count := split["unlabeled_count"]:
            lines.append(f"{name}: {count} have no label, so they are neither trained on nor scored")
        if unseen := split["unseen_labels"]:
            lines.append(f"{name}: scored as errors, because the train set lacks them: {', '.join(unseen)}")
    if class_counts := summary["class_counts"]:
        lines.append(f"{len(class_counts):,} classes in the train set: {_format_counts(class_counts)}")
    if train["label_counts"].keys() - class_counts.keys():  # in NER, the classes are tags
        lines.append(f"Entities in the train set: {_format_counts(train['label_counts'])}")
    lines += ["First rows of the train set:", *map(format_row, train["rows"][:_PRINTED_ROWS])]
    if graph := summary.get("graph"):
        lines.append("Graph: {entity_count:,} entities and {triple_count:,} triples, such as:".format(**graph))
        lines += [f"  {triple}" for triple in graph["triples"]]
        lines.append("Mentions linked: " + ", ".join(f"{name} {splits[name]['mention_count']:,}" for name in splits))
        lines += describe_coverage(train["coverage"] / 100, "the train set")
    return lines
