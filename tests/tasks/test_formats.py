"""Each layout of NER and relation data gives the expected texts and spans, as `kehrl inspect` shows them."""

import json
import subprocess
import sys

import pytest

from modeling_kehrl.cli import main
from modeling_kehrl.tasks.ner import NerReader

TEXT, ENTITIES = "Ada Quill joined Norr Mills", [("Ada Quill", "PER"), ("Norr Mills", "ORG")]
WORDS, TAGS, TUPLES = TEXT.split(), ["B-PER", "I-PER", "O", "B-ORG", "I-ORG"], [[0, 9, "PER"], [17, 27, "ORG"]]


@pytest.fixture
def inspect_file(tmp_path, capsys):
    """Returns a function that saves `content` as the train and dev sets, and returns the train rows or the error."""

    def inspect(task, content, suffix="jsonl"):
        path = tmp_path / f"data.{suffix}"
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)), encoding="utf-8")
        status = main(["inspect", "--task", task, "--train_file", str(path), "--dev_file", str(path), "--json"])
        output = capsys.readouterr()
        return output.err if status else json.loads(output.out)["splits"]["train"]["rows"]

    return inspect


def list_entities(rows):
    assert isinstance(rows, list), rows
    return [(r["text"], [(r["text"][e["start"] : e["end"]], e["type"]) for e in r["entities"]]) for r in rows]


def build_objects(start, end, label):
    return [{start: span[0], end: span[1], label: span[2]} for span in TUPLES]


def build_annotation(spans, **fields):
    values = [{"start": start, "end": end, "text": TEXT[start:end], "labels": [label]} for start, end, label in spans]
    return {"result": [{"type": "relation"}, *({"type": "labels", "value": value} for value in values)], **fields}


LABEL_STUDIO_VALUES = [result["value"] for result in build_annotation(TUPLES)["result"][1:]]
SPAN_RECORDS = {
    "doccano": {"text": TEXT, "label": TUPLES, "Comments": []},
    "doccano labels": {"text": TEXT, "meta": {}, "labels": TUPLES[::-1] * 2},
    "doccano data": {"data": TEXT, "label": TUPLES},
    "doccano annotations": {"text": TEXT, "annotations": build_objects("start_offset", "end_offset", "label")},
    "doccano relations": {"text": TEXT, "entities": build_objects("start_offset", "end_offset", "label")},
    "label studio": {
        "data": {"body": TEXT},
        "annotations": [build_annotation([], was_cancelled=True), build_annotation(TUPLES)],
    },
    "label studio ground truth": {
        "data": {"text": TEXT, "source": "x"},
        "completions": [build_annotation(TUPLES[:1]), build_annotation(TUPLES, ground_truth=True)],
    },
    "label studio min": {"text": TEXT, "annotation_id": 1, "names": LABEL_STUDIO_VALUES},
    "spacy": [TEXT, {"entities": TUPLES}],
    "ner annotator": {"classes": ["PER", "ORG"], "annotations": [[TEXT, {"entities": TUPLES}], None]},
    "prodigy": {"text": TEXT, "tokens": [{"text": "Ada"}], "spans": build_objects("start", "end", "label")},
    "kehrl": {"text": TEXT, "entities": build_objects("start", "end", "type")},
    "cluener": {"text": TEXT, "label": {"PER": {"Ada Quill": [[0, 8]]}, "ORG": {"Norr Mills": [[17, 26]]}}},
    "inclusive ends": {
        "text": TEXT,
        "entities": [{"start_idx": a, "end_idx": b - 1, "type": t, "entity": TEXT[a:b]} for a, b, t in TUPLES],
    },
    "trailing space": {"text": TEXT, "label": [[0, 10, "PER"], [16, 27, "ORG"]]},
}


@pytest.mark.parametrize("layout", SPAN_RECORDS)
def test_character_spans_are_read(layout, inspect_file):
    assert list_entities(inspect_file("ner", json.dumps([SPAN_RECORDS[layout]]), "json")) == [(TEXT, ENTITIES)]


