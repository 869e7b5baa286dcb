"""The linking task: its options, and the reader of its labeled corpus."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from ..data.corpus import read_corpus_file
from ..data.link_records import read_link_records
from ..graph import KnowledgeGraph
from ..training.options import declare_option
from ..utils.errors import InputError
from ..utils.files import Records
from . import TaskEntry
from .example import Example, Reader
from .options import DataOptions

ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass
class LinkingOptions(DataOptions):
    graph: str | None = declare_option(None, "the graph to link to; without --data, the linker learns from its aliases")
    model: str | None = declare_option(None, f"an encoder (default: {ENGLISH_ENCODER}, or a multilingual one)")
    text_column: str = declare_option("text", "the field or column that contains the text")
    max_train_examples: int | None = declare_option(
        None, "train on a fixed random sample of this many texts or aliases"
    )
    max_eval_examples: int | None = declare_option(None, "score a fixed random sample of this many texts")
    max_minutes: float | None = declare_option(None, "time limit of the training steps, which excludes the index")
    overwrite_output_dir: bool = declare_option(False, "replace an earlier run in the output directory")

    def __post_init__(self) -> None:
        if not self.graph:
            raise InputError("--task linking needs a --graph")
        if (self.dev_file or self.test_file) and not (self.data or self.train_file):
            raise InputError("--dev_file and --test_file need a train set; to score a linker, use `kehrl link --input`")
        for name in ("max_train_examples", "max_eval_examples", "max_minutes"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"--{name} must be above 0, not {value}")


class LinkReader(Reader):
    """Reads the corpus formats. An example's label is its `LinkRecord`, or None if it has no `entities`."""

    def __init__(self, graph: KnowledgeGraph, column: str) -> None:
        self._graph, self._column = graph, column

    def read_file(self, path: Path) -> Records:
        return read_corpus_file(path, self._column)

    def parse_record(self, location: str, fields: Any) -> Iterator[Example]:
        (record,) = read_link_records(self._graph, iter([(location, fields)]), self._column)
        if record.text.strip():
            yield Example(location, record.text, None if record.spans is None else record)


def _run_task(options: LinkingOptions, args: Any) -> None:
    import_module(".linking_run", __package__).train_linker(options, args)  # imports torch


_DEFAULTS = {"learning_rate": 2e-3, "weight_decay": 0.05, "per_device_train_batch_size": 2, "num_train_epochs": 8}
ENTRY = TaskEntry(LinkingOptions, lambda _: {}, _run_task, defaults=_DEFAULTS | {"logging_steps": 200})
