import json
import subprocess
import sys

import pytest
import tiny
import torch
from transformers import AutoModelForMaskedLM, AutoModelForPreTraining, AutoTokenizer

from modeling_kehrl import KehrlProcessor, KnowledgeGraph, explain, load_corpus
from modeling_kehrl.cli import main
from modeling_kehrl.inference.loading import load_model
from modeling_kehrl.sample import SAMPLES
from modeling_kehrl.training import scratch
from modeling_kehrl.training.initial_model import select_default_model

CHINESE_SAMPLE = SAMPLES["zh"]


@pytest.mark.parametrize("recipe", ["kmlm", "default", "kehrl"])
def test_each_recipe_trains_on_chinese(recipe, tmp_path, capsys):
    torch.manual_seed(0)
    AutoModelForMaskedLM.from_config(tiny.build_backbone_config("bert", tiny.get_chinese_tokenizer())).save_pretrained(
        tmp_path
    )
    tiny.get_chinese_tokenizer().save_pretrained(tmp_path)
    options = f"--model {tmp_path} --recipe {recipe} --sample zh --max_steps 12 --learning_rate 3e-3 --bf16 false"
    assert main(["pretrain", *options.split(), "--output_dir", str(tmp_path / "out")]) == 0
    record = json.loads((tmp_path / "out/_run/run.json").read_text())
    assert record["log"][-1]["mlm_loss"] < record["log"][0]["mlm_loss"]
    assert record["log"][0]["triple_keep_rate"] > 0
    assert ("next_sentence_loss" in record["log"][0]) == ("keywords" in record["after"]) == (recipe == "kmlm")
    processor = KehrlProcessor.from_pretrained(tmp_path / "out", KnowledgeGraph.load(CHINESE_SAMPLE.graph))
    mentions = explain(load_model(tmp_path / "out"), processor, CHINESE_SAMPLE.example).mentions
    birthplace_mentions = [
        mention for mention in mentions if any(triple.relation == "出生地" for triple in mention.triples)
    ]
    assert birthplace_mentions
    assert ("出生地" in capsys.readouterr().out) == any(mention.kept for mention in birthplace_mentions)


def test_from_scratch_learns_a_vocabulary_and_has_the_papers_size(tmp_path):
    options = "--recipe kmlm --from_scratch tiny --vocab_size 900 --max_steps 1 --per_device_train_batch_size 2"
    assert main(["pretrain", *options.split(), "--save_strategy", "no", "--output_dir", str(tmp_path)]) == 0
    config, tokenizer = (
        AutoModelForPreTraining.from_pretrained(tmp_path).config,
        AutoTokenizer.from_pretrained(tmp_path),
    )
    assert (config.text_config.num_hidden_layers, config.text_config.hidden_size) == (4, 512)
    assert config.text_config.vocab_size == len(tokenizer) <= 900
    assert tokenizer.tokenize("骆驼iPhone") == ["骆", "驼", "iPhone"]


def test_a_learned_vocabulary_is_the_same_in_another_process():
    code = f"scratch.learn_vocabulary(lambda: open({str(SAMPLES['en'].corpus)!r}).readlines(), 400).get_vocab()"
    code = f"import json; from modeling_kehrl.training import scratch; print(json.dumps({code}))"
    vocabulary = scratch.learn_vocabulary(SAMPLES["en"].corpus.read_text().splitlines, 400).get_vocab()
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == vocabulary
    assert len(vocabulary) == 400


def test_the_default_model_follows_the_corpus():
    assert "chinese" in select_default_model(load_corpus(CHINESE_SAMPLE.corpus)["text"])
    assert "roberta" in select_default_model(load_corpus(SAMPLES["en"].corpus)["text"])


def test_link_shows_keywords_with_both_scores(capsys):
    command = [
        "link",
        "--graph",
        str(CHINESE_SAMPLE.graph),
        "--corpus",
        str(CHINESE_SAMPLE.corpus),
        "大熊猫和琵琶在沙漠里。",
    ]
    assert main([*command, "--json"]) == 0
    first, second = json.loads(capsys.readouterr().out)["keywords"]
    assert (first["text"], first["keyword"], second["text"], second["keyword"]) == ("琵琶", True, "大熊猫", False)
    assert first["score"] == first["rarity"] * (1 - first["substitutability"])
    assert main(command) == 0
    assert "Substitutability" in capsys.readouterr().out
