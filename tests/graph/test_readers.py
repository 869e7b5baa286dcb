import csv
import io
import json
import unicodedata

import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st

from modeling_kehrl.graph import KnowledgeGraph
from modeling_kehrl.utils.errors import InputError

FACTS = [("Zoë Kravitz", "born in", "Los Angeles"), ("Paris", "twin", "Rome"), ("Paris", "twin", "Tokyo")]
TSV = "".join("\t".join(fact) + "\n" for fact in FACTS)


def list_facts(graph):
    return {(graph.entity_name(h), graph.relation_name(r), graph.entity_name(t)) for h, r, t in graph.triples}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.tsv", TSV),
        ("g.txt", TSV.rstrip()),
        ("g.spo", "\ufeff" + TSV.replace("\n", "\r\n")),
        ("g.TSV", "\n" + TSV.replace("\n", "\n \n\t\t\n")),
        ("g.tsv", TSV.replace("\t", " \t\u00a0").replace("s A", "s  A")),
        ("g.tsv", TSV.replace("\n", "\t\n")),
        ("g.tsv", unicodedata.normalize("NFD", TSV)),
        ("g.tsv", TSV + TSV),
        ("g.tsv", "".join('"{}"\t"{}"\t"{}"\n'.format(*fact) for fact in FACTS)),
        ("g.tsv", "".join(reversed(TSV.splitlines(keepends=True)))),
        ("g.tsv", "Head\tRelation\tTail\n" + TSV),
        ("g.tsv", "head\ttail\trelation\n" + "".join(f"{h}\t{t}\t{r}\n" for h, r, t in FACTS)),
        ("g.csv", "\ufeffSUBJECT, PREDICATE, OBJECT\n" + TSV.replace("\t", ", ")),
        ("g.csv", "Entity,AttributeName,Attribute\n,,\n" + TSV.replace("\t", ",")),
        ("g.csv", "My facts,,\n" + 2 * ("head,relation,tail\n" + TSV.replace("\t", ","))),
        (
            "g.csv",
            "My facts, 2024\n\nid,source,Head,Relation,Tail\n" + "".join(f"1,x,{h},{r},{t}\n" for h, r, t in FACTS),
        ),
        ("g.tsv", TSV.replace("\n", "\t0.9\n")),
        ("g.tsv", TSV.replace("Los Angeles", '<a href="x">Los</a> [[LA|Angeles]]')),
        ("g.jsonl", "".join(f'{{"tail": "{t}", "head": "{h}", "rel": "{r}", "w": 1}}\n' for h, r, t in FACTS)),
        ("g.csv", "source,target,label\n" + "".join(f"{h},{t},{r}\n" for h, r, t in FACTS)),
        (
            "g.csv",
            "head_id,head_name,type,label,tail_name\n" + "".join(f"1,{h},Directed,{r},{t}\n" for h, r, t in FACTS),
        ),
        ("g.jsonl", "".join(json.dumps({"o": t, "p": r, "s": h}) + "\n" for h, r, t in FACTS)),
        ("g.tsv", "h\tr\tt\n" + TSV.replace("Paris", "&#80;aris")),
        ("g.json", json.dumps(FACTS, indent=1)),
        ("g.csv", TSV.replace("\t", ";").replace("Rome", '"Rome"')),
    ],
)
def test_the_way_a_file_was_saved_does_not_change_the_graph(write_file, name, text):
    graph = KnowledgeGraph.load(write_file(name, text))
    assert list_facts(graph) == set(FACTS)
    assert graph.fingerprint == KnowledgeGraph.from_triples(FACTS).fingerprint


@pytest.mark.parametrize("name", ["NA", "null", "007", "1e5", "TRUE", '"', '"Weird Al', "#1"])
def test_names_stay_text(write_file, name):
    assert list_facts(KnowledgeGraph.load(write_file("g.tsv", f"{name}\tis\t{name}\nA\tis\tB\n"))) == {
        (name, "is", name),
        ("A", "is", "B"),
    }


