"""Batching windows for a task head, and running a fine-tuned head on new inputs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from accelerate.utils import send_to_device

from ..data.knowledge import build_knowledge_tensors
from ..data.processor import KehrlProcessor
from ..graph import KnowledgeGraph
from ..inference.linking.linker import EntityLinker
from ..inference.loading import load_config, load_model, load_processor
from ..model import heads
from ..model.backbone import inference_context
from ..training.ownership import read_record
from ..utils.devices import get_default_device
from ..utils.errors import InputError
from ..utils.files import Records, enumerate_records
from .base import Task
from .classification import ClassificationTask, TextReader
from .entity_typing import EntityTypingTask
from .extractive_qa import ExtractiveQATask
from .labels import REGRESSION, SINGLE_LABEL
from .multiple_choice import MultipleChoiceTask
from .ner import NerTask
from .relation import RelationTask
from .windows import IGNORE_INDEX, TaskRow, Window, WindowEncoder

_EMPTY_ROW = TaskRow(np.zeros(0, np.int64), np.zeros(0, np.int64), [], [], None)


def _pad_arrays(values: Sequence[Any], padding_value: int) -> np.ndarray:
    arrays = [np.asarray(value) for value in values]
    if not arrays[0].ndim:
        return np.stack(arrays)
    padded = np.full((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), padding_value, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return padded


class TaskCollator:
    """Pads windows into a batch. For multiple choice, the shape of each row tensor starts with `(batch, choices)`."""

    def __init__(self, processor: KehrlProcessor, task: Task) -> None:
        self.processor, self.has_choices = processor, isinstance(task, MultipleChoiceTask)

    def __call__(self, windows: Sequence[Window]) -> dict[str, Any]:
        processor, row_count = self.processor, max(len(window.rows) for window in windows)
        rows = [row for window in windows for row in window.rows + [_EMPTY_ROW] * (row_count - len(window.rows))]
        shape = (len(windows), row_count) if self.has_choices else (len(windows),)

        def convert_arrays(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
            return {name: torch.from_numpy(array).unflatten(0, shape) for name, array in arrays.items()}

        arrays = {"input_ids": _pad_arrays([row.ids for row in rows], processor.tokenizer.pad_token_id)}
        arrays["attention_mask"] = _pad_arrays([np.ones_like(row.ids) for row in rows], 0)
        if "token_type_ids" in processor.tokenizer.model_input_names:
            arrays["token_type_ids"] = _pad_arrays([row.type_ids for row in rows], 0)
        batch = convert_arrays(arrays)
        if processor.linked_graph is not None:
            mentions = [processor.select_mentions(row.mentions, row.pair) for row in rows]
            finder, is_masked = processor.candidate_finder, np.zeros(arrays["input_ids"].shape, bool)
            knowledge = build_knowledge_tensors(finder, mentions, processor.get_entity_count, is_masked)
            batch["knowledge"] = convert_arrays(knowledge)
        for name in windows[0].inputs:
            batch[name] = torch.from_numpy(_pad_arrays([window.inputs[name] for window in windows], IGNORE_INDEX))
        return batch


def _infer_task(config: Any) -> Task:
    for task in (ClassificationTask, EntityTypingTask, RelationTask, NerTask, MultipleChoiceTask, ExtractiveQATask):
        if (config.architectures or [""])[0].endswith(task.head_name.removeprefix("Kehrl")):
            labels = [config.id2label[index] for index in range(config.num_labels)]
            return task(labels, config.problem_type or (REGRESSION if len(labels) == 1 else SINGLE_LABEL))
    raise InputError("this checkpoint has no task head: fine-tune it first, or use `kehrl fill`")


class Predictor:
    """Runs a fine-tuned head on texts, on records with the fields that it was trained on, or on a file of either.

    Args:
        model: A fine-tuned task head.
        processor: The model's processor, with a graph if the model was trained with one.
        batch_size: The number of windows in one forward pass.
    """

    def __init__(self, model: Any, processor: KehrlProcessor, batch_size: int = 64) -> None:
        self.model, self.task, self.batch_size = model, _infer_task(model.config), batch_size
        self.columns = model.config.text_columns or ["text"]
        self.reader = TextReader(*self.columns) if isinstance(self.task.reader, TextReader) else self.task.reader
        self.encoder, self.collator = WindowEncoder(processor), TaskCollator(processor, self.task)

    @classmethod
    def from_pretrained(
        cls,
        name: str | PathLike[str],
        graph: KnowledgeGraph | None = None,
        batch_size: int = 64,
        linker: str | None = None,
    ) -> Self:
        """Loads a fine-tuned checkpoint onto the default device.

        Args:
            name: A directory or a Hub id.
            graph: Replaces the graph in the run's directory. Only for a head that was trained with a graph.
            batch_size: The number of windows in one forward pass.
            linker: A trained linker's directory or Hub id. The default is the `--linker` of the run in `name`, if any.

        Returns:
            The predictor.
        """
        config = load_config(name := str(name))
        model_class = getattr(heads, _infer_task(config).head_name)
        if (graph is not None or linker) and not config.needs_graph:
            raise InputError(
                f"model {name} was fine-tuned without a graph, so it cannot use one" + " or a linker" * bool(linker)
            )
        processor = load_processor(name, graph)
        if config.needs_graph:
            linker = linker or read_record(Path(name), "settings.json").get("job", {}).get("linker")
            graph = processor.require_graph()
            processor.linker = EntityLinker(graph, linker) if linker else None
        else:
            processor.config.max_mentions = 0
        return cls(load_model(name, model_class).to(get_default_device()), processor, batch_size)

    def __call__(self, inputs: Iterable[Any] | str) -> list[dict[str, Any]]:
        """Predicts for inputs in memory.

        Args:
            inputs: A text, a record, or an iterable of either.

        Returns:
            One dictionary for each example, with `id`, `prediction`, and the task's scores or entities.
        """
        items = [inputs] if isinstance(inputs, str | dict) else inputs
        records = ({self.columns[0]: item} if isinstance(item, str) else item for item in items)
        return list(self._predict_records(enumerate_records("input", records)))

    def from_file(self, file: str | PathLike[str]) -> Iterator[dict[str, Any]]:
        """Predicts for a file, one batch at a time.

        Args:
            file: One text on each line, or any format that fine-tuning reads.

        Returns:
            An iterator over one dictionary for each example, as calling the predictor returns.
        """
        return self._predict_records(self.reader.read_file(Path(file)))

    def _predict_records(self, records: Records) -> Iterator[dict[str, Any]]:
        remaining = self.reader.read_examples(records)
        while examples := list(islice(remaining, self.batch_size)):
            for example in examples:
                example.label = None
                example.pair = None if self.model.config.text_columns and not self.columns[1:] else example.pair
            windows = [self.task.build_windows(self.encoder, example) for example in examples]
            yield from self.task.decode_examples(examples, windows, self._compute_logits([*chain(*windows)]))

    def _compute_logits(self, windows: list[Window]) -> Iterator[np.ndarray]:
        for start in range(0, len(windows), self.batch_size):
            batch = send_to_device(self.collator(windows[start : start + self.batch_size]), self.model.device)
            with inference_context(self.model):
                output = self.model(**batch)
            logits = output.logits if "logits" in output else torch.stack([output.start_logits, output.end_logits], -1)
            yield from logits.float().cpu().numpy()
