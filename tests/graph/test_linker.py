import unicodedata
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from modeling_kehrl.graph import KnowledgeGraph
from modeling_kehrl.graph.coreference import DependentSenses
from modeling_kehrl.sample import SAMPLES

ENTITIES = {
    "nyc": ["New York City", "New York"],
    "york": ["York"],
    "india": ["India", "in"],
    "tonga": ["Tonga", "to"],
    "nl": ["Netherlands", "the Netherlands"],
    "us": ["United States", "US"],
    "novel": ["It"],
    "song": ["During"],
    "band": ["The Who"],
    "planet": ["Mercury"],
    "metal": ["mercury"],
    "firm": ["Apple Inc.", "Apple"],
    "cafe": ["Café Müller"],
    "city": ["city"],
    "jazz": ["jazz"],
    "year": ["1984"],
    "language": ["C++", "C"],
}
CHINESE = ["北京", "北京大学", "中国", "我们", "可以", "的", "水稻", "维生素B12", "iPhone", "B1"]


@pytest.fixture
def graph():
    return KnowledgeGraph.from_triples([("nyc", "in", "us"), ("york", "near", "nl")], ENTITIES)


def build_chain_graph(names, relation="related to"):
    return KnowledgeGraph.from_triples((head, relation, tail) for head, tail in pairwise(names))


def link_names(graph, text):
    return [text[mention.start : mention.end] for mention in sorted(graph.link(text))]


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ("New York City is not York.", ["New York City", "York"]),
        ("Yorkshire, NewYork, York2 and Yorké", []),
        ("York's (C++) jazz-band at Apple Inc.", ["York", "C++", "jazz", "Apple Inc."]),
        ("  New \t York\nand\u00a0India ", ["New \t York", "India"]),
        ("Cafe\u0301 Mu\u0308ller, York", ["Cafe\u0301 Mu\u0308ller", "York"]),
        ("Jazz came from the Netherlands", ["Jazz", "Netherlands"]),
        ("It went to us in 1984. During C class, the city slept.", []),
        ("The Who toured the US", ["The Who", "US"]),
        ("\0York\ud83d", ["York"]),
        ("", []),
    ],
)
def test_the_longest_name_between_word_boundaries_is_linked(graph, text, mentions):
    assert link_names(graph, text) == mentions


def test_names_are_linked_inside_unspaced_chinese():
    text = "我们可以在中国的北京大学用iPhone查水稻和维生素B12，不查B12或iPhoney。"
    assert link_names(build_chain_graph(CHINESE), text) == ["中国", "北京大学", "iPhone", "水稻", "维生素B12"]


def test_a_word_with_vowel_signs_is_not_split():
    assert link_names(build_chain_graph(["गंगा", "कमल"]), "कमला गंगा") == ["गंगा"]


def test_function_words_are_those_of_the_graphs_language():
    graph = KnowledgeGraph.from_triples([("Dans", "lieu de naissance", "France"), ("avec", "pays d'origine", "Paris")])
    assert link_names(graph, "Dans la France avec Paris") == ["France", "Paris"]


def test_an_ambiguous_name_keeps_every_sense_with_the_exact_spelling_first(graph):
    (mention,) = graph.link("Mercury")
    assert [graph.entity_id(entity) for entity in mention.entities] == ["planet", "metal"]
    assert graph.find_senses("Mercury") == mention.entities[:1]
    assert graph.find_senses("Jazz") == ()


def test_a_label_outranks_an_alias_and_then_triples_decide():
    names = {"alias": ["Java Sea", "Java"], "small": ["Java"], "large": ["Java"]}
    graph = KnowledgeGraph.from_triples([("alias", "p", "x"), ("alias", "p", "y"), ("large", "p", "x")], names)
    assert [graph.entity_id(entity) for entity in graph.find_senses("Java")] == ["large", "small", "alias"]


def test_the_best_mentions_are_kept_rather_than_the_first(graph):
    text = "Apple and jazz in New York City"
    assert [text[mention.start : mention.end] for mention in graph.link(text, max_mentions=1)] == ["New York City"]


def test_a_common_word_is_skipped_with_a_reason(graph):
    text = "It is an apple in a city, 1984 C"
    assert graph.link(text) == []
    assert {text[skip.start : skip.end]: skip.reason for skip in graph.find_skipped_matches(text)} == {
        "It": "one of the language's commonest words",
        "apple": "the graph spells it with a capital",
        "in": "one of the language's commonest words",
        "city": "an everyday word or phrase",
        "1984": "a number or symbol",
        "C": "a single character",
    }


def test_a_lower_case_graph_links_its_terms_but_not_a_common_word():
    graph = build_chain_graph(["aspirin", "pain", "heart failure", "lead", "anaemia", "fever", "iron"])
    assert link_names(graph, "Aspirin may lead to heart failure or pain") == ["Aspirin", "heart failure", "pain"]


def test_a_commonsense_graph_links_common_nouns():
    assert link_names(build_chain_graph(["dog", "water", "house", "food", "it"]), "Water it, dog") == ["Water", "dog"]


NAMES = [name for names in ENTITIES.values() for name in names]
TEXTS = st.lists(
    st.sampled_from([*NAMES, " ", " ", "  ", "\n", ".", "e\u0301", "\u0301", "字", "x", "각"]), max_size=12
)
PROPERTY = settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))


@PROPERTY
@given(TEXTS.map("".join), st.sampled_from(["NFC", "NFD"]))
def test_mentions_are_disjoint_ranked_and_scored_by_their_text_alone(graph, text, form):
    text = unicodedata.normalize(form, text)
    mentions = graph.link(text)
    assert all(a.end <= b.start for a, b in pairwise(sorted(mentions)))
    assert all(a.score >= b.score for a, b in pairwise(mentions))
    for start, end, entities, score in mentions:
        if not isinstance(entities, DependentSenses):
            assert graph.link(text[start:end]) == [(0, end - start, entities, score)]


@PROPERTY
@given(TEXTS.map("".join))
def test_spacing_and_decomposed_accents_do_not_change_what_is_linked(graph, text):
    variant = unicodedata.normalize("NFD", text).replace(" ", " \t")
    assert [mention[2:] for mention in graph.link(variant)] == [mention[2:] for mention in graph.link(text)]


def test_a_chinese_name_may_begin_or_end_a_word_but_not_span_two():
    graph = KnowledgeGraph.from_triples([(name, "是", "词") for name in ("和服", "北京", "雪鹀", "华人")])
    text = "制造和服务在北京市，中华人民共和国有大雪鹀，她穿和服。"
    assert [(text[m.start : m.end], m.start) for m in sorted(graph.link(text))] == [
        ("北京", 6),
        ("雪鹀", 19),
        ("和服", 24),
    ]
    assert [match.reason for match in graph.find_skipped_matches(text)] == ["parts of other words"] * 2


def test_the_prefix_table_in_chinese_loses_no_mention():
    graph, text = KnowledgeGraph.load(SAMPLES["zh"].graph), SAMPLES["zh"].corpus.read_text(encoding="utf-8")
    text = " ".join(text.split()) + " xiPhone (iPhone) 琵琶"
    plain = [match[:2] for match in graph._matcher._scan_text(text, skipped=[])]
    assert [mention[:2] for mention in sorted(graph.link(text))] == plain
    assert len(plain) > 50
