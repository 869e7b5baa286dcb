"""The tasks' metrics, as `evaluate` modules that need no network. Scores are in percent, and the main one is first.

Importing `evaluate` takes seconds, so they load on first use.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Scorer = Callable[..., dict[str, Any]]  # takes `predictions` and `references`


def __getattr__(name: str) -> Any:
    if name not in ("Accuracy", "Cmrc", "MultiLabelF1", "Regression", "RelationF1", "SpanF1"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".modules", __name__), name)
