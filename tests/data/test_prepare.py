import copy
import json
import shutil

import pytest
import tiny
from datasets import Dataset, DatasetDict

from modeling_kehrl import (
    InputError,
    KehrlConfig,
    KehrlProcessor,
    KnowledgeGraph,
    KnowledgeMaskingCollator,
    load_corpus,
    sample,
)
from modeling_kehrl.data import preparation
from modeling_kehrl.data.rows import Row, RowType
from modeling_kehrl.data.rows import facts as fact_rows
from modeling_kehrl.data.rows import text as text_rows


def build_processor(graph, **options):
    return KehrlProcessor(tiny.get_tokenizer(), graph, KehrlConfig(text_config=tiny.build_backbone_config(), **options))


def build_corpus(*texts, **columns):
    return Dataset.from_dict({"text": list(texts), **columns})


def select_rows(processor, dataset, row_type):
    rows = (Row.load(row, processor.graph_stamp) for row in dataset)
    return [row for row in rows if row.row_type == row_type]


def test_corpus_links_are_used_unchanged_and_the_linker_fills_in_where_there_are_none(sample_graph):
    processor, text = build_processor(sample_graph), "The fruit and Tim Cook"
    links = [{"id": "apple_fruit", "start": 4, "end": 9}, {"id": "nobody", "start": 0, "end": 3}]
    annotated, none, linked = select_rows(
        processor, processor.prepare(build_corpus(text, text, text, entities=[links, [], None])), RowType.TEXT
    )
    assert [mention.senses for mention in annotated.mentions] == [(sample_graph.find_entity("apple_fruit"),), ()]
    assert not none.mentions
    assert sample_graph.find_senses("Tim Cook") in [mention.senses for mention in linked.mentions]
    assert (processor.coverage.linked_rows, processor.coverage.unknown_mentions) == (2, 1)


def test_an_ambiguous_name_yields_the_triples_of_all_its_senses(sample_graph):
    knowledge = build_processor(sample_graph, max_candidates=3)("Mercury")["knowledge"]
    assert knowledge["candidate_senses"].tolist() == [[0, 1, 2]]


def test_an_entity_that_is_only_a_tail_has_its_incoming_triples():
    graph = KnowledgeGraph.from_triples([("Tim Cook", "employer", "Apple")])
    assert build_processor(graph)("Tim Cook and Apple")["knowledge"]["candidate_incoming"].tolist() == [[False, True]]


def test_a_row_with_too_many_mentions_keeps_its_best_mentions_not_its_first():
    graph = KnowledgeGraph.from_triples([("river", "near", "Tim Cook"), ("city", "near", "Tim Cook")])
    processor = build_processor(graph, max_mentions=1)
    batch = processor("a river and a city and Tim Cook")
    ((first, last),) = batch["knowledge"]["mention_spans"][0]
    assert processor.tokenizer.decode(batch["input_ids"][0][first:last]).strip() == "Tim Cook"


def test_a_small_graph_is_covered_completely_and_only_for_training(sample_graph):
    processor, texts = build_processor(sample_graph), build_corpus(*["Tim Cook runs Apple."] * 8)
    rows = processor.prepare(texts)
    facts = [processor.encoder.decode(row.ids) for row in select_rows(processor, rows, RowType.FACT)]
    name, relation = sample_graph.entity_name, sample_graph.relation_name
    words = [{"head": name(h), "relation": relation(r), "tail": name(t)} for h, r, t in sample_graph.triples]
    assert sorted(facts) == sorted(template.format(**triple) for triple in words for template in fact_rows.TEMPLATES)
    assert (processor.coverage.fact_rows, processor.coverage.taught_triples) == (len(facts), len(words))
    assert "Tim Cook: employer Apple." in facts
    assert len(select_rows(processor, rows, RowType.PRACTICE)) == 2
    assert len(processor.prepare(texts, training=False)) == 8
    assert len(build_processor(sample_graph, recipe="kehrl").prepare(texts)) == 8


def test_row_counts_follow_the_settings_for_a_large_graph(sample_graph, monkeypatch):
    monkeypatch.setattr(fact_rows, "SMALL_GRAPH_SIZE", 10)
    processor = build_processor(sample_graph, fact_rows=0.5, practice_rows=0.25)
    processor.prepare(build_corpus(*["Tim Cook"] * 8))
    assert (processor.coverage.fact_rows, processor.coverage.practice_rows) == (4, 2)


def test_a_tail_that_ends_in_punctuation_stays_apart_from_the_rows_full_stop():
    processor = build_processor(KnowledgeGraph.from_triples([("Tim Cook", "employer", "Apple Inc.")]))
    facts = select_rows(processor, processor.prepare(build_corpus("Tim Cook")), RowType.FACT)
    assert "Tim Cook: employer Apple Inc. ." in [processor.encoder.decode(row.ids) for row in facts]


