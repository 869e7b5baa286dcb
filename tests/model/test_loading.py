import json
import subprocess
import sys

import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoModelForSequenceClassification, GPT2Config, pipeline

import modeling_kehrl
from modeling_kehrl import (
    InputError,
    KehrlConfig,
    KehrlForMaskedLM,
    KehrlForPreTraining,
    KehrlForSequenceClassification,
    KehrlProcessor,
)
from modeling_kehrl.inference.loading import load_model


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": "best"},
        {"injection": "magic"},
        {"triple_policy": "long_tail"},
        {"token_mask_rate": 1.5},
        {"max_mentions": -1},
        {"max_mentions": 2.5},
        {"max_hops": 0},
        {"mlm_weight": "much"},
        {"exploration": float("nan")},
        {"mask_whole_words": 1},
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, plain_checkpoint):
    with pytest.raises(ValueError, match=next(iter(settings))):
        KehrlConfig(**settings)
    with pytest.raises(ValueError, match=next(iter(settings))):
        KehrlForMaskedLM.from_pretrained(plain_checkpoint, **settings)


def test_a_checkpoint_keeps_its_settings_until_another_recipe_is_named(tmp_path):
    saved = tiny.randomize_policies(tiny.build_model(max_mentions=3, policy_size=16))
    saved.save_pretrained(tmp_path)
    assert KehrlForMaskedLM.from_pretrained(tmp_path, recipe="default").config.max_mentions == 3
    other = KehrlForMaskedLM.from_pretrained(tmp_path, recipe="kehrl", max_hops=2)
    assert (other.config.max_mentions, other.config.injection, other.config.max_hops) == (5, "vector", 2)
    assert all(map(torch.equal, other.parameters(), saved.parameters()))


@pytest.mark.parametrize("auto_class", [AutoModel, AutoModelForSequenceClassification])
@pytest.mark.parametrize("model_type", ["bert", "roberta", "modernbert"])
def test_loading_never_yields_a_random_backbone(auto_class, model_type, tmp_path):
    auto_class.from_config(tiny.build_backbone_config(model_type)).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="not a whole masked language model"):
        KehrlForMaskedLM.from_pretrained(tmp_path)


def test_a_model_that_is_not_a_masked_lm_is_refused():
    with pytest.raises(ValueError, match="gpt2 model is not a masked language model"):
        KehrlConfig(text_config=GPT2Config())


def test_a_plain_checkpoint_gets_properly_initialized_policies(plain_checkpoint):
    model = KehrlForMaskedLM.from_pretrained(plain_checkpoint)
    policy = model.selector.triple_policy
    assert policy.state.weight.std().item() == pytest.approx(1 / model.config.policy_rate, rel=0.1)
    assert not policy.scorer.output.weight.any()
    assert model.vector_injection.write.eq(1).all()
    assert not model.vector_injection.projection.any()


def test_a_saved_config_has_a_version_and_no_local_path(plain_checkpoint, tmp_path):
    KehrlForMaskedLM.from_pretrained(plain_checkpoint).save_pretrained(tmp_path)
    text = (tmp_path / "config.json").read_text()
    assert plain_checkpoint not in text
    (tmp_path / "config.json").write_text(json.dumps(json.loads(text) | {"format_version": 3}))
    with pytest.raises(ValueError, match="format 3: upgrade"):
        KehrlForMaskedLM.from_pretrained(tmp_path)


def test_the_built_in_fill_mask_pipeline_runs_closed_book(plain_checkpoint):
    fill = pipeline("fill-mask", KehrlForMaskedLM.from_pretrained(plain_checkpoint), tokenizer=tiny.get_tokenizer())
    assert fill("Tim Cook runs<mask>.") == pipeline("fill-mask", plain_checkpoint)("Tim Cook runs<mask>.")


@pytest.mark.parametrize("imports", ["modeling_kehrl, transformers", "transformers, modeling_kehrl"])
def test_importing_the_package_registers_it_in_either_order(imports):
    code = f"import {imports}; print(type(transformers.AutoConfig.for_model('kehrl')).__name__)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "KehrlConfig"


def edit_weights(directory, edit):
    weights = load_file(directory / "model.safetensors")
    save_file(edit(weights), directory / "model.safetensors", metadata={"format": "pt"})


def edit_config(directory, **settings):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize("model_class", [KehrlForMaskedLM, KehrlForSequenceClassification])
@pytest.mark.parametrize("removed", ["selector.triple_policy.clues.weight", "vector_injection.erase", "selector."])
def test_a_missing_policy_weight_is_refused_by_name(model_class, removed, tmp_path):
    tiny.build_model().save_pretrained(tmp_path)
    edit_weights(tmp_path, lambda weights: {k: v for k, v in weights.items() if not k.startswith(removed)})
    with pytest.raises(ValueError, match=f"lacks the weight {removed}"):
        model_class.from_pretrained(tmp_path)


