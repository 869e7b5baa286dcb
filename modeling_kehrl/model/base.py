"""What every Kehrl model shares: initialization, and loading and saving that cannot lose a weight."""

import re
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn
from transformers import AutoModel, PreTrainedModel
from transformers import initialization as init

from .acceleration import checkpoint_layer
from .configuration_kehrl import FORMAT_VERSION, KehrlConfig
from .injection import VectorInjection
from .policies import QUESTION_MODULES
from .policy_layers import PolicyLinear
from .remote import build_auto_map, build_code_files
from .safeguards import add_policies_to_adapters

_OPTIONAL_KEY = re.compile(r"\.(pooler|seq_relationship)\.")  # parts of heads, which a masked LM's checkpoint lacks
_POLICY_PREFIXES = ("selector.", "vector_injection.")
_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


class KehrlPreTrainedModel(PreTrainedModel):
    config_class = KehrlConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _needs_whole_backbone = False  # otherwise only its encoder, and the head may be new

    @property
    def text_encoder(self) -> PreTrainedModel:
        """The backbone without its head."""
        return self.backbone.base_model

    @property
    def trains_questions(self) -> bool:
        """Whether training batches have `questions`. Otherwise the weights that answer them are frozen."""
        return False

    def get_input_embeddings(self) -> nn.Embedding:
        return self.text_encoder.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.text_encoder.set_input_embeddings(value)

    def _set_gradient_checkpointing(self, enable: bool = True, **options: Any) -> None:
        if "gradient_checkpointing_func" in options:
            options["gradient_checkpointing_func"] = partial(checkpoint_layer, options["gradient_checkpointing_func"])
        super()._set_gradient_checkpointing(enable, **options)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, PolicyLinear):
            init.copy_(module.weight, module.sample_initial_weight())
        elif isinstance(module, VectorInjection):
            init.zeros_(module.projection)
            init.ones_(module.write)
            init.zeros_(module.erase)
        else:
            super()._init_weights(module)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # PEFT assigns it last, after it has frozen every weight but the adapter's
            add_policies_to_adapters(self, value)

    def _adjust_missing_and_unexpected_keys(self, loading_info: Any) -> None:
        """Keeps weights that are not missing out of the loading report."""
        super()._adjust_missing_and_unexpected_keys(loading_info)
        prefix = f"backbone.{self.text_encoder.base_model_prefix}."
        unprefixed_keys = {key for key in loading_info.unexpected_keys if prefix + key in loading_info.missing_keys}
        self._needs_encoder_weights = bool(unprefixed_keys) and not self._needs_whole_backbone
        if self._needs_encoder_weights:  # an encoder that was saved without a head, as sentence-transformers does
            loading_info.unexpected_keys -= unprefixed_keys
            loading_info.missing_keys -= {prefix + key for key in unprefixed_keys}
        policy_keys = {key for key in self.state_dict() if key.startswith(_POLICY_PREFIXES)}
        saved_by_kehrl = (self.config.architectures or [""])[0].startswith("Kehrl")
        if policy_keys <= loading_info.missing_keys and not saved_by_kehrl:  # a plain checkpoint has no policies
            loading_info.missing_keys -= policy_keys
        if self.config.format_version == 1:  # the weights for questions keep their initial values
            loading_info.missing_keys -= {
                key for key in policy_keys if key.removeprefix("selector.").startswith(QUESTION_MODULES)
            }

    def _check_loaded_keys(self, loading_info: dict[str, Any]) -> None:
        """Raises `ValueError` unless the checkpoint supplied every weight but those of a new head."""
        encoder_prefix = f"backbone.{self.text_encoder.base_model_prefix}."
        backbone_prefix = "backbone." if self._needs_whole_backbone else encoder_prefix
        missing_keys = sorted(loading_info["missing_keys"])
        required_keys = [
            key for key in missing_keys if key.startswith(backbone_prefix) and not _OPTIONAL_KEY.search(key)
        ]
        if required_keys:
            raise ValueError(
                f"this checkpoint is not a whole masked language model: {len(required_keys)} weights are missing, "
                f"such as {required_keys[0].removeprefix('backbone.')}"
            )
        required_prefixes = ("",) if self.config.architectures == [type(self).__name__] else _POLICY_PREFIXES
        mismatched_keys = [key for key, *_ in loading_info["mismatched_keys"]]
        for problem, keys, prefixes in (
            ("lacks the weight", missing_keys, required_prefixes),
            ("has the wrong shape for the weight", mismatched_keys, (encoder_prefix, *_POLICY_PREFIXES)),
            ("has the unknown weight", loading_info["unexpected_keys"], _POLICY_PREFIXES),
        ):
            if invalid_keys := sorted(key for key in keys if key.startswith(prefixes)):
                others = f", and {len(invalid_keys) - 1} more" if invalid_keys[1:] else ""
                raise ValueError(f"this checkpoint {problem} {invalid_keys[0]}{others}")

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Loads a Kehrl checkpoint, or a plain one with new policies. Only a new head is ever left random.

        Args:
            pretrained_model_name_or_path: A directory or a Hub id.
            *args: As in Transformers.
            **kwargs: `recipe`, any setting of `KehrlConfig`, and the options of Transformers. Kernels are fetched
                from the Hub only under `use_kernels=True` or a `kernel_config`.

        Returns:
            The model, in evaluation mode.

        Raises:
            ValueError: If the checkpoint lacks a weight, or has an unknown policy weight or setting.
        """
        output_loading_info = kwargs.pop("output_loading_info", False)
        kwargs["use_kernels"] = bool(kwargs.get("use_kernels", kwargs.get("kernel_config")))
        model, info = super().from_pretrained(pretrained_model_name_or_path, *args, output_loading_info=True, **kwargs)
        model._check_loaded_keys(info)
        model.config.format_version = FORMAT_VERSION
        if not model.trains_questions:
            model.selector.freeze_question_weights()
        if model._needs_encoder_weights:
            options = {name: value for name, value in kwargs.items() if name in _HUB_OPTIONS}
            encoder = AutoModel.from_pretrained(
                pretrained_model_name_or_path, config=model.config.text_config, use_kernels=False, **options
            )
            model.text_encoder.load_state_dict(encoder.state_dict(), strict=False)
        return (model, info) if output_loading_info else model

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Also writes the models' code, so that `trust_remote_code=True` loads it without this package.

        Args:
            save_directory: The directory to write to.
            *args: As in Transformers.
            **kwargs: As in Transformers.
        """
        self.config.format_version = FORMAT_VERSION
        self.config.auto_map = build_auto_map(type(self).__name__)
        if self.should_save_on_this_rank(kwargs.get("is_main_process", True)):
            Path(save_directory).mkdir(parents=True, exist_ok=True)
            for name, code in build_code_files().items():
                Path(save_directory, name).write_text(code, encoding="utf-8")
        # Old BERT checkpoints' weight names would be restored, and the Trainer skips those when it resumes.
        kwargs.setdefault("save_original_format", False)
        return super().save_pretrained(save_directory, *args, **kwargs)
