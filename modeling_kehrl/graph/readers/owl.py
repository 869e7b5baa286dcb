"""Converts OWL class expressions to plain triples: `A subClassOf (p some B)` becomes `A p B`."""

from collections import defaultdict

from .base import Triples

RDF, RDFS = "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "http://www.w3.org/2000/01/rdf-schema#"
OWL, BLANK_PREFIX = "http://www.w3.org/2002/07/owl#", "_:b"
_FILLERS = [OWL + name for name in ("someValuesFrom", "hasValue", "onClass", "allValuesFrom")]
_CARDINALITIES = [OWL + name for name in ("qualifiedCardinality", "minQualifiedCardinality")]
_AXIOMS = (RDFS + "subClassOf", OWL + "equivalentClass", RDF + "type")
_INDIVIDUAL_TERMS = {OWL + name for name in ("sameAs", "differentFrom", "Thing", "NamedIndividual")}
_SYNTAX_NAMESPACES = (OWL, "http://www.w3.org/2003/11/swrl#")


class ClassExpressions:
    """Collects the statements about blank nodes, which are resolved when the file has been read."""

    def __init__(self) -> None:
        self._fields: dict[str, dict[str, str]] = defaultdict(dict)
        self._axioms: list[tuple[str, str, str]] = []
        self._syntax_nodes: set[str] = set()

    def add_statement(self, subject: str, predicate: str, value: str) -> None:
        terms = (predicate, value) if predicate == RDF + "type" else (predicate,)
        is_syntax = any(term.startswith(_SYNTAX_NAMESPACES) and term not in _INDIVIDUAL_TERMS for term in terms)
        if is_syntax:
            self._syntax_nodes.update(node for node in (subject, value) if node.startswith(BLANK_PREFIX))
        if not subject.startswith(BLANK_PREFIX):
            self._axioms += [(subject, predicate, value)] * (predicate in _AXIOMS)
        elif (is_syntax and not predicate.startswith(OWL + "annotated")) or predicate in (RDF + "first", RDF + "rest"):
            self._fields[subject][predicate] = value

    def _list_members(self, node: str) -> dict[str, str]:
        """Returns each node of an RDF list with its member."""
        members = {}
        while node not in members and RDF + "first" in (fields := self._fields.get(node, {})):
            members[node], node = fields[RDF + "first"], fields.get(RDF + "rest", "")
        return members

    def find_syntax_nodes(self) -> set[str]:
        """Returns the blank nodes of restrictions, axiom annotations, rules and their lists."""
        return self._syntax_nodes.union(*map(self._list_members, self._syntax_nodes))

    def derive_triples(self) -> Triples:
        """Yields what restrictions and intersections entail. Unions, complements and upper bounds entail no edge."""
        for subject, predicate, expression in self._axioms:
            pending, visited = [expression], set[str]()
            while pending:
                if not (node := pending.pop()).startswith(BLANK_PREFIX):
                    yield subject, RDFS + "subClassOf" if predicate != RDF + "type" else predicate, node
                elif node not in visited:
                    visited.add(node)
                    fields = self._fields.get(node, {})
                    pending += self._list_members(fields.get(OWL + "intersectionOf", "")).values()
                    relation = fields.get(OWL + "onProperty", BLANK_PREFIX)
                    filler = next((fields[name] for name in _FILLERS if name in fields), BLANK_PREFIX)
                    may_be_absent = OWL + "onClass" in fields and all(fields.get(c, "0") == "0" for c in _CARDINALITIES)
                    if not (may_be_absent or relation.startswith(BLANK_PREFIX) or filler.startswith(BLANK_PREFIX)):
                        yield subject, relation, filler