def test_a_row_without_entities_is_labeled_and_a_row_without_an_annotation_is_not(inspect_file):
    records = [
        {"text": "a", "label": []},
        {"text": "a", "annotation_id": 2},
        {"data": {"text": "a"}, "annotations": []},
    ]
    records += [{"text": "a", "spans": [], "answer": "reject"}, {"text": "a"}]
    assert [row["entities"] for row in inspect_file("ner", records)] == [[], [], None, None, None]


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("Oslo-based iPhones", [[0, 4, "X"], [11, 17, "X"]], ["Oslo", "iPhone"]),
        ("他在北京大学用iPhone12", [[2, 4, "X"], [4, 6, "X"], [7, 13, "X"]], ["北京", "大学", "iPhone"]),
        ("😀😀 Ada met Bo", [[5, 8, "X"], [13, 15, "X"]], ["Ada", "Bo"]),
        ("😀北京好", [{"start": 2, "end": 4, "text": "北京", "labels": ["X"]}], ["北京"]),
        (" Cafe\u0301 Ada", [[1, 6, "X"], [7, 10, "X"]], ["Café", "Ada"]),
    ],
)
def test_spans_may_be_inside_words_or_count_utf16_code_units(text, spans, expected, inspect_file):
    ((_, entities),) = list_entities(inspect_file("ner", [{"text": text, "label": spans}]))
    assert [name for name, _ in entities] == expected


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": TEXT, "label": [[0, 9, "PER"], [4, 16, "X"]]}, "overlaps a PER span"),
        ({"text": TEXT, "label": [[20, 99, "PER"]]}, "20 to 99 is not a span"),
        ({"text": TEXT, "label": [{"start": 1, "end": 4, "text": "Ada", "type": "X"}]}, "selects 'da ', not 'Ada'"),
        ({"data": {"text": TEXT}, "annotations": [build_annotation([]), build_annotation(TUPLES)]}, "differ"),
        ({"text": "😀 Ada met Bo", "label": [[3, 6, "X"]]}, "UTF-16"),
        ({"text_a": "a b c", "label": "O O"}, "each of 3 words, not 2 tags"),
        ({"body": TEXT}, "expected `tokens` with `ner_tags`"),
    ],
)
def test_an_ambiguous_or_invalid_ner_record_is_an_error_with_its_line(record, message, inspect_file):
    error = inspect_file("ner", [record])
    assert "line 1" in error and message in error


def format_rows(row_format):
    return "".join(row_format.format(index=i, word=WORDS[i - 1], tag=tag) + "\n" for i, tag in enumerate(TAGS, 1))


COLUMN_FILES = {
    "comments.iob2": 2 * ("# newdoc\n# text = Group O\n" + format_rows("{index}\t{word}\t{tag}\t-\t-") + "\n"),
    "multiconer.conll": 2 * ("# id 7a\tdomain=en\n" + format_rows("{word} _ _ {tag}") + "\n"),
    "metadata.txt": 2 * ("# text = O\n" + format_rows("{word} NN I-NP {tag}") + "\n"),
    "nested.tsv": 2
    * ("#\tsource\t[2009]\n" + format_rows("{index}\t{word}\t{tag}\tO") + "\n").replace("O\n", "B-PER\n", 1),
    "tag_first.bio": 2 * (format_rows("{tag}\t{word}") + "\n"),
    "header.tsv": "My corpus\n" + 2 * ("Token\tNER\tChunk\n" + format_rows("{word}\t{tag}\tI-NP") + "\n"),
    "header.txt": "word tag\n" + 2 * (format_rows("{word} {tag}") + "\n"),
    "other_titles.tsv": "TOKEN\tNE-COARSE\tMISC\n" + 2 * (format_rows("{word}\t{tag}\t_") + "\n"),
    "blank_rows.csv": "word;tag\n" + 2 * (format_rows("{word};{tag}") + ";\n"),
    "first_row_ids.csv": "Sentence #,Word,POS,Tag\n"
    + "".join(f"S {n}" + format_rows(",{word},NN,{tag}") for n in "12"),
    "ids.csv": "sentence_id,words,labels\n" + "".join(format_rows(n + ",{word},{tag}\n") for n in "01"),
    "kbert.tsv": "text_a\tlabel\n" + 2 * f"{TEXT}\t{' '.join(TAGS)}\n",
    "paddlenlp.tsv": "text_a\tlabel\n" + 2 * f"{TEXT}\t{' '.join(TAGS)}\n".replace(" ", "\x02"),
    "lists.tsv": "tokens\tner_tags\n" + 2 * f"{WORDS}\t{TAGS}\n",
    "spans.csv": "text,label\n" + 2 * f'{TEXT},"{TUPLES}"\n',
}


@pytest.mark.parametrize("name", COLUMN_FILES)
def test_tables_and_column_files_are_read(name, inspect_file):
    assert list_entities(inspect_file("ner", COLUMN_FILES[name], name)) == [(TEXT, ENTITIES)] * 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("# a comment\n#\tO\n#oslo\tB-LOC\n#\tO\n", [("# #oslo #", [("#oslo", "LOC")])]),
        ("Type\tO\nI\tO\nfever\tB\nB\tI\n", [("Type I fever B", [("fever B", "ENTITY")])]),
        ("苏0\tB-PER\n晴1\tI-PER\n走0\tO\n20\tO\n01\tO\n", [("苏晴走20", [("苏晴", "PER")])]),
        ("A0\tB-X\nB1\tI-X\n", [("A0 B1", [("A0 B1", "X")])]),
        ("text_a\tlabel\n腹 痛 3 天\tB-S I-S O O\n", [("腹痛3天", [("腹痛", "S")])]),
        (", , O\n; : O\n1,2,3 CD B-X\n", [(", ; 1,2,3", [("1,2,3", "X")])]),
        ("word\tO\ntag\tB-X\n", [("word tag", [("tag", "X")])]),
    ],
    ids=["hash", "untyped", "position digits", "other digits", "characters", "punctuation", "titles as words"],
)
def test_words_are_distinguished_from_comments_tags_positions_and_headers(content, expected, inspect_file):
    assert list_entities(inspect_file("ner", content, "tsv")) == expected


