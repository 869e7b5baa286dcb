"""Following relations gives the entities that a scan of all triples gives, for hubs and edited graphs too."""

import numpy as np
import pytest

from modeling_kehrl import KnowledgeGraph
from modeling_kehrl.graph.paths import Frontier


@pytest.fixture(scope="module", params=["compiled", "edited"])
def graph(request):
    rng = np.random.default_rng(0)
    triples = [(f"e{h}", f"r{r}", f"e{t}") for h, r, t in rng.integers([60, 3, 60], size=(120, 3))]
    triples += [(f"leaf{index}", f"r{index % 7 // 5}", "e0") for index in range(2000)]
    triples += [("e0", "r2", f"leaf{index}") for index in range(300)] + [("e9", "rare", "e0")]
    graph = KnowledgeGraph.from_triples(triples)
    return graph.edit(add=[("e1", "new", "e0")], remove=triples[120:125]) if request.param == "edited" else graph


def scan_triples(graph, subject, steps):
    entities = {subject}
    for hop, step in enumerate(steps):
        rows = graph.triples[graph.triples[:, 1] == step // 2][:, :: -2 if step % 2 else 2].tolist()
        entities = {end for start, end in rows if start in entities and not (step % 2 and start == end)}
        entities -= {subject} if hop else set()
    return entities


@pytest.mark.parametrize("name", ["e0", "e9", "leaf7"])
def test_every_path_reaches_the_entities_of_a_full_scan(graph, name):
    subject = graph.find_entity(name)
    start = Frontier(graph, subject, 5000)
    assert {*start.next_steps} == {s for s in range(2 * graph.num_relations) if scan_triples(graph, subject, [s])}
    for end in start.iterate_paths(2):
        assert {*end.entities} == scan_triples(graph, subject, end.steps)
        triples, entities = end.trace_paths()
        assert (entities[:, -1] == end.entities).all()
        assert (graph.triples[triples, 1] == np.array(end.steps) // 2).all()
        assert (graph.triples[triples[:, -1], 0 if end.steps[-1] % 2 else 2] == end.entities).all()


def test_limit_truncates_a_hub_and_says_so(graph):
    ends = {end.steps[0]: end for end in Frontier(graph, graph.find_entity("e0"), 100).iterate_paths(1)}
    for step, end in ends.items():
        count = len(scan_triples(graph, end.subject, [step]))
        assert (len(end.entities), end.is_truncated) == (min(count, 100), count > 100)
