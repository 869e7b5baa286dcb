"""NER files with one word on each row, such as CoNLL's, with optional comments, headers and sentence ids."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import regex

from ...utils.errors import InputError
from ...utils.files import (
    HEADER_SEARCH_ROWS,
    NumberedRows,
    Records,
    get_file_type,
    normalize_header,
    read_lines,
    read_rows,
)
from .tags import TAG, TAG_FIELDS, WORD_FIELDS

_WORD_TITLES = ("word", "token", "form", "char", "character", *WORD_FIELDS, "text", "text_a")
_TAG_TITLES = ("ner_tag", "ner", "ne", "tag", *TAG_FIELDS, "bio", "iob")
_SENTENCE_TITLES = ("sentence #", "sentence_id", "sentence id", "sent_id", "sentence_idx", "sentence")
_SAMPLE_ROWS = 5_000
_SINGLE_TAG = re.compile(rf"(?!.*[ \x02](?:O|[BIESLUM][-_]))(?:{TAG.pattern})")  # and not a sequence of tags
_METADATA_COMMENT = re.compile(r"# ?\w[\w.:-]*(?: \w+)? = ")
_WORD_WITH_POSITION = re.compile(r"(.+?)\d+")


class _Layout(NamedTuple):
    width: int
    word_column: int
    tag_column: int | None
    has_index: bool = False  # whether the first column numbers the words
    header: Sequence[str] = ()
    header_line: int = 0
    sentence_column: int | None = None  # without one, blank rows separate sentences
    has_positions: bool = False  # whether each word ends in its position within a longer word, as in Weibo NER


def _is_delimited(path: Path) -> bool:
    """Without tabs or a header, the commas and semicolons of a text file are words, and not delimiters."""
    if get_file_type(path) in (".csv", ".xlsx"):
        return True
    lines = list(islice(read_lines(path), _SAMPLE_ROWS))
    rows = ({*map(normalize_header, re.split("[,;|]", line))} for line in lines[:HEADER_SEARCH_ROWS])
    return any("\t" in line for line in lines) or any(row & {*_WORD_TITLES} and row & {*_TAG_TITLES} for row in rows)


def _read_cells(path: Path) -> NumberedRows:
    """A line of a text file without a delimiter is split at spaces."""
    is_text = get_file_type(path) not in (".csv", ".xlsx")
    lines = (
        (number, line.rstrip("\r\n").split("\t")) for number, line in enumerate(read_lines(path), 1) if line.strip()
    )
    for line, cells in read_rows(path, [*_WORD_TITLES, *_TAG_TITLES]) if _is_delimited(path) else lines:
        cells = [*filter(None, cells[0].split(" "))] if is_text and len(cells) == 1 else cells
        if cells[0] != "-DOCSTART-":
            yield line, [cell.strip(" ") for cell in cells]


def _find_title(header: Sequence[str], titles: Sequence[str]) -> int | None:
    return next((header.index(title) for title in titles if title in header), None)


def _find_tag_columns(rows: list[list[str]], width: int) -> list[int]:
    """Returns the columns in which most cells are tags, with the entity tags last."""
    columns = [i for i in range(width) if 2 * sum(bool(_SINGLE_TAG.fullmatch(row[i])) for row in rows) > len(rows)]
    if len(columns) > 1:  # two columns with the same types hold outer and nested entities, as in GermEval
        outer, inner = (Counter(row[i][2:] for row in rows if row[i][2:]) for i in columns[-2:])
        if outer.keys() & inner.keys() and outer.total() > inner.total():
            columns[-2:] = columns[-1], columns[-2]
    return columns


def _find_header(sample: list[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """Returns the line and the titles of a row that names a word column and precedes every tag, or `(0, [])`."""
    for line, cells in sample[:HEADER_SEARCH_ROWS]:
        titles = [*map(normalize_header, cells)]
        if any(map(TAG.fullmatch, cells[-1:])):
            break
        names_words = len(cells) > 1 and not cells[0].startswith("#") and set(titles) & set(_WORD_TITLES)
        is_first_row = line == sample[0][0] and not any(map(TAG.fullmatch, cells))
        if names_words and (set(titles) & set(_TAG_TITLES) or is_first_row):
            return line, titles
    return 0, []


def _infer_layout(path: Path) -> _Layout:
    sample = list(islice(_read_cells(path), _SAMPLE_ROWS))
    header_line, header = _find_header(sample)
    rows = [cells if header else [*filter(None, cells)] for line, cells in sample if line > header_line]
    rows = [row for row in rows if row and not row[0].startswith("#")] or rows
    width = len(header) or max(Counter(map(len, rows)).most_common(1), default=(1,))[0]
    rows = [row for row in rows if len(row) == width]
    tag_columns = _find_tag_columns(rows, width) if width > 1 else []
    tag_column = _find_title([title * (i in tag_columns) for i, title in enumerate(header)], _TAG_TITLES)
    tag_column = tag_columns[-1] if tag_column is None and tag_columns else tag_column
    has_index = width > 2 and bool(rows) and rows[0][0] in ("0", "1") and all(row[0][:1].isdecimal() for row in rows)
    word_column = _find_title(header, _WORD_TITLES) or int(not header and (has_index or tag_column == 0))
    words = [row[word_column] for row in rows]
    if tag_column is not None and not any(words):
        raise InputError(f"{path}: column {word_column + 1} should have the words, but it is empty")
    position_count = sum(bool(_WORD_WITH_POSITION.fullmatch(word)) for word in words)
    has_positions = position_count > 0.95 * len(words) and bool(regex.search(r"\p{Han}", "".join(words)))
    sentence_column = _find_title(header, _SENTENCE_TITLES)
    return _Layout(width, word_column, tag_column, has_index, header, header_line, sentence_column, has_positions)


def has_tag_column(path: Path) -> bool:
    """Plain text can have "I", "B" or "U-boat" in one column, so a tag must be "O", or typed and in the last column."""
    layout = _infer_layout(path)
    if (column := layout.tag_column) is None:
        return False
    cells = (cell for _, row in islice(_read_cells(path), _SAMPLE_ROWS) for cell in row[column : column + 1])
    return any(cell == "O" or (column == layout.width - 1 and cell[2:] and TAG.fullmatch(cell)) for cell in cells)


def _is_comment(cells: list[str], layout: _Layout) -> bool:
    """A row that starts with "#" is a word if it has the file's columns, such as `# O` or `#hashtag B-TOPIC`."""
    if not cells[0].startswith("#"):
        return False
    if len(cells) != layout.width or layout.has_index or _METADATA_COMMENT.match(" ".join(cells)):
        return True
    return layout.width > 1 and not TAG.fullmatch(cells[-1 if layout.tag_column is None else layout.tag_column])


