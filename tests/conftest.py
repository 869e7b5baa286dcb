import os
from pathlib import Path

import datasets
import pytest
import tiny
import torch

from modeling_kehrl import KehrlProcessor, KnowledgeGraph, KnowledgeMaskingCollator, load_corpus, sample


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    torch.set_num_threads(1)  # more only slow tiny models down
    with pytest.MonkeyPatch.context() as patch:
        rows = tmp_path_factory.mktemp("datasets")
        patch.setenv("KEHRL_CACHE", str(tmp_path_factory.mktemp("graphs")))
        patch.setenv("HF_DATASETS_CACHE", str(rows))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", rows)
        yield


@pytest.fixture(scope="session")
def sample_graph():
    return KnowledgeGraph.load(sample.GRAPH)


@pytest.fixture(scope="session")
def sample_corpus():
    return load_corpus(sample.CORPUS)


@pytest.fixture
def prepare_rows(sample_graph, sample_corpus):
    """Returns a model's collator, and the shuffled rows of the sample corpus."""

    def prepare_rows(model):
        processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
        return KnowledgeMaskingCollator(processor), list(processor.prepare(sample_corpus).shuffle(0))

    return prepare_rows


@pytest.fixture(scope="session")
def plain_checkpoint(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    tiny.save_plain_checkpoint(directory)
    return str(directory)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("KEHRL_DATA"):
        pytest.skip("KEHRL_DATA does not name the directory of real corpora and graphs")
    return Path(os.environ["KEHRL_DATA"])
