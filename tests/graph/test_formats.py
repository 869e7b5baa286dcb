import gzip
import json

import openpyxl
import pandas as pd
import pytest
from datasets import Dataset

from modeling_kehrl import InputError, KehrlProcessor, KnowledgeGraph, load_corpus
from modeling_kehrl.cli import main

FACTS = [("NA", "place_of_birth", "007"), ("Ada", "/people/person/age", "36"), ("Ada", "motto", "TRUE")]
TURTLE = """@prefix : <http://x.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
:Q1 skos:altLabel "Lutetia"@en ; rdfs:label "Paris"@en-GB, "Parigi"@it ; :P1 :New_Caf%C3%A9 ;
    :hasMotto "It floats"@en, "Galleggia"@it .
:P1 rdfs:label "twin of"@en ."""


def list_facts(graph):
    return {(graph.entity_name(h), graph.relation_name(r), graph.entity_name(t)) for h, r, t in graph.triples}


def test_every_table_format_gives_the_same_graph(tmp_path):
    table = pd.DataFrame(
        [(n, *fact) for n, fact in enumerate([*FACTS, ("x", "y", None)])],
        columns=["n", "Subject", "Predicate", "Object"],
    )
    table.to_parquet(tmp_path / "g.parquet")
    table.to_csv(tmp_path / "g.csv.gz", index=False)
    (tmp_path / "g.jsonl.gz").write_bytes(gzip.compress(table.to_json(orient="records", lines=True).encode()))
    book = openpyxl.Workbook()
    typed = [
        [None, "NA", "place_of_birth", "007"],
        [None, *FACTS[1][:2], 36],
        [None, *FACTS[2][:2], True],
        [None, "x", "y"],
    ]
    for row in ([None, "My facts"], [], [None, "head", "relation", "tail"], *typed):
        book.active.append(row)
    book.save(tmp_path / "g.xlsx")
    for source in (*tmp_path.glob("g.*"), table, Dataset.from_pandas(table)):
        graph = KnowledgeGraph.load(source)
        assert list_facts(graph) == {("NA", "place of birth", "007"), ("Ada", "age", "36"), ("Ada", "motto", "TRUE")}
        assert graph.incomplete_rows == 1


def test_options_name_the_columns_and_declare_the_header(write_file):
    path = write_file("g.csv", "Disease;Drug;Relation\nflu;zinc;treats\n")
    for options in ({"columns": ["drug", "relation", "disease"]}, {"columns": [2, 3, 1], "header": True}):
        assert list_facts(KnowledgeGraph.load(path, **options)) == {("zinc", "treats", "flu")}
    assert KnowledgeGraph.load(path, header=False).num_triples == 2
    with pytest.raises(InputError, match="no header names the columns a, b, c"):
        KnowledgeGraph.load(path, columns=["a", "b", "c"])


def test_rdf_takes_names_and_values_in_the_chosen_language(write_file):
    graph = KnowledgeGraph.load(write_file("g.ttl", TURTLE))
    assert list_facts(graph) == {("Paris", "twin of", "New Café"), ("Paris", "has motto", "It floats")}
    assert graph.find_senses("Lutetia") == graph.find_senses("Paris")
    italian = KnowledgeGraph.load(write_file("g.ttl", TURTLE), language="it", drop_relations=["P1"])
    assert (list_facts(italian), italian.num_relations) == ({("Parigi", "has motto", "Galleggia")}, 1)


def test_openke_is_head_tail_relation_and_its_counts_are_checked(write_file):
    write_file("g/entity2id.txt", "2\n__toy_dog_1\t0\nNew York 1\n")
    write_file("g/relation2id.txt", "1\n_part_of\t0\n")
    assert list_facts(KnowledgeGraph.load(write_file("g/train2id.txt", "1\n0 1 0\n").parent)) == {
        ("toy dog", "part of", "New York")
    }
    for text, message in (
        ("2\n0 1 0\n", "declares 2 rows, but it has 1"),
        ("1\n0 7 0\n", "line 2: the index 7 is not defined"),
    ):
        with pytest.raises(InputError, match=message):
            KnowledgeGraph.load(write_file("g/train2id.txt", text).parent)


def test_splits_are_joined_and_a_description_is_one_more_triple(write_file):
    write_file("g/train.tsv", "e1\tr1\te2\n")
    write_file("g/test.tsv", "e2\tr2\te1\n")
    write_file("g/relation2text.txt", "r1\tlikes\nr2\tknows\n")
    write_file("g/entity2textlong.txt", "e1\t" + "x" * 500)
    directory = write_file("g/entity2text.txt", "e1\tAda\ne2\tBob\n").parent
    graph = KnowledgeGraph.load(directory)
    assert list_facts(graph) == {("Ada", "likes", "Bob"), ("Bob", "knows", "Ada"), ("Ada", "description", "x" * 200)}
    assert graph.shortened_values == 1
    assert list_facts(KnowledgeGraph.load(directory, keep_relations=["Likes"])) == {("Ada", "likes", "Bob")}
    with pytest.raises(InputError, match="no relation named 'hates'"):
        KnowledgeGraph.load(directory, drop_relations=["hates"])


def test_info_shows_relations_ambiguous_names_triples_and_what_a_corpus_links(write_file, capsys):
    write_file("g/entities.tsv", "1\tMercury\n2\tMercury\n3\tSun\n")
    graph, corpus = (
        write_file("g/triples.tsv", "1\torbits\t3\n").parent,
        write_file("c.txt", "Mercury, Mercury\nNothing\n"),
    )
    assert main(["graph", "info", str(graph), "--corpus", str(corpus), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["ambiguous_names"] == result["most_linked"] == [["Mercury", 2]]
    assert (result["commonest_relations"], result["examples"], result["coverage"]) == (
        [["orbits", 1]],
        ["Mercury orbits Sun."],
        50,
    )
    assert main(["graph", "info", str(graph), "--corpus", str(corpus)]) == 0
    assert "Link coverage: 50.0%" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("AA/wiki_00", '<doc id="1" url="u" title="T">\nR&amp;D in <a href="New%20York">the city</a>\n</doc>\n'),
        (
            "AA/wiki_00",
            json.dumps({"url": "?curid=1", "text": 'R&amp;D in &lt;a href="New%20York"&gt;the city&lt;/a&gt;'}),
        ),
        (
            "c.PubTator.txt",
            "7|t|R&D\n7|a|in the city\n7\t7\t15\tthe city\tPlace\tMESH:Q1\n7\t0\t3\tR&D\tX\t-1\n7\tCID\ta\tb\n",
        ),
    ],
)
def test_wikipedias_and_pubtators_links_reach_the_graph(name, text, write_file, plain_checkpoint):
    path = write_file(f"text/{name}", text)
    corpus = load_corpus(path.parents[1] if "wiki" in name else path)
    assert corpus["text"][0].strip() == "R&D in the city"
    assert [(link["start"], link["end"]) for link in corpus["entities"][0]] == [(7, 15)]
    processor = KehrlProcessor.from_pretrained(
        plain_checkpoint, KnowledgeGraph.from_triples([("Q1", "in", "US")], {"Q1": "New York"})
    )
    processor.prepare(corpus)
    assert processor.coverage.mentions == 1