def _group_sentences(path: Path, layout: _Layout) -> Iterator[list[tuple[int, list[str]]]]:
    sentence, previous_line, sentence_id = list[tuple[int, list[str]]](), 0, ""
    for line, cells in _read_cells(path):
        cells = cells if layout.header else [*filter(None, cells)]
        if line <= layout.header_line or not cells or [*map(normalize_header, cells)] == layout.header:
            continue
        is_boundary, previous_line = line > previous_line + 1, line
        if layout.sentence_column is not None and len(cells) == layout.width:
            row_id = cells[layout.sentence_column] or sentence_id
            is_boundary, sentence_id = row_id != sentence_id, row_id
        if is_boundary and sentence:
            yield sentence
            sentence = []
        if not _is_comment(cells, layout):
            sentence.append((line, cells))
        elif sentence and len(cells) == layout.width and not _METADATA_COMMENT.match(" ".join(cells)):
            sentence.append((line, cells))  # within a sentence, this is a word with an invalid tag
    yield from [sentence] if sentence else ()


def read_columns(path: Path) -> Records:
    """Yields one record of `tokens` and `tags` for each sentence. A file with one column is unlabeled."""
    layout = _infer_layout(path)
    tag_column = -1 if layout.tag_column is None else layout.tag_column
    is_labeled = layout.tag_column is not None or (layout.width > 1 and not layout.header)
    for sentence in _group_sentences(path, layout):
        for line, cells in sentence:
            if layout.width == 2 and len(cells) == 1 and TAG.fullmatch(cells[0]):  # the word is a space
                cells.insert(layout.word_column, " ")
            if len(cells) != layout.width:
                raise InputError(f"{path}, line {line}: {len(cells)} columns, where other words have {layout.width}")
            if is_labeled and not TAG.fullmatch(cells[tag_column]):
                raise InputError(f"{path}, line {line}: {cells[tag_column]!r} is not a tag such as O, B-PER or I-PER")
        words = [cells[layout.word_column] for _, cells in sentence]
        if layout.has_positions:
            words = [match[1] if (match := _WORD_WITH_POSITION.fullmatch(word)) else word for word in words]
        tags = [cells[tag_column] for _, cells in sentence] if is_labeled else None
        yield f"{path}, line {sentence[0][0]}", {"tokens": words, "tags": tags}
