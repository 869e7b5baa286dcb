"""Tests on pretrained checkpoints and public data. They skip where either is unavailable."""

import json
from itertools import islice

import pytest
import torch
from datasets import Dataset
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from modeling_kehrl import KehrlConfig, KehrlForMaskedLM, KehrlProcessor, KnowledgeGraph, explain

DISTILROBERTA = "distilbert/distilroberta-base"


def load_or_skip(loader, name):
    try:
        return loader.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} is not cached and cannot be downloaded")


def test_a_pretrained_backbone_keeps_its_logits_and_follows_the_graph_untrained():
    plain, tokenizer = load_or_skip(AutoModelForMaskedLM, DISTILROBERTA), load_or_skip(AutoTokenizer, DISTILROBERTA)
    model, inputs = KehrlForMaskedLM.from_pretrained(DISTILROBERTA), tokenizer("It is <mask>.", return_tensors="pt")
    assert torch.equal(model(**inputs).logits, plain(**inputs).logits)
    for city in ("Lisbon", "Chicago"):
        graph = KnowledgeGraph.from_triples([("Ada Quill", "place of birth", city)])
        answer = explain(model, KehrlProcessor(tokenizer, graph, model.config), "Ada Quill was born in [MASK].")
        assert answer.predictions[0].token == city


@pytest.mark.parametrize("name", [DISTILROBERTA, "google-bert/bert-base-cased", "FacebookAI/xlm-roberta-base"])
def test_annotated_links_align_with_their_tokens(name, real_data):
    tokenizer, graph = load_or_skip(AutoTokenizer, name), KnowledgeGraph.load(real_data / "en/biomed/graph")
    processor = KehrlProcessor(tokenizer, graph, KehrlConfig(text_config=load_or_skip(AutoConfig, name)))
    with (real_data / "en/biomed/corpus.jsonl").open(encoding="utf-8") as file:
        abstracts = [json.loads(line) for line in islice(file, 40)]
    rows = processor.prepare(Dataset.from_list(abstracts), training=False)
    decoded = [
        "".join(tokenizer.decode(row["input_ids"][start:end]).split())
        for row in rows
        for start, end in sorted(zip(row["knowledge"]["firsts"], row["knowledge"]["lasts"], strict=True))
    ]
    spans = [(row, sorted({(link["start"], link["end"]) for link in row["entities"]})) for row in abstracts]
    expected = ["".join(row["text"][start:end].split()) for row, row_spans in spans for start, end in row_spans]
    assert len(rows) > 2 * len(abstracts)
    assert all(text in tokens for text, tokens in zip(expected, decoded, strict=True))  # a link may end inside a token
    assert sum(map(str.__eq__, expected, decoded)) > 0.98 * len(expected)
