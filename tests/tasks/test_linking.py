"""Training a linker, and using it from Python, the pipeline and `kehrl link`."""

import json
import shutil

import numpy as np
import pytest
from transformers import pipeline

from modeling_kehrl import EntityLinker, InputError, KnowledgeGraph, Predictor, load_corpus
from modeling_kehrl.cli import main
from modeling_kehrl.data import chunks
from modeling_kehrl.inference.linking.encoder import LinkingEncoder
from modeling_kehrl.tasks.linking import ENGLISH_ENCODER

NAMES = {
    "cook": ["Tim Cook", "Timothy Donald Cook"],
    "firm": ["Zentara Robotics", "Zentara Robotics Inc"],
    "dystrophy": ["myotonic dystrophy", "dystrophia myotonica"],
    "planet": ["Mercury"],
    "singer": ["Mercury", "Freddie Mercury"],
    **{name.lower(): [name] for name in ("Queen", "Venus", "Jupiter", "Saturn")},
}
TRIPLES = [("cook", "leads", "firm"), ("singer", "member of", "queen"), ("dystrophy", "studied by", "firm")]
TRIPLES += [("planet", "near", name) for name in ("venus", "jupiter", "saturn")]
QUIET = ["--disable_tqdm", "true", "--use_cpu", "true"]


