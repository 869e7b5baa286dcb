"""Training from scratch: a vocabulary learned from the corpus, and K-MLM's two model sizes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import torch
from tokenizers import Tokenizer, models, trainers
from transformers import BertConfig, BertTokenizer

from ..data.chunks import split_chunks
from ..utils.errors import InputError

# Layers, hidden size and attention heads. The paper gives tiny 6 heads, which do not divide its hidden size.
SIZES = {"tiny": (4, 512, 8), "base": (6, 768, 8)}
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_MAX_ALPHABET_FRACTION = 0.8  # of the vocabulary


def learn_vocabulary(iterate_texts: Callable[[], Iterable[str]], size: int) -> BertTokenizer:
    """Returns a cased WordPiece tokenizer of at most `size` tokens. Equal texts give equal ids in every process."""
    if size < 100:
        raise InputError(f"--vocab_size must be at least 100, not {size}")
    template = BertTokenizer(do_lower_case=False).backend_tokenizer
    backend = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = template.normalizer, template.pre_tokenizer
    # The trainer would number the `##` characters in hash order, and break ties by those ids, so they are fixed here.
    alphabet, suffixes = list[str](), list[str]()
    for character, _ in Counter(chain.from_iterable(iterate_texts())).most_common():
        words = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(character * 2))
        if words and len(alphabet) + len(suffixes) < _MAX_ALPHABET_FRACTION * size:
            alphabet.append(character)
            suffixes += [f"##{character}"] if len(words) == 1 else []
    options: dict[str, Any] = {"initial_alphabet": alphabet, "limit_alphabet": len(alphabet), "show_progress": False}
    trainer = trainers.WordPieceTrainer(vocab_size=size, special_tokens=_SPECIAL_TOKENS + suffixes, **options)
    # Pre-tokenizing needs hundreds of bytes per character of its input, so long texts are split between words.
    backend.train_from_iterator((chunk for text in iterate_texts() for chunk, _ in split_chunks(text, None)), trainer)
    return BertTokenizer(vocab=backend.get_vocab(), do_lower_case=False, model_max_length=512)


def sample_prefixes(texts: Sequence[str], count: int, length: int) -> list[str]:
    """Returns the first `length` characters of at most `count` evenly spaced texts, loading one text at a time."""
    return [texts[index][:length] for index in range(0, len(texts), len(texts) // count + 1)]


def count_tokens(texts: Sequence[str], tokenizer: Any) -> torch.Tensor:
    """Returns the frequency of each token id in a sample of `texts`, of shape `(len(tokenizer),)`."""
    encoding = tokenizer(sample_prefixes(texts, count=2000, length=2000), add_special_tokens=False, verbose=False)
    return torch.tensor([*chain(*encoding["input_ids"])], dtype=torch.long).bincount(minlength=len(tokenizer))


def build_backbone_config(size: str, tokenizer: Any) -> BertConfig:
    layer_count, hidden_size, head_count = SIZES[size]
    shape = {"num_hidden_layers": layer_count, "hidden_size": hidden_size, "num_attention_heads": head_count}
    shape |= {"intermediate_size": 4 * hidden_size, "vocab_size": len(tokenizer)}
    return BertConfig(**shape, pad_token_id=tokenizer.pad_token_id)
