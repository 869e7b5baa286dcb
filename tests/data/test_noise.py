import numpy as np
import pytest
import tiny

from modeling_kehrl import KnowledgeGraph
from modeling_kehrl.data import questions
from modeling_kehrl.data.rows import Row, RowType, facts
from modeling_kehrl.data.tokens import TextEncoder, TokenMention


def test_noise_tokens_come_from_text_rows_and_never_from_a_mention():
    rows = [Row([0, 5, 6, 7, 8, 0], [TokenMention(2, 4, (1,))]), Row([0, 9, 0], [], RowType.FACT)]
    assert questions.collect_noise_tokens(rows, np.arange(10) > 0).tolist() == [5, 8]


@pytest.mark.parametrize("row_type", [RowType.FACT, RowType.PRACTICE])
def test_head_and_tail_keep_their_tokens_and_only_a_practice_row_its_relation(row_type):
    encoder, rng = TextEncoder(tiny.get_tokenizer()), np.random.default_rng(0)
    graph, tokens = KnowledgeGraph.from_triples([("Tim Cook", "employer", "Apple")]), np.array(encoder.ids([" and"])[0])
    batch = {"triple": [0] * len(facts.TEMPLATES), "template": facts.TEMPLATES}
    for row in facts.build_fact_rows(graph, encoder, batch, row_type):
        changed = [questions.add_noise_tokens(row, tokens, 64, rng) for _ in range(20)]
        assert len({len(new.ids) for new in changed}) > 2
        for new in changed:
            assert [new.ids[a:b] for a, b, _ in new.mentions] == [row.ids[a:b] for a, b, _ in row.mentions]
            assert (new.ids[0], new.ids[-1]) == (row.ids[0], row.ids[-1])
            assert ("employer" in encoder.decode(new.ids)) == (row_type == RowType.PRACTICE)
        assert questions.add_noise_tokens(row, tokens, len(row.ids), rng) == row
