"""The copy of this directory that lets a checkpoint load where the package is not installed."""

import re
from pathlib import Path

TASKS = (
    *("ForMaskedLM", "ForPreTraining", "ForSequenceClassification"),
    *("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice"),
)
# No Auto class has their task, so `AutoModel` loads their checkpoints.
WITHOUT_AUTO_CLASS = (
    "KehrlForEntityClassification",
    "KehrlForEntityPairClassification",
    "KehrlForGraphQuestionAnswering",
)

_RELATIVE_IMPORT = re.compile(r"^from \.(\w+) import", re.MULTILINE)


def _get_copy_name(module: str) -> str:
    """Returns a name that neither replaces a user's file nor shadows the package when run from that directory.

    >>> [_get_copy_name(module) for module in ("base", "modeling_kehrl", "kehrl_base")]
    ['kehrl_base', 'kehrl_modeling', 'kehrl_base']
    """
    return "kehrl_" + module.removeprefix("kehrl_").removesuffix("_kehrl")


def build_code_files() -> dict[str, str]:
    """Returns the source of each file of the copy, by file name."""
    modules = (path for path in sorted(Path(__file__).parent.glob("*.py")) if path.stem not in ("__init__", "auto"))
    return {
        f"{_get_copy_name(path.stem)}.py": _RELATIVE_IMPORT.sub(
            lambda m: f"from .{_get_copy_name(m[1])} import", path.read_text("utf-8")
        )
        for path in modules
    }


def build_auto_map(model_name: str) -> dict[str, str]:
    classes = {f"AutoModel{task}": f"Kehrl{task}" for task in TASKS}
    classes["AutoModel"] = model_name if model_name in WITHOUT_AUTO_CLASS else "KehrlModel"
    return {"AutoConfig": "kehrl_configuration.KehrlConfig"} | {a: f"kehrl_modeling.{c}" for a, c in classes.items()}
