import json
import random
import unicodedata
from pathlib import Path

import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value

from modeling_kehrl import InputError, Predictor
from modeling_kehrl.cli import main
from modeling_kehrl.tasks.entity_typing import TypingReader
from modeling_kehrl.tasks.ner import NerReader

CITIES, PEOPLE = ["北京", "杭州", "西安", "武汉"], ["李白", "杜甫", "鲁迅", "张衡"]
FILLER = "他们在山上看日出。" * 6
CONLL = "-DOCSTART- -X- O\n\nTim NNP I-PER\nCook NNP I-PER\nruns VBZ O\nApple NNP I-ORG\n\nJava N I-LOC\nBali N B-LOC\n"


def write_files(text, *names):
    for name in names:
        Path(name).write_text(text, encoding="utf-8")


def format_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_jsonl(name):
    return [json.loads(line) for line in Path(name).read_text(encoding="utf-8").splitlines()]


def test_ner_reads_iob1_windows_long_sentences_and_predicts_raw_text(run_example, capsys):
    text = CONLL + "\n" + "the DT O\n" * 40 + "Apple NNP I-ORG\n"
    write_files(text, "eng.train", "eng.testa")
    write_files(text + "\nruns VBZ I-MISC\n", "eng.testb")
    scores = run_example("ner", "--max_length", 24, "--eval_strategy", "steps", "--eval_steps", 40)
    assert (scores["dev"]["f1"], scores["dev"]["majority"], scores["test"]["recall"]) == (
        100,
        0,
        pytest.approx(500 / 6),
    )
    assert "I-MISC" in capsys.readouterr().out
    assert read_jsonl("out/predictions_dev.jsonl")[1]["prediction"] == ["B-LOC", "B-LOC"]
    assert any(entry.get("eval_f1") == 100 for entry in json.loads(Path("out/settings.json").read_text())["log"])
    write_files("  Tim Cook runs Apple\n\n", "new.txt")
    assert main(["predict", "out", "new.txt"]) == 0
    first, blank = map(json.loads, capsys.readouterr().out.splitlines())
    assert [(e["type"], e["start"], e["end"]) for e in first["entities"]] == [("PER", 2, 10), ("ORG", 16, 21)]
    assert blank["entities"] == []


@pytest.mark.parametrize("layout", ["semeval", "tacred", "offsets"])
def test_relations_are_learned_in_each_layout_though_the_spans_are_far_apart(layout, run_example):
    rows = [("Cook", "Apple", "A(e1,e2)"), ("Apple", "Cook", "A(e2,e1)"), ("Java", "Bali", "Other")]
    between = ["and"] * 60
    if layout == "semeval":
        block = '1\t"<e1>{}</e1> {gap} <e2>{}</e2>"\r\n{}\r\nComment:\r\n\r\n'
        write_files(
            "".join(block.format(*row, gap=" ".join(between)) for row in rows), "TRAIN_FILE.TXT", "TEST_FILE_FULL.TXT"
        )
    elif layout == "tacred":
        ends = {"subj_start": 0, "subj_end": 0, "obj_start": 61, "obj_end": 61}
        records = [{"token": [a, *between, b], "relation": r.replace("Other", "NA"), **ends} for a, b, r in rows]
        write_files(json.dumps(records), "train.json", "test.json")
    else:
        texts = [(" ".join([a, *between, b]), a, b, r) for a, b, r in rows]
        spans = [{"head": [0, len(a)], "tail": {"start": len(t) - len(b), "end": len(t)}} for t, a, b, _ in texts]
        write_files(
            format_jsonl({"text": t, "label": r} | s for (t, _, _, r), s in zip(texts, spans, strict=True)),
            "train.jsonl",
            "test.jsonl",
        )
    assert run_example("relation", "--max_length", 24)["test"]["f1"] == 100


def test_typing_sees_its_span_and_seeds_give_a_mean_and_a_standard_deviation(run_example):
    spans = [(0, 8, ["person"]), (14, 19, ["group", "organization"]), (9, 13, [])]
    write_files(
        json.dumps([{"sent": "Tim Cook runs Apple", "start": a, "end": b, "labels": c} for a, b, c in spans]),
        "train.json",
        "dev.json",
    )
    dev = run_example("typing", "--seeds", 2)["dev"]
    assert (dev["f1"], dev["f1_std"], dev["f1_by_seed"]) == (100, 0, {"42": 100, "43": 100})
    assert Predictor.from_pretrained("out/seed-43")({"text": "Tim Cook runs Apple", "start": 0, "end": 8})[0][
        "prediction"
    ] == ["person"]


