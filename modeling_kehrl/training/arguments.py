"""The argument parser of the commands and scripts that train."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from transformers import HfArgumentParser, TrainingArguments
from transformers.hf_argparser import string_to_bool

from ..graph.flags import GraphFlags
from ..model.configuration_kehrl import SETTINGS
from ..utils.config_files import read_config
from ..utils.devices import has_native_bf16
from ..utils.errors import InputError

COMMON_OPTIONS = (
    *("model", "corpus", "data", "graph", "recipe", "output_dir", "overwrite_output_dir", "resume_from_checkpoint"),
    *("max_minutes", "num_train_epochs", "learning_rate", "per_device_train_batch_size", "seed", "config"),
)
# A resolved config omits these: a secret, and actions that a rerun must request again.
_UNSAVED_OPTIONS = ("hub_token", "push_to_hub", "overwrite_output_dir", "resume_from_checkpoint")
# It has these only if they differ from this machine's defaults, so that it works on another machine.
_HARDWARE_OPTIONS = ("use_cpu", "bf16", "dataloader_pin_memory", "dataloader_num_workers")


class _HelpAction(argparse.Action):
    """Prints the help of the options named in `const`, or of all options if it is None."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        for action in parser._actions:
            if self.const is not None and action.dest not in self.const:
                action.help = argparse.SUPPRESS
            elif action.default not in (None, argparse.SUPPRESS) and action.help and action.nargs != 0:
                action.help += " (default: %(default)s)"
            if action.option_strings[0].replace("_", "-") in action.option_strings[1:]:  # hide the hyphenated alias
                action.option_strings = action.option_strings[:1]
        parser.print_help()
        parser.exit()


class TrainingParser(HfArgumentParser):
    """Reads the options of a `--config` file as if they preceded the flags.

    Attributes:
        command_options: Options that the command has parsed already, such as `task`. A config file may have them.
    """

    command_options: Mapping[str, Any] = {}

    def _convert_option(self, name: str, value: Any) -> list[str]:
        """Returns the flags for one option of a config file."""
        if name == "config" or (action := self._option_string_actions.get(flag := f"--{name}")) is None:
            raise InputError(f"--config: unknown option `{name}`; --help-all lists the options")
        if isinstance(value, list):
            return [flag, *map(str, value)] if value else []
        if action.nargs != 0:
            return [f"{flag}={json.dumps(value) if isinstance(value, dict) else value}"]
        try:
            return (
                [flag] if string_to_bool(str(value)) else [f"--no-{name}"] * (f"--no-{name}" in action.option_strings)
            )
        except argparse.ArgumentTypeError:
            raise InputError(f"--config: `{name}` must be true or false, not {value!r}") from None

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> tuple[Any, list[str]]:
        argv = list(sys.argv[1:] if args is None else args)
        config = {name: value for name, value in read_config(argv).items() if name not in self.command_options}
        config_flags = [flag for option in config.items() for flag in self._convert_option(*option)]
        namespace, remaining = super().parse_known_args(config_flags + argv, namespace)
        if vars(namespace).pop("config", None) and not {"--config"} & {flag.partition("=")[0] for flag in argv}:
            raise InputError("--config cannot be abbreviated")
        return namespace, remaining

    def resolve_config(self, argv: Sequence[str] | None) -> dict[str, Any]:
        """Returns the command's options and defaults, and every other flag that differs from its default."""
        names = {"seed", *self._defaults, *(field.name for field in fields(self.dataclass_types[0]))}
        names -= set(_HARDWARE_OPTIONS)
        flags = {name: value for name, value in vars(self.parse_args(argv)).items() if name not in _UNSAVED_OPTIONS}
        resolved = {name: value for name, value in flags.items() if name in names or value != self.get_default(name)}
        return {**self.command_options, **{name: value for name, value in resolved.items() if value is not None}}


def build_training_parser(
    options_class: type, defaults: Mapping[str, Any], common_options: Collection[str] = COMMON_OPTIONS, **kwargs: Any
) -> TrainingParser:
    """Returns a parser for the fields of `options_class` and of `TrainingArguments`.

    Args:
        options_class: A dataclass whose fields come from `declare_option`.
        defaults: Values that replace the fields' defaults.
        common_options: The options that `--help` shows, together with those that `options_class` adds to a base
            dataclass. Names that the parser lacks are ignored. `--help-all` shows every option.
        **kwargs: Arguments of `argparse.ArgumentParser`, such as `prog` and `description`.
    """
    kwargs = {"usage": "%(prog)s [OPTION ...] --output_dir DIR", "formatter_class": argparse.HelpFormatter} | kwargs
    parser = TrainingParser((options_class, TrainingArguments), add_help=False, **kwargs)
    added_options = options_class.__annotations__ if options_class.__base__ not in (object, GraphFlags) else ()
    shown_options = {*common_options, *added_options, "help", "help_all"}
    action: dict[str, Any] = {"action": _HelpAction, "nargs": 0, "default": argparse.SUPPRESS}
    parser.add_argument("-h", "--help", const=shown_options, help="show the common options", **action)
    parser.add_argument("--help-all", help="show all options", **action)
    parser.add_argument("--config", default=argparse.SUPPRESS, help="a YAML file of options, which flags override")
    parser.set_defaults(**defaults, use_cpu=not torch.accelerator.is_available(), dataloader_pin_memory=False)
    if torch.cuda.is_available():  # without workers, a GPU would wait for the collator
        parser.set_defaults(dataloader_pin_memory=True, dataloader_num_workers=min(2, (os.cpu_count() or 1) // 2))
    return parser


def add_setting_flags(parser: HfArgumentParser) -> None:
    """Adds a flag for each setting of `KehrlConfig`. A flag that is omitted parses as None."""
    group = parser.add_argument_group("model settings, which override the recipe's")
    for name, setting in SETTINGS.items():
        help_text = f"{setting.help} (default recipe: {setting.default})".replace("%", "%%")
        if isinstance(setting.default, bool):
            group.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=help_text)
        else:
            group.add_argument(f"--{name}", type=type(setting.default), choices=setting.choices, help=help_text)


def parse_arguments(
    parser: TrainingParser, argv: Sequence[str] | None, infer_defaults: Callable[[Any], Mapping[str, Any]]
) -> tuple[Any, ...]:
    """Parses `argv` twice, because `infer_defaults` computes some defaults from the other options."""
    flags = parser.parse_args(argv)
    if not flags.output_dir:
        raise InputError("--output_dir is required")
    if flags.label_smoothing_factor:
        raise InputError("--label_smoothing_factor makes the Trainer discard the policies' loss: leave it at 0")
    parser.set_defaults(bf16=not flags.fp16 and has_native_bf16(flags.use_cpu), **infer_defaults(flags))
    try:
        options, args, *others = parser.parse_args_into_dataclasses(argv, look_for_args_file=False)
    except ValueError as error:
        raise InputError(str(error)) from None
    args.resolved_config = parser.resolve_config(argv)  # `TrainingSession` saves it with the run
    return options, args, *others
