"""`--help` shows the common options, and `--help-all` shows every option with its text."""

import re
from dataclasses import dataclass, fields

import pytest

from modeling_kehrl.cli import main
from modeling_kehrl.model.configuration_kehrl import SETTINGS
from modeling_kehrl.training.arguments import COMMON_OPTIONS, add_setting_flags, build_training_parser
from modeling_kehrl.training.options import PretrainingOptions, declare_option


def read_help(parse_arguments, argv, capsys):
    """Returns the help text on one line, and the names of its options."""
    with pytest.raises(SystemExit) as exit_request:
        parse_arguments(argv)
    assert exit_request.value.code == 0
    output = capsys.readouterr().out
    return " ".join(output.split()), set(re.findall(r"^  --(\w+)[ ,\n]", output, re.MULTILINE))


def test_help_shows_only_the_common_options(capsys):
    text, names = read_help(main, ["pretrain", "--help"], capsys)
    assert names == set(COMMON_OPTIONS) - {"data"}
    assert "--help-all" in text


def test_help_all_shows_every_option_with_its_declared_text(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # no line breaks at hyphens
    text, names = read_help(main, ["pretrain", "--help-all"], capsys)
    expected = {field.name: field.metadata["help"] for field in fields(PretrainingOptions)}
    expected |= {name: setting.help for name, setting in SETTINGS.items()}
    assert names >= {*expected, "weight_decay"}
    assert all(help_text in text for help_text in expected.values())
    parser = build_training_parser(PretrainingOptions, {})
    add_setting_flags(parser)
    assert not [action.dest for action in parser._actions if not action.help]


def test_a_script_chooses_the_common_options_and_its_added_options_are_shown(capsys):
    @dataclass
    class ScriptOptions(PretrainingOptions):
        task: str = declare_option("a", "the task")

    parser = build_training_parser(ScriptOptions, {}, common_options=["seed"])
    assert parser.parse_args(["--max-minutes", "2"]).max_minutes == 2
    assert read_help(parser.parse_args, ["-h"], capsys)[1] == {"seed", "task"}
