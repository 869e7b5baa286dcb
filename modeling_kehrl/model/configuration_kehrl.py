"""`KehrlConfig`, its settings and the recipes. The command-line flags and the reference page are built from these."""

import copy
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

from transformers import MODEL_FOR_MASKED_LM_MAPPING, AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

FORMAT_VERSION = 2  # 2 added `graph_questions`, and the weights with which the policies answer questions

_TEXT_ROWS_ONLY = dict.fromkeys(
    ("fact_rows", "practice_rows", "graph_questions", "question_rate", "namesake_rate", "swap_rate"), 0.0
)
# How each recipe differs from the settings' defaults.
_RECIPE_OVERRIDES: dict[str, dict[str, Any]] = {
    "default": {},
    "kehrl": {
        **_TEXT_ROWS_ONLY,
        "open_book_rate": 1.0,
        "link_masked_mentions": True,
        "max_candidates": 7,
        "max_hops": 3,
        "max_triple_tokens": 15,
        "triple_encoder": "backbone",
        "triple_budget": 0,
        "prior_weight": 0.5,
        "injection": "vector",
        "dropout": True,
        "reward": "accuracy",
        "selection_price": 0.0,
        "hint_weight": 0.0,
        "mlm_weight": 0.3,
        "entity_weight": 0.35,
        "triple_weight": 0.35,
    },
    "kmlm": {
        **_TEXT_ROWS_ONLY,
        "max_row_tokens": 512,
        "entity_mask_rate": 1.0,
        "mask_whole_words": True,
        "next_sentence": True,
        "open_book_rate": 1.0,
        "link_masked_mentions": True,
        "max_mentions": 3,
        "max_candidates": 3,
        "entity_policy": "keywords",
        "triple_policy": "all",
        "triple_budget": 0,
    },
    "mlm": _TEXT_ROWS_ONLY
    | {"open_book_rate": 0.0, "max_mentions": 0, "entity_policy": "none", "triple_policy": "none"},
}
_RULES = ("learned", "all", "none", "random", "prior")
# Keys that Transformers and its Trainer write into a config, beside its declared fields.
_LIBRARY_KEYS = {
    *("model_type", "auto_map", "custom_pipelines", "name_or_path", "torch_dtype", "quantization_config", "use_cache"),
    *("attn_implementation", "experts_implementation", "output_attentions", "num_labels", "tie_word_embeddings"),
    *("bos_token_id", "eos_token_id", "pad_token_id", "vocab_size", "finetuning_task", "task_specific_params"),
}
# Backbones whose position ids start after `pad_token_id`, beside those with "roberta" in their `model_type`.
_OFFSET_POSITIONS = ("camembert", "data2vec-text", "esm", "longformer", "luke", "mpnet", "xmod")


class Setting(NamedTuple):
    """The declaration of one setting. Its type is that of `default`, its value in the `default` recipe."""

    default: Any
    help: str
    minimum: float = 0
    maximum: float = math.inf
    choices: tuple[str, ...] | None = None

    def check_value(self, name: str, value: Any) -> None:
        value_type = type(self.default)
        if self.choices:
            is_valid, expected = value in self.choices, f"one of {', '.join(self.choices)}"
        elif value_type is bool:
            is_valid, expected = isinstance(value, bool), "true or false"
        else:
            is_number = isinstance(value, int | value_type) and not isinstance(value, bool)
            is_valid = is_number and self.minimum <= value <= self.maximum
            limits = (
                f"of at least {self.minimum}" if self.maximum == math.inf else f"from {self.minimum} to {self.maximum}"
            )
            expected = f"{'an integer' if value_type is int else 'a number'} {limits}"
        if not is_valid:
            raise ValueError(f"{name} must be {expected}, not {value!r}")


def _declare(default: Any, help_text: str, **constraints: Any) -> Any:
    """Returns a config field whose value, if left at None, comes from the recipe."""
    return dataclasses.field(default=None, metadata={"setting": Setting(default, help_text, **constraints)})


