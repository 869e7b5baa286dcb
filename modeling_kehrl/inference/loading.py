"""Loads checkpoints without log output, and raises every failure as a one-line `InputError`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers.utils import logging

from ..data.processor import KehrlProcessor
from ..graph import KnowledgeGraph
from ..model.configuration_kehrl import KehrlConfig
from ..model.modeling_kehrl import KehrlForMaskedLM, KehrlForPreTraining
from ..utils.errors import InputError
from ..utils.run_layout import JOURNAL_FILE


@contextmanager
def translate_loading_errors(name: str) -> Iterator[None]:
    """Raises the block's loading errors as an `InputError` about the model `name`, and silences Transformers in it."""
    if Path(name, JOURNAL_FILE).is_file() and not Path(name, "config.json").exists():
        raise InputError(
            f"model {name}: its save was interrupted, so config.json is missing; "
            "repeat the training command with --resume_from_checkpoint last to complete it"
        )
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # the loading report would list a new head's weights as missing
    # `disable_progress_bar` would also overwrite the settings of huggingface_hub, which cannot be read back in full.
    tqdm_hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(f"model {name}: {str(error).strip().splitlines()[0]}") from None
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(tqdm_hook)


def load_config(name: str, **settings: Any) -> KehrlConfig:
    with translate_loading_errors(name):
        return KehrlConfig.from_pretrained(name, **settings)


def get_pretraining_class(config: KehrlConfig) -> type[KehrlForMaskedLM]:
    return KehrlForPreTraining if config.next_sentence else KehrlForMaskedLM


def load_model(name: str, model_class: Any = None, **settings: Any) -> Any:
    """Loads float32 weights regardless of the stored dtype, as half precision rounds small updates to zero."""
    model_class = model_class or get_pretraining_class(load_config(name, **settings))
    with translate_loading_errors(name):
        model = model_class.from_pretrained(name, dtype="float32", **settings)
    for key, weight in model.state_dict().items():
        if not weight.sum().isfinite():
            raise InputError(f"model {name}: the weight {key} holds NaN or infinity, so its training diverged")
    return model


def load_processor(name: str, graph: KnowledgeGraph | None = None, config: KehrlConfig | None = None) -> KehrlProcessor:
    with translate_loading_errors(name):
        processor = KehrlProcessor.from_pretrained(name, graph, config)
    if graph and not processor.config.max_mentions:
        raise InputError(f"model {name}: its {processor.config.recipe} recipe reads no graph; omit --graph")
    return processor