@pytest.mark.parametrize(
    "fact", [("head", "part of", "body"), ("Subject", "opposite of", "Object"), ("e1", "r", "node2")]
)
def test_a_fact_is_not_taken_for_a_header(write_file, fact):
    assert fact in list_facts(KnowledgeGraph.load(write_file("g.tsv", "\t".join(fact) + "\n" + TSV)))


def test_commas_inside_a_semicolon_file_are_text(write_file):
    graph = KnowledgeGraph.load(write_file("g.csv", "Rome, Lazio, Italy;area;1,285\nParis;area;105,4\n"))
    assert list_facts(graph) == {("Rome, Lazio, Italy", "area", "1,285"), ("Paris", "area", "105,4")}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.tsv", "a\tb\tc\n\na\tb\n", r"g\.tsv, line 3: .*found 2"),
        ("g.tsv", "a\tb\tc\na\tb\tc\td\n", r"g\.tsv, line 2: .*found 4"),
        ("g.txt", "a b c\n", r"g\.txt, line 1: .*tab-separated"),
        ("g.csv", 'a,b,"c\nd"\na,b\n', r"g\.csv, line 3: .*found 2"),
        ("g.csv", 'a,b,c\na,"b,c\na,b,d\n', r"g\.csv, line 2: .*quote"),
        ("g.tsv", "\n", "contains no triples"),
        ("g.csv", "head,relation,tail\n", "contains no triples"),
        ("g.tsv", "a\t\tc\n", "every row has an empty field"),
        ("g.csv", "a;b;c, d, e\n", "may be separated by ',' or by ';'"),
        ("g.csv", "drug,drug_type,relation,disease\na,b,c,d\n", "line 1 may be a header or a fact"),
        ("g.docx", "a\tb\tc\n", r"must end in \.csv"),
        ("g.xlsx", "a\tb\tc\n", r"g\.xlsx: this is not a workbook"),
        ("g.tsv.gz", "a\tb\tc\n", r"g\.tsv\.gz: Not a gzipped file"),
        ("g.csv", "Drug,Relation,Disease\na,treats,b\n", "line 1 may be a header or a fact"),
        ("g.csv", "Drug,Use,Disease\n" + "a,treats,b\n" * 20, "line 1 may be a header or a fact"),
        ("g.csv", "entity,type,object\ncat,type,animal\n", "line 1 may be a header or a fact"),
        ("g.csv", "1,a,treats,b\n2,c,treats,d\n", "may number the rows"),
        ("g.csv", "head,relation,tail,source\na,b,c\n", "line 2: expected 4"),
        ("g.jsonl", '{"a": 1, "b": 2, "c": 3, "d": 4}', r"line 1: name head, relation and tail .*a, b, c, d"),
        ("g.jsonl", '["a", "b", "c"]\n{"head": ', "line 2 is not one JSON object"),
        ("g.nt", "<a:a> <a:b> <a:c> .\n<a:a> <a:b>\n", r"g\.nt: .*line [23]"),
        pytest.param("g.tsv", "a\tb\t" + "c" * 1_000_000, "line 1: a line may have at most 1,000,000", id="line"),
        pytest.param("g.tsv", "a" * 1001 + "\tb\tc", "at most 1,000 characters", id="name"),
    ],
)
def test_a_bad_file_is_refused_with_cause_and_location(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        KnowledgeGraph.load(write_file(name, text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_by_name(write_file, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        KnowledgeGraph.load(write_file("g.tsv", TSV, encoding))


def test_a_missing_file_or_a_directory_without_a_graph_is_named(tmp_path):
    for path in (tmp_path / "nothing.tsv", tmp_path):
        with pytest.raises(InputError, match=f"no graph .*{path.name}"):
            KnowledgeGraph.load(path)


def test_rows_with_an_empty_field_are_counted_and_reported_on_every_load(write_file, caplog):
    path = write_file("g.tsv", TSV + "Oslo\ttwin\t\n\ttwin\tBergen\n")
    for _ in range(2):
        caplog.clear()
        graph = KnowledgeGraph.load(path)
        assert "2 rows with an empty field" in caplog.text
    assert graph.incomplete_rows == 2
    assert graph.fingerprint == KnowledgeGraph.from_triples(FACTS).fingerprint


@pytest.mark.parametrize(
    "names",
    [
        ("entities.tsv", "relations.tsv", "triples.tsv"),
        ("wikidata5m_entity.txt", "wikidata5m_relation.txt", "wikidata5m_transductive_train.txt"),
    ],
)
def test_a_directory_keeps_aliases_homonyms_and_unnamed_ids(write_file, names):
    write_file(f"g/{names[0]}", "Q1\tMercury\tHg\t\nQ2\tMercury\nQ3\tSun\tSol\nQ4\tPluto\n")
    write_file(f"g/{names[1]}", "P1\torbits\tgoes around\n")
    graph = KnowledgeGraph.load(write_file(f"g/{names[2]}", "Q2\tP1\tQ3\nQ9\tP1\tQ3\n").parent)
    assert list_facts(graph) == {("Mercury", "orbits", "Sun"), ("Q9", "orbits", "Sun")}
    assert [graph.entity_id(entity) for entity in graph.find_senses("Mercury")] == ["Q2", "Q1"]
    assert graph.entity_names(graph.find_entity("Q1")) == ["Mercury", "Hg"]
    assert graph.num_entities == 5
    assert graph.find_entity("Q5") is None


def test_a_names_file_without_tabs_is_refused_with_its_line(write_file):
    write_file("g/entities.tsv", "Q1\tSun\nQ2 Moon\n")
    with pytest.raises(InputError, match=r"entities\.tsv, line 2"):
        KnowledgeGraph.load(write_file("g/triples.tsv", "Q1\tP1\tQ2\n").parent)


def test_relations_become_words():
    graph = KnowledgeGraph.from_triples(
        [("a", "place_of_birth", "b"), ("a", "P1", "c")], relations={"P1": "placeOfDeath"}
    )
    assert list_facts(graph) == {("a", "place of birth", "b"), ("a", "place of death", "c")}


@pytest.mark.parametrize("triple", [("a", "b"), "abc", ("a", "b", 7), None])
def test_a_malformed_python_triple_is_refused_with_its_number(triple):
    with pytest.raises(InputError, match="triple 2"):
        KnowledgeGraph.from_triples([FACTS[0], triple])


NAMES = st.text("xyé苹 ,;\"'", min_size=1, max_size=6).filter(str.strip)


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(NAMES, NAMES, NAMES), min_size=1, max_size=6), st.sampled_from(",;"))
def test_any_names_survive_both_file_formats(write_file, triples, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("head", "relation", "tail"), *triples])
    expected = KnowledgeGraph.from_triples(triples).fingerprint
    assert KnowledgeGraph.load(write_file("g.csv", table.getvalue())).fingerprint == expected
    assume(not any(name[0] == name[-1] == '"' for triple in triples for name in triple))  # an exporter's quotes
    assert KnowledgeGraph.load(write_file("g.tsv", "\n".join(map("\t".join, triples)))).fingerprint == expected


def test_a_spreadsheets_quotes_in_tab_separated_text_are_not_part_of_the_name(write_file):
    graph = KnowledgeGraph.load(write_file("g.txt", 'USA\tcapital\t"Washington, D.C."\n"""Al"" Lee"\tsaid\t"hi"\n'))
    assert list_facts(graph) == {("USA", "capital", "Washington, D.C."), ('"Al" Lee', "said", '"hi"')}


def test_a_names_file_with_a_header_is_read_by_column_name(write_file):
    write_file("g/entities.csv", "Name,ID,type,alias\nAda,Q1,Person,Lovelace\n")
    graph = KnowledgeGraph.load(write_file("g/triples.csv", "Q1,is,Q2\n").parent)
    assert graph.entity_names(graph.find_entity("Q1")) == ["Ada", "Lovelace"]


def test_a_long_csv_field_is_read_without_changing_the_process_wide_limit(write_file):
    limit = csv.field_size_limit(1000)
    try:
        assert KnowledgeGraph.load(write_file("g.csv", "Ada,wrote," + "x" * 200_000)).shortened_values == 1
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(limit)
