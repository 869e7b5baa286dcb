"""Tables whose columns the user names, or that have no header and list head, relation and tail in that order."""

import re
import shlex
from collections import Counter
from operator import itemgetter
from pathlib import Path

from .base import DEFAULT_RELATION, NO_COLUMN, Catalog, Triples
from .columns import HEAD_STEM, RELATION_NAME, TAIL_STEM, detect_layout
from .edge_list import (
    FALSE_CELLS,
    finish_triples,
    format_columns_flag,
    is_truth_column,
    read_true_rows,
    skip_false_rows,
)
from .table import GraphFile, Table, compute_width, fold_name, is_number

_COLUMN_NOUN = re.compile(
    r"(.*[_ .](name|id)|name|title|company|person|organi[sz]ation|drug|disease|gene|protein|item|other|concept|term"
    r"|parent|child|product|supplier|customer|employee|author|film|movie|book|city|country|industry|category|year"
    r"|thing|col|column|field|who|what|.*名称|公司|人物|疾病|药物|产品|行业|城市)[_ ]?[1-3ab]?",
    re.IGNORECASE,
)
_MIN_ROWS_FOR_OUTLIER = 20  # in fewer rows, a relation that occurs once does not suggest a header
_MIN_ROWS_FOR_STYLE = 4  # in fewer rows, neither does a different letter case


def recognize_file(file: GraphFile) -> bool:
    return file.is_table


def _get_letter_case(cell: str) -> tuple[bool, bool]:
    return cell[0].isupper(), cell.isupper()


def _may_be_header(table: Table, columns: list[int]) -> bool:
    """Whether the first complete row has a unique relation, and reads like column names or differs from the others."""
    head, relation, tail = first = [table.header[column].strip() for column in columns]
    heads, relations, tails = values = [*map(table.get_values, columns)]
    if not relations or relation in relations or not all(map(fold_name, first)):
        return False
    if any(fold_name(cell) in ("relation", "relationship", "predicate", "rel") for cell in table.header[1:]):
        return True
    if not {head, tail}.isdisjoint(heads + tails):
        return False
    patterns = HEAD_STEM, RELATION_NAME, TAIL_STEM
    is_role = [
        len(name) > 1 and bool(p.fullmatch(name)) for p, name in zip(patterns, map(fold_name, first), strict=True)
    ]
    name_count = sum(
        has_role or bool(_COLUMN_NOUN.fullmatch(cell)) for has_role, cell in zip(is_role, first, strict=True)
    )
    if is_role[1] or (name_count > 1 and (" " not in relation or len(relations) >= _MIN_ROWS_FOR_STYLE)):
        return True
    if all(map(str.istitle, first)) and (name_count or all(other[0].islower() for other in relations)):
        return True
    if any(map(is_number, table.header)):
        return False
    is_repeated = [cell.strip() in table.get_values(column) for column, cell in enumerate(table.header)]
    if compute_width(table.header) > 3 and not any(is_repeated):
        return True
    if len(relations) < _MIN_ROWS_FOR_STYLE:
        return False
    is_unlike = [
        _get_letter_case(cell) not in map(_get_letter_case, others) or all(map(is_number, others))
        for cell, others in zip(first, values, strict=True)
    ]
    is_unlike[1] &= not relation[:2].isupper() or "".join(first).isupper()  # `CEO of` is a relation
    has_repeats = min(Counter(relations).values()) > 1
    is_outlier = has_repeats and (len(relations) >= _MIN_ROWS_FOR_OUTLIER or name_count > 0)
    return is_unlike[1] or (is_unlike[0] and is_unlike[2]) or is_outlier or all(map(is_number, tails))


def _find_misplaced_relation(table: Table) -> int | None:
    """Returns the first or third column if it holds the relations, because the second holds entities."""
    first, second, third = ({table.header[column].strip(), *table.get_values(column)} for column in range(3))
    if len(second) >= _MIN_ROWS_FOR_OUTLIER and len(second) > 5 * len(third) and len(first) > len(third):
        return 2
    for column, candidate, endpoints in ((2, third, first), (0, first, third)):
        has_entities = len(second & endpoints) >= max(3, len(second) / 5)
        is_numeric = all(map(is_number, table.get_values(column))) and not all(map(is_number, second))
        has_weights = is_numeric and column == 2 and table.body and not second.isdisjoint(endpoints)
        if has_weights or (has_entities and candidate.isdisjoint(second | endpoints) and len(candidate) < len(second)):
            return column
    return None


