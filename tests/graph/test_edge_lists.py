"""Edge lists, node tables and entity tables, in the layouts of the programs that write them."""

import json
import re
import shlex

import networkx
import pandas as pd
import pytest

from modeling_kehrl import InputError, KnowledgeGraph
from modeling_kehrl.cli import main

FACTS = {("Ada Quill", "works at", "Mint"), ("Mint", "based in", "Oslo")}
UNTYPED = {(head, "related to", tail) for head, _, tail in FACTS}
NODES = "1,Ada Quill,Person\n2,Mint,Firm\n3,Oslo,City\n"


def list_facts(graph):
    return {(graph.entity_name(h), graph.relation_name(r), graph.entity_name(t)) for h, r, t in graph.triples}


def describe_entity(graph, name):
    (entity,) = graph.find_senses(name)
    assert graph.find_entity(graph.entity_id(entity)) == entity
    return (
        graph.entity_id(entity),
        graph.entity_names(entity),
        graph.entity_type(entity),
        graph.entity_description(entity),
    )


@pytest.fixture
def load_files(write_file):
    def load_files(files):
        paths = [write_file(f"g/{name}", text) for name, text in files.items()]
        return KnowledgeGraph.load(paths[0].parent)

    return load_files


EDGE_LISTS = {
    "neo4j": ":START_ID,since:int,:END_ID,:TYPE\nAda Quill,1999,Mint,WORKS_AT\nMint,,Oslo,BASED_IN\n",
    "gephi": "Source,Target,Type,Id,Label,Weight\n"
    "Ada Quill,Mint,Directed,0,works at,1\nMint,Oslo,Directed,1,based in,2\n",
    "cytoscape": "source,interaction,target\nAda Quill,works at,Mint\nMint,based in,Oslo\n",
    "cypher": "n.name,type(r),m.name\nAda Quill,works at,Mint\nMint,based in,Oslo\n",
    "reversed": "to,from,rel_type\nMint,Ada Quill,works at\nOslo,Mint,based in\n",
    "ids": "source_id,source_name,relation,target_id,target_name\n"
    "1,Ada Quill,works at,2,Mint\n2,Mint,based in,3,Oslo\n",
    "kgx": "subject,subject_label,predicate,object,object_label,relation,negated\n"
    "P:1,Ada Quill,biolink:works_at,F:2,Mint,RO:1,\nF:2,Mint,biolink:based_in,C:3,Oslo,RO:2,False\n"
    "P:1,Ada Quill,biolink:based_in,C:3,Oslo,RO:2,True\n",
    "labeled": "head,relation,tail,label\nAda Quill,works at,Mint,1\nMint,based in,Oslo,1\nOslo,works at,Mint,0\n",
    "chinese": "实体1,实体2,关系\nAda Quill,Mint,works at\nMint,Oslo,based in\n",
    "ownthink": "实体,属性,值\nAda Quill,works at,Mint[bank]\nMint,歧义关系,Mint[bank]\nMint[bank],based in,Oslo\n",
    "apoc": "_id,_labels,name,_start,_end,_type\n0,:Person,Ada Quill,,,\n1,:Firm,Mint,,,\n2,:City,Oslo,,,\n"
    ",,,0,1,WORKS_AT\n,,,1,2,BASED_IN\n",
}


@pytest.mark.parametrize("layout", EDGE_LISTS)
def test_an_edge_list_is_read_by_its_header_however_it_is_saved(layout, write_file):
    text = EDGE_LISTS[layout]
    header, body = text.split("\n", 1)
    graph = KnowledgeGraph.load(write_file("g.csv", text))
    assert list_facts(graph) == FACTS
    variants = {
        "g.txt": text.replace(",", "|").replace("\n", "\r\n\r\n"),
        "g.tsv": "Exported:\ttoday\n\n" + text.replace(",", "\t"),
        "g.csv": "Our graph, 2024\n" + f"{header.upper()}\n,,\n{body}".replace(",", ";"),
    }
    for name, variant in variants.items():
        assert KnowledgeGraph.load(write_file(name, variant)).fingerprint == graph.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "Source,Target,Type,Weight\nAda Quill,Mint,Undirected,3\nMint,Oslo,Undirected,1\n",
        "Source,Target,Type,Id,Label,timeset\nAda Quill,Mint,Directed,0,,\nMint,Oslo,Directed,1,,\n",
        "from,to\nAda Quill,Mint\nMint,Oslo\n",
    ],
)
def test_a_direction_or_weight_is_no_relation(text, write_file):
    assert list_facts(KnowledgeGraph.load(write_file("g.csv", text))) == UNTYPED


