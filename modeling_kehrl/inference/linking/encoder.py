"""The linker's frozen encoder, which embeds names and documents. It is stored in sentence-transformers' layout."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.utils import cached_file

from ...model.configuration_kehrl import KehrlConfig
from ...utils.errors import InputError
from ...utils.run_layout import MODULES_FILE, POOLING_FILE
from ..loading import load_model, translate_loading_errors

STATE_LAYER_COUNT = 3  # a word's state joins the embedding layer, the middle layer and the last layer

_MAX_NAME_TOKENS = 64
_MAX_WINDOW_TOKENS = 512
_BATCH_TOKENS = 1024
_MODULE_PATHS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}


class LinkingEncoder:
    """Loads the encoder of a Transformers, sentence-transformers or Kehrl checkpoint `name` onto `device`."""

    def __init__(self, name: str, device: Any) -> None:
        with translate_loading_errors(name):
            self.tokenizer = AutoTokenizer.from_pretrained(name)
            is_kehrl = isinstance(AutoConfig.from_pretrained(name), KehrlConfig)
            model = load_model(name).text_encoder if is_kehrl else AutoModel.from_pretrained(name, dtype="float32")
            pooling_file = cached_file(name, POOLING_FILE, _raise_exceptions_for_missing_entries=False)
        if not hasattr(self.tokenizer, "backend_tokenizer") or model.config.is_encoder_decoder:
            raise InputError(f"model {name}: linking needs an encoder with a fast tokenizer")
        pooling = json.loads(Path(pooling_file).read_bytes()) if pooling_file else {}
        self._pools_first_token = bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"
        self.model, self.width = model.eval().requires_grad_(False).to(device), model.config.hidden_size
        first_position = getattr(getattr(model, "embeddings", None), "padding_idx", -1) + 1  # above 0 in RoBERTa
        position_count = model.config.max_position_embeddings - first_position
        self._window_length = min(_MAX_WINDOW_TOKENS, self.tokenizer.model_max_length, position_count)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and the pooling. The pooler is excluded, as loading may initialize it at random."""
        digest = hashlib.sha256(bytes([self._pools_first_token]))
        for name, weight in sorted(self.model.named_parameters()):
            digest.update(b"" if "pooler" in name else weight.cpu().contiguous().numpy())
        return digest.hexdigest()[:32]

    def _run_batches(self, rows: Sequence[list[int]]) -> Iterator[tuple[list[int], torch.Tensor, Any]]:
        """Yields the indices of rows of similar length, their attention mask, and each layer's hidden states."""
        pending = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        while pending:
            length, indices = len(rows[pending[-1]]), [pending.pop()]
            while pending and len(indices) * length < _BATCH_TOKENS and 5 * len(rows[pending[-1]]) >= 4 * length:
                indices.append(pending.pop())
            padding = [self.tokenizer.pad_token_id or 0] * length
            input_ids = torch.tensor([(rows[index] + padding)[:length] for index in indices], device=self.model.device)
            mask = torch.arange(length) < torch.tensor([len(rows[index]) for index in indices])[:, None]
            mask = mask.to(self.model.device)
            yield indices, mask, self.model(input_ids, attention_mask=mask, output_hidden_states=True).hidden_states

    @torch.no_grad()
    def encode_names(self, names: Sequence[str]) -> np.ndarray:
        """Returns `(names, width)` unit vectors."""
        vectors, limit = np.zeros((len(names), self.width), np.float32), min(_MAX_NAME_TOKENS, self._window_length)
        rows = self.tokenizer(list(names), truncation=True, max_length=limit)["input_ids"] if names else []
        for indices, mask, layers in self._run_batches(rows):
            pooled = layers[-1][:, 0] if self._pools_first_token else (layers[-1] * mask[..., None]).sum(1)
            vectors[indices] = functional.normalize(pooled, dim=-1).cpu().numpy()
        return vectors

    @torch.no_grad()
    def encode_words(self, texts: Sequence[str], word_spans: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Returns each text's `(words, STATE_LAYER_COUNT * width)` states, given its `(words, 2)` character spans."""
        options = {"truncation": True, "max_length": self._window_length, "return_overflowing_tokens": True}
        windows = self.tokenizer(list(texts), **options, return_offsets_mapping=True)
        window_states: dict[int, torch.Tensor] = {}
        for indices, _, layers in self._run_batches(windows["input_ids"]):
            states = torch.stack([layers[0], layers[len(layers) // 2], layers[-1]], 2).cpu()
            window_states.update(zip(indices, states, strict=True))
        parts: list[list[tuple[torch.Tensor, np.ndarray]]] = [[] for _ in texts]
        for window, text_index in enumerate(windows["overflow_to_sample_mapping"]):
            offsets = np.array(windows["offset_mapping"][window]).reshape(-1, 2)
            tokens = np.flatnonzero(offsets[:, 1] > offsets[:, 0])  # special tokens have empty spans
            parts[text_index].append((window_states.pop(window)[tokens], offsets[tokens]))
        return [_pool_words(part, spans) for part, spans in zip(parts, word_spans, strict=True)]

    def save(self, directory: Path) -> None:
        self.model.save_pretrained(directory)
        self.tokenizer.save_pretrained(directory)
        modules = [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{name}"}
            for index, (name, path) in enumerate(_MODULE_PATHS.items())
        ]
        pooling = {"word_embedding_dimension": self.width, "pooling_mode_cls_token": self._pools_first_token}
        pooling["pooling_mode_mean_tokens"] = not self._pools_first_token
        (directory / POOLING_FILE).parent.mkdir(exist_ok=True)
        for file, content in ((MODULES_FILE, modules), (POOLING_FILE, pooling)):
            (directory / file).write_text(json.dumps(content, indent=2), encoding="utf-8")


def _pool_words(windows: list[tuple[torch.Tensor, np.ndarray]], word_spans: np.ndarray) -> torch.Tensor:
    """Sums the states of the tokens that overlap each word, and normalizes each layer's sum."""
    states, offsets = torch.cat([states for states, _ in windows]), np.concatenate([spans for _, spans in windows])
    firsts = offsets[:, 1].searchsorted(word_spans[:, 0], "right")
    counts = (offsets[:, 0].searchsorted(word_spans[:, 1]) - firsts).clip(0)
    words = np.repeat(np.arange(len(word_spans)), counts)
    tokens = np.arange(len(words)) + (firsts - counts.cumsum() + counts)[words]
    sums = states.new_zeros(len(word_spans), *states.shape[1:]).index_add_(0, torch.from_numpy(words), states[tokens])
    return functional.layer_norm(sums, sums.shape[-1:]).flatten(1)
