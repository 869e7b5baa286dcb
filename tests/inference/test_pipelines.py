import pytest
import tiny
import torch
from torch.testing import assert_close
from transformers import FeatureExtractionPipeline, pipeline

from modeling_kehrl import InputError, KehrlModel, KehrlProcessor

TEXTS = ["Tim Cook runs Apple, and has seen Java from <mask>.", "Tim Cook is <mask>."]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkpoint")
    tiny.randomize_policies(tiny.build_model(entity_policy="all")).save_pretrained(directory)
    tiny.get_tokenizer().save_pretrained(directory)
    return str(directory)


def test_feature_extraction_reads_the_graph(checkpoint, sample_graph):
    model = KehrlModel.from_pretrained(checkpoint)
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    closed_book = pipeline("feature-extraction", checkpoint, device="cpu")
    open_book = pipeline("feature-extraction", checkpoint, graph=sample_graph, device="cpu")
    for text, features in zip(TEXTS, open_book(TEXTS), strict=True):
        expected = model(**processor(text, return_tensors="pt")).last_hidden_state
        assert_close(torch.tensor(features), expected, atol=1e-4, rtol=0)
        assert_close(open_book(text, return_tensors=True), expected, atol=1e-4, rtol=0)
        assert not torch.allclose(closed_book(text, return_tensors=True), expected, atol=1e-2)
    for extractor in (closed_book, open_book):
        with pytest.raises(InputError, match="not to a call"):
            extractor(TEXTS, graph=sample_graph)


@pytest.mark.parametrize("task", ["fill-mask", "text-classification", "token-classification"])
def test_a_pipeline_that_cannot_read_a_graph_refuses_one(task, checkpoint, sample_graph):
    with pytest.raises(InputError, match="cannot read `graph`"):
        pipeline(task, checkpoint, graph=sample_graph)


def test_pipelines_of_other_models_are_unchanged(plain_checkpoint, sample_graph):
    assert type(pipeline("feature-extraction", plain_checkpoint, graph=sample_graph)) is FeatureExtractionPipeline


def test_targets_are_ranked_with_their_probabilities_over_the_full_vocabulary(checkpoint, sample_graph):
    fill = pipeline("open-book-fill-mask", checkpoint, graph=sample_graph)
    ranking = fill(TEXTS[1], top_k=len(tiny.get_tokenizer()))["predictions"]
    predictions = fill(TEXTS[1], targets=["q", "7"])["predictions"]
    assert {prediction["token"] for prediction in predictions} == {"q", "7"}
    assert predictions == [prediction for prediction in ranking if prediction in predictions]
    assert fill(TEXTS[1], targets=["q", "7"], top_k=1)["predictions"] == predictions[:1]


@pytest.mark.parametrize("has_processor", [False, True])
def test_the_open_book_pipeline_uses_the_tokenizer_argument(has_processor, sample_graph, tmp_path):
    model, tokenizer = tiny.build_model(), tiny.get_tokenizer("wordpiece")
    model.save_pretrained(tmp_path)
    if has_processor:
        KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config).save_pretrained(tmp_path)
    fill = pipeline("open-book-fill-mask", str(tmp_path), tokenizer=tokenizer, graph=sample_graph)
    assert fill.kehrl_processor.tokenizer is tokenizer and len(fill(TEXTS[1])["predictions"]) == 5


def test_the_open_book_pipeline_returns_the_same_facts_batched_and_unbatched(checkpoint, sample_graph):
    fill, texts = pipeline("open-book-fill-mask", checkpoint, graph=sample_graph), [*TEXTS, "[MASK] [MASK]"]
    results = fill(texts, batch_size=2, top_k=3)
    assert [len(result["predictions"]) for result in results] == [3, 3, 6]
    assert results[1]["facts"][0]["mention"] == "Tim Cook" and results[2]["facts"] == []
    assert list(results[1]["facts"][0]) == ["mention", "head", "relation", "tail", "probability"]
    for text, batched in zip(texts, results, strict=True):
        unbatched = fill(text, top_k=3)
        assert [p["token"] for p in unbatched["predictions"]] == [p["token"] for p in batched["predictions"]]
        assert [f["tail"] for f in unbatched["facts"]] == [f["tail"] for f in batched["facts"]]