def test_ids_beside_names_are_kept_and_do_not_change_the_fingerprint(write_file):
    graph = KnowledgeGraph.load(write_file("g.csv", EDGE_LISTS["ids"]))
    assert graph.fingerprint == KnowledgeGraph.from_triples(FACTS).fingerprint
    assert describe_entity(graph, "Mint")[0] == "2"
    assert (
        len(KnowledgeGraph.load(write_file("g.csv", EDGE_LISTS["ids"] + "4,Mint,is,5,herb\n")).find_senses("Mint")) == 2
    )


def test_primekg_ids_are_unique_only_within_a_source(write_file, load_files):
    header = "relation,display_relation,x_index,x_id,x_type,x_name,x_source,y_index,y_id,y_type,y_name,y_source\n"
    graph = KnowledgeGraph.load(
        write_file("kg.csv", header + "disease_protein,linked to,0,7,disease,ague,MONDO,1,7,gene,AB1,NCBI")
    )
    assert list_facts(graph) == {("ague", "linked to", "AB1")}
    assert describe_entity(graph, "AB1") == ("NCBI:7", ["AB1"], "gene", None)
    nodes = "node_index,node_id,node_type,node_name,node_source\n0,7,disease,ague,MONDO\n1,7,gene,AB1,NCBI\n"
    edges = "relation,display_relation,x_index,y_index\ndisease_protein,linked to,0,1\n"
    assert list_facts(load_files({"nodes.csv": nodes, "edges.csv": edges})) == list_facts(graph)


@pytest.mark.parametrize(
    "files",
    [
        {"nodes.csv": "id,name,type\n" + NODES, "edges.csv": "source,target,relation\n1,2,works at\n2,3,based in\n"},
        {
            "My [Nodes].csv": "Id,Label,Category\n" + NODES,
            "My [Edges].csv": "Source,Target,Label\n1,2,works at\n2,3,based in",
        },
        {
            "entities.csv": "id,name,type\n" + NODES,
            "relations.csv": "head,rel,tail\nAda Quill,works at,Mint\nMint,based in,Oslo",
        },
        {
            "people.csv": "personId:ID(Person),name:string,:LABEL\n1,Ada Quill,Person;Author\n",
            "places_header.csv": ":ID(Place),name,:LABEL\n",
            "places-part1.csv": "1,Mint,Firm\n2,Oslo,City\n",
            "works_at.csv": ":START_ID(Person),:END_ID(Place)\n1,1\n",
            "other.csv": ":START_ID(Place),:END_ID(Place),:TYPE\n1,2,BASED_IN\n",
        },
    ],
)
def test_node_and_edge_files_are_joined(files, load_files):
    graph = load_files(files)
    assert (list_facts(graph), graph.num_entities, describe_entity(graph, "Ada Quill")[2]) == (FACTS, 3, "Person")


def test_a_kgx_edge_file_finds_its_node_file(write_file):
    write_file(
        "x_nodes.tsv", "id\tcategory\tname\tdescription\tsynonym\nA:1\tbiolink:Drug\tzinc\tA metal\tZn|spelter\n"
    )
    graph = KnowledgeGraph.load(
        write_file("x_edges.tsv", "id\tsubject\tpredicate\tobject\ne\tA:1\tbiolink:treats\tB:2\n")
    )
    assert list_facts(graph) == {("zinc", "treats", "B:2")}
    assert describe_entity(graph, "zinc") == ("A:1", ["zinc", "Zn", "spelter"], "Drug", "A metal")


@pytest.mark.parametrize("header", ["", "firm_id,firm_name\n"])
def test_a_node_table_may_have_prefixed_columns_or_no_header(header, load_files):
    graph = load_files({"nodes.csv": header + "1,Ada Quill\n2,Mint\n3,Oslo\n", "edges.csv": "src,dst\n1,2\n2,3\n"})
    assert list_facts(graph) == UNTYPED


def test_numbered_nodes_without_a_name_column_are_an_error(load_files):
    with pytest.raises(InputError, match="Name that column `name`"):
        load_files({"nodes.csv": "id,who,type\n" + NODES, "edges.csv": "source,target\n1,2\n"})


def test_nodes_that_no_edge_refers_to_are_an_error(load_files):
    with pytest.raises(InputError, match="no edge refers to these nodes"):
        load_files({"nodes.csv": "id,name,type\n" + NODES, "edges.csv": "source,target\n7,8\n"})