def test_a_spreadsheets_csv_gives_the_clean_files_predictions_and_labels_stay_text(run_example, capsys):
    write_files("text,text_pair,label\ncafé,good,007\nNA,bad,7\nApple,null,NA\nJava,x,\n", "train.csv", "dev.csv")
    clean = run_example("classification"), read_jsonl("out/predictions_dev.jsonl")
    assert [row["prediction"] for row in clean[1][:3]] == ["007", "7", "NA"]
    assert "1 have no label" in capsys.readouterr().out
    saved = "\ufeffMy data;;\n;;\n Text ;TEXT_PAIR;Label\ncafé ;good; 007\n\nNA;bad;7 \nApple;null;NA\nJava;x;\n"
    saved = saved.replace("\n", "\r\n")
    write_files(unicodedata.normalize("NFD", saved), "train.csv", "dev.csv")
    assert (run_example("classification", output_directory="again"), read_jsonl("again/predictions_dev.jsonl")) == clean


def test_fractions_are_regression_and_one_file_gives_a_tenth_to_dev(run_example):
    write_files(format_jsonl([{"text": "Apple", "label": 0.5}, {"text": "Java", "label": 2}] * 20), "all.jsonl")
    dev = run_example("classification", "--data", "all.jsonl", steps=80)["dev"]
    assert dev["examples"] == 4 and dev["mse"] < 0.05


def test_a_hub_data_sets_numbered_classes_get_their_names(run_example, monkeypatch):
    features = Features(tokens=List(Value("string")), ner_tags=List(ClassLabel(names=["O", "B-ORG"])))
    rows = Dataset.from_dict({"tokens": [["at", "Apple"]], "ner_tags": [[0, 1]]}, features)
    monkeypatch.setattr("datasets.load_dataset", lambda *_: DatasetDict(train=rows, validation=rows))
    assert run_example("ner", "--data", "owner/name")["dev"]["f1"] == 100


def build_clue_files(task):
    if task == "cmrc2018":
        questions = [
            {"question": "谁", "id": f"q{n}", "answers": [{"text": p, "answer_start": -1}]}
            for n, p in enumerate(PEOPLE)
        ]
        passages = [{"context": f"{FILLER[: 18 * n]}{p}来了。", "qas": [questions[n]]} for n, p in enumerate(PEOPLE)]
        return json.dumps({"data": [{"paragraphs": passages}]}, indent=1), ["trial.json", "dev.json", "test.json"]
    if task == "c3":
        questions = [
            {"question": "谁", "choice": [*CITIES[:n], p, "山"], "answer": p} for n, p in enumerate(PEOPLE[:3])
        ]
        return json.dumps([[[FILLER], questions, "1"]], indent=1), [
            "d-train.json",
            "m-train.json",
            "d-dev.json",
            "test.json",
        ]
    if task == "wsc":
        target = {"span2_index": 6, "span2_text": "他"}
        rows = [
            {"target": target | {"span1_index": start, "span1_text": "李白"}, "label": label}
            for start, label in ((0, "true"), (3, "false"))
        ]
        return format_jsonl(row | {"text": "李白在北京，他来了。"} for row in rows), [
            "train.json",
            "dev.json",
            "test.json",
        ]
    fields = ["sentence"] if task in ("tnews", "iflytek") else ["sentence1", "sentence2"]
    rows = [dict.fromkeys(fields, city * 20) | {"label": str(100 + n), "id": str(n)} for n, city in enumerate(CITIES)]
    return format_jsonl([*rows, rows[0] | {"label": "-"}]), ["train.10k.json", "dev.json", "test.json"]


@pytest.mark.parametrize("task", ["afqmc", "tnews", "iflytek", "ocnli", "wsc", "cmrc2018", "c3"])
def test_each_clue_task_fits_a_few_examples_and_writes_its_submission(task, run_example):
    text, names = build_clue_files(task)
    write_files(text, *names)
    dev = run_example("clue", "--task", task, "--max_length", 36, "--per_device_train_batch_size", 32, steps=60)["dev"]
    assert dev.get("accuracy", dev.get("exact_match")) == 100
    (submission,) = Path("out").glob("*_predict.json")
    if task == "cmrc2018":
        assert json.loads(submission.read_text(encoding="utf-8")) == {f"q{n}": p for n, p in enumerate(PEOPLE)}
    else:
        assert read_jsonl(submission)[0] == {"id": 0, "label": {"c3": 0, "wsc": "true"}.get(task, "100")}
    again = Predictor.from_pretrained("out", batch_size=3).from_file("test.json")
    assert [p["prediction"] for p in again] == [p["prediction"] for p in read_jsonl("out/predictions_test.jsonl")]


