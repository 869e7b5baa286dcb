"""OBO flat files, such as the Gene Ontology. Obsolete terms are skipped, and imports are not followed."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...utils.errors import InputError
from ...utils.files import read_lines
from .base import Catalog, Triples
from .table import MAX_LINE_LENGTH, GraphFile

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)')
_SYNONYM_TAGS = ("synonym", "exact_synonym", "narrow_synonym", "broad_synonym", "related_synonym")
_RELATION_TAGS = {"is_a": "is_a", "instance_of": "instance_of", "relationship": "", "intersection_of": "is_a"}
_WHITESPACE_ESCAPES = {"n": " ", "t": " ", "W": " "}


def recognize_file(file: GraphFile) -> bool:
    return file.type == ".obo" or (file.type == ".txt" and file.prefix.startswith("format-version:"))


def _parse_text(value: str) -> str:
    """Returns a tag's text, without its quotes, escapes and references."""
    text = match[1] if (match := _QUOTED.match(value)) else value
    return re.sub(r"\\(.)", lambda escape: _WHITESPACE_ESCAPES.get(escape[1], escape[1]), text)


def _read_stanzas(path: Path) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """Yields each stanza's type and the values of its tags. The first stanza is the file's header."""
    from obonet.read import parse_tag_line  # imports networkx

    stanza_type, tags = "", dict[str, list[Any]]()
    for number, line in enumerate(map(str.strip, read_lines(path, MAX_LINE_LENGTH)), 1):
        if line.startswith("["):
            yield stanza_type, tags
            stanza_type, tags = line[1:].partition("]")[0], {}
        elif line and not line.startswith("!"):
            if ":" not in line[1:]:
                raise InputError(f"{path}, line {number}: expected `tag: value`, found {line[:40]!r}")
            clause = parse_tag_line(line)
            # The parser would take an exclamation mark inside quotes for a comment.
            is_quoted = (clause.value or "").startswith('"')
            tags.setdefault(clause.tag, []).append(line[line.index('"') :] if is_quoted else clause.value)
    yield stanza_type, tags


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    default_namespace = ""
    for stanza_type, tags in _read_stanzas(file.path):
        key, name, namespace, definition = (tags.get(tag, [""])[0] for tag in ("id", "name", "namespace", "def"))
        if not stanza_type:
            default_namespace = tags.get("default-namespace", [""])[0]
        elif not key:
            raise InputError(f"{file.path}: a [{stanza_type}] stanza has no id{f' ({name})' * bool(name)}")
        elif stanza_type == "Typedef":
            catalog.add_relation(key, _parse_text(name))
        elif tags.get("is_obsolete") == ["true"]:
            catalog.excluded_keys.add(key)
        else:
            names = map(_parse_text, [name or key, *(value for tag in _SYNONYM_TAGS for value in tags.get(tag, ()))])
            catalog.add_entity(key, names, "", namespace or default_namespace, _parse_text(definition))
            for tag, default_relation in _RELATION_TAGS.items():
                for words in map(str.split, tags.get(tag, ())):
                    yield (key, words[0], words[1]) if words[1:] else (key, default_relation, "".join(words))
