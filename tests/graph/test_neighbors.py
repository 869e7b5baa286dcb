import random

import pytest

from modeling_kehrl.graph import KnowledgeGraph


def list_neighbors(graph, name, **options):
    triples = graph.triples[graph.neighbours(graph.find_entity(name), **options)]
    return [f"{graph.entity_id(h)} {graph.relation_name(r)} {graph.entity_id(t)}" for h, r, t in triples]


def test_relations_are_interleaved_and_outgoing_ones_go_first():
    graph = KnowledgeGraph.from_triples(map(str.split, ["X p A", "X p B", "X q C", "D p X", "E p X", "F r X"]))
    assert list_neighbors(graph, "X") == ["X p A", "X q C", "D p X", "F r X", "X p B", "E p X"]


def test_a_hub_shows_its_rare_relations_within_the_limit():
    graph = KnowledgeGraph.from_triples([*((f"P{n}", "citizen", "Hub") for n in range(500)), ("Z", "mayor", "Hub")])
    assert list_neighbors(graph, "Hub", limit=2) == ["P0 citizen Hub", "Z mayor Hub"]
    assert len(list_neighbors(graph, "P7", hops=3)) == 64


def test_a_hub_one_hop_away_does_not_exhaust_the_limit():
    triples = [("X", "p", "Hub"), ("X", "q", "Y"), ("Y", "r", "Z"), *((f"P{n}", "p", "Hub") for n in range(500))]
    assert "Y r Z" in list_neighbors(KnowledgeGraph.from_triples(triples), "X", hops=2, limit=5)


def test_an_entity_without_triples_has_no_neighbors():
    graph = KnowledgeGraph.from_triples([("A", "p", "B")], entities={"C": ["C"]})
    assert list_neighbors(graph, "C") == list_neighbors(graph, "C", hops=2) == []


@pytest.mark.parametrize("seed", range(5))
def test_hops_match_a_plain_search_and_a_limit_gives_a_prefix(seed):
    rng = random.Random(seed)
    graph = KnowledgeGraph.from_triples(
        (f"E{rng.randrange(25)}", rng.choice("pqr"), f"E{rng.randrange(25)}") for _ in range(40)
    )
    triples = graph.triples.tolist()
    for entity in range(graph.num_entities):
        visited, previous = {entity}, []
        for hops in (1, 2, 3):
            expected = [index for index, (head, _, tail) in enumerate(triples) if {head, tail} & visited]
            result = graph.neighbours(entity, hops, limit=1000).tolist()
            assert sorted(result) == expected
            assert result[: len(previous)] == previous
            for limit in (0, 1, 4, 9):
                assert graph.neighbours(entity, hops, limit).tolist() == result[:limit]
            visited, previous = {end for index in expected for end in triples[index][::2]}, result
