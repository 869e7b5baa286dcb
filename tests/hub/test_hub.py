"""huggingface_hub against a loopback server. It reads HF_ENDPOINT on import, so each client is a subprocess."""

import json
import os
import re
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import ModelCard
from loopback_hub import TOKEN, LoopbackHub

from modeling_kehrl import KehrlForMaskedLM, KehrlForTokenClassification, sample

ROOT = Path(__file__).parents[2]
PUSH_SCRIPT = """
import runpy, sys
from transformers import AutoTokenizer, Trainer, TrainingArguments
from modeling_kehrl import *
from modeling_kehrl import sample
from modeling_kehrl.cli import main
plain, script = sys.argv[1:]
common = ["--max_steps", "2", "--bf16", "false", "--push_to_hub"]
assert not main(["pretrain", "--model", plain, "--output_dir", "mlm", "--hub_model_id", "me/mlm", *common])
assert not main(["push", "mlm", "me/with-graph", "--with_graph", "--with_report", "--public"])
sys.argv = [script, "--model", "me/mlm", "--data", ".", "--output_dir", "ner", *common]
runpy.run_path(script, run_name="__main__")

processor = KehrlProcessor.from_pretrained("me/with-graph")
first_revision = processor.graph.push_to_hub("me/graph").rpartition("/")[2]
KnowledgeGraph.from_triples([("a", "b", "c")]).push_to_hub("me/graph")
assert KnowledgeGraph.load("me/graph").num_triples == 1
assert KnowledgeGraph.load("me/graph", revision=first_revision).fingerprint == processor.graph.fingerprint

model = KehrlForMaskedLM.from_pretrained("me/mlm")
args = TrainingArguments("custom", max_steps=1, push_to_hub=True, hub_model_id="me/trainer", use_cpu=True)
rows = processor.prepare(load_corpus(sample.CORPUS))
trainer = Trainer(model, args, KnowledgeMaskingCollator(processor), rows, processing_class=processor)
trainer.train()
trainer.push_to_hub()
KehrlForEntityClassification.from_pretrained("me/trainer").push_to_hub("me/typing")
processor.push_to_hub("me/typing")
assert KehrlProcessor.from_pretrained("me/typing").graph is None
"""
REMOTE_CODE_SCRIPT = """
import json, sys
for name in ("modeling_kehrl", "datasets", "accelerate", "evaluate", "marisa_trie", "rjieba", "wrapt", "pyarrow"):
    sys.modules[name] = None
import transformers as t
logits = {}
for name, auto in {"mlm": t.AutoModelForMaskedLM, "ner": t.AutoModelForTokenClassification}.items():
    tokenizer = t.AutoTokenizer.from_pretrained(f"me/{name}", trust_remote_code=True)
    model = auto.from_pretrained(f"me/{name}", trust_remote_code=True)
    logits[name] = model(**tokenizer("Tim Cook runs <mask>.", return_tensors="pt")).logits.tolist()
model.save_pretrained("again")
t.AutoModelForSequenceClassification.from_pretrained("again", trust_remote_code=True, ignore_mismatched_sizes=True)
assert "Entity" in type(t.AutoModel.from_pretrained("me/typing", trust_remote_code=True)).__name__
json.dump(logits, open("logits.json", "w"))
"""


def run_python(hub, directory, *arguments, token=TOKEN, check=True):
    directory.mkdir(exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(directory / "cache"),
        "HF_TOKEN": token,
        "NO_PROXY": "127.0.0.1",
    }
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert not (check and result.returncode), result.stderr[-3000:]
    return result


@pytest.fixture(scope="module")
def hub(plain_checkpoint, tmp_path_factory):
    with LoopbackHub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        hub.directory = tmp_path_factory.mktemp("author")
        (hub.directory / "train.txt").write_text("Secret O\nApple B-ORG\n\n" * 10)
        run_python(hub, hub.directory, "-c", PUSH_SCRIPT, plain_checkpoint, ROOT / "examples/run_ner.py")
        yield hub
        hub.shutdown()


