"""The `kehrl` command. Each subcommand is a module with a `main(argv)`, imported only when it is chosen."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.metadata import version

from ..utils.errors import InputError, is_io_error
from ..utils.garbage_collection import reduce_gc_frequency

GRAPH_HELP = "a triples file, a graph directory (source or compiled), or a Hub id"
COMMANDS = {
    "pretrain": "train an encoder on a corpus and a knowledge graph",
    "finetune": "train a model on a task, such as classification or NER",
    "inspect": "show how a task's data is read, without a model",
    "ask": "answer a question with entities, and show the triples that prove them",
    "fill": "fill in [MASK], and show which facts were used",
    "probe": "score a model on LAMA-style facts, closed-book or open-book",
    "predict": "run a fine-tuned head over a file",
    "export": "write the plain backbone, for stock Transformers or ONNX",
    "push": "upload a checkpoint to the Hub",
    "link": "link the mentions in a text or a file to a graph's entities",
    "graph": "compile a graph (build) or show its statistics (info)",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser("kehrl", description="Teach a Transformers encoder a knowledge graph.")
    parser.epilog = "`kehrl COMMAND --help` lists a command's options."
    parser.add_argument("--version", action="version", version=version("modeling_kehrl"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    return run_command(f"kehrl {command}", lambda: import_module(f".{command}", __name__).main(argv[1:]))


def run_command(program: str, run: Callable[[], object]) -> int:
    """Calls `run` and returns the exit status. Invalid input or an I/O error prints one line, without a traceback."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for torch's large CPU tensors, if available
    reduce_gc_frequency()
    try:
        run()
    except Exception as error:
        if not (isinstance(error, InputError) or is_io_error(error)):
            raise
        print(f"{program}: error: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
