"""RDF syntaxes, OWL, SKOS-XL and OBO."""

import pyoxigraph
import pytest

from modeling_kehrl import InputError, KnowledgeGraph

PREFIXES = """@prefix : <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix obo: <http://purl.obolibrary.org/obo/> .
@prefix oio: <http://www.geneontology.org/formats/oboInOwl#> . @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> . @prefix rdf: <http://www.w3.org/1999/02/22-rdf-syntax-ns#> .
"""
ONTOLOGY = """obo:X_1 rdfs:label "fin" ; oio:hasExactSynonym "flipper" ; obo:IAO_0000115 "A limb." ;
  oio:hasDbXref "Y:1" ; oio:hasOBONamespace "anatomy" ;
  rdfs:subClassOf obo:X_2, [ a owl:Restriction ; owl:onProperty obo:BFO_0000050 ; owl:someValuesFrom obo:X_3 ],
    [ a owl:Restriction ; owl:onProperty :has ; owl:maxQualifiedCardinality 0 ; owl:onClass obo:X_3 ] .
obo:X_2 rdfs:label "limb" .
obo:X_3 rdfs:label "fish" ; owl:equivalentClass [ a owl:Class ; owl:intersectionOf
  ( :animal [ a owl:Restriction ; owl:onProperty :livesIn ; owl:hasValue :water ] [ owl:unionOf ( :red :blue ) ] ) ] .
obo:X_4 rdfs:label "obsolete paddle" ; owl:deprecated true ; rdfs:subClassOf obo:X_2 .
[] a owl:Axiom ; owl:annotatedSource obo:X_1 ; owl:annotatedTarget "flipper" ; rdfs:comment "checked" .
"""
OBO = r"""format-version: 1.2
default-namespace: anatomy
import: missing.obo

[Term]
id: X:1
name: fin
def: "A \"limb\" ! of sorts." [Y:1]
synonym: "flipper" EXACT []
is_a: X:2 {source="Y:1"} ! limb
relationship: BFO:0000050 X:3 ! fish
[Term]
id: X:2
name: limb

[Term]
id: X:3
name: fish
intersection_of: X:5
intersection_of: lives_in X:6

[Term]
id: X:4
name: obsolete paddle
is_a: X:2
is_obsolete: true

[Typedef]
id: BFO:0000050
name: part of
is_a: overlaps
"""


def list_facts(graph):
    return {(graph.entity_name(h), graph.relation_name(r), graph.entity_name(t)) for h, r, t in graph.triples}


def describe_entity(graph, name):
    (entity,) = graph.find_senses(name)
    return graph.entity_names(entity), graph.entity_type(entity), graph.entity_description(entity)


@pytest.mark.parametrize(
    ("name", "syntax"),
    [
        ("g.ttl", "TURTLE"),
        ("g.owl", "TURTLE"),
        ("g.owl", "RDF_XML"),
        ("g.xml", "RDF_XML"),
        ("g.jsonld", "JSON_LD"),
        ("g.json", "JSON_LD"),
        ("g.nq", "N_QUADS"),
    ],
)
def test_owl_restrictions_become_triples_and_synonyms_aliases_in_every_syntax(name, syntax, write_file):
    statements = pyoxigraph.parse(PREFIXES + ONTOLOGY, pyoxigraph.RdfFormat.TURTLE)
    text = pyoxigraph.serialize(statements, format=getattr(pyoxigraph.RdfFormat, syntax)).decode()
    graph = KnowledgeGraph.load(write_file(name, text))
    assert list_facts(graph) == {
        ("fin", "sub class of", "limb"),
        ("fin", "part of", "fish"),
        ("fish", "sub class of", "animal"),
        ("fish", "lives in", "water"),
    }
    assert (graph.num_entities, graph.num_relations) == (5, 3)
    assert describe_entity(graph, "fin") == (["fin", "flipper"], "anatomy", "A limb.")


def test_skos_xl_labels_and_definitions_are_resolved(write_file):
    text = """:c1 xl:prefLabel :l1, :l2 ; xl:altLabel [ xl:literalForm "maize"@en ] ;
    skos:broader :c2 ; skos:definition :d .
    :l1 a xl:Label ; xl:literalForm "corn"@en ; :created "2020" . :l2 a xl:Label ; xl:literalForm "Mais"@de .
    :d rdf:value "A grass."@en . :c2 skos:prefLabel "cereals"@en ."""
    graph = KnowledgeGraph.load(write_file("g.ttl", PREFIXES + text))
    assert list_facts(graph) == {("corn", "broader", "cereals"), ("corn", "definition", "A grass.")}
    assert (graph.num_entities, describe_entity(graph, "corn")) == (3, (["corn", "maize"], None, "A grass."))


def test_a_type_and_a_description_are_read_from_triples(write_file):
    text = f':ada a owl:NamedIndividual, :Person ; rdfs:comment "{"x" * 300}" .'
    graph = KnowledgeGraph.load(write_file("g.ttl", PREFIXES + text))
    assert describe_entity(graph, "ada") == (["ada"], "Person", "x" * 300)


def test_obo_terms(write_file):
    graph = KnowledgeGraph.load(write_file("g.obo", OBO))
    facts = {("fin", "is a", "limb"), ("fin", "part of", "fish"), ("fish", "is a", "X:5"), ("fish", "lives in", "X:6")}
    assert (list_facts(graph), graph.find_entity("X:4")) == (facts, None)
    assert describe_entity(graph, "fin") == (["fin", "flipper"], "anatomy", 'A "limb" ! of sorts.')


def test_the_schema_org_context_is_built_in(write_file):
    text = '{"@context": "https://schema.org", "name": "Ada", "worksFor": {"name": "Mint"}}'
    assert list_facts(KnowledgeGraph.load(write_file("g.jsonld", text))) == {("Ada", "works for", "Mint")}


NESTED_ENTITIES = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(5))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.jsonld", '{"@context": "context.jsonld", "name": "Ada"}', "remote @context, which is never fetched"),
        ("g.owl", '<?xml version="1.0"?><Ontology xmlns="http://www.w3.org/2002/07/owl#"/>', "save it as RDF/XML"),
        ("g.rdf", f'<!DOCTYPE r [<!ENTITY e0 "text">{NESTED_ENTITIES}]><rdf:RDF/>', "expands to over 10,000"),
        ("g.obo", "[Term]\nid: X:1\nfin\n", "line 3: expected `tag: value`"),
        ("g.graphml", "<graphml><graph>", r"g\.graphml: no element found"),
    ],
)
def test_an_unreadable_file_is_refused_with_its_cause(name, text, message, write_file):
    with pytest.raises(InputError, match=message):
        KnowledgeGraph.load(write_file(name, text))
