"""The command-line flags that say how to read `--graph`, for both `argparse` and `HfArgumentParser`."""

from argparse import ArgumentParser
from dataclasses import dataclass, field, fields
from typing import Any

from ..utils.errors import InputError
from .knowledge_graph import KnowledgeGraph

_COLUMNS_HELP = "the graph's head, relation and tail columns, by name or 1-based number; - for no relation"


@dataclass(kw_only=True)
class GraphFlags:
    """A base class for a command's options. Each field is an option of `KnowledgeGraph.load`."""

    columns: list[str] | None = field(default=None, metadata={"help": _COLUMNS_HELP, "nargs": 3, "metavar": "COLUMN"})
    header: str | None = field(
        default=None, metadata={"help": "whether the graph's first row is a header", "choices": ["yes", "no"]}
    )
    entity_column: str | None = field(
        default=None, metadata={"help": "the name column, if the graph has a row for each entity"}
    )
    language: str | None = field(default=None, metadata={"help": "the language of RDF or ConceptNet (default: en)"})
    keep_relations: list[str] | None = field(default=None, metadata={"help": "keep only these relations", "nargs": "+"})
    drop_relations: list[str] | None = field(default=None, metadata={"help": "remove these relations", "nargs": "+"})


def add_graph_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the graph")
    for flag in fields(GraphFlags):
        group.add_argument(f"--{flag.name}", **flag.metadata)


def load_graph(source: Any, flags: Any) -> Any:
    """Loads `source` with the `GraphFlags` attributes of `flags`. Returns a `KnowledgeGraph`, or None for no source."""
    options = {flag.name: value for flag in fields(GraphFlags) if (value := getattr(flags, flag.name)) is not None}
    if not source:
        if options:
            raise InputError(f"--{next(iter(options))} says how to read a graph, so it needs --graph")
        return None
    if "header" in options:
        options["header"] = options["header"] == "yes"
    return KnowledgeGraph.load(source, **options)
