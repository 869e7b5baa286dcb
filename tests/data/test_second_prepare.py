"""The statistics of a processor describe its training corpus."""

import copy

import pytest
import tiny
from datasets import Dataset

from modeling_kehrl import InputError, KehrlConfig, KehrlProcessor
from modeling_kehrl.data.rows import RowType


def build_processor(graph, **settings):
    return KehrlProcessor(
        tiny.get_tokenizer(), graph, KehrlConfig(text_config=tiny.build_backbone_config(), **settings)
    )


def build_corpus(text_count, streaming=False):
    corpus = Dataset.from_dict({"text": ["Tim Cook runs Apple."] * text_count})
    return corpus.to_iterable_dataset() if streaming else corpus


def get_statistics(processor):
    arrays = processor.counts.keys, processor.counts.counts, processor.fact_triples, processor.practice_triples
    return copy.copy(processor.coverage), processor.keyword_floor, *(array.tolist() for array in arrays)


def get_count(processor):
    return processor.get_entity_count(*processor.graph.find_senses("Tim Cook"))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("settings", [{}, {"recipe": "kmlm", "next_sentence": False, "keyword_repeats": 1}])
def test_a_second_corpus_is_an_evaluation_set(settings, streaming, sample_graph, sample_corpus):
    processor = build_processor(sample_graph, **settings)
    processor.prepare(sample_corpus.to_iterable_dataset() if streaming else sample_corpus)
    expected = get_statistics(processor)
    rows = list(processor.prepare(build_corpus(8, streaming)))
    assert get_statistics(processor) == expected
    assert [row["knowledge"]["kind"] for row in rows] == [RowType.TEXT] * 8


@pytest.mark.parametrize("streaming", [False, True])
def test_the_training_corpus_gives_the_same_rows_again(streaming, sample_graph):
    processor = build_processor(sample_graph)
    first, _, again = (list(processor.prepare(build_corpus(count, streaming))) for count in (8, 2, 8))
    assert again == first and len(first) > 8


def test_training_true_counts_another_corpus(sample_graph):
    processor = build_processor(sample_graph)
    processor.prepare(build_corpus(8))
    assert len(processor.prepare(build_corpus(3), training=True)) > 3
    assert get_count(processor) == 3


def test_neither_an_evaluation_set_nor_a_rejected_corpus_becomes_the_training_corpus(sample_graph):
    processor = build_processor(sample_graph)
    processor.prepare(build_corpus(2), training=False)
    with pytest.raises(InputError, match="links nothing"):
        processor.prepare(Dataset.from_dict({"text": ["Nothing to see."]}))
    processor.prepare(build_corpus(8))
    assert get_count(processor) == 8


def test_a_restored_processor_counts_its_first_corpus(sample_graph, tmp_path):
    processor = build_processor(sample_graph)
    processor.prepare(build_corpus(8))
    processor.save_pretrained(tmp_path / "checkpoint")
    restored = KehrlProcessor.from_pretrained(tmp_path, sample_graph, subfolder="checkpoint")
    assert get_count(restored) == 8
    for text_count in (5, 2):
        restored.prepare(build_corpus(text_count))
    assert get_count(restored) == 5


def test_after_a_change_of_graph_only_the_training_corpus_is_counted_again(sample_graph):
    processor = build_processor(sample_graph)
    processor.prepare(build_corpus(8))
    processor.graph = sample_graph.edit(add=[("Tim Cook", "hobby", "Cycling")])
    processor.prepare(build_corpus(2))
    assert (get_count(processor), processor.config.graph) == (8, sample_graph.record)
    processor.prepare(build_corpus(8))
    assert (len(processor.fact_triples), processor.config.graph) == (
        sample_graph.num_triples + 1,
        processor.graph.record,
    )
