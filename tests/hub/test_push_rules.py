"""Which files may be pushed, and to which repositories. huggingface_hub calls a loopback server in this process."""

import json
import threading
from pathlib import Path

import huggingface_hub
import onnx
import pytest
import tiny
import torch
import transformers
from huggingface_hub import constants
from loopback_hub import TOKEN, LoopbackHub
from peft import LoraConfig, get_peft_model

from modeling_kehrl import EntityLinker, InputError, KehrlForMaskedLM, KehrlProcessor, KnowledgeGraph, push
from modeling_kehrl.cli import main
from modeling_kehrl.hub.push import take_over_push

REPO_ID = "me/model"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LoopbackHub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        # Before ENDPOINT is patched: `hf_api` creates its client on first use, and later tests share that client.
        for api in (huggingface_hub.hf_api.api, transformers.utils.hub.hf_api()):
            monkeypatch.setattr(api, "endpoint", server.url)
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_TOKEN_PATH": str(tmp_path / "token"),
            "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def save_checkpoint(directory, graph, model_type="roberta", **options):
    model = tiny.build_model(model_type)
    processor = KehrlProcessor(tiny.get_tokenizer(), graph, model.config)
    model.save_pretrained(directory, **options)
    processor.save_pretrained(directory)
    graph.save(directory / "_run/graph")
    (directory / "_run/report.html").write_text("report")
    return model, processor


def create_trainer(model, directory, **options):
    rows = [{"input_ids": torch.tensor([5, 6, 7]), "labels": torch.tensor([5, 6, 7])}]
    return transformers.Trainer(
        model, tiny.build_training_arguments(directory, hub_model_id=REPO_ID, **options), train_dataset=rows
    )


ROUTES = ["push", "graph", "processor", "model", "save_pretrained", "pipeline", "trainer", "command"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_public_repository_needs_private_false(route, hub, sample_graph, tmp_path):
    directory = tmp_path / "model"
    model, processor = save_checkpoint(directory, sample_graph)
    push_model = {
        "push": lambda **options: push(directory, REPO_ID, with_graph=True, **options),
        "graph": lambda **options: sample_graph.push_to_hub(REPO_ID, **options),
        "processor": lambda **options: processor.push_to_hub(REPO_ID, **options),
        "model": lambda **options: model.push_to_hub(REPO_ID, **options),
        "save_pretrained": lambda **options: model.save_pretrained(
            tmp_path / "copy", push_to_hub=True, repo_id=REPO_ID, **options
        ),
        "pipeline": lambda **options: transformers.pipeline("fill-mask", str(directory)).push_to_hub(
            REPO_ID, **options
        ),
        "trainer": lambda **options: create_trainer(model, directory).push_to_hub(**options),
        "command": lambda private=None: take_over_push(
            tiny.build_training_arguments(directory, push_to_hub=True, hub_private_repo=private)
        )(directory),
    }[route]
    push_model()
    assert hub.is_private(REPO_ID) and hub.repos[REPO_ID]
    hub.create_requests[REPO_ID], hub.repos[REPO_ID] = {"visibility": "public"}, {}
    hub.lfs_objects.clear()
    with pytest.raises(InputError, match="me/model is public"):
        push_model()
    assert not hub.repos[REPO_ID] and not hub.lfs_objects
    push_model(private=False)
    assert hub.repos[REPO_ID]


def test_a_public_repository_is_refused_before_training(hub, tmp_path):
    huggingface_hub.create_repo(REPO_ID, private=False)
    with pytest.raises(InputError, match="is public"):
        take_over_push(tiny.build_training_arguments(tmp_path, push_to_hub=True, hub_model_id=REPO_ID))
    with pytest.raises(InputError, match="is public"):
        create_trainer(tiny.build_model(), tmp_path, push_to_hub=True)


@pytest.mark.parametrize("is_kehrl", [True, False])
def test_only_the_trainer_of_another_model_uploads_its_arguments(is_kehrl, hub, tmp_path):
    model = tiny.build_model() if is_kehrl else tiny.save_plain_checkpoint(tmp_path / "plain")
    options = {"max_steps": 1, "save_strategy": "steps", "save_steps": 1, "hub_strategy": "checkpoint"}
    trainer = create_trainer(model, tmp_path / "out", push_to_hub=True, **options)
    trainer.train()
    trainer.push_to_hub()
    names = {name for files in hub.commits.values() for name in files}
    assert {"model.safetensors", "last-checkpoint/model.safetensors"} <= names
    expected = set() if is_kehrl else {"training_args.bin", "last-checkpoint/training_args.bin"}
    assert {name for name in names if "training_args" in name} == expected
    assert hub.is_private(REPO_ID) == is_kehrl and (tmp_path / "out/training_args.bin").is_file()


@pytest.mark.parametrize("route", ["push", "model", "trainer"])
def test_a_push_removes_and_logs_the_files_of_the_previous_model(route, hub, sample_graph, tmp_path, caplog):
    save_checkpoint(tmp_path / "old", sample_graph, max_shard_size="100KB")
    push(tmp_path / "old", REPO_ID, with_graph=True, with_report=True)
    hub.repos[REPO_ID] |= dict.fromkeys(["kehrl_old.py", "model.onnx", "training_args.bin", "notes.txt"], b"old")
    stale = {"graph.kehrl", "report.html", "kehrl_old.py", "model.onnx", "training_args.bin"}
    stale |= {"model.safetensors.index.json", *(file.name for file in (tmp_path / "old").glob("model-*"))}
    old_names, old_commit = set(hub.repos[REPO_ID]), hub.get_head_commit(REPO_ID)
    model, _ = save_checkpoint(tmp_path / "new", KnowledgeGraph.from_triples([("a", "b", "c")]), "bert")
    {
        "push": lambda: push(tmp_path / "new", REPO_ID),
        "model": lambda: model.push_to_hub(REPO_ID),
        "trainer": lambda: create_trainer(model, tmp_path / "new").push_to_hub(),
    }[route]()
    assert old_names - hub.repos[REPO_ID].keys() == stale
    assert all(name in caplog.text for name in (*stale, old_commit))


def test_a_push_keeps_and_logs_a_graph_and_a_report_that_match(hub, sample_graph, tmp_path, caplog):
    save_checkpoint(tmp_path / "model", sample_graph)
    push(tmp_path / "model", REPO_ID, with_graph=True, with_report=True)
    files = dict(hub.repos[REPO_ID])
    push(tmp_path / "model", REPO_ID)
    assert hub.repos[REPO_ID] == files and "match the pushed model: graph.kehrl, report.html" in caplog.text


def test_a_push_strips_the_local_paths_of_an_earlier_export(hub, tmp_path):
    directory = tmp_path / "plain"
    tiny.save_plain_checkpoint(directory)
    node = onnx.helper.make_node("Identity", ["x"], ["y"], doc_string=str(tmp_path))
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=str(tmp_path))
    branch = onnx.helper.make_node("If", ["c"], ["y"], then_branch=onnx.helper.make_graph([node], "then", [], []))
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node, branch], "main", [], [])), directory / "model.onnx")
    settings = json.loads((directory / "tokenizer_config.json").read_text())
    (directory / "tokenizer_config.json").write_text(json.dumps(settings | {"merges_file": str(tmp_path)}))
    push(directory, REPO_ID)
    files = hub.repos[REPO_ID]
    assert not [name for name, content in files.items() if str(tmp_path).encode() in content]
    assert [node.op_type for node in onnx.load_from_string(files["model.onnx"]).graph.node] == ["Identity", "If"]
    assert json.loads(files["tokenizer_config.json"]) == settings


