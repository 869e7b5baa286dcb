import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import tiny

from modeling_kehrl import KehrlForMaskedLM, KehrlForSequenceClassification, sample
from modeling_kehrl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")])


def test_the_settings_page_matches_the_declarations():
    render_page = runpy.run_path(str(ROOT / "docs/build_settings.py"))["render_page"]
    assert (ROOT / "docs/settings.md").read_text("utf-8") == render_page(), "run python docs/build_settings.py"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_each_pages_python_runs(page, plain_checkpoint, tmp_path, monkeypatch):
    """With tiny models in place of the real ones."""
    monkeypatch.chdir(tmp_path)
    chinese = page.name == "chinese.md"
    shutil.copy(sample.SAMPLES["zh" if chinese else "en"].corpus, "corpus.txt")
    shutil.copy(sample.SAMPLES["zh"].graph, "graph.tsv")
    Path("triples.tsv").write_text("Tim Cook\temployer\tApple\nTim Cook\tplace of birth\tMobile\n")
    Path("lama/TREx").mkdir(parents=True)
    Path("lama/relations.jsonl").write_text('{"relation": "P1", "template": "[X] is in [Y] ."}')
    Path("lama/TREx/P1.jsonl").write_text('{"sub_label": "Tim Cook", "obj_label": "the"}')
    Path("lama/common_vocab_cased.txt").write_text("the\nof\n")
    for name, model_class in {"out": KehrlForMaskedLM, "tuned": KehrlForSequenceClassification}.items():
        model_class.from_pretrained(plain_checkpoint).save_pretrained(name)
        tiny.get_tokenizer().save_pretrained(name)
    code = "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
    Path("page.py").write_text(re.sub('"(FacebookAI|google-bert)/.*?"', repr(plain_checkpoint), code), encoding="utf-8")
    names = runpy.run_path("page.py")
    if page.name == "README.md":
        assert names["open_book"].triple_probs.shape == (1, 2)
        assert names["closed_book"].logits.shape == names["open_book"].logits.shape


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_tutorials_commands_run(plain_checkpoint, tmp_path, monkeypatch):
    """With a tiny model and two steps, and without the push."""
    monkeypatch.chdir(tmp_path)
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.S))
    for name, content in re.findall(r"cat > (\S+) <<'END'\n(.*?)END\n", script, re.S):
        Path(name).write_text(content, encoding="utf-8")
    for command in re.findall(r"^kehrl (?!push)(.*)", script, re.M):
        assert main(shlex.split(command.replace("--max_minutes 2", f"--max_steps 2 --model {plain_checkpoint}"))) == 0
    records = map(json.loads, Path("linked.jsonl").read_text("utf-8").splitlines())
    linked_ids = [[entity["id"] for entity in record["entities"]] for record in records]
    assert linked_ids == [["Ada Quill", "Zorbex"], ["Boris Venn", "Boris Venn"]]