def build_row(text, **surfaces):
    spans = [(entity_id, text.index(surface), len(surface)) for entity_id, surface in surfaces.items()]
    return {"text": text, "entities": [{"id": i, "start": start, "end": start + size} for i, start, size in spans]}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def list_links(linker, text):
    return [(text[link["start"] : link["end"]], link["id"]) for link in linker(text)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("linking")
    KnowledgeGraph.from_triples(TRIPLES, NAMES).save(directory / "graph")
    return directory


def run_training(directory, checkpoint, name, *options):
    inputs = ["--graph", str(directory / "graph"), "--model", checkpoint, "--output_dir", str(directory / name)]
    return main(["finetune", "--task", "linking", *inputs, *QUIET, *options])


@pytest.fixture(scope="module")
def unsupervised(directory, plain_checkpoint):
    assert run_training(directory, plain_checkpoint, "unsupervised") == 0
    return str(directory / "unsupervised")


@pytest.fixture(scope="module")
def supervised(directory, plain_checkpoint):
    verbs = ["met", "called", "thanked", "saw", "asked", "joined"]
    rows = [build_row(f"We {verb} the boss near Venus.", cook="the boss") for verb in verbs] * 6
    data = ["--train_file", write_rows(directory / "train.jsonl", rows), "--num_train_epochs", "60"]
    data += ["--dev_file", write_rows(directory / "dev.jsonl", [build_row("We met the boss.", cook="the boss")])]
    assert run_training(directory, plain_checkpoint, "supervised", *data) == 0
    return str(directory / "supervised")


def test_a_linker_without_labels_finds_misspelled_and_partial_names(unsupervised):
    linker = EntityLinker.from_pretrained(unsupervised)
    assert list_links(linker, "who treats myotonic distrophy at zentara?") == [
        ("myotonic distrophy", "dystrophy"),
        ("zentara", "firm"),
    ]
    assert linker("") == linker(" \n") == linker("Nothing is here.") == []


def test_the_context_and_the_triples_choose_the_sense(unsupervised):
    linker = EntityLinker(model=unsupervised)
    assert list_links(linker, "Mercury sang with Queen")[0] == ("Mercury", "singer")
    assert list_links(linker, "Mercury is hotter than Saturn")[0] == ("Mercury", "planet")


@pytest.mark.parametrize("has_model", [False, True])
def test_given_spans_keep_their_order_and_expand_abbreviations(directory, unsupervised, has_model):
    linker = EntityLinker(directory / "graph", unsupervised if has_model else None)
    text = "Myotonic dystrophy (DM) hit tim cook. DM"
    links = linker(text, spans=[(38, 40), {"start": 28, "end": 36}, (38, 40)])
    assert [(link["start"], link["id"]) for link in links] == [(38, "dystrophy"), (28, "cook"), (38, "dystrophy")]
    assert linker.search("zentra robotic", top_k=1)[0]["id"] == "firm"
    with pytest.raises(InputError, match="not a span"):
        linker(text, spans=[(38, 99)])


def test_labels_teach_new_aliases_and_which_spans_are_mentions(supervised, directory):
    assert list_links(EntityLinker(model=supervised), "We called the boss near Venus.") == [("the boss", "cook")]
    scores = json.loads((directory / "supervised" / "scores.json").read_text(encoding="utf-8"))
    assert scores["dev"]["given"]["accuracy"] == 1


@pytest.mark.parametrize("model", ["unsupervised", "supervised"])
def test_an_added_entity_links_at_once_and_a_removed_one_does_not(model, request, monkeypatch):
    linker, encoded, encode_names = EntityLinker(model=request.getfixturevalue(model)), [], LinkingEncoder.encode_names
    monkeypatch.setattr(
        LinkingEncoder, "encode_names", lambda s, names: encoded.extend(names) or encode_names(s, names)
    )
    linker.graph = linker.graph.edit(add=[("Quillon Sensor", "near", "venus")], remove=[("cook", "leads", "firm")])
    assert ("quillon sensors", "Quillon Sensor") in list_links(linker, "We saw quillon sensors.")
    assert linker.search("Quilon Sensor", top_k=1)[0]["id"] == "Quillon Sensor"
    assert "cook" not in {hit["id"] for hit in linker.search("Tim Cook")}
    assert "Venus" not in encoded


def test_results_do_not_depend_on_batching_or_chunking(unsupervised, monkeypatch):
    linker, texts = EntityLinker(model=unsupervised), ["Tim Cook runs zentara.", "Venus is near Saturn. " * 60]
    expected = [list_links(linker, text) for text in texts]
    assert len(expected[1]) == 120
    monkeypatch.setattr(chunks, "MAX_CHUNK_CHARACTERS", 300)
    results = zip(texts, linker(texts), strict=True)
    assert [[(text[e["start"] : e["end"]], e["id"]) for e in links] for text, links in results] == expected


def test_the_pipeline_matches_the_linker(unsupervised):
    texts = ["Tim Cook saw Venus.", "zentara"]
    assert pipeline("entity-linking", unsupervised)(texts) == EntityLinker(model=unsupervised)(texts) != [[], []]


def test_the_linker_loads_in_sentence_transformers(unsupervised):
    model = pytest.importorskip("sentence_transformers").SentenceTransformer(unsupervised, device="cpu")
    names = ["Tim Cook", "myotonic dystrophy"]
    np.testing.assert_allclose(model.encode(names), LinkingEncoder(unsupervised, "cpu").encode_names(names), atol=1e-5)


def test_an_earlier_run_is_kept_and_bad_inputs_are_refused(directory, plain_checkpoint, unsupervised, capsys, tmp_path):
    assert run_training(directory, plain_checkpoint, "unsupervised") == 2
    assert "holds an earlier run" in capsys.readouterr().err
    assert run_training(directory, plain_checkpoint, "unsupervised", "--resume_from_checkpoint", "last") == 0
    data = write_rows(tmp_path / "train.jsonl", [build_row("Tim Cook", unknown="Tim Cook")])
    assert run_training(directory, plain_checkpoint, "other", "--data", data) == 2
    assert "no `id` of the train set is in the graph" in capsys.readouterr().err
    with pytest.raises(InputError, match="is not a linker"):
        EntityLinker(model=plain_checkpoint)
    shutil.copytree(unsupervised, tmp_path / "copy", ignore=shutil.ignore_patterns("_run"))
    with pytest.raises(InputError, match="without its graph"):
        EntityLinker(model=tmp_path / "copy")
    assert list_links(EntityLinker(directory / "graph", tmp_path / "copy"), "zentara") == [("zentara", "firm")]


def test_kehrl_link_writes_a_corpus_and_scores_gold_ids(directory, tmp_path, capsys):
    rows = [build_row("tim cook and Pluto", cook="tim cook", venus="Pluto"), {"text": ""}, {"text": "Venus rose"}]
    rows.append({"text": "Saturn", "entities": [{"start": 0, "end": 6}]})
    command = ["link", "--graph", str(directory / "graph"), "--output", str(output := tmp_path / "out.jsonl")]
    assert main([*command, "--input", write_rows(tmp_path / "in.jsonl", rows), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert (scores["accuracy"], scores["precision"], scores["recall"]) == (0.5, 1, 0.5)
    expected = [["cook", None], [], ["venus"], ["saturn"]]
    assert [[link["id"] for link in row["entities"]] for row in read_rows(output)] == expected
    assert [len(row["entities"]) for row in load_corpus(output)] == [2, 1, 1]

    assert main([*command, "--input", write_rows(tmp_path / "bad.jsonl", [*rows, {"body": "Venus"}])]) == 2
    assert "line 5" in capsys.readouterr().err
    assert main([*command, "--input", str(output)]) == 2
    assert len(read_rows(output)) == 4
    assert len([*tmp_path.iterdir()]) == 3


def test_the_linker_flag_reaches_pretraining_finetuning_and_prediction(
    directory, plain_checkpoint, unsupervised, tmp_path
):
    """The built-in linker finds nothing in these texts, which both commands refuse."""
    rows = [{"text": f"We like zentara {index}", "label": index % 2} for index in range(4)]
    data = write_rows(tmp_path / "train.jsonl", rows)
    options = ["--graph", str(directory / "graph"), "--model", plain_checkpoint, "--max_steps", "1", *QUIET]
    for command in (["pretrain", "--recipe", "kehrl", "--corpus"], ["finetune", "--task", "classification", "--data"]):
        arguments = [*command, data, *options, "--output_dir", str(tmp_path / command[0])]
        assert main(arguments) == 2
        assert main([*arguments, "--linker", unsupervised]) == 0
    processor = Predictor.from_pretrained(tmp_path / "finetune").encoder.processor
    assert processor("zentara", return_tensors="pt")["knowledge"]["mention_spans"].shape[1] == 1


def test_a_real_encoder_links_a_paraphrase_and_rejects_an_unrelated_mention(directory):
    try:
        LinkingEncoder(ENGLISH_ENCODER, "cpu")
    except InputError as error:
        pytest.skip(str(error))
    assert run_training(directory, ENGLISH_ENCODER, "real") == 0
    links = EntityLinker(model=directory / "real")("myotonic muscle disease, kitchen table", spans=[(0, 23), (25, 38)])
    assert [link["id"] for link in links] == ["dystrophy", None]


def test_chinese_text_trains_and_links(plain_checkpoint, tmp_path):
    KnowledgeGraph.from_triples([("北京大学", "位于", "北京")]).save(tmp_path / "graph")
    data = write_rows(tmp_path / "train.jsonl", [build_row("我们在北大学习。", 北京大学="北大")] * 12)
    assert run_training(tmp_path, plain_checkpoint, "linker", "--data", data, "--num_train_epochs", "60") == 0
    assert list_links(EntityLinker(model=tmp_path / "linker"), "我们在北大学习。") == [("北大", "北京大学")]
