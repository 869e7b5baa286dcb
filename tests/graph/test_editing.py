import pickle
import random

import pytest
import tiny

from modeling_kehrl import InputError, KehrlProcessor, KnowledgeGraph, explain
from modeling_kehrl.graph.store import STORE_NAME, Store

NAMES = {"Q1": ["Tim Cook", "Cook"], "Q2": ["Apple"], "Q3": ["Apple"], "Q4": ["Mobile"], "Q5": ["Compaq"]}
TRIPLES = [("Q1", "P1", "Q2"), ("Q1", "P1", "Q5"), ("Q1", "P2", "Q4")]
RELATIONS = {"P1": "employer", "P2": "place of birth"}


def list_facts(graph, candidates=slice(None)):
    rows = graph.triples[candidates].tolist()
    return sorted(
        (graph.entity_id(h), graph.relation_id(r), graph.relation_name(r), graph.entity_id(t)) for h, r, t in rows
    )


@pytest.fixture
def graph():
    return KnowledgeGraph.from_triples(TRIPLES, NAMES, RELATIONS)


@pytest.mark.parametrize(
    ("edit", "triples"),
    [
        ({}, TRIPLES),
        ({"add": [("Cook", "likes", "Tea")]}, [*TRIPLES, ("Q1", "likes", "Tea")]),
        ({"change": [("Tim Cook", "employer", "Q3")]}, [("Q1", "P1", "Q3"), TRIPLES[2]]),
        ({"remove": [("Q1", "place_of_birth", "Mobile")]}, TRIPLES[:2]),
    ],
)
def test_an_edited_graph_equals_one_built_from_the_edited_facts(edit, triples, graph):
    assert list_facts(graph.edit(**edit)) == list_facts(KnowledgeGraph.from_triples(triples, NAMES, RELATIONS))
    assert graph.num_triples == 3


@pytest.mark.parametrize("seed", range(10))
def test_successive_edits_read_and_link_as_a_compiled_graph_does(seed, tmp_path):
    rng = random.Random(seed)
    names = [
        "Ada",
        "Ada Quill",
        "quill",
        "Quill",
        "Quill Pen",
        "zither",
        "Zither",
        "The",
        "北京",
        "北京大学",
        "x" * 300,
    ]
    text = "Ada Quill Pen. Zither or zither? The quill of Ada 在北京大学和北京 " + "x" * 200

    def sample_triples(count, candidates):
        return {
            (rng.choice(candidates), rng.choice(["owns", "lives_in", "likes"]), rng.choice(candidates))
            for _ in range(count)
        }

    def list_links(graph):
        return sorted((m.start, m.end, [*map(graph.entity_id, m.entities)]) for m in graph.link(text))

    triples = sample_triples(8, rng.sample(names, 5))
    graph = KnowledgeGraph.from_triples(triples)
    for _ in range(3):
        remove, add = rng.sample(sorted(triples), 2), sorted(sample_triples(3, names))
        graph, triples = graph.edit(add=add, remove=remove), triples.difference(remove).union(add)
        graph.save(tmp_path)
        compiled = KnowledgeGraph.from_triples(triples)
        for edited in (graph, KnowledgeGraph.load(tmp_path), pickle.loads(pickle.dumps(graph))):
            assert edited.fingerprint == graph.fingerprint
            assert edited.triples.tolist() == sorted(edited.triples.tolist())
            assert list_facts(edited) == list_facts(compiled)
            assert list_links(edited) == list_links(compiled)
            for entity in set(edited.triples[:, ::2].ravel().tolist()):
                compiled_entity = compiled.find_entity(edited.entity_id(entity))
                assert edited.entity_names(entity) == compiled.entity_names(compiled_entity)
                for hops in (1, 2):
                    assert list_facts(edited, edited.neighbours(entity, hops)) == list_facts(
                        compiled, compiled.neighbours(compiled_entity, hops)
                    )
        graph = rng.choice([graph, KnowledgeGraph.load(tmp_path)])


def test_a_removed_fact_is_not_in_the_saved_file(graph, tmp_path):
    graph.edit(remove=[TRIPLES[0]]).save(tmp_path)
    store = Store(tmp_path / STORE_NAME)
    assert store.get_array("triples").tolist() == graph.triples[1:].ravel().tolist()
    assert not any(store.header["edits"])


def test_an_edit_compiles_nothing_and_writes_nothing(graph, monkeypatch, tmp_path):
    monkeypatch.setenv("KEHRL_CACHE", str(tmp_path / "later"))
    monkeypatch.setattr("modeling_kehrl.graph.cache.compile_graph", None)
    assert graph.edit(add=[("Ada Quill", "likes", "Tea")]).fingerprint != graph.fingerprint
    assert not (tmp_path / "later").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"add": [("Apple", "makes", "phones")]}, "is the name of Q2, Q3"),
        ({"add": [("Q1", "P1", " ")]}, "empty field"),
        ({"add": ("Q1", "P1", "Q2")}, "expected three strings"),
        ({"change": [("Tim Cok", "employer", "Q2")]}, "cannot change"),
        ({"remove": [("Q1", "employer", "Mobile")]}, "cannot remove"),
    ],
)
def test_an_edit_that_is_ambiguous_or_misses_is_refused(edit, message, graph):
    with pytest.raises(InputError, match=message):
        graph.edit(**edit)


def test_a_processor_reads_a_swapped_graph_at_once(graph):
    model = tiny.build_model()
    processor = KehrlProcessor(tiny.get_tokenizer(), graph, model.config)

    def tails():
        return {triple.tail for triple in explain(model, processor, "Tim Cook [MASK]").mentions[0].triples}

    assert tails() == {"Apple", "Compaq", "Mobile"}
    processor.graph = graph.edit(change=[("Tim Cook", "employer", "Pixar")])
    assert tails() == {"Pixar", "Mobile"}
