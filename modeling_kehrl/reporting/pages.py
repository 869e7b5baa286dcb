"""Self-contained HTML pages, without scripts or external resources. Every value is escaped."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..utils.errors import InputError
from .answers import TRUNCATION_MESSAGE, describe_abstention
from .summary import NO_HELD_OUT_MESSAGE, SCORE_COLUMNS, build_score_rows, describe_data

if TYPE_CHECKING:
    from ..inference.answering import AnswerSet
    from ..inference.explain import Explanation

_TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
_CURVE_TITLES = {
    "mlm_loss": "Masked-LM training loss",
    "next_sentence_loss": "Next-sentence training loss",
    "question_loss": "Question-answering training loss",
    "eval_loss": "Evaluation loss",
    "triple_gain": "Reward gain from injected triples",
    "entity_keep_rate": "Mention keep rate",
    "triple_keep_rate": "Triple keep rate",
    "entity_entropy": "Entropy of the entity policy",
    "triple_entropy": "Entropy of the triple policy",
}
_MAX_POINTS = 200


def _build_curves(log: Sequence[Mapping[str, float]]) -> Iterator[dict[str, Any]]:
    """Yields a curve for each logged metric, averaging consecutive entries down to `_MAX_POINTS`.

    `points` are normalized: (0, 0) is step 0 and `y_min`, and (1, 1) is `last_step` and `y_max`.
    """
    for name, title in _CURVE_TITLES.items():
        if entries := [entry for entry in log if math.isfinite(entry.get(name, math.nan))]:
            bin_size = math.ceil(len(entries) / _MAX_POINTS)
            bins = [entries[start : start + bin_size] for start in range(0, len(entries), bin_size)]
            steps, values = ([fmean(entry[key] for entry in group) for group in bins] for key in ("step", name))
            y_min, y_max, last_step = min(0.0, *values), max(values), max(1, int(entries[-1]["step"]))
            points = [(x / last_step, (y - y_min) / (y_max - y_min or 1)) for x, y in zip(steps, values, strict=True)]
            yield {"title": title, "points": points, "y_min": y_min, "y_max": y_max, "last_step": last_step}


def check_page_path(path: Path | None) -> None:
    if path and path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html would replace {path}, which is not an .html file")


def write_page(path: Path, page: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")


def _build_chains(subject: str | None, triples: Sequence[Sequence[str]]) -> list[list[tuple[str, str, str]]]:
    """Joins consecutive triples into chains of a direction, a relation and an entity, starting at `subject`.

    >>> _build_chains("Ann", [["Up", "writer", "Ann"], ["Up", "director", "Bo"]])
    [[('', '', 'Ann'), ('backward', 'writer', 'Up'), ('forward', 'director', 'Bo')]]
    """
    chains = [[("", "", subject)]] if subject else []
    for head, relation, tail in triples:
        if chains[-1][-1][2] not in (head, tail):
            chains.append([("", "", head)])
        chains[-1].append(("forward", relation, tail) if chains[-1][-1][2] == head else ("backward", relation, head))
    return chains


def render_answers(result: "AnswerSet") -> str:
    messages = {"abstention_message": describe_abstention(result), "truncation_message": TRUNCATION_MESSAGE}
    return _TEMPLATES.get_template("answers.html").render(messages, result=result, build_chains=_build_chains)


def render_explanation(explanation: "Explanation") -> str:
    return _TEMPLATES.get_template("explanation.html").render(explanation=explanation)


def render_report(record: Mapping[str, Any]) -> str:
    return _TEMPLATES.get_template("report.html").render(
        record=record,
        data_lines=describe_data(record),
        no_held_out_message=NO_HELD_OUT_MESSAGE,
        columns=SCORE_COLUMNS,
        score_rows=build_score_rows(record),
        curves=_build_curves(record["log"]),
    )