@pytest.mark.parametrize("row", ["Bo NN I-NP PER", "#bo NN I-NP PER", "Bo NN B-PER"])
def test_an_invalid_row_is_an_error_with_its_line(row, inspect_file):
    assert "line 6" in inspect_file("ner", format_rows("{word} NN I-NP {tag}") + row, "txt")


@pytest.mark.parametrize("lines", [["I sing", "I dance"], ["Plan B"], ["# 1 is Ada", "text"], ["U-boats sank"]])
def test_prediction_reads_lines_that_resemble_tags_or_comments_as_text(lines, tmp_path):
    (path := tmp_path / "input.txt").write_text("\n".join(lines))
    reader = NerReader(for_prediction=True)
    assert [example.text for example in reader.read_examples(reader.read_file(path))] == lines


def test_prediction_ignores_annotated_spans():
    (example,) = NerReader(for_prediction=True).parse_record("row 1", {"text": "iPhones", "label": [[0, 6, "X"]] * 2})
    assert (example.spans, example.label) == ([(0, 7)], None)


RELATION_RECORDS = {
    "opennre words": {"token": WORDS, "h": {"name": "x", "pos": [3, 5]}, "t": {"pos": [0, 2]}},
    "opennre characters": {"text": TEXT, "h": {"name": "Norr Mills", "pos": [17, 27]}, "t": {"pos": [0, 9]}},
    "chemprot": {"text": "[[ Ada Quill ]] joined << Norr Mills >>"},
    "chemprot unspaced": {"text": "[[Ada Quill]] joined <<Norr Mills>>"},
    "entity markers": {"sentence": "[E2]Ada Quill[/E2] joined [E1]Norr Mills[/E1]"},
}


@pytest.mark.parametrize("layout", RELATION_RECORDS)
def test_relation_layouts_are_read(layout, inspect_file):
    row, _ = inspect_file("relation", [RELATION_RECORDS[layout] | {"relation": label} for label in "ab"], "txt")
    assert (row["text"], row["head"]["text"], row["tail"]["text"], row["label"]) == (
        TEXT,
        "Norr Mills",
        "Ada Quill",
        "a",
    )


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"text": "At K << 1, << [3H]dopa >> binds [[ D2 [long] ]]."}, ("[3H]dopa", "D2 [long]")),
        ({"text": "<< [[ Ada ]] Mills >> grew"}, ("Ada Mills", "Ada")),
        ({"sentence": "@CHEMICAL$ blocks @GENE$."}, ("@CHEMICAL$", "@GENE$")),
        ({"text": "😀 Ada met Bo", "head": [3, 6], "tail": [11, 13]}, ("Ada", "Bo")),
    ],
)
def test_relation_spans_may_nest_contain_brackets_or_count_utf16_code_units(record, expected, inspect_file):
    row, _ = inspect_file("relation", [record | {"label": label} for label in "ab"])
    assert (row["head"]["text"], row["tail"]["text"]) == expected


def test_repeated_markers_are_an_error(inspect_file):
    assert "line 1: expected `text` with one <<" in inspect_file("relation", [{"text": "<< a >> [[ b ]] << c >>"}])


def test_inspect_finds_a_devel_split_counts_links_and_does_not_import_torch(tmp_path):
    for name, count in {"train": 3, "devel": 2, "train_dev": 5, "test": 1}.items():
        (tmp_path / f"{name}.tsv").write_text(count * (format_rows("{word}\t{tag}") + "\n"))
    (tmp_path / "graph.tsv").write_text("Ada Quill\temployer\tNorr Mills\n")
    script = "import sys; from modeling_kehrl.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    flags = ["inspect", "--task", "ner", "--data", tmp_path, "--graph", tmp_path / "graph.tsv"]
    output = subprocess.run([sys.executable, "-c", script, *flags], check=True, capture_output=True, text=True).stdout
    assert "train: 3 examples, dev: 2 examples, test: 1 examples" in output
    assert "'PER' 3, 'ORG' 3" in output and 'entities: ["Ada Quill" PER, "Norr Mills" ORG]' in output
    assert "Ada Quill employer Norr Mills." in output and "Mentions linked: train 6, dev 4, test 2" in output