def _check_positions(table: Table, header: bool | None) -> None:
    """Raises an error unless the first three columns are certainly head, relation and tail."""
    names = table.header
    entity_flag = f"--entity_column {shlex.quote(names[0].strip() or '1')}"
    entity_hint = f"for a table with a row per entity and a column per attribute, {entity_flag}"
    if table.has_field_names:
        if names not in (["0", "1", "2"], ["1", "2", "3"]):
            flag = format_columns_flag(table, *((0, 1, 2) if names[2:] else (0, None, len(names) - 1)))
            problem = f": name head, relation and tail among its columns ({', '.join(names)})"
            raise table.build_error(problem, f"Pass them in that order, as in {flag}, or {entity_hint}")
        return
    if table.width == 2 and max(len(row) for _, row in table.sample) == 2:
        solution = "For edges without a relation, pass --columns 1 - 2, with --header yes or no"
        raise table.build_error(": expected 3 fields, found 2", f"{solution}; {entity_hint}")
    if len(names) < 3:
        return  # `read_rows` reports the row
    for row in table.body[:5] if header is None else ():
        candidate = Table(table.name, [(1, row)])
        if (layout := detect_layout(candidate)) and layout.relation is not None:
            flag = format_columns_flag(candidate, layout.head["id"], layout.relation, layout.tail["id"])
            raise table.build_error(" may be a title above the header, or a fact", f"Pass {flag}, or --header no")
    if header is None and _may_be_header(table, [0, 1, 2]):
        flag = f"--header yes, or name head, relation and tail as in {format_columns_flag(table, 0, 1, 2)}"
        raise table.build_error(" may be a header or a fact", f"Pass --header no, or {flag}, or {entity_hint}")
    has_numbers = all(map(str.isdecimal, table.get_values(0) or [names[0].strip()]))
    if compute_width(names) > 3 and has_numbers and not _has_truth_column(table):
        raise table.build_error(": the first column may number the rows", "Pass --columns 2 3 4 or --columns 1 2 3")
    if (column := _find_misplaced_relation(table)) is not None:
        order = "2 1 3" if column == 0 else "1 - 2" if all(map(is_number, table.get_values(2))) else "1 3 2"
        raise table.build_error(
            ": the second column may not be the relation", f"Pass --columns {order} or --columns 1 2 3"
        )


def _has_truth_column(table: Table) -> bool:
    """KG-BERT and PKGC label the rows of their evaluation splits in a fourth column."""
    return table.width == 4 and is_truth_column([*table.header[3:4], *table.get_values(3)])


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    table, options = file.table, file.options
    if len(table.sample) <= table.has_field_names:
        return iter(())
    names = [column for column in options.columns or (1, 2, 3) if column != NO_COLUMN]
    if options.columns:
        columns = table.find_columns(names)
    else:
        columns = [0, 1, 2]
        _check_positions(table, options.header)
    has_header = table.has_field_names or options.header or not all(str(name).isdecimal() for name in names)
    if options.columns and not has_header and options.header is None:
        has_header = detect_layout(table) is not None
        if not has_header and len(columns) == 3 and _may_be_header(table, columns):
            raise table.build_error(" may be a header or a fact", "Pass --header yes or --header no")
    rows = read_true_rows(table, columns, catalog) if has_header else table.read_rows(False, max(columns) + 1)
    if not has_header and 3 not in columns and _has_truth_column(table):
        is_split = re.match("dev|valid|test", Path(table.name).name.lower())  # elsewhere, 0 may be a time step
        rows = skip_false_rows(rows, 3, FALSE_CELLS if is_split else FALSE_CELLS - {"0"}, catalog)
    if len(columns) == 2:
        return finish_triples(file, ((row[columns[0]], DEFAULT_RELATION, row[columns[1]]) for row in rows))
    return finish_triples(file, map(itemgetter(*columns), rows))
