"""OpenKE's `train2id.txt` and other splits, whose rows are the indices of head, tail and relation."""

from collections.abc import Iterator
from pathlib import Path

from ...utils.errors import InputError
from ...utils.files import get_uncompressed_name, read_lines
from ..text import derive_name
from .base import Catalog, Triples
from .table import GraphFile

SPLIT_STEMS = tuple(f"{split}2id" for split in ("train", "dev", "valid", "test"))
INDEX_STEMS = ("entity2id", "relation2id")


def recognize_file(file: GraphFile) -> bool:
    return get_uncompressed_name(file.path).stem in SPLIT_STEMS


def _read_rows(path: Path, field_count: int) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its line number, and checks the row count that the first line declares."""
    declared_count, row_count = None, 0
    for line, text in enumerate(read_lines(path), 1):
        row = text.strip().rsplit(None, field_count - 1)
        if len(row) == 1 and row[0].isdecimal() and declared_count is None and not row_count:
            declared_count = int(row[0])
        elif len(row) == field_count:
            row_count += 1
            yield line, row
        elif row:
            raise InputError(f"{path}, line {line}: expected {field_count} fields, found {len(row)}")
    if declared_count not in (None, row_count):
        raise InputError(f"{path}: its first line declares {declared_count:,} rows, but it has {row_count:,}")


def find_index_files(path: Path) -> list[Path]:
    siblings = {get_uncompressed_name(sibling).stem: sibling for sibling in sorted(path.parent.iterdir())}
    if not siblings.keys() >= {*INDEX_STEMS}:
        raise InputError(f"{path} requires entity2id.txt and relation2id.txt in the same directory")
    return [siblings[stem] for stem in INDEX_STEMS]


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    entities, relations = ({index: key for _, (key, index) in _read_rows(p, 2)} for p in find_index_files(file.path))
    for key in () if file.has_node_table else entities.values():
        catalog.add_entity(key, [derive_name(key)])
    for line, (head, tail, relation) in _read_rows(file.path, 3):
        try:
            yield entities[head], relations[relation], entities[tail]
        except KeyError as error:
            raise InputError(f"{file.path}, line {line}: the index {error.args[0]} is not defined") from None
