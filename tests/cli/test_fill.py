import json

import pytest

from modeling_kehrl import sample
from modeling_kehrl.cli import main


def test_json_holds_the_predictions_and_every_choice(plain_checkpoint, capsys):
    assert main(["fill", plain_checkpoint, "Tim Cook runs [MASK].", "--graph", str(sample.GRAPH), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    scores = [prediction["score"] for prediction in result["predictions"]]
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)
    (mention,) = result["mentions"]
    assert (mention["text"], mention["start"], mention["end"], result["open_book"]) == ("Tim Cook", 0, 8, True)
    assert [triple["kept"] for triple in mention["triples"]] == [True, True, False]
    assert ("employer", "Apple") in [(triple["relation"], triple["tail"]) for triple in mention["triples"]]


def test_without_a_graph_it_is_closed_book_and_fills_every_mask(plain_checkpoint, capsys):
    assert main(["fill", plain_checkpoint, "[MASK] Cook runs [MASK].", "--top_k", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [prediction["mask"] for prediction in result["predictions"]] == [0, 1]
    assert (result["open_book"], result["mentions"]) == (False, [])


def test_a_graphs_text_is_not_read_as_markup(plain_checkpoint, tmp_path, capsys):
    (tmp_path / "g.tsv").write_text("Tim Cook\tlikes\t[bold]x[/red] :smile:\n")
    assert main(["fill", plain_checkpoint, "Tim Cook [/b] [MASK]", "--graph", str(tmp_path / "g.tsv")]) == 0
    assert "[bold]x[/red] :smile:" in capsys.readouterr().out


@pytest.mark.parametrize(("text", "message"), [("No gap.", "no [MASK]"), ("Java " * 200 + "[MASK]", "the model reads")])
def test_a_text_that_cannot_be_filled_is_refused(text, message, plain_checkpoint, capsys):
    assert main(["fill", plain_checkpoint, text]) == 2
    assert message in capsys.readouterr().err
