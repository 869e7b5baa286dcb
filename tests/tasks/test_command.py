"""`kehrl finetune`."""

import itertools
import json
from pathlib import Path

import pytest
import yaml

from modeling_kehrl.cli import main


@pytest.fixture
def run_finetune(small_checkpoints, tmp_path, monkeypatch):
    """Returns a function that runs the command on two labeled rows in `tmp_path`, and returns its settings.json."""
    monkeypatch.chdir(tmp_path)
    for split in ("train", "dev", "test"):
        Path(f"{split}.csv").write_text("text,label\nJava,1\nApple,0\n")

    def run(flags, output_directory="out"):
        paths = ["--model", str(small_checkpoints["en"]), "--data", ".", "--output_dir", output_directory]
        assert main(["finetune", *paths, "--bf16", "false", "--disable_tqdm", "true", *flags.split()]) == 0
        return json.loads(Path(output_directory, "settings.json").read_text())

    return run


def test_clue_task_selects_its_defaults_and_its_submission_file(run_finetune):
    settings = run_finetune("--task clue --clue_task iflytek --max_steps 1")
    assert (settings["job"]["task"], settings["training_arguments"]["per_device_train_batch_size"]) == ("iflytek", 16)
    assert Path("out/iflytek_predict.json").is_file()


def test_max_minutes_stops_training(run_finetune, monkeypatch):
    monkeypatch.setattr("modeling_kehrl.training.time_limit.monotonic", itertools.count(0, 20).__next__)
    assert run_finetune("--task classification --max_steps 100 --max_minutes 1")["steps"] == 3


@pytest.mark.parametrize("flags", [[], ["--task"], ["--task", "tnews"]])
def test_a_missing_or_unknown_task_lists_the_tasks(flags, capsys):
    assert main(["finetune", *flags]) == 2
    assert "--task must be one of classification, ner" in capsys.readouterr().err


def test_help_is_short_and_shows_the_tasks_options_and_defaults(capsys):
    outputs = []
    for flags in (["--help"], ["--task", "relation", "--help"], ["--task", "relation", "--help-all"]):
        with pytest.raises(SystemExit, match="0"):
            main(["finetune", *flags])
        outputs.append(capsys.readouterr().out)
    assert "--text_column" in outputs[0] and "--negative_label" in outputs[1] and "0.0001" in outputs[1]
    assert len(outputs[1].splitlines()) < 60 and "--adam_beta1" in outputs[2]


def test_a_run_prints_the_summary_of_inspect_first(run_finetune, capsys):
    Path("graph.tsv").write_text("Java\tis\tan island\n")
    assert main(["inspect", "--task", "classification", "--data", ".", "--graph", "graph.tsv"]) == 0
    summary = capsys.readouterr().out
    run_finetune("--task classification --graph graph.tsv --max_steps 1")
    assert "Java is an island." in summary and capsys.readouterr().out.startswith(summary)


def test_flags_override_a_config_file_and_the_resolved_file_repeats_the_run(run_finetune):
    Path("run.yaml").write_text(
        "task: clue\nclue_task: iflytek\nlearning-rate: 1e-3\nmax_steps: 9\neval_strategy: no\ngraph: null\n"
        "seeds: [1]\nhub_token: secret\nlr_scheduler_type: cosine\nlr_scheduler_kwargs: {num_cycles: 2}\n"
    )
    first = run_finetune("--config run.yaml --max_steps 2")
    assert (first["steps"], first["training_arguments"]["learning_rate"]) == (2, 1e-3)
    resolved = Path("out/_run/config.yaml").read_text()
    assert "per_device_train_batch_size: 16" in resolved and "secret" not in resolved and "use_cpu" not in resolved
    assert main(["finetune", "--config", "out/_run/config.yaml", "--output_dir", "again"]) == 0
    assert Path("again/model.safetensors").read_bytes() == Path("out/model.safetensors").read_bytes()
    assert yaml.safe_load(Path("again/_run/config.yaml").read_text()) == yaml.safe_load(resolved) | {
        "output_dir": "again"
    }


def test_pretraining_takes_a_config_file_with_settings(small_checkpoints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus.txt").write_text("Tim Cook runs Apple.\n" * 30)
    options = "corpus: corpus.txt\nrecipe: mlm\nmask_whole_words: true\nmax_steps: 1\nbf16: false"
    Path("run.yaml").write_text(f"model: {small_checkpoints['en']}\n{options}")
    assert main(["pretrain", "--config", "run.yaml", "--output_dir", "out"]) == 0
    assert main(["pretrain", "--config", "out/_run/config.yaml", "--output_dir", "again"]) == 0
    assert json.loads(Path("again/config.json").read_text())["mask_whole_words"] is True
    assert Path("again/model.safetensors").read_bytes() == Path("out/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [("lr: 1", "unknown option `lr`"), ("- a", "one option on each line"), ("a: [", "not valid YAML")],
)
def test_an_invalid_config_file_is_an_error(content, message, tmp_path, capsys):
    (tmp_path / "run.yaml").write_text(content)
    assert main(["finetune", "--task", "ner", "--config", str(tmp_path / "run.yaml")]) == 2
    assert message in capsys.readouterr().err


def test_the_baseline_of_compare_equals_a_run_without_the_graph(run_finetune, capsys):
    Path("graph.tsv").write_text("Java\tis\tan island\n")
    Path("dev.csv").write_text("text,label\n" + "".join(f"Java {'x ' * n},{n / 7}\n" for n in range(5)))
    flags = "--task classification --problem_type regression --max_steps 2 --seeds 2"
    run = ["finetune", *flags.split(), "--config", "first/_run/config.yaml"]
    run_finetune(f"{flags} --seeds 1", "first")
    assert (
        main([*run, "--output_dir", "plain"]) == main([*run, "--output_dir=out", "--graph=graph.tsv", "--compare"]) == 0
    )
    report = json.loads(Path("out/comparison.json").read_text())["dev"]
    for system, directory in {"model": "out", "baseline": "plain"}.items():
        scores = json.loads(Path(directory, "scores.json").read_text())["dev"]["mse_by_seed"]
        assert report[system]["by_seed"] == [*scores.values()]
    assert report["difference"] != 0 and "Baseline" in capsys.readouterr().out
