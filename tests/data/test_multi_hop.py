"""A candidate's neighbor is the entity that is more hops away from the mention."""

import numpy as np
import pytest
import tiny

from modeling_kehrl import KehrlConfig, KehrlProcessor, KnowledgeGraph
from modeling_kehrl.data import questions
from modeling_kehrl.data.rows import RowType, facts

# Each triple, with its neighbor relative to Tim Cook.
NEIGHBORS = {
    ("Tim Cook", "employer", "Apple"): "Apple",
    ("Ada Quill", "friend", "Tim Cook"): "Ada Quill",
    ("Steve Jobs", "founder", "Apple"): "Steve Jobs",
    ("Apple", "seat", "Cupertino"): "Cupertino",
    ("Bo Li", "friend", "Ada Quill"): "Bo Li",
    ("Pixar", "owner", "Steve Jobs"): "Pixar",
}


def build_finder(triples=NEIGHBORS):
    config = KehrlConfig(text_config=tiny.build_backbone_config(), recipe="kehrl", max_candidates=16)
    return KehrlProcessor(tiny.get_tokenizer(), KnowledgeGraph.from_triples(triples), config).candidate_finder


def get_neighbors(finder, candidates):
    graph, neighbors = finder.graph, {}
    for key, is_incoming, end in zip(candidates.keys, candidates.incoming, candidates.neighbors, strict=True):
        head, relation, tail = graph.triples[finder.get_triple_index(key)].tolist()
        assert end == (head if is_incoming else tail)
        neighbors[graph.entity_name(head), graph.relation_name(relation), graph.entity_name(tail)] = graph.entity_name(
            end
        )
    return neighbors


@pytest.mark.parametrize("masked_text", [None, "Tim Cook"])
def test_the_neighbor_of_each_hop_is_the_entity_that_it_reaches(masked_text):
    finder = build_finder()
    assert get_neighbors(finder, finder.find_candidates(finder.graph.find_senses("Tim Cook"), masked_text)) == NEIGHBORS


def test_neighbors_hold_where_the_previous_hop_is_withheld_as_it_contains_the_masked_name():
    finder = build_finder([("Paris", "Paris suburb", "Ivry"), ("Ada", "home", "Ivry")])
    assert get_neighbors(finder, finder.find_candidates(finder.graph.find_senses("Paris"), "Paris")) == {
        ("Ada", "home", "Ivry"): "Ada"
    }


def test_a_distractors_hops_count_from_the_distractor():
    distractor_neighbors = {("Java", "sea", "Bali"): "Bali", ("Ubud", "island", "Bali"): "Ubud"}
    finder = build_finder(NEIGHBORS | distractor_neighbors)
    candidates = finder.add_distractors(finder.graph.find_senses("Tim Cook"), finder.graph.find_senses("Java"))
    assert get_neighbors(finder, candidates) == NEIGHBORS | distractor_neighbors


def test_the_tails_of_questions_lie_on_triples_that_lead_away_from_the_mention():
    finder = build_finder()
    assert set(map(finder.graph.entity_name, finder.find_tails(finder.graph.find_senses("Tim Cook")))) == {
        "Apple",
        "Cupertino",
    }


def test_a_cue_is_a_tail_of_the_head_itself():
    finder = build_finder([("Tim Cook", "employer", "Apple"), ("Apple", "seat", "Cupertino")])
    triple = finder.graph.find_outgoing_triples(*finder.graph.find_senses("Tim Cook")).tolist()
    batch = {"triple": triple, "template": facts.TEMPLATES[:1]}
    (row,) = facts.build_fact_rows(finder.graph, finder.tokenizer.encoder, batch, RowType.PRACTICE)
    assert questions.add_cue(finder, row, np.random.default_rng(0)) == row
