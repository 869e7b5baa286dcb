"""YAML files of command-line options, for `--config`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from .errors import InputError
from .files import open_file


def read_config(argv: Sequence[str]) -> dict[str, Any]:
    """Returns the options in the file that `argv` names with `--config`, without those that are null.

    Every scalar stays a string, as on a command line, so that `eval_strategy: no` is not read as a Boolean.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=Path, nargs="?")
    if (path := parser.parse_known_args(argv)[0].config) is None:
        return {}
    with open_file(path.expanduser()) as file:
        try:
            options = yaml.load(file, yaml.BaseLoader) or {}  # constructs only strings, lists and dicts
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(options, dict):
        raise InputError(f"{path}: expected one option on each line, such as `learning_rate: 1e-4`")
    return {name.lstrip("-").replace("-", "_"): value for name, value in options.items() if value not in ("null", "~")}


def write_config(path: Path, options: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(options, allow_unicode=True, sort_keys=False), encoding="utf-8")
