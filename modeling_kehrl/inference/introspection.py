"""Identifies Kehrl models and the Hub options that they were loaded with. It imports no model, so hooks can use it."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
# Not an attribute of the model, so that pickling a model cannot store a token.
HUB_OPTIONS_BY_MODEL: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def contains_kehrl_model(model: Any) -> bool:
    """Whether `model` is a Kehrl model or wraps one, as PEFT and `torch.compile` do."""
    modules = model.modules() if hasattr(model, "modules") else ()
    return any(getattr(getattr(module, "config", None), "model_type", None) == "kehrl" for module in modules)


def record_hub_options(from_pretrained: Callable[..., Any], model_class: Any, args: Any, kwargs: Any) -> Any:
    """A `wrapt` wrapper of `from_pretrained` that adds the loaded model to `HUB_OPTIONS_BY_MODEL`."""
    result = from_pretrained(*args, **kwargs)
    model = result[0] if isinstance(result, tuple) else result
    HUB_OPTIONS_BY_MODEL[model] = {name: kwargs[name] for name in _HUB_OPTIONS if kwargs.get(name) is not None}
    return result
