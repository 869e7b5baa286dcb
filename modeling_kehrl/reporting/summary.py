"""Formats a run record as text lines and table rows, for the terminal, the HTML report and the model card."""

from collections.abc import Mapping
from typing import Any

SCORE_COLUMNS = ("Metric", "Before", "After", "Notes")
NO_HELD_OUT_MESSAGE = "The corpus is too small to hold any text out: pass --eval_corpus to measure forgetting."
_PROBE_TITLES = {
    "facts": {"taught": "Triples with fact rows, % recalled", "untaught": "Triples without fact rows, % recalled"},
    "sample": {"taught": "Sample probes, P@1", "control": "Control probes, not in the graph, P@1"},
}
# Each metric's title, decimal digits, and note template.
_KEYWORD_METRICS = {
    "own_triples": ("Held-out keywords, % correct, open-book", 1, "{keywords} keywords"),
    "other_triples": ("Held-out keywords, % correct, with another word's triples", 1, ""),
    "next_sentence": ("Held-out pairs, next-sentence accuracy, %", 1, "chance 50; {pairs} pairs"),
    "loss": ("Held-out text, K-MLM loss, open-book", 3, ""),
}
_FACT_PROBE_METHOD = "in nearly the training frame, with one mask per token of the answer"
_LOW_COVERAGE_THRESHOLD = 0.1
_SKIPPED_ITEMS = {
    "unknown_mentions": "links to ids that are not in the graph",
    "dropped_mentions": "mentions that fit no row",
    "dropped_facts": "facts that fit no row",
}


def describe_coverage(fraction: float, total_description: str) -> list[str]:
    """Returns the link coverage line, followed by a warning if `fraction` is low."""
    lines = [f"Link coverage: {fraction:.1%} of {total_description}"]
    warning = "Warning: link coverage is very low. `kehrl graph info GRAPH --corpus FILE` lists the linked names."
    return [*lines, warning] if fraction < _LOW_COVERAGE_THRESHOLD else lines


def describe_data(record: Mapping[str, Any]) -> list[str]:
    """Returns lines that state the sizes of a run's corpus, graph and training rows."""
    counts, graph = record["coverage"], record["graph"]
    lines = [f"Corpus: {counts['text_rows']:,} rows" if counts["text_rows"] else "Corpus: none"]
    if record["texts_kept_back"]:
        lines[0] += f"; {record['texts_kept_back']:,} more texts are kept back for evaluation"
    if removed := record["held_out"]:
        template = "{subjects:,} subjects, which removed {entities:,} entities, {triples:,} triples and {texts:,} texts"
        lines.append(f"Held out: {template.format(**removed)}")
        if removed["not_in_graph"]:
            lines[-1] += f"; {removed['not_in_graph']:,} of the subjects match no id or name in the graph"
    if counts["pairs"]:
        lines.append(f"Sentence pairs: {counts['pairs']:,}, of which {counts['random_pairs']:,} span two documents")
    if counts.get("keyword_rows"):
        lines.append(f"Keyword rows: {counts['keyword_rows']:,} per epoch")
    if counts["mentions"] or counts["fact_rows"] or counts["practice_rows"]:
        lines += [
            f"Graph: {graph['entities']:,} entities, {graph['triples']:,} triples",
            f"Per epoch: {counts['fact_rows']:,} fact rows for {counts['taught_triples']:,} triples, "
            f"and {counts['practice_rows']:,} practice rows",
        ]
    if counts["mentions"]:
        lines += describe_coverage(
            counts["linked_rows"] / counts["text_rows"], f"rows, {counts['mentions']:,} mentions"
        )
    return lines + [f"Skipped: {counts[key]:,} {items}" for key, items in _SKIPPED_ITEMS.items() if counts[key]]


def build_score_rows(record: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Returns a row of `SCORE_COLUMNS` for each metric that was evaluated before and after training."""
    before, after, rows = record["before"], record["after"], list[tuple[str, str, str, str]]()
    for probe_type, titles in _PROBE_TITLES.items():
        for name, initial in before.get(probe_type, {}).items():
            group, mode, _ = name.split("_")
            final, note = after[probe_type][name], ""
            if probe_type == "facts":
                method = "as above" if rows else _FACT_PROBE_METHOD
                note = f"majority baseline {initial['majority']:.1f}; {initial['facts']} probed {method}"
                initial, final = initial["known"], final["known"]
            rows.append((f"{titles[group]}, {mode}-book", f"{initial:.1f}", f"{final:.1f}", note))
    if (initial := before.get("answers")) and "answers" in after:
        note = f"{initial['facts']} questions that name the relation; the report lists the misses"
        rows.append(
            (
                "Whole-entity answers, Hits@1",
                f"{initial['hits_at_1']:.1f}",
                f"{after['answers']['hits_at_1']:.1f}",
                note,
            )
        )
    for name, (title, digits, note) in _KEYWORD_METRICS.items():
        if (initial := before.get("keywords", {}).get(name)) is not None:
            scores = after["keywords"]
            rows.append((title, f"{initial:.{digits}f}", f"{scores[name]:.{digits}f}", note.format(**scores)))
    if "held_out_loss" in before:
        initial, final = before["held_out_loss"], after["held_out_loss"]
        note = f"relative change {final / initial - 1:+.1%}" if initial else ""
        if (weight := record["share_kept"]) < 1:
            note += "; the loss rose by more than max_forgetting, so the saved weights are "
            note += f"{weight:.2f} x trained + {1 - weight:.2f} x initial, undoing {1 - weight:.0%} of the update"
        rows.append(("Held-out text, MLM loss, closed-book", f"{initial:.3f}", f"{final:.3f}", note))
    return rows
