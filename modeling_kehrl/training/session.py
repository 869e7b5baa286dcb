"""The sequence that every training command follows: lock, resume, train, check, stage and publish."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self

from accelerate.utils import gather_object
from transformers import Trainer, TrainerCallback, TrainingArguments

from ..graph import KnowledgeGraph
from ..inference.loading import load_config
from ..model.remote import build_code_files
from ..utils.config_files import write_config
from ..utils.errors import InputError, is_io_error
from ..utils.run_layout import GRAPH_DIRECTORY, RECORD_FILE, RESOLVED_CONFIG_FILE, STAGING_DIRECTORY
from .divergence import DivergenceCheck, check_trained_model
from .fingerprints import Inputs, describe_arguments, describe_config, hash_encoder, hash_records, list_changes
from .output import OutputDirectory
from .ownership import GRAPH_FILE, MODEL_FILES, find_checkpoints, find_files, has_only_run_files, read_record
from .resuming import find_last_checkpoint, is_complete_checkpoint, resolve_checkpoint

_INPUTS_KEY = "kehrl_inputs_v1"  # among the `stateful_callbacks` of trainer_state.json, which is written last
_REPLACEMENT_ADVICE = "choose another --output_dir or pass --overwrite_output_dir"


class RunAlreadyFinished(Exception):
    """The run to resume has no step left, and its results are in the output directory."""

    def __init__(self, directory: Path, step_count: int) -> None:
        super().__init__(f"The run in {directory} already finished at step {step_count}. Nothing was changed.")


class _NoStepsLeft(Exception):
    """Exits the Trainer's loop, which runs one more step even from a checkpoint at `max_steps`."""


class _ResumePlan(NamedTuple):
    """Where a run starts from and where it writes its checkpoints. One rank decides, and all ranks follow."""

    inputs: Inputs
    checkpoint: Path | None  # to resume from
    checkpoint_directory: Path  # where the Trainer writes
    published_step: int = 0  # the last step of the published run that `checkpoint` belongs to
    is_finished: bool = False


class _CheckpointMetadata(TrainerCallback):
    """Stores the run's inputs in each checkpoint, and the graph where a checkpoint's processor looks for it."""

    def __init__(self, inputs: Inputs, graph: KnowledgeGraph | None) -> None:
        self.inputs, self._unsaved_graph, self.first_step = inputs, graph, 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.stateful_callbacks[_INPUTS_KEY], self.first_step = self.inputs, state.global_step
        if state.global_step >= max(1, state.max_steps):
            raise _NoStepsLeft

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_stored = self.first_step and Path(args.output_dir, GRAPH_FILE).exists()
        if args.should_save and self._unsaved_graph is not None and not is_stored:
            self._unsaved_graph.save(Path(args.output_dir, GRAPH_DIRECTORY))
        self._unsaved_graph = None


def _read_inputs(checkpoint: Path) -> Inputs:
    """Returns the input fingerprints of `checkpoint`. For one that stores none, they come from its config."""
    state = json.loads((checkpoint / "trainer_state.json").read_text(encoding="utf-8"))
    if inputs := (state.get("stateful_callbacks") or {}).get(_INPUTS_KEY):
        return inputs
    if not (checkpoint / "config.json").is_file():  # a sharded FSDP checkpoint
        return {}
    config = load_config(str(checkpoint))
    inputs = describe_config(config, config.architectures[0])
    if config.format_version == 1:  # which lacks this setting; loading its weights turns the setting off
        del inputs["graph_questions"]
    return inputs


