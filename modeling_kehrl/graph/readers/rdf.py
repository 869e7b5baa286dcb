"""RDF in any syntax, including OWL and SKOS. Labels and synonyms become names, and other statements triples."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...utils.errors import InputError
from ...utils.files import open_file
from ..text import derive_name, strip_markup
from .base import DESCRIPTION, TYPE, Catalog, Triples
from .owl import BLANK_PREFIX, OWL, RDF, RDFS, ClassExpressions
from .table import GraphFile

_SYNTAXES = {".nt": "N_TRIPLES", ".nq": "N_QUADS", ".ttl": "TURTLE", ".trig": "TRIG", ".n3": "N3", ".jsonld": "JSON_LD"}
_XML_TYPES = (".rdf", ".rdfs", ".owl", ".xml")
RDF_TYPES = (*_SYNTAXES, *_XML_TYPES)

_SKOS, _SKOS_XL = "http://www.w3.org/2004/02/skos/core#", "http://www.w3.org/2008/05/skos-xl#"
_OBO, _OBO_IN_OWL = "http://purl.obolibrary.org/obo/", "http://www.geneontology.org/formats/oboInOwl#"
_SCHEMA = ("http://schema.org/", "https://schema.org/")
# In order of precedence: an entity's first name is its label.
_LABELS = [RDFS + "label", _SKOS + "prefLabel", *(s + "name" for s in _SCHEMA), "http://xmlns.com/foaf/0.1/name"]
_ALIASES = [_SKOS + "altLabel", _SKOS + "hiddenLabel", *(s + "alternateName" for s in _SCHEMA), _OBO + "IAO_0000118"]
_ALIASES += [f"{_OBO_IN_OWL}has{scope}Synonym" for scope in ("Exact", "Narrow", "Related", "Broad")]
_NAME_RANKS = {predicate: rank for rank, predicate in enumerate(_LABELS + _ALIASES)}
_ATTRIBUTES = {_OBO + "IAO_0000115": DESCRIPTION, _OBO_IN_OWL + "hasOBONamespace": TYPE}
# An ontology uses these without labeling them.
_KNOWN_LABELS = {_OBO + "BFO_0000050": "part of", _OBO + "BFO_0000051": "has part"}
_SPECIAL_PREFIXES = (_SKOS_XL, _OBO_IN_OWL, _SKOS + "definition", RDF + "value", OWL + "deprecated", *_ATTRIBUTES)
_WIKIDATA_CLAIM, _WIKIDATA_ENTITY = "http://www.wikidata.org/prop/direct/", "http://www.wikidata.org/entity/"
_ALL_LANGUAGES = "mul"  # Wikidata's tag for a label that is the same in every language

_SCHEMA_CONTEXT = re.compile(r'("@context"\s*:\s*\[?\s*)"https?://schema\.org/?"')
_LOCAL_SCHEMA_CONTEXT = r'\1{"@vocab": "http://schema.org/", "id": "@id", "type": "@type"}'
_MAX_XML_ENTITY_LENGTH = 10_000


def recognize_file(file: GraphFile) -> bool:
    if file.type in (".json", ".xml"):
        return bool(re.search(r'"@(context|graph|id)"\s*:|<(\w+:)?RDF\b', file.prefix))
    return file.type in RDF_TYPES


def _detect_syntax(file: GraphFile) -> str:
    """Protégé saves every syntax as `.owl`, so the content decides."""
    if file.type not in _XML_TYPES:
        return _SYNTAXES.get(file.type, "JSON_LD")
    if re.search(r"<Ontology\b|^(Prefix|Ontology)[(:]", file.prefix, re.MULTILINE) and ":RDF" not in file.prefix:
        raise InputError(f"{file.path} is in an OWL syntax that is not RDF; save it as RDF/XML or Turtle")
    lengths: dict[str, int] = {}
    for name, _, text in re.findall(r"<!ENTITY\s+(\S+)\s+([\"'])(.*?)\2", file.prefix, re.DOTALL):
        lengths[name] = len(text) + sum(lengths.get(reference, 0) for reference in re.findall(r"&([^&;]+);", text))
        if lengths[name] > _MAX_XML_ENTITY_LENGTH:
            raise InputError(
                f"{file.path}: the XML entity {name} expands to over {_MAX_XML_ENTITY_LENGTH:,} characters"
            )
    return "RDF_XML" if re.match(r"\s*<([?!]|[\w:]+\s)", file.prefix) else "TURTLE"


def _parse_statements(file: GraphFile) -> Iterator[Any]:
    """The parser has no document loader, so it fetches no context, import or entity."""
    import pyoxigraph

    syntax = _detect_syntax(file)
    with open_file(file.path) as stream:
        if syntax == "JSON_LD" and _SCHEMA_CONTEXT.search(file.prefix):
            stream = io.StringIO(_SCHEMA_CONTEXT.sub(_LOCAL_SCHEMA_CONTEXT, stream.read()))
        try:
            yield from pyoxigraph.parse(
                stream, getattr(pyoxigraph.RdfFormat, syntax), base_iri="file:///", lenient=True
            )
        except SyntaxError as error:
            if "remote context" in str(error):
                raise InputError(
                    f"{file.path} has a remote @context, which is never fetched; paste it into the file"
                ) from None
            raise


class _RdfReader:
    """Streams plain statements, and collects names and indirect statements until the end of the file."""

    def __init__(self, language: str, catalog: Catalog) -> None:
        self._catalog, subtags = catalog, language.lower().replace("_", "-").split("-")
        self._languages = ["-".join(subtags[:count]) for count in range(len(subtags), 0, -1)]  # en-gb, en
        self._names: dict[str, str] = {}  # each subject's ranked names, joined: a list for each would take more memory
        self._resources, self._is_plain, self._relations = set[str](), dict[str, bool](), set[str]()
        self._blank_ids, self._blank_types = dict[str, str](), dict[str, str]()
        self._best_ranks, self._fallback_values = dict[tuple[str, str], int](), list[tuple[int, str, str, str]]()
        # SKOS-XL labels and AGROVOC's definitions are resources that carry their text.
        self._references, self._texts = list[tuple[str, str, str]](), defaultdict[str, list[tuple[str, str]]](list)
        self._expressions = ClassExpressions()

    def _rank_language(self, language: str) -> int | None:
        """Lower is better: the chosen language, its fallbacks, untagged text and regional variants, then `mul`."""
        if language in self._languages:
            return self._languages.index(language)
        is_accepted = language in ("", _ALL_LANGUAGES) or language.startswith(f"{self._languages[0]}-")
        return len(self._languages) + 1 + (language == _ALL_LANGUAGES) if is_accepted else None

    def read_triples(self, statements: Iterator[Any]) -> Triples:
        from pyoxigraph import BlankNode, Literal, NamedNode

        def format_term(term: Any) -> str:
            if type(term) is BlankNode:  # the parser may generate random ids
                return self._blank_ids.setdefault(term.value, f"{BLANK_PREFIX}{len(self._blank_ids)}")
            return str(getattr(term, "value", term))

        is_plain, add_resource = self._is_plain, self._resources.add
        for statement in statements:
            subject, predicate, value = statement.subject, statement.predicate.value, statement.object
            if type(value) is NamedNode and type(subject) is NamedNode and is_plain.get(predicate):
                add_resource(subject := subject.value)
                add_resource(value := value.value)
                yield subject, predicate, value
                continue
            language = (value.language or "").lower() if type(value) is Literal else None
            if language and self._rank_language(language) is None:
                if predicate == _SKOS_XL + "literalForm" and type(subject) is NamedNode:
                    self._catalog.excluded_keys.add(subject.value)
            else:
                yield from self._read_statement(format_term(subject), predicate, format_term(value), language)
        yield from self._resolve_statements()
        self._add_names()

    def _read_statement(self, subject: str, predicate: str, value: str, language: str | None) -> Triples:
        """`language` is None unless `value` is a literal."""
        rank = self._rank_language(language or "") or 0
        if language is not None and predicate in _NAME_RANKS:
            name = f"{chr(_NAME_RANKS[predicate] + 1)}{chr(rank + 1)}{value.replace(chr(0), '')}"
            self._names[subject] = f"{self._names[subject]}\0{name}" if subject in self._names else name
            return
        is_plain = self._is_plain.setdefault(predicate, not predicate.startswith(_SPECIAL_PREFIXES))
        if not is_plain and self._consume_statement(subject, predicate, value, language):
            return
        if subject.startswith(BLANK_PREFIX) or (language is None and value.startswith(BLANK_PREFIX)):
            self._expressions.add_statement(subject, predicate, value)
            if predicate.endswith("ns#type"):
                self._blank_types.setdefault(subject, value)
        self._resources.update((subject,) if language is not None else (subject, value))
        self._relations.add(predicate)
        value = value if language is None else strip_markup(value)
        if language:  # a value in a fallback language is kept only if its subject and predicate have no better one
            self._best_ranks[subject, predicate] = min(rank, self._best_ranks.get((subject, predicate), rank))
            if language in (*self._languages[1:], _ALL_LANGUAGES):
                self._fallback_values.append((rank, subject, predicate, value))
                return
        yield subject, predicate, value

    def _consume_statement(self, subject: str, predicate: str, value: str, language: str | None) -> bool:
        """Handles the vocabulary of SKOS-XL and of the OBO Foundry. Returns whether the statement is no triple."""
        if predicate in _ATTRIBUTES:
            self._catalog.add_attribute(subject, _ATTRIBUTES[predicate], value)
        elif predicate in (_SKOS_XL + "literalForm", RDF + "value") and language is not None:
            self._texts[subject].append((value, language))
        elif predicate.startswith((_SKOS_XL, _SKOS)) and language is None:
            self._references.append((subject, predicate.replace(_SKOS_XL, _SKOS), value))
            return predicate.startswith(_SKOS_XL)  # a definition without a text stays a triple
        elif predicate == OWL + "deprecated" and subject.startswith(_OBO) and value == "true":
            self._catalog.excluded_keys.add(subject)
        return predicate.startswith((_SKOS_XL, _OBO_IN_OWL, *_ATTRIBUTES))

    def _resolve_statements(self) -> Triples:
        excluded = self._catalog.excluded_keys
        for subject, predicate, node in self._references:
            if node in self._texts or predicate in _NAME_RANKS:
                excluded.add(node)
            for text, language in self._texts.get(node, ()) if predicate.endswith(("Label", "definition")) else ():
                yield from self._read_statement(subject, predicate, text, language)
        yield from ((s, p, value) for rank, s, p, value in self._fallback_values if rank == self._best_ranks[s, p])
        for triple in self._expressions.derive_triples():
            self._relations.add(triple[1])
            yield triple
        excluded |= self._expressions.find_syntax_nodes()

    def _list_names(self, iri: str) -> list[str]:
        joined = self._names.get(iri) or self._names.get(iri.replace(_WIKIDATA_CLAIM, _WIKIDATA_ENTITY))
        names = sorted(joined.split("\0")) if joined else []
        if iri.startswith(BLANK_PREFIX) and not names:
            return [f"{derive_name(self._blank_types.get(iri, 'node'))} {iri.removeprefix(BLANK_PREFIX)}"]
        has_label = names and ord(names[0][0]) <= len(_LABELS)
        return ([] if has_label else [_KNOWN_LABELS.get(iri) or derive_name(iri)]) + [name[2:] for name in names]

    def _add_names(self) -> None:
        for iri in self._relations:
            self._catalog.add_relation(iri, self._list_names(iri)[0])
        while self._resources:
            self._catalog.add_entity(iri := self._resources.pop(), self._list_names(iri))


def read_triples(file: GraphFile, catalog: Catalog) -> Triples:
    return _RdfReader(file.options.language, catalog).read_triples(_parse_statements(file))
