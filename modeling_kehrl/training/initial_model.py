"""The model and tokenizer that a run starts from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from transformers import AutoTokenizer

from ..graph import KnowledgeGraph
from ..graph.chinese import compute_han_mask
from ..inference.loading import get_pretraining_class, load_config, load_model, translate_loading_errors
from ..model.configuration_kehrl import KehrlConfig
from ..model.modeling_kehrl import KehrlForMaskedLM
from ..utils.errors import InputError
from ..utils.options import CHINESE_MODEL, ENGLISH_MODEL
from .initialization import init_from_token_statistics
from .scratch import build_backbone_config, count_tokens, learn_vocabulary, sample_prefixes

_MIN_HAN_FRACTION = 0.3  # of the characters of a corpus that counts as Chinese


def resolve_config(model_name: str | None, settings: Mapping[str, Any]) -> KehrlConfig:
    """Returns the run's recipe and settings, which the corpus reader needs before the model is loaded."""
    try:
        return load_config(model_name, **settings) if model_name else KehrlConfig(**settings)
    except ValueError as error:
        raise InputError(str(error)) from None


def list_graph_names(graph: KnowledgeGraph) -> list[str]:
    """Returns a sample of the entities' names, which stands in for a corpus to choose the default model."""
    return [graph.entity_name(entity) for entity in range(0, graph.num_entities, graph.num_entities // 2000 + 1)]


def select_default_model(texts: Sequence[str]) -> str:
    han_fraction = compute_han_mask("".join(sample_prefixes(texts, count=200, length=1000))).mean()
    return CHINESE_MODEL if han_fraction > _MIN_HAN_FRACTION else ENGLISH_MODEL


def load_pretrained_model(model_name: str, settings: Mapping[str, Any]) -> tuple[KehrlForMaskedLM, Any]:
    """Returns the model and its tokenizer."""
    with translate_loading_errors(model_name):
        return load_model(model_name, **settings), AutoTokenizer.from_pretrained(model_name)


def build_new_model(
    size: str, vocab_size: int, settings: Mapping[str, Any], texts: Sequence[str], graph: KnowledgeGraph | None
) -> tuple[KehrlForMaskedLM, Any]:
    """Returns an untrained model of one of `SIZES`, and a tokenizer learned from `texts`."""

    def iterate_texts() -> Iterator[str]:
        yield from texts
        if graph is not None:  # names add only their characters: a vocabulary is published, and a graph may be private
            yield from (" ".join(graph.relation_name(index)) for index in range(graph.num_relations))
            yield from (" ".join(graph.entity_name(index)) for index in range(graph.num_entities))

    tokenizer = learn_vocabulary(iterate_texts, vocab_size)
    config = KehrlConfig(text_config=build_backbone_config(size, tokenizer), **settings)
    model = get_pretraining_class(config)(config)
    init_from_token_statistics(model.backbone, count_tokens(texts, tokenizer))
    return model, tokenizer
