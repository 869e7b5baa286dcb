import json
import runpy
import sys
from pathlib import Path

import pytest
import tiny
from transformers import AutoModelForMaskedLM

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def small_checkpoints(tmp_path_factory):
    """English and Chinese backbones that can fit a few examples in a few steps."""
    directories = {}
    for language, tokenizer in (("en", tiny.get_tokenizer()), ("zh", tiny.get_chinese_tokenizer())):
        directories[language] = directory = tmp_path_factory.mktemp(language)
        options = {"initializer_range": 0.05, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        tiny.torch.manual_seed(0)
        AutoModelForMaskedLM.from_config(tiny.build_backbone_config("bert", tokenizer, **options)).save_pretrained(
            directory
        )
        tokenizer.save_pretrained(directory)
    return directories


@pytest.fixture
def run_example(small_checkpoints, tmp_path, monkeypatch):
    """Returns a function that runs an example run_example in `tmp_path` and returns its scores."""
    monkeypatch.chdir(tmp_path)

    def run(name, *options, steps=40, output_directory="out"):
        paths = [
            "--model",
            small_checkpoints["zh" if name == "clue" else "en"],
            "--data",
            ".",
            "--output_dir",
            output_directory,
        ]
        training_flags = (
            f"--max_steps {steps} --learning_rate 1e-2 --bf16 false --disable_tqdm true --logging_steps 1000".split()
        )
        monkeypatch.setattr(sys, "argv", [f"run_{name}.py", *map(str, (*paths, *training_flags, *options))])
        runpy.run_path(str(EXAMPLES / f"run_{name}.py"), run_name="__main__")
        return json.loads(Path(output_directory, "scores.json").read_text(encoding="utf-8"))

    return run
