"""Reads input files as lines, rows or records, each with its location. Used for corpora, graphs and task data."""

import importlib.util
import io
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.compression import compr
from fsspec.utils import infer_compression

from .archives import ARCHIVE_SUFFIX, find_data_member, open_member
from .errors import InputError
from .spreadsheets import read_sheet

MAX_LINE_LENGTH = 64_000_000  # characters
MAX_JSON_DOCUMENT_LENGTH = 200_000_000  # characters; a .json file is often a whole data set on one line
JSON_TYPES, TABLE_TYPES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".xlsx")
RECORD_TYPES = (*JSON_TYPES, *TABLE_TYPES, ".parquet")
HEADER_SEARCH_ROWS = 10
_DIALECT_SAMPLE_LINES = 100
_BLOCK_SIZE = 1 << 16  # characters
_QUOTED = re.compile('"((?:[^"]|"")*+)"')
_JSON_OBJECT = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_JSON_TRIPLE = re.compile(r'\s*\[ *"[^\t\n]*" *, *"[^\t\n]*" *,[^\t\n]+\] *(\r?\n|$)')
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_JSON_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..)|.)")  # group 1: a lone surrogate
_JSON_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_REPORTED_JSON_DEPTH = 100

Records = Iterator[tuple[str, Any]]  # each record's location and fields
NumberedRows = Iterator[tuple[int, list[str]]]  # each row's line number and fields

# A separate instance of the CSV parser's module, because `csv.field_size_limit` would apply to the whole process.
_csv_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_csv_spec)
_csv_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_LINE_LENGTH)


def get_uncompressed_name(path: Path) -> Path:
    """Returns the file name in lower case, without the suffix of its archive or compression."""
    name = Path(ARCHIVE_SUFFIX.sub("", path.name.lower()))
    return Path(name.stem) if infer_compression(name.name) else name