def test_a_task_that_only_the_graph_can_solve_is_solved_and_fails_with_a_shuffled_graph(run_example, capsys):
    generator = random.Random(0)
    names = sorted({"".join(generator.choices("BCDFGHJKLM", k=5)) for _ in range(400)})
    generator.shuffle(names)
    labels = [generator.choice(["Java", "Apple"]) for _ in names]
    rows = [{"text": f"We saw {name}.", "label": label} for name, label in zip(names, labels, strict=True)]
    write_files(format_jsonl(rows[:300]), "train.jsonl")
    write_files(format_jsonl(rows[300:]), "dev.jsonl")
    scores = {}
    for graph, tails in {"true": labels, "shuffled": generator.sample(labels, len(labels))}.items():
        facts = (
            f"{n}\tis\t{t}\n" + "".join(f"{n}\t{r}\t{generator.choice('xyz')}\n" for r in "abc")
            for n, t in zip(names, tails, strict=True)
        )
        write_files("".join(facts), f"{graph}.tsv")
        scores[graph] = run_example(
            "classification", "--graph", f"{graph}.tsv", "--learning_rate", 2e-3, steps=100, output_directory=graph
        )["dev"]["accuracy"]
    assert scores["true"] > 90 and scores["shuffled"] < 65

    capsys.readouterr()
    printed, expected = [], [row["prediction"] for row in read_jsonl("true/predictions_dev.jsonl")]
    for flags in ([], ["--bf16"]):
        assert main(["predict", "true", "dev.jsonl", *flags]) == 0
        printed.append(capsys.readouterr().out)
        assert [json.loads(line)["prediction"] for line in printed[-1].splitlines()] == expected
    assert printed[0] != printed[1]  # in the scores' last digits
    Path("true/_run").rename("moved")
    with pytest.raises(InputError, match=r"trained with graph \w+ \(\d+ entities"):
        Predictor.from_pretrained("true")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("typing", '\n{"text": "ab", "start": 1, "end": 5, "label": "x"}', "train.jsonl, line 2: 1 to 5 is not a span"),
        (
            "relation",
            format_jsonl({"text": "a b", "head": [0, 1], "tail": [2, 3], "label": c} for c in "xyxy"),
            "none has the negative label",
        ),
        ("relation", '{"token": ["a"], "subj": [0, 0], "obj": [1, 1]}', "line 1: the words"),
        ("classification", '{"body": "a", "label": 1}', "line 1: no `text`"),
        ("classification", '{"text": "a"}', "no row of its train set has a label"),
        ("ner", '{"tokens": ["a"], "tags": ["PER"]}', "line 1: expected a tag"),
    ],
)
def test_bad_data_is_one_line_with_its_location(name, text, message, run_example, capsys):
    write_files(text, "train.jsonl")
    with pytest.raises(SystemExit, match="2"):
        run_example(name)
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_prediction_reads_the_columns_that_were_trained_on_and_needs_both(run_example):
    write_files("q,a,label\nJava,yes,1\nJava,no,0\n", "train.csv", "dev.csv")
    run_example("classification", "--text_column", "q", "--pair_column", "a", "--dataloader_drop_last")
    predictor = Predictor.from_pretrained("out")
    assert [row["prediction"] for row in predictor.from_file("dev.csv")] == ["1", "0"]
    with pytest.raises(InputError, match="no `a`"):
        predictor(["Java"])


def test_a_replaced_run_has_no_stale_graph_or_predictions(run_example):
    write_files("text,label\n" + "Java,1\nApple,0\n" * 5, "train.csv")
    write_files("text\nJava\n", "test.csv")
    write_files("Java\tis\tan island\n", "g.tsv")
    assert run_example("classification", "--graph", "g.tsv", steps=1).keys() == {"dev"}
    assert [*Path("out").rglob("*.kehrl")] and Path("out/predictions_test.jsonl").exists()
    Path("test.csv").unlink()
    run_example("classification", "--overwrite_output_dir", steps=1)
    assert not [*Path("out").rglob("*.kehrl"), *Path("out").glob("predictions_test*")]


def test_offsets_count_a_cells_leading_space_and_an_index_column_is_no_word(tmp_path):
    (tmp_path / "a.csv").write_text('text,start,end,labels\n Tim Cook runs,1,9,"[""ceo""]"\n')
    (tmp_path / "b.txt").write_text("1 Tim B-PER\n2 runs O\n")
    (typed,) = TypingReader().read_examples(TypingReader().read_file(tmp_path / "a.csv"))
    (tagged,) = NerReader().read_examples(NerReader().read_file(tmp_path / "b.txt"))
    assert (typed.text[slice(*typed.spans[0])], typed.label, tagged.text) == ("Tim Cook", ["ceo"], "Tim runs")
