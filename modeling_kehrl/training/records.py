"""The JSON records, the report and the model card of a run."""

import json
import math
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..hub.card import write_card
from ..reporting.pages import render_report
from ..reporting.summary import SCORE_COLUMNS, build_score_rows
from ..utils.run_layout import RECORD_FILE, REPORT_FILE

RECORD_VERSION = 1
_LIBRARIES = ("modeling_kehrl", "torch", "transformers", "tokenizers", "accelerate", "datasets")


def build_record_header() -> dict[str, Any]:
    """Returns the first fields of a run's record: its format and the library versions."""
    libraries = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    return {"format": RECORD_VERSION, "versions": libraries}


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def encode_json(content: Any, indent: int | None = None) -> str:
    """Returns standard JSON, which has no NaN and no Infinity.

    >>> encode_json([math.nan, math.inf, 0.5])
    '[null, "inf", 0.5]'
    """
    return json.dumps(_replace_non_finite(content), indent=indent, default=str, ensure_ascii=False)


def write_json(file: Path, content: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(encode_json(content, indent=2), encoding="utf-8")


def write_record(directory: Path, record: dict[str, Any]) -> None:
    write_json(directory / RECORD_FILE, build_record_header() | record)
    (directory / REPORT_FILE).write_text(render_report(record), encoding="utf-8")
    write_card(directory, record, SCORE_COLUMNS, build_score_rows(record))