def extract_snippet(card):
    return re.search(r"```python\n(.*?)```", card, re.S)[1]


def test_pushed_models_give_the_same_logits_without_the_package(hub, tmp_path):
    run_python(hub, tmp_path, "-c", REMOTE_CODE_SCRIPT + extract_snippet(hub.repos["me/mlm"]["README.md"].decode()))
    batch, logits = (
        tiny.get_tokenizer()("Tim Cook runs <mask>.", return_tensors="pt"),
        json.loads((tmp_path / "logits.json").read_text()),
    )
    for name, model_class in {"mlm": KehrlForMaskedLM, "ner": KehrlForTokenClassification}.items():
        torch.testing.assert_close(
            torch.tensor(logits[name]), model_class.from_pretrained(hub.directory / name)(**batch).logits
        )


def test_no_push_contains_the_graph_the_text_a_report_or_a_local_path_unless_requested(hub):
    expected_names = {
        "config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
        "kehrl_processor.json",
    }
    expected_names |= {"entity_counts.safetensors", "README.md"}
    for repo in ("me/mlm", "me/ner"):
        assert {name for name in hub.repos[repo] if not name.endswith(".py")} == expected_names
    assert {repo for repo in hub.repos if not hub.is_private(repo)} == {"me/with-graph"}
    assert hub.repos["me/with-graph"].keys() - hub.repos["me/mlm"].keys() == {"graph.kehrl", "report.html"}
    assert expected_names <= hub.repos["me/trainer"].keys() <= hub.repos["me/mlm"].keys()
    for repo in ("me/mlm", "me/ner", "me/typing", "me/trainer", "me/with-graph"):
        for name, content in hub.repos[repo].items():
            secrets = (str(hub.directory.parent), str(ROOT), "Secret", sample.CORPUS.read_text().splitlines()[5])
            assert not any(secret.encode() in content for secret in secrets), name


def test_cards_describe_the_run_and_their_snippets_run(hub, monkeypatch, capsys):
    pretrained, fine_tuned = (ModelCard((hub.directory / name / "README.md").read_text()) for name in ("mlm", "ner"))
    assert (pretrained.data.base_model, fine_tuned.data.base_model) == (None, "me/mlm")
    assert (pretrained.data.pipeline_tag, fine_tuned.data.pipeline_tag) == ("fill-mask", "token-classification")
    record = json.loads((hub.directory / "mlm/_run/run.json").read_text())
    for fact in ("for 2 steps", "172 triples", f"{record['after']['held_out_loss']:.3f}", "can reproduce the triples"):
        assert fact in pretrained.text
    monkeypatch.chdir(hub.directory / "ner")
    (hub.directory / "snippet.py").write_text(extract_snippet(fine_tuned.text))
    runpy.run_path(str(hub.directory / "snippet.py"))
    assert "entities" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("token", "commit_failure", "message"),
    [
        ("", None, "no token"),
        ("hf_wrong", None, "HTTP 401"),
        (TOKEN, 403, "lacks permission"),
        (TOKEN, "disconnect", "disconnected"),
    ],
)
def test_a_failed_push_is_one_line_and_leaves_the_checkpoint_unchanged(
    token, commit_failure, message, hub, monkeypatch
):
    def read_files():
        return {path: path.read_bytes() for path in (hub.directory / "ner").iterdir() if path.is_file()}

    monkeypatch.setattr(hub, "commit_failure", commit_failure)
    before = read_files()
    result = run_python(
        hub, hub.directory, "-m", "modeling_kehrl.cli", "push", "ner", "me/failed", token=token, check=False
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert re.match(f"kehrl push: error: cannot push to me/failed: .*{message}", result.stderr.splitlines()[-1])
    assert read_files() == before and not hub.repos.get("me/failed")
