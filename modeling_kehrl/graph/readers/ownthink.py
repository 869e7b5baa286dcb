"""OwnThink's table `实体,属性,值`, in which a bracketed sense distinguishes homonyms: `苹果[蔷薇科苹果属植物]`."""

import re

from .base import Catalog, Triples
from .edge_list import finish_triples
from .table import GraphFile, fold_name

_NAME_WITH_SENSE = re.compile(r"(.+?)\[[^\[\]]+\]")
_SENSE_RELATION, _SENSE_WEIGHT = "歧义关系", "歧义权重"  # the index of homonyms, which states no facts


def recognize_file(file: GraphFile) -> bool:
    is_detected = file.is_table and not file.options.columns and file.options.header is not False
    return is_detected and [*filter(None, map(fold_name, file.table.header))] == ["实体", "属性", "值"] == [
        *map(fold_name, file.table.header[:3])
    ]


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    previous_head = None
    for head, relation, tail in finish_triples(file, (row[:3] for row in file.table.read_rows(True, 3))):
        if relation.strip() not in (_SENSE_RELATION, _SENSE_WEIGHT):
            if head != previous_head and (match := _NAME_WITH_SENSE.fullmatch(head.strip())):
                catalog.add_entity(head, [match[1]])
            previous_head = head
            yield head, relation, tail
