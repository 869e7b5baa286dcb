"""Finds the Trainer checkpoints that are complete enough to resume from."""

import json
import zipfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..utils.errors import InputError


def list_checkpoint_paths(directory: Path) -> list[Path]:
    """Returns each `checkpoint-N` in `directory`, the latest first."""
    steps = {path: path.name.removeprefix("checkpoint-") for path in directory.glob("checkpoint-*")}
    return sorted((path for path, step in steps.items() if step.isdigit()), key=lambda path: -int(steps[path]))


def is_complete_checkpoint(checkpoint: Path, world_size: int) -> bool:
    """Checks every file, because a killed process can leave one truncated, missing for a rank, or deleted."""
    rng_names = ["rng_state.pth"] if world_size == 1 else [f"rng_state_{rank}.pth" for rank in range(world_size)]
    try:
        json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
        for file in checkpoint.glob("*.safetensors"):
            safe_open(file, "np")
    except (OSError, ValueError, SafetensorError):
        return False
    has_required_files = all(any(checkpoint.glob(name)) for name in ("optimizer*", "*model*"))
    archives = {*checkpoint.glob("*.pt"), *(checkpoint / name for name in ("scheduler.pt", *rng_names))}
    return has_required_files and all(map(zipfile.is_zipfile, archives))


def find_last_checkpoint(directory: Path, world_size: int) -> Path | None:
    paths = list_checkpoint_paths(directory)
    return next((path.resolve() for path in paths if is_complete_checkpoint(path, world_size)), None)


def resolve_checkpoint(request: Any, output_directory: Path, world_size: int) -> Path | None:
    """Resolves `last` or a run's directory to its last complete checkpoint. None means: start from step 0."""
    directory = output_directory if str(request).lower() in ("last", "latest", "true") else Path(request)
    if is_complete_checkpoint(directory, world_size):
        return directory.resolve()
    checkpoint = find_last_checkpoint(directory, world_size)
    if checkpoint is None and directory.resolve() != output_directory.resolve():
        raise InputError(f"{directory} is not a checkpoint that {world_size} process(es) can resume from: try `last`")
    return checkpoint


def resolve_resume(args: Any) -> None:
    """Applies `resolve_checkpoint` to `args.resume_from_checkpoint`, for a script that calls the Trainer itself."""
    if args.resume_from_checkpoint:
        checkpoint = resolve_checkpoint(args.resume_from_checkpoint, Path(args.output_dir), args.world_size)
        args.resume_from_checkpoint = checkpoint and str(checkpoint)