def test_a_fine_tuned_checkpoint_must_contain_its_head(plain_checkpoint, tmp_path):
    KehrlForSequenceClassification.from_pretrained(plain_checkpoint).save_pretrained(tmp_path)
    edit_weights(tmp_path, lambda weights: {k: v for k, v in weights.items() if "out_proj" not in k})
    with pytest.raises(ValueError, match=r"lacks the weight backbone\.classifier\.out_proj"):
        KehrlForSequenceClassification.from_pretrained(tmp_path)


def test_an_unknown_policy_weight_or_a_wrong_shape_is_refused_by_name(tmp_path):
    tiny.build_model().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"wrong shape for the weight selector\."):
        KehrlForSequenceClassification.from_pretrained(tmp_path, policy_size=3, ignore_mismatched_sizes=True)
    edit_weights(tmp_path, lambda weights: weights | {"selector.gate.weight": torch.ones(1)})
    with pytest.raises(ValueError, match=r"unknown weight selector\.gate\.weight"):
        KehrlForMaskedLM.from_pretrained(tmp_path)


def test_an_unknown_setting_is_refused_by_name(tmp_path):
    tiny.build_model().save_pretrained(tmp_path)
    edit_config(tmp_path, triple_bugdet=3)
    with pytest.raises(ValueError, match="unknown setting triple_bugdet"):
        KehrlForMaskedLM.from_pretrained(tmp_path)
    with pytest.raises(ValueError, match="unknown setting max_mention"):
        KehrlConfig(max_mention=3)


def test_commands_refuse_weights_that_are_not_finite(tmp_path):
    tiny.build_model().save_pretrained(tmp_path)
    edit_weights(tmp_path, lambda weights: weights | {"vector_injection.erase": torch.full((32,), torch.nan)})
    with pytest.raises(InputError, match=r"vector_injection\.erase holds NaN"):
        load_model(str(tmp_path))


def test_hub_kernels_are_used_only_on_request(tmp_path):
    tiny.save_plain_checkpoint(tmp_path)
    edit_config(tmp_path, attn_implementation="nobody/kernel")
    model = KehrlForMaskedLM.from_pretrained(tmp_path)
    assert (model.use_kernels, model.backbone.config._attn_implementation) == (False, "sdpa")
    model.save_pretrained(tmp_path)
    assert not AutoModelForSequenceClassification.from_pretrained(tmp_path).use_kernels
    assert KehrlForMaskedLM.from_pretrained(tmp_path, use_kernels=True).use_kernels


def test_an_encoder_without_a_head_loads_with_only_the_new_head_reported(tmp_path, monkeypatch):
    encoder, reported = AutoModel.from_config(tiny.build_backbone_config("bert")), []
    encoder.save_pretrained(tmp_path)
    monkeypatch.setattr(
        "transformers.modeling_utils.log_state_dict_report",
        lambda loading_info, **_: reported.extend(loading_info.missing_keys | loading_info.unexpected_keys),
    )
    model = KehrlForSequenceClassification.from_pretrained(tmp_path)
    assert sorted(reported) == ["backbone.classifier.bias", "backbone.classifier.weight"]
    torch.testing.assert_close(model.text_encoder.state_dict(), encoder.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model_class", [KehrlForPreTraining, KehrlForSequenceClassification])
def test_a_model_leaves_the_config_of_its_caller_unchanged(model_class):
    config = KehrlConfig(text_config=tiny.build_backbone_config(), num_labels=3)
    before = config.to_dict()
    model_class(config)
    assert config.to_dict() == before


@pytest.mark.parametrize("task", ["MaskedLM", "SequenceClassification", "TokenClassification"])
def test_longformer_gives_its_plain_logits_and_reads_a_graph(task, sample_graph, tmp_path):
    config = tiny.build_backbone_config("longformer", attention_window=8)
    plain = getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()
    plain.save_pretrained(tmp_path)
    model = getattr(modeling_kehrl, f"KehrlFor{task}").from_pretrained(tmp_path)
    batch = KehrlProcessor(tiny.get_tokenizer(), sample_graph, model.config)(
        "It is <mask> for Tim Cook", return_tensors="pt"
    )
    assert model(**batch).triple_kept.any()
    del batch["knowledge"]
    torch.testing.assert_close(model(**batch).logits, plain(**batch).logits)
