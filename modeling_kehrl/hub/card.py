"""Builds a model card from a run record. The card contains no local path, corpus text or triple."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..utils.hub_client import HUB_ID
from ..utils.run_layout import CARD_FILE

_PIPELINE_TAGS = {
    **dict.fromkeys(("KehrlForMaskedLM", "KehrlForPreTraining"), "fill-mask"),
    "KehrlForSequenceClassification": "text-classification",
    "KehrlForTokenClassification": "token-classification",
}
_EXAMPLE_INPUTS = {
    "KehrlForEntityClassification": {"text": "Tim Cook runs Apple.", "start": 0, "end": 8},
    "KehrlForEntityPairClassification": {"text": "Tim Cook runs Apple.", "head": [0, 8], "tail": [14, 19]},
    "KehrlForQuestionAnswering": {"context": "Tim Cook runs Apple.", "question": "Who runs Apple?"},
    "KehrlForMultipleChoice": {"context": "Tim Cook runs Apple.", "question": "Who?", "choices": ["Cook", "Jobs"]},
}
_BATCH_ARGUMENTS = ("per_device_train_batch_size", "gradient_accumulation_steps")
_TRAINING_ARGUMENTS = ("learning_rate", *_BATCH_ARGUMENTS, "weight_decay", "bf16", "seed")


def _escape_markdown(value: Any) -> str:
    r"""Escapes Markdown syntax and collapses whitespace, for a table cell.

    >>> print(_escape_markdown("<b>|x"))
    \<b\>\|x
    """
    return re.sub(r"[\\`*<>\[\]|&~]", r"\\\g<0>", " ".join(str(value).split()))


def _is_on_hub(source: str | None) -> bool:
    return bool(source and not Path(source).exists() and (HUB_ID.fullmatch(source) or "/" not in source))


def _load_template(name: str) -> Any:
    templates = Environment(loader=PackageLoader(__package__, "."), undefined=StrictUndefined, trim_blocks=True)
    templates.filters["escape_markdown"] = _escape_markdown
    return templates.get_template(name)


def write_linker_card(
    directory: Path, encoder: str, graph: Mapping[str, Any], columns: Sequence[str], scores: Sequence[Sequence[str]]
) -> None:
    """Writes the card of a linker that was trained from the checkpoint `encoder` for the graph with record `graph`."""
    from huggingface_hub import ModelCardData  # slow to import

    base_model = encoder if _is_on_hub(encoder) else None
    metadata = ModelCardData(base_model=base_model, tags=["kehrl", "entity-linking", "sentence-transformers"]).to_yaml()
    source = f"`{encoder}`" if base_model else "a local checkpoint"
    fields = {"metadata": metadata, "source": source, "graph": graph, "columns": columns, "scores": scores}
    (directory / CARD_FILE).write_text(_load_template("linker_card.md").render(fields) + "\n", encoding="utf-8")


def write_card(
    directory: Path, record: Mapping[str, Any], columns: Sequence[str], scores: Sequence[Sequence[str]]
) -> None:
    """Writes the card of the run `record` into `directory`, with a table of `scores` under `columns`."""
    from huggingface_hub import ModelCardData  # slow to import

    from ..model.configuration_kehrl import RECIPES

    config, source = record["config"], record["job"]["model"]
    architecture = config["architectures"][0]
    is_on_hub = _is_on_hub(source)
    metadata = ModelCardData(
        base_model=source if is_on_hub else None,
        library_name="transformers",
        pipeline_tag=None if config["needs_graph"] else _PIPELINE_TAGS.get(architecture),
        tags=["kehrl", "knowledge-graph"],
    )
    card = _load_template("card.md").render(
        record,
        metadata=metadata.to_yaml(),
        is_pretrained=_PIPELINE_TAGS.get(architecture) == "fill-mask",
        source=f"`{source}`" if is_on_hub else "a local checkpoint" if source else "scratch",
        columns=columns,
        scores=scores,
        example=json.dumps(_EXAMPLE_INPUTS.get(architecture, "Tim Cook runs Apple.")),
        settings={name: record["training_arguments"][name] for name in _TRAINING_ARGUMENTS}
        | {name: config[name] for name in RECIPES["default"]},
    )
    (directory / CARD_FILE).write_text(card + "\n", encoding="utf-8")


def build_hub_card(card: str, repo_id: str) -> str:
    """Makes the card's snippet load `repo_id`. Stored cards differ in the comment that ends the replaced line."""
    return re.sub(r'^name = "\."  # this \w+$', lambda _: f"name = {json.dumps(repo_id)}", card, flags=re.MULTILINE)
