"""Tables with one row for each entity and one column for each attribute. Every filled cell is a triple."""

from collections import Counter

from ..text import format_relation, normalize_name, strip_markup
from .base import Catalog, Triples
from .columns import RELATION_NAME
from .nodes import detect_node_columns, split_list
from .table import ITEM_SEPARATOR, GraphFile, Table, fold_name, is_number


def _find_name_column(table: Table) -> int | None:
    """Returns the column with a generic title such as `name`, or else a leading one such as `company_name`."""
    prefixed = [column for column, name in enumerate(table.header[:2]) if fold_name(name).endswith(("name", "名称"))]
    prefixed = prefixed if sum(fold_name(name).endswith("name") for name in table.header) <= 1 else []
    return next(iter(detect_node_columns(table.header).name + prefixed), None)


def recognize_file(file: GraphFile) -> bool:
    if file.options.entity_column:
        return file.is_table
    if not file.is_table or file.options.columns or file.options.header is False:
        return False
    table = file.table
    if (column := _find_name_column(table)) is None or table.width < (3 if table.body else 4):
        return False
    attributes = {*map(fold_name, table.header)} - {"type", "kind", "label", "labels"}
    is_header = table.has_field_names or not any(c.strip() in table.get_values(i) for i, c in enumerate(table.header))
    keys = table.get_values([*detect_node_columns(table.header).id, column][0])
    # A repeated name, or a column such as `relation`, suggests a list of triples.
    is_triple_list = file.options.header and len(table.header) == 3
    return (
        is_header
        and bool(keys or not table.body)
        and len({*keys}) >= 0.9 * len(keys)
        and not (is_triple_list or any(map(RELATION_NAME.fullmatch, attributes)))
    )


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    """A value refers to another row if it is that row's unique name, or its id. Any other value is a literal."""
    table, option = file.table, file.options.entity_column
    name_column = table.find_columns([option])[0] if option else _find_name_column(table) or 0
    rows, header = list(table.read_rows(True, name_column + 1)), [*map(str.strip, table.header)]
    columns = detect_node_columns(header)
    id_name = fold_name(header[name_column]).removesuffix("name") + "id"  # `product_id` beside `product_name`
    id_column = [*columns.id, *(c for c, name in enumerate(header) if fold_name(name) == id_name), name_column][0]
    labels = [format_relation(name).lower() for name in header]
    entities = []
    for row in rows:
        row += [""] * (len(header) - len(row))  # a later record may have added fields
        name = normalize_name(strip_markup(row[name_column]))
        entities.append((name if id_column == name_column else normalize_name(row[id_column]) or name, name))
    keys, name_counts = {key for key, _ in entities}, Counter(name for _, name in set(entities))
    keys_by_name = {name: key for key, name in entities if name_counts[name] == 1}

    def resolve_value(value: str, attribute: str) -> str:
        if value in keys and (not is_number(value) or any(word in attribute for word in ("parent", "manager"))):
            return value
        if value in keys and value not in keys_by_name:  # a number that happens to equal an id
            catalog.add_entity(f'"{value}"', [value])
            return f'"{value}"'
        return keys_by_name.get(value, value)

    attributes = [c for c, name in enumerate(header) if name and c not in (name_column, id_column, *columns.aliases)]
    for (key, name), row in zip(entities, rows, strict=True):
        if key:
            catalog.add_entity(key, [name or key, *(alias for c in columns.aliases for alias in split_list(row[c]))])
        for column in attributes:
            for value in filter(None, map(normalize_name, map(strip_markup, row[column].split(ITEM_SEPARATOR)))):
                yield key, labels[column], resolve_value(value, labels[column])
