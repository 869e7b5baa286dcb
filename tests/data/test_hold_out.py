import json

import pytest
from datasets import Dataset

from modeling_kehrl import InputError, KnowledgeGraph, hold_out

NAMES = {
    "cook": ["Tim Cook", "Timothy Cook", "It"],
    "other_cook": ["Tim Cook"],
    "prize": ["Tim Cook Prize"],
    **{name: [name.title()] for name in ("apple", "mobile", "alabama")},
}
TRIPLES = [("cook", "r", "mobile"), ("apple", "r", "cook"), ("other_cook", "r", "alabama"), ("prize", "r", "apple")]
TRIPLES += [("mobile", "r", "alabama")]
REMOVED = ["Tim Cook runs Apple.", "So said Timothy Cook.", "He runs Apple.", "TIM COOK’S DAY"]
KEPT = ["It is in Mobile.", "Tim Cookson bakes."]


def build_corpus():
    links = [None, [], [{"id": "cook", "start": 0, "end": 2}], None, None, None]
    return Dataset.from_dict({"text": REMOVED + KEPT, "entities": links})


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("P1.jsonl", json.dumps({"sub_uri": "cook", "sub_label": "The manager Tim Cook", "obj_label": "Mobile"})),
        ("P1.jsonl", json.dumps({"sub_label": "Tim Cook", "obj_label": "Mobile"})),
        ("P1.jsonl", json.dumps({"sub_label": "Timothy Cook", "obj_label": "Mobile"})),
        ("facts.tsv", "cook\tr\tmobile"),
        ("facts.csv", "\ufeffhead,relation,tail\r\nTim Cook,r,Mobile"),
    ],
)
def test_a_subject_is_removed_as_head_tail_and_namesake_with_every_text_that_names_or_links_it(file, text, tmp_path):
    (tmp_path / file).write_text(text, encoding="utf-8")
    texts, graph, removed = hold_out(tmp_path / file, build_corpus(), KnowledgeGraph.from_triples(TRIPLES, NAMES))
    assert list(texts["text"]) == KEPT
    assert [(graph.entity_id(head), graph.entity_id(tail)) for head, _, tail in graph.triples] == [
        ("mobile", "alabama")
    ]
    assert (removed.subjects, removed.entities, removed.triples, removed.texts) == (1, 3, 4, 4)


def test_without_a_graph_the_name_alone_decides(tmp_path):
    (tmp_path / "facts.tsv").write_text("Tim Cook\tr\tMobile\n")
    assert list(hold_out(tmp_path / "facts.tsv", build_corpus(), None)[0]["text"]) == REMOVED[1:3] + KEPT


def test_subjects_that_the_graph_lacks_are_counted(tmp_path):
    (tmp_path / "facts.tsv").write_text("Tim Cok\tr\tMobile\nApple\tr\tMobile\n")
    assert (
        hold_out(tmp_path / "facts.tsv", build_corpus(), KnowledgeGraph.from_triples(TRIPLES, NAMES))[2].not_in_graph
        == 1
    )


def test_missing_facts_and_an_emptied_corpus_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        hold_out(tmp_path / "facts.tsv", build_corpus(), None)
    (tmp_path / "facts.tsv").write_text("Tim Cook\tr\tMobile\n")
    with pytest.raises(InputError, match="nothing is left"):
        hold_out(tmp_path / "facts.tsv", build_corpus().select([0]), None)
