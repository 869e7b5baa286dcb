"""Every recipe, head, pipeline and command on a CUDA device, in bfloat16. `make test-gpu` runs these."""

import json
import math
import runpy
import sys
from pathlib import Path

import pytest
import tiny
import torch
from accelerate.utils import send_to_device
from fixtures.format_1 import make_fixtures as fixtures
from torch.testing import assert_close
from transformers import Trainer, pipeline

from modeling_kehrl import KehrlCallback, Predictor
from modeling_kehrl.cli import main

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAINING_OPTIONS = ["--max_steps", "3", "--logging_steps", "1", "--disable_tqdm", "true"]
MASKED_TEXT = "Ada Quill was born in [MASK]."


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def run_pretraining(recipe, output_directory, *options):
    inputs = ["--corpus", "corpus.txt", "--eval_corpus", "corpus.txt", "--graph", "source", "--recipe", recipe]
    model = ["--model", f"plain-{fixtures.RECIPES[recipe]}", "--output_dir", output_directory]
    assert main(["pretrain", *model, *inputs, *TRAINING_OPTIONS, *options]) == 0
    return read_json(f"{output_directory}/_run/run.json")


def run_finetuning(head, output_directory, *options):
    is_clue = head in ("cmrc2018", "c3")
    inputs = ["--model", "pretrained", "--data", f"data/{head}.jsonl", "--output_dir", output_directory]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["script", *inputs, *TRAINING_OPTIONS, *["--task", head] * is_clue, *options])
        runpy.run_path(str(EXAMPLES / f"run_{'clue' if is_clue else head}.py"), run_name="__main__")
    return read_json(f"{output_directory}/settings.json")


def assert_trained_on_cuda_in_bf16(record):
    assert (record["training_arguments"]["bf16"], record["training_arguments"]["use_cpu"]) == (True, False)
    losses = [entry["loss"] for entry in record["log"] if "loss" in entry]
    assert len(losses) == 3
    assert all(map(math.isfinite, losses))


@pytest.fixture(scope="module", autouse=True)
def enter_working_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("cuda"))
        fixtures.write_sources()
        fixtures.write_backbones()
        run_pretraining("default", "pretrained")
        yield


@pytest.mark.parametrize("checkpointing", [[], ["--activation_checkpointing"]])
@pytest.mark.parametrize("recipe", fixtures.RECIPES)
def test_each_recipe_trains(recipe, checkpointing):
    assert_trained_on_cuda_in_bf16(run_pretraining(recipe, f"{recipe}-{len(checkpointing)}", *checkpointing))


@pytest.mark.parametrize("graph_options", [[], ["--graph", "source"]])
@pytest.mark.parametrize("head", fixtures.HEAD_INPUTS)
def test_each_head_trains_and_predicts(head, graph_options, capsys):
    output_directory = f"{head}-{len(graph_options)}"
    assert_trained_on_cuda_in_bf16(run_finetuning(head, output_directory, *graph_options))
    assert Predictor.from_pretrained(output_directory).model.device.type == "cuda"
    capsys.readouterr()
    assert main(["predict", output_directory, f"data/{head}.jsonl", "--bf16"]) == 0
    assert [json.loads(line)["id"] for line in capsys.readouterr().out.splitlines()] == [0, 1, 2, 3]


def test_compare_trains_a_baseline():
    options = ["--graph", "source", "--compare", "--seeds", "1"]
    assert_trained_on_cuda_in_bf16(run_finetuning(next(iter(fixtures.HEAD_INPUTS)), "compared", *options))
    assert read_json("compared/comparison.json")


