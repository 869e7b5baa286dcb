"""`KehrlProcessor.from_pretrained` reads every file with the caller's Hub options. The repository is a local cache."""

import pytest
import tiny
from datasets import Dataset
from transformers.utils import hub

from modeling_kehrl import KehrlProcessor, KnowledgeGraph


@pytest.mark.parametrize("is_plain", [False, True])
def test_the_revision_and_the_token_reach_every_file(is_plain, tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--owner--name", "a" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/release").write_text(commit)  # there is no `main`
    snapshot, graph = repository / "snapshots" / commit, KnowledgeGraph.from_triples([("Tim Cook", "runs", "Apple")])
    tiny.save_plain_checkpoint(snapshot)
    if not is_plain:
        saved = KehrlProcessor(tiny.get_tokenizer(), graph, tiny.build_model(max_mentions=2).config)
        saved.prepare(Dataset.from_dict({"text": ["Tim Cook"] * 3}))
        saved.save_pretrained(snapshot)
        graph.save(snapshot)
    requests, download = [], hub.hf_hub_download

    def record_download(*args, **options):
        requests.append((options["revision"], options["token"], options["local_files_only"]))
        return download(*args, **options | {"local_files_only": True})

    monkeypatch.setattr(hub, "hf_hub_download", record_download)
    options = {"revision": "release", "token": "hf_example", "cache_dir": tmp_path, "local_files_only": True}
    processor = KehrlProcessor.from_pretrained("owner/name", **options)
    assert requests and set(requests) <= {(revision, "hf_example", True) for revision in ("release", commit)}
    assert len(processor.tokenizer) == len(tiny.get_tokenizer())
    if not is_plain:
        assert (processor.config.max_mentions, processor.graph.fingerprint) == (2, graph.fingerprint)
        assert processor.get_entity_count(*graph.find_senses("Tim Cook")) == 3
