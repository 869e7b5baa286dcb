import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datasets import Dataset

from modeling_kehrl import InputError, load_corpus
from modeling_kehrl.data import corpus

TEXTS = ["NA", "007", 'He said "yes, sir"; then left', "2020-01-01", "北京 é"]
LINES = "\n".join(TEXTS)
JSON_LINES = "\n".join(json.dumps({"id": 1, "text": text}) for text in TEXTS)
QUOTED = ['"' + text.replace('"', '""') + '"' for text in TEXTS]
FILES = {
    "clean.txt": LINES,
    "windows.txt": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "no_suffix": LINES,
    "clean.jsonl": JSON_LINES,
    "WINDOWS.JSONL": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "clean.csv": "text\n" + "\n".join(QUOTED),
    "excel.csv": "\ufeffMy export;\r\n;\r\nId; Text \r\n" + "".join(f"1;{text}\r\n;\r\n" for text in QUOTED),
    "clean.tsv": "id\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("suffix", "compress"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)]
)
def test_every_form_gives_the_same_texts(name, suffix, compress, tmp_path):
    (tmp_path / (name + suffix)).write_bytes(compress(FILES[name].encode()))
    assert load_corpus(tmp_path / (name + suffix))["text"][:] == TEXTS


def test_files_of_different_formats_are_joined_with_their_links(tmp_path):
    link = {"id": 7, "start": 0, "end": 2}
    pq.write_table(pa.table({"body": ["ab"], "entities": [[link]]}), tmp_path / "a.parquet")
    (tmp_path / "b[1].csv").write_text('body,entities\ncd,"[{""id"": 7, ""start"": 0, ""end"": 2}]"\nef,\n')
    (tmp_path / "c.txt").write_text("gh")
    joined, links = load_corpus(sorted(tmp_path.iterdir()), text_column="body"), [link | {"id": "7"}]
    assert joined.to_dict() == {"text": ["ab", "cd", "ef", "gh"], "entities": [links, links, None, None]}


def test_a_hub_id_is_loaded_as_a_data_set(monkeypatch):
    hub = {("someone/sentences", "train"): Dataset.from_dict({"text": TEXTS, "title": TEXTS})}
    monkeypatch.setattr(corpus, "load_dataset", lambda name, split: hub[name, split])
    assert load_corpus("someone/sentences")["text"][:] == TEXTS


def test_a_changed_file_is_read_again(tmp_path):
    for text in ("one", "two"):
        (tmp_path / "a.txt").write_text(text)
        assert load_corpus(tmp_path / "a.txt")["text"][:] == [text]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n\n", "the corpus is empty"),
        ("a.txt", "é".encode("utf-16"), "not UTF-8"),
        ("a.txt.gz", b"plain", "gzip"),
        ("a.txt.gz", gzip.compress(b"text" * 99, mtime=0)[:-12], "ended before"),
        ("a.parquet", b"plain", "Parquet"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b"', "line 3 is not one JSON object"),
        ("a.jsonl", b'{"body": "a"}', r"line 1: no string named `text` among its fields \(body\)"),
        ("a.jsonl", b'\n{"text": "ab", "entities": [{"id": "Q1", "start": 1, "end": 3}]}', "line 2: entity 'Q1'"),
        ("a.jsonl", b'{"text": "ab", "entities": [{"id": "Q1"}]}', "line 1: `entities` must be"),
        ("a.csv", b"id,body\n1,a", "no header names a `text` column"),
        ("a.csv", b"id,text\n1,a\n2,b,c", "line 3: 3 fields"),
        ("a.csv", b'id,text\n1,"a\n2,b', "line 2: malformed CSV"),
    ],
)
def test_a_bad_file_is_rejected_with_its_name_and_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_corpus(tmp_path / name)