class TrainingSession:
    """A context manager that holds the lock on `args.output_dir`. Every rank makes the same calls, in this order:

    `prepare`, `train`, `stage_model`, `stage_results`, `publish`. A run of several seeds repeats them for each seed.
    Until `publish`, an earlier run in the directory is intact.

    Args:
        overwrite: Whether an earlier run may be replaced.
        result_names: The files that `stage_results` writes beside a model.
        subdirectories: One for each seed, where there are several.

    Attributes:
        first_step: The step that `train` resumed from, or 0.
    """

    def __init__(
        self,
        args: TrainingArguments,
        overwrite: bool = False,
        result_names: Sequence[str] = (),
        subdirectories: Sequence[str] = ("",),
    ) -> None:
        self.args, self.directory, self.first_step = args, Path(args.output_dir), 0
        self._overwrite, self._result_names, self._subdirectories = overwrite, result_names, subdirectories
        self._output = OutputDirectory(self.directory)
        self._checkpoint_directory: Path | None = None

    def __enter__(self) -> Self:
        try:
            self._candidates, self._has_earlier_run = self._run_on_saving_rank(self._open_directory)
        except BaseException:
            self._output.release()
            raise
        return self

    def __exit__(self, *exception: Any) -> None:
        self._output.release()

    @contextmanager
    def _translate_io_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if isinstance(error, InputError) or not is_io_error(error):
                raise
            message = f"could not save the run in {self.directory} ({' '.join(str(error).split())})"
            raise InputError(f"{message}: check the free disk space and the permissions") from None

    def _run_on_saving_rank(self, function: Callable[[], Any]) -> Any:
        """Calls `function` on one rank. All ranks return its result or raise its `InputError`, so that none hangs."""
        outcomes: list[tuple[Any, str | None]] = []
        if self.args.should_save:
            try:
                with self._translate_io_errors():
                    outcomes.append((function(), None))
            except InputError as error:
                outcomes.append((None, str(error)))
        if self.args.world_size > 1:
            outcomes = gather_object(outcomes)
        if message := next((message for _, message in outcomes if message), None):
            raise InputError(message)
        return outcomes[0][0]

    def _open_directory(self) -> tuple[list[Path], bool]:
        """Returns the checkpoints to try resuming, in order of preference, and whether there is an earlier run."""
        self._output.acquire()
        request, world_size = self.args.resume_from_checkpoint, self.args.world_size
        pending = self._output.list_pending_directories()
        self._earlier_checkpoints = [
            checkpoint
            for checkpoint in chain(self._output.list_checkpoints(), *map(find_checkpoints, pending))
            if not request or (checkpoint / "trainer_state.json").is_file()  # a killed first save has none
        ]
        candidates = [resolve_checkpoint(request, self.directory, world_size)] if request else []
        self._resumes_last = bool(request) and candidates[0] == find_last_checkpoint(self.directory, world_size)
        if self._resumes_last and not is_complete_checkpoint(Path(str(request)), world_size):
            candidates = [*(find_last_checkpoint(directory, world_size) for directory in pending), *candidates]
        if not request:
            self._check_replacement(is_continued=False)
        return [*filter(None, candidates)], bool(self._output.earlier_files or self._earlier_checkpoints)

    def _check_replacement(self, is_continued: bool) -> None:
        """Refuses to replace an earlier run unless that was requested, and any other file in every case."""
        patterns = (*MODEL_FILES, *build_code_files(), *self._result_names)
        targets = [file for name in self._subdirectories for file in find_files(self.directory / name, patterns)]
        targets += find_files(self.directory, ["scores.json"] if "scores.json" in patterns else [])
        for file in targets:
            if file.relative_to(self.directory).as_posix() not in self._output.earlier_files:
                raise InputError(
                    f"{file} was not written by a run, or was edited since, and this run would replace it: "
                    "move it, or choose another --output_dir"
                )
        if (self._output.earlier_files or self._earlier_checkpoints) and not (self._overwrite or is_continued):
            alternative = "or resume with --resume_from_checkpoint last"
            if self.args.resume_from_checkpoint and not self._candidates:
                alternative = f"no checkpoint there is complete for {self.args.world_size} process(es)"
            raise InputError(f"{self.directory} holds an earlier run: {_REPLACEMENT_ADVICE}; {alternative}")

    def prepare(
        self, model: Any, tokenizer: Any, source: str | None, data: Inputs, max_minutes: float | None = None
    ) -> None:
        """Selects the checkpoint to resume from, and refuses one whose inputs differ.

        Args:
            model: The Kehrl model before training, or None if `data` identifies the model.
            tokenizer: Its tokenizer.
            source: The name that the model was loaded from, or None for a new model.
            data: A fingerprint of each data input, by its name in error messages.
            max_minutes: The run's time limit, if it has one.

        Raises:
            RunAlreadyFinished: If a resumed run has nothing left to do.
        """
        length = {"max_steps": self.args.max_steps, "epochs": self.args.num_train_epochs, "max_minutes": max_minutes}
        self._length = {name: value and str(float(value)) for name, value in length.items()}

        def create_plan() -> _ResumePlan:
            inputs = data | (describe_config(model.config, type(model).__name__) if model else {})
            inputs |= describe_arguments(self.args)
            inputs["the vocabulary"] = hash_records([tokenizer.get_vocab()])
            inputs["--model"] = source and hash_encoder(model)
            return self._create_plan(inputs, Path(source).resolve() if source else None)

        self._plan: _ResumePlan = self._run_on_saving_rank(create_plan)
        self._checkpoint_directory = self._plan.checkpoint_directory
        if self._plan.is_finished:
            raise RunAlreadyFinished(self.directory, self._plan.published_step)

    def _select_checkpoint(self, inputs: Inputs, source: Path | None) -> tuple[Path | None, Inputs]:
        """Returns the first candidate whose stored inputs match `inputs`, and the inputs to store."""
        manifest, errors = self._output.manifest, []
        stored_inputs: dict[Path | None, Inputs] = {path: _read_inputs(path) for path in self._candidates}
        if not stored_inputs and self._resumes_last and manifest and not self._overwrite:
            stored_inputs = {None: manifest["inputs"]}
        for checkpoint, stored in stored_inputs.items():
            # A run may be continued with its output as --model.
            output_paths = (checkpoint.resolve(), checkpoint.resolve().parent) if checkpoint else ()
            is_continued = source in output_paths and "--model" in stored
            current = inputs | {"--model": stored["--model"]} if is_continued else inputs
            if not (changes := list_changes(stored, current)):
                return checkpoint, current
            errors.append(f"cannot resume {checkpoint or self.directory}, as these changed: {', '.join(changes[:8])}")
        if errors:
            advice = f"Restore them, or start a new run: omit --resume_from_checkpoint, and {_REPLACEMENT_ADVICE}"
            raise InputError(f"{errors[0]}. {advice}")
        return None, inputs

    def _create_plan(self, inputs: Inputs, source: Path | None) -> _ResumePlan:
        if self._checkpoint_directory:  # a later seed
            return _ResumePlan(inputs, None, self._checkpoint_directory)
        checkpoint, inputs = self._select_checkpoint(inputs, source)
        parent, manifest = checkpoint and checkpoint.resolve().parent, self._output.manifest
        pending = next((path for path in self._output.list_pending_directories() if path.resolve() == parent), None)
        is_in_output = parent == self.directory.resolve()
        has_weights = bool(find_files(self.directory, ["model*.safetensors"]))
        is_published = self._resumes_last and has_weights and not pending
        if is_published and manifest.get("length") == self._length and not list_changes(manifest["inputs"], inputs):
            return _ResumePlan(inputs, checkpoint, self.directory, manifest["steps"], is_finished=True)
        if self.args.resume_from_checkpoint:
            self._check_replacement(is_continued=(is_in_output and self._resumes_last) or bool(pending))
        # The Trainer overwrites checkpoints by step, and its rotation deletes any directory named checkpoint-*.
        directories = {path for name in self._subdirectories for path in (self.directory / name).glob("checkpoint-*")}
        disposable = {path for path in self._output.list_checkpoints() if has_only_run_files(path)}
        has_other_directories = bool(directories - disposable)
        is_latest = is_in_output and self._resumes_last
        if pending is None and (has_other_directories or (self._has_earlier_run and not is_latest)):
            pending = self._output.get_next_pending_directory()
        record = manifest or read_record(self.directory, RECORD_FILE) or read_record(self.directory, "settings.json")
        published_step = record.get("steps", 0) if is_published and is_in_output else 0
        return _ResumePlan(inputs, checkpoint, pending or self.directory, published_step)

    def train(self, trainer: Trainer, graph: KnowledgeGraph | None, subdirectory: str = "") -> None:
        """Trains from the checkpoint that `prepare` chose, and fails if the model diverges.

        Raises:
            RunAlreadyFinished: If that checkpoint is at the last step, and its run is published.
        """
        plan, args, output_directory = self._plan, trainer.args, trainer.args.output_dir
        metadata = _CheckpointMetadata(plan.inputs, graph)
        trainer.callback_handler.callbacks.insert(0, metadata)
        trainer.add_callback(DivergenceCheck())  # after the callback that decides when to save
        args.output_dir = str(plan.checkpoint_directory / subdirectory)
        args.resume_from_checkpoint = plan.checkpoint and str(plan.checkpoint)
        try:
            with self._translate_io_errors():
                trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
        except _NoStepsLeft:
            if plan.published_step >= trainer.state.global_step:
                raise RunAlreadyFinished(self.directory, plan.published_step) from None
            if args.load_best_model_at_end and trainer.state.best_model_checkpoint:
                trainer._load_best_model()
        except InputError:
            failed = Path(args.output_dir, f"checkpoint-{trainer.state.global_step}")
            if args.should_save and not (failed / "trainer_state.json").exists():  # free the space of a failed save
                shutil.rmtree(failed, ignore_errors=True)
            raise
        finally:
            args.output_dir = output_directory
        self.first_step, self._last_step = metadata.first_step, trainer.state.global_step
        check_trained_model(trainer)

    def stage_model(self, trainer: Trainer, graph: KnowledgeGraph | None, subdirectory: str = "") -> None:
        """Saves the trained model and `graph` in the staging directory."""
        staging = self.directory / STAGING_DIRECTORY / subdirectory
        failure = None
        try:
            with self._translate_io_errors():
                trainer.save_model(str(staging))  # on every rank, as FSDP gathers the weights
        except InputError as error:
            failure = error

        def finish_model() -> None:
            if failure:
                raise failure
            (staging / "training_args.bin").unlink(
                missing_ok=True
            )  # a pickle of arguments that the record stores as JSON
            if graph is not None:
                graph.save(staging / GRAPH_DIRECTORY)

        self._run_on_saving_rank(finish_model)

    def stage_results(self, write_results: Callable[[Path], object], subdirectory: str = "") -> None:
        """Calls `write_results` with the staging directory, on the rank that saves."""

        def write_files() -> None:
            (staging := self.directory / STAGING_DIRECTORY / subdirectory).mkdir(parents=True, exist_ok=True)
            write_results(staging)

        self._run_on_saving_rank(write_files)

    def publish(self, is_complete: bool = True) -> None:
        """Renames what is staged into the output directory.

        With `is_complete=False`, as after one of several seeds, this happens only if no earlier run is replaced.
        """
        if not is_complete and self._has_earlier_run:
            return
        plan = self._plan

        def publish_files() -> None:
            if config := getattr(self.args, "resolved_config", None):
                write_config(self.directory / STAGING_DIRECTORY / RESOLVED_CONFIG_FILE, config)
            pending = None if plan.checkpoint_directory == self.directory else plan.checkpoint_directory
            kept = self._output.list_checkpoints()
            if pending and self._has_earlier_run:
                is_in_output = plan.checkpoint and plan.checkpoint.resolve().parent == self.directory.resolve()
                kept = [path for path in kept if is_in_output and int(path.name.partition("-")[2]) <= self.first_step]
            run = {"inputs": plan.inputs, "length": self._length, "steps": self._last_step}
            self._output.publish(run, pending, kept)

        self._run_on_saving_rank(publish_files)

    def describe_steps(self) -> str:
        if not self.first_step:
            return f"Trained for {self._last_step} steps"
        return f"Resumed at step {self.first_step}, and trained for {self._last_step - self.first_step} more steps"
