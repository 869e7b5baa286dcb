"""The cells of an xlsx workbook, as a spreadsheet program displays them."""

import re
from datetime import date, datetime, time
from decimal import Context, Decimal
from typing import IO, Any

_LITERAL = r'"[^"]*"|\\.|[_*].|\[[^\]]*\]'
_FORMAT_TOKEN = re.compile(rf"{_LITERAL}|AM/PM|y+|m+|d+|h+|s+|.", re.IGNORECASE)
_DATE_CODES = {"yyyy": "%Y", "yy": "%y", "mmmm": "%B", "mmm": "%b", "dddd": "%A", "ddd": "%a", "am/pm": "%p"}
_LOCALE_DATE_FORMATS = ("mm-dd-yy", "m/d/yy h:mm")  # built in, and displayed in each reader's own locale


def _render_literal(token: str) -> str:
    if token[0] in '"\\':
        return token[1:].removesuffix('"')
    if token.startswith("[$"):  # a currency symbol and a locale
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "_*[" else token


def format_number(value: float, number_format: str) -> str | None:
    """Applies a format of digits, separators, percent signs and literals.

    Returns None for any other format, and for one that would round `value`.

    >>> [format_number(*cell) for cell in [(7, "000"), (0.125, "0.0%"), (-1234.5, "#,##0.00"), (12345, "00-000")]]
    ['007', '12.5%', '-1,234.50', '12-345']
    """
    sections = number_format.split(";")
    has_negative_section = value < 0 and len(sections) > 1
    tokens = _FORMAT_TOKEN.findall(sections[has_negative_section])
    codes = "".join(token for token in tokens if len(token) == 1)
    if re.search(r"[eE/?@]|,(?![0#])|\..*\.", codes) or re.search(r"\[[<>=]", number_format) or "0" not in codes:
        return None
    integer_codes, _, fraction_codes = (re.sub("[^0#]", "", part) for part in codes.partition("."))
    number = Decimal(f"{abs(value):.15g}") * 100 ** codes.count("%")
    if number != (number := number.quantize(Decimal(10) ** -len(fraction_codes), context=Context(1000))):
        return None
    integer, _, fraction = f"{number:f}".partition(".")
    integer = integer.lstrip("0").zfill(integer_codes.count("0"))
    integer = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", integer) if "," in codes else integer
    fraction = fraction.rstrip("0").ljust(fraction_codes.count("0"), "0")
    # Each placeholder takes one character, and the first also takes any excess.
    excess = max(0, len(integer) - len(integer_codes))
    digits = [*integer[excess:].rjust(len(integer_codes)), *fraction.ljust(len(fraction_codes))]
    digits[0] = integer[:excess] + "." * (not integer_codes) + digits[0]
    remaining, omitted = iter(digits), (",",) if integer_codes else (",", ".")
    text = "".join(
        next(remaining).strip() if t in ("0", "#") else _render_literal(t) for t in tokens if t not in omitted
    )
    return "-" * (value < 0 and not has_negative_section) + text.strip()


def format_date(value: date | time, number_format: str) -> str | None:
    """Applies a date or time format, with English month names. Returns None for a format that depends on the locale.

    >>> format_date(datetime(2020, 1, 2, 15, 4), "d mmm yyyy h:mm AM/PM")
    '2 Jan 2020 3:04 PM'
    """
    if number_format in (*_LOCALE_DATE_FORMATS, "General"):
        return None
    tokens = _FORMAT_TOKEN.findall(number_format.split(";")[0])
    codes = [token.lower() for token in tokens]
    fields = [(index, code[0]) for index, code in enumerate(codes) if code[0] in "ymdhs"]
    directives = {"d": "%d", "m": "%m", "h": "%I" if "am/pm" in codes else "%H", "s": "%S"}
    parts = [
        value.strftime(_DATE_CODES[c]) if c in _DATE_CODES else _render_literal(t)
        for c, t in zip(codes, tokens, strict=True)
    ]
    letters = f" {''.join(letter for _, letter in fields)} "
    for position, (index, letter) in enumerate(fields):
        if codes[index] not in _DATE_CODES:
            if letter not in directives or len(codes[index]) > 2:
                return None
            is_minute = letter == "m" and (letters[position] == "h" or letters[position + 2] == "s")
            parts[index] = str(int(value.strftime("%M" if is_minute else directives[letter]))).zfill(len(codes[index]))
    return "".join(parts)


def _is_formattable(value: Any) -> bool:
    return isinstance(value, int | float | date | time) and not isinstance(value, bool)


def _apply_formats(file: IO[bytes], sheet_name: str, rows: list[list[Any]]) -> None:
    """Calamine does not expose number formats, so openpyxl reads them."""
    import openpyxl

    file.seek(0)
    try:
        sheet = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)[sheet_name]
    except (KeyError, TypeError) as error:
        raise ValueError(f"the workbook's number formats cannot be read ({error}); save it as CSV") from None
    for row, cells in zip(rows, sheet.iter_rows(1, len(rows), 1, len(rows[0])), strict=False):
        for index, (value, cell) in enumerate(zip(row, cells, strict=False)):
            if _is_formattable(value) and cell.number_format:
                formatter: Any = format_date if isinstance(value, datetime | date | time) else format_number
                row[index] = formatter(value, cell.number_format) or value


def read_sheet(file: IO[bytes]) -> list[list[Any]]:
    """The rows of the only sheet that has cells. A merged cell's value is in its first column, in each of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(file)
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=True) for name in workbook.sheet_names]
    except CalamineError as error:
        raise ValueError(f"this is not a workbook that can be read ({error})") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) > 1:
        names = ", ".join(sheet.name for sheet in sheets)
        raise ValueError(f"the workbook has several sheets ({names}): save the one to read as a separate file")
    if not sheets:
        return []
    rows: list[list[Any]] = sheets[0].to_python(skip_empty_area=False)
    if any(_is_formattable(value) for row in rows for value in row):
        _apply_formats(file, sheets[0].name, rows)
    for (top, left), (bottom, _) in sheets[0].merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if any(value != "" for value in row):
                row[left : left + 1] = rows[top][left : left + 1]
    return rows
