"""The compiled store: one file with a JSON header and flat arrays, read through a shared memory map.

Ragged lists are stored as offsets into a flat array, and strings as keys of a trie.
"""

import json
import mmap
import os
import struct
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import marisa_trie
import numpy as np

from ..utils.errors import InputError

STORE_NAME = "graph.kehrl"
VERSION = 1  # of the file layout; raising it requires a migration

Arrays = dict[str, np.ndarray]

_MAGIC = b"KEHRLKG\n"
_PREAMBLE = struct.Struct("<8sII")  # magic, version, header size in bytes
_ALIGNMENT = 64


def write_store(path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
    """Writes `header` and the one-dimensional `arrays` atomically."""
    layout, size = {}, 0
    for name, array in arrays.items():
        layout[name] = [array.dtype.str, size, len(array)]
        size += _align_size(array.nbytes)
    encoded = json.dumps({**header, "arrays": layout, "bytes": size}).encode()
    preamble = _PREAMBLE.pack(_MAGIC, VERSION, len(encoded))
    _write_blocks(path, [preamble + encoded, *(array.data for array in arrays.values())])


def _write_blocks(path: Path, blocks: Iterable[Any]) -> None:
    """Writes aligned `blocks` to a temporary file, and then renames it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("wb") as file:
            for block in blocks:
                file.write(bytes(-file.write(block) % _ALIGNMENT))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _align_size(size: int) -> int:
    return size + -size % _ALIGNMENT


class Store:
    """An open store. It remains valid when its file is replaced or deleted."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with path.open("rb") as file:
            preamble = file.read(_PREAMBLE.size)
            if len(preamble) < _PREAMBLE.size or not preamble.startswith(_MAGIC):
                raise InputError(f"{path} is truncated or is not a compiled graph; build it again")
            _, version, header_size = _PREAMBLE.unpack(preamble)
            if version > VERSION:
                raise InputError(f"{path} is in a newer store format ({version}, not {VERSION}); upgrade the package")
            try:
                self.header: dict[str, Any] = json.loads(file.read(header_size))
            except (ValueError, RecursionError):
                raise InputError(f"{path} is truncated or damaged; build it again") from None
            self._data_offset = _align_size(_PREAMBLE.size + header_size)
            if os.fstat(file.fileno()).st_size != self._data_offset + self.header["bytes"]:
                raise InputError(f"{path} is truncated or damaged; build it again")
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def get_array(self, name: str) -> np.ndarray:
        """Returns a read-only view of the memory map. Its `.data` is the fastest way to read single items."""
        dtype, offset, count = self.header["arrays"][name]
        return np.frombuffer(self._map, dtype, count, self._data_offset + offset)

    def get_trie(self, name: str) -> marisa_trie.Trie:
        """Returns a view that holds no reference to the memory map, so the store must outlive it."""
        return marisa_trie.Trie().map(self.get_array(name).data)

    def write_modified_copy(self, path: Path, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Writes this store to `path`, with the entries of `header` and `arrays` replaced."""
        stored_arrays = {name: self.get_array(name) for name in self.header["arrays"]}
        write_store(path, {**self.header, **header}, stored_arrays | arrays)

    def write_copy(self, path: Path) -> None:
        """Copies the bytes. With a hard link, a write to `path` would also change the cache and other copies."""
        _write_blocks(path, [self._map])


def compute_offsets(groups: np.ndarray, group_count: int) -> np.ndarray:
    """Returns the start of each group, and the end of the last, in the items sorted by group.

    >>> compute_offsets(np.array([2, 0, 0]), 3).tolist()
    [0, 2, 2, 3]
    """
    return np.concatenate(([0], np.cumsum(np.bincount(groups, minlength=group_count))))


def argsort_rows(*columns: np.ndarray) -> np.ndarray:
    """Returns the stable lexicographic order of rows of non-negative 32-bit `columns`.

    Each pass sorts a value and its index as one 64-bit key, which is faster than `np.lexsort`.

    >>> argsort_rows(np.array([1, 0, 1, 1]), np.array([5, 9, 2, 5])).tolist()
    [1, 2, 0, 3]
    """
    order = indices = np.arange(len(columns[0]), dtype=np.int32)
    for column in reversed(columns):
        keys = column[order].astype(np.int64)
        keys <<= 32
        keys |= indices
        keys.sort()
        order = order[keys.astype(np.int32)]
    return order


def build_trie(strings: Sequence[str]) -> tuple[marisa_trie.Trie, np.ndarray]:
    """Returns a trie of `strings`, and the key of each."""
    trie = marisa_trie.Trie(strings, num_tries=1)  # one level: larger, but twice as fast to search
    return trie, np.fromiter(map(trie.key_id, strings), np.int32, len(strings))


def build_id_arrays(ids: Sequence[str]) -> Arrays:
    """Returns the arrays that map entity indices to `ids` and back."""
    trie, keys = build_trie(ids)
    entities = keys.argsort().astype(np.int32)
    return {"ids": np.frombuffer(trie.tobytes(), np.uint8), "id_keys": keys, "id_entities": entities}