class KehrlConfig(PreTrainedConfig):
    """A backbone's config, a recipe, and any settings that differ from that recipe's.

    The constructor takes the attributes below, any entry of `SETTINGS`, and the options of `PreTrainedConfig`.

    Attributes:
        text_config: The config of a masked language model, such as BERT or RoBERTa.
        recipe: `default`, `kehrl`, `kmlm` or `mlm`.

    Examples:
        >>> config = KehrlConfig(recipe="kehrl", max_hops=1)
        >>> config.injection, config.max_hops
        ('vector', 1)
    """

    model_type = "kehrl"
    sub_configs_defaults: ClassVar = {"text_config": SubConfigSpec(config_class=AutoConfig, model_type="bert")}
    keys_to_ignore_at_inference: ClassVar = [
        *("hidden_states", "attentions", "metrics", "answering"),
        *("mlm_loss", "next_sentence_loss", "task_loss", "question_loss", "entity_loss", "triple_loss"),
        *("mention_probs", "mention_kept", "triple_probs", "triple_kept"),
    ]

    text_config: Any = None
    recipe: str = "default"
    format_version: int = FORMAT_VERSION
    graph: dict[str, Any] | None = None  # the fingerprint and size of the one that it was trained with
    needs_graph: bool = False  # a task head that was trained open-book
    text_columns: list[str] | None = None  # the one or two that a fine-tuning script read
    hide_joining_triples: bool = True  # from an entity-pair classifier, as they are its label

    # Rows and masks
    max_row_tokens: int = _declare(128, "Tokens in a row. Longer texts are split.", minimum=8)
    token_mask_rate: float = _declare(0.15, "Probability of masking a token outside the mentions.", maximum=1)
    entity_mask_rate: float = _declare(0.25, "Probability of masking a mention, as a whole.", maximum=1)
    mask_whole_words: bool = _declare(False, "Mask whole words, Chinese ones included, instead of tokens.")
    next_sentence: bool = _declare(False, "Build sentence pairs, for the next-sentence loss of KehrlForPreTraining.")
    fact_rows: float = _declare(0.5, "Closed-book rows that state a triple, per text row.")
    practice_rows: float = _declare(0.25, "Open-book rows that state a triple, per text row.")
    graph_questions: float = _declare(
        0.5, "Questions that train the policies to answer, per row of a batch.", maximum=1
    )
    keyword_repeats: int = _declare(0, "Keyword rows per keyword of each text row. Needs the kmlm recipe.")
    noise_rate: float = _declare(
        0.25, "Fraction of fact and practice rows with noise tokens around the tail.", maximum=1
    )
    question_rate: float = _declare(
        0.6, "Fraction of the text rows stating a triple that mask only its tail.", maximum=1
    )
    open_book_rate: float = _declare(
        0.15, "Fraction of the other text rows that get candidates in training.", maximum=1
    )
    namesake_rate: float = _declare(
        0.5, "Fraction of mentions that get distractor entities, and of practice rows that get a cue.", maximum=1
    )
    swap_rate: float = _declare(0.6, "Fraction of questions and practice rows that try a swapped answer.", maximum=1)

    # Candidates
    link_masked_mentions: bool = _declare(False, "Give a masked mention its triples, with its own name hidden.")
    max_mentions: int = _declare(5, "Mentions per row. 0 turns the graph off, fact and practice rows included.")
    max_candidates: int = _declare(64, "Candidate triples per mention, over all of its senses.", minimum=1)
    max_hops: int = _declare(1, "Largest distance in the graph from a mention to a candidate.", minimum=1)
    max_triple_tokens: int = _declare(24, "Tokens per triple. A longer one has its longest parts truncated.", minimum=4)

    # Selection and injection
    triple_encoder: str = _declare(
        "embeddings", "Encodes triples for their states.", choices=("embeddings", "backbone")
    )
    entity_policy: str = _declare(
        "learned",
        "Selects mentions: the policy, or a fixed rule.",
        choices=(*_RULES, "long_tail", "frequent", "keywords"),
    )
    triple_policy: str = _declare("learned", "Selects triples: the policy, or a fixed rule.", choices=_RULES)
    triple_budget: int = _declare(2, "Injected triples per row, under rules too. 0 is no limit.")
    prior_weight: float = _declare(0.0, "Weight of the priors, 1 - lambda in Eq. 12. 0 turns them off.", maximum=1)
    long_tail_count: int = _declare(10, "Highest corpus frequency of a long_tail entity. The others are frequent.")
    keyword_rate: float = _declare(
        0.5, "Fraction of the corpus's mentions of head entities that are keywords.", maximum=1
    )
    policy_size: int = _declare(64, "Hidden size of the policies.", minimum=1)
    policy_rate: float = _declare(
        100.0, "Learning rate of the policies, as a multiple of the backbone's. Fixed once trained.", minimum=1
    )
    injection: str = _declare(
        "text", "Append triples as text, or add a vector at the mention.", choices=("text", "vector")
    )

    # Objective
    dropout: bool = _declare(
        False, "Pre-train with the backbone's dropout, at the cost of one more pass for the reward."
    )
    reward: str = _declare(
        "probability", "The policies' reward for masked tokens.", choices=("probability", "likelihood", "accuracy")
    )
    selection_price: float = _declare(0.01, "Reward subtracted for each kept mention or triple.")
    exploration: float = _declare(0.002, "Weight of the penalty on squared keep logits.")
    hint_weight: float = _declare(1.0, "Weight of the policies' supervised loss, beside REINFORCE.")
    mlm_weight: float = _declare(1.0, "Weight of the masked-LM loss in Eq. 16.")
    entity_weight: float = _declare(1.0, "Weight of the entity policy's loss in Eq. 16.")
    triple_weight: float = _declare(1.0, "Weight of the triple policy's loss in Eq. 16.")

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(f"this checkpoint has format {self.format_version}: upgrade modeling_kehrl to open it")
        known_keys = _LIBRARY_KEYS | {field.name for field in dataclasses.fields(self)}
        if unknown_keys := sorted(key for key in kwargs if key not in known_keys and not key.startswith("_")):
            raise ValueError(
                f"unknown setting {', '.join(unknown_keys)} in a Kehrl config: correct or remove it, "
                "or upgrade modeling_kehrl"
            )
        if self.recipe not in RECIPES:
            raise ValueError(f"recipe must be one of {', '.join(RECIPES)}, not {self.recipe!r}")
        if self.format_version == 1 and self.graph_questions is None:
            self.graph_questions = 0.0
        for name, value in RECIPES[self.recipe].items():
            if getattr(self, name) is None:
                setattr(self, name, value)
            SETTINGS[name].check_value(name, getattr(self, name))
        has_linked_keywords = self.entity_policy == "keywords" and self.link_masked_mentions and self.max_mentions
        if self.keyword_repeats and not has_linked_keywords:
            raise ValueError("keyword_repeats needs keywords that keep their triples when masked: use the kmlm recipe")

        if isinstance(self.text_config, PreTrainedConfig):
            self.text_config = copy.deepcopy(self.text_config)
            kwargs.setdefault("attn_implementation", self.text_config._attn_implementation)
        super().__post_init__(**kwargs)
        backbone = self.text_config
        backbone._name_or_path = ""  # it may be a private path
        is_generative = backbone.is_encoder_decoder or getattr(backbone, "is_decoder", False)
        if type(backbone) not in MODEL_FOR_MASKED_LM_MAPPING or is_generative:
            raise ValueError(f"this {backbone.model_type} model is not a masked language model like BERT or RoBERTa")

    @property
    def max_positions(self) -> int:
        """The longest sequence that the backbone reads. Some skip the position ids up to `pad_token_id`."""
        backbone = self.text_config
        has_offset = "roberta" in backbone.model_type or backbone.model_type in _OFFSET_POSITIONS
        position_offset = (backbone.pad_token_id or 0) + 1 if has_offset else 0
        return backbone.max_position_embeddings - max(2, position_offset)

    @property
    def row_limit(self) -> int:
        return min(self.max_row_tokens, self.max_positions)

    @property
    def needs_observation(self) -> bool:
        """Whether selection or injection needs a closed-book pass over the row first."""
        return self.injection == "vector" or not {"learned", "prior"}.isdisjoint(
            (self.entity_policy, self.triple_policy)
        )

    def describe_graph(self) -> str:
        template = "graph {fingerprint:.12} ({entities} entities, {triples} triples)"
        return template.format(**self.graph) if self.graph else "a graph"

    @classmethod
    def get_config_dict(cls, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Reads a plain backbone's config as that of a new Kehrl model around it."""
        config_dict, kwargs = super().get_config_dict(*args, **kwargs)
        for stored_dict in (
            config_dict,
            config_dict.get("text_config") or {},
        ):  # a stored value could name a kernel on the Hub
            for key in ("attn_implementation", "experts_implementation"):
                stored_dict.pop(key, None)
        if config_dict.get("model_type") == cls.model_type:
            return config_dict, kwargs
        if "model_type" not in config_dict:
            raise ValueError("there is no config.json that names a model_type")
        head = {
            name: config_dict[name]
            for name in ("architectures", "id2label", "label2id", "problem_type")
            if name in config_dict
        }
        return {"model_type": cls.model_type, "text_config": config_dict, **head}, kwargs

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """Validates overrides too. Another recipe replaces every setting but `policy_size` and `policy_rate`."""
        if kwargs.get("recipe", config_dict.get("recipe")) != config_dict.get("recipe"):
            replaced = SETTINGS.keys() - {"policy_size", "policy_rate"}
            config_dict = {name: value for name, value in config_dict.items() if name not in replaced}
        overrides = {name: kwargs.pop(name) for name in ("recipe", *SETTINGS) if name in kwargs}
        return super().from_dict(config_dict | overrides, **kwargs)


SETTINGS: dict[str, Setting] = {f.name: f.metadata["setting"] for f in dataclasses.fields(KehrlConfig) if f.metadata}
RECIPES: dict[str, dict[str, Any]] = {
    recipe: {name: setting.default for name, setting in SETTINGS.items()} | overrides
    for recipe, overrides in _RECIPE_OVERRIDES.items()
}