def test_graphrag_output_is_joined_by_title(tmp_path):
    (output := tmp_path / "output").mkdir()
    entities = {"id": ["u1", "u2"], "title": ["ADA", "MINT"], "type": ["PERSON", ""], "description": ["A clerk", None]}
    pd.DataFrame(entities | {"text_unit_ids": [["t"], []]}).to_parquet(output / "entities.parquet")
    edges = {"id": ["e", "f"], "source": ["ADA", "MINT"], "target": ["MINT", "ADA"], "weight": [1.0, 2.0]}
    edges |= {"description": ["Ada works at the Mint.", "They are old friends"], "text_unit_ids": [["t"], ["t"]]}
    pd.DataFrame(edges).to_parquet(output / "relationships.parquet")
    pd.DataFrame({"id": ["d"], "title": ["a.txt"]}).to_parquet(output / "documents.parquet")
    graph = KnowledgeGraph.load(tmp_path)
    assert (list_facts(graph), graph.num_entities) == ({("ADA", "works at", "MINT"), ("MINT", "related to", "ADA")}, 2)
    assert describe_entity(graph, "ADA") == ("u1", ["ADA"], "PERSON", "A clerk")


def write_node_link(graph, path):
    path.write_text(json.dumps(networkx.node_link_data(graph), indent=1))


@pytest.mark.parametrize(
    ("name", "write_graph"),
    [("g.graphml", networkx.write_graphml), ("g.gexf", networkx.write_gexf), ("g.json", write_node_link)],
)
def test_the_formats_of_networkx(name, write_graph, tmp_path):
    source = networkx.MultiDiGraph()
    source.add_nodes_from([(0, {"label": "Ada Quill", "kind": "Person", "description": "A clerk"})])
    source.add_nodes_from([(1, {"label": "Mint"}), (2, {"label": "Oslo"})])
    source.add_edges_from([(0, 1, {"relation": "works at", "weight": 2.0}), (1, 2, {"relation": "based in"})])
    write_graph(source, tmp_path / name)
    graph = KnowledgeGraph.load(tmp_path / name)
    assert list_facts(graph) == FACTS
    assert describe_entity(graph, "Ada Quill") == ("0", ["Ada Quill"], "Person", "A clerk")
    write_graph(networkx.Graph([("Ada Quill", "Mint"), ("Mint", "Oslo")]), tmp_path / name)
    assert list_facts(KnowledgeGraph.load(tmp_path / name)) == UNTYPED


def test_graphml_reads_yed_labels_and_defaults_and_no_external_entity(write_file):
    text = """<graphml xmlns:y="http://www.yworks.com/xml/graphml"><key id="g" for="node" yfiles.type="nodegraphics"/>
    <key id="r" for="edge" attr.name="relation"><default>works at</default></key><graph>
    <node id="n0"><data key="g"><y:ShapeNode><y:NodeLabel>Ada Quill</y:NodeLabel></y:ShapeNode></data></node>
    <node id="Mint"/><edge source="n0" target="Mint"/>
    <edge source="Mint" target="Oslo"><data key="r">based in</data></edge>
    </graph></graphml>"""
    assert list_facts(KnowledgeGraph.load(write_file("g.graphml", text))) == FACTS
    doctype = f'<!DOCTYPE graphml [<!ENTITY e SYSTEM "{write_file("e.txt", "Bob").as_uri()}">]>'
    with pytest.raises(InputError, match="undefined entity"):
        KnowledgeGraph.load(write_file("g.graphml", doctype + text.replace("Ada Quill", "&e;")))


def test_apoc_json_lines(write_file):
    nodes = [
        {"type": "node", "id": id, "labels": [label], "properties": {"name": name}}
        for id, name, label in (line.split(",") for line in NODES.splitlines())
    ]
    edges = [
        {"type": "relationship", "id": "0", "label": label, "start": {"id": start}, "end": {"id": end}}
        for start, label, end in (("1", "WORKS_AT", "2"), ("2", "BASED_IN", "3"))
    ]
    graph = KnowledgeGraph.load(write_file("g.json", "\n".join(map(json.dumps, nodes + edges))))
    assert (list_facts(graph), describe_entity(graph, "Mint")) == (FACTS, ("2", ["Mint"], "Firm", None))


def test_an_entity_table_gives_a_triple_for_each_filled_cell(write_file):
    text = "ID,Name,Aliases,Type,STAFF,Owner\n1,Mint,The Mint|MNT,Firm,2,Crown\n2,Crown,,State,,\n"
    graph = KnowledgeGraph.load(write_file("g.csv", text))
    facts = {("Mint", "type", "Firm"), ("Mint", "staff", "2"), ("Mint", "owner", "Crown"), ("Crown", "type", "State")}
    assert list_facts(graph) == facts
    assert describe_entity(graph, "Mint") == ("1", ["Mint", "The Mint", "MNT"], "Firm", None)
    assert describe_entity(graph, "Crown")[0] == "2"
    records = [{"title": "Mint", "start": 1900, "end": 1950, "metal": ["tin", "gold"]}]
    assert KnowledgeGraph.load(write_file("g.json", json.dumps(records))).num_triples == 4


