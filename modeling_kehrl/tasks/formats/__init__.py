"""The layouts of NER and relation data. A task lists its formats in a table, in order of precedence."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...utils.errors import InputError


class Format(NamedTuple):
    description: str  # completes "expected ..." in an error message
    recognize: Callable[[Any], object]  # takes a path or a `Record`, and returns a true value if it has this format
    read: Callable[[Any], Any]


def read_format(formats: Sequence[Format], source: Any, location: object) -> Any:
    """Reads `source` with the first of `formats` that recognizes it."""
    for _, recognize, read in formats:
        if recognize(source):
            return read(source)
    raise InputError(f"{location}: expected {'; or '.join(entry.description for entry in formats)}")
