"""Reads probes in LAMA's layout: a JSON Lines file of facts per relation, and a file of templates."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ..graph.text import normalize_name
from ..utils.errors import InputError
from ..utils.files import read_records

TEMPLATES_FILE = "relations.jsonl"
GOOGLE_RE = {  # LAMA defines these templates in its code
    "place_of_birth": "[X] was born in [Y] .",
    "date_of_birth": "[X] (born [Y]).",
    "place_of_death": "[X] died in [Y] .",
}


class Fact(NamedTuple):
    subject: str
    answer: str
    subject_id: str | None = None
    disputed: bool = False  # fewer than half of its judgments are "yes"


@dataclass
class Relation:
    name: str
    template: str
    facts: list[Fact]

    def format_question(self, fact: Fact, mask_token: str) -> str:
        return mask_token.join(part.replace("[X]", fact.subject) for part in self.template.split("[Y]"))


class Probes(NamedTuple):
    relations: list[Relation]
    skipped: list[str]  # relations that have a template and no file


def _get_text_fields(record: Any, location: str, *names: str) -> list[str]:
    values = [record.get(name) if isinstance(record, dict) else None for name in names]
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, str | int) or not str(value).strip():
            raise InputError(f"{location}: no text named `{name}` among its fields")
    return [normalize_name(str(value)) for value in values]


def read_facts(file: Path) -> list[Fact]:
    facts = []
    for location, record in read_records(file, "text"):
        subject, answer = _get_text_fields(record, location, "sub_label", "obj_label")
        votes = [isinstance(vote, dict) and vote.get("judgment") == "yes" for vote in record.get("judgments") or ()]
        identifier = record.get("sub_uri") or record.get("sub")
        facts.append(Fact(subject, answer, identifier and str(identifier), 2 * sum(votes) < len(votes)))
    return facts


def find_fact_files(directory: str | PathLike[str]) -> list[Path]:
    """Returns the relation files in `directory`, or in its `facts` subdirectory."""
    directory = Path(directory).expanduser()
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory of facts")
    for parent in (directory, directory / "facts"):
        if files := sorted(file for file in parent.glob("*.jsonl") if file.name != TEMPLATES_FILE):
            return files
    raise InputError(f"{directory} holds no facts: expected a JSON Lines file for each relation, such as P19.jsonl")


def _read_templates(directory: Path) -> dict[str, str]:
    paths = (directory / TEMPLATES_FILE, directory.resolve().parent / TEMPLATES_FILE)
    file = next(filter(Path.is_file, paths), None)
    templates = {}
    for location, record in read_records(file, "text") if file else ():
        name, template = _get_text_fields(record, location, "relation", "template")
        if "[X]" not in template or template.count("[Y]") != 1:
            raise InputError(f"{location}: a template needs [X] for the subject, and one [Y] for the answer")
        templates[name] = template
    return templates


def read_probes(directory: str | PathLike[str]) -> Probes:
    """Reads the facts and the template of each relation in `directory`."""
    files = {file.stem.removesuffix("_test"): file for file in find_fact_files(directory)}
    listed = _read_templates(next(iter(files.values())).parent)
    templates = GOOGLE_RE | listed
    for name, file in files.items():
        if name not in templates:
            raise InputError(f"{file}: no {TEMPLATES_FILE} in its directory or the parent has a template for {name}")
    relations = [Relation(name, templates[name], read_facts(file)) for name, file in files.items()]
    skipped = sorted((listed if files.keys() & listed.keys() else GOOGLE_RE).keys() - files.keys())
    return Probes(relations, skipped)