def test_conceptnet_merges_senses_and_selects_a_language(write_file):
    rows = [
        ("IsA", "en/tea_cup/n", "en/cup"),
        ("UsedFor", "en/tea_cup", "en/tea/n/wn/food"),
        ("IsA", "fr/tasse", "fr/objet"),
    ]
    text = "".join(f'/a/[/r/{r}/,/c/{h}/,/c/{t}/]\t/r/{r}\t/c/{h}\t/c/{t}\t{{"a": 1, "b": 2}}\n' for r, h, t in rows)
    graph = KnowledgeGraph.load(path := write_file("assertions.csv", text))
    assert list_facts(graph) == {("tea cup", "is a", "cup"), ("tea cup", "used for", "tea")}
    assert describe_entity(graph, "tea cup")[0] == "/c/en/tea_cup"
    assert list_facts(KnowledgeGraph.load(path, language="fr")) == {("tasse", "is a", "objet")}


def test_metaqa_is_separated_by_pipes(load_files):
    graph = load_files({"kb.txt": 'Go, Ada, Go|directed_by|"Al" Lee\nGo, Ada, Go|has_tags|a, b, c\n'})
    assert list_facts(graph) == {("Go, Ada, Go", "directed by", '"Al" Lee'), ("Go, Ada, Go", "has tags", "a, b, c")}


def test_kg_bert_omits_false_rows_and_separates_glosses(load_files):
    files = {
        "entities.txt": "00000001\n00000002\n",
        "relations.txt": "_hypernym\n",
        "train.tsv": "00000001\t_hypernym\t00000002",
    }
    files |= {"entity2text.txt": "00000001\tstool, a seat, backless\n00000002\tseat, furniture\n"}
    graph = load_files(files | {"dev.tsv": "00000002\t_hypernym\t00000001\t-1\n00000001\t_hypernym\t00000002\t1\n"})
    assert (list_facts(graph), graph.false_rows) == ({("stool", "hypernym", "seat")}, 1)
    assert describe_entity(graph, "stool")[3] == "a seat, backless"


def test_pkgc_name_files(load_files):
    files = {
        "train.txt": "Q1\tP1\tQ2\n",
        "test.txt": "Q2\tP1\tQ1\t0\nQ1\tP1\tQ2\t1\n",
        "relation2label.json": '{"P1": "works at"}',
    }
    graph = load_files(files | {"entity2label.txt": "Q1\tAda\nQ2\tMint\n", "entity2definition.txt": "Q1\tA clerk\n"})
    assert list_facts(graph) == {("Ada", "works at", "Mint")}
    assert describe_entity(graph, "Ada") == ("Q1", ["Ada"], None, "A clerk")


ROWS = "Ada,likes,Bob\nBob,likes,Cy\nCy,knows,Dee\nDee,knows,Ada\n"


@pytest.mark.parametrize(
    ("text", "flag", "triple_count"),
    [
        ("Company,Link,Other\n" + ROWS, "--header yes", 4),
        ("Giver,Deed,The taker\n" + ROWS, "--columns Giver Deed 'The taker'", 4),
        ("source,target,bond\nAda,Bob,likes\n", "--columns source bond target", 1),
        ("Ada,Bob,likes\nBob,Cy,likes\nCy,Ada,likes\nAda,Cy,knows\n", "--columns 1 3 2", 4),
        ("Ada,Bob,0.5\nBob,Cy,2\n", "--columns 1 - 2", 2),
        ("Company,Industry,Seat\nMint,Coins,Oslo\nMill,Flour,Bergen\n", "--entity_column Company", 4),
        ("Ours, as of, today\nhead,relation,tail\n" + ROWS, "--columns head relation tail", 4),
        ("Ada,Bob\nBob,Cy\n", "--columns 1 - 2", 2),
        ("Firm,Trade,Seat,Founded\nMint,coins,Oslo,1900\nMill,flour,Bergen,1800\n", "--entity_column Firm", 6),
    ],
)
def test_an_uncertain_table_is_refused_with_its_rows_and_a_flag_that_reads_it(
    text, flag, triple_count, write_file, capsys
):
    command = ["graph", "info", str(write_file("g.csv", text)), "--json"]
    assert main(command) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert flag in message and " | ".join(re.split(", ?|\n", text)[:2]) in message
    assert main(command + shlex.split(flag)) == 0
    assert json.loads(capsys.readouterr().out)["triples"] == triple_count
