import pytest
import tiny
import torch
from torch.testing import assert_close

from modeling_kehrl import KehrlProcessor, KnowledgeMaskingCollator


@pytest.fixture
def build_batch(sample_graph, sample_corpus):
    def build_batch(model, rows=slice(None, None, 10)):
        processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
        return KnowledgeMaskingCollator(processor)(list(processor.prepare(sample_corpus))[rows])

    return build_batch


def record_inputs(module):
    calls = []
    module.register_forward_pre_hook(lambda _, args, kwargs: calls.append((args, kwargs)), with_kwargs=True)
    return calls


def select_rows(batch, rows):
    return {name: select_rows(value, rows) if isinstance(value, dict) else value[rows] for name, value in batch.items()}


def test_training_skips_padding_and_runs_the_head_at_targets_only(build_batch):
    model = tiny.build_model().train()
    batch = build_batch(model)
    encoder, head = record_inputs(model.backbone.base_model), record_inputs(model.get_output_embeddings())
    torch.manual_seed(0)  # the sampled triples determine the packing
    output = model(**batch)
    appended = (batch["knowledge"]["candidate_parts"] > 0)[output.triple_kept].sum() + output.triple_kept.any(1).sum()
    tokens = batch["attention_mask"].sum() + appended
    assert tokens <= encoder[-1][1]["input_ids"].numel() <= 1.05 * tokens
    assert head[1][0][0].shape[1] == (batch["labels"] != -100).sum()
    assert output.logits is None


def test_each_distinct_triple_is_encoded_once_per_batch(sample_graph):
    model = tiny.build_model(recipe="kehrl")
    processor, calls = (
        KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config),
        record_inputs(model.backbone.base_model),
    )
    for copies in (1, 9):
        model(**processor(["Tim Cook runs Apple."] * copies, return_tensors="pt"))
    assert torch.equal(calls[1][1]["input_ids"], calls[4][1]["input_ids"])


def test_the_loss_is_the_weighted_sum_of_its_terms(build_batch):
    model = tiny.randomize_policies(tiny.build_model(recipe="kehrl")).train()
    output = model(**build_batch(model))
    assert output.entity_loss != 0 != output.triple_loss
    assert_close(output.loss, 0.3 * output.mlm_loss + 0.35 * output.entity_loss + 0.35 * output.triple_loss)


def test_only_kept_mentions_get_triples_and_a_row_stays_within_triple_budget(build_batch):
    model = tiny.build_model(triple_budget=2).train()
    batch = build_batch(model)
    output, mention_indices = model(**batch), batch["knowledge"]["candidate_mentions"]
    assert output.triple_kept.sum(1).max() == 2
    assert output.mention_kept.gather(1, mention_indices.clamp(min=0))[output.triple_kept].all()
    assert not output.triple_kept[mention_indices < 0].any()


def test_actions_are_sampled_in_training_and_greedy_in_evaluation(build_batch):
    model = tiny.randomize_policies(tiny.build_model())
    batch = build_batch(model)
    greedy = model(**batch)
    assert torch.equal(greedy.mention_kept, greedy.mention_probs >= 0.5)
    assert torch.equal(greedy.triple_kept, model(**batch).triple_kept)
    assert not torch.equal(model.train()(**batch).mention_kept, model(**batch).mention_kept)


def test_a_new_policy_still_keeps_mentions_after_three_penalized_steps(build_batch):
    model = tiny.build_model(selection_price=10.0, hint_weight=0.0).train()
    batch, optimizer = build_batch(model), torch.optim.Adam(model.selector.parameters(), 1e-4)
    candidate_mask = batch["knowledge"]["mention_spans"][..., 1] > 0
    before = model(**batch).mention_probs[candidate_mask].mean()
    for _ in range(3):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    output = model.eval()(**batch)
    assert output.mention_probs[candidate_mask].mean() < before
    assert output.mention_kept[candidate_mask].all()


@pytest.mark.parametrize("rule", ["all", "none", "prior", "long_tail", "frequent", "random"])
def test_a_fixed_rule_replaces_the_entity_policy(rule, build_batch):
    model = tiny.build_model(entity_policy=rule, long_tail_count=2, open_book_rate=1).train()
    batch = build_batch(model, slice(100))
    counts, candidate_mask = batch["knowledge"]["mention_counts"], batch["knowledge"]["mention_spans"][..., 1] > 0
    output = model(**batch)
    mean_counts = (counts * candidate_mask).sum(1, keepdim=True) / candidate_mask.sum(1, keepdim=True)
    expected = {
        "all": True,
        "none": False,
        "prior": counts >= mean_counts,
        "long_tail": counts <= 2,
        "frequent": counts > 2,
    }
    if rule == "random":
        assert 0.35 < output.mention_kept[candidate_mask].float().mean() < 0.65
    else:
        assert torch.equal(output.mention_kept, candidate_mask & expected[rule])
    assert output.entity_loss == 0


