import datetime
import gzip
import json
import shutil

import openpyxl
import pandas as pd
import pytest
import tiny
from datasets import Dataset

from modeling_kehrl import InputError, KehrlConfig, KehrlProcessor, KnowledgeGraph, load_corpus
from modeling_kehrl.data import chunks, preparation
from modeling_kehrl.data.links import check_links, find_mentions
from modeling_kehrl.data.rows import Row
from modeling_kehrl.data.rows import text as text_rows
from modeling_kehrl.utils.files import read_records, read_rows

RECORD = {"text": "Ada 😀", "head": "a", "relation": "b", "tail": "c"}
READERS = [load_corpus, KnowledgeGraph.load, lambda path: list(read_records(path, "text"))]


def write_archive(directory, archive_format, members):
    for name, content in members.items():
        (path := directory / "members" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return directory / shutil.make_archive(directory / "data", archive_format, directory / "members")


def assert_record_is_read(path):
    corpus, graph, records = (read(path) for read in READERS)
    assert (corpus["text"][:], graph.num_triples, records[0][1]) == ([RECORD["text"]], 1, RECORD)


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_is_read_in_its_only_members_format(archive_format, tmp_path):
    table = gzip.compress(pd.DataFrame([RECORD]).to_csv(index=False).encode())
    members = {".DS_Store": b"\0", "__MACOSX/d/._a.csv": b"\0", "d/a.csv.gz": table}
    assert_record_is_read(write_archive(tmp_path, archive_format, members))


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_of_several_files_is_rejected_with_their_names(archive_format, read, tmp_path):
    with pytest.raises(InputError, match=r"2 files(?=.*README\.txt)(?=.*corpus\.txt)"):
        read(write_archive(tmp_path, archive_format, {"README.txt": b"a", "corpus.txt": b"b"}))


def test_json_lines_in_a_txt_file_are_records(tmp_path):
    (tmp_path / "a.txt").write_text(json.dumps(RECORD) + "\n")
    assert_record_is_read(tmp_path / "a.txt")


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize(("name", "template"), [("a.jsonl", '\n{"text": %s}'), ("a.json", '[\n{"text": %s}]')])
@pytest.mark.parametrize("cause", ["lone surrogate", "nested too deeply"])
def test_unreadable_json_is_rejected_with_file_and_line(cause, name, template, read, tmp_path):
    (tmp_path / name).write_text(template % (r'"\ud83d"' if "lone" in cause else "[" * 100_000 + "]" * 100_000))
    with pytest.raises(InputError, match=f"{name}, line 2: .*{cause}"):
        read(tmp_path / name)


def test_unknown_keys_are_not_read_by_position():
    with pytest.raises(InputError, match="disease, drug, effect"):
        KnowledgeGraph.load(pd.DataFrame([{"disease": "flu", "drug": "zinc", "effect": "treats"}]))
    assert KnowledgeGraph.load(pd.DataFrame([("zinc", "treats", "flu")])).relation_name(0) == "treats"


def test_rdf_falls_back_to_the_base_language_and_then_to_mul(tmp_path):
    (tmp_path / "g.ttl").write_text(
        "@prefix : <http://x.org/> . @prefix r: <http://www.w3.org/2000/01/rdf-schema#> ."
        ':a r:label "Colour"@en-GB, "Color"@en, "Chroma"@mul ; :p :b, :c ; :q "grey"@en-gb, "gray"@en .'
        ':b r:label "Bee"@en, "Apis"@mul . :c r:label "Ada"@mul, "Adda"@it .'
    )
    graph = KnowledgeGraph.load(tmp_path / "g.ttl", language="EN-gb")
    assert {graph.entity_name(entity) for entity in range(graph.num_entities)} == {"Colour", "Bee", "Ada", "grey"}


def test_spreadsheet_cells_are_read_as_displayed(tmp_path):
    book = openpyxl.Workbook()
    cells = [(7, "000"), (0.125, "0.0%"), (datetime.date(2020, 1, 2), "d mmm yyyy"), (2.5, "0")]
    for row, (value, number_format) in enumerate(cells, 2):
        book.active.cell(row, 3, value).number_format = number_format
    book.active["B2"] = "Bond"
    book.active.merge_cells("B2:B5")
    book.save(tmp_path / "a.xlsx")
    expected = [["Bond", text] for text in ("007", "12.5%", "2 Jan 2020", "2.5")]
    assert [row for _, row in read_rows(tmp_path / "a.xlsx")] == expected


@pytest.mark.parametrize(("encoding", "unit_size"), [("utf-16-le", 2), ("utf-8", 1)])
@pytest.mark.parametrize(
    ("text", "name", "fields"),
    [
        ("😀 Tim Cook runs it", "Tim Cook", {"text": "Tim Cook"}),
        ("😀 Tim Cook", "Tim Cook", {}),
        ("😀北京是中国的首都和大城市", "北京", {}),
    ],
)
def test_offsets_in_other_units_are_converted_when_certain(text, name, fields, encoding, unit_size):
    start, end = (len(text[: text.index(name) + size].encode(encoding)) // unit_size for size in (0, len(name)))
    links = check_links(text, [{"id": name, "start": start, "end": end} | fields], "line 1")
    (mention,) = find_mentions(KnowledgeGraph.from_triples([(name, "r", "x")]), text, links)
    assert text[mention.start : mention.end] == name


def test_character_offsets_after_a_missing_space_are_accepted():
    links = [{"id": "Q1", "start": 3, "end": 9}]  # as UTF-8 bytes, they select the word "dYahoo"
    assert check_links("é dYahoo! it", links, "line 1") == links


def test_unconfirmed_utf16_offsets_are_rejected(tmp_path):
    record = {"text": "😀 Tim Cook runs it", "entities": [{"id": "Q1", "start": 3, "end": 11}]}
    (tmp_path / "a.jsonl").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"a\.jsonl, line 1: .*'Tim Cook' as UTF-16"):
        load_corpus(tmp_path / "a.jsonl")


@pytest.mark.parametrize("has_links", [False, True])
def test_long_text_is_tokenized_in_chunks_without_losing_tokens_or_mentions(has_links, sample_graph, monkeypatch):
    for module in (chunks, text_rows):
        monkeypatch.setattr(module, "MAX_CHUNK_CHARACTERS", 100)
    tokenizer = tiny.get_tokenizer("wordpiece")
    processor = KehrlProcessor(
        tokenizer, sample_graph, KehrlConfig(text_config=tiny.build_backbone_config(tokenizer=tokenizer))
    )
    encode, sizes, text = processor.encoder.encode, [], "Tim Cook runs it. " * 50
    monkeypatch.setattr(processor.encoder, "encode", lambda texts: sizes.append(len("".join(texts))) or encode(texts))
    links = [{"id": "Tim Cook", "start": start, "end": start + 8} for start in range(0, len(text), 18)]
    batch = {"text": [text], "entities": [links if has_links else None]}
    table = text_rows.TextRowBuilder(processor).build_table(batch, [0])
    rows = [Row.load(row, 0) for row in table.to_pylist()]
    assert max(sizes) <= 200
    assert [token for row in rows for token in row.ids[1:-1]] == encode([text])[0].ids
    assert [tokenizer.decode(row.ids[first:last]) for row in rows for first, last, _ in row.mentions] == [
        "Tim Cook"
    ] * 50


def test_batches_are_bounded_by_characters_and_an_overlong_text_is_rejected(monkeypatch, tmp_path):
    monkeypatch.setattr(preparation, "MAX_BATCH_CHARACTERS", 30)
    assert preparation._compute_batch_size(Dataset.from_dict({"text": ["a"] * 9 + ["a" * 10] * 5})) == 3
    (tmp_path / "a.txt").write_text("a\n" + "a" * (chunks.MAX_TEXT_CHARACTERS + 1))
    with pytest.raises(InputError, match=r"a\.txt, line 2: a text may have at most 10,000,000"):
        load_corpus(tmp_path / "a.txt")