def test_the_open_book_pipeline_uses_revision_token_subfolder_and_cache_dir(hub, sample_graph, tmp_path, monkeypatch):
    save_checkpoint(tmp_path / "model", sample_graph)
    push(tmp_path / "model", REPO_ID, with_graph=True)
    hub.repos[REPO_ID] |= {f"nested/{name}": content for name, content in hub.repos[REPO_ID].items()}
    del hub.repos[REPO_ID]["graph.kehrl"]
    revision = hub.get_head_commit(REPO_ID)
    hub.repos[REPO_ID] = {}
    monkeypatch.delenv("HF_TOKEN")
    options = {"subfolder": "nested", "cache_dir": tmp_path / "custom_cache"}
    fill = transformers.pipeline("open-book-fill-mask", REPO_ID, revision=revision, token=TOKEN, model_kwargs=options)
    assert fill.kehrl_processor.graph.fingerprint == sample_graph.fingerprint
    assert list((tmp_path / "custom_cache").rglob("graph.kehrl"))


@pytest.mark.parametrize("comment", ["this directory", "this folder"])  # the second is in cards of format 1
def test_a_pushed_card_loads_its_repository(comment, hub, tmp_path):
    tiny.save_plain_checkpoint(tmp_path / "plain")
    (tmp_path / "plain/README.md").write_text(f'```python\nname = "."  # {comment}\n```\n')
    push(tmp_path / "plain", REPO_ID)
    assert hub.repos[REPO_ID]["README.md"] == b'```python\nname = "me/model"\n```\n'


@pytest.mark.parametrize("route", ["adapter", "trainer"])
def test_an_adapter_is_pushed_privately_and_without_the_path_of_its_base_model(route, hub, plain_checkpoint, tmp_path):
    base_model = KehrlForMaskedLM.from_pretrained(plain_checkpoint)
    model = get_peft_model(base_model, LoraConfig(r=2, target_modules=["query"]))
    if route == "adapter":
        model.push_to_hub(REPO_ID)
    else:
        create_trainer(model, tmp_path / "run").push_to_hub()
    directory = Path(huggingface_hub.snapshot_download(REPO_ID))
    assert huggingface_hub.model_info(REPO_ID).private
    assert (directory / "adapter_model.safetensors").is_file()
    assert not [file.name for file in directory.iterdir() if plain_checkpoint.encode() in file.read_bytes()]


def test_a_linker_uploads_its_names_and_mentions_only_with_its_graph(hub, plain_checkpoint, sample_graph, tmp_path):
    sample_graph.save(tmp_path / "graph")
    inputs = ["--graph", str(tmp_path / "graph"), "--model", plain_checkpoint, "--max_steps", "1", "--use_cpu", "true"]
    assert main(["finetune", "--task", "linking", *inputs, "--output_dir", str(tmp_path / "linker")]) == 0
    graph_files, name = {"graph.kehrl", "names.index", "mentions.json"}, sample_graph.entity_name(0)
    push(tmp_path / "linker", REPO_ID)
    assert graph_files.isdisjoint(hub.repos[REPO_ID])
    push(tmp_path / "linker", REPO_ID, with_graph=True)
    assert graph_files < hub.repos[REPO_ID].keys()
    assert EntityLinker(model=REPO_ID).search(name, top_k=1)[0]["name"] == name
