import json
import subprocess
import sys
from pathlib import Path

import pytest

from modeling_kehrl.graph import KnowledgeGraph

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "linking.py"


def test_the_linker_meets_its_targets_on_held_out_text(real_data):
    figures = json.loads(subprocess.check_output([sys.executable, BENCHMARK, real_data, "--json"]))
    assert figures["wiki, held out"]["recall_best_five"] >= 80
    assert figures["biomed, held out"]["precision"] >= 90


@pytest.mark.parametrize(
    ("name", "rows", "incomplete"),
    [("HowNet.spo", 52_576, 0), ("agrikg_hudong_attributes.csv", 81_711, 15), ("cndbpedia_sample.txt", 186, 0)],
)
def test_every_row_of_a_chinese_graph_is_accounted_for(real_data, name, rows, incomplete):
    graph = KnowledgeGraph.load(real_data / "zh" / "kg" / name)
    assert graph.incomplete_rows == incomplete
    assert graph.num_triples + graph.repeated_rows + incomplete == rows


@pytest.mark.parametrize(
    ("name", "rows", "entities", "relations"),
    [
        ("umls_tsv", 5216 + 652 + 661, 135, 46),
        ("openke_wn11", 112_581, 38_588, 11),
        ("csv/triples.csv", 1116, None, None),
    ],
)
def test_every_row_of_an_english_graph_is_accounted_for(real_data, name, rows, entities, relations):
    graph = KnowledgeGraph.load(real_data / "en/kg_formats" / name)
    assert graph.num_triples + graph.repeated_rows + graph.incomplete_rows == rows
    assert entities is None or (graph.num_entities, graph.num_relations) == (entities, relations)


def test_every_rdf_file_loads_and_both_forms_of_schema_org_agree(real_data):
    graphs = {path.name: KnowledgeGraph.load(path) for path in (real_data / "en/kg_formats/rdf").rglob("*.*")}
    assert graphs["schemaorg-9.0.nt"].fingerprint == graphs["schemaorg-9.0.ttl"].fingerprint
    assert graphs["Q1045.ttl"].find_senses("Somalia")


@pytest.mark.parametrize(
    ("name", "counts"),
    [("metaqa", (133_582, 43_234, 9)), ("ncbi_disease/graph", (19_904, 11_915, 1)), ("wn18rr", (93_003, 40_943, 11))],
)
def test_the_task_graphs_load_as_they_are(real_data, name, counts):
    graph = KnowledgeGraph.load(real_data / "tasks" / name)
    assert (graph.num_triples, graph.num_entities, graph.num_relations) == counts
