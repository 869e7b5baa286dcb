import pytest
import torch
from transformers import BertConfig, BertForMaskedLM

from modeling_kehrl.training.initialization import init_from_token_statistics
from modeling_kehrl.training.scratch import SIZES


@pytest.mark.parametrize("size", SIZES)
def test_a_new_bert_attends_to_neighbors_and_shared_words_and_predicts_by_frequency(size):
    torch.manual_seed(0)
    _, width, head_count = SIZES[size]
    shape = {"hidden_size": width, "num_attention_heads": head_count, "num_hidden_layers": 2, "intermediate_size": 64}
    bert = BertForMaskedLM(BertConfig(vocab_size=100, attn_implementation="eager", **shape)).eval()
    counts = torch.arange(100) ** 3
    init_from_token_statistics(bert, counts)
    ids, types = torch.arange(1, 41), (torch.arange(40) >= 20).long()
    ids[33] = ids[4]
    output = bert(ids[None], token_type_ids=types[None], output_attentions=True)
    first, second = (layer[0] for layer in output.attentions)
    neighbor_mask = (torch.arange(40)[:, None] - torch.arange(40)).abs() <= 3
    assert (first[: head_count // 2] * neighbor_mask).sum(-1).mean() > 0.8
    assert first[head_count // 2 :, 4].mean(0).argmax() == 33
    assert second[:, :20, :20].sum(-1).mean() > 0.8
    assert (output.logits.softmax(-1).mean((0, 1)) - counts / counts.sum()).abs().sum() < 0.4
