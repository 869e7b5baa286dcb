"""Fingerprints of a run's inputs, so that a resumed run can be compared with its checkpoint.

The values are stored in checkpoints and manifests. They depend on content only, never on a path or a library's cache
key. To change how one is computed, give it a new key: keys that only one side has are not compared.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from datasets import Dataset

from ..model.configuration_kehrl import RECIPES, KehrlConfig

Inputs = dict[str, Any]  # JSON values, by the name that an error message gives the input

# The Trainer restores the optimizer's settings from the checkpoint, and the others determine the order of the rows.
_ARGUMENTS = ("seed", "data_seed", "learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_BACKBONE_SHAPE = ("model_type", "vocab_size", "hidden_size", "num_hidden_layers")


def _hash_chunks(chunks: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def hash_records(records: Iterable[Any]) -> str:
    return _hash_chunks(json.dumps(record, sort_keys=True, default=str).encode() for record in records)


def _encode_array(array: pa.Array) -> Iterable[Any]:
    if pa.types.is_list(array.type):
        yield from _encode_array(pc.list_value_length(array).fill_null(-1))
        yield from _encode_array(array.flatten())
    elif pa.types.is_struct(array.type):
        for name in sorted(field.name for field in array.type):
            yield from _encode_array(array.field(name))
    elif pa.types.is_integer(array.type):
        yield array.to_numpy().astype("<i8").tobytes()
    else:
        yield "\0".join(array.to_pylist()).encode()


def hash_corpus(corpus: Dataset) -> str:
    """Hashes the texts and links of a data set from `load_corpus`."""
    tables = corpus.with_format("arrow").iter(batch_size=1000)
    columns = (table[name].combine_chunks() for table in tables for name in sorted(table.column_names))
    return _hash_chunks(chunk for column in columns for chunk in _encode_array(column))


def hash_encoder(model: Any) -> str:
    """Hashes the encoder's weights. The pooler is excluded, because loading may initialize it at random."""
    weights = (weight for name, weight in sorted(model.text_encoder.named_parameters()) if "pooler" not in name)
    return _hash_chunks(weight.detach().to("cpu", torch.float32).contiguous().numpy() for weight in weights)


def describe_config(config: KehrlConfig, architecture: str) -> Inputs:
    """Returns the inputs that a checkpoint's config.json identifies."""
    inputs = {
        "--graph": config.graph["fingerprint"] if config.graph and config.max_mentions else None,
        "--model's architecture": [getattr(config.text_config, name, None) for name in _BACKBONE_SHAPE],
        "the model class": architecture,
    }
    if architecture not in ("KehrlForMaskedLM", "KehrlForPreTraining"):
        inputs["the labels"] = [config.id2label[index] for index in range(config.num_labels)]
        inputs |= {name: getattr(config, name) for name in ("problem_type", "hide_joining_triples")}
    return inputs | {name: getattr(config, name) for name in ("recipe", *RECIPES["default"])}


def describe_arguments(args: Any) -> Inputs:
    batch_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    return {f"--{name}": getattr(args, name) for name in _ARGUMENTS} | {"the total batch size": batch_size}


def list_changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Lists each input that differs, with its stored value where that is short.

    >>> list_changes({"--seed": 1, "--corpus": "a" * 64}, {"--seed": 2, "--corpus": "b" * 64, "--model": "c"})
    ['--seed (was 1)', '--corpus']
    """
    return [
        f"{name} (was {stored[name]})" if stored[name] is not None and len(str(stored[name])) < 32 else name
        for name, value in current.items()
        if stored.get(name, value) != value
    ]
