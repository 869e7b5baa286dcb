"""Finds the head, relation and tail of an edge list, and the fields of its endpoints, by their column names."""

import re
from itertools import product
from operator import itemgetter
from typing import NamedTuple

from .table import Table, fold_name, is_number

# Patterns of folded column names. An endpoint's column name is a stem and a field: `x_name`, `source_node_id`.
HEAD_STEM = re.compile(
    r"(head|subj?|subject|source|src|from|start|[xna]|entity|node|[头頭源]?(实体|實體|节点)|主[语語体體]|起点|源)(entity|node)?[1a]?"
)
TAIL_STEM = re.compile(
    r"(tail|obj|object|target|dst|dest|destination|to|end|[ymb]|entity|node|attribute|value"
    r"|(尾|目标)?(实体|實體|节点)|(属性|屬性)?值|[宾賓][语語]|客[体體]|终点|目标)(entity|node|value)?[2b]?"
)
RELATION_NAME = re.compile(
    r"(display)?(rel|relation|relationship|pred|predicate|property|attribute|edge|metaedge|link|interaction|label"
    r"|labele|typer|type|kind|关系|關係|属性|屬性|谓语|谓词)(name|label|id|type|名称?|类型)?"
)
_FIELD = re.compile(r"(.+?)(name|label|id|index|type|category|source|description|名称|类型)?([12]?)")
_FIELD_SYNONYMS = {"category": "type", "类型": "type", "名称": "name"}
_STEM_PAIRS = re.compile(
    r"head tail|sub\w* obj\w*|s(ource|rc) (target|de?st\w*)|from to|start end|x y|n m|a b|\w+1 \w+2"
)
_METADATA_NAME = re.compile(
    r".*(id|ids|index|weight|score|degree|rank|date|time|timeset|timestamp|interval|description|keywords)"
    r"|key|color|directed|ignore|filepath|createdat|"
)
DIRECTIONS = {"directed", "undirected", "mutual"}  # Gephi's `Type`
_OPAQUE_ID = re.compile(r"[A-Za-z]*[:_]?\d+")


class Layout(NamedTuple):
    """The meaning of an edge list's columns."""

    head: dict[str, int]  # the column of each field: `id`, and any of `name`, `type`, `source` and `description`
    relation: int | None
    tail: dict[str, int]


def _group_columns(table: Table) -> dict[str, dict[str, int]]:
    """Maps each stem to the columns of its fields. The stem's bare column has the field ''."""
    groups: dict[str, dict[str, int]] = {}
    for column, name in enumerate(table.header):
        if endpoint := re.search(":(START|END)_ID", name, re.IGNORECASE):  # Neo4j: `key:START_ID(Person)`
            name = endpoint[0]
        if (match := _FIELD.fullmatch(fold_name(name))) and match[0] not in [*"xynmab"]:  # stems only with a field
            stem, field = match[1] + match[3], _FIELD_SYNONYMS.get(match[2], match[2] or "")
            stem += "2" * (field in groups.get(stem, ()))  # `entity,relation,entity`
            groups.setdefault(stem, {}).setdefault(field, column)
    return groups


def _assign_fields(table: Table, *groups: dict[str, int]) -> list[dict[str, int]]:
    """Decides which columns of both endpoints are ids, names and types. Only fields that both have are used."""
    shared = {field: None for field in groups[0] if all(field in g and table.get_values(g[field]) for g in groups)}

    def count_distinct(field: str) -> int:
        return len({value for group in groups for value in table.get_values(group[field])})

    keys = [field for field in ("id", "index", "") if field in shared]
    # `label` is a name in KGX, and a type in Neo4j.
    is_type = "label" in shared and (
        "name" in shared or (keys and 3 * count_distinct("label") <= 2 * count_distinct(keys[0]))
    )
    names = [field for field in ("name", "label", "") if field in shared and not (field == "label" and is_type)]
    roles = {"type": "label"} if is_type else {}
    roles |= {field: field for field in ("type", "source", "description") if field in shared}
    if keys or names:
        roles |= {"id": [*keys, *names][0]} | ({"name": names[0]} if keys and names and keys[0] != names[0] else {})
    assigned = [{role: group[field] for role, field in roles.items()} for group in groups]
    for group, fields in zip(groups, assigned, strict=True):
        if "name" not in fields and (is_type or not keys or group.keys() - shared):  # one column has to serve as both
            order = ("name", "", "id", "index", "label") if is_type else ("name", "", "label", "id", "index")
            available = [group[field] for field in order if field in group]
            fields["id"] = next(filter(table.get_values, available), available[0])
    return assigned