def get_file_type(path: Path) -> str:
    """Returns the format's suffix: that of the member for an archive, and a JSON suffix for a text file of JSON."""
    suffix = get_uncompressed_name(path).suffix
    if not path.is_file():
        return suffix
    if ARCHIVE_SUFFIX.search(path.name):
        with _translate_errors(path):
            suffix = get_uncompressed_name(Path(find_data_member(path))).suffix or suffix
    if suffix not in RECORD_TYPES:
        with suppress(InputError), open_file(path) as file:  # the format's reader reports any error
            prefix = file.read(_BLOCK_SIZE)
            return ".json" if _JSON_OBJECT.match(prefix) else ".jsonl" if _JSON_TRIPLE.match(prefix) else suffix
    return suffix


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except tarfile.TarError:
        raise InputError(f"{path} is truncated or is not a tar archive") from None
    except (ValueError, SyntaxError, OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def open_file(path: Path, text: bool = True) -> Iterator[IO[Any]]:
    """Opens and decompresses `path`. Any read error becomes an `InputError` that names the file."""
    with _translate_errors(path), ExitStack() as stack:
        if ARCHIVE_SUFFIX.search(path.name):
            file = stack.enter_context(open_member(path, name := find_data_member(path)))
        else:
            file, name = stack.enter_context(fsspec.open(str(path), expand=False)), path.name
        if (compression := infer_compression(name.lower())) not in (None, "zip"):
            file = stack.enter_context(compr[compression](file, mode="rb"))
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8-sig", newline="")) if text else file


def check_unicode(text: str, location: str) -> None:
    """Refuses a lone surrogate, which neither Arrow nor a tokenizer can encode."""
    if not text.isascii() and (match := _SURROGATE.search(text)):
        raise InputError(f"{location}: {match[0]!a} is a lone surrogate (half of a character); remove it")


def read_lines(path: Path, max_length: int = MAX_LINE_LENGTH) -> Iterator[str]:
    """Yields lines with their terminators. A line over `max_length` is rejected before it is read completely."""
    return chain.from_iterable(_read_line_blocks(path, max_length))


def _read_line_blocks(path: Path, max_length: int) -> Iterator[list[str]]:
    line_count = 0
    with open_file(path) as file:
        while block := file.read(_BLOCK_SIZE) + file.readline(max_length + 2):
            lines = io.StringIO(block, newline="").readlines()
            if not line_count and "\0" in lines[0]:
                raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")
            for number, line in enumerate(lines if len(block) > max_length else (), line_count + 1):
                if len(line.rstrip("\r\n")) > max_length:
                    raise InputError(f"{path}, line {number}: a line may have at most {max_length:,} characters")
            line_count += len(lines)
            yield lines


def _split_line(line: str, delimiter: str) -> list[str]:
    """Quotes are literal, unless they enclose every field, or a field that contains a comma or a quote."""
    fields = line.rstrip("\r\n").split(delimiter)
    if '"' not in line:
        return fields
    quoted = [_QUOTED.fullmatch(field) for field in fields]
    return [
        match[1].replace('""', '"') if match and (all(quoted) or "," in match[1] or '"' in match[1]) else field
        for field, match in zip(fields, quoted, strict=True)
    ]


def _find_header(rows: Iterable[list[str]], column_names: Sequence[str]) -> list[str] | None:
    candidates = islice(rows, HEADER_SEARCH_ROWS)
    return next((row for row in candidates if set(column_names) & set(map(normalize_header, row))), None)


def _detect_dialect(path: Path, sample: list[str], column_names: Sequence[str], delimiters: str) -> dict[str, Any]:
    """Selects the delimiter that yields one of `column_names`, or else splits the most rows. Earlier ones win ties."""
    tables = {delimiter: list(_csv.reader(sample, delimiter=delimiter)) for delimiter in delimiters}
    headers = {delimiter: header for delimiter, rows in tables.items() if (header := _find_header(rows, column_names))}
    if headers:  # offsets count a space after the delimiter, so it is kept unless the header has one too
        delimiter = max(headers, key=lambda d: (len(headers[d]), d == ("," if get_file_type(path) == ".csv" else "\t")))
        return {"delimiter": delimiter, "skipinitialspace": "".join(headers[delimiter][1:2]).startswith(" ")}
    counts = {delimiter: sum(min(len(row), 3) for row in rows) for delimiter, rows in tables.items()}
    best = max(counts, key=counts.__getitem__)
    if best == "," and counts[","] == counts[";"] and max(map(len, tables[","])) > 2 and not column_names:
        before_quotes = [delimiter for delimiter in ",;" if f'{delimiter}"' in "".join(sample)]
        if len(before_quotes) != 1:
            raise InputError(f"{path} may be separated by ',' or by ';': add the header head, relation, tail")
        best = before_quotes[0]
    return {"delimiter": best, "skipinitialspace": True}


def _read_csv_rows(path: Path, lines: Iterator[str], dialect: dict[str, Any]) -> NumberedRows:
    reader, line = _csv.reader(lines, strict=True, **dialect), 1
    try:
        for row in reader:
            if row and (row[0].strip() or "".join(row).strip()):
                yield line, row
            line = reader.line_num + 1
    except _csv.Error as error:
        raise InputError(f"{path}, line {line}: malformed CSV, probably an unbalanced quote ({error})") from None


def format_cell(value: Any) -> str:
    """Formats a typed cell as a spreadsheet displays it.

    >>> [format_cell(value) for value in (None, 7.0, 2.5, "007")]
    ['', '7', '2.5', '007']
    """
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def _read_sheet_rows(path: Path) -> NumberedRows:
    with open_file(path, text=False) as file:
        cells = read_sheet(file)
    rows = [[str(cell).upper() if isinstance(cell, bool) else format_cell(cell) for cell in row] for row in cells]
    margin = min((next(n for n, cell in enumerate(row) if cell) for row in rows if any(row)), default=0)
    yield from ((number, row[margin:]) for number, row in enumerate(rows, 1) if "".join(row).strip())


def read_rows(path: Path, column_names: Sequence[str] = (), max_length: int = MAX_LINE_LENGTH) -> NumberedRows:
    """Yields each non-blank row with its line number. The delimiter is a tab, comma, semicolon or pipe."""
    if (file_type := get_file_type(path)) == ".xlsx":
        return _read_sheet_rows(path)
    lines = read_lines(path, max_length)
    sample = list(islice(lines, _DIALECT_SAMPLE_LINES))
    if sample and re.fullmatch(r"sep=.\r?\n", sample[0]):  # a hint for Excel
        sample[0] = "\n"
    lines, dialect = chain(sample, lines), {"delimiter": "\t"}
    if file_type == ".csv" or not any("\t" in line.strip() for line in sample):
        dialect = _detect_dialect(path, sample, column_names, "\t,;|" if file_type == ".csv" else "\t|,;")
    if file_type == ".csv" or dialect["delimiter"] in ",;":
        return _read_csv_rows(path, lines, dialect)
    delimiter = dialect["delimiter"]
    blank = f"{delimiter} \t\r\n\xa0\u3000"
    return ((number, _split_line(line, delimiter)) for number, line in enumerate(lines, 1) if line.strip(blank))


def normalize_header(name: Any) -> str:
    """Returns the form in which column names are compared."""
    return str(name).strip().casefold()


def _normalize_repeated_header(field: str) -> str:
    """A joined file's header can keep its byte-order mark. pandas titles its index column "" or "Unnamed: 0"."""
    return normalize_header(field.strip('\ufeff "')).removeprefix("unnamed: 0")


def _read_table_records(path: Path, column_names: Sequence[str]) -> Records:
    """The header is the first row that contains one of `column_names`."""
    rows = read_rows(path, column_names)
    names = _find_header((row for _, row in rows), column_names)
    if names is None:
        raise InputError(f"{path}: no header names a `{column_names[0]}` column")
    names_by_key = {_normalize_repeated_header(name): name for name in names}
    for line, fields in rows:
        if len(fields) != len(names):
            raise InputError(f"{path}, line {line}: {len(fields)} fields, where the header has {len(names)}")
        header = [*map(_normalize_repeated_header, fields)]
        if set(header) == names_by_key.keys():  # concatenated files repeat it, possibly in another order
            names = [names_by_key[key] for key in header]
        else:
            yield f"{path}, line {line}", dict(zip(names, fields, strict=True))


def _find_deep_nesting(source: str) -> int:
    """Returns the offset at which JSON first nests deeper than `_REPORTED_JSON_DEPTH`."""
    depth = 0
    for token in _JSON_STRING_OR_BRACKET.finditer(source):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > _REPORTED_JSON_DEPTH:
            return token.start()
    return 0


def _parse_json(source: str, path: Path, first_line: int, expected: str) -> Any:
    def locate_offset(offset: int) -> str:
        line = first_line + source.count("\n", 0, min(offset, len(source.rstrip())))
        return f"{path}, line {line}"

    try:
        value = json.loads(source)
    except json.JSONDecodeError as error:
        raise InputError(f"{locate_offset(error.pos)} is not {expected}: {error.msg}") from None
    except RecursionError:
        raise InputError(f"{locate_offset(_find_deep_nesting(source))}: the JSON is nested too deeply") from None
    except ValueError:
        raise InputError(f"{locate_offset(0)}: a JSON number has too many digits") from None
    for escape in _JSON_ESCAPE.finditer(source) if _SURROGATE_ESCAPE.search(source) else ():
        if escape[1]:
            check_unicode(chr(int(escape[1][1:], 16)), locate_offset(escape.start()))
    return value


def read_json_lines(path: Path) -> Records:
    """Reads one object a line or, in a .json file, one document. The items of a list are records."""
    may_be_document = get_file_type(path) == ".json"
    max_length = MAX_JSON_DOCUMENT_LENGTH if may_be_document else MAX_LINE_LENGTH
    lines = ((number, line) for number, line in enumerate(read_lines(path, max_length), 1) if line.strip())
    for count, (number, line) in enumerate(lines):
        if not count and may_be_document and not (line.lstrip()[0] == "{" and line.rstrip()[-1] == "}"):
            value = _parse_json("".join(read_lines(path, max_length)), path, 1, "valid JSON")
            yield from enumerate_records(path, value if isinstance(value, list) else [value])
            return
        yield f"{path}, line {number}", _parse_json(line, path, number, "one JSON object")


def enumerate_records(source: Any, records: Iterable[Any]) -> Records:
    return ((f"{source}, row {number}", record) for number, record in enumerate(records, 1))


def read_records(path: Path, *columns: str) -> Records:
    """Yields records. A table's header must contain one of `columns`; a line of plain text is keyed by the first."""
    file_type = get_file_type(path)
    if file_type == ".parquet":
        import pyarrow.parquet as pq  # slow to import

        with open_file(path, text=False) as file:
            batches = pq.ParquetFile(file).iter_batches(1000)
            yield from enumerate_records(path, (row for batch in batches for row in batch.to_pylist()))
    elif file_type in JSON_TYPES:
        yield from read_json_lines(path)
    elif file_type in TABLE_TYPES:
        yield from _read_table_records(path, [*map(normalize_header, columns)])
    else:
        lines = enumerate(read_lines(path), 1)
        yield from ((f"{path}, line {number}", {columns[0]: line.rstrip("\r\n")}) for number, line in lines)
