"""Terminal output that never interprets users' text as markup or as escape sequences."""

import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table

console = Console(markup=False, emoji=False, highlight=False)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Replaces control characters with their backslash escapes.

    >>> print(escape_control_characters("a\x1b[2Jb"))
    a\x1b[2Jb
    """
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_lines(*lines: str) -> None:
    for line in lines:
        console.print(escape_control_characters(line), soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*columns)
    for column in table.columns:
        column.overflow = "fold"
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    console.print(table)
