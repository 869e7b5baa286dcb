import pickle

import pytest

from modeling_kehrl import KnowledgeGraph
from modeling_kehrl.graph.store import STORE_NAME, Store

SECRETS = ["zzsyphilis", "lueszz", "qq77secret", "infectionzz", "diagnosiszz", "pp99secret"]


@pytest.fixture
def source(write_file):
    write_file("g/entities.tsv", "a\tAda\nb\tBob\nqq77secret\tzzsyphilis\tlueszz\tBob\nunused\tPluto\n")
    write_file("g/relations.tsv", "knows\tknows\npp99secret\tdiagnosiszz\n")
    write_file("g/descriptions.tsv", "a\tA mathematician\nqq77secret\tinfectionzz\n")
    return write_file("g/triples.tsv", "a\tknows\tb\na\tpp99secret\tqq77secret\n").parent


def remove_diagnosis(source):
    return KnowledgeGraph.load(source).edit(remove=[("a", "diagnosiszz", "zzsyphilis")])


def find_secrets(graph, directory):
    """Tries share prefixes, so their keys are searched as well as the file's bytes."""
    graph.save(directory)
    store = Store(directory / STORE_NAME)
    content = store.path.read_bytes().decode("latin-1") + str(
        [store.get_trie(name).keys() for name in ("ids", "names")]
    )
    return [secret for secret in SECRETS if secret in content.lower()]


@pytest.mark.parametrize(
    "build_graph",
    [
        lambda source: KnowledgeGraph.load(source, drop_relations=["diagnosiszz"]),
        lambda source: KnowledgeGraph.load(source, keep_relations=["knows", "description"]),
        remove_diagnosis,
        lambda source: remove_diagnosis(source).drop_entities([]),
        lambda source: (graph := KnowledgeGraph.load(source)).drop_entities([graph.find_entity("qq77secret")]),
        lambda source: (
            remove_diagnosis(source)
            .edit(add=[("a", "diagnosiszz", "lueszz")])
            .edit(remove=[("a", "diagnosiszz", "lueszz")])
        ),
    ],
)
def test_saved_graph_omits_what_only_dropped_facts_used(build_graph, source, tmp_path):
    assert find_secrets(KnowledgeGraph.load(source), tmp_path / "original") == SECRETS
    assert find_secrets(build_graph(source), tmp_path / "saved") == []
    loaded = KnowledgeGraph.load(tmp_path / "saved")
    assert all(map(loaded.find_senses, ["Ada", "Bob", "Pluto", "A mathematician"]))


def test_changed_tail_is_omitted(source, tmp_path):
    graph = KnowledgeGraph.load(source).edit(change=[("a", "diagnosiszz", "flu")])
    assert find_secrets(graph, tmp_path / "saved") == ["diagnosiszz", "pp99secret"]


def test_edited_graph_keeps_its_indices_and_links_when_saved(source, tmp_path):
    original, edited, text = KnowledgeGraph.load(source), remove_diagnosis(source), "Ada, Bob, lueszz, Pluto"
    edited.save(tmp_path / "saved")
    for graph in (edited, KnowledgeGraph.load(tmp_path / "saved"), pickle.loads(pickle.dumps(edited))):
        assert (graph.record, graph.link(text)) == (edited.record, edited.link(text))
        assert graph.find_senses("Bob") == (original.find_entity("b"),)
        assert graph.find_entity("unused") == original.find_entity("unused")
        assert graph.find_entity("qq77secret") is None
        assert graph.entity_names(original.find_entity("qq77secret")) == ["[removed]"]


@pytest.mark.parametrize(
    "build_graph",
    [
        lambda source: KnowledgeGraph.load(source, drop_relations=["diagnosis"]),
        lambda source: KnowledgeGraph.load(source).edit(remove=[("Ada", "diagnosis", "flu")]),
        lambda source: (graph := KnowledgeGraph.load(source)).drop_entities(graph.find_senses("flu")),
    ],
)
def test_a_removed_entity_loses_its_id_type_and_description(build_graph, write_file, tmp_path):
    write_file("n/nodes.csv", "id,name,type,description\na,Ada,Person,A clerk\nqq77secret,flu,lueszz,infectionzz\n")
    source = write_file("n/edges.csv", "source,relation,target\nAda,knows,Bob\nAda,diagnosis,flu\n").parent
    assert len(find_secrets(KnowledgeGraph.load(source), tmp_path / "original")) == 3
    edited = build_graph(source)
    assert find_secrets(edited, tmp_path / "saved") == []
    for graph in (edited, KnowledgeGraph.load(tmp_path / "saved")):
        attributes = {(graph.entity_type(e), graph.entity_description(e)) for e in range(graph.num_entities)}
        assert attributes == {("Person", "A clerk"), (None, None)}
    for options in ({"drop_relations": ["description"]}, {"keep_relations": ["diagnosis"]}):
        assert "infectionzz" not in find_secrets(KnowledgeGraph.load(source, **options), tmp_path / "filtered")


def test_a_later_edit_restores_a_removed_entity_and_relation(source):
    graph = remove_diagnosis(source).edit(add=[("b", "pp99secret", "qq77secret")])
    ((_, relation, tail),) = graph.triples[graph.triples[:, 0] == graph.find_entity("b")].tolist()
    assert (graph.relation_name(relation), graph.entity_names(tail)[:2]) == ("diagnosiszz", ["zzsyphilis", "lueszz"])
    assert graph.link("lueszz")[0].entities == (tail,)
