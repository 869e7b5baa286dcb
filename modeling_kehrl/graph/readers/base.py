"""The types that all readers share. A reader yields triples of keys, and records what it learns in a `Catalog`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ...utils.errors import InputError
from ..text import normalize_name

Triples = Iterator[Sequence[str]]

DESCRIPTION, TYPE = "description", "type"
# Relation labels. A description triple is removed with its head's last fact.
DESCRIPTION_LABELS = (DESCRIPTION, "comment", "definition", "描述")
TYPE_LABELS = (TYPE, "instance of", "category", "类别", "类型")
DEFAULT_RELATION = "related to"  # for edges that have none
NO_COLUMN = "-"  # as the relation in `columns`
MAX_ATTRIBUTE_LENGTH = 2_000  # characters in a type or a description


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source."""

    columns: Sequence[str | int] | None = None  # of head, relation and tail: header names, or numbers from 1
    header: bool | None = None  # whether the first complete row is a header; None detects it
    entity_column: str | int | None = None  # the name column of a table with one row for each entity
    language: str = "en"  # of the RDF literals or ConceptNet concepts to read
    keep_relations: Sequence[str] = ()  # ids or labels
    drop_relations: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.columns is not None and (
            isinstance(self.columns, str) or len({*self.columns}) != 3 or self.columns[3:]
        ):
            raise InputError(f"columns must be three different names (head, relation and tail), not {self.columns!r}")
        if self.columns and self.entity_column:
            raise InputError("pass columns for a table of triples, or entity_column for a table of entities, not both")
        if isinstance(self.keep_relations, str) or isinstance(self.drop_relations, str):
            raise InputError("keep_relations and drop_relations must be lists of names")


@dataclass
class Catalog:
    """What a source says besides its triples. It is complete once the reader's triples are consumed.

    A key is the normalized string that identifies an entity or relation in the triples.

    Attributes:
        names: Each entity's label and aliases. An entity without names is named by its key.
        ids: The source's id of each entity whose key differs from it.
        attributes: The `TYPE` and `DESCRIPTION` of each entity, where the source does not state them as triples.
        relation_labels: Each relation's label. A relation without one is named by its key.
        excluded_keys: Nodes that are not entities, such as OWL restrictions. Their triples are dropped.
        false_row_count: The number of rows that the source labels as false.
    """

    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, dict[str, str]] = field(default_factory=lambda: {TYPE: {}, DESCRIPTION: {}})
    relation_labels: dict[str, str] = field(default_factory=dict)
    excluded_keys: set[str] = field(default_factory=set)
    false_row_count: int = 0

    def add_entity(self, key: str, names: Iterable[str], id: str = "", type: str = "", description: str = "") -> None:
        """Adds an entity, or further aliases to a known one."""
        key = normalize_name(key)
        names = (*self.names.get(key, ()), *map(normalize_name, names))
        self.names[key] = tuple(dict.fromkeys(filter(None, names)))
        if id and (id := normalize_name(id)) not in (key, ""):
            self.ids.setdefault(key, id)
        if type or description:
            self.add_attribute(key, TYPE, type)
            self.add_attribute(key, DESCRIPTION, description)

    def add_attribute(self, key: str, attribute: str, value: str) -> None:
        """The first value of an attribute is kept."""
        if value := normalize_name(value)[:MAX_ATTRIBUTE_LENGTH]:
            self.attributes[attribute].setdefault(normalize_name(key), value)

    def add_relation(self, key: str, *labels: str) -> None:
        """The first non-empty label of a relation is kept."""
        if not self.relation_labels.get(key := normalize_name(key)):
            self.relation_labels[key] = next(filter(None, map(normalize_name, labels)), "")
