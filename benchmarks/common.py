"""Shared code of the training benchmarks: options, training with `kehrl pretrain`, probing, and table output."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from controls import filter_by_answer_length

from modeling_kehrl import KehrlForMaskedLM, KehrlProcessor, KnowledgeGraph, probe
from modeling_kehrl.data.lama import Probes
from modeling_kehrl.evaluation.probing import ProbeResult
from modeling_kehrl.inference.loading import load_model, load_processor
from modeling_kehrl.utils.devices import autocast_context, get_default_device, has_native_bf16
from modeling_kehrl.utils.run_layout import SETTINGS_FILE

DISTILROBERTA = "distilbert/distilroberta-base"
# Each open-book column's probes and graph, under en/facts/open_book. Only "Cued" tests disambiguation: the
# distractor entities of "Distractors" lack the probed relation, so they only add irrelevant triples.
OPEN_BOOK = {"Cued": ("cued", "cued/graph"), "Graph": (".", "graph"), "Distractors": (".", "graph_namesakes")}


class Benchmark:
    """A benchmark's data and runs. A finished run in `--work` is reused, so delete it after changing the code."""

    def __init__(self, description: str | None, minutes: float, parts: Iterable[str] = ()) -> None:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
        parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("KEHRL_DATA"), metavar="DATA")
        parser.add_argument(
            "--minutes", type=float, default=minutes, help="training time per run (default: %(default)s)"
        )
        parser.add_argument(
            "--work", type=Path, default=Path("runs/benchmarks"), help="the directory that stores the runs"
        )
        if parts := list(parts):
            parser.add_argument("--only", nargs="+", choices=parts, default=parts, dest="parts")
        self.options = parser.parse_args()
        if self.options.data is None:
            parser.error("name the data directory, or set KEHRL_DATA")
        self.data: Path = self.options.data / "en"
        self.open_book = self.data / "facts/open_book"

    def train(self, name: str, **flags: Any) -> str:
        """Runs `kehrl pretrain`, for `--minutes` unless `max_steps` is set, and returns the output directory."""
        if "max_steps" not in flags:
            name, flags["max_minutes"] = f"{name}-{self.options.minutes:g}min", self.options.minutes
        directory = self.options.work / name
        if not (directory / "_run/run.json").exists():
            flags |= {"output_dir": directory, "save_strategy": "no"}
            command = [sys.executable, "-m", "modeling_kehrl.cli", "pretrain"]
            subprocess.run([*command, *(f"--{k}={v}" for k, v in flags.items())], check=True, stdout=sys.stderr)
        return str(directory)

    def train_on_wiki(self, name: str, **flags: Any) -> str:
        files = {"corpus": self.data / "wiki/corpus.jsonl", "graph": self.data / "wiki/graph"}
        return self.train(f"wiki-{name}", **files, hold_out=self.open_book, **flags)

    def train_on_taught(self, name: str, **flags: Any) -> str:
        files = {"corpus": self.data / "facts/taught/corpus.txt", "graph": self.data / "facts/taught/graph.tsv"}
        return self.train(f"taught-{name}", **files, **flags)

    def score(
        self, directory: str, facts: Path | Probes, graph: KnowledgeGraph | None = None, **rules: Any
    ) -> ProbeResult:
        """Probes open-book if `graph` is set. `rules` override the run's policy settings."""
        model, processor = load_for_probing(directory, graph, **rules)
        with get_autocast_context():
            return probe(model, processor, facts, graph is not None, self.data / "lama/common_vocab_cased.txt")

    def score_open_book(self, directory: str, column: str, **rules: Any) -> ProbeResult:
        facts, graph = OPEN_BOOK[column]
        return self.score(directory, self.open_book / facts, KnowledgeGraph.load(self.open_book / graph), **rules)


def load_checkpoint(
    directory: str, graph: KnowledgeGraph | None = None, **rules: Any
) -> tuple[KehrlForMaskedLM, KehrlProcessor]:
    return load_model(directory, **rules).to(get_default_device()), load_processor(directory, graph)


def load_for_probing(
    checkpoint: str, graph: KnowledgeGraph | None = None, **rules: Any
) -> tuple[KehrlForMaskedLM, KehrlProcessor]:
    """A model without a trained triple policy gets the answer's length as a filter on its candidates."""
    model, processor = load_checkpoint(checkpoint, graph, **rules)
    if model.config.triple_policy != "learned" or not Path(checkpoint, SETTINGS_FILE).exists():
        model.register_forward_pre_hook(filter_by_answer_length, with_kwargs=True)
    return model, processor


def get_autocast_context() -> Any:
    """Returns the autocast context that `kehrl pretrain` would use."""
    return autocast_context(get_default_device(), has_native_bf16())


def read_record(directory: str) -> dict[str, Any]:
    return json.loads(Path(directory, "_run/run.json").read_text(encoding="utf-8"))


def print_row(*cells: Any) -> None:
    """Prints a row of a Markdown table."""
    print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
