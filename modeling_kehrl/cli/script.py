"""The command line of the fine-tuning example scripts."""

import sys
from pathlib import Path

from . import run_command
from .finetune import run_task


def run_script(task_name: str, description: str | None = None) -> None:
    """Runs a task of `TASK_MODULES` with the flags in `sys.argv`. Bad input prints one line and exits with status 2."""
    if status := run_command(Path(sys.argv[0]).name, lambda: run_task(task_name, None, description=description)):
        sys.exit(status)