def test_a_large_graph_is_sampled_from_what_the_corpus_mentions(sample_graph, monkeypatch):
    monkeypatch.setattr(fact_rows, "SMALL_GRAPH_SIZE", 10)
    processor = build_processor(sample_graph)
    facts = select_rows(processor, processor.prepare(build_corpus(*["Tim Cook"] * 4)), RowType.FACT)
    assert [row.mentions[0].senses for row in facts] == [sample_graph.find_senses("Tim Cook")] * 2


def test_cached_and_parallel_preparation_give_the_same_rows_and_counts(sample_graph, tmp_path, monkeypatch):
    first, parallel, cached = (build_processor(sample_graph) for _ in range(3))
    texts, again = (load_corpus(shutil.copy(sample.CORPUS, tmp_path / name)) for name in ("a.txt", "b.txt"))
    expected = list(first.prepare(texts))
    assert list(parallel.prepare(again, num_proc=2)) == expected
    for module in (text_rows, fact_rows):
        monkeypatch.setattr(module, "serialize_rows", None)  # a cache miss now fails
    assert list(cached.prepare(texts)) == expected
    (cook,) = sample_graph.find_senses("Tim Cook")
    counts = {processor.get_entity_count(cook) for processor in (first, parallel, cached)}
    assert counts == {sample.CORPUS.read_text().count("Tim Cook")}
    assert first.coverage == parallel.coverage == cached.coverage


def test_the_cache_is_not_used_for_another_graph_or_row_length(sample_graph, sample_corpus):
    other = KnowledgeGraph.from_triples([("Tim Cook", "employer", "Apple")])
    processors = build_processor(sample_graph), build_processor(other), build_processor(sample_graph, max_row_tokens=16)
    first, *others = (list(processor.prepare(sample_corpus, training=False)) for processor in processors)
    assert first not in others
    with pytest.raises(InputError, match="another graph"):
        KnowledgeMaskingCollator(processors[1])(first)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (build_corpus(), "empty"),
        (build_corpus("", "  ", None), "empty"),
        (build_corpus("Nothing to see."), "links nothing in the corpus: no name"),
        (build_corpus("Apple", entities=[[{"id": "Q0", "start": 0, "end": 5}]]), "none of the ids"),
        (build_corpus("a", "Apple", entities=[[], [{"id": "Q0", "start": 0, "end": 6}]]), "row 2: entity 'Q0'"),
        (Dataset.from_dict({"body": ["Apple"]}), "no `text` column, only body"),
        (DatasetDict(train=build_corpus("Apple")), "train split"),
    ],
)
def test_a_corpus_that_cannot_be_used_is_rejected_with_the_cause(dataset, message, sample_graph):
    with pytest.raises(InputError, match=message):
        build_processor(sample_graph).prepare(dataset)


def test_a_saved_processor_restores_settings_and_counts_and_names_the_graph_that_it_needs(
    sample_graph, sample_corpus, tmp_path
):
    processor = build_processor(sample_graph, recipe="kehrl", max_mentions=2)
    processor.prepare(sample_corpus)
    processor.save_pretrained(tmp_path)
    text = "Tim Cook, Apple and Java"
    expected = processor(text)["knowledge"]
    assert expected["mention_counts"].all()
    for restored in (KehrlProcessor.from_pretrained(tmp_path, sample_graph), copy.deepcopy(processor)):
        assert all((value == expected[name]).all() for name, value in restored(text)["knowledge"].items())
    with pytest.raises(InputError, match=f"needs a graph.*{sample_graph.fingerprint[:12]}"):
        KehrlProcessor.from_pretrained(tmp_path)(text)


def test_files_and_rows_of_a_newer_format_are_rejected(sample_graph, tmp_path):
    processor = build_processor(sample_graph)
    row = processor.prepare(build_corpus("Apple"))[0]
    row["knowledge"]["format"] += 1
    with pytest.raises(InputError, match="upgrade"):
        KnowledgeMaskingCollator(processor)([row])
    processor.save_pretrained(tmp_path)
    file = tmp_path / "kehrl_processor.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(InputError, match="upgrade"):
        KehrlProcessor.from_pretrained(tmp_path)


def test_the_sample_of_a_stream_is_bounded_in_characters(monkeypatch):
    monkeypatch.setattr(preparation, "STREAM_SAMPLE_CHARACTERS", 25)
    stream = Dataset.from_dict({"text": ["0123456789"] * 9}).to_iterable_dataset()
    assert len(preparation.sample_stream(stream)) == 3


def test_knowledge_is_a_dict_that_moves_with_its_batch(sample_graph):
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, tiny.build_model().config)
    knowledge = processor("Tim Cook", return_tensors="pt").to("meta")["knowledge"]
    assert isinstance(knowledge, dict)
    assert knowledge["candidate_ids"].is_meta