@pytest.mark.parametrize("model_type", [*tiny.BACKBONES, "electra"])
@pytest.mark.parametrize("recipe", ["default", "kehrl"])
def test_the_loss_on_cuda_is_that_on_the_cpu(model_type, recipe, prepare_rows):
    model = tiny.build_model(model_type, recipe=recipe, entity_policy="all", triple_policy="all")
    collator, rows = prepare_rows(model)
    batch = collator(rows[:32])
    expected, batch = model(**batch).loss, send_to_device(batch, "cuda")
    assert_close(model.cuda()(**batch).loss.cpu(), expected, atol=1e-3, rtol=0)
    with torch.autocast("cuda", torch.bfloat16):
        assert_close(model(**batch).loss.cpu(), expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("recipe", ["default", "kehrl"])
def test_the_trainer_trains_the_policies_under_data_parallel(recipe, prepare_rows, tmp_path, monkeypatch):
    """With one GPU, both replicas are placed on it."""
    if torch.cuda.device_count() == 1:
        monkeypatch.setattr(sys.modules[torch.nn.DataParallel.__module__], "_get_all_device_indices", lambda: [0, 0])
    model = tiny.build_model(recipe=recipe)
    args = tiny.build_training_arguments(tmp_path, use_cpu=False, bf16=True, max_steps=20, logging_steps=20)
    args._n_gpu = max(2, args.n_gpu)
    trainer = Trainer(model, args, *prepare_rows(model))
    KehrlCallback.attach(trainer)
    trainer.train()
    assert isinstance(trainer.model_wrapped, torch.nn.DataParallel)
    assert trainer.state.log_history[0]["mlm_loss"] == pytest.approx(math.log(len(tiny.get_tokenizer())), rel=0.2)
    assert model.selector.triple_policy.scorer.direct.weight.any()
    assert math.isfinite(trainer.evaluate(trainer.train_dataset[:33])["eval_loss"])


def test_each_pipeline_runs():
    def call_pipeline(task, model, text, **options):
        return pipeline(task, model, device="cuda", dtype=torch.bfloat16, **options)(text)

    run_finetuning("classification", "classifier")
    run_finetuning("ner", "tagger")
    assert len(call_pipeline("fill-mask", "pretrained", MASKED_TEXT)) == 5
    assert call_pipeline("open-book-fill-mask", "pretrained", MASKED_TEXT)["facts"][0]["head"] == "Ada Quill"
    closed_book = call_pipeline("feature-extraction", "pretrained", "Ada Quill")
    assert call_pipeline("feature-extraction", "pretrained", "Ada Quill", graph="source") != closed_book
    assert call_pipeline("text-classification", "classifier", "Ada Quill")[0]["label"] in fixtures.COMPANIES
    assert len(call_pipeline("token-classification", "tagger", "Ada Quill", ignore_labels=[])) == 2


def test_graph_questions_train_and_are_answered(capsys):
    question = "What is the place of birth of Ada Quill?"
    options = ["--model", "pretrained", "--output_dir", "answering", *TRAINING_OPTIONS]
    assert main(["finetune", "--task", "graph_qa", *options]) == 0
    assert_trained_on_cuda_in_bf16(read_json("answering/settings.json"))
    for arguments in (["answering"], ["pretrained", "--closed_book"]):
        capsys.readouterr()
        assert main(["ask", *arguments, question, "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["answers"]
    ask = pipeline("graph-question-answering", "answering", device="cuda", dtype=torch.bfloat16)
    assert ask(question)["answers"][0]["triples"][0][0] == "Ada Quill"


def test_fill_probe_and_export_run(capsys):
    fixtures.write_lines("probes/place_of_birth.jsonl", ['{"sub_label": "Ada Quill", "obj_label": "Lisbon"}'])
    capsys.readouterr()
    assert main(["fill", "pretrained", MASKED_TEXT, "--graph", "source", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mentions"][0]["text"] == "Ada Quill"
    assert main(["probe", "pretrained", "--facts", "probes", "--graph", "source", "--bf16", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["linked"] == 1
    assert main(["export", "pretrained", "--output_dir", "exported"]) == 0
    assert read_json("exported/config.json")["architectures"] == ["RobertaForMaskedLM"]


def test_a_linker_trains_and_links():
    row = {"text": "We met Ada Quill.", "entities": [{"id": "Ada Quill", "start": 7, "end": 16}]}
    fixtures.write_lines("links.jsonl", [json.dumps(row)] * 4)
    inputs = ["--model", "pretrained", "--graph", "source", "--data", "links.jsonl", "--output_dir", "linker"]
    assert main(["finetune", "--task", "linking", *inputs, *TRAINING_OPTIONS]) == 0
    assert_trained_on_cuda_in_bf16(read_json("linker/settings.json"))
    (link,) = pipeline("entity-linking", "linker", device="cuda")(row["text"], spans=[(7, 16)])
    assert link["name"] == "Ada Quill"
    assert main(["link", "--model", "linker", "--input", "links.jsonl", "--output", "linked.jsonl"]) == 0
