"""Small model-written graphs and corpora in English and Chinese, and English probes, for the demo and for tests."""

import json
from pathlib import Path
from typing import NamedTuple

_DIRECTORY = Path(__file__).parent
_ZH = _DIRECTORY / "zh"
GRAPH, CORPUS, HELD_OUT = _DIRECTORY / "graph", _DIRECTORY / "corpus.txt", _DIRECTORY / "held_out.txt"
_QUESTIONS = (
    "Who founded Apple?",
    "Where is the headquarters of the employer of Tim Cook?",
    "Who is the father of Tim Cook?",
)
_ZH_QUESTIONS = ("大熊猫的食物是什么？", "鲁迅的故乡是哪里？", "大熊猫的作者是谁？")


class Sample(NamedTuple):
    graph: Path
    corpus: Path
    held_out: Path
    example: str
    questions: tuple[str, ...]


SAMPLES = {
    "en": Sample(GRAPH, CORPUS, HELD_OUT, "Tim Cook was born in [MASK].", _QUESTIONS),
    "zh": Sample(
        _ZH / "graph.tsv", _ZH / "corpus.txt", _ZH / "held_out.txt", "鲁迅的故乡是[MASK][MASK]。", _ZH_QUESTIONS
    ),
}


def load_probes(taught: bool) -> list[tuple[str, str]]:
    """Returns `(text with [MASK], answer)` pairs: facts of the graph if `taught`, or else control facts."""
    rows = map(json.loads, (_DIRECTORY / "probes.jsonl").read_text(encoding="utf-8").splitlines())
    return [(row["text"], row["answer"]) for row in rows if row["taught"] == taught]
