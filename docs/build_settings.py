"""Writes settings.md from the declarations in `KehrlConfig`. Run it after changing a setting."""

import math
from pathlib import Path

from modeling_kehrl.model.configuration_kehrl import RECIPES, SETTINGS

INTRODUCTION = """# Settings

Each setting is an argument of `KehrlConfig` and `from_pretrained`, and a flag of `kehrl pretrain`. A recipe supplies
the values that you do not set; a blank cell has the value of `default`. Naming another recipe for a checkpoint replaces
all of its settings except `policy_size` and `policy_rate`, which belong to its weights. [Method](method.md) explains
the terms.

"""


def describe_range(setting):
    if setting.choices:
        return ", ".join(f"`{choice}`" for choice in setting.choices)
    if isinstance(setting.default, bool):
        return "Boolean"
    return f"{setting.minimum} or more" if setting.maximum == math.inf else f"{setting.minimum} to {setting.maximum}"


def render_page():
    rows = [["Setting", *(f"`{recipe}`" for recipe in RECIPES), "Values", "Meaning"]]
    rows.append(["---"] * len(rows[0]))
    for name, setting in SETTINGS.items():
        values = [s[name] if r == "default" or s[name] != setting.default else "" for r, s in RECIPES.items()]
        rows.append([f"`{name}`", *map(str, values), describe_range(setting), setting.help])
    return INTRODUCTION + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(render_page(), encoding="utf-8")
