"""Reads corpora, including WikiExtractor and PubTator files, into a dataset of `text` and `entities`."""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from datasets import Dataset, Features, List, Value, concatenate_datasets, load_dataset
from datasets.exceptions import DatasetGenerationError

from ..utils.errors import InputError
from ..utils.files import (
    RECORD_TYPES,
    Records,
    enumerate_records,
    get_file_type,
    normalize_header,
    read_lines,
    read_records,
)
from ..utils.hub_client import HUB_ID
from .chunks import check_text_length
from .links import check_links

READER_REVISION = 1  # part of the cache key: increment it when the readers' output changes
_WRITE_BATCH = 32
FEATURES = Features(
    text=Value("string"), entities=List({"id": Value("string"), "start": Value("int64"), "end": Value("int64")})
)
_WIKI = re.compile(r"wiki_\d+")
_ANCHOR = re.compile(r'(?:<|&lt;)a href="([^"]*)"(?:>|&gt;)(.*?)(?:<|&lt;)/a(?:>|&gt;)')
_PUBTATOR_TEXT = re.compile(r"([^|\t]+)\|([ta])\|(.*)")


def parse_wiki_links(markup: str) -> dict[str, Any]:
    """Returns an article's `text` and `entities`: one link per anchor, whose ID is the target page's title.

    >>> parse_wiki_links('In <a href="New%20York">NY</a> &amp; more')
    {'text': 'In NY & more', 'entities': [{'id': 'New York', 'start': 3, 'end': 5}]}
    """
    parts, links, offset = _ANCHOR.split(markup), [], 0
    pieces = [html.unescape(part) for index, part in enumerate(parts) if index % 3 != 1]
    for index, piece in enumerate(pieces):
        if index % 2 and piece.strip():
            page = unquote(html.unescape(parts[index // 2 * 3 + 1])).partition("#")[0].replace("_", " ").strip()
            start, end = offset + len(piece) - len(piece.lstrip()), offset + len(piece.rstrip())
            links += [{"id": page, "start": start, "end": end}] if page and "//" not in page else []
        offset += len(piece)
    return {"text": "".join(pieces), "entities": links or None}


def is_article(record: Any) -> bool:
    return isinstance(record, dict) and "curid=" in str(record.get("url")) and isinstance(record.get("text"), str)


def _read_articles(path: Path) -> Records:
    start, lines = 0, list[str]()
    for line_number, line in enumerate(read_lines(path), 1):
        if line.startswith("<doc "):
            start, lines = line_number, []
        elif line.strip() == "</doc>":
            yield f"{path}, line {start}", parse_wiki_links("\n".join(lines))
            lines = []
        elif lines or line.strip():
            lines.append(line.rstrip("\r\n"))
    if lines:
        raise InputError(f"{path}, line {start}: this article has no </doc>")


def _read_abstracts(path: Path) -> Records:
    lines = ((line_number, line.rstrip("\r\n")) for line_number, line in enumerate(read_lines(path), 1) if line.strip())
    for _, group in groupby(lines, lambda line: re.split(r"[|\t]", line[1], maxsplit=1)[0]):
        record_lines, texts, links = list(group), [], []
        for line_number, line in record_lines:
            fields = line.split("\t")
            if match := _PUBTATOR_TEXT.fullmatch(line):
                texts.append(match[3])
            elif len(fields) >= 5 and fields[1].isdecimal() and fields[2].isdecimal():
                ids = re.split("[|;]", fields[5]) if len(fields) > 5 else []
                links += [
                    {"id": entity_id, "start": int(fields[1]), "end": int(fields[2]), "text": fields[3]}
                    for entity_id in ids
                    if entity_id.strip("-1 ") or entity_id.isdecimal()
                ]
            elif len(fields) < 4:  # lines with four or more fields are relations
                raise InputError(
                    f"{path}, line {line_number}: expected a title, an abstract or an annotation, as in PubTator"
                )
        yield f"{path}, line {record_lines[0][0]}", {"text": " ".join(texts), "entities": links}


def read_annotated_records(path: Path) -> Records | None:
    """Reads a WikiExtractor or PubTator file, detected from its first line. Returns None for other formats."""
    first_line = next((line.strip() for line in read_lines(path) if line.strip()), "")
    if first_line.startswith("<doc id="):
        return _read_articles(path)
    return _read_abstracts(path) if re.match(r"\w+\|t\|", first_line) else None


def extract_fields(record: Any, column: str, location: str) -> tuple[str | None, Any]:
    """Returns a record's text, and its unchecked `entities`."""
    if is_article(record) and "entities" not in record:
        record = record | parse_wiki_links(record["text"])
    fields = {normalize_header(key): value for key, value in record.items()} if isinstance(record, Mapping) else {}
    text = fields.get(normalize_header(column), False)
    if not isinstance(text, str | None):
        raise InputError(f"{location}: no string named `{column}` among its fields ({', '.join(fields)})")
    return text, fields.get("entities")


def _validate_documents(source: str, column: str, records: Iterable[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
    is_empty = True
    for location, record in records:
        text, entities = extract_fields(record, column, location)
        if text and text.strip():
            is_empty = False
            check_text_length(text, location)
            yield {"text": text, "entities": check_links(text, entities, location)}
    if is_empty:
        raise InputError(f"{source}: the corpus is empty")


def _read_paragraphs(path: Path, column: str) -> Records:
    """Yields one record per paragraph if blank lines separate paragraphs, and otherwise one per line."""

    def group_lines() -> Iterator[Records]:
        lines = read_records(path, column)
        return (group for has_text, group in groupby(lines, lambda line: bool(line[1][column].strip())) if has_text)

    if len(list(islice(group_lines(), 2))) < 2:
        yield from read_records(path, column)
        return
    for group in group_lines():
        locations, records = zip(*group, strict=True)
        yield locations[0], {column: "\n".join(record[column].strip() for record in records)}


def read_corpus_file(path: Path, column: str, documents: bool = False) -> Records:
    if get_file_type(path) in RECORD_TYPES:
        return read_records(path, column)
    return read_annotated_records(path) or (_read_paragraphs if documents else read_records)(path, column)


def _find_origin(source: str) -> tuple[Any, Any]:
    """Returns the files or the Hub dataset of `source`, and a value that changes when they do."""
    path = Path(source)
    if path.exists():
        origin: Any = (path,) if path.is_file() else tuple(sorted(p for p in path.rglob("*") if _WIKI.match(p.name)))
        if not origin:
            raise InputError(f"{source}: this directory has no WikiExtractor files; pass the corpus files in it")
        version: Any = str([(p.resolve(), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p in origin for s in [p.stat()]])
    elif HUB_ID.fullmatch(source) and get_file_type(path) not in (".txt", *RECORD_TYPES):
        try:
            origin = load_dataset(source, split="train")
        except (OSError, ValueError) as error:
            raise InputError(f"{source}: no such file, and no such data set on the Hub ({error})") from None
        version = origin._fingerprint
    else:
        raise InputError(f"{source}: no such corpus file")
    return origin, version


def read_corpus_records(source: str, column: str, documents: bool = False, origin: Any = None) -> Records:
    """Streams the unchecked records of `source`, a path or a Hub ID. `origin` is its files or dataset, if known."""
    origin = _find_origin(source)[0] if origin is None else origin
    if isinstance(origin, Dataset):
        return enumerate_records(source, origin)
    return chain.from_iterable(read_corpus_file(path, column, documents) for path in origin)


def _read_source(source: str, column: str, documents: bool, origin: Any, version: Any) -> Iterator[dict[str, Any]]:
    """Yields the documents of `origin`. `version` only enters the cache key, so that a changed source is reread."""
    yield from _validate_documents(source, column, read_corpus_records(source, column, documents, origin))


def _load_source(source: str, column: str, documents: bool) -> Dataset:
    origin, version = _find_origin(source)
    version = f"{READER_REVISION} {version}"
    kwargs = {"source": source, "column": column, "documents": documents, "origin": origin, "version": version}
    try:
        # The writer buffers complete texts, so its batch size is small.
        return Dataset.from_generator(_read_source, FEATURES, gen_kwargs=kwargs, writer_batch_size=_WRITE_BATCH)
    except DatasetGenerationError as error:
        raise error.__cause__ or error from None


def load_corpus(
    sources: str | PathLike[str] | Sequence[str | PathLike[str]], text_column: str = "text", documents: bool = False
) -> Dataset:
    """Loads one or more corpora as a single dataset.

    Args:
        sources: Text, JSON Lines, CSV, TSV or Parquet files, optionally compressed, or IDs of Hub datasets, whose
            train split is read.
        text_column: The column or field that contains the text.
        documents: Whether a text file with blank lines has one sentence per line and blank lines between documents.

    Returns:
        A dataset with the columns `text` and `entities` (a list of `id`, `start` and `end`, or None).
    """
    sources = [sources] if isinstance(sources, str | PathLike) else sources
    return concatenate_datasets([_load_source(str(source), text_column, documents) for source in sources])
