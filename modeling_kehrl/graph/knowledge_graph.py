"""`KnowledgeGraph`, the public interface of the graph package."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from ..utils.errors import InputError
from ..utils.files import check_unicode, get_file_type
from ..utils.hub_client import download_file, is_hub_id, upload_saved_files
from .adjacency import build_triple_arrays
from .cache import open_derived, open_rows, open_source, warn_about_losses
from .editing import build_remaining_rows, compute_edits
from .overlay import Edits
from .readers import GRAPH_TYPES, read_frame
from .readers.base import Catalog, ReadOptions
from .readers.directory import find_split_source
from .redaction import redact_entities
from .store import STORE_NAME
from .view import GraphView

Triples = Iterable[tuple[str, str, str]]


class KnowledgeGraph(GraphView):
    """A read-only, memory-mapped graph with its linker. Create one with `load` or `from_triples`.

    Entities, relations and triples are identified by indices, which are equal in graphs with the same `fingerprint`.

    Attributes:
        triples: `(num_triples, 3)` int32 rows of head, relation and tail, sorted and distinct.
        fingerprint: A hash of the ids, names and triples, and of any edits.
        incomplete_rows: The number of source rows that were skipped because of an empty field.
        repeated_rows: The number of source rows that duplicated another.
        false_rows: The number of source rows that were skipped because they are labeled as false.
        shortened_values: The number of names and values that were truncated to 200 characters.
    """

    @classmethod
    def load(cls, source: Any, revision: str | None = None, token: str | None = None, **options: Any) -> Self:
        """Opens a graph. A source is compiled into the cache on first use.

        Args:
            source: A file, a directory, a compiled graph, a Hub id, a pandas DataFrame or a `datasets.Dataset`.
            revision: The branch, tag or commit of a Hub id.
            token: The access token for a Hub id.
            **options: `columns`, `header`, `entity_column`, `language`, `keep_relations` and `drop_relations`.

        Returns:
            The graph.
        """
        read_options = ReadOptions(**options)
        if not isinstance(source, str | PathLike):
            store = open_rows(read_frame(source, read_options, catalog := Catalog()), catalog, read_options)
            return cls(warn_about_losses(store, "the table"))
        path = Path(source).expanduser()
        if isinstance(source, str) and is_hub_id(source) and get_file_type(path) not in (*GRAPH_TYPES, ".kehrl"):
            path = download_file(source, STORE_NAME, revision, token)
        return cls(open_source(path, read_options))

    @classmethod
    def from_triples(
        cls,
        triples: Triples,
        entities: Mapping[str, Sequence[str]] | None = None,
        relations: Mapping[str, str] | None = None,
    ) -> Self:
        """Compiles Python triples.

        Args:
            triples: Ids of head, relation and tail. An id without a name is used as its name.
            entities: The names of each id: its label, then any aliases. Several ids may share a name.
            relations: The label of each id.

        Returns:
            The graph.
        """
        catalog = Catalog()
        for key, *names in _check_names(entities or {}):
            catalog.add_entity(key, names)
        for row in _check_names(relations or {}):
            catalog.add_relation(*row)
        return cls(open_rows(_check_triples(triples), catalog, ReadOptions()))

    def save(self, folder: str | PathLike[str]) -> None:
        """Writes the compiled graph as `graph.kehrl`, replacing any existing one. No other file is modified.

        Args:
            folder: The output directory.
        """
        path, edits = Path(folder).expanduser() / STORE_NAME, self._edits
        if source := find_split_source(path.parent):
            raise InputError(f"{folder} contains {source.triples[0].name}, which is loaded instead; save elsewhere")
        if not edits.triples:
            return self._store.write_copy(path)
        # The triples are rewritten, so that the file contains no removed fact. Only new names are stored as edits.
        relation_count = len(self._store.header["relations"])
        header = {
            "fingerprint": self.fingerprint,
            "edits": [(), edits.entities, edits.relations],
            "removed": [edits.removed_entities, edits.removed_relations],
            "relations": self._relations[:relation_count],
            "relation_ids": self._relation_ids[:relation_count],
        }
        arrays = build_triple_arrays(self.triples, self.num_entities)
        self._store.write_modified_copy(path, header, arrays | redact_entities(self._store, edits.removed_entities))

    def push_to_hub(
        self, repo_id: str, private: bool = True, token: str | None = None, revision: str | None = None
    ) -> str:
        """Uploads the compiled graph.

        Args:
            repo_id: A separate repository, or that of a model.
            private: Whether the repository must be private.
            token: The access token.
            revision: The branch to commit to.

        Returns:
            The URL of the commit.
        """
        return upload_saved_files(self.save, repo_id, "Upload graph", private, token, revision)

    def edit(self, add: Triples = (), change: Triples = (), remove: Triples = ()) -> Self:
        """Removes, changes and adds facts, in that order, as an overlay on the same store. Nothing is compiled.

        Each field is an id, or a name that only one entity or relation has. An entity or relation that loses its last
        fact keeps its index, and loses its id, names, type and description.

        Args:
            add: Facts to add. An unknown name creates an entity or relation.
            change: Facts that replace every tail of their head and relation. An unknown tail creates an entity.
            remove: Facts to remove.

        Returns:
            The edited graph. This graph is unchanged.
        """
        restorable = self
        if self._edits.removed_entities or self._edits.removed_relations:  # a new fact may refer to them again
            restorable = type(self)(self._store, self._edits._replace(removed_entities=(), removed_relations=()))
        edits = compute_edits(restorable, self._edits, *map(_check_triples, (add, change, remove)))
        return type(self)(self._store, edits)

    def drop_entities(self, entities: Iterable[int]) -> Self:
        """Compiles a graph without some entities, their triples, and anything that only those triples use.

        Args:
            entities: The indices of the entities to drop.

        Returns:
            The new graph, with new indices.
        """
        dropped = sorted(map(int, entities))
        store, edits = self._store, self._edits
        parameters = (self.fingerprint, store.header.get("attribute_fingerprint"), dropped, edits[3:])
        return type(self)(open_derived(parameters, lambda: build_remaining_rows(self, store, edits, dropped)))

    def __reduce__(self) -> tuple[Any, ...]:
        edits = {self._store.header["fingerprint"]: self._edits}
        return _reopen_graph, (str(self._store.path), edits, self.fingerprint)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        counts = f"entities={self.num_entities}, relations={self.num_relations}, triples={self.num_triples}"
        return f"KnowledgeGraph({counts})"


def _reopen_graph(path: str, edits: dict[str, Edits], fingerprint: str) -> KnowledgeGraph:
    """`edits` is keyed by store fingerprint, because the edited graph may since have been saved to `path`."""
    store = open_source(Path(path), ReadOptions())
    graph = KnowledgeGraph(store, edits.get(store.header["fingerprint"]))
    if graph.fingerprint != fingerprint:
        raise InputError(f"the graph at {path} was replaced by another while it was in use")
    return graph


def _check_triples(triples: Iterable[Sequence[str]]) -> Iterator[Sequence[str]]:
    for number, triple in enumerate(triples, 1):
        fields = tuple(triple) if isinstance(triple, Iterable) and not isinstance(triple, str) else ()
        if len(fields) != 3 or not all(isinstance(field, str) for field in fields):
            raise InputError(f"triple {number}: expected three strings (head, relation, tail), found {triple!r}")
        check_unicode("".join(fields), f"triple {number}")
        yield fields


def _check_names(names_by_id: Mapping[str, Sequence[str]]) -> Iterator[Sequence[str]]:
    for identifier, names in names_by_id.items():
        row = (identifier, names) if isinstance(names, str) else (identifier, *names)
        if not all(isinstance(field, str) for field in row) or not identifier.strip():
            raise InputError(f"names of {identifier!r}: expected an id and names that are strings, found {names!r}")
        check_unicode("".join(row), f"names of {identifier!a}")
        yield row
