"""Tiny tokenizers and backbones, built on the spot."""

from functools import cache

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForMaskedLM, PreTrainedTokenizerFast, TrainingArguments

from modeling_kehrl import KehrlConfig, KehrlForMaskedLM, sample
from modeling_kehrl.training.scratch import learn_vocabulary

BACKBONES = ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"]
SCHEMES = ["wordpiece", "bpe", "sentencepiece"]
CHINESE = "我们今天在北京大学学习自然语言处理，他用iPhone 15拍了2024张照片。苹果是一种水果。"
# In an order that no real model uses, so that a hard-coded id shows.
SPECIAL = {"unk_token": "<unk>", "sep_token": "</s>", "mask_token": "<mask>", "pad_token": "<pad>", "cls_token": "<s>"}


def wrap_tokenizer(backend):
    frame = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", "<s> $A </s> $B </s>", special_tokens=frame)
    names = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **SPECIAL)


@cache
def get_tokenizer(scheme="bpe"):
    options = {"vocab_size": 900, "special_tokens": list(SPECIAL.values()), "show_progress": False}
    if scheme == "wordpiece":
        backend, trainer = Tokenizer(models.WordPiece(unk_token="<unk>")), trainers.WordPieceTrainer(**options)
        backend.normalizer = normalizers.BertNormalizer(lowercase=False)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    elif scheme == "bpe":
        backend = Tokenizer(models.BPE())
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    else:
        backend, trainer = Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="<unk>", **options)
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.train_from_iterator([*sample.CORPUS.read_text(encoding="utf-8").splitlines(), CHINESE], trainer)
    return wrap_tokenizer(backend)


@cache
def get_chinese_tokenizer():
    files = sample.SAMPLES["zh"][:3]
    return learn_vocabulary(lambda: [".", CHINESE, *(file.read_text(encoding="utf-8") for file in files)], 1500)


def build_backbone_config(model_type="roberta", tokenizer=None, **options):
    tokenizer = tokenizer or get_tokenizer()
    size = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    size |= {"max_position_embeddings": 160, "vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    size |= {"initializer_range": 0.2}  # large enough for a token in the wrong place to change the logits
    if model_type == "distilbert":
        size["hidden_dim"] = size.pop("intermediate_size")
    if model_type == "modernbert":
        size |= {"local_attention": 8, "global_attn_every_n_layers": 2}
        size |= {f"{name}_token_id": tokenizer.sep_token_id for name in ("bos", "eos", "cls", "sep")}
    return AutoConfig.for_model(model_type, **size | options)


def build_model(model_type="roberta", tokenizer=None, backbone=None, **settings):
    torch.manual_seed(0)
    config = KehrlConfig(text_config=build_backbone_config(model_type, tokenizer, **backbone or {}), **settings)
    return KehrlForMaskedLM(config).eval()


def randomize_policies(model):
    """An untrained policy gives every choice the same logit, which would hide most mistakes."""
    torch.manual_seed(1)
    for parameter in model.selector.parameters():
        torch.nn.init.normal_(parameter, std=1 / model.config.policy_rate)
    return model


def save_plain_checkpoint(directory, model_type="roberta"):
    torch.manual_seed(0)
    plain = AutoModelForMaskedLM.from_config(build_backbone_config(model_type)).eval()
    plain.save_pretrained(directory)
    get_tokenizer().save_pretrained(directory)
    return plain


def build_training_arguments(directory, **options):
    quiet = {"save_strategy": "no", "disable_tqdm": True, "dataloader_pin_memory": False, "use_cpu": True}
    return TrainingArguments(str(directory), **quiet | options)
