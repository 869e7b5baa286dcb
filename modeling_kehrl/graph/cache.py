"""Opens the store of a source, and compiles it into the cache on first use."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..utils.errors import InputError
from .compiler import CompiledGraph, compile_graph
from .readers import read_source
from .readers.base import Catalog, ReadOptions, Triples
from .readers.directory import Source, find_source
from .store import STORE_NAME, Store, write_store
from .text import MAX_NAME_LENGTH

logger = logging.getLogger(__name__)

COMPILER_REVISION = 8  # increment on any change to the layout, the readers or the name filter
_MAX_HASHED_BYTES = 64 << 20  # a larger file is identified by its inode, size and timestamps


def open_source(path: Path, options: ReadOptions) -> Store:
    """Opens a file of triples, a directory of graph files, or a compiled graph."""
    if not path.exists():
        raise InputError(f"no graph at {path}: no such file or directory")
    if source := find_source(path):
        key = _compute_cache_key(source, options)
        return warn_about_losses(_open_cached(key, lambda: _compile_source(source, options, key)), source.triples[0])
    if path.is_dir() and not (path / STORE_NAME).is_file():
        expected = f"triples.tsv, graph.tsv, train.tsv, node and edge files, Wikidata5M triples or {STORE_NAME}"
        raise InputError(f"no graph in {path}: it contains no {expected}")
    if options != ReadOptions():
        raise InputError(f"{path} is already compiled: reading options apply only to its source")
    return Store(path / STORE_NAME if path.is_dir() else path)


def open_rows(triples: Triples, catalog: Catalog, options: ReadOptions) -> Store:
    """Compiles in-memory rows. The store is written to the cache, so that worker processes can map it."""
    header, arrays = compile_graph(triples, catalog, options)
    write_store(path := _get_cache_path(header["fingerprint"] + header["attribute_fingerprint"][:8]), header, arrays)
    return Store(path)


def open_derived(parameters: Any, build_rows: Callable[[], tuple[Triples, Catalog]]) -> Store:
    """Opens a graph that `parameters` determine. Only the first process to request it calls `build_rows`."""
    return _open_cached(_hash_value(parameters), lambda: compile_graph(*build_rows(), ReadOptions()))


def open_derived_store(parameters: Any, build_store: Callable[[], CompiledGraph]) -> Store:
    """Opens a header and arrays that `parameters` determine, such as an index of a graph."""
    build_store = cache(build_store)
    try:
        return _open_cached(_hash_value(parameters), build_store)
    except OSError:  # a compiled graph must link on a machine whose cache is read-only
        with TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            write_store(path := Path(directory, STORE_NAME), *build_store())
            return Store(path)


def _open_cached(key: str, build_graph: Callable[[], CompiledGraph]) -> Store:
    path = _get_cache_path(key)
    with suppress(FileNotFoundError, InputError):  # a damaged entry is rebuilt
        return Store(path)
    write_store(path, *build_graph())
    return Store(path)


def _compile_source(source: Source, options: ReadOptions, key: str) -> CompiledGraph:
    header, arrays = compile_graph(read_source(source, options, catalog := Catalog()), catalog, options)
    if not len(arrays["triples"]):
        cause = ": every row has an empty field" * bool(header["incomplete_rows"])
        raise InputError(f"{source.triples[0]} contains no triples{cause}")
    if _compute_cache_key(source, options) != key:
        raise InputError(f"{source.triples[0]} changed while it was being read; try again")
    return header, arrays


def warn_about_losses(store: Store, source: object) -> Store:
    """Logs the numbers of skipped rows and truncated values, and returns `store`."""
    if count := store.header["incomplete_rows"]:
        logger.warning("%s: skipped %d row%s with an empty field", source, count, "s" * (count > 1))
    if count := store.header["false_rows"]:
        logger.warning("%s: skipped %d row%s labeled as false", source, count, "s" * (count > 1))
    if count := store.header["shortened_values"]:
        logger.warning("%s: truncated %d value%s to %d characters", source, count, "s" * (count > 1), MAX_NAME_LENGTH)
    return store


def _get_cache_path(key: str) -> Path:
    root = Path(os.environ.get("KEHRL_CACHE") or "~/.cache/kehrl").expanduser()
    return root / "graphs" / f"{key}-{COMPILER_REVISION}.kehrl"


def _compute_cache_key(source: Source, options: ReadOptions) -> str:
    return _hash_value(([path and (path.name, _identify_file(path)) for path in source.files], options))


def _hash_value(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _identify_file(path: Path) -> str:
    if (stat := path.stat()).st_size > _MAX_HASHED_BYTES:
        return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