def _score_relation(table: Table, column: int) -> float:
    """Returns how likely the column is to hold readable relations. A negative score excludes it."""
    name, values = fold_name(table.header[column].split(":")[0] or table.header[column]), table.get_values(column)
    if table.header[column].strip().upper().endswith(":TYPE") or name.startswith("display"):
        return 3 if values else 0
    if not RELATION_NAME.fullmatch(name):
        return -1
    if name in ("relation", "predicate", "relationship", "rel", "pred", "interaction"):
        score = 2 if name in ("relation", "predicate") else 1.25
    elif table.body and 2 * sum(value.lower() in DIRECTIONS for value in values) >= len(values):  # or empty
        return -1
    else:
        score = (name.endswith(("name", "label")) and name != "label") or 0.75 * (name == "label")
    return score / 4 if all(map(_OPAQUE_ID.fullmatch, values)) else score


def detect_layout(table: Table) -> Layout | None:
    """Returns the layout that the header names, or None if it names no head and tail."""
    names, groups = [*map(fold_name, table.header)], _group_columns(table)
    for letters in ("hrt", "spo"):
        if set(letters) <= set(names):
            columns = [*map(names.index, letters)]
            return Layout({"id": columns[0]}, columns[1], {"id": columns[2]})
    if names[0::2] == ["name", "value"] and RELATION_NAME.fullmatch(names[1]) and names[1] != "type":
        return Layout({"id": 0}, 1, {"id": 2})
    stems = [stem for stem, group in groups.items() if group.keys() & {"", "name", "label", "id", "index"}]
    candidates = []
    for pair in product([*filter(HEAD_STEM.fullmatch, stems)][:8], [*filter(TAIL_STEM.fullmatch, stems)][:8]):
        head_group, tail_group = groups[pair[0]], groups[pair[1]]
        is_pair = bool(_STEM_PAIRS.fullmatch(" ".join(pair)))
        if pair == ("attribute", "attribute") or head_group is tail_group:
            continue
        if pair[1] == "attribute" and "" in tail_group:  # `Entity,AttributeName,Attribute`
            tail_group = {"": tail_group[""]}
        endpoint_columns = {*head_group.values(), *tail_group.values()}
        scores = {c: _score_relation(table, c) for c in range(len(names)) if c not in endpoint_columns}
        relation = max((column for column in scores if scores[column] >= 0), key=scores.__getitem__, default=None)
        is_attribute_pair = not is_pair or (pair[0] in ("start", "from") and "" in head_group)
        if is_attribute_pair and {"name", "title"} & set(names[: min(endpoint_columns)]):
            continue  # a table of entities: `name,start,end`
        if is_pair or relation is not None:
            rank = relation is not None, is_pair, pair[0] in ("head", "subject"), "name" in head_group
            candidates.append((rank, head_group, relation, tail_group))
    if not candidates:
        return None
    _, head_group, relation, tail_group = max(candidates, key=itemgetter(0))
    head_fields, tail_fields = _assign_fields(table, head_group, tail_group)
    return Layout(head_fields, relation, tail_fields)


def find_unknown_columns(table: Table, layout: Layout) -> list[int]:
    """Returns the columns of text that may be the relation of a layout without one."""
    groups = [g for g in _group_columns(table).values() if {*g.values()} & {layout.head["id"], layout.tail["id"]}]
    return [
        column
        for column, name in enumerate(table.header)
        if not any(column in group.values() for group in groups)
        and not _METADATA_NAME.fullmatch(fold_name(name))
        and not all(is_number(value) or value.lower() in DIRECTIONS for value in table.get_values(column))
    ]
