"""The model-free linker matches variant spellings, defined abbreviations and short names."""

import pickle

import pytest

from modeling_kehrl.graph import KnowledgeGraph
from modeling_kehrl.graph.abbreviations import find_definitions

NAMES = {
    "cook": ["Tim Cook"],
    "firm": ["Zentara Robotics"],
    "router": ["edge router"],
    "battery": ["battery"],
    "tumors": ["Neoplasms"],
    "model": ["X200"],
    "college": ["St Ebrin's College"],
    "effect": ["Venn-Harlack effect"],
    "disease": ["Huntington disease"],
    "station": ["FROSTVANE STATION"],
    "supplier": ["BORELUX"],
    "dystrophy": ["myotonic dystrophy"],
    "diabetes": ["diabetes mellitus", "DM"],
    "india": ["India", "IN"],
    "who": ["WHO"],
    "berlin": ["Berlin"],
    "william": ["William"],
    "africa": ["Africa"],
    "south_africa": ["South Africa"],
    "taiwan": ["台湾"],
    "library": ["圖書館"],
}


@pytest.fixture(scope="module")
def graph():
    return KnowledgeGraph.from_triples([("cook", "leads", "firm"), ("firm", "makes", "model")], NAMES)


def link_ids(graph, text):
    return [(text[m.start : m.end], graph.entity_id(m.entities[0])) for m in sorted(graph.link(text))]


@pytest.mark.parametrize(
    ("span", "entity_id"),
    [
        *((span, "cook") for span in ("tim cook", "TIM COOK", "Ｔｉｍ　Ｃｏｏｋ")),
        *((span, "router") for span in ("edge routers", "Edge Router", "edge-router")),
        *((span, "college") for span in ("St Ebrin’s College", "St Ebrins College", "st ebrin college")),
        *((span, "effect") for span in ("Venn–Harlack effect", "Venn Harlack effects")),
        *((span, "model") for span in ("x200", "X200s", "Ｘ２００")),
        ("batteries", "battery"),
        ("neoplasm", "tumors"),
        ("Huntington's disease", "disease"),
        ("Frostvane Station", "station"),
        ("Borelux", "supplier"),
        ("berlin", "berlin"),
        ("臺灣", "taiwan"),
        ("图书馆", "library"),
    ],
)
def test_a_variant_links_to_its_entity(graph, span, entity_id):
    assert link_ids(graph, f"what about {span} now?") == [(span, entity_id)]


@pytest.mark.parametrize("text", ["in", "In time", "Who is it", "who", "Williams", "a cook", "dm"])
def test_an_ordinary_word_or_another_name_is_not_a_variant(graph, text):
    assert graph.link(text) == []


def test_a_large_graph_needs_more_evidence_for_a_lower_case_word():
    names = {"film": ["Falcon"], "city": ["Montpellier"], "novel": ["The Violin"], "cook": ["Tim Cook"]}
    filler = {f"e{index}": [f"Q{index}x"] for index in range(20_000)}
    triples = [("city", "has", f"e{index}") for index in range(50)]
    text = "tim cook took the violin and a falcon to montpellier"
    for entities, expected in ((names, ["cook", "novel", "film", "city"]), (names | filler, ["cook", "city"])):
        assert [entity for _, entity in link_ids(KnowledgeGraph.from_triples(triples, entities), text)] == expected


def test_a_defined_abbreviation_overrides_the_graphs_alias(graph):
    links = link_ids(graph, "DM is common. Myotonic dystrophy (DM) is not, and DM is inherited.")
    assert [entity_id for _, entity_id in links] == ["diabetes", "dystrophy", "dystrophy", "dystrophy"]


@pytest.mark.parametrize(
    ("text", "long_forms"),
    [
        ("with adenomatous polyposis coli (APC) in", ["adenomatous polyposis coli"]),
        ("the heat shock transcription factor (HSF; see below)", ["heat shock transcription factor"]),
        ("as shown (Figure 2) and (see above) or (XYZ)", []),
    ],
)
def test_definitions_follow_schwartz_and_hearst(text, long_forms):
    assert [text[start:end] for _, start, end in find_definitions(text)] == long_forms


def test_a_short_name_links_only_after_the_full_name(graph):
    text = "Cook spoke. Tim Cook leads Zentara Robotics. When Cook joined Zentara, Mary Cook left the Cook Islands."
    expected = [("Tim Cook", "cook"), ("Zentara Robotics", "firm"), ("Cook", "cook"), ("Zentara", "firm")]
    assert link_ids(graph, text) == expected
    assert link_ids(graph, "South Africa is in Africa")[1] == ("Africa", "africa")


def test_variants_follow_edits_through_saving_and_pickling(graph, tmp_path):
    edited = graph.edit(add=[("Quillon Sensor", "part of", "X200")], remove=[("cook", "leads", "firm")])
    edited.save(tmp_path)
    for copy in (edited, KnowledgeGraph.load(tmp_path), pickle.loads(pickle.dumps(edited))):
        assert link_ids(copy, "tim cook sells quillon sensors") == [("quillon sensors", "Quillon Sensor")]
    assert link_ids(graph, "tim cook sells quillon sensors") == [("tim cook", "cook")]


def test_a_compiled_graph_links_without_a_writable_cache(graph, tmp_path, monkeypatch):
    graph.save(tmp_path / "graph")
    (tmp_path / "file").touch()
    monkeypatch.setenv("KEHRL_CACHE", str(tmp_path / "file" / "cache"))
    assert link_ids(KnowledgeGraph.load(tmp_path / "graph"), "tim cook") == [("tim cook", "cook")]