@pytest.mark.parametrize(
    ("rule", "min_rate", "max_rate"), [("all", 1, 1), ("none", 0, 0), ("random", 0.4, 0.6), ("prior", 0.3, 0.8)]
)
def test_a_fixed_rule_replaces_the_triple_policy(rule, min_rate, max_rate, build_batch):
    model = tiny.build_model(recipe="kehrl", entity_policy="all", triple_policy=rule)
    batch = build_batch(model, slice(100))
    assert (
        min_rate <= model(**batch).triple_kept[batch["knowledge"]["candidate_mentions"] >= 0].float().mean() <= max_rate
    )


def test_dropout_noise_does_not_change_the_reward(build_batch):
    settings = {"dropout": True, "entity_policy": "prior", "triple_policy": "all"}
    model = tiny.build_model(backbone={"hidden_dropout_prob": 0.5}, **settings).train()
    batch = build_batch(model)
    first, second = model(**batch), model(**batch)
    assert first.mlm_loss != second.mlm_loss
    assert torch.equal(first.metrics["triple_gain"], second.metrics["triple_gain"])
    model.config.triple_policy = "none"
    assert model(**batch).metrics["entity_gain"][0, 0] == 0


@pytest.mark.parametrize("model_type", tiny.BACKBONES)
def test_disabling_dropout_leaves_the_rates_in_the_config(model_type, build_batch):
    rates = {"attention_dropout": 0.3} if model_type in ("distilbert", "modernbert") else {"hidden_dropout_prob": 0.3}
    model = tiny.build_model(model_type, backbone=rates, recipe="mlm").train()
    batch = build_batch(model)
    assert model(**batch).loss == model(**batch).loss
    assert rates.items() <= model.config.text_config.to_dict().items()


@pytest.mark.parametrize("recipe", ["default", "kehrl", "mlm"])
def test_a_batch_with_nothing_masked_has_a_finite_loss(recipe, build_batch):
    model = tiny.build_model(recipe=recipe).train()
    batch = build_batch(model)
    batch["labels"].fill_(-100)
    model(**batch).loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters() if parameter.requires_grad)


def test_accumulated_batches_give_the_gradient_of_one(build_batch):
    model = tiny.randomize_policies(tiny.build_model(open_book_rate=1)).train()
    model.selector.eval()  # greedy, so that both computations select the same actions
    batch = build_batch(model, slice(None, 960, 120))
    count = (batch["labels"] != -100).sum()
    expected = torch.autograd.grad(model(**batch).loss, list(model.parameters()))
    for first in range(0, 8, 2):
        model(**select_rows(batch, slice(first, first + 2)), num_items_in_batch=count).loss.backward()
    assert len(batch["labels"]) == 8
    assert_close([parameter.grad for parameter in model.parameters()], list(expected), atol=1e-5, rtol=1e-3)


def test_triples_that_do_not_fit_the_backbone_are_dropped_not_truncated(sample_graph):
    settings = {"entity_policy": "all", "triple_policy": "all", "triple_budget": 0}
    model = tiny.build_model("bert", backbone={"max_position_embeddings": 48}, **settings)
    batch = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)("Mercury and Java", return_tensors="pt")
    assert 0 < model(**batch).triple_kept.sum() < batch["knowledge"]["candidate_keys"].numel()


def test_backbone_arguments_work_closed_book_and_are_refused_with_knowledge(sample_graph):
    model = tiny.build_model()
    processor = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)
    ids = processor.tokenizer("Tim Cook", return_tensors="pt")["input_ids"]
    embedded = model(inputs_embeds=model.get_input_embeddings()(ids), output_hidden_states=True)
    assert_close(embedded.logits, model(ids, return_dict=False)[0])
    assert len(embedded.hidden_states) == 3
    with pytest.raises(ValueError, match="output_hidden_states"):
        model(**processor("Tim Cook", return_tensors="pt"), output_hidden_states=True)


def test_hooks_on_the_backbone_its_encoder_and_its_head_all_run(build_batch):
    model = tiny.build_model(recipe="mlm").train()
    calls = [record_inputs(module) for module in (model.backbone, model.text_encoder, model.backbone.lm_head)]
    model(**build_batch(model))
    assert [*map(len, calls)] == [1, 1, 1]


def test_cudnn_attention_is_off_inside_the_encoder_only(build_batch):
    model, settings = tiny.build_model(recipe="mlm").train(), []
    model.activation_checkpointing_enable()
    attention = model.text_encoder.encoder.layer[0].attention
    attention.register_forward_pre_hook(lambda *_: settings.append(torch.backends.cuda.cudnn_sdp_enabled()))
    model(**build_batch(model)).loss.backward()
    assert settings == [False, False]  # the second call is the recomputation
    assert torch.backends.cuda.cudnn_sdp_enabled()
